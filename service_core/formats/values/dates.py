"""Parsing date cells, in their many spellings, as microseconds since 1970.

The choices that one cell cannot settle, such as whether 03/04/24 has the day first, come in a `DateStyle`, which
`infer_dates` works out for the whole column. Without that choice, an ambiguous cell is read as missing.
"""

import datetime as dt
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from dateutil import parser

from service_core.formats.values.month_names import in_english
from service_core.formats.values.numbers import normalise

SERIAL = "serial"  # the format of a spreadsheet's day numbers
DAY_MONTH_SWAPPED = "swapped"  # the format of a column in which a spreadsheet exchanged day and month wherever it could
# Two-digit years mean 1969 to 2068. The range is fixed, so that a file reads the same whatever today's date.
POSIX_FIRST_YEAR = 1969
YEAR_FIRST_PATTERNS = {mark: mark.join(["%y", "%m", "%d"]) for mark in "-/."}
_SERIAL_OF_1970 = 25_569  # a spreadsheet's day number for 1970-01-01
_MAX_SWAP_CHANCE = 0.05  # dates count as swapped only if a coincidence is at most this likely
_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
# The earliest and the latest supported time, in microseconds since 1970. The latest is a whole second, because a float
# this large is too coarse for the last microsecond of the year 9999.
MIN_MICROSECONDS, MAX_MICROSECONDS = (
    (moment - _EPOCH) / _MICROSECOND for moment in (dt.datetime.min, dt.datetime(9999, 12, 31, 23, 59, 59))
)
# Only zone names with one meaning are listed. CST, IST and BST each have several.
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6}
_ZONE_HOURS |= {"PST": -8, "PDT": -7}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:[0-9]{4}|[0-9]{2})"
# An offset from UTC, such as `+2`, `-0500` or `+05:30`.
_OFFSET = r"[-+][0-9]{1,2}(?::?[0-9]{2})?"
# A day with an optional time, such as `2024-03-05T14:30Z`, `5/3/24`, `5.3.2024` or `Tue, March 5th, 2024 2:30 pm`.
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?(?P<date>"
    r"(?P<year_first>[0-9]{4} ?[-/.年] ?[0-9]{1,2} ?[-/.月] ?[0-9]{1,2}(?: ?日|\.)?)"
    rf"|(?P<year_last>[0-9]{{1,2}}(?P<mark>[-/])[0-9]{{1,2}}(?P=mark){_YEAR}"
    r"|[0-9]{1,2}\. ?[0-9]{1,2}\. ?[0-9]{4}\.?|[0-9]{2}\.[0-9]{2}\.[0-9]{2})"
    rf"|{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}|{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}|[0-9]{{4}}[-/ ]{_MONTH}[-/ ]{_DAY})"
    r"(?:(?:T|,? )(?P<time>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[ap]m)?)"
    rf"(?: ?(?P<zone>(?:UTC|GMT)? ?{_OFFSET}|{'|'.join(_ZONE_HOURS)}))?)?",
    re.IGNORECASE,
)
# A year with its century, from 1600 to 2199.
_CENTURY_YEAR = r"(?P<year>(?:1[6-9]|2[01])[0-9]{2})"
_MONTH_NUMBER = r"(?P<month>0[1-9]|1[0-2])"
# A month or a quarter stands for its first day.
# Examples are `2024-03`, `2024M03`, `2024年3月`, `03/2024`, `Mar 2024`, `2024-Mar`, `2024Q1` and `Q1 2024`.
_PERIODS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_CENTURY_YEAR}[-/M]{_MONTH_NUMBER}",
        rf"{_CENTURY_YEAR} ?年 ?(?P<month>0?[1-9]|1[0-2]) ?月",
        rf"{_MONTH_NUMBER}[-/]{_CENTURY_YEAR}",
        rf"(?P<name>{_MONTH}),?[-/ ]?{_CENTURY_YEAR}",
        rf"{_CENTURY_YEAR}[-/ ]?(?P<name>{_MONTH})",
        rf"{_CENTURY_YEAR}[-/ ]?Q(?P<quarter>[1-4])",
        rf"Q(?P<quarter>[1-4])[-/ ]?{_CENTURY_YEAR}",
    )
]
_ISO_DAY = re.compile(r"^(?P<year>[0-9]{4})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})")
_ENGLISH_NAMES = parser.parserinfo()


class DateStyle(NamedTuple):
    """The choices that are made for a whole column, because a single cell cannot decide them."""

    day_first: bool | None = None
    pattern: str | None = None  # a strptime pattern or SERIAL, which is tried before the usual spellings
    first_year: int = POSIX_FIRST_YEAR  # the earliest year that two digits can mean
    is_local: bool = False  # ignore UTC offsets and keep the local time, instead of converting to UTC
    language: str | None = None  # of the month names


class NumericDate(NamedTuple):
    """A date such as 03/04/24, before it is known which field is the day, the month and the year."""

    cell: str
    first: int
    second: int
    last: int


