"""The fit on the whole training part: the saved pipeline, the cleaned tables and the test predictions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from service_core.documents.analysis import TrainingCurve
from service_core.documents.notices import Notice
from service_core.documents.result import Distribution, LevelCounts, RowCounts, StepSummary
from service_core.evaluation.diagnostics.extrapolation import wild_notices
from service_core.evaluation.plan import Candidate, Parts, Plan
from service_core.pipeline.drift import departures
from service_core.pipeline.loop import FittedSteps, fit_steps
from service_core.pipeline.predicting import predicted_values
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.saved import FittedPipeline, as_id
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
    save("train_cleaned", _users_file(source, cleaned, prepared, steps))
    categories = level_counts(parts.inputs, cleaned)
    del cleaned
    model = fit_model(plan, candidate, steps, ready, context) if prepared.target else None
    pipeline = FittedPipeline.assemble(prepared, parts.train, steps, list(ready.columns), model)
    save("train_model_ready", _with_ids_and_target(ready, parts, pipeline))
    context.notices += parts.test_notices
    test_predictions = _run_test_part(parts, steps, pipeline, save, context.notices)
    save("changes", prepared.log.table(() if prepared.target else steps.unasked))
    if parts.test is not None and test_predictions is not None:
        positions = np.arange(len(parts.test))
        context.notices += wild_notices(plan, candidate, parts.test, positions, test_predictions, "In the test part")
    return FinalFit(
        pipeline=pipeline,
        rows=_count_rows(parts, ready),
        steps=prepared.log.summaries(),
        notices=context.notices,
        distributions=distributions(parts.inputs, ready, pipeline),
        categories=categories,
        training_curve=context.training_curve,
        test_predictions=test_predictions,
    )


def _run_test_part(
    parts: Parts, steps: FittedSteps, pipeline: FittedPipeline, save: SaveTable, notices: list[Notice]
) -> Array | None:
    """Saves its tables, and returns its predictions."""
    if parts.test is None:
        return None
    log = parts.prepared.log.of_test_dataset() if parts.is_test_separate else parts.prepared.log
    aligned = pipeline.fitted_steps.align(parts.prepared.inputs(parts.test), log)
    notices += _test_departures(pipeline, aligned, parts.is_test_separate)
    cleaned = steps.clean(aligned, log)
    save("test_cleaned", _users_file(parts.test, cleaned, parts.prepared, steps))
    ready = steps.shape(cleaned)
    save("test_model_ready", pipeline.with_ids_and_target(ready, parts.test))
    return predicted_values(pipeline, aligned, ready) if pipeline.model else None


def _users_file(source: Table, cleaned: Table, prepared: Prepared, steps: FittedSteps) -> Table:
    """Every column in its order. Without a target nothing needs gaps filled, so only the spec's own rules run."""
    if not prepared.target:
        cleaned = steps.clean_as_asked(steps.align(prepared.inputs(source)))
    ids = {name: as_id(source[name]) for name in prepared.roles.ids if name in source.columns}
    return source.updated(ids | cleaned.columns)


def _test_departures(pipeline: FittedPipeline, test: Table, is_separate: bool) -> list[Notice]:
    """One notice of each kind, however many columns it concerns."""
    by_code: dict[str, list[Notice]] = {}
    for item in departures(pipeline.features, test):
        by_code.setdefault(item.code, []).append(item)
    found = []
    for first, *others in by_code.values():
        more = [name for item in others for name in item.columns]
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
    return pipeline.with_ids_and_target(train, source)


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
