"""The spec's `expect` rules, in jobs and on new rows."""

import json

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.support import QUICK, codes, refusal, run

N = np.arange(40)
MEMBERS = pd.DataFrame(
    {
        "member_id": 500 + N,
        "name": [f"Member number {n}" for n in N],
        "age": 20 + N,
        "plan": ["basic", "pro"] * 20,
        "code": [f"K{100 + n % 5}" for n in N],
        "start": pd.date_range("2024-01-01", periods=40).strftime("%F"),
        "end": pd.date_range("2024-06-01", periods=40).strftime("%F"),
        "fee": 10.5 + N % 7,
    }
)
RULES_AND_BREAKS = [
    ({"method": "not_null", "columns": ["name", "plan"]}, "name", None),
    ({"method": "unique", "columns": ["member_id"]}, "member_id", 500),
    ({"method": "range", "columns": ["age"], "min": 0, "max": 120}, "age", 121),
    ({"method": "range", "columns": ["start"], "min": "2020-01-01"}, "start", "2019-12-31"),
    ({"method": "values", "columns": ["plan"], "values": ["basic", "pro"]}, "plan", "gold"),
    ({"method": "values", "columns": ["fee"], "values": [10.5 + n for n in range(7)]}, "fee", 10.25),
    ({"method": "pattern", "columns": ["code"], "pattern": r"K\d{3}|X"}, "code", "K1000"),
    ({"method": "formula", "formula": "end >= start"}, "end", "2023-01-01"),
]
RULES = [rule for rule, _, _ in RULES_AND_BREAKS]
AGE = RULES[2]


def with_cell(name, value, rows=7, table=MEMBERS):
    changed = table.astype({name: object})
    changed.loc[rows, name] = value
    return changed


def csv(table, **options):
    return table.to_csv(index=False, **options).encode()


@pytest.fixture(scope="module")
def pipeline():
    job = run(csv(MEMBERS), {"target": "fee", "features": ["age"], "expect": RULES} | QUICK)
    return foldwise.load(json.loads(job.pipeline.model_dump_json()))


def problem_of(action):
    with pytest.raises(foldwise.Problem) as caught:
        action()
    return caught.value.details


@pytest.mark.parametrize("position", range(len(RULES)))
def test_a_broken_rule_stops_jobs_transforms_and_predictions_alike(pipeline, position):
    _, name, value = RULES_AND_BREAKS[position]
    rows = csv(with_cell(name, value))
    for action in (
        lambda: run(rows, {"expect": RULES}),
        lambda: pipeline.transform(rows),
        lambda: pipeline.predict(rows),
    ):
        problem = problem_of(action)
        (error,) = problem.errors
        assert (problem.code, error.pointer) == ("expectation_failed", f"/spec/expect/{position}")
        assert (error.failed, error.rows, error.example[name]) == (1, [7], value and str(value))


def test_every_failure_is_reported_at_once(pipeline):
    rows = with_cell("age", 150, [3, 4], with_cell("plan", "gold"))
    errors = problem_of(lambda: pipeline.transform(rows)).errors
    assert [(error.pointer, error.rows) for error in errors] == [("/spec/expect/2", [3, 4]), ("/spec/expect/4", [7])]


def test_check_reports_every_rule_instead_of_refusing(pipeline):
    checked = pipeline.check(with_cell("age", 150))
    assert not checked.passed and checked.scores
    assert [result.failed for result in checked.expectations] == [0, 0, 1, 0, 0, 0, 0, 0]
    assert pipeline.check(MEMBERS).passed


