"""The workbench, used as people do: several files in one visit, two tabs, a fresh browser, a phone, a keyboard."""

import io
import json
import re
import zlib

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.browser.workbench import Workbench
from tests.support import HOSTILE, QUICK, ROOT, SALES, customers, eventually, ok

pytestmark = pytest.mark.browser
RENTALS, NEW_RENTALS = ((ROOT / "examples" / name).read_bytes() for name in ("rentals.csv", "new_rentals.csv"))
# Lists the tabs and filters that reach past the edge of their row or their card.
STICKING_OUT = """() => {
    const right = (element) => Math.round(element.getBoundingClientRect().right);
    const sticksOut = (each) => right(each) > right(each.closest(".tabs, .buttons, .row"));
    return [...document.querySelectorAll(".tabs > *, .segments > *")].filter(sticksOut).map((each) => each.textContent);
}"""


@pytest.fixture
def bench(page, api):
    return Workbench(page, api)


@pytest.fixture
def table(request):
    """Rows that no other test has, since a file that is already stored opens with its runs."""
    return customers(seed=zlib.crc32(request.node.name.encode()))


def workbook(rows):
    """A workbook with the rows on its sheet `Data`, after a sheet with other columns."""
    with pd.ExcelWriter(file := io.BytesIO()) as writer:
        rows.rename(columns=str.upper).add_prefix("other ").to_excel(writer, sheet_name="Summary", index=False)
        rows.to_excel(writer, sheet_name="Data", index=False)
    return file.getvalue()


def from_file_to_prediction(bench):
    bench.drop(RENTALS, name="rentals.csv")
    bench.shows("244 rows")
    bench.field("Column to predict").select_option(label="rent")
    bench.page.get_by_label("Choose automatically").uncheck()
    bench.run()
    assert bench.report_is_painted("Predicting rent")
    bench.follow("Cleaned data")
    bench.shows("was 388 sq ft")
    bench.follow("New rows")
    bench.drop(NEW_RENTALS, "New rows", "new_rentals.csv")
    expect(bench.page.get_by_role("row", name="F0241")).to_contain_text("Hills")


def test_from_a_file_to_a_prediction_on_a_phone(bench):
    bench.page.set_viewport_size({"width": 360, "height": 740})
    from_file_to_prediction(bench.open())
    saved = bench.download("Download the predictions")
    predictions = pd.read_csv(saved.path())
    assert saved.suggested_filename == "new_rentals-predictions.csv"
    assert list(predictions) == [*NEW_RENTALS.decode("utf-8-sig").split()[0].split(";"), "prediction", "lower", "upper"]
    for link in ("Cleaned data", "Use it elsewhere", "Runs", "Set up a run", "Tables"):
        bench.follow(link)
        bench.wait_until_still()
        assert bench.page.evaluate("document.documentElement.scrollWidth") == 360, link
        assert bench.page.evaluate(STICKING_OUT) == [], link


def test_with_keys_it_asks_once(page, keyed_api):
    page.goto(str(keyed_api.base_url))
    page.get_by_label("API key").fill("a wrong one")
    page.keyboard.press("Enter")
    expect(page.get_by_text("not accepted")).to_be_visible()
    page.get_by_label("API key").fill(SALES)
    page.keyboard.press("Enter")
    from_file_to_prediction(Workbench(page, keyed_api))
    page.reload()
    expect(page.get_by_role("row", name="F0241")).to_be_visible()
    assert SALES not in page.content()


def test_the_second_files_report_is_painted(bench, table):
    for name, rows, target in (("first.csv", table, "spend"), ("second.csv", table[:150], "left")):
        bench.start(rows, target, name)
        bench.run()
        assert bench.report_is_painted(f"Predicting {target}")


def test_reading_options_belong_to_one_file(bench, table):
    bench.open().drop(table.assign(city="上海"), encoding="gb18030")
    bench.shows("people.csv was not read")
    bench.press("Simplified Chinese")
    bench.shows("上海")
    bench.unfold("Read it differently")
    bench.field("Last row").fill("11")
    bench.press("Read again")
    bench.shows("10 rows, 7 columns. Read as text, in gb18030")
    bench.follow("Tables")
    bench.drop(table.assign(city="München"))
    bench.shows("München")


