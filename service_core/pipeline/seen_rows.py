"""Remembering the rows of earlier blocks by a 64-bit hash each, so that repeats are found across a whole file."""

from collections.abc import Iterable

import numpy as np

from service_core.table import Array, Column

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class SeenRows:
    """A set of rows that takes eight bytes for each."""

    def __init__(self) -> None:
        # Sorted runs of decreasing length. Merging only runs of similar length keeps the total work at n log n.
        self._runs: list[Array] = []

    def add(self, columns: Iterable[Column]) -> Array:
        """Add a block of rows, and return a mask of those that an earlier block had."""
        hashes = _hashes(columns)
        was_seen = np.zeros(len(hashes), dtype=bool)
        for run in self._runs:
            was_seen |= run.take(run.searchsorted(hashes), mode="clip") == hashes
        new_run = hashes[~was_seen]
        while self._runs and len(self._runs[-1]) <= 2 * len(new_run):
            new_run = np.concatenate([self._runs.pop(), new_run])
        if len(new_run):
            new_run.sort()
            self._runs.append(new_run)
        return was_seen


def _hashes(columns: Iterable[Column]) -> Array:
    from pandas.util import hash_array  # slow to import, and only files of several blocks need it

    combined = np.zeros(1, dtype=np.uint64)
    for column in columns:
        if column.has_levels:
            of_levels = hash_array(np.array(column.levels, dtype=object), categorize=False)
            of_cells = np.append(of_levels, np.uint64(0))[column.values]
        else:
            # All NaNs must have the same bits, and so must 0.0 and -0.0.
            of_cells = hash_array(np.where(column.missing(), np.nan, column.values + 0.0))
        combined = combined * _ODD_MULTIPLIER + of_cells
    return combined
