"""Summary statistics of one column. They run in every fold, where numpy's general versions have too much overhead."""

import math
from collections.abc import Sequence

import numpy as np

from service_core.table import Array

MAD_TO_SD = 1.482602218505602  # turns the median absolute deviation of normal data into its standard deviation
_MAX_ROWS_TO_SORT = 10_000
_ROUNDING_ERROR = 2e-15  # relative; about ten times the machine epsilon of a float


def sorted_present(values: Array) -> Array:
    """Return the values that are not missing, in ascending order."""
    # Sorting moves NaN to the end.
    ordered = np.sort(values)
    return ordered[: ordered.searchsorted(np.nan)]


def quantile(ordered: Array, share: float) -> float:
    """Return a quantile of sorted values, by linear interpolation as in numpy, pandas and scikit-learn."""
    position = share * (len(ordered) - 1)
    below = int(position)
    low, high = float(ordered[below]), float(ordered[min(below + 1, len(ordered) - 1)])
    return low + (high - low) * (position - below)


def quantiles(values: Array, shares: Sequence[float]) -> list[float]:
    """Return exact quantiles that ignore missing values, or [] if all are missing.

    A long column is partitioned, which is faster than sorting it.
    """
    if len(values) <= _MAX_ROWS_TO_SORT or sorted(shares) != list(shares):
        ordered = sorted_present(values)
        return [quantile(ordered, share) for share in shares] if len(ordered) else []
    n_present = len(values) - int(np.count_nonzero(np.isnan(values)))
    if not n_present:
        return []
    # Missing values become infinite and so sort last, which is faster than filtering them out.
    rest = np.fmin(values, np.inf) if n_present < len(values) else values.copy()
    results = []
    # The shares ascend, so each pass drops the values below its quantile, and the next partitions only the rest.
    for share in shares:
        position = share * (n_present - 1)
        rank = int(position) - (len(values) - len(rest))
        rest.partition(rank)
        rest = rest[rank:]
        fraction = position % 1
        results.append(float(rest[0] + (rest[1:].min() - rest[0]) * fraction) if fraction else float(rest[0]))
    return results


def mean_and_sd(values: Array) -> tuple[float, float]:
    """Return the mean and the standard deviation with divisor n.

    The values are centred first, which keeps the result precise for data such as 10000000.2 ± 0.1.
    """
    mean = float(values.sum()) / len(values)
    centred = values - mean
    return mean, math.sqrt(float(centred @ centred) / len(values))


def is_negligible(spread: float, size: float) -> bool:
    """Whether a spread is only the rounding error of numbers of this size, as with 0.1, 0.1, 0.1."""
    return spread <= _ROUNDING_ERROR * abs(size)


def standardised(matrix: Array) -> Array:
    """Return each column's z-scores, with missing values imputed by the median. A constant column gives zeros."""
    result = np.zeros_like(matrix)
    for position, values in enumerate(matrix.T):
        if len(ordered := sorted_present(values)):
            mean, sd = mean_and_sd(ordered)
            if not is_negligible(sd, mean) and math.isfinite(sd):
                result[:, position] = (np.where(np.isnan(values), quantile(ordered, 0.5), values) - mean) / sd
    return result


def ranks(values: Array) -> Array:
    """Return ranks that start at 1. Tied values get their mean rank."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[codes])