def test_an_option_that_a_message_names_is_a_button(bench):
    bench.open().drop(b"7,8,9\n1,2,3\n4,5,6\n")
    bench.press("Header: 1")
    bench.shows("2 rows")


def test_a_file_that_was_read_again_leads_to_its_runs(bench):
    dates = "sold,n\n" + "".join(f"0{n % 5 + 1}/0{n % 3 + 1}/2024,{n * n}\n" for n in range(30))
    bench.start(dates.encode(), name="sales.csv")
    bench.shows("No other problems were found")
    expect(bench.page.get_by_role("button", name="Day first: No")).to_be_visible()
    bench.press("Day first: Yes")
    bench.shows("days first")
    bench.run()
    bench.follow("Tables")
    bench.shows("days first. It has 1 run.")
    bench.drop(dates.encode(), name="sales.csv")
    bench.shows("Another table with this name has 1 run")
    bench.follow("Open that table")
    bench.press("Rename sales.csv")
    bench.field("Name").fill("Sales")
    bench.press("Rename")
    expect(bench.page.get_by_role("heading", level=1)).to_have_text("Sales")
    bench.shows("#1 Cleaning")


def test_another_sheet_starts_without_the_settings_of_the_first(bench, table):
    bench.start(workbook(table), name="sheets.xlsx")
    bench.page.get_by_role("button", name="other PLAN category").click()
    bench.field("Role").select_option(label="ignore")
    bench.press("Done")
    stale = bench.spec
    bench.unfold("Read it differently")
    bench.field("Sheet").fill("Nope")
    bench.press("Read again")
    bench.shows("sheets.xlsx was not read")
    bench.field("Sheet").fill("Data")  # this would fail if there were two forms
    bench.press("Read again")
    bench.shows("sheet “Data”")
    assert bench.spec == {}
    bench.unfold("As JSON and curl")
    bench.field("The spec").fill(json.dumps(stale))
    bench.press("Remove the settings of 1 absent column")
    assert bench.spec == {}


def test_next_months_file_takes_an_earlier_runs_settings(bench, api, table):
    table = table.rename(columns={"plan": "monthly plan"})
    spec = {"target": "spend", "derive": {"double": "age * 2"}, "split": {"folds": 3}} | QUICK
    march = ok(api.post("/v1/datasets", params={"name": "march.csv"}, content=table[:100].to_csv(index=False)))
    api.run(march["id"], spec)
    api.run(march["id"], {})
    bench.start(table[100:], name="april.csv")
    expect(bench.field("Earlier run").locator("option")).to_contain_text(["Cleaning", "Predicting spend · march.csv"])
    bench.field("Earlier run").select_option(index=1)
    bench.press("Use these settings")
    assert bench.spec == spec
    bench.run()


def test_a_late_answer_is_not_shown_under_another_run(bench, api, table):
    dataset = api.upload(table)
    first, second = (api.run(dataset, {"target": target} | QUICK) for target in ("spend", "left"))
    waiting = []
    bench.page.route(f"**/{first['id']}/predict*", lambda route: waiting.append(route))
    bench.open(f"run={first['id']}&view=new").drop(table[:5], "New rows")
    eventually(lambda: bench.page.wait_for_timeout(50) or waiting)
    bench.open(f"run={second['id']}&view=new")
    bench.shows("Predicting left")
    waiting[0].continue_()
    bench.drop(table[:7], "New rows")
    bench.shows("chance of yes")
    assert "lower" not in bench.main.inner_text()


def test_a_fresh_browser_and_the_same_file_find_the_runs_and_their_settings(bench, new_page, table):
    bench.start(table, "spend")
    bench.run()
    other = Workbench(new_page(), bench.api)
    other.start(table)
    other.shows("Runs (1)")
    assert other.spec == {"target": "spend"}
    other.page.goto(bench.page.url)
    assert other.report_is_painted("Predicting spend")


