"""Cross-validation on the folds that the user asked for: the fits, and the scores and warnings that come of them.

`fold_tasks` lists the fits, and the caller runs them. `cross_validated` then joins their predictions, `summarise`
scores those, and `cv_notices` warns about them.

A candidate is a pipeline to score, a task fits candidates on one fold, and an outcome holds one fit's predictions. The
plan holds the job's rows and folds, of which `folds.main` are the user's. A notice is a warning in the job's result.
An `OutOfFold` holds a candidate's held-out predictions, scored `by_fold` and `pooled` over all rows. Its `baseline` is
the same for the prediction to beat, which is usually the training mean or the class shares.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from service_core.documents.notices import Notice
from service_core.documents.scores import ClassDetails, ClassScores, ConfusionMatrix, CrossValidation, MetricScores
from service_core.evaluation.breakdowns import calibration, scores_by, thresholds
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.engine.tasks import FitTask, Outcomes, Wave
from service_core.evaluation.intervals import mean_interval, spanning, wilson_interval
from service_core.evaluation.leave_one_out import EachRowLeftOut, has_closed_form
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Fold, training_scored_folds
from service_core.metrics import METRICS, Predictions
from service_core.problems import listed, notice

_MIN_ROWS_TO_JUDGE_TAILS = 50  # among fewer, one row often makes half of the loss by chance


def fold_tasks(plan: Plan, candidates: Sequence[Candidate]) -> Wave:
    """Return the tasks that cross-validate these candidates, using the leave-one-out formula where it is exact."""
    closed_form = [candidate for candidate in candidates if has_closed_form(plan, candidate)]
    refitted = [candidate for candidate in candidates if candidate not in closed_form]
    # The formula gives no training scores, so a few folds are really fitted as well.
    tasks = [FitTask(resample, closed_form) for resample in (EachRowLeftOut(), *training_scored_folds(plan))]
    if refitted:
        tasks += [FitTask(Fold(number), refitted) for number in range(len(plan.folds.main))]
    return tasks


def cross_validated(plan: Plan, outcomes: Outcomes, candidate: Candidate) -> OutOfFold:
    """Collect a candidate's predictions from the outcomes of `fold_tasks`. Raises the problem of a failed fit."""
    folds = plan.folds.main
    if not outcomes.has(EachRowLeftOut(), candidate):
        return OutOfFold.of(plan, outcomes, candidate, folds, [Fold(number) for number in range(len(folds))])
    closed_form = outcomes.of(EachRowLeftOut(), candidate)
    fits = [outcomes.of(fold, candidate) for fold in training_scored_folds(plan)]
    return OutOfFold(plan, folds, closed_form.require_predictions(), outcomes=fits, unclipped=closed_form.unclipped)


def summarise(out_of_fold: OutOfFold, threshold: float | None, *, is_nested: bool) -> CrossValidation:
    """Build the `cv` part of a job's result. `threshold` is the decision threshold of the stored model.

    `is_nested` says that each fold repeated a search on its own training rows.
    """
    plan = out_of_fold.plan
    predictions = out_of_fold.predictions
    repeats = out_of_fold.folds.repeats
    by_column = {
        name: scores_by(plan.parts.train[name].take(out_of_fold.rows), predictions, repeats)
        for name in plan.spec.score_by or ()
    }
    return CrossValidation(
        n_folds=len(out_of_fold.folds),
        nested=is_nested,
        baseline=out_of_fold.baseline.baseline_name,
        baseline_feature=out_of_fold.baseline.baseline_feature,
        scores={name: _metric_scores(out_of_fold, name) for name in out_of_fold.by_fold},
        calibration=calibration(predictions, repeats) if plan.n_classes == 2 else None,
        thresholds=thresholds(predictions, threshold) if plan.n_classes == 2 else None,
        by=by_column or None,
        **dict(class_details(plan, predictions)),
    )


