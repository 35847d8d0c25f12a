"""Gradient descent reaches what exact solvers give."""

import pytest
from pytest import approx
from sklearn.linear_model import QuantileRegressor

from tests.support import codes, customers, refusal, run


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


@pytest.mark.parametrize("scale", [1, 1e5])
def test_the_warning_for_absolute_error_does_not_depend_on_the_targets_units(scale):
    table = customers().assign(spend=lambda rows: rows.spend * scale)
    job = descent("spend", table, loss="mae", epochs=2, batch_size="all", learning_rate=scale / 100)
    assert "not_converged" in codes(job.result.warnings)
