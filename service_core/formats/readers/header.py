"""Finding the header and the first data row among the first rows of a text file or a sheet, called its "head".

`find_start` uses the line that the user named, or else the row with a fitted pipeline's input names, or else a guess.
The guess compares rows with the table's `Shape`: the width and the column types that most rows share. A header is
typically a row that has words above the columns of "values", meaning numbers and dates.

The shape names columns by position: `kinds` has the number and date columns, and `counts` has each column's cell
frequencies. A cell `recurs` if another row has it in the same column. `fit` counts a row's cells that have their
column's type or one of its recurring labels, and those that conflict. A row `matches` if more fit than conflict, and
`is_sparse` if it fills at most half as many cells as a typical row.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from service_core.documents.datasets import ReadOptions
from service_core.formats.readers.edges import count_leading_notes, is_row_of_units
from service_core.formats.readers.shape import Row, Shape, is_value, kind_of
from service_core.labels import fold_name
from service_core.problems import Problem

# The head ends at this many rows or cells, but even a very wide table gives _MIN_HEAD_ROWS.
_HEAD_ROWS = 500
_HEAD_CELLS = 20_000
_MIN_HEAD_ROWS = 50
_MAX_PREAMBLE_ROWS = 50  # how many rows with values, such as facts about the file, may stand above a header
_ENOUGH_NAMED_SHARE = 0.85  # a real header may leave a few names blank, or repeat them
_YEAR = re.compile("(1[89]|20)[0-9]{2}年?")


class TableStart(NamedTuple):
    """Where the table begins."""

    header: Row | None  # None if the file has no header
    first_line: int  # the line number at which the data begins
    shape: Shape
    lines_under_header: Sequence[int] = ()  # skipped lines between the header and the data

    @property
    def width(self) -> int:
        return len(self.header.cells) if self.header else self.shape.width

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.header.cells] if self.header else []


def head_of(rows: Iterable[Row], options: ReadOptions) -> list[Row]:
    """Take enough non-empty rows from the start of a file to find its table."""
    named_line = max(_header_line(options) or 0, options.first_row or 0)
    head = []
    n_rows = n_cells = 0
    for row in rows:
        is_past_last_row = row.line > (options.last_row or row.line)
        has_enough = n_rows >= _HEAD_ROWS or (n_cells > _HEAD_CELLS and n_rows > _MIN_HEAD_ROWS)
        if is_past_last_row or has_enough:
            break
        if row.n_filled:
            head.append(row)
        if row.line > named_line:  # the limits count from the last line that an option names
            n_rows += 1
            n_cells += len(row.cells)
    return head


def _header_line(options: ReadOptions) -> int | None:
    """Return the line number that the `header` option names, or None if it is unset or `none`."""
    return int(options.header) if options.header and options.header != "none" else None


def find_start(head: list[Row], options: ReadOptions, expected: Collection[str] = ()) -> TableStart:
    """Find the header and the first row of data. For new rows, the pipeline's `expected` names identify the header."""
    if not head:
        raise Problem("empty_file", "The file is empty. Send a table with a header and at least one row.")
    line = _header_line(options)
    start = _start_at_line(head, line) if line else _search_for_start(head, options, expected)
    if options.first_row is None:
        return start
    if start.header and options.first_row <= start.header.line:
        detail = f"`first_row` must be below the header, which is line {start.header.line}."
        raise Problem("bad_header", detail, pointer="/query/first_row")
    under_header = range(start.header.next_line, options.first_row) if start.header else ()
    return start._replace(first_line=options.first_row, lines_under_header=under_header)


def _start_at_line(rows: list[Row], line: int) -> TableStart:
    for position, row in enumerate(rows):
        if row.line == line:
            return _start_under(row, rows[position + 1 :], Shape.of(rows[position:]))
    raise Problem("bad_header", f"Line {line} is empty or past the end of the file.", pointer="/query/header")


def _start_under(header: Row, rows: list[Row], shape: Shape) -> TableStart:
    """Start the data after any rows that only describe the header's columns."""
    notes = rows[: count_leading_notes(rows, header, shape)]
    last = notes[-1] if notes else header
    return TableStart(header, first_line=last.next_line, shape=shape, lines_under_header=[row.line for row in notes])


def _search_for_start(rows: list[Row], options: ReadOptions, expected: Collection[str]) -> TableStart:
    """Find the header by the expected names, or else by its looks. Without one, start at the first full row."""
    shape = Shape.of(rows)
    position = find_expected_names(rows, expected)
    was_trained_without_header = bool(expected) and all(re.fullmatch("column_[0-9]+", name) for name in expected)
    if position is None and options.header != "none" and not was_trained_without_header:
        position = _guess_header(rows, shape)
    if position is None:
        return TableStart(header=None, first_line=rows[_first_full_row(rows, shape)].line, shape=shape)
    header, position = _joined_header(rows, position, shape)
    return _start_under(header, rows[position + 1 :], shape)


