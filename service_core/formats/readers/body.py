"""From the cells under a header to a table: naming its columns, and skipping the rows that are not data."""

from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.formats.readers.footer import skip_footer
from service_core.formats.readers.grid import EMPTY, Grid
from service_core.formats.readers.header import Start, several_tables
from service_core.formats.readers.names import check_density, column_names
from service_core.formats.readers.shape import Row, Shape, kind_of
from service_core.formats.values.cells import rows_equal
from service_core.problems import Problem, counted, listed, notice, quoted

_MOST_BLANK_LINES_CHECKED = 30
_MOST_TITLE_ROWS = 3
_MOST_ROWS_ABOVE = 30


def table_from_grid(
    grid: Grid, start: Start, options: ReadOptions, report: ReadReport, *, is_new_rows: bool
) -> tuple[RawTable, list[int]]:
    """The table, and each of its columns' position in the grid."""
    header = [cell.strip() for cell in start.header.cells] if start.header else []
    notices = _skip_other_rows(grid, start, header, options)
    if not len(grid):
        raise Problem("no_rows", "The file has a header but no rows. If that line is data, send `header=none`.")
    check_density(len(grid), max(len(header), len(grid.columns)), int(grid.lengths.sum()))
    if header:
        notices += _check_lengths(grid, header)
    elif not options.header:
        message = (
            f"Line {start.first_line} looks like data, so the columns were named column_1, column_2... "
            f"If it is the header, send `header={start.first_line}`."
        )
        notices.append(notice("no_header", message))

    blank = pa.chunked_array([pa.nulls(len(grid), pa.string())])
    columns = grid.columns + [blank] * (len(header) - len(grid.columns))
    pairs = enumerate(zip_longest(header, columns, fillvalue=""))
    kept = [position for position, (name, column) in pairs if name or not rows_equal(column, "").all()]
    if header:
        names, renamed = column_names([header[position] for position in kept])
    else:
        names, renamed = column_names([f"column_{number}" for number in range(1, len(kept) + 1)])

    skipped = _skipped_lines(grid, start)
    total = sum(map(len, skipped.values()))
    report = report.model_copy(update={"header": start.header.line if start.header else "none", "skipped_rows": total})
    cells = {name: columns[position] for name, position in zip(names, kept, strict=True)}
    # Callers match answers to new rows by position, which a skipped row upsets.
    shifts_answers = is_new_rows and bool(grid.skipped)
    return RawTable(dict(cells), len(grid), report, notices + renamed + _skipped_notices(skipped, shifts_answers)), kept


def _skipped_lines(grid: Grid, start: Start) -> dict[str, list[int]]:
    top = start.header.line if start.header else start.first_line
    above = {"above the table": list(range(1, top)), "further header rows": list(start.further_header_lines)}
    return {reason: lines for reason, lines in (above | grid.skipped).items() if lines}


def _skipped_notices(skipped: dict[str, list[int]], shifts_answers: bool) -> list[Notice]:
    if not skipped:
        return []
    total = counted(sum(map(len, skipped.values())), "line")
    reasons = "; ".join(f"{reason}: {listed(lines)}" for reason, lines in skipped.items())
    sentences = [f"Skipped {total} ({reasons})."]
    if shifts_answers:
        sentences.append("The answer has no rows for them.")
    if skipped.keys() - {EMPTY}:
        sentences.append("`header`, `first_row`, `last_row` and `keep_footer` override this.")
    if shifts_answers and EMPTY in skipped:
        sentences.append("To send a row of nothing but gaps, write N/A in one of its cells.")
    return [notice("rows_skipped", " ".join(sentences), (), "warning" if shifts_answers else "info")]


