"""Repeated rows. A copy on each side of a split makes any model look better than it is."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from service_core.documents.base import Document, optional
from service_core.documents.notices import Notice
from service_core.problems import counted, listed, notice
from service_core.table import Array, Column, Table


class Deduplicated(NamedTuple):
    table: Table
    groups: Array | None  # for `group`: the rows that must share a fold
    notices: list[Notice]


class Duplicates(Document):
    """What to do with rows that repeat."""

    action: Literal["auto", "drop_rows", "keep", "group", "merge"] = "auto"
    """`auto` drops copies, unless so few values exist that rows repeat by chance. `group` keeps copies in one fold.
    `merge` makes one row for each `key`, from each column's commonest value, then its last."""
    key: list[str] | None = optional(min_length=1)
    """The columns that identify a row. Default: all of the file's columns."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.action == "merge" and not self.key:
            raise ValueError("`merge` needs a `key`: the columns that say which rows describe the same thing.")
        return self

    def run(self, table: Table) -> Deduplicated:
        first = first_of_key(table, self.key) if self.key else first_copies(list(table.columns.values()))
        is_first = first == np.arange(len(table))
        copies = len(table) - int(is_first.sum())
        if not copies:
            return Deduplicated(table, None, [])
        notices = conflict_notices(table, self.key, first, merged=self.action == "merge") if self.key else []
        action = self.action
        if action == "auto":
            action = "keep" if not self.key and repeat_by_chance(table, copies) else "drop_rows"
        outcome = {
            "drop_rows": "A job drops the copies. If they are real observations, set `duplicates.action` to group.",
            "merge": "They were merged into one row for each key.",
            "group": "They were kept, and each shares a fold with its copies.",
            "keep": "They were kept: the columns hold so few values that rows repeat by chance."
            if self.action == "auto"
            else "They were kept, so copies can fall on both sides of a split and flatter the scores.",
        }[action]
        message = f"Found {counted(copies, 'repeated row')}. {outcome}"
        notices.append(notice("duplicate_rows", message, self.key or ()))
        if action in ("keep", "group"):
            return Deduplicated(table, first if action == "group" else None, notices)
        kept = table.take(is_first)
        if action == "merge":
            kept = kept.with_columns({name: _merged(c, first).take(is_first) for name, c in table.columns.items()})
        return Deduplicated(kept, None, notices)


def _comparable(column: Column) -> Array:
    """Integers that are equal where the cells are: NaN equals NaN, and -0 equals 0."""
    if column.has_levels:
        return column.values
    return np.where(np.isnan(column.values), np.nan, column.values + 0.0).view(np.int64)


def first_copies(columns: Sequence[Column]) -> Array:
    """For each row, the position of the first row that equals it in all these columns."""
    first = np.arange(len(columns[0].values))
    rows = first.copy()
    groups = np.zeros(len(first), dtype=np.int64)
    # Rows drop out as soon as they are alone in their group, so most tables need only a column or two.
    for column in columns:
        codes = np.unique(_comparable(column.take(rows)), return_inverse=True)[1]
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
    """Like `first_copies`, but a row whose key is missing matches nothing."""
    columns = [table[name] for name in key]
    unknown = np.any([column.missing() for column in columns], axis=0)
    return np.where(unknown, np.arange(len(table)), first_copies(columns))


def repeat_by_chance(table: Table, copies: int) -> bool:
    """Whether independent columns like these would give at least a third as many copies."""
    log_cells = -sum(math.log(_chance_of_a_match(column)) for column in table.columns.values())
    if log_cells > 30:
        return False
    cells = math.exp(log_cells)
    expected = len(table) + cells * math.expm1(-len(table) / cells)
    return expected >= copies / 3


def _chance_of_a_match(column: Column) -> float:
    if column.kind == "text" and not column.missing().all():
        return 1e-12
    values, counts = np.unique(column.values, return_counts=True)
    values = values[~np.isnan(values)]
    if not column.has_levels and len(values) > 12:
        # Measurements on a fine scale do not meet by chance, however often the copies repeat them.
        possible = float(values[-1] - values[0]) / float(np.diff(values).min())
        if possible > 5 * len(values):
            return max(1 / possible, 1e-12)
    return float(((counts / counts.sum()) ** 2).sum())


def conflict_notices(table: Table, key: list[str], first: Array, *, merged: bool = False) -> list[Notice]:
    """Report keys that have two different values in some column. A gap conflicts with nothing."""
    repeated = np.flatnonzero(np.bincount(first)[first] > 1)
    names = []
    keys = set()
    for name, column in table.take(repeated).columns.items():
        known = ~column.missing()
        order = np.argsort(first[repeated][known], kind="stable")
        groups = first[repeated][known][order]
        values = column.values[known][order]
        differs = (groups[1:] == groups[:-1]) & (values[1:] != values[:-1])
        if differs.any():
            names.append(name)
            keys.update(groups[1:][differs].tolist())
    if not names:
        return []
    examples = table[key[0]].take(np.array(sorted(keys)[:3])).to_list()
    mend = "The commonest value was kept, then the last." if merged else "`duplicates.action` merge resolves them."
    message = (
        f"Rows with the same {listed(key)} disagree on {listed(names)}, for {counted(len(keys), 'key')} "
        f"such as {listed(examples)}. {mend}"
    )
    return [notice("conflicting_rows", message, key + names)]


def entered_twice_notices(table: Table, key: str) -> list[Notice]:
    """Conflicts under a column that only looks like a key. Repeated measurements of a subject are no conflict."""
    first = first_of_key(table, [key])
    later = np.flatnonzero(first != np.arange(len(table)))
    if not 0 < len(later) <= 0.4 * len(table):
        return []
    differences = sum(
        (_comparable(column.take(later)) != _comparable(column.take(first[later]))).mean()
        for column in table.columns.values()
    )
    is_slip = len(later) <= 0.1 * len(table) or differences <= max(2, len(table.columns) / 3)
    return conflict_notices(table, [key], first) if is_slip else []


def _merged(column: Column, first: Array) -> Column:
    """The column with each group's chosen value in the group's first row."""
    rows = np.flatnonzero(~column.missing() & (np.bincount(first)[first] > 1))
    codes = np.unique(column.values[rows], return_inverse=True)[1]
    _, pairs, counts = np.unique(first[rows] * len(rows) + codes, return_inverse=True, return_counts=True)
    ranked = rows[np.lexsort((rows, counts[pairs], first[rows]))]
    winners = ranked[np.diff(first[ranked], append=-1) != 0]
    values = column.values.copy()
    values[first[winners]] = column.values[winners]
    return column.with_values(values)
