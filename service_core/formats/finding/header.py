"""Finding the header among a file's first rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from service_core.formats.values.cells import MISSING_AMONG_NUMBERS, Cells, sample_text
from service_core.formats.values.dates import looks_like_date
from service_core.formats.values.labels import fold_name
from service_core.formats.values.numbers import read_quantity
from service_core.problems import Problem

HEAD_ROWS = 200
_MOST_TITLE_ROWS = 50


class Row(NamedTuple):
    line: int  # where the row starts, from 1
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    def cell(self, position: int) -> str:
        return self.cells[position].strip() if position < len(self.cells) else ""


class Start(NamedTuple):
    """The table's first row, which is its header or else its first data."""

    row: Row
    is_header: bool


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a date, which headers seldom are."""
    quantity = read_quantity(cell)
    if quantity is None:
        return looks_like_date(cell)
    return not (quantity.attached and quantity.unit.isascii() and quantity.unit[:1].isupper())


def holds_values(column: Cells) -> bool:
    sample = sample_text(column, 12)
    return sum(map(is_value, sample)) > len(sample) / 2


def find_start(head: Sequence[Row], option: str | None, expected: Collection[str] = ()) -> Start:
    """`expected` holds the names that a fitted pipeline wants, which settle the matter for new rows."""
    rows = [row for row in head if row.filled]
    if not rows:
        raise Problem("empty_file", "The file is empty. Send a table with a header and at least one row.")
    if option and option != "none":
        for row in rows:
            if row.line == int(option):
                return Start(row, True)
        raise Problem("bad_header", f"Line {option} is empty or past the end of the file.", pointer="/query/header")
    if expected and not option:
        wanted = set(map(fold_name, expected))
        matches = [len(wanted.intersection(map(fold_name, row.cells))) for row in rows[:_MOST_TITLE_ROWS]]
        if max(matches) > len(wanted) / 2:
            return Start(_whole_header(rows, matches.index(max(matches))), True)
        if all(re.fullmatch("column_[0-9]+", name) for name in expected):
            option = "none"

    body = rows[len(rows) // 2 :][:40]
    valued = _value_columns(body)
    position = _after_titles(rows, body, valued)
    if option == "none":
        return Start(rows[position], False)
    if not _is_data(rows[position], rows[position + 1 :], valued):
        return Start(_whole_header(rows, position), True)
    # Data right under a line of words: that line is a header with too few names, not a title.
    above = rows[position - 1]
    if position and above.line == rows[position].line - 1 and not above.cell(0).startswith("#"):
        return Start(above, True)
    return Start(rows[position], False)


def _whole_header(rows: Sequence[Row], position: int) -> Row:
    """The header at this position, joined with the row above or below if its own names are blank or repeated."""
    names = [cell.strip() for cell in rows[position].cells]
    counts = Counter(names)
    unclear = [p for p, name in enumerate(names) if not name or counts[name] > 1]
    for top in (position - 1, position) if unclear else ():
        if top < 0 or top + 2 >= len(rows) or rows[top + 1].line > rows[top].line + 1:
            continue
        upper, lower, data = rows[top : top + 3]
        is_group_row = any(cell.strip() for cell in upper.cells[1:])
        over_values = [p for p in unclear if is_value(data.cell(p)) and (upper.cell(p) or lower.cell(p))]
        if is_group_row and over_values and (top < position or not any(map(is_value, lower.cells))):
            group = ""
            joined = []
            for p in range(max(len(upper.cells), len(lower.cells))):
                # A merged cell has its text in its first column alone.
                group = upper.cell(p) or (group if lower.cell(p) else "")
                joined.append(" ".join(dict.fromkeys(filter(None, (group, lower.cell(p))))))
            return Row(lower.line, joined)
    return rows[position]


def _value_columns(body: Sequence[Row]) -> list[int]:
    found = []
    for position in range(min(200, max(len(row.cells) for row in body))):
        cells = [cell for row in body if (cell := row.cell(position)) not in MISSING_AMONG_NUMBERS]
        if sum(map(is_value, cells)) > len(cells) / 2:
            found.append(position)
    return found


def _after_titles(rows: Sequence[Row], body: Sequence[Row], valued: list[int]) -> int:
    width = Counter(row.filled for row in body).most_common(1)[0][0]

    def names_the_values(row: Row) -> bool:
        return bool(valued) and all(row.cell(p) and not is_value(row.cell(p)) for p in valued)

    def is_title(row: Row, below: Row) -> bool:
        if row.cell(0).startswith("# ") and row.cells != below.cells and not names_the_values(row):
            return True
        if row.filled >= max(width, below.filled):
            return False
        if row.filled == 1 and not row.cell(0):
            return names_the_values(below) or width > 2
        if any(map(is_value, row.cells[:1])) and row.filled > 1:
            return False
        return row.filled == 1 or names_the_values(below) or (row.filled <= max(2, width // 2) and width > 3)

    position = 0
    while position < min(len(rows) - 1, _MOST_TITLE_ROWS) and is_title(rows[position], rows[position + 1]):
        position += 1
    # Lines of metadata can be as wide as the table; a blank line and a proper header then follow them.
    for later in range(position + 1, min(len(rows) - 1, position + 12)):
        is_apart = rows[later].line > rows[later - 1].line + 1
        is_wide = rows[later].filled >= max(row.filled for row in rows[:later])
        is_wider = rows[later].filled > max(row.filled for row in rows[:later])
        above_is_table = later - position > 1 and _is_data(rows[later - 1], body, valued) and not is_wider
        if is_apart and is_wide and names_the_values(rows[later]) and not above_is_table:
            return later
    return position


def _is_data(first: Row, others: Sequence[Row], valued: list[int]) -> bool:
    others = [row for row in others if row.cells != first.cells]
    labels = [p for p in range(len(first.cells)) if p not in valued and first.cell(p) and not is_value(first.cell(p))]
    recurs = [any(row.cell(p) == first.cell(p) for row in others) for p in labels[:200]]
    cells = [cell for p in valued if (cell := first.cell(p)) not in MISSING_AMONG_NUMBERS]
    if not cells:
        return len(labels) > 1 and sum(recurs) > len(recurs) / 2
    if not all(map(is_value, cells)):
        return False
    if any(recurs):
        return True
    if _are_numbered_names(cells, [row.cell(valued[-1]) for row in others]):
        return False
    # A word that never comes again, above a column of few labels, is that column's name.
    return not (len(others) >= 10 and any(len({row.cell(p) for row in others}) <= len(others) / 4 for p in labels))


def _are_numbered_names(cells: list[str], below: list[str]) -> bool:
    """Years, dates in a row, or the 0, 1, 2 that pandas writes for unnamed columns."""
    if len(cells) > 1 and all(map(looks_like_date, cells)):
        return not any(map(looks_like_date, below))
    if not all(re.fullmatch("[0-9]{1,4}", cell) for cell in cells):
        return False
    numbers = [int(cell) for cell in cells]
    if all(1900 <= number <= 2100 for number in numbers):
        is_ordered = all(a < b for a, b in pairwise(numbers)) or all(a > b for a, b in pairwise(numbers))
        return is_ordered and not all(re.fullmatch("(19|20)[0-9]{2}", cell) for cell in below)
    return len(numbers) > 1 and numbers == list(range(len(numbers)))
