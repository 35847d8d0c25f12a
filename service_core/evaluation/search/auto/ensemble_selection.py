"""Choosing among options by their held-out predictions, which takes no further fit."""

from collections.abc import Sequence

import numpy as np

from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.intervals import mean_interval
from service_core.metrics import METRICS, as_vectors
from service_core.pipeline.training import blended
from service_core.table import Array

Weights = dict[int, float]  # by the options' positions

_PICKS = 12
_MOST_MEMBERS = 5
_LEAST_GAIN = 0.01  # of a loss
_CONFIDENCE = 0.65  # that a more complex choice is better


class Picker:
    """The first option is the simplest."""

    def __init__(self, helds: Sequence[OutOfFold], metric: str, *, may_blend: bool) -> None:
        self._helds = helds
        self._metric = metric
        self._may_blend = may_blend
        first = helds[0]
        self._fold_of = np.repeat(np.arange(len(first.sizes)), first.sizes)
        self._products = []
        for rows in np.split(np.arange(len(first.rows)), np.cumsum(first.sizes)[:-1]):
            vectors = [as_vectors(first.predictions.y[rows], each.predicted[rows]) for each in helds]
            errors = np.array([(actual - predicted).ravel() for actual, predicted in vectors])
            # Any blend's squared error follows from the products of its members' errors.
            self._products.append(errors @ errors.T)

    def predicted(self, weights: Weights, rows: Array) -> Array:
        return blended((weight, self._helds[position].predicted[rows]) for position, weight in weights.items())

    def rows_of(self, fold: int) -> Array:
        return np.flatnonzero(self._fold_of == fold)

    def _deciding_folds(self, without_fold: int | None) -> list[int]:
        """A fold's rows come again in other repeats, so only the rest of its own repeat may decide for it."""
        folds = self._helds[0].folds
        if without_fold is None:
            return list(range(len(folds)))
        repeat_of = np.arange(len(folds)) * folds.repeats // len(folds)
        return [
            fold for fold in range(len(folds)) if repeat_of[fold] == repeat_of[without_fold] and fold != without_fold
        ]

    def greedy_blend(self, without_fold: int | None = None) -> Weights:
        """Caruana's ensemble selection: add, with repeats, whichever option lowers the mean's loss most."""
        products = np.sum([self._products[fold] for fold in self._deciding_folds(without_fold)], axis=0)
        counts = np.zeros(len(self._helds))
        stages = []
        for n_picks in range(1, _PICKS + 1 if self._may_blend else 2):
            losses = (counts @ products @ counts + 2 * products @ counts + np.diagonal(products)) / n_picks**2
            if np.count_nonzero(counts) >= _MOST_MEMBERS:
                losses[counts == 0] = np.inf
            counts[losses.argmin()] += 1
            stages.append((losses.min(), counts / n_picks))
        shares = min(stages, key=lambda stage: stage[0])[1]
        return {
            int(position): float(shares[position])
            for position in np.argsort(-shares, kind="stable")
            if shares[position]
        }

    def choose(self, without_fold: int | None = None) -> Weights:
        """The plain spec, the best single option or the blend: the simplest that is not beaten beyond noise."""
        rows = np.flatnonzero(np.isin(self._fold_of, self._deciding_folds(without_fold)))
        best_single = min(({position: 1.0} for position in range(len(self._helds))), key=lambda w: self._loss(w, rows))
        best = min([best_single, self.greedy_blend(without_fold)], key=lambda weights: self._loss(weights, rows))
        return next(each for each in ({0: 1.0}, best_single, best) if not self._is_better(best, each, rows))

    def _loss(self, weights: Weights, rows: Array) -> float:
        first = self._helds[0]
        metric = METRICS[self._metric]
        value = metric.of(first.plan.predictions(first.predictions.y[rows], self.predicted(weights, rows)))
        if value is None:
            return np.inf
        return -value if metric.higher_is_better else value

    def _is_better(self, one: Weights, other: Weights, rows: Array) -> bool:
        other_loss = self._loss(other, rows)
        if self._loss(one, rows) >= other_loss - _LEAST_GAIN * max(other_loss, 0):
            return False
        first = self._helds[0]
        metric = METRICS[self._metric]
        if metric.by_row is None:
            return True
        y = first.predictions.y[rows]
        ours, theirs = (metric.by_row(first.plan.predictions(y, self.predicted(each, rows))) for each in (one, other))
        gains = ours - theirs if metric.higher_is_better else theirs - ours
        interval = mean_interval(gains, first.units[rows], level=2 * _CONFIDENCE - 1)
        return interval is not None and interval[0] > 0
