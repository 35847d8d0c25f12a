"""How much a score depends on the split, where rows share groups or follow each other in time.

`profile.dependence` finds such columns. This diagnostic scores the pipeline again under a split that respects each
one, and gives both scores in a `possible_groups` or `time_order` warning.

A dependence is one such column, and a stricter split holds out its whole groups or its later times. A panel is a table
in which the same groups recur at each time.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from service_core.documents.notices import Notice, Severity
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.engine.tasks import FitTask, Outcomes, Wave
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import diagnostic_folds
from service_core.evaluation.stricter_splits import STRICTER_FOLDS, StricterSplit, familiar_scores, without_leaks
from service_core.labels import names_an_entity
from service_core.problems import Problem, notice, quoted
from service_core.profile.dependence import Dependence, find_dependence, is_low_cardinality, is_recognisable

MAX_DEPENDENCES = 2  # one column of groups and one of time
# Increases in loss under the stricter split, as shares of the baseline's loss.
_LARGE_INCREASE = 0.1
_SMALL_INCREASE = 0.02
# The same, as multiples of the model's own loss. A time split trains on fewer rows, so it is always somewhat worse.
_LARGE_RATIO = 3
_TIME_RATIO = 1.25
_WEAK_CORRELATION = 0.2
_MANY_ROWS = 5_000  # past this, even a weak correlation is well measured


class SplitSensitivity(Diagnostic):
    """Warns about groups and time order that the job's split ignores."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return True

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        return MAX_DEPENDENCES * (2 * len(plan.folds.diagnostic) + STRICTER_FOLDS)

    @cached_property
    def check(self) -> "DependenceCheck":
        return DependenceCheck(self.plan, self.winner)

    def waves(self) -> Iterator[Wave]:
        yield self.check.tasks()

    def notices(self) -> list[Notice]:
        return self.check.notices(self.outcomes)


class DependenceCheck:
    """Finds group and time columns, and scores a candidate pipeline with and without a split that respects them.

    Run `tasks`, and pass their outcomes to `notices`. Dataset profiles use this check too, and so do jobs without
    folds, whose warnings then give no scores.
    """

    def __init__(self, plan: Plan, candidate: Candidate) -> None:
        self._plan = plan
        self._candidate = without_leaks(plan, candidate) if plan.spec.target else candidate
        prepared = plan.parts.prepared
        self.dependences = find_dependence(prepared, plan.split, plan.parts.leaking_columns) if prepared.target else []
        self.splits: dict[Dependence, StricterSplit] = {}  # for those that can be measured, and are worth it
        for found in self.dependences if plan.schemes else ():
            split = StricterSplit(found.strategy, found.column)
            if _is_worth_measuring(plan, found) and len(split.folds(plan)):
                self.splits[found] = split

    def tasks(self) -> Wave:
        """Return the fits for each column: on the job's folds with and without it, and on the stricter folds."""
        tasks = []
        for found, split in self.splits.items():
            compared = [self._candidate, self._candidate.hiding(found.column)]
            tasks += [FitTask(fold, compared) for fold in diagnostic_folds(self._plan)]
            tasks += split.tasks(self._plan, [self._candidate])
        return tasks

    def notices(self, outcomes: Outcomes) -> list[Notice]:
        """Return one warning for each dependence, from the outcomes of `tasks`."""
        notices = []
        for found in self.dependences:
            comparison = None
            if found in self.splits:
                with suppress(Problem):
                    comparison = _Comparison.of(self._plan, outcomes, self.splits[found], self._candidate)
            notices.append(_dependence_notice(self._plan, found, comparison))
        return notices


def _is_worth_measuring(plan: Plan, found: Dependence) -> bool:
    """Whether to spend fits on this column.

    A feature with a few large groups, such as a grade, matters only if the other features identify its groups.
    """
    features = plan.parts.prepared.roles.features
    is_plain_feature = found.column in features and not names_an_entity(found.column)
    if not is_plain_feature or not is_low_cardinality(found, len(plan.parts.prepared.table)):
        return True
    train = plan.parts.train
    return is_recognisable(train.only(features).without({found.column}), train[found.column])


@dataclass(frozen=True)
class _Comparison:
    """One pipeline's predictions under the job's split and under the stricter one."""

    own_split: OutOfFold
    without_column: OutOfFold  # under the job's split, where only the other features can identify the groups
    stricter: OutOfFold

    @classmethod
    def of(cls, plan: Plan, outcomes: Outcomes, split: StricterSplit, candidate: Candidate) -> "_Comparison":
        own_split, without_column = (
            OutOfFold.of(plan, outcomes, each, plan.folds.diagnostic, diagnostic_folds(plan))
            for each in (candidate, candidate.hiding(split.column or ""))
        )
        return cls(own_split, without_column, split.out_of_fold(plan, outcomes, candidate))

    def increase_over(self, optimistic: OutOfFold) -> tuple[float, float]:
        """Return the stricter split's increase in loss: as a share of the baseline's loss, and as a ratio."""
        stricter, other, _ = self.stricter.paired_losses(optimistic)
        return (stricter.mean() - other.mean()) / optimistic.baseline.loss, stricter.mean() / other.mean()

    def is_much_worse_than(self, optimistic: OutOfFold, min_ratio: float = 1) -> bool:
        share, ratio = self.increase_over(optimistic)
        # A nearly perfect classifier triples its loss by missing a row or two more, so the ratio is for regression.
        is_multiplied = not self.stricter.plan.n_classes and share > _SMALL_INCREASE and ratio > _LARGE_RATIO
        return is_multiplied or (share > _LARGE_INCREASE and ratio > min_ratio)


