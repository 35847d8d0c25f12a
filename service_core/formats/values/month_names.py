"""Translating dates with month names in other languages, such as `3. März 2024`, so that `dates` can read them.

The names come from Babel's copy of the Unicode CLDR.
"""

import functools
import re
from collections.abc import Collection
from typing import Literal

from service_core.formats.values.numbers import normalise

LANGUAGES = (
    *("de", "de_AT", "fr", "es", "it", "pt", "nl", "ca", "ro", "sv", "da", "nb", "fi", "pl", "cs", "sk", "hr", "sl"),
    *("hu", "ru", "uk", "bg", "el", "tr", "id"),
)
_ENGLISH_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_WIDTHS: tuple[Literal["wide", "abbreviated"], ...] = ("wide", "abbreviated")
_CONTEXTS: tuple[Literal["format", "stand-alone"], ...] = ("format", "stand-alone")
# Common spellings to accept besides the CLDR's, by language.
_INFORMAL_MONTHS = {
    "de": {"mrz": 3, "maerz": 3},
    "es": {"sep": 9, "set": 9, "setiembre": 9},
    "fr": {"aout": 8, "fevrier": 2},
}
_MIN_KNOWN_SHARE = 0.75  # of a column's month words, for a language to be chosen
_MAX_DATE_LENGTH = 80  # longer cells are not worth matching
_WORD = r"[^\W\d_]{2,12}"  # letters of any alphabet
# An optional first word, taken for a weekday, such as `lundi ` or `Montag, den `.
_WEEKDAY = r"(?:[^\W\d_][^\d ]{1,14} (?:den )?)?"
# An optional "of" before a month or a year: `de `, `del ` or `d'`.
_OF = r"(?:del? |d['’])?"
# An optional time after up to two short words, such as ` 14:30`, `, um 14:30` or ` a las 9:05`.
_TIME = r"(?:,? (?:[^\W\d_]{1,5}\.? ){0,2}(?P<time>[0-9]{1,2}:[0-9]{2}.*))?"
_DATE_LAYOUTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # lundi 1er janvier 2024; 3 de agosto de 2024; 5-janv.-24; 7 мая 2024 г.
        rf"{_WEEKDAY}(?P<day>[0-9]{{1,2}})(?:er|\.|°)?[-/ ]?{_OF}(?P<month>{_WORD})\.?,?[-/ ]?"
        rf"{_OF}(?P<year>[0-9]{{4}}|[0-9]{{2}})(?: ?[rгр]\.?|\.)?{_TIME}",
        # 2024. március 5.
        rf"(?P<year>[0-9]{{4}})\.?[-/ ](?P<month>{_WORD})\.?[-/ ](?P<day>[0-9]{{1,2}})\.?{_TIME}",
        # janvier 2024, which stands for its first day
        rf"(?P<month>{_WORD})\.?[-/ ]{_OF}(?P<year>(?:1[6-9]|2[01])[0-9]{{2}})",
    )
]


@functools.cache
def _months_in(language: str) -> dict[str, int]:
    """Map each full and abbreviated month name of a language to its number, from 1 to 12."""
    from babel.dates import get_month_names  # loading a locale takes about 15 ms, so it is put off until needed

    months = dict(_INFORMAL_MONTHS.get(language, {}))
    for width in _WIDTHS:
        for context in _CONTEXTS:
            for number, name in get_month_names(width, context, language).items():
                months[_lookup_key(re.sub(r"^(de |d’)", "", name))] = number
    return months


def _lookup_key(name: str) -> str:
    return name.rstrip(".").casefold()


def _match_date_layout(cell: str) -> re.Match[str] | None:
    text = normalise(cell) if len(cell) < _MAX_DATE_LENGTH else ""
    return next(filter(None, (layout.fullmatch(text) for layout in _DATE_LAYOUTS)), None)


def month_word(cell: str) -> str | None:
    """Return the word that stands in the month's place, if the cell is laid out like a date."""
    match = _match_date_layout(cell)
    return _lookup_key(match["month"]) if match else None


def language_of(words: Collection[str]) -> str | None:
    """Return the language in which most of these distinct words are months, or None if too few are in any."""
    best_language, n_best = None, 0
    for language in LANGUAGES:
        n_known = sum(word in _months_in(language) for word in words)
        if n_known == len(words):
            return language
        if n_known > n_best:
            best_language, n_best = language, n_known
    return best_language if n_best >= _MIN_KNOWN_SHARE * len(words) else None


@functools.lru_cache(maxsize=1024)
def _month_number(word: str, language: str | None) -> int | None:
    """Return a month's number in the column's language, or else the one that all languages with the word agree on."""
    if language in LANGUAGES and word in _months_in(language):
        return _months_in(language)[word]
    # Listopad is November in Polish, but October in Croatian.
    numbers = {_months_in(other)[word] for other in LANGUAGES if word in _months_in(other)}
    return numbers.pop() if len(numbers) == 1 else None


def in_english(cell: str, language: str | None) -> str | None:
    """Rewrite a date such as `3. März 2024` as `3 Mar 2024`. Returns None if the cell is no such date."""
    match = _match_date_layout(cell)
    number = _month_number(_lookup_key(match["month"]), language) if match else None
    if not match or not number:
        return None
    parts = match.groupdict()
    return " ".join(filter(None, (parts.get("day"), _ENGLISH_MONTHS[number - 1], parts["year"], parts.get("time"))))
