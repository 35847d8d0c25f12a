"""What is made of a job's outcomes: its scores, and what explains them."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from service_core.documents.analysis import BiasVariance, CurvePoint, Importance, SearchResult
from service_core.documents.notices import Notice
from service_core.documents.scores import CrossValidation
from service_core.evaluation.cross_validation import OutOfFold, cv_notices, summarise
from service_core.evaluation.diagnostics.decomposition import decompose, from_folds
from service_core.evaluation.diagnostics.extrapolation import wild_notices
from service_core.evaluation.diagnostics.importance import importance
from service_core.evaluation.diagnostics.learning_curve import curve_tasks, learning_curve
from service_core.evaluation.diagnostics.trials import Tried, neighbours, references, results_of
from service_core.evaluation.diagnostics.variance import Rounds, block_length, half_tasks
from service_core.evaluation.diagnostics.verdict import diagnose, holding_up
from service_core.evaluation.engine.tasks import Outcomes
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.search.auto.trail import auto_result
from service_core.evaluation.search.contest import failure_notices, search_result
from service_core.problems import counted, notice
from service_core.study.deciding import Decision


class Analysis:
    def __init__(self, plan: Plan, outcomes: Outcomes, decision: Decision) -> None:
        self._plan = plan
        self._outcomes = outcomes
        self._choice = decision.choice
        self._contest = decision.with_training_scores(plan, outcomes)
        self._winner = self._contest.winner.candidate
        self.held = self._contest.held
        self._rounds = Rounds(plan, outcomes, block_length(plan, self.held))

    @cached_property
    def _tried(self) -> list[Tried]:
        plan = self._plan
        trials = [
            each for each in references(plan) + neighbours(plan, self._winner) if each.candidate.key != self._winner.key
        ]
        return holding_up(plan, self._outcomes, self._winner, self.held, results_of(plan, self._outcomes, trials))

    def _error_parts(self, candidate: Candidate, held: OutOfFold) -> BiasVariance:
        loss = self._plan.spec.bias_variance.loss
        assert loss is not None
        parts = None
        if self._plan.rounds:
            others = [each.held.unbalanced for each in self._tried]
            parts = decompose(candidate, held, self._outcomes, self._rounds, others)
        return BiasVariance(loss=loss, from_folds=from_folds(held, loss), decomposition=parts)

    @cached_property
    def _own_parts(self) -> BiasVariance:
        return self._error_parts(self._winner, self.held)

    def bias_variance(self, notices: Sequence[Notice]) -> BiasVariance:
        if not self._plan.rounds:
            return self._own_parts
        saved = self._choice.own_held if self._choice else self.held
        return self._own_parts.model_copy(update={"diagnosis": diagnose(self.held, self._tried, notices, saved)})

    def cv(self) -> CrossValidation:
        return summarise(self.held, self._plan.parts.train)

    def importance(self) -> list[Importance] | None:
        return importance(self._plan, self._outcomes, self._winner)

    def search(self) -> SearchResult | None:
        if not self._plan.spec.search:
            return None
        if self._choice:
            return auto_result(self._choice)
        return search_result(self._plan, self._contest, lambda each: self._error_parts(each.candidate, each.held))

    def learning_curve(self) -> list[CurvePoint] | None:
        return learning_curve(self._plan, self._outcomes, self._winner) if self._plan.spec.learning_curve else None

    def notices(self, known: Iterable[Notice]) -> list[Notice]:
        rows = self._plan.parts_of(self._winner).train
        found = wild_notices(self._plan, self._winner, rows, self.held.rows, self.held.predicted, "In the folds")
        found += _fold_notices(self.held, known) + cv_notices(self.held)
        return found + failure_notices(self._contest) + self._resample_notices()

    def _resample_notices(self) -> list[Notice]:
        """What went wrong in fits that the job can do without."""
        plan = self._plan
        others = [task.resample for task in half_tasks(plan, [self._winner]) + curve_tasks(plan, self._winner)]
        made = [each for each in self._rounds.made(self._winner) + others if self._outcomes.has(each, self._winner)]
        problems = [problem for each in made if (problem := self._outcomes.of(each, self._winner).problem)]
        if problems:
            message = (
                f"{counted(len(problems), 'resample')} could not be fitted, and were left out: {problems[0].detail}"
            )
            return [notice("resample_failed", message)]
        if plan.rounds and not self._own_parts.decomposition:
            message = "No row was held out of two bootstrap rounds, so there is no variance to give."
            return [notice("resample_failed", message, bias_variance={"rounds": 50})]
        return []


def _fold_notices(held: OutOfFold, known: Iterable[Notice]) -> list[Notice]:
    """What happened in a fold but not on the whole training part, once for each code and column."""
    seen = {(item.code, name) for item in known for name in item.columns or [""]}
    found = []
    for item in (item for outcome in held.outcomes for item in outcome.notices):
        if fresh := {(item.code, name) for name in item.columns or [""]} - seen:
            seen |= fresh
            found.append(item.model_copy(update={"message": f"In at least one fold: {item.message}"}))
    return found
