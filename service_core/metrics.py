"""Scores, with their natural signs. Each equals scikit-learn's, or is None where it is undefined.

A metric is one entry of `METRICS`. Specs, folds, searches and the report take all that they know of it from there.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from service_core.table import Array

Task = Literal["regression", "classification"]
Scores = dict[str, float | None]
_EPSILON = float(np.finfo(np.float64).eps)


def predicted_classes(chances: Array, positive: int, threshold: float | None) -> Array:
    if threshold is None:
        return np.asarray(chances.argmax(axis=1))
    return np.where(chances[:, positive] >= threshold, positive, 1 - positive)


@dataclass(frozen=True)
class Predictions:
    """Targets beside their predictions, with what several metrics share."""

    y: Array
    predicted: Array  # numbers, or one column of probabilities for each class
    positive: int = 1
    threshold: float | None = None

    @property
    def task(self) -> Task:
        return "regression" if self.predicted.ndim == 1 else "classification"

    def take(self, rows: Array | slice) -> "Predictions":
        return replace(self, y=self.y[rows], predicted=self.predicted[rows])

    @cached_property
    def squared_errors(self) -> Array:
        return row_losses(self.y, self.predicted)

    @cached_property
    def classes(self) -> Array:
        """The predicted classes."""
        return predicted_classes(self.predicted, self.positive, self.threshold)

    @cached_property
    def confusion(self) -> Array:
        """Rows are actual classes, columns predicted ones."""
        n_classes = self.predicted.shape[1]
        return np.bincount(self.y * n_classes + self.classes, minlength=n_classes**2).reshape(n_classes, n_classes)

    @cached_property
    def rates(self) -> dict[str, Array]:
        """Each class's precision, recall and F1; NaN where a class is never predicted or never occurs."""
        hits = self.confusion.diagonal()
        actual, called = self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        with np.errstate(invalid="ignore"):
            return {"precision": hits / called, "recall": hits / actual, "f1": 2 * hits / (actual + called)}


@dataclass(frozen=True)
class Metric:
    label: str
    task: Task
    higher_is_better: bool
    lowest: float
    highest: float
    by_row: Callable[[Predictions], Array] | None = None  # each row's score, if the metric is their mean
    formula: Callable[[Predictions], float] | None = None  # for any other metric; NaN where it is undefined
    # For a share: how many coin tosses would measure it as well as these rows do.
    trials: Callable[[Predictions], float] | None = None
    needs: str = "more rows"  # what it lacks where it is undefined

    def of(self, predictions: Predictions) -> float | None:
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


def _surprise(p: Predictions) -> Array:
    chances = p.predicted[np.arange(len(p.y)), p.y]
    return np.asarray(-np.log(chances.clip(_EPSILON, 1 - _EPSILON)))


def _balanced_accuracy(p: Predictions) -> float:
    return float(np.nanmean(p.rates["recall"]))


def _rate(name: str) -> Callable[[Predictions], float]:
    """The positive class's; or the mean over the classes that occur or are predicted, where undefined counts as 0."""

    def formula(p: Predictions) -> float:
        if len(p.confusion) == 2:
            return float(p.rates[name][p.positive])
        is_involved = p.confusion.any(axis=0) | p.confusion.any(axis=1)
        return float(np.nan_to_num(p.rates[name][is_involved]).mean())

    return formula


def _against_the_rest(ranking: Callable[[Array, Array], float]) -> Callable[[Predictions], float]:
    """A score of how one class is ranked: the positive class's, or the mean over the classes that occur."""

    def formula(p: Predictions) -> float:
        codes = [p.positive] if len(p.confusion) == 2 else np.flatnonzero(p.confusion.any(axis=1)).tolist()
        return sum(ranking(p.y == code, p.predicted[:, code]) for code in codes) / len(codes)

    return formula


def _auc(is_positive: Array, chances: Array) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half."""
    positives, negatives = np.sort(chances[is_positive]), np.sort(chances[~is_positive])
    if not len(positives) or not len(negatives):
        return math.nan
    wins = negatives.searchsorted(positives, "left").sum() + negatives.searchsorted(positives, "right").sum()
    return float(wins / (2 * len(positives) * len(negatives)))


def _average_precision(is_positive: Array, chances: Array) -> float:
    """The mean, over the positive rows, of the precision among the rows that score at least as high."""
    positives = np.sort(chances[is_positive])
    if not len(positives):
        return math.nan
    hits = len(positives) - positives.searchsorted(positives)
    return float((hits / (len(chances) - np.sort(chances).searchsorted(positives))).mean())


def _trials(count: Callable[[Array], Array], *, for_positive: bool = True) -> Callable[[Predictions], float]:
    """`count` gives each class's trials from the confusion matrix. A mean over classes is as unsure as its rarest."""

    def trials(p: Predictions) -> float:
        counts = count(p.confusion)
        if for_positive and len(counts) == 2:
            return float(counts[p.positive])
        counts = counts[counts > 0]
        return float(len(counts) ** 2 / (1 / counts).sum())

    return trials


