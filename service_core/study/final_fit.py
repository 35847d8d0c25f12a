"""The fit on the whole training part: the saved pipeline, the cleaned tables and the test predictions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from service_core.documents.analysis import TrainingCurve
from service_core.documents.notices import Notice
from service_core.documents.result import Distribution, LevelCounts, RowCounts, StepSummary
from service_core.evaluation.diagnostics.extrapolation import wild_notices
from service_core.evaluation.plan import Candidate, Parts, Plan
from service_core.pipeline.loop import FittedSteps, fit_steps
from service_core.pipeline.predicting import Predicted, run_model
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import listed
from service_core.study.final_model import fit_model
from service_core.study.plot_data import distributions, level_counts
from service_core.table import SYNTHETIC_ROW, Array, Table

SaveTable = Callable[[str, Table], None]


@dataclass
class FinalFit:
    pipeline: FittedPipeline
    rows: RowCounts
    steps: list[StepSummary]
    notices: list[Notice]
    distributions: list[Distribution]
    categories: list[LevelCounts]
    training_curve: TrainingCurve | None = None
    test_predictions: Array | None = None


def fit_final(plan: Plan, candidate: Candidate, save: SaveTable) -> FinalFit:
    """Tables go to `save` as soon as they exist, so that they need not all be in memory at once."""
    parts = plan.parts_of(candidate)
    prepared = parts.prepared
    context = plan.context_of(candidate)
    steps, cleaned, ready = fit_steps(candidate.spec, parts.inputs, context, prepared.log)
    is_whole = len(cleaned) == len(parts.train)
    source = parts.train if is_whole else parts.train.take(np.isin(parts.train.index, cleaned.index))
    shown = steps.cleaned_stage(prepared.inputs(source)) if steps.skipped_when_cleaning else cleaned
    save("train_cleaned", prepared.output.cleaned(source, shown))
    categories = level_counts(parts.inputs, cleaned)
    del cleaned, shown
    model = fit_model(plan, candidate, steps, ready, context) if prepared.target else None
    pipeline = FittedPipeline.assemble(prepared, parts.train, steps, list(ready.columns), model)
    save("train_model_ready", _with_ids_and_target(ready, parts, pipeline))
    context.notices += parts.test_notices
    predicted = _run_test_part(parts, pipeline, steps, save, context.notices)
    save("changes", prepared.log.table(steps.skipped_when_cleaning, prepared.output.booleans))
    if parts.test is not None and predicted is not None:
        positions = np.arange(len(parts.test))
        context.notices += wild_notices(plan, candidate, parts.test, positions, predicted.unclipped, "In the test part")
    return FinalFit(
        pipeline=pipeline,
        rows=_count_rows(parts, ready),
        steps=prepared.log.summaries(),
        notices=context.notices,
        distributions=distributions(parts.inputs, ready, pipeline),
        categories=categories,
        training_curve=context.training_curve,
        test_predictions=None if predicted is None else predicted.values,
    )


def _run_test_part(
    parts: Parts, pipeline: FittedPipeline, steps: FittedSteps, save: SaveTable, notices: list[Notice]
) -> Predicted | None:
    """Transform the test part as new rows are transformed, save its tables, and return its predictions."""
    if parts.test is None:
        return None
    log = parts.prepared.log.of_test_dataset() if parts.is_test_separate else parts.prepared.log
    aligned = pipeline.fitted_steps.align(parts.prepared.inputs(parts.test), log)
    notices += _test_notices(pipeline, parts.test.updated(aligned.columns), parts.is_test_separate)
    cleaned = steps.clean(aligned, log)
    save("test_cleaned", pipeline.output.cleaned(parts.test, steps.cleaned_stage(aligned)))
    ready = steps.shape(cleaned)
    save("test_model_ready", pipeline.output.model_ready(parts.test, ready))
    return run_model(pipeline, aligned, ready) if pipeline.model else None


def _test_notices(pipeline: FittedPipeline, test: Table, is_separate: bool) -> list[Notice]:
    """Warn about how the test rows differ from the training rows, once for each warning code."""
    by_code: dict[str, list[Notice]] = {}
    for item in pipeline.compare_with_training(test):
        by_code.setdefault(item.code, []).append(item)
    found = []
    for first, *others in by_code.values():
        more = [name for item in others for name in item.columns if name not in first.columns]
        message = f"In the test rows: {first.message}" + (f" Likewise in {listed(more, 10)}." if more else "")
        # In a random part of the same file, a rare level or an extreme value is to be expected.
        severity = first.severity if is_separate else "info"
        found.append(Notice(code=first.code, severity=severity, message=message, columns=first.columns + more))
    return found


def _with_ids_and_target(train: Table, parts: Parts, pipeline: FittedPipeline) -> Table:
    """For training rows, which steps may have dropped, repeated or made up. A made-up row has a class, but no id."""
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
