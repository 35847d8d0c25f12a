"""Baselines: the predictions that need no model, and that a useful model has to beat.

Each baseline predicts the validation rows of all folds, concatenated in fold order.
"""

from collections.abc import Iterator

import numpy as np

from service_core.evaluation.resampling.splits import Folds
from service_core.models.dummy import dummy_prediction
from service_core.table import Array, Table


def dummy_baseline(y: Array, n_classes: int, folds: Folds) -> Array:
    """Predict each fold's training mean or training class shares."""
    sizes = [len(rows) for rows in folds.validation]
    if max(sizes) == 1 and folds.layout.times is None:
        # Under leave-one-out, subtracting each row from the total avoids quadratic time.
        values = np.eye(n_classes)[y] if n_classes else y
        return np.asarray((values.sum(axis=0) - values[np.concatenate(folds.validation)]) / (len(y) - 1))
    by_fold = [dummy_prediction(y[folds.train(number)], n_classes) for number in range(len(folds))]
    return np.repeat(by_fold, sizes, axis=0)


def last_value_baselines(y: Array, folds: Folds, panel_keys: list[Array]) -> Iterator[Array]:
    """Yield naive forecasts, which repeat the last target that each fold's training rows hold.

    The first repeats the mean at the last training time. If the table holds several time series, such as one for each
    store, each of `panel_keys` assigns every row to a series, and gives a forecast in which every series repeats its
    own last value.
    """
    times = folds.layout.times
    assert times is not None
    last_times = [times[rows].min() - 1 - folds.layout.gap for rows in folds.validation]
    by_fold = list(zip(folds.validation, last_times, strict=True))
    means = np.concatenate([np.full(len(rows), y[times == last].mean()) for rows, last in by_fold])
    yield means
    for series in panel_keys:
        by_series = np.concatenate(
            [_last_of_each_series(y, times, series, last)[series[rows]] for rows, last in by_fold]
        )
        yield np.where(np.isnan(by_series), means, by_series)


def _last_of_each_series(y: Array, times: Array, series: Array, last_time: int) -> Array:
    """Return each series' latest target up to `last_time`, or NaN for a series that starts later."""
    known = np.flatnonzero(times <= last_time)
    latest_first = known[np.argsort(-times[known], kind="stable")]
    seen, first = np.unique(series[latest_first], return_index=True)
    last = np.full(series.max() + 1, np.nan)
    last[seen] = y[latest_first[first]]
    return last


def best_single_feature(features: Table, y: Array, fallback: Array) -> tuple[str, Array] | None:
    """Return the numeric feature that is nearest to `y` as it is, such as a lag of the target, and its predictions.

    `fallback` is predicted where the feature is missing. Returns None if no feature beats `fallback`.
    """
    best = None
    lowest_loss = ((y - fallback) ** 2).mean()
    for name in features.names_of("number"):
        predicted = np.where(features[name].missing(), fallback, features[name].values)
        if (loss := ((y - predicted) ** 2).mean()) < lowest_loss:
            best, lowest_loss = (name, predicted), loss
    return best
