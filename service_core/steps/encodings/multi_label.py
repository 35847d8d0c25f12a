"""The `multi_label` method of `encode`, for cells that list several items, such as `email; phone`.

Each item gets a 0/1 column, as in scikit-learn's `MultiLabelBinarizer`. `fit_items` learns one column's separator and
items, and `MultiLabel` stores and applies them.

A column's `levels` are its distinct cells, and its `values` are positions among them. Only the levels are split.
"""

import re
from collections import Counter
from typing import Literal

import numpy as np
from pydantic import Field

from service_core.documents.base import Document, optional
from service_core.documents.notices import Notice
from service_core.labels import sorted_labels, spelling_key
from service_core.problems import counted, listed, notice, quoted
from service_core.row_warnings import AffectedRows, RowWarning
from service_core.steps.base import Learned, ValueFormatter
from service_core.steps.encodings.indicators import indicators_from_counts
from service_core.steps.encodings.placing import collapse, expand
from service_core.table import Column, Table, label_column

SEPARATORS = (";", "|", ",", "\n")
# An item of a list as JSON and Python write it: text in quotes, or a number or a constant without them.
_LIST_ITEM = re.compile(r""""((?:[^"\\]|\\.)*+)"|'([^']*+)'|([-+.\w]++)""")
_BRACKETED_LIST = re.compile(rf"\[(?: *+(?:{_LIST_ITEM.pattern}) *+,?)*+ *+\]")
_MISSING_ITEMS = ("null", "None", "nan")


def _item_key(item: str) -> str:
    return spelling_key(item, keeps_case=False)


def split_items(cell: str, separator: str) -> dict[str, str]:
    """Return a cell's distinct items as written, by a key that ignores case and spacing.

    A list from JSON, Parquet or a DataFrame arrives as text such as `["email", "phone"]`, and needs no separator.
    """
    if _BRACKETED_LIST.fullmatch(cell):
        items = ["".join(groups) for groups in _LIST_ITEM.findall(cell) if groups[-1] not in _MISSING_ITEMS]
    else:
        items = cell.split(separator)
    return {_item_key(item): item.strip() for item in items if item.strip()}


def likely_separator(column: Column) -> str:
    """Choose the separator that most cells have. Commas also occur inside items, so the others count double."""
    counts = column.seen_levels()

    def weight(separator: str) -> int:
        return sum(count for level, count in counts.items() if separator in level) * (1 if separator == "," else 2)

    return max(SEPARATORS, key=weight)


def count_items(column: Column, separator: str) -> dict[str, int]:
    """Count the rows that list each item. Items come sorted, each in its commonest spelling."""
    spellings: dict[str, Counter[str]] = {}
    for level, count in sorted(column.seen_levels().items()):
        for key, item in split_items(level, separator).items():
            spellings.setdefault(key, Counter())[item] += count
    counts = {variants.most_common(1)[0][0]: variants.total() for variants in spellings.values()}
    return {item: counts[item] for item in sorted_labels(counts)}


class Items(Document):
    """The items of one column."""

    separator: str = Field(min_length=1)
    """The text between two items."""
    items: dict[str, str]
    """Each item's output column. Items match whatever their case and spacing."""
    other: str | None = optional()
    """The column for rare and unseen items. Without it, an unseen item is ignored."""

    def encode(self, column: Column, sources: tuple[str, ...]) -> dict[str, Column]:
        """Return the 0/1 columns by name. Each records `sources`, the input columns that it was made from."""
        positions = {_item_key(item): position for position, item in enumerate(self.items)}
        # The last row of flags is for all other items, and the last column is for the code -1 of a missing cell.
        flags = np.zeros((len(self.items) + 1, len(column.levels) + 1), dtype=bool)
        for code, level in enumerate(column.levels):
            for key in split_items(level, self.separator):
                flags[positions.get(key, -1), code] = True
        outputs = [*self.items.values(), *filter(None, [self.other])]
        return {name: Column("encoded", flags[row][column.values], sources=sources) for row, name in enumerate(outputs)}

    def first_unseen(self, column: Column) -> Column:
        """Return a column of each row's first item that has no output column, or a missing value if there is none."""
        known_keys = set(map(_item_key, self.items))
        items_by_level = (split_items(level, self.separator) for level in column.levels)
        return column.relabelled(
            [next((items[key] for key in items if key not in known_keys), None) for items in items_by_level]
        )


def fit_items(
    name: str, column: Column, separator: str | None, max_levels: int, min_frequency: float, taken: set[str]
) -> Items:
    """Learn the items of a training column. The rarest are pooled as they are in one-hot encoding.

    `taken` holds the column names that are in use, which the outputs avoid.
    """
    separator = separator or likely_separator(column)
    counts = count_items(column, separator)
    indicators = indicators_from_counts(name, counts, len(column.values), max_levels, min_frequency, taken)
    return Items(separator=separator, items=indicators.levels, other=indicators.other)


class MultiLabel(Learned):
    """A 0/1 column for each item that a column's cells list."""

    step: Literal["encode"]
    """The step."""
    method: Literal["multi_label"]
    """The method."""
    columns: dict[str, Items]
    """Each column's items."""

    def apply(self, table: Table) -> Table:
        return expand(table, self.columns, lambda name: self.columns[name].encode(table[name], table.sources_of(name)))

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        encoding = self.columns[name]
        others = ", and one for all others" if encoding.other else ""
        return (
            f"Split at {quoted(encoding.separator)}, with a 0/1 column for each of {listed(encoding.items, 8)}{others}"
        )

    def encoded_columns(self) -> list[str]:
        return list(self.columns)

    def unseen_warnings(self, name: str, inputs: Table) -> list[RowWarning]:
        """Warn about the items of new rows that are ignored because training never saw them."""
        encoding = self.columns[name]
        unseen = encoding.first_unseen(inputs[name])
        is_affected = ~unseen.missing()
        if encoding.other or not is_affected.any():
            return []

        def describe(rows: AffectedRows) -> Notice:
            message = f"Training never saw the item {rows.values()} in {quoted(name)} ({counted(rows.n_rows, 'row')})."
            return notice("unseen_level", f"{message} Such items are ignored.", [name])

        rows = AffectedRows.at(inputs.index[is_affected], unseen.take(is_affected))
        return [RowWarning(("unseen_level", name), rows, describe)]

    def invert(self, table: Table) -> Table:
        """Replace each column's 0/1 outputs by one column of joined items. Pooled items come back as `other`."""
        for name, encoding in self.columns.items():
            item_of = {output: item for item, output in encoding.items.items()} | {encoding.other or "": "other"}
            if outputs := [output for output in item_of if output in table.columns]:
                items = np.array([item_of[output] for output in outputs])
                cells = (encoding.separator.join(items[flags > 0.5]) or None for flags in table.matrix(outputs))
                table = collapse(table, outputs, name, label_column(cells))
        return table
