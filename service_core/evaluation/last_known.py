"""The baseline of a forecast: repeating the last value that was known."""

from collections.abc import Iterator

import numpy as np

from service_core.evaluation.resampling.splits import Folds
from service_core.table import Array


def last_known_guesses(y: Array, folds: Folds, panel_keys: list[Array]) -> Iterator[Array]:
    """For all folds' rows: the mean at the last time; and each series' own last value, where rows form several."""
    times = folds.layout.times
    assert times is not None
    ends = [times[held].min() - 1 - folds.layout.gap for held in folds.validation]
    means = [np.full(len(held), y[times == end].mean()) for held, end in zip(folds.validation, ends, strict=True)]
    yield np.concatenate(means)
    for series in panel_keys:
        lasts = [_last_of_each(y, times, series, end) for end in ends]
        guesses = np.concatenate([last[series[held]] for last, held in zip(lasts, folds.validation, strict=True)])
        yield np.where(np.isnan(guesses), np.concatenate(means), guesses)


def _last_of_each(y: Array, times: Array, series: Array, end: int) -> Array:
    """By series. NaN for one that starts after `end`."""
    known = np.flatnonzero(times <= end)
    latest_first = known[np.argsort(-times[known], kind="stable")]
    seen, first = np.unique(series[latest_first], return_index=True)
    last = np.full(series.max() + 1, np.nan)
    last[seen] = y[latest_first[first]]
    return last
