"""The results of checks and comparisons.

`BatchCheck` tests new rows against a fitted pipeline: its `expect` (validation) rules, drift from the training rows,
and scores. `JobComparison` compares two jobs. `VersionComparison` compares a model with the current version of a named
pipeline, before it replaces that version.
"""

from typing import Literal

from service_core.documents.base import Document, optional
from service_core.documents.notices import Notice


class ColumnCheck(Document):
    """The drift of one column."""

    name: str
    """The column's name."""
    psi: float | None
    """The population stability index, over the training deciles or the commonest levels, with a bin for missing
    values. Under 0.1 is little change, and over 0.2 is a large one; a small batch scores high by chance. Null if the
    column was empty in training."""
    missing: float
    """The share of missing values in the new rows."""
    training_missing: float | None
    """The share of missing values in training. Null if the pipeline does not record it."""
    unseen: float | None
    """For a category, the share of rows with a level that was not seen in training."""
    drifted: bool
    """Whether the change is both large and statistically significant. This needs 50 rows or more."""


class ExpectationResult(Document):
    """The outcome of one `expect` rule."""

    passed: bool
    """Whether the share of failing rows is within the rule's `tolerance`."""
    failed: int
    """The number of rows that break the rule. For `row_count`, the number of rows too few or too many."""
    rows: list[int]
    """The positions of the first ten such rows, counted from 0."""
    example: dict[str, str | None] | None = optional()
    """The offending cells of the first such row, as they were written."""
    severity: Literal["error", "warning"]
    """The rule's severity."""
    columns: list[str]
    """The columns that the rule reads."""
    message: str
    """The rule and its outcome, in words."""


class BatchCheck(Document):
    """How new rows differ from the training rows, and how well they are predicted."""

    rows: int
    """The number of rows."""
    passed: bool = True
    """False if an `expect` rule of severity `error` failed. Drift does not affect it."""
    expectations: list[ExpectationResult] = []
    """The outcome of each `expect` rule, in the order of the spec."""
    columns: list[ColumnCheck]
    """The features, the most changed first."""
    scores: dict[str, float | None] | None
    """The model's scores on the rows that have the target. Null if no row has it, or the pipeline has no model."""
    scored_rows: int
    """The number of rows that have the target."""
    coverage: dict[str, float] | None
    """For regression, the share of the scored rows whose target lies within its prediction interval, by level."""
    warnings: list[Notice]
    """The warnings that `transform` would give for these rows, and those about the scores."""


class Difference(Document):
    """This job's score minus the other's."""

    difference: float | None
    """The difference in the score. For jobs paired by fold, it is the mean over the folds or, if the metric is
    undefined in every fold, the difference of the pooled scores. Null if it is undefined."""
    interval: list[float] | None
    """A 95% confidence interval. If it contains 0, the jobs may be equally good. Null if nothing varies."""


class JobComparison(Document):
    """A paired comparison of two jobs that share their folds, or their test dataset."""

    scores: dict[str, Difference]
    """The difference in each metric."""
    paired_by: Literal["fold", "test_row"] = "fold"
    """`fold` for jobs with the same rows and folds. `test_row` for other jobs that have the same test dataset."""
    rows: int | None = optional()
    """For `test_row`, the number of test rows that were scored. Rows that either job trained on are left out."""


class VersionComparison(Document):
    """A candidate model against the current one, on rows that neither was trained on."""

    metric: str
    """The metric that was compared."""
    candidate: float | None
    """The candidate's score. Null if the metric is undefined on these rows."""
    current: float | None
    """The current version's score."""
    difference: float | None
    """The candidate's score minus the current version's."""
    interval: list[float] | None
    """A 95% confidence interval of the difference, paired by row. Null if the difference does not vary."""
    better: bool
    """Whether the whole interval favours the candidate."""
    rows: int
    """The number of rows that were scored."""
    rows_trained_on: int
    """The number of rows that were left out because one of the two was trained on them."""
    warnings: list[Notice]
    """Limits of the comparison, such as drift, or training rows that could not be recognised."""
