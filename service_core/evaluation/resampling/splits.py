"""Splitting rows into a test part, folds and bootstrap samples. Rows are given as arrays of positions.

A `Layout` says which rows must stay together, and in what order. A unit is what a split treats as one independent
observation: a row, a group of rows, or a stretch of time. The splitting itself is mostly done by scikit-learn.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from service_core.pipeline.evaluation_spec import Split
from service_core.problems import Problem
from service_core.table import Array

# StratifiedGroupKFold places groups one at a time, in Python. With this many, chance balances the classes anyway.
_MAX_STRATIFIED_GROUPS = 2_000


@dataclass(frozen=True)
class Layout:
    """The structure that a split must respect: each row's stratum, group or time."""

    n_rows: int
    strata: Array | None = None
    groups: Array | None = None  # codes from 0
    times: Array | None = None  # ranks from 0; equal times share one
    groups_are_copies: bool = False  # if so, each group is one row's duplicates, and is split as that row would be
    gap: int = 0  # the number of distinct times that are left out before each validation part

    def take(self, rows: Array) -> "Layout":
        """Return the layout of some of the rows, with strata, groups and times renumbered from 0."""

        def ranks(values: Array | None) -> Array | None:
            return None if values is None else np.unique(values[rows], return_inverse=True)[1]

        return replace(
            self, n_rows=len(rows), strata=ranks(self.strata), groups=ranks(self.groups), times=ranks(self.times)
        )

    def as_codes(self) -> "Layout":
        """Return the layout with raw group labels and times replaced by codes from 0."""
        return self.take(np.arange(self.n_rows))

    def without_copies(self) -> "Layout":
        """Return a layout with one row for each group of duplicates."""
        assert self.groups is not None
        _, first = np.unique(self.groups, return_index=True)
        return Layout(len(first), strata=None if self.strata is None else self.strata[first])

    def with_copies(self, groups: Array) -> Array:
        """Return the positions of all rows in these groups of duplicates. This undoes `without_copies`."""
        assert self.groups is not None
        return np.flatnonzero(np.isin(self.groups, groups))

    def units(self) -> Array:
        """Return each row's independent unit: its block of consecutive times, its group, or the row itself."""
        if self.times is not None:
            # Neighbouring times are correlated. The cube root of their number is a common choice of block length.
            n_times = int(self.times.max()) + 1
            block_length = max(1, round(n_times ** (1 / 3)))
            return self.times // block_length
        return np.arange(self.n_rows) if self.groups is None else self.groups


@dataclass(frozen=True)
class Folds:
    """Cross-validation folds. Only the validation rows are stored, since the training rows follow from them."""

    layout: Layout
    validation: Sequence[Array]  # for each fold, repeat after repeat
    repeats: int = 1

    def __len__(self) -> int:
        return len(self.validation)

    def train(self, fold: int) -> Array:
        """Return a fold's training rows: all other rows or, under a time split, the earlier ones."""
        times = self.layout.times
        if times is not None:
            return np.flatnonzero(times < times[self.validation[fold]].min() - self.layout.gap)
        return complement(self.validation[fold], self.layout.n_rows)

    @cached_property
    def mean_training_rows(self) -> float:
        if self.layout.times is not None:
            return float(np.mean([len(self.train(fold)) for fold in range(len(self))]))
        return self.layout.n_rows - sum(map(len, self.validation)) / len(self)

    @property
    def validation_ratio(self) -> float:
        """A fold's validation rows over its training rows, on average."""
        return sum(map(len, self.validation)) / len(self) / self.mean_training_rows

    @cached_property
    def repeat_numbers(self) -> Array:
        """The repeat that each fold belongs to."""
        return np.arange(len(self)) * self.repeats // len(self)

    def others_in_repeat(self, fold: int) -> list[int]:
        """Return the other folds of this fold's repeat, which are those that share no validation row with it."""
        in_repeat = np.flatnonzero(self.repeat_numbers == self.repeat_numbers[fold]).tolist()
        return [other for other in in_repeat if other != fold]


def complement(rows: Array, n_rows: int) -> Array:
    """Return the positions below `n_rows` that are not among `rows`."""
    keep = np.ones(n_rows, dtype=bool)
    keep[rows] = False
    return np.flatnonzero(keep)