def sets_day_order(date_format: str | None) -> bool:
    """Whether a column's `format` decides what `day_first` does: which of two leading numbers is the day.

    Serial numbers, month names and a leading four-digit year leave no such doubt.
    """
    pattern = date_format or ""
    return pattern == DAY_MONTH_SWAPPED or ("%d" in pattern and "%m" in pattern and not pattern.startswith("%Y"))


def looks_like_date(cell: str) -> bool:
    if len(cell) > 80:
        return False
    text = normalise(cell)
    return _DATE.fullmatch(text) is not None or _period_start(text) is not None


def is_english_month(word: str) -> bool:
    return _ENGLISH_NAMES.month(word) is not None


def has_zone(cell: str) -> bool:
    match = _DATE.fullmatch(normalise(cell))
    return bool(match and match["zone"])


def numeric_dates(cells: Iterable[str]) -> list[NumericDate]:
    """Split the cells that are written like 03/04/24 or 3.4.2024 into their three numbers, and skip the others."""
    matches = ((cell, _DATE.fullmatch(normalise(cell))) for cell in cells if not cell[:4].isdigit())
    return [
        NumericDate(cell, *_integers(match["year_last"])) for cell, match in matches if match and match["year_last"]
    ]


def proven_day_orders(dates: Iterable[NumericDate]) -> set[bool]:
    """Return the values of `day_first` that are proven by some date, as 25/04/2024 proves True."""
    decisive = (date for date in dates if min(date.first, date.second) <= 12 < max(date.first, date.second) <= 31)
    return {date.first > 12 for date in decisive}


def unswapped(cells: Sequence[str]) -> list[str] | None:
    """Undo the damage of opening day-first dates in a month-first spreadsheet, or the reverse.

    The spreadsheet turns each date whose day is at most 12 into a date cell, with day and month exchanged, and leaves
    the others as text. Among the distinct `cells`, date cells appear in ISO format. Returns the cells with those dates
    exchanged back, or None if they do not show that pattern beyond chance.
    """
    date_cells = [match for cell in cells if (match := _ISO_DAY.match(cell))]
    if not date_cells or any(int(match["day"]) > 12 for match in date_cells):
        return None
    left_as_text = numeric_dates(cells)
    if len(proven_day_orders(left_as_text)) != 1 or any(max(date.first, date.second) <= 12 for date in left_as_text):
        return None
    n_date_cells = len({match[0] for match in date_cells})
    n_text = len({date[1:] for date in left_as_text})
    # About 12 in 30 days are at most 12, so this is the probability that the dates split that way by coincidence.
    is_chance = 0.4**n_date_cells * 0.6**n_text > _MAX_SWAP_CHANCE
    if is_chance or all(match["day"] == match["month"] for match in date_cells):
        return None
    return [_ISO_DAY.sub(r"\g<year>-\g<day>-\g<month>", cell) for cell in cells]


def read_date(cell: str) -> float:
    """Read one unambiguous date as microseconds since 1970, or return NaN."""
    return read_dates([cell], DateStyle())[0]


def read_dates(cells: Sequence[str], style: DateStyle) -> list[float]:
    """Read each cell as microseconds since 1970, or as NaN if it is not a date."""
    # Long columns repeat their days and their times of day, though seldom both, so each has its own cache.
    days: dict[str, float] = {}
    times: dict[str | None, float] = {None: 0.0}

    def read(cell: str) -> float:
        text = normalise(cell)
        if style.pattern and (by_pattern := _parse_with_pattern(text, style)) is not None:
            return by_pattern
        match = _DATE.fullmatch(text)
        if not match:
            period = _period_start(text)
            return math.nan if period is None else _microseconds(period)
        date, time, zone = match.group("date", "time", "zone")
        if date not in days:
            days[date] = _midnight_of(match, style)
        if time not in times:
            times[time] = _time_of_day(time)
        return days[date] + times[time] - (_utc_offset(zone) if zone and not style.is_local else 0)

    def read_in_any_language(cell: str) -> float:
        moment = read(cell)
        translated = in_english(cell, style.language) if math.isnan(moment) else None
        return read(translated) if translated else moment

    moments = map(read_in_any_language, cells)
    # A time within the second after MAX_MICROSECONDS is rounded down to it.
    return [
        min(moment, MAX_MICROSECONDS) if MIN_MICROSECONDS <= moment <= MAX_MICROSECONDS + 1e6 else math.nan
        for moment in moments
    ]


def _integers(text: str) -> list[int]:
    return [int(part) for part in re.findall("[0-9]+", text)]


def _microseconds(moment: dt.datetime) -> float:
    return (moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or dt.timedelta())) / _MICROSECOND


