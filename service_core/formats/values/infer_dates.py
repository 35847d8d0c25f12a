"""Inferring how a column's dates are written: the order of day, month and year, the century, zone and language.

One cell such as 03/04/24 cannot settle these, so they are decided for the whole column and recorded in its schema.
`inference` calls this module when a sample looks like dates, and `dates` parses the single cells.

`typed_as` parses a column under a schema, and is called again whenever a decision changes the schema. In its result,
`parsed.column` holds the dates and `parsed.text` the cells as written, whose `levels` are the distinct cells. A
`NumericDate` is a cell's three numbers in their written order: `first`, `second` and `last`.
"""

import re
from typing import Any

import numpy as np

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.values import dates
from service_core.formats.values.cells import Cells, sample_text
from service_core.formats.values.dates import NumericDate
from service_core.formats.values.month_names import language_of, month_word
from service_core.formats.values.typed import TypedColumn, typed_as
from service_core.labels import words_in_name
from service_core.problems import notice, quoted
from service_core.table import Array, Column

_SPREADSHEET_FIRST_YEAR = 1930  # spreadsheets read two-digit years as 1930 to 2029
_LIKELY_SERIALS = (20_000, 60_000)  # a spreadsheet's day numbers from 1954 to 2064
_START_OF_2000 = dates.read_date("2000-01-01")
_START_OF_2030 = dates.read_date("2030-01-01")
_SEASON = re.compile(r"[0-9]{2}([0-9]{2})[-/]([0-9]{2})")
_EAST_ASIAN = re.compile("[\u3040-\u9fff\uac00-\ud7af]")  # Japanese, Chinese and Korean, which put the year first
_ENDS_LIKE_ZONE = re.compile(r":[0-9]{2}[^-+A-Z]*[-+A-Z]")
_DATE_WORDS = frozenset({"date", "datum", "fecha", "dob", "birthday", "birthdate", "日期"})
# Words in a column's name that only hint at dates, as in `created_at`. Those above are taken as proof.
_MAYBE_DATE_WORDS = _DATE_WORDS | {"day", "dt", "at", "on", "month", "period", "yyyymm", "yyyymmdd", "time"}
_MAYBE_DATE_WORDS |= {"born", "created", "joined", "opened", "start", "end", "due"}
# Words that mark a name as an amount or an id despite a date word, as in `sales_to_date` and `visits per day`.
_AMOUNT_WORDS = frozenset({"to", "per", "id", "count", "amount", "price", "total"})


def are_seasons(sample: list[str]) -> bool:
    """Whether cells such as 2010-11 and 2011-12 are spans of two years, rather than months."""
    matches = [_SEASON.fullmatch(cell) for cell in sample]
    return all(match and (int(match[1]) + 1) % 100 == int(match[2]) for match in matches)


def infer_dates(cells: Cells, schema: ColumnSchema, day_first: bool | None) -> TypedColumn:
    """Read the cells as dates. The result has the type `text` if the order of day and month cannot be decided."""
    has_zones = any(map(dates.has_zone, sample_text(cells))) or "%z" in (schema.format or "")
    update = {"type": "datetime", "day_first": day_first, "zone": "utc" if has_zones else "local"}
    schema = schema.model_copy(update=update | {"language": schema.language or month_language(cells)})
    typed = typed_as(cells, schema)
    text = typed.parsed.text
    if text is not None:  # otherwise the cells were ISO 8601 or already typed, and nothing is left to decide
        numeric_dates = [] if schema.format else dates.numeric_dates(text.levels)
        schema_updates, order_notices = _infer_field_order(numeric_dates, schema)
        if not has_zones and any(dates.has_zone(level) for level in text.levels if _ENDS_LIKE_ZONE.search(level)):
            schema_updates["zone"] = "utc"
        if schema_updates:
            typed = typed_as(text, schema.model_copy(update=schema_updates))
        typed = _choose_century(typed)
        typed.notices += order_notices + _swapped_day_month_notices(text, typed.schema)
    if typed.schema.zone == "utc":
        message = f"Times with an offset in {quoted(schema.name)} were converted to UTC."
        typed.notices.append(notice("converted_to_utc", message, [schema.name], "info"))
    return typed


