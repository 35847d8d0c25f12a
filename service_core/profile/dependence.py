"""Detecting rows that are not independent, because they share a group or are close in time.

Shuffled folds are optimistic for such rows. Both checks use the leave-one-out residuals of a quick model, the ridge
regression on splines in `residuals`. Groups show as an intraclass correlation of the residuals, and time as their lag-1
autocorrelation. The `split_sensitivity` diagnostic then measures how much a group or time split changes a score.

A panel is a table in which the same groups recur at each time. An entity is something that rows are about, such as a
patient, and is recognised by the column's name. Groups are balanced if they have about equal sizes.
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
_MIN_DIVISOR = 1e-12  # keeps residuals that do not vary from causing a division by zero

_MIN_GROUP_CORRELATION = 0.1  # a smaller intraclass correlation rarely moves a score
_MIN_BALANCED_CORRELATION = _MIN_GROUP_CORRELATION / 2  # equal sizes are already a sign of a designed study
_CORRELATION_DECIMALS = 2  # correlations that agree to this many places are a tie, given their sampling error
_MIN_GROUPED_SHARE = 0.5  # of the rows; a column that is mostly missing cannot be split by
_MAX_SAMPLED_GROUPS_PER_ROW = 0.5  # above this, sampling has broken the groups up, so whole groups are drawn instead
_MAX_WHOLE_GROUP_ROWS = 2 * _MAX_ROWS  # bounds the cost if a very large group is drawn
_MIN_VALUES_PER_GROUP = 0.5  # a group-level feature with this many distinct values nearly identifies the group
_MIN_ROWS_PER_GROUP = 1.9  # pairs count as groups, even if a few have lost a row
_MAX_BALANCED_VARIATION = 0.3  # of the group sizes, as SD over mean: a study's design gives less, a measurement more
_MIN_SUBJECTS = 20  # balanced groups in such numbers are subjects rather than the arms of an experiment
_MAX_NEIGHBOUR_CORRELATION = 0.4  # between the effects of adjacent values; more means a scale, not arbitrary codes
_MAX_CATEGORY_LEVELS = 15  # a column with fewer levels is a category, such as a grade, if the levels are large
_MIN_ROWS_PER_LEVEL = 50  # levels this large recur in new data, whereas small ones may be groups
# Codes spread evenly over their range, while a measurement in whole numbers piles up, as floor areas do.
_MAX_CODE_UNEVENNESS = 0.25  # Kolmogorov-Smirnov distance from uniform; the ids in the tuning tables stay below it
_MIN_MEASUREMENT_CORRELATION = 0.4  # arbitrary codes neither trend with the target nor have smoothly varying counts
_MIN_ZERO_INFLATION = 10  # the rows with a 0, as a multiple of those with a typical value
_MIN_PANEL_FILL = 0.5  # of all pairs of group and time; patients who each have their own visit dates fill far less
_NEIGHBOUR_ROWS = 1_000  # the nearest-neighbour test compares every pair of these rows
_NEIGHBOUR_COLUMNS = 50  # bounds the cost of those comparisons on a wide table
_LABEL_MISMATCH_DISTANCE = 2.0  # the squared distance between two different one-hot vectors
_MIN_NEIGHBOUR_KAPPA = 0.5  # own-group neighbours must be over halfway from the chance rate to all rows

_MIN_TIME_CORRELATION = 0.2  # a smaller autocorrelation rarely moves a score
_MIN_TIMES = 5  # fewer distinct times leave nothing to split by
_MAX_MISSING_TIMES = 0.1  # a time split drops rows without a time
_MIN_EVEN_STEPS = 0.7  # the share of steps that equal the usual one, which leaves room for weekends
_STEP_TOLERANCE = 0.1  # relative; it lets months of 28 to 31 days count as equal steps
_MAX_YEAR_SIZE_VARIATION = 0.1  # SD over mean of the rows in each year; a series has about equally many in each
_MAX_ROWS_PER_TIME = 1.1  # on average; a time index has one row at each value, but for a few repeats
_YEARS = (1600, 2100)  # a numeric column that stays within this range is taken for years
_WEEKS_IN_YEAR = 53  # a `week` or `month` with no more values than this may be a season and not a point in time
_MONTHS_IN_YEAR = 12
_TIME_NAME = re.compile(r"(?i:year|yr|date|time|timestamp|period|t)|年份?|日期")
_MONTH_NAME = re.compile(r"(?i:month|mnth|mon|month[ _.]?(?:name|number|of[ _.]?year))|月份?")
_CYCLE_NAME = re.compile(r"(?i:quarter|month|week|day)")


@dataclass(frozen=True)
class Dependence:
    """A column whose equal or adjacent values have correlated residuals."""

    strategy: Literal["group", "time"]  # the split that accounts for it
    column: str
    correlation: float = field(repr=False)  # within a group, or between neighbours in time
    n_values: int  # the number of groups, or of distinct times
    is_balanced: bool = False  # whether the groups have about equal sizes, as in a designed study
    panel_time: str | None = None  # for groups that form a panel: the date or year at which they all recur


def is_low_cardinality(dependence: Dependence, n_rows: int) -> bool:
    """Whether the column has a few large groups, so that new rows are unlikely to bring a new one."""
    return dependence.strategy == "group" and dependence.n_values < min(
        _MAX_CATEGORY_LEVELS, n_rows / _MIN_ROWS_PER_LEVEL
    )


def find_dependence(prepared: Prepared, split: Split, leaks: Collection[str]) -> list[Dependence]:
    """Return the strongest group column and the strongest time column that `split` does not account for, if any.

    The features in `leaks` would predict the target so well that no residuals remain, so the quick model omits them.
    """
    assert prepared.target is not None
    table = prepared.table.without({prepared.target.name, split.column})
    # A leaking column of labels stays in the table, where it can still be found as a group column.
    table = table.without([name for name in leaks if not prepared.table[name].has_levels])
    if prepared.copy_groups is not None:
        # Keep one row of each set of duplicates, since the split already keeps those together.
        table = table.take(np.sort(np.unique(prepared.copy_groups, return_index=True)[1]))
    if len(table) < _MIN_ROWS:
        return []
    # A trend in a row's date must stay in the residuals. One in a year of construction is an ordinary effect.
    usable = table.without(leaks).columns
    features = [name for name in prepared.roles.features if name in usable and not _is_row_date(name, table)]
    residuals = _Residuals(table, features, is_classification=prepared.target.classes is not None)
    time_names = time_columns(residuals.sample)
    dependences: list[Dependence | None] = []
    if not split.group_column:
        group_names = [
            name for name in table.columns if name not in time_names or not _is_calendar(residuals.sample[name])
        ]
        group_names = [name for name in group_names if not _is_month_of_year(name, residuals.sample)]
        candidates = _group_dependence(table, group_names, residuals)
        if best_group := max(candidates, key=lambda candidate: _groups_rank(candidate, table), default=None):
            dates = (
                [split.time_column] if split.time_column else [name for name in time_names if _is_calendar(table[name])]
            )
            panel_time = next((name for name in dates if _is_panel(prepared.table, best_group.column, name)), None)
            dependences.append(replace(best_group, panel_time=panel_time))
    if not split.time_column:
        time_indexes = [name for name in time_names if name in features and _is_time_index(table[name])]
        candidates = _time_dependence(time_names, time_indexes, residuals)
        dependences.append(max(candidates, key=lambda candidate: candidate.correlation, default=None))
    return [dependence for dependence in dependences if dependence]


class _Residuals:
    """Computes the quick model's leave-one-out residuals, for any rows of one table.

    `sample` is the table, cut to `_MAX_ROWS` random rows. Its residuals are cached, since most checks use them.
    """

    def __init__(self, table: Table, features: list[str], is_classification: bool) -> None:
        self.features = features
        self._is_classification = is_classification
        self._of_sample: Array | None = None
        self.sample = table
        if len(table) > _MAX_ROWS:
            self.sample = table.take(np.sort(np.random.default_rng(0).choice(len(table), _MAX_ROWS, replace=False)))

    def of(self, rows: Table) -> Array:
        """Return the residuals of a model that is fitted on `rows` with all features."""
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


def _groups_rank(dependence: Dependence, table: Table) -> tuple[bool, bool, float, bool]:
    """Return the sort key by which the best group column is the largest.

    An entity's name counts first, then having many balanced groups, then the correlation, and then holding labels.
    """
    is_like_subjects = (
        dependence.is_balanced
        and dependence.correlation > _MIN_GROUP_CORRELATION
        and dependence.n_values > _MIN_SUBJECTS
    )
    return (
        names_an_entity(dependence.column),
        is_like_subjects,
        round(dependence.correlation, _CORRELATION_DECIMALS),
        table[dependence.column].has_levels,
    )


def _group_dependence(table: Table, names: list[str], residuals: _Residuals) -> Iterator[Dependence]:
    """Yield the columns among `names` whose groups have a significant intraclass correlation."""
    for name in names:
        column = residuals.sample[name]
        if not (column.holds_labels or is_whole(column)):  # only categories, text and whole numbers can name groups
            continue
        rows = residuals.sample
        if rows is not table and _n_values(column) > _MAX_SAMPLED_GROUPS_PER_ROW * len(rows):
            rows = _whole_groups(table, name)
        is_known = ~rows[name].missing()
        n_values = _n_values(rows[name])
        # Most rows have a value, and share it with another row.
        if n_values >= MIN_GROUPS and is_known.sum() >= max(
            _MIN_ROWS_PER_GROUP * n_values, _MIN_GROUPED_SHARE * len(rows)
        ):
            column = rows[name].take(is_known)
            sizes = np.unique(rows[name].present(), return_counts=True)[1]
            is_balanced = bool(sizes.std() < _MAX_BALANCED_VARIATION * sizes.mean())
            if not (is_balanced or names_an_entity(name)) and is_measurement(column, rows.y[is_known]):
                continue
            correlation = _intraclass_correlation(column, residuals.of(rows)[is_known])
            if is_balanced and (group_level := _constant_within(rows, name, residuals.features)):
                # Features that are constant within groups could absorb the group effect, so they are left out.
                correlation = _intraclass_correlation(column, residuals.without(rows, group_level)[is_known])
            if correlation > (_MIN_BALANCED_CORRELATION if is_balanced else _MIN_GROUP_CORRELATION):
                yield Dependence("group", name, correlation, n_values=_n_values(table[name]), is_balanced=is_balanced)


def is_measurement(column: Column, y: Array) -> bool:
    """Whether whole numbers are a quantity, such as an area, whose repeated values are coincidences and not groups.

    Its values pile up in part of their range, and either their counts vary smoothly or they trend with the target.
    A column also counts if 0 is by far its commonest value, as it is in a waiting time.
    """
    if column.has_levels:
        return False
    values, counts = np.unique(column.values, return_counts=True)
    if values[0] == 0 and counts[0] > _MIN_ZERO_INFLATION * np.median(counts) and counts[0] == counts.max():
        return True
    shares_below = (np.cumsum(counts) - counts / 2) / counts.sum()
    distance_from_uniform = abs(shares_below - (values - values[0]) / np.ptp(values)).max()
    if distance_from_uniform <= _MAX_CODE_UNEVENNESS:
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
    min_values = _MIN_VALUES_PER_GROUP * len(first_rows)
    return [other for other in constant if other != name and _n_values(rows[other]) > min_values]


def _n_values(column: Column) -> int:
    return len(np.unique(column.present()))


def _whole_groups(table: Table, name: str) -> Table:
    """Sample whole groups, since a sample of rows would leave small groups with one row each."""
    codes = np.unique(table[name].values, return_inverse=True)[1]
    is_drawn = np.random.default_rng(0).random(codes.max() + 1) < _MAX_ROWS / len(table)
    return table.take(np.flatnonzero(is_drawn[codes])[:_MAX_WHOLE_GROUP_ROWS])


def _intraclass_correlation(column: Column, residuals: Array) -> float:
    """Return the residuals' ICC(1) from a one-way ANOVA, or 0 if chance or a curve in the values explains it."""
    values, groups, sizes = np.unique(column.values, return_inverse=True, return_counts=True)
    n_rows, n_groups = len(groups), len(values)
    means = np.column_stack([np.bincount(groups, residual_column) for residual_column in residuals.T]) / sizes[:, None]
    within_mean_square = float(((residuals - means[groups]) ** 2).sum()) / (n_rows - n_groups)
    # A group's effect is its mean's distance from a curve: a constant for labels, and a spline in a numeric value.
    curve = np.ones((n_groups, 1))
    if not column.has_levels:
        curve = np.column_stack([curve, spline_terms(column.with_values(values))])
    weights = np.sqrt(sizes)[:, None]
    effects = weights * (means - curve @ np.linalg.lstsq(weights * curve, weights * means)[0])
    df = n_groups - curve.shape[1]
    f_statistic = float((effects**2).sum()) / df / max(within_mean_square, _MIN_DIVISOR)
    if scipy.special.fdtrc(df, n_rows - n_groups, f_statistic) > _SIGNIFICANCE:
        return 0
    if not column.has_levels and _autocorrelation(effects) > _MAX_NEIGHBOUR_CORRELATION:
        return 0  # neighbouring values are alike, as hours of the day are and subjects' numbers are not
    return (f_statistic - 1) / (f_statistic - 1 + n_rows / n_groups)


