"""Delimited text. Arrow reads regular files; the csv module reads the rest, and knows their line numbers."""

import csv
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.formats.raw_table import RawTable
from service_core.formats.readers.body import table_from_grid
from service_core.formats.readers.dialect import WHITESPACE, Dialect, read_rows, sniff
from service_core.formats.readers.grid import Grid
from service_core.formats.readers.header import find_start, head_of
from service_core.formats.readers.names import check_width

_BLOCK_BYTES = 1 << 20
# How exports keep a spreadsheet from dropping leading zeros.
_FORMULA_TEXT = r'^="(.*)"$'


def read_delimited(data: bytes, options: ReadOptions, encoding: str, expected: Collection[str]) -> RawTable:
    """`data` is UTF-8, whatever the `encoding` that it arrived in."""
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
        # Where lines end with a line feed, the odd carriage return is part of a cell, which writers fail to quote.
        data = data.replace(b"\r", b" " if data.count(b"\n") > 10 * data.count(b"\r") else b"\n")
    data, dialect = sniff(data, options, expected)
    head = head_of(read_rows(data, dialect), options)
    has_formulas = b'="' in data[:100_000]
    if has_formulas:
        head = [row._replace(cells=[re.sub(_FORMULA_TEXT, r"\1", cell) for cell in row.cells]) for row in head]
    start = find_start(head, options, expected)
    check_width(start.width)

    body = _lines(data, start.first_line, options.last_row)
    grid = _regular_grid(body, dialect, start.width, start.first_line)
    if grid is None:
        grid = Grid.from_rows(read_rows(body.to_pybytes(), dialect, start.first_line, must_end=True))
    if has_formulas:
        grid.columns = [pc.replace_substring_regex(column, _FORMULA_TEXT, r"\1") for column in grid.columns]
    report = ReadReport(format="delimited", encoding=encoding, delimiter=dialect.delimiter)
    table, _ = table_from_grid(grid, start, options, report, is_new_rows=bool(expected))
    return table


def _lines(data: bytes, first: int, last: int | None) -> pa.Buffer:
    """These lines of the file, without the final line ends and without a copy."""
    start = _offset_of(data, first)
    end = len(data) if last is None else max(start, _offset_of(data, last + 1))
    while end > start and data[end - 1] == ord("\n"):
        end -= 1
    return pa.py_buffer(data).slice(start, end - start)


def _offset_of(data: bytes, line: int) -> int:
    offset = 0
    for _ in range(line - 1):
        offset = data.find(b"\n", offset) + 1
        if not offset:
            return len(data)
    return offset


def _regular_grid(body: pa.Buffer, dialect: Dialect, width: int, first_line: int) -> Grid | None:
    """The grid, if every line is one row of the header's width."""
    if dialect.delimiter == WHITESPACE or width == 1 or not body.size:
        return None
    raw = np.frombuffer(body, dtype=np.uint8)
    blocks = (raw[start : start + _BLOCK_BYTES] for start in range(0, len(raw), _BLOCK_BYTES))
    has_quotes = any((block == ord(dialect.quote)).any() for block in blocks)
    # Arrow takes a quote after a space for a plain character.
    if has_quotes and re.search(f"{re.escape(dialect.delimiter)} +{dialect.quote}".encode(), body):
        return None
    names = [str(position) for position in range(width)]
    parsing = pyarrow.csv.ParseOptions(
        delimiter=dialect.delimiter, quote_char=dialect.quote, newlines_in_values=has_quotes, ignore_empty_lines=False
    )
    as_text = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()), check_utf8=False, null_values=[""], strings_can_be_null=True
    )
    try:
        reading = pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES)
        table = pyarrow.csv.read_csv(body, reading, parsing, as_text)
    except pa.ArrowInvalid:
        return None
    if has_quotes:
        line_ends = np.flatnonzero(raw == ord("\n"))
        if table.num_rows != len(line_ends) + 1:
            return None
        # Arrow closes a quote that the end of the file leaves open. The csv module refuses that.
        last_line = raw[line_ends[-1] + 1 if len(line_ends) else 0 :].tobytes()
        if len(last_line) < csv.field_size_limit():
            list(read_rows(last_line, dialect, first_line + len(line_ends), must_end=True))
    return Grid(table.columns, np.arange(table.num_rows) + first_line, np.full(table.num_rows, width))
