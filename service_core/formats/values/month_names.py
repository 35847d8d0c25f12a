"""Month names in other languages, from Babel's copy of the Unicode CLDR. Dates are translated, then read as English."""

import functools
import re
from collections.abc import Collection
from typing import Literal

from service_core.formats.values.numbers import normalise

LANGUAGES = (
    *("de", "de_AT", "fr", "es", "it", "pt", "nl", "ca", "ro", "sv", "da", "nb", "fi", "pl", "cs", "sk", "hr", "sl"),
    *("hu", "ru", "uk", "bg", "el", "tr", "id"),
)
_ENGLISH = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_WIDTHS: tuple[Literal["wide", "abbreviated"], ...] = ("wide", "abbreviated")
_CONTEXTS: tuple[Literal["format", "stand-alone"], ...] = ("format", "stand-alone")
_INFORMAL = {"de": {"mrz": 3, "maerz": 3}, "es": {"sep": 9, "set": 9, "setiembre": 9}, "fr": {"aout": 8, "fevrier": 2}}
_WORD = r"[^\W\d_]{2,12}"
_WEEKDAY = r"(?:[^\W\d_][^\d ]{1,14} (?:den )?)?"
_OF = r"(?:del? |d['’])?"
_TIME = r"(?:,? (?:[^\W\d_]{1,5}\.? ){0,2}(?P<time>[0-9]{1,2}:[0-9]{2}.*))?"
_LAYOUTS = [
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
    from babel.dates import get_month_names  # loading a locale takes about 15 ms, so it is put off until needed

    months = dict(_INFORMAL.get(language, {}))
    for width in _WIDTHS:
        for context in _CONTEXTS:
            for number, name in get_month_names(width, context, language).items():
                months[_key(re.sub(r"^(de |d’)", "", name))] = number
    return months


def _key(name: str) -> str:
    return name.rstrip(".").casefold()


def _match(cell: str) -> re.Match[str] | None:
    text = normalise(cell) if len(cell) < 80 else ""
    return next(filter(None, (layout.fullmatch(text) for layout in _LAYOUTS)), None)


def month_word(cell: str) -> str | None:
    """Return the word that stands in the month's place, if the cell is laid out like a date."""
    match = _match(cell)
    return _key(match["month"]) if match else None


def language_of(words: Collection[str]) -> str | None:
    """Choose the language in which most of these distinct words are months. None unless nearly all are."""
    best, n_best = None, 0
    for language in LANGUAGES:
        n_known = sum(word in _months_in(language) for word in words)
        if n_known == len(words):
            return language
        if n_known > n_best:
            best, n_best = language, n_known
    return best if n_best >= 0.75 * len(words) else None


@functools.lru_cache(maxsize=1024)
def _month_number(word: str, language: str | None) -> int | None:
    """Look a word up in the column's language, and otherwise accept it if all languages that have it agree."""
    if language in LANGUAGES and word in _months_in(language):
        return _months_in(language)[word]
    # Listopad is November in Polish, but October in Croatian.
    numbers = {_months_in(other)[word] for other in LANGUAGES if word in _months_in(other)}
    return numbers.pop() if len(numbers) == 1 else None


def in_english(cell: str, language: str | None) -> str | None:
    """Rewrite a date such as `3. März 2024` as `3 Mar 2024`. Returns None if the cell is no such date."""
    match = _match(cell)
    number = _month_number(_key(match["month"]), language) if match else None
    if not match or not number:
        return None
    parts = match.groupdict()
    return " ".join(filter(None, (parts.get("day"), _ENGLISH[number - 1], parts["year"], parts.get("time"))))
