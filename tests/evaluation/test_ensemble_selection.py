"""Choosing a candidate or a blend from out-of-fold predictions."""

import numpy as np
import pandas as pd
import pytest

import foldwise
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.search.auto.ensemble_selection import EnsembleSelector
from service_core.pipeline.spec import Spec
from service_core.study.planning import make_plan

N_ROWS = 200


@pytest.fixture(scope="module")
def plan():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(N_ROWS, 2)), columns=["x", "y"])
    return make_plan(foldwise.read(rows), Spec.model_validate({"target": "y", "split": {"strategy": "kfold"}}))


def selector(plan, errors, metric="mse"):
    """Select from candidates that miss the target by these errors, which are in fold order."""
    folds = plan.folds.main
    y = plan.y[np.concatenate(folds.validation)]
    return EnsembleSelector([OutOfFold(plan, folds, y + each) for each in errors], metric, may_blend=True)


def noise(*scales):
    return np.random.default_rng(1).normal(size=(len(scales), N_ROWS)) * np.c_[list(scales)]


@pytest.mark.parametrize("metric", ["mse", "mae", "r2"])
def test_the_best_candidate_wins_whichever_way_the_metric_points(plan, metric):
    assert selector(plan, noise(1, 0.01, 3), metric).choose() == {1: 1.0}


def test_errors_that_cancel_are_blended_in_the_right_proportion(plan):
    default, error = noise(1, 1)
    assert selector(plan, [default, error, -2 * error]).choose() == pytest.approx({1: 2 / 3, 2: 1 / 3})


@pytest.mark.parametrize("fold", range(5))
def test_a_fold_has_no_influence_on_the_weights_that_predict_it(plan, fold):
    errors = noise(1, 0.5, 0.5)
    spoilt = errors.copy()
    spoilt[1, fold * 40 : (fold + 1) * 40] = 100
    weights = selector(plan, errors).choose(without_fold=fold)
    assert weights.keys() >= {1, 2}
    assert selector(plan, spoilt).choose(without_fold=fold) == weights != selector(plan, spoilt).choose()
