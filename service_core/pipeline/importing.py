"""Exported pipelines coming back in. They may have been edited, so they are validated like any other input."""

from typing import Any

import numpy as np
from pydantic import ValidationError

from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.formats.finding.names import check_width as check_input_width
from service_core.formats.raw_table import RawTable
from service_core.mistakes import validation_mistakes
from service_core.pipeline.loop import check_width
from service_core.pipeline.monitoring import DRIFT_ROWS, InputColumn
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import Problem, listed, refuse_if_any
from service_core.table import Column, label_column


def import_pipeline(given: Any) -> FittedPipeline:
    """Check the JSON's shape, then whether its parts fit together."""
    try:
        pipeline = FittedPipeline.model_validate(given)
    except ValidationError as error:
        refuse_if_any("invalid_pipeline", validation_mistakes(error.errors(), given, FittedPipeline, ""))
        raise
    check_input_width(len(pipeline.inputs))
    check_width(len(pipeline.outputs))
    trial = RawTable({name: _trial_cells(c) for c in pipeline.inputs if (name := c.name) in pipeline.required},
                     DRIFT_ROWS, ReadReport(format="json"))  # fmt: skip
    try:
        produced = list(pipeline.transform(trial, ReadOptions()).table.columns)
    except (LookupError, ValueError, TypeError, ArithmeticError, Problem) as error:
        detail = f"The pipeline's steps do not fit its inputs or each other ({error!s:.200}). Export it again."
        raise Problem("invalid_pipeline", detail, pointer="/steps") from error
    if produced != pipeline.outputs or len({column.name for column in pipeline.inputs}) < len(pipeline.inputs):
        detail = f"The inputs and steps produce {listed(produced)}, which is not what `outputs` lists. Export it again."
        raise Problem("invalid_pipeline", detail, pointer="/outputs")
    return pipeline


def _trial_cells(column: InputColumn) -> Column:
    """Typical and empty cells take each step through both of its branches, in a batch that is checked for drift."""
    if column.type in ("category", "text"):
        cells = label_column([next(iter(column.levels or ()), None), None])
    else:
        cells = Column(column.type, np.array([column.spread.max if column.spread else np.nan, np.nan]))
    return cells.take(np.arange(DRIFT_ROWS) % 2)
