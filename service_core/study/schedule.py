"""The fits of a job, in waves. Each wave follows from the plan and the outcomes of those before it."""

from collections.abc import Iterator
from itertools import chain, islice

from service_core import limits
from service_core.evaluation.cross_validation import fold_tasks
from service_core.evaluation.diagnostics.importance import importance_tasks
from service_core.evaluation.diagnostics.learning_curve import curve_tasks
from service_core.evaluation.diagnostics.split_sensitivity import stake_tasks
from service_core.evaluation.diagnostics.trials import (
    has_room_to_improve,
    neighbours,
    references,
    results_of,
    trial_tasks,
)
from service_core.evaluation.diagnostics.variance import (
    Rounds,
    block_length,
    by_formula,
    formula_tasks,
    half_tasks,
    has_formula,
    memorises,
)
from service_core.evaluation.diagnostics.verdict import cross_check_tasks
from service_core.evaluation.engine.pool import single_threaded
from service_core.evaluation.engine.tasks import Outcomes, Task, count_fits, seconds_for_each, seconds_per_fit
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Bootstrap
from service_core.evaluation.search.auto.rounds import AutoSearch
from service_core.evaluation.search.contest import nested_tasks
from service_core.study.deciding import Decision, decide
from service_core.study.sizing import check_fits

_AUTO_COST = 500  # of its options together, against the default model's
_SHORT_BLOCK = 2
_MOST_NEIGHBOURS = 12
_MOST_DEPENDENCES = 2


def deciding_waves(plan: Plan, outcomes: Outcomes) -> Iterator[list[Task]]:
    """The fits that decide which pipeline is kept. The caller adds each wave's outcomes before it asks for the next."""
    if plan.is_auto:
        yield from AutoSearch(plan, outcomes).waves()
    elif plan.folds:
        yield _first_wave(plan)


def explaining_waves(plan: Plan, outcomes: Outcomes, decision: Decision) -> Iterator[list[Task]]:
    """The fits that follow, likewise."""
    contest = decision.contest
    winner = contest.winner.candidate
    follow_ups = stake_tasks(plan, winner) + curve_tasks(plan, winner) + importance_tasks(plan, winner)
    if not plan.rounds:
        yield follow_ups
        return

    trials = references(plan)
    if plan.is_auto:
        yield follow_ups + trial_tasks(plan, trials)
        contest = decision.with_training_scores(plan, outcomes)
    if has_room_to_improve(winner, contest.held, results_of(plan, outcomes, trials)):
        trials += neighbours(plan, winner)
    resampled = [each for each in contest.contenders.values() if by_formula(outcomes, each.candidate) is None]
    block = block_length(plan, contest.held)
    halves = half_tasks(plan, [each.candidate for each in resampled if memorises(each.held) or block > _SHORT_BLOCK])
    batches = Rounds(plan, outcomes, block).batches([each.candidate for each in resampled])
    yield follow_ups + trial_tasks(plan, trials) + halves + next(batches, [])
    if plan.dependence:
        yield cross_check_tasks(plan, contest.held, results_of(plan, outcomes, trials))
    yield from batches


def _all_waves(plan: Plan, outcomes: Outcomes) -> Iterator[list[Task]]:
    yield from deciding_waves(plan, outcomes)
    if plan.folds:
        yield from explaining_waves(plan, outcomes, decide(plan, outcomes))


def next_wave(plan: Plan, known: Outcomes) -> list[Task]:
    """What is left of the first wave that is not complete."""
    with single_threaded():
        return next(filter(None, map(known.still_to_run, _all_waves(plan, known))), [])


def likely_seconds(plan: Plan) -> float:
    """A rough guess at one core's time, from the fits that are sure to be made."""
    final_fit = seconds_per_fit(plan, plan.candidates[0])
    if not plan.folds:
        return final_fit
    if plan.is_auto:
        return final_fit * _AUTO_COST * len(plan.outer_folds)
    sure = Outcomes().still_to_run(_first_wave(plan) + curve_tasks(plan, plan.candidates[0]))
    return final_fit + sum(seconds_for_each(plan, sure)) * (2 if plan.rounds else 1)


def _first_wave(plan: Plan) -> list[Task]:
    tasks = fold_tasks(plan, plan.candidates) + nested_tasks(plan)
    if not plan.rounds:
        return tasks
    tasks += trial_tasks(plan, references(plan)) + formula_tasks(plan)
    if plan.layout.times is None:
        # In time, the rounds have to wait for the residuals, which say how long their blocks are.
        batches = Rounds(plan, Outcomes()).batches([each for each in plan.candidates if not has_formula(plan, each)])
        tasks += chain(*islice(batches, 1))
    return tasks


def most_fits(plan: Plan) -> int:
    """The most fits that the job can need, the final one included. Refuses a job with too many."""
    if not plan.folds:
        return 1
    check_fits(plan.rounds * len(plan.candidates))
    tasks = _first_wave(plan) + curve_tasks(plan, plan.candidates[0]) + importance_tasks(plan, plan.candidates[0])
    n_trials = 0
    if plan.rounds:
        tasks += half_tasks(plan, plan.candidates) + [Task(Bootstrap(n), plan.candidates) for n in range(plan.rounds)]
        n_trials = _MOST_NEIGHBOURS + len(references(plan))
    # Which of these are needed shows only in the fits.
    open_fits = _MOST_NEIGHBOURS * len(plan.trial_folds) * bool(plan.rounds)
    open_fits += _MOST_DEPENDENCES * (3 + n_trials) * len(plan.few_folds)
    open_fits += (limits.AUTO_OPTIONS - 1) * len(plan.outer_folds) * plan.is_auto
    count = 1 + count_fits(tasks) + open_fits
    check_fits(count)
    return count
