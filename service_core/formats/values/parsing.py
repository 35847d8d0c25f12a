"""Parsing cells into a typed column under a fixed schema. Uploads and new rows share this code.

A remark is text beside a number, such as the `<` of `<0.5`. Cells with a remark, and cells that cannot be read, keep
their text in a note column that goes with the typed one.

Text is dictionary-encoded first, so that each distinct cell, or level, is parsed once. A missing marker is a cell that
means missing, such as `N/A`.

The schema records what was learned about the column: its `unit`, the `remarks` that it may have, its `placeholders`
(words that stand in for a value) and its `foreign_units` (seen, but not convertible). Its `notation` says how numbers
are written: as clocks (`h:mm`, `m:ss`), with k or M (`magnitudes`), as 0 and 1 (`flag`), or as fractions that a
spreadsheet shows in `percent`. A `Quantity` is a cell's unit and its number under each decimal mark.
"""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from service_core.documents.datasets import ColumnSchema
from service_core.formats.values import dates, units
from service_core.formats.values.cells import (
    MISSING_AMONG_DATES,
    MISSING_AMONG_NUMBERS,
    MISSING_ANYWHERE,
    Cells,
    as_text,
)
from service_core.formats.values.durations import read_duration
from service_core.formats.values.numbers import Quantity, plain_numbers, read_quantity, split_remark
from service_core.labels import loose_key, with_sorted_levels
from service_core.row_warnings import AffectedRows
from service_core.table import Array, Column

_TRUTH_VALUES = {"true": 1.0, "false": 0.0}


class Reading(IntEnum):
    """How a cell was read."""

    PLAIN = 0  # a bare value, or a missing marker
    PARSED = 1  # the same value from another spelling, as in `74 bhp`
    CONVERTED = 2  # from another unit
    REMARKED = 3  # a number with a remark, as in `<0.5`
    FOREIGN = 4  # in a unit that cannot be converted, and so missing
    WORD = 5  # text that holds no value, such as `refused`, and so missing


# Cells that were read in these ways hold more than their typed value, so the note column keeps their text.
READINGS_WITH_NOTE = (Reading.REMARKED, Reading.FOREIGN, Reading.WORD)


@dataclass(slots=True)
class Parsed:
    """A typed column, with the original text and how each distinct cell was read."""

    column: Column
    text: Column | None = None  # the cells as written, if the typed values alone do not preserve them
    readings: Array | None = None  # the Reading of each level of `text`

    def levels_read_as(self, *readings: Reading) -> Array:
        """Return a mask of the levels of `text` that were read in one of these ways."""
        is_wanted = np.array([reading in readings for reading in Reading])
        return is_wanted[:0] if self.readings is None else np.asarray(is_wanted[self.readings])

    def rows(self, *readings: Reading) -> Array:
        """Return a mask of the rows that were read in one of these ways."""
        if self.text is None:
            return np.zeros(len(self.column.values), dtype=bool)
        # A missing cell has the code -1, which selects the appended False.
        return np.asarray(np.append(self.levels_read_as(*readings), False)[self.text.values])

    def cells(self, rows: Array) -> list[str]:
        """Return the distinct cells of the masked rows, as written."""
        if self.text is None:
            return []
        return [self.text.levels[code].strip() for code in np.unique(self.text.values[rows])]

    def affected(self, mask: Array, first_row: int = 0) -> AffectedRows:
        """Describe the masked rows, with their cells as written."""
        return AffectedRows.at(first_row + np.flatnonzero(mask), self.text and self.text.take(mask))

    def notes(self, source: str) -> Column:
        """Build the note column: the original text of each cell that holds more than its value."""
        if self.text is None:
            return Column("note", np.full(len(self.column.values), -1, dtype=np.int32), sources=(source,))
        is_noted = self.levels_read_as(*READINGS_WITH_NOTE).tolist()
        notes = [level.strip() if noted else None for level, noted in zip(self.text.levels, is_noted, strict=True)]
        return self.text.relabelled(notes)._replace(kind="note", sources=(source,))


def parse_column(cells: Cells, schema: ColumnSchema) -> Parsed:
    """Convert cells to the schema's type. A cell that cannot be read becomes missing, and `Parsed` records why."""
    if schema.type == "number":
        return _parse_numbers(cells, schema)
    if schema.type == "datetime":
        return _parse_dates(cells, schema)
    return Parsed(_parse_labels(as_text(cells), schema))


