"""Whether a well-formed spec makes sense for a table. All of this runs before a job is queued."""

from collections.abc import Iterator

import numpy as np

from service_core import limits
from service_core.documents.notices import Mistake
from service_core.pipeline.fit import assign_columns, check_width, too_large
from service_core.pipeline.roles import Roles, Target
from service_core.pipeline.spec import FITTED_STEPS, Spec
from service_core.problems import Problem, listed, quoted, refuse_if_any
from service_core.steps.base import Context, require_at_most
from service_core.steps.encode import EncodeRule
from service_core.steps.polynomial import PolynomialRule
from service_core.steps.power import check_domain
from service_core.table import Table

_KINDS = {"number": "numbers", "datetime": "dates", "category": "labels", "text": "text"}
_TAKE_GAPS = ("tree", "forest", "boosting", "dummy")
Fault = tuple[str, str]


def check_columns(spec: Spec, table: Table) -> None:
    """The checks that must pass before the `clean` rules can run."""
    faults = [*_role_faults(spec)]
    for pointer, rule in spec.located_rules("clean"):
        if rule.method != "none" and (unsuited := [n for n in rule.columns or () if not rule.suits(table[n])]):
            faults.append((f"{pointer}/columns", _unsuited(rule.method, unsuited, table)))
        if rule.method == "compare" and rule.action == "missing" and spec.target in (rule.left, rule.right):
            faults.append((pointer, "Blanking a feature because of the target would leak it. Use `drop_rows`."))
    _refuse(faults)


def check_steps(spec: Spec, rows: Table, roles: Roles, target: Target | None) -> None:
    """`spec` is resolved, and `rows` holds the features."""
    _refuse([*_rule_faults(spec, rows, roles), *_task_faults(spec, target), *_model_faults(spec, rows)])
    numbers = {name: rows[name].values for name in rows.names_of("number")}
    if target and target.classes is None:
        numbers[target.name] = rows.y
    if huge := [n for n, v in numbers.items() if max(np.fmax.reduce(v), -np.fmin.reduce(v)) > 1e100]:
        raise too_large(huge)
    for rule, names in assign_columns(spec, "power", rows, Context()):
        for name in names:
            try:
                check_domain(rule.method, getattr(rule, "b", None), name, rows[name], rows.index)
            except Problem as problem:
                raise Problem("out_of_domain", str(problem), pointer="/spec/power") from None
    for rule, names in assign_columns(spec, "encode", rows, Context()):
        if isinstance(rule, EncodeRule) and rule.order:
            for name in names:
                rule.ranks(name, list(rows[name].seen_levels()))
    check_width(estimate_width(spec, rows))


def check_training_size(spec: Spec, train: Table) -> None:
    for rule in spec.active_rules("outliers"):
        rule.check_size(len(train))
    for rule in spec.active_rules("impute"):
        rule.check_size(len(train), len(train.names_of("number")))
    if spec.model and spec.model.method == "svm":
        require_at_most(len(train), limits.SVM_ROWS, "The SVM's number of rows", "Use `boosting`.", "/spec/model")


def estimate_width(spec: Spec, rows: Table) -> int:
    """About how many columns there are after encoding."""
    width = len(rows.columns)
    for step in ("polynomial", "encode"):
        for rule, names in assign_columns(spec, step, rows, Context()):
            if isinstance(rule, PolynomialRule):
                width += rule.count_terms(len(names))
            elif isinstance(rule, EncodeRule) and rule.method == "onehot":
                width += sum(min(len(rows[name].levels), rule.max_levels) - 1 for name in names)
    return width


def _refuse(faults: list[Fault]) -> None:
    refuse_if_any("invalid_spec", [Mistake(pointer=pointer, message=message) for pointer, message in faults])


def _unsuited(method: str, names: list[str], table: Table) -> str:
    return f"This '{method}' rule does not suit {listed(names)}, which holds {_KINDS[table[names[0]].kind]}."


def _role_faults(spec: Spec) -> Iterator[Fault]:
    if spec.target in (spec.features or ()):
        yield "/spec/features", f"The target {quoted(spec.target)} cannot be a feature too: it would predict itself."
    for name, options in spec.columns.items():
        if options.role and name == spec.target:
            yield "/spec/columns", f"The target {quoted(name)} takes no `role`."
        elif options.role in ("id", "ignore") and name in (spec.features or ()):
            yield "/spec/columns", f"{quoted(name)} has the role {options.role}, but `features` lists it."
    if spec.duplicates.action == "group" and spec.duplicates.key and spec.split and spec.split.column:
        yield "/spec/duplicates", "A `key` for `group` would clash with the split's own `column`. Use one of them."


