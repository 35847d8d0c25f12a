"""Importing a fitted pipeline from its exported JSON.

The file may have been edited, so it is validated like any other input. A schema cannot tell whether the inputs, the
steps and the model agree with each other, so made-up trial rows are also run through all of them.

A pipeline's `inputs` describe its columns, including those that the formulas in `derive` compute. Its `expect` rules,
the expectations, are data quality checks. Its model is a blend of one or more members.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pydantic import ValidationError

from service_core.documents.datasets import ReadReport
from service_core.documents.new_rows import PredictOptions, TransformOptions
from service_core.field_errors import field_errors_from
from service_core.formats.raw_table import RawTable
from service_core.formats.readers.names import check_width as check_input_width
from service_core.pipeline.drift import MIN_DRIFT_ROWS
from service_core.pipeline.expectations import check_types
from service_core.pipeline.inputs import InputColumn
from service_core.pipeline.loop import check_width
from service_core.pipeline.predicting import model_of, predict, run_model
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.transforming import transform
from service_core.problems import Problem, listed, quoted, refuse_if_any
from service_core.steps.derive import derive, formula_errors
from service_core.steps.expect import CheckedRows
from service_core.table import Column, Table, label_column

_TRIAL_ROWS = MIN_DRIFT_ROWS  # enough for the drift test to run too


def import_pipeline(document: Any) -> FittedPipeline:
    """Validate a pipeline's JSON, and run trial rows through it to check that its parts fit together."""
    try:
        pipeline = FittedPipeline.model_validate(document)
    except ValidationError as error:
        refuse_if_any("invalid_pipeline", field_errors_from(error.errors(), document, FittedPipeline, prefix=""))
        raise
    check_input_width(len(pipeline.inputs))
    check_width(len(pipeline.outputs))
    formulas = pipeline.derive or {}
    file_columns = [column.name for column in pipeline.inputs if column.name not in formulas]
    spec_errors = formula_errors(formulas, file_columns, pipeline.target_name)
    # The pointers are written for a job's request, which has `derive` under `/spec`. A pipeline has it at the top.
    errors = [error.model_copy(update={"pointer": error.pointer.removeprefix("/spec")}) for error in spec_errors]
    refuse_if_any("invalid_pipeline", errors)

    with _as_invalid_pipeline("The formulas do not fit the inputs", "/derive"):
        _try_formulas(pipeline)
    with _as_invalid_pipeline("The expectations do not fit the inputs", "/expect"):
        _try_expectations(pipeline)
    # Made-up rows need not meet the expectations, and a formula may turn them into values that a later step refuses.
    # The trial therefore skips both, and gives the derived columns made-up cells of their own.
    fields = {name: getattr(pipeline, name) for name in FittedPipeline.model_fields.keys() - {"derive", "expect"}}
    _try_steps_and_model(FittedPipeline.model_construct(**fields))
    return pipeline


def _try_formulas(pipeline: FittedPipeline) -> None:
    formulas = pipeline.derive or {}
    sources = {column.name: _trial_cells(column) for column in pipeline.inputs if column.name not in formulas}
    derived = derive(Table(sources, np.arange(_TRIAL_ROWS)), formulas, is_training=False)
    for column in pipeline.inputs:
        if column.name in formulas and derived[column.name].kind != column.type:
            raise TypeError(f"{quoted(column.name)} is not a {column.type}")


def _try_expectations(pipeline: FittedPipeline) -> None:
    rules = pipeline.expect or ()
    cells = Table({column.name: _trial_cells(column) for column in pipeline.inputs}, np.arange(_TRIAL_ROWS))
    for rule in rules:
        for error in rule.formula_errors(cells.columns):
            raise ValueError(error.message)
    check_types(rules, CheckedRows(cells, as_read={}, is_training=False))


def _try_steps_and_model(pipeline: FittedPipeline) -> None:
    cells = {column.name: _trial_cells(column) for column in pipeline.inputs if column.name in pipeline.required}
    trial = RawTable(cells, _TRIAL_ROWS, ReadReport(format="json"))
    with _as_invalid_pipeline("The pipeline's steps do not fit its inputs or each other", "/steps"):
        produced = list(transform(pipeline, trial, TransformOptions()).table.columns)
    has_repeated_input = len({column.name for column in pipeline.inputs}) < len(pipeline.inputs)
    if produced != pipeline.outputs or has_repeated_input:
        detail = f"The inputs and steps produce {listed(produced)}, which is not what `outputs` lists. Export it again."
        raise Problem("invalid_pipeline", detail, pointer="/outputs")
    if pipeline.model:
        with _as_invalid_pipeline("The model does not fit the pipeline's outputs or its classes", "/model"):
            _try_model(pipeline, trial)


@contextmanager
def _as_invalid_pipeline(cause: str, pointer: str) -> Iterator[None]:
    """Turn any error of a trial run into an `invalid_pipeline` problem."""
    try:
        yield
    except (LookupError, ValueError, TypeError, ArithmeticError, Problem) as error:
        raise Problem("invalid_pipeline", f"{cause} ({error!s:.200}). Export it again.", pointer=pointer) from error


def _try_model(pipeline: FittedPipeline, trial: RawTable) -> None:
    """Check the target's type and each blend member's predictions on the trial rows, and then predict them in full."""
    model = model_of(pipeline)
    target = next((column for column in pipeline.inputs if column.role == "target"), None)
    has_labels = bool(model.classes and isinstance(model.classes[0], str))
    if target is None or has_labels != (target.type in ("category", "text")):
        raise ValueError("the target is absent or of another type")
    inputs = pipeline.step_inputs(pipeline.read(trial, PredictOptions()).in_training_spelling)
    for member in model.members:
        one_member = model.model_copy(update={"members": [member]})
        predicted = run_model(pipeline.model_copy(update={"model": one_member}), inputs).values
        if predicted.shape != ((_TRIAL_ROWS, len(model.classes)) if model.classes else (_TRIAL_ROWS,)):
            raise ValueError("its predictions have the wrong shape")
        if model.classes and (predicted.min() < 0 or not np.allclose(predicted.sum(axis=1), 1)):
            raise ValueError("its predictions are not probabilities")
    predict(pipeline, trial, PredictOptions())


def _trial_cells(column: InputColumn) -> Column:
    """Make up a column in which a value from training alternates with a missing value."""
    if column.type in ("category", "text"):
        cells = label_column([next(iter(column.levels or ()), None), None])
    else:
        # `spread` is the histogram of the training values.
        cells = Column(column.type, np.array([column.spread.max if column.spread else np.nan, np.nan]))
    return cells.take(np.arange(_TRIAL_ROWS) % 2)