def note_kind(cell: str) -> str:
    """Return what a note adds to its number: `<` for `<0.5`, `km/kg` for `33 km/kg`, or else the whole word."""
    if remarked := split_remark(cell):
        return remarked[0]
    quantity = read_quantity(cell)
    return quantity.unit if quantity and quantity.unit else loose_key(cell)


def quantities_of(cells: Sequence[str], notation: str | None) -> list[Quantity | None]:
    """Read each cell's number and unit, or None if it has no number. A clock notation allows durations too."""
    if notation in ("h:mm", "m:ss"):
        return [read_duration(cell, starts_with_minutes=notation == "m:ss") or read_quantity(cell) for cell in cells]
    return [read_quantity(cell) for cell in cells]


def _missing_numbers(schema: ColumnSchema) -> list[float]:
    """Return the schema's missing markers that are plain numbers, such as -999."""
    quantities = map(read_quantity, schema.missing_values)
    return [quantity.value_if_point for quantity in quantities if quantity and not quantity.unit]


def _parse_numbers(cells: Cells, schema: ColumnSchema) -> Parsed:
    # Cells are a `Column` if the file's format typed them, and otherwise Arrow text. Plain numbers take a fast path.
    if isinstance(cells, Column):
        values = cells.values if cells.kind == "number" else None
    else:
        values = plain_numbers(cells, schema.decimal)
    if values is None or np.count_nonzero(np.isinf(values)):
        text = as_text(cells)
        return parse_quantities(text, quantities_of(text.levels, schema.notation), schema)
    column = cells if isinstance(cells, Column) else Column("number", values)
    return Parsed(column.blanked(np.isin(values, _missing_numbers(schema))) if schema.missing_values else column)


def parse_quantities(text: Column, quantities: Sequence[Quantity | None], schema: ColumnSchema) -> Parsed:
    """Build a number column from `quantities`, which has one entry for each level of `text`."""
    markers = MISSING_AMONG_NUMBERS.union(schema.missing_values)
    sentinels = _missing_numbers(schema)
    values = np.full(len(quantities), np.nan)
    readings = np.zeros(len(quantities), dtype=np.int8)
    by_unit = defaultdict(list)
    for code, (level, quantity) in enumerate(zip(text.levels, quantities, strict=True)):
        if level.strip() in markers:
            continue
        quantity, reading = _special_reading(level, quantity, schema)
        if quantity is None:
            readings[code] = Reading.WORD
        elif (value := quantity.value(schema.decimal)) not in sentinels:
            values[code] = value
            readings[code] = reading or (Reading.PLAIN if _is_bare(level, value, schema.decimal) else Reading.PARSED)
            by_unit[quantity.unit].append(code)
    by_unit.pop("", None)
    for unit, codes in by_unit.items():
        values[codes], readings[codes] = _convert_to_column_unit(values[codes], readings[codes], unit, schema)
    return Parsed(Column("number", text.per_row(values, np.nan)), text, readings)


def _special_reading(
    cell: str, quantity: Quantity | None, schema: ColumnSchema
) -> tuple[Quantity | None, Reading | None]:
    """Read a number with a known remark or status flag, or true/false in a 0/1 column.

    Return the quantity and how it was read. For any other cell, return `quantity` unchanged and None.
    """
    if schema.remarks and (remarked := split_remark(cell)) and remarked[0] in schema.remarks:
        return remarked[1], Reading.REMARKED
    if quantity and (quantity.unit in schema.remarks or _has_new_status_flag(cell, quantity, schema)):
        return quantity._replace(unit=""), Reading.REMARKED
    if schema.notation == "flag" and (truth := _TRUTH_VALUES.get(cell.strip().lower())) is not None:
        return Quantity(truth, truth, None, "", attached=False), Reading.PARSED
    return quantity, None


def _has_new_status_flag(cell: str, quantity: Quantity, schema: ColumnSchema) -> bool:
    """Whether the cell's suffix is a status flag, such as `p` for provisional, that training did not see.

    Official statistics use such flags. A column that had some in training may have others in the next release.
    """
    if not schema.remarks or not units.may_be_status_flag(quantity.unit) or cell.strip() in schema.placeholders:
        return False
    return schema.unit is None and any(map(units.is_status_flag, schema.remarks))


def _convert_to_column_unit(values: Array, readings: Array, unit: str, schema: ColumnSchema) -> tuple[Array, Array]:
    """Convert values from `unit` to the column's unit, and update their readings. They become NaN if that fails."""
    if unit == "%" and schema.notation == "percent":
        converted: Array | None = values / 100
    elif unit == "h" and not schema.unit and schema.notation == "h:mm":
        converted = values
    else:
        converted = None if unit in schema.foreign_units else units.convert(values, unit, schema)
    if converted is None or not np.isfinite(converted).all():
        return np.full(len(values), np.nan), np.full(len(values), Reading.FOREIGN if schema.unit else Reading.WORD)
    # Clock notation and multipliers are other spellings of the number, so they do not count as conversions.
    if converted is values or schema.notation or unit == "k":
        return converted, readings
    return converted, np.maximum(readings, Reading.CONVERTED)


