"""The shape of a table: the width and the types that most of its rows agree in.

Titles, further header rows and notes are the rows around it that do not have that shape.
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

CellKind = Literal["gap", "number", "date", "word"]
_MOST_COLUMNS = 200
_SAMPLED_ROWS = 40
_FEWEST_ROWS_FOR_LEVELS = 8
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


class Row(NamedTuple):
    line: int  # where the row starts, from 1
    cells: list[str]
    n_lines: int = 1  # more where a quoted cell holds line ends

    @property
    def next_line(self) -> int:
        return self.line + self.n_lines

    @property
    def filled(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))

    @property
    def extent(self) -> int:
        """Its width without empty cells at the end."""
        return max((position for position, cell in enumerate(self.cells, 1) if cell.strip()), default=0)

    @property
    def has_values(self) -> bool:
        return any(map(is_value, self.cells[:_MOST_COLUMNS]))

    def cell(self, position: int) -> str:
        return self.cells[position].strip() if position < len(self.cells) else ""


def kind_of(cell: str) -> CellKind:
    text = cell.strip()
    if text in MISSING_AMONG_DATES:
        return "gap"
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
    """Whether a cell is a number or a date, which names seldom are."""
    return kind_of(cell) in ("number", "date")


class Agreement(NamedTuple):
    """How a row's cells fit their columns. Gaps and free text count for neither side."""

    native: int
    foreign: int


@dataclass(frozen=True)
class Shape:
    width: int
    filled: int  # how many cells a typical row fills
    n_rows: int  # that it was taken from
    kinds: dict[int, CellKind]  # of the columns that hold values
    labels: dict[int, Counter[str]]  # the words of each column, with their counts
    never_blank: frozenset[int]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Shape":
        """`rows` are a file's first rows that are not empty."""
        body = _body(rows)
        # Whatever stands above the data is at the start, and a short table may be little more than that.
        first_later = max(min(1, len(body) - 1), len(body) // 3)
        later = body[first_later:]
        step = 1 + len(later) // _SAMPLED_ROWS
        sample = later[::step]
        width = Counter(len(row.cells) for row in later).most_common(1)[0][0]
        kinds: dict[int, CellKind] = {}
        labels = {}
        never_blank = set()
        n_columns = min(max(len(row.cells) for row in sample), _MOST_COLUMNS)
        columns = islice(zip_longest(*(row.cells for row in body), fillvalue=""), n_columns)
        for position, column in enumerate(columns):
            cells = list(map(str.strip, column))
            seen = Counter(map(kind_of, cells[first_later::step]))
            kind: CellKind = "date" if seen["date"] > seen["number"] else "number"
            if seen["date"] + seen["number"] > seen["word"]:
                kinds[position] = kind
            labels[position] = Counter(cells)
            if all(cells[first_later:-3] or cells[first_later:]):
                never_blank.add(position)
        typical = sorted(row.filled for row in later)[len(later) // 2]
        return cls(width, typical, len(body), kinds, labels, frozenset(never_blank))

    def has_few_levels(self, position: int) -> bool:
        repeated = sum(count for label, count in self.labels[position].items() if count > 1 and label)
        return self.n_rows >= _FEWEST_ROWS_FOR_LEVELS and repeated >= 0.6 * self.n_rows

    def recurs(self, row: Row, position: int) -> bool:
        """Whether other rows have this cell in this column too."""
        return position in self.labels and self.labels[position][row.cell(position)] > 1

    def agreement(self, row: Row) -> Agreement:
        native = foreign = 0
        for position in self.labels:
            kind = kind_of(row.cell(position))
            if kind == "gap":
                continue
            if position in self.kinds:
                is_native = kind == self.kinds[position]
                native += is_native
                # A word that the column has elsewhere too is its placeholder.
                foreign += not is_native and not self.recurs(row, position)
            elif self.has_few_levels(position):
                native += self.recurs(row, position)
                foreign += not self.recurs(row, position)
        return Agreement(native, foreign)

    def holds(self, row: Row) -> bool:
        """Whether a row is surely one of the table's."""
        native, foreign = self.agreement(row)
        is_stub = len(row.cells) < self.width and row.filled <= self.filled / 2
        if is_stub:
            return False
        return native > foreign or (not self.kinds and not foreign and row.filled >= self.filled)


def _body(rows: Sequence[Row]) -> list[Row]:
    """The rows that are about as full as those which hold most of the cells. Titles and notes are emptier."""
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
    # A header over sparse rows, or a long title, outweighs them all.
    others = [row for row in rows if row.line > body[0].line]
    return body + others
