"""Detecting sentinels: values such as -200 or 999 that mean "unknown", but sit in a column like measurements.

Only a column's minimum or maximum can be one, and only if a gap separates it from the other values. Each end is tried
in turn, and `inward` is the values sorted from that end. `findings` reports sentinels, and `expectations` keeps them
out of the ranges that it suggests.
"""

import re
from typing import NamedTuple

import numpy as np

from service_core.labels import words_in_name
from service_core.steps.statistics import sorted_present
from service_core.table import Array

_ALL_NINES = re.compile(r"-?9{2,}(\.9*)?|-?9{2,}[78]")  # such as 99, -999.9, or a survey's 997 and 998
_LONG_NINES = re.compile(r"-9{3,}|9{4,}")  # such as -999 or 9999
# People choose codes that are easy to type, and programs use the limits of their integer types. 14277 is neither.
_TYPICAL_CODE = re.compile(r"-?([0-9]{1,2}0*|([0-9])\2+[0-9]?|127|128|255|3276[78]|65535|214748364[78]|4294967295)")
_PROPORTION_WORDS = frozenset({"rate", "ratio", "share", "percent", "percentage", "pct", "proportion", "ctr"})
# The zero dates of common databases, spreadsheets and operating systems.
_ZERO_DATES = ("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01")
_FAR_FUTURE_YEAR = "2999"  # no real record is dated this late, so such a date means "never"
_MIN_DATE_GAP = 3653 * 86_400e6  # ten years in microseconds; a zero date that is nearer to the others may be real
_MIN_VALUES = 20  # fewer do not show where a column's range ends
_MIN_OTHER_VALUES = 4  # distinct ones; fewer have no usual spacing to compare the gap with
# A sentinel is repeated, whereas an outlier seldom is. A long table needs more repeats, since it has more by chance.
_MIN_REPEATS = 2  # beyond the first occurrence
_ROWS_PER_REPEAT = 1_000
_EDGE_VALUES = 10  # distinct values over which the spacing at an end is averaged, so that one wide step does not set it
_GAP_IN_SPACINGS = 4  # in an exponential tail, a gap this many times the usual one occurs about 2% of the time
_MIN_CONTINUOUS_VALUES = 15  # with fewer, a column may be a rating scale or a list of price tiers

# A zero is often real, as in "no garage", so it has to pass all three of these tests.
_MAX_ZERO_SHARE = 0.5  # where most values are 0, that is the column's normal state
_MIN_ZERO_SDS_FROM_MEDIAN = 3  # the three-sigma rule: nearer than this, 0 is within the column's ordinary range
_MIN_ZERO_GAP_IN_SDS = 0.75  # with a smaller gap, 0 may be just the end of a tail

# The gap that other values need. The less a value looks like a code, the wider it is. Ranges are the other values'.
_MIN_NINES_GAP_IN_SDS = 0.5  # nines are seldom a real extreme, so a small gap is enough
_MIN_NINES_GAP_IN_RANGES = 5  # among a few values, such as price tiers, 999 may simply be the highest
_MIN_CODE_GAP_IN_RANGES = 2  # a round number such as 500 may be a real value in a long tail
_MIN_LONE_GAP_IN_RANGES = 5  # without repeats, the distance is the only evidence


class Sentinel(NamedTuple):
    value: float
    n_rows: int
    nearest: float  # the closest other value in the column


