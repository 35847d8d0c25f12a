"""The fit on the whole training part, which gives the pipeline to store, the cleaned tables and the test predictions.

`run` calls `fit_final` once the job has chosen its candidate (the pipeline to keep), and `calibrated` once the
out-of-fold predictions are known. The plan holds the job's rows. Preprocessing gives two tables: `cleaned`, after steps
such as imputation, and `ready`, the numeric input of the model. A blend is a weighted average of member models, each of
which may have steps of its own.

`parts` has the training and the test rows with all of the file's columns, and `parts.inputs` the training columns that
the steps receive. `prepared` is the outcome of the steps before the split, and its `log` collects every step's changes.
An `assembler` builds the output tables: it puts back the columns that bypass the steps, such as ids and the target.
"""

from collections import Counter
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
from service_core.pipeline.changes import count_changed_cells, without_parsed_cells
from service_core.pipeline.loop import FittedSteps, fit_steps
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.saved_model import SavedMember, SavedModel
from service_core.pipeline.training import TrainedModel, train_model
from service_core.problems import notice
from service_core.steps.base import Context
from service_core.study.holdout import run_test_part
from service_core.study.plot_data import cleaning_plots, distributions, level_counts
from service_core.table import SYNTHETIC_ROW, Array, Table

SaveTable = Callable[[str, Table], None]  # stores one of the job's output tables under a name


@dataclass
class FinalFit:
    """The fitted pipeline, and what the result and the report say about its fit."""

    pipeline: FittedPipeline
    rows: RowCounts
    steps: list[StepSummary]
    changed_cells: Counter[str]  # by column
    notices: list[Notice]
    distributions: list[Distribution]  # histograms of the numeric columns, before and after preprocessing
    categories: list[LevelCounts]  # counts of the other columns' labels, before and after cleaning
    training_curve: TrainingCurve | None = None
    test_predictions: Array | None = None


