"""Previews of what a spec, the user's description of a pipeline, would do to a dataset. Nothing is fitted.

They run only the work that comes before the split, such as typing, cleaning and finding duplicates.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from service_core.documents.datasets import DatasetColumn
from service_core.documents.review import DuplicateGroup, DuplicateGroups, Preview, PreviewedColumn
from service_core.formats.dataset import Dataset
from service_core.pipeline.prepare import Prepared, prepare
from service_core.pipeline.resolve import resolve
from service_core.pipeline.spec import Spec
from service_core.profile.expectations import suggest_expectations
from service_core.steps.duplicates import Duplicates, first_copies
from service_core.steps.expect import ExpectRule
from service_core.table import Table

_N_EXAMPLES = 5  # the values that are shown of each column
_MAX_GROUP_ROWS = 20  # the rows that are shown of each group of duplicates


def preview(dataset: Dataset, spec: Spec, *, suggests: bool = False) -> Preview:
    """Describe each column's type and role under a spec, and refuse a spec that does not suit the data.

    With `suggests`, also suggest expectations.
    """
    # Duplicates are not sought, since that can take long and changes no column. The validation rules in `expect` are
    # lowered to warnings, so that a failed one is reported and does not stop the preview.
    lenient_rules = [rule.model_copy(update={"severity": "warning"}) for rule in spec.expect_rules()]
    lenient_spec = spec.model_copy(update={"duplicates": Duplicates(action="keep"), "expect": lenient_rules})
    prepared = prepare(dataset, lenient_spec)
    resolve(lenient_spec, prepared)  # fills in the defaults, but is called only to refuse a spec that does not suit
    outcomes = zip(prepared.expectations, spec.expect_rules(), strict=True)
    target = prepared.target
    # Only note columns have no schema. Typing adds them, to keep the text of cells such as `<0.5`.
    return Preview(
        columns=[_describe_column(prepared, name) for name in prepared.table.columns if name in prepared.schemas],
        task=target.task if target else None,
        positive_label=target.classes.to_list()[target.positive]
        if target and target.classes and target.n_classes == 2
        else None,
        expectations=[outcome.model_copy(update={"severity": rule.severity}) for outcome, rule in outcomes],
        suggested_expectations=_suggested_expectations(dataset, spec, prepared) if suggests else None,
    )


def _suggested_expectations(dataset: Dataset, spec: Spec, prepared: Prepared) -> list[dict[str, Any]]:
    """Suggest rules from the rows that a job would test: those after the spec's repairs, mappings and merges."""
    # A job tests its rules before it drops the rows without a target or a time.
    cleaning = spec.model_copy(update={"expect": [], "target": None, "split": None})
    rules = suggest_expectations(_as_dataset(prepare(dataset, cleaning), dataset), prepared)
    # The suggestions assume the default treatment of duplicates, so under another one a rule may still fail.
    lenient_rules = [ExpectRule.model_validate(rule | {"severity": "warning"}) for rule in rules]
    outcomes = prepare(dataset, cleaning.model_copy(update={"expect": lenient_rules})).expectations
    return [rule for rule, outcome in zip(rules, outcomes, strict=True) if outcome.passed]


def _as_dataset(prepared: Prepared, source: Dataset) -> Dataset:
    """Return the file's own columns of the prepared rows, as if they had been uploaded like that."""
    rows = prepared.table.only(source.table.columns)
    columns = [DatasetColumn(**prepared.schemas[name].model_dump(), missing=0, repaired=0) for name in rows.columns]
    return replace(
        source,
        summary=source.summary.model_copy(update={"columns": columns, "n_rows": len(rows)}),
        table=Table(rows.columns, np.arange(len(rows))),
        original_text={name: text.take(rows.index) for name, text in source.original_text.items()},
        original_upload=None,
    )


def _describe_column(prepared: Prepared, name: str) -> PreviewedColumn:
    role_of: dict[str | None, Any] = dict.fromkeys(prepared.roles.ids, "id")
    role_of |= dict.fromkeys(prepared.roles.features, "feature") | {prepared.spec.target: "target"}
    column = prepared.table[name]
    return PreviewedColumn(
        name=name,
        type=prepared.schemas[name].type,
        role=role_of.get(name, "unused"),
        reason=prepared.roles.left_out.get(name),
        missing=int(column.missing().sum()),
        examples=column.take(slice(_N_EXAMPLES)).to_list(),
    )


def duplicate_groups(dataset: Dataset, spec: Spec, offset: int, limit: int) -> DuplicateGroups:
    """List one page of the groups of rows that the spec's `duplicates` rule matches, whatever its action.

    The rule may match rows that are not exactly equal. Each distinct form of the key within a group is a spelling, and
    the groups with the most spellings come first.
    """
    # Every copy has to stay, so the action becomes `group`. The other overrides keep a failed `expect` rule from
    # stopping the preview, and rows without a target or a time from being dropped.
    grouping = spec.duplicates.model_copy(update={"action": "group"})
    overrides = {"duplicates": grouping, "expect": [], "target": None, "split": None}
    prepared = prepare(dataset, spec.model_copy(update=overrides))
    key_columns = spec.duplicates.key or list(dataset.table.columns)
    table = prepared.table.only(dict.fromkeys([*key_columns, *dataset.table.columns]))
    if prepared.copy_groups is None:  # otherwise it labels each row with its group
        return DuplicateGroups(columns=list(table.columns), groups=[], total=0, rows=0)
    _, group_of, sizes = np.unique(prepared.copy_groups, return_inverse=True, return_counts=True)
    is_new_spelling = first_copies([table[name] for name in key_columns]) == np.arange(len(table))
    n_spellings = np.bincount(group_of, weights=is_new_spelling)
    duplicated_groups = np.flatnonzero(sizes > 1)
    ordered_groups = duplicated_groups[np.argsort(-n_spellings[duplicated_groups], kind="stable")]
    groups = []
    for group in ordered_groups[offset : offset + limit]:
        members = np.flatnonzero(group_of == group)
        # A large group is cut short, so each of its spellings goes before the exact copies.
        spellings_first = members[np.argsort(~is_new_spelling[members], kind="stable")]
        shown_rows = table.take(np.sort(spellings_first[:_MAX_GROUP_ROWS]))
        data = [list(row) for row in zip(*(column.to_list() for column in shown_rows.columns.values()), strict=True)]
        groups.append(DuplicateGroup(size=len(members), rows=shown_rows.index.tolist(), data=data))
    return DuplicateGroups(
        columns=list(table.columns),
        groups=groups,
        total=len(duplicated_groups),
        rows=int(sizes[duplicated_groups].sum()),
    )