def test_two_tabs_keep_their_own_settings(bench, table):
    bench.start(table, "spend")
    other = Workbench(bench.page.context.new_page(), bench.api)
    other.start(table, "left")
    bench.page.reload()
    expect(bench.field("Column to predict").locator("option:checked")).to_have_text("spend")


def test_old_tables_are_found_renamed_and_deleted(bench, api):
    oldest, *_ = (
        ok(api.post("/v1/datasets", params={"name": f"Shop {n:02}"}, content=f"a,b\n{n},1\n")) for n in range(35)
    )
    job = api.run(oldest["id"], {})
    bench.open().field("Search the tables").fill("shop")
    for last_shown in ("Shop 05", "Shop 00"):
        bench.press("Show more")
        bench.shows(last_shown)
    bench.press("Rename Shop 00")
    bench.field("Name").fill("Old shop")
    bench.page.keyboard.press("Enter")
    expect(bench.page.get_by_role("dialog")).to_have_count(0)
    bench.field("Search the tables").fill("old shop")
    bench.press("Delete Old shop")
    bench.shows("its 1 run will be deleted")
    bench.press("Delete")
    bench.shows("No table has that")
    assert api.get(job["links"]["self"]).status_code == 404
    bench.open(f"table={oldest['id']}").shows("no longer here")


def test_the_earlier_rows_take_no_click_while_a_search_is_pending(bench, api, table):
    api.upload(table)
    waiting = []
    bench.page.route("**/v1/datasets?search=*", lambda route: waiting.append(route))
    bench.open().field("Search the tables").fill("no such table")
    delete = bench.page.get_by_text("Delete", exact=True).first
    delete.click(force=True)
    eventually(lambda: bench.page.wait_for_timeout(50) or waiting)
    waiting[0].continue_()
    bench.shows("No table has that")
    assert bench.page.get_by_role("dialog").count() == 0


def test_auto_is_on_once_a_target_is_chosen(bench, table):
    bench.start(table)
    bench.field("Column to predict").select_option(label="spend")
    assert bench.spec == {"target": "spend", "search": {"auto": True}}


def test_a_fix_keeps_the_users_settings_and_shows_what_changed(bench, table):
    table.loc[:19, "age"] = -999
    bench.start(table, "spend")
    bench.unfold("Model and scoring", "Test split and folds")
    bench.field("Folds").fill("10")
    bench.page.locator(".notice", has_text="-999").get_by_role("button").click()
    bench.shows("Columns › age › Missing values: -999")
    assert bench.spec == {"target": "spend", "split": {"folds": 10}, "columns": {"age": {"missing_values": [-999]}}}
    bench.press("Undo")
    assert bench.spec == {"target": "spend", "split": {"folds": 10}}


def test_another_method_keeps_the_rules_columns(bench, table):
    bench.start(table)
    bench.unfold("Cleaning steps", "Outliers")
    bench.press("Add a rule")
    bench.tick_columns("age", "income")
    schemas = ok(bench.api.get("/openapi.json"))["components"]["schemas"]
    expect(bench.field("Outliers method").locator("option")).to_have_text(
        schemas["OutlierRule"]["properties"]["method"]["enum"]
    )
    bench.field("Outliers method").select_option(label="iqr")
    bench.field("Factor").fill("2,5")
    assert bench.spec == {"outliers": [{"method": "iqr", "columns": ["age", "income"], "factor": 2.5}]}


def test_a_percentage_is_understood_and_an_error_is_shown_at_its_field(bench, table):
    bench.start(table, "spend")
    bench.unfold("Model and scoring", "Test split and folds")
    bench.field("Test size").fill("25%")
    assert bench.spec["split"] == {"test_size": 0.25}
    bench.field("Test size").fill("a fifth")
    bench.unfold("Model and scoring")
    bench.press("Run")
    expect(bench.field("Test size")).to_be_focused()
    expect(bench.page.locator("label", has=bench.field("Test size"))).to_contain_text("Enter a number.")
    assert "/spec" not in bench.main.inner_text()


