"""Previews of what a spec, the user's description of a pipeline, would do to a dataset. Nothing is fitted.

They run only the work that comes before the split, such as typing, cleaning and finding duplicates.
"""

from typing import Any

import numpy as np

from service_core.documents.review import DuplicateGroup, DuplicateGroups, Preview, PreviewedColumn
from service_core.formats.dataset import Dataset
from service_core.pipeline.prepare import Prepared, prepare
from service_core.pipeline.resolve import resolve
from service_core.pipeline.spec import Spec
from service_core.steps.duplicates import Duplicates, first_copies

_EXAMPLES = 5
_ROWS_OF_A_GROUP = 20


def preview(dataset: Dataset, spec: Spec) -> Preview:
    """Describe each column's type and role under a spec, and refuse a spec that does not suit the data."""
    # Finding duplicates can take long, and changes no column. A rule that fails is a result here, not an error.
    rules = [rule.model_copy(update={"severity": "warning"}) for rule in spec.expect_rules()]
    lenient = spec.model_copy(update={"duplicates": Duplicates(action="keep"), "expect": rules})
    prepared = prepare(dataset, lenient)
    resolve(lenient, prepared)
    outcomes = zip(prepared.expectations, spec.expect_rules(), strict=True)
    return Preview(
        columns=[_describe(prepared, name) for name in prepared.table.columns if name in prepared.schemas],
        task=prepared.target.task if prepared.target else None,
        expectations=[outcome.model_copy(update={"severity": rule.severity}) for outcome, rule in outcomes],
    )


def _describe(prepared: Prepared, name: str) -> PreviewedColumn:
    role_of: dict[str | None, Any] = dict.fromkeys(prepared.roles.ids, "id")
    role_of |= dict.fromkeys(prepared.roles.features, "feature") | {prepared.spec.target: "target"}
    column = prepared.table[name]
    return PreviewedColumn(
        name=name,
        type=prepared.schemas[name].type,
        role=role_of.get(name, "unused"),
        reason=prepared.roles.left_out.get(name),
        missing=int(column.missing().sum()),
        examples=column.take(slice(_EXAMPLES)).to_list(),
    )


def duplicate_groups(dataset: Dataset, spec: Spec, offset: int, limit: int) -> DuplicateGroups:
    """List the groups of rows that the spec's `duplicates` rule would drop, merge or keep in one fold."""
    grouping = spec.duplicates.model_copy(update={"action": "group"})
    only_grouping = {"duplicates": grouping, "expect": [], "target": None, "split": None}
    prepared = prepare(dataset, spec.model_copy(update=only_grouping))
    key = spec.duplicates.key or list(dataset.table.columns)
    table = prepared.table.only(dict.fromkeys([*key, *dataset.table.columns]))
    if prepared.copies is None:
        return DuplicateGroups(columns=list(table.columns), groups=[], total=0, rows=0)
    _, group_of, sizes = np.unique(prepared.copies, return_inverse=True, return_counts=True)
    is_new_spelling = first_copies([table[name] for name in key]) == np.arange(len(table))
    n_spellings = np.bincount(group_of, is_new_spelling)
    repeated = np.flatnonzero(sizes > 1)
    in_order = repeated[np.argsort(-n_spellings[repeated], kind="stable")]
    groups = []
    for group in in_order[offset : offset + limit]:
        members = np.flatnonzero(group_of == group)
        # A large group is cut short, so each of its spellings goes before the exact copies.
        shown = table.take(np.sort(members[np.argsort(~is_new_spelling[members], kind="stable")][:_ROWS_OF_A_GROUP]))
        data = [list(row) for row in zip(*(column.to_list() for column in shown.columns.values()), strict=True)]
        groups.append(DuplicateGroup(size=len(members), rows=shown.index.tolist(), data=data))
    return DuplicateGroups(
        columns=list(table.columns), groups=groups, total=len(repeated), rows=int(sizes[repeated].sum())
    )
