"""How a delimited file parts and quotes its cells, and its rows as the csv module reads them."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import groupby, islice
from typing import Any, NamedTuple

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
_DELIMITER_HINT = re.compile(rb'"?sep=([\t -!#-~])"?[,;\t]*\n', re.IGNORECASE)
_SINGLE_QUOTED = re.compile(rb"(?:^|[,;|\t]) ?'[^'\n]*'(?:[,;|\t]|$)")


class Dialect(NamedTuple):
    delimiter: str
    quote: str = '"'


def sniff(data: bytes, options: ReadOptions, expected: Collection[str]) -> tuple[bytes, Dialect]:
    """The file with its writer's oddities put right, line for line, and its dialect."""
    delimiter = _ALIASES.get(options.delimiter or "", options.delimiter)
    if hint := _DELIMITER_HINT.match(data):
        delimiter = delimiter or hint[1].decode()
        data = data[hint.end() - 1 :]
    sample = data[: data.find(b"\n", _SAMPLE_BYTES) + 1 or None]
    quote = "'" if _is_single_quoted(sample) else '"'
    delimiter = delimiter or _guess_delimiter(sample, quote, expected)
    if delimiter == options.decimal and not options.delimiter and not re.match(b"[^\n]*,", data):
        delimiter = ";"  # one column of numbers with decimal commas
    dialect = Dialect(delimiter, quote)
    data = _with_doubled_quotes(data, dialect)
    if not options.header and _lacks_name_for_row_names(data, dialect):
        data = b'"rownames"' + (b" " if delimiter == WHITESPACE else delimiter.encode()) + data
    return data, dialect


def _lines(data: bytes, dialect: Dialect) -> Iterator[str]:
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="\n")
    if dialect.delimiter != WHITESPACE:
        return lines
    return (line.replace("\t", " ").strip() + "\n" for line in lines)


def _reader(lines: Iterator[str], dialect: Dialect, *, strict: bool = False) -> Any:
    delimiter = " " if dialect.delimiter == WHITESPACE else dialect.delimiter
    return csv.reader(lines, delimiter=delimiter, quotechar=dialect.quote, skipinitialspace=True, strict=strict)


def read_rows(data: bytes, dialect: Dialect, first_line: int = 1, *, must_end: bool = False) -> Iterator[Row]:
    """With `must_end`, a file that ends inside quotes is refused."""
    has_ended = False

    def until_the_end() -> Iterator[str]:
        nonlocal has_ended
        yield from _lines(data, dialect)
        has_ended = True

    reader = _reader(until_the_end(), dialect)
    line = first_line
    with suppress(csv.Error):
        for cells in reader:
            # The reader only looks past the last line for a row if it is still inside quotes.
            if has_ended and must_end:
                break
            yield Row(line, cells, first_line + reader.line_num - line)
            line = first_line + reader.line_num
        else:
            return
    raise Problem(
        "unclosed_quote",
        f"A quote that opens on line {line} is never closed, or its cell is over 131,072 characters long. "
        'Check that the file is whole, close the quote, and write a quote inside a cell as "".',
    )


def _is_single_quoted(sample: bytes) -> bool:
    lines = [line for line in sample.split(b"\n", 50)[:50] if line]
    return b'"' not in sample[:2000] and sum(bool(_SINGLE_QUOTED.search(line)) for line in lines) > len(lines) / 2


def _with_doubled_quotes(data: bytes, dialect: Dialect) -> bytes:
    """Some writers escape a quote with a backslash. That is believed only if the file is well-formed so alone."""
    quote = dialect.quote.encode()
    if b"\\" not in data or b"\\" + quote not in data or _is_well_formed(data, dialect):
        return data
    doubled = re.sub(rb"\\([\\" + quote + b"])", lambda match: match[1] * (2 if match[1] == quote else 1), data)
    return doubled if _is_well_formed(doubled, dialect) else data


def _is_well_formed(data: bytes, dialect: Dialect) -> bool:
    try:
        deque(_reader(_lines(data, dialect), dialect, strict=True), maxlen=0)
    except csv.Error:
        return False
    return True


def _lacks_name_for_row_names(data: bytes, dialect: Dialect) -> bool:
    """R's `write.table` quotes each row's name, and leaves that column out of the header."""
    if not re.match(rb'".*\n"', data):
        return False
    header, *rows = (row.cells for row in islice(read_rows(data, dialect), _SAMPLE_ROWS) if row.cells)
    is_longer = len(header) > 1 and all(len(cells) == len(header) + 1 and cells[-1] for cells in rows)
    return is_longer and len({cells[0] for cells in rows}) == len(rows) > 1


def _guess_delimiter(sample: bytes, quote: str, expected: Collection[str]) -> str:
    """The delimiter that gives most rows one and the same number of fields. Spaces do not part an `expected` name."""
    scores = {}
    for delimiter in _CANDIDATES:
        if delimiter.encode() in sample:
            scores[delimiter] = _score(_sample_rows(sample, Dialect(delimiter, quote)))
    best = max(scores, key=scores.__getitem__, default=",")
    best_score = scores.get(best, 0)
    spaced = _sample_rows(sample, Dialect(WHITESPACE, quote))
    is_one_name = bool(spaced) and fold_name("".join(spaced[0])) in map(fold_name, expected)
    if not is_one_name and _are_spaced_columns(spaced, best if best_score else None, best_score):
        return WHITESPACE
    return best if best_score else ","


def _sample_rows(sample: bytes, dialect: Dialect) -> list[list[str]]:
    rows = []
    with suppress(Problem):
        for row in islice(read_rows(sample, dialect), _SAMPLE_ROWS):
            if any(row.cells) and not re.match("#( |#|$)", row.cells[0]):
                rows.append(row.cells)
    return rows


def _score(rows: list[list[str]]) -> float:
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0
    starts_split = len(rows[0]) > 1
    # A single column of prose has the odd comma too, but not in row after row, beside numbers.
    runs = (list(run) for width, run in groupby(rows, len) if width > 1)
    has_table = any(len(run) > 2 and any(map(is_value, run[-1])) for run in runs)
    if not (starts_split or has_table or widths.total() > len(rows) / 3):
        return 0
    # Rows of other lengths still count for something: some writers leave out empty last fields.
    count = max(widths.values())
    return count + (widths.total() - count) / 2 + starts_split / 4


def _are_spaced_columns(rows: list[list[str]], rival: str | None, rival_score: float) -> bool:
    """Spaces also part words, so they only delimit if they line up and some of the fields are numbers."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return False
    width, count = widths.most_common(1)[0]
    has_header = len(rows[0]) == width or len(rows[0]) == width - 1 > 1
    lines_up = count + has_header >= 0.8 * len(rows) and (has_header or width > 3)
    if count <= rival_score or (rival and any(rival in cell and not is_value(cell) for cell in rows[-1])):
        return False
    return lines_up and any(is_value(cell) for cell in rows[-1])
