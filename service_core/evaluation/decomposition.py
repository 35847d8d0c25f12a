"""Error = variance + bias² + noise, for the whole pipeline. docs/bias-variance.md gives the method."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from service_core.documents.analysis import Decomposition, FromFolds
from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.references import reference_predictions
from service_core.evaluation.resamples import Bootstrap, Half
from service_core.evaluation.tasks import Outcomes, Task
from service_core.metrics import Scores, as_vectors
from service_core.table import Array


class _AtHalfSize(NamedTuple):
    variance: float
    bias_squared_plus_noise: float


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


def memorises(held: OutOfFold) -> bool:
    loss = held.plan.smooth_loss
    return (held.train_mean(loss) or 0) < (held.mean(loss) or 0) / 2


def bootstrap_tasks(plan: Plan) -> list[Task]:
    return [Task(Bootstrap(number), plan.candidates) for number in range(plan.rounds)]


def half_tasks(plan: Plan, candidates: Sequence[Candidate]) -> list[Task]:
    if not plan.rounds or not candidates or plan.spec.bias_variance.loss == "zero_one":
        return []
    return [Task(Half(fold, side), candidates) for fold in range(len(plan.half_folds)) for side in (0, 1)]


class Decomposer:
    """Shares the resamples' rows between a search's candidates."""

    def __init__(self, plan: Plan, outcomes: Outcomes) -> None:
        self._plan = plan
        self._outcomes = outcomes
        self._out_of_bag = [Bootstrap(number).rows(plan).held.astype(np.int32) for number in range(plan.rounds)]
        self.references = reference_predictions(plan, outcomes) if plan.rounds else {}

    def decompose(self, candidate: Candidate, held: OutOfFold, loss: str) -> Decomposition | None:
        """None if too few resamples could be fitted."""
        halves = None
        if loss == "zero_one":
            if (terms := self._zero_one_terms(candidate)) is None:
                return None
            error, variance = terms
        else:
            if (found := self._bootstrap_variance(candidate)) is None:
                return None
            error = held.mean(loss) or 0.0
            variance = found
            if halves := self._halves(candidate):
                # Half the rows give at least as much variance, and about as much bias, as all of them.
                variance = min(max(variance, error - halves.bias_squared_plus_noise), halves.variance)
            variance = min(max(variance, 0.0), error)
        rest = error - variance
        noise = min(rest, *(from_folds(other, loss).bias for other in (held.baseline, *self.references.values())))
        return Decomposition(
            error=error,
            variance=variance,
            bias_squared_plus_noise=rest,
            noise_at_most=noise,
            bias_squared_at_least=rest - noise,
            variance_method="bootstrap_and_halves" if halves else "bootstrap",
        )

    def _rounds(self, candidate: Candidate) -> Iterator[tuple[Array, Array]]:
        for number, rows in enumerate(self._out_of_bag):
            predictions = self._outcomes.of(Bootstrap(number), candidate).predictions
            if predictions is not None:
                yield rows, predictions

    def _bootstrap_variance(self, candidate: Candidate) -> float | None:
        """The mean over rows of the sample variance of their out-of-bag predictions."""
        y = self._plan.y
        counts, squares = np.zeros((2, len(y)))
        means = np.zeros((len(y), self._plan.n_classes if self._plan.n_classes > 2 else 1))
        for rows, predictions in self._rounds(candidate):
            # Welford's update, which loses no digits to a large mean.
            _, vectors = as_vectors(y[rows], predictions)
            counts[rows] = seen = counts[rows] + 1
            change = vectors - means[rows]
            means[rows] += change / seen[:, None]
            squares[rows] += (change**2).sum(axis=1) * (seen - 1) / seen
        known = counts > 1
        return float((squares[known] / (counts[known] - 1)).mean()) if known.any() else None

    def _halves(self, candidate: Candidate) -> _AtHalfSize | None:
        """From two fits that share no row."""
        if not self._outcomes.has(Half(0, 0), candidate):
            return None
        variances = []
        rests = []
        for fold, rows in enumerate(self._plan.half_folds.validation):
            one, other = (self._outcomes.of(Half(fold, side), candidate).predictions for side in (0, 1))
            if one is not None and other is not None:
                y, first = as_vectors(self._plan.y[rows], one)
                _, second = as_vectors(self._plan.y[rows], other)
                variances.append(((first - second) ** 2).sum(axis=1) / 2)
                rests.append(((y - first) * (y - second)).sum(axis=1))
        if not rests:
            return None
        return _AtHalfSize(float(np.concatenate(variances).mean()), float(np.concatenate(rests).mean()))

    def _zero_one_terms(self, candidate: Candidate) -> tuple[float, float] | None:
        """Domingos's error and net variance, from each row's out-of-bag votes."""
        votes = np.zeros((len(self._plan.y), self._plan.n_classes))
        for rows, predictions in self._rounds(candidate):
            votes[rows, predictions.argmax(axis=1)] += 1
        known = votes.sum(axis=1) > 1
        if not known.any():
            return None
        votes = votes[known]
        y = self._plan.y[known]
        error = float(1 - (votes[np.arange(len(y)), y] / votes.sum(axis=1)).mean())
        return error, error - float((votes.argmax(axis=1) != y).mean())
