"""Fitting the spec's preprocessing steps in order, as a scikit-learn `Pipeline` does.

Every fit goes through `fit_steps`: the final one, and that of each fold and bootstrap sample. It returns `FittedSteps`,
which transforms other rows. A step is a list of rules, and fitting a `Rule` gives a `Learned`, which holds its
parameters. A `Context` gives the rules facts about the job, such as its seed, and collects their warnings. A
`ChangeLog`, if one is passed, records the cells and rows that each rule changes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from service_core import limits
from service_core.documents.notices import Notice
from service_core.labels import aligned_levels
from service_core.pipeline.assignment import assign_columns
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.evaluation_spec import PredictionRange
from service_core.pipeline.spec import CLEANING_STEPS, SHAPING_STEPS, Spec
from service_core.problems import Problem, counted, notice, overflow_problem, require_at_most
from service_core.steps.base import Context, Learned, Rule
from service_core.table import Array, Column, Table

# Losing more than the first share of the rows is worth a warning, and losing more than the second is serious.
_WARNING_DROPPED_SHARE = 0.05
_SERIOUS_DROPPED_SHARE = 0.5
_HUGE_VALUE = 1e150  # its square is near the float64 limit of about 1e308


@dataclass(frozen=True)
class FittedSteps:
    """The spec's steps as they were fitted on one set of training rows.

    Cleaning steps (outliers, imputation) keep the original units and labels. Shaping steps (scaling, encoding and so
    on) turn the cleaned columns into the model's features. `apply` aligns the labels, cleans, and then shapes.
    """

    levels: dict[str, dict[str, int]]  # each category's training levels, with their counts
    helpers: frozenset[str] = frozenset()  # columns that rules consult, but that are not features
    cleaning: list[Learned] = field(default_factory=list)
    shaping: list[Learned] = field(default_factory=list)
    # The cleaning steps that the `cleaned` output leaves out: the default imputation of a job without a target.
    skipped_when_cleaning: Sequence[Learned] = ()
    prediction_range: PredictionRange | None = None
    # Whether labels such as AA and aa can stay distinct in `align`. It is false for pipelines of format version 1.
    strict_spelling: bool = True

    def with_steps(self, steps: Sequence[Learned]) -> "FittedSteps":
        """Return a copy that has these fitted steps instead, sorted into cleaning and shaping."""
        cleaning = [learned for learned in steps if learned.step in CLEANING_STEPS]
        return replace(self, cleaning=cleaning, shaping=[learned for learned in steps if learned.step in SHAPING_STEPS])

    def align(self, table: Table, log: ChangeLog | None = None) -> Table:
        """Give labels their training spelling, such as `male` for `Male`, `3` for `3.0` and `true` for `1`."""
        changed = {}
        for name, counts in self.levels.items():
            if name not in table.columns:
                continue
            aligned = aligned_levels(table[name], counts, strict_spelling=self.strict_spelling)
            if aligned is not table[name]:
                changed[name] = aligned
        if log and changed:
            log.rule("columns", "match_levels").columns(table, table.updated(changed))
        return table.updated(changed)

    def apply_cleaning(self, aligned: Table, log: ChangeLog | None = None) -> Table:
        """Apply the cleaning steps, and drop the helper columns."""
        return apply_all(self.cleaning, aligned, log).without(self.helpers)

    def skips_when_cleaning(self, learned: Learned) -> bool:
        return any(learned is skipped for skipped in self.skipped_when_cleaning)

    def apply_cleaning_for_output(self, aligned: Table, log: ChangeLog | None = None) -> Table:
        """Return the rows for the user's `cleaned` output, which omits the steps in `skipped_when_cleaning`."""
        return apply_all([step for step in self.cleaning if not self.skips_when_cleaning(step)], aligned, log)

    def apply_shaping(self, cleaned: Table) -> Table:
        """Apply the shaping steps to cleaned rows, which gives the features that the model gets."""
        ready = apply_all(self.shaping, cleaned)
        _check_overflow(self.shaping, ready)
        return ready

    def apply(self, table: Table) -> Table:
        return self.apply_shaping(self.apply_cleaning(self.align(table)))

    def transform_target(self, values: Array) -> Array:
        for learned in self.cleaning:
            values = learned.transform_target(values)
        return values

    def restore_target(self, predictions: Array) -> Array:
        """Undo `transform_target`, which brings predictions back to the target's original units."""
        for learned in reversed(self.cleaning):
            predictions = learned.restore_target(predictions)
        return predictions

    def clip(self, predictions: Array) -> Array:
        return self.prediction_range.clip(predictions) if self.prediction_range else predictions

    @property
    def alters_training_rows(self) -> bool:
        """Whether the model is trained on something other than the output of `apply`, apart from dropped rows."""
        return any(learned.alters_training_rows for learned in self.cleaning + self.shaping)


