"""Recognising the unit after a number, and converting values to their column's unit with the pint library.

A unit is "listed" if `unit_spellings` has it in a "family", a group of units that convert to one another. Three kinds
of suffix are not units. A status flag is a letter that statistics offices put after a number, such as `p` for
provisional. A "side" gives the sign, such as N or S on a latitude, or CR or DR on an amount. A "magnitude" is a
multiplier, such as k or M.

A column's `ColumnSchema` holds its unit and its policy of `conversions`. `listed` needs both units in one family.
`declared` also allows a target that the user named and that no family has. `any`, which older stored columns use,
allows whatever pint knows, but has no rule for opposite sides, or for a column whose unit is a magnitude.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from service_core.documents.datasets import ColumnSchema
from service_core.formats.values.numbers import CURRENCY, UNIT, normalise
from service_core.formats.values.unit_spellings import CURRENCIES, FAMILIES, MAGNITUDES, NEGATIVE_SIDES
from service_core.table import Array

# As capitals these are not seconds, hours and days: a German bank statement has S for debit and H for credit.
_NOT_TIME_UNITS = ("S", "H", "D")
# One to three of Eurostat's lower-case flags in alphabetical order, or a single capital.
_STATUS_FLAG = re.compile(r"(?=.{1,3}$)b?c?d?e?f?i?m?n?p?r?s?u?z?|[A-FPRU]")


@functools.cache
def registry() -> Any:
    """Return the process's one pint unit registry, which is built on first use."""
    import pint  # slow to import, and most tables convert nothing

    return pint.UnitRegistry()


@functools.lru_cache(maxsize=4096)
def _normalised_spelling(unit: str) -> str:
    """Drop a unit's brackets and abbreviation dots, and write `m2` as `m^2` and `EUR` as `€`."""
    text = normalise(unit).rstrip(".").replace(". ", " ").replace("° ", "°")
    if text[:1] in "([" and text[-1:] in ")]":
        text = text[1:-1]
    return CURRENCIES.get(text.lower(), re.sub(r"(?<=[a-z])([23])$", r"^\1", text))


def _singular(spelling: str) -> str:
    return spelling.removesuffix("s") if len(spelling) > 2 else spelling


def _pint_name_in(family: dict[str, str], unit: str) -> str | None:
    """Return pint's name for a spelling, if this family of units has it."""
    spelling = _normalised_spelling(unit)
    if spelling in _NOT_TIME_UNITS:
        return None
    attempts = (spelling, _singular(spelling), spelling.lower(), _singular(spelling.lower()))
    return next((family[attempt] for attempt in attempts if attempt in family), None)


@functools.lru_cache(maxsize=4096)
def is_listed(unit: str) -> bool:
    """Whether a suffix is a known unit or currency, rather than part of a label."""
    is_symbol = "%" in unit or "°" in unit or "/" in unit or re.match(CURRENCY, unit) is not None
    return is_symbol or any(_pint_name_in(family, unit) for family in FAMILIES)


def may_be_status_flag(suffix: str) -> bool:
    """Whether a suffix is spelt like a status flag: one letter, or up to three of Eurostat's in alphabetical order."""
    return _STATUS_FLAG.fullmatch(suffix) is not None


def is_status_flag(suffix: str) -> bool:
    """Whether a suffix is spelt like a status flag, and is not also a unit, a multiplier or a compass point."""
    # `NEGATIVE_SIDES` maps each negative side to its opposite, such as S to N, so N is not among its keys.
    is_side = suffix in NEGATIVE_SIDES or suffix == "N"
    return may_be_status_flag(suffix) and not (is_listed(suffix) or suffix in MAGNITUDES or is_side)


def is_same(unit: str, other: str) -> bool:
    """Whether two spellings differ in no more than case, a plural or a synonym."""
    if _normalised_spelling(unit) == _normalised_spelling(other):
        return True
    if is_listed(unit) and is_listed(other) and (names := next(_names_in_shared_families(unit, other), None)):
        return names[0] == names[1]
    # Case is ignored only in words and unknown units, because Mb is not MB.
    is_word = len(unit) > 3 or not (is_listed(unit) or is_listed(other))
    return is_word and _singular(_normalised_spelling(unit).casefold()) == _singular(
        _normalised_spelling(other).casefold()
    )


