"""Reading numbers as people write them: with thousands marks, decimal commas, currencies and units.

`read_quantity` reads one cell without knowing its column's decimal mark, and so keeps a value for each mark. A cell
"proves" a mark if it is valid only under that one, as `1,5` is. `plain_numbers` is the fast path for a whole column.
"""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core.formats.values.cells import MISSING_AMONG_NUMBERS
from service_core.table import Array

DecimalMark = Literal[".", ","]

CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₫₪฿]|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|Rs\.?)"
# A unit is a short text that starts with a letter, a symbol or a bracket, such as `kg`, `°C`, `(m2)` or `l/100km`. It
# holds no digits but a power or "100km", and no punctuation that joins values. That keeps out "3室1厅"
# and "190Nm@ 2000rpm".
UNIT = r"(?:[^\W\d_]|[%‰°$€£¥₹₩₽₺₫₪฿(\[/])[^\d@,;:+*=<>]{0,19}(?:[23]|100 ?km)?[)\]]?"

# As in `-$1,200.50`, `$-3`, `1 200,5 kg`, `1.5e3` or `120-`, which is how some accounting systems write -120.
_QUANTITY = re.compile(
    rf"(?P<sign>[-+])? ?(?P<currency>{CURRENCY})? ?(?P<late_sign>[-+])?"
    r"(?P<digits>[0-9]{1,3}(?:[ '’][0-9]{3})+(?:[.,][0-9]+)?|[0-9][0-9.,]*|[.,][0-9]+)"
    rf"(?P<exponent>[eE][-+]?[0-9]+)?(?P<trailing_sign>-)?(?P<space> )?(?P<unit>{UNIT})?"
)
# A number with a remark before or after it, as in `<0.5`, `ca. 40`, `12 (estimate)`, `12[3]` or `12*`.
_REMARKED = re.compile(
    r"(?P<before>[<>]=?|[≤≥~≈]|ca?\.|approx\.?|about|under|over)? ?(?P<number>.*?) ?"
    r"(?P<after>\([^()]*[^\W\d][^()]*\)|\[(?:\w{1,3}|[^\W\d]+)\]|\*+|[+?†])?",
    re.IGNORECASE,
)
# The commonest kind of cell, which has a fast path. It excludes three decimals, which could be a group of thousands.
_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,15}\.(?:[0-9]{1,2}|[0-9]{4,20})")
_EITHER_MARK = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")  # as in 1,500 or 1.500
# Digits that are valid under each mark. Groups of two are India's, as in 12,34,567.
_POINT_DECIMAL = re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3})(?:\.[0-9]*)?")
_COMMA_DECIMAL = re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?")
# Applied before NFKC, which would turn 10² into 102.
_LOOK_ALIKES = str.maketrans({"−": "-", "–": "-", "º": "°", "˚": "°", "²": "^2", "³": "^3"})
_NOT_UNITS = frozenset({"st", "nd", "rd", "th", "am", "pm"})  # ordinals and times of day
_MONEY_POWERS = {"k": 3, "K": 3, "m": 6, "M": 6, "B": 9, "bn": 9}  # the exponent of ten, as in $3k


class Quantity(NamedTuple):
    """The number and the unit in one cell. `1,500` has two values, one for each possible decimal mark.

    A cell that proves its mark, such as `1,5`, has the same value in both fields, whatever its column's mark is.
    """

    value_if_point: float
    value_if_comma: float
    proven_mark: DecimalMark | None  # None if the cell is valid under either mark
    unit: str
    attached: bool  # the unit follows the digits with no space, as in codes such as "1Story"

    def value(self, decimal: DecimalMark | None) -> float:
        return self.value_if_comma if decimal == "," else self.value_if_point

    @property
    def is_ambiguous(self) -> bool:
        return self.value_if_point != self.value_if_comma