def month_language(cells: Cells) -> str | None:
    """Return the language of a column's month names, or None if they are English or the cells are not such dates."""
    sample = sample_text(cells)
    if sum(month_word(cell) is not None for cell in sample[:20]) <= len(sample[:20]) / 2:
        return None
    words = {word for cell in sample if (word := month_word(cell))}
    non_english_words = {word for word in words if not dates.is_english_month(word)}
    # Without a day, `Pro 2019` or `Mars 2020` is more likely a product than a month.
    may_be_product = len(words) == 1 and not any(character.isdigit() for character in sample[0][:-4])
    return language_of(words) if non_english_words and not may_be_product else None


def _swapped_day_month_notices(text: Column, schema: ColumnSchema) -> list[Notice]:
    """Warn if a spreadsheet seems to have exchanged day and month in some of the column's dates."""
    levels = [level.strip() for level in text.levels]
    repaired = dates.unswapped(levels) if schema.type == "datetime" and not schema.format else None
    if not repaired:
        return []
    stored, meant = next((level, other) for level, other in zip(levels, repaired, strict=True) if level != other)
    message = (
        f"In {quoted(schema.name)}, every date whose day is over 12 is text, and every other is a date cell. A "
        f"spreadsheet has probably exchanged day and month in those cells, so that {stored[:10]} means {meant[:10]}. "
        f"They were read as stored. The `format` '{dates.DAY_MONTH_SWAPPED}' exchanges them back."
    )
    return [notice("swapped_dates", message, [schema.name], columns={schema.name: {"format": dates.DAY_MONTH_SWAPPED}})]


def has_implausible_years(typed: TypedColumn) -> bool:
    """Whether dates such as 20-11-45 reach into the far future or past, under a name that does not suggest dates."""
    has_date_name = is_birth(typed.schema.name) or not words_in_name(typed.schema.name).isdisjoint(_MAYBE_DATE_WORDS)
    # `first_year`, the earliest year that two digits can mean, is set when `_choose_century` moves years back.
    has_far_years = typed.schema.first_year is not None or bool((typed.parsed.column.values >= _START_OF_2030).any())
    return has_far_years and not has_date_name


def _choose_century(typed: TypedColumn) -> TypedColumn:
    """Choose the century of the two-digit years 30 to 68, and warn about the choice.

    POSIX reads them as 2030 to 2068, and spreadsheets as 1930 to 1968. The earlier century is chosen if the column has
    other dates before 2000, or if its name suggests dates of birth.
    """
    text = typed.parsed.text
    values = typed.parsed.column.values
    if typed.schema.type != "datetime" or text is None or not (values >= _START_OF_2030).any():
        return typed
    with_earlier_century = typed_as(text, typed.schema.model_copy(update={"first_year": _SPREADSHEET_FIRST_YEAR}))
    ambiguous_rows = np.flatnonzero(with_earlier_century.parsed.column.values < values)
    if not len(ambiguous_rows):
        return typed
    is_past = (values < _START_OF_2000).any() or is_birth(typed.schema.name)
    chosen = with_earlier_century if is_past else typed
    (moment,) = chosen.parsed.column.take(ambiguous_rows[:1]).to_list()
    message = (
        f"The year {moment[2:4]} in {quoted(typed.schema.name)} was read as {moment[:4]}. "
        "If that is wrong, save the file with years of four digits."
    )
    chosen.notices.append(notice("ambiguous_date", message, [typed.schema.name]))
    return chosen