def test_two_of_eighty_columns_are_left_out_with_two_clicks(bench):
    bench.start(pd.DataFrame(np.random.default_rng(0).normal(size=(30, 80))).add_prefix("x"))
    bench.unfold("All 80 columns: types, roles and missing values")
    for name in ("x7", "x71"):
        bench.page.get_by_role("checkbox", name=f"Use {name}", exact=True).click()
    assert bench.spec == {"columns": {"x7": {"role": "ignore"}, "x71": {"role": "ignore"}}}


def test_a_column_is_edited_from_its_header(bench, table):
    bench.start(table)
    bench.page.get_by_role("button", name="plan category").click()
    bench.field("Missing values").fill("basic")
    bench.press("Done")
    expect(bench.page.get_by_role("columnheader", name="plan")).to_contain_text(
        f"{(table.plan == 'basic').sum()} missing"
    )


def test_a_formula_is_checked_as_it_is_typed(bench, table):
    bench.start(table.rename(columns={"visits": "shop visits"}))
    bench.unfold("Cleaning steps", "Formulas")
    bench.press("Add a formula")
    bench.field("New column").fill("double")
    bench.field("Formula").fill("2 * incme")
    bench.shows("Did you mean 'income'?")
    bench.field("Formula").fill("=2 * ")
    bench.unfold("Insert a column or a function")
    bench.press("shop visits")
    bench.shows(f"double starts with {2 * table.visits[0]:.4g}")
    assert bench.spec == {"derive": {"double": "2 * `shop visits`"}}


def test_a_mapping_is_shown_in_the_cleaned_table_under_the_spreadsheets_row(bench, table):
    table.loc[150, "plan"] = "Plüs plan"
    bench.start(b"Customers\n\n" + table.to_csv(index=False).encode())
    bench.unfold("Cleaning steps", "Repairs and mappings")
    bench.press("Add a rule")
    bench.field("Repairs and mappings method").select_option(label="map")
    bench.tick_columns("plan")
    bench.press("Add a mapping")
    bench.field("From").fill("Plüs plan")
    bench.field("To").fill("plüs")
    bench.run()
    bench.press("Changed (1)")
    expect(bench.page.get_by_role("row", name="was Plüs plan · repaired").get_by_role("rowheader")).to_have_text("154")
    bench.press("All rows (200)")
    bench.press("Next")
    bench.shows("26–50 of 200 rows")
    assert bench.download("Download CSV").path().read_bytes().startswith(b"\xef\xbb\xbf")


def test_suggested_checks_allow_for_a_mapping_and_are_summarised(bench, table):
    bench.start(table, "spend")
    bench.unfold("As JSON and curl")
    mapping = {"method": "map", "columns": ["plan"], "values": {"plus": "premium"}}
    bench.field("The spec").fill(json.dumps({"target": "spend", "clean": [mapping]} | QUICK))
    bench.unfold("Suggested steps and checks")
    expect(bench.page.locator(".findings ul")).to_contain_text("Missing values: ")
    expect(bench.page.locator(".findings ul")).not_to_contain_text(re.compile(r"_|: not |\{"))
    bench.press("Add checks for later files")
    expect(bench.page.locator(".changed-settings li")).to_have_text(
        re.compile(r"^Expectations: \d+ rules \(.{0,70}\)$")
    )
    bench.run()


def test_a_run_that_fails_an_expectation_says_so_in_view(bench, table):
    bench.start(table)
    bench.unfold("Cleaning steps", "Expectations")
    bench.press("Add a rule")
    bench.shows("Fill in Columns.")
    assert bench.page.get_by_role("alert").count() == 0
    # The preview does not refuse a failed rule, and here it answers after the refusal.
    waiting = []
    bench.page.route("**/preview", lambda route: waiting.append(route))
    bench.tick_columns("age")
    eventually(lambda: bench.page.wait_for_timeout(50) or waiting)
    bench.unfold("Cleaning steps")
    bench.press("Run")
    refusal = bench.page.get_by_role("alert").filter(has_text="Not run, because the table fails an expectation.")
    expect(refusal).to_be_in_viewport(ratio=0.9)
    waiting[0].continue_()
    expect(bench.page.locator(".results .failed")).to_be_visible()
    expect(refusal).to_be_visible()