def find_expected_names(rows: list[Row], expected: Collection[str]) -> int | None:
    """Return the position of the first row that holds most of the expected column names, or None if no row does."""
    expected_names = set(map(fold_name, expected))
    for position, row in enumerate(rows if expected_names else ()):
        if position < _MAX_PREAMBLE_ROWS or not row.has_values:
            n_known = len(expected_names.intersection(map(fold_name, row.cells)))
            if n_known > len(expected_names) / 2:
                return position
    return None


def _guess_header(rows: list[Row], shape: Shape) -> int | None:
    """Return the header's position, or None if the file starts with data."""
    if candidates := _header_candidates(rows, shape):
        return _best_header(rows, candidates, shape)
    position = _first_full_row(rows, shape)
    if not _is_data(rows[position], rows[position + 1 :], shape):
        return position
    # A line of words directly above the data is a header with too few names, rather than a title.
    above = rows[position - 1]
    is_adjacent = position > 0 and above.next_line == rows[position].line
    return position - 1 if is_adjacent and not above.is_comment and not above.has_values else None


def _first_full_row(rows: list[Row], shape: Shape) -> int:
    """Find the first row that is not a title: it has the table's shape, or fills as many cells as the table's rows."""
    for position, row in enumerate(rows[:-1]):
        # A title has a single cell, so a full row needs two, unless the typical row has only one.
        is_full = row.n_filled >= min(shape.typical_n_filled, rows[position + 1].n_filled) and row.n_filled > min(
            1, shape.typical_n_filled - 1
        )
        is_comment = row.is_comment and len(row.cells) != shape.width
        # A table that was saved with its index has no name over the first column.
        is_index_header = not row.cell(0) and row.n_filled == shape.typical_n_filled - 1
        if is_index_header or (not shape.is_sparse(row) and ((is_full and not is_comment) or shape.matches(row))):
            return position
    is_last_fullest = len(rows) > 1 and rows[-1].n_filled > max(row.n_filled for row in rows[:-1])
    return len(rows) - 1 if is_last_fullest else 0


def _header_candidates(rows: list[Row], shape: Shape) -> list[int]:
    """Return the positions of the rows above the data that have names over the number and date columns."""
    candidates: list[int] = []
    n_data_rows = 0
    # In two columns, a list of facts about the file looks just like data, so many such rows are allowed above.
    is_narrow = shape.width <= 2
    for position, row in enumerate(rows[:-1]):
        if _names_the_columns(row, shape):
            is_apart = position > 0 and row.line > rows[position - 1].next_line
            if not candidates and n_data_rows > 1 and not is_apart and not is_narrow:
                break  # an odd row among the data
            candidates.append(position)
        elif shape.matches(row):
            n_data_rows += row.n_filled >= shape.typical_n_filled
            if candidates or n_data_rows > (_MAX_PREAMBLE_ROWS if is_narrow else 3):
                break
    return candidates


def _best_header(rows: list[Row], candidates: list[int], shape: Shape) -> int:
    """Choose the candidate that is most like a header, or the highest on a tie.

    The rows above it are then titles, and the candidates below it describe the columns.
    """

    def rank(position: int) -> tuple[float, ...]:
        """Return the criteria in order of importance, each higher for a likelier header."""
        row = rows[position]
        # An empty line usually ends the titles, so a candidate below one beats any candidate above it.
        n_empty_lines_above = row.line - sum(above.n_lines for above in rows[:position])
        # The first column is left out because a table that was saved with its index has no name there.
        names = {row.cell(column) for column in range(1, shape.width)} - {""}
        named_share = min(len(names) / max(1, shape.width - 1), _ENOUGH_NAMED_SHARE)
        # Two cells may be a fact about the file, such as `Station,Hill top`. Names are shorter.
        n_words = len(" ".join(row.cells).split()) if row.n_filled == 2 else 0
        width_mismatch = abs(row.extent - shape.width)
        return n_empty_lines_above, not row.is_comment, not row.has_values, -width_mismatch, named_share, -n_words

    first, *later = candidates
    alternatives = [position for position in later if not is_row_of_units(rows[position], shape)]
    return max([first, *alternatives], key=rank) if alternatives else first


def _names_the_columns(row: Row, shape: Shape) -> bool:
    """Whether a row has names over the number and date columns. A run of years counts as names."""
    # A table that was saved with its index has no name over the first column.
    value_columns = [position for position in shape.kinds if position or row.cell(0)]
    is_key_and_value = row.n_filled == 2 and row.cell(0).endswith(":")
    if not value_columns or shape.is_sparse(row) or is_key_and_value:
        return False
    blank_columns = [position for position in value_columns if not row.cell(position)]
    cells_like_data = [
        row.cell(position) for position in value_columns if kind_of(row.cell(position)) == shape.kinds[position]
    ]
    if len(blank_columns) > len(value_columns) / 4:
        return False
    n_fitting, n_conflicting = shape.fit(row)
    if cells_like_data and _are_numbered_names(cells_like_data, shape):
        return n_fitting <= len(cells_like_data)  # nothing but the numbered names may look like data
    named_columns = [
        position for position in value_columns if kind_of(row.cell(position)) not in ("missing", shape.kinds[position])
    ]
    return len(named_columns) > len(cells_like_data) and (n_conflicting > n_fitting or not n_fitting)


