"""A study: the candidates, the parts and the folds of one job. Building it runs every check that needs no fit."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from service_core.documents.notices import Notice
from service_core.evaluation import shortcut
from service_core.evaluation.grid import expand_grid
from service_core.evaluation.splits import (
    Folds,
    Layout,
    complement,
    held_out_rows,
    k_folds,
    leave_one_out,
    most_folds,
    quantile_bins,
)
from service_core.formats.dataset import Dataset
from service_core.pipeline.checks import check_training_size
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import PREPARING_KEYS, Prepared, prepare, resolve
from service_core.pipeline.separate_test import read_test_dataset
from service_core.pipeline.spec import FITTED_STEPS, Spec
from service_core.problems import Problem, quoted
from service_core.table import Array, Table


@dataclass(frozen=True)
class Rows:
    """Prepared rows in their parts, each with all of the file's columns."""

    prepared: Prepared
    train: Table
    test: Table | None = None
    test_notices: list[Notice] = field(default_factory=list)
    is_test_separate: bool = False  # from a test dataset, and so numbered in another file

    @cached_property
    def inputs(self) -> Table:
        return self.prepared.inputs(self.train)


@dataclass(frozen=True)
class Candidate:
    params: dict[str, Any]
    spec: Spec  # resolved
    rows: Rows
    problem: Problem | None = None  # why it cannot run on this data

    @cached_property
    def preprocessing(self) -> tuple[int, str]:
        """Equal for candidates that differ only in the model, which can share a fitted pipeline."""
        return id(self.rows), self.spec.model_dump_json(include=set(FITTED_STEPS))


@dataclass(frozen=True)
class Study:
    spec: Spec  # resolved
    rows: Rows
    candidates: list[Candidate]  # one, unless there is a search
    layout: Layout  # of the training part
    folds: Folds | None

    @property
    def split(self) -> Split:
        assert self.spec.split is not None
        return self.spec.split

    @property
    def y(self) -> Array:
        return self.rows.train.y

    @cached_property
    def n_classes(self) -> int:
        return self.rows.prepared.context(self.spec).n_classes

    @property
    def positive(self) -> int:
        return self.rows.prepared.target.positive if self.rows.prepared.target else 1

    @property
    def rounds(self) -> int:
        return (self.spec.bias_variance.rounds or 0) if self.folds else 0

    @property
    def cv(self) -> Folds:
        assert self.folds is not None
        return self.folds

    def _folds(self, layout: Layout, count: int, repeats: int = 1) -> Folds:
        return k_folds(
            layout, min(count, most_folds(layout)), self.spec.seed, repeats=repeats, shuffle=self.split.shuffle
        )

    @cached_property
    def few_folds(self) -> Folds:
        """For reference models and learning curves: the job's own first repeat, or ten folds if that has more."""
        count = len(self.cv) // self.cv.repeats
        return Folds(self.layout, self.cv.validation[:count]) if count <= 10 else self._folds(self.layout, 10)

    @cached_property
    def outer_folds(self) -> Folds:
        """The folds on which a search is itself scored."""
        return self.few_folds if self.split.strategy == "loo" else self.cv

    def inner_folds(self, outer: int) -> Folds:
        """Folds within one outer fold's training rows, as positions among those."""
        return self._folds(self.layout.take(self.outer_folds.train(outer)), self.split.folds or 5)

    @cached_property
    def half_folds(self) -> Folds:
        """The folds whose training rows are cut in half, to see the variance that a bootstrap hides."""
        if self.layout.times is not None:
            return replace(self.few_folds, validation=list(self.few_folds.validation) * 2)
        return self._folds(self.layout, 10, 2) if self.layout.n_rows <= 20_000 else self._folds(self.layout, 5)

    @cached_property
    def exact(self) -> frozenset[int]:
        """The candidates whose leave-one-out predictions follow from one fit."""
        if not self.folds or self.split.strategy != "loo" or self.layout.groups is not None:
            return frozenset()
        sound = ((n, c) for n, c in enumerate(self.candidates) if not c.problem)
        return frozenset(n for n, candidate in sound if shortcut.is_exact(candidate.spec, candidate.rows.inputs))

    @cached_property
    def reference(self) -> Candidate:
        """Default preprocessing on the same features, so that a poor choice in the spec does not hide the signal."""
        defaults = {step: Spec.model_fields[step].default for step in FITTED_STEPS}
        return Candidate({}, self.spec.model_copy(update=defaults), self.rows)


