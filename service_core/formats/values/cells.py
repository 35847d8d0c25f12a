"""`Cells`, a column as a reader returns it before type inference, and helpers that turn cells into text.

This module also lists the missing markers: the spellings, such as `N/A`, that are read as a missing value.
"""

import datetime as dt
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core.table import LARGEST_EXACT_INTEGER, Array, Column, label_column

# Text stays in Arrow until its type is known, since most of it never needs to become Python strings.
# Values that the format has already typed arrive as a Column.
Cells: TypeAlias = Column | pa.ChunkedArray


MISSING_ANYWHERE = frozenset(
    {"", "?", "N/A", "n/a", "N/a", "NULL", "null", "NaN", "nan", "NAN", "NaT", "<NA>", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
# Among labels these may be real: NA is Namibia, None can mean "no pool", and Null is a surname.
MAYBE_MISSING = frozenset({"NA", "None", "Null"})
MISSING_AMONG_NUMBERS = (
    MISSING_ANYWHERE | MAYBE_MISSING | {"na", "Na", "none", "NONE", "n.a.", "N.A.", "-", "--", "–", "—", ".", ".."}
)

MISSING_AMONG_DATES = MISSING_AMONG_NUMBERS | {"0000-00-00", "0000-00-00 00:00:00", "00/00/0000", "00.00.0000"}

_LOOKS_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")  # the point could be taken for a thousands mark


def number_text(value: float) -> str:
    """Write a float without losing digits, and a whole number without `.0`."""
    return str(int(value)) if value.is_integer() and abs(value) <= LARGEST_EXACT_INTEGER else repr(value)


def cell_text(value: Any) -> str:
    """Write a value from JSON or a spreadsheet as text that reads back to the same value."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        text = number_text(value)
        # A real 1.234 must never be taken for one thousand two hundred and thirty-four.
        return text + "0" if _LOOKS_GROUPED.fullmatch(text) else text
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        return _clock_text(value)
    if isinstance(value, bytes):
        return _bytes_text(value)
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def _clock_text(duration: dt.timedelta) -> str:
    hours, rest = divmod(abs(duration), dt.timedelta(hours=1))
    sign = "-" if duration < dt.timedelta() else ""
    return f"{sign}{hours}:{str(rest).partition(':')[2]}"


def _bytes_text(value: bytes) -> str:
    """Decode bytes that are UTF-8 text, and write any others in hexadecimal."""
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := value.decode()):
            return text
    return f"0x{value.hex()}"


def are_booleans(values: Iterable[Any]) -> bool:
    """Whether Python values hold at least one boolean, and otherwise only None."""
    has_boolean = False
    for value in values:
        if isinstance(value, bool):
            has_boolean = True
        elif value is not None:
            return False
    return has_boolean


def cells_from_values(values: Sequence[Any]) -> Column:
    """Return a number column if each value is None or a number that a float holds exactly, and otherwise text."""
    for value in values:
        is_number = type(value) is float or (type(value) is int and abs(value) <= LARGEST_EXACT_INTEGER)
        if not is_number and value is not None:
            return label_column(map(cell_text, values), "text")
    return Column("number", np.array(values, np.float64))


def as_text(cells: Cells) -> Column:
    """Dictionary-encode the cells, so that each distinct string is parsed only once."""
    if not isinstance(cells, Column):
        encoded = (cells if pa.types.is_dictionary(cells.type) else pc.dictionary_encode(cells)).combine_chunks()
        codes = encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
        return Column("text", codes, tuple(encoded.dictionary.to_pylist()))
    if cells.has_levels:
        return cells
    if cells.kind == "datetime":
        return label_column(cells.to_list(), "text")
    # Only NaN differs from itself.
    return label_column((number_text(v) if v == v else None for v in cells.values.astype(float).tolist()), "text")


def sample_text(cells: Cells, size: int = 60) -> list[str]:
    """Sample non-missing cells from all over the column, for guesses that need not see every row."""
    if isinstance(cells, Column):
        texts: Sequence[str] = cells.levels[:: max(1, len(cells.levels) // size)]
    else:
        texts = _spaced_sample(cells, size)
        if sum(map(bool, texts)) < len(texts) / 2:
            texts = _spaced_sample(cells.filter(pc.not_equal(cells, "")), size)
    return [text for cell in texts if cell and (text := cell.strip()) not in MISSING_AMONG_DATES]


def _spaced_sample(cells: pa.ChunkedArray, size: int) -> list[str]:
    """Return about `size` cells, in short runs that are evenly spaced over the column."""
    if len(cells) <= 2 * size:
        return list(cells.to_pylist())
    # Slices, because taking single rows would first join the chunks.
    return [
        text for start in range(0, len(cells), len(cells) // 6) for text in cells.slice(start, size // 6).to_pylist()
    ]


def rows_equal(column: pa.ChunkedArray, text: str) -> Array:
    """Return a mask of the cells that hold this text. A null counts as empty."""
    mask: Array = pc.equal(pc.utf8_trim_whitespace(column), text).fill_null(not text).to_numpy()
    return mask
