"""Whether one fitted pipeline can replace another: what it would break for callers, and whether it predicts better.

To promote a version of a stored pipeline is to make it the one that serves requests. `current` is the version in use,
and `candidate` the one that would replace it. `breaking_changes` compares their inputs and targets. `compare_versions`
scores both on labelled rows, for the request's `if_better` option, which is where its errors point.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from service_core.documents.checks import VersionComparison
from service_core.documents.new_rows import NewRowsOptions
from service_core.documents.notices import Notice
from service_core.evaluation.paired import paired_difference
from service_core.formats.raw_table import RawTable
from service_core.labels import match_names
from service_core.metrics import Metric, Predictions, metrics_for
from service_core.pipeline.batch_check import labelled_rows, predictions_for
from service_core.pipeline.inputs import InputColumn
from service_core.pipeline.predicting import model_of, target_of
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.training_rows import TrainingRowHashes, find_overlap, needs_every_column, unchecked_notice
from service_core.problems import Problem, counted, did_you_mean, listed, notice, number_in_words, quoted
from service_core.row_warnings import as_notices
from service_core.table import Array

MIN_ROWS = 30  # below this, the interval's normal approximation is too rough to promote on
_DEFAULT_METRICS = {"regression": "mse", "classification": "brier"}
_TYPE_NAMES = {"number": "a number", "datetime": "a date", "category": "a category", "text": "text"}


class Version(NamedTuple):
    """A fitted pipeline, and the record by which its training rows are recognised, if it has one."""

    pipeline: FittedPipeline
    training_rows: TrainingRowHashes | None


def inputs_added(earlier: FittedPipeline, later: FittedPipeline) -> list[str]:
    """List the columns that only the later pipeline requires. Names are matched as they are in a request."""
    matched = match_names(later.required, earlier.required)
    return [name for name in later.required if name not in matched]


def breaking_changes(current: FittedPipeline, candidate: FittedPipeline) -> list[str]:
    """Describe each way in which a request that works with the current pipeline would fail or change its meaning."""
    changes = []
    if added := inputs_added(current, candidate):
        changes.append(f"It needs {'a new input' if len(added) == 1 else 'new inputs'}: {listed(added, 10)}.")
    current_inputs, candidate_inputs = (
        {column.name: column for column in version.inputs} for version in (current, candidate)
    )
    for name, current_name in match_names(candidate.required, current.required).items():
        changes += _input_changes(current_inputs[current_name], candidate_inputs[name])
    if current.model and not candidate.model:
        return [*changes, "It has no model, so `predict` would fail."]
    return changes + _target_changes(current, candidate)


def _input_changes(earlier: InputColumn, later: InputColumn) -> list[str]:
    """Describe a change in one column's type or unit, if it would break requests."""
    # Any cell can be read as a label, so only a change to a stricter type makes requests fail.
    if earlier.type != later.type and later.type in ("number", "datetime"):
        return [f"It reads {quoted(later.name)} as {_TYPE_NAMES[later.type]}, not as {_TYPE_NAMES[earlier.type]}."]
    if earlier.unit and later.unit and earlier.unit != later.unit:
        return [f"It has {quoted(later.name)} in {quoted(later.unit)}, not in {quoted(earlier.unit)}."]
    return []


def _target_changes(current: FittedPipeline, candidate: FittedPipeline) -> list[str]:
    """Describe how the candidate's target differs in its name, task, type, unit or classes."""
    if current.target_name is None:
        return []
    if not candidate.target_name or not match_names([candidate.target_name], [current.target_name]):
        new_target = f"the target {quoted(candidate.target_name)}" if candidate.target_name else "no target"
        return [f"It has {new_target}, where the current one has {quoted(current.target_name)}."]
    if not current.model or not candidate.model:
        return []
    earlier, later = target_of(current), target_of(candidate)
    if earlier.task != later.task:
        return [f"Its task is {later.task}, not {earlier.task}."]
    if earlier.task == "regression":
        return _input_changes(_target_column(current), _target_column(candidate))
    # Comparing by `repr` tells the boolean True from the number 1 and from the label 'true'.
    before, after = earlier.output_classes.to_list(), later.output_classes.to_list()
    return [] if repr(before) == repr(after) else [f"Its classes are {listed(after, 20)}, not {listed(before, 20)}."]


def _target_column(pipeline: FittedPipeline) -> InputColumn:
    return next(column for column in pipeline.inputs if column.role == "target")


def chosen_metric(pipeline: FittedPipeline, name: str | None) -> tuple[str, Metric]:
    """Return the name and the definition of a metric for the pipeline's task. The default is its squared loss."""
    task = target_of(pipeline).task
    name = name or _DEFAULT_METRICS[task]
    metrics = metrics_for(task)
    if name not in metrics:
        detail = f"There is no metric {quoted(name)} for {task}. {did_you_mean(name, metrics)}"
        raise Problem("invalid_request", detail, pointer="/if_better/metric")
    return name, metrics[name]


class _ScoredRows(NamedTuple):
    """One version's predictions for the rows of a comparison."""

    positions: Array  # of the rows that have a target
    predictions: Predictions
    is_seen: Array  # for every row, with or without a target: whether the version was trained on it
    notices: list[Notice]


