"""Columns by which rows depend on each other, which makes shuffled folds optimistic: groups, and time.

Groups show as an intraclass correlation of a quick model's residuals, and time as their lag-1 autocorrelation.

The quick model is the ridge regression on splines in `residuals`. A panel is a table in which the same groups recur at
each time. An entity is something that rows are about, such as a patient, and is recognised by the column's name.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import scipy

from service_core.formats.values.infer_dates import is_birth
from service_core.labels import is_whole, names_an_entity
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.profile.residuals import MIN_GROUPS, held_out_residuals, spline_terms, target_matrix
from service_core.profile.series import find_series
from service_core.steps.statistics import ranks, standardised
from service_core.table import Array, Column, Table

_MIN_ROWS = 30  # in a smaller table, no correlation of residuals can be told from chance
_MAX_ROWS = 10_000  # a sample of this size measures a correlation to within about 0.01
_SIGNIFICANCE = 1e-3  # strict, since every candidate column is tested

_MIN_GROUP_CORRELATION = 0.1  # a smaller intraclass correlation rarely moves a score; it is halved for even groups
_MIN_ROWS_PER_GROUP = 1.9  # pairs count as groups, even if a few have lost a row
_MAX_BALANCED_VARIATION = 0.3  # of the group sizes, as SD over mean: a study's design gives less, a measurement more
_MIN_SUBJECTS = 20  # even groups in such numbers are subjects rather than the arms of an experiment
_MAX_NEIGHBOUR_CORRELATION = 0.4  # between the effects of adjacent values; more means a scale, not arbitrary codes
_MAX_CATEGORY_LEVELS = 15  # with fewer levels, each of many rows, a column is a category such as a grade
_MIN_ROWS_PER_LEVEL = 50
# Codes spread evenly over their range, while a measurement in whole numbers piles up, as floor areas do.
_MAX_CODE_UNEVENNESS = 0.25  # Kolmogorov-Smirnov distance from uniform; the ids in the tuning tables stay below it
_MIN_MEASUREMENT_CORRELATION = 0.4
_MIN_PANEL_FILL = 0.5  # of all pairs of group and time; patients who each have their own visit dates fill far less
_NEIGHBOUR_ROWS = 1_000  # the nearest-neighbour test compares every pair of these rows
_NEIGHBOUR_COLUMNS = 50

_MIN_TIME_CORRELATION = 0.2  # a smaller autocorrelation rarely moves a score
_MIN_TIMES = 5  # fewer distinct times leave nothing to split by
_MAX_MISSING_TIMES = 0.1  # a time split drops rows without a time
_MIN_EVEN_STEPS = 0.7  # the share of steps that equal the usual one, which leaves room for weekends
_YEARS = (1600, 2100)
_WEEKS_IN_YEAR = 53
_TIME_NAME = re.compile(r"(?i:year|yr|date|time|timestamp|period|t)|年份?|日期")
_MONTH_NAME = re.compile(r"(?i:month|mnth|mon|month[ _.]?(?:name|number|of[ _.]?year))|月份?")
_CYCLE_NAME = re.compile(r"(?i:quarter|month|week|day)")


@dataclass(frozen=True)
class Dependence:
    """A column whose equal or adjacent values have correlated residuals."""

    strategy: Literal["group", "time"]  # the split that accounts for it
    column: str
    correlation: float = field(repr=False)  # within a group, or between neighbours in time
    n_values: int
    is_balanced: bool = False  # whether the groups have about equal sizes, as in a designed study
    panel_time: str | None = None  # for groups that form a panel: the date or year at which they all recur


def is_low_cardinality(found: Dependence, n_rows: int) -> bool:
    """Whether the column has a few large groups, so that new rows are unlikely to bring a new one."""
    return found.strategy == "group" and found.n_values < min(_MAX_CATEGORY_LEVELS, n_rows / _MIN_ROWS_PER_LEVEL)


def find_dependence(prepared: Prepared, split: Split, leaks: Collection[str]) -> list[Dependence]:
    """Return the strongest group column and the strongest time column that `split` does not account for, if any.

    The columns in `leaks` would leave no residuals, so the model does not get them.
    """
    assert prepared.target is not None
    table = prepared.table.without({prepared.target.name, split.column})
    table = table.without([name for name in leaks if not prepared.table[name].has_levels])
    if prepared.copies is not None:
        table = table.take(np.sort(np.unique(prepared.copies, return_index=True)[1]))
    if len(table) < _MIN_ROWS:
        return []
    # A trend in a row's date must stay in the residuals. One in a year of construction is an ordinary effect.
    usable = table.without(leaks).columns
    features = [name for name in prepared.roles.features if name in usable and not _is_row_date(name, table)]
    residuals = _Residuals(table, features, prepared.target.classes is not None)
    times = time_columns(residuals.sample)
    found: list[Dependence | None] = []
    if not split.group_column:
        others = [name for name in table.columns if name not in times or not _is_calendar(residuals.sample[name])]
        others = [name for name in others if not _is_month_of_year(name, residuals.sample)]
        candidates = _group_dependence(table, others, residuals)
        if groups := max(candidates, key=lambda each: _groups_rank(each, table), default=None):
            dates = [split.time_column] if split.time_column else [name for name in times if _is_calendar(table[name])]
            panel_time = next((name for name in dates if _is_panel(prepared.table, groups.column, name)), None)
            found.append(replace(groups, panel_time=panel_time))
    if not split.time_column:
        time_indexes = [name for name in times if name in features and _is_time_index(table[name])]
        found.append(
            max(_time_dependence(times, time_indexes, residuals), key=lambda each: each.correlation, default=None)
        )
    return [each for each in found if each]


class _Residuals:
    """Leave-one-out residuals of the additive model in `residuals`. Those of the sample are cached on first use."""

    def __init__(self, table: Table, features: list[str], is_classification: bool) -> None:
        self.features = features
        self._is_classification = is_classification
        self._of_sample: Array | None = None
        self.sample = table
        if len(table) > _MAX_ROWS:
            self.sample = table.take(np.sort(np.random.default_rng(0).choice(len(table), _MAX_ROWS, replace=False)))

    def of(self, rows: Table) -> Array:
        if rows is self.sample and self._of_sample is not None:
            return self._of_sample
        residuals = self.without(rows, ())
        if rows is self.sample:
            self._of_sample = residuals
        return residuals

    def without(self, rows: Table, names: Collection[str]) -> Array:
        """Return the residuals of a model that does not get the features `names`."""
        return held_out_residuals(
            rows.only(self.features).without(names), target_matrix(rows.y, self._is_classification)
        )


def _groups_rank(found: Dependence, table: Table) -> tuple[bool, bool, float, bool]:
    """Rank group columns: an entity's name first, then many even groups, the correlation, and labels over numbers."""
    is_like_subjects = (
        found.is_balanced and found.correlation > _MIN_GROUP_CORRELATION and found.n_values > _MIN_SUBJECTS
    )
    return names_an_entity(found.column), is_like_subjects, round(found.correlation, 2), table[found.column].has_levels


