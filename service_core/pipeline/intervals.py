"""Prediction intervals by normalised split conformal prediction, calibrated on out-of-fold residuals.

Errors are usually larger for large predictions than for small ones. Each residual is therefore divided by the typical
error at its prediction before the quantiles are taken, and an interval is scaled back by the same amount. All values
here are on the scale that the model learned, which is after `target_transform`.
"""

import math
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from service_core.documents.base import Document
from service_core.table import Array

# A pipeline stores at most this many. With n + 1 = 1,000, levels such as 0.9 and 0.99 fall exactly on a rank.
MAX_RESIDUALS = 999
_MAX_BINS = 8
# With fewer rows, a bin's mean absolute error is off by over a tenth, and the intervals get wider on average.
_MIN_ROWS_PER_BIN = 60
# Each bin's error is moved this far towards the overall mean, so that no interval collapses to a point.
_SHRINKAGE = 0.1


class ErrorScale(Document):
    """The mean absolute error as a function of the prediction. It is linear between the points and flat outside."""

    predictions: list[float] = Field(min_length=2, max_length=_MAX_BINS)
    """The mean out-of-fold prediction of each bin, in increasing order."""
    errors: list[float]
    """The mean absolute error of each bin, relative to that of all rows."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.errors) != len(self.predictions) or min(self.errors) <= 0:
            raise ValueError("`errors` needs one positive number for each of `predictions`.")
        if sorted(self.predictions) != self.predictions:
            raise ValueError("`predictions` must be in increasing order.")
        return self

    def at(self, predicted: Array) -> Array:
        return np.asarray(np.interp(predicted, self.predictions, self.errors))


def fit_error_scale(predicted: Array, residuals: Array) -> ErrorScale | None:
    """Estimate the mean absolute error in quantile bins of the prediction.

    Return None, which means intervals of constant width, if there would be only one bin or all residuals are 0.
    """
    n_bins = min(_MAX_BINS, len(predicted) // _MIN_ROWS_PER_BIN)
    overall = abs(residuals).mean()
    if n_bins < 2 or not overall > 0:
        return None
    # Equal predictions share a bin, so a model with few distinct predictions may have fewer bins.
    edges = np.quantile(predicted, np.linspace(0, 1, n_bins + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    sizes = np.bincount(bins)
    if len(sizes) < 2:
        return None
    relative = np.bincount(bins, abs(residuals)) / sizes / overall
    errors = (1 - _SHRINKAGE) * relative + _SHRINKAGE
    # The running maximum keeps rounding errors from putting the means out of order.
    centres = np.maximum.accumulate(np.bincount(bins, predicted) / sizes)
    return ErrorScale(predictions=centres.tolist(), errors=errors.tolist())


def calibration_residuals(residuals: Array) -> list[float]:
    """Sort the residuals. If there are many, keep evenly spaced ranks, which have the same conformal quantiles."""
    ordered = np.sort(residuals)
    count = min(len(ordered), MAX_RESIDUALS)
    ranks = np.rint(np.arange(1, count + 1) * (len(ordered) + 1) / (count + 1)).astype(int)
    return [*ordered[ranks - 1].tolist()]


def conformal_quantiles(residuals: list[float], level: float) -> tuple[float, float]:
    """Return the offsets from a prediction to the lower and the upper end of its interval.

    They are the residuals at rank floor((n + 1)(1 - level) / 2) from each end. `residuals` must be sorted.
    """
    # The small addition keeps a whole number that was computed as 49.999... from being rounded down.
    rank = max(1, math.floor((len(residuals) + 1) * (1 - level) / 2 + 1e-9))
    return residuals[rank - 1], residuals[-rank]


def highest_level(n_residuals: int) -> float:
    """With n calibration residuals, the highest supported level is (n - 1) / (n + 1)."""
    return (n_residuals - 1) / (n_residuals + 1)