def _metric_scores(out_of_fold: OutOfFold, name: str) -> MetricScores:
    defined_scores = [value for value in out_of_fold.by_fold[name] if value is not None]
    return MetricScores(
        folds=out_of_fold.by_fold[name],
        mean=out_of_fold.mean(name),
        std=float(np.std(defined_scores)) if defined_scores else None,
        pooled=out_of_fold.pooled[name],
        train_mean=out_of_fold.train_mean(name),
        # If no single fold defines the metric, the baseline is scored on the pooled rows instead.
        baseline=out_of_fold.baseline.mean(name) if defined_scores else out_of_fold.pooled_baseline[name],
        pooled_baseline=out_of_fold.pooled_baseline[name],
        interval=_interval(out_of_fold, name),
    )


def _interval(out_of_fold: OutOfFold, name: str) -> list[float] | None:
    """Return a metric's 95% interval.

    Stratified folds can agree closely on a rare class by construction. So for classification, the interval over the
    folds is widened to contain the interval of the pooled rows.
    """
    metric = METRICS[name]
    predictions = out_of_fold.predictions
    intervals = [out_of_fold.interval(out_of_fold.by_fold[name])]
    pooled = out_of_fold.pooled[name]
    if metric.sample_size and pooled is not None:  # the metric is a proportion, such as recall
        intervals.append(wilson_interval(pooled, metric.sample_size(predictions) / out_of_fold.folds.repeats))
    elif metric.by_row and out_of_fold.plan.n_classes:  # the metric is a mean over rows, such as log loss
        # `units` gives each row's cluster for the standard error: its group, its block of time, or else itself.
        intervals.append(mean_interval(metric.by_row(predictions), out_of_fold.units))
    return spanning(intervals, metric.lowest, metric.highest)


def class_details(plan: Plan, predictions: Predictions) -> ClassDetails:
    """Return the confusion matrix and each class's scores. For regression, both are null."""
    target = plan.parts.prepared.target
    if not target or not target.classes:
        return ClassDetails()
    per_class = []
    for code, label in enumerate(target.labels):
        rates = {
            name: None if np.isnan(by_class[code]) else by_class[code] for name, by_class in predictions.rates.items()
        }
        per_class.append(ClassScores(label=label, support=int(predictions.confusion[code].sum()), **rates))
    matrix = ConfusionMatrix(labels=target.labels, counts=predictions.confusion.tolist())
    return ClassDetails(confusion_matrix=matrix, per_class=per_class)


def undefined_notices(names: list[str], where: str) -> list[Notice]:
    """Explain why these metrics are null. `where` is a phrase such as "on the test part"."""
    if not names:
        return []
    why = "; ".join(f"{METRICS[name].label} needs {METRICS[name].needs}" for name in names)
    verb = "is" if len(names) == 1 else "are"
    return [notice("undefined_score", f"{listed(names, 8)} {verb} null {where} ({why}).", severity="info")]


def cv_notices(out_of_fold: OutOfFold, reported: Iterable[Notice]) -> list[Notice]:
    """Return the warnings about the folds and their scores, without repeating those already `reported`."""
    notices = _fold_notices(out_of_fold, reported)
    undefined = [name for name, folds in out_of_fold.by_fold.items() if None in folds]
    notices += undefined_notices(undefined, "in some folds, which `mean` skips; `pooled` scores all rows at once")
    if not out_of_fold.plan.n_classes and _has_heavy_tail(out_of_fold):
        message = "One percent of the rows make over half of the loss, so the intervals are likely too narrow."
        notices.append(notice("unstable_interval", message))
    return notices


def _has_heavy_tail(out_of_fold: OutOfFold) -> bool:
    """Whether the worst 1% of the rows account for over half of the total loss."""
    losses = np.sort(out_of_fold.losses())
    worst_percent = losses[-max(1, len(losses) // 100) :]
    return bool(len(losses) >= _MIN_ROWS_TO_JUDGE_TAILS and worst_percent.sum() > losses.sum() / 2 > 0)


def _fold_notices(out_of_fold: OutOfFold, reported: Iterable[Notice]) -> list[Notice]:
    """Return the warnings from the folds' fits that are not yet `reported`, once for each code and column."""
    seen = {(warning.code, name) for warning in reported for name in warning.columns or [""]}
    notices = []
    for warning in (warning for outcome in out_of_fold.outcomes for warning in outcome.notices):
        if unseen := {(warning.code, name) for name in warning.columns or [""]} - seen:
            seen |= unseen
            notices.append(warning.model_copy(update={"message": f"In at least one fold: {warning.message}"}))
    return notices