def _group_dependence(table: Table, names: list[str], residuals: _Residuals) -> Iterator[Dependence]:
    """Yield the columns among `names` whose groups have a significant intraclass correlation."""
    for name in names:
        column = residuals.sample[name]
        if not (column.holds_labels or is_whole(column)):
            continue
        rows = residuals.sample
        if rows is not table and _n_values(column) > len(rows) / 2:
            rows = _whole_groups(table, name)
        known = ~rows[name].missing()
        n_values = _n_values(rows[name])
        # Most rows have a value, and share it with another row.
        if n_values >= MIN_GROUPS and known.sum() >= max(_MIN_ROWS_PER_GROUP * n_values, len(rows) / 2):
            column = rows[name].take(known)
            sizes = np.unique(rows[name].present(), return_counts=True)[1]
            is_balanced = bool(sizes.std() < _MAX_BALANCED_VARIATION * sizes.mean())
            if not (is_balanced or names_an_entity(name)) and is_measurement(column, rows.y[known]):
                continue
            correlation = _intraclass_correlation(column, residuals.of(rows)[known])
            if is_balanced and (group_level := _constant_within(rows, name, residuals.features)):
                # Features that are constant within groups could absorb the group effect, so they are left out.
                correlation = _intraclass_correlation(column, residuals.without(rows, group_level)[known])
            if correlation > _MIN_GROUP_CORRELATION / (2 if is_balanced else 1):
                yield Dependence("group", name, correlation, _n_values(table[name]), is_balanced)


