"""Predicting new rows with a saved pipeline, and checking a batch of them."""

from typing import NamedTuple

import numpy as np

from service_core import limits
from service_core.documents.checks import BatchCheck
from service_core.documents.datasets import ReadOptions
from service_core.documents.notices import Notice
from service_core.documents.tables import OnInvalid
from service_core.formats.raw_table import RawTable
from service_core.formats.values.cells import as_text
from service_core.metrics import Predictions, predicted_classes, score
from service_core.pipeline.drift import check_columns
from service_core.pipeline.roles import Target
from service_core.pipeline.saved import FittedPipeline, NewRows, Transformed, as_id
from service_core.pipeline.saved_model import SavedModel
from service_core.pipeline.training import blended
from service_core.problems import Problem, counted, listed, notice, number_in_words, quoted
from service_core.table import Array, Column, Table, claim_name

DEFAULT_LEVEL = 0.9
_MEASURED_LEVELS = (0.8, 0.9, 0.95)


def model_of(pipeline: FittedPipeline) -> SavedModel:
    if pipeline.model:
        return pipeline.model
    if pipeline.target_name is None:
        cause = "its job had no `target`. Run one with a target"
    elif pipeline.format_version == 1:
        cause = "it was fitted before models were stored. Run its job again"
    else:
        cause = f"it was over {limits.MODEL_MB} MB, or was taken out. Fit a smaller one"
    raise Problem("no_model", f"This pipeline transforms rows, but has no model: {cause}.", status=409)


def predicted_values(pipeline: FittedPipeline, aligned: Table, ready: Table | None = None) -> Array:
    """`ready` is the pipeline's own output for these rows, if the caller has it."""
    model = model_of(pipeline)
    shares = []
    with np.errstate(all="ignore"):
        for member in model.members:
            trained = member.trained(pipeline.fitted_steps, len(model.classes or ()))
            if member.steps is None and ready is not None:
                rows = ready
            else:
                rows = trained.steps.shape(trained.steps.clean(aligned))
                ready = rows if member.steps is None else ready
            shares.append((member.weight, trained.predict(rows)))
    return blended(shares)


def predict(
    pipeline: FittedPipeline, raw: RawTable, options: ReadOptions, level: float, on_invalid: OnInvalid = "error"
) -> Transformed:
    """N rows for N: the ids, the prediction, and its interval or each class's probability."""
    model_of(pipeline)
    if not 0 < level < 1:
        raise Problem("invalid_request", "`level` lies between 0 and 1, such as 0.9.", pointer="/query/level")
    new = pipeline.read(raw, options, on_invalid)
    answer = prediction_table(pipeline, new.rows, predicted_values(pipeline, new.inputs), level)
    return Transformed(answer.table, new.notices + answer.notices)


def prediction_table(pipeline: FittedPipeline, rows: Table, predicted: Array, level: float) -> Transformed:
    model = model_of(pipeline)
    if model.classes:
        made = _class_columns(model, predicted)
        notices = []
    else:
        made = _number_columns(pipeline, predicted, level)
        notices = _interval_notices(model, level) + _range_notices(model, predicted, rows.index)
    taken = set(made)
    ids = {claim_name(name, taken): column for name, column in pipeline.ids_of(rows).items()}
    return Transformed(Table(ids | made, rows.index), notices)


def _class_columns(model: SavedModel, chances: Array) -> dict[str, Column]:
    target = model.target("")
    assert target.classes is not None
    columns = {"prediction": as_id(target.classes).take(predicted_classes(chances, model.positive, model.threshold))}
    for label, values in zip(target.labels, chances.T, strict=True):
        columns[f"probability={label}"] = Column("number", np.ascontiguousarray(values))
    return columns


def _number_columns(pipeline: FittedPipeline, predicted: Array, level: float) -> dict[str, Column]:
    model = model_of(pipeline)
    lower = upper = np.full(len(predicted), np.nan)
    if model.residuals:
        with np.errstate(all="ignore"):
            lower, upper = model.interval(predicted, pipeline.fitted_steps, level)
    return {
        "prediction": Column("number", predicted),
        "lower": Column("number", lower),
        "upper": Column("number", upper),
    }


