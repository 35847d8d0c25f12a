"""Costs, tuned thresholds, neglected classes and error rates by group."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise
from service_core.evaluation.thresholds import tuned_threshold
from tests.support import QUICK, codes, refusal, run

KFOLD = {"target": "y", "split": {"strategy": "kfold"}} | QUICK
COSTS = {"costs": {"false_positive": 1, "false_negative": 5}}
WEIGHTED = {"balance": {"method": "class_weight"}}
SCORERS = {
    "f1": metrics.f1_score,
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
}


def loans(n=1000, intercept=-2, slope=1.2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    is_bad = rng.random(n) < special.expit(intercept + slope * x)
    return pd.DataFrame({"x": x, "sex": rng.choice(["f", "m"], n), "y": is_bad.astype(int)})


def held_out(job):
    return job.held_out_predictions().rename(columns={"probability=1": "p"})


def mean_cost(actual, predicted):
    return np.mean((predicted > actual) + 5 * (predicted < actual))


def test_costs_set_the_threshold_the_score_and_the_baseline():
    job = run(loans(), KFOLD | COSTS)
    rows, cost = held_out(job), job.result.cv.scores["cost"]
    assert job.result.threshold == approx(1 / 6)
    assert list(rows.predicted) == list(rows.p >= 1 / 6)
    assert cost.pooled == approx(mean_cost(rows.actual, rows.predicted))
    assert cost.pooled_baseline == approx(min(mean_cost(rows.actual, constant) for constant in (0, 1)))


@pytest.mark.parametrize("split", [{"strategy": "kfold"}, {"folds": None}], ids=["folds", "no folds"])
def test_balancing_hardly_changes_the_costed_decisions(split):
    plain, balanced = (run(loans(), KFOLD | COSTS | {"split": split} | keys) for keys in ({}, WEIGHTED))
    ours, theirs = (job.predict(loans(seed=1)) for job in (balanced, plain))
    assert ours["probability=1"].mean() > 2 * theirs["probability=1"].mean()
    assert (ours.prediction == theirs.prediction).mean() > 0.98
    assert list(ours.prediction) == list(ours["probability=1"] >= balanced.result.threshold)


@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0.1, 0.35, 0.5, 0.9, 1])), max_size=12),
    st.sampled_from([*SCORERS]),
)
def test_no_threshold_beats_the_tuned_one(pairs, metric):
    y, p = map(np.array, zip(*pairs, (True, 0.35), (False, 0.5), strict=True))

    def score(threshold):
        hits, flagged = (y & (p >= threshold)).sum(), (p >= threshold).sum()
        if metric == "f1":
            return 2 * hits / (y.sum() + flagged)
        return (
            ((p >= threshold) == y).mean() if metric == "accuracy" else hits / y.sum() - (flagged - hits) / (~y).sum()
        )

    assert score(tuned_threshold(y, p, metric)) == approx(max(map(score, [*p, 0, 1])))


@pytest.mark.parametrize("metric", SCORERS)
def test_the_tuned_threshold_decides_as_scikit_learns_does(metric):
    table = loans(2000, slope=2.5)
    job = run(table, KFOLD | {"features": ["x"], "threshold": metric})
    model = make_pipeline(StandardScaler(), LogisticRegression())
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    peer = TunedThresholdClassifierCV(model, scoring=metric, cv=folds, thresholds=40).fit(table[["x"]], table.y)
    rows = held_out(job)
    assert SCORERS[metric](rows.actual, rows.p >= job.result.threshold) == approx(peer.best_score_, abs=0.006)
    assert (job.predict(table).prediction == peer.predict(table[["x"]])).mean() > 0.96


@pytest.mark.parametrize("split", [{"strategy": "kfold"}, {"strategy": "kfold", "repeats": 2}], ids=str)
def test_each_fold_is_scored_at_the_threshold_that_the_other_folds_chose(split):
    job = run(loans(300), KFOLD | {"threshold": "f1", "split": split})
    rows = held_out(job)
    for fold, own in rows.groupby("fold"):
        others = rows[(rows.fold != fold) & (rows.fold // 5 == fold // 5)]
        threshold = tuned_threshold(others.actual.to_numpy() == 1, others.p.to_numpy(), "f1")
        assert list(own.predicted) == list(own.p >= threshold)
        assert job.result.cv.scores["f1"].folds[int(fold)] == approx(metrics.f1_score(own.actual, own.predicted))


def test_tuning_on_noise_gains_nothing_in_the_reported_score():
    def scores(seed):
        job = run(loans(80, 0, 0, seed), KFOLD | {"threshold": "balanced_accuracy"})
        rows = held_out(job)
        untuned, optimistic = (
            metrics.balanced_accuracy_score(rows.actual, rows.p >= t) for t in (0.5, job.result.threshold)
        )
        return untuned, job.result.cv.scores["balanced_accuracy"].pooled, optimistic

    untuned, reported, optimistic = np.mean([scores(seed) for seed in range(10)], axis=0)
    assert reported < untuned + 0.02 < optimistic


@pytest.mark.parametrize("keys", [COSTS, {"threshold": "f1"}], ids=str)
def test_the_test_part_new_rows_and_an_export_use_the_stored_threshold(keys):
    table = loans()
    job = run(table, {"target": "y"} | QUICK | keys)
    test = held_out(job).query("part == 'test'")
    loaded = foldwise.load(job.pipeline.model_dump(mode="json"))
    assert list(test.predicted) == list(test.p >= job.result.threshold)
    assert list(loaded.predict(table.loc[test.index]).prediction) == list(test.predicted)
    assert loaded.check(table.loc[test.index]).scores == approx(job.result.test.scores)


@pytest.mark.parametrize("keys, metric", [(COSTS, "cost"), ({"threshold": "f1"}, "f1")], ids=["costs", "f1"])
def test_a_grid_over_balancing_keeps_each_candidates_own_threshold(keys, metric):
    search = {"grid": {"balance.method": ["class_weight", "none"]}, "metric": metric}
    result = run(loans(), KFOLD | keys | {"search": search}).result
    alone = [run(loans(), KFOLD | keys | balance).result for balance in (WEIGHTED, {})]
    assert [each.score for each in result.search.candidates] == approx([each.cv.scores[metric].mean for each in alone])
    assert result.threshold == approx(alone[result.search.best == {"balance.method": "none"}].threshold)
    winners = [alone[each == {"balance.method": "none"}] for each in result.search.fold_winners]
    assert result.cv.scores[metric].folds == approx([each.cv.scores[metric].folds[n] for n, each in enumerate(winners)])


def test_auto_tunes_the_threshold_of_its_winner():
    spec = KFOLD | {"threshold": "f1", "model": {"method": "logistic"}, "search": {"auto": True, "metric": "f1"}}
    result = run(loans(400), spec).result
    assert result.threshold == approx(run(loans(400), result.search.best_spec).result.threshold)


def test_every_diagnostic_runs_under_a_tuned_threshold_and_leave_one_out():
    spec = {"threshold": "f1", "split": {"strategy": "loo"}, "bias_variance": {"rounds": 4, "loss": "zero_one"}}
    result = run(loans(40, 0), KFOLD | spec | {"learning_curve": {"points": 2}}).result
    assert result.bias_variance.decomposition.error == approx(1 - result.cv.scores["accuracy"].mean)


@pytest.mark.parametrize("flipped, metric", [(False, "f1"), (True, "balanced_accuracy")])
def test_a_neglected_class_is_reported_and_its_fix_keeps_the_probabilities(flipped, metric):
    table = loans(2000, -3.6, 0.8)
    table["y"] = 1 - table.y if flipped else table.y
    plain = run(table, KFOLD).result
    fixes = [item.fix for item in plain.warnings if item.code in ("class_never_predicted", "imbalance")]
    assert fixes == [{"threshold": metric}] * 2
    fixed = run(table, KFOLD | fixes[0]).result
    assert not codes(fixed.warnings) & {"class_never_predicted", "imbalance"}
    assert min(each.recall for each in fixed.cv.per_class) > 0.1
    assert fixed.cv.scores["brier"] == plain.cv.scores["brier"]


def test_a_neglected_class_among_three_is_named():
    table = loans(300, 0).assign(y=lambda rows: rows.y.astype(str).mask(rows.index % 25 == 0, "rare"))
    (found,) = [item for item in run(table, KFOLD).result.warnings if item.code == "class_never_predicted"]
    assert "'rare' in 12 rows" in found.message and not found.fix


def test_error_rates_by_group():
    table = loans()
    job = run(table, KFOLD | COSTS | {"score_by": ["sex"]})
    for group in job.result.cv.by["sex"]:
        rows = held_out(job)[table.sex == group.value]
        assert group.scores["selection_rate"] == approx(rows.predicted.mean())
        assert group.scores["false_positive_rate"] == approx(rows.predicted[rows.actual == 0].mean())


def test_costs_are_compared_only_between_jobs_with_the_same_costs():
    other = {"costs": {"false_positive": 1, "false_negative": 2}}
    first, same, different = (run(loans(200), KFOLD | keys) for keys in (COSTS, COSTS | WEIGHTED, other))
    assert "cost" in first.compare(same).scores and "cost" not in first.compare(different).scores


@pytest.mark.parametrize(
    "keys, words",
    [
        (COSTS | {"threshold": 0.3}, "not both"),
        (COSTS | {"target": "x"}, "two classes"),
        ({"costs": {"false_positive": 0, "false_negative": 1}}, "/spec/costs/false_positive"),
        ({"threshold": "recall"}, "balanced_accuracy"),
        ({"threshold": 1.5}, '/spec/threshold"'),
        ({"threshold": "f1", "split": {"folds": None}}, "split.folds"),
        ({"search": {"auto": True, "metric": "cost"}}, "needs `costs`"),
        ({"search": {"auto": True, "metric": "selection_rate"}}, "cannot choose"),
        (COSTS | {"search": {"grid": {"costs.false_negative": [1, 2]}}}, "cannot vary"),
    ],
    ids=str,
)
def test_a_decision_that_makes_no_sense_is_refused(keys, words):
    with refusal(words):
        run(loans(100), KFOLD | keys)


@pytest.mark.parametrize("keys", [COSTS, {"threshold": "f1"}, {"threshold": 0.3}], ids=str)
def test_the_headline_speaks_of_the_decision_and_not_of_accuracy(keys):
    job = run(loans(), KFOLD | keys)
    scores, headline = job.result.cv.scores, job.result.headline
    assert f"precision of {scores['precision'].pooled:.0%} and a recall of {scores['recall'].pooled:.0%}" in headline
    assert ("cost" in scores) == ("cost" in headline) and "predicted right" not in headline
    assert f"{job.result.threshold:.3g}" in job.report()
