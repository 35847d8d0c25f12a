"""Formatting numbers for the report and the command line.

`number` is for estimates such as scores, `data_value` for data values and parameters, and `percent` for shares. They
use few digits, a true minus sign, and ×10⁻⁶ in place of e-06.
"""

import math
from collections.abc import Sequence

_LARGE_UNITS = ((1e12, "tn"), (1e9, "bn"), (1e6, "M"))
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_PLAIN_RANGE = (1e-5, 1e15)  # outside it, a number is written with a power of ten
_DATA_VALUE_PLAIN_RANGE = (1e-4, 1e9)  # the same for `data_value`, which has no abbreviations
_MIN_ABBREVIATED = 1e7  # from this size, a number is written like 12.5 M
_MAX_EXTRA_DIGITS = 3  # scores that still look equal with this many more digits are shown as equal
_MIN_DISTINGUISHED_SHARE = 0.75  # of the distinct values; one close pair should not lengthen a whole table
_MIN_SHARE_AS_FACTOR = 2  # an increase of 200% or more reads better as ×3


def number(value: float | None, extra_digits: int = 0) -> str:
    """Format an estimate with three or four significant digits, or None as a dash."""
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
    if size >= 1000:
        decimals = 0
    elif size >= 100:
        decimals = 1
    elif size >= 1:
        decimals = 2
    else:
        decimals = 2 - math.floor(math.log10(size))
    return _with_minus_sign(f"{value:,.{decimals + extra_digits}f}")


def data_value(value: float, digits: int = 5) -> str:
    """Format a data value or a parameter with up to `digits` significant digits, and no trailing zeros."""
    if value and not _DATA_VALUE_PLAIN_RANGE[0] <= abs(value) < _DATA_VALUE_PLAIN_RANGE[1]:
        return _with_power_of_ten(value, digits)
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    # Four digits go without a separator, since they may be a year.
    text = f"{value:{',' if abs(value) >= 10_000 else ''}.{decimals}f}"
    return _with_minus_sign(text.rstrip("0").rstrip(".") if decimals else text)


def digits_to_tell_apart(values: Sequence[float]) -> int:
    """Return how many extra digits `number` needs, so that most of these values do not look equal."""
    for extra in range(_MAX_EXTRA_DIGITS):
        if len({number(value, extra) for value in values}) >= _MIN_DISTINGUISHED_SHARE * len(set(values)):
            return extra
    return _MAX_EXTRA_DIGITS


def percent(share: float | None) -> str:
    """Format a share as a percentage. A share that is only close to 0 or 1 is never shown as 0% or 100%."""
    if share is None:
        return "–"
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    needs_decimal = 0 < share < 0.0995 or 0.99 < share < 1  # from 0.0995, a share rounds to 10%
    return _with_minus_sign(f"{share:.1%}" if needs_decimal else f"{share:,.0%}")


def growth(share: float) -> str:
    """Format a relative increase as a percentage, such as +40%, or a large one as a factor, such as ×3.5."""
    if share < _MIN_SHARE_AS_FACTOR:
        return f"+{percent(share)}"
    factor = float(f"{1 + share:.2g}")
    return f"×{data_value(factor)}"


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
