"""Inferring how a column's numbers are written: their decimal mark, unit and notation.

`inference` calls this module when a sample looks like numbers. Each distinct cell is split into a `Quantity`, a number
with a suffix. The suffixes of the whole column then show whether they are units (`5 kg`), multipliers (`5k`), or
remarks, which qualify a number without changing it (`<5`, or `5 p` for provisional). The notation is the way of writing
the number itself, such as `h:mm`.

A cell proves a decimal mark if it can be read in only one way, as 1.5 can and 1.500 cannot. A quantity's `unit` is its
suffix. A text column's `levels` are its distinct cells.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from service_core.documents.datasets import ColumnSchema, Notation
from service_core.documents.notices import Notice
from service_core.formats.values import units
from service_core.formats.values.cells import Cells, as_text
from service_core.formats.values.conventions import FileConventions
from service_core.formats.values.durations import clocks_start_with_minutes, is_ambiguous_clock, read_duration
from service_core.formats.values.numbers import (
    CURRENCY,
    Quantity,
    decimal_shown,
    plain_numbers,
    read_quantity,
    split_remark,
)
from service_core.formats.values.parsing import Parsed, Reading, parse_quantities, quantities_of
from service_core.formats.values.typed import TypedColumn, is_surely_unit, typed_as
from service_core.formats.values.unit_spellings import MAGNITUDES, NEGATIVE_SIDES
from service_core.problems import counted, listed, notice, quoted
from service_core.table import Column

_MAX_REMARKS = 100
_THREE_DIGITS_AFTER_MARK = re.compile(r"[.,．，]\d{3}(?!\d)")


class _Suffixes(NamedTuple):
    """The units, flags and other suffixes that follow a column's numbers."""

    counts: Counter[str]  # the number of cells by suffix, with "" for bare numbers
    spaced: set[str]  # the suffixes that follow a space in at least one cell

    @classmethod
    def of(cls, quantities: Sequence[Quantity | None], counts: Sequence[int]) -> "_Suffixes":
        """Tally the suffixes, from each distinct cell's quantity and its number of rows."""
        suffixes = cls(counts=Counter(), spaced=set())
        for quantity, count in zip(quantities, counts, strict=True):
            if quantity and count:
                suffixes.counts[quantity.unit] += count
                if not quantity.attached:
                    suffixes.spaced.add(quantity.unit)
        return suffixes

    @property
    def n_bare(self) -> int:
        """The number of cells that hold a number without a suffix."""
        return self.counts[""]

    @property
    def units(self) -> list[str]:
        """The suffixes, most common first."""
        return [unit for unit, _ in self.counts.most_common() if unit]


def infer_numbers(cells: Cells, schema: ColumnSchema, conventions: FileConventions, sample: list[str]) -> TypedColumn:
    """Read the cells as numbers, working out their decimal mark, unit and notation.

    `schema` may already have a unit that the user chose, or the notation `percent` from a workbook's cell format.
    `typed_as` bundles the parsed cells with their schema, and warns about those that could not be read.
    """
    # The mark comes from the user's `decimal` option, or else a sample of this column, or else the other columns.
    decimal = conventions.decimal(schema.name)
    if decimal is None:
        # Where semicolons separate the fields, that is usually because commas mark decimals.
        decimal = "," if conventions.delimiter == ";" and any("," in cell for cell in sample) else "."
    schema = schema.model_copy(update={"decimal": decimal})
    # The fast path is for text that is all bare numbers. A `Column` has already been typed by the file's format.
    values = None if isinstance(cells, Column) else plain_numbers(cells, decimal)
    if values is not None:
        typed = typed_as(Column("number", values), schema)
        is_mark_proven = conventions.proven_marks.get(schema.name) is not None
    else:
        text = as_text(cells)
        notation = _clock_notation(text, sample)
        quantities = quantities_of(text.levels, notation)
        proven_mark = decimal_shown(quantities)
        update = {
            "decimal": conventions.options.decimal or proven_mark or decimal,
            "notation": notation or schema.notation,
        }
        typed = _parse_with_units(text, quantities, schema.model_copy(update=update))
        is_mark_proven = proven_mark is not None
    if not is_mark_proven and not conventions.options.decimal:
        typed.notices += _ambiguous_mark_notices(typed.schema, sample, conventions)
    return typed


def _clock_notation(text: Column, sample: list[str]) -> Notation | None:
    """Return `h:mm` or `m:ss` if the sample has durations or times of day, and otherwise None."""
    if not any(map(read_duration, sample)):
        return None
    return "m:ss" if clocks_start_with_minutes([level.strip() for level in text.levels]) else "h:mm"


