"""The `predict` operation, which runs a stored pipeline's steps and model on new rows.

Classification returns the class and its probabilities, and regression the prediction and its interval. With `explain`,
each feature's contribution is added. Every stored model is treated as a blend, a weighted mean of members, of which a
single model has one. A member shares the pipeline's fitted steps unless it has `steps` of its own. Cleaning steps, such
as imputation, run before shaping steps, such as scaling and encoding.

A file is predicted block by block. Of a block `new`, `new.read` has the cells parsed into their training types,
`new.rows` adds the repairs and derived columns, and `new.in_training_spelling` also spells each label as in training.
"""

from typing import NamedTuple

import numpy as np

from service_core import limits
from service_core.documents.new_rows import PredictOptions
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.metrics import predicted_classes
from service_core.pipeline.batch import BatchSummary
from service_core.pipeline.blocks import Remarks, RowOperation, Transformed, run_in_memory
from service_core.pipeline.drift import DriftCounts
from service_core.pipeline.intervals import highest_level
from service_core.pipeline.output_columns import with_leading_columns
from service_core.pipeline.replay import NewRows
from service_core.pipeline.roles import Target
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.saved_model import SavedModel
from service_core.pipeline.sent_columns import kept_columns
from service_core.pipeline.shapley import shapley_values
from service_core.pipeline.training import blended
from service_core.problems import Problem, counted, notice, number_in_words, require_at_most
from service_core.row_warnings import AffectedRows
from service_core.table import Array, Column, Table, label_column


class Predicted(NamedTuple):
    """A model's predictions: numbers, or one column of probabilities for each class."""

    values: Array
    unclipped: Array  # before clipping to `prediction_range`, the bounds that the job set for a regression


def model_of(pipeline: FittedPipeline) -> SavedModel:
    """Return the pipeline's model, or raise a problem that says why it has none."""
    if pipeline.model:
        return pipeline.model
    if pipeline.target_name is None:
        cause = "its job had no `target`. Run one with a target"
    elif pipeline.format_version == 1:
        cause = "it was fitted before models were stored. Run its job again"
    else:
        cause = f"it was over {limits.MODEL_MB} MB, or was removed. Fit a smaller one"
    raise Problem("no_model", f"This pipeline transforms rows, but has no model: {cause}.", status=409)


def target_of(pipeline: FittedPipeline) -> Target:
    """Describe the target of a pipeline that has a model."""
    name = pipeline.target_name or ""
    return model_of(pipeline).target(name, is_boolean=name in pipeline.assembler.booleans)


def run_model(pipeline: FittedPipeline, inputs: Table, ready: Table | None = None) -> Predicted:
    """Run the fitted steps and the model on `inputs`, the columns that `pipeline.step_inputs` selects.

    If the caller has already run the pipeline's steps on these rows, passing the result as `ready` saves doing it
    again.
    """
    model = model_of(pipeline)
    if not len(inputs):
        nothing = np.empty((0, len(model.classes)) if model.classes else 0)
        return Predicted(nothing, nothing)
    by_member = []
    with np.errstate(all="ignore"):
        for member in model.members:
            trained = member.trained(pipeline.fitted_steps, len(model.classes or ()))
            if member.steps is None and ready is not None:
                features = ready
            else:
                features = trained.steps.apply_shaping(trained.steps.apply_cleaning(inputs))
                if member.steps is None:
                    ready = features  # the other members without steps of their own reuse these
            by_member.append((member.weight, trained.predict_unclipped(features)))
    # Each member is clipped on its own, as it was in the folds.
    clipped = blended((weight, pipeline.fitted_steps.clip(values)) for weight, values in by_member)
    return Predicted(clipped, unclipped=blended(by_member))


def predict(pipeline: FittedPipeline, raw: RawTable, options: PredictOptions) -> Transformed:
    """Return one row for each input row: the ids, the prediction, and its interval or the class probabilities."""
    return run_in_memory(Predicting(pipeline, options), raw)


class Predicting(RowOperation[Remarks]):
    """One pass of `predict` over a file. `compute` predicts each block of rows, and `result` gives the warnings."""

    options: PredictOptions

    def __init__(self, pipeline: FittedPipeline, options: PredictOptions) -> None:
        # `keep` names input columns to copy to the output. Those that the model does not need are otherwise not read.
        super().__init__(pipeline, options, reads_every_column=bool(options.keep))
        self._model = model_of(pipeline)
        self._out_of_range = _OutOfRange(self._model)

    def compute(self, new: NewRows) -> Table:
        pipeline = self.pipeline
        requested_inputs = kept_columns(self.options.keep, new, pipeline.assembler)
        inputs = pipeline.step_inputs(new.in_training_spelling)
        predicted = run_model(pipeline, inputs)
        if self._model.classes:
            columns = _classification_columns(pipeline, predicted.values)
        else:
            columns = _regression_columns(pipeline, predicted.values, self.options.level)
            self._out_of_range.add(predicted.unclipped, new.rows.index)
        if self.options.explain:
            columns |= _contribution_columns(pipeline, inputs, predicted.values)
        typed_ids = new.rows.replace_all_columns(pipeline.assembler.id_columns(new.rows))
        # An id that does not fit its training type is returned as it was written.
        ids = new.read.with_unread_cells(typed_ids)
        return with_leading_columns(Table(columns, new.rows.index), ids.columns | requested_inputs)

    def result(self, summary: BatchSummary, drift: DriftCounts) -> Remarks:
        """Return the file's warnings. `summary` already has those about reading the rows and about drift."""
        if self._model.classes:
            return Remarks(summary.notices)
        about_intervals = _interval_notices(self._model, self.options.level)
        return Remarks(summary.notices + about_intervals + self._out_of_range.notices())


