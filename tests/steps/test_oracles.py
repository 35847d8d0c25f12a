"""Each method against scikit-learn, scipy, pandas or imbalanced-learn."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler
from pytest import approx
from scipy import stats
from sklearn import preprocessing as pre
from sklearn.cluster import DBSCAN
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline

from service_core.steps.statistics import quantiles
from service_core.table import Column
from tests.support import LABELS, NUMBERS, customers, run, target_encoder

GAPPY, COMPLETE = customers(), customers(gaps=0)
RAW = {"scaler": {"method": "none"}, "split": {"folds": None}, "model": {"method": "dummy"}, "target": "spend"}
CENTRE = pre.StandardScaler(with_std=False)


def parts(table, spec):
    job = run(table, RAW | spec)
    train, test = job.data("train"), job.data("test")
    return table.drop(test.index), table.loc[test.index], train[job.pipeline.outputs], test[job.pipeline.outputs]


@pytest.mark.parametrize(
    "table, names, spec, peer",
    [
        (GAPPY, NUMBERS, {"impute": {"method": "mean"}}, SimpleImputer()),
        (GAPPY, NUMBERS, {"impute": {"indicator": True}}, SimpleImputer(strategy="median", add_indicator=True)),
        (GAPPY.round(), NUMBERS, {"impute": {"method": "mode"}}, SimpleImputer(strategy="most_frequent")),
        (GAPPY, NUMBERS, {"impute": {"method": "knn", "n_neighbors": 3}}, KNNImputer(n_neighbors=3)),
        (GAPPY, NUMBERS, {"impute": {"method": "iterative"}}, IterativeImputer()),
        (COMPLETE, NUMBERS, {"scaler": {"method": "zscore"}}, pre.StandardScaler()),
        (COMPLETE, NUMBERS, {"scaler": {"method": "minmax"}}, pre.MinMaxScaler()),
        (COMPLETE, NUMBERS, {"scaler": {"method": "robust"}}, pre.RobustScaler()),
        (COMPLETE, NUMBERS, {"scaler": {"method": "maxabs"}}, pre.MaxAbsScaler()),
        (
            COMPLETE.assign(age=COMPLETE.age - 45),
            NUMBERS,
            {"power": {"method": "yeo_johnson"}},
            pre.PowerTransformer(standardize=False),
        ),
        (COMPLETE, NUMBERS, {"power": {"method": "box_cox"}}, pre.PowerTransformer("box-cox", standardize=False)),
        (COMPLETE, NUMBERS, {"power": {"method": "log"}}, pre.FunctionTransformer(np.log)),
        (
            COMPLETE,
            NUMBERS,
            {"power": {"method": "exponent", "a": 2, "b": 3}},
            pre.FunctionTransformer(lambda x: 2 * x**3),
        ),
        (
            COMPLETE.round(),
            NUMBERS,
            {"power": {"method": "quantile", "n_quantiles": 50}},
            pre.QuantileTransformer(n_quantiles=50),
        ),
        (COMPLETE, NUMBERS, {"select": {"method": "pca", "n_components": 2}}, PCA(2, svd_solver="full")),
        (COMPLETE, NUMBERS, {"select": {"method": "k_best", "k": 2}}, SelectKBest(f_regression, k=2)),
        (COMPLETE, NUMBERS, {"select": {"method": "variance", "threshold": 100}}, VarianceThreshold(100)),
        (COMPLETE, LABELS, {}, pre.OneHotEncoder(sparse_output=False)),
        (COMPLETE, LABELS, {"encode": {"max_levels": 3}}, pre.OneHotEncoder(sparse_output=False, max_categories=3)),
        (COMPLETE, LABELS, {"encode": {"method": "ordinal"}}, pre.OrdinalEncoder()),
        (
            COMPLETE,
            LABELS,
            {"encode": {"method": "target"}},
            target_encoder(target_type="continuous"),
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_equals_scikit_learn(table, names, spec, peer):
    train, test, ours_train, ours_test = parts(table, spec | {"features": names})
    assert ours_train.to_numpy() == approx(
        np.asarray(peer.fit_transform(train[names], train.spend)), rel=1e-6, abs=1e-9
    )
    assert ours_test.to_numpy() == approx(np.asarray(peer.transform(test[names])), rel=1e-6, abs=1e-9)


def test_target_encoding_of_three_classes():
    spec = {"target": "city", "features": ["plan"], "encode": {"method": "target"}}
    train, _, ours, _ = parts(COMPLETE, spec)
    peer = target_encoder(StratifiedKFold)
    assert ours.to_numpy() == approx(peer.fit_transform(train[["plan"]], train.city))


def test_polynomial_terms_are_those_of_the_centred_columns():
    train, test, _, ours = parts(COMPLETE, {"features": NUMBERS, "polynomial": {"degree": 3}})
    expected = make_pipeline(CENTRE, pre.PolynomialFeatures(3)).fit(train[NUMBERS]).transform(test[NUMBERS])
    assert ours.to_numpy()[:, 3:] == approx(expected[:, 4:])


def test_group_fill_frequency_and_calendar_equal_pandas():
    table = GAPPY.assign(day=pd.date_range("1969-12-01", periods=200, freq="101h"))
    spec = {"features": ["age", "plan", "day"], "impute": {"by": "plan"}, "encode": {"method": "frequency"}}
    train, test, _, ours = parts(table, spec)
    assert list(ours.age) == approx(list(test.age.fillna(test.plan.map(train.groupby("plan").age.median()))))
    assert list(ours.plan) == approx(list(test.plan.map(train.plan.value_counts(normalize=True))))
    for part in ("year", "month", "day", "weekday", "hour"):
        assert list(ours[f"day_{part}"]) == list(getattr(test.day.dt, part))


def test_correlation_drops_the_later_of_two_alike():
    table = COMPLETE.assign(months=12 * COMPLETE.age + COMPLETE.visits)
    assert list(parts(table, {"features": [*NUMBERS, "months"], "select": {"method": "correlation"}})[2]) == NUMBERS


@pytest.mark.parametrize("method", ["zscore", "iqr", "mad"])
def test_fences(method):
    train, test, _, ours = parts(COMPLETE, {"features": ["income"], "outliers": {"method": method}})
    x = train.income
    upper = {
        "zscore": x.mean() + 3 * x.std(ddof=0),
        "iqr": x.quantile(0.75) + 1.5 * stats.iqr(x),
        "mad": x.median() + 3.5 * stats.median_abs_deviation(x, scale="normal"),
    }[method]
    assert (COMPLETE.income > upper).any()
    assert list(ours.income) == approx(list(test.income.clip(upper=upper)))


@pytest.mark.parametrize(
    "rule, peer",
    [
        ({"method": "isolation_forest"}, IsolationForest(random_state=0)),
        ({"method": "dbscan", "eps": 0.7}, DBSCAN(eps=0.7)),
    ],
)
def test_whole_row_methods_equal_scikit_learn(rule, peer):
    train, _, ours, _ = parts(COMPLETE, {"features": NUMBERS, "outliers": rule})
    kept = train.index[peer.fit_predict(pre.scale(train[NUMBERS])) >= 0]
    assert list(ours.index) == list(kept) != list(train.index)


@pytest.mark.parametrize("method, column", [("kmeans", "age"), ("dbscan", "age"), ("random_forest", "spend")])
def test_whole_row_methods_find_a_planted_row_and_few_others(method, column):
    table = COMPLETE.copy()
    table.loc[7, column] = 400
    spec = {"features": ["age", "visits"], "outliers": {"method": method}, "split": {"test_size": 0, "folds": None}}
    kept = run(table, RAW | spec).data().index
    assert 7 not in kept and len(kept) >= 190


@pytest.mark.parametrize(
    "method, peer", [("smote", SMOTE), ("oversample", RandomOverSampler), ("undersample", RandomUnderSampler)]
)
def test_balancing_equals_imbalanced_learn(method, peer):
    train, _, ours, _ = parts(COMPLETE, {"target": "left", "features": NUMBERS, "balance": {"method": method}})
    expected, _ = peer(random_state=0).fit_resample(train[NUMBERS], train.left)
    assert ours.sort_values("age").to_numpy() == approx(expected.sort_values("age").to_numpy())


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 7, 30_000]), st.sampled_from([0, 1, 8]), st.floats(0, 0.9))
def test_quantiles_equal_numpy(seed, n, digits, gaps):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(n) < gaps, np.nan, rng.standard_cauchy(n).round(digits))
    values[0] = 1
    # Every 31st value is what the sample sees, so this makes the bracket miss.
    values[::31] += 1e3 * (seed % 2)
    assert quantiles(values, [0.25, 0.5, 0.75]) == approx(list(np.nanquantile(values, [0.25, 0.5, 0.75])), rel=1e-12)


@pytest.mark.parametrize("n_rows", [50, 20_000])
@pytest.mark.parametrize("n_levels", [1, 16, 17])
def test_level_counts_equal_pandas(n_rows, n_levels):
    labels = tuple(map(str, range(n_levels)))
    codes = np.random.default_rng(0).integers(-1, n_levels, n_rows, dtype=np.int32)
    expected = pd.Categorical.from_codes(codes, labels).value_counts()
    assert Column("category", codes, labels).level_counts().tolist() == expected.tolist()


@pytest.mark.parametrize("n_rows", [1, 300, 10_000])
def test_columns_are_scaled_and_filled_alike_however_many_share_a_stack(n_rows):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((n_rows + 100, 40)) < 0.05, np.nan, rng.normal(size=(n_rows + 100, 40)) * range(1, 41))
    table = pd.DataFrame(values).add_prefix("x")
    oracle = make_pipeline(SimpleImputer(strategy="median"), pre.StandardScaler()).fit(table[:100])
    np.testing.assert_allclose(run(table[:100], {}).transform(table[100:]), oracle.transform(table[100:]), atol=1e-10)
