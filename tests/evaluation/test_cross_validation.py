import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from pytest import approx
from scipy import stats
from sklearn import ensemble, linear_model, metrics, neighbors, svm, tree
from sklearn import model_selection as ms
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.preprocessing import PolynomialFeatures

from tests.support import LABELS, NUMBERS, QUICK, customers, peer, run

TABLE = customers().assign(tier=lambda rows: pd.qcut(rows.spend, 3, labels=["low", "mid", "top"]).astype(str))
KFOLD = {"features": NUMBERS + LABELS, "split": {"strategy": "kfold"}} | QUICK
FOLDS, STRATIFIED = (kind(5, shuffle=True, random_state=0) for kind in (ms.KFold, ms.StratifiedKFold))
LIGHTGBM = {"min_data_in_bin": 1, "n_jobs": 1, "verbosity": -1}
EXACT = {"tol": 1e-10, "max_iter": 1000}


@pytest.mark.parametrize(
    "target, model, estimator",
    [
        ("spend", {"method": "linear"}, linear_model.LinearRegression()),
        ("spend", {"method": "linear", "fit_intercept": False}, linear_model.LinearRegression(fit_intercept=False)),
        ("spend", {"method": "ridge", "alpha": 30}, linear_model.Ridge(30)),
        ("spend", {"method": "ridge", "fit_intercept": False}, linear_model.Ridge(fit_intercept=False)),
        ("spend", {"method": "lasso"}, linear_model.Lasso()),
        ("spend", {"method": "knn"}, neighbors.KNeighborsRegressor()),
        ("spend", {"method": "tree", "max_depth": 4}, tree.DecisionTreeRegressor(max_depth=4, random_state=0)),
        ("spend", {"method": "forest", "n_estimators": 5}, ensemble.RandomForestRegressor(5, random_state=0)),
        ("spend", {"method": "boosting", "max_iter": 9}, LGBMRegressor(n_estimators=9, **LIGHTGBM)),
        ("left", {"method": "boosting", "max_iter": 9}, LGBMClassifier(n_estimators=9, reg_lambda=1, **LIGHTGBM)),
        ("tier", {"method": "boosting", "max_iter": 9}, LGBMClassifier(n_estimators=9, reg_lambda=1, **LIGHTGBM)),
        (
            "tier",
            {"method": "forest", "n_estimators": 5, "max_features": None},
            ensemble.RandomForestClassifier(5, max_features=None, random_state=0),
        ),
        ("spend", {"method": "svm"}, svm.SVR()),
        ("spend", {"method": "dummy"}, DummyRegressor()),
        ("left", {"method": "logistic", "C": 0.3}, linear_model.LogisticRegression(C=0.3, **EXACT)),
        (
            "left",
            {"method": "logistic", "fit_intercept": False},
            linear_model.LogisticRegression(fit_intercept=False, **EXACT),
        ),
        ("left", {"method": "svm"}, CalibratedClassifierCV(svm.SVC(), ensemble=False)),
        ("tier", {"method": "logistic", "tol": 1e-10}, linear_model.LogisticRegression(**EXACT)),
        ("tier", {"method": "forest", "n_estimators": 5}, ensemble.RandomForestClassifier(5, random_state=0)),
        ("tier", {"method": "dummy"}, DummyClassifier()),
    ],
    ids=str,
)
def test_fold_and_training_scores_equal_scikit_learn(target, model, estimator):
    metric, scoring, folds = (
        ("mse", "neg_mean_squared_error", FOLDS) if target == "spend" else ("log_loss", "neg_log_loss", STRATIFIED)
    )
    ours = run(TABLE, KFOLD | {"target": target, "model": model}).result.cv.scores[metric]
    theirs = ms.cross_validate(
        peer(estimator), TABLE, TABLE[target], cv=folds, scoring=scoring, return_train_score=True
    )
    assert ours.folds == approx(list(-theirs["test_score"]), rel=1e-4)
    assert ours.train_mean == approx(-theirs["train_score"].mean(), rel=1e-4)


def test_class_weights_equal_scikit_learn():
    ours = run(TABLE, KFOLD | {"target": "left", "balance": {"method": "class_weight"}}).result.cv.scores["brier"]
    model = peer(linear_model.LogisticRegression(class_weight="balanced", **EXACT))
    theirs = ms.cross_val_score(model, TABLE, TABLE.left == "yes", cv=STRATIFIED, scoring="neg_brier_score")
    assert ours.folds == approx(list(-theirs), rel=1e-4)


