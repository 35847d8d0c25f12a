"""Running one task: fit the steps and the models on a resample's training rows, and predict its validation rows.

A resample is one choice of training and validation rows, such as a fold. The steps are the preprocessing. A candidate
is a pipeline to fit, and may be a blend: a weighted average of member pipelines. Any other candidate is its own only
member. A probe is a measurement on the fitted model, such as permutation importance. The plan holds the job's rows.

An outcome is what is kept of one fit, and the kind of resample decides what that is: the validation predictions
(`keeps_predictions`) or only their scores; the training scores (`scores_training`); and, if the scores in the job's
result may come from this resample (`is_reported`), the fit's warnings and its unclipped predictions.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from service_core.documents.notices import Notice
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.engine.tasks import (
    ClosedForm,
    FitTask,
    Outcome,
    Outcomes,
    Probe,
    TrainedCandidate,
    outcome_key,
)
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Resample, Rows
from service_core.metrics import score
from service_core.pipeline.loop import FittedSteps, fit_steps
from service_core.pipeline.training import TrainedModel, blended, train_model
from service_core.problems import Problem
from service_core.steps.base import Context
from service_core.table import Array, Table


@dataclass(frozen=True)
class _Preprocessed:
    """A resample's model-ready rows, from steps that were fitted on its training rows."""

    steps: FittedSteps
    train: Table  # after the steps that add or drop training rows, such as balancing
    validation: Table
    scored_train: Table | None  # the training rows transformed as new rows would be, if they are to be scored
    context: Context


class _MemberFit(NamedTuple):
    """The result of fitting a single model: a whole candidate, or one member of a blend."""

    validation: Array  # the predictions for the validation rows
    unclipped: Array  # the same before clipping to the spec's `prediction_range`
    train: Array | None  # the predictions for the training rows, if those are to be scored
    notices: list[Notice]
    model: TrainedModel | None  # kept only for a probe, since models can be large


_MemberFits = Mapping[str, _MemberFit | Problem]  # by `Candidate.key`


def run_task(plan: Plan, task: FitTask) -> Outcomes:
    """Fit the task's candidates and run its probes. A fit that fails gives an outcome with a `problem`."""
    resample = task.resample
    if isinstance(resample, ClosedForm):  # a formula replaces the fits, as for leave-one-out ridge
        return Outcomes(
            {outcome_key(resample, candidate): resample.outcome(plan, candidate) for candidate in task.candidates}
        )

    rows = resample.rows(plan)
    members = [member for candidate in task.candidates for _, member in candidate.members]
    probed_keys = {member.key for probe in task.probes for _, member in probe.candidate.members}
    fits: dict[str, _MemberFit | Problem] = {}
    for group in _group_by_steps(members):
        fits |= _fit_group(plan, resample, rows, group, probed_keys)

    outcomes = Outcomes()
    for candidate in task.candidates:
        outcomes[outcome_key(resample, candidate)] = _candidate_outcome(plan, resample, rows, candidate, fits)
    for probe in task.probes:
        outcomes[outcome_key(resample, probe)] = _probe_outcome(plan, rows, probe, fits)
    return outcomes


def run_in_process(plan: Plan, tasks: Iterable[FitTask], outcomes: Outcomes) -> None:
    """Run the tasks one after another, and add their outcomes to `outcomes`."""
    for task in outcomes.still_to_run(tasks):
        outcomes |= run_task(plan, task)


