"""Rows for a person to look through, and a spec's effect on a dataset before a job runs."""

from typing import Any, Literal

from service_core.documents.base import Document
from service_core.documents.checks import ExpectationResult
from service_core.documents.datasets import ColumnType

Cell = bool | float | str | None
RowFilter = Literal["all", "changed", "removed"]


class CellChange(Document):
    """One step's change to one cell."""

    column: str
    """The cell's column."""
    step: str
    """The step that changed it."""
    kind: str
    """The kind of change, as in the change log."""
    before: Cell
    """The value before the step."""
    after: Cell
    """The value after the step."""


class ReviewedRow(Document):
    """A row of a job's dataset, with what the job did to it."""

    row: int
    """The row's position in the dataset, from 0."""
    values: list[Cell]
    """The cleaned values. A removed row has its values as they were read, or nulls if the dataset is deleted."""
    changes: list[CellChange]
    """The changes to its cells, in the order in which they were made."""
    removed_by: str | None
    """The step that removed the row, or null if it was kept."""


class Review(Document):
    """A page of a job's cleaned table, joined with its change log."""

    columns: list[str]
    """The names of the columns in `values`."""
    rows: list[ReviewedRow]
    """This page's rows, in file order."""
    total: int
    """The number of rows that match the request."""
    counts: dict[str, int]
    """The number of rows for each value of the option `rows`."""
    changed_cells: dict[str, int]
    """The number of changed cells in each column that has any."""


class SpecBody(Document):
    """A spec to try on a dataset."""

    spec: dict[str, Any]
    """The spec, as a job takes it."""


class PreviewedColumn(Document):
    """A column after the steps before the split."""

    name: str
    """The column's name."""
    type: ColumnType
    """The column's type under this spec."""
    role: Literal["target", "feature", "id", "unused"]
    """The role that a job would give it."""
    reason: str | None
    """Why it is not a feature."""
    missing: int
    """The number of missing values."""
    examples: list[Cell]
    """Its values in the first five rows."""


class Preview(Document):
    """What the steps before the split make of a dataset. Repeated rows are left in."""

    columns: list[PreviewedColumn]
    """The dataset's columns, and then the derived ones."""
    task: Literal["regression", "classification"] | None
    """The task, if the spec has a target."""
    expectations: list[ExpectationResult]
    """The outcome of each `expect` rule. A failure is reported here, and does not refuse the request."""


class DuplicateGroup(Document):
    """Rows that the spec's `duplicates` rule takes for the same."""

    size: int
    """The number of rows in the group."""
    rows: list[int]
    """The positions of its first 20 rows in the dataset, from 0."""
    data: list[list[Cell]]
    """Those rows' values, after the `clean` rules."""


class DuplicateGroups(Document):
    """A page of groups of duplicates. Groups whose keys differ in spelling come first, since they may be wrong."""

    columns: list[str]
    """The names of the columns in `data`, with the rule's `key` first."""
    groups: list[DuplicateGroup]
    """This page's groups."""
    total: int
    """The number of groups."""
    rows: int
    """The number of rows in all groups."""
