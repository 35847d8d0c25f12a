"""Matching the spellings of labels and column names, and recognising identifier columns.

A label is the text of a category's cell, and a column's levels are its distinct labels. To fold a text is to normalise
it into a key, as in case folding, so that spellings such as `Male` and `male ` compare equal. Identifier columns are
recognised so that they are not used as features.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import pairwise

import numpy as np

from service_core.table import LARGEST_EXACT_INTEGER, Column

# A plain number. The groups are its whole part, and its decimals without trailing zeros.
_DECIMAL_LABEL = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.([0-9]*?)0*)?")
_TRUTH_VALUES = {"true": "1", "false": "0"}
_WIDE_FORMS = re.compile("[\uff00-\uffef]+")  # the full-width and half-width characters of East Asian text
# Names that may head a column of row numbers, such as `No.` or `S/No`. R calls an unnamed column `X` or `...1`.
_ROW_NUMBER_NAME = re.compile(
    r"X|\.\.\.1|(?i:n[or°º]|num|number|obs|observation|case|record|seq|serial|sn|(?:s|sr|sl|serial)[ ._/]*no)\.?"
)
_NAME_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|日期")  # 日期 is Chinese for "date"
# Names of identifiers, such as `id`, `Unnamed: 0`, `orderId` or `id_order`. 编号 and 序号 mean "serial number".
_ID_NAME = re.compile(
    r"(?i:id|uuid|guid|index|idx|#|_?row|row[ _]?(?:names?|number|num|no)|unnamed[:_] ?[0-9]+|编号|序号)"
    r"|.*(?:[a-z0-9](?:Id|ID)|(?i:[ _.-](?:id|uuid|guid)))|(?i:id[ _].*)"
    r"|(?i:(?:customer|user|patient|order|passenger|employee|client|record|subject|student|product|row)id)",
    re.DOTALL,
)
# Names for the person or thing that a row is about, such as `patient` or `account_no`.
_SUBJECT_NAME = re.compile(
    r"(subject|patient|participant|person|user|customer|client|student|household|session|speaker|device|animal|account)"
    r"[ _.-]?(#|no|nr|num|number|code|key|name)?",
    re.IGNORECASE,
)
_MAX_NAME_CHARACTERS = 200  # bounds the time that the patterns take on a very long name

# The share of distinct values from which a column is an identifier. The less its name says, the higher the share.
_MIN_DISTINCT_FOR_ID_NAME = 0.6  # well below 1: some entities entered twice do not turn an id into a feature
_MIN_DISTINCT_FOR_ROW_NUMBERS = 0.9
_MIN_DISTINCT_FOR_TEXT = 0.98
_MIN_NUMBERED_ROWS = 50  # in a shorter column, a real count could look like row numbers by chance


def loose_key(label: str) -> str:
    """Return a loose matching key, which ignores case, spacing, character width, and the difference of 3 and 3.0."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if number := _DECIMAL_LABEL.fullmatch(text):
        return f"{number[1]}.{number[2]}" if number[2] else number[1]
    return text


def loose_key_with_booleans(label: str) -> str:
    """Return the key of `loose_key`, with true and false also matching 1 and 0."""
    folded = loose_key(label)
    return _TRUTH_VALUES.get(folded, folded)


def spelling_key(label: str, *, keeps_case: bool) -> str:
    """Return a strict matching key, which ignores spacing and character width, and case unless `keeps_case` is set.

    A label of up to two letters always keeps its case, since AA, Aa and aa may be different values.
    """
    text = " ".join(_WIDE_FORMS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), label).split())
    is_short = sum(map(str.isalpha, text)) <= 2
    return text if keeps_case or is_short else text.lower()


def case_has_meaning(labels: Collection[str]) -> bool:
    """Whether upper and lower case distinguish these labels, as in the genotypes AaBb and AABb.

    They do if most labels have a capital after a small letter, or if such a label differs from another only in case. An
    occasional name such as McKay does not count.
    """
    mixed_case = [label for label in labels if any(a.islower() and b.isupper() for a, b in pairwise(label))]
    if not mixed_case:
        return False
    n_spellings = Counter(label.lower() for label in labels)
    return len(mixed_case) > len(labels) / 2 or any(n_spellings[label.lower()] > 1 for label in mixed_case)


