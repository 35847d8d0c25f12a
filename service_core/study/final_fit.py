"""The fit on the whole training part: the saved pipeline, the cleaned tables and the test predictions.

The candidate is the pipeline that the job keeps, and the plan holds the job's rows. Preprocessing gives two tables:
`cleaned`, after steps such as imputation, and `ready`, the numeric input of the model. A blend is a weighted average of
member models, each of which may have steps of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from service_core import limits
from service_core.documents.analysis import TrainingCurve
from service_core.documents.notices import Notice
from service_core.documents.result import Distribution, LevelCounts, RowCounts, StepSummary
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.extrapolation import extrapolation_notices
from service_core.evaluation.plan import Parts, Plan
from service_core.evaluation.search.selection import Selection
from service_core.pipeline.loop import FittedSteps, fit_steps
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.saved_model import SavedMember, SavedModel
from service_core.pipeline.training import TrainedModel, train_model
from service_core.problems import notice
from service_core.steps.base import Context
from service_core.study.holdout import run_test_part
from service_core.study.plot_data import cleaning_plots, distributions, level_counts
from service_core.table import SYNTHETIC_ROW, Array, Table

SaveTable = Callable[[str, Table], None]


@dataclass
class FinalFit:
    """The fitted pipeline, and what the result and the report say about its fit."""

    pipeline: FittedPipeline
    rows: RowCounts
    steps: list[StepSummary]
    notices: list[Notice]
    distributions: list[Distribution]
    categories: list[LevelCounts]
    training_curve: TrainingCurve | None = None
    test_predictions: Array | None = None


def fit_final(plan: Plan, candidate: Candidate, save: SaveTable) -> FinalFit:
    """Fit the steps and the model on the whole training part, and run the test part through them.

    Each table goes to `save` as soon as it exists, so that they need not all be in memory at once.
    """
    parts = plan.parts_of(candidate)
    prepared = parts.prepared
    context = plan.context_of(candidate)
    steps, cleaned, ready = fit_steps(candidate.spec, parts.inputs, context, prepared.log)
    kept_all_rows = len(cleaned) == len(parts.train)
    source = parts.train if kept_all_rows else parts.train.take(np.isin(parts.train.index, cleaned.index))
    shown = steps.cleaned_stage(prepared.inputs(source)) if steps.skipped_when_cleaning else cleaned
    save("train_cleaned", prepared.with_duplicate_group(prepared.output.cleaned(source, shown)))
    if prepared.target:
        histograms = distributions(parts.inputs, ready, steps)
        categories = level_counts(parts.inputs, cleaned)
    else:
        histograms, categories = cleaning_plots(parts.train, source.updated(shown.columns), ready, steps)
    del cleaned, shown
    model = _fit_model(plan, candidate, steps, ready, context) if prepared.target else None
    pipeline = FittedPipeline.assemble(prepared, parts.train, steps, list(ready.columns), model)
    save("train_model_ready", _with_ids_and_target(ready, parts, pipeline))
    predicted, drift_notices = run_test_part(parts, pipeline, steps, save)
    context.notices += parts.test_notices + drift_notices
    save("changes", prepared.log.table(steps.skipped_when_cleaning, prepared.output.booleans))
    if parts.test is not None and predicted is not None:
        positions = np.arange(len(parts.test))
        context.notices += extrapolation_notices(plan, candidate, parts.test, positions, predicted, "In the test part")
    return FinalFit(
        pipeline=pipeline,
        rows=_count_rows(parts, ready),
        steps=prepared.log.summaries(),
        notices=context.notices,
        distributions=histograms,
        categories=categories,
        training_curve=context.training_curve,
        test_predictions=None if predicted is None else predicted.values,
    )


def _fit_model(plan: Plan, candidate: Candidate, steps: FittedSteps, ready: Table, context: Context) -> SavedModel:
    """Fit the model, or each member of a blend. `steps` are the spec's own steps, and `ready` is their output."""
    target = plan.parts_of(candidate).prepared.target
    assert target is not None
    members = []
    for weight, member in candidate.members:
        if member.steps_key == candidate.steps_key:
            members.append(_saved_member(weight, train_model(member.model, steps, ready, context)))
            continue
        own_context = replace(plan.context_of(member), notices=[])
        fit = fit_steps(member.spec, plan.inputs_of(member), own_context)
        own_steps = {"steps": fit.steps.cleaning + fit.steps.shaping, "features": list(fit.ready.columns)}
        trained = train_model(member.model, fit.steps, fit.ready, own_context)
        members.append(_saved_member(weight, trained).model_copy(update=own_steps))
        context.notices += [item for item in own_context.notices if item not in context.notices]
    return SavedModel(
        method=candidate.model.method,
        classes=target.classes.to_list() if target.classes else None,
        positive=target.positive if target.n_classes == 2 else 1,
        threshold=_threshold_without_folds(plan),
        costs=plan.spec.costs,
        target_range=None if target.classes else [plan.y.min(), plan.y.max()],
        prediction_range=steps.prediction_range,
        members=members,
    )


