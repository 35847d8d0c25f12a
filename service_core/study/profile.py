"""The profile of a dataset: column summaries, data problems, and a spec (a pipeline description) to start from.

A finding is one data problem, with the entries of a spec that fix it. A sentinel is a code for missing, such as -999.
Expectations are validation rules for later files. Preparing the rows means typing, cleaning and deduplicating them as a
spec says. The suggested spec is built in stages: the fixes of the serious findings first, and then preprocessing steps.
A `Suggestion` holds that spec as a dict, which its methods change in place, and the `reasons` that the user is shown.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from service_core.documents.profile import Finding, Profile
from service_core.evaluation.engine.pool import single_threaded
from service_core.formats.dataset import Dataset
from service_core.labels import is_identifier
from service_core.pipeline.prepare import Prepared, prepare
from service_core.pipeline.spec import Spec
from service_core.problems import Problem, did_you_mean, quoted
from service_core.profile.expectations import suggest_expectations
from service_core.profile.findings import SAMPLE_ROWS, find_data_problems, find_leaks, sample
from service_core.profile.missingness import describe_missingness
from service_core.profile.similar_rows import similar_rows_findings
from service_core.profile.summaries import summarise_column
from service_core.steps.duplicates import first_copies
from service_core.study.quick import dependence_findings, with_sentinel_effects
from service_core.study.suggestion import Suggestion


def build_profile(dataset: Dataset, target: str | None) -> Profile:
    """Summarise the dataset, find its data problems, and suggest a spec and expectations."""
    table = dataset.table
    if target is not None and target not in table.columns:
        detail = f"The data has no column {quoted(target)}. {did_you_mean(target, table.columns)}"
        raise Problem("unknown_column", detail, pointer="/query/target")
    with single_threaded():
        suggestion = Suggestion({} if target is None else {"target": target})
        suggestion.encode_list_columns(table)  # makes features of text columns that hold lists, such as "wifi, pool"
        before_fixes, findings = _prepare_and_find_problems(dataset, suggestion)
        suggestion.adopt(findings, before_fixes.roles.features)  # merges the serious findings' fixes into the spec
        prepared = before_fixes
        if suggestion.reasons:  # every change to the spec adds a reason
            # A sentinel can hide a leak or a trend, so look again once the first problems are fixed.
            prepared, remaining_findings = _prepare_and_find_problems(dataset, suggestion)
            known_keys = {(finding.code, *finding.columns) for finding in findings}
            new_findings = [
                finding for finding in remaining_findings if (finding.code, *finding.columns) not in known_keys
            ]
            suggestion.adopt(new_findings, prepared.roles.features)
            findings += new_findings
            prepared = _prepare(dataset, suggestion) if new_findings else prepared
        without_ids = table.only(name for name, column in table.columns.items() if not is_identifier(name, column))
        missingness = describe_missingness(sample(without_ids))
        # With a target, a proposed step is kept only if it does no harm in a quick cross-validation.
        suggestion.choose_steps(prepared, missingness, findings)
        columns = [summarise_column(name, column) for name, column in table.columns.items()]
        # This measures how treating each sentinel as missing changes the loss, and lowers the finding's severity if the
        # loss hardly changes. It comes after `adopt`, so that the suggested spec still fixes the sentinel.
        findings = with_sentinel_effects(findings, before_fixes)
        # The fix for near copies keeps them in one fold, which a split that goes by a column cannot do.
        has_split_column = "column" in suggestion.spec.get("split", {})
        findings += similar_rows_findings(table, target, has_split_column=has_split_column)
        expectations = suggest_expectations(dataset, prepared)
    classes = before_fixes.target.labels if before_fixes.target else []
    repeats_earlier_row = first_copies(list(table.columns.values())) != table.index
    return Profile(
        n_rows=len(table),
        sampled_rows=SAMPLE_ROWS if len(table) > SAMPLE_ROWS else None,
        duplicates=int(repeats_earlier_row.sum()),
        class_balance=dict(zip(classes, np.bincount(before_fixes.table.y).tolist(), strict=True)) if classes else None,
        columns=columns,
        missingness=missingness,
        findings=findings + list(_structural_findings(before_fixes)),
        suggested_spec=suggestion.spec,
        reasons=suggestion.reasons,
        suggested_expectations=expectations,
    )


def _prepare_and_find_problems(dataset: Dataset, suggestion: Suggestion) -> tuple[Prepared, list[Finding]]:
    """Prepare the rows under the spec suggested so far, and find the problems that remain."""
    prepared = _prepare(dataset, suggestion)
    findings = find_data_problems(prepared, Spec.model_validate(suggestion.spec), find_leaks(prepared))
    # Dependence means that a column groups the rows or orders them in time, which the split should respect.
    return prepared, findings + dependence_findings(prepared, suggestion.spec)


def _prepare(dataset: Dataset, suggestion: Suggestion) -> Prepared:
    """Prepare the rows. If no column would be a feature, list them all in the suggested spec."""
    try:
        return prepare(dataset, Spec.model_validate(suggestion.spec))
    except Problem as problem:
        all_but_target = [name for name in dataset.table.columns if name != suggestion.spec.get("target")]
        if problem.details.code != "no_features" or not all_but_target or "features" in suggestion.spec:
            raise problem.at("/query/target") from None
    suggestion.spec["features"] = all_but_target
    suggestion.reasons.append("features: every column looks like an identifier or free text, so all are listed.")
    return _prepare(dataset, suggestion)


def _structural_findings(prepared: Prepared) -> Iterator[Finding]:
    """Turn the warnings from preparing the rows into findings, each with the spec that confirms or fixes it."""
    for warning in prepared.notices:
        fix: dict[str, Any]
        if warning.code == "conflicting_rows" or (warning.code == "duplicate_rows" and warning.severity != "info"):
            fix = warning.fix or {}
        elif warning.code == "column_ignored" and warning.columns[0] in prepared.roles.ids:
            fix = {"columns": {name: {"role": "id"} for name in warning.columns}}
        elif warning.code == "empty_column":
            fix = {"columns": {name: {"role": "ignore"} for name in warning.columns}}
        else:
            continue
        yield Finding(**(dict(warning) | {"fix": fix}))
