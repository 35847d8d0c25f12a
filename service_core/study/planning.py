"""From a dataset and a spec to a job's plan. This runs every check that needs no fit.

The plan holds the job's rows, its folds and its candidates, which are the pipelines to cross-validate. `given` is a
spec as the user wrote it, and resolving it fills in its defaults. Preparing the rows means the work before the split,
such as typing, cleaning and deduplicating. A variant is the table as one spec prepares it.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from service_core.evaluation.candidate import Candidate
from service_core.evaluation.category_codes import (
    MAX_SCREENED_ROWS,
    convertible_features,
    keys_for_categories,
    likely_codes,
)
from service_core.evaluation.plan import Parts, Plan
from service_core.evaluation.resampling.schemes import FoldSchemes
from service_core.evaluation.resampling.splits import (
    Folds,
    Layout,
    complement,
    held_out_rows,
    k_folds,
    leave_one_out,
    max_folds,
    quantile_bins,
)
from service_core.evaluation.search.grid_paths import expand_grid
from service_core.formats.dataset import Dataset
from service_core.pipeline.checks import estimate_width
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.loop import check_cells
from service_core.pipeline.prepare import PREPARING_KEYS, Prepared, prepare
from service_core.pipeline.resolve import resolve
from service_core.pipeline.roles import free_text_names
from service_core.pipeline.separate_test import read_test_dataset
from service_core.pipeline.spec import Spec
from service_core.problems import Problem, quoted
from service_core.profile.residuals import held_out_residuals, target_matrix
from service_core.study.sizing import SpecSize
from service_core.table import Array, Table


def make_plan(dataset: Dataset, given: Spec, test_dataset: Dataset | None = None) -> Plan:
    """Prepare and split the rows, and resolve the candidates. Raises a problem for a job that cannot run."""
    SpecSize.checked(given, len(dataset.table))
    prepared = prepare(dataset, given)
    spec = resolve(given, prepared, has_test_dataset=test_dataset is not None)
    assert spec.split is not None
    layout = _layout(prepared, spec.split)
    test_rows = held_out_rows(layout, spec.split, spec.seed)
    if len(test_rows):
        layout = layout.take(complement(test_rows, layout.n_rows))
    folds = _folds(layout, spec.split, spec.seed) if prepared.target else None

    variants = _Variants(dataset, test_dataset, test_rows, folds)
    variants.add(given, prepared)
    if given.search and given.search.grid:
        grid = _grid(given, spec, variants)
    else:
        _check_size(spec, variants.parts[0], folds)
        grid = [Candidate(spec)]
    other_features = _other_features(given, variants) if given.search and given.search.auto else []
    open_keys = frozenset(Spec.model_fields.keys() - given.model_fields_set)
    return Plan(spec, variants.parts, grid, layout, _schemes(folds, spec), open_keys, other_features)


def _other_features(given: Spec, variants: "_Variants") -> list[Candidate]:
    """Return the spec with its free-text columns as features, with likely codes as categories, and with both."""
    text = _keys_for_text(given, variants.parts[0].prepared)
    codes = _keys_for_codes(given, variants.parts[0])
    changes = {
        "with text": text,
        "with codes as categories": codes,
        "with text and codes as categories": text | codes if text and codes else {},
    }
    candidates = []
    for name, keys in changes.items():
        if keys:
            with suppress(Problem):
                candidates.append(replace(variants.candidate(given.model_copy(update=keys)), name=name))
    return candidates


def _keys_for_text(given: Spec, prepared: Prepared) -> dict[str, Any]:
    """Return the spec entries that add the free-text columns as features, unless the user chose features or
    encoding."""
    if given.features or "encode" in given.model_fields_set:
        return {}
    texts = [name for name in free_text_names(prepared.table, given) if name not in prepared.roles.features]
    return {"features": prepared.roles.features + texts} if texts else {}


def _keys_for_codes(given: Spec, parts: Parts) -> dict[str, Any]:
    """Return the spec entries that turn likely category codes, such as store numbers, into categories."""
    prepared = parts.prepared
    convertible = convertible_features(prepared, given)
    if not convertible or not prepared.target:
        return {}
    sample = parts.train.take(np.random.default_rng(0).permutation(len(parts.train))[:MAX_SCREENED_ROWS])
    targets = target_matrix(sample.y, prepared.target.classes is not None)
    # The columns in question stay out of this fit, since splines would absorb the effect of one with few values.
    residuals = held_out_residuals(sample.only(prepared.roles.features).without(convertible), targets)
    names = likely_codes(sample.only(convertible), residuals)
    keys = keys_for_categories(given, parts.train, names) if names else {}
    return {key: value for key, value in keys.items() if key == "columns" or key not in given.model_fields_set}


def plan_without_test_part(prepared: Prepared, given: Spec, rows: Table) -> Plan:
    """Return a plan that cross-validates the spec on `rows`, which are some of the prepared rows."""
    spec = resolve(given, prepared)
    assert spec.split is not None
    layout = _layout(prepared, spec.split).take(prepared.table.index.searchsorted(rows.index))
    folds = _folds(layout, spec.split, spec.seed)
    return Plan(spec, [Parts(prepared, rows)], [Candidate(spec)], layout, _schemes(folds, spec))


def training_part(prepared: Prepared, given: Spec) -> Table:
    """Return the rows that a job with this spec would train on."""
    split = resolve(given, prepared).split
    assert split is not None
    test_rows = held_out_rows(_layout(prepared, split), split, given.seed)
    return prepared.table.take(complement(test_rows, len(prepared.table)))


@dataclass
class _Variants:
    """The job's rows under each way of preparing them. Candidates that prepare the rows alike share one variant."""

    dataset: Dataset
    test_dataset: Dataset | None
    test_rows: Array
    folds: Folds | None
    parts: list[Parts] = field(default_factory=list)
    _positions: dict[str, int] = field(default_factory=dict)

    def add(self, given: Spec, prepared: Prepared) -> None:
        parts = self._in_parts(prepared, given)
        self._positions[_preparing_key(given)] = len(self.parts)
        self.parts.append(parts)

    def candidate(self, given: Spec) -> Candidate:
        """Return the checked candidate for a spec. The rows are prepared anew only if no variant suits it."""
        key = _preparing_key(given)
        if key not in self._positions:
            prepared = prepare(self.dataset, given)
            _require_same_rows(prepared, self.parts[0].prepared)
            self.add(given, prepared)
        parts = self.parts[self._positions[key]]
        spec = resolve(given, parts.prepared, has_test_dataset=self.test_dataset is not None)
        _check_size(spec, parts, self.folds)
        return Candidate(spec, self._positions[key])

    def _in_parts(self, prepared: Prepared, given: Spec) -> Parts:
        table = prepared.table
        if self.test_dataset:
            test, notices = read_test_dataset(self.test_dataset, prepared)
            return Parts(prepared, table, test, notices, is_test_separate=True)
        if not len(self.test_rows):
            return Parts(prepared, table)
        return Parts(prepared, table.take(complement(self.test_rows, len(table))), table.take(self.test_rows))