def _rule_faults(spec: Spec, rows: Table, roles: Roles) -> Iterator[Fault]:
    for step in FITTED_STEPS:
        covered: set[str] = set()
        for pointer, rule in spec.located_rules(step):
            if spec.target and getattr(rule, "by", None) == spec.target:
                yield f"{pointer}/by", "Filling by the target would leak it into the features. Group by a feature."
            names = set(rule.columns or ())
            pointer = f"{pointer}/columns"
            if spec.target in names:
                names.remove(spec.target)
                if step != "outliers" or rule.action != "drop_rows" or rule.method == "random_forest":
                    yield pointer, "Only an outlier rule with `action` drop_rows may name the target."
                elif spec.task == "classification":
                    yield pointer, "An outlier rule cannot name a target that holds classes."
            if others := sorted(names.difference(roles.features)):
                yield pointer, f"{listed(others)} is not a feature. List it in `features`, or give it that `role`."
            unsuited = sorted(name for name in names if name in rows.columns and not rule.suits(rows[name]))
            if unsuited and step != "select" and rule.method != "none":
                yield pointer, _unsuited(rule.method, unsuited, rows)
            if rule.is_exclusive:
                if twice := sorted(names & covered):
                    yield pointer, f"Two `{step}` rules name {listed(twice)}. Keep one."
                covered |= names


def _task_faults(spec: Spec, target: Target | None) -> Iterator[Fault]:
    needy = {"outliers": ("random_forest",), "encode": ("target",), "select": ("k_best",)}
    if target is None:
        for step, methods in needy.items():
            for pointer, rule in spec.located_rules(step):
                if rule.method in methods:
                    yield pointer, f"'{rule.method}' needs a `target`."
        for key in ("task", "model", "search", "learning_curve", "positive_label"):
            if getattr(spec, key) is not None:
                yield f"/spec/{key}", f"`{key}` needs a `target`."
    if spec.split and spec.split.stratify and target is None:
        yield "/spec/split/stratify", "`stratify` needs a `target`."
    if spec.active_rules("balance") and spec.task != "classification":
        yield "/spec/balance", "`balance` needs a target with classes."
    if target and spec.split and spec.split.folds is None and (spec.search or spec.learning_curve):
        yield "/spec/split/folds", "A search or a learning curve needs `folds`."


def _model_faults(spec: Spec, rows: Table) -> Iterator[Fault]:
    model = spec.model
    if model is None or spec.task is None:
        return
    for_classes = spec.task == "classification"
    if model.method in (("linear", "ridge", "lasso") if for_classes else ("logistic",)):
        instead = "logistic" if for_classes else "ridge"
        yield "/spec/model/method", f"'{model.method}' does not do {spec.task}. Use '{instead}', or set `task`."
    if model.loss and (model.loss == "cross_entropy") != for_classes:
        yield "/spec/model/loss", f"'{model.loss}' is no loss for {spec.task}."
    if (spec.bias_variance.loss != "mse") != for_classes:
        yield "/spec/bias_variance/loss", f"'{spec.bias_variance.loss}' is no loss for {spec.task}."
    if spec.search and (spec.search.metric not in ("mse", "rmse", "mae", "r2")) != for_classes:
        yield "/spec/search/metric", f"'{spec.search.metric}' is no metric for {spec.task}."
    if model.method == "knn" and any(rule.method == "class_weight" for rule in spec.rules("balance")):
        yield "/spec/balance", "'knn' takes no weights. Use `oversample`."

    def uncovered(step: str) -> list[str]:
        covered = {name for _, names in assign_columns(spec, step, rows, Context()) for name in names}
        return [name for name in rows.columns if name not in covered]

    if raw := [name for name in uncovered("encode") if rows[name].kind != "number"]:
        yield "/spec/encode", f"A model needs numbers, but {listed(raw)} is not encoded."
    makes_gaps = any(rule.action == "missing" for rule in spec.active_rules("outliers"))
    gaps = [name for name in uncovered("impute") if makes_gaps or rows[name].missing().any()]
    if gaps and model.method not in _TAKE_GAPS:
        yield (
            "/spec/impute",
            f"'{model.method}' cannot take the gaps in {listed(gaps)}. Impute them, or use 'boosting'.",
        )
