"""The record of each input column in a fitted pipeline: its role, and a summary of its training values.

New rows are compared with these summaries to find drift, unseen labels and values out of range.
"""

from typing import Any, Literal

import numpy as np

from service_core.documents.base import Document, optional
from service_core.documents.datasets import ColumnSchema
from service_core.steps.statistics import quantiles
from service_core.table import Array, Column, label_column

# Any edges serve to compare two sets of counts, so the deciles of a sample are enough.
_SAMPLE_ROWS = 5_000
# A single value that more than this share of the rows have gets a bin of its own. It is half of a decile's share.
_POINT_MASS = 0.05

Role = Literal["feature", "helper", "source", "id", "target", "other"]


class Spread(Document):
    """The histogram of a number column's training values. Dates are microseconds since 1970."""

    min: float
    """The smallest value."""
    max: float
    """The largest value."""
    median: float | None = optional()
    """The median. Pipelines with a `format_version` of 1 or 2 do not record it."""
    edges: list[float]
    """The upper edges of the bins: the deciles, and the number just below each value that many rows share."""
    counts: list[int]
    """The number of values in each bin, followed by the number above the last edge and the number that are missing."""

    @property
    def middle(self) -> float:
        """The median or, if it was not recorded, the first bin edge with half of the values at or below it."""
        if self.median is not None:
            return self.median
        cumulative = np.cumsum(self.counts[:-1])
        return [*self.edges, self.max][int(cumulative.searchsorted(cumulative[-1] / 2))]


class InputColumn(ColumnSchema):
    """A column that the pipeline reads or derives."""

    role: Role
    """What the column is used for. New rows must have every `feature`, every `helper` (which a rule consults) and
    every `source` (which a formula reads), unless it is derived. An `id` and the `target` are returned if they are
    sent. An `other` column is returned at the `cleaned` stage only."""
    levels: dict[str, int] | None = optional()
    """A category's training levels, with their counts."""
    unlisted: int | None = optional(ge=0)
    """For free text, `levels` lists only the texts that a step looks up. This counts the other training rows."""
    gaps: int | None = optional(ge=0)
    """The number of a category's values that were missing in training."""
    note: str | None = optional()
    """The name of the column that keeps the words and remarks found among this column's values."""
    spread: Spread | None = optional()
    """The histogram of a number's or a date's training values."""

    @property
    def training_missing(self) -> int | None:
        """The number of missing values in training, or None if the pipeline does not record it."""
        return self.spread.counts[-1] if self.spread else self.gaps

    def typical_cell(self) -> Column:
        """Return the training median or the commonest level. Free text, which is not stored, gives a missing value."""
        if self.type in ("category", "text"):
            levels = self.levels if self.levels and self.type == "category" else {}
            return label_column([max(levels, key=levels.__getitem__, default=None)], self.type)
        return Column(self.type, np.array([self.spread.middle if self.spread else np.nan]))


def training_summary(column: Column, known_levels: dict[str, int]) -> dict[str, Any]:
    """Return the fields of `InputColumn` that describe this column's training values.

    `known_levels` has the labels that the pipeline stores, with their counts. For free text, that is only some of them.
    """
    if column.has_levels:
        n_missing = int(column.missing().sum())
        unlisted = len(column.values) - n_missing - sum(known_levels.values())
        return {"levels": known_levels, "unlisted": unlisted or None, "gaps": n_missing}
    values = column.present()
    if not len(values):
        return {}
    edges = _bin_edges(values)
    counts = bin_counts(column, edges).tolist()
    (median,) = quantiles(values, [0.5])
    return {"spread": Spread(min=values.min(), max=values.max(), median=median, edges=edges, counts=counts)}


def _bin_edges(values: Array) -> list[float]:
    """Return the upper edges of a histogram's bins: a sample's deciles, and an edge just below each frequent value."""
    ordered = np.sort(values[:: 1 + len(values) // _SAMPLE_ROWS])
    deciles = np.unique(ordered[np.arange(1, 10) * len(ordered) // 10])
    n_tied = ordered.searchsorted(deciles, "right") - ordered.searchsorted(deciles, "left")
    # A bin includes its upper edge. Without these edges, a 0/1 column of mostly ones would have both in one bin.
    below_point_masses = np.nextafter(deciles[n_tied > max(1, _POINT_MASS * len(ordered))], -np.inf)
    return [*np.union1d(deciles, below_point_masses).tolist()]


def bin_counts(column: Column, edges: list[float]) -> Array:
    """Count the values in each bin, followed by those above the last edge and by the missing ones."""
    cumulative = [np.count_nonzero(column.values <= edge) for edge in [*edges, np.inf]]
    return np.diff([0, *cumulative, len(column.values)])
