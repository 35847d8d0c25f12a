"""Out-of-fold predictions, from which every score, comparison and diagnostic is computed.

They are what `cross_val_predict` returns for one candidate pipeline, or for a baseline. The plan holds the job's rows,
folds and spec, and an outcome holds the predictions of one fit. A decision threshold is the probability from which the
positive class is predicted. The spec may fix it, or have it learned from these predictions (`plan.learns_threshold`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service_core.documents.scores import BaselineName
from service_core.evaluation.baselines import best_single_feature, dummy_baseline, last_value_baselines
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.engine.tasks import Outcome, Outcomes
from service_core.evaluation.intervals import corrected_interval, mean_interval
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Resample
from service_core.evaluation.resampling.schemes import MAX_DIAGNOSTIC_FOLDS
from service_core.evaluation.resampling.splits import Folds
from service_core.evaluation.thresholds import with_priors
from service_core.metrics import Predictions, Scores, score, score_folds
from service_core.models.dummy import dummy_prediction
from service_core.table import Array


@dataclass(frozen=True)
class OutOfFold:
    """The predictions for every fold's validation rows, concatenated in fold order.

    Unless a method says otherwise, "loss" means the squared error, or the Brier score for classification.
    """

    plan: Plan
    folds: Folds
    predicted: Array
    outcomes: Sequence[Outcome] = ()  # the fits that made the predictions, for their training scores and warnings
    unclipped: Array | None = None  # before clipping to `prediction_range`; may be None if nothing was clipped
    thresholds: Array | None = None  # each prediction's decision threshold, if the folds have different candidates
    baseline_name: BaselineName | None = None  # if these are the predictions of a baseline
    baseline_feature: str | None = None  # the feature that a `feature` baseline repeats

    @classmethod
    def joined(cls, plan: Plan, folds: Folds, outcomes: Sequence[Outcome]) -> "OutOfFold":
        """Join one outcome for each fold. Raises the problem of the first fit that failed."""
        predicted = np.concatenate([outcome.require_predictions() for outcome in outcomes])
        if all(outcome.unclipped is None for outcome in outcomes):
            return cls(plan, folds, predicted, outcomes)
        unclipped = np.concatenate([outcome.require_unclipped() for outcome in outcomes])
        return cls(plan, folds, predicted, outcomes, unclipped)

    @classmethod
    def of(
        cls, plan: Plan, outcomes: Outcomes, candidate: Candidate, folds: Folds, resamples: Sequence[Resample]
    ) -> "OutOfFold":
        """Look up and join a candidate's outcomes. `resamples` names the fit of each of the `folds`, in order."""
        return cls.joined(plan, folds, [outcomes.of(resample, candidate) for resample in resamples])

    @property
    def before_clipping(self) -> Array:
        return self.predicted if self.unclipped is None else self.unclipped

    @cached_property
    def rows(self) -> Array:
        """Each prediction's position in the training part."""
        return np.concatenate(self.folds.validation)

    @cached_property
    def sizes(self) -> list[int]:
        """The number of predictions in each fold."""
        return [len(rows) for rows in self.folds.validation]

    @cached_property
    def fold_numbers(self) -> Array:
        """Each prediction's fold."""
        return np.repeat(np.arange(len(self.folds)), self.sizes)

    @cached_property
    def units(self) -> Array:
        """Each prediction's independent unit: its row, its group or its block of time."""
        return np.asarray(self.folds.layout.units()[self.rows])

    @cached_property
    def predictions(self) -> Predictions:
        """The input of the metrics. Each fold's decisions use a threshold that was chosen without its rows."""
        plan = self.plan
        threshold: float | Array | None
        if self.baseline_name:
            threshold = self._constant_decision_threshold()
        elif self.thresholds is not None:
            threshold = self.thresholds
        else:
            threshold = self._cross_fitted_thresholds() if plan.learns_threshold else self.threshold
        return plan.predictions_at(plan.y[self.rows], self.predicted, threshold)

    @cached_property
    def threshold(self) -> float | None:
        """The decision threshold chosen from all predictions, to store with the model. None means the default."""
        return self.threshold_from(slice(None))

    def threshold_from(self, positions: Array | slice) -> float | None:
        """Return the decision threshold that is chosen from the predictions at these positions alone."""
        return self.plan.threshold_for(self.plan.y[self.rows[positions]], self.predicted[positions])

    def _cross_fitted_thresholds(self) -> Array:
        """Return each prediction's decision threshold, chosen from the other folds of its repeat.

        More than ten folds are merged into ten blocks, so that leave-one-out does not tune a threshold for each row.
        """
        repeats = self.folds.repeat_numbers[self.fold_numbers]
        blocks = self.fold_numbers % MAX_DIAGNOSTIC_FOLDS
        thresholds = np.empty(len(self.rows))
        for repeat in range(self.folds.repeats):
            in_repeat = np.flatnonzero(repeats == repeat)
            for block in np.unique(blocks[in_repeat]):
                in_block = blocks[in_repeat] == block
                thresholds[in_repeat[in_block]] = self.threshold_from(in_repeat[~in_block])
        return thresholds

    def _constant_decision_threshold(self) -> float | None:
        """Return the threshold at which the dummy baseline makes the best constant decision."""
        spec = self.plan.spec
        # The user's costs of the two kinds of error imply the threshold with the lowest expected cost.
        if spec.costs:
            return spec.costs.threshold
        # Flagging every row has the best F1. Otherwise the most frequent class is predicted.
        return 0.0 if spec.threshold == "f1" else None

    @cached_property
    def by_fold(self) -> dict[str, list[float | None]]:
        """Each metric's score on each fold."""
        return score_folds(self.predictions, self.sizes)

    @cached_property
    def pooled(self) -> Scores:
        """Each metric's score on all predictions at once."""
        return score(self.predictions)

    def mean(self, metric: str) -> float | None:
        """Return a metric's mean over the folds."""
        if metric == self.plan.squared_error_metric and len(self.sizes) < len(self.rows):
            # A shortcut: most candidates are compared by this loss alone, and `by_fold` would compute every metric.
            # Leave-one-out, with one fold for each row, needs none: `by_fold` then scores all rows at once.
            losses_by_fold = np.split(self.losses(), np.cumsum(self.sizes)[:-1])
            return mean_of([losses.mean() for losses in losses_by_fold])
        return mean_of(self.by_fold[metric])

    def train_mean(self, metric: str) -> float | None:
        """Return a metric's mean on the training rows, over the fits that scored them."""
        return mean_of([outcome.train_scores[metric] for outcome in self.outcomes if outcome.train_scores])

    def interval(self, by_fold: Sequence[float | None]) -> list[float] | None:
        """Return the 95% interval, with Nadeau and Bengio's correction, for the mean of one figure per fold."""
        return corrected_interval(by_fold, self.folds.validation_ratio)

    def losses(self, loss: str = "squared") -> Array:
        """Return each prediction's loss. With `zero_one`, that is 1 for a wrong class."""
        if loss == "zero_one":
            return np.asarray(1.0 * (self.predictions.classes != self.predictions.y))
        return self.predictions.squared_errors

    @cached_property
    def loss(self) -> float:
        """The mean loss of all predictions."""
        return float(self.losses().mean())

    @cached_property
    def loss_by_row(self) -> Array:
        """Each training row's mean loss over the repeats, or NaN for a row that no fold predicts."""
        n_rows = self.folds.layout.n_rows
        with np.errstate(invalid="ignore"):
            totals = np.bincount(self.rows, weights=self.losses(), minlength=n_rows)
            return np.asarray(totals / np.bincount(self.rows, minlength=n_rows))

    def paired_losses(self, other: "OutOfFold") -> tuple[Array, Array, Array]:
        """For the rows that both predict, return these losses, the other's losses, and the rows' units."""
        shared = ~np.isnan(self.loss_by_row + other.loss_by_row)
        return self.loss_by_row[shared], other.loss_by_row[shared], self.folds.layout.units()[shared]

    def is_better_than(self, other: "OutOfFold", confidence: float = 0.95) -> bool:
        """Whether the loss is significantly lower than the other's, by a one-sided paired t-test."""
        ours, theirs, units = self.paired_losses(other)
        interval = mean_interval(theirs - ours, units, level=2 * confidence - 1)
        return interval is not None and interval[0] > 0

    @cached_property
    def with_real_priors(self) -> "OutOfFold":
        """These predictions with the real class priors restored, if the `balance` step changed them in training.

        They are returned unchanged if the correction does not lower the loss. That happens because balancing barely
        shifts the probabilities of a model that memorises its training rows.
        """
        if not self.plan.balances_classes:
            return self
        priors = np.bincount(self.plan.y, minlength=self.plan.n_classes)
        restored = replace(self, predicted=with_priors(self.predicted, priors), thresholds=None)
        return min(self, restored, key=lambda version: version.loss)

    @cached_property
    def dummy(self) -> "OutOfFold":
        """The training mean or the training class shares, predicted on the same folds."""
        predicted = dummy_baseline(self.plan.y, self.plan.n_classes, self.folds)
        return OutOfFold(self.plan, self.folds, predicted, baseline_name="dummy")

    @cached_property
    def baseline(self) -> "OutOfFold":
        """The predictions that a useful model has to beat, which are usually those of `dummy`.

        For regression under a time split, they are the best of `dummy`, the last known target, and a single feature.
        """
        plan = self.plan
        if self.folds.layout.times is None or plan.n_classes:
            return self.dummy
        # The ways to divide the rows into separate time series, such as by store, each with its own last value.
        panel_keys = plan.parts.panel_keys if plan.split.time_column else []
        forecasts = last_value_baselines(plan.y, self.folds, panel_keys)
        naive = [OutOfFold(plan, self.folds, forecast, baseline_name="last_value") for forecast in forecasts]
        best = min([self.dummy, *naive], key=lambda baseline: baseline.mean("mse") or 0)
        features = plan.parts.train.only(plan.spec.features or ()).take(self.rows)
        if best_feature := best_single_feature(features, best.predictions.y, best.predicted):
            name, predicted = best_feature
            return OutOfFold(plan, self.folds, predicted, baseline_name="feature", baseline_feature=name)
        return best

    @cached_property
    def pooled_baseline(self) -> Scores:
        """The baseline's scores on all rows at once."""
        if not self.plan.n_classes:
            return self.baseline.pooled
        # Holding a row out lowers its own class's training share, so the folds' dummy predictions, once pooled, would
        # rank the rows worse than chance. One set of shares is used for all rows instead.
        y = self.predictions.y
        shares = np.tile(dummy_prediction(y, self.plan.n_classes), (len(y), 1))
        return OutOfFold(self.plan, self.folds, shares, baseline_name="dummy").pooled


class Trial(NamedTuple):
    """A candidate that has been cross-validated."""

    candidate: Candidate
    out_of_fold: OutOfFold


def mean_of(scores: Sequence[float | None]) -> float | None:
    """Return the mean of the scores that are defined, or None if there are none."""
    values = [value for value in scores if value is not None]
    return float(np.mean(values)) if values else None
