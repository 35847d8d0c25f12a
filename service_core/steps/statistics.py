"""Summaries of one column. They run in every fold, where numpy's general versions cost more than the arithmetic."""

import math
from collections.abc import Sequence

import numpy as np

from service_core.table import Array

MAD_TO_SD = 1.482602218505602


def sorted_present(values: Array) -> Array:
    # Sorting moves NaN to the end.
    ordered = np.sort(values)
    return ordered[: ordered.searchsorted(np.nan)]


def quantile(ordered: Array, share: float) -> float:
    """Linear interpolation, as in numpy, pandas and scikit-learn."""
    position = share * (len(ordered) - 1)
    below = int(position)
    low, high = float(ordered[below]), float(ordered[min(below + 1, len(ordered) - 1)])
    return low + (high - low) * (position - below)


def quantiles(values: Array, shares: Sequence[float]) -> list[float]:
    """Exact quantiles of the values that are present, or [] if none is.

    A long column is not sorted. A sample brackets each quantile, and only the few values inside the bracket are
    ranked (Floyd and Rivest's idea), which is about ten times faster.
    """
    if len(values) > 10_000:
        count = len(values) - int(np.count_nonzero(np.isnan(values)))
        sample = sorted_present(values[:: int(len(values) ** (1 / 3))])
        found = [_bracketed_quantile(values, count, sample, share) for share in shares] if len(sample) else [math.nan]
        if not any(map(math.isnan, found)):
            return found
    ordered = sorted_present(values)
    return [quantile(ordered, share) for share in shares] if len(ordered) else []


def _bracketed_quantile(values: Array, count: int, sample: Array, share: float) -> float:
    """NaN if the bracket misses, which takes a sample that is four standard errors off."""
    margin = 2 / math.sqrt(len(sample))
    position = share * (count - 1)
    low, high = quantile(sample, max(share - margin, 0)), quantile(sample, min(share + margin, 1))
    inside = values.take(np.flatnonzero((values >= low) & (values <= high)))
    rank = int(position) - np.count_nonzero(values < low)
    if not 0 <= rank < len(inside) - 1:
        return math.nan
    inside.partition(rank)
    return float(inside[rank] + (inside[rank + 1 :].min() - inside[rank]) * (position % 1))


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


def ranks(values: Array) -> Array:
    """From 1, with tied values at their mean rank."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[codes])
