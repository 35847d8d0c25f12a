"""The report and Swagger UI, as text and in a real browser."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from service_core.report.page import render_report
from tests.support import QUICK, customers, run

HOSTILE = "<script>alert(1)</script>$x^$"


def report(table, spec):
    job = run(table, spec)
    return render_report(job.spec, job.result, job.pipeline, job.sketches, source="test")


def awkward_report():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(np.where(rng.random((200, 295)) < 0.1, np.nan, rng.normal(size=(200, 295))))
    table = customers().join(wide.add_prefix("a_long_name_without_any_spaces_" * 3)).rename(columns={"age": HOSTILE})
    table = table.assign(left=table.left.map({"yes": "流失", "no": HOSTILE}), city=table.city.replace("Oslo", "上海"))
    return report(table, {"target": "left", "bias_variance": {"rounds": 5}, "outliers": {"method": "iqr"}})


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


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.mark.browser
@pytest.mark.parametrize("width", [360, 1200])
def test_a_report_of_300_columns_fits_the_screen(browser, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.set_content(awkward_report())
    assert page.evaluate("document.documentElement.scrollHeight") < 8000
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    expect(page.get_by_role("columnheader", name=HOSTILE).first).to_be_visible()


@pytest.mark.browser
def test_swagger_runs_the_example_and_a_file_with_no_other_host(browser, api, tmp_path):
    page, requested = browser.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(str(api.base_url))
    expect(page.get_by_role("button", name="Authorize")).to_be_visible(timeout=30_000)
    operation = page.locator("#operations-jobs-create_job")
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()

    def execute():
        with page.expect_response("**/v1/jobs?*") as answer:
            operation.get_by_role("button", name="Execute").click()
        return answer.value.json()

    assert execute()["state"] == "succeeded"
    operation.get_by_label("Request content type").select_option("multipart/form-data")
    customers().rename(columns={"spend": "rent"}).to_csv(tmp_path / "t.csv", index=False)
    operation.locator("input[type=file]").set_input_files(tmp_path / "t.csv")
    assert execute()["result"]["rows"]["read"] == 200
    assert all(url.startswith((str(api.base_url), "data:", "blob:")) for url in requested)
