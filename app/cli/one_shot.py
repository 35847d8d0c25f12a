"""The `run` and `profile` commands, which work on a local file and need no server.

They wrap `foldwise.run` and `foldwise.profile`. `run` also writes the cleaned data, the scores, the fitted pipeline and
the report to a folder.
"""

from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

import foldwise
from foldwise._run import rows_of, summary_lines
from service_core.documents.new_rows import PredictOptions
from service_core.formats.readers.records import load_json
from service_core.formats.writing import write_file
from service_core.pipeline.changes import readable_changes
from service_core.pipeline.predicting import Predicting
from service_core.problems import Problem, listed

from .files import parse_read_options, plain_console, print_warnings, write_rows

_MAX_WORKBOOK_CELLS = 200_000  # past this, writing the workbook takes longer than the job, so it needs --xlsx
_MAX_INDENTED_BYTES = 2**20  # of a model's JSON
_OUTPUT_FILES = (
    "cleaned.csv",
    "cleaned.xlsx",
    "train.csv",
    "test.csv",
    "changes.csv",
    "predictions.csv",
    "result.json",
    "resolved_spec.json",
    "pipeline.json",
    "report.html",
)


def run_to_folder(
    data: Path,
    spec_file: Path | None,
    target: str | None,
    out: Path,
    test: Path | None,
    read_pairs: list[str],
    *,
    force: bool,
    workbook: bool | None,
    auto: bool,
) -> None:
    """Run a job on the file `data`, write its outputs to the folder `out`, and print a summary.

    `target` and `auto` override the spec's `target` and `search`. `test` is a separate test table, which is also
    predicted. `workbook` says whether to write cleaned.xlsx; None writes it unless the table is large.
    """
    inputs = [path.resolve() for path in (data, spec_file, test) if path]
    if clashes := [name for name in _OUTPUT_FILES if (out / name).resolve() in inputs]:
        raise Problem(
            "would_overwrite", f"Writing {listed(clashes)} to {out} would replace an input. Choose another --out."
        )
    if not force and (existing_files := [name for name in _OUTPUT_FILES if (out / name).exists()]):
        raise Problem(
            "would_overwrite", f"{out} already has {listed(existing_files, 3)}. Pass --force, or choose another --out."
        )
    spec = load_json(spec_file.read_text("utf-8-sig", "replace"), str(spec_file)) if spec_file else {}
    if target is not None and isinstance(spec, dict):
        spec["target"] = target
    if auto and isinstance(spec, dict):
        spec["search"] = {"auto": True}
    options = parse_read_options(read_pairs)

    with Progress(
        "Fitting", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("", total=None)
        run = foldwise.run(
            foldwise.read(data, **options),
            spec,
            test=foldwise.read(test, **options) if test else None,
            on_progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    _write_outputs(run, out)
    (out / "predictions.csv").unlink(missing_ok=True)  # an earlier run's, which this run may not replace
    if test and run.pipeline.model:
        predicting = partial(Predicting, run.pipeline, PredictOptions(**options, on_invalid="missing"))
        write_rows(predicting, test, out / "predictions.csv")
    cleaned = run.tables["train_cleaned"]
    if workbook or (workbook is None and len(cleaned) * len(cleaned.columns) <= _MAX_WORKBOOK_CELLS):
        run.write_workbook(out / "cleaned.xlsx")
    else:
        (out / "cleaned.xlsx").unlink(missing_ok=True)  # an earlier run's workbook would be mistaken for this one's
    _print_summary(run, out)


def _print_summary(run: foldwise.Run, out: Path) -> None:
    console = plain_console()
    console.print(run.result.headline, style="bold")
    for line in summary_lines(run):
        console.print(line.replace("−", "-"))  # legacy encodings lack the typographic minus sign
    print_warnings(run.result.warnings, console)
    console.print(f"Wrote {out}. Open {out / 'report.html'} for the rest.")


def print_profile(data: Path, target: str | None, read_pairs: list[str]) -> None:
    """Print the profile of the file `data` as JSON."""
    profile = foldwise.profile(foldwise.read(data, **parse_read_options(read_pairs)), target)
    print(profile.model_dump_json(indent=1, ensure_ascii=True))


def _write_outputs(run: foldwise.Run, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    tables = {
        "cleaned.csv": rows_of(run, "all", "cleaned"),
        "train.csv": rows_of(run, "train", "model_ready"),
        "test.csv": rows_of(run, "test", "model_ready"),
        "changes.csv": readable_changes(run.tables["changes"], with_source=run.has_test_dataset),
    }
    for name, table in tables.items():
        with (out / name).open("wb") as file:
            write_file(table, file, "csv")
    documents = {"result.json": run.result, "resolved_spec.json": run.spec, "pipeline.json": run.pipeline}
    for name, document in documents.items():
        # Indenting puts each number on its own line, which would make a forest's file several times as large.
        is_large = (
            document is run.pipeline and run.pipeline.model and run.pipeline.model.json_bytes > _MAX_INDENTED_BYTES
        )
        (out / name).write_text(document.model_dump_json(indent=None if is_large else 1), "utf-8")
    (out / "report.html").write_text(run.report(), "utf-8")
