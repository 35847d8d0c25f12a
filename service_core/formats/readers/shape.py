"""The shape of a table: the width and the column types that most of its rows share.

Titles, extra header rows and notes are recognised as the rows around the table that lack this shape. Here a "value" is
a cell that is a number or a date, and a "word" is any other cell that is not missing.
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
_MOST_COLUMNS = 200
_SAMPLED_ROWS = 40
_FEWEST_ROWS_FOR_LEVELS = 8
_LOW_CARDINALITY_SHARE = 0.6  # of the rows, whose cell in the column must be a repeated one
_MOST_QUESTION_ROWS = 4  # survey tools write names, questions and keys above the first answer
_MOST_TRAILING_TOTALS = 3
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
    def filled(self) -> int:
        """The number of cells that are not empty."""
        return sum(map(bool, map(str.strip, self.cells)))

    @property
    def extent(self) -> int:
        """The row's width, not counting empty cells at its end."""
        return max((position for position, cell in enumerate(self.cells, 1) if cell.strip()), default=0)

    @property
    def has_values(self) -> bool:
        """Whether any cell is a number or a date."""
        return any(map(is_value, self.cells[:_MOST_COLUMNS]))

    @property
    def is_comment(self) -> bool:
        return self.cell(0) == "#" or self.cell(0).startswith(("# ", "##"))

    def cell(self, position: int) -> str:
        return self.cells[position].strip() if position < len(self.cells) else ""


def kind_of(cell: str) -> CellKind:
    text = cell.strip()
    if text in MISSING_AMONG_DATES:
        return "missing"
    if _PLAIN_NUMBER.fullmatch(text):
        return "number"
    return _kind_of_other(text) if len(text) < 80 else "word"


def _kind_of_other(text: str) -> CellKind:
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
    """How many of a row's cells agree with their columns (`good`), and how many conflict with them (`bad`).

    A cell agrees if it is a number in a number column, a date in a date column, or a recurring label in a
    low-cardinality column. Missing values and cells in free-text columns count as neither.
    """

    good: int
    bad: int


@dataclass(frozen=True)
class Shape:
    """What a typical data row looks like, inferred from the first rows of a file."""

    width: int
    filled: int  # how many cells a typical row fills
    n_rows: int  # how many rows the shape was inferred from
    kinds: dict[int, CellKind]  # by position, for the columns that hold numbers or dates
    counts: dict[int, Counter[str]]  # by position, how often each cell occurs in its column
    never_blank: frozenset[int]  # the positions of the columns that every sampled data row fills

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Shape":
        """Infer the shape from a file's first non-empty rows."""
        body = _body(rows)
        first = _first_sampled_row(body)
        later = body[first:]
        step = 1 + len(later) // _SAMPLED_ROWS
        width = Counter(len(row.cells) for row in later).most_common(1)[0][0]
        end = _end_of_sure_rows(body, first)
        kinds: dict[int, CellKind] = {}
        counts = {}
        never_blank = set()
        n_columns = min(max(len(row.cells) for row in later[::step]), _MOST_COLUMNS)
        columns = islice(zip_longest(*(row.cells for row in body), fillvalue=""), n_columns)
        for position, column in enumerate(columns):
            cells = list(map(str.strip, column))
            seen = Counter(map(kind_of, cells[first::step]))
            if seen["date"] + seen["number"] > seen["word"]:
                kinds[position] = "date" if seen["date"] > seen["number"] else "number"
            counts[position] = Counter(cells)
            if all(cells[first:end]):
                never_blank.add(position)
        typical = sorted(row.filled for row in later)[len(later) // 2]
        return cls(width, typical, len(body), kinds, counts, frozenset(never_blank))

    @property
    def key_columns(self) -> list[int]:
        """The columns that say what a row is about: labels and dates that every row has."""
        return [position for position in sorted(self.never_blank) if self.kinds.get(position) != "number"]

    def is_low_cardinality(self, position: int) -> bool:
        """Whether a column looks categorical: most of its cells occur more than once."""
        repeated = sum(count for cell, count in self.counts[position].items() if count > 1 and cell)
        return self.n_rows >= _FEWEST_ROWS_FOR_LEVELS and repeated >= _LOW_CARDINALITY_SHARE * self.n_rows

    def recurs(self, row: Row, position: int) -> bool:
        """Whether other rows have the same cell in this column."""
        return position in self.counts and self.counts[position][row.cell(position)] > 1

    def fit(self, row: Row) -> Fit:
        """Count the cells of a row that agree with their columns, and those that conflict with them."""
        good = bad = 0
        for position in self.counts:
            kind = kind_of(row.cell(position))
            if kind == "missing":
                continue
            if position in self.kinds:
                has_right_kind = kind == self.kinds[position]
                good += has_right_kind
                # A word that recurs in a column of values is that column's placeholder for a missing value.
                bad += not has_right_kind and not self.recurs(row, position)
            elif self.is_low_cardinality(position):
                good += self.recurs(row, position)
                bad += not self.recurs(row, position)
        return Fit(good, bad)

    def is_sparse(self, row: Row) -> bool:
        """Whether a row fills at most half as many cells as a typical one."""
        return row.filled <= self.filled / 2

    def matches(self, row: Row) -> bool:
        """Whether a row looks like a data row: more of its cells agree with their columns than conflict with them.

        In a table without numbers or dates, a row that is as full as a typical one and has no conflict matches too.
        """
        if len(row.cells) < self.width and self.is_sparse(row):
            return False
        good, bad = self.fit(row)
        return good > bad or (not self.kinds and not bad and row.filled >= self.filled)


def _body(rows: Sequence[Row]) -> list[Row]:
    """Select the rows that are probably the table, leaving out titles and notes, which fill few cells.

    A row is kept if it fills over half as many cells as the typical row. The typical count is a median in which each
    row is weighted by its count squared, so that many short lines of notes cannot outvote a few wide rows.
    """
    fills = [row.filled for row in rows]
    half = sum(filled**2 for filled in fills) / 2
    total = 0
    for typical in sorted(fills):
        total += typical**2
        if total >= half:
            break
    body = [row for row, filled in zip(rows, fills, strict=True) if filled > typical / 2]
    if len(body) > 1:
        return body
    # One row outweighs all the others: it is a header over sparse rows, or a long title.
    others = [row for row in rows if row.line > body[0].line]
    return body + others


def _first_sampled_row(body: Sequence[Row]) -> int:
    """Choose where to start sampling column types, so that header rows cannot outvote a short table's data."""
    first = max(min(1, len(body) - 1), len(body) // 3)
    if first < _MOST_QUESTION_ROWS:
        for position, row in enumerate(body[: _MOST_QUESTION_ROWS + 1]):
            if row.has_values:
                n_values = sum(map(is_value, row.cells[:_MOST_COLUMNS]))
                return max(first, position) if n_values > 1 else first
    return first


def _end_of_sure_rows(body: Sequence[Row], first: int) -> int:
    """Find where the rows that are surely data end: at an empty line, or before the rows that may be totals."""
    breaks = (
        position for position in range(first + 3, len(body)) if body[position].line > body[position - 1].next_line
    )
    return next(breaks, max(first + 1, len(body) - _MOST_TRAILING_TOTALS))
