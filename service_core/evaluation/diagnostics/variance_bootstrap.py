"""The variance of a pipeline's predictions, estimated by the bootstrap for `bias_variance`.

A round refits a candidate (a pipeline) on rows drawn with replacement, and predicts the rows that were not drawn, which
are out of bag. The variance is how much each row's predictions differ between rounds. Rounds run in batches, and may
stop once the estimate is precise. Under a time split, a block bootstrap resamples a fold's past and predicts its
future.

The plan holds the job's rows and folds. Its `layout` has each row's group or time, where `times` is None without a time
split, and `folds.diagnostic` is one repeat of at most ten folds. An outcome holds one fit's predictions. Forests are
thinned for these fits: they grow fewer trees, and the excess variance that this causes is subtracted.

`as_vectors` gives targets and predictions as matrices: one column for regression or for the second of two classes, and
otherwise one for each class. The squared distance between their rows is the squared error or the Brier score.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.variance_resamples import (
    VarianceResample,
    fold_training_rows,
    variance_tasks,
    with_thinned_forests,
)
from service_core.evaluation.engine.tasks import Outcomes, Wave
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Rows, Stream
from service_core.evaluation.resampling.splits import block_bootstrap, bootstrap
from service_core.metrics import as_vectors
from service_core.table import Array

_ROUNDS_PER_BATCH = 10
_MAX_MONTE_CARLO_ERROR = 0.05  # as a share of the estimate; the bootstrap stops once it is this precise


@dataclass(frozen=True)
class Bootstrap(VarianceResample):
    """A fold's worth of rows or whole groups, drawn with replacement. The out-of-bag rows are predicted."""

    number: int  # of the round
    block: int = 0  # under a time split, the number of consecutive times that are drawn together

    def rows(self, plan: Plan) -> Rows:
        generator = Stream.BOOTSTRAP.generator(plan, self.number)  # seeded by the job and the round, so draws repeat
        if plan.layout.times is None:
            # Variance depends on the training size, so a sample is as large as the training rows of a reported fold.
            share = fold_training_rows(plan) / plan.layout.n_rows
            drawn, out_of_bag = bootstrap(plan.layout.units(), share, generator)
            return Rows(train=drawn, validation=out_of_bag)
        # Blocks of one fold's past are resampled, and its future is predicted.
        past, future = Rows.of_fold(plan.folds.diagnostic, self.number % len(plan.folds.diagnostic))
        return Rows(past[block_bootstrap(plan.layout.times[past], self.block, generator)], future)


def max_rounds(plan: Plan) -> int:
    """Return the most bootstrap rounds to run, which is usually the spec's `bias_variance.rounds`.

    Under a time split a round predicts just one fold, and a variance needs two predictions of a row. So there are at
    least two rounds for each fold.
    """
    rounds = plan.spec.bias_variance.rounds or 0
    return rounds if plan.layout.times is None else max(rounds, 2 * len(plan.folds.diagnostic))


def choose_block_length(out_of_fold: OutOfFold) -> int:
    """Return how many consecutive times the bootstrap draws together, or 0 if the job has no time split.

    The length is 8ρ / (1 - ρ²), where ρ is the lag-1 autocorrelation of the mean residual at each time.
    """
    times = out_of_fold.plan.layout.times
    if times is None:
        return 0
    actual, predicted = as_vectors(out_of_fold.predictions.y, out_of_fold.predicted)
    by_fold = np.split((actual - predicted)[:, 0], np.cumsum(out_of_fold.sizes)[:-1])
    lagged_products = squares = 0.0
    for residuals, rows in zip(by_fold, out_of_fold.folds.validation, strict=True):
        time_offsets = times[rows] - times[rows].min()
        mean_by_time = np.bincount(time_offsets, residuals - residuals.mean()) / np.bincount(time_offsets)
        lagged_products += float(mean_by_time[1:] @ mean_by_time[:-1])
        squares += float(mean_by_time @ mean_by_time)
    correlation = min(max(lagged_products / (squares or 1), 0), 0.99)  # below 1, so that the length is finite
    return max(1, round(8 * correlation / (1 - correlation**2)))


class _Round(NamedTuple):
    """One bootstrap fit."""

    out_of_bag: Array  # the rows that it predicted
    predicted: Array
    excess_variance: float  # from growing fewer trees; 0 for a model without a forest


