"""Giving each column its role (target, feature, id or unused), and describing the target.

The spec is the user's description of a pipeline: its rules are the preprocessing methods, and its `derive` adds columns
by formula. An id is returned in the output without being a feature. A helper is a column that a rule reads but the
model does not, such as the `by` of an imputation. A note column keeps the text that a number or date column could not
hold, such as `<0.5`, and goes wherever that column goes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from service_core import limits
from service_core.documents.notices import Notice
from service_core.formats.values.cells import as_text, cell_text
from service_core.labels import is_identifier, loose_key_with_booleans, names_an_entity, with_sorted_levels
from service_core.metrics import Task
from service_core.pipeline.output_columns import as_integers
from service_core.pipeline.spec import ColumnOptions, Spec
from service_core.problems import Problem, did_you_mean, listed, notice, quoted
from service_core.steps.derive import formulas_needed_for, sources_of
from service_core.table import Array, Column, Table, as_booleans

_EMPTY_REASON = "they are empty"
_NO_OPTIONS = ColumnOptions()
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Roles:
    """The columns of a job, by role."""

    features: list[str]
    ids: list[str]
    helpers: list[str]  # not features, but rules need them, in new rows too
    formulas: dict[str, str]  # those of the spec's `derive` that must be computed for new rows
    notes: dict[str, str]  # each feature's note column, if it has one
    left_out: dict[str, str]  # why each column is not a feature, except for the target and note columns
    notices: list[Notice]


def assign_roles(table: Table, spec: Spec) -> Roles:
    """Choose the features and the ids, and record why each other column is left out."""
    features = []
    ids = []
    names_by_reason: dict[str, list[str]] = {}
    for name, column in table.columns.items():
        role, reason = _role_of(name, column, spec)
        if role == "feature":
            features.append(name)
        elif role == "id":
            ids.append(name)
        if reason:
            names_by_reason.setdefault(reason, []).append(name)
    if spec.features:
        features = list(dict.fromkeys([name for name in spec.features if name in table.columns] + features))
    notices = [
        notice("column_ignored", f"Not used as features, since {reason}: {listed(names, limit=10)}.", names, "info")
        for reason, names in names_by_reason.items()
    ]
    if empty := names_by_reason.get(_EMPTY_REASON):
        outcome = "it is not used as a feature" if len(empty) == 1 else "they are not used as features"
        notices.append(notice("empty_column", f"There are no values in {listed(empty)}, so {outcome}.", empty))
    # The automatic search can use free text, so a table that has nothing else still gets features.
    if not features and spec.search and spec.search.auto and (texts := free_text_names(table, spec)):
        return assign_roles(table, spec.model_copy(update={"features": texts}))
    if spec.target and not features:
        detail = "No column is usable as a feature. " + " ".join(item.message for item in notices)
        raise Problem("no_features", detail + " List the ones to use in `features`.", pointer="/spec/features")
    notes = {name: note for name, note in note_columns(table).items() if name in features}
    helpers = _helpers(spec, features)
    used = {*features, spec.target, *table.names_of("note")}
    reasons = {name: "the spec gives them another role" for name in table.columns if name not in used}
    reasons |= {name: reason for reason, names in names_by_reason.items() for name in names}
    declared_ids = [name for name, options in spec.columns.items() if options.role == "id"]
    return Roles(
        features=features,
        ids=ids,
        helpers=helpers,
        formulas=formulas_needed_for(features + helpers + declared_ids, spec.derive),
        notes=notes,
        left_out=reasons,
        notices=notices,
    )


def feature_names(table: Table, spec: Spec) -> list[str]:
    return [name for name, column in table.columns.items() if _role_of(name, column, spec)[0] == "feature"]


def list_valued_columns(spec: Spec) -> frozenset[str]:
    """Return the columns whose cells are lists, such as `email; phone`, because an `encode` rule splits them.

    They have many distinct values, and would otherwise be left out as free text.
    """
    rules = (rule for member in spec.single_model_specs() for rule in member.spec.rules("encode"))
    return frozenset(name for rule in rules if rule.splits_lists for name in rule.columns or ())


def free_text_names(table: Table, spec: Spec) -> list[str]:
    """Return the text columns that are not ids by their name, and to which the spec gives no role."""
    with_role = {spec.target, spec.split.column if spec.split else None}
    with_role |= {name for name, options in spec.columns.items() if options.role}
    return [name for name in table.names_of("text") if name not in with_role and not names_an_entity(name)]


def _role_of(name: str, column: Column, spec: Spec) -> tuple[str | None, str | None]:
    """Return the column's role (`feature`, `id` or None), and the reason to show for its not being a feature.

    The reason is None for a feature, and wherever the spec itself gave the column another role.
    """
    options = spec.columns.get(name, _NO_OPTIONS)
    if name == spec.target or options.role == "ignore" or column.kind == "note":
        return None, None
    if options.role == "feature" or name in (spec.features or ()):
        return "feature", None
    if options.role == "id" or (spec.split and name == spec.split.group_column):
        return "id", None
    if column.kind == "text" and not spec.features and name in list_valued_columns(spec):
        return "feature", None
    if options.type not in ("category", "number") and name not in spec.derive and is_identifier(name, column):
        return "id", "they identify rows"
    if spec.features:
        return None, "`features` does not list them"
    if column.kind == "text":
        return None, "they are free text or have too many labels, and `features` does not list them"
    return (None, _EMPTY_REASON) if column.missing().all() else ("feature", None)


def note_columns(table: Table) -> dict[str, str]:
    """Map each column that has a note column to the name of that note column."""
    # A column's `sources` are the input columns that it was made from.
    return {table[note].sources[0]: note for note in table.names_of("note")}


def with_notes(names: Iterable[str], notes: Mapping[str, str]) -> list[str]:
    """Return the names, each followed by the name of its note column if it has one."""
    return [column for name in names for column in (name, notes.get(name)) if column is not None]


def _helpers(spec: Spec, features: list[str]) -> list[str]:
    """Return the columns that are not features, but that a rule needs, such as the `by` of an imputation."""
    needed = [name for rule in spec.active_rules() for name in rule.consulted_columns().values()]
    used = {*features, *sources_of(formulas_needed_for(features, spec.derive))}
    # A `compare` rule that blanks both cells makes each column's cleaned values depend on the other column.
    for rule in spec.clean_rules():
        compared = rule.consulted_columns().values()
        if rule.blanks_by_comparison and not used.isdisjoint(compared):
            needed += compared
    return [name for name in dict.fromkeys(needed) if name not in features and name != spec.target]


@dataclass(frozen=True)
class Target:
    """The column to predict and, for classification, its classes."""

    name: str
    task: Task
    classes: Column | None = None  # one row for each class, in sorted order
    positive: int = 1  # for two classes, the position of the positive one
    is_boolean: bool = False

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes.values)

    @property
    def labels(self) -> list[str]:
        return [] if self.classes is None else [str(label) for label in as_text(self.classes).to_list()]

    @property
    def output_classes(self) -> Column:
        """The classes in the type that the training file had: booleans, integers or labels."""
        assert self.classes is not None
        return as_booleans(self.classes) if self.is_boolean else as_integers(self.classes)

    def encode(self, column: Column) -> Array:
        """Return regression targets unchanged, and classes as positions in `classes`, with -1 for any other value.

        A label is matched exactly, or else by a key that ignores case and spacing and takes `true` for `1`.
        """
        if self.classes is None:
            return column.values
        if not column.has_levels:
            codes = np.searchsorted(self.classes.values, column.values).clip(max=len(self.classes.values) - 1)
            return np.where(self.classes.values[codes] == column.values, codes, -1)
        exact = {label: code for code, label in enumerate(self.labels)}
        folded = {loose_key_with_booleans(label): code for label, code in exact.items()}
        return column.per_row(
            [exact.get(level, folded.get(loose_key_with_booleans(level), -1)) for level in column.levels], -1
        )


def describe_target(name: str, column: Column, spec: Spec) -> Target:
    """Infer the task and the classes from the target column, which must have no missing values."""
    if column.kind == "datetime":
        raise _bad_target(name, "holds dates. Predict a number, such as a count of days.")
    column = with_sorted_levels(column) if column.has_levels else column
    # The first rows usually show that a number has more than two values, which saves sorting them all.
    first_values = column.values[:_SAMPLE_ROWS]
    may_be_regression = not column.has_levels and spec.task != "classification"
    is_surely_regression = may_be_regression and len(np.unique(first_values)) > 2
    values, counts = np.unique(first_values if is_surely_regression else column.values, return_counts=True)
    if len(values) < 2:
        detail = "has only one value, so there is nothing to predict." if len(values) else "has no values."
        raise _bad_target(name, detail)
    task = spec.task or ("classification" if column.has_levels or len(values) == 2 else "regression")
    if task == "regression":
        if column.has_levels:
            detail = "holds labels, which regression cannot predict. Set its `type` to number, or drop `task`."
            raise _bad_target(name, detail)
        if spec.positive_label is not None:
            raise Problem("invalid_spec", "Regression has no `positive_label`.", pointer="/spec/positive_label")
        return Target(name, task)
    if len(values) > limits.CLASSES:
        raise _bad_target(
            name, f"has {len(values):,} classes; the limit is {limits.CLASSES}. Is it an id, or a number?"
        )
    target = Target(name, task, column.with_values(values))
    return replace(target, positive=_positive_class(target, counts, spec.positive_label))


def _bad_target(name: str, detail: str) -> Problem:
    return Problem("bad_target", f"The target {quoted(name)} {detail}", pointer="/spec/target")


def _positive_class(target: Target, counts: Array, positive_label: str | float | bool | None) -> int:
    """Return the position of the positive class: `positive_label`, or else 1, true or yes, or else the rarer class."""
    folded = [loose_key_with_booleans(label) for label in target.labels]
    if positive_label is None:
        # `loose_key_with_booleans` has turned `true` into `1`.
        is_yes = [label in ("1", "yes") for label in folded]
        return is_yes.index(True) if sum(is_yes) == 1 else int(counts[1] <= counts[0])
    wanted = cell_text(positive_label)
    if target.n_classes > 2:
        detail = f"`positive_label` is for two classes, and {quoted(target.name)} has {target.n_classes}."
    elif wanted in target.labels:
        return target.labels.index(wanted)
    elif loose_key_with_booleans(wanted) in folded:
        return folded.index(loose_key_with_booleans(wanted))
    else:
        detail = f"{quoted(target.name)} has no class {quoted(wanted)}. {did_you_mean(wanted, target.labels)}"
    raise Problem("invalid_spec", detail, pointer="/spec/positive_label")
