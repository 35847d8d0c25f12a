"""Reading times of day and durations, such as `14:20` and `2h 50m`, as a number of hours.

Such a column is typed as numbers. A "clock" here is a cell that is written with colons.
"""

import re
from statistics import median_high

from service_core.formats.values.numbers import Quantity, normalise

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]+)?"
# A time of day or a duration with colons, such as `2:30 p.m.`, `-1:05:30.5` or `3 days, 4:05:06`.
_CLOCK = re.compile(
    r"(?P<sign>-)?(?:(?P<days>[0-9]{1,9}) days?,? )?(?P<first>[0-9]{1,9}):(?P<second>[0-5][0-9])"
    r"(?::(?P<third>[0-5][0-9]))?(?P<fraction>[.,][0-9]+)?(?: ?(?P<am_pm>[ap])\.?m\.?)?",
    re.IGNORECASE,
)
# A duration such as `1h 30m`, `2 days, 3 hours`, `PT1H30M` or `45秒`. Every part is optional.
_DURATION_WITH_UNITS = re.compile(
    rf"P?(?:(?P<days>{_NUMBER}) ?(?:d|days?|天),? ?)?T?(?:(?P<hours>{_NUMBER}) ?(?:h|hrs?|hours?|小时),? ?)?"
    rf"(?:(?P<minutes>{_NUMBER}) ?(?:m|mins?|minutes?|分钟?),? ?)?(?:(?P<seconds>{_NUMBER}) ?(?:s|secs?|seconds?|秒))?",
    re.IGNORECASE,
)
_HOURS_PER_UNIT = {"days": 24, "hours": 1, "minutes": 1 / 60, "seconds": 1 / 3600}


def read_duration(cell: str, *, starts_with_minutes: bool = False) -> Quantity | None:
    """Read `14:20`, `2:30 pm`, `2h 50m` or `PT1H30M` as a quantity in hours. Return None for any other cell.

    With `starts_with_minutes`, 14:20 is minutes and seconds.
    """
    text = normalise(cell) if len(cell) < 80 else ""
    if clock := _CLOCK.fullmatch(text):
        hours = _clock_hours(clock, starts_with_minutes)
    elif with_units := _DURATION_WITH_UNITS.fullmatch(text):
        parts = [float(number) * _HOURS_PER_UNIT[name] for name, number in with_units.groupdict().items() if number]
        # A single part, such as 5m, is left to the number parser. Only ISO 8601's prefix PT makes it a duration.
        hours = sum(parts) if len(parts) > 1 or (parts and text.startswith("PT")) else None
    else:
        return None
    if hours is None:
        return None
    # A `Quantity` holds a value for each decimal mark that the file may use. A duration has the same under both, and
    # so proves neither. `attached` would mark a possible code, such as 1Story.
    return Quantity(value_if_point=hours, value_if_comma=hours, proven_mark=None, unit="h", attached=False)


def _clock_hours(clock: re.Match[str], starts_with_minutes: bool) -> float | None:
    """Convert a match of `_CLOCK` to hours, or return None for an impossible time such as 14:20 pm."""
    first, second = int(clock["first"]), int(clock["second"])
    fraction = float(clock["fraction"].replace(",", ".")) if clock["fraction"] else 0
    if clock["am_pm"]:
        if not 0 <= first <= 12:
            return None
        first = first % 12 + (12 if clock["am_pm"].lower() == "p" else 0)
    if starts_with_minutes and is_ambiguous_clock(clock[0]):
        seconds = first * 60 + second + fraction
    elif clock["third"]:
        seconds = first * 3600 + second * 60 + int(clock["third"]) + fraction
    else:
        seconds = first * 3600 + (second + fraction) * 60
    hours = int(clock["days"] or 0) * 24 + seconds / 3600
    return -hours if clock["sign"] else hours


def is_ambiguous_clock(cell: str) -> bool:
    """Whether a cell could be hours and minutes, or minutes and seconds."""
    clock = _CLOCK.fullmatch(cell.strip())
    return bool(clock and not (clock["third"] or clock["am_pm"] or clock["days"]))


def clocks_start_with_minutes(cells: list[str]) -> bool:
    """Whether a column's cells such as `59:10` are minutes and seconds, instead of hours and minutes.

    Only seconds are written with a fraction, as in `59:10.5`. Race times also leave out the hours while they are zero,
    so `59:10` beside `1:02:03` is under an hour: read as 59 hours, it would far exceed every time that has its hours.
    """
    ambiguous = [cell for cell in cells if is_ambiguous_clock(cell)]
    if any("." in cell or "," in cell for cell in ambiguous):
        return True
    # The hours of the cells that have all three fields. If one is under an hour, the column writes zero hours out.
    known_hours = [
        duration.value_if_point for cell in cells if cell.count(":") == 2 and (duration := read_duration(cell))
    ]
    if not ambiguous or not known_hours or min(known_hours) < 1:
        return False
    first_fields = [abs(int(cell.partition(":")[0])) for cell in ambiguous]
    return median_high(first_fields) > max(known_hours)
