"""Running a job's test part through the final pipeline, as new rows would be, and scoring its predictions.

The test part is either rows that were held out of the job's dataset, or a separate test dataset. `parts` holds it along
with the training part. Under a time split, `gap` is the number of distinct times after the training rows that are not
scored. A notice is a warning in the job's result.
"""

from collections.abc import Callable

import numpy as np

from service_core.documents.notices import Notice
from service_core.documents.scores import HoldOutScores
from service_core.evaluation.cross_validation import class_details, undefined_notices
from service_core.evaluation.plan import Parts, Plan
from service_core.metrics import score
from service_core.pipeline.batch_check import coverage, coverage_notices
from service_core.pipeline.loop import FittedSteps
from service_core.pipeline.predicting import Predicted, run_model
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import listed, notice
from service_core.table import Array, Table


def run_test_part(
    parts: Parts, pipeline: FittedPipeline, steps: FittedSteps, save: Callable[[str, Table], None]
) -> tuple[Predicted | None, list[Notice]]:
    """Transform the test part, and pass its cleaned and its model-ready table to `save`.

    `steps` are the fitted preprocessing steps: cleaning keeps units and labels, and shaping then scales and encodes.
    `pipeline` is what the job stores, and includes these steps and the model. Its `assembler` puts back the columns
    that bypass the steps, such as ids and the target.

    Returns the test part's predictions, which are None without a test part or a model, and warnings about how its rows
    differ from the training rows.
    """
    if parts.test is None:
        return None, []
    # The steps record each change in the job's log. A test dataset has its own row numbers, so it is marked.
    change_log = parts.prepared.log.of_test_dataset() if parts.is_test_separate else parts.prepared.log
    # Aligning gives labels their training spelling, such as `male` for `Male`.
    aligned = pipeline.fitted_steps.align(parts.prepared.inputs(parts.test), change_log)
    notices = _drift_notices(pipeline, parts.test.updated(aligned.columns), is_separate=parts.is_test_separate)
    cleaned = steps.apply_cleaning(aligned, change_log)
    # The user's cleaned table differs from `cleaned`: in a job without a target, it skips the default imputation.
    # It also gets a column of group numbers if duplicates were matched by similarity.
    cleaned_output = pipeline.assembler.cleaned(parts.test, steps.apply_cleaning_for_output(aligned))
    save("test_cleaned", parts.prepared.with_duplicate_group(cleaned_output, is_test_dataset=parts.is_test_separate))
    ready = steps.apply_shaping(cleaned)
    save("test_model_ready", pipeline.assembler.with_ids_and_target(parts.test, ready))
    # The model uses `ready`, except that a blend's members with steps of their own start again from `aligned`.
    predicted = run_model(pipeline, aligned, ready) if pipeline.model else None
    return predicted, notices


def _drift_notices(pipeline: FittedPipeline, test: Table, *, is_separate: bool) -> list[Notice]:
    """Warn about how the test rows differ from the training rows, once for each warning code."""
    by_code: dict[str, list[Notice]] = {}
    for warning in pipeline.compare_with_training(test):
        by_code.setdefault(warning.code, []).append(warning)
    notices = []
    for first, *others in by_code.values():
        other_columns = [name for warning in others for name in warning.columns if name not in first.columns]
        message = f"In the test rows: {first.message}"
        if other_columns:
            message += f" Likewise in {listed(other_columns, 10)}."
        # In a random part of the same file, a rare level or an extreme value is to be expected.
        severity = first.severity if is_separate else "info"
        notices.append(
            Notice(code=first.code, severity=severity, message=message, columns=first.columns + other_columns)
        )
    return notices


def score_test_part(
    plan: Plan, parts: Parts, pipeline: FittedPipeline, predicted: Array | None
) -> tuple[HoldOutScores | None, list[Notice]]:
    """Return the scores of the test rows that can be scored, if there are any, and warnings about the scores."""
    is_scored = _scored_rows(plan, parts)
    if parts.test is None or predicted is None or not is_scored.any():
        return None, _nothing_scored_notices(plan, parts)
    assert pipeline.model is not None
    predictions = plan.predictions_at(parts.test.y[is_scored], predicted[is_scored], pipeline.model.threshold)
    scores = score(predictions)
    notices = undefined_notices([name for name, value in scores.items() if value is None], "on the test part")
    # The share of the targets that lie within their prediction intervals, or None if the model has no intervals.
    interval_coverage = coverage(pipeline, predictions.y, predictions.predicted)
    notices += coverage_notices(interval_coverage, len(predictions.y), "the test rows")
    details = dict(class_details(plan, predictions))
    return HoldOutScores(scores=scores, rows=len(predictions.y), coverage=interval_coverage, **details), notices


def _scored_rows(plan: Plan, parts: Parts) -> Array:
    """Return a mask of the test rows that have a target and lie past a time split's `gap`."""
    test = parts.test
    if test is None or test.target is None:
        return np.zeros(0, dtype=bool)
    is_scored: Array = test.y >= 0 if plan.n_classes else ~np.isnan(test.y)  # a missing class has the code -1
    if plan.split.time_column and not parts.is_test_separate:
        time_ranks = np.unique(test[plan.split.time_column].values, return_inverse=True)[1]
        is_scored &= time_ranks >= plan.layout.gap
    return is_scored


def _nothing_scored_notices(plan: Plan, parts: Parts) -> list[Notice]:
    """Warn if the whole test part lies within the `gap`, or if the job has no folds to give scores either."""
    if not plan.spec.target:
        return []
    notices = []
    if parts.test is not None and not parts.is_test_separate:
        notices.append(notice("nothing_scored", "The whole test part lies within the `gap`. Raise `test_size`."))
    if not plan.has_folds:
        message = "The model was fitted, but nothing was scored: there are no folds, and no test rows with a target."
        notices.append(notice("nothing_scored", message, split={"folds": 5}))
    return notices
