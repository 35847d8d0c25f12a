"""Quick cross-validations for the profile, in this process and on a sample."""

import math
from collections.abc import Sequence
from typing import Any

from service_core.documents.profile import Finding
from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.diagnostics.split_sensitivity import dependence_notices, stake_tasks
from service_core.evaluation.engine.run_task import run_task
from service_core.evaluation.engine.tasks import Outcomes, Task
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import auto_folds
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.spec import FITTED_STEPS, Spec
from service_core.problems import Problem
from service_core.profile.findings import sample
from service_core.study.planning import plan_without_test_part, training_part


def quick_plan(prepared: Prepared, given: dict[str, Any]) -> Plan | None:
    """Five folds under the given split. None if the table has no target, or does not allow that."""
    if not prepared.target:
        return None
    spec = Spec.model_validate(given)
    split = (spec.split or Split()).model_copy(update={"test_size": 0})
    try:
        return plan_without_test_part(prepared, spec.model_copy(update={"split": split}), sample(prepared.table))
    except Problem:
        return None


def run_here(plan: Plan, tasks: Sequence[Task]) -> Outcomes:
    outcomes = Outcomes()
    for task in outcomes.still_to_run(tasks):
        outcomes |= run_task(plan, task)
    return outcomes


def dependence_findings(prepared: Prepared, given: dict[str, Any]) -> list[Finding]:
    plan = quick_plan(prepared, given)
    if plan is None:
        return []
    (candidate,) = plan.candidates
    notices = dependence_notices(plan, run_here(plan, stake_tasks(plan, candidate)), candidate)
    return [Finding(**dict(item)) for item in notices]


class QuickCV:
    """The default model's CV loss under one set of steps after another. A job's test rows have no say in it."""

    def __init__(self, plan: Plan, n_training_rows: int) -> None:
        self._plan = plan
        self.is_sampled = plan.layout.n_rows < n_training_rows

    @classmethod
    def of(cls, prepared: Prepared, given: dict[str, Any]) -> "QuickCV | None":
        """None if the table has no target, or does not allow folds."""
        if not prepared.target:
            return None
        spec = Spec.model_validate(given)
        try:
            rows = training_part(prepared, spec)
            return cls(plan_without_test_part(prepared, spec, sample(rows)), len(rows))
        except Problem:
            return None

    def loss(self, given: dict[str, Any]) -> float:
        """Infinite for steps that cannot be fitted."""
        plan = self._plan
        spec = Spec.model_validate(given)
        candidate = plan.candidates[0].changed(**{step: getattr(spec, step) for step in FITTED_STEPS})
        folds = auto_folds(plan)
        outcomes = run_here(plan, [Task(fold, [candidate]) for fold in folds])
        try:
            held = OutOfFold.joined(plan, plan.outer_folds, [outcomes.of(fold, candidate) for fold in folds])
        except Problem:
            return math.inf
        return float(held.losses().mean())
