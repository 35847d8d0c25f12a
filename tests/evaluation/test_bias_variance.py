import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import QuantileRegressor

from tests.support import NUMBERS, QUICK, codes, curve, customers, refusal, run

KFOLD = {"target": "y", "split": {"strategy": "kfold"}}


def test_least_squares_has_the_textbook_variance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 20))
    table = pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + rng.normal(size=2000))
    parts = run(table, KFOLD | {"model": {"method": "linear"}}).result.bias_variance.decomposition
    assert parts.variance == approx(21 / 2000, rel=0.15)  # σ²p/n
    assert parts.noise_at_most == approx(1, rel=0.1)


@pytest.mark.parametrize("k", [1, 10])
def test_nearest_neighbours_have_the_textbook_variance(k):
    result = run(curve(np.zeros_like, 1, 1500), KFOLD | {"model": {"method": "knn", "n_neighbors": k}}).result
    parts = result.bias_variance.decomposition
    assert parts.variance == approx(1 / k, rel=0.2)  # σ²/k
    assert parts.variance + parts.bias_squared_at_least + parts.noise_at_most == approx(result.cv.scores["mse"].mean)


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
    # The variance of a mean of 40 groups; resampling rows would give a twentieth of it.
    assert run(table, spec).result.bias_variance.decomposition.variance == approx(effects.var() / 40, rel=0.25)


def test_zero_one_terms():
    spec = {"target": "left", "features": NUMBERS, "model": {"method": "tree"}, "bias_variance": {"loss": "zero_one"}}
    result = run(customers(), spec).result
    assert result.bias_variance.from_folds.bias == approx(1 - result.cv.scores["accuracy"].mean)
    parts = result.bias_variance.decomposition
    assert parts.error == approx(result.bias_variance.from_folds.bias, abs=0.06) and 0 < parts.variance < parts.error


def test_the_learning_curve_ends_at_the_cv_score():
    result = run(
        curve(np.cos, 0.3), KFOLD | QUICK | {"model": {"method": "knn"}, "learning_curve": {"points": 3}}
    ).result
    assert [point.rows for point in result.learning_curve] == [24, 132, 240]
    assert result.learning_curve[-1].validation == approx(result.cv.scores["mse"].mean)


def descent(target, table=None, spec=None, **model):
    model = {"method": "gradient_descent"} | model
    given = {"target": target, "features": ["age", "visits", "plan"], "model": model, "split": {"folds": None}}
    return run(customers() if table is None else table, given | (spec or {}))


@pytest.mark.parametrize("batch_size", [1, 32, "all"])
@pytest.mark.parametrize(
    "target, exact, metric",
    [("spend", {"method": "linear"}, "mse"), ("left", {"method": "logistic", "C": 1e6}, "log_loss"),
     ("city", {"method": "logistic", "C": 1e6}, "log_loss")],
)  # fmt: skip
def test_descent_reaches_the_exact_solution_on_its_defaults(batch_size, target, exact, metric):
    result = descent(target, batch_size=batch_size).result
    assert result.test.scores[metric] == approx(descent(target, **exact).result.test.scores[metric], rel=0.03)
    assert "not_converged" not in codes(result.warnings)


@pytest.mark.parametrize("batch_size", [1, 32, "all"])
def test_descent_on_absolute_error_equals_median_regression(batch_size):
    job = descent("spend", loss="mae", batch_size=batch_size)
    x, y = job.data("train").drop(columns="spend"), job.data("train").spend
    assert job.result.training_curve.train[-1] == approx(
        abs(QuantileRegressor(alpha=0).fit(x, y).predict(x) - y).mean(), rel=0.01
    )


def test_descent_stops_for_each_of_its_reasons():
    short = descent("spend", epochs=3, batch_size="all", learning_rate=0.001).result
    assert (len(short.training_curve.train), "not_converged" in codes(short.warnings)) == (3, True)
    assert descent("spend", batch_size="all").result.training_curve.stopped == "small_gradient"
    early = descent("spend", early_stopping=True).result.training_curve
    assert (early.stopped, len(early.validation)) == ("early_stopping", len(early.train))
    with refusal("learning rate", "scaling"):
        descent("spend", spec={"scaler": {"method": "none"}}, learning_rate=0.1)
