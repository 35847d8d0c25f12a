"""Checking that a well-formed spec suits a particular table. All of these checks run before a job is queued.

`check_columns` runs before the table is cleaned, and `check_job` once the features and the task are known. Each raises
one `Problem` that lists the errors, with a JSON pointer into the spec for each.

The spec is the user's description of a pipeline. Each of its steps, such as `impute`, is a list of rules, and an
assignment is a rule with the columns that it will cover. `context` gives the target's name and its number of classes,
which is 0 for regression.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from service_core.documents.notices import FieldError
from service_core.metrics import METRICS
from service_core.models.base import Model
from service_core.pipeline.assignment import Assignment, assign_inputs
from service_core.pipeline.evaluation_spec import PredictionRange
from service_core.pipeline.loop import check_width
from service_core.pipeline.monotone import monotone_errors
from service_core.pipeline.spec import FITTED_STEPS, Spec, default_model, in_member
from service_core.problems import Problem, listed, overflow_problem, pointer_to, quoted, refuse_if_any
from service_core.steps.base import Context, Rule, SpecError
from service_core.table import Array, Table

_KIND_IN_WORDS = {"number": "numbers", "datetime": "dates", "category": "labels", "text": "text"}
_LARGEST_INPUT = 1e100  # leaves room for squares and their sums below the float64 limit of about 1e308
_KEYS_NEEDING_TARGET = ("task", "model", "search", "learning_curve", "positive_label", "threshold", "costs", "score_by")


def check_columns(spec: Spec, table: Table) -> None:
    """Run the checks that must pass before the `clean` rules can run."""
    refuse_if_any("invalid_spec", [*_role_errors(spec), *_derived_errors(spec), *_clean_errors(spec, table)])


def check_job(spec: Spec, features: Table, context: Context) -> None:
    """Check the task, the steps and the model against the features. The spec's defaults must be filled in.

    A blend, which averages several models, is checked member by member.
    """
    errors = [*_task_errors(spec, context)]
    if spec.model and spec.task and not spec.members():
        assigned = assign_inputs(spec, features, context)
        errors += _model_errors(spec, spec.model, context)
        errors += monotone_errors(spec, features, context)
        assignments = [assignment for of_step in assigned.values() for assignment in of_step]
        errors += _input_errors(spec.model, features, assignments)
    check_steps(spec, features, context, errors)
    for number, (_, member) in enumerate(spec.members()):
        try:
            check_job(member, features, context)
        except Problem as problem:
            raise problem.at(in_member("/spec", number), f"Member {number} of the blend: ") from None


def check_steps(spec: Spec, features: Table, context: Context, other_errors: Sequence[FieldError] = ()) -> None:
    """Check the steps that are fitted in every fold, and raise their errors together with `other_errors`."""
    refuse_if_any("invalid_spec", [*_step_errors(spec, features, context), *other_errors])
    _check_magnitudes(features, context)
    for step, assignments in assign_inputs(spec, features, context).items():
        for rule, names in assignments:
            try:
                rule.check_values(features, names)
            except Problem as problem:
                raise problem.at(f"/spec/{step}") from None
    check_width(estimate_width(spec, features))


def estimate_width(spec: Spec, rows: Table) -> int:
    """Estimate the number of columns after encoding."""
    assigned = assign_inputs(spec, rows, Context())
    return len(rows.columns) + sum(rule.added_width(rows, names) for step in assigned.values() for rule, names in step)


def _error(pointer: str, message: str) -> FieldError:
    return FieldError(pointer=pointer, message=message)


def _as_field_error(pointer: str, error: SpecError) -> FieldError:
    return _error(f"{pointer}/{error.key}" if error.key else pointer, error.message)


def _unsuited_message(method: str, names: list[str], table: Table) -> str:
    return f"This '{method}' rule does not suit {listed(names)}, which holds {_KIND_IN_WORDS[table[names[0]].kind]}."


def _role_errors(spec: Spec) -> Iterator[FieldError]:
    features = spec.features or ()
    if spec.target in features:
        message = f"The target {quoted(spec.target)} cannot be a feature too: it would predict itself."
        yield _error("/spec/features", message)
    for name, options in spec.columns.items():
        if options.role and name == spec.target:
            yield _error("/spec/columns", f"The target {quoted(name)} takes no `role`.")
        elif options.role in ("id", "ignore") and name in features:
            yield _error("/spec/columns", f"{quoted(name)} has the role {options.role}, but `features` lists it.")
    if spec.duplicates.groups_by_key and spec.split and spec.split.column:
        message = (
            "Grouping duplicates by `key` would clash with the split's own `column`. Use only one of them, or set "
            "`duplicates.action` to keep."
        )
        yield _error("/spec/duplicates", message)


def _derived_errors(spec: Spec) -> Iterator[FieldError]:
    for name, options in spec.columns.items():
        if name in spec.derive and options.model_dump(exclude={"role"}):
            message = f"{quoted(name)} is derived, so its formula decides what it holds. Only its `role` can be set."
            yield _error(pointer_to("spec", "columns", name), message)


def _clean_errors(spec: Spec, table: Table) -> Iterator[FieldError]:
    for position, rule in enumerate(spec.clean_rules()):
        pointer = spec.pointer("clean", position)
        # A `compare` rule consults two columns, `left` and `right`, and may blank both cells where it fails.
        named = [*(rule.columns or ()), *rule.consulted_columns().values()]
        if derived := [name for name in named if name in spec.derive]:
            yield _error(pointer, f"`clean` runs before `derive`, so it cannot name {listed(derived)}.")
            continue
        unsuited = [name for name in rule.columns or () if not rule.suits(table[name])]
        if unsuited and not rule.is_off:
            yield _error(f"{pointer}/columns", _unsuited_message(rule.method, unsuited, table))
        if rule.blanks_by_comparison and spec.target in rule.consulted_columns().values():
            yield _error(pointer, "Blanking a feature because of the target would leak it. Use `drop_rows`.")


def _step_errors(spec: Spec, features: Table, context: Context) -> Iterator[FieldError]:
    """Yield the errors of each fitted step's rules, including conflicts between rules."""
    # `own_rules` are the active rules of every step, without those that a blend's members set.
    in_original_units = {name for rule in spec.own_rules() if rule.needs_unscaled_input for name in rule.columns or ()}
    for step in FITTED_STEPS:
        already_named: set[str] = set()
        for position, rule in enumerate(spec.rules(step)):
            errors = [*_column_errors(rule, features, context)]
            if not rule.is_off:
                errors += rule.spec_errors(context)
            if rule.needs_target and spec.target is None:
                errors.append(SpecError("", f"'{rule.method}' needs a `target`."))
            # Steps such as `power`, `polynomial` and `scaler` change units before `encode` sees a column. Rules
            # that clean, such as `impute`, keep the units, and chained rules (those of `select`) run after `encode`.
            changes_units = not (rule.is_cleaning_step or rule.encodes or rule.takes_previous_output or rule.is_off)
            if changes_units and (rescaled := sorted(in_original_units.intersection(rule.columns or ()))):
                errors.append(
                    SpecError("columns", f"`encode` needs {listed(rescaled)} in its own units. Leave it out here.")
                )
            if rule.claims_its_columns:
                if named_twice := sorted(already_named.intersection(rule.columns or ())):
                    errors.append(SpecError("columns", f"Two `{step}` rules name {listed(named_twice)}. Keep one."))
                already_named.update(rule.columns or ())
            yield from (_as_field_error(spec.pointer(step, position), error) for error in errors)