@pytest.mark.parametrize("seed", range(5))
def test_the_counts_are_those_of_pandas(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.integers(0, 30, 80), "b": rng.choice(["x1", "x22", "y"], 80), "c": rng.random(80)})
    table = table.mask(rng.random((80, 3)) < 0.1)
    failing = {
        "not_null": ({"columns": ["a", "b"]}, table.a.isna() | table.b.isna()),
        "unique": ({"columns": ["a", "b"]}, table.duplicated(["a", "b"]) & table.a.notna() & table.b.notna()),
        "range": ({"columns": ["a"], "min": 3, "max": 20}, (table.a < 3) | (table.a > 20)),
        "values": ({"columns": ["b"], "values": ["y"]}, table.b.notna() & (table.b != "y")),
        "pattern": ({"columns": ["b"], "pattern": r"x\d|y"}, table.b == "x22"),
        "formula": ({"formula": "a < 40 * c"}, table.a >= 40 * table.c),
    }
    rules = [{"method": method, "severity": "warning"} | keys for method, (keys, _) in failing.items()]
    job = run(table, {"expect": rules, "duplicates": {"action": "keep"}})
    expected = [(mask.sum(), list(table.index[mask][:10])) for _, mask in failing.values()]
    for results in (job.result.expectations, job.check(table).expectations):
        assert [(result.failed, result.rows) for result in results] == expected


@pytest.mark.parametrize("n_broken, passed", [(2, True), (3, False)])
def test_the_tolerance_is_a_share_of_the_rows(n_broken, passed):
    job = run(MEMBERS, {"expect": AGE | {"tolerance": 0.05}})
    assert job.check(with_cell("age", 150, list(range(n_broken)))).passed is passed


def test_a_rule_of_severity_warning_lets_the_rows_through():
    job = run(with_cell("age", 150), {"expect": [AGE | {"severity": "warning"}]})
    assert "expectation_failed" in codes(job.result.warnings)
    assert "expectation_failed" in codes(job.transform(with_cell("age", 150)).attrs["warnings"])
    assert job.check(with_cell("age", 150)).passed


def test_row_count_is_tested_by_jobs_and_check_only():
    spec = {"expect": [{"method": "row_count", "min": 30}]}
    job = run(MEMBERS, spec)
    assert len(job.transform(MEMBERS[:5])) == 5
    assert [(result.passed, result.failed) for result in job.check(MEMBERS[:5]).expectations] == [(False, 25)]
    with refusal("expectation_failed", "at least 30"):
        run(MEMBERS[:5], spec)


def test_a_word_among_numbers_fails_the_rule_and_not_the_reading(pipeline):
    rows = csv(with_cell("age", "BANANA"))
    assert problem_of(lambda: pipeline.predict(rows)).errors[0].example == {"age": "BANANA"}
    assert pipeline.check(rows).expectations[2].rows == [7]
    with refusal("expectation_failed", "BANANA"):
        run(rows, {"expect": [AGE]})


def test_a_word_that_the_rule_tolerates_is_still_refused_in_a_feature():
    with refusal("invalid_cell", "BANANA"):
        run(MEMBERS, {"expect": AGE | {"tolerance": 0.5}}).transform(with_cell("age", "BANANA"))


def test_a_pattern_sees_numbers_as_they_were_written():
    job = run(
        csv(MEMBERS, float_format="%.2f"),
        {"expect": {"method": "pattern", "columns": ["fee"], "pattern": r"\d+\.\d\d"}},
    )
    assert job.check(csv(MEMBERS, float_format="%.2f")).passed
    assert job.check(csv(MEMBERS, float_format="%.3f")).expectations[0].example == {"fee": "10.500"}


def test_rules_see_values_after_clean_and_derive_and_before_imputation():
    spec = {
        "clean": {"method": "range", "columns": ["age"], "max": 120},
        "derive": {"days": "end - start"},
        "impute": {"method": "mean"},
        "expect": [AGE, {"method": "not_null", "columns": ["age"]}, {"method": "range", "columns": ["days"], "min": 0}],
    }
    checked = run(MEMBERS, spec).check(with_cell("end", "2023-01-01", 9, with_cell("age", 150)))
    assert [result.rows for result in checked.expectations] == [[], [7], [9]]


