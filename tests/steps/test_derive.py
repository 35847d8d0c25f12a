"""Formulas, against pandas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldwise
from service_core.problems import Problem
from tests.support import QUICK, codes, customers, refusal, run

ROWS = pd.DataFrame(
    {
        "a": [1.0, 4.0, np.nan, 0.0],
        "2nd b": [2.0, 2.0, 3.0, 5.0],
        "面积": [10.0, 20.0, 30.0, 45.0],
        "start": pd.to_datetime(["2024-01-01", "2024-02-28", None, "2023-12-31"]),
        "end": pd.to_datetime(["2024-01-31", "2024-03-01", "2024-01-01", "2024-12-31"]),
        "who": ["Ng, Mr. Li", "Roy, Miss. Ana", "Nobody", None],
    }
)
A, B = ROWS.a, ROWS["2nd b"]


def derived(formula):
    return run(ROWS, {"derive": {"z": formula}}).data(stage="cleaned").z


@pytest.mark.parametrize(
    "formula, expected",
    [
        ("a + `2nd b` * 2 - -1", A + B * 2 + 1),
        ("面积 / a", (ROWS["面积"] / A).replace(np.inf, np.nan)),
        ("a ** 0", A * 0 + 1),
        ("面积 // 7 + 面积 % 7", ROWS["面积"] // 7 + ROWS["面积"] % 7),
        ("log(a) + sqrt(abs(-a))", np.log(A.replace(0, np.nan)) + A**0.5),
        ("min(a, `2nd b`, 3) + max(a, 2)", np.minimum(np.minimum(A, B), 3) + np.maximum(A, 2)),
        ("a > 0 and not `2nd b` != 2", [1, 1, np.nan, 0]),
        ("a == 4 or `2nd b` >= 5", [0, 1, np.nan, 1]),
        ("where(a > 0, log(a), -1)", [0, np.log(4), np.nan, -1]),
        ("missing(a)", [0, 0, 1, 0]),
        ("end - start", (ROWS.end - ROWS.start).dt.days),
        ("end - '2024-01-01'", (ROWS.end - pd.Timestamp("2024-01-01")).dt.days),
        ("month(start + 2)", (ROWS.start + pd.Timedelta(days=2)).dt.month),
        ("day(start - 3)", (ROWS.start - pd.Timedelta(days=3)).dt.day),
        ("weekday(end)", ROWS.end.dt.day_of_week),
        ("who == ' NOBODY'", [0, 0, 1, np.nan]),
        ("length(who)", ROWS.who.str.len()),
        (r"number(extract(面积, '^\d'))", [1, 2, 3, 4]),
    ],
)  # fmt: skip
def test_numbers_are_pandas(formula, expected):
    np.testing.assert_allclose(derived(formula).astype(float), np.array(expected, dtype=float))


@pytest.mark.parametrize(
    "formula, expected",
    [
        (r"extract(who, '\b(M\w+)\.')", ["Mr", "Miss", "-", "-"]),
        ("where(a > 2, 'large', 'small')", ["small", "large", "-", "small"]),
        ("where(a > 2 and (a > 1), 'IF(<>;', '=')", ["=", "IF(<>;", "-", "="]),
    ],
)
def test_labels(formula, expected):
    assert list(derived(formula).astype(object).fillna("-")) == expected


@pytest.mark.parametrize(
    "formula, words",
    [
        ("__import__('os').system('x')", "cannot hold"),
        ("open('x')", "no function"),
        ("a.real", "backticks"),
        ("[n for n in a]", "cannot hold"),
        ("a ^ 2", "**"),
        ("=a / 2", "Leave out the ="),
        ("IF(a>1,1,0)", "where(condition"),
        ("2 * if (a>1; 1; 0)", "character 5"),
        ("who & who", "concat(a, b)"),
        ("AND(a>1, a<3)", "a and b"),
        ("a <> 1", "!="),
        ("max(a; 1)", "commas"),
        ("1 + 面积 + wo", "character 10"),
        ("a +", "cannot be read"),
        ("a # b", "backticks"),
        ("1 < a < 3", "two things"),
        ("who * 2", "needs numbers"),
        ("who == 1", "one kind"),
        ("log(a, 2)", "1 argument"),
        ("extract(who, who)", "in quotes"),
        ("extract(who, '(?=x)')", "RE2"),
        ("end > 'soon'", "two dates"),
        ("z + 1", "no column"),
        ("a+" * 600 + "a", "1,000 characters"),
        ("-" * 900 + "a", "100 levels"),
    ],
)
def test_a_fault_is_pointed_at(formula, words):
    with refusal("/spec/derive/z", words):
        derived(formula)


@given(
    st.lists(
        st.sampled_from([*"a+-*/()<,'`0 .=", "who", "end", "where(", "max(", "extract(", "not ", "**", "1e308"]),
        max_size=9,
    )
)
def test_any_text_is_a_column_or_a_refusal(pieces):
    try:
        assert len(derived("".join(pieces))) == len(ROWS)
    except Problem as problem:
        assert problem.details.status == 422


def test_a_pattern_that_backtracks_elsewhere_ends():
    rows = pd.DataFrame({"text": ["a" * 5000 + "!", "aa"]})
    assert run(rows, {"derive": {"z": "extract(text, '^(a+)+$')"}}).data(stage="cleaned").z.isna().tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    "spec, words",
    [
        ({"derive": {"z": "spend * 2"}}, "leak"),
        ({"derive": {"age": "age + 1"}}, "new name"),
        ({"derive": {"z": "age"}, "target": "z"}, "target_transform"),
        ({"derive": {"z": "age"}, "clean": {"method": "range", "columns": ["z"], "min": 0}}, "before `derive`"),
    ],
)
def test_what_would_leak_or_overwrite_is_refused(spec, words):
    with refusal(words):
        run(customers(), {"target": "spend"} | spec)


def test_an_undefined_value_is_reported():
    assert "undefined_value" in codes(run(ROWS, {"derive": {"z": "1 / a"}}).result.warnings)


SPEC = {
    "target": "spend",
    "derive": {"rate": "visits / age", "z": "rate * 2", "unused": "income + 1"},
    "features": ["z"],
}


def test_new_rows_need_only_the_sources():
    pipeline = foldwise.load(run(customers(), SPEC | QUICK).pipeline.model_dump(mode="json"))
    assert pipeline.transform(b"age,visits\n40,10\n", stage="cleaned").z.tolist() == [0.5]


def test_a_test_dataset_gets_the_derived_columns():
    test = customers(30, seed=1, gaps=0)
    job = run(customers(), SPEC | QUICK, test=test)
    np.testing.assert_allclose(job.data("test", "cleaned").z, 2 * test.visits / test.age)


def test_a_derived_column_can_hold_the_groups():
    spec = {"target": "spend", "derive": {"band": "visits // 3"}, "split": {"strategy": "group", "column": "band"}}
    folds = run(customers(), spec | QUICK).held_out_predictions().fold
    assert folds.groupby(customers().visits // 3).nunique().max() == 1


FLAGGED = customers().assign(alone=lambda rows: rows.visits < 10)


@pytest.mark.parametrize("formula", ["alone == 'true'", "alone == True", "where(alone, 1, 0)", "alone and 1"])
@pytest.mark.parametrize("cell", ["true", "1", "TRUE"])
def test_a_source_is_read_as_in_training(formula, cell):
    job = run(FLAGGED, {"derive": {"z": formula}, "features": ["z"]})
    assert job.transform(f"alone\n{cell}\n".encode(), stage="cleaned").z.tolist() == [1]


def test_an_unseen_level_of_a_source_is_reported():
    job = run(customers(), {"derive": {"z": "plan == 'plus'"}, "features": ["z"]})
    assert "unseen_level" in codes(job.transform(b"plan\nP\n").attrs["warnings"])


def test_a_pipeline_loads_though_its_extremes_together_have_no_logarithm():
    rows = pd.DataFrame({"all": [11.0, 10, 12, 9, 10], "some": [10.0, 1, 2, 3, 0], "more": [0.0, 8, 1, 1, 2]})
    job = run(rows, {"derive": {"z": "all - some - more"}, "power": {"method": "log", "columns": ["z"]}})
    pd.testing.assert_frame_equal(
        foldwise.load(job.pipeline.model_dump(mode="json")).transform(rows), job.transform(rows)
    )


def test_a_derived_id_comes_along():
    job = run(customers(), {"derive": {"z": "floor(visits)"}, "columns": {"z": {"role": "id"}}})
    assert (
        foldwise.load(job.pipeline.model_dump(mode="json")).transform(customers()).columns[0]
        == job.data().columns[0]
        == "z"
    )
