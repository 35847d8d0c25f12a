"""A correction of the bootstrap's variance for `bias_variance`, from fits on disjoint halves of the training rows.

Bootstrap samples overlap, so they miss variance if a model memorises its training rows, or if residuals are strongly
autocorrelated in time. Two halves of a fold's training rows do not overlap, so the fits on them show all of the
variance, though at half the training size. The correction is not a published method; docs/bias-variance.md has the
simulations that check it.

A candidate is a pipeline, and a trial is a candidate with its out-of-fold predictions. The plan holds the job's rows,
spec and folds, of which `folds.diagnostic` is one repeat of at most ten. `outcomes` holds the fits' predictions.
Forests are thinned to fewer trees for these fits, and the excess variance that this causes is subtracted.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service_core.evaluation.diagnostics.variance_resamples import VarianceResample, with_thinned_forests
from service_core.evaluation.engine.tasks import Outcomes
from service_core.evaluation.out_of_fold import OutOfFold, Trial
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Rows, Stream
from service_core.evaluation.resampling.splits import shuffled_units
from service_core.metrics import as_vectors
from service_core.table import Array

_ROWS_FOR_HALVES = 3_000  # validation rows that are enough to compare the halves on


@dataclass(frozen=True)
class Half(VarianceResample):
    """One of two disjoint halves of a fold's training rows."""

    fold: int
    side: int  # 0 or 1; under a time split, 0 is the earlier half

    def rows(self, plan: Plan) -> Rows:
        train, validation = Rows.of_fold(plan.folds.diagnostic, self.fold)
        if plan.layout.times is not None:
            # Neighbouring times are correlated, so only an earlier and a later half are nearly independent.
            times = plan.layout.times[train]  # ranks from 0, which equal times share
            is_later = times > times.max() // 2
            return Rows(train[is_later == self.side], validation)
        # A unit is a row or, under a split by groups, a whole group. Both sides get the same random numbering of them.
        units = shuffled_units(plan.layout.units()[train], Stream.HALVES.generator(plan, self.fold))
        return Rows(train[units % 2 == self.side], validation)


class HalfSizeDecomposition(NamedTuple):
    """The decomposition of a model that is trained on half of a fold's rows."""

    variance: float
    bias_squared_plus_noise: float
    rows: Array  # the validation rows that both figures are means over


def memorises_training_rows(out_of_fold: OutOfFold) -> bool:
    """Whether the training loss is under half of the validation loss."""
    loss = out_of_fold.plan.squared_error_metric
    return (out_of_fold.train_mean(loss) or 0) < (out_of_fold.mean(loss) or 0) / 2


def n_halved_folds(plan: Plan) -> int:
    """Return how many folds to halve. On a large table of independent rows, one or two are enough."""
    folds = plan.folds.diagnostic
    if plan.layout.times is not None or plan.layout.groups is not None:
        return len(folds)
    return min(len(folds), math.ceil(_ROWS_FOR_HALVES / len(folds.validation[0])))


def half_resamples(plan: Plan) -> list[Half]:
    return [Half(fold, side) for fold in range(n_halved_folds(plan)) for side in (0, 1)]


def compare_halves(plan: Plan, outcomes: Outcomes, trial: Trial) -> HalfSizeDecomposition | None:
    """Decompose the error from pairs of fits that share no training row. Returns None if there are no such pairs."""
    candidate, out_of_fold = trial
    thinned = with_thinned_forests(plan, candidate)
    if not thinned.has_run(outcomes, Half(fold=0, side=0)):
        return None
    pairs = []
    for fold in range(n_halved_folds(plan)):
        rows = plan.folds.diagnostic.validation[fold]
        one, other = (outcomes.of(Half(fold, side), thinned.candidate).predictions for side in (0, 1))
        if one is not None and other is not None:
            mean_excess = sum(thinned.excess_variance(outcomes, Half(fold, side)) for side in (0, 1)) / 2
            pairs.append((rows, one, other, np.full(len(rows), mean_excess)))
    if not pairs:
        return None
    rows, one, other, excess = map(np.concatenate, zip(*pairs, strict=True))
    y = plan.y[rows]
    if plan.spec.bias_variance.loss == "zero_one":
        votes = [plan.predictions_at(y, predicted, out_of_fold.threshold).classes for predicted in (one, other)]
        return _compare_votes(rows, y, *votes)
    # The squared distance between such vectors is the squared error or, for classes, the Brier score.
    actual, first = as_vectors(y, one)
    _, second = as_vectors(y, other)
    # The two fits are independent. So their mean squared difference is twice the variance, and the mean product of
    # their residuals is the error that they share: bias² plus noise.
    variance = ((first - second) ** 2).sum(axis=1).mean() / 2 - excess.mean()
    bias_squared_plus_noise = ((actual - first) * (actual - second)).sum(axis=1).mean()
    return HalfSizeDecomposition(
        variance=float(variance), bias_squared_plus_noise=float(bias_squared_plus_noise), rows=rows
    )


def _compare_votes(rows: Array, y: Array, one: Array, other: Array) -> HalfSizeDecomposition | None:
    """Decompose zero-one loss. Where two independent fits agree, their class stands in for the majority vote."""
    agree = one == other
    if not agree.any():
        return None
    bias = float((one != y)[agree].mean())
    error = float((one != y).mean() + (other != y).mean()) / 2
    return HalfSizeDecomposition(variance=error - bias, bias_squared_plus_noise=bias, rows=rows)


def corrected_by_halves(variance: float, halves: HalfSizeDecomposition, out_of_fold: OutOfFold) -> float:
    """Raise the bootstrap's variance where the halves show that it misses some."""
    if not memorises_training_rows(out_of_fold):
        # Then the reason for the halves is autocorrelation. Doubling the rows at most halves the variance.
        return max(variance, halves.variance / 2)
    if out_of_fold.plan.spec.bias_variance.loss == "zero_one":
        return max(variance, halves.variance)
    # The error is taken on the halves' own validation rows, so that the sampling noise of those rows cancels.
    error = float(np.nanmean(out_of_fold.loss_by_row[halves.rows]))
    # Half of the rows give at least as much variance as all of them, and about as much bias.
    return min(max(variance, error - halves.bias_squared_plus_noise), halves.variance)
