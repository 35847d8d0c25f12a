import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import linear_model, model_selection, preprocessing
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from foldwise import Preprocessor
from tests.support import LABELS, NUMBERS, customers, peer, refusal, target_encoder

TABLE = customers().sample(frac=1, random_state=0)
X = TABLE[NUMBERS + LABELS]


def test_cross_val_score_equals_that_of_scikit_learns_own_steps():
    ours = model_selection.cross_val_score(make_pipeline(Preprocessor(), linear_model.Ridge()), X, TABLE.spend)
    assert ours == approx(model_selection.cross_val_score(peer(linear_model.Ridge()), X, TABLE.spend))


def test_a_grid_search_can_vary_the_spec():
    specs = [{"features": ["income"]}, {"features": NUMBERS}]
    pipeline = make_pipeline(Preprocessor(), linear_model.LogisticRegression())
    search = model_selection.GridSearchCV(pipeline, {"preprocessor__spec": specs}).fit(X, TABLE.left)
    assert search.best_params_ == {"preprocessor__spec": specs[1]}


def test_target_encoding_is_cross_fitted_as_in_scikit_learn():
    theirs = target_encoder()
    ours = Preprocessor({"encode": {"method": "target"}}).fit_transform(X[["plan"]], TABLE.spend)
    assert ours.to_numpy() == approx(theirs.fit_transform(X[["plan"]], TABLE.spend))


def test_ids_and_the_target_are_no_features():
    fitted = Preprocessor({"target": "spend"}).fit(TABLE[["age", "spend"]].assign(id=range(200)))
    assert list(fitted.transform(TABLE.assign(id=1))) == list(fitted.get_feature_names_out()) == ["age"]


def test_repeated_rows_all_come_back_under_their_index():
    twice = pd.concat([X.assign(id=range(200))] * 2)
    pd.testing.assert_index_equal(Preprocessor().fit_transform(twice).index, twice.index)


def test_an_array_gives_an_array():
    values = X[NUMBERS].dropna().to_numpy()
    assert Preprocessor().fit(values).transform(values) == approx(preprocessing.scale(values))


def test_a_pickled_transformer_gives_the_same_rows():
    fitted = Preprocessor().fit(X)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fitted)).transform(X), clone(fitted).fit_transform(X))


def test_an_unreadable_cell_is_filled_with_a_warning():
    with pytest.warns(UserWarning, match="'age'"):
        assert np.isfinite(Preprocessor().fit(X).transform(X[:1].assign(age="old"))).all(axis=None)


def test_it_must_be_fitted_first():
    with pytest.raises(NotFittedError):
        Preprocessor().transform(X)


@pytest.mark.parametrize(
    "step, rule",
    [
        ("balance", {"method": "smote"}),
        ("impute", {"method": "drop_rows"}),
        ("outliers", {"method": "isolation_forest"}),
        ("clean", {"method": "range", "max": 1, "action": "drop_rows"}),
        ("duplicates", {"action": "drop_rows"}),
    ],
)
def test_a_step_that_changes_rows_is_refused_by_name(step, rule):
    with refusal(f"`{step}`", "N rows for N"):
        Preprocessor({step: rule}).fit(X, TABLE.left)
