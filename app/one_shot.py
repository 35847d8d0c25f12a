"""`foldwise run`: the main job in one command."""

from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from service_core import notebook
from service_core.formats.finding.records import load_json
from service_core.formats.writing import write_file
from service_core.pipeline.changes import readable_changes
from service_core.problems import Problem, listed, with_fix
from service_core.report.wording import headline, key_figures

_MOST_WORKBOOK_CELLS = 200_000
_OUTPUTS = (
    "cleaned.csv",
    "cleaned.xlsx",
    "train.csv",
    "test.csv",
    "changes.csv",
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
    cleaned = run.tables["train_cleaned"]
    if workbook or (workbook is None and len(cleaned) * len(cleaned.columns) <= _MOST_WORKBOOK_CELLS):
        run.write_workbook(out / "cleaned.xlsx")
    else:
        (out / "cleaned.xlsx").unlink(missing_ok=True)  # an earlier run's would be taken for this one's
    console.print(headline(run.spec, run.result)[1], style="bold")
    for figure in key_figures(run.spec, run.result):
        console.print(f"  {figure.label}: {figure.value} ({figure.note})")
    for item in run.result.warnings:
        if item.severity != "info":
            console.print(f"{item.severity}: {with_fix(item)}", style="red" if item.severity == "serious" else "yellow")
    console.print(f"Wrote {out}. Open {out / 'report.html'} for the rest.")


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
        (out / name).write_text(document.model_dump_json(indent=1), "utf-8")
    (out / "report.html").write_text(run.report(), "utf-8")