@pytest.mark.parametrize(
    "spec, rows",
    [
        ({}, pd.concat([MEMBERS, MEMBERS[:2]])),
        ({"duplicates": {"action": "merge", "key": ["member_id"]}}, pd.concat([with_cell("name", None), MEMBERS[7:8]])),
        ({"clean": AGE | {"action": "drop_rows"}}, with_cell("name", None, 7, with_cell("age", 150))),
    ],
    ids=["copies", "merged", "dropped"],
)
def test_rules_skip_the_new_rows_that_a_job_would_have_dropped(spec, rows):
    job = run(rows, spec | {"features": ["age"], "expect": RULES})
    assert len(job.transform(rows)) == len(rows)


def test_formulas_are_tested_on_merged_rows_as_in_the_job():
    rows = pd.concat([with_cell("age", None), MEMBERS[7:8]])
    spec = {"duplicates": {"action": "merge", "key": ["member_id"]}, "derive": {"months": "12 * age"}}
    job = run(rows, spec | {"expect": {"method": "not_null", "columns": ["months"]}})
    assert job.check(rows).passed


def test_new_rows_need_every_column_that_a_rule_names_but_the_target(pipeline):
    assert len(pipeline.predict(MEMBERS.drop(columns="fee"))) == 40
    with refusal("missing_column", "'code'"):
        pipeline.predict(MEMBERS.drop(columns="code"))


def test_a_test_dataset_must_meet_the_rules_too():
    with refusal("expectation_failed", "In the test dataset"):
        run(MEMBERS, {"expect": [AGE]}, test=with_cell("age", 150))


@pytest.mark.parametrize(
    "rule, words",
    [
        ({"method": "not_null"}, "needs 'columns'"),
        ({"method": "not_null", "columns": ["agee"]}, "Did you mean 'age'"),
        ({"method": "range", "columns": ["age"]}, "`min` or `max`"),
        ({"method": "range", "columns": ["plan"], "min": 0}, "range is of numbers"),
        ({"method": "range", "columns": ["start"], "min": 0}, "range is of numbers"),
        ({"method": "pattern", "columns": ["code"], "pattern": "(?=K)"}, "RE2"),
        ({"method": "pattern", "columns": ["code"], "pattern": "a)(b"}, "RE2"),
        ({"method": "formula", "formula": "agee > 0"}, "Did you mean 'age'"),
        ({"method": "formula", "formula": "age +"}, "cannot be read"),
        ({"method": "formula", "formula": "age + 1"}, "must be a condition"),
        ({"method": "formula", "formula": "plan > 1"}, "of one kind"),
        ({"method": "row_count", "min": 5, "columns": ["age"]}, "does not go with"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rule_that_cannot_be_tested_is_an_error_in_the_spec(rule, words):
    with refusal("invalid_spec", "/spec/expect/0", words):
        run(MEMBERS, {"expect": [rule]})


@pytest.mark.parametrize("rule", [{"columns": ["absent"]}, {"columns": ["plan"]}])
def test_an_export_whose_rules_do_not_fit_its_inputs_is_refused(pipeline, rule):
    exported = pipeline.pipeline.model_dump(mode="json")
    exported["expect"][2] |= rule
    with refusal("invalid_pipeline", "/expect"):
        foldwise.load(exported)


def test_kept_columns_are_copied_in_their_training_types_or_as_sent(pipeline):
    rows = pipeline.predict(csv(MEMBERS.assign(store="007")), keep=["store", "age", "START"])
    assert list(rows.columns[: list(rows.columns).index("prediction")])[-3:] == ["store", "age", "START"]
    assert (rows.store[0], rows.age[0], rows.START[0]) == ("007", 20, pd.Timestamp("2024-01-01"))


def test_a_kept_column_does_not_replace_the_feature_of_its_name(pipeline):
    rows = pipeline.transform(MEMBERS, keep=["age"])
    assert list(rows.age_2) == list(MEMBERS.age) and rows.age.max() < 3


def test_keeping_a_column_that_was_not_sent_is_refused(pipeline):
    with refusal("/query/keep", "Did you mean 'plan'"):
        pipeline.predict(MEMBERS, keep=["plans"])
