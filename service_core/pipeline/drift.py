"""Data drift: whether a batch of new rows is distributed like the training rows, column by column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from service_core.documents.checks import ColumnCheck
from service_core.documents.notices import Notice
from service_core.pipeline.inputs import InputColumn, bin_counts
from service_core.problems import listed, notice
from service_core.steps.derive import Formulas, needed_for, sources_of
from service_core.table import Array, Column, Table

# A smaller batch has too few rows in each bin for a chi-square test.
MIN_DRIFT_ROWS = 50
_COMPARED_LEVELS = 10
# The usual rule of thumb for a large population stability index.
_LARGE_PSI = 0.2
# For all columns together (Bonferroni). It is low because a service tests many batches.
_SIGNIFICANCE = 0.001


class BinCounts(NamedTuple):
    """A column's training rows and new rows, counted in the same bins. The last bin counts missing values."""

    training: Array
    new: Array

    @property
    def _contingency_table(self) -> Array:
        return np.array([self.training, self.new], dtype=float)[:, self.training + self.new > 0]

    @property
    def psi(self) -> float:
        """The population stability index. Half a row is added to each bin, so that an empty bin has a logarithm."""
        padded = self._contingency_table + 0.5
        before, after = padded / padded.sum(axis=1, keepdims=True)
        return float(((after - before) * np.log(after / before)).sum())

    def has_drifted(self, n_tests: int) -> bool:
        """Whether the change is both significant, by a chi-square test of homogeneity, and large, by the PSI."""
        counts = self._contingency_table
        if counts.shape[1] < 2 or self.new.sum() < MIN_DRIFT_ROWS:
            return False
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
        p_value = scipy.special.chdtrc(counts.shape[1] - 1, ((counts - expected) ** 2 / expected).sum())
        return bool(p_value < _SIGNIFICANCE / n_tests and self.psi > _LARGE_PSI)

    def missing_or_present(self) -> "BinCounts":
        """Merge all bins of values into one, which leaves only the share of missing values to compare."""
        return BinCounts(*(np.array([counts[:-1].sum(), counts[-1]]) for counts in self))


def _count_in_bins(known: InputColumn, column: Column) -> BinCounts | None:
    """Return None if the column had no values in training."""
    if known.spread:
        return BinCounts(np.array(known.spread.counts), bin_counts(column, known.spread.edges))
    if known.levels is None or not (known.levels or known.unlisted):
        return None
    common = sorted(known.levels, key=known.levels.__getitem__)[-_COMPARED_LEVELS:]
    n_missing = int(column.missing().sum())
    if known.gaps is None and n_missing < len(column.values):
        # Format 1 did not count a category's missing values, so only a wholly missing column can be compared.
        n_missing = 0
    training = _level_bins(known.levels, common, known.gaps or 0)
    training[-2] += known.unlisted or 0
    return BinCounts(training, _level_bins(column.seen_levels(), common, n_missing))


def _level_bins(counts: dict[str, int], common: list[str], n_missing: int) -> Array:
    named = [counts.get(level, 0) for level in common]
    return np.array([*named, sum(counts.values()) - sum(named), n_missing])


def _is_later_period(known: InputColumn, counts: BinCounts | None) -> bool:
    """Whether this is a date column in which most new values come after nine tenths of the training values."""
    if known.type != "datetime" or counts is None:
        return False
    return bool(counts.new[-2] > counts.new[:-1].sum() / 2)


def _compare(columns: Sequence[InputColumn], table: Table, formulas: Formulas) -> dict[str, BinCounts | None]:
    """Count each column in its bins.

    New rows are expected to come from a later period. Such dates, and the columns that are derived from them, are
    therefore compared only in their share of missing values.
    """
    found = {known.name: _count_in_bins(known, table[known.name]) for known in columns}
    later = {known.name for known in columns if _is_later_period(known, found[known.name])}
    for name, counts in found.items():
        if counts and later.intersection([name, *sources_of(needed_for([name], formulas))]):
            found[name] = counts.missing_or_present()
    return found


def drift_notices(columns: Sequence[InputColumn], table: Table, formulas: Formulas) -> list[Notice]:
    """Return one warning that names every drifted column, or none."""
    if len(table) < MIN_DRIFT_ROWS:
        return []
    compared = _compare(columns, table, formulas)
    drifted = [name for name, counts in compared.items() if counts and counts.has_drifted(len(columns))]
    message = f"These rows are distributed unlike the training rows in {listed(drifted)}. Consider retraining."
    return [notice("drift", message, drifted)] if drifted else []


def check_columns(columns: Sequence[InputColumn], table: Table, formulas: Formulas) -> list[ColumnCheck]:
    """Measure the drift of each column, and return the most changed first."""
    compared = _compare(columns, table, formulas)
    checks = []
    for known in columns:
        column = table[known.name]
        counts = compared[known.name]
        training_missing = None
        if counts and known.training_missing is not None:
            training_missing = known.training_missing / counts.training.sum()
        unseen = None
        if known.levels is not None and not known.unlisted:
            unseen = sum(n for level, n in column.seen_levels().items() if level not in known.levels) / len(table)
        check = ColumnCheck(
            name=known.name,
            psi=counts.psi if counts else None,
            missing=column.missing().mean(),
            training_missing=training_missing,
            unseen=unseen,
            drifted=counts is not None and counts.has_drifted(len(columns)),
        )
        checks.append(check)
    return sorted(checks, key=lambda check: -(check.psi or 0))