def _classification_columns(pipeline: FittedPipeline, probabilities: Array) -> dict[str, Column]:
    model = model_of(pipeline)
    target = target_of(pipeline)
    classes = predicted_classes(probabilities, model.positive, model.threshold)
    columns = {"prediction": target.output_classes.take(classes)}
    for label, values in zip(target.labels, probabilities.T, strict=True):
        columns[f"probability={label}"] = Column("number", np.ascontiguousarray(values))
    return columns


def _regression_columns(pipeline: FittedPipeline, predicted: Array, level: float) -> dict[str, Column]:
    """Return the predictions, and conformal intervals of coverage `level` from the stored out-of-fold residuals."""
    model = model_of(pipeline)
    if model.residuals:
        with np.errstate(all="ignore"):
            lower, upper = model.interval(predicted, pipeline.fitted_steps, level)
    else:
        lower = upper = np.full(len(predicted), np.nan)
    return {
        "prediction": Column("number", predicted),
        "lower": Column("number", lower),
        "upper": Column("number", upper),
    }


def _contribution_columns(pipeline: FittedPipeline, inputs: Table, predicted: Array) -> dict[str, Column]:
    """Split each prediction into that of the reference row and one Shapley value for each feature.

    The reference row has each feature's training median or most frequent label. For classification, the value explained
    is the probability of the positive class or, with more than two classes, of the row's most probable class.
    """
    model = model_of(pipeline)
    what = "For `explain`, the number of features"
    require_at_most(len(pipeline.features), limits.EXPLAINED_FEATURES, what, "Use fewer.", pointer="/query/explain")
    explained_classes = np.full(len(inputs), model.positive)
    if len(model.classes or ()) > 2:
        explained_classes = predicted.argmax(axis=1)

    def explained_value(rows: Table, positions: Array) -> Array:
        values = run_model(pipeline, rows).values
        return values[np.arange(len(rows)), explained_classes[positions]] if model.classes else values

    reference = {column.name: column.typical_cell() for column in pipeline.features}
    # A note column holds a number column's text, such as `<0.5`, so the two count as one feature.
    reference |= {column.note: label_column([None], "note") for column in pipeline.features if column.note}
    features = [[column.name, column.note] if column.note else [column.name] for column in pipeline.features]
    baseline, contributions = shapley_values(explained_value, inputs, reference, features, pipeline.encoded_width)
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
        return [notice("no_interval", message, severity="info")]
    highest = highest_level(len(model.residuals))
    if level > highest + 1e-9:
        message = (
            f"With {counted(len(model.residuals), 'calibration residual')}, the highest supported level is "
            f"{highest:.3g}. The intervals have that level instead of {level:g}."
        )
        return [notice("low_coverage", message)]
    return []


class _OutOfRange:
    """Counts the regression predictions that deserve a warning, over all blocks of a file.

    They were clipped, or lie outside the training targets' range by more than its width, or are negative although no
    training target was.
    """

    def __init__(self, model: SavedModel) -> None:
        self._bounds = model.prediction_range
        self._low, self._high = model.target_range or (-np.inf, np.inf)
        self._rows = AffectedRows(n_rows=0, first=[], examples=[])
        self._n_clipped = 0
        self._has_negative = False
        self._extremes: list[float] = []

    def add(self, unclipped: Array, index: Array) -> None:
        width = self._high - self._low
        lowest = max(self._low - width, 0) if self._low >= 0 else self._low - width
        is_out = (unclipped < lowest) | (unclipped > self._high + width)
        if self._bounds:
            is_clipped = self._bounds.excludes(unclipped)
            self._n_clipped += int(np.count_nonzero(is_clipped))
            is_out |= is_clipped
        (rows,) = is_out.nonzero()
        if len(rows):
            self._rows = self._rows.followed_by(AffectedRows.at(index[rows]))
            self._has_negative |= self._low >= 0 and bool((unclipped < 0).any())
            self._extremes += [unclipped[rows].min(), unclipped[rows].max()]

    def notices(self) -> list[Notice]:
        if not self._rows.n_rows:
            return []
        worst = max(self._extremes, key=lambda value: max(self._low - value, value - self._high))
        message = (
            f"The model predicted {counted(self._rows.n_rows, 'row')} out of range (rows {self._rows.positions()}). "
            f"The training targets run from {number_in_words(self._low)} to {number_in_words(self._high)}, and the "
            f"most extreme prediction is {number_in_words(worst)}."
        )
        if self._n_clipped:
            return [notice("wild_prediction", f"{message} `prediction_range` clipped {self._n_clipped:,} of them.")]
        if self._has_negative:
            message += ' With `"prediction_range": "auto"`, negative predictions are clipped to 0.'
            return [notice("wild_prediction", message, prediction_range="auto")]
        return [notice("wild_prediction", message)]