def _skip_other_rows(grid: Grid, start: Start, header: list[str], options: ReadOptions) -> list[Notice]:
    if len(grid.columns) == 1 and len(header) <= 1:
        # In a single column, an empty line between values is how spreadsheets save a missing one.
        return []
    grid.skip(grid.rows_equal_to([]), EMPTY)
    if not len(grid):
        return []
    if not options.last_row:
        _refuse_second_table(grid, start, header)
    if header:
        grid.skip(_repeated_headers(grid, header), "the header again")
    if (is_short := grid.lengths < start.width).any():
        is_marked = pc.match_substring_regex(grid.columns[0], "^#( |$|[^0-9])").fill_null(False).to_numpy()
        grid.skip(np.flatnonzero(is_short & is_marked), "comments")
        grid.skip(_rulers(grid, start.width), "rulers")
    return [] if options.keep_footer else skip_footer(grid, start.shape, ends_here=options.last_row is not None)


def _rulers(grid: Grid, width: int) -> list[int]:
    """Lines of dashes, as printed lists have between their parts."""
    leading = grid.columns[:2]
    has_dashes = np.any([pc.match_substring(cells, "-----").fill_null(False).to_numpy() for cells in leading], axis=0)
    candidates = np.flatnonzero(has_dashes & (grid.lengths < width)).tolist()
    return [row for row in candidates if not "".join(grid.rows(row, row + 1)[0].cells).strip("- ")]


def _repeated_headers(grid: Grid, header: list[str]) -> list[int]:
    # Under names such as 1, 2, 3, a row with those values is data.
    has_words = any(kind_of(name) == "word" for name in header)
    return grid.rows_equal_to(header).tolist() if has_words else []


def _refuse_second_table(grid: Grid, start: Start, header: list[str]) -> None:
    """After a blank line and perhaps a title, a row of names with rows under it starts another table."""
    for position in grid.follows_blank_line()[:_MOST_BLANK_LINES_CHECKED].tolist():
        rows = grid.rows(position, min(position + _MOST_TITLE_ROWS + 3, len(grid)))
        n_titles = next((count for count, row in enumerate(rows) if row.filled > 1), len(rows))
        if not position or len(rows) <= n_titles + 1 or rows[n_titles].has_values:
            continue
        above = Shape.of(grid.rows(max(0, position - _MOST_ROWS_ABOVE), position)) if position > 1 else start.shape
        if _starts_table(rows[n_titles:], n_titles > 0, above, header):
            top = start.header.line if start.header else None
            raise several_tables(top, int(grid.lines[position - 1]), rows[n_titles].line)


def _starts_table(rows: list[Row], has_title: bool, above: Shape, header: list[str]) -> bool:
    names, *below = rows
    if [cell.strip() for cell in names.cells] == header:
        return has_title  # without one, it is the same table going on
    native, foreign = above.agreement(names)
    if native or not foreign or any(row.filled < 2 for row in below[:2]):
        return False
    # A legend explains the columns in words, one to a row.
    is_legend = names.cell(0) in header or below[0].cell(0) in header
    is_as_wide = names.filled >= above.filled and len(below) > 1
    return not is_legend and (all(row.has_values for row in below[:2]) or is_as_wide)


def _check_lengths(grid: Grid, header: list[str]) -> list[Notice]:
    named = max(position for position, name in enumerate(header, 1) if name)
    for position, column in enumerate(grid.columns[named:], named):
        # A column without a name is data if the header has a field for it. In a longer row, a cell has slipped.
        is_stray = ~rows_equal(column, "") & (grid.lengths > len(header))
        if is_stray.any() and (position >= len(header) or is_stray.mean() <= 0.5):
            row = int(is_stray.argmax())
            raise Problem(
                "ragged_row",
                f"Line {grid.lines[row]} has more fields than the header's {named}: {quoted(column[row].as_py())} "
                "has no column. Put quotes around cells that hold the delimiter, or set `delimiter` or `header`.",
            )
    is_short = grid.lengths < named
    if named == 1 or not is_short.any():
        return []
    message = (
        f"{counted(int(is_short.sum()), 'line')} had fewer fields than the header, and the last cells were taken "
        f"for missing (lines {listed(grid.lines[is_short].tolist())}). Check that the file is whole."
    )
    return [notice("short_rows", message)]
