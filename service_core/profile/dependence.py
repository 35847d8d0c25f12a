"""Columns by which rows depend on each other: repeated subjects, and time. Both are judged by values, not names."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import scipy

from service_core.formats.values.infer_dates import is_birth
from service_core.labels import is_whole, names_an_entity
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.profile.residuals import FEWEST_GROUPS, held_out_residuals, signals, smooth_terms
from service_core.profile.series import find_series
from service_core.steps.statistics import standardised
from service_core.table import Array, Column, Table

_FEWEST_ROWS = 30
_MOST_ROWS = 10_000
_LEAST_GROUP_CORRELATION = 0.1
_LEAST_TIME_CORRELATION = 0.2
_EVEN_STEPS = 0.7  # the share of them, which leaves room for weekends
_SIGNIFICANCE = 1e-3
_FEW_LEVELS = 15
_ROWS_OF_A_CATEGORY = 50
_RECOGNISED_ROWS = 1_000
_TIME_NAME = re.compile(r"(?i:year|yr|date|time|timestamp|period|t)|年份?|日期")
_MONTH_NAME = re.compile(r"(?i:month|mnth|mon|month[ _.]?(?:name|number|of[ _.]?year))|月份?")
_CYCLE_NAME = re.compile(r"(?i:quarter|month|week|day)")


@dataclass(frozen=True)
class Dependence:
    """A column along which the residuals are alike."""

    strategy: Literal["group", "time"]  # the split that would honour it
    column: str
    correlation: float = field(repr=False)  # within a group, or between neighbours in time
    n_values: int
    is_balanced: bool = False  # whether its values have about equally many rows, as in a study and unlike a measure


def is_low_cardinality(found: Dependence, n_rows: int) -> bool:
    """Whether it has a few large groups, of which no new one is likely to come."""
    return found.strategy == "group" and found.n_values < min(_FEW_LEVELS, n_rows / _ROWS_OF_A_CATEGORY)


def find_dependence(prepared: Prepared, split: Split, leaks: Collection[str]) -> list[Dependence]:
    """At most one of each kind, other than the split's own. `leaks` would explain everything, so they are left out."""
    assert prepared.target is not None
    table = prepared.table.without({prepared.target.name, split.column})
    table = table.without([name for name in leaks if not prepared.table[name].has_levels])
    if prepared.copies is not None:
        table = table.take(np.sort(np.unique(prepared.copies, return_index=True)[1]))
    if len(table) < _FEWEST_ROWS:
        return []
    # A trend in a date is what is sought. A trend in a year of building is an ordinary effect, and is explained.
    usable = table.without(leaks).columns
    features = [name for name in prepared.roles.features if name in usable and not _dates_rows(name, table)]
    residuals = _Residuals(table, features, prepared.target.classes is not None)
    times = _time_columns(residuals.sample)
    found = []
    if not split.group_column:
        others = [name for name in table.columns if name not in times or not _is_calendar(residuals.sample[name])]
        others = [name for name in others if not _is_month_of_year(name, residuals.sample)]
        found.append(max(_groups(table, others, residuals), key=lambda each: _groups_rank(each, table), default=None))
    if not split.time_column:
        clocks = [name for name in times if name in features and _counts_out_a_series(table[name])]
        found.append(max(_times(times, clocks, residuals), key=lambda each: each.correlation, default=None))
    return [each for each in found if each]


class _Residuals:
    """Of a sample of the rows, computed only if some column needs them."""

    def __init__(self, table: Table, features: list[str], is_classes: bool) -> None:
        self.features = features
        self._is_classes = is_classes
        self._of_sample: Array | None = None
        self.sample = table
        if len(table) > _MOST_ROWS:
            self.sample = table.take(np.sort(np.random.default_rng(0).choice(len(table), _MOST_ROWS, replace=False)))

    def of(self, rows: Table) -> Array:
        if rows is self.sample and self._of_sample is not None:
            return self._of_sample
        residuals = self.without(rows, ())
        if rows is self.sample:
            self._of_sample = residuals
        return residuals

    def without(self, rows: Table, names: Collection[str]) -> Array:
        return held_out_residuals(rows.only(self.features).without(names), signals(rows.y, self._is_classes))