def test_groups_of_duplicates_are_looked_through_before_they_are_merged(bench, table):
    bench.start(table)
    bench.unfold("Cleaning steps", "Duplicates")
    bench.field("Action").select_option(label="merge")
    bench.tick_columns("plan")
    bench.press("Look through the groups")
    bench.shows("200 rows form 2 groups")
    bench.shows("keeps the commonest value")
    bench.press("Done")
    bench.run()
    bench.press("Removed (198)")
    bench.shows("removed · duplicate")


def test_near_duplicates_are_shown_with_their_differences_marked(bench, table):
    names = [f"{zlib.crc32(bytes([n])):x} Trading Company" for n in range(198)]
    bench.start(table.assign(shop=[*names, "Northwind Traders Limited", "Northwind Traders Limted"]))
    bench.unfold("Cleaning steps", "Duplicates")
    bench.tick_columns("shop")
    bench.field("Similarity").fill("70%")
    bench.press("Look through the groups")
    bench.shows("2 rows form 1 group")
    expect(bench.page.locator("dialog mark").first).to_have_text("Northwind Traders Limted")


def test_costs_are_set_in_the_form_and_explained_in_the_results(bench, table):
    bench.start(table, "left")
    bench.unfold("Model and scoring", "Costs of errors")
    bench.shows("The positive label is “yes”")
    bench.field("False positive").fill("1")
    bench.field("False negative").fill("5")
    bench.run()
    job = ok(bench.api.get(f"/v1/jobs/{bench.page.url.rpartition('=')[2]}"))
    assert job["spec"]["costs"] == {"false_positive": 1, "false_negative": 5}
    bench.follow("New rows")
    bench.drop(table[:5], "New rows")
    bench.shows("predicted “yes” if its chance of yes is at least 16.7%")
    bench.api.run(job["dataset_id"], {"target": "left", "costs": {"false_positive": 1, "false_negative": 1}} | QUICK)
    bench.follow("Runs")
    expect(bench.page.get_by_role("row", name="#1")).to_contain_text("Cost for each row")
    for number in (1, 2):
        bench.page.get_by_label(f"Compare #{number}").check()
    scores = bench.page.get_by_role("table", name="Scores")
    expect(scores.get_by_role("row", name="Accuracy")).to_contain_text("the thresholds differ")
    expect(scores.get_by_role("row", name="Cost for each row")).to_contain_text("the costs differ")
    bench.follow("Set up a run")
    heading = bench.page.locator("button.column", has_text="left")
    expect(heading).to_contain_text("target")
    bench.field("Column to predict").select_option(label="Nothing: only clean the table")
    expect(heading).not_to_contain_text("target")
    bench.shows("Costs of errors › False negative: 5 → default")
    assert bench.spec == {}


def test_going_back_to_a_target_restores_its_settings(bench, table):
    bench.start(table, "left")
    bench.unfold("Model and scoring", "Costs of errors")
    bench.field("False positive").fill("1")
    bench.field("False negative").fill("5")
    with_costs = bench.spec
    for label in ("Nothing: only clean the table", "spend", "left"):
        bench.field("Column to predict").select_option(label=label)
    assert bench.spec == with_costs
    bench.unfold("Model and scoring", "Costs of errors")
    expect(bench.field("False negative")).to_have_value("5")


def test_settings_that_a_second_reading_replaces_can_be_brought_back(bench, table):
    bench.start(table, "left")
    first = bench.spec
    bench.unfold("Read it differently")
    bench.field("Last row").fill("100")
    bench.press("Read again")
    bench.shows("99 rows")
    bench.field("Column to predict").select_option(label="spend")
    bench.unfold("Read it differently")
    bench.field("Last row").fill("")
    bench.press("Read again")
    bench.shows("200 rows")
    bench.press("Undo")
    assert bench.spec == first


