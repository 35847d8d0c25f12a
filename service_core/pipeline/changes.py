"""The change log. The loop compares tables before and after each rule, so no step can forget to report."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import Field

from service_core.document import Document
from service_core.table import SYNTHETIC_ROW, Array, Column, Table, join_columns
from service_core.tables.cells import as_text

# Steps after these change whole columns, and their parameters say how.
CELL_STEPS = ("columns", "clean", "duplicates", "outliers", "impute")


class StepSummary(Document):
    """What one rule changed, in the training and test parts together."""

    step: str
    """The step."""
    method: str
    """The method."""
    cells_changed: dict[str, int] = Field(default={})
    """Repaired, filled or clipped cells, by column."""
    columns_transformed: list[str] = Field(default=[])
    """Columns that changed as a whole. The fitted pipeline has their parameters."""
    columns_added: list[str] = Field(default=[])
    """New columns."""
    columns_removed: list[str] = Field(default=[])
    """Columns that were dropped or replaced."""
    rows_removed: int = 0
    """Rows that were removed."""
    rows_added: int = 0
    """Rows that were repeated or made up."""


def changed_rows(before: Column, after: Column) -> Array:
    if before.has_levels:
        codes = {level: code for code, level in enumerate(after.levels)}
        return np.flatnonzero(before.per_row([codes.get(level, -2) for level in before.levels], -1) != after.values)
    rows = np.flatnonzero(before.values != after.values)
    changed: Array = rows[~(np.isnan(before.values[rows]) & np.isnan(after.values[rows]))]
    return changed


@dataclass
class ChangeLog:
    _entries: list[tuple[str, str | None, Array, Column | None, Column | None]] = field(default_factory=list)
    _summaries: dict[Any, dict[str, Any]] = field(default_factory=dict)

    def rule(self, step: str, method: str, key: object = None) -> "RuleLog":
        """The log of one rule. Calls with the same `key` add up, as training and test rows do."""
        blank = {"step": step, "method": method, "cells_changed": {}, "rows_removed": 0, "rows_added": 0}
        return RuleLog(self, step, self._summaries.setdefault((step, method, id(key)), blank))

    def summaries(self) -> list[StepSummary]:
        return [StepSummary(**summary) for summary in self._summaries.values()]

    def cell_counts(self) -> dict[str, dict[str, int]]:
        counts: dict[str, dict[str, int]] = {}
        for step, name, rows, _, _ in self._entries:
            if name is not None:
                by_column = counts.setdefault(step, {})
                by_column[name] = by_column.get(name, 0) + len(rows)
        return counts

    def table(self) -> Table:
        """The log as it is stored. `before` and `after` are each a number column and a label column."""
        entries = self._entries or [("", None, np.array([], dtype=np.int64), None, None)]
        sizes = [len(rows) for _, _, rows, _, _ in entries]

        def repeated(labels: list[str | None]) -> Column:
            levels = tuple(dict.fromkeys(label for label in labels if label is not None))
            codes = {level: code for code, level in enumerate(levels)}
            values = np.array([-1 if label is None else codes[label] for label in labels], dtype=np.int32)
            return Column("category", np.repeat(values, sizes), levels)

        columns = {"column": repeated([entry[1] for entry in entries]), "step": repeated([e[0] for e in entries])}
        for side, cells in (("before", [entry[3] for entry in entries]), ("after", [entry[4] for entry in entries])):
            numbers, labels = zip(*map(_number_and_label, cells, sizes), strict=True)
            columns[f"{side}_number"], columns[f"{side}_label"] = join_columns(numbers), join_columns(labels)
        return Table(columns, np.concatenate([rows for _, _, rows, _, _ in entries]))


def _number_and_label(cells: Column | None, size: int) -> tuple[Column, Column]:
    is_number = cells is not None and cells.kind == "number"
    number = cells if cells and is_number else Column("number", np.full(size, np.nan))
    label = as_text(cells) if cells and not is_number else Column("text", np.full(size, -1, dtype=np.int32))
    return number, label._replace(kind="text")


def readable_changes(stored: Table) -> Table:
    """Rows of a stored log, with one `before` and one `after` that hold numbers and labels alike."""
    columns = {"row": Column("number", stored.index), "column": stored["column"], "step": stored["step"]}
    for side in ("before", "after"):
        labels = stored[f"{side}_label"]
        numbers = stored[f"{side}_number"].values.astype(object)
        columns[side] = Column("mixed", np.where(labels.missing(), numbers, np.array(labels.to_list(), dtype=object)))
    return stored.with_columns(columns)


@dataclass
class RuleLog:
    log: ChangeLog
    step: str
    summary: dict[str, Any]

    def cells(self, name: str, index: Array, rows: Array, before: Column, after: Column) -> None:
        if len(rows):
            counts = self.summary["cells_changed"]
            counts[name] = counts.get(name, 0) + len(rows)
            self.log._entries.append((self.step, name, index[rows], before.take(rows), after.take(rows)))

    def columns(self, before: Table, after: Table) -> None:
        """Record a change that kept the rows."""
        touched = [name for name, column in after.columns.items() if before.columns.get(name, column) is not column]
        if self.step in CELL_STEPS:
            for name in touched:
                self.cells(name, after.index, changed_rows(before[name], after[name]), before[name], after[name])
        else:
            self.summary["columns_transformed"] = touched
        self.summary["columns_added"] = [name for name in after.columns if name not in before.columns]
        self.summary["columns_removed"] = [name for name in before.columns if name not in after.columns]

    def rows(self, before: Table, after: Table) -> None:
        """Record a change that kept the columns."""
        if after.index is before.index:
            return
        removed = before.index[~np.isin(before.index, after.index) & (before.index != SYNTHETIC_ROW)]
        self.summary["rows_removed"] += len(removed)
        self.summary["rows_added"] += len(after) - len(before) + len(removed)
        if len(removed):
            self.log._entries.append((self.step, None, removed, None, None))
