"""Sentinels: values such as -200 or 999 that stand for "unknown", but sit in a column as if they were measurements.

Only a column's minimum or maximum can be one. The search starts from each end in turn, and `inward` is the sorted
values from that end.
"""

import re
from typing import NamedTuple

import numpy as np

from service_core.labels import words_in_name
from service_core.steps.statistics import sorted_present
from service_core.table import Array

_ALL_NINES = re.compile(r"-?9{2,}(\.9*)?|-?9{2,}[78]")
_LONG_NINES = re.compile(r"-9{3,}|9{4,}")
# People choose codes that are easy to type, and programs use the limits of their integer types. 14277 is neither.
_TYPICAL_CODE = re.compile(r"-?([0-9]{1,2}0*|([0-9])\2+[0-9]?|127|128|255|3276[78]|65535|214748364[78]|4294967295)")
_PROPORTION_WORDS = frozenset({"rate", "ratio", "share", "percent", "percentage", "pct", "proportion", "ctr"})
# The zero dates of common databases, spreadsheets and operating systems.
_ZERO_DATES = ("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01")
_DECADE = 3653 * 86_400e6  # in microseconds
_FEWEST_VALUES = 20  # fewer do not show where a column's range ends
_EDGE_VALUES = 10  # the spacing at the end of the range is measured over this many distinct values
_GAP_IN_SPACINGS = 4  # in an exponential tail, a gap this many times the usual one occurs about 2% of the time
_MANY_DISTINCT = 15  # with fewer, a column may be a rating scale or a list of price tiers


class Sentinel(NamedTuple):
    value: float
    n_rows: int
    nearest: float  # the closest other value in the column


def find_sentinel(values: Array, name: str = "") -> Sentinel | None:
    """Find a repeated minimum or maximum that lies far from the other values of the column called `name`."""
    ordered = sorted_present(values)
    for inward in (ordered, ordered[::-1]) if len(ordered) >= _FEWEST_VALUES else ():
        value = float(inward[0])
        # A code fills at least three rows, and one row in a thousand.
        is_repeated = inward[max(2, len(inward) // 1000)] == value
        if (not is_repeated and not _is_lone_code(value, inward)) or (value == 0 and _is_proportion(name, ordered)):
            continue
        rest = inward[inward != value]
        distinct = rest[np.diff(rest, prepend=np.nan) != 0]
        if len(distinct) >= 4 and _is_detached(value, rest, distinct, 1 - len(rest) / len(inward)):
            return Sentinel(value, len(inward) - len(rest), float(rest[0]))
    return None


def _is_proportion(name: str, ordered: Array) -> bool:
    """Whether a column holds proportions, for which 0 is an ordinary result: none out of a few."""
    words = words_in_name(name)
    is_named = "%" in name or (not words.isdisjoint(_PROPORTION_WORDS) and words.isdisjoint({"heart", "pulse"}))
    return bool(ordered[0] >= 0 and ordered[-1] <= (100 if is_named else 1))


def _is_detached(value: float, rest: Array, distinct: Array, share: float) -> bool:
    """Whether `value` is too far from the others to be one of them. Both arrays run from nearest to farthest."""
    gap = abs(distinct[0] - value)
    spread = abs(distinct[-1] - distinct[0])
    sd = float(rest.std())
    edge = distinct[:_EDGE_VALUES]
    is_apart = gap > _GAP_IN_SPACINGS * abs(edge[-1] - edge[0]) / (len(edge) - 1)
    is_continuous = len(distinct) >= _MANY_DISTINCT
    if value == 0:
        # A zero is often real, as in "no garage". It is suspect only three standard deviations from the median.
        return bool(is_apart and is_continuous and share < 0.5 and abs(np.median(rest)) > 3 * sd and gap > 0.75 * sd)
    if value < 0 and value.is_integer() and distinct[0] >= 0:
        return bool(is_apart or (is_continuous and distinct[0] > 0))
    text = f"{value:.10g}"
    if _ALL_NINES.fullmatch(text):
        # Among a few values, such as price tiers, 999 may simply be the highest.
        return bool(is_apart and gap > (0.5 * sd if len(distinct) >= _EDGE_VALUES else 5 * spread))
    return bool(gap > 2 * spread and len(distinct) >= _EDGE_VALUES and _TYPICAL_CODE.fullmatch(text))


def _is_lone_code(value: float, inward: Array) -> bool:
    """Whether a value such as -9999 is so far out, five times the others' range, that one occurrence is enough."""
    rest = inward[inward != value]
    if not len(rest) or not _LONG_NINES.fullmatch(f"{value:.10g}"):
        return False
    return bool(abs(rest[0] - value) > 5 * abs(rest[-1] - rest[0]))


def find_date_sentinel(moments: Array) -> Sentinel | None:
    """Find a date that stands for "never" or "unknown", such as 9999-12-31 or a system's zero date."""
    ordered = sorted_present(moments)
    for inward in (ordered, ordered[::-1]) if len(ordered) else ():
        moment = float(inward[0])
        rest = inward[inward != moment]
        if not len(rest):
            return None
        day = np.datetime64(int(moment), "us").astype("datetime64[D]")
        is_far = abs(rest[0] - moment) > max(abs(rest[-1] - rest[0]), _DECADE)
        if is_far and (str(day) in _ZERO_DATES or day >= np.datetime64("2999")):
            return Sentinel(moment, len(inward) - len(rest), float(rest[0]))
    return None
