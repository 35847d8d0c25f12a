"""Finding repeated rows in a file that is read in blocks, without keeping the earlier blocks in memory.

Only a 64-bit hash of each row is kept. `unique` expectations and the search for duplicates in new rows use this.
"""

from collections.abc import Iterable

import numpy as np

from service_core.table import Array, Column

# 2^64 divided by the golden ratio, a usual hashing constant. Multiplying by an odd number modulo 2^64 loses no bits.
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class SeenRows:
    """A set of row hashes, stored in sorted arrays so that it takes only eight bytes for each row."""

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
            level_hashes = hash_array(np.array(column.levels, dtype=object), categorize=False)
            # The code -1 of a missing value reads the appended 0.
            cell_hashes = np.append(level_hashes, np.uint64(0))[column.values]
        else:
            # Equal values need equal bits: every NaN is replaced by the same one, and adding 0.0 turns -0.0 into 0.0.
            cell_hashes = hash_array(np.where(column.missing(), np.nan, column.values + 0.0))
        combined = combined * _ODD_MULTIPLIER + cell_hashes
    return combined
