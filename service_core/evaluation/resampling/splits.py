"""Which rows train and which are held out. A split is two arrays of positions."""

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
_MOST_STRATIFIED_GROUPS = 2_000


@dataclass(frozen=True)
class Layout:
    """What a split must respect, for each row."""

    n_rows: int
    strata: Array | None = None
    groups: Array | None = None  # codes from 0
    times: Array | None = None  # ranks from 0; equal times share one
    groups_are_copies: bool = False  # then a group has one stratum, and is split as a single row is
    gap: int = 0  # the times that are left out before each validation part

    def take(self, rows: Array) -> "Layout":
        def ranks(values: Array | None) -> Array | None:
            return None if values is None else np.unique(values[rows], return_inverse=True)[1]

        return replace(
            self, n_rows=len(rows), strata=ranks(self.strata), groups=ranks(self.groups), times=ranks(self.times)
        )

    def without_copies(self) -> "Layout":
        """One row for each group."""
        assert self.groups is not None
        _, first = np.unique(self.groups, return_index=True)
        return Layout(len(first), None if self.strata is None else self.strata[first])

    def with_copies(self, groups: Array) -> Array:
        assert self.groups is not None
        return np.flatnonzero(np.isin(self.groups, groups))

    def units(self) -> Array:
        """What is resampled as a whole: groups, blocks of neighbouring times, or single rows."""
        if self.times is not None:
            return self.times // max(1, round((int(self.times.max()) + 1) ** (1 / 3)))
        return np.arange(self.n_rows) if self.groups is None else self.groups


@dataclass(frozen=True)
class Folds:
    layout: Layout
    validation: Sequence[Array]
    repeats: int = 1

    def __len__(self) -> int:
        return len(self.validation)

    def train(self, fold: int) -> Array:
        times = self.layout.times
        if times is not None:
            return np.flatnonzero(times < times[self.validation[fold]].min() - self.layout.gap)
        return complement(self.validation[fold], self.layout.n_rows)

    @cached_property
    def mean_training_rows(self) -> float:
        if self.layout.times is not None:
            return float(np.mean([len(self.train(fold)) for fold in range(len(self))]))
        return self.layout.n_rows - sum(map(len, self.validation)) / len(self)


def complement(rows: Array, n_rows: int) -> Array:
    keep = np.ones(n_rows, dtype=bool)
    keep[rows] = False
    return np.flatnonzero(keep)


