"""`train_mean` scores the fold's own rows as any other rows are scored, whatever the model was fitted on."""

import numpy as np
import pytest
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from pytest import approx
from sklearn import linear_model, model_selection

from service_core.models.boosting import Boosting
from service_core.steps.base import Context
from service_core.table import Column, Table
from tests.support import NUMBERS, QUICK, customers, run, target_encoder

TABLE = customers(gaps=0).assign(shop=[f"s{n}" for n in np.random.default_rng(0).integers(40, size=200)])
KFOLD = {"split": {"strategy": "kfold"}, "scaler": {"method": "none"}} | QUICK


def training_loss(pipeline, features, target, splitter, scoring):
    folds = splitter(5, shuffle=True, random_state=0)
    scores = model_selection.cross_validate(
        pipeline, TABLE[features], TABLE[target], cv=folds, scoring=scoring, return_train_score=True
    )
    return -scores["train_score"].mean()


def test_target_codes_are_not_the_cross_fitted_ones():
    spec = {"target": "spend", "features": ["shop"], "encode": {"method": "target"}}
    pipeline = make_pipeline(target_encoder(target_type="continuous"), linear_model.Ridge())
    expected = training_loss(pipeline, ["shop"], "spend", model_selection.KFold, "neg_mean_squared_error")
    assert run(TABLE, KFOLD | spec).result.cv.scores["mse"].train_mean == approx(expected)


def test_rows_that_balancing_dropped_are_scored_too():
    spec = {"target": "left", "features": NUMBERS, "balance": {"method": "undersample"}}
    model = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10)
    pipeline = make_pipeline(RandomUnderSampler(random_state=0), model)
    expected = training_loss(pipeline, NUMBERS, "left", model_selection.StratifiedKFold, "neg_log_loss")
    assert run(TABLE, KFOLD | spec).result.cv.scores["log_loss"].train_mean == approx(expected, rel=1e-3)


@pytest.mark.parametrize("step", [{}, {"outliers": {"method": "iqr", "factor": 0.2, "action": "drop_rows"}}], ids=str)
def test_a_model_that_memorises_is_perfect_only_on_the_rows_that_it_kept(step):
    spec = {"target": "spend", "features": NUMBERS, "model": {"method": "tree"}} | step
    assert (run(TABLE, KFOLD | spec).result.cv.scores["mse"].train_mean > 1) == bool(step)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("settings", [{}, {"early_stopping": True}, {"subsample": 0.5}, {"min_samples_leaf": 500}])
def test_boostings_own_training_predictions_are_those_of_its_saved_trees(n_classes, settings):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 400))
    y = np.digitize(x + noise, [0, 1][: n_classes - 1]) if n_classes else 50 + 9 * (x + noise)
    train = Table({"x": Column("number", np.where(rng.random(400) < 0.1, np.nan, x))}, np.arange(400), y)
    fit = Boosting(method="boosting", **settings).fit(train, Context(n_classes=n_classes))
    np.testing.assert_allclose(fit.predict(train), fit.saved().predict(train), atol=1e-10)
