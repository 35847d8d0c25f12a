"""The `check` operation, which reports how well a stored pipeline suits a batch of new rows.

It tests the spec's `expect` rules and measures each column's drift from the training rows. If the batch has the target,
it also scores the model, measures the coverage of the prediction intervals, and warns of rows that were trained on.

`run_in_blocks` parses and cleans each block of rows, tests the rules and counts the drift. `Checking` adds the rest.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from service_core.documents.checks import BatchCheck
from service_core.documents.new_rows import DEFAULT_LEVEL, NewRowsOptions
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.formats.values.cells import as_text
from service_core.metrics import Predictions, score
from service_core.pipeline.batch import BatchSummary
from service_core.pipeline.blocks import RowOperation, run_in_blocks
from service_core.pipeline.drift import DriftCounts
from service_core.pipeline.expectations import have_passed
from service_core.pipeline.predicting import model_of, run_model, target_of
from service_core.pipeline.replay import NewRows
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.training_rows import OverlapCount, TrainingRowHashes, needs_every_column
from service_core.problems import Problem, counted, notice, quoted
from service_core.row_warnings import AffectedRows, MergedWarnings, RowWarning
from service_core.table import Array, Table

_MEASURED_LEVELS = (0.8, 0.9, 0.95)
# Coverage is called low only if it misses the level by this much, and a binomial test rules out chance.
_COVERAGE_SLACK = 0.05
_COVERAGE_SIGNIFICANCE = 0.001


class LabelledRows(NamedTuple):
    """The rows of a batch that can be scored, with their encoded targets."""

    positions: Array  # within the block
    y: Array  # numbers, or class codes
    warnings: list[RowWarning]


def check(
    pipeline: FittedPipeline, raw: RawTable, options: NewRowsOptions, training_rows: TrainingRowHashes | None = None
) -> BatchCheck:
    """Compare new rows with the training rows, and score the model on those that have the target."""
    if not raw.n_rows:
        raise Problem("no_rows", "The table has no rows.")
    # Both arguments are factories, since a file is read again if a later block overrules how the first was read.
    return run_in_blocks(lambda: Checking(pipeline, options, training_rows), lambda: iter([raw]))


class Checking(RowOperation[BatchCheck]):
    """One pass of `check` over a file, which is read in blocks of rows.

    Scores such as ROC AUC cannot be added up over blocks, so all targets and predictions are kept until the end.
    """

    reports_checks = True  # a failed `expect` rule goes into the result, where other operations refuse the batch

    def __init__(
        self, pipeline: FittedPipeline, options: NewRowsOptions, training_rows: TrainingRowHashes | None = None
    ) -> None:
        # Recognising a training row by its hash may take columns that predicting does not read.
        super().__init__(pipeline, options, reads_every_column=needs_every_column(pipeline, training_rows))
        self._overlap = OverlapCount(training_rows)
        self._warnings = MergedWarnings()
        self._actual: list[Array] = []
        self._predicted: list[Array] = []

    def compute(self, new: NewRows) -> Table:
        """Predict the block's labelled rows, and return a table without columns, since `check` outputs no rows.

        `new.rows` is the block after the `clean` rules and with its derived columns. `new.in_training_spelling` is the
        same with its labels spelt as in training, such as `male` for `Male`, which is what the fitted steps take.
        """
        labelled = labelled_rows(self.pipeline, new.rows)
        self._warnings.add(labelled.warnings)
        if self.pipeline.model:
            self._overlap.add(new.in_training_spelling)  # counts the rows that the model was trained on
        if len(labelled.positions):
            self._predicted.append(predictions_for(self.pipeline, new, labelled).predicted)
            self._actual.append(labelled.y)
        return new.rows.only(())

    def result(self, summary: BatchSummary, drift: DriftCounts) -> BatchCheck:
        notices = summary.notices + self._warnings.notices()
        scores = coverage_by_level = None
        if (model := self.pipeline.model) and self._actual:
            actual, predicted = np.concatenate(self._actual), np.concatenate(self._predicted)
            scores = score(Predictions(actual, predicted, model.positive, model.threshold, model.costs))
            coverage_by_level = coverage(self.pipeline, actual, predicted)
            notices += coverage_notices(coverage_by_level, len(predicted), "these rows")
        notices += self._overlap.notices(is_scored=scores is not None)
        return BatchCheck(
            rows=summary.n_rows,
            passed=have_passed(summary.expectations),
            expectations=summary.expectations,
            columns=drift.column_checks(),
            scores=scores,
            scored_rows=sum(map(len, self._actual)),
            coverage=coverage_by_level,
            warnings=notices,
        )


def predictions_for(pipeline: FittedPipeline, new: NewRows, labelled: LabelledRows) -> Predictions:
    """Predict the labelled rows, in the form that the metrics take."""
    model = model_of(pipeline)
    inputs = pipeline.step_inputs(new.in_training_spelling)  # only the columns that the preprocessing reads
    predicted = run_model(pipeline, inputs.take(labelled.positions)).values
    return Predictions(labelled.y, predicted, model.positive, model.threshold, model.costs)


def labelled_rows(pipeline: FittedPipeline, rows: Table) -> LabelledRows:
    """Find the rows whose target is present and, for classification, is a class that the model knows."""
    name = pipeline.target_name
    if pipeline.model is None or name is None or name not in rows.columns:
        return LabelledRows(positions=np.empty(0, dtype=int), y=np.empty(0), warnings=[])
    target = target_of(pipeline)
    y = target.encode(rows[name])  # an unknown class gets a negative code
    is_labelled = ~rows[name].missing()
    warnings = []
    if target.classes and (is_new_class := is_labelled & (y < 0)).any():
        affected = AffectedRows.at(rows.index[is_new_class], as_text(rows[name].take(is_new_class)))
        warnings.append(RowWarning("unseen class", affected, partial(_unseen_classes, name)))
        is_labelled &= ~is_new_class
    return LabelledRows(np.flatnonzero(is_labelled), y[is_labelled], warnings)


def _unseen_classes(name: str, rows: AffectedRows) -> Notice:
    unscored = counted(rows.n_rows, "row")
    message = f"Training had no class {rows.values()} in {quoted(name)}, so {unscored} could not be scored."
    return notice("unseen_level", message, [name])


def coverage(pipeline: FittedPipeline, actual: Array, predicted: Array) -> dict[str, float] | None:
    """Return the share of the targets that lie within their prediction interval, by level, as in `{"0.9": 0.88}`.

    Return None if there are no rows, or if the model lacks the out-of-fold residuals that intervals are made from.
    """
    if not pipeline.model or not pipeline.model.residuals or not len(actual):
        return None
    shares = {}
    for level in _MEASURED_LEVELS:
        with np.errstate(all="ignore"):
            lower, upper = pipeline.model.interval(predicted, pipeline.fitted_steps, level)
        shares[str(level)] = float(((lower <= actual) & (actual <= upper)).mean())
    return shares


def coverage_notices(coverage_by_level: dict[str, float] | None, n_rows: int, which_rows: str) -> list[Notice]:
    """Warn if the intervals of the default level cover clearly fewer of the rows than they should.

    `which_rows` names the rows in the message, as in `these rows`.
    """
    if coverage_by_level is None:
        return []
    share = coverage_by_level[str(DEFAULT_LEVEL)]
    # `bdtr` is the binomial CDF: the probability of covering this few rows if the level were right.
    p_value = scipy.special.bdtr(round(share * n_rows), n_rows, DEFAULT_LEVEL)
    if share > DEFAULT_LEVEL - _COVERAGE_SLACK or p_value >= _COVERAGE_SIGNIFICANCE:
        return []
    message = (
        f"The {DEFAULT_LEVEL:.0%} prediction intervals cover only {share:.0%} of {which_rows}. The errors there are "
        "larger than in cross-validation, so expect the intervals to be too narrow for similar rows."
    )
    return [notice("low_coverage", message)]
