"""Deciding which columns each rule of the spec applies to.

A step, such as `impute`, is a list of rules. Each rule has one method, such as `median`, and may name its `columns`.
The fit loop uses the assignments to fit the rules, and the checks use them to foresee what a fit will do.
"""

from collections.abc import Iterator
from typing import NamedTuple

from service_core.pipeline.spec import DEFAULT_RULES, FITTED_STEPS, Spec
from service_core.steps.base import Context, Rule
from service_core.table import Table


class Assignment(NamedTuple):
    """A rule, and the columns that it applies to."""

    rule: Rule
    names: list[str]


def assign_columns(spec: Spec, step: str, table: Table, context: Context) -> Iterator[Assignment]:
    """Yield each rule of a step with its columns.

    A rule that names a column takes precedence over a rule without `columns`, which takes precedence over the step's
    default.
    """
    rules = spec.rules(step) + [rule for rule in DEFAULT_RULES[step] if not rule.is_off]
    if all(rule.is_off for rule in rules):
        return
    rule_class = FITTED_STEPS[step]
    if rule_class.covers_target:  # the step transforms the target, and no feature
        if context.target and not rules[0].is_off:
            yield Assignment(rules[0], [context.target])
        return
    named_by_rule = [_named_by(rule, table, context) for rule in rules]
    # A rule without `columns` skips these. Helpers are columns that rules consult, but that are not features.
    unavailable = set(context.helpers)
    if not rule_class.is_cleaning_step:
        # A cleaning step, such as `impute`, keeps a column's units. The others, such as the scaler, must skip a
        # column that a later rule needs in its original units. `own_rules` are the active rules of every step.
        unavailable.update(
            name for rule in spec.own_rules() if rule.needs_unscaled_input for name in rule.columns or ()
        )
    # An exclusive rule keeps the step's other rules off its columns. A rule with the method `none` does so too.
    for rule, names in zip(rules, named_by_rule, strict=True):
        if rule.claims_its_columns:
            unavailable.update(names)
    for rule, names in zip(rules, named_by_rule, strict=True):
        if not rule.columns:
            names = [name for name, column in table.columns.items() if name not in unavailable and rule.suits(column)]
            if rule.claims_its_columns:
                unavailable.update(names)
        if names and not rule.is_off:
            yield Assignment(rule, names)


def _named_by(rule: Rule, table: Table, context: Context) -> list[str]:
    """Return the columns of the table that a rule names, directly or as the source of a column that a step added."""
    if not rule.columns:
        return []
    if not rule.covers_generated_columns:
        return [name for name in dict.fromkeys(rule.columns) if name in table.columns or name == context.target]
    # For `scaler` and `select`, a name also covers what earlier steps made from that column, such as its powers.
    # A product of two columns belongs to a rule only if it names both.
    wanted = set(rule.columns)
    covered = [name for name in table.columns if wanted.issuperset(table.sources_of(name))]
    return [name for name in covered if rule.suits(table[name])]


def assign_inputs(spec: Spec, rows: Table, context: Context) -> dict[str, list[Assignment]]:
    """Assign every step's rules to the input columns. Columns that steps will add are not known before a fit."""
    return {step: list(assign_columns(spec, step, rows, context)) for step in FITTED_STEPS}