def _autocorrelation(residuals: Array) -> float:
    """Return the lag-1 autocorrelation down the rows, pooled over the columns."""
    centred = residuals - residuals.mean(axis=0)
    return float((centred[1:] * centred[:-1]).sum() / max((centred**2).sum(), _MIN_DIVISOR))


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
    return _MONTH_NAME.fullmatch(name) is not None and _n_values(rows[name]) <= _MONTHS_IN_YEAR


def time_columns(rows: Table) -> list[str]:
    """Return the columns that could order the rows in time: dates, years, and numbers with a name such as `period`.

    A `week` or a `month` counts only if it has more distinct values than one year could give it.
    """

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
    has_even_steps = np.isclose(steps, np.median(steps), rtol=_STEP_TOLERANCE, atol=0).mean() > _MIN_EVEN_STEPS
    if _is_calendar(column):
        has_even_sizes = sizes.std() < _MAX_YEAR_SIZE_VARIATION * sizes.mean()
    else:
        has_even_sizes = sizes.mean() < _MAX_ROWS_PER_TIME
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
        known_rows = shuffled[~rows[name].missing()[shuffled]]
        in_order = known_rows[np.argsort(rows[name].values[known_rows], kind="stable")]
        correlation = _autocorrelation(unexplained[in_order])
        if _is_calendar(rows[name]):
            correlation = max([correlation, *_within_series(rows.take(in_order), name, unexplained[in_order])])
        # The autocorrelation of n independent values has a standard error of about 1/√n.
        critical_value = scipy.special.ndtri(1 - _SIGNIFICANCE) / len(known_rows) ** 0.5
        if correlation > max(_MIN_TIME_CORRELATION, critical_value):
            yield Dependence("time", name, correlation, n_values=_n_values(rows[name]))


