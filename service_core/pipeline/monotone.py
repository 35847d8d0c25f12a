"""Checking that preprocessing does not break a model's monotone constraints.

With `model.monotone`, a user asks that the prediction only rise, or only fall, with a column. The model enforces this
on the feature that it gets. That holds for the user's original column only if every step keeps the column's order, and
no other feature is derived from it. This is checked before the job is queued.
"""

from collections.abc import Iterator

from service_core.documents.notices import FieldError
from service_core.pipeline.assignment import Assignment, assign_inputs
from service_core.pipeline.spec import Spec
from service_core.problems import did_you_mean, listed, pointer_to, quoted
from service_core.steps.base import Context
from service_core.steps.derive import columns_read, formulas_needed_for
from service_core.table import Table

_ADVICE_BY_KIND = {
    "number": "Leave the column out of that rule, or drop the constraint.",
    "datetime": "Derive a number of days from it, and constrain that.",
}
_ADVICE_FOR_LABELS = "Labels need the `encode` method ordinal, with their `order`."


def monotone_errors(spec: Spec, features: Table, context: Context) -> Iterator[FieldError]:
    """Yield an error for each constrained column that is not a feature, or whose constraint would not hold."""
    for name in spec.model.monotone_columns if spec.model else ():
        pointer = pointer_to("spec", "model", "monotone", name)
        if name not in features.columns:
            message = f"{quoted(name)} is not a feature. {did_you_mean(name, features.columns)}"
            yield FieldError(pointer=pointer, message=message)
            continue
        if derived := _features_derived_from(name, spec, features):
            message = (
                f"The model also sees {quoted(name)} through {listed(derived)}, so the constraint would not hold. "
                "Leave those features out, or constrain them instead of this column."
            )
            yield FieldError(pointer=pointer, message=message)
        for step, (rule, names) in _rules_by_step(spec, features, context):
            if rule.breaks_monotonicity(name, names):
                advice = _ADVICE_BY_KIND.get(features[name].kind, _ADVICE_FOR_LABELS)
                message = f"The `{step}` rule '{rule.method}' would break the constraint on {quoted(name)}. {advice}"
                yield FieldError(pointer=pointer, message=message)


def _features_derived_from(name: str, spec: Spec, features: Table) -> list[str]:
    derived = []
    for feature in features.columns:
        if any(name in columns_read(formula) for formula in formulas_needed_for([feature], spec.derive).values()):
            derived.append(feature)
    return derived


def _rules_by_step(spec: Spec, features: Table, context: Context) -> Iterator[tuple[str, Assignment]]:
    """Yield each active rule with the name of its step and the input columns that it may affect."""
    for step, assignments in assign_inputs(spec, features, context).items():
        yield from ((step, assignment) for assignment in assignments if not assignment.rule.takes_previous_output)
        # Chained rules (those of `select`) run after encoding, so they also cover inputs that start as labels.
        for rule in spec.rules(step):
            if rule.takes_previous_output and not rule.is_off:
                yield step, Assignment(rule, rule.columns or list(features.columns))
