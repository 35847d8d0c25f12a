"""The automatic search, and the profile's measured suggestions."""

import numpy as np
import pandas as pd
import pytest

import foldwise
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.search.auto.candidates import TableShape, longest_boosting
from service_core.pipeline.spec import Spec
from tests.support import QUICK, curve, customers, refusal, run

AUTO = {"search": {"auto": True}} | QUICK
WAVY = curve(lambda x: np.exp(np.sin(2 * x)), 0.2).assign(z=np.random.default_rng(2).normal(size=300))


@pytest.fixture(scope="module")
def job():
    return run(WAVY, {"target": "y"} | AUTO)


def test_it_finds_a_curve_that_the_default_misses(job):
    assert job.result.test.scores["rmse"] < 0.3 < 0.6 < run(WAVY, {"target": "y"} | QUICK).result.test.scores["rmse"]


def test_the_best_spec_runs_alone_to_the_same_predictions(job):
    pd.testing.assert_series_equal(
        run(WAVY, job.result.search.best_spec).predict(WAVY).prediction, job.predict(WAVY).prediction
    )


def test_each_option_in_the_trail_gives_its_score(job):
    for option in job.result.search.candidates[::4]:
        assert run(WAVY, {"target": "y"} | QUICK | option.params).result.cv.scores["mse"].mean == pytest.approx(
            option.score, rel=1e-3
        )


def test_the_test_part_has_no_say(job):
    spoilt = WAVY.copy()
    spoilt.loc[job.data("test").index, ["x", "y"]] = [9.0, -5.0]
    assert run(spoilt, {"target": "y"} | AUTO).result.search == job.result.search


def test_processes_change_nothing_and_the_total_holds(job):
    seen = []
    other = run(WAVY, {"target": "y"} | AUTO, processes=2, on_progress=lambda done, total: seen.append(done <= total))
    assert other.result == job.result and all(seen)


@pytest.mark.parametrize(
    "written", [{"scaler": {"method": "minmax"}, "polynomial": {"method": "none"}}, {"model": {"method": "knn"}}]
)
def test_what_was_written_stays(written):
    tried = run(WAVY, {"target": "y"} | AUTO | written).result.search.candidates
    assert len(tried) > 2
    assert [option.name for option in tried if any(f"'{key}'" in str(option.params) for key in written)] == []


def test_a_straight_line_gets_a_linear_model():
    def model(seed):
        x = np.random.default_rng(seed).normal(size=(300, 4))
        rows = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "y": x.sum(axis=1)})
        return run(rows, {"target": "y"} | AUTO).spec.model.method

    assert [model(seed) for seed in range(5)].count("ridge") >= 3


def test_the_reported_loss_on_noise_is_above_the_winners_own():
    def losses(seed):
        rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(60, 9))).add_prefix("x")
        result = run(rows, {"target": "x0", "split": {"strategy": "kfold"}} | AUTO).result
        baseline = result.cv.scores["mse"].baseline
        return result.cv.scores["mse"].mean / baseline, min(
            option.score for option in result.search.candidates
        ) / baseline

    reported, optimistic = np.mean([losses(seed) for seed in range(6)], axis=0)
    assert optimistic < 0.98 < reported


def test_groups_are_honoured():
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(30), 8)
    rows = pd.DataFrame({"who": subjects, "mark": rng.normal(size=30)[subjects], "y": rng.normal(size=30)[subjects]})
    rows += rng.normal(0, 0.01, rows.shape) * [0, 1, 1]
    result = run(rows, {"target": "y", "split": {"strategy": "group", "column": "who"}} | AUTO).result
    assert result.cv.scores["r2"].pooled < 0.2


def test_the_winner_gets_a_verdict_and_importance():
    result = run(WAVY[:150], {"target": "y", "search": {"auto": True}, "bias_variance": {"rounds": 4}}).result
    assert (result.bias_variance.diagnosis.verdict, result.importance[0].column) == ("good", "x")


def test_a_search_is_a_grid_or_auto():
    with refusal("/spec/search"):
        run(WAVY, {"target": "y", "search": {"auto": True, "grid": {"model.alpha": [1]}}})


def skewed(effect):
    rng = np.random.default_rng(0)
    size = rng.lognormal(0, 1, 500)
    return pd.DataFrame({"size": size, "y": effect(size) + rng.normal(0, 0.3, 500) - 9})


@pytest.mark.parametrize("effect, is_kept, words", [(np.log, True, "lowered"), (lambda size: size, False, "raised")])
def test_a_power_is_suggested_only_where_it_helps(effect, is_kept, words):
    profile = foldwise.profile(skewed(effect), "y")
    (reason,) = [reason for reason in profile.reasons if reason.startswith("power")]
    assert ("power" in profile.suggested_spec) == is_kept and words in reason


