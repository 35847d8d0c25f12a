"""Fits as tasks. A task's outcome depends on the plan and the task alone, so any process or machine can run it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from service_core.documents.notices import Notice, ProblemDetails
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import Resample
from service_core.metrics import Scores
from service_core.pipeline.checks import estimate_width
from service_core.pipeline.spec import Spec
from service_core.problems import Problem
from service_core.table import Array, Table


class Task(NamedTuple):
    resample: Resample
    candidates: Sequence[Candidate]


@dataclass
class Outcome:
    """What is kept of one candidate's fit on one resample."""

    predictions: Array | None = None  # for the held-out rows, if the resample keeps them
    scores: Scores | None = None  # if it does not
    train_scores: Scores | None = None
    notices: list[Notice] = field(default_factory=list)
    problem: ProblemDetails | None = None
    variance: float | None = None  # of a fit that gives it by formula
    surplus_variance: float = 0.0  # of `predictions`, where the model was thinned
    increases: list[float] | None = None  # of the loss, when each feature is shuffled

    def require_predictions(self) -> Array:
        if self.problem:
            raise Problem.of(self.problem)
        assert self.predictions is not None
        return self.predictions


def fit_name(resample: Resample, candidate: Candidate) -> str:
    return f"{resample}/{candidate.key}"


class Outcomes(dict[str, Outcome]):
    """Outcomes by the name of their fit."""

    def of(self, resample: Resample, candidate: Candidate) -> Outcome:
        return self[fit_name(resample, candidate)]

    def has(self, resample: Resample, candidate: Candidate) -> bool:
        return fit_name(resample, candidate) in self

    def still_to_run(self, tasks: Iterable[Task]) -> list[Task]:
        """The fits that have no outcome yet, each once, with one task for each resample."""
        wanted: dict[Resample, dict[str, Candidate]] = {}
        for resample, candidates in tasks:
            for candidate in candidates:
                if not self.has(resample, candidate):
                    wanted.setdefault(resample, {})[candidate.key] = candidate
        return [Task(resample, list(candidates.values())) for resample, candidates in wanted.items()]


def count_fits(tasks: Iterable[Task]) -> int:
    return sum(len(task.candidates) for task in Outcomes().still_to_run(tasks))


def seconds_for_each(plan: Plan, tasks: Sequence[Task]) -> list[float]:
    distinct = {candidate.key: candidate for task in tasks for candidate in task.candidates}
    seconds = {key: seconds_per_fit(plan, candidate) for key, candidate in distinct.items()}
    return [sum(seconds[candidate.key] for candidate in task.candidates) for task in tasks]


def seconds_per_fit(plan: Plan, candidate: Candidate) -> float:
    """A rough guess, good enough to tell a small job from a large one."""
    rows = plan.parts_of(candidate).inputs
    return sum(_seconds_for(spec, rows) for _, spec in candidate.spec.shares())


def _seconds_for(spec: Spec, rows: Table) -> float:
    model = spec.model
    cost: float = model.cost * (max(1, len(rows) / 2_000) if model.compares_rows else 1) if model else 1
    cost += sum(rule.cost(len(rows)) for rule in spec.own_rules())
    return (5e-4 + len(rows) * estimate_width(spec, rows) * 1e-8) * cost
