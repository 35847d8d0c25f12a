"""The responses that let a person inspect cleaning row by row.

`Review` shows what a finished job did to each row. `Preview` and `DuplicateGroups` show what a spec (a pipeline
description) would do to a dataset, before any job runs.
"""

from typing import Any, Literal

from service_core.documents.base import Document, optional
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
    """The kind of change, as in the change log: for example `converted` from another unit, `changed` by a rule, or
    `filled` by imputation."""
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
    """The number of rows that each value of the option `rows` selects: `all`, `changed` and `removed`."""
    changed_cells: dict[str, int]
    """The number of changed cells in each column that has any."""


class SpecBody(Document):
    """A spec to try on a dataset."""

    spec: dict[str, Any]
    """The spec, as a job takes it."""


class PreviewedColumn(Document):
    """A column after the steps that run before the rows are split into training and test rows."""

    name: str
    """The column's name."""
    type: ColumnType
    """The column's type under this spec."""
    role: Literal["target", "feature", "id", "unused"]
    """The role that a job would give it."""
    reason: str | None
    """Why the column is not a feature, or null."""
    missing: int
    """The number of missing values."""
    examples: list[Cell]
    """Its values in the first five rows."""


class Preview(Document):
    """A dataset after the steps that run before the train-test split. Duplicate rows are not removed."""

    columns: list[PreviewedColumn]
    """The dataset's columns, and then the derived ones."""
    task: Literal["regression", "classification"] | None
    """The task, if the spec has a target."""
    positive_label: Cell = None
    """For two classes, the one that `costs`, `threshold`, precision and recall refer to."""
    expectations: list[ExpectationResult]
    """The outcome of each `expect` rule. A failure is reported here, and does not refuse the request."""
    suggested_expectations: list[dict[str, Any]] | None = optional()
    """With `suggest_expectations`, `expect` rules for later files, which these rows pass after the spec's cleaning."""


class DuplicateGroup(Document):
    """Rows that the spec's `duplicates` rule treats as copies of each other."""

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
