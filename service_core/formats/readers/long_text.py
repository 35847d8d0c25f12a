"""Reading a long delimited file of new rows in blocks, with the result that reading it whole would give.

New rows are those sent to a fitted pipeline. The file arrives in chunks of complete lines. Each chunk is parsed into a
`Grid` of text cells, cleared of lines that are not data, and yielded as one block.

The dialect and the header come from the first block, and notes at the end from the last. A few rare questions need
the whole file, such as whether the last row is the sum of all others. Only then is the file read an extra time.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.formats.readers import layout, sections
from service_core.formats.readers.delimited import DelimitedText, with_line_feeds
from service_core.formats.readers.dialect import UnclosedQuote, with_standard_quotes
from service_core.formats.readers.grid import Grid
from service_core.formats.readers.header import find_start, head_of
from service_core.formats.readers.names import check_density, check_width
from service_core.formats.readers.totals import condense_rows, may_have_total_at_end, skip_totals
from service_core.formats.text import Chunk, count_line_feeds, offset_of_line
from service_core.problems import Problem
from service_core.row_warnings import AffectedRows, MergedWarnings, RowWarning

# The search for total rows keeps this many rows at each end of the file, and replaces the others by their sums.
_END_ROWS = 200


class _Block(NamedTuple):
    grid: Grid
    is_first: bool
    is_last: bool


class _Totals(NamedTuple):
    """The line numbers of the file's total rows, and the warnings about them."""

    lines: list[int]
    notices: list[Notice]


