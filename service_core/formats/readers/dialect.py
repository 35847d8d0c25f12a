"""Detecting a delimited file's dialect, its delimiter and quote character, and reading its rows with the csv module.

`sniff` is the first stage of reading delimited text. It also rewrites non-standard quoting, so that the later stages
see only quotes that are escaped by doubling. `expected` has a fitted pipeline's input names, if the rows are for one.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import groupby, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from service_core.documents.datasets import ReadOptions
from service_core.formats.readers.shape import Row, is_value
from service_core.labels import fold_name
from service_core.problems import Problem

WHITESPACE = "whitespace"
# On a tie the earlier one wins: commas also appear in numbers and in prose.
_CANDIDATES = ("\t", ";", "|", ",")
_ALIASES = {"tab": "\t", "\\t": "\t", " ": WHITESPACE}
_SAMPLE_BYTES = 100_000
_SAMPLE_ROWS = 200
# A first line such as `sep=;`, which tells Excel the delimiter.
_DELIMITER_HINT = re.compile(rb'"?sep=([\t -!#-~])"?[,;\t]*\n', re.IGNORECASE)
# A line with a whole cell in single quotes, such as `1,'New York',2`, but not `1,O'Neil,2`.
_SINGLE_QUOTED = re.compile(rb"(?:^|[,;|\t]) ?'[^'\n]*'(?:[,;|\t]|$)")

# A tab-separated cell that starts with a quote, and is not closed by one at its end.
_STRAY_QUOTE = r'(^|[\t\n])"([^"\t\n]|"")*([\t\n]|$|" *[^"\t\n ])'


class Dialect(NamedTuple):
    delimiter: str
    quote: str = '"'


class UnclosedQuote(Problem):
    """A quote that opens on `line` would swallow the rows after it."""

    def __init__(self, line: int) -> None:
        detail = (
            f"A quote that opens on line {line} is not closed at the end of its cell, or the cell is over 131,072 "
            'characters long. Check that the file is complete, close the quote, and write a quote inside a cell as "".'
        )
        super().__init__("unclosed_quote", detail)
        self.line = line


def sniff(data: bytes, options: ReadOptions, expected: Collection[str]) -> tuple[bytes, Dialect]:
    """Return the data with any non-standard quoting repaired, and its dialect. Line numbers do not change."""
    delimiter = _ALIASES.get(options.delimiter or "", options.delimiter)
    if hint := _DELIMITER_HINT.match(data):
        delimiter = delimiter or hint[1].decode()
        data = data[hint.end() - 1 :]  # the hint's line stays, as an empty one
    sample_end = data.find(b"\n", _SAMPLE_BYTES) + 1  # 0 if no line ends after that point
    sample = data[:sample_end] if sample_end else data
    quote = "'" if _is_single_quoted(sample) else '"'
    delimiter = delimiter or _guess_delimiter(sample, quote, expected)
    if delimiter == options.decimal and not options.delimiter and not re.match(b"[^\n]*,", data):
        delimiter = ";"  # one column of numbers with decimal commas
    dialect = Dialect(delimiter, quote)
    data = with_standard_quotes(data, dialect)
    if not options.header and _lacks_name_for_row_names(data, dialect):
        data = b'"rownames"' + (b" " if delimiter == WHITESPACE else delimiter.encode()) + data
    return data, dialect


def with_standard_quotes(data: bytes, dialect: Dialect) -> bytes:
    """Repair backslash-escaped quotes, and the literal quotes of a tab-separated file."""
    data = _with_doubled_quotes(data, dialect)
    return _with_literal_quotes(data) if dialect == Dialect("\t") else data


def _lines(data: bytes, dialect: Dialect) -> Iterator[str]:
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="\n")
    if dialect.delimiter != WHITESPACE:
        return lines
    return (line.replace("\t", " ").strip() + "\n" for line in lines)


def _reader(lines: Iterator[str], dialect: Dialect, *, strict: bool = False) -> Any:
    delimiter = " " if dialect.delimiter == WHITESPACE else dialect.delimiter
    return csv.reader(lines, delimiter=delimiter, quotechar=dialect.quote, skipinitialspace=True, strict=strict)


def read_rows(data: bytes, dialect: Dialect, first_line: int = 1, *, check_quotes: bool = False) -> Iterator[Row]:
    """Yield the file's rows. With `check_quotes`, refuse a stray quote that would swallow the rows after it."""
    has_ended = False
    source_lines: list[str] = []  # the lines that the current row spans

    def recorded_lines() -> Iterator[str]:
        nonlocal has_ended
        for text in _lines(data, dialect):
            source_lines.append(text)
            yield text
        has_ended = True

    reader = _reader(recorded_lines(), dialect)
    line = first_line
    with suppress(csv.Error):
        for cells in reader:
            # The reader looks past the last line for a row only if it is still inside quotes.
            if check_quotes and (
                has_ended or (len(source_lines) > 1 and _are_joined_rows(source_lines, cells, dialect))
            ):
                break
            yield Row(line, cells, len(source_lines))
            line += len(source_lines)
            source_lines.clear()
        else:
            return
    # The loop either found a stray quote, or the csv module refused a cell.
    raise UnclosedQuote(line)