def build_study(dataset: Dataset, given: Spec, test_dataset: Dataset | None = None) -> Study:
    prepared = prepare(dataset, given)
    spec = resolve(given, prepared, has_test_dataset=test_dataset is not None)
    split = spec.split
    assert split is not None
    layout = _layout(prepared, split)
    held = held_out_rows(layout, split, spec.seed)
    kept = complement(held, layout.n_rows)

    def in_parts(rows: Prepared) -> Rows:
        if test_dataset:
            return Rows(rows, rows.table, *read_test_dataset(test_dataset, rows), is_test_separate=True)
        return Rows(rows, rows.table.take(kept), rows.table.take(held)) if len(held) else Rows(rows, rows.table)

    rows = in_parts(prepared)
    layout = layout.take(kept) if len(held) else layout
    folds = None
    if prepared.target and split.folds:
        if split.strategy == "loo" and most_folds(layout) > 1:
            folds = leave_one_out(layout)
        else:
            folds = k_folds(layout, split.folds, spec.seed, repeats=split.repeats, shuffle=split.shuffle)
    if not given.search:
        _check_size(spec, rows, folds)
        return Study(spec, rows, [Candidate({}, spec, rows)], layout, folds)

    assert spec.model is not None
    candidates = []
    shared = {_preparing_key(given): rows}
    for params, variant in expand_grid(given, spec.model, dataset.table.columns):
        try:
            if (key := _preparing_key(variant)) not in shared:
                shared[key] = in_parts(_same_rows(prepare(dataset, variant), prepared))
            resolved = resolve(variant, shared[key].prepared, has_test_dataset=test_dataset is not None)
            _check_size(resolved, shared[key], folds)
            candidates.append(Candidate(params, resolved, shared[key]))
        except Problem as problem:
            candidates.append(Candidate(params, spec, rows, problem))
    if all(candidate.problem for candidate in candidates):
        detail = f"No candidate can run. The first, {candidates[0].params}: {candidates[0].problem}"
        raise Problem("invalid_spec", detail, pointer="/spec/search/grid")
    return Study(spec, rows, candidates, layout, folds)


def _preparing_key(spec: Spec) -> str:
    return spec.model_dump_json(include=PREPARING_KEYS) + repr([rule.by for rule in spec.rules("impute") if rule.by])


def _same_rows(variant: Prepared, base: Prepared) -> Prepared:
    pairs = ((variant.table.index, base.table.index), (variant.table.y, base.table.y), (variant.copies, base.copies))
    if not all(np.array_equal(np.asarray(a), np.asarray(b)) for a, b in pairs):
        detail = "This candidate changes which rows survive, or their target, so it cannot share the others' folds."
        raise Problem("invalid_spec", detail, pointer="/spec/search/grid")
    return variant


def _check_size(spec: Spec, rows: Rows, folds: Folds | None) -> None:
    check_training_size(spec, rows.inputs)
    fewest = len(folds.train(0)) if folds else len(rows.train)
    if spec.model and spec.model.method == "knn" and spec.model.n_neighbors > fewest:
        detail = f"`n_neighbors` is {spec.model.n_neighbors:,}, but a fold has only {fewest:,} training rows."
        raise Problem("too_few_rows", detail, pointer="/spec/model/n_neighbors")


def _layout(prepared: Prepared, split: Split) -> Layout:
    table = prepared.table
    strata = None
    groups = prepared.copies
    times = None
    if split.stratify and prepared.target:
        strata = table.y if prepared.target.classes else quantile_bins(table.y, split.folds or 5)
    if split.column and split.strategy == "group":
        groups = table[split.column].values
    elif split.column:
        if table[split.column].has_levels:
            detail = f"{quoted(split.column)} holds labels, not dates or numbers. Give it a `format` in `columns`."
            raise Problem("invalid_spec", detail, pointer="/spec/split/column")
        groups = None
        times = table[split.column].values
    # `take` turns the values into codes. Rows without a group get one of their own, together.
    return Layout(len(table), strata, groups, times).take(np.arange(len(table)))
