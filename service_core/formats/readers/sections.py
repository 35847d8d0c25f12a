"""Finding other tables in the same file. Joining them, or skipping one as a title, would give a wrong table."""

from collections.abc import Iterator, Mapping, Sequence

from service_core.formats.readers.grid import Grid
from service_core.formats.readers.header import Start
from service_core.formats.readers.shape import Row, Shape, is_value, kind_of

_MOST_SEPARATORS_CHECKED = 60
_MOST_TITLE_ROWS = 3
_MOST_ROWS_ABOVE = 30


def headers_above(head: Sequence[Row], start: Start) -> Iterator[int]:
    """Yield the line numbers of the headers of whole tables above the one that was found."""
    top = start.header.line if start.header else start.first_line
    rows = [row for row in head if row.line < top and not row.is_comment]
    for names, first, second in zip(rows, rows[1:], rows[2:], strict=False):
        # Two columns may be a list of facts about the file, unless the first column holds values too.
        is_wide = names.filled >= max(2, min(3, start.width)) or (names.filled == 2 and is_value(first.cell(0)))
        is_full = min(first.filled, second.filled) > names.filled / 2
        kinds = ((kind_of(first.cell(column)), kind_of(second.cell(column))) for column in range(names.extent))
        if is_wide and is_full and not names.has_values and ("number", "number") in kinds:
            yield names.line


def headers_below(grid: Grid, start: Start, comments: Mapping[int, str]) -> Iterator[int]:
    """Yield the line numbers of the headers of further tables. Each follows a separator, and perhaps a title.

    `comments` holds the skipped comment lines that could be a table's title, by line number.
    """
    header = start.names
    section_start = 0
    for position in grid.rows_after_separators()[:_MOST_SEPARATORS_CHECKED].tolist():
        rows = grid.rows(position, min(position + _MOST_TITLE_ROWS + 3, len(grid)))
        n_titles = next((n for n, row in enumerate(rows) if row.filled > 1 and not row.is_comment), len(rows))
        if position <= section_start or len(rows) <= n_titles + 1:
            continue
        names, *below = rows[n_titles:]
        cells = [cell.strip() for cell in names.cells]
        if cells == header:
            # The same header again continues the table, unless it has a title of its own.
            is_new = n_titles > 0 or any(grid.lines[position - 1] < line < names.line for line in comments)
        elif names.has_values:
            is_new = False
        else:
            above = grid.rows(max(section_start, position - _MOST_ROWS_ABOVE), position)
            is_new = _starts_table(names, below, Shape.of(above) if len(above) > 1 else start.shape, header)
        if is_new:
            yield names.line
            header = cells
            section_start = position + n_titles


def _starts_table(names: Row, below: list[Row], above: Shape, header: list[str]) -> bool:
    """Whether `names` is a new table's header: it conflicts with the column types above, and has data below it."""
    good, bad = above.fit(names)
    # A legend explains the columns, one in each row.
    is_legend = below[0].cell(0) in filter(None, header)
    if good or not bad or is_legend or below[0].filled < 2:
        return False
    is_as_wide = names.filled >= above.filled and len(below) > 1 and below[1].filled > 1
    has_numbers = any(kind_of(cell) == "number" for cell in below[0].cells)
    return is_as_wide or has_numbers or all(row.has_values for row in below[:2])
