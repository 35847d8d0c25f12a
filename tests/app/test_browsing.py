"""Finding, renaming and looking through datasets and jobs, and trying a spec before it runs."""

import pandas as pd
import pytest

import foldwise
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
