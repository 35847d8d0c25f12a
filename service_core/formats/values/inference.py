"""Deciding a column's type and formats from its cells."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from service_core.documents.datasets import ColumnSchema, ReadOptions
from service_core.documents.notices import Notice
from service_core.formats.values import units
from service_core.formats.values.cells import (
    LARGEST_EXACT_INTEGER,
    MAYBE_MISSING,
    MISSING_AMONG_NUMBERS,
    Cells,
    as_text,
    sample_text,
)
from service_core.formats.values.dates import SERIAL, day_orders, has_offset, looks_like_date
from service_core.formats.values.numbers import CURRENCY, Decimal, Quantity, decimal_shown, plain_numbers, read_quantity
from service_core.formats.values.parsing import Parsed, parse_column, parse_notices, parse_quantities
from service_core.problems import counted, listed, notice, quoted
from service_core.table import Column

MOST_PLACEHOLDERS = 1000
_DATE_NAME = re.compile(
    r"date|datum|日期|day$|_at$|_on$|^(dob|born|created|joined|opened|start|end|due)$", re.IGNORECASE
)
_CODE = r"^\s*(0[0-9]+|[0-9]{16,})\s*$"


@dataclass
class Typed:
    schema: ColumnSchema
    parsed: Parsed
    notices: list[Notice] = field(default_factory=list)


@dataclass(frozen=True)
class FileConventions:
    """What the file as a whole says about columns that do not speak for themselves."""

    options: ReadOptions
    shown: Mapping[str, Decimal | None] = field(default_factory=dict)
    delimiter: str | None = None

    @classmethod
    def of(cls, columns: Mapping[str, Cells], options: ReadOptions, delimiter: str | None) -> "FileConventions":
        shown = {}
        for name, cells in columns.items():
            sample = sample_text(cells)
            marked = [quantity for cell in sample if ("." in cell or "," in cell) and (quantity := read_quantity(cell))]
            # A rare "64,356" is more likely a list of codes than a sign of how the file writes numbers.
            if len(marked) > len(sample) / 10:
                shown[name] = decimal_shown(marked)
        return cls(options, shown, delimiter)

    def decimal(self, name: str | None = None) -> Decimal | None:
        """The decimal mark that is asked for, else the column's, else the one that all telling columns share."""
        if mark := self.options.decimal or self.shown.get(name or ""):
            return mark
        if "." in self.shown.values():
            return "."
        return "," if "," in self.shown.values() else None


def infer_column(name: str, cells: Cells, conventions: FileConventions) -> Typed:
    typed = _infer(name, cells, conventions)
    if typed.schema.type == "number" and not typed.schema.unit and _DATE_NAME.search(name):
        values = typed.parsed.column.present()
        if len(values) and values.min() > 20_000 and values.max() < 55_000:
            message = (
                f"{quoted(name)} was read as numbers, but {values[0]:g} may be a spreadsheet's number for a date. "
                f'If so, give the column `"format": "{SERIAL}"` in the spec.'
            )
            typed.notices.append(notice("ambiguous_date", message, [name]))
    return typed


def _infer(name: str, cells: Cells, conventions: FileConventions) -> Typed:
    schema = ColumnSchema(name=name, type="number", missing_values=conventions.options.missing_values)
    if isinstance(cells, Column) and not cells.has_levels:
        return _typed(cells, schema.model_copy(update={"type": cells.kind}))
    sample = [cell for cell in sample_text(cells) if cell not in schema.missing_values]
    dates = [cell for cell in sample if looks_like_date(cell)]
    if dates and (len(dates) > len(sample) / 2 or len(set(sample) - set(dates)) == 1):
        typed = infer_dates(cells, schema, conventions.options.day_first)
        if typed.schema.type != "datetime" or _is_mostly_read(typed.parsed):
            return typed
    elif sum(read_quantity(cell) is None for cell in set(sample)) <= max(1, len(set(sample)) * 0.75):
        numbers = infer_numbers(cells, schema, conventions, sample)
        if _is_mostly_read(numbers.parsed) and not _are_codes(cells, numbers.parsed.column):
            return numbers
    return infer_labels(cells, schema)


