"""Finding the header among a file's first rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from service_core.documents.datasets import ReadOptions
from service_core.formats.readers.shape import Row, Shape, is_value, kind_of
from service_core.formats.values import units
from service_core.labels import fold_name
from service_core.problems import Problem

_HEAD_ROWS = 500
_HEAD_CELLS = 20_000
_MOST_HEADER_ROWS = 5
_YEAR = re.compile("(1[89]|20)[0-9]{2}年?")
_RULE = re.compile(r"[-–—=_:+ ]*")


class Start(NamedTuple):
    """Where the table begins."""

    header: Row | None
    first_line: int  # of the data
    shape: Shape
    further_header_lines: Sequence[int] = ()

    @property
    def width(self) -> int:
        return len(self.header.cells) if self.header else self.shape.width


def head_of(rows: Iterable[Row], options: ReadOptions) -> list[Row]:
    """Enough rows to find the table in."""
    named_line = max(_header_line(options) or 0, options.first_row or 0)
    head = []
    n_rows = n_cells = 0
    for row in rows:
        if row.line > (options.last_row or row.line) or n_rows >= _HEAD_ROWS or (n_cells > _HEAD_CELLS and n_rows > 50):
            break
        head.append(row)
        if row.line > named_line:
            n_rows += 1
            n_cells += len(row.cells)
    return head


def _header_line(options: ReadOptions) -> int | None:
    return int(options.header) if options.header and options.header != "none" else None


def find_start(head: Sequence[Row], options: ReadOptions, expected: Collection[str] = ()) -> Start:
    """`expected` holds the names that a fitted pipeline wants, which settle the matter for new rows."""
    rows = [row for row in head if row.filled]
    if not rows:
        raise Problem("empty_file", "The file is empty. Send a table with a header and at least one row.")
    if line := _header_line(options):
        start = _at_line(rows, line)
    elif options.header == "none" or (expected and all(re.fullmatch("column_[0-9]+", name) for name in expected)):
        shape = Shape.of(rows)
        start = _by_names(rows, shape, expected) or Start(None, rows[_first_full_row(rows, shape)].line, shape)
    else:
        start = _search(rows, options, expected)
    if options.first_row is None:
        return start
    if start.header and options.first_row <= start.header.line:
        detail = f"`first_row` must be below the header, which is line {start.header.line}."
        raise Problem("bad_header", detail, pointer="/query/first_row")
    below_header = range(start.header.line + 1, options.first_row) if start.header else ()
    return start._replace(first_line=options.first_row, further_header_lines=below_header)


def _at_line(rows: list[Row], line: int) -> Start:
    for position, row in enumerate(rows):
        if row.line == line:
            return Start(row, row.next_line, Shape.of(rows[position:]))
    raise Problem("bad_header", f"Line {line} is empty or past the end of the file.", pointer="/query/header")


def _search(rows: list[Row], options: ReadOptions, expected: Collection[str]) -> Start:
    shape = Shape.of(rows)
    if start := _by_names(rows, shape, expected):
        return start
    position = _names_above_data(rows, shape)
    if position is None:
        position = _first_full_row(rows, shape)
        if _is_data(rows[position], rows[position + 1 :], shape):
            above = rows[position - 1]
            # Data right under a line of words: that line is a header with too few names, not a title.
            if not position or above.next_line < rows[position].line or _is_comment(above) or above.has_values:
                return Start(None, rows[position].line, shape)
            position -= 1
    if not options.first_row:
        _refuse_table_above(rows, position)
    return _with_header(rows, position, shape)


def _by_names(rows: list[Row], shape: Shape, expected: Collection[str]) -> Start | None:
    wanted = set(map(fold_name, expected))
    for position, row in enumerate(rows if wanted else ()):
        if not row.has_values or position < 50:
            n_known = len(wanted.intersection(map(fold_name, row.cells)))
            if n_known > len(wanted) / 2:
                return _with_header(rows, position, shape)
    return None


def _is_comment(row: Row) -> bool:
    return row.cell(0) == "#" or row.cell(0).startswith(("# ", "##"))


def _first_full_row(rows: list[Row], shape: Shape) -> int:
    """The first row that is no title: it has the table's shape, or fills as many cells as the table's rows do."""
    for position, row in enumerate(rows[:-1]):
        is_full = row.filled >= min(shape.filled, rows[position + 1].filled) and row.filled > min(1, shape.filled - 1)
        is_index_header = not row.cell(0) and row.filled == shape.filled - 1
        is_comment = _is_comment(row) and len(row.cells) != shape.width
        if (is_full and row.filled > shape.filled / 2 and not is_comment) or is_index_header:
            return position
        if shape.holds(row) and row.filled > shape.filled / 2:
            return position
    return len(rows) - 1 if len(rows) > 1 and rows[-1].filled > max(row.filled for row in rows[:-1]) else 0


def _names_the_columns(row: Row, shape: Shape) -> bool:
    """Whether a row has a name over the columns of values. Years and the like can be names too."""
    # A table that was saved with its index has no name over the first column.
    valued = [position for position in shape.kinds if position or row.cell(0)]
    if not valued or row.filled <= shape.filled / 2 or _is_key_and_value(row):
        return False
    blank = [position for position in valued if not row.cell(position)]
    alike = [row.cell(position) for position in valued if kind_of(row.cell(position)) == shape.kinds[position]]
    if len(blank) > len(valued) / 4:
        return False
    if alike and _are_numbered_names(alike, shape):
        return shape.agreement(row).native <= len(alike)
    named = [position for position in valued if kind_of(row.cell(position)) not in ("gap", shape.kinds[position])]
    native, foreign = shape.agreement(row)
    return len(named) > len(alike) and (foreign > native or not native)


def _is_key_and_value(row: Row) -> bool:
    return row.filled == 2 and row.cell(0).endswith(":")


def _are_numbered_names(cells: list[str], shape: Shape) -> bool:
    """Years in order over other numbers, or the 0, 1, 2 that pandas writes for unnamed columns."""
    if not all(re.fullmatch("[0-9]{1,4}年?", cell) for cell in cells):
        return False
    numbers = [int(cell.removesuffix("年")) for cell in cells]
    first_year = 1900 if len(numbers) < 4 else 1700
    if not all(first_year <= number <= 2100 for number in numbers):
        return len(numbers) > 1 and numbers == list(range(len(numbers)))
    is_ordered = all(a < b for a, b in pairwise(numbers)) or all(a > b for a, b in pairwise(numbers))
    columns = [labels for labels in shape.labels.values() if cells[-1] in labels]
    holds_years = any(_share_of_years(labels) > 0.6 for labels in columns)
    return is_ordered and not holds_years


def _share_of_years(labels: Counter[str]) -> float:
    filled = labels.total() - labels[""]
    return sum(count for label, count in labels.items() if _YEAR.fullmatch(label)) / max(filled, 2)


def _names_above_data(rows: list[Row], shape: Shape) -> int | None:
    """The position of the header: the first row of names that the table's rows follow."""
    n_data_above = 0
    for position, row in enumerate(rows[:-1]):
        if _names_the_columns(row, shape):
            is_apart = position > 0 and row.line > rows[position - 1].next_line
            if n_data_above > 1 and not is_apart and shape.width > 2:
                return None  # an odd row among the data
            if not _is_title(rows[position : position + _MOST_HEADER_ROWS + 1], shape):
                return position
        elif shape.holds(row) and row.filled >= shape.filled:
            n_data_above += 1
            if n_data_above > (50 if shape.width <= 2 else 3):
                return None
    return None


