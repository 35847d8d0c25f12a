from functools import cache

import numpy as np
import pytest
from pytest import approx
from sklearn import model_selection, neighbors

from tests.support import LABELS, NUMBERS, QUICK, curve, customers, peer, run

TABLE = customers()
KFOLD = {"features": NUMBERS + LABELS, "split": {"strategy": "kfold"}} | QUICK
NEIGHBOURS = [1, 5, 21, 120]


SCORERS = {
    "spend": {"mse": "neg_mean_squared_error", "mae": "neg_mean_absolute_error", "r2": "r2"},
    "left": {name: name for name in ("accuracy", "balanced_accuracy", "roc_auc")} | {"log_loss": "neg_log_loss"},
}


@cache
def peer_searches(target):
    """scikit-learn's `cv_results_` for all metrics at once: on all rows, then on each outer fold's training rows."""
    model = neighbors.KNeighborsRegressor() if target == "spend" else neighbors.KNeighborsClassifier()
    splitter = model_selection.KFold if target == "spend" else model_selection.StratifiedKFold
    grid = {f"{type(model).__name__.lower()}__n_neighbors": NEIGHBOURS}
    folds = splitter(5, shuffle=True, random_state=0)
    search = model_selection.GridSearchCV(peer(model), grid, cv=folds, scoring=SCORERS[target], refit=False)
    tables = [TABLE, *(TABLE.iloc[train] for train, _ in folds.split(TABLE, TABLE[target]))]
    return [search.fit(rows, rows[target]).cv_results_ for rows in tables]


@pytest.fixture(scope="module", params=[(target, metric) for target in SCORERS for metric in SCORERS[target]], ids=str)
def searches(request):
    """Our result, and scikit-learn's: each candidate's score, the winner's position, and the nested fold scores."""
    target, metric = request.param
    search = {"grid": {"model.n_neighbors": NEIGHBOURS}, "metric": metric}
    ours = run(TABLE, KFOLD | {"target": target, "model": {"method": "knn"}, "search": search}).result
    results = peer_searches(target)
    sign = -1 if SCORERS[target][metric].startswith("neg_") else 1
    winner, *fold_winners = (each[f"rank_test_{metric}"].argmin() for each in results)
    nested = [sign * results[0][f"split{fold}_test_{metric}"][best] for fold, best in enumerate(fold_winners)]
    return ours, list(sign * results[0][f"mean_test_{metric}"]), winner, nested


def test_candidates_score_as_in_scikit_learn(searches):
    ours, scores, _, _ = searches
    assert [each.score for each in ours.search.candidates] == approx(scores)


def test_the_winner_is_scikit_learns(searches):
    ours, _, winner, _ = searches
    assert ours.search.best == {"model.n_neighbors": NEIGHBOURS[winner]}


def test_the_jobs_own_scores_are_nested(searches):
    ours, _, _, nested = searches
    assert ours.cv.nested and ours.cv.scores[ours.search.metric].folds == approx(nested)


def test_a_difference_interval_is_centred_on_the_difference_from_the_winner(searches):
    ours, scores, winner, _ = searches
    assert np.mean(ours.search.candidates[0].difference_interval) == approx(scores[0] - scores[winner])


def test_a_tie_goes_to_the_earlier_candidate():
    spec = {
        "target": "spend",
        "model": {"method": "dummy"},
        "search": {"grid": {"scaler.method": ["robust", "minmax"]}},
    }
    assert run(TABLE, KFOLD | spec).result.search.best == {"scaler.method": "robust"}


@pytest.fixture(scope="module")
def mixed_search():
    models = [
        {"method": "knn", "n_neighbors": 999},
        {"method": "gradient_descent", "learning_rate": 99},
        {"method": "ridge"},
    ]
    grid = {"model": models, "features": [["income"], NUMBERS], "scaler.method": ["robust"], "outliers.method": ["iqr"]}
    return run(TABLE, KFOLD | {"target": "spend", "search": {"grid": grid}})


def test_a_failed_candidate_does_not_stop_the_others(mixed_search):
    errors = [each.error and each.error.code for each in mixed_search.result.search.candidates]
    assert errors == ["too_few_rows", "too_few_rows", "diverged", "diverged", None, None]


def test_the_winners_features_are_saved(mixed_search):
    assert mixed_search.pipeline.outputs == NUMBERS


def test_the_winners_steps_are_saved(mixed_search):
    assert [step.method for step in mixed_search.pipeline.steps] == ["iqr", "median", "robust"]


def test_a_candidate_that_cannot_be_fitted_on_the_inner_folds_never_wins_one():
    # 150 neighbours can be found among an outer fold's 160 rows, but not among an inner fold's 128.
    noise = TABLE.assign(spend=np.random.default_rng(9).normal(size=200))
    spec = {"target": "spend", "model": {"method": "knn"}, "search": {"grid": {"model.n_neighbors": [150, 1]}}}
    search = run(noise, KFOLD | spec).result.search
    assert (search.best, search.fold_winners) == ({"model.n_neighbors": 150}, [{"model.n_neighbors": 1}] * 5)


def test_the_resolved_spec_is_the_winners():
    spec = (
        {"target": "y", "split": {"strategy": "kfold"}}
        | QUICK
        | {"search": {"grid": {"model": [{"method": "ridge"}, {"method": "knn"}]}}}
    )
    assert run(curve(np.cos, 0.1), spec).spec.model.method == "knn"
