"""Cross-validation scores, with their baselines and corrected intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from service_core.documents.notices import Notice
from service_core.documents.scores import ClassDetails, ClassScores, ConfusionMatrix, CrossValidation, MetricScores
from service_core.evaluation.breakdowns import calibration, scores_by, thresholds
from service_core.evaluation.engine.run_task import follows_from_one_fit
from service_core.evaluation.engine.tasks import Outcome, Outcomes, Task
from service_core.evaluation.intervals import corrected_interval, mean_interval, spanning, wilson_interval
from service_core.evaluation.last_known import last_known_guesses
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import EachRowLeftOut, Fold, training_scored_folds
from service_core.evaluation.resampling.splits import Folds
from service_core.metrics import METRICS, Predictions, Scores, score, score_folds
from service_core.models.dummy import dummy_prediction
from service_core.problems import listed, notice
from service_core.table import Array, Table


@dataclass(frozen=True)
class OutOfFold:
    """Predictions for each fold's validation rows, laid end to end."""

    plan: Plan
    folds: Folds
    predicted: Array
    outcomes: Sequence[Outcome] = ()  # of the fits that were really made
    is_guess: bool = False  # a guess names the commonest class, whatever the threshold

    @classmethod
    def joined(cls, plan: Plan, folds: Folds, outcomes: Sequence[Outcome]) -> "OutOfFold":
        """From one outcome for each fold. Raises the problem of the first that failed."""
        return cls(plan, folds, np.concatenate([outcome.require_predictions() for outcome in outcomes]), outcomes)

    @cached_property
    def rows(self) -> Array:
        return np.concatenate(self.folds.validation)

    @cached_property
    def sizes(self) -> list[int]:
        return [len(rows) for rows in self.folds.validation]

    @cached_property
    def predictions(self) -> Predictions:
        predictions = self.plan.predictions(self.plan.y[self.rows], self.predicted)
        return replace(predictions, threshold=None) if self.is_guess else predictions

    @cached_property
    def by_fold(self) -> dict[str, list[float | None]]:
        return score_folds(self.predictions, self.sizes)

    @cached_property
    def pooled(self) -> Scores:
        return score(self.predictions)

    @cached_property
    def baseline(self) -> "OutOfFold":
        """Guessing the training mean or class shares; or, in time, the last known value if that does better."""
        if self.folds.layout.times is None or self.plan.n_classes:
            return self.average
        return min([self.average, *self._last_known], key=lambda guess: guess.mean("mse") or 0)

    @cached_property
    def pooled_baseline(self) -> Scores:
        if not self.plan.n_classes:
            return self.baseline.pooled
        # Leaving a row out lowers its own class's share, which would rank the classes backwards.
        y = self.predictions.y
        shares = np.tile(dummy_prediction(y, self.plan.n_classes), (len(y), 1))
        return OutOfFold(self.plan, self.folds, shares, is_guess=True).pooled

    @property
    def baseline_name(self) -> Literal["dummy", "last_value"]:
        return "dummy" if self.baseline is self.average else "last_value"

    @cached_property
    def _last_known(self) -> list["OutOfFold"]:
        guesses = last_known_guesses(self.plan.y, self.folds, self.plan.panel_keys)
        return [OutOfFold(self.plan, self.folds, each) for each in guesses]

    @cached_property
    def average(self) -> "OutOfFold":
        plan = self.plan
        if len(self.sizes) == len(self.rows) and self.folds.layout.times is None:
            # Each row is left out alone, so its baseline is the total without it.
            each = np.eye(plan.n_classes)[plan.y] if plan.n_classes else plan.y
            return OutOfFold(plan, self.folds, (each.sum(axis=0) - each[self.rows]) / (len(each) - 1), is_guess=True)
        guesses = [dummy_prediction(plan.y[self.folds.train(n)], plan.n_classes) for n in range(len(self.folds))]
        return OutOfFold(plan, self.folds, np.repeat(guesses, self.sizes, axis=0), is_guess=True)

    def mean(self, metric: str) -> float | None:
        return mean_of(self.by_fold[metric])

    def train_mean(self, metric: str) -> float | None:
        return mean_of([outcome.train_scores[metric] for outcome in self.outcomes if outcome.train_scores])

    @cached_property
    def units(self) -> Array:
        """For each prediction: its row, its group or its block of time."""
        return np.asarray(self.folds.layout.units()[self.rows])

    def losses(self, loss: str = "smooth") -> Array:
        """Each prediction's."""
        if loss == "zero_one":
            return np.asarray(1.0 * (self.predictions.classes != self.predictions.y))
        return self.predictions.squared_errors

    @cached_property
    def _loss_by_row(self) -> Array:
        """NaN for a row that is never held out."""
        n_rows = self.folds.layout.n_rows
        with np.errstate(invalid="ignore"):
            return np.asarray(np.bincount(self.rows, self.losses(), n_rows) / np.bincount(self.rows, minlength=n_rows))

    def loss_of(self, rows: Array) -> float:
        """The mean for these rows of the training part, as far as they were held out."""
        return float(np.nanmean(self._loss_by_row[rows]))

    def paired_losses(self, other: "OutOfFold") -> tuple[Array, Array, Array]:
        """Our losses and theirs on the rows that both predict, and those rows' units."""
        shared = ~np.isnan(self._loss_by_row + other._loss_by_row)
        return self._loss_by_row[shared], other._loss_by_row[shared], self.folds.layout.units()[shared]

    @cached_property
    def unbalanced(self) -> "OutOfFold":
        """With the classes' real shares put back into probabilities that balancing has shifted, if that helps."""
        if not self.plan.balances:
            return self
        weighted = self.predicted * np.bincount(self.plan.y, minlength=self.plan.n_classes)
        restored = replace(self, predicted=weighted / weighted.sum(axis=1, keepdims=True))
        return min(self, restored, key=lambda each: each.losses().mean())

    def interval(self, scores: Sequence[float | None]) -> list[float] | None:
        """For the mean of one figure from each fold."""
        return corrected_interval(scores, len(self.rows) / len(self.folds) / self.folds.mean_training_rows)


