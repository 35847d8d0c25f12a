"""The report as text."""

import pytest

from tests.support import QUICK, awkward_report, customers, run


def report(table, spec):
    return run(table, spec).report()


@pytest.mark.parametrize(
    "spec, words",
    [
        ({}, ["The table was cleaned"]),
        ({"target": "city", "split": {"folds": None}}, ["Confusion matrix"]),
        ({"target": "spend", "split": {"strategy": "loo"}} | QUICK, ["Residuals"]),
        (
            {"target": "spend", "model": {"method": "gradient_descent", "epochs": 9}, "learning_curve": {},
             "search": {"grid": {"model.learning_rate": [0.01, 0.1, 99]}}, "bias_variance": {"rounds": 5}},
            ["Verdict", "Noise, at most", "The trade-off", "Training rows", "Epoch", "diverged"],
        ),
    ],
)  # fmt: skip
def test_the_report_shows_what_the_job_has(spec, words):
    page = report(customers().assign(flat=1.0), spec)
    assert [word for word in words if word not in page] == []


def test_the_report_keeps_text_as_text():
    page = awkward_report()
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page and "流失" in page and "src=" not in page
