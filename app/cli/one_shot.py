"""The `foldwise run` and `foldwise predict` commands, which work on files and need no server."""

import io
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

import foldwise
from foldwise._pipeline import predict_table
from foldwise._reading import read_options
from foldwise._run import rows_of, summary_lines
from service_core.documents.tables import OnInvalid
from service_core.formats.readers.records import load_json
from service_core.formats.writing import FileFormat, write_file
from service_core.pipeline.changes import readable_changes
from service_core.pipeline.saved import Transformed
from service_core.problems import Problem, listed, with_fix

_MAX_WORKBOOK_CELLS = 200_000  # past this, writing the workbook takes longer than the job, so it needs --xlsx
_OUTPUTS = (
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
    read: list[str],
    *,
    force: bool,
    workbook: bool | None,
    auto: bool,
) -> None:
    """Run a job on the file `data`, write its outputs to the folder `out`, and print a summary."""
    inputs = [path.resolve() for path in (data, spec_file, test) if path]
    if clashes := [name for name in _OUTPUTS if (out / name).resolve() in inputs]:
        raise Problem(
            "would_overwrite", f"Writing {listed(clashes)} to {out} would replace an input. Choose another --out."
        )
    if not force and (earlier := [name for name in _OUTPUTS if (out / name).exists()]):
        raise Problem(
            "would_overwrite", f"{out} already has {listed(earlier, 3)}. Pass --force, or choose another --out."
        )
    spec = load_json(spec_file.read_text("utf-8-sig", "replace"), str(spec_file)) if spec_file else {}
    if target is not None and isinstance(spec, dict):
        spec["target"] = target
    if auto and isinstance(spec, dict):
        spec["search"] = {"auto": True}
    options = _read_options(read)

    with Progress(
        "Fitting", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("", total=None)
        run = foldwise.run(
            foldwise.read(data, **options),
            spec,
            test=test and foldwise.read(test, **options),
            on_progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    _write_outputs(run, out)
    (out / "predictions.csv").unlink(missing_ok=True)
    if test and run.pipeline.model:
        _write_predictions(
            predict_table(run.pipeline, test, options | {"on_invalid": "missing"}), out / "predictions.csv"
        )
    cleaned = run.tables["train_cleaned"]
    if workbook or (workbook is None and len(cleaned) * len(cleaned.columns) <= _MAX_WORKBOOK_CELLS):
        run.write_workbook(out / "cleaned.xlsx")
    else:
        (out / "cleaned.xlsx").unlink(missing_ok=True)  # an earlier run's workbook would be mistaken for this one's
    _print_summary(run, out)


def _print_summary(run: foldwise.Run, out: Path) -> None:
    # Redirected output may use a legacy encoding, such as cp1252, that lacks some characters of the user's data.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Users' text must not be interpreted as Rich's markup.
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(run.result.headline, style="bold")
    for line in summary_lines(run):
        console.print(line.replace("−", "-"))  # legacy encodings lack the typographic minus sign
    for item in run.result.warnings:
        if item.severity != "info":
            console.print(f"{item.severity}: {with_fix(item)}", style="red" if item.severity == "serious" else "yellow")
    console.print(f"Wrote {out}. Open {out / 'report.html'} for the rest.")


def predict_to_file(
    pipeline: Path, data: Path, out: Path | None, level: float, on_invalid: OnInvalid, read: list[str], *, force: bool
) -> None:
    """Predict the rows of the file `data` with a saved pipeline, and write the predictions to `out`."""
    if out and out.resolve() in (pipeline.resolve(), data.resolve()):
        raise Problem("would_overwrite", f"Writing {out} would replace an input. Choose another --out.")
    if out and out.exists() and not force:
        raise Problem("would_overwrite", f"{out} exists. Pass --force, or choose another --out.")
    options = _read_options(read) | {"level": level, "on_invalid": on_invalid}
    predictions = predict_table(foldwise.load(pipeline).pipeline, data, options)
    _write_predictions(predictions, out)


def _write_predictions(predictions: Transformed, out: Path | None) -> None:
    """Write in the format that the file's suffix names or, without a file, as CSV to standard output."""
    formats: dict[str, FileFormat] = {".parquet": "parquet", ".xlsx": "xlsx"}
    with out.open("wb") if out else nullcontext(sys.stdout.buffer) as file:
        write_file(predictions.table, file, formats.get(out.suffix.lower() if out else "", "csv"))
    for item in predictions.notices:
        if item.severity != "info":
            print(f"{item.severity}: {with_fix(item)}", file=sys.stderr)


def _read_options(pairs: list[str]) -> dict[str, Any]:
    """Parse and validate the `--read name=value` pairs. Only `missing_values` can be repeated."""
    options: dict[str, Any] = {}
    for name, _, value in (pair.partition("=") for pair in pairs):
        options[name] = [*options.get(name, []), value] if name == "missing_values" else value
    return read_options(options, "--read ").model_dump(exclude_unset=True)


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
    for name, document in {
        "result.json": run.result,
        "resolved_spec.json": run.spec,
        "pipeline.json": run.pipeline,
    }.items():
        # Indenting puts each number on its own line, which would make a forest's file several times as large.
        is_large = document is run.pipeline and run.pipeline.model and run.pipeline.model.json_bytes > 2**20
        (out / name).write_text(document.model_dump_json(indent=None if is_large else 1), "utf-8")
    (out / "report.html").write_text(run.report(), "utf-8")