def _is_title(block: list[Row], shape: Shape) -> bool:
    """Whether the first of these rows, though it could be the header, has a better one below it."""
    first, *below = block
    for row in below:
        if shape.holds(row) and not _names_the_columns(row, shape):
            return False
        if _names_the_columns(row, shape) and row.cells != first.cells and not _are_units(row, shape):
            is_apart = row.line > first.line + below.index(row) + 1
            is_misfit = first.extent != row.extent and abs(row.extent - shape.width) < abs(first.extent - shape.width)
            # Two cells may be a fact about the file, such as `Station,Hill top`. Names are terser.
            is_fact = first.filled == row.filled == 2 and _n_words(first) > _n_words(row)
            return is_apart or is_misfit or is_fact or _is_comment(first) or first.has_values
    return False


def _n_words(row: Row) -> int:
    return len(" ".join(row.cells).split())


def _is_data(first: Row, others: Sequence[Row], shape: Shape) -> bool:
    """For a first row that names no column of values: whether the file has no header."""
    native, foreign = shape.agreement(first)
    if any(kind_of(first.cell(position)) != "gap" for position in shape.kinds):
        is_value_row = all(
            kind_of(first.cell(position)) != "word" or shape.recurs(first, position) for position in shape.kinds
        )
        has_known_label = any(shape.recurs(first, p) for p in shape.labels if p not in shape.kinds and first.cell(p))
        # A word that never comes again, above a column of few labels, is that column's name.
        return is_value_row and native > 0 and (has_known_label or not foreign)
    labels = [position for position in shape.labels if first.cell(position)]
    copies = sum(row.cells == first.cells for row in others)
    recurring = [position for position in labels if shape.labels[position][first.cell(position)] > 1 + copies]
    return len(labels) > 1 and len(recurring) > len(labels) / 2


def _refuse_table_above(rows: list[Row], position: int) -> None:
    """Titles are skipped, but a whole table is not."""
    header = rows[position]
    for names, first, second in zip(rows[:position], rows[1:position], rows[2:position], strict=False):
        # A narrow list of facts about the file is no table.
        is_wide = names.filled >= max(2, min(3, header.filled))
        has_numbers = any(
            kind_of(first.cell(column)) == kind_of(second.cell(column)) == "number" for column in range(names.extent)
        )
        if is_wide and has_numbers and not names.has_values and min(first.filled, second.filled) > names.filled / 2:
            raise several_tables(names.line, rows[position - 1].line, header.line)


