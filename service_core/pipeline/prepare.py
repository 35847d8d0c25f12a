"""Everything before the split: columns, clean, duplicates and the target. None of it learns a statistic."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.dataset import Dataset
from service_core.formats.values.labels import names_an_entity, with_sorted_levels
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.checks import check_columns, check_steps
from service_core.pipeline.evaluation_spec import Model, Split
from service_core.pipeline.retyping import retype
from service_core.pipeline.roles import Roles, Target, assign_roles, describe_target
from service_core.pipeline.spec import Spec
from service_core.problems import Problem, counted, notice, quoted
from service_core.steps.base import Context
from service_core.steps.clean import Relabelled, Repair
from service_core.steps.duplicates import entered_twice_notices
from service_core.table import Array, Table

# Specs that agree on these keys share their prepared rows.
PREPARING_KEYS = {"target", "task", "features", "columns", "clean", "duplicates", "split", "positive_label"}


@dataclass(frozen=True)
class Prepared:
    """The surviving rows, in file order."""

    table: Table  # all columns, with `target` set
    schemas: dict[str, ColumnSchema]
    roles: Roles
    target: Target | None
    repairs: list[Repair]
    copies: Array | None  # rows with equal values here must share a fold
    removed: dict[str, int]  # `duplicates`, `missing_target` and `dropped`
    notices: list[Notice]
    log: ChangeLog

    def inputs(self, rows: Table) -> Table:
        """The columns that the fit loop gets."""
        return rows.only(self.roles.features + self.roles.helpers)

    def context(self, spec: Spec) -> Context:
        return Context(
            seed=spec.seed,
            target=spec.target,
            n_classes=len(self.target.classes.values) if self.target and self.target.classes else 0,
            helpers=frozenset(self.roles.helpers),
            reserved=frozenset([*self.roles.ids, spec.target or ""]),
            scaled=not all(rule.method == "none" and not rule.columns for rule in spec.rules("scaler")),
        )


def prepare(dataset: Dataset, spec: Spec) -> Prepared:
    log = ChangeLog()
    table, schemas, notices = retype(dataset, spec, log)
    check_columns(spec, table)
    removed = {}

    table, repairs = _clean(table, spec, log)
    removed["dropped"] = len(dataset.table) - len(table)

    unique, copies, found = spec.duplicates.run(table)
    if len(unique) < len(table):
        entry = log.rule("duplicates", spec.duplicates.action)
        entry.rows(table, unique)
        if spec.duplicates.action == "merge":
            entry.columns(table.take(np.isin(table.index, unique.index)), unique)
    removed["duplicates"] = len(table) - len(unique)
    removed["missing_target"] = 0
    table = unique
    notices += found

    time = spec.split.column if spec.split and spec.split.strategy == "time" else None
    for name, step, count in ((spec.target, "target", "missing_target"), (time, "split", "dropped")):
        if name and (gaps := table[name].missing()).any():
            kept = table.take(~gaps)
            log.rule(step, "drop_missing").rows(table, kept)
            message = f"Left out {counted(int(gaps.sum()), 'row')} without a value for {quoted(name)}."
            notices.append(notice("rows_left_out", message, [name], "info"))
            removed[count] += len(table) - len(kept)
            table = kept
            copies = None if copies is None else copies[~gaps]

    target = describe_target(spec.target, table[spec.target], spec) if spec.target else None
    if not len(table):
        raise Problem("too_few_rows", "No rows are left. Loosen the rules that drop them.", pointer="/spec")
    if target:
        table = replace(table, target=target.encode(table[target.name]))
        if not spec.task and not target.classes and len(table) >= 50 and len(np.unique(table.y[:1000])) <= 10:
            message = f"{quoted(target.name)} has few values. If they are classes, set `task` to classification."
            notices.append(notice("task_assumed", message, [target.name], "info"))
    roles = assign_roles(table, spec)
    if not spec.duplicates.key:
        declared = [name for name, options in spec.columns.items() if options.role == "id"]
        for name in (declared or [name for name in table.columns if names_an_entity(name)])[:3]:
            notices += entered_twice_notices(table, name)
    texts = [name for name in roles.features if table[name].kind == "text"]
    table = table.updated({name: with_sorted_levels(table[name]._replace(kind="category")) for name in texts})
    return Prepared(table, schemas, roles, target, repairs, copies, removed, notices + roles.notices, log)


def _clean(table: Table, spec: Spec, log: ChangeLog) -> tuple[Table, list[Repair]]:
    repairs = []
    features = assign_roles(table, spec).features if spec.active_rules("clean") else []
    for rule in spec.active_rules("clean"):
        repair = rule.fit(table, rule.columns or [name for name in features if rule.suits(table[name])])
        entry = log.rule("clean", repair.method, repair)
        if not isinstance(repair, Relabelled) and repair.action == "drop_rows":
            before = table
            table = table.take(~repair.broken_rows(table))
            entry.rows(before, table)
            if not len(table):
                raise Problem("too_few_rows", f"The '{rule.method}' rule drops every row.", pointer="/spec/clean")
        else:
            before = table
            table = repair.apply(table)
            entry.columns(before, table)
        repairs.append(repair)
    return table, repairs


def resolve(spec: Spec, prepared: Prepared, *, has_test_dataset: bool = False) -> Spec:
    """The spec with every default filled in, once it is known to suit the data."""
    target = prepared.target
    n_rows = len(prepared.table)
    for_classes = target is not None and target.task == "classification"
    split = spec.split or (Split() if target else Split(test_size=0, folds=None))
    stratify = for_classes and split.strategy != "time" if split.stratify is None else split.stratify
    test_size = 0 if has_test_dataset else split.test_size
    filled: dict[str, Any] = {
        "features": prepared.roles.features,
        "split": split.model_copy(update={"stratify": stratify, "test_size": test_size}),
    }
    if target:
        loss = "brier" if for_classes else "mse"
        rounds = spec.bias_variance.rounds
        if rounds is None:
            rounds = 50 if n_rows <= 50_000 else 20 if n_rows <= 500_000 else 10
        options = {"rounds": rounds, "loss": spec.bias_variance.loss or loss}
        filled |= {
            "task": target.task,
            "model": spec.model or Model(method="logistic" if for_classes else "ridge"),
            "bias_variance": spec.bias_variance.model_copy(update=options),
            "search": spec.search and spec.search.model_copy(update={"metric": spec.search.metric or loss}),
        }
        if target.classes and len(target.labels) == 2:
            filled["positive_label"] = target.classes.to_list()[target.positive]
    resolved = spec.model_copy(update=filled)
    check_steps(resolved, prepared.table.only(prepared.roles.features), prepared.roles, target)
    return resolved