def fit_final(plan: Plan, candidate: Candidate, save: SaveTable) -> FinalFit:
    """Fit the steps and the model on the whole training part, and run the test part through them.

    Each table goes to `save` as soon as it exists, so that they need not all be in memory at once.
    """
    parts = plan.parts_of(candidate)
    prepared = parts.prepared
    context = plan.context_of(candidate)  # gives the fits the seed and the target; collects their warnings and curve
    steps, cleaned, ready = fit_steps(candidate.spec, parts.inputs, context, prepared.log)
    kept_all_rows = len(cleaned) == len(parts.train)
    surviving_rows = parts.train if kept_all_rows else parts.train.take(np.isin(parts.train.index, cleaned.index))
    # A job without a target leaves the default imputation out of the user's cleaned table and its list of changes,
    # because no model needs complete rows. `skipped_when_cleaning` holds those steps, and is empty in other jobs.
    cleaned_output = (
        steps.apply_cleaning_for_output(prepared.inputs(surviving_rows)) if steps.skipped_when_cleaning else cleaned
    )
    # If duplicates were matched by similarity, the table also gets a column with each row's group of duplicates.
    save("train_cleaned", prepared.with_duplicate_group(prepared.assembler.cleaned(surviving_rows, cleaned_output)))
    if prepared.target:
        histograms = distributions(parts.inputs, ready, steps)
        categories = level_counts(parts.inputs, cleaned)
    else:
        histograms, categories = cleaning_plots(
            parts.train, surviving_rows.updated(cleaned_output.columns), ready, steps
        )
    del cleaned, cleaned_output  # lowers the peak memory
    model = _fit_model(plan, candidate, steps, ready, context) if prepared.target else None
    pipeline = FittedPipeline.assemble(prepared, parts.train, steps, list(ready.columns), model)
    save("train_model_ready", _with_ids_and_target(ready, parts, pipeline))
    predicted, drift_notices = run_test_part(parts, pipeline, steps, save)
    context.notices += parts.test_notices + drift_notices
    changes = prepared.log.table(steps.skipped_when_cleaning, prepared.assembler.booleans)
    save("changes", changes)
    if parts.test is not None and predicted is not None:
        positions = np.arange(len(parts.test))
        context.notices += extrapolation_notices(
            plan, candidate, parts.test, positions, predicted, where="In the test part"
        )
    return FinalFit(
        pipeline=pipeline,
        rows=_count_rows(parts, ready),
        steps=prepared.log.summaries(),
        changed_cells=count_changed_cells(without_parsed_cells(changes)),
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
    for weight, member in candidate.members:  # a single model is its own only member
        if member.steps_key == candidate.steps_key:  # a hash of everything but the model
            members.append(_saved_member(weight, train_model(member.model, steps, ready, context)))
            continue
        # This member has preprocessing of its own, which is fitted here and stored with it. Its `cleaning` steps
        # give the `cleaned` table, and its `shaping` steps, such as scaling and encoding, then give `ready`.
        own_context = replace(plan.context_of(member), notices=[])
        fit = fit_steps(member.spec, plan.inputs_of(member), own_context)
        own_steps = {"steps": fit.steps.cleaning + fit.steps.shaping, "features": list(fit.ready.columns)}
        trained = train_model(member.model, fit.steps, fit.ready, own_context)
        members.append(_saved_member(weight, trained).model_copy(update=own_steps))
        context.notices += [warning for warning in own_context.notices if warning not in context.notices]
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
    """Return the decision threshold that follows from the spec alone, or None if there is none or it is to be tuned.

    If the job has folds, `calibrated` replaces it later.
    """
    if isinstance(plan.spec.threshold, str):  # the name of a metric to tune for
        return None
    # No predictions are needed for a fixed number, or for the threshold that the `costs` of the two errors imply.
    return plan.threshold_for(y=np.empty(0), probabilities=np.empty((0, 2)))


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
    """Return the pipeline and no warning or, if its model is too large to store, a copy without it and a warning."""
    if pipeline.model is None or pipeline.model.json_bytes <= limits.MODEL_MB * 2**20:
        return pipeline, []
    message = (
        f"The model would take about {pipeline.model.json_bytes / 2**20:,.0f} MB; the limit is {limits.MODEL_MB} MB. "
        "It was scored but not stored, so this pipeline cannot predict. Use fewer or smaller trees, or `boosting`."
    )
    return pipeline.model_copy(update={"model": None}), [notice("model_too_large", message)]


def _with_ids_and_target(ready: Table, parts: Parts, pipeline: FittedPipeline) -> Table:
    """Add the ids and the target to the model-ready training rows.

    Steps may have dropped, repeated or synthesised rows. A synthetic row has a class, but no id.
    """
    ids_and_target = parts.train.only(column.name for column in pipeline.inputs if column.role in ("id", "target"))
    if ready.index is not ids_and_target.index:  # steps that change no rows pass the same index object on
        ids_and_target = ids_and_target.take(ids_and_target.index.searchsorted(ready.index))
        is_synthetic = ready.index == SYNTHETIC_ROW
        ids_and_target = ids_and_target.replace_all_columns(
            {name: column.blanked(is_synthetic) for name, column in ids_and_target.columns.items()}
        )
        target = parts.prepared.target
        if target and target.classes:
            ids_and_target = ids_and_target.updated({target.name: target.classes.take(ready.y)})
    return pipeline.assembler.with_ids_and_target(ids_and_target, ready)


def _count_rows(parts: Parts, ready: Table) -> RowCounts:
    """Account for every row: how many were read, removed, added by balancing, trained on and held out."""
    removed = parts.prepared.removed
    n_test = 0 if parts.test is None else len(parts.test)
    n_surviving = len(ready) if ready.index is parts.train.index else int(np.isin(parts.train.index, ready.index).sum())
    return RowCounts(
        read=removed.total + len(parts.train) + n_test,
        duplicates=removed.duplicates,
        missing_target=removed.missing_target,
        dropped=removed.dropped + len(parts.train) - n_surviving,
        added=len(ready) - n_surviving,
        train=len(ready),
        test=n_test,
    )
