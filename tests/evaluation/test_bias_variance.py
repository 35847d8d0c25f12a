import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import signal

from service_core.models.trees import ExtraTrees
from tests.support import NUMBERS, QUICK, curve, customers, run

KFOLD = {"target": "y", "split": {"strategy": "kfold"}}


def test_least_squares_has_the_textbook_variance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 20))
    table = pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + rng.normal(size=2000))
    parts = run(table, KFOLD | {"model": {"method": "linear"}}).result.bias_variance.decomposition
    assert parts.variance == approx(21 / 1600, rel=0.1)  # σ²p/n
    assert (parts.training_rows, parts.variance_method) == (1600, "leverage")
    assert 1 < parts.noise_at_most < 1.15


@pytest.mark.parametrize("k", [1, 10])
def test_nearest_neighbours_have_the_textbook_variance(k):
    result = run(curve(np.zeros_like, 1, 1500), KFOLD | {"model": {"method": "knn", "n_neighbors": k}}).result
    parts = result.bias_variance.decomposition
    assert parts.variance == approx(1 / k, rel=0.2)  # σ²/k
    assert parts.variance + parts.bias_squared_plus_noise == approx(result.cv.scores["mse"].mean)


def test_whole_groups_are_resampled():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=40)
    table = pd.DataFrame({"g": np.arange(800) // 20, "x": rng.normal(size=800), "y": effects.repeat(20)})
    spec = {
        "target": "y",
        "model": {"method": "dummy"},
        "split": {"strategy": "group", "column": "g"},
        "bias_variance": {"rounds": 300},
    }
    # The variance of a mean of a fold's 32 groups; resampling rows would give a twentieth of it.
    assert run(table, spec).result.bias_variance.decomposition.variance == approx(effects.var() / 32, rel=0.25)


def test_zero_one_terms():
    spec = {"target": "left", "features": NUMBERS, "model": {"method": "tree"}, "bias_variance": {"loss": "zero_one"}}
    result = run(customers(), spec).result
    assert result.bias_variance.from_folds.bias == approx(1 - result.cv.scores["accuracy"].mean)
    parts = result.bias_variance.decomposition
    assert parts.error == result.bias_variance.from_folds.bias and 0 < parts.variance < parts.error


def parts_of(table, **spec):
    return run(table, KFOLD | spec).result.bias_variance.decomposition


def test_wide_least_squares_has_the_textbook_variance():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 301))).add_prefix("x").rename(columns={"x0": "y"})
    assert parts_of(table, model={"method": "linear"}).variance == approx(301 / (800 - 302), rel=0.12)


@pytest.mark.parametrize("target", ["spend", "left"])
def test_the_formula_agrees_with_the_bootstrap(target):
    # An outlier rule that never fires changes nothing, except that the formula no longer applies.
    idle = {"outliers": {"method": "iqr", "factor": 1000}, "bias_variance": {"rounds": 300}}
    spec = {"target": target, "features": ["age", "visits", "plan"]}
    formula, bootstrap = (parts_of(customers(800), **spec | extra) for extra in ({}, idle))
    assert (formula.variance_method, bootstrap.variance_method) == ("leverage", "bootstrap")
    assert formula.variance == approx(bootstrap.variance, rel=0.15)


def test_the_net_variance_of_one_neighbour_is_not_taken_for_bias():
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    table = pd.DataFrame({"x": x, "y": rng.random(3000) < x})
    parts = parts_of(table, model={"method": "knn", "n_neighbors": 1}, bias_variance={"loss": "zero_one"})
    assert parts.variance == approx(1 / 3 - 1 / 4, rel=0.2)  # Cover and Hart's error, less the Bayes error


def test_a_steady_estimate_stops_early_and_agrees_with_the_full_one():
    def variance_and_fits(**options):
        done = []
        spec = KFOLD | {"model": {"method": "knn"}, "bias_variance": options}
        job = run(curve(np.cos, 0.5, 1000), spec, on_progress=lambda fits, _: done.append(fits))
        return job.result.bias_variance.decomposition.variance, done[-2]

    (early, few), (full, many) = variance_and_fits(), variance_and_fits(rounds=50)
    assert few <= many - 30
    assert early == approx(full, rel=0.15)


@pytest.mark.parametrize(
    "spec",
    [{"target": "spend"}, {"target": "left"}, {"target": "city"},
     {"target": "bill", "target_transform": {"method": "log"}}],
)  # fmt: skip
def test_thinned_forests_give_the_variance_of_whole_ones(spec, monkeypatch):
    table = customers(300)
    table["bill"] = np.exp(table.spend / table.spend.std() / 2)
    # With one column for each split, most of the variance of a few trees is that of their draw.
    model = {"method": "extra_trees", "n_estimators": 60, "max_features": 1, "min_samples_leaf": 10}
    spec = spec | {"features": ["age", "visits", "plan"], "model": model, "bias_variance": {"rounds": 30}}
    thinned = parts_of(table, **spec).variance
    monkeypatch.setattr(ExtraTrees, "with_fewer_trees", lambda _: None)
    assert thinned == approx(parts_of(table, **spec).variance, rel=0.15)


def test_a_time_split_has_a_variance_with_few_rounds():
    table = curve(np.negative, 1).assign(day=np.arange(300))
    assert parts_of(table, split={"strategy": "time", "column": "day"}, bias_variance={"rounds": 5}).variance > 0


def test_a_memory_in_the_noise_raises_a_time_splits_variance():
    noise = signal.lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=3000))
    table = pd.DataFrame({"day": np.arange(3000), "x": np.arange(3000) % 2, "y": noise})
    parts = parts_of(
        table, model={"method": "dummy"}, split={"strategy": "time", "column": "day"}, bias_variance={"rounds": 500}
    )
    truth = np.mean([(1 + 0.8) / (1 - 0.8) / rows for rows in range(500, 3000, 500)])
    assert 0.5 * truth < parts.variance < 2 * truth  # independent rows would give a ninth


def test_the_noise_bound_holds_in_nine_runs_of_ten():
    def bound(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=200)
        return parts_of(pd.DataFrame({"x": x, "y": x + rng.normal(size=200)})).noise_at_most

    bounds = np.array([bound(seed) for seed in range(30)])
    assert (bounds >= 1).mean() >= 0.9 and bounds.mean() < 1.3


def test_the_learning_curve_ends_at_the_cv_score():
    result = run(
        curve(np.cos, 0.3), KFOLD | QUICK | {"model": {"method": "knn"}, "learning_curve": {"points": 3}}
    ).result
    assert [point.rows for point in result.learning_curve] == [24, 132, 240]
    assert result.learning_curve[-1].validation == approx(result.cv.scores["mse"].mean)
