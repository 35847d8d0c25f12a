"""The one loop that fits a pipeline: for the saved parameters, and again in every fold and resample."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import ValidationError

from service_core import limits
from service_core.formats.values.labels import fold_label
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.spec import CLEANING_STEPS, SHAPING_STEPS, Spec
from service_core.problems import Problem, counted, listed, notice
from service_core.steps.base import Context, Learned, Rule, require_at_most
from service_core.table import Table


@dataclass
class Fit:
    """A pipeline fitted on some training rows."""

    levels: dict[str, dict[str, int]]  # each category's levels in those rows, with their counts
    helpers: frozenset[str]
    cleaning: list[Learned]
    shaping: list[Learned]

    def clean(self, table: Table, log: ChangeLog | None = None) -> Table:
        return apply_all(self.cleaning, align_levels(table, self.levels, log), log).without(self.helpers)

    def shape(self, cleaned: Table) -> Table:
        return apply_all(self.shaping, cleaned)

    def apply(self, table: Table) -> Table:
        return self.shape(self.clean(table))

    @property
    def alters_training_rows(self) -> bool:
        """Whether the model may have trained on something else than `apply` gives for the same rows."""
        return any(learned.step == "balance" or learned.method == "target" for learned in self.shaping)

    @property
    def can_overflow(self) -> bool:
        """Inputs are checked to be of moderate size, and only powers can take them past a float's range."""
        return any(learned.step in ("power", "polynomial") for learned in self.shaping)


def apply_all(steps: Sequence[Learned], table: Table, log: ChangeLog | None = None) -> Table:
    for learned in steps:
        before = table
        table = learned.apply(table)
        if log and table is not before:
            log.rule(learned.step, learned.method, learned).columns(before, table)
    return table


def align_levels(table: Table, known: Mapping[str, Mapping[str, int]], log: ChangeLog | None) -> Table:
    """Take `Male` for `male`, and `3.0` for `3`, where training saw only the other spelling."""
    changed = {}
    for name, counts in known.items():
        column = table.columns.get(name)
        if column and any(level not in counts for level in column.levels):
            spellings = {fold_label(level): level for level in sorted(counts, key=counts.__getitem__)}
            labels = [level if level in counts else spellings.get(fold_label(level), level) for level in column.levels]
            if tuple(labels) != column.levels:
                changed[name] = column.relabelled(labels)
    if log and changed:
        log.rule("columns", "match_levels").columns(table, table.updated(changed))
    return table.updated(changed)


def fit_pipeline(
    spec: Spec, train: Table, context: Context, log: ChangeLog | None = None, stages: list[Table] | None = None
) -> tuple[Fit, Table]:
    """The fit, and the training rows as the model gets them. `stages` receives the cleaned rows on the way."""
    levels = {name: column.seen_levels() for name, column in train.columns.items() if column.has_levels}
    fit = Fit(levels, context.helpers, [], [])
    n_rows = len(train)
    for step in CLEANING_STEPS:
        train = _fit_step(spec, step, train, context, fit.cleaning, log)
    if (dropped := n_rows - len(train)) > 0.05 * n_rows:
        message = (
            f"Outlier and impute rules dropped {dropped:,} of {counted(n_rows, 'training row')} "
            f"({dropped / n_rows:.0%}), so the rest may not represent the data. Clipping and filling keep them."
        )
        context.notices.append(notice("many_rows_dropped", message))
    train = train.without(context.helpers)
    if stages is not None:
        stages.append(train)
    for step in SHAPING_STEPS:
        train = _fit_step(spec, step, train, context, fit.shaping, log)
    return fit, train


def _fit_step(
    spec: Spec, step: str, train: Table, context: Context, fitted: list[Learned], log: ChangeLog | None
) -> Table:
    original = train.columns.keys()
    for rule, names in assign_columns(spec, step, train, context):
        if step == "select":
            # These rules run in a chain, each on what the one before it left or made.
            covered = set(names) if rule.columns else {*names, *(train.columns.keys() - original)}
            if not (names := [name for name in train.columns if name in covered]):
                continue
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
            entry = log.rule(step, learned.method, learned)
            entry.rows(train, resampled)
            entry.columns(resampled, applied)
        fitted.append(learned)
        train = applied
    return train


def assign_columns(spec: Spec, step: str, table: Table, context: Context) -> Iterator[tuple[Rule, list[str]]]:
    """Each rule with its columns: named ones first, then what a general rule suits, then the step's default."""
    rules: list[Rule] = spec.rules(step)
    default = Spec.model_fields[step].default
    defaults = [rule for rule in (default if isinstance(default, list) else [default]) if rule.method != "none"]
    if not defaults and all(rule.method == "none" for rule in rules):
        return
    free = {name: column for name, column in table.columns.items() if name not in context.helpers}
    named = {id(rule): _named(rule, step, table, context) for rule in rules if rule.columns}
    for rule in rules:
        if rule.is_exclusive:
            for name in named.get(id(rule), ()):
                free.pop(name, None)
    for rule in [*rules, *defaults]:
        names = named[id(rule)] if rule.columns else [name for name, column in free.items() if rule.suits(column)]
        if rule.is_exclusive and not rule.columns:
            for name in names:
                del free[name]
        if names and rule.method != "none":
            yield rule, names


def _named(rule: Rule, step: str, table: Table, context: Context) -> list[str]:
    wanted = dict.fromkeys(rule.columns or ())
    if step in ("scaler", "select"):
        # By now a name also stands for the columns that were made from it.
        return [n for n, c in table.columns.items() if (n in wanted or c.origin in wanted) and rule.suits(c)]
    return [name for name in wanted if name in table.columns or name == context.target]


def check_width(width: int) -> None:
    mend = "Lower `max_levels` or `degree`, or list fewer `features`."
    require_at_most(width, limits.OUTPUT_COLUMNS, "The number of output columns", mend, "/spec")


def _extreme(table: Table, names: Collection[str]) -> list[str]:
    numbers = [name for name in table.names_of("number") if name in names]
    return [name for name in numbers if (abs(table[name].values) > 1e150).any()] or numbers


def too_large(names: Collection[str]) -> Problem:
    detail = (
        f"Values in {listed(names)} are too large to compute with: the results overflow. "
        "Rescale them, or remove them with a `range` rule in `clean`."
    )
    return Problem("overflow", detail)


def require_finite(table: Table) -> None:
    if names := [name for name in table.names_of("number") if np.isinf(table[name].values).any()]:
        raise too_large(names)
