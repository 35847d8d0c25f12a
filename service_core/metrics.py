"""Metrics. Each equals scikit-learn's, but losses are not negated, and a score that is undefined is None.

A metric is one entry of `METRICS`, from which specs, folds, searches and the report take everything about it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from service_core.documents.scores import Costs
from service_core.table import Array

Task = Literal["regression", "classification"]
Scores = dict[str, float | None]
_EPSILON = float(np.finfo(np.float64).eps)


def predicted_classes(probabilities: Array, positive: int, threshold: float | Array | None) -> Array:
    """Return the most probable class or, with a threshold, the positive class wherever its probability reaches it."""
    if threshold is None:
        return np.asarray(probabilities.argmax(axis=1))
    return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)


@dataclass(frozen=True)
class Predictions:
    """Targets and their predictions, which is the input of every metric.

    Quantities that several metrics need are computed once.
    """

    y: Array  # the actual values: numbers, or class codes from 0
    predicted: Array  # numbers, or one column of probabilities for each class
    positive: int = 1  # for two classes, the positive class's code
    # The decision threshold. An array has one for each row, since tuned thresholds differ by fold.
    threshold: float | Array | None = None
    costs: Costs | None = None  # of a false positive and of a false negative

    @property
    def task(self) -> Task:
        return "regression" if self.predicted.ndim == 1 else "classification"

    @property
    def n_classes(self) -> int:
        return 0 if self.predicted.ndim == 1 else int(self.predicted.shape[1])

    def take(self, rows: Array | slice) -> "Predictions":
        threshold = self.threshold[rows] if isinstance(self.threshold, np.ndarray) else self.threshold
        return replace(self, y=self.y[rows], predicted=self.predicted[rows], threshold=threshold)

    @cached_property
    def squared_errors(self) -> Array:
        """Each row's squared error or, for classification, its Brier score."""
        return row_losses(self.y, self.predicted)

    @cached_property
    def classes(self) -> Array:
        """The predicted classes."""
        return predicted_classes(self.predicted, self.positive, self.threshold)

    @cached_property
    def confusion(self) -> Array:
        """The confusion matrix, with actual classes as rows and predicted classes as columns."""
        n_classes = self.n_classes
        return np.bincount(self.y * n_classes + self.classes, minlength=n_classes**2).reshape(n_classes, n_classes)

    @cached_property
    def rates(self) -> dict[str, Array]:
        """Each class's precision, recall and F1; NaN where a class is never predicted or never occurs."""
        hits = self.confusion.diagonal()
        actual, predicted = self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        with np.errstate(invalid="ignore"):
            return {"precision": hits / predicted, "recall": hits / actual, "f1": 2 * hits / (actual + predicted)}


@dataclass(frozen=True)
class Metric:
    """A metric's definition. It has either `by_row` or `formula`."""

    label: str
    task: Task
    higher_is_better: bool
    lowest: float  # with `highest`, the range of possible values
    highest: float
    by_row: Callable[[Predictions], Array] | None = None  # each row's score, if the metric is their mean
    formula: Callable[[Predictions], float] | None = None  # for any other metric; NaN where it is undefined
    # If the metric is a proportion, this gives the n of its confidence interval (Wilson's score interval).
    sample_size: Callable[[Predictions], float] | None = None
    needs: str = "more rows"  # completes the message "<label> needs ..." where it is undefined
    needs_two_classes: bool = False
    needs_costs: bool = False
    is_objective: bool = True  # false if it does not measure quality, so that a search cannot optimise it

    def applies(self, n_classes: int, *, has_costs: bool) -> bool:
        """Whether the metric is reported for a target with this many classes, where regression has 0."""
        is_for_task = (self.task == "classification") == (n_classes > 0)
        return is_for_task and (n_classes == 2 or not self.needs_two_classes) and (has_costs or not self.needs_costs)

    def of(self, predictions: Predictions) -> float | None:
        """Return the metric's value, or None if it does not apply or is undefined for these predictions."""
        if not self.applies(predictions.n_classes, has_costs=predictions.costs is not None):
            return None
        if self.formula:
            value = float(self.formula(predictions))
        else:
            assert self.by_row is not None
            value = float(self.by_row(predictions).mean())
        return value if math.isfinite(value) else None


def _absolute_errors(p: Predictions) -> Array:
    return np.asarray(abs(p.y - p.predicted))


def _rmse(p: Predictions) -> float:
    return math.sqrt(p.squared_errors.mean())


def _r2(p: Predictions) -> float:
    return float(1 - p.squared_errors.mean() / p.y.var()) if p.y.min() < p.y.max() else math.nan


