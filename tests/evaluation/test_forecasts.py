"""Advice and warnings under a time split, and whole numbers that are category codes."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support import QUICK, codes, run

BY_TIME = {"target": "y", "split": {"strategy": "time", "column": "week"}, "bias_variance": {"rounds": 2}}


def stores(n_stores=12, n_weeks=30):
    rng = np.random.default_rng(0)
    store, week = np.divmod(np.arange(n_stores * n_weeks), n_weeks)
    price = rng.normal(size=len(store))
    sales = 5 * rng.normal(size=n_stores)[store] - price + rng.normal(size=len(store))
    return pd.DataFrame({"outlet": store + 1.0, "week": week, "price": price, "y": sales})


def advised(table, spec, key):
    return [trial for trial in run(table, spec).result.bias_variance.diagnosis.trials if key in trial.change]


@pytest.mark.parametrize("n_stores, n_weeks", [(12, 30), (60, 12)], ids=["one-hot", "target encoding"])
def test_a_panels_code_is_advised_as_a_category_and_following_that_gives_its_loss(n_stores, n_weeks):
    table = stores(n_stores, n_weeks)
    table.loc[5, "outlet"] = np.nan
    spec = BY_TIME | {"columns": {"price": {"unit": "kg"}}}
    (trial,) = advised(table, spec, "columns")
    assert trial.change["columns"] == {"price": {"unit": "kg"}, "outlet": {"type": "category"}}
    assert run(table, spec | trial.change | QUICK).result.cv.scores["mse"].mean == approx(trial.loss)
    assert trial.loss < 3


def test_a_whole_number_with_a_smooth_effect_stays_a_quantity():
    noise = np.random.default_rng(1).normal(size=360)
    assert not advised(stores().assign(y=lambda rows: noise + (rows.outlet - 5) ** 2 / 9), BY_TIME, "columns")


def test_a_measurement_is_no_code_although_its_rare_values_have_outliers():
    rng = np.random.default_rng(0)
    area = rng.lognormal(3, 0.6, 600).round()
    table = pd.DataFrame({"area": area, "y": area + rng.normal(size=600) + 40 * np.isin(area, [31, 44, 47])})
    assert not advised(table, {"target": "y", "bias_variance": {"rounds": 2}}, "columns")


def test_a_column_that_a_rule_treats_as_a_number_is_left_alone():
    assert not advised(stores(), BY_TIME | {"derive": {"double": "outlet * 2"}}, "columns")


def test_auto_makes_a_code_a_category_and_serves_it_as_one():
    table = stores()
    job = run(table, BY_TIME | QUICK | {"model": {"method": "ridge"}, "search": {"auto": True}})
    assert job.result.search.best["columns"] == {"outlet": {"type": "category"}}
    assert (job.predict(table).prediction - table.y).std() < 1.2


def test_leaving_the_date_out_is_advised_where_its_trend_misleads():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 240))
    table = pd.DataFrame({"week": np.arange(240), "x": x, "y": x + noise / 3 + 2 * np.sin(np.arange(240) / 13)})
    spec = BY_TIME | {"features": ["week", "x"]}
    (trial,) = advised(table, spec, "features")
    assert trial.change == {"features": ["x"]}
    assert run(table, spec | trial.change | QUICK).result.cv.scores["mse"].mean == approx(trial.loss)


@pytest.mark.parametrize("growth, is_low", [(0, False), (3, True)])
def test_errors_that_grow_over_time_give_low_coverage(growth, is_low):
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    table = pd.DataFrame({"week": np.arange(600), "x": x, "y": x + noise * np.exp(growth * np.arange(600) / 600)})
    assert ("low_coverage" in codes(run(table, BY_TIME | QUICK).result.warnings)) == is_low
