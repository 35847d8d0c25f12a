"""Warnings about how new rows differ from the training rows."""

import numpy as np
import pandas as pd
import pytest

from tests.support import QUICK, codes, customers, run


def warned(rows, code):
    return [item["columns"] for item in rows.attrs["warnings"] if item["code"] == code]


@pytest.mark.parametrize("share_of_ones, sent", [(0.95, 0), (0.05, 1), (0.05, -1), (0.5, 0)])
def test_a_flag_that_becomes_constant_has_drifted(share_of_ones, sent):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"flag": (rng.random(1000) < share_of_ones).astype(int), "x": rng.normal(size=1000)})
    assert warned(run(table, {}).transform(table[:200].assign(flag=sent)), "drift") == [["flag"]]


def test_counts_with_many_ties_do_not_drift_by_chance():
    def counts(n, seed):
        rng = np.random.default_rng(seed)
        return pd.DataFrame({"claims": rng.poisson(0.3, n), "grade": rng.integers(1, 6, n), "x": rng.normal(size=n)})

    job = run(counts(1000, 0), {})
    assert not any(warned(job.transform(counts(150, seed)), "drift") for seed in range(1, 21))


def daily_sales(start, days):
    rng = np.random.default_rng(days)
    return pd.DataFrame({"day": pd.date_range(start, periods=days), "sales": rng.normal(100, 10, days)})


def test_later_dates_and_what_is_derived_from_them_are_not_drift():
    job = run(daily_sales("2022-01-01", 730), {"derive": {"season": "month(day)"}})
    assert not warned(job.transform(daily_sales("2024-01-01", 60)), "drift")


def test_dates_that_fall_back_to_1970_are_drift():
    job = run(daily_sales("2022-01-01", 730), {})
    assert warned(job.transform(daily_sales("1970-01-01", 60)), "drift") == [["day"]]


def test_a_month_that_training_never_saw_is_clipped_and_reported():
    job = run(daily_sales("2024-01-01", 182), {"scaler": {"method": "none"}})
    rows = job.transform(daily_sales("2024-10-01", 1))
    assert list(rows.day_month) == [6]
    assert any(item["message"].startswith("The month of 'day' is outside") for item in rows.attrs["warnings"])


def test_the_year_is_not_clipped():
    job = run(daily_sales("2022-01-01", 730), {"scaler": {"method": "none"}})
    assert list(job.transform(daily_sales("2025-03-01", 1)).day_year) == [2025]


@pytest.fixture(scope="module")
def spending():
    return run(customers().drop(columns="left"), {"target": "spend"} | QUICK)


def test_null_is_reported_only_where_training_had_none(spending):
    rows = spending.predict(customers(3, gaps=0).assign(age=None, visits=None))
    assert warned(rows, "missing_inputs") == [["visits"]]


def test_a_row_without_any_input_is_reported_even_if_training_had_missing_values():
    job = run(customers(), {"target": "spend", "features": ["age", "city"]} | QUICK)
    rows = job.predict(b'[{"age": null, "city": null}, {"age": 40, "city": "Oslo"}]')
    assert warned(rows, "missing_inputs") == [["age", "city"]]


def test_ordinary_rows_raise_no_warning(spending):
    assert not codes(spending.predict(customers(100, seed=1)).attrs["warnings"])


@pytest.mark.parametrize(
    "name, trained, sent, drifts",
    [("month", 12, 1, False), ("Month", "Jan", "Feb", False), ("year", 2024, 2025, False), ("year", 2024, 1990, True),
     ("months_employed", 1, 2, True), ("week", 5, 5000, True), ("day", "Mon", "Sun", True)],
)  # fmt: skip
def test_the_next_period_in_a_calendar_column_is_not_drift(name, trained, sent, drifts):
    table = customers()[["visits"]]
    job = run(table.assign(**{name: trained}), {"features": ["visits", name]})
    assert warned(job.transform(table.assign(**{name: sent})), "drift") == ([[name]] if drifts else [])
