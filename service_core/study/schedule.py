"""The order of a job's fits: first the search, and then the diagnostics of its winner.

Fits come in waves. The tasks of a wave can run in parallel, and each wave is determined by the plan and the outcomes
of earlier waves. Whoever iterates must add a wave's outcomes before asking for the next.

The plan holds the job's rows, folds and candidate pipelines. A task fits candidates on one fold or other sample, and an
outcome holds one fit's predictions or scores. The winner is the candidate that the job keeps. A job without
cross-validation needs only the final fit.
"""

from collections.abc import Iterator

from service_core.evaluation.diagnostics.base import Evaluation
from service_core.evaluation.diagnostics.registry import diagnostics_for
from service_core.evaluation.engine.pool import single_threaded
from service_core.evaluation.engine.tasks import Outcomes, Wave, estimate_task_seconds, seconds_per_fit
from service_core.evaluation.plan import Plan
from service_core.evaluation.search.auto.search import AutoSearch
from service_core.evaluation.search.grid import GridSearch
from service_core.evaluation.search.selection import Search
from service_core.study.sizing import check_fits


def search_for(plan: Plan, outcomes: Outcomes) -> Search:
    """Return the search that the spec asks for, or one that just cross-validates the spec. The job must have folds."""
    if not plan.spec.search:
        return Search(plan, outcomes)
    return AutoSearch(plan, outcomes) if plan.spec.search.auto else GridSearch(plan, outcomes)


def search_waves(search: Search) -> Iterator[Wave]:
    """Yield the search's waves. The first also carries the diagnostic fits that need no outcome."""
    waves = search.waves()
    yield next(waves) + _early_tasks(search.plan)
    yield from waves


def diagnostic_waves(evaluation: Evaluation) -> Iterator[Wave]:
    """Yield waves that merge the next wave of every diagnostic. A diagnostic waits for those in its `needs`."""
    unfinished = {
        diagnostic_class: evaluation.diagnostic(diagnostic_class).waves()
        for diagnostic_class in diagnostics_for(evaluation.plan)
    }
    while unfinished:
        wave: Wave = []
        for diagnostic_class, waves in list(unfinished.items()):
            if any(needed in unfinished for needed in diagnostic_class.needs):
                continue
            tasks = next(waves, None)
            if tasks is None:
                del unfinished[diagnostic_class]
            else:
                wave += tasks
        yield wave


def next_wave(plan: Plan, known: Outcomes) -> Wave:
    """Return the remaining tasks of the first wave that is not complete, or an empty list if the job needs no more.

    The schedule is replayed from the start against the `known` outcomes, so any worker can find where a job stands.
    """
    with single_threaded():
        for wave in _all_waves(plan, known):
            if remaining := known.still_to_run(wave):
                return remaining
    return []


def estimate_seconds(plan: Plan) -> float:
    """Estimate the job's time on one core, before anything has been fitted."""
    final_fit_seconds = seconds_per_fit(plan, plan.candidates[0])
    if not plan.has_folds:
        return final_fit_seconds
    search = search_for(plan, Outcomes())
    known_tasks = Outcomes().still_to_run(search.known_tasks() + _early_tasks(plan))
    seconds = sum(estimate_task_seconds(plan, known_tasks))
    if plan.spec.bias_variance.rounds:  # 0 turns off all the optional diagnostics
        # The diagnostics that have to wait for outcomes take about as long as the fits that are known.
        seconds *= 2
    return final_fit_seconds + seconds + search.later_seconds()


def max_fits(plan: Plan) -> int:
    """Return the most fits that the job can need, including the final one. Refuses a job that is over the limit."""
    if not plan.has_folds:
        return 1
    count = 1 + sum(diagnostic_class.max_fits(plan) for diagnostic_class in diagnostics_for(plan))
    check_fits(count)  # before the search lists its tasks, which takes time
    count += search_for(plan, Outcomes()).max_fits()
    check_fits(count)
    return count


def _early_tasks(plan: Plan) -> Wave:
    return [task for diagnostic_class in diagnostics_for(plan) for task in diagnostic_class.early_tasks(plan)]


def _all_waves(plan: Plan, outcomes: Outcomes) -> Iterator[Wave]:
    if plan.has_folds:
        search = search_for(plan, outcomes)
        yield from search_waves(search)
        yield from diagnostic_waves(Evaluation(plan, outcomes, search.select()))