def test_the_measured_effect_is_that_of_a_job():
    rows = skewed(np.log)
    profile = foldwise.profile(rows, "y")
    plain, suggested = (
        run(rows, spec | QUICK).result.cv.scores["mse"].pooled for spec in ({"target": "y"}, profile.suggested_spec)
    )
    assert f"lowered the loss by {1 - suggested / plain:.1%}" in str(profile.reasons)


def test_codes_and_doubted_values_are_left_as_they_are():
    rng = np.random.default_rng(0)
    rows = customers(500, gaps=0).assign(zip_code=rng.lognormal(9, 1, 500).round(), grade=rng.geometric(0.25, 500) * 10)
    rows.loc[:29, "age"] = 0
    spec = foldwise.profile(rows).suggested_spec
    assert {name for step in ("power", "outliers") for rule in spec.get(step, []) for name in rule["columns"]} & {
        "zip_code",
        "grade",
        "age",
    } == set()


def test_a_folds_rows_have_no_say_through_other_repeats():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 5))).add_prefix("x")
    spec = {"target": "x0", "model": {"method": "knn"}} | AUTO
    once, often = (run(rows, spec | {"split": {"strategy": "kfold", "repeats": n}}).result.search for n in (1, 4))
    assert often.fold_winners[:5] == once.fold_winners


def test_no_candidate_stores_training_rows_or_a_single_rows_target(job):
    models = [each.params["model"] for each in job.result.search.candidates if "model" in each.params]
    kernels, forests = ([model for model in models if model["method"] == name] for name in ("kernel", "extra_trees"))
    assert forests and all(model["min_samples_leaf"] > 1 for model in forests)
    stored = run(WAVY, {"target": "y", "model": kernels[0], "split": {"folds": None}}).pipeline.model
    assert stored.members[0].fitted.family == "random_features"
    assert all(model["n_components"] for model in kernels)


def test_it_does_not_call_itself_nested(job):
    assert (job.result.search.method, job.result.cv.nested) == ("auto", False)


def test_a_stored_result_without_a_method_gets_it(job):
    stored = job.result.search.model_dump(exclude={"method"})
    assert type(job.result.search).model_validate(stored) == job.result.search


def test_an_ordered_whole_number_stays_a_number_where_trees_do_better_with_it():
    rng = np.random.default_rng(0)
    hour, x = rng.integers(48, size=400), rng.normal(size=400)
    rows = pd.DataFrame({"hour": hour, "x": x, "y": np.sin(hour / 3) * (2 + 2 * x) + rng.normal(0, 0.2, 400)})
    search = run(rows, {"target": "y"} | AUTO).result.search
    scores = {each.name: each.score for each in search.candidates}
    assert scores["linear, with codes as categories"] < scores["linear"]
    assert "columns" not in search.best


@pytest.mark.parametrize("n_rows, n_classes, n_candidates", [(5_000, 0, 2), (30_000, 2, 2), (100_000, 20, 0)])
def test_the_longest_boosting_is_tried_only_where_it_is_affordable(n_rows, n_classes, n_candidates):
    base = Candidate(Spec.model_validate({"model": {"method": "boosting", "max_iter": 240}}))
    shape = TableShape(None, n_rows, 20, n_classes)
    assert len(list(longest_boosting(base, base, shape, is_deep=True))) == n_candidates


def shops(noise):
    """A table that counts as large, with an interaction that needs many trees and an effect of each shop."""
    rng = np.random.default_rng(0)
    a, b, shop = rng.uniform(-3, 3, 4200), rng.uniform(-3, 3, 4200), rng.integers(60, size=4200)
    y = np.sin(2 * a) * np.sin(2 * b) + rng.normal(0, 0.3, 60)[shop] + rng.normal(0, noise, 4200)
    return pd.DataFrame({"a": a, "b": b, "shop_id": [f"s{n}" for n in shop], "y": y})


TWO_FOLDS = AUTO | {"target": "y", "features": ["a", "b"], "split": {"strategy": "kfold", "folds": 2}}


def test_a_large_noisy_table_gets_slow_boosting_instead_of_the_longest():
    names = [each.name for each in run(shops(noise=3), TWO_FOLDS).result.search.candidates]
    assert "slow boosting" in names
    assert not [name for name in names if "long boosting" in name]


@pytest.fixture(scope="module")
def with_little_noise():
    return run(shops(noise=0.02), TWO_FOLDS).result


def test_a_large_table_with_little_noise_gets_the_longest_boosting(with_little_noise):
    assert "long boosting" in [each.name for each in with_little_noise.search.candidates]


def test_a_warning_says_when_its_scores_come_from_a_quicker_candidate(with_little_noise):
    (warning,) = [each for each in with_little_noise.warnings if each.code == "possible_groups"]
    assert "Both scores are those of the quicker candidate 'boosting, longer'." in warning.message
