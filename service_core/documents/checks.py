"""A batch of new rows against the training rows, and one job against another."""

from service_core.documents.base import Document
from service_core.documents.notices import Notice


class ColumnCheck(Document):
    """One feature in the new rows."""

    name: str
    """The feature."""
    psi: float | None
    """The population stability index, over its deciles or commonest levels and its gaps. Under 0.1 is little change,
    and over 0.2 much; a small batch scores high by chance. Null if training had no values."""
    missing: float
    """Its share of gaps."""
    training_missing: float | None
    """That share in training. Null if the pipeline does not record it."""
    unseen: float | None
    """For a category, the share of rows with a level that training did not have."""
    drifted: bool
    """Whether the change is both large and beyond chance. It takes 50 rows or more."""


class BatchCheck(Document):
    """How new rows differ from the training rows, and how well they are predicted."""

    rows: int
    """The number of rows."""
    columns: list[ColumnCheck]
    """The features, the most changed first."""
    scores: dict[str, float | None] | None
    """The model's scores on the rows that have the target. Null without any, or without a model."""
    scored_rows: int
    """How many rows those are."""
    coverage: dict[str, float] | None
    """For a number: the share of those rows within their prediction interval, by its level."""
    warnings: list[Notice]
    """What a transform of these rows would warn of."""


class Difference(Document):
    """This job's score minus the other's."""

    difference: float | None
    """The mean difference, fold by fold. Of the pooled scores, where no fold has one."""
    interval: list[float] | None
    """A corrected 95% interval. If it holds 0, the jobs may be equally good. Null if the folds do not vary."""


class JobComparison(Document):
    """Two jobs on the same rows and folds."""

    scores: dict[str, Difference]
    """Each metric's difference."""
