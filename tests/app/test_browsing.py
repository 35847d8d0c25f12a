"""Finding, renaming and looking through datasets and jobs, and trying a spec before it runs."""

import io

import openpyxl
import pandas as pd
import pytest

import foldwise
from service_core.formats.row_numbers import RowNumbers
from tests.support import QUICK, customers, ok, refused

ORDERS = "order_id,city,price\nA1,Oslo,10\nA2,OSLO,\nA1,Oslo,10\nA3,Lima,-5\nA4,Oslo,30\nA5,Lima,20\n"
CLEANING = {
    "clean": [{"method": "range", "columns": ["price"], "min": 0}],
    "duplicates": {"action": "drop_rows"},
    "impute": [{"method": "median", "columns": ["price"]}],
}


@pytest.fixture(scope="module")
def orders(api):
    return ok(api.post("/v1/datasets", content=ORDERS))["id"]


@pytest.fixture(scope="module")
def cleaning(api, orders):
    return api.run(orders, CLEANING)


def test_records_are_renamed_and_found_by_name_dataset_and_hash(api, cleaning):
    with foldwise.Client(str(api.base_url)) as client:
        dataset = client.upload(pd.DataFrame({"only_here": [1, 2]}))
        client.rename(dataset, "100% Quarterly\n")
        client.rename(client.job(cleaning["id"]), "First pass")
        assert [each.name for each in client.datasets(search="0% quarter")] == ["100% Quarterly"]
        assert list(client.datasets(search="1%q")) == list(client.jobs(dataset)) == []
        assert [job.given_spec for job in client.jobs(cleaning["dataset_id"], search="first")] == [CLEANING]
    assert [each["id"] for each in ok(api.get("/v1/datasets", params={"sha256": dataset.sha256}))["items"]] == [
        dataset.id
    ]


@pytest.mark.parametrize("body", [b'{"name": " "}', b'{"nmae": "a"}', b"[", b'{"name": "\\ud800"}'])
def test_a_bad_name_is_refused(api, orders, body):
    refused(api.patch(f"/v1/datasets/{orders}", content=body), 422)


def test_a_review_joins_rows_with_their_changes(api, cleaning):
    page = ok(api.get(cleaning["links"]["review"]))
    assert (page["counts"], page["changed_cells"]) == ({"all": 6, "changed": 2, "removed": 1}, {"city": 1, "price": 2})
    copy, negative = page["rows"][2:4]
    assert (copy["values"], copy["removed_by"]) == (["A1", "Oslo", 10], "duplicates")
    steps = [(change["step"], change["before"], change["after"]) for change in negative["changes"]]
    assert (negative["values"], steps) == (["A3", "Lima", 20], [("clean", -5, None), ("impute", None, 20)])


@pytest.mark.parametrize(
    "query, rows",
    [("rows=changed", [1, 3]), ("rows=changed&column=city", [1]), ("rows=removed", [2]), ("offset=4&limit=1", [4])],
)
def test_a_review_is_filtered_and_paged(api, cleaning, query, rows):
    assert [row["row"] for row in ok(api.get(f"{cleaning['links']['review']}?{query}"))["rows"]] == rows


def test_a_review_spans_row_groups_and_the_split_and_outlives_the_dataset(api):
    table = pd.DataFrame({"x": range(70_000)})
    rule = {"method": "range", "columns": ["x"], "max": 69_998, "action": "drop_rows"}
    job = api.run(table, {"split": {"test_size": 0.2}, "clean": [rule]})
    page = ok(api.get(job["links"]["review"], params={"offset": 40_900, "limit": 200}))
    assert [row["values"] for row in page["rows"]] == [[x] for x in range(40_900, 41_100)]
    api.delete(f"/v1/datasets/{job['dataset_id']}")
    (removed,) = ok(api.get(job["links"]["review"], params={"rows": "removed"}))["rows"]
    assert (removed["row"], removed["values"]) == (69_999, [None])


