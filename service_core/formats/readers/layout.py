"""Finding the table among the rows of a text file or a sheet, and reporting which lines were skipped.

`find_table` runs the stages in order. It finds the header in the file's first rows (the "head"), which gives a
`TableStart`, and loads the text cells under it as a `Grid`. It refuses a file with several tables, drops empty lines,
comments, notes and totals, and names the columns. The module `long_text`, which reads a long file in blocks, calls the
same stages. `start.shape` describes a typical data row, against which notes and totals are recognised.

A grid has each row's line number in `lines`, and its number of fields in `lengths`. `grid.skip` removes rows in place,
and records their lines by reason in `grid.skipped`. `options` are the user's overrides of what is otherwise detected.

"New rows" are rows sent to a fitted pipeline, whose input names come as `expected`. Fewer of them are dropped, because
callers match the output to the input by position.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.formats.readers import edges, sections
from service_core.formats.readers.grid import COMMENTS, EMPTY, RULES, Grid
from service_core.formats.readers.header import TableStart, find_start, head_of
from service_core.formats.readers.names import check_density, check_width, column_names, field_name
from service_core.formats.readers.shape import Row, kind_of
from service_core.formats.readers.totals import skip_totals
from service_core.formats.values.cells import rows_equal
from service_core.problems import Problem, counted, listed, notice, quoted
from service_core.row_warnings import AffectedRows, RowWarning, as_notices
from service_core.table import Array

_MAX_ROW_NUMBER_JUMPS = 1_000  # the jumps are stored with the dataset and sent with every listing
_MAX_TABLES_LISTED = 12
_MAX_COMMENTS_COMPARED = 500
# Reasons to skip a line, as the `rows_skipped` warning words them.
_ABOVE_TABLE = "above the table"
_UNDER_HEADER = "under the header"


class RowSource(NamedTuple):
    """A format's access to its rows: one by one to find the header, and in bulk to load the data."""

    rows: Callable[[], Iterable[Row]]  # lazily, from line 1
    grid: Callable[[TableStart, int | None], Grid]  # from the start's first line to a last line, or to the end
    counts_line_breaks: bool  # whether a line break inside a cell starts a new line number, as in text files


class FoundTable(NamedTuple):
    """A raw table, with where its rows and columns are in the file."""

    table: RawTable
    lines: Array  # each row's line number in the source
    positions: list[int]  # each column's position in the source


def find_table(source: RowSource, options: ReadOptions, report: ReadReport, expected: Collection[str]) -> FoundTable:
    """Find the one table in `source`. `expected` holds a pipeline's input names if these are new rows."""
    head = head_of(source.rows(), options)
    start = find_start(head, options, expected)
    check_width(start.width)
    grid = source.grid(start, options.last_row)
    notices = []
    # In a single column, an empty line between values is how spreadsheets save a missing value.
    if len(grid.columns) > 1 or len(start.names) > 1:
        comments = skip_separators(grid, start)
        _refuse_several_tables(source, options, head, start, grid, comments, is_new_rows=bool(expected))
        notices = _skip_non_data_rows(grid, start, options, is_new_rows=bool(expected))
    if not len(grid):
        raise no_rows()
    width = max(len(start.names), len(grid.columns))
    check_density(len(grid), width, int(grid.lengths.sum()))  # refuses very short rows under a very wide header
    notices += as_notices(check_lengths(grid, start)) + no_header_notices(start, options)

    position_by_name, rename_notices = name_columns(start, width, filled_nameless_columns(grid, start), expected)
    skipped = lines_above_data(start) | skipped_lines(grid)
    notices += rename_notices + skipped_notices(skipped, shifts_answers=bool(expected and grid.skipped))
    n_skipped = sum(lines.n_rows for lines in skipped.values())
    header_line = start.header.line if start.header else "none"
    numbers = _row_numbers(head, start, grid)
    report = report.model_copy(update={"header": header_line, "skipped_rows": n_skipped, "row_numbers": numbers})
    if not start.header:
        report = report.model_copy(update={"n_fields": width})
    cells = {name: grid.column(position) for name, position in position_by_name.items()}
    table = RawTable(dict(cells), len(grid), report, notices)
    return FoundTable(table, lines=grid.lines, positions=list(position_by_name.values()))


