"""Data drift: whether a batch of new rows is distributed like the training rows, column by column.

A fitted pipeline stores a histogram (`spread`) of each number or date column, and the level counts of each category.
The new rows are counted in the same bins. Every array of counts ends with two special bins: the values above the last
edge or in the other levels, and then the missing values.

`trained` is a column's stored record. Its `gaps` counts a category's missing values, and its `unlisted` counts the rows
of free text whose levels were not stored.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from service_core.documents.checks import ColumnCheck
from service_core.documents.notices import Notice
from service_core.labels import fold_name
from service_core.pipeline.inputs import InputColumn, bin_counts
from service_core.problems import listed, notice
from service_core.steps.derive import Formulas, formulas_needed_for, sources_of
from service_core.table import Array, Column, Table

# A smaller batch has too few rows in each bin for a chi-square test.
MIN_DRIFT_ROWS = 50
_COMPARED_LEVELS = 10  # a category's commonest levels get a bin each, and the others share one
# The usual rule of thumb for a large population stability index.
_LARGE_PSI = 0.2
# The significance level for all columns together (Bonferroni). It is low because a service tests many batches.
_SIGNIFICANCE = 0.001
# The columns in which each period's file has other values than the last one, with their highest possible value.
_CALENDAR_PARTS = {"quarter": 4, "month": 12, "week": 53, "day": 31}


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


def _common_levels(trained: InputColumn) -> list[str]:
    levels = trained.levels or {}
    return sorted(levels, key=levels.__getitem__)[-_COMPARED_LEVELS:]


def _with_training_counts(trained: InputColumn, new: Array) -> BinCounts | None:
    """Pair a column's new bin counts with those of training. Return None if it had no values in training."""
    if trained.spread:
        return BinCounts(np.array(trained.spread.counts), new)
    if trained.levels is None or not (trained.levels or trained.unlisted):
        return None
    if trained.gaps is None and new[:-1].any():
        # A pipeline saved in format 1 has no such count, so new missing values are ignored unless all are missing.
        new = np.append(new[:-1], 0)
    training = _level_bins(trained.levels, _common_levels(trained), trained.gaps or 0)
    training[-2] += trained.unlisted or 0
    return BinCounts(training, new)


def _level_bins(counts: dict[str, int], common: list[str], n_missing: int) -> Array:
    """Return the count of each common level, then that of all other levels, and then `n_missing`."""
    common_counts = [counts.get(level, 0) for level in common]
    return np.array([*common_counts, sum(counts.values()) - sum(common_counts), n_missing])


def _is_later_period(trained: InputColumn, counts: BinCounts | None) -> bool:
    """Whether this is a date or a year in which most new values come after nine tenths of the training values."""
    is_year = trained.type == "number" and fold_name(trained.name) == "year"
    if counts is None or not (trained.type == "datetime" or is_year):
        return False
    return bool(counts.new[-2] > counts.new[:-1].sum() / 2)  # the last edge is the ninth decile


def _is_calendar_part(trained: InputColumn, new: Column) -> bool:
    """Whether a column says which month, week or the like its rows are from, by its name and its values."""
    name = fold_name(trained.name)
    if name not in _CALENDAR_PARTS:
        return False
    if new.has_levels:
        return name != "day"  # those labels are weekdays, which every period has
    return trained.type == "number" and bool(np.isin(new.present(), range(_CALENDAR_PARTS[name] + 1)).all())


class DriftCounts:
    """Counts each column's new rows in its training bins, one block of rows at a time, and then tests for drift."""

    def __init__(self, columns: Sequence[InputColumn], formulas: Formulas) -> None:
        self._columns = columns
        self._formulas = formulas  # the formula of each derived column, by name
        self._n_rows = 0
        self._counts: dict[str, Array] = {}
        self._n_unseen: Counter[str] = Counter()  # by column, the rows with a level that training lacked
        self._calendar_parts = {trained.name for trained in columns}  # narrowed by each block

    @staticmethod
    def is_enough(n_rows: int) -> bool:
        """Whether a batch of this size can be tested for drift."""
        return n_rows >= MIN_DRIFT_ROWS

    def add(self, table: Table) -> None:
        self._n_rows += len(table)
        for trained in self._columns:
            column = table[trained.name]
            if not _is_calendar_part(trained, column):
                self._calendar_parts.discard(trained.name)
            if column.has_levels:
                levels = column.seen_levels()
                counts = _level_bins(levels, _common_levels(trained), len(table) - sum(levels.values()))
                self._n_unseen[trained.name] += sum(
                    n for level, n in levels.items() if level not in (trained.levels or ())
                )
            else:
                counts = bin_counts(column, trained.spread.edges if trained.spread else [])
            self._counts[trained.name] = self._counts.get(trained.name, 0) + counts

    def _paired_counts(self) -> dict[str, BinCounts | None]:
        """Pair each column's counts with those of training.

        New rows are expected to come from a later period. Columns that only show this, and those derived from them,
        are therefore compared only in their share of missing values.
        """
        by_column = {
            trained.name: _with_training_counts(trained, self._counts[trained.name]) for trained in self._columns
        }
        later_dates = {trained.name for trained in self._columns if _is_later_period(trained, by_column[trained.name])}
        later_dates |= self._calendar_parts
        for name, counts in by_column.items():
            derived_from = sources_of(formulas_needed_for([name], self._formulas))
            if counts and later_dates.intersection([name, *derived_from]):
                by_column[name] = counts.missing_or_present()
        return by_column

    def notices(self) -> list[Notice]:
        """Return one warning that names every drifted column, or none."""
        if not self.is_enough(self._n_rows):
            return []
        compared = self._paired_counts()
        drifted = [name for name, counts in compared.items() if counts and counts.has_drifted(len(self._columns))]
        message = (
            f"These rows are distributed unlike the training rows in {listed(drifted)}. If the change is real, "
            "consider running the job again on recent rows."
        )
        return [notice("drift", message, drifted)] if drifted else []

    def column_checks(self) -> list[ColumnCheck]:
        """Measure the drift of each column, and return the most changed first."""
        compared = self._paired_counts()
        checks = []
        for trained in self._columns:
            counts = compared[trained.name]
            training_missing = None
            if counts and trained.training_missing is not None:
                training_missing = trained.training_missing / counts.training.sum()
            lists_all_levels = trained.levels is not None and not trained.unlisted
            check = ColumnCheck(
                name=trained.name,
                psi=counts.psi if counts else None,
                missing=self._counts[trained.name][-1] / self._n_rows,
                training_missing=training_missing,
                unseen=self._n_unseen[trained.name] / self._n_rows if lists_all_levels else None,
                drifted=counts is not None and counts.has_drifted(len(self._columns)),
            )
            checks.append(check)
        return sorted(checks, key=lambda check: -(check.psi or 0))
