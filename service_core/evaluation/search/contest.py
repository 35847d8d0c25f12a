"""Comparing a grid's candidates on the same folds, and scoring the act of choosing on folds of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from service_core.documents.analysis import BiasVariance, CandidateResult, SearchResult
from service_core.documents.notices import Notice
from service_core.evaluation.cross_validation import OutOfFold, mean_of, out_of_fold
from service_core.evaluation.engine.tasks import Outcomes, Task
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import inner_folds, outer_folds
from service_core.metrics import METRICS
from service_core.problems import Problem, counted, notice


@dataclass(frozen=True)
class Contender:
    """A point of the grid that could be fitted."""

    position: int
    candidate: Candidate
    held: OutOfFold


@dataclass(frozen=True)
class Contest:
    """Without a search, the spec itself is the only contender."""

    contenders: dict[int, Contender]  # by their position in the grid
    problems: dict[int, Problem]
    winner: Contender
    fold_winners: list[Contender]
    held: OutOfFold  # the job's own predictions: in each fold, those of the candidate that the fold chose


def nested_tasks(plan: Plan) -> list[Task]:
    if not plan.spec.search or plan.is_auto:
        return []
    resamples = outer_folds(plan)
    for outer in range(len(plan.outer_folds)):
        resamples += inner_folds(plan, outer)
    return [Task(resample, plan.candidates) for resample in resamples]


def hold_contest(plan: Plan, outcomes: Outcomes) -> Contest:
    """Raises the first candidate's problem if none could be fitted."""
    contenders = {}
    problems = {position: point.problem for position, point in enumerate(plan.grid) if point.problem}
    for position, point in enumerate(plan.grid):
        if point.candidate:
            try:
                held = out_of_fold(plan, outcomes, point.candidate)
                contenders[position] = Contender(position, point.candidate, held)
            except Problem as problem:
                problems[position] = problem
    if not contenders:
        raise problems[0]
    winner = contenders[_best(plan, {position: score_of(plan, each.held) for position, each in contenders.items()})]
    if not plan.spec.search:
        return Contest(contenders, problems, winner, [], winner.held)

    fold_winners = [_fold_winner(plan, outcomes, contenders, outer) for outer in range(len(plan.outer_folds))]
    chosen = [outcomes.of(fold, each.candidate) for fold, each in zip(outer_folds(plan), fold_winners, strict=True)]
    return Contest(contenders, problems, winner, fold_winners, OutOfFold.joined(plan, plan.outer_folds, chosen))


def _fold_winner(plan: Plan, outcomes: Outcomes, contenders: dict[int, Contender], outer: int) -> Contender:
    """Chosen on the outer fold's training rows alone."""
    folds = inner_folds(plan, outer)
    scores = {}
    for position, contender in contenders.items():
        by_fold = [outcomes.of(fold, contender.candidate).scores for fold in folds]
        scores[position] = mean_of([each[search_metric(plan)] for each in by_fold if each]) if all(by_fold) else None
    return contenders[_best(plan, scores)]


def search_metric(plan: Plan) -> str:
    return (plan.spec.search and plan.spec.search.metric) or plan.smooth_loss


def score_of(plan: Plan, held: OutOfFold) -> float | None:
    mean = held.mean(search_metric(plan))
    return held.pooled[search_metric(plan)] if mean is None else mean


def _best(plan: Plan, scores: Mapping[int, float | None]) -> int:
    """Ties go to the earlier candidate, and an undefined score loses to any other."""
    defined = {position: score for position, score in scores.items() if score is not None}
    if not defined:
        return min(scores)
    choose = max if METRICS[search_metric(plan)].higher_is_better else min
    return choose(defined, key=defined.__getitem__)


def difference_interval(held: OutOfFold, winner: OutOfFold) -> list[float] | None:
    metric = search_metric(held.plan)
    pairs = zip(held.by_fold[metric], winner.by_fold[metric], strict=True)
    return held.interval([ours - best for ours, best in pairs if ours is not None and best is not None])


def spec_without_search(winner: Candidate) -> dict[str, Any]:
    return winner.spec.model_dump(exclude={"search"})


def search_result(plan: Plan, contest: Contest, decompose: Callable[[Contender], BiasVariance]) -> SearchResult:
    metric = search_metric(plan)
    results = []
    for position, point in enumerate(plan.grid):
        if position in contest.problems:
            results.append(CandidateResult(params=point.params, error=contest.problems[position].details))
            continue
        held = contest.contenders[position].held
        result = CandidateResult(
            params=point.params,
            score=score_of(plan, held),
            train_score=held.train_mean(metric),
            bias_variance=decompose(contest.contenders[position]),
            difference_interval=difference_interval(held, contest.winner.held),
        )
        results.append(result)
    return SearchResult(
        method="grid",
        metric=metric,
        best=plan.grid[contest.winner.position].params,
        best_spec=spec_without_search(contest.winner.candidate),
        fold_winners=[plan.grid[each.position].params for each in contest.fold_winners],
        candidates=results,
    )


def failure_notices(contest: Contest) -> list[Notice]:
    if not contest.problems:
        return []
    first = contest.problems[min(contest.problems)]
    return [notice("candidate_failed", f"{counted(len(contest.problems), 'candidate')} could not be fitted: {first}")]
