"""The `transform`, `predict` and `check` commands, which apply a saved pipeline to a file and need no server.

In each function, `pipeline` is the path of a pipeline.json, `read_pairs` holds the `--read name=value` arguments, and
`options` holds the command's other options. The file is read in blocks (batches of rows).

`Transforming`, `Predicting` and `Checking` do the work on each block. They are passed as factories, since the file is
read again with a fresh one if a later block overrules an earlier one's decimal mark or output types.
"""

from functools import partial
from pathlib import Path
from typing import Any, TypeVar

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

from .files import open_blocks, parse_read_options, plain_console, print_warnings, refuse_to_overwrite, write_rows

Options = TypeVar("Options", bound=NewRowsOptions)


def _options(kind: type[Options], read_pairs: list[str], *, fill_invalid: bool, **options: Any) -> Options:
    """Validate a command's arguments as the options that the HTTP API takes.

    With `fill_invalid`, a cell that cannot be read as its column's type becomes missing instead of being refused.
    """
    on_invalid = "missing" if fill_invalid else "error"
    return checked_options(kind, parse_read_options(read_pairs) | options | {"on_invalid": on_invalid})


def transform_file(
    pipeline: Path,
    data: Path,
    out: Path | None,
    read_pairs: list[str],
    *,
    force: bool,
    fill_invalid: bool,
    **options: Any,
) -> None:
    """Transform the rows of the file `data`, and write them to `out` or else to standard output."""
    refuse_to_overwrite(out, [pipeline, data], force=force)
    all_options = _options(TransformOptions, read_pairs, fill_invalid=fill_invalid, **options)
    write_rows(partial(Transforming, foldwise.load(pipeline).pipeline, all_options), data, out)


def predict_file(
    pipeline: Path,
    data: Path,
    out: Path | None,
    read_pairs: list[str],
    *,
    force: bool,
    fill_invalid: bool,
    **options: Any,
) -> None:
    """Predict the rows of the file `data`, and write the predictions to `out` or else to standard output."""
    refuse_to_overwrite(out, [pipeline, data], force=force)
    all_options = _options(PredictOptions, read_pairs, fill_invalid=fill_invalid, **options)
    write_rows(partial(Predicting, foldwise.load(pipeline).pipeline, all_options), data, out)


def check_file(pipeline: Path, data: Path, read_pairs: list[str], *, as_json: bool, fill_invalid: bool) -> BatchCheck:
    """Test the file `data` against the pipeline's expectations and measure its drift. Print and return the outcome."""
    fitted_pipeline = foldwise.load(pipeline).pipeline
    all_options = _options(NewRowsOptions, read_pairs, fill_invalid=fill_invalid)
    with open_blocks(data, all_options, fitted_pipeline) as blocks:
        outcome = run_in_blocks(partial(Checking, fitted_pipeline, all_options), blocks)
    if as_json:
        print(outcome.model_dump_json(indent=1, ensure_ascii=True))
    else:
        _print_check(outcome, data)
    return outcome


def _print_check(outcome: BatchCheck, data: Path) -> None:
    console = plain_console()
    n_rules = len(outcome.expectations)
    n_met = sum(result.passed for result in outcome.expectations)
    rules_summary = (
        f"{n_met} of {counted(n_rules, 'expectation')} met" if n_rules else "the pipeline has no expectations"
    )
    drifted_columns = [column.name for column in outcome.columns if column.drifted]
    drift_summary = f"drift in {listed(drifted_columns)}" if drifted_columns else "no drift found"
    console.print(f"{data}: {counted(outcome.rows, 'row')}; {rules_summary}; {drift_summary}.", style="bold")
    # A failed expectation of severity `warning` is printed with the other warnings.
    for result in outcome.expectations:
        if not result.passed and result.severity == "error":
            console.print(f"failed: {result.message}", style="red")
    print_warnings(outcome.warnings, console)
    if outcome.scores:
        scores = [f"{METRICS[name].label} {value:.4g}" for name, value in outcome.scores.items() if value is not None]
        console.print(f"On {counted(outcome.scored_rows, 'row')} with the target: {', '.join(scores)}.")
