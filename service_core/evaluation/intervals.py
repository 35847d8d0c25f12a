"""Confidence intervals for scores. Each is a list of its two ends, or None where it is undefined."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from service_core.table import Array

_Z_95 = 1.959964  # the normal quantile of a two-sided 95% interval


def corrected_interval(scores: Sequence[float | None], validation_ratio: float) -> list[float] | None:
    """Return a 95% interval for the mean of one score from each fold.

    Folds share training rows, so their scores are correlated. Nadeau and Bengio's correction allows for that by adding
    `validation_ratio`, a fold's validation rows over its training rows, to the usual 1/K for K folds.
    """
    values = np.array([value for value in scores if value is not None])
    if len(values) < 2:
        return None
    standard_error = math.sqrt((1 / len(values) + validation_ratio) * values.var(ddof=1))
    t_quantile = float(scipy.special.stdtrit(len(values) - 1, 0.975))
    return _around(float(values.mean()), t_quantile * standard_error)


def wilson_interval(proportion: float, n: float) -> list[float]:
    """Return Wilson's 95% score interval for a proportion of `n` observations."""
    shrinkage = _Z_95**2 / n
    centre = proportion + shrinkage / 2
    half_width = _Z_95 * math.sqrt((proportion * (1 - proportion) + shrinkage / 4) / n)
    return [(centre - half_width) / (1 + shrinkage), (centre + half_width) / (1 + shrinkage)]


def mean_interval(values: Array, units: Array, level: float = 0.95) -> list[float] | None:
    """Return a t-interval for the mean of `values`, with a cluster-robust standard error.

    `units` labels each value's cluster, such as its group or its block of time.
    """
    codes = np.unique(units, return_inverse=True)[1]
    n_units = int(codes.max()) + 1
    if n_units < 2:
        return None
    mean = float(values.mean())
    cluster_sums = np.bincount(codes, values - mean)
    standard_error = math.sqrt(cluster_sums @ cluster_sums * n_units / (n_units - 1)) / len(values)
    t_quantile = float(scipy.special.stdtrit(n_units - 1, (1 + level) / 2))
    return _around(mean, t_quantile * standard_error)


def _around(centre: float, half_width: float) -> list[float] | None:
    return [centre - half_width, centre + half_width] if math.isfinite(half_width) else None


def spanning(intervals: Sequence[list[float] | None], lowest: float, highest: float) -> list[float] | None:
    """Return the narrowest interval that contains all of these, clipped to a metric's range.

    An interval of zero width would claim certainty, so None is returned in its place.
    """
    ends = [end for interval in intervals for end in interval or ()]
    if not ends or min(ends) == max(ends):
        return None
    return [max(min(ends), lowest), min(max(ends), highest)]
