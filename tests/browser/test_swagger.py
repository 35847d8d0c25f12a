"""Swagger UI, as a new user goes through it."""

import json

import pytest
from playwright.sync_api import expect

from tests.support import QUICK, ROOT, Api, customers

pytestmark = pytest.mark.browser
FORM, JSON = "multipart/form-data", "application/json"


class Operation:
    def __init__(self, page, name):
        self.page, self.block = page, page.locator(f"#operations-{name}")
        self.toggle()
        self.press("Try it out")

    def toggle(self):
        self.block.locator(".opblock-summary-control").click()

    def press(self, name):
        self.block.get_by_role("button", name=name).click()

    def settle(self):
        self.page.wait_for_timeout(600)  # Swagger UI takes in what is typed after a delay

    def send_as(self, content_type):
        self.block.get_by_label("Request content type").select_option(content_type)
        self.settle()

    def choose_file(self):
        self.block.locator("input[type=file]").set_input_files(ROOT / "examples/rentals.csv")
        self.settle()

    def execute(self):
        with self.page.expect_response("**/v1/**") as answer:
            self.press("Execute")
        return answer.value


@pytest.fixture
def jobs(page, api):
    page.goto(f"{api.base_url}/docs")
    return Operation(page, "jobs-create_job")


@pytest.mark.parametrize("example", ["rows", "steps", "auto"])
def test_the_examples_run_as_they_stand_with_a_short_answer(jobs, example):
    jobs.block.locator(".examples-select-element").select_option(example)
    jobs.settle()
    answer = jobs.execute().json()
    assert answer["state"] != "failed" and len(json.dumps(answer, indent=1).splitlines()) < 3000


def test_execute_without_a_file_says_so(page, api):
    page.goto(f"{api.base_url}/docs")
    upload = Operation(page, "datasets-upload_dataset")
    upload.execute()
    expect(upload.block).to_contain_text("No file was sent")


def test_switching_between_a_form_and_json_leaves_no_junk(jobs):
    jobs.send_as(FORM)
    jobs.choose_file()
    assert jobs.execute().json()["name"] == "rentals.csv"
    jobs.send_as(JSON)
    assert list(json.loads(jobs.block.locator("textarea").input_value())) == ["spec", "data"]


@pytest.mark.parametrize("how", ["reopening", "reset"])
def test_a_form_that_lost_its_file_sends_no_stand_in(jobs, how):
    jobs.send_as(FORM)
    jobs.choose_file()
    if how == "reset":
        jobs.press("Reset")
    else:
        jobs.toggle()
        jobs.toggle()
    jobs.settle()
    assert "No file" in jobs.execute().json()["detail"]
    expect(jobs.block.get_by_label("Request content type")).to_have_value(FORM)


def test_rare_options_come_after_the_body(jobs):
    expect(jobs.block.locator("tr[data-param-name=encoding]")).to_have_count(0)
    jobs.press("Show the options")
    expect(jobs.block.locator("tr[data-param-name=encoding]")).to_be_visible()


def test_the_landing_text_leads_to_its_routes(page, api):
    page.goto(f"{api.base_url}/docs")
    page.locator(".info").get_by_role("link", name="report").click()
    expect(
        page.locator("#operations-job_outputs-get_report").get_by_role("button", name="Try it out")
    ).to_be_in_viewport()


def test_the_report_downloads_with_keys_on(page, tmp_path):
    with Api(tmp_path, API_KEYS="team:" + "k" * 20) as api:
        api.headers["authorization"] = "Bearer " + "k" * 20
        job = api.run(customers(), {"target": "spend"} | QUICK)
        page.goto(f"{api.base_url}/docs")
        page.get_by_role("button", name="Authorize", exact=True).first.click()
        page.locator(".modal-ux input").fill("k" * 20)
        page.get_by_label("Apply credentials").click()
        page.get_by_role("button", name="Close").click()
        report = Operation(page, "job_outputs-get_report")
        report.block.get_by_placeholder("id", exact=True).fill(job["id"])
        report.settle()
        report.execute()
        with page.expect_download() as download:
            report.block.get_by_role("link", name="Download file").click()
        assert (
            download.value.suggested_filename == "report.html"
            and "Predicting spend" in download.value.path().read_text()
        )


def test_a_link_in_the_introduction_opens_a_collapsed_group(page, api):
    page.goto(f"{api.base_url}/docs")
    page.locator("#operations-tag-datasets").click()
    expect(page.locator("#operations-datasets-upload_dataset")).to_have_count(0)
    page.get_by_role("link", name="POST /v1/datasets", exact=True).click()
    expect(page.locator("#operations-datasets-upload_dataset.is-open")).to_be_in_viewport()
