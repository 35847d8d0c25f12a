"""Recognising codes, such as postcodes, versions and invoice numbers, that parse as numbers or dates but are labels.

Type inference asks here after it has parsed a column, and keeps the column as labels if one of these heuristics
matches. `cells` is the whole column, as Arrow text or, if the file's format has typed it, as a `Column`. `typed` is its
parsed form, and `sample` has some of its non-missing cells.

`typed.parsed.text` has the cells as written, and is None if the parsed values alone preserve them. `parsed.rows` masks
the rows by their `Reading`: PLAIN is a bare value, PARSED another spelling such as `74 bhp`, CONVERTED another unit,
and WORD text without a value. A note keeps the text that a value cannot hold, such as `<0.5` or a word.
"""

import re
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from service_core.formats.values.cells import Cells, as_text
from service_core.formats.values.conventions import FileConventions
from service_core.formats.values.numbers import read_quantity
from service_core.formats.values.parsing import READINGS_WITH_NOTE, Reading
from service_core.formats.values.typed import FEW_VALUES, TypedColumn, has_many_values, is_surely_unit
from service_core.formats.values.unit_spellings import MAGNITUDES
from service_core.labels import is_named_like_id, words_in_name
from service_core.table import LARGEST_EXACT_INTEGER, Column

# A leading zero, a phone number's plus, more digits than a float holds, or an E that no program writes as an exponent.
# Examples are `007`, `+441234567890`, `1234567890123456` and `12E3`.
_SUSPECT_DIGITS = r"^\s*(0[0-9]+|\+[0-9]{9,}|[0-9]{16,}|[0-9]{2,}E[0-9]+)\s*$"
# A decimal with a leading zero, such as `01.5` or `003.20`, but not `0.5`.
_PADDED_DECIMAL = re.compile(r"0[0-9]+\.[0-9]+")
# Numbers from 1 to 29 between commas, such as `2` or `1,3,12`.
_OPTION_LIST = re.compile(r"([1-9]|[12][0-9])(,([1-9]|[12][0-9]))*")
# At least three digits, with up to three letters on either side, such as `536365`, `C536379` or `AB-123-X`.
_DIGITS_WITH_LETTERS = re.compile(r"(?P<before>[A-Za-z]{0,3})-?(?P<digits>[0-9]{3,})-?(?P<after>[A-Za-z]{0,3})")
# The start of a label such as `1. Agree`.
_NUMBERED_LABEL = re.compile(r"[0-9]+\. [^\W\d]")
# A cell such as `20-11-05`, which may be a date or a bank's sort code.
_THREE_PAIRS = re.compile(r"[0-9]{2}-[0-9]{2}-[0-9]{2}")
_CODE_WORDS = frozenset({"code", "sortcode", "stockcode", "sku", "invoice", "ref", "reference", "no", "nr", "ticket"})
_MIN_CODE_DIGITS = 4  # shorter whole numbers of like length are common among measurements


def _is_named_like_code(name: str) -> bool:
    return is_named_like_id(name) or not _CODE_WORDS.isdisjoint(words_in_name(name))


def are_number_codes(cells: Cells, typed: TypedColumn, sample: list[str], conventions: FileConventions) -> bool:
    """Whether a column that has been read as numbers should stay labels."""
    return (
        _would_lose_spelling(cells, typed, sample)
        or _are_dotted_codes(sample)
        or _are_multiple_choice_answers(sample, typed.schema.name, conventions)
        or _are_short_lettered_codes(typed, sample)
        or _are_mostly_digit_codes(typed)
    )


def _would_lose_spelling(cells: Cells, typed: TypedColumn, sample: list[str]) -> bool:
    """Whether whole numbers include one whose spelling a float would lose, such as 02134 or 12E3."""
    values = typed.parsed.column.present()
    # The first rows are tested alone, since they rule out most columns of decimals cheaply.
    if not all((part == np.rint(part)).all() for part in (values[:100], values)):
        return False
    suspects = _suspect_digits(cells)
    if any(map(_is_surely_code, suspects)):
        return True
    # Someone may type 25E3 among amounts of all sizes. Codes have one length, or mostly have the letter.
    are_alphanumeric = all(cell.isalnum() for cell in sample)
    are_alike = len(set(map(len, sample + suspects))) == 1 or sum("E" in cell for cell in sample) > len(sample) / 2
    return bool(suspects) and are_alphanumeric and are_alike


def _suspect_digits(cells: Cells) -> list[str]:
    """Return the distinct cells that read as whole numbers, but may be codes."""
    if isinstance(cells, Column):
        suspects = [level for level in cells.levels if re.match(_SUSPECT_DIGITS, level)]
    else:
        suspects = pc.unique(cells.filter(pc.match_substring_regex(cells, _SUSPECT_DIGITS))).to_pylist()
    return [cell.strip() for cell in suspects]


def _is_surely_code(suspect: str) -> bool:
    """Whether suspect digits have a leading zero or plus, or are too many for a float."""
    return suspect[0] in "0+" or ("E" not in suspect and int(suspect[:20]) > LARGEST_EXACT_INTEGER)


def digit_codes(cells: Cells) -> Column | None:
    """Return a column of the cells whose spelling a number would lose, such as 02134, or None if there are none.

    Two digits do not count, since months, days and hours are often padded.
    """
    codes = {cell for cell in _suspect_digits(cells) if len(cell) > 2 and _is_surely_code(cell)}
    if not codes:
        return None
    text = as_text(cells)
    return text.relabelled([level.strip() if level.strip() in codes else None for level in text.levels])