def _parse_with_pattern(text: str, style: DateStyle) -> float | None:
    """Read a cell with the style's pattern, as microseconds since 1970. Return None if the pattern does not fit."""
    assert style.pattern is not None
    with suppress(ValueError, OverflowError, re.error):
        if style.pattern == SERIAL:
            return round((float(text) - _SERIAL_OF_1970) * 86_400) * 1e6
        moment = _strptime(text, style.pattern)
        if "%y" in style.pattern:
            moment = moment.replace(year=_full_year(moment.year % 100, style))
        return _microseconds(moment.replace(tzinfo=None) if style.is_local else moment)
    return None


def _strptime(text: str, pattern: str) -> dt.datetime:
    """Call `strptime`, but also accept a trailing `.0`, and a week number without a day."""
    if "." not in pattern and (whole := re.fullmatch(r"([0-9]+)\.0", text)):
        text = whole[1]  # pandas writes 20240131.0 in a column with missing values
    if re.search("%[UVW]", pattern) and not re.search("%[aAuwdj]", pattern):
        # A week stands for its first day. Without a day, strptime ignores the week.
        text += " 0" if "%U" in pattern else " 1"
        pattern += " %w"
    return dt.datetime.strptime(text, pattern.replace("%Y", "%G") if "%V" in pattern else pattern)


def _period_start(text: str) -> dt.datetime | None:
    """Return the first day of a month or a quarter, such as `2024-03` or `Q1 2024`, or None for other text."""
    for pattern in _PERIODS if len(text) < 20 else ():
        if match := pattern.fullmatch(text):
            parts = match.groupdict()
            if "quarter" in parts:
                month = 3 * int(parts["quarter"]) - 2
            else:
                month = int(parts["month"]) if "month" in parts else _ENGLISH_NAMES.month(parts["name"].rstrip("."))
            return dt.datetime(int(parts["year"]), month, 1) if month else None
    return None


def _full_year(year: int, style: DateStyle) -> int:
    """Expand a two-digit year into the hundred years that begin with the style's `first_year`."""
    return year if year >= 100 else style.first_year + (year - style.first_year) % 100


def _midnight_of(match: re.Match[str], style: DateStyle) -> float:
    """Return the start of a matched date in microseconds since 1970, or NaN if it is impossible or ambiguous."""
    fields = _year_month_day(match, style)
    try:
        return _microseconds(dt.datetime(*fields)) if fields else math.nan
    except ValueError:
        return math.nan


def _year_month_day(match: re.Match[str], style: DateStyle) -> tuple[int, int, int] | None:
    """Return the year, the month and the day of a match of `_DATE`, or None if they cannot be decided."""
    numbers = _integers(match["date"])
    if match["year_first"]:
        return numbers[0], numbers[1], numbers[2]
    if match["year_last"]:
        return _numeric_year_month_day(NumericDate(match["date"], *numbers), style)
    name = re.search(_MONTH, match["date"], re.IGNORECASE)
    month = _ENGLISH_NAMES.month(name[0].rstrip(".")) if name else None
    if not month or len(numbers) != 2:
        return None
    if numbers[0] > 99:
        return numbers[0], month, numbers[1]
    return _full_year(numbers[1], style), month, numbers[0]


def _numeric_year_month_day(date: NumericDate, style: DateStyle) -> tuple[int, int, int] | None:
    """Order the fields of a date such as 03/04/24, or return None if neither the style nor the date decides."""
    if style.pattern:
        # The column's pattern has already failed on this cell, and another field order would contradict it. A
        # year-first pattern is still applied, since it may have failed only because a time follows the date.
        is_year_first = style.pattern in YEAR_FIRST_PATTERNS.values() and date.last < 100
        return (_full_year(date.first, style), date.second, date.last) if is_year_first else None
    day_first = style.day_first
    if day_first is None:
        if date.first != date.second and max(date.first, date.second) <= 12:
            return None
        day_first = date.first > 12
    year = _full_year(date.last, style)
    return (year, date.second, date.first) if day_first else (year, date.first, date.second)


def _time_of_day(text: str) -> float:
    """Read a time such as 14:20 or 2:20 pm as microseconds since midnight, or return NaN."""
    with suppress(ValueError):
        return _microseconds(dt.datetime.combine(_EPOCH, dt.time.fromisoformat(text)))
    with suppress(ValueError, OverflowError):
        return _microseconds(parser.parse(text.upper(), default=_EPOCH))
    return math.nan


def _utc_offset(zone: str) -> float:
    """Return a zone's offset in microseconds. GMT+1 is an hour ahead, although POSIX and dateutil read it as behind."""
    if zone.upper() in _ZONE_HOURS:
        return _ZONE_HOURS[zone.upper()] * 3_600e6
    digits = re.sub("[^0-9]", "", zone)
    hours, minutes = (int(digits), 0) if len(digits) <= 2 else divmod(int(digits), 100)
    if hours > 23 or minutes > 59:
        return math.nan
    return (-1 if "-" in zone else 1) * (hours * 60 + minutes) * 60e6