def _groups_rank(found: Dependence, table: Table) -> tuple[bool, bool, float, bool]:
    """Of columns that mark the same groups, a name says more than a number does."""
    is_like_subjects = found.is_balanced and found.correlation > _LEAST_GROUP_CORRELATION and found.n_values > 20
    return names_an_entity(found.column), is_like_subjects, round(found.correlation, 2), table[found.column].has_levels


def _groups(table: Table, names: list[str], residuals: _Residuals) -> Iterator[Dependence]:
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
        if n_values >= FEWEST_GROUPS and known.sum() >= max(1.9 * n_values, len(rows) / 2):
            column = rows[name].take(known)
            sizes = np.unique(rows[name].present(), return_counts=True)[1]
            is_balanced = bool(sizes.std() < 0.3 * sizes.mean())
            correlation = _within_groups(column, residuals.of(rows)[known])
            if is_balanced and (fingerprints := _constant_within(rows, name, residuals.features)):
                # Between them, a few columns that describe whole groups can stand in for any group effect.
                correlation = _within_groups(column, residuals.without(rows, fingerprints)[known])
            if correlation > _LEAST_GROUP_CORRELATION / (2 if is_balanced else 1):
                yield Dependence("group", name, correlation, _n_values(table[name]), is_balanced)


def _constant_within(rows: Table, name: str, features: list[str]) -> list[str]:
    """The other features that have one value for each of this column's, and many values in all."""
    _, first_rows, groups = np.unique(rows[name].values, return_index=True, return_inverse=True)
    constant = [other for other in features if (rows[other].values == rows[other].values[first_rows[groups]]).all()]
    return [other for other in constant if other != name and _n_values(rows[other]) > len(first_rows) / 2]


def _n_values(column: Column) -> int:
    return len(np.unique(column.present()))


def _whole_groups(table: Table, name: str) -> Table:
    """A sample in which small groups keep their rows."""
    codes = np.unique(table[name].values, return_inverse=True)[1]
    is_drawn = np.random.default_rng(0).random(codes.max() + 1) < _MOST_ROWS / len(table)
    return table.take(np.flatnonzero(is_drawn[codes])[: 2 * _MOST_ROWS])


def _within_groups(column: Column, residuals: Array) -> float:
    """The residuals' intraclass correlation, or 0 if chance or a curve in the column's values explains it."""
    values, groups, sizes = np.unique(column.values, return_inverse=True, return_counts=True)
    n_rows, n_groups = len(groups), len(values)
    means = np.column_stack([np.bincount(groups, each) for each in residuals.T]) / sizes[:, None]
    within = float(((residuals - means[groups]) ** 2).sum()) / (n_rows - n_groups)
    curve = np.ones((n_groups, 1))
    if not column.has_levels:
        curve = np.column_stack([curve, smooth_terms(column.with_values(values))])
    weights = np.sqrt(sizes)[:, None]
    effects = weights * (means - curve @ np.linalg.lstsq(weights * curve, weights * means)[0])
    freedom = n_groups - curve.shape[1]
    ratio = float((effects**2).sum()) / freedom / max(within, 1e-12)
    if scipy.special.fdtrc(freedom, n_rows - n_groups, ratio) > _SIGNIFICANCE:
        return 0
    if not column.has_levels and _lag_correlation(effects) > 0.4:
        return 0  # neighbouring values are alike, as hours of the day are and subjects' numbers are not
    return (ratio - 1) / (ratio - 1 + n_rows / n_groups)


def _lag_correlation(residuals: Array) -> float:
    centred = residuals - residuals.mean(axis=0)
    return float((centred[1:] * centred[:-1]).sum() / max((centred**2).sum(), 1e-12))


def _dates_rows(name: str, table: Table) -> bool:
    return table[name].kind == "datetime" and not is_birth(name)


