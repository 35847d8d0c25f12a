"""The base class of diagnostics, which are the checks and measurements that follow a job's cross-validation.

A diagnostic examines the winner: the pipeline that a search chose, or else the user's own. It fits nothing itself. It
yields waves, which are lists of fitting tasks that can run in parallel, and turns their outcomes (predictions and
scores) into notices (warnings) and fields of the job's result. The plan holds the job's rows, folds and spec.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar, cast

from service_core.documents.notices import Notice
from service_core.documents.result import JobResult
from service_core.evaluation.engine.tasks import Outcome, Outcomes, Wave
from service_core.evaluation.plan import Plan
from service_core.evaluation.search.selection import Selection
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import counted, notice

D = TypeVar("D", bound="Diagnostic")


@dataclass(frozen=True)
class Evaluation:
    """What all diagnostics of one job share: its plan, the outcomes of its fits, and the winner that it chose."""

    plan: Plan
    outcomes: Outcomes  # grows as waves are run
    selection: Selection
    _diagnostics: dict[type, "Diagnostic"] = field(default_factory=dict)

    def diagnostic(self, kind: type[D]) -> D:
        """Return the job's single instance of a diagnostic, so that one diagnostic can use another's work."""
        if kind not in self._diagnostics:
            self._diagnostics[kind] = kind(self)
        return cast(D, self._diagnostics[kind])


class Diagnostic:
    """The base class of diagnostics. Every method has a default, so a subclass overrides only what it needs.

    The class methods see only the plan, because they are called before anything is fitted. The waves must be
    determined by the plan and the outcomes, because a worker that takes over a job replays them.
    """

    needs: ClassVar[tuple[type["Diagnostic"], ...]] = ()  # the diagnostics whose waves must all run before this one's

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        self.plan = evaluation.plan
        self.outcomes = evaluation.outcomes
        self.winner = evaluation.selection.winner
        self.out_of_fold = evaluation.selection.out_of_fold

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        """Whether a job with folds runs this diagnostic.

        By default it does, unless the user set `bias_variance.rounds` to 0, which turns off the optional diagnostics.
        """
        return bool(plan.spec.bias_variance.rounds)

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        """Return the most fits that the diagnostic can need, for the job's limit and its progress."""
        return 0

    @classmethod
    def early_tasks(cls, plan: Plan) -> Wave:
        """Return the tasks that need no earlier outcome. They run beside the job's folds, to keep processes busy."""
        return []

    def waves(self) -> Iterator[Wave]:
        """Yield the remaining tasks. The outcomes of each wave are in `outcomes` before the next is asked for."""
        yield from ()

    def notices(self) -> list[Notice]:
        """Return the diagnostic's warnings, once the waves of all diagnostics have run."""
        return []

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        """Return the fields to set in the job's result.

        `so_far` is the result with all warnings and the fields of earlier diagnostics. `pipeline` is the winner, fitted
        on the whole training part.
        """
        return {}


def failed_resample_notices(outcomes: Iterable[Outcome]) -> list[Notice]:
    """Return one warning that counts the failed fits among these outcomes, or none if all succeeded."""
    problems = [outcome.problem for outcome in outcomes if outcome.problem]
    if not problems:
        return []
    verb = "was" if len(problems) == 1 else "were"
    message = f"{counted(len(problems), 'resample')} could not be fitted, and {verb} left out: {problems[0].detail}"
    return [notice("resample_failed", message)]
