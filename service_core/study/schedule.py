"""The fits of a job, in waves. Each wave follows from the plan and the outcomes of those before it."""

from collections.abc import Iterator

from service_core import limits
from service_core.evaluation.cross_validation import fold_tasks
from service_core.evaluation.decomposition import bootstrap_tasks, half_tasks, memorises
from service_core.evaluation.learning_curve import curve_tasks
from service_core.evaluation.plan import Plan
from service_core.evaluation.references import reference_tasks
from service_core.evaluation.search import hold_contest, nested_tasks
from service_core.evaluation.tasks import Outcomes, Task, count_fits
from service_core.problems import Problem


def waves(plan: Plan, outcomes: Outcomes) -> Iterator[list[Task]]:
    """The caller adds each wave's outcomes to `outcomes` before it asks for the next."""
    if not plan.folds:
        return
    yield _first_wave(plan)
    contest = hold_contest(plan, outcomes)
    memorisers = [each.candidate for each in contest.contenders.values() if memorises(each.held)]
    yield half_tasks(plan, memorisers) + curve_tasks(plan, contest.winner.candidate)


def _first_wave(plan: Plan) -> list[Task]:
    tasks = fold_tasks(plan, plan.candidates) + nested_tasks(plan)
    if plan.rounds:
        tasks += reference_tasks(plan) + bootstrap_tasks(plan)
    return tasks


def most_fits(plan: Plan) -> int:
    """The most fits that the job can need, the final one included. Refuses a job with too many."""
    if not plan.folds:
        return 1
    if plan.spec.search:
        # Checked apart, since listing the inner folds of a huge job is itself slow.
        _check_fits(len(plan.outer_folds) * (plan.split.folds or 5) * len(plan.candidates))
    follow_ups = half_tasks(plan, plan.candidates) + curve_tasks(plan, plan.candidates[0])
    count = 1 + count_fits(_first_wave(plan) + follow_ups)
    _check_fits(count)
    return count


def _check_fits(count: int) -> None:
    if count > limits.FITS:
        detail = (
            f"This job needs at least {count:,} fits; the limit is {limits.FITS:,}. Use `kfold` in place of `loo`, or "
            "fewer `folds`, `repeats`, `bias_variance.rounds` or values in `search.grid`."
        )
        raise Problem("too_many_fits", detail, pointer="/spec")
