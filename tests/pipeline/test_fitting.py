"""Small tables on which naive preprocessing goes wrong."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from service_core import limits
from tests.support import NUMBERS, QUICK, WHOLE, codes, customers, refusal, run


def cleaned(columns, spec, stage="model_ready"):
    job = run(pd.DataFrame(columns), WHOLE | spec)
    return job.data(stage=stage), codes(job.result.warnings)


@pytest.mark.parametrize("method", ["zscore", "minmax", "robust"])
def test_a_constant_scales_to_zero(method):
    rows, warnings = cleaned({"x": [0.1] * 3}, {"scaler": {"method": method}})
    assert (list(rows.x), "no_spread" in warnings) == ([0, 0, 0], True)


def test_nist_numacc4_keeps_its_digits():
    job = run(pd.DataFrame({"x": [10000000.2] + [10000000.1, 10000000.3] * 500}), WHOLE)
    assert job.pipeline.steps[-1].columns["x"].scale == approx(0.1 * (1000 / 1001) ** 0.5, rel=1e-7)


@pytest.mark.parametrize("method", ["zscore", "iqr", "mad"])
@pytest.mark.parametrize("values", [[0] * 7 + [3, 8], [0] * 95 + [1] * 5])
def test_outlier_rules_spare_flags_and_mostly_constant_columns(method, values):
    rows, warnings = cleaned({"x": values}, {"outliers": {"method": method}}, "cleaned")
    assert (list(rows.x), "no_spread" in warnings) == (values, True)


def test_a_z_score_cannot_fire_on_ten_rows():
    assert "too_few_rows" in cleaned({"x": [*range(9), 1e6]}, {"outliers": {"method": "zscore"}})[1]


def test_dropping_many_rows_warns_and_dropping_all_is_refused():
    spec = {"impute": {"method": "drop_rows"}}
    assert "many_rows_dropped" in cleaned(customers(), spec)[1]
    with refusal("0 of 4"):
        cleaned({"a": [1, 2, None, None], "b": [None, None, 1, 2]}, spec)


@pytest.mark.parametrize("method", ["yeo_johnson", "box_cox"])
@pytest.mark.parametrize("values", [[7000, 7000, 7000, 7600], [2001, 2019, 2020, 2020, 2021, 2021]])
def test_power_transforms_far_from_zero_still_vary(method, values):
    job = run(pd.DataFrame({"x": values}), WHOLE | {"power": {"method": method}})
    assert job.data().x.std(ddof=0) == approx(1)
    assert list(job.inverse_transform(job.data()).x) == approx(values)


def test_a_column_that_is_empty_in_one_fold():
    table = customers(gaps=0).assign(rare=[5.0] + [None] * 199, nothing=None)
    job = run(table, {"target": "spend", "split": {"strategy": "kfold"}} | QUICK)
    assert {tuple(w.columns) for w in job.result.warnings if w.code == "empty_column"} == {("rare",), ("nothing",)}
    assert "rare" in job.pipeline.outputs and "nothing" not in job.pipeline.outputs


def test_a_counter_is_an_id_only_by_name():
    job = run(pd.DataFrame({"x": range(1, 11), "userId": range(1, 11), "paid": range(10)}), {})
    assert (job.pipeline.outputs, list(job.data().userId)) == (["x", "paid"], list(range(1, 11)))


def test_colliding_names_get_a_suffix():
    assert list(cleaned({"a": ["b", "c"], "a=b": [1, 2]}, {})[0]) == ["a=b_2", "a=c", "a=b"]


def test_a_named_rule_beats_a_general_one_and_the_rest_keep_the_default():
    rules = {
        "scaler": [{"method": "minmax"}, {"method": "none", "columns": ["b"]}],
        "impute": {"method": "mean", "columns": ["a"]},
    }
    rows, _ = cleaned({"a": [0, 1, 5, None], "b": [0, 1, 5, None]}, rules)
    assert (list(rows.a), list(rows.b)) == ([0, 0.2, 1, 0.4], [0, 1, 5, 1])


def test_select_rules_run_in_a_chain():
    rules = [{"method": "k_best", "k": 4}, {"method": "pca", "n_components": 3}, {"method": "k_best", "k": 1}]
    (output,) = run(customers(), {"target": "spend", "select": rules} | QUICK).pipeline.outputs
    assert output.startswith("pc")


def test_a_class_with_one_row_is_named():
    table = customers().assign(left=lambda rows: ["odd", *rows.left[1:]])
    (warning,) = (w for w in run(table, {"target": "left"}).result.warnings if w.code == "rare_class")
    assert "'odd' has 1 row" in warning.message


def test_smote_makes_real_levels_from_six_rows():
    table = customers().assign(left=["yes"] * 6 + ["no"] * 194).rename_axis("id").reset_index()
    job = run(table, {"target": "left", "balance": {"method": "smote"}} | QUICK)
    rows = job.data("train")
    assert set(rows.filter(like="city=").sum(axis=1)) == {1} and rows.left.value_counts().nunique() == 1
    assert rows.index.isna().sum() == rows.id.isna().sum() == job.result.rows.added > 0


def test_tasks_follow_the_target():
    table = customers().assign(price=np.arange(200) % 7 * 1000, flag=np.arange(200) % 2)
    assert [run(table, {"target": t} | QUICK).result.task for t in ("price", "flag")] == [
        "regression",
        "classification",
    ]


def test_merge_takes_the_commonest_value_then_the_last():
    table = pd.DataFrame(
        {"who": [*"aaabb", None, None], "age": [50, 50, 15, 1, 2, 7, 8], "city": [None, "x", *"xyzzz"]}
    )
    job = run(table, {"duplicates": {"action": "merge", "key": ["who"]}, "features": ["age", "city"]})
    assert job.data(stage="cleaned")[["age", "city"]].to_numpy().tolist() == [[50, "x"], [2, "z"], [7, "z"], [8, "z"]]
    assert "conflicting_rows" in codes(job.result.warnings)


def test_the_log_explains_every_difference_from_the_source():
    table = customers()
    spec = {
        "target": "spend",
        "outliers": {"method": "iqr"},
        "clean": {"method": "range", "columns": ["age"], "max": 60, "action": "drop_rows"},
    }
    job = run(table, spec | QUICK)
    changes = job.changes()
    replayed = table.drop(changes.row[changes.column.isna()])
    for change in changes.dropna(subset="column").itertuples():
        replayed.loc[change.row, change.column] = float(change.after) if change.column in NUMBERS else change.after
    rows = job.data(stage="cleaned")
    pd.testing.assert_frame_equal(rows, replayed[rows.columns], check_dtype=False)


@pytest.mark.parametrize(
    "spec, words",
    [
        (
            {"target": "spnd", "scalar": {}, "outliers": [{"method": "iqrr"}]},
            ["'spend'", "'scaler'", "/spec/outliers/0/method"],
        ),
        ({"outliers": {"method": "iqr", "threshold": 2}}, ["threshold", "factor"]),
        ({"target": "spend", "features": ["spend"]}, ["predict itself"]),
        ({"target": "left", "impute": {"by": "left"}}, ["leak"]),
        ({"target": "spend", "outliers": {"method": "iqr", "columns": ["spend"]}}, ["drop_rows"]),
        ({"scaler": {"columns": ["city"]}}, ["/spec/scaler/columns", "labels"]),
        ({"power": {"method": "log"}}, ["'spend'", "Yeo-Johnson"]),
        ({"target": "left", "model": {"method": "ridge"}}, ["logistic"]),
        ({"target": "spend", "balance": {"method": "smote"}}, ["classes"]),
        ({"target": "spend", "impute": {"method": "none"}}, ["'age'"]),
        ({"target": "left", "positive_label": "yess"}, ["'yes'"]),
        ({"target": "spend", "split": {"folds": 500}}, ["/spec/split/folds"]),
        ({"target": "spend", "split": {"repeats": 1000, "folds": 100}}, ["fits", "limit"]),
        ({"encode": {"method": "ordinal", "columns": ["city"], "order": ["Oslo"]}}, ["'Lima'"]),
        ({"columns": {"city": {"type": "number"}}}, ["cannot be read"]),
        ({"target": "spend", "search": {"grid": {"model.alfa": [1]}}}, ["'alpha'"]),
        ({"target": "spend", "search": {"grid": {"seed": [1, 2]}}}, ["cannot vary"]),
    ],
    ids=str,
)
def test_mistakes_are_named(spec, words):
    with refusal(*words):
        run(customers(), spec)


def test_methods_that_do_not_scale_are_refused():
    table = pd.DataFrame({"x": np.arange(limits.DBSCAN_ROWS + 1.0)})
    for spec in ({"impute": {"method": "knn"}}, {"outliers": {"method": "dbscan"}}):
        with refusal("limited to"):
            run(table, spec)


def test_the_resolved_spec_gives_the_same_job():
    job = run(customers(), {"target": "left", "outliers": {"method": "mad"}} | QUICK)
    again = run(customers(), job.spec.model_dump(mode="json"))
    assert (again.result.cv, again.pipeline) == (job.result.cv, job.pipeline)


def test_a_select_rule_that_names_columns_leaves_the_others():
    spec = {"target": "spend", "select": {"method": "k_best", "k": 1, "columns": ["age", "income"]}} | QUICK
    outputs = run(customers(), spec).pipeline.outputs
    assert [name for name in NUMBERS if name in outputs] == ["age", "visits"]


def test_a_held_out_value_that_overflows_a_polynomial_is_refused_by_name():
    table = pd.DataFrame({"x": [*np.linspace(0, 1, 39), 1e90], "y": np.arange(40.0)})
    with refusal("x^4", "too large"):
        run(table, {"polynomial": {"degree": 4}, "split": {"shuffle": False, "folds": None}})


def test_the_thirty_first_of_february_is_no_date():
    job = run(pd.DataFrame({"day": pd.date_range("2023-01-01", periods=40)}), {"scaler": {"method": "none"}})
    parts = job.data()[:2].assign(day_month=2, day_day=[28, 31])
    assert list(job.inverse_transform(parts).day.isna()) == [False, True]


def test_a_pipeline_holds_only_the_texts_that_it_looks_up():
    table = pd.DataFrame({"remark": ["as usual"] * 20 + [f"private remark {n}" for n in range(80)]})
    job = run(table, {"features": ["remark"], "encode": {"method": "onehot", "min_frequency": 2}})
    assert "private" not in job.pipeline.model_dump_json()
    assert job.transform(table).equals(job.data())