def _row_numbers(head: list[Row], start: TableStart, grid: Grid) -> list[list[int]] | None:
    """Return the row numbers that a spreadsheet would show, as [position in the table, row number] pairs.

    There is a pair for the first row and for each row after skipped lines, or None if that would be too many. Unlike
    line numbers, row numbers ignore line breaks inside cells.
    """
    first_number = start.first_line - sum(row.n_lines - 1 for row in head if row.line < start.first_line)
    skipped = np.sort(np.array([line for lines in grid.skipped.values() for line in lines], dtype=np.int64))
    jumps = np.union1d([0], grid.lines.searchsorted(skipped))
    jumps = jumps[jumps < len(grid)]
    if len(jumps) > _MAX_ROW_NUMBER_JUMPS:
        return None
    numbers = first_number + jumps + skipped.searchsorted(grid.lines[jumps])
    return [list(pair) for pair in zip(jumps.tolist(), numbers.tolist(), strict=True)]


def no_rows() -> Problem:
    return Problem("no_rows", "The file has a header but no rows. If that line is data, send `header=none`.")


def no_header_notices(start: TableStart, options: ReadOptions) -> list[Notice]:
    """Warn if no header was found, unless the user said that there is none."""
    message = (
        f"Line {start.first_line} looks like data, so the columns were named column_1, column_2... "
        f"If it is the header, send `header={start.first_line}`."
    )
    return [] if start.header or options.header else [notice("no_header", message)]


def filled_nameless_columns(grid: Grid, start: TableStart) -> set[int]:
    """Return the positions of the columns that have no name in the header, but do have a value."""
    pairs = enumerate(zip(chain(start.names, repeat("")), grid.columns, strict=False))
    return {position for position, (name, column) in pairs if not name and not rows_equal(column, "").all()}


def name_columns(
    start: TableStart, width: int, filled: Collection[int], expected: Collection[str]
) -> tuple[dict[str, int], list[Notice]]:
    """Return each column's position by its final name, and the warnings about repeated names.

    `filled` has the positions of the nameless columns that hold a value. The other nameless columns are left out.
    """
    header = _with_expected_unnamed(start.names, filled, expected)
    positions = [
        position for position in range(width) if position in filled or (position < len(header) and header[position])
    ]
    names, notices = column_names([_name_at(header, position) for position in positions])
    return dict(zip(names, positions, strict=True)), notices


def _name_at(header: list[str], position: int) -> str:
    """Return the header's name at `position`, or the field's number if the file has no header.

    Empty fields count too, so that the names do not shift in a file in which a column happens to be empty.
    """
    if not header:
        return field_name(position + 1)
    return header[position] if position < len(header) else ""


def _with_expected_unnamed(header: list[str], filled: Collection[int], expected: Collection[str]) -> list[str]:
    """Give the nameless columns of new rows the names that they had in training, such as `unnamed_4`.

    The number in such a name is a position, which shifts when the target column is left out, so the columns are matched
    by their order. The header is returned unchanged if their counts differ.
    """
    training_names = [name for name in expected if re.fullmatch("unnamed_[0-9]+", name) and name not in header]
    training_names.sort(key=lambda name: int(name.removeprefix("unnamed_")))
    # A nameless first column is a saved index, unless training used it too.
    first = 0 if "unnamed_1" in training_names else 1
    nameless = (
        [position for position, name in enumerate(header) if not name and position >= first] if training_names else []
    )
    empty = [position for position in nameless if position not in filled]
    while len(nameless) > len(training_names) and empty:
        nameless.remove(empty.pop())
    if len(nameless) != len(training_names):
        return header
    name_by_position = dict(zip(nameless, training_names, strict=True))
    return [name_by_position.get(position, name) for position, name in enumerate(header)]


def skip_separators(grid: Grid, start: TableStart) -> dict[int, str]:
    """Skip empty lines, horizontal rules and comments. Returns the text of the comments, by line number."""
    grid.skip(grid.rows_equal_to([]), EMPTY)  # `[]` matches the rows whose cells are all empty
    if not len(grid):
        return {}
    grid.skip(_horizontal_rules(grid), RULES)
    positions = _comment_positions(grid, start)
    comments = {row.line: row.cell(0) for row in map(grid.row, positions[:_MAX_COMMENTS_COMPARED].tolist())}
    grid.skip(positions, COMMENTS)
    return comments


def _comment_positions(grid: Grid, start: TableStart) -> Array:
    """Find the comments: lines that start with # and have too few fields, or that a spreadsheet padded with blanks."""
    is_short = grid.lengths < start.width
    is_comment = is_short & grid.matches(0, "^#( |$|[^0-9])") if is_short.any() else is_short
    # Padded comments are sought only among numbers or dates. Among labels, `# of users` may be a row without values.
    starts_with_number_or_date = 0 in start.shape.kinds  # its keys are the positions of number and date columns
    if starts_with_number_or_date and len(grid.columns) > 1 and (lacks_second_cell := _is_empty(grid.columns[1])).any():
        for position in np.flatnonzero(lacks_second_cell & grid.matches(0, "^# ")).tolist():
            is_comment[position] |= grid.row(position).n_filled == 1
    return np.flatnonzero(is_comment)