def _log_losses(p: Predictions) -> Array:
    probabilities = p.predicted[np.arange(len(p.y)), p.y]
    return np.asarray(-np.log(probabilities.clip(_EPSILON, 1 - _EPSILON)))


def _balanced_accuracy(p: Predictions) -> float:
    return float(np.nanmean(p.rates["recall"]))


def _row_costs(p: Predictions) -> Array:
    assert p.costs is not None
    cost_if_wrong = np.where(p.y == p.positive, p.costs.false_negative, p.costs.false_positive)
    return np.where(p.classes == p.y, 0.0, cost_if_wrong)


def _n_negatives(p: Predictions) -> float:
    return float(p.confusion[1 - p.positive].sum())


def _false_positive_rate(p: Predictions) -> float:
    return float(p.confusion[1 - p.positive, p.positive] / _n_negatives(p)) if _n_negatives(p) else math.nan


def _rate(name: str) -> Callable[[Predictions], float]:
    """Return a formula for precision, recall or F1.

    For two classes it is the positive class's rate. Otherwise it is the macro average over the classes that occur or
    are predicted, in which an undefined rate counts as 0.
    """

    def formula(p: Predictions) -> float:
        if len(p.confusion) == 2:
            return float(p.rates[name][p.positive])
        is_involved = p.confusion.any(axis=0) | p.confusion.any(axis=1)
        return float(np.nan_to_num(p.rates[name][is_involved]).mean())

    return formula


def _one_vs_rest(ranking: Callable[[Array, Array], float]) -> Callable[[Predictions], float]:
    """Return a formula for a ranking score: the positive class's, or the macro average over the classes that occur."""

    def formula(p: Predictions) -> float:
        codes = [p.positive] if len(p.confusion) == 2 else np.flatnonzero(p.confusion.any(axis=1)).tolist()
        return sum(ranking(p.y == code, p.predicted[:, code]) for code in codes) / len(codes)

    return formula


def _auc(is_positive: Array, probabilities: Array) -> float:
    """Return the probability that a positive row outscores a negative one, with ties counting half."""
    positives, negatives = np.sort(probabilities[is_positive]), np.sort(probabilities[~is_positive])
    if not len(positives) or not len(negatives):
        return math.nan
    # The two searches count the negatives below each positive, without and with ties. That counts every win twice.
    doubled_wins = negatives.searchsorted(positives, "left").sum() + negatives.searchsorted(positives, "right").sum()
    return float(doubled_wins / (2 * len(positives) * len(negatives)))


def _average_precision(is_positive: Array, probabilities: Array) -> float:
    """Return the mean, over the positive rows, of the precision among the rows that score at least as high."""
    positives = np.sort(probabilities[is_positive])
    if not len(positives):
        return math.nan
    # Each positive row's probability serves as a threshold.
    true_positives = len(positives) - positives.searchsorted(positives)
    predicted_positives = len(probabilities) - np.sort(probabilities).searchsorted(positives)
    return float((true_positives / predicted_positives).mean())


def _sample_size(
    count_by_class: Callable[[Array], Array], *, for_positive: bool = True
) -> Callable[[Predictions], float]:
    """Return a function that gives a proportion's effective sample size, for its confidence interval.

    `count_by_class` takes the confusion matrix, and returns each class's denominator. With two classes and
    `for_positive`, the sample size is the positive class's. Otherwise the metric is a macro average over k classes, and
    the size is k times the harmonic mean of their counts, so that the rarest class dominates.
    """

    def sample_size(p: Predictions) -> float:
        counts = count_by_class(p.confusion)
        if for_positive and len(counts) == 2:
            return float(counts[p.positive])
        counts = counts[counts > 0]
        return float(len(counts) ** 2 / (1 / counts).sum())

    return sample_size


def _actual_counts(confusion: Array) -> Array:
    return np.asarray(confusion.sum(axis=1))


def _predicted_counts(confusion: Array) -> Array:
    return np.asarray(confusion.sum(axis=0))


def _actual_or_predicted_counts(confusion: Array) -> Array:
    """Count, for each class, the rows that belong to it or are predicted as it."""
    return np.asarray(_actual_counts(confusion) + _predicted_counts(confusion) - confusion.diagonal())


def _auc_sample_sizes(confusion: Array) -> Array:
    """Return an effective sample size for each class's one-vs-rest AUC.

    It is the harmonic mean of the numbers of rows in and outside the class. A proportion of that many observations has
    about the standard error that Hanley and McNeil give for a moderate AUC.
    """
    in_class = _actual_counts(confusion)
    others = in_class.sum() - in_class
    return np.asarray(2 * in_class * others / in_class.sum())