def side_of(unit: str) -> str:
    """Normalise a suffix for looking it up in `NEGATIVE_SIDES`."""
    return _normalised_spelling(unit).upper()


def convert(values: Array, unit: str, schema: ColumnSchema) -> Array | None:
    """Convert values to the column's unit. Returns None if the conversion would be a guess."""
    column_unit = schema.unit
    if column_unit and is_same(unit, column_unit):
        return values
    if factor := _multiplier(unit, schema):
        return _rounded(values * factor)
    if not column_unit:
        return None
    sides = (side_of(unit), side_of(column_unit))
    if schema.conversions != "any" and not {sides, sides[::-1]}.isdisjoint(NEGATIVE_SIDES.items()):
        return -values  # the opposite side, such as S in a column of N, or N in a column of S
    for source, target in _candidate_conversions(unit, column_unit, schema.conversions):
        if (converted := _convert_with_pint(values, source, target)) is not None:
            return converted
    return None


def _multiplier(unit: str, schema: ColumnSchema) -> float | None:
    """Return the factor of a suffix such as `M`, if the column uses multipliers. A small `k` always is one."""
    if unit not in MAGNITUDES:
        return None
    if schema.unit in MAGNITUDES and schema.conversions != "any":
        return MAGNITUDES[unit] / MAGNITUDES[schema.unit]
    return MAGNITUDES[unit] if unit == "k" or schema.notation == "magnitudes" else None


def _names_in_shared_families(unit: str, other: str) -> Iterator[tuple[str, str]]:
    """Yield pint's names of the two units, once for each family that has both."""
    for family in FAMILIES:
        source, target = _pint_name_in(family, unit), _pint_name_in(family, other)
        if source and target:
            yield source, target


def _candidate_conversions(unit: str, column_unit: str, conversions: str) -> Iterator[tuple[str, str]]:
    """Yield the (source, target) pairs of pint's unit names that the two spellings may stand for, by the policy."""
    if conversions == "any" and unit.casefold() != column_unit.casefold():
        yield _normalised_spelling(unit), _normalised_spelling(column_unit)
    yield from _names_in_shared_families(unit, column_unit)
    if conversions == "declared" and not any(_pint_name_in(family, column_unit) for family in FAMILIES):
        # Only where the spelling has one meaning: `m` could be metres or minutes.
        names = {name for family in FAMILIES if (name := _pint_name_in(family, unit))}
        if len(names) == 1:
            yield names.pop(), _normalised_spelling(column_unit)


@functools.lru_cache(maxsize=1024)
def _pint_unit(name: str) -> Any:
    """Parse a unit's name with pint, or return None if pint does not know it."""
    if "%" in name or not re.fullmatch(UNIT, name):
        return None
    parse_units = registry().parse_units  # outside the try, so that a broken install is not taken for an unknown unit
    for attempt in (name, name.lower()):
        try:
            return parse_units(attempt)
        except Exception:  # pint evaluates the text, and raises whatever its tokenizer or arithmetic does
            continue
    return None


def _convert_with_pint(values: Array, source: str, target: str) -> Array | None:
    """Convert the values, or return None if a unit is unknown or the two measure different things."""
    source_unit, target_unit = _pint_unit(source), _pint_unit(target)
    if source_unit is None or target_unit is None:
        return None
    try:
        converted = registry().Quantity(values, source_unit).to(target_unit).magnitude
    except (TypeError, ArithmeticError):  # pint's errors of dimension are TypeErrors
        return None
    # Temperature scales have offsets, so a result of zero can come out as 1e-14, which significant digits would keep.
    is_temperature = "[temperature]" in source_unit.dimensionality
    return _rounded(np.round(converted, 12) if is_temperature else converted)


def _rounded(values: Array) -> Array:
    """Round away the conversion's floating-point error, so that 77°F is exactly 25°C."""
    return np.array([float(f"{value:.13g}") for value in values.tolist()])
