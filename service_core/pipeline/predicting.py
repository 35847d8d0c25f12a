"""Predicting new rows with a fitted pipeline."""

from typing import NamedTuple

import numpy as np

from service_core import limits
from service_core.documents.new_rows import PredictOptions
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.metrics import predicted_classes
from service_core.pipeline.intervals import highest_level
from service_core.pipeline.output_columns import with_leading_columns
from service_core.pipeline.roles import Target
from service_core.pipeline.saved import FittedPipeline, Transformed
from service_core.pipeline.saved_model import SavedModel
from service_core.pipeline.shapley import shapley_values
from service_core.pipeline.training import blended
from service_core.problems import Problem, counted, listed, notice, number_in_words, require_at_most
from service_core.table import Array, Column, Table, label_column


class Predicted(NamedTuple):
    """A model's predictions: numbers, or one column of probabilities for each class."""

    values: Array
    unclipped: Array  # before `prediction_range` was applied


def model_of(pipeline: FittedPipeline) -> SavedModel:
    """Return the pipeline's model, or raise a problem that says why it has none."""
    if pipeline.model:
        return pipeline.model
    if pipeline.target_name is None:
        cause = "its job had no `target`. Run one with a target"
    elif pipeline.format_version == 1:
        cause = "it was fitted before models were stored. Run its job again"
    else:
        cause = f"it was over {limits.MODEL_MB} MB, or was taken out. Fit a smaller one"
    raise Problem("no_model", f"This pipeline transforms rows, but has no model: {cause}.", status=409)


def target_of(pipeline: FittedPipeline) -> Target:
    """Describe the target of a pipeline that has a model."""
    name = pipeline.target_name or ""
    return model_of(pipeline).target(name, is_boolean=name in pipeline.output.booleans)


def run_model(pipeline: FittedPipeline, inputs: Table, ready: Table | None = None) -> Predicted:
    """Run the fitted steps and the model. Pass the rows' `model_ready` features as `ready` if they are at hand."""
    model = model_of(pipeline)
    by_member = []
    with np.errstate(all="ignore"):
        for member in model.members:
            trained = member.trained(pipeline.fitted_steps, len(model.classes or ()))
            if member.steps is None and ready is not None:
                features = ready
            else:
                features = trained.steps.shape(trained.steps.clean(inputs))
                ready = features if member.steps is None else ready
            by_member.append((member.weight, trained.predict_unclipped(features)))
    # Each member is clipped on its own, as it was in the folds.
    clipped = blended((weight, pipeline.fitted_steps.clip(values)) for weight, values in by_member)
    return Predicted(clipped, blended(by_member))


def predict(pipeline: FittedPipeline, raw: RawTable, options: PredictOptions) -> Transformed:
    """Return one row for each input row: the ids, the prediction, and its interval or the class probabilities."""
    model = model_of(pipeline)
    new = pipeline.read(raw, options, every_column=bool(options.keep))
    inputs = pipeline.step_inputs(new.aligned)
    predicted = run_model(pipeline, inputs)
    notices = new.notices
    if model.classes:
        columns = _classification_columns(pipeline, predicted.values)
    else:
        columns = _regression_columns(pipeline, predicted.values, options.level)
        notices = notices + _interval_notices(model, options.level) + _range_notices(model, predicted, new.rows.index)
    if options.explain:
        columns |= _contribution_columns(pipeline, inputs, predicted.values)
    ids = new.read.with_unread_cells(new.rows.with_columns(pipeline.output.id_columns(new.rows)))
    leading = ids.columns | pipeline.kept_columns(options.keep, raw, new)
    return Transformed(with_leading_columns(Table(columns, new.rows.index), leading), notices)


def _classification_columns(pipeline: FittedPipeline, probabilities: Array) -> dict[str, Column]:
    model = model_of(pipeline)
    target = target_of(pipeline)
    classes = predicted_classes(probabilities, model.positive, model.threshold)
    columns = {"prediction": target.output_classes.take(classes)}
    for label, values in zip(target.labels, probabilities.T, strict=True):
        columns[f"probability={label}"] = Column("number", np.ascontiguousarray(values))
    return columns


def _regression_columns(pipeline: FittedPipeline, predicted: Array, level: float) -> dict[str, Column]:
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


def _contribution_columns(pipeline: FittedPipeline, inputs: Table, predicted: Array) -> dict[str, Column]:
    """Split each prediction into that of the reference row and one Shapley value for each feature."""
    model = model_of(pipeline)
    what = "For `explain`, the number of features"
    require_at_most(len(pipeline.features), limits.EXPLAINED_FEATURES, what, "Use fewer.", "/query/explain")
    explained_classes = np.full(len(inputs), model.positive)
    if len(model.classes or ()) > 2:
        explained_classes = predicted.argmax(axis=1)

    def explained_value(rows: Table, positions: Array) -> Array:
        values = run_model(pipeline, rows).values
        return values[np.arange(len(rows)), explained_classes[positions]] if model.classes else values

    reference = {column.name: column.typical_cell() for column in pipeline.features}
    reference |= {column.note: label_column([None], "note") for column in pipeline.features if column.note}
    features = [[column.name, column.note] if column.note else [column.name] for column in pipeline.features]
    width = max(len(member.features or pipeline.outputs) for member in model.members)
    baseline, contributions = shapley_values(explained_value, inputs, reference, features, width)
    columns = {"reference": Column("number", baseline)}
    for feature, values in zip(pipeline.features, contributions.T, strict=True):
        columns[f"contribution={feature.name}"] = Column("number", np.ascontiguousarray(values))
    return columns


def _interval_notices(model: SavedModel, level: float) -> list[Notice]:
    if not model.residuals:
        message = (
            "`lower` and `upper` are null, because intervals come from out-of-fold residuals and the job had no "
            "folds. Run the job again with `split.folds`."
        )
        return [notice("no_interval", message, (), "info")]
    highest = highest_level(len(model.residuals))
    if level > highest + 1e-9:
        message = (
            f"With {counted(len(model.residuals), 'calibration residual')}, the highest supported level is "
            f"{highest:.3g}. The intervals have that level instead of {level:g}."
        )
        return [notice("low_coverage", message)]
    return []


def _range_notices(model: SavedModel, predicted: Predicted, index: Array) -> list[Notice]:
    """Warn about predictions that were clipped, or that lie far outside the range of the training targets."""
    if not model.target_range:
        return []
    low, high = model.target_range
    unclipped = predicted.unclipped
    is_clipped = model.prediction_range.excludes(unclipped) if model.prediction_range else np.zeros(len(index), bool)
    is_far = (unclipped < low - (high - low)) | (unclipped > high + (high - low))
    is_negative = (unclipped < 0) & (low >= 0)
    rows = np.flatnonzero(is_clipped | is_far | is_negative)
    if not len(rows):
        return []
    worst = rows[np.maximum(low - unclipped[rows], unclipped[rows] - high).argmax()]
    message = (
        f"The model predicted {counted(len(rows), 'row')} out of range (rows {listed(index[rows].tolist())}). The "
        f"training targets run from {number_in_words(low)} to {number_in_words(high)}, and the most extreme "
        f"prediction is {number_in_words(unclipped[worst])}."
    )
    if is_clipped.any():
        return [notice("wild_prediction", f"{message} `prediction_range` clipped {int(is_clipped.sum()):,} of them.")]
    if is_negative.any():
        message += ' With `"prediction_range": "auto"`, negative predictions are clipped to 0.'
        return [notice("wild_prediction", message, prediction_range="auto")]
    return [notice("wild_prediction", message)]