class StepsFit(NamedTuple):
    steps: FittedSteps
    cleaned: Table  # the training rows after the cleaning steps
    ready: Table  # the training rows as the model gets them


def fit_steps(spec: Spec, train: Table, context: Context, log: ChangeLog | None = None) -> StepsFit:
    """Fit every step in order. It is given the training rows only, so no step can leak from other rows."""
    prediction_range = _prediction_range(spec, train, context)
    cleaning, default_steps, cleaned = _fit_stage(spec, CLEANING_STEPS, train, context, log)
    advice = "Clipping or imputing would keep them."
    context.notices += dropped_rows_notices(len(train), len(cleaned), "In training, outlier and impute rules", advice)
    # Only the labels are still needed. Freeing the numbers keeps a fold at two copies of its rows.
    train = train.only(train.names_of("category", "text"))
    cleaned = cleaned.without(context.helpers)
    shaping, _, ready = _fit_stage(spec, SHAPING_STEPS, cleaned, context, log)
    _check_overflow(shaping, ready)
    levels = {name: known_levels(name, column, cleaning + shaping) for name, column in train.columns.items()}
    # Without a target no model needs complete rows, so the user's file keeps the missing values that no rule names.
    skipped = [] if spec.target else default_steps
    steps = FittedSteps(
        levels,
        helpers=context.helpers,
        cleaning=cleaning,
        shaping=shaping,
        skipped_when_cleaning=skipped,
        prediction_range=prediction_range,
    )
    return StepsFit(steps, cleaned, ready)


def _prediction_range(spec: Spec, train: Table, context: Context) -> PredictionRange | None:
    """Return the bounds to which regression predictions are clipped, or None for no clipping.

    `auto` is resolved from these training rows, so that a fold's bounds never depend on its validation rows.
    """
    if train.target is None or context.n_classes:
        return None
    if spec.prediction_range == "auto":
        return PredictionRange(min=0) if train.y.min() >= 0 else None
    return spec.prediction_range


def known_levels(name: str, column: Column, steps: Sequence[Learned]) -> dict[str, int]:
    """Return the levels that a pipeline stores for a column, with their counts.

    Free text is not stored, apart from the texts that a step looks up.
    """
    counts = column.seen_levels()
    if column.kind != "text":
        return counts
    looked_up = {level for learned in steps for level in learned.levels_looked_up(name)}
    return {level: count for level, count in counts.items() if level in looked_up}


class _StageFit(NamedTuple):
    learned: list[Learned]
    defaults: list[Learned]  # those of `learned` that come from a step's default, and not from the spec
    train: Table  # the training rows after these steps


def _fit_stage(spec: Spec, steps: list[str], train: Table, context: Context, log: ChangeLog | None) -> _StageFit:
    """Fit the rules of these steps in order, each on the training rows as the one before it left them."""
    fitted = []
    defaults = []
    for step in steps:
        columns_before_step = train.columns.keys()
        # These are the spec's rules and then the step's default, each with the columns that it covers.
        for rule, names in assign_columns(spec, step, train, context):
            if rule.takes_previous_output:
                names = _columns_for_chained_rule(rule, names, train, columns_before_step)
            if names:
                learned, train = _fit_rule(step, rule, names, train, context, log)
                fitted.append(learned)
                if not spec.asks_for(step, rule):
                    defaults.append(learned)
    return _StageFit(fitted, defaults, train)


