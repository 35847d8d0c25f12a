"""Matching the spellings of labels and column names, and recognising identifier columns."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import pairwise

import numpy as np

from service_core.table import LARGEST_EXACT_INTEGER, Column

_DECIMAL_LABEL = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.([0-9]*?)0*)?")
_TRUTH_VALUES = {"true": "1", "false": "0"}
_WIDE_FORMS = re.compile("[\uff00-\uffef]+")
_ROW_NUMBER_NAME = re.compile(
    r"X|\.\.\.1|(?i:n[or°º]|num|number|obs|observation|case|record|seq|serial|sn|(?:s|sr|sl|serial)[ ._/]*no)\.?"
)
_NAME_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|日期")
_FEWEST_NUMBERED_ROWS = 50
_ID_NAME = re.compile(
    r"(?i:id|uuid|guid|index|idx|#|_?row|row[ _]?(?:names?|number|num|no)|unnamed[:_] ?[0-9]+|编号|序号)"
    r"|.*(?:[a-z0-9](?:Id|ID)|(?i:[ _.-](?:id|uuid|guid)))|(?i:id[ _].*)"
    r"|(?i:(?:customer|user|patient|order|passenger|employee|client|record|subject|student|product|row)id)",
    re.DOTALL,
)
_SUBJECT_NAME = re.compile(
    r"(subject|patient|participant|person|user|customer|client|student|household|session|speaker|device|animal|account)"
    r"[ _.-]?(#|no|nr|num|number|code|key|name)?",
    re.IGNORECASE,
)


def fold_label(label: str) -> str:
    """Return a loose matching key, which ignores case, spacing, character width, and the difference of 3 and 3.0."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if number := _DECIMAL_LABEL.fullmatch(text):
        return f"{number[1]}.{number[2]}" if number[2] else number[1]
    return text


def fold_value(label: str) -> str:
    """Return the key of `fold_label`, with true and false also matching 1 and 0."""
    folded = fold_label(label)
    return _TRUTH_VALUES.get(folded, folded)


def spelling_key(label: str, *, keeps_case: bool) -> str:
    """Return a strict matching key. Unlike `fold_label`, it keeps the case of short labels such as AA, Aa and aa."""
    text = " ".join(_WIDE_FORMS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), label).split())
    is_short = sum(map(str.isalpha, text)) <= 2
    return text if keeps_case or is_short else text.lower()


def case_has_meaning(labels: Collection[str]) -> bool:
    """Whether labels use case inside their words, as in AaBb. An occasional name such as McKay does not count."""
    marked = [label for label in labels if any(a.islower() and b.isupper() for a, b in pairwise(label))]
    if not marked:
        return False
    variants = Counter(label.lower() for label in labels)
    return len(marked) > len(labels) / 2 or any(variants[label.lower()] > 1 for label in marked)


def fold_name(name: str) -> str:
    """Return a matching key for a column name, which ignores case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_names(wanted: Iterable[str], available: Collection[str]) -> dict[str, str]:
    """Map each wanted name to an available one: the same name, or the only one that differs in case or spacing."""
    names = list(wanted)
    found = {name: name for name in names if name in available}
    if len(found) < len(available):
        spare: dict[str, list[str]] = {}
        for name in available:
            if name not in found:
                spare.setdefault(fold_name(name), []).append(name)
        for name in names:
            if name not in found and len(spare.get(fold_name(name), ())) == 1:
                found[name] = spare.pop(fold_name(name))[0]
    return found


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Sort labels as scikit-learn does: by value if all are numbers, and otherwise as text."""
    ordered = sorted(labels)
    try:
        return sorted(ordered, key=float) if all(math.isfinite(float(label)) for label in ordered) else ordered
    except ValueError:
        return ordered


def with_sorted_levels(column: Column) -> Column:
    levels = tuple(sorted_labels(column.levels))
    if levels == column.levels:
        return column
    codes = {level: code for code, level in enumerate(levels)}
    values = column.per_row([codes[level] for level in column.levels], -1).astype(np.int32)
    return Column(column.kind, values, levels, column.sources)


def is_whole(column: Column) -> bool:
    values = column.present()
    return column.kind == "number" and bool(
        ((values == np.rint(values)) & (abs(values) <= LARGEST_EXACT_INTEGER)).all()
    )


def words_in_name(name: str) -> set[str]:
    """Split a column name such as `orderDate` or `ORDER_DATE` into lower-case words."""
    return {word.lower() for word in _NAME_WORDS.findall(name[:200])}


def is_named_like_id(name: str) -> bool:
    return len(name) < 200 and _ID_NAME.fullmatch(name) is not None


def names_an_entity(name: str) -> bool:
    """Whether rows that agree in this column are likely to be about one person or thing."""
    return is_named_like_id(name) or _SUBJECT_NAME.fullmatch(name) is not None


def is_identifier(name: str, column: Column) -> bool:
    """Whether a column identifies rows: distinct values under a name like `id`, row numbers, or unique text."""
    if is_named_like_id(name):
        # Not all distinct: a few entities entered twice do not turn an id into a feature.
        return column.kind == "text" or ((column.holds_labels or is_whole(column)) and distinct_share(column) >= 0.6)
    if column.kind == "text":
        return distinct_share(column) >= 0.98
    return _ROW_NUMBER_NAME.fullmatch(name) is not None and _counts_rows(column)


def distinct_share(column: Column) -> float:
    values = column.present()
    return len(np.unique(values)) / max(len(values), 1)


def _counts_rows(column: Column) -> bool:
    """Whether the values number the rows, of which some may have been filtered out or entered twice."""
    values = column.present()
    if len(values) < _FEWEST_NUMBERED_ROWS or not is_whole(column):
        return False
    return distinct_share(column) >= 0.9 and bool(values.min() >= 0 and np.ptp(values) < 2 * len(values))


def aligned_levels(column: Column, known: Mapping[str, int], *, tells_variants_apart: bool) -> Column:
    """Respell unknown labels as the matching labels from training. `known` maps those to their counts."""
    if all(level in known for level in column.levels):
        return column
    key: Callable[[str], str] = fold_value
    if tells_variants_apart and len(set(map(fold_value, known))) < len(known):
        # Training kept AA and Aa apart, so aa is a third.
        key = partial(spelling_key, keeps_case=case_has_meaning(known))
    # Of two known spellings, the commoner comes later, and wins.
    spellings = {key(level): level for level in sorted(known, key=known.__getitem__)}
    if tells_variants_apart:
        # A spreadsheet saves the code 02134 as 2134.
        spellings = {level.lstrip("0"): level for level in known if re.fullmatch("0+[1-9][0-9]*", level)} | spellings
    return column.relabelled([level if level in known else spellings.get(key(level), level) for level in column.levels])
