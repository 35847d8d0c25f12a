"""Running one task: fit the steps and the models on its training rows, and predict the others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from service_core.documents.notices import Notice
from service_core.evaluation.diagnostics.forest_variance import surplus_variance, thinned_for
from service_core.evaluation.diagnostics.shuffling import Shuffles, can_shuffle
from service_core.evaluation.engine.tasks import Outcome, Outcomes, Task, fit_name
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import EachRowLeftOut, Fold, OneFit, Resample, Rows
from service_core.metrics import score
from service_core.models.base import Thinned
from service_core.models.solvers import left_out_predictions
from service_core.pipeline.assignment import assign_inputs
from service_core.pipeline.loop import FittedSteps, fit_steps
from service_core.pipeline.training import blended, train_model
from service_core.problems import Problem
from service_core.steps.base import Context
from service_core.table import Array, Table


@dataclass(frozen=True)
class _ReadyRows:
    """A resample's rows, under steps that were fitted on its training rows."""

    steps: FittedSteps
    train: Table  # as the model is to get them
    held: Table
    scored_train: Table | None  # the training rows as any others come out, if they are to be scored
    context: Context


class _Predicted(NamedTuple):
    """What one model predicts for a resample."""

    held: Array
    train: Array | None
    shuffled: Array | None
    notices: list[Notice]
    surplus_variance: float


def run_task(plan: Plan, task: Task) -> Outcomes:
    resample = task.resample
    if isinstance(resample, EachRowLeftOut):
        return Outcomes({fit_name(resample, each): _leave_each_row_out(plan, each) for each in task.candidates})
    rows = resample.rows(plan)
    if isinstance(resample, OneFit):
        return Outcomes(
            {fit_name(resample, each): _variance_from_one_fit(plan, each, rows) for each in task.candidates}
        )
    explained = [each for each in task.candidates if resample.explains(plan, each) and can_shuffle(each, rows.held)]
    shuffles = {single.key: Shuffles.of(plan, each, rows.held) for each in explained for _, single in each.shares}
    singles = [single for each in task.candidates for _, single in each.shares]
    results: dict[str, _Predicted | Problem] = {}
    for group in _sharing_steps(singles):
        results |= _fit_group(plan, resample, rows, group, shuffles)
    outcomes = Outcomes()
    for candidate in task.candidates:
        own_shuffles = shuffles[candidate.shares[0][1].key] if candidate in explained else None
        outcomes[fit_name(resample, candidate)] = _outcome(plan, resample, rows, candidate, results, own_shuffles)
    return outcomes