def _columns_for_chained_rule(
    rule: Rule, names: list[str], train: Table, columns_before_step: Collection[str]
) -> list[str]:
    """Return the columns for a rule that runs on the output of its step's earlier rules, as those of `select` do.

    These are the columns of `names` that the earlier rules kept and, if the rule names none, those that they added.
    """
    covered = set(names)
    return [name for name in train.columns if name in covered or (not rule.columns and name not in columns_before_step)]


def _fit_rule(
    step: str, rule: Rule, names: list[str], train: Table, context: Context, log: ChangeLog | None
) -> tuple[Learned, Table]:
    """Fit one rule. Return it with the training rows as it leaves them, which may be fewer or more than before."""
    try:
        learned = rule.fit(train, names, context)
    except ValidationError as error:
        # The fitted parameters overflowed, and their validation refuses infinity.
        raise overflow_problem(_overflowing_columns(train, names)) from error
    resampled = learned.resample(train, context)  # drops, adds or weights rows, and changes no column
    if len(resampled) < min(2, len(train)):
        detail = f"'{rule.method}' leaves {len(resampled)} of {len(train)} training rows. Clip or fill instead."
        raise Problem("too_few_rows", detail, pointer=f"/spec/{step}")
    # Unlike `apply`, this may also transform the target, or cross-fit so that a row's target cannot leak into it.
    applied = learned.apply_to_training(resampled, context)
    check_width(len(applied.columns))
    if log:
        log.of(learned).rows(train, resampled)
        log.of(learned).columns(resampled, applied)
    return learned, applied


def dropped_rows_notices(n_before: int, n_after: int, rules: str, advice: str) -> list[Notice]:
    """Warn if so many rows were dropped that the rest may not represent the data.

    `rules` starts the message by saying what dropped them, and `advice` ends it.
    """
    share = 1 - n_after / n_before
    if n_before - n_after <= _WARNING_DROPPED_SHARE * n_before:
        return []
    message = (
        f"{rules} dropped {n_before - n_after:,} of {counted(n_before, 'row')} ({share:.0%}), so the remaining rows "
        f"may not represent the data. {advice}"
    )
    return [notice("many_rows_dropped", message, severity="serious" if share > _SERIOUS_DROPPED_SHARE else "warning")]


def apply_all(steps: Sequence[Learned], table: Table, log: ChangeLog | None = None) -> Table:
    for learned in steps:
        applied = learned.apply(table)
        if log and applied is not table:
            log.of(learned).columns(table, applied)
        table = applied
    return table


def _check_overflow(steps: Sequence[Learned], ready: Table) -> None:
    if any(learned.can_overflow for learned in steps):
        require_finite(ready)


def check_width(width: int) -> None:
    advice = "Lower `max_levels` or `degree`, or list fewer `features`."
    require_at_most(width, limits.OUTPUT_COLUMNS, "The number of output columns", advice, "/spec")


def check_cells(count: int, pointer: str) -> None:
    advice = "Send fewer rows at a time, or make fewer output columns."
    require_at_most(count, limits.OUTPUT_CELLS, "The number of rows times output columns", advice, pointer)


def _overflowing_columns(table: Table, names: Collection[str]) -> list[str]:
    """Return the number columns to blame for an overflow: those with huge values, or else all of `names`."""
    numbers = [name for name in table.names_of("number") if name in names]
    return [name for name in numbers if (abs(table[name].values) > _HUGE_VALUE).any()] or numbers


def require_finite(table: Table) -> None:
    if names := table.names_where(table.names_of("number"), np.isinf):
        raise overflow_problem(names)