def _actual(confusion: Array) -> Array:
    return np.asarray(confusion.sum(axis=1))


def _called(confusion: Array) -> Array:
    return np.asarray(confusion.sum(axis=0))


def _involved(confusion: Array) -> Array:
    return np.asarray(_actual(confusion) + _called(confusion) - confusion.diagonal())


def _ranked_pairs(confusion: Array) -> Array:
    """Near Hanley and McNeil's figure for a middling AUC."""
    ours = _actual(confusion)
    others = ours.sum() - ours
    return np.asarray(2 * ours * others / ours.sum())


_number_loss = partial(Metric, task="regression", higher_is_better=False, lowest=0, highest=math.inf)
_class_loss = partial(Metric, task="classification", higher_is_better=False, lowest=0, highest=math.inf)
_class_share = partial(Metric, task="classification", higher_is_better=True, lowest=0, highest=1)

METRICS = {
    "mse": _number_loss("Mean squared error", by_row=lambda p: p.squared_errors),
    "rmse": _number_loss("Typical error (RMSE)", formula=_rmse),
    "mae": _number_loss("Mean absolute error", by_row=_absolute_errors),
    "r2": Metric(
        "R²", "regression", higher_is_better=True, lowest=-math.inf, highest=1, formula=_r2, needs="targets that vary"
    ),
    "accuracy": _class_share("Accuracy", by_row=lambda p: 1.0 * (p.classes == p.y), trials=lambda p: len(p.y)),
    "balanced_accuracy": _class_share(
        "Balanced accuracy", formula=_balanced_accuracy, trials=_trials(_actual, for_positive=False)
    ),
    "precision": _class_share(
        "Precision", formula=_rate("precision"), trials=_trials(_called), needs="a predicted positive"
    ),
    "recall": _class_share("Recall", formula=_rate("recall"), trials=_trials(_actual), needs="an actual positive"),
    "f1": _class_share("F1", formula=_rate("f1"), trials=_trials(_involved)),
    "roc_auc": _class_share(
        "ROC AUC", formula=_against_the_rest(_auc), trials=_trials(_ranked_pairs), needs="rows of two classes"
    ),
    "average_precision": _class_share(
        "Average precision",
        formula=_against_the_rest(_average_precision),
        trials=_trials(_actual),
        needs="an actual positive",
    ),
    "log_loss": _class_loss("Log loss", by_row=_surprise),
    "brier": _class_loss("Brier score", by_row=lambda p: p.squared_errors),
}


def metrics_for(task: Task) -> dict[str, Metric]:
    return {name: metric for name, metric in METRICS.items() if metric.task == task}


def score(predictions: Predictions) -> Scores:
    return {name: metric.of(predictions) for name, metric in metrics_for(predictions.task).items()}


def score_folds(predictions: Predictions, sizes: Sequence[int]) -> dict[str, list[float | None]]:
    """Each metric for each fold, from the folds' rows laid end to end."""
    metrics = metrics_for(predictions.task)
    if len(sizes) == len(predictions.y):
        # Leave-one-out has as many folds as rows, and only some metrics mean anything for one row.
        undefined: list[float | None] = [None] * len(sizes)
        return {name: m.by_row(predictions).tolist() if m.by_row else undefined for name, m in metrics.items()}
    ends = np.cumsum(sizes)
    folds = [score(predictions.take(slice(end - size, end))) for size, end in zip(sizes, ends, strict=True)]
    return {name: [fold[name] for fold in folds] for name in metrics}


def as_vectors(y: Array, predicted: Array) -> tuple[Array, Array]:
    """The target and the predictions as vectors whose squared distance is the loss: squared error, or Brier."""
    if predicted.ndim == 1:
        return y[:, None], predicted[:, None]
    if predicted.shape[1] == 2:
        return y[:, None].astype(float), predicted[:, 1:]
    return np.eye(predicted.shape[1])[y], predicted


def row_losses(y: Array, predicted: Array) -> Array:
    actual, vectors = as_vectors(y, predicted)
    losses: Array = ((actual - vectors) ** 2).sum(axis=1)
    return losses
