"""Importance, calibration, thresholds, scores by column and comparisons."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from tests.support import LABELS, NUMBERS, QUICK, customers, peer, refusal, run

FOLDS = {"split": {"strategy": "kfold"}}


def test_importance_is_scikit_learns_within_sampling_error():
    rows, new = (customers(2000, seed).drop(columns="left") for seed in (0, 1))
    model = peer(Ridge()).fit(rows, rows.spend)
    names = NUMBERS + LABELS
    found = permutation_importance(
        model.fit(rows[names], rows.spend), new[names], new.spend, scoring="neg_mean_squared_error", random_state=0
    )
    increases = {each.column: each.increase for each in run(rows, {"target": "spend"} | FOLDS).result.importance}
    assert increases == pytest.approx(dict(zip(names, found.importances_mean, strict=True)), rel=0.2, abs=0.5)


@pytest.mark.parametrize(
    "keys",
    [
        {"select": {"method": "pca"}},
        {"split": {"strategy": "loo"}},
        {"search": {"grid": {"model.alpha": [1, 9]}}},
        {"model": {"method": "blend", "members": [{"model": {"method": "ridge"}}, {"model": {"method": "knn"}}]}},
    ],
)
def test_importance_ranks_the_files_own_columns(keys):
    found = run(
        customers().drop(columns="left"), {"target": "spend", "bias_variance": {"rounds": 2}} | keys
    ).result.importance
    assert {each.column for each in found[:3]} == {"age", "visits", "city"}


def test_a_memorised_column_has_no_importance():
    rows = customers(400).drop(columns="left")
    spec = {"target": "spend", "model": {"method": "tree"}, "bias_variance": {"rounds": 2}}
    (income,) = [each for each in run(rows, spec).result.importance if each.column == "income"]
    assert income.interval[0] < 0 < income.interval[1]


@pytest.fixture(scope="module")
def job():
    spec = {"target": "left", "features": NUMBERS + LABELS, "score_by": ["city", "spend"]}
    return run(customers(600), spec | FOLDS | QUICK)


@pytest.fixture(scope="module")
def held(job):
    rows = job.held_out_predictions()
    return rows.assign(is_yes=rows.actual == "yes", chance=rows["probability=yes"], city=customers(600).city)


def test_average_precision_is_scikit_learns(job, held):
    assert job.result.cv.scores["average_precision"].pooled == pytest.approx(
        metrics.average_precision_score(held.is_yes, held.chance)
    )


def test_calibration_is_scikit_learns(job, held):
    expected = calibration_curve(held.is_yes, held.chance, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(
        [[each.actual, each.predicted] for each in job.result.cv.calibration], np.transpose(expected)
    )


def test_thresholds_are_scikit_learns(job, held):
    for row in job.result.cv.thresholds[:-1]:
        expected = metrics.precision_recall_fscore_support(held.is_yes, held.chance >= row.threshold, average="binary")
        assert (row.precision, row.recall, row.f1) == pytest.approx(expected[:3])


def test_scores_by_a_category_include_its_gaps(job, held):
    expected = {
        city: metrics.roc_auc_score(rows.is_yes, rows.chance) for city, rows in held.groupby(held.city.fillna(""))
    }
    assert {group.value or "": group.scores["roc_auc"] for group in job.result.cv.by["city"]} == pytest.approx(expected)


def test_a_column_of_many_numbers_is_scored_in_tenths(job):
    assert [group.rows for group in job.result.cv.by["spend"]] == [60] * 10


def test_a_comparison_is_the_corrected_paired_t_interval():
    ridge, knn = (run(customers(), {"target": "spend", "model": {"method": m}} | QUICK) for m in ("ridge", "knn"))
    differences = np.subtract(ridge.result.cv.scores["mae"].folds, knn.result.cv.scores["mae"].folds)
    expected = stats.t.interval(0.95, 4, differences.mean(), np.sqrt((1 / 5 + 1 / 4) * differences.var(ddof=1)))
    assert ridge.compare(knn).scores["mae"].interval == pytest.approx(expected)


@pytest.mark.parametrize("keys", [{"seed": 1}, {"target": "visits"}, {"split": {"folds": None}}])
def test_jobs_on_other_folds_are_not_compared(keys):
    one, other = (run(customers(), {"target": "spend"} | QUICK | each) for each in ({}, keys))
    with refusal("not_comparable"):
        one.compare(other)


def test_one_wild_row_does_not_hide_a_feature():
    rows = customers(1000, gaps=0).drop(columns="left").assign(spend=lambda each: np.exp(each.spend / 60))
    rows.loc[0, ["age", "visits"]] = [200, 130]
    found = run(rows, {"target": "spend", "target_transform": {"method": "log"}} | FOLDS).result.importance
    increases = {each.column: each.increase for each in found}
    assert increases["age"] > 2.5 * increases["city"]


def test_a_feature_that_is_constant_in_each_group_can_matter():
    rows = customers(gaps=0).drop(columns="left").assign(site=np.arange(200) % 10)
    rows = rows.assign(height=rows.site**1.5, spend=rows.spend + 9 * rows.site**1.5)
    spec = {
        "target": "spend",
        "split": {"strategy": "group", "column": "site", "folds": 10},
        "bias_variance": {"rounds": 2},
    }
    assert run(rows, spec).result.importance[0].column == "height"


def test_the_interval_of_importance_has_nadeau_and_bengios_correction():
    # Two validation rows can only be permuted by swapping them, so each fold's increase is known exactly.
    rows = customers(10, gaps=0)[["age", "visits", "spend"]]
    increases = []
    for train, validation in KFold(5, shuffle=True, random_state=0).split(rows):
        line = np.polynomial.Polynomial.fit(rows.age[train], rows.spend[train], 1)
        age, spend = rows.age[validation].to_numpy(), rows.spend[validation].to_numpy()
        increases.append(np.mean((line(age[::-1]) - spend) ** 2 - (line(age) - spend) ** 2))
    expected = stats.t.interval(0.95, 4, np.mean(increases), np.sqrt((1 / 5 + 2 / 8) * np.var(increases, ddof=1)))
    spec = {"target": "spend", "features": ["age"], "model": {"method": "linear"}, "prediction_range": None}
    assert run(rows, spec | FOLDS).result.importance[0].interval == pytest.approx(expected)


def test_correlated_features_are_permuted_together():
    rng = np.random.default_rng(0)
    base, small, signal, noise = rng.normal(size=(4, 400))
    # The model needs large weights of opposite sign to get at the small difference between `gross` and `net`.
    rows = pd.DataFrame({"gross": base + small / 20, "signal": signal, "net": base, "y": small + 2 * signal + noise})
    first, second = run(rows, {"target": "y", "model": {"method": "linear"}} | FOLDS).result.importance
    assert (first.column, first.permuted_with, second.column, second.permuted_with) == (
        "signal",
        None,
        "gross",
        ["net"],
    )
    assert second.increase == pytest.approx(2, rel=0.3)  # twice the variance that the pair explains
