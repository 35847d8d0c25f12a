"""Monotone constraints hold for the column as it is sent, or are refused."""

import numpy as np
import pandas as pd
import pytest

from tests.support import QUICK, customers, refusal, run

TABLE = customers(400).assign(grade=lambda rows: pd.cut(rows.spend, 3, labels=["low", "mid", "high"]).astype(str))
BASE = {"features": ["age", "income", "visits", "city"], "split": {"test_size": 0, "folds": None}} | QUICK


def boosting(**monotone):
    return {"model": {"method": "boosting", "max_iter": 40, "min_samples_leaf": 5, "monotone": monotone}}


def changes_with_age(job, column):
    """Return the change in the prediction at each step up in age, for 30 customers."""
    rows = TABLE[:30].drop(columns="age").merge(pd.DataFrame({"age": np.linspace(0, 100, 26)}), how="cross")
    return np.diff(job.predict(rows)[column].to_numpy().reshape(30, -1))


def test_without_a_constraint_the_prediction_goes_both_ways():
    changes = changes_with_age(run(TABLE, BASE | {"target": "spend"} | boosting()), "prediction")
    assert changes.min() < 0 < changes.max()


@pytest.mark.parametrize(
    "steps",
    [
        {},
        {"power": {"method": "quantile"}, "outliers": {"method": "iqr"}, "impute": {"indicator": True}},
        {"target_transform": {"method": "yeo_johnson"}, "select": {"method": "k_best", "k": 3}},
        {"select": {"method": "pca", "columns": ["income", "visits"]}, "polynomial": {"columns": ["visits"]}},
    ],
    ids=str,
)
def test_a_regression_only_rises(steps):
    changes = changes_with_age(
        run(TABLE, BASE | {"target": "spend"} | steps | boosting(age="increasing")), "prediction"
    )
    assert changes.min() >= 0 and changes.max() > 0


@pytest.mark.parametrize("positive, direction, sign", [("yes", "increasing", 1), ("no", "decreasing", -1)])
def test_the_direction_is_that_of_the_positive_class(positive, direction, sign):
    job = run(TABLE, BASE | {"target": "left", "positive_label": positive} | boosting(age=direction))
    changes = sign * changes_with_age(job, f"probability={positive}")
    assert changes.min() >= 0 and changes.max() > 0


def test_an_ordinal_category_follows_its_order():
    encode = {"method": "ordinal", "columns": ["grade"], "order": ["low", "mid", "high"]}
    spec = BASE | {"target": "visits", "features": ["grade", "age"], "encode": encode} | boosting(grade="decreasing")
    job = run(TABLE, spec)
    low, high = (job.predict(TABLE.assign(grade=grade)).prediction for grade in ("low", "high"))
    assert (high <= low).all()


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"select": {"method": "pca"}}, "'pca'"),
        ({"polynomial": {}}, "'polynomial'"),
        ({"outliers": {"method": "iqr", "action": "flag"}}, "'iqr'"),
        ({"impute": {"method": "knn"}}, "'knn'"),
        ({"power": {"method": "exponent", "b": 2}}, "'exponent'"),
        ({"derive": {"half": "age / 2", "odd": "half % 2"}, "features": ["age", "odd"]}, "'odd'"),
        (boosting(city="increasing"), "ordinal"),
        (boosting(agee="increasing"), "Did you mean 'age'"),
        ({"target": "grade"}, "two classes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_constraint_that_would_not_hold_is_refused(keys, words):
    with refusal("/spec/model/monotone", words):
        run(TABLE, BASE | {"target": "spend"} | boosting(age="increasing") | keys)


def test_advice_keeps_the_constraints():
    spec = {"target": "spend", "features": ["age", "income", "visits", "city"], "bias_variance": {"rounds": 2}}

    def advised_models(**monotone):
        trials = run(TABLE, spec | boosting(**monotone)).result.bias_variance.diagnosis.trials
        return [trial.change["model"] for trial in trials if "model" in trial.change]

    assert "ridge" in [model["method"] for model in advised_models()]
    assert all(model["monotone"] == {"age": "increasing"} for model in advised_models(age="increasing"))
