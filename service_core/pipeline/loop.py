"""The one loop that fits the steps: for the saved parameters, and again in every fold and resample."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from service_core import limits
from service_core.labels import aligned_levels
from service_core.pipeline.assignment import assign_columns
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.spec import CLEANING_STEPS, SHAPING_STEPS, Spec
from service_core.problems import Problem, counted, notice, require_at_most, too_large
from service_core.steps.base import Context, Learned, Rule
from service_core.table import Array, Column, Table


@dataclass(frozen=True)
class FittedSteps:
    """The steps as they were fitted on some training rows."""

    levels: dict[str, dict[str, int]]  # each category's levels in those rows, with their counts
    helpers: frozenset[str]
    cleaning: list[Learned]
    shaping: list[Learned]
    unasked: Sequence[Learned] = ()  # those that come from a step's default, and not from the spec
    tells_variants_apart: bool = True  # false for format 1, which takes any variant of a level for that level

    def with_steps(self, steps: Sequence[Learned]) -> "FittedSteps":
        cleaning = [learned for learned in steps if learned.step in CLEANING_STEPS]
        return replace(self, cleaning=cleaning, shaping=[learned for learned in steps if learned.step in SHAPING_STEPS])

    def align(self, table: Table, log: ChangeLog | None = None) -> Table:
        """Take `Male` for `male`, `3.0` for `3` and `1` for `true`, where training saw only the other spelling."""
        changed = {}
        for name, counts in self.levels.items():
            if name not in table.columns:
                continue
            aligned = aligned_levels(table[name], counts, tells_variants_apart=self.tells_variants_apart)
            if aligned is not table[name]:
                changed[name] = aligned
        if log and changed:
            log.rule("columns", "match_levels").columns(table, table.updated(changed))
        return table.updated(changed)

    def clean(self, aligned: Table, log: ChangeLog | None = None) -> Table:
        return apply_all(self.cleaning, aligned, log).without(self.helpers)

    def clean_as_asked(self, aligned: Table) -> Table:
        asked = [learned for learned in self.cleaning if not any(learned is other for other in self.unasked)]
        return apply_all(asked, aligned)

    def shape(self, cleaned: Table) -> Table:
        ready = apply_all(self.shaping, cleaned)
        _check_overflow(self.shaping, ready)
        return ready

    def apply(self, table: Table) -> Table:
        return self.shape(self.clean(self.align(table)))

    def transform_target(self, values: Array) -> Array:
        for learned in self.cleaning:
            values = learned.transform_target(values)
        return values

    def restore_target(self, predictions: Array) -> Array:
        for learned in reversed(self.cleaning):
            predictions = learned.restore_target(predictions)
        return predictions

    @property
    def alters_training_rows(self) -> bool:
        return any(learned.alters_training_rows for learned in self.cleaning + self.shaping)


class StepsFit(NamedTuple):
    steps: FittedSteps
    cleaned: Table  # the training rows after the cleaning steps
    ready: Table  # the training rows as the model gets them


def fit_steps(spec: Spec, train: Table, context: Context, log: ChangeLog | None = None) -> StepsFit:
    """This is handed training rows only, which is why nothing leaks."""
    cleaning, unasked, cleaned = _fit_stage(spec, CLEANING_STEPS, train, context, log)
    _warn_of_dropped_rows(len(train), len(cleaned), context)
    # Letting go of the numbers keeps a fold to two copies of its rows.
    train = train.only(train.names_of("category", "text"))
    cleaned = cleaned.without(context.helpers)
    shaping, _, ready = _fit_stage(spec, SHAPING_STEPS, cleaned, context, log)
    _check_overflow(shaping, ready)
    levels = {name: known_levels(name, column, cleaning + shaping) for name, column in train.columns.items()}
    return StepsFit(FittedSteps(levels, context.helpers, cleaning, shaping, unasked), cleaned, ready)


def known_levels(name: str, column: Column, steps: Sequence[Learned]) -> dict[str, int]:
    """With their counts. Free text is not kept, other than what a step looks up."""
    counts = column.seen_levels()
    if column.kind != "text":
        return counts
    looked_up = {level for learned in steps for level in learned.levels_looked_up(name)}
    return {level: count for level, count in counts.items() if level in looked_up}


class _StageFit(NamedTuple):
    learned: list[Learned]
    unasked: list[Learned]
    train: Table


def _fit_stage(spec: Spec, steps: list[str], train: Table, context: Context, log: ChangeLog | None) -> _StageFit:
    fitted = []
    unasked = []
    for step in steps:
        at_start = train.columns.keys()
        for rule, names in assign_columns(spec, step, train, context):
            if rule.runs_in_chain:
                names = _still_there(rule, names, train, at_start)
            if names:
                learned, train = _fit_rule(step, rule, names, train, context, log)
                fitted.append(learned)
                if not spec.asks_for(step, rule):
                    unasked.append(learned)
    return _StageFit(fitted, unasked, train)


def _still_there(rule: Rule, names: list[str], train: Table, at_start: Collection[str]) -> list[str]:
    """What earlier rules of the chain left of these columns and, for a rule that names none, what they made."""
    covered = set(names)
    return [name for name in train.columns if name in covered or (not rule.columns and name not in at_start)]


def _fit_rule(
    step: str, rule: Rule, names: list[str], train: Table, context: Context, log: ChangeLog | None
) -> tuple[Learned, Table]:
    try:
        learned = rule.fit(train, names, context)
    except ValidationError as error:
        # Learned parameters refuse to be infinite.
        raise too_large(_extreme(train, names)) from error
    resampled = learned.resample(train, context)
    if len(resampled) < min(2, len(train)):
        detail = f"'{rule.method}' leaves {len(resampled)} of {len(train)} training rows. Clip or fill instead."
        raise Problem("too_few_rows", detail, pointer=f"/spec/{step}")
    applied = learned.apply_to_training(resampled, context)
    check_width(len(applied.columns))
    if log:
        log.of(learned).rows(train, resampled)
        log.of(learned).columns(resampled, applied)
    return learned, applied


def _warn_of_dropped_rows(n_before: int, n_after: int, context: Context) -> None:
    dropped = n_before - n_after
    if dropped > 0.05 * n_before:
        message = (
            f"Outlier and impute rules dropped {dropped:,} of {counted(n_before, 'training row')} "
            f"({dropped / n_before:.0%}), so the rest may not represent the data. Clipping and filling keep them."
        )
        context.notices.append(notice("many_rows_dropped", message))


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
    fix = "Lower `max_levels` or `degree`, or list fewer `features`."
    require_at_most(width, limits.OUTPUT_COLUMNS, "The number of output columns", fix, "/spec")


def check_cells(count: int, pointer: str) -> None:
    fix = "Send fewer rows at a time, or make fewer output columns."
    require_at_most(count, limits.OUTPUT_CELLS, "The number of rows times output columns", fix, pointer)


def _extreme(table: Table, names: Collection[str]) -> list[str]:
    numbers = [name for name in table.names_of("number") if name in names]
    return [name for name in numbers if (abs(table[name].values) > 1e150).any()] or numbers


def require_finite(table: Table) -> None:
    if names := table.names_where(table.names_of("number"), np.isinf):
        raise too_large(names)
