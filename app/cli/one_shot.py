"""`foldwise run` and `foldwise predict`: the main work with no server."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from foldwise import _local as notebook
from service_core.documents.tables import OnInvalid
from service_core.formats.readers.records import load_json
from service_core.formats.writing import FileFormat, write_file
from service_core.pipeline.changes import readable_changes
from service_core.pipeline.predicting import DEFAULT_LEVEL
from service_core.pipeline.saved import Transformed
from service_core.problems import Problem, listed, with_fix

_MOST_WORKBOOK_CELLS = 200_000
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

    # Users' text must not be taken for Rich's markup.
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    with Progress(
        "Fitting", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("", total=None)
        run = notebook.run(
            notebook.read(data, **options),
            spec,
            test=test and notebook.read(test, **options),
            on_progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    _write_outputs(run, out)
    (out / "predictions.csv").unlink(missing_ok=True)
    if test and run.pipeline.model:
        _write_predictions(run.prediction_table(test, DEFAULT_LEVEL, "missing", options), out / "predictions.csv")
    cleaned = run.tables["train_cleaned"]
    if workbook or (workbook is None and len(cleaned) * len(cleaned.columns) <= _MOST_WORKBOOK_CELLS):
        run.write_workbook(out / "cleaned.xlsx")
    else:
        (out / "cleaned.xlsx").unlink(missing_ok=True)  # an earlier run's would be taken for this one's
    console.print(run.result.headline, style="bold")
    for figure in run.key_figures():
        console.print(f"  {figure.label}: {figure.value} ({figure.note})")
    for item in run.result.warnings:
        if item.severity != "info":
            console.print(f"{item.severity}: {with_fix(item)}", style="red" if item.severity == "serious" else "yellow")
    console.print(f"Wrote {out}. Open {out / 'report.html'} for the rest.")


def predict_to_file(
    pipeline: Path, data: Path, out: Path | None, level: float, on_invalid: OnInvalid, read: list[str], *, force: bool
) -> None:
    if out and out.resolve() in (pipeline.resolve(), data.resolve()):
        raise Problem("would_overwrite", f"Writing {out} would replace an input. Choose another --out.")
    if out and out.exists() and not force:
        raise Problem("would_overwrite", f"{out} exists. Pass --force, or choose another --out.")
    predictions = notebook.load(pipeline).prediction_table(data, level, on_invalid, _read_options(read))
    _write_predictions(predictions, out)


def _write_predictions(predictions: Transformed, out: Path | None) -> None:
    """In the format that the file's name says; without a file, as CSV on standard output."""
    formats: dict[str, FileFormat] = {".parquet": "parquet", ".xlsx": "xlsx"}
    with out.open("wb") if out else nullcontext(sys.stdout.buffer) as file:
        write_file(predictions.table, file, formats.get(out.suffix.lower() if out else "", "csv"))
    for item in predictions.notices:
        if item.severity != "info":
            print(f"{item.severity}: {with_fix(item)}", file=sys.stderr)


def _read_options(pairs: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, _, value in (pair.partition("=") for pair in pairs):
        options[name] = [*options.get(name, []), value] if name == "missing_values" else value
    return notebook.read_options(options, "--read ").model_dump(exclude_unset=True)


def _write_outputs(run: notebook.Run, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    tables = {
        "cleaned.csv": run.table("all", "cleaned"),
        "train.csv": run.table("train"),
        "test.csv": run.table("test"),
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
        # A line for each number would make a forest several times as large.
        is_large = document is run.pipeline and run.pipeline.model and run.pipeline.model.json_bytes > 2**20
        (out / name).write_text(document.model_dump_json(indent=None if is_large else 1), "utf-8")
    (out / "report.html").write_text(run.report(), "utf-8")