_regression_loss = partial(Metric, task="regression", higher_is_better=False, lowest=0, highest=math.inf)
_classification_loss = partial(Metric, task="classification", higher_is_better=False, lowest=0, highest=math.inf)
_proportion = partial(Metric, task="classification", higher_is_better=True, lowest=0, highest=1)
_two_class_rate = partial(_proportion, higher_is_better=False, needs_two_classes=True)

METRICS = {
    "mse": _regression_loss("Mean squared error", by_row=lambda p: p.squared_errors),
    "rmse": _regression_loss("Root mean squared error", formula=_rmse),
    "mae": _regression_loss("Mean absolute error", by_row=_absolute_errors),
    "r2": Metric(
        "R²", "regression", higher_is_better=True, lowest=-math.inf, highest=1, formula=_r2, needs="targets that vary"
    ),
    "accuracy": _proportion("Accuracy", by_row=lambda p: 1.0 * (p.classes == p.y), sample_size=lambda p: len(p.y)),
    "balanced_accuracy": _proportion(
        "Balanced accuracy", formula=_balanced_accuracy, sample_size=_sample_size(_actual_counts, for_positive=False)
    ),
    "precision": _proportion(
        "Precision",
        formula=_rate("precision"),
        sample_size=_sample_size(_predicted_counts),
        needs="a predicted positive",
    ),
    "recall": _proportion(
        "Recall", formula=_rate("recall"), sample_size=_sample_size(_actual_counts), needs="an actual positive"
    ),
    "f1": _proportion("F1", formula=_rate("f1"), sample_size=_sample_size(_actual_or_predicted_counts)),
    "roc_auc": _proportion(
        "ROC AUC", formula=_one_vs_rest(_auc), sample_size=_sample_size(_auc_sample_sizes), needs="rows of two classes"
    ),
    "average_precision": _proportion(
        "Average precision",
        formula=_one_vs_rest(_average_precision),
        sample_size=_sample_size(_actual_counts),
        needs="an actual positive",
    ),
    "log_loss": _classification_loss("Log loss", by_row=_log_losses),
    "brier": _classification_loss("Brier score", by_row=lambda p: p.squared_errors),
    "selection_rate": _two_class_rate(
        "Selection rate",
        by_row=lambda p: 1.0 * (p.classes == p.positive),
        sample_size=lambda p: len(p.y),
        is_objective=False,
    ),
    "false_positive_rate": _two_class_rate(
        "False positive rate", formula=_false_positive_rate, sample_size=_n_negatives, needs="an actual negative"
    ),
    "cost": _classification_loss("Mean cost", by_row=_row_costs, needs_two_classes=True, needs_costs=True),
}


def metrics_for(task: Task) -> dict[str, Metric]:
    """Return the metrics by which models for this task can be ranked."""
    return {name: metric for name, metric in METRICS.items() if metric.task == task and metric.is_objective}


def _reported_metrics(predictions: Predictions) -> dict[str, Metric]:
    has_costs = predictions.costs is not None
    return {
        name: metric for name, metric in METRICS.items() if metric.applies(predictions.n_classes, has_costs=has_costs)
    }


def score(predictions: Predictions) -> Scores:
    """Return every metric that applies to these predictions, by name."""
    return {name: metric.of(predictions) for name, metric in _reported_metrics(predictions).items()}


def score_folds(predictions: Predictions, sizes: Sequence[int]) -> dict[str, list[float | None]]:
    """Score each fold on each metric. `predictions` has the folds' rows in order, and `sizes` their counts."""
    metrics = _reported_metrics(predictions)
    if len(sizes) == len(predictions.y):
        # Leave-one-out has as many folds as rows, and only some metrics mean anything for one row.
        undefined: list[float | None] = [None] * len(sizes)
        return {name: m.by_row(predictions).tolist() if m.by_row else undefined for name, m in metrics.items()}
    ends = np.cumsum(sizes)
    folds = [score(predictions.take(slice(end - size, end))) for size, end in zip(sizes, ends, strict=True)]
    return {name: [fold[name] for fold in folds] for name in metrics}


def as_vectors(y: Array, predicted: Array) -> tuple[Array, Array]:
    """Return targets and predictions as vectors whose squared distance is the squared error or the Brier score.

    Each result has one row for each input row. Regression and two classes take one column, and more classes are
    one-hot.
    """
    if predicted.ndim == 1:
        return y[:, None], predicted[:, None]
    if predicted.shape[1] == 2:
        return y[:, None].astype(float), predicted[:, 1:]
    return np.eye(predicted.shape[1])[y], predicted


def row_losses(y: Array, predicted: Array) -> Array:
    """Return each row's squared error or Brier score."""
    actual, vectors = as_vectors(y, predicted)
    losses: Array = ((actual - vectors) ** 2).sum(axis=1)
    return losses
