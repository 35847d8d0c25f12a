"""The change log, which records every changed cell and every removed row.

The fit loop compares the table before and after each rule, so a step cannot forget to report a change. A `ChangeLog`
hands out one `RuleLog` for each rule, which records into it. `ChangeLog.table` gives the form that a job stores, and
`readable_changes` the form that users get.

The stored log explains the `cleaned` stage: the table after repairs and imputation, but before scaling and encoding.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from service_core.documents.result import StepSummary
from service_core.pipeline.spec import SHAPING_STEPS
from service_core.steps.base import Learned
from service_core.table import MISSING_LABEL, SYNTHETIC_ROW, Array, Column, Table, join_columns, label_column


def changed_rows(before: Column, after: Column) -> Array:
    """Return the positions at which two columns differ. Two missing values count as equal."""
    if before.has_levels:
        codes = {level: code for code, level in enumerate(after.levels)}
        # A level that `after` lacks gets -2, which equals neither a real code nor the -1 of a missing value.
        recoded = before.per_row([codes.get(level, -2) for level in before.levels], missing=-1)
        return np.flatnonzero(recoded != after.values)
    rows = np.flatnonzero(before.values != after.values)
    changed: Array = rows[~(np.isnan(before.values[rows]) & np.isnan(after.values[rows]))]
    return changed


# parsed: the same value was read from another spelling, as 74 from `74 bhp`.
# converted: the value was converted from another unit.
# noted: the cell held more than a value, as `<0.5` does, so its text was kept in a separate note column.
# changed: a rule replaced a value.
# filled: a missing value was imputed.
# removed: a whole row was dropped.
ChangeKind = Literal["parsed", "converted", "noted", "changed", "filled", "removed"]


class LogEntry(NamedTuple):
    """The cells of one column that one rule changed or, if there is no column, the rows that it removed."""

    source: str  # `dataset` or `test_dataset`
    step: str
    kind: ChangeKind
    rows: Array  # row numbers in that source
    column: str | None = None
    before: Column | None = None  # one cell for each of `rows`
    after: Column | None = None  # for removed duplicates, the number of the row that was kept in place of each
    rule: Learned | None = None


@dataclass
class _Tally:
    """The mutable form of a `StepSummary`, in which counts are accumulated."""

    step: str
    method: str
    cells_changed: dict[str, int] = field(default_factory=dict)
    cells_parsed: dict[str, int] = field(default_factory=dict)
    columns_transformed: list[str] = field(default_factory=list)
    columns_added: list[str] = field(default_factory=list)
    columns_removed: list[str] = field(default_factory=list)
    rows_removed: int = 0
    rows_added: int = 0


@dataclass
class ChangeLog:
    """The changes of one job, or of one batch of new rows."""

    entries: list[LogEntry] = field(default_factory=list)
    source: str = "dataset"
    _tallies: dict[object, _Tally] = field(default_factory=dict)

    def of_test_dataset(self) -> "ChangeLog":
        """Return a view that adds to this log, and marks its row numbers as those of the test dataset."""
        return replace(self, source="test_dataset")

    def rule(self, step: str, method: str) -> "RuleLog":
        """Return the recorder for a change that no fitted rule makes, such as dropping duplicates."""
        return RuleLog(self, self._tallies.setdefault((step, method), _Tally(step, method)), by_cell=True)

    def of(self, learned: Learned) -> "RuleLog":
        """Return the recorder for a fitted rule. The rule's counts for the training and the test rows add up."""
        tally = self._tallies.setdefault(id(learned), _Tally(learned.step, learned.method))
        return RuleLog(self, tally, by_cell=learned.changes_cells, rule=learned)

    def summaries(self) -> list[StepSummary]:
        return [StepSummary(**asdict(tally)) for tally in self._tallies.values()]

    def add_cell_counts(self, counts: dict[str, dict[str, int]]) -> None:
        """Add the numbers of changed cells to `counts`, by step and column."""
        for entry in self.entries:
            if entry.column is not None and entry.kind != "parsed":
                by_column = counts.setdefault(entry.step, {})
                by_column[entry.column] = by_column.get(entry.column, 0) + len(entry.rows)

    def table(self, skipped: Sequence[Learned] = (), booleans: Collection[str] = ()) -> Table:
        """Return the differences between the file and the `cleaned` stage, in the form in which they are stored.

        There is one row for each changed cell or removed row. `skipped` are the steps that this stage leaves out, and
        `booleans` names the boolean columns. A column has one type, so `before` and `after` are each stored as two
        columns, one for numbers and one for labels.
        """
        entries = [entry for entry in self.entries if _shows_in_cleaned(entry, skipped, booleans)]
        # Cells that were only parsed come last, or they would bury the other changes.
        entries = sorted(_without_cells_of_removed_rows(entries), key=lambda entry: entry.kind == "parsed")
        # An entry without rows gives an empty log its columns.
        entries = entries or [LogEntry(source="", step="", kind="removed", rows=np.array([], dtype=np.int64))]
        sizes = [len(entry.rows) for entry in entries]
        entry_of_row = np.repeat(np.arange(len(entries)), sizes)
        columns = {
            key: label_column(getattr(entry, key) for entry in entries).take(entry_of_row)
            for key in ("column", "step", "kind", "source")
        }
        for side in ("before", "after"):
            pairs = [_number_and_label(getattr(entry, side), len(entry.rows)) for entry in entries]
            numbers, labels = zip(*pairs, strict=True)
            columns[f"{side}_number"], columns[f"{side}_label"] = join_columns(numbers), join_columns(labels)
        return Table(columns, np.concatenate([entry.rows for entry in entries]))