def _grid(given: Spec, resolved: Spec, variants: _Variants) -> list[Candidate]:
    """Return a candidate for each point of the grid. One that fails the checks carries its problem."""
    assert resolved.model is not None
    grid = []
    for params, spec in expand_grid(given, resolved.model, variants.dataset.table.columns):
        try:
            grid.append(replace(variants.candidate(spec), params=params))
        except Problem as problem:
            grid.append(Candidate(spec, params=params, problem=problem))
    if all(point.problem for point in grid):
        detail = f"No candidate can run. The first, {grid[0].params}: {grid[0].problem}"
        raise Problem("invalid_spec", detail, pointer="/spec/search/grid")
    return grid


def _preparing_key(spec: Spec) -> str:
    """Return a key that is equal for specs whose prepared rows are the same."""
    consulted = [name for rule in spec.active_rules() for name in rule.consulted_columns().values()]
    return spec.model_dump_json(include=PREPARING_KEYS) + repr(consulted)


def _require_same_rows(variant: Prepared, base: Prepared) -> None:
    pairs = ((variant.table.index, base.table.index), (variant.table.y, base.table.y), (variant.copies, base.copies))
    if not all(np.array_equal(np.asarray(ours), np.asarray(theirs)) for ours, theirs in pairs):
        detail = "This candidate changes which rows survive, or their target, so it cannot share the others' folds."
        raise Problem("invalid_spec", detail, pointer="/spec/search/grid")


def _check_size(spec: Spec, parts: Parts, folds: Folds | None) -> None:
    """Raise a problem if the training part is too small or too large for the spec's steps or models."""
    for rule in spec.active_rules():
        rule.check_training_part(parts.inputs)
    min_rows = len(folds.train(0)) if folds else len(parts.train)
    for _, each in spec.shares():
        check_cells(len(parts.prepared.table) * estimate_width(each, parts.inputs), "/spec")
        if each.model:
            each.model.check_size(min_rows, len(parts.train))


def _schemes(folds: Folds | None, spec: Spec) -> FoldSchemes | None:
    assert spec.split is not None
    return FoldSchemes(folds, spec.split, spec.seed) if folds else None


def _folds(layout: Layout, split: Split, seed: int) -> Folds | None:
    if not split.folds:
        return None
    if split.strategy == "loo" and max_folds(layout) > 1:
        return leave_one_out(layout)
    return k_folds(layout, split.folds, seed, repeats=split.repeats, shuffle=split.shuffle)


def _layout(prepared: Prepared, split: Split) -> Layout:
    """Describe the strata, groups or times that the split must respect."""
    table = prepared.table
    strata = None
    if split.stratify and prepared.target:
        strata = table.y if prepared.target.classes else quantile_bins(table.y, split.folds or 5)
    if split.time_column:
        if table[split.time_column].has_levels:
            detail = f"{quoted(split.column)} holds labels, not dates or numbers. Give it a `format` in `columns`."
            raise Problem("invalid_spec", detail, pointer="/spec/split/column")
        layout = Layout(len(table), strata, times=table[split.time_column].values, gap=split.gap or 0)
    elif split.group_column:
        layout = Layout(len(table), strata, table[split.group_column].values)
    else:
        layout = Layout(len(table), strata, prepared.copies, groups_are_copies=prepared.copies is not None)
    # Rows with a missing group form one group.
    return layout.as_codes()
