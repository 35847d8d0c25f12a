"""Reading times of day and durations as a number of hours."""

import re

from service_core.formats.values.numbers import Quantity, normalise

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]+)?"
_CLOCK = re.compile(
    r"(?P<sign>-)?(?:(?P<days>[0-9]{1,9}) days?,? )?(?P<first>[0-9]{1,9}):(?P<second>[0-5][0-9])"
    r"(?::(?P<third>[0-5][0-9]))?(?P<fraction>[.,][0-9]+)?(?: ?(?P<half>[ap])\.?m\.?)?",
    re.IGNORECASE,
)
_SPELT = re.compile(
    rf"P?(?:(?P<days>{_NUMBER}) ?(?:d|days?|天),? ?)?T?(?:(?P<hours>{_NUMBER}) ?(?:h|hrs?|hours?|小时),? ?)?"
    rf"(?:(?P<minutes>{_NUMBER}) ?(?:m|mins?|minutes?|分钟?),? ?)?(?:(?P<seconds>{_NUMBER}) ?(?:s|secs?|seconds?|秒))?",
    re.IGNORECASE,
)
_HOURS_IN = {"days": 24, "hours": 1, "minutes": 1 / 60, "seconds": 1 / 3600}


def read_duration(cell: str, *, starts_with_minutes: bool = False) -> Quantity | None:
    """Read `14:20`, `2:30 pm`, `2h 50m` or `PT1H30M`. With `starts_with_minutes`, 14:20 is minutes and seconds."""
    text = normalise(cell) if len(cell) < 80 else ""
    if clock := _CLOCK.fullmatch(text):
        hours = _clock_hours(clock, starts_with_minutes)
    elif spelt := _SPELT.fullmatch(text):
        parts = [float(number) * _HOURS_IN[name] for name, number in spelt.groupdict().items() if number]
        # A single part is an ordinary number with a unit, and P1M is a month.
        hours = sum(parts) if len(parts) > 1 or (parts and text.startswith("PT")) else None
    else:
        return None
    return None if hours is None else Quantity(hours, hours, None, "h", attached=False)


def _clock_hours(clock: re.Match[str], starts_with_minutes: bool) -> float | None:
    first, second = int(clock["first"]), int(clock["second"])
    fraction = float(clock["fraction"].replace(",", ".")) if clock["fraction"] else 0
    if clock["half"]:
        if not 0 <= first <= 12:
            return None
        first = first % 12 + (12 if clock["half"].lower() == "p" else 0)
    if starts_with_minutes and is_two_fields(clock[0]):
        seconds = first * 60 + second + fraction
    elif clock["third"]:
        seconds = first * 3600 + second * 60 + int(clock["third"]) + fraction
    else:
        seconds = first * 3600 + (second + fraction) * 60
    hours = int(clock["days"] or 0) * 24 + seconds / 3600
    return -hours if clock["sign"] else hours


def is_two_fields(cell: str) -> bool:
    """Whether a cell could be hours and minutes, or minutes and seconds."""
    clock = _CLOCK.fullmatch(cell.strip())
    return bool(clock and not (clock["third"] or clock["half"] or clock["days"]))


def two_fields_are_minutes(cells: list[str]) -> bool:
    """Whether `59:10` is under an hour: it has fractions of a second, or stands beside `1:02:03`."""
    short = [cell for cell in cells if is_two_fields(cell)]
    if any("." in cell or "," in cell for cell in short):
        return True
    long = [found.with_point for cell in cells if cell.count(":") == 2 and (found := read_duration(cell))]
    firsts = sorted(abs(int(cell.partition(":")[0])) for cell in short)
    return bool(long and firsts) and firsts[len(firsts) // 2] > max(long) and min(long) >= 1
