"""Scores, with their natural signs. Each equals scikit-learn's, or is None where it is undefined."""

import math
from collections.abc import Sequence
from typing import get_args

import numpy as np

from service_core.pipeline.evaluation_spec import ClassMetric, RegressionMetric
from service_core.table import Array

Scores = dict[str, float | None]
HIGHER_IS_BETTER = frozenset({"r2", "accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc"})
_EPSILON = float(np.finfo(np.float64).eps)


def score(y: Array, predicted: Array, positive: int) -> Scores:
    """`predicted` holds numbers, or one column of probabilities for each class."""
    scores = _regression(y, predicted) if predicted.ndim == 1 else _classification(y, predicted, positive)
    return {name: float(value) if math.isfinite(value) else None for name, value in scores.items()}


def score_folds(y: Array, predicted: Array, sizes: Sequence[int], positive: int) -> dict[str, list[float | None]]:
    """Each metric for each fold, from the folds' rows laid end to end."""
    names = get_args(RegressionMetric if predicted.ndim == 1 else ClassMetric)
    if len(sizes) < len(y):
        cuts = np.cumsum(sizes)[:-1]
        folds = [score(*part, positive) for part in zip(np.split(y, cuts), np.split(predicted, cuts), strict=True)]
        return {name: [fold[name] for fold in folds] for name in names}
    # Leave-one-out has as many folds as rows, and only some metrics mean anything for one row.
    losses = row_losses(y, predicted)
    if predicted.ndim == 1:
        rows = {"mse": losses, "rmse": np.sqrt(losses), "mae": np.sqrt(losses)}
    else:
        rows = {"accuracy": 1.0 * (predicted.argmax(axis=1) == y), "log_loss": _surprise(y, predicted), "brier": losses}
    return {name: rows[name].tolist() if name in rows else [None] * len(y) for name in names}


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


def _regression(y: Array, predicted: Array) -> dict[str, float]:
    errors = y - predicted
    mse = float(errors @ errors) / len(y)
    r2 = 1 - mse / y.var() if y.min() < y.max() else math.nan
    return {"mse": mse, "rmse": math.sqrt(mse), "mae": abs(errors).mean(), "r2": r2}


def confusion(y: Array, probabilities: Array) -> Array:
    """Rows are actual classes, columns predicted ones."""
    k = probabilities.shape[1]
    return np.bincount(y * k + probabilities.argmax(axis=1), minlength=k * k).reshape(k, k)


def class_scores(matrix: Array) -> dict[str, Array]:
    """Each class's precision, recall and F1; NaN where a class is never predicted or never occurs."""
    hits = matrix.diagonal()
    actual = matrix.sum(axis=1)
    called = matrix.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return {"precision": hits / called, "recall": hits / actual, "f1": 2 * hits / (actual + called)}


def _classification(y: Array, probabilities: Array, positive: int) -> dict[str, float]:
    matrix = confusion(y, probabilities)
    by_class = class_scores(matrix)
    occurs = matrix.any(axis=1)
    if len(matrix) == 2:
        rates = {name: values[positive] for name, values in by_class.items()}
        aucs = [_auc(y == 1, probabilities[:, 1])]
    else:
        # Macro averages over the classes that occur or are predicted, where an undefined rate counts as 0.
        rates = {name: np.nan_to_num(v[occurs | matrix.any(axis=0)]).mean() for name, v in by_class.items()}
        aucs = [_auc(y == code, probabilities[:, code]) for code in np.flatnonzero(occurs)]
    return {
        "accuracy": matrix.trace() / len(y),
        "balanced_accuracy": by_class["recall"][occurs].mean(),
        **rates,
        "roc_auc": sum(aucs) / len(aucs),
        "log_loss": _surprise(y, probabilities).mean(),
        "brier": row_losses(y, probabilities).mean(),
    }


def _surprise(y: Array, probabilities: Array) -> Array:
    values: Array = -np.log(probabilities[np.arange(len(y)), y].clip(_EPSILON, 1 - _EPSILON))
    return values


def _auc(is_positive: Array, scores: Array) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half."""
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    if not len(positives) or not len(negatives):
        return math.nan
    wins = negatives.searchsorted(positives, "left").sum() + negatives.searchsorted(positives, "right").sum()
    return float(wins / (2 * len(positives) * len(negatives)))