class LongText:
    """A delimited file of several chunks. `chunks` starts a new pass over it, and `first` is its first chunk.

    `expected` has the pipeline's input names, which help to find the delimiter and the header.
    """

    def __init__(
        self,
        chunks: Callable[[], Iterator[Chunk]],
        first: Chunk,
        options: ReadOptions,
        encoding: str,
        expected: Collection[str],
    ) -> None:
        self._chunks = chunks
        self._options = options
        self._expected = expected
        text = DelimitedText.sniffed(first.data, options, expected)
        self._text = replace(text, data=b"")  # keeps the dialect, and frees the chunk
        self._head = head_of(text.rows(), options)  # the file's first non-empty rows
        # The header, the first line of data, and the `shape`: the width and the column types that most rows share.
        self._start = find_start(self._head, options, expected)
        check_width(self._start.width)
        self._report = ReadReport(format="delimited", encoding=encoding, delimiter=text.dialect.delimiter)
        # In a single column, an empty line between values is how spreadsheets save a missing value, so it stays.
        self._skips_rows = self._start.width > 1

    def blocks(self) -> Iterator[RawTable]:
        """Yield the file's rows. The warnings about the whole file come with the last block."""
        warnings = MergedWarnings()
        skipped = layout.lines_above_data(self._start)  # the skipped lines, by reason
        skips_data_lines = False  # if true, the output's rows no longer line up with the file's
        first_row = 0
        positions: dict[str, int] = {}  # of the columns to keep, by name
        report = self._report
        for block in self._cleared_blocks():
            grid = block.grid
            notices = self._skip_totals(block)
            if block.is_first:
                width, filled = self._filled_columns(grid)
                positions, name_notices = layout.name_columns(self._start, width, filled, self._expected)
                notices += name_notices + layout.no_header_notices(self._start, self._options)
                if not self._start.header:
                    report = report.model_copy(update={"n_fields": width})
            warnings.add(map(RowWarning.about_file, notices))
            if len(grid):
                # Refuse very short rows under a wide header, whose missing values could fill the memory.
                check_density(len(grid), max(len(self._start.names), len(grid.columns)), int(grid.lengths.sum()))
                warnings.add(layout.check_lengths(grid, self._start))
            for reason, lines in layout.skipped_lines(grid).items():
                skipped[reason] = skipped.get(reason, AffectedRows(0, [], [])).followed_by(lines)
                skips_data_lines = True
            cells = {name: grid.column(position) for name, position in positions.items()}
            raw = RawTable(dict(cells), len(grid), report, first_row=first_row, is_last=block.is_last)
            first_row += len(grid)
            if block.is_last:
                if not first_row:
                    raise layout.no_rows()
                raw.notices = warnings.notices() + layout.skipped_notices(skipped, shifts_answers=skips_data_lines)
            yield raw

    def _grids(self) -> Iterator[_Block]:
        """Yield a grid for each chunk. If a chunk ends inside a quoted cell, that row is carried over to the next."""
        last_line = self._options.last_row
        text = self._text
        carried = b""
        for number, chunk in enumerate(self._chunks()):
            if number == 0:
                text = DelimitedText.sniffed(chunk.data, self._options, self._expected)
            else:
                data = with_standard_quotes(carried + with_line_feeds(chunk.data), text.dialect)
                text = replace(text, data=data)
            start = self._start._replace(first_line=max(self._start.first_line, text.first_line))
            next_line = text.first_line + count_line_feeds(text.data)
            is_last = chunk.is_last or (last_line is not None and last_line < next_line)
            carried = b""
            try:
                grid = text.grid(start, last_line if is_last else None)
            except UnclosedQuote as error:
                if is_last or error.line <= start.first_line:
                    raise
                next_line = error.line
                carried = text.data[offset_of_line(text.data, next_line - text.first_line + 1) :]
                grid = text.grid(start, next_line - 1)
            yield _Block(grid, is_first=number == 0, is_last=is_last)
            if is_last:
                return
            text = replace(text, data=b"", first_line=next_line)

    def _cleared_blocks(self) -> Iterator[_Block]:
        """Yield the blocks without their empty lines, comments and repeated headers, and the notes at the end."""
        for block in self._grids():
            if self._skips_rows:
                comments = layout.skip_separators(block.grid, self._start)
                self._refuse_another_table(block.grid, comments)
                layout.skip_repeated_headers(block.grid, self._start)
                if block.is_last:
                    layout.skip_trailing_notes(block.grid, self._start, self._options)
            yield block

    def _refuse_another_table(self, grid: Grid, comments: dict[int, str]) -> None:
        """Raise if a second header follows a separator line. One of the skipped `comments` may be its title."""
        titles = layout.possible_titles(comments, self._head, self._start)
        if self._options.last_row:
            return  # the user has said where the table ends
        for line in sections.headers_below(grid, self._start, titles):
            detail = f"Another table seems to start on line {line}. To read the first, send `last_row={line - 1}`."
            raise Problem("several_tables", detail)

    def _filled_columns(self, first: Grid) -> tuple[int, set[int]]:
        """Return the number of columns, and the positions of the nameless ones that have a value somewhere."""
        width = max(len(self._start.names), len(first.columns))
        filled = layout.filled_nameless_columns(first, self._start)
        n_named = sum(map(bool, self._start.names))
        if self._start.header and len(filled) + n_named == width:
            return width, filled  # no column is in doubt, so the rest of the file need not be read
        for grid, _, _ in self._cleared_blocks():
            width = max(width, len(grid.columns))
            filled |= layout.filled_nameless_columns(grid, self._start)
        return width, filled

    def _skip_totals(self, block: _Block) -> list[Notice]:
        """Remove any total rows from the first or the last block, and return the warnings about them."""
        grid = block.grid
        if not self._skips_rows or self._options.keep_footer:
            return []
        ends = []
        if block.is_first:
            ends.append(grid.take(slice(_END_ROWS)))
        if block.is_last:
            ends.append(grid.take(slice(-_END_ROWS, None)))
        if not any(may_have_total_at_end(rows, self._start.shape) for rows in ends):
            return []
        grid.skip(np.flatnonzero(np.isin(grid.lines, self._totals.lines)), "totals")
        return list(self._totals.notices)

    @cached_property
    def _totals(self) -> _Totals:
        """Find the totals at the file's ends, in a short table with the same end rows and the same column sums."""
        pieces = []
        for grid, is_first, is_last in self._cleared_blocks():
            start = min(_END_ROWS, len(grid) // 2) if is_first else 0
            stop = max(start, len(grid) - _END_ROWS) if is_last else len(grid)
            pieces += grid.rows(0, start)
            pieces += condense_rows(grid.take(slice(start, stop)), self._start.shape)
            pieces += grid.rows(stop, len(grid))
        condensed = Grid.from_rows(pieces)
        keep_first, keep_last = self._options.first_row is not None, self._options.last_row is not None
        notices = skip_totals(condensed, self._start.shape, keep_first=keep_first, keep_last=keep_last, only_ends=True)
        return _Totals(condensed.skipped.get("totals", []), notices)
