"""Groups or time that show only in the order of the rows.

A file often lists one speaker, patient or day after another, without a column that says so. Shuffled folds then put
near-copies of each validation row into training, and a flexible model scores far better than it will on a new group.
Unshuffled folds hold neighbouring rows out together, so a much higher loss on them reveals the dependence.

The check has two stages. `_unshuffled_split` looks for correlated residuals in neighbouring rows, which needs no fit.
Only if it finds them is a pipeline fitted again on unshuffled folds. The winner is the pipeline that the job keeps, and
a trial is an alternative that `trials` has cross-validated.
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

_MIN_ROWS = 50  # a smaller table is not checked
# For a warning, the unshuffled loss must be this multiple of the shuffled one, and higher by this share of the loss of
# the baseline, which predicts without a model.
_MIN_RATIO = 1.5
_MIN_INCREASE = 0.05
# A noisy target caps the ratio. So a lower one is enough if it wipes out the trial's whole gain over the job's model.
_MIN_RATIO_IF_GAIN_IS_LOST = 1.15
# The extra fits are made only if the residuals of neighbouring rows are this correlated, beyond chance.
_MIN_AUTOCORRELATION = 0.1
_MIN_Z_SCORE = 3
_SORTED_CORRELATION = 0.995  # between the ranks and their sorted order; a few rows may be out of place
_MAX_CATEGORY_RUNS = 10  # a column with so few runs of equal values is a category that the file is sorted by


class RowOrder(Diagnostic):
    """Warns with `row_order` if the loss is much higher on unshuffled folds.

    It tests the best trial, which is the likeliest to exploit the order, or the winner if no trial beats it.

    The job runs the fitting tasks that `waves` yields, puts their predictions in `self.outcomes`, and then calls
    `notices` for the warnings. `self.out_of_fold` holds the winner's predictions on the job's own, shuffled folds.
    """

    needs = (Trials,)  # the trials are fitted before this diagnostic's waves

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        is_shuffled = plan.split.shuffle and not plan.split.column  # a split by group or time has a column
        return super().applies(plan) and is_shuffled and plan.layout.n_rows >= _MIN_ROWS

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        return STRICTER_FOLDS

    def waves(self) -> Iterator[Wave]:
        if self._unshuffled_split:
            yield self._unshuffled_split.tasks(self.plan, [self._tested_trial.candidate])

    @property
    def confirmed_split(self) -> StricterSplit | None:
        """The unshuffled split if the loss on it is much higher, and otherwise None. `verdict` tests advice on it."""
        return self._unshuffled_split if self._predictions_if_much_worse else None

    def notices(self) -> list[Notice]:
        if not self._unshuffled_split or not self._predictions_if_much_worse:
            return []
        candidate, shuffled = self._tested_trial
        label, shuffled_score, unshuffled_score = familiar_scores(shuffled, self._predictions_if_much_worse)
        model = "this model" if candidate is self.winner else f"the best trial ({quoted(candidate.advice)})"
        message = (
            "Neighbouring rows are alike, as if the file were ordered by a group or a time that no column names. For "
            f"{model}, {label} is {shuffled_score:.2f} on shuffled folds, and {unshuffled_score:.2f} on unshuffled "
            "ones, which is nearer to what new groups or later rows will give. If you can, add that column and split "
            "by it."
        )
        if self._unshuffled_split.column:
            return [notice("row_order", message)]  # no fix: a user's `split` cannot stratify by that column
        return [notice("row_order", message, split={"strategy": "kfold", "shuffle": False, "test_size": 0})]

    @cached_property
    def _tested_trial(self) -> Trial:
        """The best trial that beats the winner, or else the winner itself."""
        better = helpful(self.evaluation.diagnostic(Trials).trials, self.out_of_fold)
        return better[0] if better else Trial(self.winner, self.out_of_fold)

    @cached_property
    def _unshuffled_split(self) -> StricterSplit | None:
        """The unshuffled split to test, or None if the row order looks random or a column explains it."""
        plan = self.plan
        if not self.applies(plan):
            return None
        # A flexible model absorbs the dependence, so it is sought in the residuals of the linear reference model.
        linear_trials = [
            trial for trial in self.evaluation.diagnostic(Trials).trials if trial.candidate.name == "linear"
        ]
        if not _neighbours_are_alike(linear_trials[0].out_of_fold if linear_trials else self.out_of_fold):
            return None
        # The unshuffled fits leave out any column that leaks the target, so the two losses would not be comparable.
        if plan.parts.leaking_columns:
            return None
        train = plan.parts.train
        # These are the columns of groups or times that `SplitSensitivity` tests. One explains the order if its equal
        # values lie together, or if it is sorted.
        for dependence in self.evaluation.diagnostic(SplitSensitivity).check.splits:
            if _count_runs(train[dependence.column]) < len(train) / 2 or _is_sorted(train[dependence.column].values):
                return None  # the warning `possible_groups` or `time_order` already names this column

        features = train.only(plan.spec.features or ())
        n_runs = {name: _count_runs(column) for name, column in features.columns.items()}
        # If the file is sorted by a category, the unshuffled folds are stratified by it.
        sorted_categories = [name for name in n_runs if 1 < n_runs[name] <= _MAX_CATEGORY_RUNS]
        sorted_by = max(sorted_categories, key=n_runs.__getitem__, default=None)
        # Holding out one end of a sorted feature or target tests extrapolation, which is another matter.
        numeric = [
            features[name].values
            for name in features.names_of("number", "datetime")
            if n_runs[name] > _MAX_CATEGORY_RUNS
        ]
        if not plan.n_classes:
            numeric.insert(0, plan.y)
        blocks = np.unique(features[sorted_by].values, return_inverse=True)[1] if sorted_by else None
        if any(_is_sorted(values, blocks) for values in numeric):
            return None
        return StricterSplit(strategy="order", column=sorted_by)

    @cached_property
    def _predictions_if_much_worse(self) -> OutOfFold | None:
        """The predictions on unshuffled folds if their loss is much higher than on shuffled ones, or else None."""
        if not self._unshuffled_split:
            return None
        with suppress(Problem):  # raised if an unshuffled fit failed, which leaves nothing to compare
            unshuffled = self._unshuffled_split.out_of_fold(self.plan, self.outcomes, self._tested_trial.candidate)
            # `with_real_priors` undoes the shift in probabilities that balancing the classes in training causes.
            unshuffled_loss = unshuffled.with_real_priors.loss
            shuffled_loss = self._tested_trial.out_of_fold.with_real_priors.loss
            is_trial = self._tested_trial.candidate is not self.winner
            # A trial counts as a gain only if its loss is below the winner's by the share `MIN_GAIN`.
            loses_its_gain = is_trial and unshuffled_loss > (1 - MIN_GAIN) * self.out_of_fold.with_real_priors.loss
            min_ratio = _MIN_RATIO_IF_GAIN_IS_LOST if loses_its_gain else _MIN_RATIO
            min_increase = _MIN_INCREASE * self.out_of_fold.baseline.loss
            if unshuffled_loss > min_ratio * shuffled_loss and unshuffled_loss - shuffled_loss > min_increase:
                return unshuffled
        return None


def _neighbours_are_alike(out_of_fold: OutOfFold) -> bool:
    """Whether the residuals, in file order and within each class, have a significant lag-1 autocorrelation."""
    first_repeat = slice(len(out_of_fold.rows) // out_of_fold.folds.repeats)
    predictions = out_of_fold.predictions.take(first_repeat)
    classes = predictions.y if out_of_fold.plan.n_classes else np.zeros(len(predictions.y), dtype=int)
    actual, predicted = as_vectors(predictions.y, predictions.predicted)
    residuals = actual - predicted
    sizes = np.bincount(classes).clip(1)
    class_means = np.column_stack([np.bincount(classes, output) / sizes for output in residuals.T])
    by_class_then_row = np.lexsort((out_of_fold.rows[first_repeat], classes))
    centred = (residuals - class_means[classes])[by_class_then_row]
    correlation = (centred[1:] * centred[:-1]).sum() / max((centred**2).sum(), 1e-300)
    return bool(correlation > max(_MIN_AUTOCORRELATION, _MIN_Z_SCORE / len(centred) ** 0.5))


def _is_sorted(values: Array, blocks: Array | None = None) -> bool:
    """Whether the values nearly all ascend or descend, throughout or among the rows of each code in `blocks`."""
    if blocks is not None:
        return _is_sorted(values) or all(_is_sorted(values[blocks == block]) for block in np.unique(blocks))
    file_ranks = ranks(values[~np.isnan(values)])
    if len(file_ranks) < 2 or np.ptp(file_ranks) == 0:
        return True
    ascending = np.sort(file_ranks)
    return any(np.corrcoef(file_ranks, order)[0, 1] > _SORTED_CORRELATION for order in (ascending, ascending[::-1]))


def _count_runs(column: Column) -> int:
    """Count the stretches of consecutive rows that have the same value."""
    return 1 + int(np.count_nonzero(np.diff(column.present())))
