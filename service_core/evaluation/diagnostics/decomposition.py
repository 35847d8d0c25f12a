"""Error = variance + bias² + noise, for the whole pipeline. docs/bias-variance.md gives the method."""

from collections.abc import Sequence

import numpy as np

from service_core.documents.analysis import Decomposition, FromFolds, VarianceMethod
from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.diagnostics.variance import AtHalfSize, Rounds, at_half_size, by_formula, memorises
from service_core.evaluation.engine.tasks import Outcomes
from service_core.evaluation.intervals import mean_interval, wilson_interval
from service_core.evaluation.plan import Candidate
from service_core.metrics import Scores


def loss_in(scores: Scores, loss: str) -> float | None:
    if loss != "zero_one":
        return scores[loss]
    return None if scores["accuracy"] is None else 1 - scores["accuracy"]


def from_folds(held: OutOfFold, loss: str) -> FromFolds:
    if loss == "zero_one":
        errors = 1 - np.array(held.by_fold["accuracy"], dtype=float)
    else:
        errors = np.array(held.by_fold[loss], dtype=float)
    return FromFolds(bias=errors.mean(), std=errors.std(), variance=errors.var())


def decompose(
    candidate: Candidate, held: OutOfFold, outcomes: Outcomes, rounds: Rounds, others: Sequence[OutOfFold]
) -> Decomposition | None:
    """None if too few resamples could be fitted. `others` are the predictions that help to bound the noise."""
    plan = held.plan
    loss = plan.spec.bias_variance.loss
    assert loss is not None
    error = from_folds(held, loss).bias
    method: VarianceMethod = "leverage"
    variance = by_formula(outcomes, candidate)
    if variance is None:
        method = "bootstrap"
        variance = rounds.net_variance(candidate) if loss == "zero_one" else rounds.variance(candidate)
        if variance is None:
            return None
        if halves := at_half_size(plan, outcomes, candidate, loss):
            method = "bootstrap_and_halves"
            variance = _corrected(variance, halves, held, loss)
    variance = min(variance, error)
    if loss != "zero_one":
        variance = max(variance, 0.0)
    rest = error - variance
    own_bound = rest + _margin(held, loss)
    noise = min(own_bound, *(each.losses(loss).mean() + _margin(each, loss) for each in (held.baseline, *others)))
    return Decomposition(
        error=error,
        variance=variance,
        bias_squared_plus_noise=rest,
        noise_at_most=noise,
        bias_squared_at_least=max(rest - noise, 0),
        variance_method=method,
        training_rows=round(held.folds.mean_training_rows),
    )


def _corrected(variance: float, halves: AtHalfSize, held: OutOfFold, loss: str) -> float:
    """The bootstrap's variance, raised where fits on disjoint halves show that it misses some."""
    if not memorises(held):
        # Blocks miss part of a long memory. Twice the rows at most halve the variance.
        return max(variance, halves.variance / 2)
    if loss == "zero_one":
        return max(variance, halves.variance)
    # On the halves' own rows, so that the luck of those rows cancels.
    error = held.loss_of(halves.rows)
    # Half the rows give at least as much variance, and about as much bias, as all of them.
    return min(max(variance, error - halves.bias_squared_plus_noise), halves.variance)


def _margin(held: OutOfFold, loss: str) -> float:
    """By how much a loss may be low by the luck of the rows: the upper half of its 95% interval."""
    losses = held.losses(loss)
    intervals = [mean_interval(losses, held.units)]
    if loss == "zero_one":
        intervals.append(wilson_interval(losses.mean(), len(losses) / held.folds.repeats))
    return float(max((interval[1] - losses.mean() for interval in intervals if interval), default=0))
