"""Choosing one candidate or a blend from out-of-fold predictions alone, without any further fit.

The blend comes from greedy ensemble selection with replacement (Caruana et al., "Ensemble selection from libraries of
models", 2004).

A candidate is a pipeline that has been cross-validated, the library is the list of all candidates' predictions, and a
blend is a weighted average of some of them.
"""

from collections.abc import Sequence

import numpy as np

from service_core.evaluation.intervals import mean_interval
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.metrics import METRICS, Predictions, as_vectors
from service_core.pipeline.training import blended
from service_core.table import Array

Weights = dict[int, float]  # a blend: each member's position in the library and its weight, heaviest first

_GREEDY_STEPS = 12  # each step adds one candidate to the average, which may be in it already
_MAX_MEMBERS = 5
# A more complex choice must lower the loss by this share, with this confidence in a paired test.
_MIN_GAIN = 0.01
# Many rows measure a gain more precisely, so a smaller one counts.
_MANY_ROWS = 2_500
_MIN_GAIN_ON_MANY_ROWS = 0.003
_CONFIDENCE = 0.65


class EnsembleSelector:
    """Chooses from a library of out-of-fold predictions on the same folds. Its first entry is the default pipeline.

    Passing `without_fold` makes a choice that has not seen that fold's rows, and so can be scored on them.
    """

    def __init__(self, library: Sequence[OutOfFold], metric: str, *, may_blend: bool) -> None:
        self._library = library
        self._default = library[0]
        self._metric = METRICS[metric]
        self._may_blend = may_blend
        # For each fold, the Gram matrix of the candidates' errors. The squared error of any blend follows from it.
        self._error_products = []
        for fold in range(len(self._default.folds)):
            rows = self.rows_of(fold)
            y = self._default.predictions.y[rows]
            vectors = [as_vectors(y, candidate.predicted[rows]) for candidate in library]
            errors = np.array([(actual - predicted).ravel() for actual, predicted in vectors])
            self._error_products.append(errors @ errors.T)

    def rows_of(self, fold: int) -> Array:
        """Return the positions of one fold's predictions."""
        return np.flatnonzero(self._default.fold_numbers == fold)

    def predicted(self, weights: Weights, rows: Array) -> Array:
        """Return a blend's out-of-fold predictions at these positions."""
        return blended((weight, self._library[position].predicted[rows]) for position, weight in weights.items())

    def unclipped(self, weights: Weights, rows: Array) -> Array:
        """Return a blend's predictions at these positions, before each member's were clipped to the spec's bounds."""
        return blended((weight, self._library[position].before_clipping[rows]) for position, weight in weights.items())

    def choose(self, without_fold: int | None = None) -> Weights:
        """Return the default, the best single candidate or the blend: the simplest that is not clearly beaten."""
        rows = np.flatnonzero(np.isin(self._default.fold_numbers, self._folds_to_use(without_fold)))
        singles = [{position: 1.0} for position in range(len(self._library))]
        best_single = min(singles, key=lambda weights: self._loss(weights, rows))
        best = min([best_single, self.greedy_blend(without_fold)], key=lambda weights: self._loss(weights, rows))
        simplest_first = (singles[0], best_single, best)
        return next(choice for choice in simplest_first if not self._is_better(best, choice, rows))

    def greedy_blend(self, without_fold: int | None = None) -> Weights:
        """Repeatedly add the candidate that most lowers the squared error of the average, and keep the best step."""
        products = np.sum([self._error_products[fold] for fold in self._folds_to_use(without_fold)], axis=0)
        counts = np.zeros(len(self._library))  # how often each candidate has been added
        steps = []
        n_steps = _GREEDY_STEPS if self._may_blend else 1
        for size in range(1, n_steps + 1):
            # For each candidate, the squared error that the average would have with that candidate added.
            losses = (counts @ products @ counts + 2 * products @ counts + np.diagonal(products)) / size**2
            if np.count_nonzero(counts) >= _MAX_MEMBERS:
                losses[counts == 0] = np.inf
            counts[losses.argmin()] += 1
            steps.append((losses.min(), counts / size))
        _, weights = min(steps, key=lambda step: step[0])
        heaviest_first = np.argsort(-weights, kind="stable").tolist()
        return {position: float(weights[position]) for position in heaviest_first if weights[position]}

    def _folds_to_use(self, without_fold: int | None) -> list[int]:
        """Return all folds, or the others in the repeat of `without_fold`, since other repeats include its rows."""
        folds = self._default.folds
        return list(range(len(folds))) if without_fold is None else folds.others_in_repeat(without_fold)

    def _predictions(self, weights: Weights, rows: Array) -> Predictions:
        """Pair a blend's predictions with their targets. A tuned decision threshold is chosen on these same rows."""
        return self._default.plan.predictions(self._default.predictions.y[rows], self.predicted(weights, rows))

    def _loss(self, weights: Weights, rows: Array) -> float:
        """Return the search's metric, negated if higher is better, so that lower always wins."""
        value = self._metric.of(self._predictions(weights, rows))
        if value is None:
            return np.inf
        return -value if self._metric.higher_is_better else value

    def _is_better(self, one: Weights, other: Weights, rows: Array) -> bool:
        """Whether `one` beats `other` on these rows by a minimum share of the loss, and in a one-sided paired test."""
        other_loss = self._loss(other, rows)
        min_gain = _MIN_GAIN_ON_MANY_ROWS if self._default.plan.layout.n_rows > _MANY_ROWS else _MIN_GAIN
        if self._loss(one, rows) >= other_loss - min_gain * max(other_loss, 0):
            return False
        if self._metric.by_row is None:
            return True  # a paired test needs a score for each row
        ours, theirs = (self._metric.by_row(self._predictions(weights, rows)) for weights in (one, other))
        gains = ours - theirs if self._metric.higher_is_better else theirs - ours
        # The standard error is clustered by `units`: each row, group or block of time. The lower end of a two-sided
        # interval at this level is the one-sided bound at `_CONFIDENCE`.
        interval = mean_interval(gains, self._default.units[rows], level=2 * _CONFIDENCE - 1)
        return interval is not None and interval[0] > 0
