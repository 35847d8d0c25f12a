"""Running one task: fit the pipeline and the models on its training rows, and predict the others."""

import numpy as np

from service_core.documents.notices import Notice
from service_core.evaluation import references
from service_core.evaluation.metrics import score
from service_core.evaluation.models import FittedModel, fit_model
from service_core.evaluation.shortcut import left_out_predictions
from service_core.evaluation.study import Candidate, Study
from service_core.evaluation.tasks import Key, Outcome, Outcomes, Task, task_rows, trained_folds
from service_core.pipeline.fit import fit_pipeline, require_finite, too_large
from service_core.problems import Problem, notice
from service_core.table import Array, Table


def run_task(study: Study, task: Task) -> Outcomes:
    if task.kind == "exact":
        return {Key("exact", 0, 0, member): _run_exact(study, member) for member in task.members}
    train, validation = task_rows(study, task.kind, task.number, task.part)
    sharing: dict[object, list[int]] = {}
    for member in task.members:
        sharing.setdefault(_candidate(study, task, member).preprocessing, []).append(member)
    outcomes = {}
    for members in sharing.values():
        for member, outcome in zip(members, _run_sharing(study, task, members, train, validation), strict=True):
            outcomes[Key(task.kind, task.number, task.part, member)] = outcome
    return outcomes


def _candidate(study: Study, task: Task, member: int) -> Candidate:
    return study.reference if task.kind == "reference" else study.candidates[member]


def _run_sharing(study: Study, task: Task, members: list[int], train: Array, validation: Array) -> list[Outcome]:
    """Fit one pipeline, then each member's model on its output."""
    first = _candidate(study, task, members[0])
    rows = first.rows.inputs
    context = first.rows.prepared.context(first.spec)
    scores_training = task.kind in ("outer", "curve") or (task.kind == "fold" and task.number in trained_folds(study))
    try:
        if not len(train) or not len(validation):
            raise Problem("too_few_rows", "A resample came out empty.")
        fit, ready = fit_pipeline(first.spec, rows.take(train), context)
        held = fit.apply(rows.take(validation))
        seen = ready
        if scores_training and (fit.alters_training_rows or len(ready) != len(train)):
            seen = fit.apply(rows.take(train))
        if fit.can_overflow:
            require_finite(ready)
            require_finite(held)
    except Problem as problem:
        return [Outcome(problem=problem.details.model_dump())] * len(members)

    def run(member: int) -> Outcome:
        if task.kind == "reference":
            name = references.reference_names(study.layout.n_rows, study.n_classes)[member]
            model = FittedModel(references.fit_reference(name, ready, study.n_classes, study.spec.seed))
        else:
            model = fit_candidate_model(study, study.candidates[member], ready)
        predictions = predict(model, held)
        if task.kind in ("inner", "reference", "curve"):
            outcome = Outcome(scores=score(held.y, predictions, study.positive))
        else:
            notices = context.notices + convergence_notices(model) if task.kind in ("fold", "outer") else []
            outcome = Outcome(predictions, notices=notices)
        if scores_training:
            outcome.train_scores = score(seen.y, predict(model, seen), study.positive)
        return outcome

    outcomes = []
    for member in members:
        try:
            outcomes.append(run(member))
        except Problem as problem:
            outcomes.append(Outcome(problem=problem.details.model_dump()))
    return outcomes


def fit_candidate_model(study: Study, candidate: Candidate, ready: Table) -> FittedModel:
    assert candidate.spec.model is not None
    return fit_model(candidate.spec.model, ready, study.n_classes, study.spec.seed)


def predict(model: FittedModel, table: Table) -> Array:
    predictions = model.predict(table)
    if not abs(predictions).max() < 1e150:
        raise too_large(table.names_of("number"))
    return predictions


def convergence_notices(model: FittedModel) -> list[Notice]:
    if model.converged:
        return []
    message = "The model stopped before it converged. Raise its `max_iter` or `epochs`, and keep the scaler on."
    return [notice("not_converged", message)]


def _run_exact(study: Study, member: int) -> Outcome:
    candidate = study.candidates[member]
    assert candidate.spec.model is not None
    try:
        _, ready = fit_pipeline(candidate.spec, candidate.rows.inputs, candidate.rows.prepared.context(candidate.spec))
        require_finite(ready)
    except Problem as problem:
        return Outcome(problem=problem.details.model_dump())
    predictions = left_out_predictions(candidate.spec.model, ready)
    for row in np.flatnonzero(np.isnan(predictions)).tolist():
        (refitted,) = run_task(study, Task("fold", row, 0, (member,))).values()
        if refitted.predictions is None:
            return refitted
        predictions[row] = refitted.predictions[0]
    return Outcome(predictions)
