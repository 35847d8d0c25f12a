"""Detecting further tables above or below the one that was found in a text file or a sheet.

Joining two tables, or skipping one as if it were a title, would silently give wrong data. So `layout` refuses such a
file, and uses the header lines found here to tell the user how to select each table. A "separator" is an empty line, a
comment or a horizontal rule, and a "value" is a number or a date.

A `Grid` holds the rows of the table that was found, and `grid.lines` their line numbers. A `Shape` describes a typical
data row: its number of filled cells, and what each column holds. A row's `extent` is its width up to its last filled
cell.
"""

from collections.abc import Iterator, Mapping, Sequence

from service_core.formats.readers.grid import Grid
from service_core.formats.readers.header import TableStart
from service_core.formats.readers.shape import Row, Shape, is_value, kind_of

_MAX_SEPARATORS_CHECKED = 60
_MAX_TITLE_ROWS = 3
_MAX_ROWS_ABOVE = 30  # from which the column types of the preceding table are inferred


def headers_above(head: Sequence[Row], start: TableStart) -> Iterator[int]:
    """Yield the line numbers of the headers of whole tables above the one that begins at `start`.

    `head` has the file's first rows. A header is a row of words over two rows that share a column of numbers.
    """
    top_line = start.header.line if start.header else start.first_line
    rows = [row for row in head if row.line < top_line and not row.is_comment]
    for candidate, first, second in zip(rows, rows[1:], rows[2:], strict=False):
        # Two columns may be a list of facts about the file, unless the first column holds values too.
        is_wide = candidate.n_filled >= max(2, min(3, start.width)) or (
            candidate.n_filled == 2 and is_value(first.cell(0))
        )
        is_full = min(first.n_filled, second.n_filled) > candidate.n_filled / 2
        kinds = ((kind_of(first.cell(column)), kind_of(second.cell(column))) for column in range(candidate.extent))
        if is_wide and is_full and not candidate.has_values and ("number", "number") in kinds:
            yield candidate.line


def headers_below(grid: Grid, start: TableStart, comments: Mapping[int, str]) -> Iterator[int]:
    """Yield the line numbers of the headers of further tables. Each follows a separator, and perhaps a title.

    `comments` holds the skipped comment lines that could be a table's title, by line number.
    """
    header = start.names
    section_start = 0  # the position at which the latest table starts
    for position in grid.rows_after_separators()[:_MAX_SEPARATORS_CHECKED].tolist():
        # Take enough rows for the titles, a header and two rows of data.
        rows = grid.rows(position, min(position + _MAX_TITLE_ROWS + 3, len(grid)))
        n_titles = next((n for n, row in enumerate(rows) if row.n_filled > 1 and not row.is_comment), len(rows))
        # Skip a separator that lies among the latest table's titles, or that has no room for a header and a row.
        if position <= section_start or len(rows) <= n_titles + 1:
            continue
        candidate, *below = rows[n_titles:]
        cells = [cell.strip() for cell in candidate.cells]
        if cells == header:
            # The same header again continues the table, unless it has a title of its own.
            is_new_table = n_titles > 0 or any(grid.lines[position - 1] < line < candidate.line for line in comments)
        elif candidate.has_values:
            is_new_table = False
        else:
            above = grid.rows(max(section_start, position - _MAX_ROWS_ABOVE), position)
            is_new_table = _starts_table(candidate, below, Shape.of(above) if len(above) > 1 else start.shape, header)
        if is_new_table:
            yield candidate.line
            header = cells
            section_start = position + n_titles


def _starts_table(candidate: Row, below: list[Row], shape_above: Shape, header: list[str]) -> bool:
    """Whether a row is a new table's header: it conflicts with the column types above, and has data below it."""
    # The numbers of its cells that agree and that conflict with their columns, as a word does among numbers.
    n_fitting, n_conflicting = shape_above.fit(candidate)
    # A legend explains the columns, one in each row.
    is_legend = below[0].cell(0) in filter(None, header)
    if n_fitting or not n_conflicting or is_legend or below[0].n_filled < 2:
        return False
    is_as_wide = candidate.n_filled >= shape_above.typical_n_filled and len(below) > 1 and below[1].n_filled > 1
    has_numbers = any(kind_of(cell) == "number" for cell in below[0].cells)
    return is_as_wide or has_numbers or all(row.has_values for row in below[:2])