def _is_bare(cell: str, value: float, decimal: str | None) -> bool:
    """Whether the cell is just `value`, with no unit, currency or thousands mark."""
    try:
        return float(cell.replace(",", ".") if decimal == "," else cell) == value
    except ValueError:
        return False


def date_style(schema: ColumnSchema) -> dates.DateStyle:
    """Collect the schema's settings that say how its dates are written."""
    first_year = schema.first_year or dates.POSIX_FIRST_YEAR
    pattern = None if schema.format == dates.DAY_MONTH_SWAPPED else schema.format
    return dates.DateStyle(schema.day_first, pattern, first_year, schema.zone == "local", schema.language)


def _parse_dates(cells: Cells, schema: ColumnSchema) -> Parsed:
    if not schema.missing_values and not schema.format:
        if isinstance(cells, Column) and cells.kind == "datetime":
            return Parsed(cells)
        if not isinstance(cells, Column) and (column := _iso_dates(cells, with_offsets=schema.zone == "utc")):
            return Parsed(column)
    text = as_text(cells)
    levels = [level.strip() for level in text.levels]
    unswapped = dates.unswapped(levels) if schema.format == dates.DAY_MONTH_SWAPPED else None
    values = np.array(dates.read_dates(unswapped or levels, date_style(schema)))
    markers = MISSING_AMONG_DATES.union(schema.missing_values)
    is_marker = np.array([level in markers for level in levels], dtype=bool)
    is_marker |= np.isin(values, dates.read_dates(schema.missing_values, date_style(schema)))
    words = set(schema.placeholders)
    is_word = np.isnan(values) | np.array([level in words for level in levels], dtype=bool)
    # ISO 8601 dates are recognised by the two hyphens of YYYY-MM-DD.
    is_iso = np.array([not unswapped and level[4:5] + level[7:8] == "--" for level in levels], dtype=bool)
    readings = np.select([is_marker, is_word, is_iso], [Reading.PLAIN, Reading.WORD, Reading.PLAIN], Reading.PARSED)
    values[is_marker | is_word] = math.nan
    return Parsed(Column("datetime", text.per_row(values, np.nan)), text, readings)


def _iso_dates(cells: pa.ChunkedArray, *, with_offsets: bool) -> Column | None:
    """Parse ISO 8601 dates with Arrow, which is much faster. Return None if any cell is something else."""
    kind = pa.timestamp("us", "UTC" if with_offsets else None)
    with suppress(pa.ArrowInvalid):
        # A cast that fails is slow, so a few rows are tried first.
        cells.slice(0, 100).cast(kind)
        values = cells.cast(kind).cast(pa.int64()).to_numpy().astype(np.float64)
        # Arrow accepts the year 0, which Python cannot show.
        if not ((values < dates.MIN_MICROSECONDS) | (values > dates.MAX_MICROSECONDS)).any():
            return Column("datetime", values)
    return None


def _parse_labels(text: Column, schema: ColumnSchema) -> Column:
    """Trim and normalise the labels, turn missing markers into missing values, and lower-case true and false."""
    labels: list[str | None] = []
    own_markers = {loose_key(marker) if read_quantity(marker) else marker for marker in schema.missing_values}
    if not schema.keeps_null:
        own_markers.add("Null")  # older stored columns read it as missing, and newer ones as a label
    has_numeric_markers = bool(schema.missing_values)
    for level in text.levels:
        label = unicodedata.normalize("NFC", level.strip())
        is_missing = (
            label in MISSING_ANYWHERE
            or label in own_markers
            or (has_numeric_markers and _fold_if_numeric(label) in own_markers)
        )
        labels.append(None if is_missing else label)
    if len(labels) < 10 and all(label is None or label.lower() in _TRUTH_VALUES for label in labels):
        labels = [label and label.lower() for label in labels]
    column = Column(schema.type, text.values, text.levels).relabelled(labels)
    return with_sorted_levels(column) if schema.type == "category" else column


def _fold_if_numeric(label: str) -> str:
    """Give a numeric label its standard spelling, so that `-999.0` matches the marker `-999`."""
    return loose_key(label) if label[-1:].isdigit() else label