def _are_numbered_names(cells: list[str], shape: Shape) -> bool:
    """Whether cells are years in order above other numbers, or the 0, 1, 2 that pandas writes for unnamed columns."""
    if not all(re.fullmatch("[0-9]{1,4}年?", cell) for cell in cells):
        return False
    numbers = [int(cell.removesuffix("年")) for cell in cells]
    first_year = 1900 if len(numbers) < 4 else 1700
    if not all(first_year <= number <= 2100 for number in numbers):
        return len(numbers) > 1 and numbers == list(range(len(numbers)))
    is_ordered = all(a < b for a, b in pairwise(numbers)) or all(a > b for a, b in pairwise(numbers))
    return is_ordered and not any(_holds_years(counts) for counts in shape.counts.values() if cells[-1] in counts)


def _holds_years(counts: Counter[str]) -> bool:
    """Whether a column is mostly years, given how often each of its cells occurs."""
    n_filled = counts.total() - counts[""]
    return sum(count for cell, count in counts.items() if _YEAR.fullmatch(cell)) > 0.6 * max(n_filled, 2)


def _is_data(first: Row, others: Sequence[Row], shape: Shape) -> bool:
    """Whether a first row that names no number or date column is data, so that the file has no header."""
    if any(kind_of(first.cell(position)) != "missing" for position in shape.kinds):
        n_fitting, n_conflicting = shape.fit(first)
        has_only_values = all(kind_of(first.cell(p)) != "word" or shape.recurs(first, p) for p in shape.kinds)
        has_known_label = any(shape.recurs(first, p) for p in shape.counts if p not in shape.kinds and first.cell(p))
        # A word that never recurs, above a low-cardinality column, is that column's name.
        return has_only_values and n_fitting > 0 and (has_known_label or not n_conflicting)
    # With only labels to go by, the row is data if most of its cells recur below, other than in copies of the row.
    filled = [position for position in shape.counts if first.cell(position)]
    n_copies = sum(row.cells == first.cells for row in others)
    recurring = [position for position in filled if shape.counts[position][first.cell(position)] > 1 + n_copies]
    return len(filled) > 1 and len(recurring) > len(filled) / 2


def _joined_header(rows: Sequence[Row], position: int, shape: Shape) -> tuple[Row, int]:
    """Join the header with the row above or below it, if its own names are blank or repeated.

    Returns the header, and the position of its last row.
    """
    names = [cell.strip() for cell in rows[position].cells]
    counts = Counter(names)
    unclear_columns = [column for column, name in enumerate(names) if not name or counts[name] > 1]
    if not unclear_columns:
        return rows[position], position
    # Try the header as the lower of two adjacent rows, and then as the upper.
    for top in (position - 1, position):
        if top < 0 or top + 2 >= len(rows) or rows[top + 1].line > rows[top].next_line:
            continue
        upper, lower, data = rows[top : top + 3]
        has_group_names = any(cell.strip() for cell in upper.cells[1:])
        is_above_values = any(is_value(data.cell(at)) and (upper.cell(at) or lower.cell(at)) for at in unclear_columns)
        # Above labels, the second row differs from data only by a blank in a first column that has no other blanks.
        is_above_labels = 0 in shape.never_blank and not lower.cell(0) and all(map(lower.cell, unclear_columns))
        if (
            has_group_names
            and (is_above_values or is_above_labels)
            and (top < position or _holds_only_names(lower, shape))
        ):
            return lower._replace(cells=_joined_names(upper, lower)), top + 1
    return rows[position], position


def _holds_only_names(row: Row, shape: Shape) -> bool:
    """Whether a row has only words, and years above columns that do not hold years."""
    values = [position for position in shape.counts if is_value(row.cell(position))]
    return all(_YEAR.fullmatch(row.cell(position)) and not _holds_years(shape.counts[position]) for position in values)


def _joined_names(upper: Row, lower: Row) -> list[str]:
    """Prefix each name in the lower row with its group's name from the upper row, as in `Sales 2024`."""
    group = ""
    names = []
    for column in range(max(len(upper.cells), len(lower.cells))):
        # A merged cell has its text in its first column only.
        group = upper.cell(column) or (group if lower.cell(column) else "")
        names.append(" ".join(dict.fromkeys(filter(None, (group, lower.cell(column))))))
    return names
