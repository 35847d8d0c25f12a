"""Which suffixes are units, and how one unit converts to another.

A status flag is a suffix that is not a unit: a letter that statistics offices put after a number, such as `p` for
provisional. A "side" is a suffix that gives the sign, such as N or S on a latitude, or CR or DR on an amount.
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
_NO_TIMES = ("S", "H", "D")
_STATUS_FLAG = re.compile(r"(?=.{1,3}$)b?c?d?e?f?i?m?n?p?r?s?u?z?|[A-FPRU]")


@functools.cache
def registry() -> Any:
    import pint  # slow to import, and most tables convert nothing

    return pint.UnitRegistry()


@functools.lru_cache(maxsize=4096)
def _spelling(unit: str) -> str:
    text = normalise(unit).rstrip(".").replace(". ", " ").replace("° ", "°")
    if text[:1] in "([" and text[-1:] in ")]":
        text = text[1:-1]
    return CURRENCIES.get(text.lower(), re.sub(r"(?<=[a-z])([23])$", r"^\1", text))


def _singular(spelling: str) -> str:
    return spelling.removesuffix("s") if len(spelling) > 2 else spelling


def _name_in(family: dict[str, str], unit: str) -> str | None:
    """Return pint's name for a spelling, if this family of units has it."""
    spelling = _spelling(unit)
    if spelling in _NO_TIMES:
        return None
    attempts = (spelling, _singular(spelling), spelling.lower(), _singular(spelling.lower()))
    return next((family[attempt] for attempt in attempts if attempt in family), None)


@functools.lru_cache(maxsize=4096)
def is_listed(unit: str) -> bool:
    """Whether a suffix is a known unit or currency, rather than part of a label."""
    is_symbol = "%" in unit or "°" in unit or "/" in unit or re.match(CURRENCY, unit) is not None
    return is_symbol or any(_name_in(family, unit) for family in FAMILIES)


def may_be_status_flag(suffix: str) -> bool:
    """Whether a suffix is spelt like a status flag: one letter, or up to three of Eurostat's in alphabetical order."""
    return _STATUS_FLAG.fullmatch(suffix) is not None


def is_status_flag(suffix: str) -> bool:
    """Whether a suffix is spelt like a status flag, and is not also a unit, a multiplier or a compass point."""
    is_side = suffix in NEGATIVE_SIDES or suffix == "N"
    return may_be_status_flag(suffix) and not (is_listed(suffix) or suffix in MAGNITUDES or is_side)


def is_same(unit: str, other: str) -> bool:
    """Whether two spellings differ in no more than case, a plural or a synonym."""
    if _spelling(unit) == _spelling(other):
        return True
    if is_listed(unit) and is_listed(other) and (names := next(_listed_names(unit, other), None)):
        return names[0] == names[1]
    # Case is ignored only in words and unknown units, because Mb is not MB.
    is_word = len(unit) > 3 or not (is_listed(unit) or is_listed(other))
    return is_word and _singular(_spelling(unit).casefold()) == _singular(_spelling(other).casefold())


def side_of(unit: str) -> str:
    """Normalise a suffix for looking it up in `NEGATIVE_SIDES`."""
    return _spelling(unit).upper()


def convert(values: Array, unit: str, schema: ColumnSchema) -> Array | None:
    """Convert values to the column's unit. Returns None if the conversion would be a guess."""
    wanted = schema.unit
    if wanted and is_same(unit, wanted):
        return values
    if factor := _magnitude(unit, schema):
        return _rounded(values * factor)
    if not wanted:
        return None
    if schema.conversions != "any" and NEGATIVE_SIDES.get(side_of(unit)) == side_of(wanted):
        return -values
    for source, target in _readings(unit, wanted, schema.conversions):
        if (converted := _by_pint(values, source, target)) is not None:
            return converted
    return None


def _magnitude(unit: str, schema: ColumnSchema) -> float | None:
    """Return the factor of a suffix such as `M`, if the column uses multipliers. A small `k` always is one."""
    if unit not in MAGNITUDES:
        return None
    if schema.unit in MAGNITUDES and schema.conversions != "any":
        return MAGNITUDES[unit] / MAGNITUDES[schema.unit]
    return MAGNITUDES[unit] if unit == "k" or schema.notation == "magnitudes" else None


def _listed_names(unit: str, other: str) -> Iterator[tuple[str, str]]:
    for family in FAMILIES:
        source, target = _name_in(family, unit), _name_in(family, other)
        if source and target:
            yield source, target


def _readings(unit: str, wanted: str, conversions: str) -> Iterator[tuple[str, str]]:
    """Yield the pairs of pint's unit names that the two spellings may stand for."""
    if conversions == "any" and unit.casefold() != wanted.casefold():
        yield _spelling(unit), _spelling(wanted)
    yield from _listed_names(unit, wanted)
    if conversions == "declared" and not any(_name_in(family, wanted) for family in FAMILIES):
        # Only where the spelling has one meaning: `m` could be metres or minutes.
        names = {name for family in FAMILIES if (name := _name_in(family, unit))}
        if len(names) == 1:
            yield names.pop(), _spelling(wanted)


@functools.lru_cache(maxsize=1024)
def _pint_unit(name: str) -> Any:
    if "%" in name or not re.fullmatch(UNIT, name):
        return None
    parse_units = registry().parse_units  # outside the try, so that a broken install is not taken for an unknown unit
    for attempt in (name, name.lower()):
        try:
            return parse_units(attempt)
        except Exception:  # pint evaluates the text, and raises whatever its tokenizer or arithmetic does
            continue
    return None


def _by_pint(values: Array, source: str, target: str) -> Array | None:
    given, wanted = _pint_unit(source), _pint_unit(target)
    if given is None or wanted is None:
        return None
    try:
        converted = registry().Quantity(values, given).to(wanted).magnitude
    except (TypeError, ArithmeticError):  # pint's errors of dimension are TypeErrors
        return None
    is_temperature = "[temperature]" in given.dimensionality
    return _rounded(np.round(converted, 12) if is_temperature else converted)


def _rounded(values: Array) -> Array:
    """Round away the conversion's floating-point error, so that 77°F is exactly 25°C."""
    return np.array([float(f"{value:.13g}") for value in values.tolist()])
