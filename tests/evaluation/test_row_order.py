"""Dependence that shows only in the order of the rows."""

import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support import QUICK, codes, curve, run

SPEC = {"target": "y", "split": {"strategy": "kfold"}, "bias_variance": {"rounds": 2}}
KNN = {"model": {"method": "knn"}}


def recordings():
    """Thirty speakers in turn, with no speaker column. `a` and `b` identify the speaker, and only `x` generalises."""
    rng = np.random.default_rng(0)
    speaker = np.arange(300) // 10
    a, b, effect = rng.normal(size=(3, 30))[:, speaker] + rng.normal(0, 0.03, (3, 300))
    x = rng.normal(size=300)
    return pd.DataFrame({"a": a, "b": b, "x": x, "y": x / 2 + effect})


@pytest.fixture(scope="module")
def default_job():
    return run(recordings(), SPEC).result


def test_it_is_found_although_the_jobs_own_model_cannot_exploit_it(default_job):
    assert "row_order" in codes(default_job.warnings)


def test_advice_does_not_exploit_it(default_job):
    diagnosis = default_job.bias_variance.diagnosis
    assert diagnosis.verdict != "underfit"
    assert not [trial for trial in diagnosis.trials if trial.change.get("model", {}).get("method") == "boosting"]


def test_both_scores_are_those_of_the_two_splits_and_the_fix_ends_it():
    spec = SPEC | {"model": {"method": "extra_trees", "n_estimators": 8}}
    result = run(recordings().drop(columns="x"), spec).result
    (found,) = [item for item in result.warnings if item.code == "row_order"]
    fixed = run(recordings().drop(columns="x"), spec | found.fix).result
    named = re.search(r"this model, R² is (\S+) on shuffled folds, and (\S+) on", found.message).groups()
    assert list(map(float, named)) == approx([each.cv.scores["r2"].pooled for each in (result, fixed)], abs=0.006)
    assert found.severity == "warning" and "row_order" not in codes(fixed.warnings)


def test_it_is_found_within_the_blocks_of_a_visible_category():
    table = recordings().assign(sex=np.repeat(["f", "m"], 150))
    assert "row_order" in codes(run(table, SPEC).result.warnings)


def test_repeated_measurements_of_a_noisy_class_are_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 4)).repeat(4, axis=0) + rng.normal(0, 0.1, (600, 4))
    table = pd.DataFrame(x).add_prefix("x").assign(y=(x[::4, 0] + rng.logistic(size=150) > 0).repeat(4))
    result = run(table, SPEC).result
    assert "row_order" in codes(result.warnings) and result.bias_variance.diagnosis.verdict == "good"


def test_a_feature_that_counts_up_within_each_group_does_not_hide_it():
    assert "row_order" in codes(run(recordings().assign(take=np.arange(300) % 10 * 1.5), SPEC).result.warnings)


WAVE = curve(np.cos, 0.3)
REGIONS = WAVE.assign(region=np.repeat(list("abcde"), 60), y=WAVE.y + np.repeat([0, 5, 1, 9, 3], 60) * (1 + WAVE.x))


@pytest.mark.parametrize(
    "table",
    [
        recordings().sample(frac=1, random_state=0),
        WAVE.sort_values("y"),
        WAVE.assign(y=WAVE.y > 0).sort_values("y"),
        WAVE.sort_values("x"),
        REGIONS,
        REGIONS.sort_values(["region", "x"]),
    ],
    ids=["shuffled", "by the target", "by class", "by a number", "by a category", "by both"],
)
def test_an_order_that_hides_nothing_is_not_reported(table):
    assert "row_order" not in codes(run(table, SPEC).result.warnings)


def test_a_job_without_diagnostics_does_not_test_the_order():
    assert "row_order" not in codes(run(recordings(), SPEC | KNN | QUICK).result.warnings)
