"""Quick cross-validations for the profile, in this process and on a sample."""

from collections.abc import Sequence
from typing import Any

from service_core.documents.profile import Finding
from service_core.evaluation.plan import Plan
from service_core.evaluation.run_task import run_task
from service_core.evaluation.stakes import dependence_notices, stake_tasks
from service_core.evaluation.tasks import Outcomes, Task
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.spec import Spec
from service_core.problems import Problem
from service_core.profile.findings import sample
from service_core.study.planning import plan_without_test_part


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