def _is_empty(cells: pa.ChunkedArray) -> Array:
    mask: Array = pc.binary_length(cells).fill_null(0).to_numpy() == 0
    return mask


def _horizontal_rules(grid: Grid) -> list[int]:
    """Return the positions of the lines of dashes or underscores, such as printed reports have between sections."""
    # Only rows with an empty first or second cell are searched, which spares a regular file a pass over its text.
    leading = grid.columns[:2]
    has_empty_cell = np.any(list(map(_is_empty, leading)), axis=0)
    candidates = np.flatnonzero(has_empty_cell)
    has_run = np.zeros(len(candidates), dtype=bool)
    for cells in leading if len(candidates) else ():
        has_run |= pc.match_substring_regex(cells.filter(has_empty_cell), "[-─=_*~]{5}").fill_null(False).to_numpy()
    return [position for position in candidates[has_run].tolist() if edges.is_horizontal_rule(grid.row(position))]


def _skip_non_data_rows(grid: Grid, start: TableStart, options: ReadOptions, *, is_new_rows: bool) -> list[Notice]:
    """Skip repeated headers, notes and totals. Returns warnings about the doubtful rows that were kept."""
    skip_repeated_headers(grid, start)
    if options.keep_footer or not len(grid):
        return []
    skip_trailing_notes(grid, start, options)
    keep_first, keep_last = options.first_row is not None, options.last_row is not None
    # Among new rows, only totals at the top or bottom are skipped, and subtotals inside the table stay.
    notices = skip_totals(grid, start.shape, keep_first=keep_first, keep_last=keep_last, only_ends=is_new_rows)
    # New rows get more exact messages about bad and missing cells when they are parsed.
    if not is_new_rows and not keep_first:
        notices += edges.doubtful_first_row(grid, start.shape)
    if not is_new_rows and not keep_last:
        notices += edges.doubtful_last_rows(grid, start.shape)
    return notices


def skip_repeated_headers(grid: Grid, start: TableStart) -> None:
    # Under names such as 1, 2, 3, a row with those values is data.
    if len(grid) and any(kind_of(name) == "word" for name in start.names):
        first_name, *other_names = start.names
        # Where Excel's files were concatenated, each later header starts with that file's byte-order mark.
        for mark in ("", "\ufeff"):
            grid.skip(grid.rows_equal_to([mark + first_name, *other_names]), "the header again")


def skip_trailing_notes(grid: Grid, start: TableStart, options: ReadOptions) -> None:
    if not options.keep_footer and options.last_row is None:
        grid.skip(range(len(grid) - edges.count_trailing_notes(grid, start.shape), len(grid)), "notes")


def possible_titles(comments: dict[int, str], head: list[Row], start: TableStart) -> dict[int, str]:
    """Select the comments that may be the title of a new table.

    Where whole files were concatenated, their opening comments recur, and those are no titles.
    """
    top_line = start.header.line if start.header else start.first_line
    opening_comments = {row.cell(0) for row in head if row.line < top_line}
    return {line: text for line, text in comments.items() if text not in opening_comments}


def _refuse_several_tables(
    source: RowSource,
    options: ReadOptions,
    head: list[Row],
    start: TableStart,
    grid: Grid,
    comments: dict[int, str],
    *,
    is_new_rows: bool,
) -> None:
    """Raise an error if the file holds more than one table, and list the options that select each."""
    top_line = start.header.line if start.header else start.first_line
    is_top_known = options.header or options.first_row or is_new_rows
    above = [] if is_top_known else list(sections.headers_above(head, start))
    titles = possible_titles(comments, head, start)
    below = [] if options.last_row else list(sections.headers_below(grid, start, titles))
    if not above and not below:
        return
    first_lines = [*above, top_line, *below]
    ends = [*(line - 1 for line in first_lines[1:]), options.last_row]
    choices = []
    for line, end in list(zip(first_lines, ends, strict=True))[:_MAX_TABLES_LISTED]:
        has_header = line != top_line or start.header is not None
        with suppress(Problem):
            choices += _describe_table(source, line, end, has_header=has_header)
    more = ", or likewise for a later table" if len(first_lines) > _MAX_TABLES_LISTED else ""
    detail = (
        f"Another table seems to start on line {first_lines[1]}. To choose one, send {'; or '.join(choices)}{more}."
    )
    raise Problem("several_tables", detail)