def is_measurement(column: Column, y: Array) -> bool:
    """Whether whole numbers are a quantity, such as an area, whose repeated values are coincidences and not groups.

    Its values pile up in part of their range, and either their counts vary smoothly or they trend with the target.
    """
    if column.has_levels:
        return False
    values, counts = np.unique(column.values, return_counts=True)
    shares_below = (np.cumsum(counts) - counts / 2) / counts.sum()
    if abs(shares_below - (values - values[0]) / np.ptp(values)).max() <= _MAX_CODE_UNEVENNESS:
        return False
    trend = abs(np.corrcoef(ranks(column.values), ranks(y))[0, 1]) if np.ptp(y) else 0
    return bool(max(trend, _autocorrelation(np.log(counts)[:, None])) > _MIN_MEASUREMENT_CORRELATION)


def _is_panel(table: Table, group: str, time: str) -> bool:
    """Whether most groups are observed at most times, as stores are each week."""
    groups, times = (np.unique(table[name].values, return_inverse=True)[1] for name in (group, time))
    n_pairs = len(np.unique(groups * (times.max() + 1) + times))
    return bool(n_pairs >= _MIN_PANEL_FILL * (groups.max() + 1) * (times.max() + 1))


def _constant_within(rows: Table, name: str, features: list[str]) -> list[str]:
    """Return the other features that are constant within each group of `name`, and differ between most groups."""
    _, first_rows, groups = np.unique(rows[name].values, return_index=True, return_inverse=True)
    constant = [other for other in features if (rows[other].values == rows[other].values[first_rows[groups]]).all()]
    return [other for other in constant if other != name and _n_values(rows[other]) > len(first_rows) / 2]


def _n_values(column: Column) -> int:
    return len(np.unique(column.present()))


def _whole_groups(table: Table, name: str) -> Table:
    """Sample whole groups, since a sample of rows would leave small groups with one row each."""
    codes = np.unique(table[name].values, return_inverse=True)[1]
    is_drawn = np.random.default_rng(0).random(codes.max() + 1) < _MAX_ROWS / len(table)
    return table.take(np.flatnonzero(is_drawn[codes])[: 2 * _MAX_ROWS])


def _intraclass_correlation(column: Column, residuals: Array) -> float:
    """Return the residuals' ICC(1) from a one-way ANOVA, or 0 if chance or a curve in the values explains it."""
    values, groups, sizes = np.unique(column.values, return_inverse=True, return_counts=True)
    n_rows, n_groups = len(groups), len(values)
    means = np.column_stack([np.bincount(groups, each) for each in residuals.T]) / sizes[:, None]
    within = float(((residuals - means[groups]) ** 2).sum()) / (n_rows - n_groups)
    curve = np.ones((n_groups, 1))
    if not column.has_levels:
        curve = np.column_stack([curve, spline_terms(column.with_values(values))])
    weights = np.sqrt(sizes)[:, None]
    effects = weights * (means - curve @ np.linalg.lstsq(weights * curve, weights * means)[0])
    df = n_groups - curve.shape[1]
    ratio = float((effects**2).sum()) / df / max(within, 1e-12)
    if scipy.special.fdtrc(df, n_rows - n_groups, ratio) > _SIGNIFICANCE:
        return 0
    if not column.has_levels and _autocorrelation(effects) > _MAX_NEIGHBOUR_CORRELATION:
        return 0  # neighbouring values are alike, as hours of the day are and subjects' numbers are not
    return (ratio - 1) / (ratio - 1 + n_rows / n_groups)


def _autocorrelation(residuals: Array) -> float:
    centred = residuals - residuals.mean(axis=0)
    return float((centred[1:] * centred[:-1]).sum() / max((centred**2).sum(), 1e-12))


def _is_row_date(name: str, table: Table) -> bool:
    """Whether a column dates the row itself: it holds dates, and is not named like a date of birth."""
    return table[name].kind == "datetime" and not is_birth(name)


def _is_calendar(column: Column) -> bool:
    """Whether the column holds dates, or numbers that could all be years."""
    if column.kind != "number":
        return column.kind == "datetime"
    values = column.present()
    return bool(len(values) and values.min() >= _YEARS[0] and values.max() <= _YEARS[1])