def _threshold_without_folds(plan: Plan) -> float | None:
    """Return the threshold as far as it is known without predictions. If the job has folds, `calibrated` sets it."""
    return None if isinstance(plan.spec.threshold, str) else plan.threshold_for(np.empty(0), np.empty((0, 2)))


def _saved_member(weight: float, trained: TrainedModel) -> SavedMember:
    """Convert a fitted model to its stored form. Its classes are listed only if training lacked some."""
    classes = trained.classes if len(trained.classes) < trained.n_classes else None
    return SavedMember(weight=weight, classes=classes, fitted=trained.predictor.saved())


def calibrated(pipeline: FittedPipeline, selection: Selection) -> FittedPipeline:
    """Add what is learned from the out-of-fold predictions: the decision threshold, or prediction intervals."""
    assert pipeline.model is not None
    if pipeline.model.classes:
        return pipeline.model_copy(
            update={"model": pipeline.model.model_copy(update={"threshold": selection.threshold})}
        )
    out_of_fold = selection.out_of_fold
    # Only the first repeat is used, so that each row counts once.
    first_repeat = out_of_fold.predictions.take(slice(len(out_of_fold.rows) // out_of_fold.folds.repeats))
    model = pipeline.model.calibrated(first_repeat.y, first_repeat.predicted, pipeline.fitted_steps)
    return pipeline.model_copy(update={"model": model})


def within_size_limit(pipeline: FittedPipeline) -> tuple[FittedPipeline, list[Notice]]:
    """Remove a model that is too large to store, and return a warning if that happens."""
    if pipeline.model is None or pipeline.model.json_bytes <= limits.MODEL_MB * 2**20:
        return pipeline, []
    message = (
        f"The model would take about {pipeline.model.json_bytes / 2**20:,.0f} MB; the limit is {limits.MODEL_MB} MB. "
        "It was scored but not stored, so this pipeline cannot predict. Use fewer or smaller trees, or `boosting`."
    )
    return pipeline.model_copy(update={"model": None}), [notice("model_too_large", message)]


def _with_ids_and_target(train: Table, parts: Parts, pipeline: FittedPipeline) -> Table:
    """Add the ids and the target to the model-ready training rows.

    Steps may have dropped, repeated or synthesised rows. A synthetic row has a class, but no id.
    """
    source = parts.train.only(column.name for column in pipeline.inputs if column.role in ("id", "target"))
    if train.index is not source.index:
        source = source.take(source.index.searchsorted(train.index))
        is_synthetic = train.index == SYNTHETIC_ROW
        source = source.with_columns({name: column.blanked(is_synthetic) for name, column in source.columns.items()})
        target = parts.prepared.target
        if target and target.classes:
            source = source.updated({target.name: target.classes.take(train.y)})
    return pipeline.output.model_ready(source, train)


def _count_rows(parts: Parts, ready: Table) -> RowCounts:
    removed = parts.prepared.removed
    n_test = 0 if parts.test is None else len(parts.test)
    kept = len(ready) if ready.index is parts.train.index else int(np.isin(parts.train.index, ready.index).sum())
    return RowCounts(
        read=removed.total + len(parts.train) + n_test,
        duplicates=removed.duplicates,
        missing_target=removed.missing_target,
        dropped=removed.dropped + len(parts.train) - kept,
        added=len(ready) - kept,
        train=len(ready),
        test=n_test,
    )