def _are_joined_rows(lines: list[str], cells: list[str], dialect: Dialect) -> bool:
    """Whether the lines of one record are each as wide as a row, and were joined by a quote that ends mid-cell."""
    are_all_wide = all(line.count(dialect.delimiter) >= max(1, len(cells) - 1) for line in lines)
    return are_all_wide and not _is_well_formed("".join(lines).encode(), dialect)


def _with_literal_quotes(data: bytes) -> bytes:
    """Escape the cells of a tab-separated file that merely start with a quote. Many writers of TSV never quote.

    This is done only if every line with such a cell is a full row by itself, and is followed by another.
    """
    if b'"' not in data or not pc.match_substring_regex(pa.scalar(data, pa.large_binary()), _STRAY_QUOTE).as_py():
        return data
    lines = data.rstrip(b"\n").split(b"\n")
    n_tabs = [line.count(b"\t") for line in lines]
    usual_tabs = Counter(n_tabs).most_common(1)[0][0]
    has_stray_quote = re.compile(_STRAY_QUOTE.encode()).search
    positions = [position for position, line in enumerate(lines) if b'"' in line and has_stray_quote(line)]
    # A lone open quote in the file's last cell is more likely a file that was cut short.
    is_cut_short = positions == [len(lines) - 1] and lines[-1].rpartition(b"\t")[2].count(b'"') == 1
    if is_cut_short or any(set(n_tabs[position : position + 2]) != {usual_tabs} for position in positions):
        return data
    for position in positions:
        cells = lines[position].split(b"\t")
        lines[position] = b"\t".join(b'"%b"' % c.replace(b'"', b'""') if has_stray_quote(c) else c for c in cells)
    return b"\n".join(lines) + data[len(data.rstrip(b"\n")) :]


def _is_single_quoted(sample: bytes) -> bool:
    """Whether most of the first lines have a cell in single quotes, and the file starts without double quotes."""
    lines = [line for line in sample.split(b"\n", 50)[:50] if line]
    return b'"' not in sample[:2000] and sum(bool(_SINGLE_QUOTED.search(line)) for line in lines) > len(lines) / 2


def _with_doubled_quotes(data: bytes, dialect: Dialect) -> bytes:
    """Turn backslash-escaped quotes into doubled ones, if the file is well-formed only when read that way."""
    quote = dialect.quote.encode()
    if b"\\" not in data or b"\\" + quote not in data or _is_well_formed_so_far(data, dialect):
        return data
    doubled = re.sub(rb"\\([\\" + quote + b"])", lambda match: match[1] * (2 if match[1] == quote else 1), data)
    return doubled if _is_well_formed_so_far(doubled, dialect) else data


