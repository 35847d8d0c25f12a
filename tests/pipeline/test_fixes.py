"""Every `fix` that a warning offers runs as `spec | fix`, ends its warning, and keeps the user's other settings."""

import numpy as np
import pandas as pd
import pytest

from tests.support import QUICK, codes, curve, customers, run

SPEND = {"target": "spend"} | QUICK


def with_sentinel():
    table = customers(gaps=0)
    table.loc[::9, "age"] = -999
    return table


def with_groups():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(30), 8)
    traits = rng.normal(size=(30, 3))[patient] + rng.normal(0, 0.01, (240, 3))
    table = pd.DataFrame(traits, columns=["age", "income", "visits"])
    return table.assign(patient_id=patient, spend=rng.normal(size=30)[patient] + rng.normal(0, 0.05, 240))


def with_trend():
    rng = np.random.default_rng(0)
    days = pd.DataFrame({"day": pd.date_range("2022-01-01", periods=300), "age": rng.normal(size=300)})
    return days.assign(spend=rng.normal(size=300).cumsum())


def with_repeats():
    table = customers(gaps=0)
    return pd.concat([table, table[:20]], ignore_index=True)


def with_conflicts():
    table = customers(gaps=0).assign(customer_id=range(200))
    return pd.concat([table, table[:5].assign(visits=1.0)], ignore_index=True)


def with_typos():
    table = customers(gaps=0).assign(city=["Copenhagen", "Lima"] * 100)
    table.loc[:1, "city"] = "Copenhagn"
    return table


FOR_REGRESSION = SPEND | {
    "model": {"method": "ridge"},
    "prediction_range": {"min": 1, "max": 4},
    "bias_variance": {"rounds": 0, "loss": "mse"},
}
CASES = {
    "sentinel": (with_sentinel, SPEND),
    "target_leak": (lambda: customers().assign(bill=lambda rows: rows.spend * 1.2), SPEND),
    "possible_groups": (with_groups, SPEND | {"model": {"method": "knn"}}),
    "time_order": (with_trend, SPEND | {"model": {"method": "knn"}}),
    "duplicate_rows": (with_repeats, {}),
    "conflicting_rows": (with_conflicts, {}),
    "similar_labels": (with_typos, {}),
    "task_assumed": (lambda: customers().assign(spend=[1, 2, 3, 4] * 50), FOR_REGRESSION),
    "nothing_scored": (customers, SPEND | {"split": {"test_size": 0, "folds": None}}),
}
OTHER_SETTINGS = {
    "columns": {"age": {"missing_values": [-5]}},
    "clean": {"method": "range", "columns": ["age"], "max": 200},
    "scaler": {"method": "robust"},
}


def offered_fixes(job, code):
    return [item.fix for item in job.result.warnings if item.code == code and item.fix]


@pytest.mark.parametrize("code", CASES)
def test_a_fix_runs_ends_its_warning_and_keeps_other_settings(code):
    make_table, spec = CASES[code]
    spec = spec | OTHER_SETTINGS
    fixed = run(make_table(), spec | offered_fixes(run(make_table(), spec), code)[0])
    assert not offered_fixes(fixed, code)
    assert -5 in fixed.spec.columns["age"].missing_values
    assert any(rule.method == "range" for rule in fixed.spec.clean_rules())


def test_the_fix_of_a_split_keeps_the_number_of_folds():
    spec = CASES["possible_groups"][1] | {"split": {"folds": 7, "repeats": 2}}
    fix = offered_fixes(run(with_groups(), spec), "possible_groups")[0]
    split = run(with_groups(), spec | fix).spec.split
    assert (split.strategy, split.folds) == ("group", 7)


def test_leaving_out_a_leak_also_takes_it_out_of_the_features_and_the_rules():
    table = CASES["target_leak"][0]()
    spec = SPEND | {"features": ["age", "bill"], "scaler": {"method": "robust", "columns": ["bill"]}}
    fixed = run(table, spec | offered_fixes(run(table, spec), "target_leak")[0])
    assert fixed.spec.features == ["age"]


def test_leaving_out_a_leak_also_takes_it_out_of_a_blends_members():
    table = CASES["target_leak"][0]()
    boosting = {"method": "boosting", "max_iter": 3, "monotone": {"bill": "increasing"}}
    members = [
        {"model": boosting},
        {"model": {"method": "ridge"}, "power": {"method": "quantile", "columns": ["bill"]}},
    ]
    spec = SPEND | {"model": {"method": "blend", "members": members}}
    assert "bill" not in run(table, spec | offered_fixes(run(table, spec), "target_leak")[0]).spec.features


def test_the_fix_for_repeats_drops_as_many_rows_as_it_promises():
    (warning,) = [item for item in run(with_repeats(), {}).result.warnings if item.fix]
    assert "20 exact repeats" in warning.message
    assert run(with_repeats(), warning.fix).result.rows.duplicates == 20


def test_rows_that_differ_in_their_id_are_not_offered_for_dropping():
    warnings = run(with_repeats().assign(customer_id=range(220)), {}).result.warnings
    (warning,) = [item for item in warnings if item.code == "duplicate_rows"]
    assert warning.fix is None and "differ in 'customer_id'" in warning.message


@pytest.mark.parametrize("highest_age, severity", [(55, "warning"), (30, "serious")])
def test_a_clean_rule_that_drops_many_rows_is_reported(highest_age, severity):
    rule = {"method": "range", "columns": ["age"], "max": highest_age, "action": "drop_rows"}
    result = run(customers(gaps=0), {"clean": rule}).result
    assert [item.severity for item in result.warnings if item.code == "many_rows_dropped"] == [severity]
    assert ("dropped" in result.headline) or severity == "warning"


def test_a_clean_rule_that_drops_a_few_rows_is_not():
    rule = {"method": "range", "columns": ["age"], "max": 65, "action": "drop_rows"}
    assert "many_rows_dropped" not in codes(run(customers(gaps=0), {"clean": rule}).result.warnings)


def only_warning(result, code):
    (found,) = [item for item in result.warnings if item.code == code]
    return found


def test_a_target_of_a_few_whole_numbers_gets_a_warning_whose_fix_ends_it():
    table = curve(np.abs, 0.3).assign(y=lambda rows: rows.y.round())
    found = only_warning(run(table, {"target": "y"} | QUICK).result, "task_assumed")
    assert found.severity == "warning"
    assert "task_assumed" not in codes(run(table, {"target": "y"} | QUICK | found.fix).result.warnings)


def test_a_code_for_missing_is_laid_at_the_source_of_a_derived_column():
    table = customers()
    table.loc[:9, "age"] = -999
    spec = {"target": "spend", "derive": {"twice": "age * 2"}, "features": ["twice"]} | QUICK
    found = only_warning(run(table, spec).result, "sentinel")
    assert found.fix == {"columns": {"age": {"missing_values": [-999]}}}


def test_the_fix_for_conflicting_rows_merges_them():
    table = customers().assign(customer_id=np.r_[np.arange(195), np.arange(5)])
    found = only_warning(run(table, {}).result, "conflicting_rows")
    assert run(table, found.fix).result.rows.train == 195


def test_missing_values_with_an_indicator_are_not_warned_about():
    table = customers().assign(age=lambda rows: rows.age.mask(rows.index % 2 == 0))
    spec = {"target": "spend", "features": ["age"]} | QUICK
    assert "many_cells_filled" in codes(run(table, spec).result.warnings)
    assert "many_cells_filled" not in codes(run(table, spec | {"impute": {"indicator": True}}).result.warnings)
