"""Recognising columns whose cells are lists, such as the ticked answers `email; phone` of a survey."""

import numpy as np

from service_core.steps.encodings.multi_label import count_items, likely_separator, split_items
from service_core.table import Column

_MIN_LIST_SHARE = 0.1  # of the rows; fewer separators are more likely punctuation inside single labels
_MIN_ROWS_PER_ITEM = 3  # the words of names and sentences recur less often than this
_MIN_MOVING_SHARE = 0.5  # of the items after a separator: the share that also stand first in some cell
_MAX_CELLS = 2_000


def list_separator(column: Column) -> str | None:
    """Return the separator if the cells list items from a shared vocabulary, and otherwise None."""
    column = column.take(np.flatnonzero(~column.missing())[:_MAX_CELLS])
    separator = likely_separator(column)
    cells = {level: count for level, count in column.seen_levels().items() if len(level) < 1000}
    lists = {level: list(split_items(level, separator)) for level in cells}
    n_lists = sum(cells[level] for level, items in lists.items() if len(items) > 1)
    if n_lists < max(_MIN_ROWS_PER_ITEM, _MIN_LIST_SHARE * len(column.values)):
        return None
    counts = count_items(column, separator)
    if sum(counts.values()) < _MIN_ROWS_PER_ITEM * len(counts):
        return None
    # In `Austin, TX` and `Smith, John` each part has a fixed place. An item of a list can stand first or later.
    firsts = {items[0] for items in lists.values() if items}
    later = [item for items in lists.values() for item in items[1:]]
    n_moving = sum(item in firsts for item in later)
    return separator if n_moving >= _MIN_MOVING_SHARE * len(later) else None