def quantile_bins(y: Array, folds: int) -> Array:
    edges = np.quantile(y, np.linspace(0, 1, min(10, max(2, len(y) // (2 * folds))) + 1)[1:-1])
    return np.searchsorted(edges, y)


def held_out_rows(layout: Layout, split: Split, seed: int) -> Array:
    """The test part, in file order."""
    from sklearn import model_selection

    rows = np.arange(layout.n_rows)
    if not split.test_size:
        return rows[:0]
    if layout.groups_are_copies:
        return layout.with_copies(held_out_rows(layout.without_copies(), split, seed))
    units = layout.times if layout.times is not None else layout.groups if layout.groups is not None else rows
    n_units = int(units.max()) + 1
    n_test = int(np.ceil(split.test_size * n_units))
    if n_test >= n_units:
        detail = f"A `test_size` of {split.test_size:g} leaves none of the {n_units} {_noun(layout)} for training."
        raise Problem("too_few_rows", detail, pointer="/spec/split/test_size")
    if layout.times is not None:
        first = np.sort(units)[layout.n_rows - int(np.ceil(split.test_size * layout.n_rows))]
        return np.flatnonzero(units >= max(first, 1))
    candidates = np.arange(n_units)
    strata = None
    if layout.groups is None and layout.strata is not None and split.shuffle:
        # A class with one row cannot be on both sides, so it stays in training.
        splittable = np.flatnonzero(np.bincount(layout.strata)[layout.strata] > 1)
        if 0 < len(np.unique(layout.strata[splittable])) <= min(n_test, len(splittable) - n_test):
            candidates = splittable
            strata = layout.strata[splittable]
    _, held = model_selection.train_test_split(
        candidates, test_size=n_test, random_state=seed, shuffle=split.shuffle, stratify=strata
    )
    return np.flatnonzero(np.isin(units, held))


def _noun(layout: Layout) -> str:
    return "distinct times" if layout.times is not None else "rows" if layout.groups is None else "groups"


def most_folds(layout: Layout) -> int:
    if layout.times is not None:
        return int(layout.times.max()) - layout.gap
    return layout.n_rows if layout.groups is None else int(layout.groups.max()) + 1


def leave_one_out(layout: Layout) -> Folds:
    if layout.groups is None:
        return Folds(layout, list(np.arange(layout.n_rows)[:, None]))
    order = np.argsort(layout.groups, kind="stable")
    return Folds(layout, np.split(order, np.cumsum(np.bincount(layout.groups))[:-1]))


def k_folds(layout: Layout, count: int, seed: int, *, repeats: int = 1, shuffle: bool = True) -> Folds:
    from sklearn import model_selection

    if not 2 <= count <= most_folds(layout):
        n_units = most_folds(layout) + (layout.times is not None) + layout.gap
        wanted = f"{max(count, 2):,} `folds`" + (f" and a `gap` of {layout.gap:,}" if layout.gap else "")
        detail = f"Training has {n_units:,} {_noun(layout)}, too few for {wanted}. Ask for fewer."
        raise Problem("too_few_rows", detail, pointer="/spec/split/folds")
    if layout.groups_are_copies:
        single = k_folds(layout.without_copies(), count, seed, repeats=repeats, shuffle=shuffle)
        return Folds(layout, [layout.with_copies(held) for held in single.validation], repeats)
    if layout.times is not None:
        return Folds(layout, _periods(layout.times, count, layout.gap))
    is_stratified = layout.strata is not None and np.bincount(layout.strata).max() >= count
    kind: Any = model_selection.StratifiedKFold if is_stratified else model_selection.KFold
    if layout.groups is not None:
        is_stratified = is_stratified and 2 * count <= most_folds(layout) <= _MOST_STRATIFIED_GROUPS
        kind = model_selection.StratifiedGroupKFold if is_stratified else model_selection.GroupKFold
    # One generator for all repeats, which is how RepeatedKFold draws them.
    generator = np.random.RandomState(seed) if shuffle else None
    rows = np.arange(layout.n_rows)
    validation = []
    for _ in range(repeats):
        splitter = kind(count, shuffle=shuffle, random_state=generator)
        # scikit-learn warns of rare classes, which the findings name.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            validation += [held for _, held in splitter.split(rows, layout.strata, layout.groups) if len(held)]
    return Folds(layout, validation, repeats)


def _periods(times: Array, count: int, gap: int) -> list[Array]:
    """Splitting the distinct times keeps rows of one moment together."""
    from sklearn import model_selection

    n_times = int(times.max()) + 1
    length = n_times // (count + 1)
    if count * length + gap >= n_times:
        length = (n_times - gap) // (count + 1)
    periods = model_selection.TimeSeriesSplit(count, test_size=length, gap=gap).split(np.arange(n_times))
    return [np.flatnonzero(np.isin(times, held)) for _, held in periods]


def bootstrap(units: Array, share: float, generator: np.random.Generator) -> tuple[Array, Array]:
    """A share of the units, drawn with replacement, as positions; and the positions that were not drawn."""
    n_units = int(units.max()) + 1
    copies = np.bincount(generator.integers(n_units, size=max(1, round(share * n_units))), minlength=n_units)[units]
    return np.repeat(np.arange(len(units)), copies), np.flatnonzero(copies == 0)


def block_bootstrap(times: Array, length: int, generator: np.random.Generator) -> Array:
    """Positions from runs of times that start at random, and wrap round from the last time to the first."""
    n_times = int(times.max()) + 1
    length = max(1, min(length, n_times // 4))
    starts = generator.integers(n_times, size=-(-n_times // length))
    drawn = (starts[:, None] + np.arange(length)).ravel()[:n_times] % n_times
    return np.repeat(np.arange(len(times)), np.bincount(drawn, minlength=n_times)[times])


def shuffled_units(units: Array, generator: np.random.Generator) -> Array:
    """Each row's unit, renumbered from 0 in a random order."""
    distinct, codes = np.unique(units, return_inverse=True)
    return generator.permutation(len(distinct))[codes]
