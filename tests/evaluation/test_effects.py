"""Partial dependence."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import linear_model, neighbors
from sklearn.inspection import partial_dependence

from tests.support import LABELS, NUMBERS, QUICK, customers, peer, run

SPEC = {"split": {"strategy": "kfold"}, "bias_variance": {"rounds": 2}}
TABLE = customers(150).assign(tier=lambda rows: pd.qcut(rows.spend, 3, labels=["low", "mid", "top"]).astype(str))


def effects(table, spec):
    return {each.column: each for each in run(table, SPEC | spec).result.effects}


@pytest.mark.parametrize(
    "target, model, estimator",
    [
        ("spend", {"method": "knn"}, neighbors.KNeighborsRegressor()),
        ("left", {"method": "logistic", "tol": 1e-10}, linear_model.LogisticRegression(tol=1e-10)),
        ("tier", {"method": "knn"}, neighbors.KNeighborsClassifier()),
    ],
    ids=["regression", "two classes", "three classes"],
)
def test_effects_are_scikit_learns_partial_dependence(target, model, estimator):
    features = TABLE[NUMBERS + LABELS]
    fitted = peer(estimator).fit(features, TABLE[target])
    found = effects(TABLE, {"target": target, "features": NUMBERS + LABELS, "model": model})
    for name in ("age", "plan"):
        effect = found[name]
        values = {name: np.array(effect.values, dtype=object if name == "plan" else float)}
        curves = partial_dependence(fitted, features, [name], custom_values=values).average
        curve = curves[list(fitted.classes_).index(effect.label)] if target == "tier" else curves[0]
        assert effect.predictions == approx(list(curve), abs=1e-5)


@pytest.fixture(scope="module")
def shapes():
    rng = np.random.default_rng(0)
    up, down, bowl = rng.uniform(-2, 2, (3, 400))
    table = pd.DataFrame({"up": up, "down": down, "bowl": bowl, "member": rng.random(400) < 0.5})
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(28, size=400), "D")
    table["claims"] = np.where(rng.random(400) < 0.04, rng.uniform(1, 9, 400), 0)
    table["y"] = np.exp(5 + (up - down + bowl**2 + table.member + table.claims / 3) / 5 + rng.normal(0, 0.05, 400))
    steps = {"polynomial": {"degree": 2, "columns": ["bowl"]}, "target_transform": {"method": "log"}}
    return table, effects(table, {"target": "y"} | steps)


def test_each_number_has_its_direction_and_a_category_has_none(shapes):
    directions = {name: shapes[1][name].direction for name in ("up", "down", "bowl", "member")}
    assert directions == {"up": "increasing", "down": "decreasing", "bowl": "mixed", "member": None}


def test_values_and_predictions_are_in_the_files_own_units(shapes):
    table, found = shapes
    assert set(found["up"].values) <= set(table.up)
    assert found["member"].values == [False, True]
    assert set(pd.to_datetime(found["day"].values)) <= set(table.day)
    assert np.mean(found["up"].predictions) == approx(table.y.mean(), rel=0.05)


def test_a_column_of_mostly_zeros_shows_its_other_values(shapes):
    assert shapes[1]["claims"].values[0] == 0 and shapes[1]["claims"].values[-1] > 5


def test_only_the_ten_most_important_features_have_effects():
    x = np.random.default_rng(0).normal(size=(200, 13))
    table = pd.DataFrame(x[:, :12]).add_prefix("x").assign(y=x[:, :10].sum(axis=1) + x[:, 12])
    result = run(table, SPEC | {"target": "y"}).result
    assert [each.column for each in result.effects] == [each.column for each in result.importance[:10]]
    assert run(table, {"target": "y"} | QUICK).result.effects is None


def test_of_correlated_features_the_one_with_the_larger_effect_comes_first():
    rng = np.random.default_rng(0)
    driver = rng.normal(size=300)
    table = pd.DataFrame({"bystander": driver + rng.normal(0, 0.4, 300), "driver": driver})
    found = effects(table.assign(y=driver + rng.normal(0, 0.5, 300)), {"target": "y"})
    assert list(found) == ["driver", "bystander"]
