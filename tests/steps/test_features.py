"""The target's transform, splines, cycles and text, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit
from sklearn.preprocessing import PowerTransformer, SplineTransformer

import foldwise
from tests.support import QUICK, customers, peer, refusal, run

PRICES = customers().assign(spend=lambda rows: np.exp(rows.spend / 15)).drop(columns="left")
TRANSFORMS = {
    "log": {"func": np.log, "inverse_func": np.exp},
    "log1p": {"func": np.log1p, "inverse_func": np.expm1},
    "yeo_johnson": {"transformer": PowerTransformer(standardize=False)},
}


@pytest.mark.parametrize("method", TRANSFORMS)
def test_a_transformed_target_is_scikit_learns(method):
    job = run(PRICES, {"target": "spend", "target_transform": {"method": method}} | QUICK)
    train, test = (PRICES.loc[job.data(part).index] for part in ("train", "test"))
    expected = TransformedTargetRegressor(peer(Ridge()), **TRANSFORMS[method]).fit(train, train.spend).predict(test)
    is_inside = expected < train.spend.max()
    np.testing.assert_allclose(job.predict(test).prediction[is_inside], expected[is_inside].clip(0), rtol=1e-5)


@pytest.mark.parametrize("method", TRANSFORMS)
def test_a_far_row_is_predicted_along_a_line(method):
    job = run(PRICES, {"target": "spend", "target_transform": {"method": method}} | QUICK)
    rows = PRICES[:1].loc[[0] * 3].assign(visits=[1e3, 2e3, 3e3])
    first, second = np.diff(job.predict(rows).prediction)
    assert first == pytest.approx(second)


def test_the_users_data_keeps_the_targets_own_units():
    job = run(PRICES, {"target": "spend", "target_transform": {"method": "log"}} | QUICK)
    np.testing.assert_array_equal(job.data().spend, PRICES.spend)


@pytest.mark.parametrize("target, words", [("spend", "`log1p` takes 0"), ("left", "Classes cannot")])
def test_a_target_without_a_logarithm_is_refused(target, words):
    with refusal("/spec/target_transform", words):
        run(customers(), {"target": target, "target_transform": {"method": "log"}})


def test_splines_are_scikit_learns():
    train, new = customers()[["visits"]], pd.DataFrame({"visits": [-50, 1.5, 7, 22, 500]})
    expected = SplineTransformer(knots="quantile").fit(train).transform(new)
    made = run(train, {"polynomial": {"method": "spline"}}).transform(new)
    np.testing.assert_allclose(made.filter(like="_spline_"), expected, atol=1e-12)


def test_a_time_of_day_lies_on_a_circle():
    spec = {"encode": {"method": "cyclic", "columns": ["at"]}}
    made = run(b"at,n\n06:00,1\n12:00,2\n18:00,3\n23:59,4\n00:01,5\n", spec).data()
    angles = 2 * np.pi * np.array([6, 12, 18, 23 + 59 / 60, 1 / 60]) / 24
    np.testing.assert_allclose(made[["at_sin", "at_cos"]].T, [np.sin(angles), np.cos(angles)], atol=1e-9)


def test_cycles_let_a_line_follow_the_seasons():
    days = pd.date_range("2020-01-01", periods=900)
    rows = pd.DataFrame(
        {
            "day": days,
            "heat": np.cos(2 * np.pi * (days.day_of_year - 30) / 365.25) + np.sin(days.day_of_week * 2 * np.pi / 7),
        }
    )
    assert run(rows, {"target": "heat", "encode": {"method": "cyclic"}} | QUICK).result.cv.scores["r2"].mean > 0.99


def test_a_number_without_a_period_is_refused():
    with refusal("/spec/encode/period"):
        run(customers(), {"encode": {"method": "cyclic", "columns": ["visits"]}})


def reviews(count=300):
    rng = np.random.default_rng(0)
    words = ["order", "arrived", "shop", "very", "item", "week", "快递", "昨天", "colour", "size"]
    liked = rng.random(count) < 0.5
    verdicts = [rng.choice(["superb", "喜欢"] if is_liked else ["faulty", "失望"]) for is_liked in liked]
    return pd.DataFrame({"review": [" ".join([*rng.choice(words, 7), word]) for word in verdicts], "liked": liked})


def test_all_components_keep_the_likeness_of_scikit_learns_tfidf():
    rows = reviews(40)[["review"]]
    made = run(rows, {"features": ["review"], "columns": {"review": {"type": "text"}}}).data().to_numpy()
    vectors = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True).fit_transform(rows.review)
    likeness = made @ made.T
    np.testing.assert_allclose(likeness / likeness[0, 0], (vectors @ vectors.T).toarray(), atol=0.01)


def test_listed_text_is_learned_from_and_not_kept():
    job = run(reviews(), {"target": "liked", "features": ["review"]} | QUICK)
    saved = job.pipeline.model_dump(mode="json")
    new = pd.DataFrame({"review": ["SUPERB shop", "我很失望", None]})
    assert foldwise.load(saved).predict(new).prediction.tolist()[:2] == [True, False]
    assert "superb" not in str(saved)


def test_auto_takes_up_text_that_helps():
    rows = reviews().assign(noise=np.random.default_rng(1).normal(size=300))
    assert (
        "review" in run(rows, {"target": "liked", "search": {"auto": True}} | QUICK).result.search.best_spec["features"]
    )


def test_a_gap_in_time_is_scikit_learns():
    rows = pd.DataFrame({"day": range(60), "x": np.cos(np.arange(60)), "y": np.arange(60.0) ** 2})
    spec = {"target": "y", "model": {"method": "dummy"}, "split": {"strategy": "time", "column": "day", "gap": 4}}
    expected = [rows.y[train].mean() for train, held in TimeSeriesSplit(5, gap=4).split(rows) for _ in held]
    np.testing.assert_allclose(run(rows, spec | QUICK).held_out_predictions().predicted, expected)


def test_test_rows_within_the_gap_are_not_scored():
    rows = pd.DataFrame({"day": range(100), "x": np.cos(np.arange(100)), "y": np.arange(100.0)})
    split = {"strategy": "time", "column": "day", "gap": 10, "test_size": 0.2}
    job = run(rows, {"target": "y", "model": {"method": "dummy"}, "split": split} | QUICK)
    assert job.result.test.scores["mae"] == pytest.approx(rows.y[90:].mean() - rows.y[:80].mean())


def test_a_cycle_is_not_scaled_first():
    with refusal("/spec/scaler/columns", "own units"):
        run(
            customers(),
            {"encode": {"method": "cyclic", "columns": ["age"], "period": 9}, "scaler": {"columns": ["age"]}},
        )


def test_counts_are_never_predicted_below_zero():
    rows = PRICES.assign(spend=(PRICES.spend // 4))
    job = run(rows, {"target": "spend", "target_transform": {"method": "log1p"}} | QUICK)
    assert job.predict(rows)[["prediction", "lower"]].min().tolist() == [0, 0]
