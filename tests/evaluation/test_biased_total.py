"""A target transform whose predictions do not add up to the truth."""

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.support import QUICK, codes, run

KFOLD = {"target": "y", "split": {"strategy": "kfold"}}
LOG = {"target_transform": {"method": "log"}}


def lognormal(sigma):
    """The logarithm is linear in `x`. A model of it predicts exp(-sigma²/2) of the total."""
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 5, 400)
    return pd.DataFrame({"x": x, "y": np.exp(x + rng.normal(0, sigma, 400))})


def test_the_warning_gives_the_share_and_its_fix_ends_it():
    job = run(lognormal(1.2), KFOLD | LOG | QUICK)
    (found,) = [item for item in job.result.warnings if item.code == "biased_total"]
    rows = job.held_out_predictions()
    assert f"{rows.predicted.sum() / rows.actual.sum():.0%} of the true total" in found.message
    assert "biased_total" not in codes(run(lognormal(1.2), KFOLD | LOG | QUICK | found.fix).result.warnings)


@pytest.mark.parametrize("sigma, is_unbiased", [(0.2, True), (0.7, False)])
def test_a_logarithm_that_lowers_the_loss_is_recommended_only_if_it_keeps_the_total(sigma, is_unbiased):
    table = lognormal(sigma)
    plain, logged = run(table, KFOLD).result, run(table, KFOLD | LOG | QUICK).result
    assert logged.cv.scores["mse"].mean < 0.95 * plain.cv.scores["mse"].mean
    assert ("biased_total" not in codes(logged.warnings)) == is_unbiased
    assert any("target_transform" in trial.change for trial in plain.bias_variance.diagnosis.trials) == is_unbiased
    assert ("target_transform" in foldwise.profile(table, "y").suggested_spec) == is_unbiased


def test_auto_does_not_choose_it_and_says_why():
    spec = KFOLD | QUICK | {"model": {"method": "ridge"}, "search": {"auto": True}}
    search = run(lognormal(0.7), spec).result.search
    logged = [each for each in search.candidates if "target_transform" in each.params]
    assert "target_transform" not in search.best
    assert logged and all("add up to" in each.note for each in logged)
