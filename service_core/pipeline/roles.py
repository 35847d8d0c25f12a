"""What each column is for: the target, a feature, an id that comes along, or nothing."""

from dataclasses import dataclass

import numpy as np

from service_core import limits
from service_core.documents.notices import Notice
from service_core.formats.values.cells import as_text, cell_text
from service_core.formats.values.labels import fold_label, is_identifier, with_sorted_levels
from service_core.metrics import Task
from service_core.pipeline.spec import Spec
from service_core.problems import Problem, did_you_mean, listed, notice, quoted
from service_core.table import Array, Column, Table


@dataclass(frozen=True)
class Roles:
    features: list[str]
    ids: list[str]
    helpers: list[str]  # not features, but rules need them, in new rows too
    notices: list[Notice]


def assign_roles(table: Table, spec: Spec) -> Roles:
    group = spec.split and spec.split.group_column
    listed_features = set(spec.features or ())
    features = []
    ids = []
    left_out: dict[str, list[str]] = {}
    for name, column in table.columns.items():
        role = spec.columns[name].role if name in spec.columns else None
        declared = name in spec.columns and spec.columns[name].type in ("category", "number")
        if name == spec.target or role == "ignore":
            continue
        if role == "feature" or name in listed_features:
            features.append(name)
        elif role == "id" or name == group:
            ids.append(name)
        elif not declared and is_identifier(name, column):
            ids.append(name)
            left_out.setdefault("they identify rows", []).append(name)
        elif spec.features:
            left_out.setdefault("`features` does not list them", []).append(name)
        elif column.kind == "text":
            left_out.setdefault("they are free text, or have too many labels to learn from", []).append(name)
        elif column.missing().all():
            left_out.setdefault("they are empty", []).append(name)
        else:
            features.append(name)
    if spec.features:
        features = list(dict.fromkeys([name for name in spec.features if name in table.columns] + features))
    notices = [
        notice("column_ignored", f"Not used as features, since {reason}: {listed(names, 10)}.", names, "info")
        for reason, names in left_out.items()
    ]
    if empty := left_out.get("they are empty"):
        notices.append(notice("empty_column", f"There are no values in {listed(empty)}, so it is left out.", empty))
    if not features:
        detail = "No column is usable as a feature. " + " ".join(item.message for item in notices)
        raise Problem("no_features", detail + " List the ones to use in `features`.", pointer="/spec/features")
    return Roles(features, ids, _helpers(spec, set(features)), notices)


def _helpers(spec: Spec, features: set[str]) -> list[str]:
    needed = [name for rule in spec.active_rules() for name in rule.consulted_columns().values()]
    for rule in spec.clean_rules():
        compared = rule.consulted_columns().values()
        if rule.blanks_by_comparison and not features.isdisjoint(compared):
            needed += compared
    return [name for name in dict.fromkeys(needed) if name not in features and name != spec.target]


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    classes: Column | None = None  # one row for each class, in sorted order
    positive: int = 1

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes.values)

    @property
    def labels(self) -> list[str]:
        return [] if self.classes is None else [str(label) for label in as_text(self.classes).to_list()]

    def encode(self, column: Column) -> Array:
        """Numbers as they are; classes as positions in `classes`, with -1 for any other value."""
        if self.classes is None:
            return column.values
        if not column.has_levels:
            codes = np.searchsorted(self.classes.values, column.values).clip(max=len(self.classes.values) - 1)
            return np.where(self.classes.values[codes] == column.values, codes, -1)
        exact = {label: code for code, label in enumerate(self.labels)}
        folded = {fold_label(label): code for label, code in exact.items()}
        return column.per_row([exact.get(level, folded.get(fold_label(level), -1)) for level in column.levels], -1)


def describe_target(name: str, column: Column, spec: Spec) -> Target:
    """`column` holds the rows that have a target."""

    def refuse(detail: str) -> Problem:
        return Problem("bad_target", f"The target {quoted(name)} {detail}", pointer="/spec/target")

    if column.kind == "datetime":
        raise refuse("holds dates. Predict a number, such as a count of days.")
    column = with_sorted_levels(column) if column.has_levels else column
    # A thousand rows usually show that a number has more than two values, which saves sorting them all.
    is_settled = not column.has_levels and spec.task != "classification" and len(np.unique(column.values[:1000])) > 2
    values, counts = np.unique(column.values[: 1000 if is_settled else None], return_counts=True)
    if len(values) < 2:
        raise refuse("has only one value, so there is nothing to predict." if len(values) else "has no values.")
    task = spec.task or ("classification" if column.has_levels or len(values) == 2 else "regression")
    if task == "regression":
        if column.has_levels:
            raise refuse("holds labels, which regression cannot predict. Set its `type` to number, or drop `task`.")
        if spec.positive_label is not None:
            raise Problem("invalid_spec", "Regression has no `positive_label`.", pointer="/spec/positive_label")
        return Target(name, task)
    if len(values) > limits.CLASSES:
        raise refuse(f"has {len(values):,} classes; the limit is {limits.CLASSES}. Is it an id, or a number?")
    classes = column.with_values(values)
    target = Target(name, task, classes, positive=int(counts[1] <= counts[0]))
    if spec.positive_label is None:
        return target
    wanted = cell_text(spec.positive_label)
    folded = [fold_label(label) for label in target.labels]
    if len(values) > 2:
        detail = f"`positive_label` is for two classes, and {quoted(name)} has {len(values)}."
    elif fold_label(wanted) not in folded:
        detail = f"{quoted(name)} has no class {quoted(wanted)}. {did_you_mean(wanted, target.labels)}"
    else:
        position = target.labels.index(wanted) if wanted in target.labels else folded.index(fold_label(wanted))
        return Target(name, task, classes, position)
    raise Problem("invalid_spec", detail, pointer="/spec/positive_label")
