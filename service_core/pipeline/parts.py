"""Joining the training part and the test part into one table."""

import numpy as np

from service_core.formats.values.cells import as_text
from service_core.table import SYNTHETIC_ROW, Array, Column, Table, join_columns


def both_parts_order(train: Array, test: Array, *, is_separate: bool) -> Array:
    """Return the order in which the stacked rows are shown.

    This is file order with synthetic rows last or, if the test rows come from their own dataset, training rows first.
    """
    index = np.concatenate([train, test])
    return np.arange(len(index)) if is_separate else np.lexsort((index, index == SYNTHETIC_ROW))


def stack(train: Table, test: Table) -> Table:
    """Append the test rows to the training rows. A test dataset may lack the target or an id, or hold an id as text."""
    columns = {}
    for name, upper in train.columns.items():
        all_missing = np.full(len(test), -1 if upper.has_levels else np.nan)
        lower: Column = test.columns.get(name, upper.with_values(all_missing))
        columns[name] = join_columns(
            [upper, lower] if upper.has_levels == lower.has_levels else [as_text(upper), as_text(lower)]
        )
    return Table(columns, np.concatenate([train.index, test.index]))
