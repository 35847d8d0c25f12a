"""How much predictions change with the training sample, at a fold's training size. docs/bias-variance.md has more."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.engine.tasks import Outcome, Outcomes, Task
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import Bootstrap, Half, OneFit
from service_core.metrics import as_vectors
from service_core.table import Array

_ROWS_FOR_HALVES = 3_000
BATCH_OF_ROUNDS = 10
_STEADY = 0.05  # the Monte Carlo error, as a share of the estimate


class AtHalfSize(NamedTuple):
    variance: float
    bias_squared_plus_noise: float
    rows: Array  # that these are the means of


def has_formula(plan: Plan, candidate: Candidate) -> bool:
    """Whether the variance may follow from one fit: a linear model of independent rows, after steady steps."""
    is_independent = plan.layout.groups is None and plan.layout.times is None
    is_steady = all(rule.is_steady for rule in candidate.spec.active_rules())
    is_smooth = plan.spec.bias_variance.loss == plan.smooth_loss
    return is_independent and is_steady and is_smooth and candidate.model.has_variance_formula


def formula_tasks(plan: Plan) -> list[Task]:
    return [Task(OneFit(), [each for each in plan.candidates if plan.rounds and has_formula(plan, each)])]


def by_formula(outcomes: Outcomes, candidate: Candidate) -> float | None:
    return outcomes.of(OneFit(), candidate).variance if outcomes.has(OneFit(), candidate) else None


def memorises(held: OutOfFold) -> bool:
    loss = held.plan.smooth_loss
    return (held.train_mean(loss) or 0) < (held.mean(loss) or 0) / 2


def _halved_folds(plan: Plan) -> range:
    """On a large table, one or two folds hold enough rows to compare the halves on."""
    folds = plan.few_folds
    enough = math.ceil(_ROWS_FOR_HALVES / len(folds.validation[0]))
    return range(
        len(folds) if plan.layout.times is not None or plan.layout.groups is not None else min(enough, len(folds))
    )


def half_tasks(plan: Plan, candidates: Sequence[Candidate]) -> list[Task]:
    return [Task(Half(fold, side), candidates) for fold in _halved_folds(plan) for side in (0, 1)]


def at_half_size(plan: Plan, outcomes: Outcomes, candidate: Candidate, loss: str) -> AtHalfSize | None:
    """From two fits that share no row."""
    if not outcomes.has(Half(0, 0), candidate):
        return None
    pairs = []
    for fold in _halved_folds(plan):
        rows = plan.few_folds.validation[fold]
        one, other = (outcomes.of(Half(fold, side), candidate) for side in (0, 1))
        if one.predictions is not None and other.predictions is not None:
            surplus = np.full(len(rows), (one.surplus_variance + other.surplus_variance) / 2)
            pairs.append((rows, one.predictions, other.predictions, surplus))
    if not pairs:
        return None
    rows, left, right, surplus = map(np.concatenate, zip(*pairs, strict=True))
    y = plan.y[rows]
    if loss == "zero_one":
        return _votes_at_half_size(rows, y, plan.predictions(y, left).classes, plan.predictions(y, right).classes)
    actual, first = as_vectors(y, left)
    _, second = as_vectors(y, right)
    variance = ((first - second) ** 2).sum(axis=1).mean() / 2 - surplus.mean()
    return AtHalfSize(float(variance), float(((actual - first) * (actual - second)).sum(axis=1).mean()), rows)


def _votes_at_half_size(rows: Array, y: Array, one: Array, other: Array) -> AtHalfSize | None:
    """Where two independent fits agree, they stand in for the prediction that most fits would make."""
    agree = one == other
    if not agree.any():
        return None
    bias = float((one != y)[agree].mean())
    return AtHalfSize(float((one != y).mean() + (other != y).mean()) / 2 - bias, bias, rows)


def block_length(plan: Plan, held: OutOfFold) -> int:
    """How many neighbouring times are resampled together: a few times as many as the residuals remember."""
    times = plan.layout.times
    if times is None:
        return 0
    actual, predicted = as_vectors(held.predictions.y, held.predicted)
    products = squares = 0.0
    for residuals, rows in zip(
        np.split((actual - predicted)[:, 0], np.cumsum(held.sizes)), held.folds.validation, strict=False
    ):
        steps = times[rows] - times[rows].min()
        means = np.bincount(steps, residuals - residuals.mean()) / np.bincount(steps)
        products += float(means[1:] @ means[:-1])
        squares += float(means @ means)
    correlation = min(max(products / (squares or 1), 0), 0.99)
    return max(1, round(8 * correlation / (1 - correlation**2)))


class Rounds:
    """The bootstrap's rounds. Their rows are shared between a search's candidates."""

    def __init__(self, plan: Plan, outcomes: Outcomes, block: int = 0) -> None:
        self._plan = plan
        self._outcomes = outcomes
        self._all = [Bootstrap(number, block) for number in range(plan.rounds)]
        self._out_of_bag: dict[Bootstrap, Array] = {}

    def made(self, candidate: Candidate) -> list[Bootstrap]:
        return [each for each in self._all if self._outcomes.has(each, candidate)]

    def batches(self, candidates: Sequence[Candidate]) -> Iterator[list[Task]]:
        """The caller runs each batch before it asks for the next. A candidate leaves once its estimate is steady."""
        size = BATCH_OF_ROUNDS if self._plan.spec.bias_variance.stop_when_steady else len(self._all)
        if self._plan.layout.times is not None:
            size = max(size, 4 * len(self._plan.few_folds))
        for start in range(0, len(self._all), size or 1):
            if start:
                candidates = [each for each in candidates if not self._is_steady(each, start)]
            if candidates:
                yield [Task(each, candidates) for each in self._all[start : start + size]]

    def _fitted(self, candidate: Candidate, count: int | None = None) -> Iterator[tuple[Array, Outcome]]:
        """Each round's out-of-bag rows and its outcome, where it could be fitted."""
        for each in self.made(candidate)[:count]:
            outcome = self._outcomes.of(each, candidate)
            if outcome.predictions is not None:
                if each not in self._out_of_bag:
                    self._out_of_bag[each] = each.rows(self._plan).held.astype(np.int32)
                yield self._out_of_bag[each], outcome

    def _spread_by_round(self, candidate: Candidate, count: int | None = None) -> tuple[Array, Array]:
        """Each round's sum of squared departures from its rows' mean predictions, and the number of those rows."""
        y = self._plan.y
        fitted = list(self._fitted(candidate, count))
        rounds = [(rows, as_vectors(y[rows], outcome.require_predictions())[1]) for rows, outcome in fitted]
        counts = np.zeros(len(y))
        sums = np.zeros((len(y), self._plan.n_classes if self._plan.n_classes > 2 else 1))
        for rows, vectors in rounds:
            counts[rows] += 1
            sums[rows] += vectors
        means = sums / counts.clip(1)[:, None]
        # Each row counts once, however many rounds it was out of; and by n - 1, as in a sample variance.
        weights = np.where(counts > 1, 1 / (counts - 1).clip(1), 0)
        shares = np.where(counts > 1, 1 / counts.clip(1), 0)
        squares = [weights[rows] @ ((vectors - means[rows]) ** 2).sum(axis=1) for rows, vectors in rounds]
        n_rows = np.array([shares[rows].sum() for rows, _ in rounds])
        surpluses = np.array([outcome.surplus_variance for _, outcome in fitted])
        return np.array(squares) - surpluses * n_rows, n_rows

    def variance(self, candidate: Candidate) -> float | None:
        """The mean over rows of the sample variance of their out-of-bag predictions."""
        squares, n_rows = self._spread_by_round(candidate)
        return float(squares.sum() / n_rows.sum()) if n_rows.any() else None

    def _is_steady(self, candidate: Candidate, count: int) -> bool:
        squares, n_rows = self._spread_by_round(candidate, count)
        if np.count_nonzero(n_rows) < 2 or self._plan.spec.bias_variance.loss == "zero_one":
            return False
        estimates = squares[n_rows > 0] / n_rows[n_rows > 0]
        return bool(estimates.std(ddof=1) <= _STEADY * estimates.mean() * len(estimates) ** 0.5)

    def net_variance(self, candidate: Candidate) -> float | None:
        """Domingos's: the error of one fit, less that of the vote of all fits."""
        votes = np.zeros((len(self._plan.y), self._plan.n_classes))
        for rows, outcome in self._fitted(candidate):
            votes[rows, self._plan.predictions(self._plan.y[rows], outcome.require_predictions()).classes] += 1
        known = votes.sum(axis=1) > 1
        if not known.any():
            return None
        votes = votes[known]
        y = self._plan.y[known]
        error = 1 - (votes[np.arange(len(y)), y] / votes.sum(axis=1)).mean()
        return float(error - (votes.argmax(axis=1) != y).mean())