def mean_of(scores: Sequence[float | None]) -> float | None:
    """The mean of the scores that are defined."""
    values = [value for value in scores if value is not None]
    return float(np.mean(values)) if values else None


def fold_tasks(plan: Plan, candidates: Sequence[Candidate]) -> list[Task]:
    at_once = [candidate for candidate in candidates if follows_from_one_fit(plan, candidate)]
    refitted = [candidate for candidate in candidates if candidate not in at_once]
    tasks = [Task(EachRowLeftOut(), at_once)]
    tasks += [Task(fold, at_once) for fold in training_scored_folds(plan)]
    if refitted:
        tasks += [Task(Fold(number), refitted) for number in range(len(plan.cv))]
    return tasks


def out_of_fold(plan: Plan, outcomes: Outcomes, candidate: Candidate) -> OutOfFold:
    """From the outcomes of `fold_tasks`. Raises the problem of a fit that failed."""
    if not outcomes.has(EachRowLeftOut(), candidate):
        return OutOfFold.joined(plan, plan.cv, [outcomes.of(Fold(n), candidate) for n in range(len(plan.cv))])
    predicted = outcomes.of(EachRowLeftOut(), candidate).require_predictions()
    return OutOfFold(plan, plan.cv, predicted, [outcomes.of(fold, candidate) for fold in training_scored_folds(plan)])


def summarise(held: OutOfFold, rows: Table) -> CrossValidation:
    """`rows` are the training part, with all of its columns."""
    plan = held.plan
    repeats = held.folds.repeats
    by = {name: scores_by(rows[name].take(held.rows), held.predictions, repeats) for name in plan.spec.score_by or ()}
    return CrossValidation(
        n_folds=len(held.folds),
        nested=bool(plan.spec.search) and not plan.is_auto,
        baseline=held.baseline_name,
        scores={name: _metric_scores(held, name) for name in held.by_fold},
        calibration=calibration(held.predictions, repeats) if plan.n_classes == 2 else None,
        thresholds=thresholds(held.predictions) if plan.n_classes == 2 else None,
        by=by or None,
        **dict(class_details(plan, held.predictions)),
    )


def _metric_scores(held: OutOfFold, name: str) -> MetricScores:
    defined = [value for value in held.by_fold[name] if value is not None]
    return MetricScores(
        folds=held.by_fold[name],
        mean=held.mean(name),
        std=float(np.std(defined)) if defined else None,
        pooled=held.pooled[name],
        train_mean=held.train_mean(name),
        baseline=held.baseline.mean(name) if defined else held.pooled_baseline[name],
        pooled_baseline=held.pooled_baseline[name],
        interval=_interval(held, name),
    )


def _interval(held: OutOfFold, name: str) -> list[float] | None:
    """Folds with equal class shares can agree closely on a rare class, so the pooled rows have their say too."""
    metric = METRICS[name]
    intervals = [held.interval(held.by_fold[name])]
    share = held.pooled[name]
    if metric.trials and share is not None:
        intervals.append(wilson_interval(share, metric.trials(held.predictions) / held.folds.repeats))
    elif metric.by_row and held.plan.n_classes:
        intervals.append(mean_interval(metric.by_row(held.predictions), held.units))
    return spanning(intervals, metric.lowest, metric.highest)


def class_details(plan: Plan, predictions: Predictions) -> ClassDetails:
    target = plan.parts.prepared.target
    if not target or not target.classes:
        return ClassDetails()
    per_class = []
    for code, label in enumerate(target.labels):
        rates = {name: None if np.isnan(each[code]) else each[code] for name, each in predictions.rates.items()}
        per_class.append(ClassScores(label=label, support=int(predictions.confusion[code].sum()), **rates))
    matrix = ConfusionMatrix(labels=target.labels, counts=predictions.confusion.tolist())
    return ClassDetails(confusion_matrix=matrix, per_class=per_class)


def undefined_notices(names: list[str], where: str) -> list[Notice]:
    if not names:
        return []
    why = "; ".join(f"{METRICS[name].label} needs {METRICS[name].needs}" for name in names)
    return [notice("undefined_score", f"{listed(names, 8)} is null {where} ({why}).", (), "info")]


def cv_notices(held: OutOfFold) -> list[Notice]:
    undefined = [name for name, folds in held.by_fold.items() if None in folds]
    found = undefined_notices(undefined, "in some folds, which `mean` skips; `pooled` scores all rows at once")
    losses = np.sort(held.predictions.squared_errors)
    few = max(1, len(losses) // 100)
    if len(losses) >= 50 and not held.plan.n_classes and losses[-few:].sum() > losses.sum() / 2 > 0:
        message = "One percent of the rows make over half of the loss, so the intervals are likely too narrow."
        found.append(notice("unstable_interval", message))
    return found
