"""The baselines that scores are compared with."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support import QUICK, curve, run

KFOLD = {"target": "y", "split": {"strategy": "kfold"}} | QUICK


def test_the_baseline_of_a_trend_is_the_last_known_value():
    table = pd.DataFrame({"day": np.arange(60), "x": np.arange(60) % 7, "y": np.arange(60.0)})
    spec = KFOLD | {"features": ["x"], "split": {"strategy": "time", "column": "day"}}
    assert run(table, spec).result.cv.scores["mae"].baseline == approx(5.5)  # the mean of 1 to 10 steps


def test_the_baseline_of_noise_in_time_is_the_mean():
    table = curve(np.zeros_like, 1, 600).assign(day=np.arange(600))
    mse = run(table, KFOLD | {"split": {"strategy": "time", "column": "day"}}).result.cv.scores["mse"]
    assert mse.baseline == approx(table.y[100:].var(), rel=0.03)


@pytest.mark.parametrize("key", [["firm"], ["state", "sex"]], ids=str)
def test_in_a_panel_the_baseline_is_each_series_own_last_value(key):
    rng = np.random.default_rng(0)
    series, year = np.divmod(np.arange(6 * 30), 30)
    names = {"firm": series, "state": [f"s{n // 2}" for n in series], "sex": ["fm"[n % 2] for n in series]}
    table = pd.DataFrame({name: names[name] for name in key}).assign(year=year, x=rng.normal(size=len(year)))
    table["y"] = 50 * series + rng.normal(size=(6, 30)).cumsum(axis=1).ravel()
    spec = {"target": "y", "split": {"strategy": "time", "column": "year", "folds": 2, "test_size": 0}}
    by_year = table.y.to_numpy().reshape(6, 30)
    errors = [by_year[:, start : start + 10] - by_year[:, [start - 1]] for start in (10, 20)]
    scores = run(table.sample(frac=1, random_state=0), spec | QUICK).result.cv.scores
    assert scores["mse"].baseline == approx(np.mean(np.square(errors)))


def test_a_lag_column_can_be_the_baseline():
    walk = np.random.default_rng(0).normal(size=121).cumsum()
    table = pd.DataFrame({"day": np.arange(120), "yesterday": walk[:-1], "y": walk[1:]})
    result = run(table, KFOLD | {"split": {"strategy": "time", "column": "day"}}).result
    assert (result.cv.baseline, result.cv.baseline_feature) == ("feature", "yesterday")
    assert result.cv.scores["mse"].pooled_baseline == approx((np.diff(walk)[20:] ** 2).mean())
    assert "repeating 'yesterday'" in result.headline