def _typed(cells: Cells, schema: ColumnSchema, parsed: Parsed | None = None) -> Typed:
    """The column under this schema, which also remembers what could not be read."""
    parsed = parsed or parse_column(cells, schema)
    if parsed.text is not None:
        foreign = {quantity.unit for cell in parsed.cells(parsed.foreign) if (quantity := read_quantity(cell))}
        placeholders = parsed.cells(parsed.unreadable)[:MOST_PLACEHOLDERS]
        schema = schema.model_copy(update={"placeholders": placeholders, "foreign_units": sorted(foreign)})
    return Typed(schema, parsed, parse_notices(parsed, schema))


def _is_mostly_read(parsed: Parsed) -> bool:
    """Whether the unreadable cells are strays among values, rather than labels among labels."""
    if parsed.unreadable is None or not parsed.unreadable.any():
        return True
    assert parsed.foreign is not None
    strays = parsed.cells(parsed.unreadable)
    read = parsed.column.present()
    n_strays = int(parsed.unreadable.sum())
    distinct = len(np.unique(read))
    share = n_strays / (n_strays + len(read) + parsed.foreign.sum())
    if distinct <= 12 and n_strays > 1 and any(re.search("[0-9]", stray) for stray in strays):
        return False  # a scale with an open end, such as 0, 1, 2, 3+
    if len(strays) == 1:
        return bool(share < 0.5 or distinct >= 3)
    return bool(share <= 0.1 or (len(strays) <= 3 and share <= 0.34 and distinct >= 4))


def _are_codes(cells: Cells, numbers: Column) -> bool:
    """Whole numbers that a float would spoil: with leading zeros, or too long."""
    values = numbers.present()
    if not (values == np.rint(values)).all():
        return False
    if isinstance(cells, Column):
        codes = [level.strip() for level in cells.levels if re.match(_CODE, level)]
    else:
        codes = pc.unique(cells.filter(pc.match_substring_regex(cells, _CODE))).to_pylist()
    return any(code.strip()[0] == "0" or float(code) > LARGEST_EXACT_INTEGER for code in codes)


def infer_numbers(cells: Cells, schema: ColumnSchema, conventions: FileConventions, sample: list[str]) -> Typed:
    decimal = conventions.decimal(schema.name)
    if decimal is None:
        # Where semicolons part the fields, that is usually because commas mark decimals.
        decimal = "," if conventions.delimiter == ";" and any("," in cell for cell in sample) else "."
    values = None if isinstance(cells, Column) else plain_numbers(cells, decimal)
    if values is not None:
        typed = _typed(Column("number", values), schema.model_copy(update={"decimal": decimal}))
        proven = conventions.shown.get(schema.name)
    else:
        text = as_text(cells)
        quantities = [read_quantity(level) for level in text.levels]
        counts = text.level_counts().tolist()
        false_units = units.false_units(quantities, counts) - {schema.unit}
        quantities = [None if q and q.unit in false_units else q for q in quantities]
        proven = decimal_shown(quantities)
        decimal = conventions.options.decimal or proven or decimal
        unit = schema.unit or _main_unit(quantities, counts)
        schema = schema.model_copy(update={"decimal": decimal, "unit": unit})
        typed = _typed(text, schema, parse_quantities(text, quantities, schema))
        typed.notices += _unit_notices(schema, quantities, counts)
    if not proven and not conventions.options.decimal:
        typed.notices += _ambiguous_number(typed.schema, sample, conventions)
    return typed


def _main_unit(quantities: list[Quantity | None], counts: list[int]) -> str | None:
    unit = units.commonest_unit(quantities, counts)
    if unit is None or units.is_known(unit):
        return unit
    # An unknown word after one number in a thousand is a stray, not the unit of the rest.
    with_unit = sum(count for q, count in zip(quantities, counts, strict=True) if q and q.unit)
    bare = sum(count for q, count in zip(quantities, counts, strict=True) if q and not q.unit)
    return unit if with_unit >= bare else None


def _unit_notices(schema: ColumnSchema, quantities: list[Quantity | None], counts: list[int]) -> list[Notice]:
    cells: dict[str, int] = {}
    for quantity, count in zip(quantities, counts, strict=True):
        if quantity and quantity.unit not in schema.foreign_units and (quantity.unit or quantity.with_point):
            cells[quantity.unit] = cells.get(quantity.unit, 0) + count
    bare = cells.pop("", 0)
    if not schema.unit or not cells:
        return []
    found = []
    name = quoted(schema.name)
    unit = quoted(schema.unit)
    others = [other for other in cells if not units.is_same(other, schema.unit)]
    if converted := [other for other in others if units.convert(np.ones(1), other, schema.unit) is not None]:
        count = sum(cells[other] for other in converted)
        message = f"Converted {counted(count, 'cell')} of {name} from {listed(converted)} to {unit}."
        found.append(notice("units_converted", message, [schema.name], "info"))
    if bare:
        message = f"Assumed {unit} for {counted(bare, 'cell')} of {name} without a unit."
        found.append(notice("unit_assumed", message, [schema.name]))
    return found


