"""The text functions that a user's formula can call, such as `lower(name)`. `functions.py` registers them.

Each accepts a column of any kind, and converts numbers and dates to text first. Text is stored as codes into a column's
distinct `levels`, so the work is done once for each level. A pattern or a replacement arrives as a constant column,
whose only level is its text.
"""

import math
from collections.abc import Callable

import numpy as np

from service_core import limits
from service_core.formats.values.cells import as_text
from service_core.steps import patterns
from service_core.table import Column, label_column


def _as_category(column: Column) -> Column:
    """Convert a column to a category of texts. A date at midnight is written without its time."""
    text = as_text(column)
    if column.kind == "datetime":
        text = text.relabelled([level.removesuffix("T00:00:00") for level in text.levels])
    return text._replace(kind="category")


def _map_labels(change: Callable[[str], str], column: Column) -> Column:
    """Apply `change` to each distinct text. An empty result becomes missing."""
    text = _as_category(column)
    return text.relabelled([change(level) or None for level in text.levels])


def lower(column: Column) -> Column:
    return _map_labels(str.lower, column)


def upper(column: Column) -> Column:
    return _map_labels(str.upper, column)


def trim(column: Column) -> Column:
    """Remove the white space at both ends, and reduce each run of it inside to one space, as spreadsheets do."""
    return _map_labels(lambda label: " ".join(label.split()), column)


# `length` and `extract` see a date with its time, even at midnight, because stored pipelines depend on that.
def length(column: Column) -> Column:
    text = as_text(column)
    return Column("number", text.per_row([float(len(level)) for level in text.levels], math.nan))


def extract(column: Column, pattern: Column) -> Column:
    return patterns.extracted(as_text(column), pattern.levels[0])._replace(kind="category")


def contains(column: Column, pattern: Column) -> Column:
    return Column("number", patterns.contains(_as_category(column), pattern.levels[0]))


def replace(column: Column, pattern: Column, replacement: Column) -> Column:
    return patterns.replaced(_as_category(column), pattern.levels[0], replacement.levels[0])


def concat(*columns: Column) -> Column:
    """Join the arguments row by row. The result is missing if any of them is, or if it would be too long."""
    texts = [_as_category(column) for column in columns]
    codes = np.column_stack(np.broadcast_arrays(*(text.values for text in texts)))
    combinations, rows = np.unique(codes, axis=0, return_inverse=True)

    def joined(combination: list[int]) -> str | None:
        if min(combination) < 0:  # the code of a missing value
            return None
        parts = [text.levels[code] for text, code in zip(texts, combination, strict=True)]
        return "".join(parts) if sum(map(len, parts)) <= limits.MADE_TEXT_CHARACTERS else None

    return label_column(map(joined, combinations.tolist())).take(rows.ravel())
