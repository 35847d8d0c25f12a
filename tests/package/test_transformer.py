import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from scipy import sparse
from sklearn import linear_model, model_selection, preprocessing
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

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
    with refusal(f"`{step}`", "one output row for each input row"):
        Preprocessor({step: rule}).fit(X, TABLE.left)


@estimator_checks.parametrize_with_checks([Preprocessor()])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_scikit_learns_checks_of_names_and_output_containers(check):
    check("Preprocessor", Preprocessor())


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda frame: frame.to_dict("records")])
def test_other_containers_are_matched_by_name(convert):
    table = X.reset_index(drop=True)
    ours = Preprocessor().fit(convert(table)).transform(convert(table[table.columns[::-1]]))
    assert ours == approx(Preprocessor().fit_transform(table).to_numpy())


def test_a_list_of_mixed_rows_keeps_its_numbers():
    assert Preprocessor().fit_transform(X.to_numpy().tolist()) == approx(Preprocessor().fit_transform(X).to_numpy())


def test_a_sparse_matrix_is_refused_with_the_fix():
    with pytest.raises(TypeError, match="toarray"):
        Preprocessor().fit(sparse.eye(20, format="csr"))


def test_given_input_names_replace_those_of_an_array():
    spec = {"impute": {"method": "median", "indicator": True, "columns": ["x0"]}}
    fitted = Preprocessor(spec).fit(X[["age", "plan"]].replace({"basic": "x0", "plus": "x1"}).to_numpy())
    assert set(fitted.get_feature_names_out(["age", "plan"])) == {"age", "age_missing", "plan=x0", "plan=x1"}


def test_a_refit_on_an_array_forgets_the_earlier_names():
    refitted = Preprocessor().fit(X).fit(X[NUMBERS].to_numpy())
    assert not hasattr(refitted, "feature_names_in_")
    assert list(refitted.get_feature_names_out()) == ["x0", "x1", "x2"]
