"""The `transform`, `predict` and `check` commands, which apply a saved pipeline to a file and need no server."""

from functools import partial
from pathlib import Path
from typing import Any

import foldwise
from foldwise._reading import checked_options
from service_core.documents.checks import BatchCheck
from service_core.documents.new_rows import NewRowsOptions, PredictOptions, TransformOptions
from service_core.metrics import METRICS
from service_core.pipeline.batch_check import Checking
from service_core.pipeline.blocks import run_in_blocks
from service_core.pipeline.predicting import Predicting
from service_core.pipeline.transforming import Transforming
from service_core.problems import counted, listed

from .files import blocks_of, parse_read_options, plain_console, print_warnings, refuse_to_overwrite, write_rows


def transform_file(
    pipeline: Path, data: Path, out: Path | None, read: list[str], *, force: bool, **options: Any
) -> None:
    """Transform the rows of the file `data`, and write them to `out`."""
    refuse_to_overwrite(out, [pipeline, data], force=force)
    chosen = checked_options(TransformOptions, parse_read_options(read) | options)
    write_rows(partial(Transforming, foldwise.load(pipeline).pipeline, chosen), data, out)


def predict_file(pipeline: Path, data: Path, out: Path | None, read: list[str], *, force: bool, **options: Any) -> None:
    """Predict the rows of the file `data`, and write the predictions to `out`."""
    refuse_to_overwrite(out, [pipeline, data], force=force)
    chosen = checked_options(PredictOptions, parse_read_options(read) | options)
    write_rows(partial(Predicting, foldwise.load(pipeline).pipeline, chosen), data, out)


def check_file(pipeline: Path, data: Path, read: list[str], *, as_json: bool, **options: Any) -> BatchCheck:
    """Check the rows of the file `data`, and print the outcome."""
    fitted = foldwise.load(pipeline).pipeline
    chosen = checked_options(NewRowsOptions, parse_read_options(read) | options)
    with blocks_of(data, chosen, fitted) as blocks:
        checked = run_in_blocks(partial(Checking, fitted, chosen), blocks)
    if as_json:
        print(checked.model_dump_json(indent=1, ensure_ascii=True))
    else:
        _print_check(checked, data)
    return checked


def _print_check(checked: BatchCheck, data: Path) -> None:
    console = plain_console()
    n_rules = len(checked.expectations)
    n_met = sum(result.passed for result in checked.expectations)
    rules = f"{n_met} of {counted(n_rules, 'expectation')} met" if n_rules else "the pipeline has no expectations"
    drifted = [column.name for column in checked.columns if column.drifted]
    drift = f"drift in {listed(drifted)}" if drifted else "no drift found"
    console.print(f"{data}: {counted(checked.rows, 'row')}; {rules}; {drift}.", style="bold")
    for result in checked.expectations:
        if not result.passed and result.severity == "error":
            console.print(f"failed: {result.message}", style="red")
    print_warnings(checked.warnings, console)
    if checked.scores:
        scores = [f"{METRICS[name].label} {value:.4g}" for name, value in checked.scores.items() if value is not None]
        console.print(f"On {counted(checked.scored_rows, 'row')} with the target: {', '.join(scores)}.")