def _shows_in_cleaned(entry: LogEntry, skipped: Sequence[Learned], booleans: Collection[str]) -> bool:
    """Whether a change is visible at the `cleaned` stage, which comes before scaling and encoding."""
    if entry.step in SHAPING_STEPS or any(entry.rule is step for step in skipped):
        return False
    # A boolean column shows the level `missing` as null, which is what the file had.
    is_filled_boolean = entry.kind == "filled" and entry.column in booleans
    return not (is_filled_boolean and entry.after is not None and list(entry.after.seen_levels()) == [MISSING_LABEL])


def _without_cells_of_removed_rows(entries: list[LogEntry]) -> list[LogEntry]:
    """Leave out the cell changes of rows that were later removed, since the output does not have those rows."""
    # Rows are removed from the job's own dataset only, never from a test dataset.
    removed = [entry.rows for entry in entries if entry.kind == "removed"]
    if not removed:
        return entries
    removed_rows = np.concatenate(removed)
    remaining = []
    for entry in entries:
        if entry.before is None or entry.after is None or entry.source != "dataset":
            remaining.append(entry)
        elif (is_kept := ~np.isin(entry.rows, removed_rows)).any():
            before, after = entry.before.take(is_kept), entry.after.take(is_kept)
            remaining.append(entry._replace(rows=entry.rows[is_kept], before=before, after=after))
    return remaining


def _number_and_label(cells: Column | None, size: int) -> tuple[Column, Column]:
    """Return the cells as a number column and a label column. The one that does not apply is all missing."""
    is_number = cells is not None and cells.kind == "number"
    number = cells if cells and is_number else Column("number", np.full(size, np.nan))
    label = (
        label_column(cells.to_list()) if cells and not is_number else Column("text", np.full(size, -1, dtype=np.int32))
    )
    return number, label._replace(kind="category")


def readable_changes(stored: Table, *, with_source: bool) -> Table:
    """Convert a stored log for users: `before` and `after` each become one column of numbers and labels."""
    columns = {"row": Column("number", stored.index), "column": stored["column"], "step": stored["step"]}
    for side in ("before", "after"):
        labels = stored[f"{side}_label"]
        numbers = stored[f"{side}_number"].values.astype(object)
        columns[side] = Column("mixed", np.where(labels.missing(), numbers, np.array(labels.to_list(), dtype=object)))
    if "kind" in stored.columns:  # a log that was stored in format version 1 has none
        columns["kind"] = stored["kind"]
    if with_source:
        columns["source"] = stored["source"]
    return stored.replace_all_columns(columns)