def _column_errors(rule: Rule, features: Table, context: Context) -> Iterator[SpecError]:
    names = sorted(set(rule.columns or ()))
    if context.target in names and not rule.may_name_target:
        yield SpecError("columns", "Only an outlier rule with `action` drop_rows may name the target.")
    if others := [name for name in names if name not in features.columns and name != context.target]:
        yield SpecError("columns", f"{listed(others)} is not a feature. List it in `features`, or give it that `role`.")
    unsuited = [name for name in names if name in features.columns and not rule.suits(features[name])]
    # Chained rules (those of `select`) run after encoding, so they may name columns of labels too.
    if unsuited and not rule.is_off and not rule.takes_previous_output:
        yield SpecError("columns", _unsuited_message(rule.method, unsuited, features))


def _task_errors(spec: Spec, context: Context) -> Iterator[FieldError]:
    assert spec.split is not None
    if isinstance(spec.prediction_range, PredictionRange) and spec.task != "regression":
        yield _error("/spec/prediction_range", "`prediction_range` is for regression, which needs a numeric `target`.")
    if spec.target is None:
        for key in _KEYS_NEEDING_TARGET:
            if getattr(spec, key) is not None:
                yield _error(f"/spec/{key}", f"`{key}` needs a `target`.")
        if spec.split.stratify:
            yield _error("/spec/split/stratify", "`stratify` needs a `target`.")
        return
    if spec.split.folds is None and (spec.search or spec.learning_curve or spec.score_by):
        yield _error("/spec/split/folds", "A search, a learning curve and `score_by` need `folds`.")
    yield from _decision_errors(spec, context)
    if (spec.bias_variance.loss == "mse") != (spec.task == "regression"):
        yield _error("/spec/bias_variance/loss", f"'{spec.bias_variance.loss}' is not a loss for {spec.task}.")
    if spec.search and spec.search.metric:
        yield from _search_metric_errors(spec, spec.search.metric, context)


