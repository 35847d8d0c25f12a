"""Prediction intervals, and the range to which predictions are clipped."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

from tests.support import QUICK, codes, refusal, run

LINE = {"target": "y", "model": {"method": "linear"}, "split": {"strategy": "kfold"}} | QUICK


def prices(n, seed=0):
    """The price grows faster than a line, so that a line predicts negative prices for the smallest items."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(0, 3, n)
    return pd.DataFrame({"size": size, "y": size**3 * rng.lognormal(0, 0.2, n)})


def fanning_out(n, seed=0):
    """The noise is proportional to the mean."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(1, 20, n)
    return pd.DataFrame({"size": size, "y": 10 * size * (1 + rng.normal(0, 0.2, n))})


def out_of_fold_line(table):
    return cross_val_predict(LinearRegression(), table[["size"]], table.y, cv=KFold(5, shuffle=True, random_state=0))


@pytest.mark.parametrize(
    "keys, bounds",
    [({}, (0, None)), ({"prediction_range": None}, (None, None)), ({"prediction_range": {"min": 1, "max": 9}}, (1, 9))],
    ids=str,
)
def test_scoring_and_serving_clip_alike(keys, bounds):
    table = prices(200)
    job = run(table, LINE | keys)
    served = LinearRegression().fit(table[["size"]], table.y).predict(table[["size"]])
    assert served.min() < 0
    assert list(job.predict(table).prediction) == pytest.approx(pd.Series(served).clip(*bounds).to_numpy())
    assert list(job.held_out_predictions().predicted) == pytest.approx(
        pd.Series(out_of_fold_line(table)).clip(*bounds).to_numpy()
    )


def test_nothing_is_clipped_if_a_training_target_is_negative():
    table = prices(200)
    table.loc[0, "y"] = -0.1
    assert run(table, LINE).predict(table).prediction.min() < -1


def test_clipping_is_reported_with_its_count():
    rows = run(prices(200), LINE).predict(pd.DataFrame({"size": [0.0, 0.1, 2.0]}))
    (warning,) = rows.attrs["warnings"]
    assert warning["code"] == "wild_prediction" and "clipped 2 of them" in warning["message"]


def test_an_interval_stays_within_the_range():
    rows = run(prices(200), LINE | {"prediction_range": {"min": 1, "max": 9}}).predict(prices(50, 1))
    assert (rows.lower.min(), rows.upper.max()) == (1, 9)


def test_a_range_is_refused_for_classification():
    with refusal("/spec/prediction_range", "regression"):
        run(prices(50).assign(y=["a", "b"] * 25), {"target": "y", "prediction_range": {"min": 0}})


@pytest.mark.parametrize("level, rank", [(0.9, 5), (0.8, 10), (0.95, 2)])
def test_the_ends_are_the_conformal_ranks_of_the_out_of_fold_residuals(level, rank):
    # With 99 residuals, the rank is floor(100 × (1 − level) / 2). They are too few for a varying width.
    table = fanning_out(99).assign(y=lambda rows: rows.y - 100)
    residuals = np.sort(table.y - out_of_fold_line(table))
    row = run(table, LINE).predict(table[:1], level=level).iloc[0]
    assert (row.lower - row.prediction, row.upper - row.prediction) == pytest.approx(
        (residuals[rank - 1], residuals[-rank])
    )


def test_every_fifth_of_the_predictions_is_covered_when_the_noise_grows():
    new = fanning_out(5000, seed=1)
    rows = run(fanning_out(2000), LINE).predict(new)
    by_fifth = new.y.between(rows.lower, rows.upper).groupby(pd.qcut(rows.prediction, 5), observed=True).mean()
    assert by_fifth.between(0.86, 0.97).all()


def test_check_warns_about_a_batch_that_is_covered_badly():
    job = run(fanning_out(500), LINE)
    assert "low_coverage" not in codes(job.check(fanning_out(300, seed=1)).warnings)
    assert "low_coverage" in codes(job.check(fanning_out(300, seed=1).assign(y=lambda rows: rows.y * 1.4)).warnings)


@pytest.mark.parametrize("strategy", ["time", "kfold"])
def test_the_inverse_of_a_logarithm_goes_on_as_a_line_above_the_training_targets(strategy):
    month = np.arange(100.0)
    table = pd.DataFrame({"month": month, "y": np.exp(0.03 * month)})
    split = {"strategy": "time", "column": "month"} if strategy == "time" else {"strategy": "kfold"}
    job = run(table, LINE | {"split": split, "target_transform": {"method": "log"}})
    top = table.y.max()
    # Under a time split the line is the tangent at the largest target. Otherwise it is the secant over all targets.
    slope = top if strategy == "time" else (top - 1) / np.log(top)
    assert job.predict(pd.DataFrame({"month": [109.0]})).prediction[0] == pytest.approx(top + slope * 0.3)
