"""Fits as tasks, and their results as outcomes.

A task fits some candidates (pipelines) on one resample (a choice of training and validation rows, such as a fold). An
outcome is what is kept of one fit: its predictions or scores, but not the model. A wave is a list of tasks that can run
in parallel. An outcome depends only on the task and on the plan, which holds the job's rows, folds and spec, so any
process or machine can compute it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from service_core.documents.notices import Notice, ProblemDetails
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Resample, Rows
from service_core.metrics import Scores
from service_core.pipeline.checks import estimate_width
from service_core.pipeline.spec import Spec
from service_core.pipeline.training import TrainedModel, blended
from service_core.problems import Problem
from service_core.table import Array, Table

# Rough timings of ridge regression, which a model's `cost` multiplies.
_SECONDS_PER_FIT = 5e-4
_SECONDS_PER_CELL = 1e-8
# If a model's time grows with the square of the rows, its `cost` holds up to this size and is scaled up beyond it.
_ROWS_OF_NOMINAL_COST = 2_000


@dataclass
class Outcome:
    """What is kept of one candidate's fit on one resample."""

    predictions: Array | None = None  # of the validation rows, if the resample keeps them
    # The same before clipping to the spec's `prediction_range`. They are kept only if clipping changed any, and if
    # the job's result may report this resample's scores.
    unclipped: Array | None = None
    scores: Scores | None = None  # of the validation rows, if the resample keeps no predictions
    train_scores: Scores | None = None
    notices: list[Notice] = field(default_factory=list)
    problem: ProblemDetails | None = None  # why the fit failed
    measurement: Any = None  # what a probe or a closed form returned, as JSON values

    def require_predictions(self) -> Array:
        """Return the predictions, or raise the problem that made the fit fail."""
        if self.problem:
            raise Problem.of(self.problem)
        assert self.predictions is not None
        return self.predictions

    def require_unclipped(self) -> Array:
        """Return the predictions as they were before clipping, or raise the problem that made the fit fail."""
        return self.require_predictions() if self.unclipped is None else self.unclipped


@dataclass(frozen=True)
class ClosedForm(Resample):
    """A stand-in for many resamples whose result follows from a formula, as leave-one-out does for ridge."""

    def outcome(self, plan: Plan, candidate: Candidate) -> Outcome:
        """Compute the outcome directly, in place of the usual fit and prediction."""
        raise NotImplementedError


class TrainedCandidate(NamedTuple):
    """A candidate as it was fitted on one resample."""

    members: list[tuple[float, TrainedModel]]  # with their weights; only a blend has several

    def predict(self, inputs: Table) -> Array:
        """Preprocess and predict raw rows, which have the columns that `Plan.inputs_of` gives."""
        return blended((weight, model.predict(model.steps.apply(inputs))) for weight, model in self.members)


@dataclass(frozen=True)
class Probe:
    """A measurement that needs the fitted model itself, such as permutation importance.

    Models are not kept, so a probe runs right after the fit, and only its measurement is kept.
    """

    candidate: Candidate

    @property
    def key(self) -> str:
        return f"{self.candidate.key}/{type(self).__name__}"

    def measure(self, plan: Plan, rows: Rows, trained: TrainedCandidate) -> Any:
        """Return the measurement as JSON values."""
        raise NotImplementedError


class FitTask(NamedTuple):
    """Candidates to fit on one resample. Each probe's candidate must be among them."""

    resample: Resample
    candidates: Sequence[Candidate]
    probes: Sequence[Probe] = ()


Wave = list[FitTask]  # tasks that do not depend on each other, and so can run in parallel


def outcome_key(resample: Resample, subject: Candidate | Probe) -> str:
    return f"{resample}/{subject.key}"


class Outcomes(dict[str, Outcome]):
    """The outcomes of a job's fits and probes, by `outcome_key`."""

    def of(self, resample: Resample, subject: Candidate | Probe) -> Outcome:
        return self[outcome_key(resample, subject)]

    def has(self, resample: Resample, subject: Candidate | Probe) -> bool:
        return outcome_key(resample, subject) in self

    def still_to_run(self, tasks: Iterable[FitTask]) -> Wave:
        """Return the tasks without the fits that are done or repeated, merged into one task for each resample."""
        candidates: dict[Resample, dict[str, Candidate]] = {}
        probes: dict[Resample, dict[str, Probe]] = {}
        for task in tasks:
            resample = task.resample
            new_probes = {probe.key: probe for probe in task.probes if not self.has(resample, probe)}
            unfitted = [candidate for candidate in task.candidates if not self.has(resample, candidate)]
            probes.setdefault(resample, {}).update(new_probes)
            # A new probe needs its model, so that candidate is fitted again even if it has an outcome.
            for candidate in unfitted + [probe.candidate for probe in new_probes.values()]:
                candidates.setdefault(resample, {})[candidate.key] = candidate
        return [
            FitTask(resample, list(by_key.values()), list(probes[resample].values()))
            for resample, by_key in candidates.items()
        ]


def count_fits(tasks: Iterable[FitTask]) -> int:
    """Count the distinct fits among these tasks."""
    return sum(len(task.candidates) for task in Outcomes().still_to_run(tasks))


def estimate_task_seconds(plan: Plan, tasks: Sequence[FitTask]) -> list[float]:
    """Estimate each task's time on one core."""
    distinct = {candidate.key: candidate for task in tasks for candidate in task.candidates}
    seconds = {key: seconds_per_fit(plan, candidate) for key, candidate in distinct.items()}
    return [sum(seconds[candidate.key] for candidate in task.candidates) for task in tasks]


def seconds_per_fit(plan: Plan, candidate: Candidate) -> float:
    """Estimate the time of one fit. The estimate is only good enough to tell a small job from a large one."""
    rows = plan.parts_of(candidate).inputs
    return sum(_seconds_for(member.spec, rows) for _, member in candidate.members)


def _seconds_for(spec: Spec, rows: Table) -> float:
    """Estimate the seconds for one model and its steps: the time of ridge on these rows, times their relative cost."""
    cost = spec.model.cost if spec.model else 1.0
    if spec.model and spec.model.is_quadratic_in_rows:
        cost *= max(1, len(rows) / _ROWS_OF_NOMINAL_COST)
    cost += sum(rule.cost(len(rows)) for rule in spec.own_rules())
    return (_SECONDS_PER_FIT + len(rows) * estimate_width(spec, rows) * _SECONDS_PER_CELL) * cost
