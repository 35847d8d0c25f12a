"""The fit on the whole training part: the saved pipeline, the cleaned tables and the test scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from service_core.documents.analysis import TrainingCurve
from service_core.documents.notices import Notice
from service_core.documents.result import Distribution, RowCounts, StepSummary
from service_core.documents.scores import HoldOutScores
from service_core.evaluation.cross_validation import class_details, undefined_notices
from service_core.evaluation.fitting import convergence_notices, fit_candidate_model, predict
from service_core.evaluation.metrics import score
from service_core.evaluation.study import Candidate, Study
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.fit import align_levels, fit_pipeline, require_finite
from service_core.pipeline.fitted import FittedPipeline
from service_core.pipeline.monitoring import departures
from service_core.profile.summaries import histogram
from service_core.steps.outliers import Fenced
from service_core.table import SYNTHETIC_ROW, Array, Table

SaveTable = Callable[[str, Table], None]
_MOST_DISTRIBUTIONS = 12


@dataclass
class FinalFit:
    pipeline: FittedPipeline
    rows: RowCounts
    steps: list[StepSummary]
    notices: list[Notice]
    distributions: list[Distribution]
    training_curve: TrainingCurve | None = None
    test: HoldOutScores | None = None
    test_predictions: Array | None = None


def fit_final(study: Study, candidate: Candidate, save: SaveTable) -> FinalFit:
    """Tables go to `save` as soon as they exist, so that they need not all be in memory at once."""
    rows = candidate.rows
    prepared = candidate.rows.prepared
    context = prepared.context(candidate.spec)
    log = prepared.log
    stages = list[Table]()
    fit, ready = fit_pipeline(candidate.spec, rows.inputs, context, log, stages)
    require_finite(ready)
    pipeline = FittedPipeline.assemble(prepared, rows.inputs, fit, list(ready.columns))
    save("train_cleaned", pipeline.with_passengers(stages[0], _source_rows(stages.pop(), candidate, pipeline)))
    save("train_model_ready", pipeline.with_passengers(ready, _source_rows(ready, candidate, pipeline)))

    notices = context.notices + rows.test_notices
    test = None
    if rows.test is not None:
        test_log = log.of_test_dataset() if rows.is_test_separate else log
        test = align_levels(prepared.inputs(rows.test), fit.levels, test_log)
        notices += _test_departures(pipeline, test, rows.is_test_separate)
        test = fit.clean(test, test_log)
        save("test_cleaned", pipeline.with_passengers(test, rows.test))
        test = fit.shape(test)
        require_finite(test)
        save("test_model_ready", pipeline.with_passengers(test, rows.test))
    save("changes", log.table())

    final = FinalFit(pipeline, _count_rows(candidate, ready), log.summaries(), notices, [])
    final.distributions = _distributions(rows.inputs, ready, pipeline, log)
    if prepared.target:
        _fit_and_score_model(study, candidate, ready, test, final)
    return final


def _test_departures(pipeline: FittedPipeline, test: Table, is_separate: bool) -> list[Notice]:
    found = departures([column for column in pipeline.inputs if column.role == "feature"], test)
    # In a random part of the same file, a rare level or an extreme value is to be expected.
    severity = {} if is_separate else {"severity": "info"}
    return [item.model_copy(update={"message": f"In the test rows: {item.message}"} | severity) for item in found]


def _source_rows(table: Table, candidate: Candidate, pipeline: FittedPipeline) -> Table:
    """The ids and the target of these training rows. A synthetic row has a class, but no id."""
    target = candidate.rows.prepared.target
    source = candidate.rows.train.only(column.name for column in pipeline.inputs if column.role in ("id", "target"))
    if table.index is source.index:
        return source
    source = source.take(source.index.searchsorted(table.index))
    is_synthetic = table.index == SYNTHETIC_ROW
    columns = {name: column.blanked(is_synthetic) for name, column in source.columns.items()}
    if target and target.classes:
        columns[target.name] = target.classes.take(table.y)
    return table.with_columns(columns)


def _count_rows(candidate: Candidate, ready: Table) -> RowCounts:
    rows = candidate.rows
    removed = candidate.rows.prepared.removed
    n_test = 0 if rows.test is None else len(rows.test)
    kept = len(ready) if ready.index is rows.train.index else int(np.isin(rows.train.index, ready.index).sum())
    return RowCounts(
        read=sum(removed.values()) + len(rows.train) + n_test,
        duplicates=removed["duplicates"],
        missing_target=removed["missing_target"],
        dropped=removed["dropped"] + len(rows.train) - kept,
        added=len(ready) - kept,
        train=len(ready),
        test=n_test,
    )


def _fit_and_score_model(study: Study, candidate: Candidate, ready: Table, test: Table | None, final: FinalFit) -> None:
    model_spec = candidate.spec.model
    if test is None and not (model_spec and model_spec.method == "gradient_descent"):
        return  # the model itself is not saved, so there is nothing to learn from fitting it
    model = fit_candidate_model(study, candidate, ready)
    final.training_curve = model.curve
    final.notices += convergence_notices(model)
    if test is None:
        return
    final.test_predictions = predictions = predict(model, test)
    if test.target is not None:
        known = test.y >= 0 if study.n_classes else ~np.isnan(test.y)
        scores = score(test.y[known], predictions[known], study.positive)
        final.test = HoldOutScores(scores=scores, **dict(class_details(study, test.y[known], predictions[known])))
        final.notices += undefined_notices([name for name in scores if scores[name] is None], "on the test part")


def _distributions(before: Table, after: Table, pipeline: FittedPipeline, log: ChangeLog) -> list[Distribution]:
    """Histograms of the number columns that changed most."""
    changed = log.cell_counts()
    names = [name for name in before.names_of("number") if name in after.columns]
    names.sort(key=lambda name: tuple(-changed.get(step, {}).get(name, 0) for step in ("outliers", "impute")))
    fences = {name: f for step in pipeline.steps if isinstance(step, Fenced) for name, f in step.columns.items()}

    rows = slice(None, None, 1 + len(before) // 20_000)
    found = []
    for name in names[:_MOST_DISTRIBUTIONS]:
        first = histogram(before[name].take(rows).present())
        # As many bins as before, or a column of a few whole numbers would turn into a comb once scaled.
        second = histogram(after[name].take(rows).present(), len(first.counts))
        bounds = [fences[name].lower, fences[name].upper] if name in fences else []
        found.append(Distribution(name=name, before=first, after=second, fences=bounds))
    return found