def _is_month_of_year(name: str, rows: Table) -> bool:
    """Whether this is a month from 1 to 12. Its rows are correlated, but no new month will come."""
    return _MONTH_NAME.fullmatch(name) is not None and _n_values(rows[name]) <= 12


def time_columns(rows: Table) -> list[str]:
    """Return the dates, years and numbers named like a time. A `week` or `month` counts only if it outruns one year."""

    def is_time(name: str) -> bool:
        outruns_year = _CYCLE_NAME.fullmatch(name) and _n_values(rows[name]) > _WEEKS_IN_YEAR
        return bool(outruns_year or _TIME_NAME.fullmatch(name) or _is_calendar(rows[name]))

    candidates = filter(is_time, rows.names_of("datetime", "number"))
    complete = [name for name in candidates if rows[name].missing().mean() < _MAX_MISSING_TIMES]
    return [name for name in complete if _n_values(rows[name]) >= _MIN_TIMES]


def _is_time_index(column: Column) -> bool:
    """Whether the rows were taken at even steps: one at each, or equally many in each year.

    Such a number is the time index of a series. Years of construction and durations fall unevenly.
    """
    times, sizes = np.unique(column.present(), return_counts=True)
    steps = np.diff(times)
    has_even_steps = np.isclose(steps, np.median(steps), rtol=0.1, atol=0).mean() > _MIN_EVEN_STEPS
    has_even_sizes = sizes.std() < 0.1 * sizes.mean() if _is_calendar(column) else sizes.mean() < 1.1
    return bool(has_even_steps and has_even_sizes)


def _time_dependence(names: list[str], time_indexes: list[str], residuals: _Residuals) -> Iterator[Dependence]:
    """Yield the columns among `names` in whose order the residuals are autocorrelated.

    The model does not get the `time_indexes`, so that a trend in them stays in the residuals.
    """
    if not names:
        return
    rows = residuals.sample
    unexplained = residuals.without(rows, time_indexes) if time_indexes else residuals.of(rows)
    # The order of the rows within one time must not count.
    shuffled = np.random.default_rng(0).permutation(len(rows))
    for name in names:
        known = shuffled[~rows[name].missing()[shuffled]]
        in_order = known[np.argsort(rows[name].values[known], kind="stable")]
        correlation = _autocorrelation(unexplained[in_order])
        if _is_calendar(rows[name]):
            correlation = max([correlation, *_within_series(rows.take(in_order), name, unexplained[in_order])])
        if correlation > max(_MIN_TIME_CORRELATION, scipy.special.ndtri(1 - _SIGNIFICANCE) / len(known) ** 0.5):
            yield Dependence("time", name, correlation, _n_values(rows[name]))


def _within_series(in_order: Table, name: str, residuals: Array) -> Iterator[float]:
    """Yield the autocorrelation within a panel's series, for each key, after removing each series' mean."""
    times = np.unique(in_order[name].values, return_inverse=True)[1]
    for series in find_series(in_order, times):
        series_means = (
            np.column_stack([np.bincount(series, each) for each in residuals.T]) / np.bincount(series)[:, None]
        )
        yield _autocorrelation((residuals - series_means[series])[np.argsort(series, kind="stable")])


def is_recognisable(features: Table, groups: Column) -> bool:
    """Whether most rows' nearest neighbour, by the other features, is of their own group."""
    rows = np.argsort(groups.values, kind="stable")[:_NEIGHBOUR_ROWS]
    rows = np.random.default_rng(0).permutation(rows)
    columns = list(features.take(rows).columns.values())[:_NEIGHBOUR_COLUMNS]
    numbers = [column.values for column in columns if not column.has_levels]
    points = standardised(np.array(numbers, dtype=float).reshape(-1, len(rows)).T)
    distances = (points**2).sum(axis=1) - 2 * points @ points.T
    for column in columns:
        if column.has_levels:
            distances += 2.0 * (column.values[:, None] != column.values)
    np.fill_diagonal(distances, np.inf)
    row_groups = groups.values[rows]
    by_chance = (row_groups[:, None] == row_groups).mean()
    return bool((row_groups[distances.argmin(axis=1)] == row_groups).mean() > 0.5 + by_chance / 2)
