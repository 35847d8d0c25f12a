import numpy as np
import pytest
from pytest import approx
from sklearn import model_selection, neighbors

from tests.support import LABELS, NUMBERS, QUICK, curve, customers, peer, run

TABLE = customers()
KFOLD = {"features": NUMBERS + LABELS, "split": {"strategy": "kfold"}} | QUICK
NEIGHBOURS = [1, 5, 21, 120]


@pytest.fixture(
    scope="module",
    params=[
        ("spend", "mse", "neg_mean_squared_error"),
        ("spend", "mae", "neg_mean_absolute_error"),
        ("spend", "r2", "r2"),
        ("left", "accuracy", "accuracy"),
        ("left", "balanced_accuracy", "balanced_accuracy"),
        ("left", "roc_auc", "roc_auc"),
        ("left", "log_loss", "neg_log_loss"),
    ],
    ids=lambda case: case[1],
)
def searches(request):
    """Our result, the metric, scikit-learn's fitted search, and the sign that turns its scores into ours."""
    target, metric, scoring = request.param
    search = {"grid": {"model.n_neighbors": NEIGHBOURS}, "metric": metric}
    ours = run(TABLE, KFOLD | {"target": target, "model": {"method": "knn"}, "search": search}).result
    model = neighbors.KNeighborsRegressor() if target == "spend" else neighbors.KNeighborsClassifier()
    splitter = model_selection.KFold if target == "spend" else model_selection.StratifiedKFold
    grid = {f"{type(model).__name__.lower()}__n_neighbors": NEIGHBOURS}
    folds = splitter(5, shuffle=True, random_state=0)
    theirs = model_selection.GridSearchCV(peer(model), grid, cv=folds, scoring=scoring).fit(TABLE, TABLE[target])
    return ours, target, theirs, -1 if scoring.startswith("neg_") else 1


def test_candidates_score_as_in_scikit_learn(searches):
    ours, _, theirs, sign = searches
    assert [each.score for each in ours.search.candidates] == approx(list(sign * theirs.cv_results_["mean_test_score"]))


def test_the_winner_is_scikit_learns(searches):
    ours, _, theirs, _ = searches
    assert ours.search.best == {"model.n_neighbors": NEIGHBOURS[theirs.best_index_]}


def test_the_jobs_own_scores_are_nested(searches):
    ours, target, theirs, sign = searches
    nested = model_selection.cross_val_score(theirs, TABLE, TABLE[target], cv=theirs.cv)
    assert ours.cv.scores[ours.search.metric].folds == approx(list(sign * nested))


def test_a_difference_interval_is_centred_on_the_gap_to_the_winner(searches):
    ours, _, theirs, _ = searches
    first, winner = ours.search.candidates[0], ours.search.candidates[theirs.best_index_]
    assert np.mean(first.difference_interval) == approx(first.score - winner.score)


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