@pytest.mark.parametrize("target", ["spend", "left", "tier"])
def test_every_metric_equals_scikit_learn(target):
    job = run(TABLE, KFOLD | {"target": target, "model": {"method": "knn"}})
    held = job.held_out_predictions()
    pair, chances = (held.actual, held.predicted), held.filter(like="probability=").to_numpy()
    if target == "spend":
        scorers = (
            metrics.mean_squared_error,
            metrics.root_mean_squared_error,
            metrics.mean_absolute_error,
            metrics.r2_score,
        )
        expected = [scorer(*pair) for scorer in scorers]
    else:
        average = {"pos_label": "yes", "average": "binary"} if target == "left" else {"average": "macro"}
        expected = [
            metrics.accuracy_score(*pair),
            metrics.balanced_accuracy_score(*pair),
            *metrics.precision_recall_fscore_support(*pair, **average)[:3],
            metrics.roc_auc_score(held.actual, chances[:, 1] if target == "left" else chances, multi_class="ovr"),
            metrics.average_precision_score(held.actual == "yes", chances[:, 1])
            if target == "left"
            else metrics.average_precision_score(held.actual, chances),
            metrics.log_loss(held.actual, chances),
            metrics.brier_score_loss(held.actual, chances),
        ]
        if target == "left":
            is_flagged = held.predicted == "yes"
            expected += [is_flagged.mean(), is_flagged[held.actual == "no"].mean()]
        assert job.result.cv.confusion_matrix.counts == metrics.confusion_matrix(*pair).tolist()
    assert list(held.actual) == list(TABLE[target])
    assert [scores.pooled for scores in job.result.cv.scores.values()] == approx(expected)


def test_the_interval_and_the_baseline():
    mse = run(TABLE, KFOLD | {"target": "spend"}).result.cv.scores["mse"]
    error = np.sqrt((1 / 5 + 1 / 4) * np.var(mse.folds, ddof=1))
    assert mse.interval == approx(list(stats.t.interval(0.95, 4, mse.mean, error)))
    assert mse.baseline == approx(
        -ms.cross_val_score(DummyRegressor(), TABLE, TABLE.spend, cv=FOLDS, scoring="neg_mean_squared_error").mean()
    )


def test_least_squares_keeps_the_small_directions_of_a_raw_polynomial():
    rng = np.random.default_rng(0)
    x = rng.uniform(50, 230, 5000)
    table = pd.DataFrame(PolynomialFeatures(5, include_bias=False).fit_transform(x[:, None])).add_prefix("x")
    y = np.sin(x / 30) + rng.normal(0, 0.1, len(x))
    spec = {"target": "y", "model": {"method": "linear"}, "scaler": {"method": "none"}, "split": {"folds": None}}
    held = run(table.assign(y=y), spec).held_out_predictions()
    train = np.delete(np.arange(len(x)), held.index)
    assert list(held.predicted) == approx(
        list(np.polynomial.Polynomial.fit(x[train], y[train], 5)(x[held.index])), abs=1e-7
    )


@pytest.mark.parametrize(
    "step",
    [
        {"select": {"method": "k_best", "k": 30}},
        {"balance": {"method": "smote"}},
        {"balance": {"method": "oversample"}},
        {"encode": {"method": "target"}, "features": ["shop"]},
    ],
    ids=str,
)
def test_pure_noise_scores_at_chance(step):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(200, 1000 if "select" in step else 5))).add_prefix("x")
    noise = noise.assign(shop=[f"s{n}" for n in rng.integers(90, size=200)], y=rng.random(200) < 0.3)
    spec = {"target": "y", "model": {"method": "knn", "n_neighbors": 1}, "split": {"strategy": "kfold"}}
    assert run(noise, spec | step | QUICK).result.cv.scores["roc_auc"].mean == approx(0.5, abs=0.1)


def test_results_do_not_depend_on_the_number_of_processes():
    spec = {
        "target": "left",
        "model": {"method": "forest", "n_estimators": 3},
        "learning_curve": {},
        "bias_variance": {"rounds": 8},
    }
    progress = []
    assert (
        run(TABLE, spec, on_progress=lambda *both: progress.append(both)).result == run(TABLE, spec, processes=3).result
    )
    assert progress == sorted(progress) and progress[-2][0] <= progress[-1][0] == progress[-1][1]


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_depth": 2, "learning_rate": 0.3}, {"l2_regularization": 300}, {"min_samples_leaf": 200}],
    ids=str,
)
def test_boostings_parameters_mean_what_scikit_learns_do(settings):
    table = customers(1500)
    spec = KFOLD | {"target": "spend", "model": {"method": "boosting", "max_iter": 30} | settings}
    model = peer(ensemble.HistGradientBoostingRegressor(max_iter=30, **settings))
    theirs = ms.cross_val_score(model, table, table.spend, cv=FOLDS, scoring="neg_mean_squared_error")
    assert run(table, spec).result.cv.scores["mse"].mean == approx(-theirs.mean(), rel=0.02)


def test_boosting_loses_no_digits_to_a_large_target():
    spec = KFOLD | {"target": "spend", "model": {"method": "boosting", "max_iter": 9}}
    near, far = (
        run(TABLE.assign(spend=TABLE.spend + offset), spec).result.cv.scores["mse"].mean for offset in (0, 1e9)
    )
    assert far == approx(near, rel=1e-4)
