"""Which pipeline a job keeps: the spec itself, a grid's winner, or what `auto` chose."""

from dataclasses import dataclass, replace

from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.engine.tasks import Outcomes
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import explained_folds
from service_core.evaluation.search.auto.rounds import AutoSearch, Choice
from service_core.evaluation.search.contest import Contender, Contest, hold_contest


@dataclass(frozen=True)
class Decision:
    contest: Contest
    choice: Choice | None = None  # under `auto`

    def with_training_scores(self, plan: Plan, outcomes: Outcomes) -> Contest:
        """`auto` saves time by scoring no training rows. Its winner's come from the fits that measure importance."""
        winner = self.contest.winner
        folds = [fold for fold in explained_folds(plan) if self.choice and outcomes.has(fold, winner.candidate)]
        if not folds:
            return self.contest
        held = replace(self.contest.held, outcomes=[outcomes.of(fold, winner.candidate) for fold in folds])
        return _of_one(replace(winner, held=held), held)


def decide(plan: Plan, outcomes: Outcomes) -> Decision:
    if not plan.is_auto:
        return Decision(hold_contest(plan, outcomes))
    choice = AutoSearch.finished(plan, outcomes)
    winner = Contender(0, choice.candidate(choice.weights), choice.honest_held)
    return Decision(_of_one(winner, choice.honest_held), choice)


def _of_one(winner: Contender, held: OutOfFold) -> Contest:
    return Contest({0: winner}, {}, winner, [], held)