def several_tables(first_header: int | None, first_end: int, second_header: int) -> Problem:
    first = f"`header={first_header}&last_row={first_end}`" if first_header else f"`last_row={first_end}`"
    detail = (
        f"Another table seems to start on line {second_header}. Send {first} for the first table, "
        f"or `header={second_header}` for the second."
    )
    return Problem("several_tables", detail)


def _with_header(rows: list[Row], position: int, shape: Shape) -> Start:
    header, position = _joined_header(rows, position, shape)
    further: list[int] = []
    for row in rows[position + 1 : position + _MOST_HEADER_ROWS]:
        if row is rows[-1] or not _describes_columns(row, header, shape, follows_another=bool(further)):
            break
        further.append(row.line)
    return Start(header, rows[position + len(further)].next_line, shape, further)


def _describes_columns(row: Row, header: Row, shape: Shape, *, follows_another: bool) -> bool:
    """Whether a row under the header holds units, questions, keys or a rule, and so nothing that the columns hold."""
    if all(_RULE.fullmatch(cell) for cell in row.cells):
        return row.filled > 1
    native, foreign = shape.agreement(row)
    if _are_units(row, shape):
        return True
    if native or foreign < 2 or shape.n_rows < 5:
        return False
    # `Peru, n.d., n.d.` is a row with a name, whose values are all unknown.
    words = {row.cell(position) for position in shape.kinds if kind_of(row.cell(position)) == "word"}
    is_named = any(row.cell(p) for p in shape.labels if p not in shape.kinds and not shape.has_few_levels(p))
    if not is_named:
        return True
    # So is `Ann, unknown, not measured`. It takes more such words, a question, or a column's name again.
    is_question = any(word.endswith("?") or word.count(" ") > 2 for word in words)
    is_echo = any(_echoes(row.cell(position), header.cell(position)) for position in shape.labels)
    return len(words) > 2 or (len(words) > 1 and (is_question or follows_another)) or is_echo


def _echoes(cell: str, name: str) -> bool:
    return len(name) > 1 and fold_name(name) in (fold_name(cell), *map(fold_name, re.split(r"[\W_]+", cell)))


def _are_units(row: Row, shape: Shape) -> bool:
    cells = [row.cell(position) for position in shape.kinds if kind_of(row.cell(position)) != "gap"]
    if not cells or any(map(is_value, cells)):
        # Widths, as in `5s 15s 20d 14n`, are over the labels too.
        return row.filled > 2 and all(re.fullmatch("[0-9]*[sdn]", cell.strip()) for cell in row.cells)
    looks = [cell[0] + cell[-1] in ("()", "[]") or (units.is_listed(cell) and len(cell) < 12) for cell in cells]
    return sum(looks) > len(looks) / 2 and not shape.agreement(row).native


def _joined_header(rows: Sequence[Row], position: int, shape: Shape) -> tuple[Row, int]:
    """The header, joined with the row above or below if its own names are blank or repeated; and its last position."""
    names = [cell.strip() for cell in rows[position].cells]
    counts = Counter(names)
    unclear = [column for column, name in enumerate(names) if not name or counts[name] > 1]
    for top in (position - 1, position) if unclear else ():
        if top < 0 or top + 2 >= len(rows) or rows[top + 1].line > rows[top].next_line:
            continue
        upper, lower, data = rows[top : top + 3]
        is_group_row = any(cell.strip() for cell in upper.cells[1:])
        is_told = any(is_value(data.cell(column)) and (upper.cell(column) or lower.cell(column)) for column in unclear)
        # Over labels, only its gap under a column that has none tells the second row from data.
        is_told |= 0 in shape.never_blank and not lower.cell(0) and all(map(lower.cell, unclear))
        if is_group_row and is_told and (top < position or _holds_only_names(lower, shape)):
            return lower._replace(cells=_joined_names(upper, lower)), top + 1
    return rows[position], position


def _holds_only_names(row: Row, shape: Shape) -> bool:
    """Words, or years over columns that hold none."""
    values = [position for position in shape.labels if is_value(row.cell(position))]
    return all(_YEAR.fullmatch(row.cell(p)) and _share_of_years(shape.labels[p]) <= 0.6 for p in values)


def _joined_names(upper: Row, lower: Row) -> list[str]:
    group = ""
    names = []
    for column in range(max(len(upper.cells), len(lower.cells))):
        # A merged cell has its text in its first column alone.
        group = upper.cell(column) or (group if lower.cell(column) else "")
        names.append(" ".join(dict.fromkeys(filter(None, (group, lower.cell(column))))))
    return names
