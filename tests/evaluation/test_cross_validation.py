import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn import ensemble, linear_model, metrics, neighbors, svm, tree
from sklearn import model_selection as ms
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from service_core.evaluation import shortcut
from tests.support import LABELS, NUMBERS, QUICK, codes, customers, run

TABLE = customers().assign(tier=lambda rows: pd.qcut(rows.spend, 3, labels=["low", "mid", "top"]).astype(str))
KFOLD = {"features": NUMBERS + LABELS, "split": {"strategy": "kfold"}} | QUICK
FOLDS, STRATIFIED = (kind(5, shuffle=True, random_state=0) for kind in (ms.KFold, ms.StratifiedKFold))
EXACT = {"tol": 1e-10, "max_iter": 1000}


def peer(model):
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), NUMBERS),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(sparse_output=False)), LABELS),
    )
    return make_pipeline(prepare, model)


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
        ("spend", {"method": "boosting", "max_iter": 9}, ensemble.HistGradientBoostingRegressor(max_iter=9)),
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
            metrics.log_loss(held.actual, chances),
            metrics.brier_score_loss(held.actual, chances),
        ]
        assert job.result.cv.confusion_matrix.counts == metrics.confusion_matrix(*pair).tolist()
    assert list(held.actual) == list(TABLE[target])
    assert [scores.pooled for scores in job.result.cv.scores.values()] == approx(expected)


def test_parts_and_repeated_folds_are_scikit_learns():
    job = run(TABLE, {"target": "left", "split": {"repeats": 2, "folds": 3}, "seed": 5} | QUICK)
    train, test = (
        part.sort_index() for part in ms.train_test_split(TABLE, test_size=0.2, random_state=5, stratify=TABLE.left)
    )
    splits = ms.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=5).split(train, train.left)
    held = job.held_out_predictions()
    assert [list(rows.index) for _, rows in held.groupby("fold")] == [list(train.index[rows]) for _, rows in splits]
    assert list(held.index[held.part == "test"]) == list(test.index)


def test_the_interval_and_the_baseline():
    mse = run(TABLE, KFOLD | {"target": "spend"}).result.cv.scores["mse"]
    error = np.sqrt((1 / 5 + 1 / 4) * np.var(mse.folds, ddof=1))
    assert mse.interval == approx(list(stats.t.interval(0.95, 4, mse.mean, error)))
    assert mse.baseline == approx(
        -ms.cross_val_score(DummyRegressor(), TABLE, TABLE.spend, cv=FOLDS, scoring="neg_mean_squared_error").mean()
    )


def test_groups_copies_and_times_never_straddle():
    table = TABLE.assign(shop=np.arange(200) % 23, day=pd.to_datetime(np.arange(200) * 7 % 50, unit="D"))
    held = run(
        table, {"target": "left", "split": {"strategy": "group", "column": "shop", "test_size": 0.2}}
    ).held_out_predictions()
    assert held.fold.fillna(-1).groupby(table.shop).nunique().max() == 1
    held = run(
        table, {"target": "spend", "split": {"strategy": "time", "column": "day", "test_size": 0.2}}
    ).held_out_predictions()
    days = table.day.groupby(held.fold.fillna(99))
    assert (days.min().to_numpy()[1:] > days.max().to_numpy()[:-1]).all()
    held = run(
        pd.concat([TABLE] * 2), {"target": "spend", "duplicates": {"action": "group"}} | QUICK
    ).held_out_predictions()
    assert held.fold.fillna(-1).groupby(held.index % 200).nunique().max() == 1


@pytest.mark.parametrize(
    "spec, is_exact",
    [
        ({"model": {"method": "linear"}, "polynomial": {"degree": 2}}, True),
        ({"model": {"method": "ridge", "alpha": 9}, "scaler": {"method": "none"}}, True),
        ({"model": {"method": "ridge"}}, False),
        ({"model": {"method": "linear"}, "outliers": {"method": "iqr"}}, False),
    ],
    ids=str,
)
def test_the_leave_one_out_shortcut_equals_refitting(spec, is_exact, monkeypatch):
    # `spike` gives one row a leverage of 1.
    table = customers(60, gaps=0).drop(columns="left").assign(spike=[1.0] + [0] * 59)
    spec = spec | {"target": "spend", "split": {"strategy": "loo"}} | QUICK
    verdicts, decide = [], shortcut.is_exact
    monkeypatch.setattr(shortcut, "is_exact", lambda *arguments: verdicts.append(decide(*arguments)) or verdicts[-1])
    quick = run(table, spec).result
    monkeypatch.setattr(shortcut, "is_exact", lambda *_: False)
    assert verdicts == [is_exact]
    assert quick.cv.scores["mse"].folds == approx(run(table, spec).result.cv.scores["mse"].folds, rel=1e-6)
    assert (quick.cv.scores["r2"].mean, "undefined_score" in codes(quick.warnings)) == (None, True)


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


def test_a_search_and_its_nested_scores_equal_scikit_learn():
    grid = [1, 5, 20, 60]
    result = run(
        TABLE, KFOLD | {"target": "spend", "model": {"method": "knn"}, "search": {"grid": {"model.n_neighbors": grid}}}
    ).result
    search = ms.GridSearchCV(
        peer(neighbors.KNeighborsRegressor()),
        {"kneighborsregressor__n_neighbors": grid},
        cv=FOLDS,
        scoring="neg_mean_squared_error",
    )
    assert result.cv.scores["mse"].folds == approx(list(-ms.cross_val_score(search, TABLE, TABLE.spend, cv=FOLDS)))
    search.fit(TABLE, TABLE.spend)
    assert [candidate.score for candidate in result.search.candidates] == approx(
        list(-search.cv_results_["mean_test_score"])
    )
    assert result.search.best == {"model.n_neighbors": grid[search.best_index_]}
    scores = [candidate.score for candidate in result.search.candidates]
    assert np.mean(result.search.candidates[0].difference_interval) == approx(scores[0] - min(scores))


def test_a_search_covers_preprocessing_and_survives_failures():
    models = [
        {"method": "knn", "n_neighbors": 999},
        {"method": "gradient_descent", "learning_rate": 99},
        {"method": "ridge"},
    ]
    grid = {"model": models, "features": [["income"], NUMBERS], "scaler.method": ["robust"], "outliers.method": ["iqr"]}
    job = run(TABLE, KFOLD | {"target": "spend", "search": {"grid": grid}})
    assert [c.error and c.error.code for c in job.result.search.candidates] == ["too_few_rows"] * 2 + [
        "diverged"
    ] * 2 + [None] * 2
    assert (job.pipeline.outputs, [step.method for step in job.pipeline.steps]) == (
        NUMBERS,
        ["iqr", "median", "robust"],
    )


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
    assert progress == sorted(progress) and progress[-2][0] == progress[-1][1]