class BootstrapRounds:
    """Lists the bootstrap's fits, and turns their outcomes into a variance. All candidates use the same draws."""

    def __init__(self, plan: Plan, outcomes: Outcomes, block_length: int = 0) -> None:
        self._plan = plan
        self._outcomes = outcomes
        self._out_of_bag: dict[Bootstrap, Array] = {}
        self.resamples = [Bootstrap(number, block_length) for number in range(max_rounds(plan))]

    def batches(self, candidates: Sequence[Candidate]) -> Iterator[Wave]:
        """Yield each batch of rounds as a list of fitting tasks. A candidate drops out once its estimate is precise."""
        plan = self._plan
        batch_size = _ROUNDS_PER_BATCH if plan.spec.bias_variance.stop_when_steady else len(self.resamples)
        if plan.layout.times is not None:
            batch_size = max(batch_size, 4 * len(plan.folds.diagnostic))  # four rounds for each fold
        for start in range(0, len(self.resamples), batch_size):
            if start:
                candidates = [candidate for candidate in candidates if not self._is_precise(candidate, n_rounds=start)]
            if candidates:
                yield variance_tasks(plan, self.resamples[start : start + batch_size], candidates)

    def variance(self, candidate: Candidate) -> float | None:
        """Return the mean, over the rows, of the sample variance of their out-of-bag predictions.

        Returns None if no row was predicted twice.
        """
        squares, n_rows = self._contributions_by_round(candidate)
        return float(squares.sum() / n_rows.sum()) if n_rows.any() else None

    def net_variance(self, candidate: Candidate, threshold: float | None) -> float | None:
        """Return Domingos's net variance for zero-one loss: one fit's error minus the error of the majority vote."""
        plan = self._plan
        votes = np.zeros((len(plan.y), plan.n_classes))
        for rows, predicted, _ in self._successful_rounds(candidate):
            votes[rows, plan.predictions_at(plan.y[rows], predicted, threshold).classes] += 1
        has_votes = votes.sum(axis=1) > 1
        if not has_votes.any():
            return None
        votes = votes[has_votes]
        y = plan.y[has_votes]
        error = 1 - (votes[np.arange(len(y)), y] / votes.sum(axis=1)).mean()
        return float(error - (votes.argmax(axis=1) != y).mean())

    def _successful_rounds(self, candidate: Candidate, n_rounds: int | None = None) -> Iterator[_Round]:
        """Yield those of the first `n_rounds` rounds that have been run and did not fail."""
        # Outcomes are stored under the thinned candidate, since that is the one that `variance_tasks` fits.
        thinned = with_thinned_forests(self._plan, candidate)
        for resample in self.resamples[:n_rounds]:
            if not thinned.has_run(self._outcomes, resample):
                return
            predicted = self._outcomes.of(resample, thinned.candidate).predictions
            if predicted is not None:
                if resample not in self._out_of_bag:
                    self._out_of_bag[resample] = resample.rows(self._plan).validation.astype(np.int32)
                yield _Round(self._out_of_bag[resample], predicted, thinned.excess_variance(self._outcomes, resample))

    def _contributions_by_round(self, candidate: Candidate, n_rounds: int | None = None) -> tuple[Array, Array]:
        """Return two arrays with one entry for each round, whose sums have the variance as their ratio.

        The first is the round's part of the sum of the rows' variances, and the second its part of the number of rows.
        They are kept apart by round so that `_is_precise` can see how much the rounds disagree.
        """
        y = self._plan.y
        fits = list(self._successful_rounds(candidate, n_rounds))
        predictions_by_round = [(rows, as_vectors(y[rows], predicted)[1]) for rows, predicted, _ in fits]
        counts = np.zeros(len(y))
        sums = np.zeros((len(y), self._plan.n_classes if self._plan.n_classes > 2 else 1))
        for rows, vectors in predictions_by_round:
            counts[rows] += 1
            sums[rows] += vectors
        means = sums / counts.clip(1)[:, None]
        # Each row counts once, however often it was out of bag. Its squares are divided by n - 1, as in a variance.
        square_weights = np.where(counts > 1, 1 / (counts - 1).clip(1), 0)
        row_weights = np.where(counts > 1, 1 / counts.clip(1), 0)
        squares = [
            square_weights[rows] @ ((vectors - means[rows]) ** 2).sum(axis=1) for rows, vectors in predictions_by_round
        ]
        n_rows = np.array([row_weights[rows].sum() for rows, _ in predictions_by_round])
        excess = np.array([fit.excess_variance for fit in fits])
        return np.array(squares) - excess * n_rows, n_rows

    def _is_precise(self, candidate: Candidate, n_rounds: int) -> bool:
        """Whether the first `n_rounds` rounds give the variance with a small enough Monte Carlo error."""
        squares, n_rows = self._contributions_by_round(candidate, n_rounds)
        # Zero-one loss uses `net_variance`, whose precision these squares do not measure, so all of its rounds run.
        if np.count_nonzero(n_rows) < 2 or self._plan.spec.bias_variance.loss == "zero_one":
            return False
        estimates = squares[n_rows > 0] / n_rows[n_rows > 0]
        standard_error = estimates.std(ddof=1) / len(estimates) ** 0.5
        return bool(standard_error <= _MAX_MONTE_CARLO_ERROR * estimates.mean())
