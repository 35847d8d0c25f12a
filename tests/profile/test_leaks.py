"""Leaks as they occur in business tables, and strong features that are none."""

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.support import customers

N = 600
RNG = np.random.default_rng(1)
CHURN = customers(N).drop(columns="spend").rename(columns={"left": "y"})
HAS_LEFT = (CHURN.y == "yes").to_numpy()
IS_RECORDED = HAS_LEFT & (RNG.random(N) < 0.7)
REASONS = RNG.choice(["price", "moved", "service"], N)
SALES = customers(N, gaps=0).drop(columns=["left", "spend"]).assign(area=RNG.integers(40, 200, N))
SALES["y"] = (SALES.area * RNG.lognormal(8, 0.4, N)).round(-2)
CLAIMS = SALES.assign(y=SALES.y * HAS_LEFT)
STATUSES = CHURN.assign(y=np.where(HAS_LEFT, "left", RNG.choice(["active", "paused"], N)))

CERTAIN = {
    "closing reason": CHURN.assign(z=np.where(IS_RECORDED, REASONS, None)),
    "reason with a default": CHURN.assign(z=np.where(IS_RECORDED, REASONS, "still here")),
    "closing date": CHURN.assign(z=pd.date_range("2020", periods=N).where(IS_RECORDED)),
    "cleared on leaving": CHURN.assign(z=np.where(IS_RECORDED, np.nan, RNG.normal(size=N))),
    "refund": CHURN.assign(z=IS_RECORDED * RNG.gamma(2, 50, N)),
    "price per area": SALES.assign(z=(SALES.y / SALES.area).round(2)),
}
POSSIBLE = {
    "flipped labels": CHURN.assign(z=HAS_LEFT ^ (RNG.random(N) < 0.01)),
    "additive noise": SALES.assign(z=SALES.y + RNG.normal(0, 0.1 * SALES.y.std(), N)),
    "relative noise": SALES.assign(z=SALES.y * RNG.normal(0.03, 0.001, N)),
    "type of claim": CLAIMS.assign(z=np.where(HAS_LEFT, REASONS, None)),
    "one of three classes": STATUSES.assign(z=np.where(IS_RECORDED, REASONS, None)),
}


def leaks_and_ignored(table):
    profile = foldwise.profile(table, "y")
    leaks = [(found.columns, found.severity) for found in profile.findings if found.code == "target_leak"]
    return leaks, list(profile.suggested_spec.get("columns", {}))


@pytest.mark.parametrize("name", CERTAIN)
def test_a_certain_leak_is_serious_and_left_out_of_the_suggested_spec(name):
    assert leaks_and_ignored(CERTAIN[name]) == ([(["z"], "serious")], ["z"])


@pytest.mark.parametrize("name", POSSIBLE)
def test_what_may_be_a_strong_feature_is_a_warning_and_stays_in_the_suggested_spec(name):
    assert leaks_and_ignored(POSSIBLE[name]) == ([(["z"], "warning")], [])


def test_both_factors_of_a_product_are_named():
    table = SALES.assign(y=SALES.area * SALES.visits.round(), visits=SALES.visits.round())
    ((columns, _),), _ = leaks_and_ignored(table)
    assert sorted(columns) == ["area", "visits"]


def test_a_difference_of_two_readings_is_found_among_many_better_correlated_columns():
    rng = np.random.default_rng(0)
    y, start = rng.normal(size=N), rng.normal(0, 50, N)
    table = pd.DataFrame(y[:, None] + rng.normal(0, 3, (N, 15))).add_prefix("x").assign(a=start, b=start + y, y=y)
    ((columns, _),), _ = leaks_and_ignored(table)
    assert sorted(columns) == ["a", "b"]


@pytest.mark.parametrize(
    "table",
    [
        CHURN.assign(z=IS_RECORDED & (RNG.random(N) < 0.7)),
        CHURN.assign(z=np.where(RNG.random(N) < np.where(HAS_LEFT, 0.7, 0.1), REASONS, None)),
        SALES.assign(**{name: SALES.y * RNG.normal(1, 0.05, N) for name in ("length", "width")}),
    ],
    ids=["a flag that implies the class", "commoner in one class", "two strong measurements"],
)
def test_an_honest_strong_feature_is_no_leak(table):
    assert leaks_and_ignored(table) == ([], [])


def test_each_of_two_breakdowns_of_a_total_is_named_as_a_sum():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.normal([9000, 2000], [300, 100], (N, 2)).round(), columns=["private", "public"])
    table["y"] = table.private + table.public
    table["services"] = (0.64 * table.y + rng.normal(0, 60, N)).round()
    table["goods"] = table.y - table.services
    leaks = [item for item in foldwise.profile(table, "y").findings if item.code == "target_leak"]
    assert sorted(sorted(item.columns) for item in leaks) == [["goods", "services"], ["private", "public"]]
    assert all("add up" in item.message for item in leaks)
