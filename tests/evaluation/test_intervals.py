"""Confidence intervals of scores, where a class is rare."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from tests.support import QUICK, run

KFOLD = {"target": "y", "split": {"strategy": "kfold"}} | QUICK


def rare_event(seed, n=100):
    rng = np.random.default_rng(seed)
    y = np.arange(n) < 6
    return pd.DataFrame({"x": rng.normal(size=n) + 1.2 * y, "y": y.astype(int)})


def test_a_recall_of_zero_has_wilsons_interval():
    recall = run(rare_event(0), KFOLD | {"model": {"method": "dummy"}}).result.cv.scores["recall"]
    assert recall.interval == approx(list(stats.binomtest(0, 6).proportion_ci(method="wilson")), abs=1e-6)


def test_repeats_do_not_narrow_a_rare_classs_interval():
    spec = KFOLD | {"model": {"method": "dummy"}}
    once, often = (run(rare_event(0), spec | {"split": {"strategy": "kfold", "repeats": n}}) for n in (1, 4))
    assert often.result.cv.scores["recall"].interval == approx(once.result.cv.scores["recall"].interval)


@pytest.mark.parametrize("seed", range(5))
def test_no_interval_has_zero_width(seed):
    scores = run(rare_event(seed), KFOLD | {"model": {"method": "tree"}}).result.cv.scores
    assert all(each.interval is None or each.interval[0] < each.interval[1] for each in scores.values())
    assert scores["recall"].interval and scores["roc_auc"].interval