def _infer_field_order(numeric_dates: list[NumericDate], schema: ColumnSchema) -> tuple[dict[str, Any], list[Notice]]:
    """Decide how to read dates such as 03/04/24. Returns changes to the schema, and warnings about what is unsure."""
    if not numeric_dates:
        return {}, []
    schema_updates: dict[str, Any] = {}
    messages = []
    example = f"{quoted(numeric_dates[0].cell)} in {quoted(schema.name)}"
    year_first = False if schema.day_first is not None else _is_year_first(numeric_dates)
    if year_first is None and _EAST_ASIAN.search(schema.name):
        year_first = True
    if year_first:
        mark = next(mark for mark in dates.YEAR_FIRST_PATTERNS if mark in numeric_dates[0].cell)
        schema_updates["format"] = dates.YEAR_FIRST_PATTERNS[mark]
    elif schema.day_first is None:
        schema_updates["day_first"] = _day_first(numeric_dates)
        ambiguous = [date for date in numeric_dates if date.first != date.second and max(date.first, date.second) <= 12]
        if schema_updates["day_first"] is None and ambiguous:
            message = (
                f"{quoted(ambiguous[0].cell)} in {quoted(schema.name)} could be day first or month first, so the "
                "column was kept as text. Upload with `day_first=true` or `false`, or give the column a `format`."
            )
            return {"type": "text", "zone": None}, [notice("ambiguous_date", message, [schema.name])]
        if year_first is None:
            messages.append(f"{example} was read with the year last. If it comes first, give the column a `format`.")
    return schema_updates, [notice("ambiguous_date", message, [schema.name]) for message in messages]


def _is_year_first(numeric_dates: list[NumericDate]) -> bool | None:
    """Whether dates such as 24/03/05 have the year first, or None if unsure.

    The year comes first if the first field often cannot be a day, or if it varies much less than the last field.
    """
    if not all(1 <= date.second <= 12 and 1 <= date.last <= 31 for date in numeric_dates):
        return False
    firsts, lasts = [date.first for date in numeric_dates], [date.last for date in numeric_dates]
    if sum(not 1 <= first <= 31 for first in firsts) > len(firsts) / 10:
        return True
    if min(firsts) <= 1:  # a first field that reaches 1 is taken for a day or a month
        return False
    last_varies_far_more = len(set(lasts)) >= max(5, 2 * len(set(firsts))) and np.ptp(lasts) > 2 * np.ptp(firsts)
    if last_varies_far_more:
        return True
    last_varies_as_much = len(set(lasts)) > 2 and np.ptp(lasts) >= np.ptp(firsts)
    return None if last_varies_as_much else False


def _day_first(numeric_dates: list[NumericDate]) -> bool | None:
    """Whether the day comes before the month in these dates, or None if they do not settle it."""
    proven_orders = dates.proven_day_orders(numeric_dates)  # 25/04/24 proves True, and 04/25/24 proves False
    if proven_orders:
        return proven_orders.pop() if len(proven_orders) == 1 else None
    # Over several years, a field that is always 1 is the first of the month: nobody keeps only early January.
    if len({date.last for date in numeric_dates}) > 1:
        firsts, seconds = {date.first for date in numeric_dates}, {date.second for date in numeric_dates}
        if (firsts == {1}) != (seconds == {1}):
            return firsts == {1}
    return None


def is_birth(name: str) -> bool:
    """Whether a column's name suggests dates of birth, in one of several languages."""
    return re.search("birth|born|dob|geb|naiss|nacim|出生", name, re.IGNORECASE) is not None


def number_date_format(name: str, values: Array) -> tuple[str, bool] | None:
    """Return (date format, whether it is certain) for numbers that may be dates, or None for other numbers.

    The column's name must hint at dates. The numbers may be a spreadsheet's day numbers, YYYYMMDD or YYYYMM.
    """
    words = words_in_name(name)
    if words.isdisjoint(_MAYBE_DATE_WORDS) or not words.isdisjoint(_AMOUNT_WORDS):
        return None
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    if values.min() > _LIKELY_SERIALS[0] and values.max() < _LIKELY_SERIALS[1]:
        return dates.SERIAL, not words.isdisjoint(_DATE_WORDS)
    if (values != np.rint(values)).any():
        return None
    if _are_yyyymm(values // 100) and (values % 100 >= 1).all() and (values % 100 <= 31).all():
        return "%Y%m%d", True
    return ("%Y%m", True) if _are_yyyymm(values) else None


def _are_yyyymm(values: Array) -> bool:
    """Whether all numbers are a year and a month, such as 202401. The year 9999 often stands for "no end date"."""
    year, month = np.divmod(values, 100)
    return bool((((year >= 1900) & (year <= 2100) | (year == 9999)) & (month >= 1) & (month <= 12)).all())
