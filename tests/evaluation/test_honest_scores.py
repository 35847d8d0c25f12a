"""Scores, intervals and notes that say what they seem to."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from tests.support import QUICK, codes, curve, customers, run

KFOLD = {"target": "y", "split": {"strategy": "kfold"}} | QUICK


def rare_event(seed, n=100):
    rng = np.random.default_rng(seed)
    y = np.arange(n) < 6
    return pd.DataFrame({"x": rng.normal(size=n) + 1.2 * y, "y": y.astype(int)})


def warning(result, code):
    (found,) = [item for item in result.warnings if item.code == code]
    return found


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


def test_the_baseline_of_a_trend_is_the_last_known_value():
    table = pd.DataFrame({"day": np.arange(60), "x": np.arange(60) % 7, "y": np.arange(60.0)})
    spec = KFOLD | {"features": ["x"], "split": {"strategy": "time", "column": "day"}}
    assert run(table, spec).result.cv.scores["mae"].baseline == approx(5.5)  # the mean of 1 to 10 steps


def test_the_baseline_of_noise_in_time_is_the_mean():
    table = curve(np.zeros_like, 1, 600).assign(day=np.arange(600))
    mse = run(table, KFOLD | {"split": {"strategy": "time", "column": "day"}}).result.cv.scores["mse"]
    assert mse.baseline == approx(table.y[100:].var(), rel=0.03)


def test_a_power_of_a_column_of_few_values_leaves_it_alone():
    job = run(
        pd.DataFrame({"x": [1] * 50 + [2, 3]}), {"power": {"method": "yeo_johnson"}, "scaler": {"method": "none"}}
    )
    assert list(job.transform(pd.DataFrame({"x": [0, 1, 3]})).x) == approx([0, 1, 3])


@pytest.mark.parametrize("method", ["yeo_johnson", "box_cox"])
@pytest.mark.parametrize("side", [1, -1])
def test_a_power_goes_on_straight_where_it_would_steepen(method, side):
    values = 20 + side * np.array([*[0] * 90, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10])
    job = run(pd.DataFrame({"x": values}), {"power": {"method": method}})
    new = pd.DataFrame({"x": 20 - side * np.array([-1e-6, 0, 5, 10, 15])})
    ready = job.transform(new)
    assert abs(job.pipeline.steps[-2].columns["x"].power) == 5
    assert list(np.diff(ready.x) / np.diff(new.x)) == approx([np.diff(ready.x)[0] / np.diff(new.x)[0]] * 4, rel=1e-3)
    assert list(job.inverse_transform(ready).x) == approx(list(new.x))


def test_the_thirty_first_of_february_is_no_date():
    job = run(pd.DataFrame({"day": pd.date_range("2023-01-01", periods=40)}), {"scaler": {"method": "none"}})
    parts = job.data()[:2].assign(day_month=2, day_day=[28, 31])
    assert list(job.inverse_transform(parts).day.isna()) == [False, True]


def test_a_target_of_a_few_whole_numbers_gets_a_warning_whose_fix_ends_it():
    table = curve(np.abs, 0.3).assign(y=lambda rows: rows.y.round())
    found = warning(run(table, KFOLD).result, "task_assumed")
    assert found.severity == "warning"
    assert "task_assumed" not in codes(run(table, KFOLD | found.fix).result.warnings)


def test_a_job_that_scores_nothing_says_so():
    job = run(curve(np.abs, 1), {"target": "y", "split": {"folds": None, "test_size": 0}})
    assert "nothing_scored" in codes(job.result.warnings)


def test_the_test_rows_get_one_note_for_all_columns():
    test = customers(60).assign(age=500, visits=-900)
    found = warning(run(customers(), {"target": "spend"} | QUICK, test=test).result, "out_of_range")
    assert found.columns == ["age", "visits"]


def test_the_resolved_spec_is_the_winners():
    spec = KFOLD | {"search": {"grid": {"model": [{"method": "ridge"}, {"method": "knn"}]}}}
    assert run(curve(np.cos, 0.1), spec).spec.model.method == "knn"


def test_a_pipeline_holds_only_the_texts_that_it_looks_up():
    table = pd.DataFrame({"remark": ["as usual"] * 20 + [f"private remark {n}" for n in range(80)]})
    job = run(table, {"features": ["remark"], "encode": {"method": "onehot", "min_frequency": 2}})
    assert "private" not in job.pipeline.model_dump_json()
    assert job.transform(table).equals(job.data())


def test_a_code_for_missing_is_laid_at_the_source_of_a_derived_column():
    table = customers()
    table.loc[:9, "age"] = -999
    spec = {"target": "spend", "derive": {"twice": "age * 2"}, "features": ["twice"]} | QUICK
    found = warning(run(table, spec).result, "sentinel")
    assert found.fix == {"columns": {"age": {"missing_values": [-999]}}}


def test_the_fix_for_conflicting_rows_merges_them():
    table = customers().assign(customer_id=np.r_[np.arange(195), np.arange(5)])
    found = warning(run(table, {}).result, "conflicting_rows")
    assert run(table, found.fix).result.rows.train == 195


def test_gaps_that_are_marked_are_not_asked_to_be_marked():
    table = customers().assign(age=lambda rows: rows.age.mask(rows.index % 2 == 0))
    spec = {"target": "spend", "features": ["age"]} | QUICK
    assert "many_cells_filled" in codes(run(table, spec).result.warnings)
    assert "many_cells_filled" not in codes(run(table, spec | {"impute": {"indicator": True}}).result.warnings)
