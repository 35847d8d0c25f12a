"""Finding rows whose names or addresses are near copies, such as "Acme Ltd" and "ACME Ltd.".

Near copies in different folds make cross-validation optimistic. This module reports them as the `similar_rows` finding
of a dataset's profile. The finding's fix is a `duplicates` rule for the spec (the pipeline's description), whose `key`
is the columns that are compared.
"""

from collections.abc import Iterator

import numpy as np

from service_core.documents.profile import Finding
from service_core.labels import distinct_share, is_named_like_id, words_in_name
from service_core.problems import listed, quoted
from service_core.steps.duplicates import first_copies
from service_core.steps.matching.near_duplicates import find_near_duplicates
from service_core.table import Column, Table, label_column

# Columns with one of these words in their name are the first choice for the key.
_NAME_WORDS = frozenset(
    {"name", "surname", "firstname", "lastname", "company", "organisation", "organization", "vendor", "supplier"}
    | {"customer", "title", "address", "street", "email"}
)
_MAX_KEY_COLUMNS = 4  # bounds the cost of matching, and keeps the suggested rule short
_MAX_ROWS = 5_000  # matching this many rows takes about a second
_MIN_ROWS = 20  # a smaller table has too few pairs from which to choose a similarity threshold
_MIN_DISTINCT_SHARE = 0.2  # names repeat less than categories do, even when each entity is listed several times
_MAX_NAME_WORDS = 10  # on average; longer cells are sentences
_MIN_COPY_SHARE = 0.03  # fewer near copies cannot move a score much
_MIN_COPIES = 3  # one or two similar names may be a coincidence
_MAX_MISSING_SHARE = 0.5  # a column that is mostly empty cannot identify rows
_SAMPLED_LABELS = 200  # about this many labels are inspected, which bounds the cost on a column of unique names
_MIN_LETTERS = 3  # in the average label; with fewer, the labels are codes or initials
_MIN_LETTER_SHARE = 0.5  # of the characters; labels that are mostly digits and punctuation are codes


def similar_rows_findings(table: Table, target: str | None, *, has_split_column: bool) -> Iterator[Finding]:
    """Match the rows by the similarity of their name-like columns, and yield a finding if many have a near copy."""
    names = [name for name, column in table.columns.items() if name != target and _holds_names(name, column)]
    key = sorted(names, key=lambda name: _NAME_WORDS.isdisjoint(words_in_name(name)))[:_MAX_KEY_COLUMNS]
    if not key or len(table) < _MIN_ROWS:
        return
    rows = _alphabetical_sample(table.only(key))
    matches = find_near_duplicates(rows, key, "auto")
    # Exact repeats of a name are ordinary in a table of orders, so only other spellings count.
    n_spellings = len(np.unique(first_copies(list(rows.columns.values()))))
    n_matched_groups = len(np.unique(matches.first))  # `first` is the first row of each row's group
    n_copies = n_spellings - n_matched_groups
    if n_copies < max(_MIN_COPIES, _MIN_COPY_SHARE * len(rows)) or not matches.summary.weakest_accepted:
        return
    # `weakest_accepted` lists the least similar pairs that were matched, weakest first.
    example_pair = matches.summary.weakest_accepted[-1]
    first, second = (", ".join(filter(None, cells)) for cells in example_pair.values)
    # A split that goes by a column cannot also keep the groups together.
    effect = "numbers their groups" if has_split_column else "keeps each group in one fold"
    message = (
        f"About {n_copies / len(rows):.0%} of the rows are near copies of another row in {listed(key)}, such as "
        f"{quoted(first)} and {quoted(second)}. Near copies in different folds make scores optimistic. "
        f"The fix {effect}, and deletes nothing."
    )
    rule = {"key": key, "similarity": "auto"} | ({"action": "keep"} if has_split_column else {})
    yield Finding(code="similar_rows", severity="info", columns=key, message=message, fix={"duplicates": rule})


def _holds_names(name: str, column: Column) -> bool:
    """Whether a column holds short, varied text that is made of words rather than codes."""
    if not column.holds_labels or is_named_like_id(name) or column.missing().mean() > _MAX_MISSING_SHARE:
        return False
    levels = column.levels[:: 1 + len(column.levels) // _SAMPLED_LABELS]
    n_letters = sum(character.isalpha() for level in levels for character in level)
    is_wordy = n_letters >= max(_MIN_LETTERS * len(levels), _MIN_LETTER_SHARE * sum(map(len, levels)))
    is_short = sum(len(level.split()) for level in levels) <= _MAX_NAME_WORDS * len(levels)
    return is_wordy and is_short and distinct_share(column) >= _MIN_DISTINCT_SHARE


def _alphabetical_sample(keys: Table) -> Table:
    """Return up to `_MAX_ROWS` rows that are neighbours in the alphabetical order of the first key column.

    A random sample would separate most pairs of copies.
    """
    if len(keys) <= _MAX_ROWS:
        return keys
    column = next(iter(keys.columns.values()))
    ranks = np.argsort(sorted(range(len(column.levels)), key=lambda code: column.levels[code].casefold()))
    order = np.argsort(column.per_row(ranks, -1), kind="stable")
    start = (len(keys) - _MAX_ROWS) // 2
    sample = keys.take(np.sort(order[start : start + _MAX_ROWS]))
    # Rebuilding the columns drops the levels of all other rows, which would be normalised in vain.
    return sample.replace_all_columns({name: label_column(labels.to_list()) for name, labels in sample.columns.items()})