def compare_versions(
    current: Version, candidate: Version, raw: RawTable, options: NewRowsOptions, metric_name: str | None
) -> VersionComparison:
    """Score both models on the labelled rows that neither was trained on, and test whether the candidate is better."""
    metric_name, metric = chosen_metric(candidate.pipeline, metric_name)
    _require_same_target(current.pipeline, candidate.pipeline)
    # Only the candidate's validation rules (`expect`) are enforced. The current version's may be out of date, which
    # may be the very reason for replacing it.
    by_candidate = _score_rows(candidate, raw, options, "the candidate", enforce=True)
    by_current = _score_rows(current, raw, options, "the current version", enforce=False)
    labelled = np.intersect1d(by_candidate.positions, by_current.positions)
    is_trained_on = by_candidate.is_seen | by_current.is_seen
    rows = labelled[~is_trained_on[labelled]]
    if len(rows) < MIN_ROWS:
        fix = "Send more rows." if len(labelled) < MIN_ROWS else "Keep recent rows out of training."
        detail = (
            f"A comparison needs {MIN_ROWS} rows that have the target {quoted(candidate.pipeline.target_name)} and "
            f"that neither version was trained on. Of these {counted(raw.n_rows, 'row')}, {len(labelled):,} have the "
            f"target, and {len(labelled) - len(rows):,} of those were trained on. {fix}"
        )
        raise Problem("too_few_rows", detail, pointer="/if_better/dataset_id")
    candidate_predictions = by_candidate.predictions.take(by_candidate.positions.searchsorted(rows))
    current_predictions = _with_same_positive_class(
        by_current.predictions.take(by_current.positions.searchsorted(rows)), like=candidate_predictions
    )
    paired = paired_difference(metric, candidate_predictions, current_predictions)
    interval = paired.interval
    return VersionComparison(
        metric=metric_name,
        candidate=metric.of(candidate_predictions),
        current=metric.of(current_predictions),
        difference=paired.difference,
        interval=interval,
        better=interval is not None and (interval[0] > 0 if metric.higher_is_better else interval[1] < 0),
        rows=len(rows),
        rows_trained_on=len(labelled) - len(rows),
        warnings=by_candidate.notices + by_current.notices,
    )


def _require_same_target(current: FittedPipeline, candidate: FittedPipeline) -> None:
    causes = _target_changes(current, candidate) if current.model else ["The current version has no model."]
    if causes:
        detail = f"The candidate's predictions cannot be compared with the current version's. {causes[0]}"
        raise Problem("not_comparable", detail, pointer="/if_better")


def _score_rows(version: Version, raw: RawTable, options: NewRowsOptions, whose: str, *, enforce: bool) -> _ScoredRows:
    """Predict the rows that have a target with one version, and mark those that it was trained on.

    `whose` names the version in messages. With `enforce`, its validation rules apply, and warnings about the rows'
    targets are kept.
    """
    pipeline, training_rows = version
    model_of(pipeline)  # raises a problem if there is no model
    try:
        # Recognising a training row may take columns that predicting does not read.
        new_rows = pipeline.read(
            raw, options, reads_every_column=needs_every_column(pipeline, training_rows), enforce=enforce
        )
    except Problem as problem:
        raise problem.at("/if_better/dataset_id", f"The rows cannot be scored by {whose}. ") from None
    # `rows` are parsed and cleaned. `in_training_spelling` has the same rows, with their labels respelt.
    labelled = labelled_rows(pipeline, new_rows.rows)
    if not len(labelled.positions):
        detail = f"No row has a known value of the target {quoted(pipeline.target_name)}, so none can be scored."
        raise Problem("too_few_rows", detail, pointer="/if_better/dataset_id")
    overlap = find_overlap(training_rows, new_rows.in_training_spelling)
    notices = as_notices(labelled.warnings) if enforce else []
    drift = pipeline.drift_counts()
    drift.add(new_rows.in_training_spelling)
    notices += [_drift_notice(item.columns, whose) for item in drift.notices()]
    if overlap.unchecked:  # the reason why the training rows could not be looked for, if there is one
        notices.append(unchecked_notice(overlap, whose))
    return _ScoredRows(
        positions=labelled.positions,
        predictions=predictions_for(pipeline, new_rows, labelled),
        is_seen=overlap.is_seen,
        notices=notices,
    )


def _drift_notice(columns: list[str], whose: str) -> Notice:
    message = (
        f"In {listed(columns)}, these rows are distributed unlike those that {whose} was trained on. If the export "
        "changed a unit or a label, the comparison holds only for callers that have made the same change."
    )
    return notice("drift", message, columns)


def _with_same_positive_class(predictions: Predictions, like: Predictions) -> Predictions:
    """Return `predictions` with the positive class and the costs of `like`, but with their own decisions.

    The default positive class is the rarer one, which can change from one training set to the next.
    """
    threshold = predictions.threshold
    if threshold is not None and predictions.positive != like.positive:
        threshold = 1 - threshold
    return replace(like, y=predictions.y, predicted=predictions.predicted, threshold=threshold)


def describe_comparison(comparison: VersionComparison) -> str:
    """Put a comparison's figures into a sentence."""
    if comparison.candidate is None or comparison.current is None:
        return f"`{comparison.metric}` is undefined on these rows. Choose another metric, or use more rows."
    scores = (
        f"On {counted(comparison.rows, 'row')}, its `{comparison.metric}` is {number_in_words(comparison.candidate)}, "
        f"against {number_in_words(comparison.current)} for the current version."
    )
    if comparison.interval is None:
        return scores
    low, high = map(number_in_words, comparison.interval)
    return f"{scores} The 95% interval of the difference runs from {low} to {high}."