def test_the_embedded_report_names_settings_as_the_form_does(bench, api, table):
    job = api.run(table, {"target": "left"} | QUICK)
    report = bench.open(f"run={job['id']}").page.frame_locator("iframe").locator("main")
    expect(report).to_contain_text("Costs of errors › False positive: 1")
    expect(report.locator("code", has_text='":')).to_have_count(0)


def test_an_expectation_from_the_form_stops_new_rows_and_drift_is_shown(bench, table):
    bench.start(table, "spend")
    bench.unfold("Cleaning steps", "Expectations")
    bench.press("Add a rule")
    bench.field("Expectations method").select_option(label="range")
    bench.tick_columns("visits")
    bench.field("Max").fill("30")
    bench.run()
    bench.follow("New rows")
    bench.drop(table.assign(visits=table.visits.where(table.index != 3, 99), age=table.age + 30), "New rows")
    bench.shows("This file fails the run's expectations.")
    bench.shows("(row 5). In row 5,")
    bench.follow("Check")
    bench.shows("1 of 1 expectation failed. 1 column drifted")
    expect(bench.page.get_by_role("row", name="Drifted")).to_contain_text("age")


def test_a_predictions_reasons_add_up_to_it(bench, api, table):
    spec = {"target": "spend", "derive": {"monthly": "visits * 4"}, "features": ["age", "monthly", "plan"]}
    job = api.run(table, spec | QUICK)
    bench.open(f"run={job['id']}&view=new").drop(
        pd.DataFrame({"age": ["90", "old"], "visits": 15, "plan": "plus"}), "New rows"
    )
    bench.press("Treat those cells as missing")
    bench.press("Why? Row 2")
    (prediction, *_), *_ = ok(api.post(job["links"]["predict"], json=[{"age": 90, "visits": 15, "plan": "plus"}]))[
        "data"
    ]
    bench.shows(f"The prediction of spend is {prediction:.4g}")
    expect(bench.page.get_by_role("table", name="Reasons").get_by_role("row").nth(1)).to_contain_text("age")
    expect(bench.page.get_by_role("row", name="monthly").get_by_role("cell").nth(1)).to_have_text("60")


def test_new_rows_are_read_like_the_training_file(bench, api, table):
    table["city"] = table.city.replace("Oslo", "上海")
    for options, name, as_file in (
        ({"encoding": "gb18030"}, "new.csv", lambda rows: rows.to_csv(index=False).encode("gb18030")),
        ({"sheet": "Data"}, "new.xlsx", workbook),
    ):
        job = api.run(ok(api.post("/v1/datasets", params=options, content=as_file(table)))["id"], {})
        bench.open(f"run={job['id']}&view=new").shows("Drop a file of new rows")
        bench.drop(as_file(table[:20]), "New rows", name)
        expect(bench.page.get_by_role("region", name="The cleaned rows")).to_contain_text("上海")


def test_runs_are_compared_and_their_settings_brought_back(bench, api, table):
    dataset = api.upload(table)
    for spec in ({"model": {"method": "dummy"}}, {}):
        api.run(dataset, {"target": "spend"} | QUICK | spec)
    bench.open(f"table={dataset}&view=runs")
    for number in (1, 2):
        bench.page.get_by_label(f"Compare #{number}").check()
    expect(bench.page.get_by_role("row", name="R²")).to_contain_text("Better, beyond chance")
    expect(bench.page.get_by_role("table", name="Settings that differ")).to_contain_text("dummy")
    bench.press("Use its settings from Predicting spend")
    bench.shows("Column to predict")
    assert bench.spec == {"target": "spend", "model": {"method": "dummy"}} | QUICK