def _within_series(rows_by_time: Table, name: str, residuals: Array) -> Iterator[float]:
    """Yield the autocorrelation within a panel's series, for each key, after removing each series' mean.

    A key is one column, such as a country, or all categories together, whose values each have one row at a time.
    """
    times = np.unique(rows_by_time[name].values, return_inverse=True)[1]
    for series in find_series(rows_by_time, times):
        series_means = (
            np.column_stack([np.bincount(series, residual_column) for residual_column in residuals.T])
            / np.bincount(series)[:, None]
        )
        yield _autocorrelation((residuals - series_means[series])[np.argsort(series, kind="stable")])


def features_reveal_group(features: Table, groups: Column) -> bool:
    """Whether the features reveal a row's group: most rows' nearest neighbour is in their own group, beyond chance."""
    rows = np.argsort(groups.values, kind="stable")[:_NEIGHBOUR_ROWS]
    rows = np.random.default_rng(0).permutation(rows)
    columns = list(features.take(rows).columns.values())[:_NEIGHBOUR_COLUMNS]
    numbers = [column.values for column in columns if not column.has_levels]
    points = standardised(np.array(numbers, dtype=float).reshape(-1, len(rows)).T)
    # Squared Euclidean distances, less a term that is constant in each row and so cannot change the nearest neighbour.
    distances = (points**2).sum(axis=1) - 2 * points @ points.T
    for column in columns:
        if column.has_levels:
            distances += _LABEL_MISMATCH_DISTANCE * (column.values[:, None] != column.values)
    np.fill_diagonal(distances, np.inf)
    row_groups = groups.values[rows]
    by_chance = (row_groups[:, None] == row_groups).mean()
    same_group_share = (row_groups[distances.argmin(axis=1)] == row_groups).mean()
    return bool(same_group_share > _MIN_NEIGHBOUR_KAPPA + (1 - _MIN_NEIGHBOUR_KAPPA) * by_chance)
