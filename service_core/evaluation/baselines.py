"""Baselines: the predictions that need no model, and that a useful model has to beat.

Each baseline predicts the validation rows of all folds, concatenated in fold order. `out_of_fold` scores them as it
scores a model, and reports the best one beside the model's scores.
"""

from collections.abc import Iterator

import numpy as np

from service_core.evaluation.resampling.splits import Folds
from service_core.models.dummy import dummy_prediction
from service_core.table import Array, Table


def dummy_baseline(y: Array, n_classes: int, folds: Folds) -> Array:
    """Predict each fold's training mean or, if `n_classes` is not 0, its training class shares."""
    sizes = [len(rows) for rows in folds.validation]
    if max(sizes) == 1 and folds.layout.times is None:
        # Under leave-one-out, subtracting each row from the total avoids quadratic time.
        values = np.eye(n_classes)[y] if n_classes else y
        return np.asarray((values.sum(axis=0) - values[np.concatenate(folds.validation)]) / (len(y) - 1))
    by_fold = [dummy_prediction(y[folds.train(number)], n_classes) for number in range(len(folds))]
    return np.repeat(by_fold, sizes, axis=0)


def last_value_baselines(y: Array, folds: Folds, panel_keys: list[Array]) -> Iterator[Array]:
    """Yield naive forecasts under a time split, each of which repeats the last target of a fold's training rows.

    The first forecast repeats the mean target at the last training time. One more follows for each of `panel_keys`. A
    panel key gives each row the code of its time series, such as its store, and in that forecast every series repeats
    its own last value.
    """
    times = folds.layout.times
    assert times is not None
    # Times are ranks, and `gap` of them are skipped between a fold's training rows and its validation rows.
    last_times = [times[rows].min() - 1 - folds.layout.gap for rows in folds.validation]
    by_fold = list(zip(folds.validation, last_times, strict=True))
    means = np.concatenate([np.full(len(rows), y[times == last_time].mean()) for rows, last_time in by_fold])
    yield means
    for series in panel_keys:
        by_series = np.concatenate(
            [_last_of_each_series(y, times, series, last_time)[series[rows]] for rows, last_time in by_fold]
        )
        yield np.where(np.isnan(by_series), means, by_series)


def _last_of_each_series(y: Array, times: Array, series: Array, last_time: int) -> Array:
    """Return each series' latest target up to `last_time`, or NaN for a series that starts later."""
    past_rows = np.flatnonzero(times <= last_time)
    latest_first = past_rows[np.argsort(-times[past_rows], kind="stable")]
    series_codes, latest_positions = np.unique(series[latest_first], return_index=True)
    last_targets = np.full(series.max() + 1, np.nan)
    last_targets[series_codes] = y[latest_first[latest_positions]]
    return last_targets


def best_single_feature(features: Table, y: Array, fallback: Array) -> tuple[str, Array] | None:
    """Find the numeric feature that best predicts `y` when its values are used unchanged, as a lag of `y` might.

    Returns the feature's name and its predictions, or None if no feature has a lower squared error than `fallback`.
    `fallback` holds another baseline's predictions, which also fill in the feature's missing values.
    """
    best = None
    lowest_loss = ((y - fallback) ** 2).mean()
    for name in features.names_of("number"):
        predicted = np.where(features[name].missing(), fallback, features[name].values)
        if (loss := ((y - predicted) ** 2).mean()) < lowest_loss:
            best, lowest_loss = (name, predicted), loss
    return best
