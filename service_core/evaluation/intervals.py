"""How far a score on held-out rows may lie from the truth."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from service_core.table import Array

_Z = 1.959964


def corrected_interval(scores: Sequence[float | None], held_per_trained: float) -> list[float] | None:
    """For the mean of one figure from each fold, by Nadeau and Bengio's correction."""
    values = np.array([value for value in scores if value is not None])
    if len(values) < 2:
        return None
    error = math.sqrt((1 / len(values) + held_per_trained) * values.var(ddof=1))
    return _around(float(values.mean()), float(scipy.special.stdtrit(len(values) - 1, 0.975)) * error)


def wilson_interval(share: float, trials: float) -> list[float]:
    pull = _Z**2 / trials
    half = _Z * math.sqrt((share * (1 - share) + pull / 4) / trials)
    return [(share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)]


def mean_interval(values: Array, units: Array, level: float = 0.95) -> list[float] | None:
    """For the mean of rows' values. The rows of one unit, such as a group, count as one observation."""
    codes = np.unique(units, return_inverse=True)[1]
    n_units = int(codes.max()) + 1
    if n_units < 2:
        return None
    mean = float(values.mean())
    deviations = np.bincount(codes, values - mean)
    error = math.sqrt(deviations @ deviations * n_units / (n_units - 1)) / len(values)
    return _around(mean, float(scipy.special.stdtrit(n_units - 1, (1 + level) / 2)) * error)


def _around(centre: float, half: float) -> list[float] | None:
    return [centre - half, centre + half] if math.isfinite(half) else None


def spanning(intervals: Sequence[list[float] | None], lowest: float, highest: float) -> list[float] | None:
    """The narrowest interval that holds them all. None in place of one without width, which would claim certainty."""
    ends = [end for interval in intervals for end in interval or ()]
    if not ends or min(ends) == max(ends):
        return None
    return [max(min(ends), lowest), min(max(ends), highest)]