def _sharing_steps(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    groups: dict[str, dict[str, Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(candidate.steps_key, {})[candidate.key] = candidate
    return [list(group.values()) for group in groups.values()]


def _fit_group(
    plan: Plan, resample: Resample, rows: Rows, group: list[Candidate], shuffles: Mapping[str, Shuffles]
) -> dict[str, _Predicted | Problem]:
    try:
        ready = _ready_rows(plan, resample, rows, group[0])
    except Problem as problem:
        return {each.key: problem for each in group}
    return {
        each.key: _fit_model(each, ready, shuffles.get(each.key), thinned_for(plan, resample, each)) for each in group
    }


def _ready_rows(plan: Plan, resample: Resample, rows: Rows, candidate: Candidate) -> _ReadyRows:
    if not len(rows.train) or not len(rows.held):
        raise Problem("too_few_rows", "A resample came out empty.")
    inputs = plan.inputs_of(candidate)
    context = plan.context_of(candidate)
    steps, cleaned, train = fit_steps(candidate.spec, inputs.take(rows.train), context)
    del cleaned
    scored_train = None
    if resample.scores_training(plan):
        is_altered = steps.alters_training_rows or len(train) != len(rows.train)
        scored_train = steps.apply(inputs.take(rows.train)) if is_altered else train
    for_models = replace(context, seed=resample.model_seed(plan))
    return _ReadyRows(steps, train, steps.apply(inputs.take(rows.held)), scored_train, for_models)


def _fit_model(
    candidate: Candidate, ready: _ReadyRows, shuffles: Shuffles | None, thinned: Thinned | None
) -> _Predicted | Problem:
    # The steps' notices are shared between candidates, and a model's are its own.
    context = replace(ready.context, notices=list(ready.context.notices))
    try:
        model = train_model(thinned.model if thinned else candidate.model, ready.steps, ready.train, context)
        return _Predicted(
            held=model.predict(ready.held),
            train=None if ready.scored_train is None else model.predict(ready.scored_train),
            shuffled=shuffles.predicted_by(model) if shuffles else None,
            notices=context.notices,
            surplus_variance=surplus_variance(model, thinned, ready.held) if thinned else 0.0,
        )
    except Problem as problem:
        return problem


def _outcome(
    plan: Plan,
    resample: Resample,
    rows: Rows,
    candidate: Candidate,
    results: Mapping[str, _Predicted | Problem],
    shuffles: Shuffles | None,
) -> Outcome:
    shares = []
    for weight, single in candidate.shares:
        result = results[single.key]
        if isinstance(result, Problem):
            return Outcome(problem=result.details)
        shares.append((weight, result))

    outcome = Outcome(surplus_variance=sum(weight**2 * each.surplus_variance for weight, each in shares))
    predictions = blended((weight, each.held) for weight, each in shares)
    if resample.keeps_predictions:
        outcome.predictions = predictions
    else:
        outcome.scores = score(plan.predictions(plan.y[rows.held], predictions))
    if on_training := [(weight, each.train) for weight, each in shares if each.train is not None]:
        outcome.train_scores = score(plan.predictions(plan.y[rows.train], blended(on_training)))
    if shuffles:
        outcome.increases = shuffles.increases(
            blended((w, each.shuffled) for w, each in shares if each.shuffled is not None)
        )
    if resample.keeps_notices:
        outcome.notices = [item for _, each in shares for item in each.notices]
    return outcome


def follows_from_one_fit(plan: Plan, candidate: Candidate) -> bool:
    """Whether leaving a row out leaves the space of fitted functions, and the penalty on it, as they are."""
    penalty = candidate.model.leave_one_out_penalty
    if not plan.is_leave_one_out or plan.layout.groups is not None or penalty is None:
        return False
    train = plan.parts_of(candidate).inputs
    assigned = assign_inputs(candidate.spec, train, plan.context_of(candidate))
    return all(
        rule.keeps_leave_one_out_exact(train, names, is_penalised=penalty > 0)
        for step in assigned.values()
        for rule, names in step
    )


def _leave_each_row_out(plan: Plan, candidate: Candidate) -> Outcome:
    try:
        ready = fit_steps(candidate.spec, plan.parts_of(candidate).inputs, plan.context_of(candidate)).ready
        predictions = left_out_predictions(ready, candidate.model.leave_one_out_penalty or 0)
        for row in np.flatnonzero(np.isnan(predictions)).tolist():
            (refitted,) = run_task(plan, Task(Fold(row), [candidate])).values()
            predictions[row] = refitted.require_predictions()[0]
    except Problem as problem:
        return Outcome(problem=problem.details)
    return Outcome(predictions)


def _variance_from_one_fit(plan: Plan, candidate: Candidate, rows: Rows) -> Outcome:
    """Without a `variance` where the formula would be off, so that the bootstrap takes over."""
    context = plan.context_of(candidate)
    try:
        ready = fit_steps(candidate.spec, plan.inputs_of(candidate).take(rows.train), context).ready
        found = candidate.model.variance_by_formula(ready, context) if ready.columns else None
    except (Problem, ValidationError, np.linalg.LinAlgError):
        return Outcome()
    fold_rows = plan.reported_folds.mean_training_rows
    if found is None or not math.isfinite(found.value) or found.freedom > fold_rows / 2:
        return Outcome()
    return Outcome(variance=found.value * (len(ready) - found.freedom) / (fold_rows - found.freedom))
