"""Building a job's plan from a dataset and a spec, the user's description of a pipeline.

The plan holds the job's rows, its folds and its candidates, which are the pipelines to cross-validate. Building it runs
every check that needs no fit, so that a bad job is refused before it is queued.

`user_spec` is a spec as the user wrote it, and resolving it fills in its defaults. Preparing the rows means the work
before the split, such as typing, cleaning and deduplicating. Candidates may differ in that work, and a variant is the
table as one of them prepares it.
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


def make_plan(dataset: Dataset, user_spec: Spec, test_dataset: Dataset | None = None) -> Plan:
    """Prepare and split the rows, and resolve the candidates. Raises a problem for a job that cannot run."""
    SpecSize.checked(user_spec, len(dataset.table))  # refuses a job that is too large
    prepared = prepare(dataset, user_spec)
    spec = resolve(user_spec, prepared, has_test_dataset=test_dataset is not None)
    assert spec.split is not None
    layout = _layout(prepared, spec.split)
    test_rows = held_out_rows(layout, spec.split, spec.seed)
    if len(test_rows):
        layout = layout.take(complement(test_rows, layout.n_rows))
    folds = _folds(layout, spec.split, spec.seed) if prepared.target else None

    variants = _Variants(dataset, test_dataset, test_rows, folds)
    variants.add(user_spec, prepared)
    if user_spec.search and user_spec.search.grid:
        grid = _grid_candidates(user_spec, spec, variants)
    else:
        _check_size(spec, variants.parts[0], folds)
        grid = [Candidate(spec)]
    other_features = _feature_alternatives(user_spec, variants) if user_spec.search and user_spec.search.auto else []
    # The automatic search may choose the settings that the user left out.
    unset_keys = frozenset(Spec.model_fields.keys() - user_spec.model_fields_set)
    return Plan(
        spec=spec,
        variants=variants.parts,
        grid=grid,
        layout=layout,
        schemes=_schemes(folds, spec),
        unset_keys=unset_keys,
        other_features=other_features,
    )


def _feature_alternatives(user_spec: Spec, variants: "_Variants") -> list[Candidate]:
    """Return candidates with other features, for the automatic search to try.

    They are the spec with its free-text columns as features, with likely category codes as categories, and with both.
    Any that does not apply, or fails the checks, is left out.
    """
    text_keys = _keys_for_text(user_spec, variants.parts[0].prepared)
    code_keys = _keys_for_codes(user_spec, variants.parts[0])
    changes = {
        "with text": text_keys,
        "with codes as categories": code_keys,
        "with text and codes as categories": text_keys | code_keys if text_keys and code_keys else {},
    }
    candidates = []
    for name, keys in changes.items():
        if keys:
            with suppress(Problem):
                candidates.append(replace(variants.candidate(user_spec.model_copy(update=keys)), name=name))
    return candidates


def _keys_for_text(user_spec: Spec, prepared: Prepared) -> dict[str, Any]:
    """Return the spec entries that add free-text columns as features, unless the user set `features` or `encode`."""
    if user_spec.features or "encode" in user_spec.model_fields_set:
        return {}
    texts = [name for name in free_text_names(prepared.table, user_spec) if name not in prepared.roles.features]
    return {"features": prepared.roles.features + texts} if texts else {}


def _keys_for_codes(user_spec: Spec, parts: Parts) -> dict[str, Any]:
    """Return the spec entries that turn likely category codes, such as store numbers, into categories."""
    prepared = parts.prepared
    convertible = convertible_features(prepared, user_spec)
    if not convertible or not prepared.target:
        return {}
    sample = parts.train.take(np.random.default_rng(0).permutation(len(parts.train))[:MAX_SCREENED_ROWS])
    targets = target_matrix(sample.y, prepared.target.classes is not None)
    # The columns in question stay out of this fit, since splines would absorb the effect of one with few values.
    residuals = held_out_residuals(sample.only(prepared.roles.features).without(convertible), targets)
    names = likely_codes(sample.only(convertible), residuals)
    keys = keys_for_categories(user_spec, parts.train, names) if names else {}
    # The user's own settings are kept. `columns` is safe to replace, since the new value includes the user's.
    return {key: value for key, value in keys.items() if key == "columns" or key not in user_spec.model_fields_set}


def plan_without_test_part(prepared: Prepared, user_spec: Spec, rows: Table) -> Plan:
    """Return a plan that cross-validates the spec on `rows`, which are some of the prepared rows."""
    spec = resolve(user_spec, prepared)
    assert spec.split is not None
    layout = _layout(prepared, spec.split).take(prepared.table.index.searchsorted(rows.index))
    folds = _folds(layout, spec.split, spec.seed)
    return Plan(
        spec=spec,
        variants=[Parts(prepared, train=rows)],
        grid=[Candidate(spec)],
        layout=layout,
        schemes=_schemes(folds, spec),
    )


def training_part(prepared: Prepared, user_spec: Spec) -> Table:
    """Return the rows that a job with this spec would train on."""
    split = resolve(user_spec, prepared).split
    assert split is not None
    test_rows = held_out_rows(_layout(prepared, split), split, user_spec.seed)
    return prepared.table.take(complement(test_rows, len(prepared.table)))


@dataclass
class _Variants:
    """The job's rows under each way of preparing them. Candidates that prepare the rows alike share one variant."""

    dataset: Dataset
    test_dataset: Dataset | None
    test_rows: Array
    folds: Folds | None
    parts: list[Parts] = field(default_factory=list)  # each variant, split into its training and test part
    _position_by_key: dict[str, int] = field(default_factory=dict)  # from `_preparing_key` to a position in `parts`

    def add(self, user_spec: Spec, prepared: Prepared) -> None:
        parts = self._split_into_parts(prepared)
        self._position_by_key[_preparing_key(user_spec)] = len(self.parts)
        self.parts.append(parts)

    def candidate(self, user_spec: Spec) -> Candidate:
        """Return the checked candidate for a spec. The rows are prepared anew only if no variant suits it."""
        key = _preparing_key(user_spec)
        if key not in self._position_by_key:
            prepared = prepare(self.dataset, user_spec)
            _require_same_rows(prepared, self.parts[0].prepared)
            self.add(user_spec, prepared)
        parts = self.parts[self._position_by_key[key]]
        spec = resolve(user_spec, parts.prepared, has_test_dataset=self.test_dataset is not None)
        _check_size(spec, parts, self.folds)
        return Candidate(spec, variant=self._position_by_key[key])

    def _split_into_parts(self, prepared: Prepared) -> Parts:
        table = prepared.table
        if self.test_dataset:
            test, notices = read_test_dataset(self.test_dataset, prepared)
            return Parts(prepared, train=table, test=test, test_notices=notices, is_test_separate=True)
        if not len(self.test_rows):
            return Parts(prepared, train=table)
        return Parts(
            prepared, train=table.take(complement(self.test_rows, len(table))), test=table.take(self.test_rows)
        )


