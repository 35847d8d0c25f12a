"""Recognising columns whose cells are lists, such as the ticked answers `email; phone` of a survey.

`proposals` suggests `multi_label` encoding for such a column, which gives each item its own indicator.
"""

import numpy as np

from service_core.steps.encodings.multi_label import count_items, likely_separator, split_items
from service_core.table import Column

_MIN_LIST_SHARE = 0.1  # of the rows; fewer separators are more likely punctuation inside single labels
_MIN_ROWS_PER_ITEM = 3  # the words of names and sentences recur less often than this
# Of the items after a separator, the share that also stand first in some cell. It rules out cells with fixed parts.
_MIN_ALSO_FIRST_SHARE = 0.5
_MAX_CELLS = 2_000  # only the first cells are inspected, which bounds the cost on a long table
_MAX_CELL_LENGTH = 1_000  # in characters; a longer cell is more likely prose, and is slow to split


def list_separator(column: Column) -> str | None:
    """Return the separator if the cells list items from a shared vocabulary, and otherwise None."""
    column = column.take(np.flatnonzero(~column.missing())[:_MAX_CELLS])
    separator = likely_separator(column)
    cell_counts = {level: count for level, count in column.seen_levels().items() if len(level) < _MAX_CELL_LENGTH}
    items_by_cell = {level: list(split_items(level, separator)) for level in cell_counts}
    n_lists = sum(cell_counts[level] for level, items in items_by_cell.items() if len(items) > 1)
    if n_lists < max(_MIN_ROWS_PER_ITEM, _MIN_LIST_SHARE * len(column.values)):
        return None
    item_counts = count_items(column, separator)
    if sum(item_counts.values()) < _MIN_ROWS_PER_ITEM * len(item_counts):
        return None
    # In `Austin, TX` and `Smith, John` each part has a fixed place. An item of a list can stand first or later.
    first_items = {items[0] for items in items_by_cell.values() if items}
    later_items = [item for items in items_by_cell.values() for item in items[1:]]
    n_also_first = sum(item in first_items for item in later_items)
    return separator if n_also_first >= _MIN_ALSO_FIRST_SHARE * len(later_items) else None