def _interval_notices(model: SavedModel, level: float) -> list[Notice]:
    if not model.residuals:
        message = "`lower` and `upper` are null: intervals come from out-of-fold errors, and the job had no folds."
        return [notice("no_interval", message, (), "info", split={"folds": 5})]
    if level > model.highest_level + 1e-9:
        message = (
            f"With {counted(len(model.residuals), 'stored error')}, the widest interval has the level "
            f"{model.highest_level:.3g}. That one is given in place of {level:g}."
        )
        return [notice("low_coverage", message)]
    return []


def _range_notices(model: SavedModel, predicted: Array, index: Array) -> list[Notice]:
    """Predictions far outside the training targets, or below 0 where no target was."""
    if not model.target_range:
        return []
    low, high = model.target_range
    floor = max(2 * low - high, 0) if low >= 0 else 2 * low - high
    is_wild = (predicted < floor) | (predicted > 2 * high - low)
    if not is_wild.any():
        return []
    example = predicted[is_wild][0]
    message = (
        f"The training targets run from {number_in_words(low)} to {number_in_words(high)}, but predictions such as "
        f"{number_in_words(example)} lie outside that in {counted(int(is_wild.sum()), 'row')} "
        f"(rows {listed(index[is_wild].tolist())})."
    )
    if example < 0 <= low:
        return [notice("wild_prediction", message, target_transform={"method": "log" if low else "log1p"})]
    return [notice("wild_prediction", message)]


def coverage(pipeline: FittedPipeline, actual: Array, predicted: Array) -> dict[str, float] | None:
    """The share of the rows that lie within their interval, by level."""
    if not pipeline.model or not pipeline.model.residuals or not len(actual):
        return None
    shares = {}
    for level in _MEASURED_LEVELS:
        with np.errstate(all="ignore"):
            lower, upper = pipeline.model.interval(predicted, pipeline.fitted_steps, level)
        shares[str(level)] = float(((lower <= actual) & (actual <= upper)).mean())
    return shares


class _Known(NamedTuple):
    """The rows whose target is given."""

    rows: Array
    y: Array
    notices: list[Notice]


def _known_targets(target: Target, column: Column) -> _Known:
    y = target.encode(column)
    is_known = ~column.missing()
    notices = []
    if target.classes and (is_new := is_known & (y < 0)).any():
        message = (
            f"{counted(int(is_new.sum()), 'row')} were not scored, since training had no class "
            f"{listed(as_text(column.take(is_new)).seen_levels())} in {quoted(target.name)}."
        )
        notices.append(notice("unseen_level", message, [target.name]))
        is_known &= ~is_new
    return _Known(np.flatnonzero(is_known), y[is_known], notices)


def check(pipeline: FittedPipeline, raw: RawTable, options: ReadOptions, on_invalid: OnInvalid = "error") -> BatchCheck:
    new = pipeline.read(raw, options, on_invalid)
    known = _rows_to_score(pipeline, new)
    scores = covered = None
    if pipeline.model and len(known.rows):
        predicted = predicted_values(pipeline, new.inputs.take(known.rows))
        scores = score(Predictions(known.y, predicted, pipeline.model.positive, pipeline.model.threshold))
        covered = coverage(pipeline, known.y, predicted)
    return BatchCheck(
        rows=len(new.rows),
        columns=check_columns(pipeline.watched, new.aligned),
        scores=scores,
        scored_rows=len(known.rows),
        coverage=covered,
        warnings=new.notices + known.notices,
    )


def _rows_to_score(pipeline: FittedPipeline, new: NewRows) -> _Known:
    name = pipeline.target_name
    if pipeline.model is None or name is None or name not in new.rows.columns:
        return _Known(np.empty(0), np.empty(0), [])
    return _known_targets(pipeline.model.target(name), new.rows[name])
