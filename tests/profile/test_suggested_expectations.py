"""Suggested rules pass their own table and next month's, and stop a broken one."""

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.support import QUICK, ROOT, customers, run

N = 400


def orders(month):
    rng = np.random.default_rng(month)
    return customers(N, seed=month).assign(
        order_id=[f"A-{n}" for n in range(N * month, N * (month + 1))],
        month=month,
        placed=pd.Timestamp(2025, month, 1) + pd.to_timedelta(rng.integers(28, size=N), "D"),
        year=rng.choice([2023, 2024], N) + month // 6,
        postcode=[f"{rng.choice(list('NESW'))}{n}" for n in rng.integers(1000, 9999, N)],
        **{"weight (g)": rng.integers(0, 5000, N)},
    )


@pytest.fixture(scope="module")
def pipeline():
    return run(orders(1), {"expect": foldwise.profile(orders(1)).suggested_expectations})


@pytest.mark.parametrize("month", range(2, 13))
def test_later_months_pass(pipeline, month):
    assert [result.message for result in pipeline.check(orders(month)).expectations if not result.passed] == []


FEBRUARY = orders(2)
IS_TENTH = FEBRUARY.index % 10 == 0


@pytest.mark.parametrize(
    "name, values",
    [
        ("age", FEBRUARY.age * 12),
        ("income", FEBRUARY.income / 1000),
        ("weight (g)", FEBRUARY["weight (g)"] / 1000),
        ("visits", FEBRUARY.visits.mask(IS_TENTH, -1)),
        ("plan", FEBRUARY.plan.mask(IS_TENTH, "not recorded")),
        ("placed", FEBRUARY.placed.mask(IS_TENTH, pd.Timestamp("1900"))),
        ("postcode", FEBRUARY.postcode.str[1:]),
        ("city", None),
        ("order_id", FEBRUARY.order_id.mask(FEBRUARY.index == 7, "A-800")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_break_fails_a_rule_on_its_column(pipeline, name, values):
    checked = pipeline.check(FEBRUARY.assign(**{name: values}))
    assert not checked.passed and {tuple(each.columns) for each in checked.expectations if not each.passed} == {(name,)}


DIRTY = customers(N).assign(
    age=lambda rows: rows.age.mask(rows.index % 5 == 0, -999),
    visits=lambda rows: rows.visits.astype(object).mask(rows.index % 30 == 0, "many"),
    taxed=lambda rows: rows.spend * 1.2,
    **{"class": np.arange(N) % 7, "tiny": np.linspace(1e-12, 1e-9, N), "huge": np.linspace(1e20, 1e25, N)},
)


@pytest.mark.parametrize("table, target", [(DIRTY, None), (DIRTY, "spend"), (ROOT / "examples/rentals.csv", "rent")])
def test_a_table_passes_its_own_rules_with_and_without_the_suggested_spec(table, target):
    profile = foldwise.profile(table, target)
    for spec in ({"target": target}, profile.suggested_spec):
        results = run(table, spec | {"expect": profile.suggested_expectations} | QUICK).result.expectations
        assert results and all(result.passed for result in results)


def test_a_training_row_can_be_predicted_alone_and_without_the_leak():
    profile = foldwise.profile(DIRTY, "spend")
    job = run(DIRTY, profile.suggested_spec | {"expect": profile.suggested_expectations} | QUICK)
    incomplete = DIRTY[DIRTY.income.isna()].drop(columns=["spend", "taxed"])
    assert len(job.predict(incomplete[:1])) == 1
