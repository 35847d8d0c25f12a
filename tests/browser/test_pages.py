"""The report and Swagger UI in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import HOSTILE, awkward_report, customers

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.mark.parametrize("width", [360, 1200])
def test_a_report_of_300_columns_fits_the_screen(browser, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.set_content(awkward_report())
    assert page.evaluate("document.documentElement.scrollHeight") < 8000
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    expect(page.get_by_role("columnheader", name=HOSTILE).first).to_be_visible()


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
