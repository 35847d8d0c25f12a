"""The `duplicates` step, which finds repeated rows and drops them, merges them or keeps them in one fold.

It runs before the split, because a copy of a row on each side of a split makes any model's scores optimistic.
Throughout, the array `first` gives for each row the position of the first row that it duplicates, or its own position.
Rows A, B, A give [0, 1, 0], so `first` also serves as a group label.

An id is a column that the spec declares as one, or that `is_identifier` recognises: distinct values under a name like
`id`, row numbers, or unique text. A `notice` is a warning, and its `duplicates=` keyword is the setting that it offers
as a fix.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from service_core.documents.base import ColumnName, Document, optional
from service_core.documents.duplicates import NearDuplicates
from service_core.documents.notices import Notice
from service_core.formats.values.cells import cell_text
from service_core.labels import distinct_share, is_identifier, is_named_like_id
from service_core.problems import counted, listed, notice
from service_core.steps.matching.near_duplicates import find_near_duplicates
from service_core.table import Array, Column, Table

_MIN_ROWS_TO_JUDGE = 20  # with fewer distinct rows, repeats are put down to chance
# A smaller share of copies cannot move a score much, and is not worth changing the folds for.
_MIN_SHARE_TO_GROUP = 0.01
# If this share of the distinct rows differ from another in only one column, equal rows are expected by chance.
_NEARLY_EQUAL_SHARE = 0.1
_MIN_DISTINCT_ID_SHARE = 0.9  # an id with a smaller share of distinct values names a subject, and not a row
_SAMPLED_ID_LEVELS = 100  # the values of a text column that are inspected to see whether they look like codes
# A key that repeats in at most the first share of the rows suggests entry errors. Above the second share, it suggests
# repeated measurements.
_RARE_REPEAT_SHARE = 0.1
_FREQUENT_REPEAT_SHARE = 0.4
_DROPPED = "A job drops the copies."
_OUTCOMES = {
    "auto": _DROPPED,
    "drop_rows": _DROPPED,
    "merge": "They were merged into one row for each key.",
    "group": "They were kept, and each shares a fold with its copies.",
    "keep": "They were kept, so copies can fall on both sides of a split and make the scores optimistic.",
}


class Deduplicated(NamedTuple):
    """The result of the step: the remaining rows, and what was found among the input rows."""

    table: Table
    groups: Array | None  # rows with equal values here must share a fold; None if no rows need to
    notices: list[Notice]
    first: Array | None = None  # for each input row, the position of the first row of its set of duplicates
    near_duplicates: NearDuplicates | None = None


class Duplicates(Document):
    """What to do with rows that repeat, exactly or nearly."""

    action: Literal["auto", "drop_rows", "keep", "group", "merge"] = "auto"
    """`auto` drops a copy only if an identifier repeats with it, and keeps likely copies in one fold, as `group` does.
    With `similarity`, it means `group`. `merge` makes one row for each `key`, from each column's commonest value, or
    the last one on a tie."""
    key: list[ColumnName] | None = optional(min_length=1)
    """The columns that identify a row. Default: all of the file's columns."""
    similarity: Literal["auto"] | Annotated[float, Field(ge=0.1, le=1, strict=True)] | None = optional()
    """Rows whose `key` columns are at least this similar are duplicates, by the cosine of their trigram TF-IDF
    vectors. `auto` chooses the threshold from the data. The job's `cleaned` stage gains `duplicate_group`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.key and (self.action == "merge" or self.similarity):
            setting = "similarity" if self.similarity else "merge"
            raise ValueError(f"`{setting}` needs a `key`: the columns that say which rows describe the same thing.")
        return self

    @property
    def groups_by_key(self) -> bool:
        """Whether rows that match on the `key` must share a fold."""
        return bool(self.key) and (self.action == "group" or (self.action == "auto" and self.similarity is not None))

    def for_new_rows(self, found: NearDuplicates | None) -> "Duplicates":
        """Return the rule that removes from a batch of new rows what this one removed from the job's rows.

        `found` is the job's summary of near duplicates, or None if it matched rows exactly. Its threshold is reused, so
        that `auto` does not choose another one for each batch.
        """
        if found is None:
            return self
        if self.action in ("drop_rows", "merge"):
            return self.model_copy(update={"similarity": found.threshold})
        return Duplicates(action="keep")

    def run(self, table: Table, declared_ids: Sequence[str]) -> Deduplicated:
        """Find the duplicates and apply the action. `declared_ids` are the columns that the spec calls identifiers."""
        if self.action == "auto" and not self.key:
            return _apply_auto_action(table, declared_ids)
        action = "group" if self.groups_by_key else self.action
        summary = None
        if self.key and self.similarity:
            first, summary = find_near_duplicates(table, list(dict.fromkeys(self.key)), self.similarity)
            notices = _near_duplicate_notices(table, first, summary, action)
        else:
            first = first_of_key(table, self.key) if self.key else first_copies(list(table.columns.values()))
            notices = self._exact_notices(table, first)
        is_first = first == np.arange(len(table))
        if is_first.all() or action == "keep":
            return Deduplicated(table, groups=None, notices=notices, first=first, near_duplicates=summary)
        if action == "group":
            return Deduplicated(table, groups=first, notices=notices, first=first, near_duplicates=summary)
        if action == "merge":
            table = _merge_rows(table, first)
        return Deduplicated(table.take(is_first), groups=None, notices=notices, first=first, near_duplicates=summary)

    def _exact_notices(self, table: Table, first: Array) -> list[Notice]:
        n_repeats = int((first != np.arange(len(table))).sum())
        if not n_repeats:
            return []
        conflicts = conflict_notices(table, self.key, first, merged=self.action == "merge") if self.key else []
        message = f"Found {counted(n_repeats, 'repeated row')}. {_OUTCOMES[self.action]}"
        return [*conflicts, notice("duplicate_rows", message, self.key or ())]


def _near_duplicate_notices(table: Table, first: Array, summary: NearDuplicates, action: str) -> list[Notice]:
    if summary.automatic and summary.threshold == 1:
        threshold_note = (
            "The data shows no clear threshold for near copies, so only case, accents and punctuation were ignored."
        )
    else:
        threshold_note = (
            f"The similarity threshold is {summary.threshold:g}{', chosen from the data' if summary.automatic else ''}."
        )
    if not summary.groups:
        return [
            notice("duplicate_rows", f"No rows match in {listed(summary.key)}. {threshold_note}", summary.key, "info")
        ]
    n_repeats = summary.grouped_rows - summary.groups
    message = (
        f"Found {counted(n_repeats, 'repeated row')} in {counted(summary.groups, 'group')} of "
        f"similar {listed(summary.key)}; the largest has {summary.largest_group:,} rows. "
        f"{threshold_note} {_OUTCOMES[action]}"
    )
    # The keys are expected to differ, so only the other columns can conflict.
    conflicts = (
        conflict_notices(table, summary.key, first, merged=True, ignored=summary.key) if action == "merge" else []
    )
    return [*conflicts, notice("duplicate_rows", message, summary.key)]


def _apply_auto_action(table: Table, declared_ids: Sequence[str]) -> Deduplicated:
    """Apply the `auto` action: drop the copies that repeat an identifier, and group other likely copies into one fold.

    Two equal rows can both be real observations, so only a shared identifier proves that one is a copy.
    """
    first = first_copies(list(table.columns.values()))
    distinct = table.take(first == np.arange(len(table)))
    ids = [name for name, column in distinct.columns.items() if name in declared_ids or _is_assigned_id(name, column)]
    notices = []
    if keys := [name for name in ids if len(distinct) < len(table) and _identifies_one_row(distinct[name], len(table))]:
        # `index` holds each row's position in the file. A copy whose id is missing proves nothing, so it stays.
        has_key = np.any([~table[name].missing() for name in keys], axis=0)
        remaining = table.take(np.isin(table.index, distinct.index) | ~has_key)
        if len(remaining) < len(table):
            message = (
                f"Found {counted(len(table) - len(remaining), 'row')} entered again under the same {listed(keys[:1])}. "
                "A job drops the copies. If they are real observations, set `duplicates.action` to group."
            )
            notices.append(notice("duplicate_rows", message, keys[:1]))
        table = remaining
    elif not ids and len(distinct) == len(table):
        return Deduplicated(table, groups=None, notices=[])
    groups, copy_notices = _likely_copies(table, ids)
    return Deduplicated(table, groups=groups, notices=notices + copy_notices, first=first)


def _is_assigned_id(name: str, column: Column) -> bool:
    """Whether a column is an assigned identifier, rather than a name or a sentence that rows may share by chance."""
    if column.kind == "text" and not is_named_like_id(name):
        looks_like_codes = all(
            " " not in level and any(map(str.isdigit, level)) for level in column.levels[:_SAMPLED_ID_LEVELS]
        )
        return looks_like_codes and is_identifier(name, column)
    return is_identifier(name, column)


def _identifies_one_row(distinct: Column, n_rows: int) -> bool:
    """Whether an id column identifies single rows, unlike a subject's or a product's id, which covers several.

    `distinct` is the column after exact copies were removed, and `n_rows` is the number of rows before. If over half of
    the rows were copies, the id is not trusted.
    """
    return distinct_share(distinct) >= _MIN_DISTINCT_ID_SHARE and 2 * len(distinct.values) >= n_rows


def _likely_copies(table: Table, ids: list[str]) -> tuple[Array | None, list[Notice]]:
    """Find rows that are equal apart from their ids, and return (groups, warnings).

    Rows with equal values in `groups` must share a fold. It is None if the copies are rare, or expected by chance.
    """
    content = table.without(ids)
    if not content.columns:
        return None, []
    first = first_copies(list(content.columns.values()))
    is_first = first == np.arange(len(table))
    n_copies = int((~is_first).sum())
    if not n_copies:
        return None, []
    finding = f"Found {counted(n_copies, 'repeated row')}."
    if repeats_are_expected_by_chance(content.take(is_first)):
        message = f"{finding} They were kept: many other rows are nearly alike too, so these may well be real."
        return None, [notice("duplicate_rows", message, severity="info")]

    is_grouped = n_copies > _MIN_SHARE_TO_GROUP * len(table)
    groups = first if is_grouped else None
    outcome = "They were kept, and each shares a fold with its copies." if is_grouped else "They were kept."
    message = f"{finding} That is unlikely to be chance. {outcome}"
    n_exact = int((first_copies(list(table.columns.values())) != np.arange(len(table))).sum()) if ids else n_copies
    if n_exact < n_copies:
        subject = f"{n_copies - n_exact:,} of them" if n_exact else "They"
        message += f" {subject} differ in {listed(ids)}, so they may be different records with the same values."
    if not n_exact:
        return groups, [notice("duplicate_rows", message)]
    message += f" To drop {counted(n_exact, 'exact repeat')}, set `duplicates.action` to drop_rows."
    return groups, [notice("duplicate_rows", message, duplicates={"action": "drop_rows"})]


def repeats_are_expected_by_chance(distinct: Table) -> bool:
    """Whether equal rows are expected by chance, because many other rows differ in only one column."""
    if len(distinct) < _MIN_ROWS_TO_JUDGE:
        return True
    cell_hashes = [_value_hashes(column, position) for position, column in enumerate(distinct.columns.values())]
    row_hashes = reduce(np.add, cell_hashes)
    has_neighbour = np.zeros(len(distinct), dtype=bool)
    for column_hashes in cell_hashes:
        # Subtracting one column's hashes leaves a hash of all the other columns.
        _, groups, sizes = np.unique(row_hashes - column_hashes, return_inverse=True, return_counts=True)
        has_neighbour |= sizes[groups] > 1
        if has_neighbour.mean() >= _NEARLY_EQUAL_SHARE:
            return True
    return False


def _value_hashes(column: Column, seed: int) -> Array:
    """Map each value to a random 64-bit number, so that a sum over columns is a hash of the row (Zobrist hashing)."""
    values, codes = np.unique(_equality_codes(column), return_inverse=True)
    return np.random.default_rng(seed).integers(2**64, size=len(values), dtype=np.uint64)[codes]


def _equality_codes(column: Column) -> Array:
    """Return integers that are equal where the cells are. NaN equals NaN, and -0 equals 0."""
    if column.has_levels:
        return column.values  # labels are stored as integer codes already
    return np.where(np.isnan(column.values), np.nan, column.values + 0.0).view(np.int64)


def first_copies(columns: Sequence[Column]) -> Array:
    """Return, for each row, the position of the first row that equals it in all these columns."""
    first = np.arange(len(columns[0].values))
    rows = first.copy()
    groups = np.zeros(len(first), dtype=np.int64)
    # Rows drop out as soon as they are alone in their group, so most tables need only a column or two.
    for column in columns:
        codes = np.unique(_equality_codes(column.take(rows)), return_inverse=True)[1]
        # Split the groups by this column: each distinct (group, code) pair becomes a new group.
        groups = np.unique(groups * len(rows) + codes, return_inverse=True)[1] if groups.any() else codes
        is_shared = np.bincount(groups)[groups] > 1
        rows = rows[is_shared]
        groups = groups[is_shared]
        if not len(rows):
            return first
    _, starts, groups = np.unique(groups, return_index=True, return_inverse=True)
    first[rows] = rows[starts][groups]
    return first


def first_of_key(table: Table, key: list[str]) -> Array:
    """Return, for each row, the position of the first row with its key. An incomplete key matches no other row."""
    columns = [table[name] for name in key]
    is_incomplete = np.any([column.missing() for column in columns], axis=0)
    return np.where(is_incomplete, np.arange(len(table)), first_copies(columns))


def conflict_notices(
    table: Table, key: list[str], first: Array, *, merged: bool = False, ignored: Sequence[str] = ()
) -> list[Notice]:
    """Warn about keys whose rows have different values in some column. A missing value conflicts with nothing.

    `merged` says that the conflicts are resolved already, so the warning does not offer merging as a fix.
    """
    repeated = np.flatnonzero(np.bincount(first)[first] > 1)
    conflicting_columns = []
    conflicting_groups = set()
    for name, column in table.without(ignored).take(repeated).columns.items():
        is_present = ~column.missing()
        order = np.argsort(first[repeated][is_present], kind="stable")
        groups = first[repeated][is_present][order]
        values = column.values[is_present][order]
        differs = (groups[1:] == groups[:-1]) & (values[1:] != values[:-1])
        if differs.any():
            conflicting_columns.append(name)
            conflicting_groups.update(groups[1:][differs].tolist())
    if not conflicting_columns:
        return []
    examples = map(cell_text, table[key[0]].take(np.array(sorted(conflicting_groups)[:3])).to_list())
    fix = (
        "The commonest value was kept, then the last." if merged else "If they are entry errors, merging resolves them."
    )
    message = (
        f"Rows with the same {listed(key)} disagree on {listed(conflicting_columns)}, "
        f"for {counted(len(conflicting_groups), 'key')} such as {listed(examples)}. {fix}"
    )
    if merged:
        return [notice("conflicting_rows", message, key + conflicting_columns)]
    return [notice("conflicting_rows", message, key + conflicting_columns, duplicates={"action": "merge", "key": key})]


def entered_twice_notices(table: Table, key: str) -> list[Notice]:
    """Report conflicts under a column that looks like a key, unless the rows are repeated measurements."""
    first = first_of_key(table, [key])
    repeats = np.flatnonzero(first != np.arange(len(table)))
    if not 0 < len(repeats) <= _FREQUENT_REPEAT_SHARE * len(table):
        return []
    mean_differing_columns = sum(
        (_equality_codes(column.take(repeats)) != _equality_codes(column.take(first[repeats]))).mean()
        for column in table.columns.values()
    )
    # A row that was entered twice differs from its original in few columns. A new measurement differs in many.
    differs_little = mean_differing_columns <= max(2, len(table.columns) / 3)
    is_entry_error = len(repeats) <= _RARE_REPEAT_SHARE * len(table) or differs_little
    return conflict_notices(table, [key], first) if is_entry_error else []


def _merge_rows(table: Table, first: Array) -> Table:
    """Put the merged values of each group in its first row. A note, such as `<0.5`, stays with its own value."""
    merged = {name: _merge_groups(column, first) for name, column in table.columns.items()}
    for name in table.names_of("note"):
        (source,) = table[name].sources
        if source in table.columns:
            is_outvoted = _equality_codes(table[source]) != _equality_codes(merged[source].take(first))
            merged[name] = _merge_groups(table[name].blanked(is_outvoted), first)
    return table.replace_all_columns(merged)


def _merge_groups(column: Column, first: Array) -> Column:
    """Put each group's commonest value, or its last on a tie, in the group's first row."""
    rows = np.flatnonzero(~column.missing() & (np.bincount(first)[first] > 1))
    codes = np.unique(column.values[rows], return_inverse=True)[1]
    _, pairs, counts = np.unique(first[rows] * len(rows) + codes, return_inverse=True, return_counts=True)
    # Sort by group, then by the value's count within the group, then by position. Each group's last row wins.
    ranked = rows[np.lexsort((rows, counts[pairs], first[rows]))]
    winners = ranked[np.diff(first[ranked], append=-1) != 0]
    values = column.values.copy()
    values[first[winners]] = column.values[winners]
    return column.with_values(values)