def normalise(text: str) -> str:
    """Replace look-alike characters, such as full-width digits, with their usual forms, and collapse whitespace."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_LOOK_ALIKES))
    return " ".join(text.split())


def read_quantity(cell: str) -> Quantity | None:
    """Read the number and the unit in a cell. Return None if the cell is not exactly one number."""
    if cell.isascii() and cell.isdigit() and len(cell) < 300:  # many more digits would overflow a float
        return Quantity(float(cell), float(cell), None, "", attached=False)
    if _PLAIN_DECIMAL.fullmatch(cell):
        return Quantity(float(cell), float(cell), ".", "", attached=False)
    text = normalise(cell)
    in_brackets = text.startswith("(") and text.endswith(")")
    # A long cell is no number, and would only take the pattern's time.
    match = _QUANTITY.fullmatch(text[1:-1] if in_brackets else text) if len(text) < 400 else None
    if not match:
        return None
    signs = [sign for sign in match.group("sign", "late_sign", "trailing_sign") if sign]
    if in_brackets:
        signs.append("-")  # accountants write a negative amount in brackets
    currency, unit, exponent = (match[name] or "" for name in ("currency", "unit", "exponent"))
    attached = bool(unit) and not match["space"]
    is_hyphenated = bool(match["trailing_sign"] and unit)  # as in `3-bedroom`
    is_prose = unit.count(" ") > 2
    if len(signs) > 1 or is_hyphenated or is_prose or unit.lower() in _NOT_UNITS:
        return None
    if not exponent and unit in _MONEY_POWERS and currency:
        exponent = f"e{_MONEY_POWERS[unit]}"
        unit = ""

    digits = re.sub("[ '’]", "", match["digits"])
    as_point = digits.replace(",", "") if _POINT_DECIMAL.fullmatch(digits) else None
    as_comma = digits.replace(".", "").replace(",", ".") if _COMMA_DECIMAL.fullmatch(digits) else None
    if as_point is None and as_comma is None:
        return None
    proven_mark: DecimalMark | None = None
    if not digits.isdigit() and not _EITHER_MARK.fullmatch(digits):
        proven_mark = "." if as_point is not None else ","
        as_point = as_comma = as_point or as_comma
    values = [float(f"{''.join(signs)}{number}{exponent}") for number in (as_point, as_comma)]
    if not all(map(math.isfinite, values)):
        return None
    return Quantity(values[0], values[1], proven_mark, currency + unit, attached and not currency)


def decimal_shown(quantities: Iterable[Quantity | None]) -> DecimalMark | None:
    """Return the decimal mark that most cells prove, or None if no cell proves one."""
    marks = [quantity.proven_mark for quantity in quantities if quantity and quantity.proven_mark]
    if not marks:
        return None
    return "," if marks.count(",") > marks.count(".") else "."


def plain_numbers(cells: pa.ChunkedArray, decimal: DecimalMark | None) -> Array | None:
    """Parse a column of bare numbers and missing markers quickly, with Arrow. Return None if it has any other cell."""
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    for has_markers in (False, True):
        with suppress(pa.ArrowInvalid):
            # A cast that fails is slow, so a few rows are tried first.
            _cast(cells.slice(0, 100), has_markers)
            return _cast(cells, has_markers)
    return None


def _cast(cells: pa.ChunkedArray, has_markers: bool) -> Array:
    if has_markers:
        cells = pc.ascii_trim_whitespace(cells)
        cells = pc.if_else(pc.is_in(cells, pa.array(sorted(MISSING_AMONG_NUMBERS))), None, cells)
    return np.asarray(cells.cast(pa.float64()).to_numpy())


def split_remark(cell: str) -> tuple[str, Quantity] | None:
    """Split a cell such as `<0.5`, `12*` or `10.50(refunded)` into its remark and its number, or else return None."""
    match = _REMARKED.fullmatch(normalise(cell)) if len(cell) < 200 else None
    if not match or not (match["before"] or match["after"]):
        return None
    quantity = read_quantity(match["number"])
    if quantity is None:
        return None
    return f"{match['before'] or ''}{match['after'] or ''}".lower(), quantity