def test_a_preview_gives_the_roles_of_the_job_and_reports_failed_rules(api):
    dataset = api.upload(customers().assign(customer_id=range(5000, 5200)))
    spec = {
        "target": "spend",
        "derive": {"decade": "floor(visits / 10)"},
        "columns": {"plan": {"role": "ignore"}},
    } | QUICK
    rule = {"method": "not_null", "columns": ["age"]}
    preview = ok(api.post(f"/v1/datasets/{dataset}/preview", json={"spec": spec | {"expect": [rule]}}))
    columns = {column["name"]: column for column in preview["columns"]}
    assert [name for name in columns if columns[name]["role"] == "feature"] == api.run(dataset, spec)["spec"][
        "features"
    ]
    assert [columns[name]["role"] for name in ("spend", "plan", "customer_id")] == ["target", "unused", "id"]
    assert columns["decade"]["examples"] == (customers().visits[:5] // 10).tolist()
    assert [(each["failed"], each["severity"]) for each in preview["expectations"]] == [
        (customers().age.isna().sum(), "error")
    ]


def test_a_preview_refuses_a_formula_at_its_place(api, orders):
    answer = api.post(f"/v1/datasets/{orders}/preview", json={"spec": {"derive": {"twice": "2 * prise"}}})
    refused(answer, 422, "/spec/derive/twice", "'price'")


def test_the_groups_of_duplicates_are_those_that_a_job_merges(api, orders):
    spec = {"duplicates": {"action": "merge", "key": ["city"]}}
    page = ok(api.post(f"/v1/datasets/{orders}/duplicates", json={"spec": spec}))
    assert (page["columns"][0], [group["rows"] for group in page["groups"]]) == ("city", [[0, 1, 2, 4], [3, 5]])
    assert api.run(orders, spec)["result"]["rows"]["duplicates"] == page["rows"] - page["total"]


def test_rows_are_numbered_as_a_spreadsheet_does():
    text = 'Sales\n\n"first\nname",n\n"Ann\nLee",1\nBo,2\n\nCy,3\nDi,4\n'
    assert foldwise.read(text.encode()).summary.read.row_numbers == [[0, 4], [2, 7]]


@pytest.mark.parametrize("key, status, words", [("wrong", 401, "#run=abc"), (None, 404, "There is no such job")])
def test_a_browser_that_follows_a_reports_link_gets_a_page(keyed_api, key, status, words):
    headers = {"accept": "text/html,application/xhtml+xml"} | ({"authorization": key} if key else {})
    page = keyed_api.get("/v1/jobs/abc/report", headers=headers)
    assert (page.status_code, page.headers["content-type"][:9], words in page.text) == (status, "text/html", True)


def test_a_job_without_a_name_of_its_own_follows_its_dataset(api):
    dataset, other = (ok(api.post("/v1/datasets", params={"name": "old.csv"}, content=ORDERS))["id"] for _ in range(2))
    jobs = [api.run(dataset, {}), api.run(dataset, {}, name="Mine"), api.run(other, {})]
    ok(api.patch(f"/v1/datasets/{dataset}", json={"name": "New"}))
    assert [api.job(job)["name"] for job in jobs] == ["New", "Mine", "old.csv"]


def test_the_report_and_the_workbook_have_the_spreadsheets_row_numbers(api):
    # The header is row 3 and row 7 is empty, so the copy of row 4 is row 6, and the negative price is in row 8.
    text = "Shops\n\nshop,price\nNorthwind Traders,10\nAcme,20\nNorthwind Trader,10\n\nGlobex,-5\n"
    dataset = ok(api.post("/v1/datasets", content=text))["id"]
    rule = {"method": "range", "columns": ["price"], "min": 0, "severity": "warning"}
    job = api.run(dataset, {"duplicates": {"action": "drop_rows", "key": ["shop"], "similarity": 0.7}, "expect": rule})

    def outputs():
        workbook = api.get(job["links"]["data"], params={"stage": "cleaned", "format": "xlsx"}).content
        return api.get(job["links"]["report"]).text, openpyxl.load_workbook(io.BytesIO(workbook))["changes"]

    report, sheet = outputs()
    header, *changes = sheet.values
    assert "(row 8). In row 8," in report and "Row 6:" in report and "from 0" not in report
    assert (header[0], *header[-2:]) == ("row", "spreadsheet_row", "kept_spreadsheet_row")
    assert [(change[0], *change[-2:]) for change in changes] == [(2, 6, 4)]
    api.delete(f"/v1/datasets/{dataset}")
    report, sheet = outputs()
    assert "In row 3," in report and "Rows are counted from 0." in report
    assert "from 0" in sheet["A1"].comment.text and sheet.max_column == len(header) - 2


@pytest.mark.parametrize(
    "message, renumbered",
    [
        ("It fails (rows 0, 2 and 1,200 more, counted from 0).", "It fails (rows 4, 7 and 1,200 more)."),
        ("The file's 'In row 1' is 'x (rows 1)' (rows 1).", "The file's 'In row 1' is 'x (rows 1)' (row 5)."),
        (
            "In the folds, row 3 is far. 2 rows are that far out: 1, 3.",
            "In the folds, row 8 is far. 2 rows are that far out: 5, 8.",
        ),
    ],
)
def test_only_the_positions_in_a_message_are_renumbered(message, renumbered):
    assert RowNumbers([[0, 4], [2, 7]]).in_message(message) == renumbered


def test_the_headline_the_report_and_the_review_count_a_cell_once(api, cleaning):
    n_cells = sum(ok(api.get(cleaning["links"]["review"]))["changed_cells"].values())
    report = api.get(cleaning["links"]["report"]).text
    assert f"changed {n_cells} cells in 2 columns" in cleaning["result"]["headline"]
    assert f"removed; {n_cells} cells changed" in report and "counts each cell of the cleaned table once" in report


@pytest.mark.parametrize("duplicates", ["auto", "keep"])
def test_suggested_expectations_allow_for_the_specs_cleaning(api, duplicates):
    table = customers().assign(customer_id=range(5000, 5200))
    dataset = api.upload(pd.concat([table, table[:30]]))
    mapping = {"method": "map", "columns": ["plan"], "values": {"plus": "premium"}}
    spec = {"target": "left", "clean": [mapping], "duplicates": {"action": duplicates}} | QUICK
    preview = ok(api.post(f"/v1/datasets/{dataset}/preview?suggest_expectations=true", json={"spec": spec}))
    rules = preview["suggested_expectations"]
    assert [rule["values"] for rule in rules if rule.get("columns") == ["plan"]] == [["basic", "premium"]]
    job = api.run(dataset, spec | {"expect": rules})
    assert all(each["passed"] for each in job["result"]["expectations"])
    assert preview["positive_label"] == job["spec"]["positive_label"] == "yes"


def test_jobs_are_found_by_their_datasets_columns(api):
    table = pd.DataFrame({'"100%" 面积': [1, 2], "面\\积": [3, 4]})
    march, wider, april = map(api.upload, (table, table.assign(more=1), table.iloc[:, ::-1] * 2))
    earlier, _, _ = (api.run(dataset, {}) for dataset in (march, wider, april))
    assert [job["id"] for job in ok(api.get("/v1/jobs", params={"same_columns_as": april}))["items"]] == [earlier["id"]]
    assert ok(api.get("/v1/jobs", params={"same_columns_as": wider}))["items"] == []
    refused(api.get("/v1/jobs", params={"same_columns_as": "none"}), 404)
