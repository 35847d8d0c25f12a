"""Summaries of one column. They run in every fold, where numpy's general versions cost more than the arithmetic."""

import math

import numpy as np

from service_core.table import Array

MAD_TO_SD = 1.482602218505602


def sorted_present(values: Array) -> Array:
    # A vectorised sort beats `np.partition` at several points, and it moves NaN to the end.
    ordered = np.sort(values)
    return ordered[: ordered.searchsorted(np.nan)]


def quantile(ordered: Array, share: float) -> float:
    """Linear interpolation, as in numpy, pandas and scikit-learn."""
    position = share * (len(ordered) - 1)
    below = int(position)
    low, high = float(ordered[below]), float(ordered[min(below + 1, len(ordered) - 1)])
    return low + (high - low) * (position - below)


def mean_and_sd(values: Array) -> tuple[float, float]:
    """Divisor n. Two passes keep the digits of values such as 10000000.2 ± 0.1."""
    mean = float(values.sum()) / len(values)
    centred = values - mean
    return mean, math.sqrt(float(centred @ centred) / len(values))


def is_negligible(spread: float, size: float) -> bool:
    """Whether a spread is only the rounding error of numbers of this size, as with 0.1, 0.1, 0.1."""
    return spread <= 2e-15 * abs(size)


def standardised(matrix: Array) -> Array:
    """Z-scores with gaps at the median, for methods that look at whole rows."""
    result = np.zeros_like(matrix)
    for position, values in enumerate(matrix.T):
        if len(ordered := sorted_present(values)):
            mean, sd = mean_and_sd(ordered)
            if not is_negligible(sd, mean) and math.isfinite(sd):
                result[:, position] = (np.where(np.isnan(values), quantile(ordered, 0.5), values) - mean) / sd
    return result