def _is_calendar(column: Column) -> bool:
    """Dates, or numbers that could all be years."""
    if column.kind != "number":
        return column.kind == "datetime"
    values = column.present()
    return bool(len(values) and values.min() >= 1600 and values.max() <= 2100)


def _is_month_of_year(name: str, rows: Table) -> bool:
    """Rows of one month are alike, but no new month will come."""
    return _MONTH_NAME.fullmatch(name) is not None and _n_values(rows[name]) <= 12


def _time_columns(rows: Table) -> list[str]:
    """Dates, years, and numbers under a name of time. A `month` counts time only if it goes on past the calendar's."""

    def is_time(name: str) -> bool:
        goes_on = _CYCLE_NAME.fullmatch(name) and _n_values(rows[name]) > 53
        return bool(goes_on or _TIME_NAME.fullmatch(name) or _is_calendar(rows[name]))

    candidates = filter(is_time, rows.names_of("datetime", "number"))
    return [name for name in candidates if _n_values(rows[name]) >= 5 and rows[name].missing().mean() < 0.1]


def _counts_out_a_series(column: Column) -> bool:
    """Whether the rows were taken at even steps: one at each, or equally many in each year.

    Such a number dates its rows, as a date does. Years of building and durations fall unevenly.
    """
    times, sizes = np.unique(column.present(), return_counts=True)
    steps = np.diff(times)
    has_even_steps = np.isclose(steps, np.median(steps), rtol=0.1, atol=0).mean() > _EVEN_STEPS
    has_even_sizes = sizes.std() < 0.1 * sizes.mean() if _is_calendar(column) else sizes.mean() < 1.1
    return bool(has_even_steps and has_even_sizes)


def _times(names: list[str], clocks: list[str], residuals: _Residuals) -> Iterator[Dependence]:
    """`clocks` are the features whose trend is left unexplained."""
    if not names:
        return
    rows = residuals.sample
    unexplained = residuals.without(rows, clocks) if clocks else residuals.of(rows)
    # The order of the rows within one time must not count.
    shuffled = np.random.default_rng(0).permutation(len(rows))
    for name in names:
        known = shuffled[~rows[name].missing()[shuffled]]
        in_order = known[np.argsort(rows[name].values[known], kind="stable")]
        correlation = _lag_correlation(unexplained[in_order])
        if _is_calendar(rows[name]):
            correlation = max([correlation, *_within_series(rows.take(in_order), name, unexplained[in_order])])
        if correlation > max(_LEAST_TIME_CORRELATION, scipy.special.ndtri(1 - _SIGNIFICANCE) / len(known) ** 0.5):
            yield Dependence("time", name, correlation, _n_values(rows[name]))


def _within_series(in_order: Table, name: str, residuals: Array) -> Iterator[float]:
    """In a panel, a row follows the one before it in its own series. That series' level is a matter of groups."""
    times = np.unique(in_order[name].values, return_inverse=True)[1]
    for series in find_series(in_order, times):
        levels = np.column_stack([np.bincount(series, each) for each in residuals.T]) / np.bincount(series)[:, None]
        yield _lag_correlation((residuals - levels[series])[np.argsort(series, kind="stable")])


def is_recognisable(features: Table, groups: Column) -> bool:
    """Whether most rows' nearest neighbour, by the other features, is of their own group."""
    rows = np.argsort(groups.values, kind="stable")[:_RECOGNISED_ROWS]
    rows = np.random.default_rng(0).permutation(rows)
    columns = list(features.take(rows).columns.values())[:50]
    numbers = [column.values for column in columns if not column.has_levels]
    points = standardised(np.array(numbers, dtype=float).reshape(-1, len(rows)).T)
    distances = (points**2).sum(axis=1) - 2 * points @ points.T
    for column in columns:
        if column.has_levels:
            distances += 2.0 * (column.values[:, None] != column.values)
    np.fill_diagonal(distances, np.inf)
    own = groups.values[rows]
    by_chance = (own[:, None] == own).mean()
    return bool((own[distances.argmin(axis=1)] == own).mean() > 0.5 + by_chance / 2)