def fold_name(name: str) -> str:
    """Return a matching key for a column name, which ignores case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_names(wanted: Iterable[str], available: Collection[str]) -> dict[str, str]:
    """Map each wanted name to an available one: the same name, or the only one that differs in case or spacing.

    A name without a match is left out of the result.
    """
    names = list(wanted)
    matches = {name: name for name in names if name in available}
    if len(matches) < len(available):
        unmatched_by_key: dict[str, list[str]] = {}
        for name in available:
            if name not in matches:
                unmatched_by_key.setdefault(fold_name(name), []).append(name)
        for name in names:
            if name not in matches and len(unmatched_by_key.get(fold_name(name), ())) == 1:
                matches[name] = unmatched_by_key.pop(fold_name(name))[0]
    return matches


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Sort labels as scikit-learn does: by value if all are numbers, and otherwise as text."""
    ordered = sorted(labels)
    try:
        return sorted(ordered, key=float) if all(math.isfinite(float(label)) for label in ordered) else ordered
    except ValueError:
        return ordered


def with_sorted_levels(column: Column) -> Column:
    if len(column.levels) < 2:
        return column
    levels = tuple(sorted_labels(column.levels))
    if levels == column.levels:
        return column
    codes = {level: code for code, level in enumerate(levels)}
    values = column.per_row([codes[level] for level in column.levels], -1).astype(np.int32)
    return Column(column.kind, values, levels, column.sources)


def is_whole(column: Column) -> bool:
    """Whether this is a number column whose values are all integers that a float64 holds exactly."""
    values = column.present()
    return column.kind == "number" and bool(
        ((values == np.rint(values)) & (abs(values) <= LARGEST_EXACT_INTEGER)).all()
    )


def words_in_name(name: str) -> set[str]:
    """Split a column name such as `orderDate` or `ORDER_DATE` into lower-case words."""
    return {word.lower() for word in _NAME_WORDS.findall(name[:_MAX_NAME_CHARACTERS])}


def is_named_like_id(name: str) -> bool:
    return len(name) < _MAX_NAME_CHARACTERS and _ID_NAME.fullmatch(name) is not None


def names_an_entity(name: str) -> bool:
    """Whether rows that agree in this column are likely to be about one person or thing."""
    return is_named_like_id(name) or _SUBJECT_NAME.fullmatch(name) is not None


def is_identifier(name: str, column: Column) -> bool:
    """Whether a column identifies rows: distinct values under a name like `id`, row numbers, or unique text."""
    if is_named_like_id(name):
        if column.kind == "text":
            return True
        return (column.holds_labels or is_whole(column)) and distinct_share(column) >= _MIN_DISTINCT_FOR_ID_NAME
    if column.kind == "text":
        return distinct_share(column) >= _MIN_DISTINCT_FOR_TEXT
    return _ROW_NUMBER_NAME.fullmatch(name) is not None and _holds_row_numbers(column)


def distinct_share(column: Column) -> float:
    """Return the number of distinct values divided by the number of values, ignoring missing ones."""
    values = column.present()
    return len(np.unique(values)) / max(len(values), 1)


def _holds_row_numbers(column: Column) -> bool:
    """Whether the values number the rows, of which some may have been filtered out or entered twice."""
    values = column.present()
    if len(values) < _MIN_NUMBERED_ROWS or not is_whole(column):
        return False
    if distinct_share(column) < _MIN_DISTINCT_FOR_ROW_NUMBERS:
        return False
    # Row numbers are dense: they span less than twice as many integers as there are rows.
    return bool(values.min() >= 0 and np.ptp(values) < 2 * len(values))


def aligned_levels(column: Column, known: Mapping[str, int], *, strict_spelling: bool) -> Column:
    """Respell the labels that training did not have as the matching training labels, such as `Male` as `male`.

    `known` maps the training labels to their counts, and a label without a match stays as it is. With
    `strict_spelling`, matching is strict if training itself had labels that differ only in spelling, and a code
    that lost its leading zeros gets them back. It is false only for pipelines that were saved in format version 1.
    """
    if all(level in known for level in column.levels):
        return column
    key: Callable[[str], str] = loose_key_with_booleans
    if strict_spelling and len(set(map(loose_key_with_booleans, known))) < len(known):
        # Training treated labels such as AA and Aa as different, so aa must not match either of them.
        key = partial(spelling_key, keeps_case=case_has_meaning(known))
    # If two training labels have the same key, the more frequent one is inserted later, and so is the one used.
    spellings = {key(level): level for level in sorted(known, key=known.__getitem__)}
    if strict_spelling:
        # A spreadsheet saves the code 02134 as 2134.
        zero_padded = {level.lstrip("0"): level for level in known if re.fullmatch("0+[1-9][0-9]*", level)}
        spellings = zero_padded | spellings
    return column.relabelled([level if level in known else spellings.get(key(level), level) for level in column.levels])
