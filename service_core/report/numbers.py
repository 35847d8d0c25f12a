"""Formatting numbers for a reader: few digits, no exponents such as e-06, and no percentages in the millions."""

import math
from collections.abc import Sequence

_LARGE_UNITS = ((1e12, "tn"), (1e9, "bn"), (1e6, "M"))
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_PLAIN_RANGE = (1e-5, 1e15)  # outside it, a number is written with a power of ten
_MIN_ABBREVIATED = 1e7
_MAX_EXTRA_DIGITS = 3


def number(value: float | None, extra_digits: int = 0) -> str:
    """Format an estimate with three or four significant digits, which is all that it deserves."""
    if value is None:
        return "–"
    size = abs(value)
    if not size:
        return "0"
    if not _PLAIN_RANGE[0] <= size < _PLAIN_RANGE[1]:
        return _with_power_of_ten(value, 3 + extra_digits)
    if size >= _MIN_ABBREVIATED:
        unit, word = next((unit, word) for unit, word in _LARGE_UNITS if size >= unit)
        return _with_minus_sign(f"{value / unit:.{4 + extra_digits}g} {word}")
    decimals = 0 if size >= 1000 else 1 if size >= 100 else 2 if size >= 1 else 2 - math.floor(math.log10(size))
    return _with_minus_sign(f"{value:,.{decimals + extra_digits}f}")


def exact(value: float, digits: int = 5) -> str:
    """Format a data value or a parameter with up to `digits` significant digits, and no trailing zeros."""
    if value and not 1e-4 <= abs(value) < 1e9:
        return _with_power_of_ten(value, digits)
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    # Four digits go without a separator, since they may be a year.
    text = f"{value:{',' if abs(value) >= 10_000 else ''}.{decimals}f}"
    return _with_minus_sign(text.rstrip("0").rstrip(".") if decimals else text)


def digits_to_tell_apart(values: Sequence[float]) -> int:
    """Return how many extra digits `number` needs, so that most of these values do not look equal."""
    for extra in range(_MAX_EXTRA_DIGITS):
        if len({number(value, extra) for value in values}) >= 0.75 * len(set(values)):
            return extra
    return _MAX_EXTRA_DIGITS


def percent(share: float | None) -> str:
    """Format a share. One that is close to 0 or 1 is never rounded to it."""
    if share is None:
        return "–"
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return _with_minus_sign(f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:,.0%}")


def growth(share: float) -> str:
    """Format a relative increase as a percentage or, if it is a multiple, as a factor."""
    return f"+{percent(share)}" if share < 2 else f"×{exact(float(f'{1 + share:.2g}'))}"


def with_unit(value: float | None, unit: str | None) -> str:
    return f"{number(value)} {unit}" if unit and value is not None else number(value)


def unit_text(unit: str) -> str:
    return unit.replace("^2", "²").replace("^3", "³")


def _with_power_of_ten(value: float, digits: int) -> str:
    if not math.isfinite(value):
        return _with_minus_sign(str(value))
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return _with_minus_sign(mantissa.rstrip("0").rstrip(".")) + "×10" + str(int(exponent)).translate(_SUPERSCRIPTS)


def _with_minus_sign(text: str) -> str:
    return text.replace("-", "−")