def test_a_model_is_named_replaced_and_taken_back(bench, api, table):
    dataset = ok(api.post("/v1/datasets", params={"name": "shops.csv"}, content=table.to_csv(index=False)))["id"]
    for features in (["age"], ["age", "visits"]):
        job = api.run(dataset, {"target": "spend", "features": features} | QUICK)
        bench.open(f"run={job['id']}&view=name").field("Name").fill("in-browser")
        bench.press("Save under this name")
        bench.shows("a new input: 'visits'" if "visits" in features else "/v1/pipelines/in-browser/predict")
    bench.press("Replace it anyway")
    bench.press("Go back (version 1)")
    bench.press("Use it")
    bench.shows("Version 1 has been in use")
    expect(bench.page.get_by_role("row", name="Version 2").first).to_contain_text("shops.csv · RMSE")
    for job in ok(api.get("/v1/jobs", params={"dataset_id": dataset}))["items"]:
        api.delete(job["links"]["self"])
    refusals = []
    bench.page.on("response", lambda response: response.status < 400 or refusals.append(response.url))
    bench.page.reload()
    bench.shows("A run that has been deleted")
    bench.shows("It predicts spend.")
    assert refusals == []
    bench.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    bench.press("Copy In Python")
    assert 'client.predict("in-browser"' in bench.page.evaluate("navigator.clipboard.readText()")


def test_a_run_outlives_a_second_enter_and_a_reload_and_can_be_cancelled(bench):
    bench.start(customers(1500, seed=7))
    slow = {"target": "spend", "model": {"method": "forest", "n_estimators": 5000}}
    bench.unfold("As JSON and curl")
    bench.field("The spec").fill(json.dumps(slow))
    bench.page.get_by_role("button", name="Run", exact=True).focus()
    for _ in range(2):
        bench.page.keyboard.press("Enter")
    expect(bench.page.get_by_role("progressbar")).to_be_visible()
    bench.page.keyboard.press("Enter")
    bench.page.reload()
    bench.press("Cancel")
    bench.press("Change the settings")
    bench.shows("Runs (1)")
    assert bench.spec == slow


def test_the_keyboard_reaches_run_and_no_focused_field_is_covered(bench, table):
    bench.start(table, "spend")
    bench.unfold("Model and scoring", "Test split and folds", "More settings")
    bench.wait_until_still()
    bench.page.get_by_role("heading", level=1).focus()
    is_visible = """() => {
        const { x, y, width, height } = document.activeElement.getClientRects()[0];
        return document.activeElement.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }"""
    for _ in range(100):
        bench.page.keyboard.press("Tab")
        assert bench.page.evaluate(is_visible), bench.page.evaluate("document.activeElement.outerHTML")
        if bench.page.evaluate("document.activeElement.textContent") == "Run with these settings":
            break
    bench.page.keyboard.press("Enter")
    assert bench.report_is_painted("Predicting spend")


def test_no_page_has_an_accessibility_violation(bench, api, table):
    spec = {"target": "left", "derive": {"d": "age * 2"}, "outliers": {"method": "iqr"}} | QUICK
    dataset = api.upload(table)
    first, second = (api.run(dataset, spec)["id"] for _ in range(2))
    ok(api.put("/v1/pipelines/accessible", json={"job_id": first}))
    new_rows = f"run={first}&view=new&file={dataset}"
    addresses = ["", f"table={dataset}&view=runs&compare={first},{second}", "models", "model=accessible", "run=none"]
    addresses += [f"run={first}", f"run={first}&view=data", f"run={first}&view=name", new_rows, f"{new_rows}&do=check"]
    for address in [*addresses, f"table={dataset}"]:
        bench.page.goto("about:blank")
        bench.open(address).wait_until_still()
        bench.page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
        assert bench.accessibility_violations() == [], address
    bench.page.get_by_role("button", name="plan category").click()
    assert bench.accessibility_violations() == []


def test_users_text_stays_text(bench, table):
    markup = f'<img src=x onerror="throw 1">{HOSTILE}'
    bench.start(table.rename(columns={"spend": markup}).replace("Oslo", markup), markup, name="<img src=x>.csv")
    bench.run()
    assert bench.report_is_painted(markup)
    bench.follow("Cleaned data")
    bench.shows("All rows")
    assert bench.page.locator("main img, main script").count() == 0
