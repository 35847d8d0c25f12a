"""Leave-one-out may come from a single fit, but only where that equals refitting."""

import pytest
from pytest import approx

from tests.support import QUICK, codes, customers, run

# `spike` gives one row a leverage of 1.
COMPLETE = customers(40, gaps=0).drop(columns="left").assign(spike=[1.0] + [0] * 39)
LINEAR = {"model": {"method": "linear"}}
FROM_ONE_FIT = [
    LINEAR,
    LINEAR | {"polynomial": {"degree": 2, "columns": ["age"]}},
    {"model": {"method": "ridge", "alpha": 9}, "scaler": {"method": "none"}},
]
REFITTED = [
    {"model": {"method": "ridge"}},
    {"model": {"method": "ridge"}, "scaler": {"method": "none"}, "polynomial": {"columns": ["age"]}},
    {"model": {"method": "linear", "fit_intercept": False}},
    LINEAR | {"outliers": {"method": "iqr"}},
    LINEAR | {"select": {"method": "k_best", "k": 4}},
    LINEAR | {"select": {"method": "pca", "n_components": 2}},
    LINEAR | {"power": {"method": "yeo_johnson", "columns": ["income"]}},
    LINEAR | {"encode": {"method": "target"}},
    LINEAR | {"encode": {"method": "frequency"}},
]


def leave_one_out(table, spec, **options):
    return run(table, spec | {"target": "spend", "split": {"strategy": "loo"}} | QUICK, **options)


def refitted(table, spec):
    """As many unshuffled folds as rows, which never takes the shortcut."""
    split = {"strategy": "kfold", "folds": len(table), "shuffle": False}
    return list(run(table, spec | {"target": "spend", "split": split} | QUICK).held_out_predictions().predicted)


@pytest.mark.parametrize("spec", FROM_ONE_FIT + REFITTED, ids=str)
def test_predictions_equal_refitting(spec):
    ours = leave_one_out(COMPLETE, spec).held_out_predictions()
    assert list(ours.predicted) == approx(refitted(COMPLETE, spec), rel=1e-6)


def test_gaps_are_filled_without_the_row_that_is_left_out():
    table = customers(40).drop(columns="left")
    assert list(leave_one_out(table, LINEAR).held_out_predictions().predicted) == approx(refitted(table, LINEAR))


@pytest.mark.parametrize("spec", FROM_ONE_FIT, ids=str)
def test_the_shortcut_needs_fewer_fits_than_rows(spec):
    fits = []
    leave_one_out(COMPLETE, spec, on_progress=lambda done, total: fits.append(done))
    assert fits[-2] < len(COMPLETE) / 2


def test_a_score_that_one_row_cannot_have_is_null_with_a_note():
    result = leave_one_out(COMPLETE, LINEAR).result
    assert result.cv.scores["r2"].mean is None
    assert "undefined_score" in codes(result.warnings)