def _dependence_notice(plan: Plan, found: Dependence, comparison: _Comparison | None) -> Notice:
    describe = _groups_notice if found.strategy == "group" else _time_notice
    item = describe(plan, found, comparison)
    if comparison and plan.parts.leaking_columns:
        item = item.model_copy(update={"message": f"{item.message} Both scores are without the leaking columns."})
    if plan.split.column and item.severity == "serious":
        # A split can respect groups or time but not both, so the user could never clear this warning.
        return item.model_copy(update={"severity": "warning"})
    return item


def _features_identify_groups(plan: Plan, found: Dependence, comparison: _Comparison) -> bool:
    """Whether the score is optimistic because the other features give a row's group away.

    A score that rests on the group column alone is no leak, since the user can see that the model uses it.
    """
    if comparison.is_much_worse_than(comparison.without_column):
        return True
    train = plan.parts.train
    others = train.only(plan.spec.features or ()).without({found.column})
    return comparison.is_much_worse_than(comparison.own_split) and is_recognisable(others, train[found.column])


def _is_ordinary_feature(found: Dependence, n_rows: int, comparison: _Comparison | None) -> bool:
    """Whether the column is a category that will gain no new levels, or has a weak effect that costs nothing."""
    if is_low_cardinality(found, n_rows):
        return True
    is_weak = found.correlation < _WEAK_CORRELATION and not found.is_balanced and n_rows < _MANY_ROWS
    return bool(is_weak and comparison and comparison.increase_over(comparison.own_split)[0] < _SMALL_INCREASE)


def _groups_notice(plan: Plan, found: Dependence, comparison: _Comparison | None) -> Notice:
    name = quoted(found.column)
    n_rows = len(plan.parts.prepared.table)
    message = (
        f"{name} has {found.n_values:,} values in {n_rows:,} rows, and rows that share one are alike beyond what the "
        f"other features explain (correlation {found.correlation:.2f}). The folds score groups that the model has seen"
    )
    if comparison:
        label, before, after = familiar_scores(comparison.own_split, comparison.stricter)
        message += f": {label} is {before:.2f} for new rows of these groups, and {after:.2f} for a new group"
    severity = _groups_severity(plan, found, comparison)
    split: dict[str, Any] = {"strategy": "group", "column": found.column}
    if found.panel_time and plan.split.time_column:
        message += ". The same groups recur over time, so that matters only if new groups will come."
        severity = "info"
    elif found.panel_time and severity != "info":
        message += (
            f". The same groups recur in each {quoted(found.panel_time)}, so the table is a panel, and a time split "
            f"scores forecasts for them. If you will predict new groups, split by {name} instead."
        )
        split = _time_split(plan, found.panel_time)
    else:
        message += ". That matters if new groups will come."
    return notice("possible_groups", message, [found.column], severity, split=split)


def _groups_severity(plan: Plan, found: Dependence, comparison: _Comparison | None) -> Severity:
    """Groups are serious only if holding them out changes the score materially."""
    if names_an_entity(found.column):
        # New patients or customers will come, so the score for known ones misleads unless it is shown not to.
        return "serious" if not comparison or comparison.is_much_worse_than(comparison.own_split) else "warning"
    if comparison and _features_identify_groups(plan, found, comparison):
        return "serious"
    n_rows = len(plan.parts.prepared.table)
    is_ordinary = found.column in (plan.spec.features or ()) and _is_ordinary_feature(found, n_rows, comparison)
    return "info" if is_ordinary else "warning"


def _time_split(plan: Plan, column: str) -> dict[str, Any]:
    """Return the spec's `split` for a time split by this column, with no more folds than its times allow."""
    split: dict[str, Any] = {"strategy": "time", "column": column}
    n_times = len(np.unique(plan.parts.prepared.table[column].present()))
    return split | {"folds": n_times - 1} if n_times <= STRICTER_FOLDS else split


def _time_notice(plan: Plan, found: Dependence, comparison: _Comparison | None) -> Notice:
    message = (
        f"In the order of {quoted(found.column)}, each row's error follows the one before (correlation "
        f"{found.correlation:.2f}). The folds let the model see the future"
    )
    severity: Severity = "warning"
    if comparison:
        label, before, after = familiar_scores(comparison.own_split, comparison.stricter)
        message += f": {label} is {before:.2f} between known times, and {after:.2f} for later ones"
        if comparison.is_much_worse_than(comparison.own_split, _TIME_RATIO):
            severity = "serious"
    return notice("time_order", message + ".", [found.column], severity, split=_time_split(plan, found.column))