def _group_by_steps(candidates: Iterable[Candidate]) -> list[list[Candidate]]:
    """Group the distinct candidates by their preprocessing, which each group then fits only once."""
    groups: dict[str, dict[str, Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(candidate.steps_key, {})[candidate.key] = candidate
    return [list(group.values()) for group in groups.values()]


def _fit_group(
    plan: Plan, resample: Resample, rows: Rows, group: list[Candidate], probed_keys: Collection[str]
) -> _MemberFits:
    """Fit the steps that these candidates share once, and then each of their models."""
    try:
        preprocessed = _preprocess(plan, resample, rows, group[0])
    except Problem as problem:
        return {candidate.key: problem for candidate in group}
    return {
        candidate.key: _fit_model(candidate, preprocessed, keep_model=candidate.key in probed_keys)
        for candidate in group
    }


def _preprocess(plan: Plan, resample: Resample, rows: Rows, candidate: Candidate) -> _Preprocessed:
    """Fit the candidate's steps on the resample's training rows, and apply them to its validation rows."""
    if not len(rows.train) or not len(rows.validation):
        raise Problem("too_few_rows", "A resample has no training rows or no validation rows.")
    inputs = plan.inputs_of(candidate)  # a candidate may hide features, blank values or treat numbers as categories
    context = plan.context_of(candidate)
    steps, cleaned, train = fit_steps(candidate.spec, inputs.take(rows.train), context)
    del cleaned  # lowers the peak memory
    scored_train = None
    if resample.scores_training(plan):
        # Cross-fitted or resampled rows are not what the model would get when predicting, so they are transformed anew.
        is_altered = steps.alters_training_rows or len(train) != len(rows.train)
        scored_train = steps.apply(inputs.take(rows.train)) if is_altered else train
    validation = steps.apply(inputs.take(rows.validation))
    return _Preprocessed(
        steps=steps,
        train=train,
        validation=validation,
        scored_train=scored_train,
        context=replace(context, seed=resample.model_seed(plan)),  # the job's seed, except when measuring variance
    )


def _fit_model(candidate: Candidate, preprocessed: _Preprocessed, *, keep_model: bool) -> _MemberFit | Problem:
    """Fit one model and predict with it. A failure is returned, not raised, so that other models still run."""
    # The list is copied so that one model's warnings do not reach the other models that share these steps.
    context = replace(preprocessed.context, notices=list(preprocessed.context.notices))
    try:
        model = train_model(candidate.model, preprocessed.steps, preprocessed.train, context)
        unclipped = model.predict_unclipped(preprocessed.validation)
        return _MemberFit(
            validation=model.steps.clip(unclipped),
            unclipped=unclipped,
            train=None if preprocessed.scored_train is None else model.predict(preprocessed.scored_train),
            notices=context.notices,
            model=model if keep_model else None,
        )
    except Problem as problem:
        return problem


def _weighted_fits(candidate: Candidate, fits: _MemberFits) -> list[tuple[float, _MemberFit]]:
    """Return the fits of a candidate's members with their weights, or raise the problem of one that failed."""
    weighted = []
    for weight, member in candidate.members:
        fit = fits[member.key]
        if isinstance(fit, Problem):
            raise fit
        weighted.append((weight, fit))
    return weighted


def _candidate_outcome(plan: Plan, resample: Resample, rows: Rows, candidate: Candidate, fits: _MemberFits) -> Outcome:
    """Average the predictions of a candidate's members, and keep what the resample asks for."""
    try:
        members = _weighted_fits(candidate, fits)
    except Problem as problem:
        return Outcome(problem=problem.details)

    outcome = Outcome()
    predictions = blended((weight, fit.validation) for weight, fit in members)
    # `plan.predictions` pairs targets with predictions for scoring. It tunes any decision threshold on those same rows.
    if resample.keeps_predictions:
        outcome.predictions = predictions
    else:
        outcome.scores = score(plan.predictions(plan.y[rows.validation], predictions))
    if train_predictions := [(weight, fit.train) for weight, fit in members if fit.train is not None]:
        outcome.train_scores = score(plan.predictions(plan.y[rows.train], blended(train_predictions)))
    if resample.is_reported:
        outcome.notices = [warning for _, fit in members for warning in fit.notices]
        unclipped = blended((weight, fit.unclipped) for weight, fit in members)
        outcome.unclipped = None if np.array_equal(unclipped, predictions) else unclipped
    return outcome


def _probe_outcome(plan: Plan, rows: Rows, probe: Probe, fits: _MemberFits) -> Outcome:
    try:
        members = [(weight, fit.model) for weight, fit in _weighted_fits(probe.candidate, fits) if fit.model]
        return Outcome(measurement=probe.measure(plan, rows, TrainedCandidate(members)))
    except Problem as problem:
        return Outcome(problem=problem.details)