def _describe_table(source: RowSource, line: int, end: int | None, *, has_header: bool) -> list[str]:
    """Read one section of the file, and describe the options that select just its data, for an error message.

    The list has that one description, or is empty if the section has no rows.
    """
    options = ReadOptions(header=str(line), last_row=end) if has_header else ReadOptions(last_row=end)
    start = find_start(head_of(source.rows(), options), options)
    grid = source.grid(start, end)
    skip_separators(grid, start)
    _skip_non_data_rows(grid, start, ReadOptions(), is_new_rows=False)
    if not len(grid):
        return []
    last = grid.row(len(grid) - 1)
    last_line = last.line + ("".join(last.cells).count("\n") if source.counts_line_breaks else 0)
    query = f"header={line}&last_row={last_line}" if has_header else f"last_row={last_line}"
    names = f" ({listed(filter(None, start.names), 3)})" if start.names else ""
    return [f"`{query}` for {counted(len(grid), 'row')}{names}"]


def lines_above_data(start: TableStart) -> dict[str, AffectedRows]:
    """Return the lines that were skipped above the header and directly under it, by the reason for skipping them."""
    top_line = start.header.line if start.header else start.first_line
    return _by_reason({_ABOVE_TABLE: range(1, top_line), _UNDER_HEADER: start.lines_under_header})


def skipped_lines(grid: Grid) -> dict[str, AffectedRows]:
    """Return the lines that were removed from the grid, by the reason for skipping them."""
    return _by_reason(grid.skipped)


def _by_reason(skipped: Mapping[str, Sequence[int]]) -> dict[str, AffectedRows]:
    return {reason: AffectedRows.at(np.sort(lines)) for reason, lines in skipped.items() if lines}


def skipped_notices(skipped: dict[str, AffectedRows], *, shifts_answers: bool) -> list[Notice]:
    """Report the skipped lines, with the options that would keep them.

    `shifts_answers` says that lines among new rows were skipped, so the output no longer lines up with the input. That
    raises the severity from info to warning.
    """
    if not skipped:
        return []
    total = counted(sum(lines.n_rows for lines in skipped.values()), "line")
    in_file_order = sorted(skipped, key=lambda reason: skipped[reason].first)
    reasons = "; ".join(f"{reason}: {skipped[reason].positions()}" for reason in in_file_order)
    sentences = [f"Skipped {total} ({reasons})."]
    if shifts_answers:
        sentences.append("The answer has no rows for them.")
    if _ABOVE_TABLE in skipped:
        sentences.append("If the table starts higher up, set `header` to its line.")
    if _UNDER_HEADER in skipped:
        sentences.append(f"To keep the rows under the header, send `first_row={skipped[_UNDER_HEADER].first[0]}`.")
    if kinds := [reason for reason in ("totals", "notes") if reason in skipped]:
        sentences.append(f"To keep the {' and '.join(kinds)}, send `keep_footer=true`.")
    if shifts_answers and EMPTY in skipped:
        sentences.append("To send a row whose values are all missing, write N/A in one of its cells.")
    return [notice("rows_skipped", " ".join(sentences), (), "warning" if shifts_answers else "info")]


def check_lengths(grid: Grid, start: TableStart) -> list[RowWarning]:
    """Refuse rows with more fields than the header, and warn of rows with fewer."""
    if not start.header:
        return []
    header = start.names
    n_named = max(position for position, name in enumerate(header, 1) if name)
    for position, column in enumerate(grid.columns[n_named:], n_named):
        # A value in a row that is longer than the header is a stray, as when an unquoted cell holds the delimiter. It
        # counts as data only if the header has a nameless field for its column, and most rows have such a value.
        is_stray = ~rows_equal(column, "") & (grid.lengths > len(header))
        if is_stray.any() and (position >= len(header) or is_stray.mean() <= 0.5):
            row = int(is_stray.argmax())
            raise Problem(
                "ragged_row",
                f"Line {grid.lines[row]} has more fields than the header's {n_named}: {quoted(column[row].as_py())} "
                "has no column. Put quotes around cells that hold the delimiter, or set `delimiter` or `header`.",
            )
    is_short = grid.lengths < n_named
    if n_named == 1 or not is_short.any():
        return []
    return [RowWarning("short_rows", AffectedRows.at(grid.lines[is_short]), _short_rows_notice)]


def _short_rows_notice(lines: AffectedRows) -> Notice:
    message = (
        f"{counted(lines.n_rows, 'line')} had fewer fields than the header, so the last cells were read "
        f"as missing (lines {lines.positions()}). Check that the file is complete."
    )
    return notice("short_rows", message)
