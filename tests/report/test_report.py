"""The report as text."""

import re

import pytest

from tests.support import QUICK, ROOT, awkward_report, customers, run


def report(table, spec):
    return run(table, spec).report()


@pytest.mark.parametrize(
    "spec, words",
    [
        ({}, ["The table was cleaned"]),
        ({"target": "city", "split": {"folds": None}}, ["A: Cork", "Class by class"]),
        ({"target": "spend", "split": {"strategy": "loo"}} | QUICK, ["Errors on held-out rows"]),
        (
            {"target": "spend", "model": {"method": "gradient_descent", "epochs": 9}, "learning_curve": {},
             "search": {"grid": {"model.learning_rate": [0.01, 0.1, 99]}}, "bias_variance": {"rounds": 5}},
            ["Verdict", "Noise is at most", "The trade-off", "Training rows", "Epoch", "diverged"],
        ),
    ],
)  # fmt: skip
def test_the_report_shows_what_the_job_has(spec, words):
    page = report(customers().assign(flat=1.0), spec)
    assert [word for word in words if word not in page] == []


def test_the_report_keeps_text_as_text():
    page = awkward_report()
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page and "流失" in page and "src=" not in page


def test_importance_and_unused_columns_come_before_the_scores():
    page = report(customers().assign(customer_id=range(200)), {"target": "left"})
    places = [
        page.index(words) for words in ("Which columns matter", "customer_id", "<h2>Scores", "Under another threshold")
    ]
    assert places == sorted(places)


def test_without_a_target_a_serious_warning_leads_and_no_model_is_mentioned():
    table = customers()
    table.loc[:19, "age"] = -999
    text = report(table, {}).partition("<body>")[2].partition('<details class="spec">')[0]
    assert text.index("-999 looks like") < text.index("Rows read")
    assert [word for word in ("was cleaned", "raining", "model", "Missing values become") if word in text] == []


@pytest.mark.parametrize("spec, count", [({}, 0), ({"power": {"method": "log", "columns": ["income"]}}, 1)])
def test_a_second_histogram_is_drawn_only_where_the_shape_changed(spec, count):
    assert report(customers(gaps=0), {"target": "spend"} | QUICK | spec).count("<h3>As the model gets it") == count


def test_dates_and_units_are_shown_as_such():
    page = report(ROOT / "examples/rentals.csv", {"target": "rent"} | QUICK)
    assert (
        re.search(r"Missing values become 2025-\d\d-\d\d", page)
        and re.search(r"off by [\d.]+ €", page)
        and "rentals.csv" in page
    )


def test_a_grid_with_null_has_its_trade_off_and_a_named_winner():
    spec = {"target": "spend", "model": {"method": "tree"}, "search": {"grid": {"model.max_depth": [None, 3]}}}
    page = report(customers(), spec | {"bias_variance": {"rounds": 3}})
    assert "Variance, on its own scale" in page and "The winner, <b>model.max_depth = 3</b>" in page
