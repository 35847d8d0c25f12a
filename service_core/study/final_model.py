"""The model that a job stores: fitted on the whole training part, and scored on the test part."""

from dataclasses import replace

import numpy as np

from service_core import limits
from service_core.documents.notices import Notice
from service_core.documents.scores import HoldOutScores
from service_core.evaluation.cross_validation import OutOfFold, class_details, undefined_notices
from service_core.evaluation.plan import Candidate, Parts, Plan
from service_core.metrics import score
from service_core.pipeline.batch_check import coverage, coverage_notices
from service_core.pipeline.loop import FittedSteps, fit_steps
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.saved_model import SavedMember, SavedModel
from service_core.pipeline.training import TrainedModel, train_model
from service_core.problems import notice
from service_core.steps.base import Context
from service_core.table import Array, Table


def fit_model(plan: Plan, candidate: Candidate, steps: FittedSteps, ready: Table, context: Context) -> SavedModel:
    """`steps` and `ready` come from the fit of the spec's own steps."""
    target = plan.parts_of(candidate).prepared.target
    assert target is not None
    members = []
    for weight, single in candidate.shares:
        if single.steps_key == candidate.steps_key:
            members.append(_member(weight, train_model(single.model, steps, ready, context)))
            continue
        own_context = replace(plan.context_of(single), notices=[])
        fit = fit_steps(single.spec, plan.inputs_of(single), own_context)
        own = {"steps": fit.steps.cleaning + fit.steps.shaping, "features": list(fit.ready.columns)}
        trained = train_model(single.model, fit.steps, fit.ready, own_context)
        members.append(_member(weight, trained).model_copy(update=own))
        context.notices += [item for item in own_context.notices if item not in context.notices]
    return SavedModel(
        method=candidate.model.method,
        classes=target.classes.to_list() if target.classes else None,
        positive=target.positive if target.n_classes == 2 else 1,
        threshold=plan.spec.threshold,
        target_range=None if target.classes else [plan.y.min(), plan.y.max()],
        prediction_range=steps.prediction_range,
        members=members,
    )


def _member(weight: float, trained: TrainedModel) -> SavedMember:
    classes = trained.classes if len(trained.classes) < trained.n_classes else None
    return SavedMember(weight=weight, classes=classes, fitted=trained.predictor.saved())


def with_intervals(pipeline: FittedPipeline, held: OutOfFold | None) -> FittedPipeline:
    if held is None or pipeline.model is None or pipeline.model.classes:
        return pipeline
    # Each row counts once, so later repeats are left out.
    first = held.predictions.take(slice(len(held.rows) // held.folds.repeats))
    model = pipeline.model.calibrated(first.y, first.predicted, pipeline.fitted_steps)
    return pipeline.model_copy(update={"model": model})


def within_size_limit(pipeline: FittedPipeline, notices: list[Notice]) -> FittedPipeline:
    if pipeline.model is None or pipeline.model.json_bytes <= limits.MODEL_MB * 2**20:
        return pipeline
    message = (
        f"The model would take about {pipeline.model.json_bytes / 2**20:,.0f} MB; the limit is {limits.MODEL_MB} MB. "
        "It was scored but not stored, so this pipeline cannot predict. Use fewer or smaller trees, or `boosting`."
    )
    notices.append(notice("model_too_large", message))
    return pipeline.model_copy(update={"model": None})


def scores_on_test_part(
    plan: Plan, parts: Parts, pipeline: FittedPipeline, predicted: Array, notices: list[Notice]
) -> HoldOutScores | None:
    assert parts.test is not None
    is_scored = _scored_rows(plan, parts)
    if not is_scored.any():
        if not parts.is_test_separate:
            notices.append(notice("nothing_scored", "The whole test part lies within the `gap`. Raise `test_size`."))
        return None
    predictions = plan.predictions(parts.test.y[is_scored], predicted[is_scored])
    scores = score(predictions)
    notices += undefined_notices([name for name, value in scores.items() if value is None], "on the test part")
    covered = coverage(pipeline, predictions.y, predictions.predicted)
    notices += coverage_notices(covered, len(predictions.y), "the test rows")
    return HoldOutScores(
        scores=scores, rows=len(predictions.y), coverage=covered, **dict(class_details(plan, predictions))
    )


def _scored_rows(plan: Plan, parts: Parts) -> Array:
    """The test rows that have a target, other than those within the split's gap."""
    test = parts.test
    assert test is not None
    if test.target is None:
        return np.zeros(len(test), dtype=bool)
    is_scored: Array = test.y >= 0 if plan.n_classes else ~np.isnan(test.y)
    if plan.split.time_column and not parts.is_test_separate:
        is_scored &= np.unique(test[plan.split.time_column].values, return_inverse=True)[1] >= plan.layout.gap
    return is_scored
