"""Scoring the test part."""

import numpy as np

from tests.support import QUICK, codes, curve, customers, run


def warning(result, code):
    (found,) = [item for item in result.warnings if item.code == code]
    return found


def test_a_job_that_scores_nothing_says_so():
    job = run(curve(np.abs, 1), {"target": "y", "split": {"folds": None, "test_size": 0}})
    assert "nothing_scored" in codes(job.result.warnings)


def test_the_test_rows_get_one_note_for_all_columns():
    test = customers(60).assign(age=500, visits=-900)
    found = warning(run(customers(), {"target": "spend"} | QUICK, test=test).result, "out_of_range")
    assert found.columns == ["age", "visits"]
