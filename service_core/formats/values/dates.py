"""Dates in the spellings that people use. The order of day and month is never guessed from one cell."""

import datetime as dt
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from dateutil import parser

from service_core.formats.values.numbers import normalise

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:[0-9]{4}|[0-9]{2})"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?(?P<date>"
    r"(?P<year_first>[0-9]{4} ?[-/.年] ?[0-9]{1,2} ?[-/.月] ?[0-9]{1,2} ?日?)"
    rf"|(?P<year_last>[0-9]{{1,2}}(?P<mark>[-/])[0-9]{{1,2}}(?P=mark){_YEAR}"
    r"|[0-9]{1,2}\. ?[0-9]{1,2}\. ?[0-9]{4}|[0-9]{2}\.[0-9]{2}\.[0-9]{2})"
    rf"|{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}|{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}|[0-9]{{4}}[-/ ]{_MONTH}[-/ ]{_DAY})"
    r"(?:(?:T|,? )(?P<time>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[ap]m)?"
    r"(?: ?(?:Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?))?))?",
    re.IGNORECASE,
)
SERIAL = "serial"  # the format of a spreadsheet's day numbers
_SERIAL_EPOCH = 25_569
_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_FIRST, _LAST = ((moment - _EPOCH) / _MICROSECOND for moment in (dt.datetime(1, 1, 2), dt.datetime(9999, 12, 31, 23)))
_ZONED = re.compile(r":[0-9]{2}(?:[.,][0-9]+)? ?[-+][0-9]{2}(?::?[0-9]{2})?$")


def looks_like_date(cell: str) -> bool:
    return len(cell) < 80 and _DATE.fullmatch(normalise(cell)) is not None


def has_offset(cell: str) -> bool:
    return _ZONED.search(cell) is not None


def day_orders(cells: Iterable[str]) -> tuple[set[bool], str | None]:
    """The values of `day_first` that the cells prove, and one cell that could be read either way."""
    proven = set()
    open_cell = None
    for cell in cells:
        match = _DATE.fullmatch(normalise(cell))
        if match and match["year_last"]:
            first, second, _ = _integers(match["year_last"])
            if (first > 12) != (second > 12) and max(first, second) <= 31:
                proven.add(first > 12)
            elif first != second and max(first, second) <= 12:
                open_cell = open_cell or cell
    return proven, open_cell


def read_dates(cells: Sequence[str], day_first: bool | None, pattern: str | None = None) -> list[float]:
    """Microseconds since 1970 for each cell, or NaN. Times with an offset are converted to UTC."""
    # Long columns repeat their days and their times of day, though seldom both.
    days: dict[str, float] = {}
    times: dict[str | None, float] = {None: 0.0}

    def read(cell: str) -> float:
        text = normalise(cell)
        if pattern == SERIAL:
            with suppress(ValueError, OverflowError):
                return round((float(text) - _SERIAL_EPOCH) * 86_400) * 1e6
        elif pattern:
            with suppress(ValueError, OverflowError, re.error):
                return _microseconds(dt.datetime.strptime(text, pattern))
        match = _DATE.fullmatch(text)
        # A declared format leaves no room for a second reading of 03/04/2024.
        if not match or (pattern and match["year_last"]):
            return math.nan
        date, time = match["date"], match["time"]
        if date not in days:
            days[date] = _day(match, day_first)
        if time not in times:
            times[time] = _time_of_day(time)
        return days[date] + times[time]

    return [value if _FIRST <= (value := read(cell)) <= _LAST else math.nan for cell in cells]


def _integers(text: str) -> list[int]:
    return [int(part) for part in re.findall("[0-9]+", text)]


def _microseconds(moment: dt.datetime) -> float:
    return (moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or dt.timedelta())) / _MICROSECOND


def _full_year(year: int) -> int:
    """Two-digit years follow POSIX, so that a file reads the same whatever today's date."""
    return year if year >= 100 else year + (1900 if year >= 69 else 2000)


def _day(match: re.Match[str], day_first: bool | None) -> float:
    parts = _integers(match["date"])
    if match["year_first"]:
        year, month, day = parts
    elif match["year_last"]:
        first = parts[0]
        second = parts[1]
        year = _full_year(parts[2])
        if day_first is None and first != second and max(first, second) <= 12:
            return math.nan
        day, month = (first, second) if (first > 12 if day_first is None else day_first) else (second, first)
    else:
        name = re.search(_MONTH, match["date"], re.IGNORECASE)
        month = (name and parser.parserinfo().month(name[0].rstrip("."))) or 0
        if len(parts) != 2:
            return math.nan
        day, year = (parts[1], parts[0]) if parts[0] > 99 else (parts[0], _full_year(parts[1]))
    try:
        return _microseconds(dt.datetime(year, month, day))
    except ValueError:
        return math.nan


def _time_of_day(text: str) -> float:
    try:
        try:
            return _microseconds(dt.datetime.combine(_EPOCH, dt.time.fromisoformat(text)))
        except ValueError:
            return _microseconds(parser.parse(text.upper(), default=_EPOCH))
    except (ValueError, OverflowError):
        return math.nan
