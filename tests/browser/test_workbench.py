"""The workbench, from a file to a prediction."""

import json

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support import HOSTILE, ROOT, Api, customers, ok

pytestmark = pytest.mark.browser
KEY = "k" * 20


def choose(page, table, part="data", encoding="utf-8"):
    content = table.to_csv(index=False).encode(encoding)
    page.set_input_files(f"#{part}-file", {"name": "people.csv", "mimeType": "text/csv", "buffer": content})


def open_page(page, api):
    page.goto(str(api.base_url))
    page.wait_for_selector("body[data-ready]", state="attached")


def start(page, api, table=None, target="spend"):
    open_page(page, api)
    choose(page, customers() if table is None else table)
    page.get_by_label("Column to predict").select_option(label=target)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def spec_of(page):
    return json.loads(page.get_by_role("textbox", name="The spec").input_value())


def downloaded(page, button):
    with page.expect_download() as download:
        press(page, button)
    return download.value


def from_file_to_prediction(page):
    page.set_input_files("#data-file", ROOT / "examples/rentals.csv")
    expect(page.locator("#data-view")).to_contain_text("244 rows")
    page.get_by_label("Column to predict").select_option(label="rent")
    press(page, "Run")
    expect(page.frame_locator("#report").get_by_role("heading", name="Predicting rent")).to_be_visible()
    cleaned = downloaded(page, "Cleaned CSV")
    assert (cleaned.suggested_filename, len(pd.read_csv(cleaned.path()))) == ("rentals-cleaned.csv", 240)
    page.set_input_files("#predict-file", ROOT / "examples/new_rentals.csv")
    predictions = pd.read_csv(downloaded(page, "Download the predictions").path())
    assert list(predictions) == ["flat_id", "prediction", "lower", "upper"]


def test_from_a_file_to_a_prediction_on_a_phone(page, api):
    page.set_viewport_size({"width": 360, "height": 740})
    open_page(page, api)
    from_file_to_prediction(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_with_keys_it_asks_once(page, tmp_path):
    with Api(tmp_path, API_KEYS=f"team:{KEY}") as api:
        page.goto(str(api.base_url))
        page.get_by_label("API key").fill("a wrong one")
        page.keyboard.press("Enter")
        expect(page.get_by_text("not accepted")).to_be_visible()
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
        from_file_to_prediction(page)
        page.reload()
        expect(page.locator("#predictions")).to_contain_text("F0241")
        assert KEY not in page.content()


def test_a_fix_is_applied_by_its_button(page, api):
    table = customers(gaps=0)
    table.loc[:19, "age"] = -999
    start(page, api, table)
    page.locator(".notice", has_text="-999").get_by_role("button").click()
    assert spec_of(page) == {"target": "spend", "columns": {"age": {"missing_values": [-999]}}}


def test_the_form_offers_what_the_schema_has_and_works_by_keyboard(page, api):
    start(page, api)
    page.locator("summary", has_text="Outliers").focus()
    page.keyboard.press("Enter")
    method = page.get_by_label("Outliers method")
    schemas = ok(api.get("/openapi.json"))["components"]["schemas"]
    expect(method.locator("option")).to_have_text(["Default", *schemas["OutlierRule"]["properties"]["method"]["enum"]])
    page.keyboard.press("Tab")
    page.keyboard.type("iqr")
    page.get_by_label("Factor").fill("2.5")
    assert spec_of(page)["outliers"] == {"method": "iqr", "factor": 2.5}
    expect(page.locator("#curl")).to_contain_text('"factor": 2.5')


def test_runs_are_compared(page, api):
    start(page, api)
    press(page, "Run")
    expect(page.locator("#result")).to_be_visible()
    page.get_by_role("textbox", name="The spec").fill('{"target": "spend", "model": {"method": "dummy"}}')
    press(page, "Run")
    expect(page.locator("#runs tr", has_text="ridge")).to_contain_text("beyond chance")


def test_a_run_outlives_a_reload_and_can_be_cancelled(page, api):
    start(page, api, customers(1500))
    slow = {"target": "spend", "model": {"method": "forest", "n_estimators": 5000}}
    page.get_by_role("textbox", name="The spec").fill(json.dumps(slow))
    press(page, "Run")
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.reload()
    press(page, "Cancel")
    expect(page.locator("#run-error")).to_contain_text("cancelled")
    assert spec_of(page) == slow


def test_a_file_in_another_encoding_is_read_again(page, api):
    open_page(page, api)
    choose(page, customers().replace("Oslo", "Tromsø"), encoding="cp1252")
    expect(page.locator("#data-error")).to_contain_text("encoding")
    page.get_by_label("Encoding").fill("cp1252")
    press(page, "Read again")
    expect(page.locator("#data-view")).to_contain_text("Tromsø")


def test_users_text_stays_text(page, api):
    markup = f'<img src=x onerror="throw 1">{HOSTILE}'
    start(page, api, customers().rename(columns={"spend": markup}).replace("Oslo", markup), markup)
    press(page, "Run")
    expect(page.frame_locator("#report").get_by_role("heading", level=1)).to_contain_text(markup)
    assert page.locator("main img, main script").count() == 0
