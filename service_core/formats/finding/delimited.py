"""Delimited text. Arrow reads regular files; the csv module reads the rest, and knows their line numbers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.formats.finding.grid import Grid, check_width, table_from_grid
from service_core.formats.finding.header import HEAD_ROWS, Row, find_start, is_value
from service_core.formats.options import RawTable
from service_core.problems import Problem

WHITESPACE = "whitespace"
_BLOCK_BYTES = 1 << 20
# On a tie the earlier one wins: commas also appear in numbers and in prose.
_CANDIDATES = ("\t", ";", "|", ",")
_ALIASES = {"tab": "\t", "\\t": "\t", " ": WHITESPACE}


def read_delimited(data: bytes, options: ReadOptions, encoding: str, expected: Collection[str]) -> RawTable:
    """`data` is UTF-8, whatever the `encoding` that it arrived in."""
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    delimiter = _ALIASES.get(options.delimiter or "", options.delimiter)
    if hint := re.match(rb'"?sep=([\t -!#-~])"?[,;\t]*\n', data, re.IGNORECASE):
        delimiter = delimiter or hint[1].decode()
        data = data[hint.end() - 1 :]
    delimiter = delimiter or _guess_delimiter(data)
    if delimiter == options.decimal and not options.delimiter and not re.match(b"[^\n]*,", data):
        delimiter = ";"  # one column of numbers with decimal commas
    if not options.header and _lacks_name_for_row_names(data, delimiter):
        data = b'"rownames"' + (b" " if delimiter == WHITESPACE else delimiter.encode()) + data
    header_line = int(options.header) if options.header and options.header != "none" else 0
    head = list(islice(_rows(data, delimiter), HEAD_ROWS + header_line))
    start = find_start(head, options.header, expected)
    check_width(len(start.row.cells))

    below = [row.line for row in head if row.line >= start.row.line + start.is_header]
    grid = Grid.from_rows([])
    if below:
        body = _from_line(data, below[0])
        regular = _regular_grid(body, delimiter, len(start.row.cells), below[0])
        grid = regular or Grid.from_rows(_rows(body.to_pybytes(), delimiter, below[0], strict=True))
    return table_from_grid(grid, start, options, ReadReport(format="delimited", encoding=encoding, delimiter=delimiter))


def _rows(data: bytes, delimiter: str, first_line: int = 1, *, strict: bool = False) -> Iterator[Row]:
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="\n")
    if delimiter == WHITESPACE:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        delimiter = " "
    ended = False

    def until_the_end() -> Iterator[str]:
        nonlocal ended
        yield from lines
        ended = True

    reader = csv.reader(until_the_end(), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    with suppress(csv.Error):
        for cells in reader:
            # The reader only looks past the last line for a row if it is still inside quotes.
            if ended and strict:
                break
            yield Row(line, cells)
            line = first_line + reader.line_num
        else:
            return
    raise Problem(
        "unclosed_quote",
        f"A quote that opens on line {line} is never closed, or its cell is over 131,072 characters long. "
        'Close the quote, and write a quote inside a cell as "".',
    )


def _lacks_name_for_row_names(data: bytes, delimiter: str) -> bool:
    """R's `write.table` quotes each row's name, and leaves that column out of the header."""
    if not re.match(rb'".*\n"', data):
        return False
    header, *rows = (row.cells for row in islice(_rows(data, delimiter), HEAD_ROWS) if row.cells)
    is_longer = len(header) > 1 and all(len(cells) == len(header) + 1 and cells[-1] for cells in rows)
    return is_longer and len({cells[0] for cells in rows}) == len(rows) > 1


def _guess_delimiter(data: bytes) -> str:
    """The delimiter that gives most rows one and the same number of fields."""
    sample = data[: data.find(b"\n", 100_000) + 1 or None]
    best = ","
    best_score = 0.0
    for delimiter in (*(c for c in _CANDIDATES if c.encode() in sample), WHITESPACE):
        rows = []
        with suppress(Problem):
            for row in islice(_rows(sample, delimiter), HEAD_ROWS):
                rows += [row.cells] if any(row.cells) else []
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        if delimiter == WHITESPACE:
            if count > best_score and _are_columns(rows, width, count, best if best_score else None):
                best = delimiter
        # Rows of other lengths still count for something: some writers leave out empty last fields.
        elif (len(rows[0]) > 1 or widths.total() > len(rows) / 3) and (
            score := count + (widths.total() - count) / 2 + (len(rows[0]) > 1) / 4
        ) > best_score:
            best = delimiter
            best_score = score
    return best


def _are_columns(rows: list[list[str]], width: int, count: int, rival: str | None) -> bool:
    """Spaces also part words, so they only delimit if they line up and some of the fields are numbers."""
    has_header = len(rows[0]) == width or len(rows[0]) == width - 1 > 1
    lines_up = count + has_header >= 0.8 * len(rows) and (has_header or width > 3)
    if rival and any(rival in cell and not is_value(cell) for cell in rows[-1]):
        return False
    return lines_up and any(is_value(cell) for cell in rows[-1])


def _from_line(data: bytes, line: int) -> pa.Buffer:
    """The file from this line on, without its final line ends and without a copy."""
    start = 0
    end = len(data)
    for _ in range(line - 1):
        start = data.index(b"\n", start) + 1
    while end > start and data[end - 1] == 10:
        end -= 1
    return pa.py_buffer(data).slice(start, end - start)


def _regular_grid(body: pa.Buffer, delimiter: str, width: int, first_line: int) -> Grid | None:
    """The grid, if every line is one row of the header's width."""
    if delimiter == WHITESPACE or width == 1:
        return None
    raw = np.frombuffer(body, dtype=np.uint8)
    has_quotes = any(
        (raw[start : start + _BLOCK_BYTES] == ord('"')).any() for start in range(0, len(raw), _BLOCK_BYTES)
    )
    # Arrow takes a quote after a space for a plain character.
    if has_quotes and re.search(re.escape(delimiter.encode()) + b' +"', body):
        return None
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if has_quotes and table.num_rows != np.count_nonzero(raw == 10) + 1:
        return None
    return Grid(table.columns, np.arange(table.num_rows) + first_line, np.full(table.num_rows, width))
