"""Finding rows that are near copies in their names or addresses, which makes shuffled folds optimistic.

They give the `similar_rows` finding of a dataset's profile. Its fix is a `duplicates` rule for the spec.
"""

from collections.abc import Iterator

import numpy as np

from service_core.documents.profile import Finding
from service_core.labels import distinct_share, is_named_like_id, words_in_name
from service_core.problems import listed, quoted
from service_core.steps.duplicates import first_copies
from service_core.steps.matching.near_duplicates import find_near_duplicates
from service_core.table import Column, Table, label_column

_NAME_WORDS = frozenset(
    {"name", "surname", "firstname", "lastname", "company", "organisation", "organization", "vendor", "supplier"}
    | {"customer", "title", "address", "street", "email"}
)
_MAX_KEY_COLUMNS = 4
_MAX_ROWS = 5_000  # matching this many rows takes about a second
_MIN_ROWS = 20
_MIN_DISTINCT_SHARE = 0.2  # names repeat less than categories do, even when each entity is listed several times
_MAX_NAME_WORDS = 10  # on average; longer cells are sentences
_MIN_COPY_SHARE = 0.03  # fewer near copies cannot move a score much


def similar_rows_findings(table: Table, target: str | None, *, has_split_column: bool) -> Iterator[Finding]:
    """Match the rows by the similarity of their name-like columns, and yield a finding if many have a near copy."""
    names = [name for name, column in table.columns.items() if name != target and _holds_names(name, column)]
    key = sorted(names, key=lambda name: _NAME_WORDS.isdisjoint(words_in_name(name)))[:_MAX_KEY_COLUMNS]
    if not key or len(table) < _MIN_ROWS:
        return
    rows = _alphabetical_block(table.only(key))
    matches = find_near_duplicates(rows, key, "auto")
    # Exact repeats of a name are ordinary in a table of orders, so only other spellings count.
    n_spellings = len(np.unique(first_copies(list(rows.columns.values()))))
    n_copies = n_spellings - len(np.unique(matches.first))
    if n_copies < max(3, _MIN_COPY_SHARE * len(rows)) or not matches.summary.weakest_accepted:
        return
    first, second = (", ".join(filter(None, cells)) for cells in matches.summary.weakest_accepted[-1].values)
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
    if not column.holds_labels or is_named_like_id(name) or column.missing().mean() > 0.5:
        return False
    levels = column.levels[:: 1 + len(column.levels) // 200]
    n_letters = sum(character.isalpha() for level in levels for character in level)
    is_wordy = n_letters >= max(3 * len(levels), sum(map(len, levels)) / 2)
    is_short = sum(len(level.split()) for level in levels) <= _MAX_NAME_WORDS * len(levels)
    return is_wordy and is_short and distinct_share(column) >= _MIN_DISTINCT_SHARE


def _alphabetical_block(keys: Table) -> Table:
    """Take rows that are neighbours in alphabetical order. A random sample would separate most pairs of copies."""
    if len(keys) <= _MAX_ROWS:
        return keys
    column = next(iter(keys.columns.values()))
    ranks = np.argsort(sorted(range(len(column.levels)), key=lambda code: column.levels[code].casefold()))
    order = np.argsort(column.per_row(ranks, -1), kind="stable")
    start = (len(keys) - _MAX_ROWS) // 2
    block = keys.take(np.sort(order[start : start + _MAX_ROWS]))
    # Rebuilding the columns drops the levels of all other rows, which would be normalised in vain.
    return block.with_columns({name: label_column(each.to_list()) for name, each in block.columns.items()})