def _are_dotted_codes(sample: list[str]) -> bool:
    """Recognise diagnosis codes and versions: 038.9 among cells with other decimals, or 3.10 beside 3.1 or 3.9."""
    digit_counts = {len(cell.partition(".")[2]) for cell in sample}
    if len(digit_counts) > 1 and any(map(_PADDED_DECIMAL.fullmatch, sample)):
        return True
    cells = set(sample)
    counts_past_nine = any(cell.endswith(".9") and f"{cell[:-1]}10" in cells for cell in cells)
    return len(cells) <= FEW_VALUES and (counts_past_nine or spelt_twice(sample) is not None)


def spelt_twice(sample: list[str]) -> str | None:
    """Return a cell such as 3.1 that also occurs with a trailing zero, as 3.10. Return None if there is none."""
    cells = set(sample)
    return next((cell for cell in sample if "." in cell and cell[-1] != "0" and f"{cell}0" in cells), None)


def _are_multiple_choice_answers(sample: list[str], name: str, conventions: FileConventions) -> bool:
    """Recognise ticked answers such as `1,3`: small numbers, always rising, in a file without decimal commas."""
    # Decimal commas are likely if semicolons separate the fields, and certain if an option or another column says so.
    if conventions.delimiter == ";" or conventions.is_proven_elsewhere(",", name):
        return False
    if sum("," in cell for cell in sample) <= 2 or not all(map(_OPTION_LIST.fullmatch, sample)):
        return False
    lists = [list(map(int, cell.split(","))) for cell in sample]
    if any(ticked != sorted(set(ticked)) for ticked in lists):
        return False
    # With two digits, 2,10 may well be a price. It is a list if another cell has two commas, or starts with that 10.
    late_options = {option for ticked in lists for option in ticked[1:] if option >= 10}
    has_only_digits = max(map(max, lists)) < 10
    return has_only_digits or any(len(ticked) > 2 or ticked[0] in late_options for ticked in lists)


def _are_short_lettered_codes(typed: TypedColumn, sample: list[str]) -> bool:
    """Recognise a few whole numbers with letters that may not be units, such as 5C and 3F, or `1. North`."""
    if typed.parsed.text is None:
        return False
    with_unknown_suffix = [
        quantity
        for cell in set(sample)
        if (quantity := read_quantity(cell)) and quantity.unit and not is_surely_unit(quantity.unit)
    ]
    # Such codes repeat, and have no more distinct values than a rating scale.
    if not with_unknown_suffix or has_many_values(typed.parsed):
        return False
    # They are whole numbers too. `value_if_point` is a cell's value with `.` as the decimal mark.
    if any(quantity.value_if_point % 1 for quantity in with_unknown_suffix):
        return False
    # A suffix such as ° or the k of 5k marks an amount.
    if any(not quantity.unit.isascii() or quantity.unit == "k" for quantity in with_unknown_suffix):
        return False
    # A suffix is `attached` if no space comes before it.
    has_letter = any(quantity.attached and len(quantity.unit) == 1 for quantity in with_unknown_suffix)
    is_numbered_list = any(map(_NUMBERED_LABEL.match, sample))
    return is_numbered_list or len(set(sample)) < 3 or (has_letter and all("." not in cell for cell in sample))


def _are_mostly_digit_codes(typed: TypedColumn) -> bool:
    """Recognise stock codes and invoice numbers: digits of like length, some with letters, as in 85123A and C537893.

    A typo such as 4500O has too few digits, and 52000kg has a unit, so neither turns a column of numbers into labels.
    """
    parsed = typed.parsed
    if parsed.text is None:
        return False
    values = parsed.column.values[parsed.rows(Reading.PLAIN)]
    values = values[~np.isnan(values)]
    if not len(values) or values.min() < 1 or (values % 1).any():
        return False
    are_round_amounts = (values % 10 == 0).mean() > 0.9
    if are_round_amounts:
        return False
    digit_counts = Counter(np.floor(np.log10(values)).astype(int) + 1)
    length, n_of_that_length = digit_counts.most_common(1)[0]
    has_code_name = _is_named_like_code(typed.schema.name)
    if n_of_that_length < 0.9 * len(values) or length < (3 if has_code_name else _MIN_CODE_DIGITS):
        return False
    n_lettered = 0
    for cell in parsed.cells(parsed.rows(Reading.PARSED, Reading.CONVERTED, *READINGS_WITH_NOTE)):
        match = _DIGITS_WITH_LETTERS.fullmatch(cell)
        if match and len(match["digits"]) in digit_counts and (letters := match["before"] + match["after"]):
            is_amount = is_surely_unit(letters) or letters in MAGNITUDES  # multipliers, such as the K of 250K
            n_lettered += has_code_name or (letters.isupper() and not is_amount)
    # One such cell may be a slip, unless the column's name says that it holds codes.
    return n_lettered >= (1 if has_code_name else 2)


def are_three_pairs(sample: list[str]) -> bool:
    """Whether all cells look like 20-11-45, which is the form of both a date and a bank's sort code."""
    return bool(sample) and all(map(_THREE_PAIRS.fullmatch, sample))


def are_sort_codes(typed: TypedColumn) -> bool:
    """Whether cells such as 20-11-45, parsed as dates in `typed`, are surely codes.

    They are if the column's name says so, or if several of them are impossible dates.
    """
    unread = [cell for cell in typed.parsed.cells(typed.parsed.rows(Reading.WORD)) if _THREE_PAIRS.fullmatch(cell)]
    n_distinct = len(typed.parsed.text.levels) if typed.parsed.text else 0
    # One impossible date may be a typo.
    return _is_named_like_code(typed.schema.name) or len(unread) > max(1, 0.02 * n_distinct)