def _parse_with_units(text: Column, quantities: list[Quantity | None], schema: ColumnSchema) -> TypedColumn:
    """Choose the unit and the remarks, and parse the column. `quantities` has one entry for each distinct cell."""
    suffixes = _Suffixes.of(quantities, text.level_counts().tolist())
    if not schema.unit:
        schema = schema.model_copy(update=_unit_and_notation(suffixes, text, quantities, schema))
    parsed = parse_quantities(text, quantities, schema)
    if remarks := _common_remarks(parsed):
        schema = schema.model_copy(update={"remarks": schema.remarks + remarks})
        parsed = parse_quantities(text, quantities, schema)
    typed = typed_as(text, schema, parsed)
    typed.notices += _unit_notices(parsed, schema, suffixes)
    return typed


def _unit_and_notation(
    suffixes: _Suffixes, text: Column, quantities: list[Quantity | None], schema: ColumnSchema
) -> dict[str, Any]:
    """Decide whether the suffixes are a unit, multipliers or remarks, and return the schema fields that say so."""
    if schema.notation in ("h:mm", "m:ss"):
        return {"unit": _clock_unit(text, quantities, schema.notation, has_bare=suffixes.n_bare > 0)}
    if _are_magnitudes(suffixes):
        return {"notation": "magnitudes"}
    if schema.notation == "percent":
        return {}
    if _are_status_flags(suffixes, quantities):
        return {"remarks": suffixes.units}
    is_mostly_bare = suffixes.n_bare > 0.9 * suffixes.counts.total()
    if is_mostly_bare and suffixes.units and not re.match(f"{CURRENCY}|%", suffixes.units[0]):
        # A few cells in cm do not prove that the bare numbers are in cm. With one such unit, it becomes a remark.
        is_sure = len(suffixes.units) == 1 and is_surely_unit(suffixes.units[0])
        return {"remarks": suffixes.units if is_sure else []}
    return {"unit": _main_unit(suffixes)}


def _clock_unit(text: Column, quantities: list[Quantity | None], notation: str, *, has_bare: bool) -> str | None:
    """Choose the unit of durations. Return None if 3:45 could be hours or minutes; it is then read as 3.75.

    `has_bare` says that the column also has plain numbers.
    """
    if notation == "m:ss":
        # Beside 1:01.40, 59.80 is a time under a minute.
        has_fractions = any(is_ambiguous_clock(level) and re.search("[.,]", level) for level in text.levels)
        return "s" if has_bare and has_fractions else "min"
    # Each cell that was read as a duration, with its length in hours.
    clocks = [
        (level, quantity.value_if_point)
        for level, quantity in zip(text.levels, quantities, strict=True)
        if quantity and quantity.unit == "h"
    ]
    if all(is_ambiguous_clock(level) for level, _ in clocks):
        return None
    longest = max(abs(hours) for _, hours in clocks)
    return "h" if longest >= 1 else "min" if longest >= 1 / 60 else "s"


def _are_magnitudes(suffixes: _Suffixes) -> bool:
    """Whether the suffixes are multipliers such as k and M. One capital alone may be a unit, as in 300K."""
    letters = [unit for unit in suffixes.units if unit in MAGNITUDES]
    if not letters or suffixes.units[0] not in MAGNITUDES:
        return False
    if any(len(unit) > 1 or not unit.isupper() for unit in letters):
        return True
    return len(letters) > 1 or (letters == ["K"] and suffixes.n_bare > 0)


def _are_status_flags(suffixes: _Suffixes, quantities: list[Quantity | None]) -> bool:
    """Whether the suffixes are status flags, such as the `p` for provisional that statistics offices write."""
    if not suffixes.units or len(suffixes.counts) < 2:
        return False
    # `d` and `s` can be flags or units. They count as flags only if most numbers are bare, or if the column also has a
    # flag that cannot be a unit.
    are_letters = all(re.fullmatch("[a-z]", unit) and unit in suffixes.spaced for unit in suffixes.units)
    if are_letters and len(suffixes.units) > 1 and suffixes.n_bare > suffixes.counts.total() / 2:
        return True
    if not all(map(units.may_be_status_flag, suffixes.units)):
        return False
    has_several = len(suffixes.units) > 1
    sure_flags = [unit for unit in suffixes.units if units.is_status_flag(unit) and (len(unit) == 1 or has_several)]
    # On whole numbers, 12b and 12 B are more likely addresses or labels.
    has_decimals = any(quantity and quantity.unit and quantity.value_if_point % 1 for quantity in quantities)
    is_lower_case = any(unit.islower() and unit in suffixes.spaced for unit in sure_flags)
    return is_lower_case or (bool(sure_flags) and has_decimals and suffixes.n_bare > 0)


