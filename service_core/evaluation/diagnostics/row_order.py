"""Groups or time that show only in the order of the rows.

A file often lists one speaker, patient or day after another, without a column that says so. Shuffled folds then put
near-copies of each validation row into training, and a flexible model scores far better than it will on a new group.
Unshuffled folds hold neighbouring rows out together, so a much higher loss on them reveals the dependence.

The winner is the pipeline that the job keeps, and a trial is an alternative that `trials` has cross-validated.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from service_core.documents.notices import Notice
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.diagnostics.split_sensitivity import SplitSensitivity
from service_core.evaluation.diagnostics.trials import MIN_GAIN, Trials, helpful
from service_core.evaluation.engine.tasks import Wave
from service_core.evaluation.out_of_fold import OutOfFold, Trial
from service_core.evaluation.plan import Plan
from service_core.evaluation.stricter_splits import STRICTER_FOLDS, StricterSplit, familiar_scores
from service_core.metrics import as_vectors
from service_core.problems import Problem, notice, quoted
from service_core.steps.statistics import ranks
from service_core.table import Array, Column

_MIN_ROWS = 50
# The unshuffled loss must be this multiple of the shuffled one, and higher by this share of the baseline's loss.
_MIN_RATIO = 1.5
_MIN_INCREASE = 0.05
# A noisy target caps the ratio. So a lower one is enough if it wipes out the trial's whole gain over the job's model.
_MIN_RATIO_IF_GAIN_IS_LOST = 1.15
# The extra fits are made only if the residuals of neighbouring rows are this correlated, beyond chance.
_MIN_AUTOCORRELATION = 0.1
_MIN_Z_SCORE = 3
_SORTED_CORRELATION = 0.995  # between the ranks and their sorted order; a few rows may be out of place
_MAX_BLOCKS = 10  # a column with so few runs is an ordinary category that the file happens to be sorted by


class RowOrder(Diagnostic):
    """Warns with `row_order`. It tests the best trial, which exploits the order most, or else the winner."""

    needs = (Trials,)

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        is_shuffled = plan.split.shuffle and not plan.split.column
        return super().applies(plan) and is_shuffled and plan.layout.n_rows >= _MIN_ROWS

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        return STRICTER_FOLDS

    def waves(self) -> Iterator[Wave]:
        if self._split:
            yield self._split.tasks(self.plan, [self._tested.candidate])

    @property
    def confirmed_split(self) -> StricterSplit | None:
        """The unshuffled split if the loss on it is much higher, and otherwise None."""
        return self._split if self._much_worse_unshuffled else None

    def notices(self) -> list[Notice]:
        if not self._split or not self._much_worse_unshuffled:
            return []
        candidate, shuffled = self._tested
        label, before, after = familiar_scores(shuffled, self._much_worse_unshuffled)
        model = "this model" if candidate is self.winner else f"the best trial ({quoted(candidate.advice)})"
        message = (
            "Neighbouring rows are alike, as if the file were ordered by a group or a time that no column names. For "
            f"{model}, {label} is {before:.2f} on shuffled folds, and {after:.2f} on unshuffled ones, which is nearer "
            "to what new groups or later rows will give. If you can, add that column and split by it."
        )
        if self._split.column:
            return [notice("row_order", message)]  # no spec keeps the blocks of that column in every fold
        return [notice("row_order", message, split={"strategy": "kfold", "shuffle": False, "test_size": 0})]

    @cached_property
    def _tested(self) -> Trial:
        """The best trial that beats the winner, or else the winner itself."""
        better = helpful(self.evaluation.diagnostic(Trials).trials, self.out_of_fold)
        return better[0] if better else Trial(self.winner, self.out_of_fold)

    @cached_property
    def _split(self) -> StricterSplit | None:
        """The unshuffled split, or None if the order is random or has a visible cause."""
        plan = self.plan
        if not self.applies(plan):
            return None
        # A flexible model absorbs the dependence, so it is sought in the residuals of the linear reference model.
        linear = [each for each in self.evaluation.diagnostic(Trials).trials if each.candidate.name == "linear"]
        if not _neighbours_are_alike(linear[0].out_of_fold if linear else self.out_of_fold):
            return None
        if plan.parts.leaking_columns:
            return None  # the unshuffled fits leave leaks out, so the two losses would not be comparable
        train = plan.parts.train
        for found in self.evaluation.diagnostic(SplitSensitivity).check.splits:
            if _count_runs(train[found.column]) < len(train) / 2 or _is_sorted(train[found.column].values):
                return None  # `possible_groups` or `time_order` names the column behind the order

        features = train.only(plan.spec.features or ())
        runs = {name: _count_runs(column) for name, column in features.columns.items()}
        # If the file is sorted by a category, the unshuffled folds are stratified by it.
        sorted_by = max((name for name in runs if 1 < runs[name] <= _MAX_BLOCKS), key=runs.__getitem__, default=None)
        # Holding out one end of a sorted feature or target tests extrapolation, which is another matter.
        numeric = [
            features[name].values for name in features.names_of("number", "datetime") if runs[name] > _MAX_BLOCKS
        ]
        blocks = np.unique(features[sorted_by].values, return_inverse=True)[1] if sorted_by else None
        if any(_is_sorted(values, blocks) for values in ([] if plan.n_classes else [plan.y]) + numeric):
            return None
        return StricterSplit("order", sorted_by)

    @cached_property
    def _much_worse_unshuffled(self) -> OutOfFold | None:
        """The predictions on unshuffled folds, if they are much worse."""
        if not self._split:
            return None
        with suppress(Problem):
            unshuffled = self._split.out_of_fold(self.plan, self.outcomes, self._tested.candidate)
            after, before = unshuffled.prior_corrected.loss, self._tested.out_of_fold.prior_corrected.loss
            is_trial = self._tested.candidate is not self.winner
            loses_its_gain = is_trial and after > (1 - MIN_GAIN) * self.out_of_fold.prior_corrected.loss
            min_ratio = _MIN_RATIO_IF_GAIN_IS_LOST if loses_its_gain else _MIN_RATIO
            if after > min_ratio * before and after - before > _MIN_INCREASE * self.out_of_fold.baseline.loss:
                return unshuffled
        return None


def _neighbours_are_alike(out_of_fold: OutOfFold) -> bool:
    """Test the lag-1 autocorrelation of the residuals in file order. For classification, it is taken within classes."""
    first_repeat = slice(len(out_of_fold.rows) // out_of_fold.folds.repeats)
    predictions = out_of_fold.predictions.take(first_repeat)
    classes = predictions.y if out_of_fold.plan.n_classes else np.zeros(len(predictions.y), dtype=int)
    actual, predicted = as_vectors(predictions.y, predictions.predicted)
    residuals = actual - predicted
    sizes = np.bincount(classes).clip(1)
    class_means = np.column_stack([np.bincount(classes, each) / sizes for each in residuals.T])
    centred = (residuals - class_means[classes])[np.lexsort((out_of_fold.rows[first_repeat], classes))]
    correlation = (centred[1:] * centred[:-1]).sum() / max((centred**2).sum(), 1e-300)
    return bool(correlation > max(_MIN_AUTOCORRELATION, _MIN_Z_SCORE / len(centred) ** 0.5))


def _is_sorted(values: Array, blocks: Array | None = None) -> bool:
    """Whether the values ascend or descend, either throughout or within each of the `blocks`."""
    if blocks is not None:
        return _is_sorted(values) or all(_is_sorted(values[blocks == block]) for block in np.unique(blocks))
    in_file = ranks(values[~np.isnan(values)])
    if len(in_file) < 2 or np.ptp(in_file) == 0:
        return True
    ascending = np.sort(in_file)
    return any(np.corrcoef(in_file, order)[0, 1] > _SORTED_CORRELATION for order in (ascending, ascending[::-1]))


def _count_runs(column: Column) -> int:
    """Count the stretches of consecutive rows that have the same value."""
    return 1 + int(np.count_nonzero(np.diff(column.present())))
