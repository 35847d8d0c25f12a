"""Counting the cells that a job changed, for the review, the headline and the report, which have to agree."""

from collections import Counter

import numpy as np

from service_core.table import Table


def count_changed_cells(changes: Table) -> Counter[str]:
    """Count each column's cells in a stored change log. A cell that two steps changed counts once.

    `changes` is the log without its parsed cells. Its entries for removed rows, which have no column, are ignored.
    """
    changes = changes.take(~changes["column"].missing())
    names, sources = changes["column"], changes["source"]
    n_names = max(len(names.levels), 1)
    # Number each cell by its row, its file and its column's code, from which the remainder gives the column back.
    rows = changes.index.astype(np.int64) * len(sources.levels) + sources.values
    distinct_cells = np.unique(rows * n_names + names.values)
    return Counter(names.with_values(distinct_cells % n_names).seen_levels())