def find_sentinel(values: Array, name: str = "") -> Sentinel | None:
    """Find a repeated minimum or maximum that lies far from the other values of the column called `name`."""
    ordered = sorted_present(values)
    if len(ordered) < _MIN_VALUES:
        return None
    for inward in (ordered, ordered[::-1]):
        value = float(inward[0])
        is_repeated = inward[max(_MIN_REPEATS, len(inward) // _ROWS_PER_REPEAT)] == value
        if (not is_repeated and not _is_lone_code(value, inward)) or (value == 0 and _is_proportion(name, ordered)):
            continue
        rest = inward[inward != value]
        distinct = rest[np.diff(rest, prepend=np.nan) != 0]
        if len(distinct) >= _MIN_OTHER_VALUES and _is_detached(
            value, rest, distinct, share=1 - len(rest) / len(inward)
        ):
            return Sentinel(value, n_rows=len(inward) - len(rest), nearest=float(rest[0]))
    return None


def _is_proportion(name: str, ordered: Array) -> bool:
    """Whether a column holds proportions or percentages, for which 0 is an ordinary value. A heart rate is not one."""
    words = words_in_name(name)
    is_named = "%" in name or (not words.isdisjoint(_PROPORTION_WORDS) and words.isdisjoint({"heart", "pulse"}))
    return bool(ordered[0] >= 0 and ordered[-1] <= (100 if is_named else 1))


def _is_detached(value: float, rest: Array, distinct: Array, share: float) -> bool:
    """Whether `value`, which fills `share` of the column, is too far from the other values to be one of them.

    `rest` is the other values, and `distinct` is the same without repeats. Both run from the nearest to the farthest.
    """
    gap = abs(distinct[0] - value)
    range_of_rest = abs(distinct[-1] - distinct[0])
    sd = float(rest.std())
    edge = distinct[:_EDGE_VALUES]
    is_apart = gap > _GAP_IN_SPACINGS * abs(edge[-1] - edge[0]) / (len(edge) - 1)
    is_continuous = len(distinct) >= _MIN_CONTINUOUS_VALUES
    if value == 0:
        return bool(
            is_apart
            and is_continuous
            and share < _MAX_ZERO_SHARE
            and abs(np.median(rest)) > _MIN_ZERO_SDS_FROM_MEDIAN * sd
            and gap > _MIN_ZERO_GAP_IN_SDS * sd
        )
    # A negative whole number in a column that is otherwise never negative, such as -1 among ages.
    if value < 0 and value.is_integer() and distinct[0] >= 0:
        return bool(is_apart or (is_continuous and distinct[0] > 0))
    text = f"{value:.10g}"
    if _ALL_NINES.fullmatch(text):
        min_gap = (
            _MIN_NINES_GAP_IN_SDS * sd if len(distinct) >= _EDGE_VALUES else _MIN_NINES_GAP_IN_RANGES * range_of_rest
        )
        return bool(is_apart and gap > min_gap)
    return bool(
        gap > _MIN_CODE_GAP_IN_RANGES * range_of_rest
        and len(distinct) >= _EDGE_VALUES
        and _TYPICAL_CODE.fullmatch(text)
    )


def _is_lone_code(value: float, inward: Array) -> bool:
    """Whether a value such as -9999 is so far from the others that it is a sentinel even without repeats."""
    rest = inward[inward != value]
    if not len(rest) or not _LONG_NINES.fullmatch(f"{value:.10g}"):
        return False
    return bool(abs(rest[0] - value) > _MIN_LONE_GAP_IN_RANGES * abs(rest[-1] - rest[0]))


def find_date_sentinel(moments: Array) -> Sentinel | None:
    """Find a date that stands for "never" or "unknown", such as 9999-12-31. `moments` are microseconds since 1970."""
    ordered = sorted_present(moments)
    if not len(ordered):
        return None
    for inward in (ordered, ordered[::-1]):
        moment = float(inward[0])
        rest = inward[inward != moment]
        if not len(rest):
            return None
        day = np.datetime64(int(moment), "us").astype("datetime64[D]")
        is_far = abs(rest[0] - moment) > max(abs(rest[-1] - rest[0]), _MIN_DATE_GAP)
        if is_far and (str(day) in _ZERO_DATES or day >= np.datetime64(_FAR_FUTURE_YEAR)):
            return Sentinel(moment, n_rows=len(inward) - len(rest), nearest=float(rest[0]))
    return None