def _ambiguous_number(schema: ColumnSchema, sample: list[str], conventions: FileConventions) -> list[Notice]:
    open_cells = [(cell, q) for cell in sample if (q := read_quantity(cell)) and q.is_ambiguous]
    if not open_cells:
        return []
    cell, quantity = open_cells[0]
    if "," in cell:
        is_usual = bool(conventions.decimal() or conventions.delimiter == "," or re.match(CURRENCY, cell))
    else:
        # 950 beside 1.200 is suspicious, where a column printed with three decimals throughout is not.
        is_usual = schema.decimal == "." and len(open_cells) == len(sample) and conventions.delimiter != ";"
        is_usual = is_usual or (conventions.decimal() == "." and not any(c.endswith("0") for c, _ in open_cells))
    if is_usual:
        return []
    other = "," if schema.decimal == "." else "."
    message = (
        f"{quoted(cell)} in {quoted(schema.name)} was read as {quantity.value(schema.decimal):g}, and no cell of "
        f"that column shows which mark is the decimal one. If that is wrong, upload with `decimal={other}`."
    )
    return [notice("ambiguous_number", message, [schema.name])]


def infer_dates(cells: Cells, schema: ColumnSchema, day_first: bool | None) -> Typed:
    schema = schema.model_copy(update={"type": "datetime", "day_first": day_first})
    typed = _typed(cells, schema)
    text = typed.parsed.text
    if text is None:
        return typed
    if day_first is None and not schema.format:
        proven, open_cell = day_orders(text.levels)
        if len(proven) == 1:
            typed = _typed(text, schema.model_copy(update={"day_first": proven.pop()}))
        elif open_cell:
            message = (
                f"{quoted(open_cell)} in {quoted(schema.name)} could be day first or month first, so the column was "
                "kept as text. Upload with `day_first=true` or `day_first=false`, or give the column a `format`."
            )
            typed = _typed(text, schema.model_copy(update={"type": "text"}))
            typed.notices.append(notice("ambiguous_date", message, [schema.name]))
            return typed
    if any(map(has_offset, text.levels[:1000])):
        message = f"Times with an offset in {quoted(schema.name)} were converted to UTC."
        typed.notices.append(notice("converted_to_utc", message, [schema.name], "info"))
    return typed


def infer_labels(cells: Cells, schema: ColumnSchema) -> Typed:
    text = as_text(cells)
    counts = text.level_counts()
    is_filled = np.array([level.strip() not in MISSING_AMONG_NUMBERS for level in text.levels], dtype=bool)
    distinct, filled = int((is_filled & (counts > 0)).sum()), int(counts[is_filled].sum())
    is_prose = distinct > filled / 2 and np.mean([level.count(" ") for level in text.levels[:200]]) >= 5
    is_text = is_prose or (distinct > 50 and distinct > filled / 2) or (distinct >= 20 and distinct >= 0.95 * filled)
    typed = _typed(text, schema.model_copy(update={"type": "text" if is_text else "category"}))
    if kept := sorted(MAYBE_MISSING.intersection(typed.parsed.column.levels)):
        message = (
            f"{listed(kept)} in {quoted(schema.name)} was kept as a label. "
            "If it means missing, add it to `missing_values`."
        )
        typed.notices.append(notice("ambiguous_missing", message, [schema.name]))
    return typed


def declare_column(cells: Cells, schema: ColumnSchema, is_new_type: bool) -> Typed:
    """Read cells under a type that the user chose. Formats are still worked out, if they were not before."""
    if schema.type == "datetime":
        return infer_dates(cells, schema, schema.day_first)
    if schema.type == "number" and is_new_type and isinstance(cells, Column) and cells.has_levels:
        return infer_numbers(cells, schema, FileConventions(ReadOptions()), sample_text(cells))
    return _typed(cells, schema)