def without_parsed_cells(stored: Table) -> Table:
    """Select the entries of a stored log in which a value changed, and not only its spelling."""
    if "kind" not in stored.columns:
        return stored
    is_parsed = stored["kind"].per_row([kind == "parsed" for kind in stored["kind"].levels], False)
    if "in_cleaned" in stored.columns:  # format version 2 also logged changes that only `model_ready` shows
        return stored.take(~is_parsed & (stored["in_cleaned"].values > 0))
    return stored.take(~is_parsed)


@dataclass
class RuleLog:
    """Records the changes of one rule. With `by_cell` it logs each cell, and otherwise only the columns' names."""

    log: ChangeLog
    tally: _Tally
    by_cell: bool
    rule: Learned | None = None

    def cells(self, name: str, kind: ChangeKind, index: Array, rows: Array, before: Column, after: Column) -> None:
        """Record changed cells of the column `name`. `rows` are positions, which `index` maps to source row numbers."""
        if len(rows):
            counts = self.tally.cells_parsed if kind == "parsed" else self.tally.cells_changed
            counts[name] = counts.get(name, 0) + len(rows)
            cells = before.take(rows), after.take(rows)
            self.log.entries.append(
                LogEntry(self.log.source, self.tally.step, kind, index[rows], name, *cells, self.rule)
            )

    def columns(self, before: Table, after: Table) -> None:
        """Record the changes between two tables that have the same rows."""
        # Columns are never changed in place, so a column that is the same object is unchanged.
        replaced = [name for name, column in after.columns.items() if before.columns.get(name, column) is not column]
        if self.by_cell:
            for name in replaced:
                rows = changed_rows(before[name], after[name])
                was_missing = before[name].take(rows).missing()
                self.cells(name, "changed", after.index, rows[~was_missing], before[name], after[name])
                self.cells(name, "filled", after.index, rows[was_missing], before[name], after[name])
        else:
            self.tally.columns_transformed = replaced
        self.tally.columns_added = [name for name in after.columns if name not in before.columns]
        self.tally.columns_removed = [name for name in before.columns if name not in after.columns]

    def duplicates(self, before: Table, after: Table, kept_rows: Array) -> None:
        """Record removed duplicates. `kept_rows` has, for each row of `before`, the number of the row kept for it."""
        is_removed = ~np.isin(before.index, after.index)
        self.tally.rows_removed += int(is_removed.sum())
        kept = Column("number", kept_rows[is_removed].astype(float))
        self.log.entries.append(
            LogEntry(self.log.source, self.tally.step, "removed", before.index[is_removed], after=kept)
        )

    def rows(self, before: Table, after: Table) -> None:
        """Record the rows that were removed or added between two tables."""
        if after.index is before.index:
            return
        removed = before.index[~np.isin(before.index, after.index) & (before.index != SYNTHETIC_ROW)]
        self.tally.rows_removed += len(removed)
        self.tally.rows_added += len(after) - len(before) + len(removed)
        if len(removed):
            self.log.entries.append(LogEntry(self.log.source, self.tally.step, "removed", removed))


def count_changed_cells(changes: Table) -> Counter[str]:
    """Count each column's cells in a stored change log. A cell that two steps changed counts once.

    `changes` is the log without its parsed cells. Its entries for removed rows, which have no column, are ignored.
    """
    changes = changes.take(~changes["column"].missing())
    names, sources = changes["column"], changes["source"]
    n_names = max(len(names.levels), 1)
    # Number each cell by its row, its file and its column's code, from which the remainder gives the column back.
    rows = changes.index.astype(np.int64) * len(sources.levels) + sources.values
    distinct_cells = np.unique(rows * n_names + names.values)
    return Counter(names.with_values(distinct_cells % n_names).seen_levels())
