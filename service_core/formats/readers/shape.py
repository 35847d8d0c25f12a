"""The shape of a table: the width and the column types that most of its rows share.

The shape is estimated from the first rows of a text file or a sheet, before the header is known. The neighbouring
modules then recognise titles, headers and notes as the rows that lack it. Here a "value" is a cell that is a number or
a date, and a "word" is any other cell that is not missing.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Literal, NamedTuple

from service_core.formats.values.cells import MISSING_AMONG_DATES
from service_core.formats.values.dates import looks_like_date
from service_core.formats.values.durations import read_duration
from service_core.formats.values.numbers import read_quantity, split_remark

CellKind = Literal["missing", "number", "date", "word"]
_MAX_COLUMNS = 200  # only this many leading columns are inspected, to bound the work on a wide table
_SAMPLED_ROWS = 40  # at most this many evenly spaced rows vote on each column's type
_MAX_VALUE_LENGTH = 80  # a cell this long is taken for a word without being parsed
_MIN_ROWS_FOR_CARDINALITY = 8
_LOW_CARDINALITY_SHARE = 0.6  # a column is categorical if this share of its cells are repeated labels
_MAX_HEADER_ROWS = 4  # survey tools write names, questions and keys above the first answer
_MAX_TRAILING_TOTALS = 3
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


class Row(NamedTuple):
    """One row of a file, as text cells."""

    line: int  # where the row starts, from 1
    cells: list[str]
    n_lines: int = 1  # more than 1 if a quoted cell holds line breaks

    @property
    def next_line(self) -> int:
        return self.line + self.n_lines

    @property
    def n_filled(self) -> int:
        """The number of cells that are not empty."""
        return sum(map(bool, map(str.strip, self.cells)))

    @property
    def extent(self) -> int:
        """The row's width, not counting empty cells at its end."""
        return max((position for position, cell in enumerate(self.cells, 1) if cell.strip()), default=0)

    @property
    def has_values(self) -> bool:
        """Whether any cell is a number or a date."""
        return any(map(is_value, self.cells[:_MAX_COLUMNS]))

    @property
    def is_comment(self) -> bool:
        return self.cell(0) == "#" or self.cell(0).startswith(("# ", "##"))

    def cell(self, position: int) -> str:
        return self.cells[position].strip() if position < len(self.cells) else ""


def kind_of(cell: str) -> CellKind:
    """Classify one cell on its own. Durations count as dates, and numbers may have a unit or a remark."""
    text = cell.strip()
    if text in MISSING_AMONG_DATES:
        return "missing"
    if _PLAIN_NUMBER.fullmatch(text):
        return "number"
    return _kind_of_other(text) if len(text) < _MAX_VALUE_LENGTH else "word"


