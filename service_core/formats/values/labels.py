"""When two spellings are one label or one column name, and when a column is an identifier."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable

import numpy as np

from service_core.formats.values.cells import LARGEST_EXACT_INTEGER
from service_core.table import Column

_DECIMAL_LABEL = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.([0-9]*?)0*)?")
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
    """A key that is equal for variants in case, spacing and width, and for 3 and 3.0."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if number := _DECIMAL_LABEL.fullmatch(text):
        return f"{number[1]}.{number[2]}" if number[2] else number[1]
    return text


def fold_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_names(wanted: Iterable[str], available: Collection[str]) -> dict[str, str]:
    """Each wanted column's name among those available: the same name, else the only one that folds to it."""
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
    """In scikit-learn's order: by value if all are numbers, else by text."""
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


def is_named_like_id(name: str) -> bool:
    return len(name) < 200 and _ID_NAME.fullmatch(name) is not None


def names_an_entity(name: str) -> bool:
    """Whether rows that agree in this column are likely to be about one person or thing."""
    return is_named_like_id(name) or _SUBJECT_NAME.fullmatch(name) is not None


def is_identifier(name: str, column: Column) -> bool:
    """Distinct labels or whole numbers under a name like `id`, or text that is distinct beyond chance."""
    named = is_named_like_id(name)
    if not (column.kind == "text" or (named and (column.has_levels or is_whole(column)))):
        return False
    if named and column.kind == "text":
        return True
    values = column.present()
    # Not all distinct: a few entities entered twice do not turn an id into a feature.
    return len(values) > 0 and len(np.unique(values)) >= (0.6 if named else 0.98) * len(values)