def _decision_errors(spec: Spec, context: Context) -> Iterator[FieldError]:
    """Yield the errors in `threshold` and `costs`, which turn probabilities into predicted classes."""
    for key in ("threshold", "costs"):
        if getattr(spec, key) is not None and context.n_classes != 2:
            yield _error(f"/spec/{key}", f"`{key}` is for a target of two classes.")
    if spec.costs and spec.threshold is not None:
        yield _error("/spec/threshold", "`costs` sets the threshold, so give `costs` or `threshold`, but not both.")
    if isinstance(spec.threshold, str) and spec.split and spec.split.folds is None:
        yield _error("/spec/threshold", "A threshold is tuned on out-of-fold predictions, so it needs `split.folds`.")


def _search_metric_errors(spec: Spec, name: str, context: Context) -> Iterator[FieldError]:
    metric = METRICS[name]
    if metric.task != spec.task:
        yield _error("/spec/search/metric", f"'{name}' is not a metric for {spec.task}.")
    elif not metric.is_objective:
        yield _error("/spec/search/metric", f"'{name}' does not measure how good a model is, so it cannot choose one.")
    elif not metric.applies(context.n_classes, has_costs=spec.costs is not None):
        yield _error("/spec/search/metric", f"'{name}' needs {'`costs`' if metric.needs_costs else 'two classes'}.")


def _model_errors(spec: Spec, model: Model, context: Context) -> Iterator[FieldError]:
    assert spec.task is not None
    if spec.task not in model.tasks:
        instead = default_model(spec.task).method
        message = f"'{model.method}' does not do {spec.task}. Use '{instead}', or set `task`."
        yield _error("/spec/model/method", message)
    yield from (_as_field_error("/spec/model", error) for error in model.spec_errors(context))
    if not model.takes_weights and any(rule.weights_rows for rule in spec.active_rules()):
        yield _error("/spec/balance", f"'{model.method}' takes no weights. Use `oversample`.")


def _input_errors(model: Model, features: Table, assigned: list[Assignment]) -> Iterator[FieldError]:
    """Report the labels and missing values that the steps would leave, and that the model cannot take."""
    encoded = {name for rule, names in assigned if rule.encodes for name in names}
    if unencoded := [
        name for name, column in features.columns.items() if column.kind != "number" and name not in encoded
    ]:
        yield _error("/spec/encode", f"A model needs numbers, but {listed(unencoded)} is not encoded.")
    if model.allows_missing:
        return
    imputed = {name for rule, names in assigned if rule.imputes for name in names}
    blanked = {name for rule, names in assigned if rule.makes_missing for name in names}
    not_imputed = features.without(imputed).columns
    if incomplete := [name for name, column in not_imputed.items() if name in blanked or column.missing().any()]:
        message = (
            f"'{model.method}' cannot take the missing values in {listed(incomplete)}. Impute them, or use 'boosting'."
        )
        yield _error("/spec/impute", message)


def _check_magnitudes(features: Table, context: Context) -> None:
    numbers = {name: features[name].values for name in features.names_of("number")}
    if context.target and not context.n_classes:
        numbers[context.target] = features.y
    if huge := [name for name, values in numbers.items() if _largest_magnitude(values) > _LARGEST_INPUT]:
        raise overflow_problem(huge)


def _largest_magnitude(values: Array) -> float:
    return float(max(np.fmax.reduce(values), -np.fmin.reduce(values)))
