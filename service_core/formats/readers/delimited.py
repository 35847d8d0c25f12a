"""Reading delimited text, such as CSV, into a `Grid`: the text cells by column, with each row's line number.

Arrow quickly parses a regular file, in which every line is one row of the header's width. The csv module parses any
other file. `dialect` detects the delimiter and the quotes, and `layout` finds the table among the rows.
"""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.formats.raw_table import RawTable
from service_core.formats.readers.dialect import WHITESPACE, Dialect, read_rows, sniff
from service_core.formats.readers.grid import Grid
from service_core.formats.readers.header import TableStart
from service_core.formats.readers.layout import RowSource, find_table
from service_core.formats.readers.shape import Row
from service_core.formats.text import offset_of_line

_BLOCK_BYTES = 1 << 20
# Exports write ="00123" to keep a spreadsheet from dropping the leading zeros.
_FORMULA_TEXT = r'^="(.*)"$'


def read_delimited(data: bytes, options: ReadOptions, encoding: str, expected: Collection[str]) -> RawTable:
    """Read a CSV file or the like. `data` has been converted to UTF-8 from its original `encoding`.

    The `expected` column names, if any are known, help to detect the delimiter and to locate the header.
    """
    text = DelimitedText.sniffed(data, options, expected)
    report = ReadReport(format="delimited", encoding=encoding, delimiter=text.dialect.delimiter)
    # `find_table` reads `rows` one by one until it has found the header, and then loads the data in bulk with `grid`.
    return find_table(RowSource(text.rows, text.grid, counts_line_breaks=True), options, report, expected).table


def with_line_feeds(data: bytes) -> bytes:
    """Convert Windows and old Mac line endings to line feeds."""
    if b"\r" not in data:
        return data
    data = data.replace(b"\r\n", b"\n")
    # Where lines end with a line feed, an occasional carriage return is part of a cell that was not quoted.
    are_returns_rare = data.count(b"\n") > 10 * data.count(b"\r")
    return data.replace(b"\r", b" " if are_returns_rare else b"\n")


@dataclass(frozen=True)
class DelimitedText:
    """Complete lines of a delimited file, with standard quotes and line feeds."""

    data: bytes
    dialect: Dialect
    has_formulas: bool  # whether cells may be written as ="00123"
    first_line: int = 1  # the line of the file at which `data` starts

    @classmethod
    def sniffed(cls, data: bytes, options: ReadOptions, expected: Collection[str]) -> "DelimitedText":
        """Detect the dialect of a file that starts with `data`, and repair any non-standard quoting."""
        data, dialect = sniff(with_line_feeds(data), options, expected)
        return cls(data, dialect, has_formulas=b'="' in data[:100_000])

    def rows(self) -> Iterator[Row]:
        for row in read_rows(self.data, self.dialect, self.first_line):
            if self.has_formulas:
                row = row._replace(cells=[re.sub(_FORMULA_TEXT, r"\1", cell) for cell in row.cells])
            yield row

    def grid(self, start: TableStart, last_line: int | None) -> Grid:
        """Parse the lines from the first row of data to `last_line`, or to the end if that is None."""
        body = self._lines(start.first_line, last_line)
        grid = _regular_grid(body, self.dialect, start.width, start.first_line)
        if grid is None:
            grid = Grid.from_rows(read_rows(body.to_pybytes(), self.dialect, start.first_line, check_quotes=True))
        if self.has_formulas:
            grid.columns = [pc.replace_substring_regex(column, _FORMULA_TEXT, r"\1") for column in grid.columns]
        return grid

    def _lines(self, first: int, last: int | None) -> pa.Buffer:
        """Return a view of these lines of the file, without trailing line breaks."""
        data = self.data
        start = offset_of_line(data, first - self.first_line + 1)
        end = len(data) if last is None else max(start, offset_of_line(data, last - self.first_line + 2))
        while end > start and data[end - 1] == ord("\n"):
            end -= 1
        return pa.py_buffer(data).slice(start, end - start)


def _regular_grid(body: pa.Buffer, dialect: Dialect, width: int, first_line: int) -> Grid | None:
    """Parse the body with Arrow. Return None unless every line is one row of the header's width."""
    # `WHITESPACE` stands for any run of spaces or tabs, and Arrow splits only at a single character.
    if dialect.delimiter == WHITESPACE or width == 1 or not body.size:
        return None
    raw = np.frombuffer(body, dtype=np.uint8)
    blocks = (raw[start : start + _BLOCK_BYTES] for start in range(0, len(raw), _BLOCK_BYTES))
    has_quotes = any((block == ord(dialect.quote)).any() for block in blocks)
    # Arrow takes a quote after a space for a plain character.
    if has_quotes and re.search(f"{re.escape(dialect.delimiter)} +{dialect.quote}".encode(), body):
        return None
    names = [str(position) for position in range(width)]
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=dialect.delimiter, quote_char=dialect.quote, newlines_in_values=has_quotes, ignore_empty_lines=False
    )
    as_text = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()), check_utf8=False, null_values=[""], strings_can_be_null=True
    )
    try:
        read_options = pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES)
        table = pyarrow.csv.read_csv(body, read_options, parse_options, as_text)
    except pa.ArrowInvalid:
        return None
    if has_quotes:
        line_ends = np.flatnonzero(raw == ord("\n"))
        if table.num_rows != len(line_ends) + 1:
            return None  # a quoted cell spans lines, so the rows' line numbers are unknown
        # Arrow closes a quote that the end of the file leaves open. The csv module refuses that.
        last_line = raw[line_ends[-1] + 1 if len(line_ends) else 0 :].tobytes()
        if len(last_line) < csv.field_size_limit():
            list(read_rows(last_line, dialect, first_line + len(line_ends), check_quotes=True))
    return Grid(table.columns, lines=np.arange(table.num_rows) + first_line, lengths=np.full(table.num_rows, width))
