"""Values that stand for "unknown", such as -200 or 999, sitting in a column as if they were measurements."""

import re

import numpy as np

from service_core.steps.statistics import sorted_present
from service_core.table import Array

_ALL_NINES = re.compile(r"-?9{2,}(\.9*)?|-?9{2,}[78]")
_LONG_NINES = re.compile(r"-9{3,}|9{4,}")
_FIRST_DAYS = ("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01")
_DECADE = 3653 * 86_400e6


def find_sentinel(values: Array) -> tuple[float, int, float] | None:
    """The value, its count and the nearest other value, if one end of the column is repeated and detached."""
    ordered = sorted_present(values)
    for inward in (ordered, ordered[::-1]) if len(ordered) >= 20 else ():
        value = float(inward[0])
        is_repeated = inward[max(2, len(inward) // 1000)] == value
        if not is_repeated and not _is_lone_code(value, inward):
            continue
        rest = inward[inward != value]
        distinct = rest[np.diff(rest, prepend=np.nan) != 0]
        if len(distinct) >= 4 and _is_detached(value, rest, distinct, 1 - len(rest) / len(inward)):
            return value, len(inward) - len(rest), float(rest[0])
    return None


def _is_detached(value: float, rest: Array, distinct: Array, share: float) -> bool:
    """`rest` and `distinct` run from the nearest other value to the farthest."""
    gap = abs(distinct[0] - value)
    spread = abs(distinct[-1] - distinct[0])
    sd = float(rest.std())
    edge = distinct[:10]
    # At the end of a continuous range, the gap is about as wide as those between the next few values.
    is_apart = gap > 4 * abs(edge[-1] - edge[0]) / (len(edge) - 1)
    if value == 0:
        # A zero is often real, as in "no garage". It is suspect where the other values keep far from it.
        return bool(
            is_apart and len(distinct) >= 15 and share < 0.5 and abs(np.median(rest)) > 3 * sd and gap > 0.75 * sd
        )
    if value < 0 and value.is_integer() and distinct[0] >= 0:
        return bool(is_apart or (len(distinct) >= 15 and distinct[0] > 0))
    if _ALL_NINES.fullmatch(f"{value:.10g}"):
        # Among a few values, such as price tiers, 999 may simply be the highest.
        return bool(is_apart and gap > (0.5 * sd if len(distinct) >= 10 else 5 * spread))
    return bool(gap > 2 * spread and len(distinct) >= 10 and value.is_integer())


def _is_lone_code(value: float, inward: Array) -> bool:
    """Even once, -9999 is no measurement if all the others lie within a fifth of the way to it."""
    rest = inward[inward != value]
    if not len(rest) or not _LONG_NINES.fullmatch(f"{value:.10g}"):
        return False
    return bool(abs(rest[0] - value) > 5 * abs(rest[-1] - rest[0]))


def find_date_sentinel(moments: Array) -> tuple[float, int, float] | None:
    """The same for dates that stand for "never" or "unknown", such as 9999-12-31 and a system's first day."""
    ordered = sorted_present(moments)
    for inward in (ordered, ordered[::-1]) if len(ordered) else ():
        moment = float(inward[0])
        rest = inward[inward != moment]
        if not len(rest):
            return None
        day = np.datetime64(int(moment), "us").astype("datetime64[D]")
        is_far = abs(rest[0] - moment) > max(abs(rest[-1] - rest[0]), _DECADE)
        if is_far and (str(day) in _FIRST_DAYS or day >= np.datetime64("2999")):
            return moment, len(inward) - len(rest), float(rest[0])
    return None