def _grid_candidates(user_spec: Spec, resolved: Spec, variants: _Variants) -> list[Candidate]:
    """Return a candidate for each point of the grid. One that fails the checks carries its problem."""
    assert resolved.model is not None
    grid = []
    for params, spec in expand_grid(user_spec, resolved.model, variants.dataset.table.columns):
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
    # Preparing also chooses the steps' inputs. They include any column that a rule consults, as in `impute`'s `by`.
    consulted = [name for rule in spec.active_rules() for name in rule.consulted_columns().values()]
    return spec.model_dump_json(include=PREPARING_KEYS) + repr(consulted)


def _require_same_rows(variant: Prepared, base: Prepared) -> None:
    """Raise a problem unless the variant has the same rows, targets and duplicates as the user's own spec gives."""
    pairs = (
        (variant.table.index, base.table.index),
        (variant.table.y, base.table.y),
        (variant.copy_groups, base.copy_groups),
    )
    if not all(np.array_equal(np.asarray(of_variant), np.asarray(of_base)) for of_variant, of_base in pairs):
        detail = "This candidate changes which rows survive, or their target, so it cannot share the others' folds."
        raise Problem("invalid_spec", detail, pointer="/spec/search/grid")


def _check_size(spec: Spec, parts: Parts, folds: Folds | None) -> None:
    """Raise a problem if the training part is too small or too large for the spec's steps or models."""
    for rule in spec.active_rules():
        rule.check_training_part(parts.inputs)
    min_rows = len(folds.train(0)) if folds else len(parts.train)
    for _, member_spec in spec.single_model_specs():  # each member of a blended model, or else the spec itself
        check_cells(len(parts.prepared.table) * estimate_width(member_spec, parts.inputs), "/spec")
        if member_spec.model:
            member_spec.model.check_size(min_rows, len(parts.train))


def _schemes(folds: Folds | None, spec: Spec) -> FoldSchemes | None:
    """Wrap the folds in the object that derives cheaper and nested folds from them, for diagnostics and searches."""
    assert spec.split is not None
    return FoldSchemes(folds, spec.split, spec.seed) if folds else None


def _folds(layout: Layout, split: Split, seed: int) -> Folds | None:
    if not split.folds:
        return None
    if split.strategy == "loo" and max_folds(layout) > 1:
        return leave_one_out(layout)
    # Leave-one-out on a single row or group also ends here, where `k_folds` refuses it as too few rows.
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
        layout = Layout(len(table), strata, groups=table[split.group_column].values)
    else:
        # Duplicate rows must share a fold. If any were kept, `copy_groups` gives equal rows the same number.
        layout = Layout(
            len(table), strata, groups=prepared.copy_groups, groups_are_copies=prepared.copy_groups is not None
        )
    # Groups and times become codes from 0. Rows with a missing group form one group.
    return layout.as_codes()
