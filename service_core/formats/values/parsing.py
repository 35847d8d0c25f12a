"""Cells into a typed column, under a schema that was decided once. Uploads and new rows both come through here."""

import math
import unicodedata
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from service_core.codes import WarningCode
from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.values import units
from service_core.formats.values.cells import MISSING_AMONG_NUMBERS, MISSING_ANYWHERE, Cells, as_text
from service_core.formats.values.dates import read_dates
from service_core.formats.values.labels import fold_label, with_sorted_levels
from service_core.formats.values.numbers import Quantity, plain_numbers, read_quantity
from service_core.problems import counted, listed, notice, quoted
from service_core.table import Array, Column


@dataclass(slots=True)
class Parsed:
    """A typed column. The masks mark rows, and are set together with `text`."""

    column: Column
    text: Column | None = None  # the cells as written, where the typed values do not tell the whole story
    unreadable: Array | None = None
    foreign: Array | None = None  # in a unit that cannot be converted
    repaired: Array | None = None  # read from another spelling or unit than the plain one

    def cells(self, rows: Array | None) -> list[str]:
        """The distinct cells of the masked rows, as written."""
        if self.text is None or rows is None:
            return []
        return [self.text.levels[code].strip() for code in np.unique(self.text.values[rows])]

    def where(self, rows: Array) -> str:
        return f"{listed(self.cells(rows), 3)} (rows {listed(np.flatnonzero(rows).tolist())}, counted from 0)"


def parse_column(cells: Cells, schema: ColumnSchema) -> Parsed:
    if schema.type == "number":
        return _parse_numbers(cells, schema)
    if schema.type == "datetime":
        return _parse_dates(cells, schema)
    return Parsed(_parse_labels(as_text(cells), schema))


def parse_notices(parsed: Parsed, schema: ColumnSchema, *, advise: bool = True) -> list[Notice]:
    """Advice on the spec is of no use for new rows, whose pipeline is already fitted."""
    unit = quoted(schema.unit or "")
    kinds: tuple[tuple[WarningCode, Array | None, str, str], ...] = (
        ("unparsed_cell", parsed.unreadable, f"read as a {schema.type}", "If they are labels, set `type` to category."),
        ("mixed_units", parsed.foreign, f"converted to {unit}", "The column's `unit` chooses which to keep."),
    )
    found = []
    for code, rows, done, advice in kinds:
        if rows is not None and rows.any():
            cells = f"{counted(int(rows.sum()), 'cell')} of {quoted(schema.name)}"
            message = f"{cells} could not be {done} and became missing: {parsed.where(rows)}."
            found.append(notice(code, f"{message} {advice}" if advise else message, [schema.name]))
    return found


def _missing_numbers(schema: ColumnSchema) -> list[float]:
    quantities = map(read_quantity, schema.missing_values)
    return [quantity.with_point for quantity in quantities if quantity and not quantity.unit]


def _parse_numbers(cells: Cells, schema: ColumnSchema) -> Parsed:
    if isinstance(cells, Column):
        values = cells.values if cells.kind == "number" else None
    else:
        values = plain_numbers(cells, schema.decimal)
    if values is None or np.isinf(values).any():
        text = as_text(cells)
        return parse_quantities(text, [read_quantity(level) for level in text.levels], schema)
    column = Column("number", values)
    return Parsed(column.blanked(np.isin(values, _missing_numbers(schema))) if schema.missing_values else column)


def parse_quantities(text: Column, quantities: list[Quantity | None], schema: ColumnSchema) -> Parsed:
    markers = MISSING_AMONG_NUMBERS.union(schema.missing_values)
    sentinels = _missing_numbers(schema)
    values = np.full(len(quantities), np.nan)
    unreadable, foreign, repaired = np.zeros((3, len(quantities)), dtype=bool)
    by_unit = defaultdict(list)
    for code, (level, quantity) in enumerate(zip(text.levels, quantities, strict=True)):
        if level.strip() in markers:
            continue
        if quantity is None:
            unreadable[code] = True
        elif (value := quantity.value(schema.decimal)) not in sentinels:
            values[code] = value
            repaired[code] = not _is_bare(level, value, schema.decimal)
            by_unit[quantity.unit].append(code)
    by_unit.pop("", None)
    for unit, codes in by_unit.items():
        converted = units.convert(values[codes], unit, schema.unit) if schema.unit else None
        if converted is not None and np.isfinite(converted).all():
            values[codes] = converted
        else:
            values[codes] = np.nan
            repaired[codes] = False
            (foreign if schema.unit else unreadable)[codes] = True
    masks = (text.per_row(mask, False) for mask in (unreadable, foreign, repaired))
    return Parsed(Column("number", text.per_row(values, np.nan)), text, *masks)


def _is_bare(cell: str, value: float, decimal: str | None) -> bool:
    try:
        return float(cell.replace(",", ".") if decimal == "," else cell) == value
    except ValueError:
        return False


def _parse_dates(cells: Cells, schema: ColumnSchema) -> Parsed:
    if not schema.missing_values and not schema.format:
        if isinstance(cells, Column) and cells.kind == "datetime":
            return Parsed(cells)
        if not isinstance(cells, Column) and (column := _iso_dates(cells)):
            return Parsed(column)
    text = as_text(cells)
    markers = MISSING_AMONG_NUMBERS.union(schema.missing_values)
    levels = [level.strip() for level in text.levels]
    values = read_dates(levels, schema.day_first, schema.format)
    for marked in read_dates(schema.missing_values, schema.day_first, schema.format):
        markers |= {level for level, value in zip(levels, values, strict=True) if value == marked}
    values = [math.nan if level in markers else value for level, value in zip(levels, values, strict=True)]
    column = Column("datetime", text.per_row(values, np.nan))
    unreadable = column.missing() & text.per_row([level not in markers for level in levels], False)
    repaired = ~column.missing() & text.per_row([level[4:5] + level[7:8] != "--" for level in levels], False)
    return Parsed(column, text, unreadable, np.zeros_like(repaired), repaired)


def _iso_dates(cells: pa.ChunkedArray) -> Column | None:
    try:
        cells.slice(0, 100).cast(pa.timestamp("us"))
        values = cells.cast(pa.timestamp("us")).cast(pa.int64()).to_numpy().astype(np.float64)
    except pa.ArrowInvalid:
        return None
    # Arrow accepts the year 0, which Python cannot show.
    return None if (values < -62135510400e6).any() or (values > 253402297200e6).any() else Column("datetime", values)


def _parse_labels(text: Column, schema: ColumnSchema) -> Column:
    labels: list[str | None] = []
    extra = {fold_label(marker) if read_quantity(marker) else marker for marker in schema.missing_values}
    for level in text.levels:
        label = unicodedata.normalize("NFC", level.strip())
        is_missing = label in MISSING_ANYWHERE or (extra and (label in extra or _as_number(label) in extra))
        labels.append(None if is_missing else label)
    if len(labels) < 10 and all(label is None or label.lower() in ("true", "false") for label in labels):
        labels = [label and label.lower() for label in labels]
    column = Column(schema.type, text.values, text.levels).relabelled(labels)
    return with_sorted_levels(column) if schema.type == "category" else column


def _as_number(label: str) -> str:
    return fold_label(label) if label[-1:].isdigit() else label
