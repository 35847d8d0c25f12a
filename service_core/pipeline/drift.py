"""What training saw in each input column, and how new rows depart from it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy

from service_core.documents.base import Document, optional
from service_core.documents.checks import ColumnCheck
from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.problems import counted, listed, notice, quoted
from service_core.table import Array, Column, Table

DRIFT_ROWS = 50
_DRIFT_LEVELS = 10


class Spread(Document):
    """A number column's training values. Dates count in microseconds since 1970."""

    min: float
    """The least value."""
    max: float
    """The greatest value."""
    edges: list[float]
    """Bin edges, near the deciles."""
    counts: list[int]
    """The values up to each edge from the one before it, then above the last, then the missing cells."""


class InputColumn(ColumnSchema):
    """A column that the pipeline reads or derives."""

    role: Literal["feature", "helper", "source", "id", "target"]
    """New rows need each feature, each helper, which rules consult, and each source, which formulas read; but no
    derived column. Ids and the target come along if present."""
    levels: dict[str, int] | None = optional()
    """A category's training levels, with their counts."""
    unlisted: int | None = optional(ge=0)
    """Of free text, `levels` has only what a step looks up. This counts the other training rows."""
    gaps: int | None = optional(ge=0)
    """A category's missing cells in training."""
    note: str | None = optional()
    """The column that keeps this one's words and remarks."""
    spread: Spread | None = optional()
    """A number's or a date's training values."""


def training_summary(column: Column, known_levels: dict[str, int]) -> dict[str, Any]:
    if column.has_levels:
        gaps = int(column.missing().sum())
        unlisted = len(column.values) - gaps - sum(known_levels.values())
        return {"levels": known_levels, "unlisted": unlisted or None, "gaps": gaps}
    values = column.present()
    if not len(values):
        return {}
    # Any edges serve to compare counts, so a sample's deciles will do.
    ordered = np.sort(values[:: 1 + len(values) // 5000])
    edges = np.unique(ordered[np.arange(1, 10) * len(ordered) // 10]).tolist()
    return {
        "spread": Spread(min=values.min(), max=values.max(), edges=edges, counts=_bin_counts(column, edges).tolist())
    }


def _bin_counts(column: Column, edges: list[float]) -> Array:
    return np.diff([0, *(np.count_nonzero(column.values <= edge) for edge in [*edges, np.inf]), len(column.values)])


def departures(features: Sequence[InputColumn], table: Table) -> list[Notice]:
    far = _far_out({known.name: known.spread for known in features if known.spread}, table)
    found = []
    for known in features:
        column = table[known.name]
        if known.levels is not None and not known.unlisted and not known.levels.keys() >= set(column.levels):
            found += _unseen_levels(known.name, column, known.levels)
        elif known.spread and known.name in far:
            found.append(_out_of_range(known.name, column, known.spread, far[known.name], table.index))
    if len(table) >= DRIFT_ROWS and (moved := [k.name for k in features if _drifts(k, table[k.name], len(features))]):
        message = f"These rows are distributed unlike the training rows in {listed(moved)}. Consider fitting again."
        found.append(notice("drift", message, moved))
    return found


def _unseen_levels(name: str, column: Column, known: dict[str, int]) -> list[Notice]:
    unseen = {level: count for level, count in column.seen_levels().items() if level not in known}
    message = (
        f"Training never saw {listed(unseen)} in {quoted(name)} ({counted(sum(unseen.values()), 'row')}). "
        "One-hot gives such a level all zeros, or the `other` column."
    )
    return [notice("unseen_level", message, [name])] if unseen else []


def _far_out(spreads: Mapping[str, Spread], table: Table) -> dict[str, Array]:
    """Each column's rows that lie far outside its training range, if it has any."""
    names = list(spreads)
    # New values pass the training extremes all the time; half the range beyond them is another matter.
    ranges = np.array([spread.max - spread.min for spread in spreads.values()])[:, None]
    middles = np.array([spread.min for spread in spreads.values()])[:, None] + ranges / 2
    found: dict[str, Array] = {}
    for place, values in table.stacks(names):
        is_far = abs(values - middles[place]) > ranges[place]
        if is_far.any():
            found |= {name: np.flatnonzero(row) for name, row in zip(names[place], is_far, strict=True) if row.any()}
    return found


def _out_of_range(name: str, column: Column, spread: Spread, rows: Array, index: Array) -> Notice:
    low, high, example = column.with_values(np.array([spread.min, spread.max, column.values[rows[0]]])).to_list()
    message = (
        f"{quoted(name)} is far outside its training range of {low} to {high} in {counted(len(rows), 'row')}, "
        f"such as {example} (rows {listed(index[rows].tolist())})."
    )
    return notice("out_of_range", message, [name])


class Comparison(NamedTuple):
    """A column's training rows and its new rows, counted in the same bins. The last bin holds the gaps."""

    old: Array
    new: Array

    @classmethod
    def of(cls, known: InputColumn, column: Column) -> "Comparison | None":
        if known.spread:
            return cls(np.array(known.spread.counts), _bin_counts(column, known.spread.edges))
        if known.levels is None or not (known.levels or known.unlisted):
            return None
        common = sorted(known.levels, key=known.levels.__getitem__)[-_DRIFT_LEVELS:]
        gaps = int(column.missing().sum())
        if known.gaps is None and gaps < len(column.values):
            gaps = 0  # format 1 did not count them, so only a column of nothing else can be told
        old = _level_bins(known.levels, common, known.gaps or 0)
        old[-2] += known.unlisted or 0
        return cls(old, _level_bins(column.seen_levels(), common, gaps))

    @property
    def _counts(self) -> Array:
        return np.array([self.old, self.new], dtype=float)[:, self.old + self.new > 0]

    @property
    def stability_index(self) -> float:
        padded = self._counts + 0.5
        before, after = padded / padded.sum(axis=1, keepdims=True)
        return float(((after - before) * np.log(after / before)).sum())

    def drifts(self, n_tests: int) -> bool:
        """Both significant, by a chi-square test of the two samples, and large, by the population stability index."""
        counts = self._counts
        if counts.shape[1] < 2 or not self.new.any():
            return False
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
        p_value = scipy.special.chdtrc(counts.shape[1] - 1, ((counts - expected) ** 2 / expected).sum())
        return bool(p_value < 0.001 / n_tests and self.stability_index > 0.2)


def _level_bins(counts: dict[str, int], common: list[str], gaps: int) -> Array:
    named = [counts.get(level, 0) for level in common]
    return np.array([*named, sum(counts.values()) - sum(named), gaps])


def _drifts(known: InputColumn, column: Column, n_tests: int) -> bool:
    comparison = Comparison.of(known, column)
    return comparison is not None and comparison.drifts(n_tests)


def check_columns(features: Sequence[InputColumn], table: Table) -> list[ColumnCheck]:
    """The most changed first."""
    checks = []
    for known in features:
        column = table[known.name]
        comparison = Comparison.of(known, column)
        knows_gaps = known.spread is not None or known.gaps is not None
        unseen = None
        if known.levels is not None and not known.unlisted:
            unseen = sum(n for level, n in column.seen_levels().items() if level not in known.levels) / len(table)
        check = ColumnCheck(
            name=known.name,
            psi=comparison.stability_index if comparison else None,
            missing=column.missing().mean(),
            training_missing=comparison.old[-1] / comparison.old.sum() if comparison and knows_gaps else None,
            unseen=unseen,
            drifted=len(table) >= DRIFT_ROWS and _drifts(known, column, len(features)),
        )
        checks.append(check)
    return sorted(checks, key=lambda check: -(check.psi or 0))
