"""What is at stake where rows depend on each other: the job's score again, under the split that would honour that."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from service_core.documents.notices import Notice, Severity
from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.engine.tasks import Outcomes, Task
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import few_folds, other_split
from service_core.labels import names_an_entity
from service_core.metrics import METRICS
from service_core.problems import Problem, notice, quoted
from service_core.profile.dependence import Dependence, is_low_cardinality, is_recognisable

# Shares of the baseline's loss.
_MUCH = 0.1
_LITTLE = 0.02
# Multiples of the model's own. A forward split trains on fewer rows, so it is always somewhat worse.
_FAR_WORSE = 3
_WORSE_FORWARD = 1.25
_WEAK_CORRELATION = 0.2
_MANY_ROWS = 5_000  # past this, even a faint likeness is well measured


def without_leaks(plan: Plan, candidate: Candidate) -> Candidate:
    return candidate.hiding(*plan.parts_of(candidate).leaking_columns)


def stake_tasks(plan: Plan, winner: Candidate) -> list[Task]:
    candidate = without_leaks(plan, winner)
    tasks = []
    for found in plan.other_folds:
        tasks += [Task(fold, [candidate, candidate.hiding(found.column)]) for fold in few_folds(plan)]
        tasks += [Task(fold, [candidate]) for fold in other_split(plan, found)]
    return tasks


def under_other_split(plan: Plan, outcomes: Outcomes, found: Dependence, candidate: Candidate) -> OutOfFold:
    """Raises the problem of a fit that failed."""
    fits = [outcomes.of(fold, candidate) for fold in other_split(plan, found)]
    return OutOfFold.joined(plan, plan.other_folds[found], fits)


@dataclass(frozen=True)
class _Stake:
    """Predictions for the same rows."""

    as_split: OutOfFold
    without_column: OutOfFold  # still under the job's split, where only the other features can tell the groups
    honoured: OutOfFold

    @classmethod
    def of(cls, plan: Plan, outcomes: Outcomes, found: Dependence, candidate: Candidate) -> "_Stake":
        def as_split(each: Candidate) -> OutOfFold:
            return OutOfFold.joined(plan, plan.few_folds, [outcomes.of(fold, each) for fold in few_folds(plan)])

        honoured = under_other_split(plan, outcomes, found, candidate)
        return cls(as_split(candidate), as_split(candidate.hiding(found.column)), honoured)

    def scores(self) -> tuple[str, float, float]:
        """A metric's label, and its value under the job's split and under the other."""
        plan = self.honoured.plan
        metric = METRICS[{0: "r2", 2: "roc_auc"}.get(plan.n_classes, "accuracy")]
        shared = np.intersect1d(self.as_split.rows, self.honoured.rows)
        before, after = (
            metric.of(each.predictions.take(np.isin(each.rows, shared))) for each in (self.as_split, self.honoured)
        )
        return metric.label.replace("Accuracy", "accuracy"), before or 0.0, after or 0.0

    def gap_to(self, flattered: OutOfFold) -> tuple[float, float]:
        """How much worse the honoured split's loss is: as a share of the baseline's, and as a multiple."""
        honest, other, _ = self.honoured.paired_losses(flattered)
        return (honest.mean() - other.mean()) / flattered.baseline.losses().mean(), honest.mean() / other.mean()

    def is_much_worse_than(self, flattered: OutOfFold, least_multiple: float = 1) -> bool:
        share, multiple = self.gap_to(flattered)
        return (share > _MUCH and multiple > least_multiple) or (share > _LITTLE and multiple > _FAR_WORSE)


def dependence_notices(plan: Plan, outcomes: Outcomes, winner: Candidate) -> list[Notice]:
    notices = []
    for found in plan.dependence:
        stake = None
        if found in plan.other_folds:
            with suppress(Problem):
                stake = _Stake.of(plan, outcomes, found, without_leaks(plan, winner))
        describe = _groups_notice if found.strategy == "group" else _time_notice
        notices.append(describe(plan, found, stake))
    return notices


def _capped(plan: Plan, severity: Severity) -> Severity:
    """A split can honour groups or time but not both, so the one that is left is no longer serious."""
    return "warning" if plan.split.column and severity == "serious" else severity


def _features_give_groups_away(plan: Plan, found: Dependence, stake: _Stake) -> bool:
    """A score that rests on the column alone is no leak: the user can see that the model knows the group."""
    if stake.is_much_worse_than(stake.without_column):
        return True
    train = plan.parts.train
    others = train.only(plan.spec.features or ()).without({found.column})
    return stake.is_much_worse_than(stake.as_split) and is_recognisable(others, train[found.column])


def _is_ordinary_feature(found: Dependence, n_rows: int, stake: _Stake | None) -> bool:
    """A category, such as a grade, of which no new one will come; or a faint likeness that costs nothing."""
    if is_low_cardinality(found, n_rows):
        return True
    is_faint = found.correlation < _WEAK_CORRELATION and not found.is_balanced and n_rows < _MANY_ROWS
    return bool(is_faint and stake and stake.gap_to(stake.as_split)[0] < _LITTLE)


def _groups_notice(plan: Plan, found: Dependence, stake: _Stake | None) -> Notice:
    name = quoted(found.column)
    n_rows = len(plan.parts.prepared.table)
    message = (
        f"{name} has {found.n_values:,} values in {n_rows:,} rows, and rows that share one are alike beyond what the "
        f"other features explain (correlation {found.correlation:.2f}). The folds score groups that the model has seen"
    )
    if stake:
        label, before, after = stake.scores()
        message += f": {label} is {before:.2f} for new rows of these groups, and {after:.2f} for a new group"
    severity: Severity = "warning"
    if names_an_entity(found.column) or (stake and _features_give_groups_away(plan, found, stake)):
        severity = "serious"
    elif found.column in (plan.spec.features or ()) and _is_ordinary_feature(found, n_rows, stake):
        severity = "info"
    message += ". That matters if new groups will come."
    split = {"strategy": "group", "column": found.column}
    return notice("possible_groups", message, [found.column], _capped(plan, severity), split=split)


def _time_notice(plan: Plan, found: Dependence, stake: _Stake | None) -> Notice:
    message = (
        f"In the order of {quoted(found.column)}, each row's error follows the one before (correlation "
        f"{found.correlation:.2f}). The folds let the model see the future"
    )
    if stake:
        label, before, after = stake.scores()
        message += f": {label} is {before:.2f} between known times, and {after:.2f} for later ones"
    severity: Severity = "serious" if stake and stake.is_much_worse_than(stake.as_split, _WORSE_FORWARD) else "warning"
    split: dict[str, Any] = {"strategy": "time", "column": found.column}
    if found.n_values <= 5:
        split["folds"] = found.n_values - 1
    return notice("time_order", message + ".", [found.column], _capped(plan, severity), split=split)