def _is_well_formed_so_far(data: bytes, dialect: Dialect) -> bool:
    """Whether the quoting is valid, apart from a quote that is still open at the end of a long file's chunk.

    A chunk may end inside a cell of several lines, which the next chunk closes.
    """
    closing = dialect.quote.encode()
    return _is_well_formed(data, dialect) or (len(data) >= _SAMPLE_BYTES and _is_well_formed(data + closing, dialect))


def _is_well_formed(data: bytes, dialect: Dialect) -> bool:
    """Whether the csv module, in strict mode, reads all of the data without an error."""
    try:
        deque(_reader(_lines(data, dialect), dialect, strict=True), maxlen=0)
    except csv.Error:
        return False
    return True


def _lacks_name_for_row_names(data: bytes, dialect: Dialect) -> bool:
    """Whether the file is from R's `write.table`, which leaves the column of row names out of the header."""
    if not re.match(rb'".*\n"', data):
        return False
    header, *rows = (row.cells for row in islice(read_rows(data, dialect), _SAMPLE_ROWS) if row.cells)
    is_longer = len(header) > 1 and all(len(cells) == len(header) + 1 and cells[-1] for cells in rows)
    return is_longer and len({cells[0] for cells in rows}) == len(rows) > 1


def _guess_delimiter(sample: bytes, quote: str, expected: Collection[str]) -> str:
    """Choose the delimiter that gives most rows the same number of fields. An `expected` name is never split."""
    scores = {}
    for delimiter in _CANDIDATES:
        if delimiter.encode() in sample:
            scores[delimiter] = _score(_sample_rows(sample, Dialect(delimiter, quote)))
    best = max(scores, key=scores.__getitem__, default=",")
    best_score = scores.get(best, 0)
    spaced = _sample_rows(sample, Dialect(WHITESPACE, quote))
    is_one_name = bool(spaced) and fold_name("".join(spaced[0])) in map(fold_name, expected)
    if not is_one_name and _are_spaced_columns(spaced, rival=best if best_score else None, rival_score=best_score):
        return WHITESPACE
    return best if best_score else ","


def _sample_rows(sample: bytes, dialect: Dialect) -> list[list[str]]:
    """Return the cells of the first rows under this dialect, leaving out empty rows and comments."""
    rows = []
    with suppress(Problem):
        for row in islice(read_rows(sample, dialect), _SAMPLE_ROWS):
            if any(row.cells) and not re.match("#( |#|$)", row.cells[0]):
                rows.append(row.cells)
    return rows


def _score(rows: list[list[str]]) -> float:
    """Score a delimiter by how many of its rows have the same number of fields. Rows of one field do not count."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0
    is_first_row_split = len(rows[0]) > 1
    # A single column of prose has occasional commas too, but not in row after row, beside numbers.
    runs = (list(run) for width, run in groupby(rows, len) if width > 1)
    has_table = any(len(run) > 2 and any(map(is_value, run[-1])) for run in runs)
    if not (is_first_row_split or has_table or widths.total() > len(rows) / 3):
        return 0
    # Rows of other lengths still count for something: some writers leave out empty last fields. A split first
    # row, which is probably the header, breaks ties.
    count = max(widths.values())
    return count + (widths.total() - count) / 2 + is_first_row_split / 4


def _are_spaced_columns(rows: list[list[str]], rival: str | None, rival_score: float) -> bool:
    """Whether spaces are the delimiter. They also separate words, so the fields must line up and include numbers.

    `rows` were split on spaces. `rival` is the best other delimiter, if any, and spaces must beat its score.
    """
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return False
    width, count = widths.most_common(1)[0]
    has_header = len(rows[0]) == width or len(rows[0]) == width - 1 > 1
    lines_up = count + has_header >= 0.8 * len(rows) and (has_header or width > 3)
    if count <= rival_score or (rival and any(rival in cell and not is_value(cell) for cell in rows[-1])):
        return False
    return lines_up and any(is_value(cell) for cell in rows[-1])
