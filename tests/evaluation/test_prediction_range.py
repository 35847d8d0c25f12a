"""Predictions are scored as they are served: after `prediction_range`."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict

from service_core.evaluation.engine.tasks import Outcome, Outcomes
from service_core.jobs.attempt import _pack, _unpack
from tests.support import QUICK, refusal, run

X = np.linspace(0, 3, 40)
AMOUNTS = pd.DataFrame({"x": X, "y": X**3 + np.random.default_rng(0).uniform(0, 3, 40)}).sample(frac=1, random_state=0)
AMOUNTS = AMOUNTS.reset_index(drop=True)
LINEAR = {"target": "y", "model": {"method": "linear"}, "split": {"strategy": "kfold"}} | QUICK
LOO = {"split": {"strategy": "loo"}}
FOLDS = KFold(5, shuffle=True, random_state=0)


def unclipped(table, folds):
    return cross_val_predict(LinearRegression(), table[["x"]], table.y, cv=folds)


def predicted(table, spec):
    return run(table, spec).held_out_predictions().predicted.to_numpy()


def note(job):
    (found,) = [item for item in job.result.warnings if item.code == "wild_prediction"]
    return found


@pytest.mark.parametrize("split, folds", [({}, FOLDS), (LOO, LeaveOneOut())], ids=["kfold", "loo"])
@pytest.mark.parametrize("bounds, low, high", [("auto", 0, None), ({"min": 1, "max": 9}, 1, 9), (None, -99, None)])
def test_held_out_predictions_are_clipped(split, folds, bounds, low, high):
    ours = predicted(AMOUNTS, LINEAR | split | {"prediction_range": bounds})
    assert ours == approx(unclipped(AMOUNTS, folds).clip(low, high))


def test_only_the_fold_without_the_one_negative_target_is_clipped():
    table = AMOUNTS.assign(y=AMOUNTS.y.mask(AMOUNTS.x == 0, -1))
    expected = np.where(table.y < 0, 0, unclipped(table, LeaveOneOut()))
    assert expected.min() < 0
    assert predicted(table, LINEAR | LOO) == approx(expected)


def test_a_blend_is_scored_as_it_is_served():
    blend = {"method": "blend", "members": [{"model": {"method": "linear"}}, {"model": {"method": "dummy"}}]}
    spec = LINEAR | {"model": blend}
    train, validation = next(fold for fold in FOLDS.split(AMOUNTS) if AMOUNTS.x.argmin() in fold[1])
    served = run(AMOUNTS.iloc[train], spec).predict(AMOUNTS.iloc[validation]).prediction
    assert unclipped(AMOUNTS, FOLDS)[validation].min() < 0
    assert predicted(AMOUNTS, spec)[validation] == approx(served.to_numpy())


@pytest.mark.parametrize("keys, folds", [({}, FOLDS), (LOO, LeaveOneOut())], ids=["kfold", "loo"])
def test_the_clipped_rows_are_counted(keys, folds):
    found = note(run(AMOUNTS, LINEAR | keys))
    assert f"of {(unclipped(AMOUNTS, folds) < 0).sum()} rows" in found.message and found.severity == "info"


def test_clipping_does_not_hide_an_extreme_prediction():
    table = AMOUNTS.copy()
    table.loc[7, "x"] = -5000
    found = note(run(table, LINEAR))
    assert "row 7 is predicted at -" in found.message.replace("−", "-")
    assert (found.columns, found.severity) == (["x"], "warning")


def test_a_grid_cannot_vary_the_range():
    with refusal("cannot vary"):
        run(AMOUNTS, LINEAR | {"search": {"grid": {"prediction_range": [None, "auto"]}}})


def test_unclipped_predictions_reach_other_workers():
    sent = Outcomes(clipped=Outcome(np.array([0.0, 2]), np.array([-1.0, 2])), plain=Outcome(np.ones((3, 2))))
    received = _unpack(bytes(_pack(sent)))
    assert (list(received["clipped"].predictions), list(received["clipped"].unclipped)) == ([0, 2], [-1, 2])
    assert received["plain"].unclipped is None and received["plain"].predictions.shape == (3, 2)
