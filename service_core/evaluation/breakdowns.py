"""Scores of held-out predictions, broken down by probability, by threshold, and by the values of a column.

They become the calibration curve, the table of thresholds and the `score_by` tables of a job's result. With repeated
cross-validation each row is predicted `repeats` times, so counts of rows are divided by that.
"""

from dataclasses import replace

import numpy as np

from service_core.documents.scores import CalibrationBin, GroupScores, ThresholdScores
from service_core.formats.values.cells import as_text
from service_core.metrics import METRICS, Predictions, score
from service_core.table import Array, Column

_N_DECILES = 10
_MAX_VALUES = 30  # the most values of one column that get scores of their own
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def _deciles(values: Array) -> Array:
    """Return each value's decile, from 0 to 9. Equal values fall in the same decile."""
    return np.searchsorted(np.percentile(values, np.linspace(0, 100, _N_DECILES + 1))[1:-1], values)


def calibration(predictions: Predictions, repeats: int) -> list[CalibrationBin]:
    """Return the calibration curve: the mean probability and the positive share in each decile of probability."""
    probabilities = predictions.predicted[:, predictions.positive]
    is_positive = predictions.y == predictions.positive
    bins = _deciles(probabilities)
    curve = []
    for number in np.unique(bins):
        in_bin = bins == number
        n_rows = round(in_bin.sum() / repeats)
        curve.append(
            CalibrationBin(predicted=probabilities[in_bin].mean(), actual=is_positive[in_bin].mean(), rows=n_rows)
        )
    return curve


def thresholds(predictions: Predictions, model_threshold: float | None) -> list[ThresholdScores]:
    """Score a binary classifier at fixed decision thresholds, and at the threshold stored with the model."""
    table = []
    for threshold in _THRESHOLDS if model_threshold is None else sorted({*_THRESHOLDS, model_threshold}):
        at_threshold = replace(predictions, threshold=threshold)
        scores = {
            name: METRICS[name].of(at_threshold)
            for name in ("precision", "recall", "false_positive_rate", "f1", "cost")
        }
        table.append(ThresholdScores(threshold=threshold, flagged=METRICS["selection_rate"].of(at_threshold), **scores))
    return table


def scores_by(column: Column, predictions: Predictions, repeats: int) -> list[GroupScores]:
    """Score the predictions separately for each value of `column`, which has one cell for each prediction."""
    groups = _as_groups(column)
    group_scores = []
    missing_group = (-1, None)
    for code, value in [*enumerate(groups.levels), missing_group]:
        if len(rows := np.flatnonzero(groups.values == code)):
            group_scores.append(
                GroupScores(value=value, rows=round(len(rows) / repeats), scores=score(predictions.take(rows)))
            )
    return group_scores


def _as_groups(column: Column) -> Column:
    """Reduce a column to a few labels: its most frequent levels, its distinct numbers, or its deciles."""
    if column.has_levels:
        counts = column.seen_levels()
        common = set(sorted(counts, key=counts.__getitem__)[-_MAX_VALUES:])
        levels = [level for level in column.levels if level in common]
        codes = {level: code for code, level in enumerate(levels)}
        values = column.per_row([codes.get(level, len(levels)) for level in column.levels], missing=-1)
        return Column("category", values, (*levels, "(others)"))
    present = column.present()
    distinct, bins = np.unique(present, return_inverse=True)
    if len(distinct) > _MAX_VALUES:
        bins = np.unique(_deciles(present), return_inverse=True)[1]
    values = np.full(len(column.values), -1)
    values[~column.missing()] = bins
    labels = tuple(_range_text(column.with_values(present[bins == number])) for number in np.unique(bins))
    return Column("category", values, labels)


def _range_text(cells: Column) -> str:
    """Label a bin by its lowest and highest value, as in "3 to 7", or by its only value."""
    ends = as_text(cells.with_values(np.array([cells.values.min(), cells.values.max()]))).levels
    return " to ".join(end.removesuffix("T00:00:00") for end in ends)
