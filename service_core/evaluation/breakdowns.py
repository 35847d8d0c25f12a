"""Scores of held-out predictions, broken down by probability, by threshold, and by the values of a column.

With repeated cross-validation each row is predicted `repeats` times, so counts of rows are divided by that.
"""

from dataclasses import replace

import numpy as np

from service_core.documents.scores import CalibrationBin, GroupScores, ThresholdScores
from service_core.formats.values.cells import as_text
from service_core.metrics import METRICS, Predictions, score
from service_core.table import Array, Column

_BINS = 10
_MAX_VALUES = 30
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def _deciles(values: Array) -> Array:
    """Return each value's decile. Equal values share one."""
    return np.searchsorted(np.percentile(values, np.linspace(0, 100, _BINS + 1))[1:-1], values)


def calibration(predictions: Predictions, repeats: int) -> list[CalibrationBin]:
    """Return the calibration curve: the mean probability and the positive share in each decile of probability."""
    probabilities = predictions.predicted[:, predictions.positive]
    is_positive = predictions.y == predictions.positive
    bins = _deciles(probabilities)
    found = []
    for inside in (bins == number for number in np.unique(bins)):
        rows = round(inside.sum() / repeats)
        found.append(
            CalibrationBin(predicted=probabilities[inside].mean(), actual=is_positive[inside].mean(), rows=rows)
        )
    return found


def thresholds(predictions: Predictions, model_threshold: float | None) -> list[ThresholdScores]:
    """Return the scores at a fixed set of thresholds, and at the one that is stored with the model."""
    found = []
    for threshold in _THRESHOLDS if model_threshold is None else sorted({*_THRESHOLDS, model_threshold}):
        at_threshold = replace(predictions, threshold=threshold)
        scores = {
            name: METRICS[name].of(at_threshold)
            for name in ("precision", "recall", "false_positive_rate", "f1", "cost")
        }
        found.append(ThresholdScores(threshold=threshold, flagged=METRICS["selection_rate"].of(at_threshold), **scores))
    return found


def scores_by(column: Column, predictions: Predictions, repeats: int) -> list[GroupScores]:
    """Score the predictions separately for each value of `column`, which has one cell for each prediction."""
    groups = _grouped(column)
    found = []
    for code, value in [*enumerate(groups.levels), (-1, None)]:
        if len(rows := np.flatnonzero(groups.values == code)):
            found.append(
                GroupScores(value=value, rows=round(len(rows) / repeats), scores=score(predictions.take(rows)))
            )
    return found


def _grouped(column: Column) -> Column:
    """Reduce a column to a few labels: its most frequent levels, its distinct numbers, or its deciles."""
    if column.has_levels:
        counts = column.seen_levels()
        common = set(sorted(counts, key=counts.__getitem__)[-_MAX_VALUES:])
        kept = [level for level in column.levels if level in common]
        codes = {level: code for code, level in enumerate(kept)}
        values = column.per_row([codes.get(level, len(kept)) for level in column.levels], -1)
        return Column("category", values, (*kept, "(others)"))
    present = column.present()
    distinct, bins = np.unique(present, return_inverse=True)
    if len(distinct) > _MAX_VALUES:
        bins = np.unique(_deciles(present), return_inverse=True)[1]
    values = np.full(len(column.values), -1)
    values[~column.missing()] = bins
    labels = tuple(_range_text(column.with_values(present[bins == number])) for number in np.unique(bins))
    return Column("category", values, labels)


def _range_text(cells: Column) -> str:
    ends = as_text(cells.with_values(np.array([cells.values.min(), cells.values.max()]))).levels
    return " to ".join(end.removesuffix("T00:00:00") for end in ends)
