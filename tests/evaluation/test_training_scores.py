"""`train_mean` scores the fold's own rows as any other rows are scored, whatever the model was fitted on."""

import numpy as np
import pytest
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from pytest import approx
from sklearn import linear_model, model_selection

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
