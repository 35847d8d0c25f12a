"""Joining a job's training rows and test rows (its two parts) into one table, for outputs that show both.

`stack` concatenates the parts, and `output_order` gives the order in which to show the result.
"""

import numpy as np

from service_core.formats.values.cells import as_text
from service_core.table import SYNTHETIC_ROW, Array, Column, Table, join_columns


def output_order(train: Array, test: Array, *, is_separate: bool) -> Array:
    """Return the positions that put the stacked rows into output order.

    `train` and `test` are the parts' source row numbers. The order is that of the file, with synthetic rows (as from
    SMOTE) last. If the test rows come from a dataset of their own (`is_separate`), they follow the training rows.
    """
    index = np.concatenate([train, test])
    return np.arange(len(index)) if is_separate else np.lexsort((index, index == SYNTHETIC_ROW))


def stack(train: Table, test: Table) -> Table:
    """Append the test rows to the training rows.

    A separate test dataset may lack a column, such as the target, which is then missing in its rows. A column that
    holds labels in only one part, as an id may, becomes text.
    """
    columns = {}
    for name, in_train in train.columns.items():
        all_missing = np.full(len(test), -1 if in_train.has_levels else np.nan)
        in_test: Column = test.columns.get(name, in_train.with_values(all_missing))
        if in_train.has_levels == in_test.has_levels:
            columns[name] = join_columns([in_train, in_test])
        else:
            columns[name] = join_columns([as_text(in_train), as_text(in_test)])
    return Table(columns, np.concatenate([train.index, test.index]))