def quantile_bins(y: Array, folds: int) -> Array:
    """Bin a numeric target for stratification, into at most ten bins that each have two rows for every fold."""
    n_bins = min(10, max(2, len(y) // (2 * folds)))
    edges = np.quantile(y, np.linspace(0, 1, n_bins + 1)[1:-1])
    return np.searchsorted(edges, y)


def held_out_rows(layout: Layout, split: Split, seed: int) -> Array:
    """Return the rows of the test part, in file order: the latest times, whole groups, or else single rows."""
    from sklearn import model_selection

    rows = np.arange(layout.n_rows)
    if not split.test_size:
        return rows[:0]
    if layout.groups_are_copies:
        return layout.with_copies(held_out_rows(layout.without_copies(), split, seed))
    if layout.times is not None:
        units = layout.times
    elif layout.groups is not None:
        units = layout.groups
    else:
        units = rows
    n_units = int(units.max()) + 1
    n_test = int(np.ceil(split.test_size * n_units))
    if n_test >= n_units:
        detail = f"A `test_size` of {split.test_size:g} leaves none of the {n_units} {_unit_noun(layout)} for training."
        raise Problem("too_few_rows", detail, pointer="/spec/split/test_size")
    if layout.times is not None:
        first_test_time = np.sort(units)[layout.n_rows - int(np.ceil(split.test_size * layout.n_rows))]
        return np.flatnonzero(units >= max(first_test_time, 1))  # the earliest time always stays in training
    eligible_units = np.arange(n_units)
    strata = None
    if layout.groups is None and layout.strata is not None and split.shuffle:
        # A class with one row cannot be on both sides, so it stays in training.
        splittable = np.flatnonzero(np.bincount(layout.strata)[layout.strata] > 1)
        # Stratifying needs room for one row of each stratum on both sides.
        if 0 < len(np.unique(layout.strata[splittable])) <= min(n_test, len(splittable) - n_test):
            eligible_units = splittable
            strata = layout.strata[splittable]
    _, test_units = model_selection.train_test_split(
        eligible_units, test_size=n_test, random_state=seed, shuffle=split.shuffle, stratify=strata
    )
    return np.flatnonzero(np.isin(units, test_units))


def _unit_noun(layout: Layout) -> str:
    """Return the word, for messages, for the things that this layout splits."""
    if layout.times is not None:
        return "distinct times"
    return "rows" if layout.groups is None else "groups"


def max_folds(layout: Layout) -> int:
    """Return the most folds that the layout allows. Under a time split, the first time and the gap are never scored."""
    if layout.times is not None:
        return int(layout.times.max()) - layout.gap
    return layout.n_rows if layout.groups is None else int(layout.groups.max()) + 1


def leave_one_out(layout: Layout) -> Folds:
    """Return one fold for each row, or for each group of duplicates."""
    if layout.groups is None:
        return Folds(layout, list(np.arange(layout.n_rows)[:, None]))
    order = np.argsort(layout.groups, kind="stable")
    return Folds(layout, np.split(order, np.cumsum(np.bincount(layout.groups))[:-1]))


def k_folds(layout: Layout, n_folds: int, seed: int, *, repeats: int = 1, shuffle: bool = True) -> Folds:
    """Return the folds of the scikit-learn splitter that suits the layout, for `random_state=seed`."""
    from sklearn import model_selection

    if not 2 <= n_folds <= max_folds(layout):
        n_unscored_times = 0 if layout.times is None else 1 + layout.gap
        n_units = max_folds(layout) + n_unscored_times
        requested = f"{max(n_folds, 2):,} `folds`" + (f" and a `gap` of {layout.gap:,}" if layout.gap else "")
        detail = f"Training has {n_units:,} {_unit_noun(layout)}, too few for {requested}. Ask for fewer."
        raise Problem("too_few_rows", detail, pointer="/spec/split/folds")
    if layout.groups_are_copies:
        distinct_row_folds = k_folds(layout.without_copies(), n_folds, seed, repeats=repeats, shuffle=shuffle)
        return Folds(layout, [layout.with_copies(groups) for groups in distinct_row_folds.validation], repeats)
    if layout.times is not None:
        return Folds(layout, _time_folds(layout.times, n_folds, layout.gap))
    is_stratified = layout.strata is not None and np.bincount(layout.strata).max() >= n_folds
    splitter_class: Any = model_selection.StratifiedKFold if is_stratified else model_selection.KFold
    if layout.groups is not None:
        is_stratified = is_stratified and 2 * n_folds <= max_folds(layout) <= _MAX_STRATIFIED_GROUPS
        splitter_class = model_selection.StratifiedGroupKFold if is_stratified else model_selection.GroupKFold
    # One generator for all repeats, which is how RepeatedKFold draws them.
    generator = np.random.RandomState(seed) if shuffle else None
    rows = np.arange(layout.n_rows)
    validation = []
    for _ in range(repeats):
        splitter = splitter_class(n_folds, shuffle=shuffle, random_state=generator)
        # scikit-learn warns about rare classes, which the job's own warnings already name.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            validation += [fold for _, fold in splitter.split(rows, layout.strata, layout.groups) if len(fold)]
    return Folds(layout, validation, repeats)


def _time_folds(times: Array, n_folds: int, gap: int) -> list[Array]:
    """Return the validation rows of a time split. It splits the distinct times, so equal times stay together."""
    from sklearn import model_selection

    n_times = int(times.max()) + 1
    times_per_fold = n_times // (n_folds + 1)
    if n_folds * times_per_fold + gap >= n_times:  # the first fold would have no time to train on
        times_per_fold = (n_times - gap) // (n_folds + 1)
    periods = model_selection.TimeSeriesSplit(n_folds, test_size=times_per_fold, gap=gap).split(np.arange(n_times))
    return [np.flatnonzero(np.isin(times, period)) for _, period in periods]


def bootstrap(units: Array, share: float, generator: np.random.Generator) -> tuple[Array, Array]:
    """Draw a share of the units with replacement. Return the rows that were drawn, and the out-of-bag rows."""
    n_units = int(units.max()) + 1
    drawn_units = generator.integers(n_units, size=max(1, round(share * n_units)))
    copies = np.bincount(drawn_units, minlength=n_units)[units]  # how often each row was drawn
    return np.repeat(np.arange(len(units)), copies), np.flatnonzero(copies == 0)


def block_bootstrap(times: Array, length: int, generator: np.random.Generator) -> Array:
    """Return the rows of a circular block bootstrap sample (Politis and Romano), with blocks of `length` times."""
    n_times = int(times.max()) + 1
    length = max(1, min(length, n_times // 4))  # so that a sample has at least four blocks
    starts = generator.integers(n_times, size=math.ceil(n_times / length))
    drawn_times = (starts[:, None] + np.arange(length)).ravel()[:n_times] % n_times
    return np.repeat(np.arange(len(times)), np.bincount(drawn_times, minlength=n_times)[times])


def shuffled_units(units: Array, generator: np.random.Generator) -> Array:
    """Return each row's unit, renumbered from 0 in a random order."""
    distinct, codes = np.unique(units, return_inverse=True)
    return generator.permutation(len(distinct))[codes]