def _main_unit(suffixes: _Suffixes) -> str | None:
    """Choose the column's unit, normally its commonest suffix. Return None if that may be part of a label."""
    if not suffixes.units:
        return None
    unit = suffixes.units[0]
    # Some suffixes are signs. `NEGATIVE_SIDES` maps S to N, W to E and DR (debit) to CR, as `side_of` spells them.
    sides = {units.side_of(other): other for other in suffixes.units}
    if (positive := NEGATIVE_SIDES.get(units.side_of(unit))) in sides:
        return sides[positive]  # with both N and S, the unit is N, so that S becomes negative
    if is_surely_unit(unit):  # a known unit, other than a single capital
        return unit
    if " " in unit and unit.istitle():
        return None  # a name, as in 12 High St
    # Any other suffix may be what distinguishes 12A from 12, so bare numbers are not assumed to have it.
    n_bare = suffixes.n_bare
    is_word = unit in suffixes.spaced or not unit.isascii()
    return unit if not n_bare or (is_word and n_bare <= 0.1 * suffixes.counts.total()) else None


def _common_remarks(parsed: Parsed) -> list[str]:
    """Return the commonest remarks, such as the `<` of `<0.5`, among the cells that could not be read."""
    # `FOREIGN` cells have a unit that cannot be converted, and `WORD` cells hold no value.
    unread = parsed.cells(parsed.rows(Reading.FOREIGN, Reading.WORD))
    remarks = Counter(split[0] for cell in unread if (split := split_remark(cell)))
    # In `5 (kg)` the brackets hold a known (listed) unit, and the number alone would be wrong.
    return sorted(remark for remark, _ in remarks.most_common(_MAX_REMARKS) if not units.is_listed(remark))


def _unit_notices(parsed: Parsed, schema: ColumnSchema, suffixes: _Suffixes) -> list[Notice]:
    """Report the cells that were converted from another unit, and the bare numbers that were given the unit."""
    notices = []
    name = quoted(schema.name)
    is_converted = parsed.rows(Reading.CONVERTED)
    if is_converted.any():
        others = dict.fromkeys(
            quantity.unit for cell in parsed.cells(is_converted) if (quantity := read_quantity(cell))
        )
        cells = counted(int(is_converted.sum()), "cell")
        message = f"Converted {cells} of {name} from {listed(others)} to {quoted(schema.unit)}."
        notices.append(notice("units_converted", message, [schema.name], "info"))
    # Zero is zero in any unit.
    n_bare = suffixes.n_bare - int(np.count_nonzero(parsed.rows(Reading.PLAIN) & (parsed.column.values == 0)))
    if schema.unit and suffixes.units and n_bare > 0:
        message = f"Assumed {quoted(schema.unit)} for {counted(n_bare, 'cell')} of {name} without a unit."
        notices.append(notice("unit_assumed", message, [schema.name]))
    return notices


def _ambiguous_mark_notices(schema: ColumnSchema, sample: list[str], conventions: FileConventions) -> list[Notice]:
    """Warn about a cell such as 1,200, whose mark could be a decimal or a thousands separator."""
    marked = (cell for cell in sample if _THREE_DIGITS_AFTER_MARK.search(cell))
    ambiguous = [(cell, quantity) for cell in marked if (quantity := read_quantity(cell)) and quantity.is_ambiguous]
    if not ambiguous:
        return []
    cell, quantity = ambiguous[0]
    file_mark = conventions.decimal()  # the mark that the file's columns prove, or None
    if "," in cell:
        # The file shows its decimal mark elsewhere, or a comma delimiter or a leading currency suggests thousands.
        is_reading_safe = bool(file_mark or conventions.delimiter == "," or re.match(CURRENCY, cell))
    else:
        # 950 beside 1.200 is suspicious, where a column printed with three decimals throughout is not.
        is_reading_safe = schema.decimal == "." and len(ambiguous) == len(sample) and conventions.delimiter != ";"
        # In a file of decimal points, only a padded cell such as 1.200 still suggests thousands.
        is_reading_safe = is_reading_safe or (file_mark == "." and not any(c.endswith("0") for c, _ in ambiguous))
    if is_reading_safe:
        return []
    other = "," if schema.decimal == "." else "."
    message = (
        f"{quoted(cell)} in {quoted(schema.name)} was read as {quantity.value(schema.decimal):g}, and no cell of "
        f"that column shows which mark is the decimal one. If that is wrong, upload with `decimal={other}`."
    )
    return [notice("ambiguous_number", message, [schema.name])]
