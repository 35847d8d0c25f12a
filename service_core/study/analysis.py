"""What is made of a job's outcomes: its scores, and what explains them."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from service_core.documents.analysis import BiasVariance, CurvePoint, SearchResult
from service_core.documents.notices import Notice
from service_core.evaluation.cross_validation import OutOfFold, cv_notices
from service_core.evaluation.decomposition import Decomposer, bootstrap_tasks, from_folds, half_tasks
from service_core.evaluation.diagnosis import diagnose
from service_core.evaluation.learning_curve import curve_tasks, learning_curve
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.search import failure_notices, hold_contest, search_result
from service_core.evaluation.tasks import Outcomes
from service_core.problems import counted, notice


class Analysis:
    def __init__(self, plan: Plan, outcomes: Outcomes) -> None:
        self._plan = plan
        self._outcomes = outcomes
        self._contest = hold_contest(plan, outcomes)
        self._winner = self._contest.winner.candidate
        self.held = self._contest.held

    @cached_property
    def _decomposer(self) -> Decomposer:
        return Decomposer(self._plan, self._outcomes)

    def _error_parts(self, candidate: Candidate, held: OutOfFold) -> BiasVariance:
        loss = self._plan.spec.bias_variance.loss
        assert loss is not None
        parts = self._decomposer.decompose(candidate, held, loss) if self._plan.rounds else None
        return BiasVariance(loss=loss, from_folds=from_folds(held, loss), decomposition=parts)

    def bias_variance(self, notices: Sequence[Notice]) -> BiasVariance:
        result = self._error_parts(self._winner, self.held)
        smooth = result.decomposition
        if smooth and result.loss != self._plan.smooth_loss:
            # The verdict's thresholds were set for a smooth loss; an error rate hides what rare classes gain.
            smooth = self._decomposer.decompose(self._winner, self.held, self._plan.smooth_loss)
        if smooth is None:
            return result
        diagnosis = diagnose(self._winner, self.held, smooth.variance, self._decomposer.references, notices)
        return result.model_copy(update={"diagnosis": diagnosis})

    def search(self) -> SearchResult | None:
        if not self._plan.spec.search:
            return None
        return search_result(self._plan, self._contest, lambda each: self._error_parts(each.candidate, each.held))

    def learning_curve(self) -> list[CurvePoint] | None:
        return learning_curve(self._plan, self._outcomes, self._winner) if self._plan.spec.learning_curve else None

    def notices(self, known: Iterable[Notice]) -> list[Notice]:
        found = _fold_notices(self.held, known) + cv_notices(self.held)
        return found + failure_notices(self._contest) + self._resample_notices()

    def _resample_notices(self) -> list[Notice]:
        """What went wrong in fits that the job can do without."""
        plan = self._plan
        optional = bootstrap_tasks(plan) + half_tasks(plan, [self._winner]) + curve_tasks(plan, self._winner)
        made = [task.resample for task in optional if self._outcomes.has(task.resample, self._winner)]
        problems = [problem for each in made if (problem := self._outcomes.of(each, self._winner).problem)]
        if not problems:
            return []
        message = f"{counted(len(problems), 'resample')} could not be fitted, and were left out: {problems[0].detail}"
        return [notice("resample_failed", message)]


def _fold_notices(held: OutOfFold, known: Iterable[Notice]) -> list[Notice]:
    """What happened in a fold but not on the whole training part, once for each code and column."""
    seen = {(item.code, name) for item in known for name in item.columns or [""]}
    found = []
    for item in (item for outcome in held.outcomes for item in outcome.notices):
        if fresh := {(item.code, name) for name in item.columns or [""]} - seen:
            seen |= fresh
            found.append(item.model_copy(update={"message": f"In at least one fold: {item.message}"}))
    return found