def _kind_of_other(text: str) -> CellKind:
    """Classify a cell that is neither missing nor a plain number."""
    if not any(map(str.isdigit, text)):
        return "word"
    if looks_like_date(text) or read_duration(text):
        return "date"
    quantity = read_quantity(text)
    if quantity is None:
        return "number" if split_remark(text) else "word"
    is_name = quantity.attached and quantity.unit.isascii() and quantity.unit[:1].isupper()  # such as 1stFloor
    return "word" if is_name and len(quantity.unit) > 2 else "number"


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a date. Column names seldom are."""
    return kind_of(cell) in ("number", "date")


class Fit(NamedTuple):
    """How many of a row's cells fit their columns, and how many conflict with them.

    A cell fits if it is a number in a number column, a date in a date column, or a recurring label in a low-cardinality
    column. Missing values and cells in free-text columns count as neither.
    """

    n_fitting: int
    n_conflicting: int


@dataclass(frozen=True)
class Shape:
    """What a typical data row looks like, inferred from the first rows of a file."""

    width: int
    typical_n_filled: int  # how many cells a typical row fills
    n_rows: int  # how many rows the shape was inferred from
    kinds: dict[int, CellKind]  # by position, for the columns that hold numbers or dates
    counts: dict[int, Counter[str]]  # by position, how often each cell occurs in its column
    never_blank: frozenset[int]  # the positions of the columns that every sampled data row fills

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Shape":
        """Infer the shape from a file's first non-empty rows."""
        body = _probable_table_rows(rows)
        first = _first_sampled_row(body)
        data_rows = body[first:]
        step = 1 + len(data_rows) // _SAMPLED_ROWS
        width = Counter(len(row.cells) for row in data_rows).most_common(1)[0][0]
        end = _end_of_sure_rows(body, first)
        kinds: dict[int, CellKind] = {}
        counts = {}
        never_blank = set()
        n_columns = min(max(len(row.cells) for row in data_rows[::step]), _MAX_COLUMNS)
        columns = islice(zip_longest(*(row.cells for row in body), fillvalue=""), n_columns)
        for position, column in enumerate(columns):
            cells = list(map(str.strip, column))
            kind_counts = Counter(map(kind_of, cells[first::step]))
            if kind_counts["date"] + kind_counts["number"] > kind_counts["word"]:
                kinds[position] = "date" if kind_counts["date"] > kind_counts["number"] else "number"
            counts[position] = Counter(cells)
            if all(cells[first:end]):
                never_blank.add(position)
        typical_filled = sorted(row.n_filled for row in data_rows)[len(data_rows) // 2]
        return cls(
            width=width,
            typical_n_filled=typical_filled,
            n_rows=len(body),
            kinds=kinds,
            counts=counts,
            never_blank=frozenset(never_blank),
        )

    @property
    def key_columns(self) -> list[int]:
        """The columns that say what a row is about: labels and dates that every row has."""
        return [position for position in sorted(self.never_blank) if self.kinds.get(position) != "number"]

    def is_low_cardinality(self, position: int) -> bool:
        """Whether a column looks categorical: most of its cells occur more than once."""
        n_repeated = sum(count for cell, count in self.counts[position].items() if count > 1 and cell)
        return self.n_rows >= _MIN_ROWS_FOR_CARDINALITY and n_repeated >= _LOW_CARDINALITY_SHARE * self.n_rows

    def recurs(self, row: Row, position: int) -> bool:
        """Whether other rows have the same cell in this column."""
        return position in self.counts and self.counts[position][row.cell(position)] > 1

    def fit(self, row: Row) -> Fit:
        """Count the cells of a row that agree with their columns, and those that conflict with them."""
        n_fitting = n_conflicting = 0
        for position in self.counts:
            kind = kind_of(row.cell(position))
            if kind == "missing":
                continue
            if position in self.kinds:
                has_right_kind = kind == self.kinds[position]
                n_fitting += has_right_kind
                # A word that recurs in a column of values is that column's placeholder for a missing value.
                n_conflicting += not has_right_kind and not self.recurs(row, position)
            elif self.is_low_cardinality(position):
                n_fitting += self.recurs(row, position)
                n_conflicting += not self.recurs(row, position)
        return Fit(n_fitting, n_conflicting)

    def is_sparse(self, row: Row) -> bool:
        """Whether a row fills at most half as many cells as a typical one."""
        return row.n_filled <= self.typical_n_filled / 2

    def matches(self, row: Row) -> bool:
        """Whether a row looks like a data row: more of its cells agree with their columns than conflict with them.

        In a table without numbers or dates, a row that is as full as a typical one and has no conflict matches too.
        """
        if len(row.cells) < self.width and self.is_sparse(row):
            return False
        n_fitting, n_conflicting = self.fit(row)
        if n_fitting > n_conflicting:
            return True
        return not self.kinds and not n_conflicting and row.n_filled >= self.typical_n_filled


def _probable_table_rows(rows: Sequence[Row]) -> list[Row]:
    """Select the rows that are probably the table, leaving out titles and notes, which fill few cells.

    A row is kept if it fills over half as many cells as the typical row. The typical count is a median in which each
    row is weighted by its count squared, so that many short lines of notes cannot outvote a few wide rows.
    """
    filled_counts = [row.n_filled for row in rows]
    half_weight = sum(filled**2 for filled in filled_counts) / 2
    cumulative_weight = 0
    for typical_filled in sorted(filled_counts):
        cumulative_weight += typical_filled**2
        if cumulative_weight >= half_weight:
            break
    body = [row for row, filled in zip(rows, filled_counts, strict=True) if filled > typical_filled / 2]
    if len(body) > 1:
        return body
    # One row outweighs all the others: it is a header over sparse rows, or a long title.
    rows_below = [row for row in rows if row.line > body[0].line]
    return body + rows_below


def _first_sampled_row(body: Sequence[Row]) -> int:
    """Return the position from which column types are sampled, so that header rows cannot outvote the data.

    The first third of the rows is passed over. In a short table, sampling may start later, at the first row that has
    numbers or dates.
    """
    first = max(min(1, len(body) - 1), len(body) // 3)
    if first < _MAX_HEADER_ROWS:
        for position, row in enumerate(body[: _MAX_HEADER_ROWS + 1]):
            if row.has_values:
                n_values = sum(map(is_value, row.cells[:_MAX_COLUMNS]))
                return max(first, position) if n_values > 1 else first
    return first


def _end_of_sure_rows(body: Sequence[Row], first: int) -> int:
    """Return where the rows that are surely data end: at a skipped line, or before the rows that may be totals."""
    breaks = (
        position for position in range(first + 3, len(body)) if body[position].line > body[position - 1].next_line
    )
    return next(breaks, max(first + 1, len(body) - _MAX_TRAILING_TOTALS))
