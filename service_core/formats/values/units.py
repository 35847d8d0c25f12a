"""Which suffixes are units, and how one unit converts to another."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pint

from service_core.formats.values.numbers import CURRENCY, UNIT, Quantity, normalise
from service_core.table import Array

_SPELLINGS = {
    "usd": "$", "us$": "$", "eur": "€", "gbp": "£", "inr": "₹", "rs": "₹",
    "kmpl": "km/l", "kmph": "km/h", "bhp": "hp", "sqft": "ft^2", "sq ft": "ft^2", "sqm": "m^2", "sq m": "m^2",
    "° c": "°C", "° f": "°F", "°c": "°C", "°f": "°F", "hrs": "hour", "yrs": "year",
    "公里": "km", "千米": "km", "米": "m", "厘米": "cm", "公斤": "kg", "千克": "kg", "克": "g",
}  # fmt: skip


@functools.cache
def registry() -> Any:
    return pint.UnitRegistry()


def _spelling(unit: str) -> str:
    bare = normalise(unit).rstrip(".")
    if bare[:1] in "([" and bare[-1:] in ")]":
        bare = bare[1:-1]
    return _SPELLINGS.get(bare.lower(), re.sub(r"(?<=[a-z])([23])$", r"^\1", bare))


@functools.lru_cache(maxsize=1024)
def _physical(unit: str) -> Any:
    """Pint's unit for this text, or None."""
    text = _spelling(unit)
    if "%" in text or not re.fullmatch(UNIT, text):
        return None
    for attempt in (text, text.lower()):
        try:
            return registry().parse_units(attempt)
        except Exception:  # pint evaluates the text, and raises whatever its tokenizer or arithmetic does
            continue
    return None


def is_known(unit: str) -> bool:
    if not unit.isascii() or "%" in unit or re.match(CURRENCY, unit):
        return True
    return _physical(unit) is not None


def is_same(unit: str, other: str) -> bool:
    if _spelling(unit) == _spelling(other):
        return True
    if _physical(unit) is None or _physical(other) is None:
        return _spelling(unit).casefold().removesuffix("s") == _spelling(other).casefold().removesuffix("s")
    return bool(_physical(unit) == _physical(other))


def convert(values: Array, unit: str, wanted: str) -> Array | None:
    """The values in the wanted unit, or None if the two measure different things."""
    if is_same(unit, wanted):
        return values
    source, target = _physical(unit), _physical(wanted)
    # "ML" beside "ml" is far more likely careless than a factor of a billion, so neither reading is assumed.
    if source is None or target is None or unit.casefold() == wanted.casefold():
        return None
    try:
        converted = registry().Quantity(values, source).to(target).magnitude
    except (pint.PintError, ArithmeticError):
        return None
    # Rounding removes the conversion's own error, so that 77°F is exactly 25°C.
    return np.array([float(f"{value:.13g}") for value in np.round(converted, 12 if "°" in unit + wanted else 30)])


def commonest_unit(quantities: Sequence[Quantity | None], counts: Sequence[int]) -> str | None:
    cells: Counter[str] = Counter()
    for quantity, count in zip(quantities, counts, strict=True):
        if quantity and quantity.unit:
            cells[quantity.unit] += count
    return cells.most_common(1)[0][0] if cells else None


def false_units(quantities: Sequence[Quantity | None], counts: Sequence[int]) -> set[str]:
    """Suffixes that make their cells labels rather than measurements, as in "1Story", "12A" or "5 Oak Road"."""
    numbers: dict[str, set[float]] = defaultdict(set)
    cells: Counter[str] = Counter()
    spaced = set()
    for quantity, count in zip(quantities, counts, strict=True):
        if quantity and quantity.unit:
            numbers[quantity.unit].add(quantity.with_point)
            cells[quantity.unit] += count
            if not quantity.attached:
                spaced.add(quantity.unit)
    common = [unit for unit, _ in cells.most_common(12)]
    false = set(cells) - set(common)
    for unit in common:
        is_letter = len(unit) == 1 and "A" <= unit <= "Z" and unit not in spaced
        if is_letter:
            believable = len(numbers[unit]) >= 3 and all(other == unit or len(other) > 1 for other in common)
        elif is_known(unit):
            believable = True
        else:
            shared = sum(cells[other] for other in common if is_same(unit, other))
            believable = (unit in spaced or len(numbers[unit]) >= 3) and (len(common) <= 2 or shared > sum(counts) / 3)
        if not believable:
            false.add(unit)
    return false
