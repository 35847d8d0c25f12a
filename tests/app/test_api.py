import gzip
import io
import json

import pandas as pd
import pytest

from tests.support import QUICK, codes, customers, ok, refused, run

TABLE = customers(700).rename_axis("id").reset_index()
CSV = TABLE.to_csv(index=False).encode()
SPEC = {"target": "spend", "outliers": {"method": "iqr"}}


@pytest.fixture(scope="module")
def job(api):
    return api.run(TABLE, SPEC)


def frame(page):
    return pd.DataFrame(page["data"], columns=page["columns"], index=page["index"])


def test_the_service_equals_the_notebook(api, job):
    local = run(CSV, SPEC)
    result = dict(job["result"])
    preview = result.pop("cleaned_data")
    assert result == local.result.model_dump(mode="json") and job["spec"] == local.spec.model_dump(mode="json")
    assert job["progress"]["done"] == job["progress"]["total"] > 55
    pd.testing.assert_frame_equal(frame(preview["test"]), local.data("test")[:100], check_dtype=False, check_exact=True)
    ours = frame(ok(api.post(job["links"]["transform"], content=CSV)))
    pd.testing.assert_frame_equal(ours, local.transform(CSV), check_dtype=False, check_exact=True)


def test_a_file_with_its_spec_in_one_call(api, job):
    files = {"file": ("t.csv.gz", gzip.compress(CSV)), "spec": ("spec.json", json.dumps(SPEC))}
    response = api.post("/v1/jobs", files=files, params={"limit": 2})
    assert ok(response, 201)["result"]["cv"] == job["result"]["cv"]
    assert ok(api.get(response.headers["location"]))["dataset_id"] != job["dataset_id"]


@pytest.mark.parametrize("link", ["data", "changes", "held_out_predictions"])
def test_pages_join_up_to_each_file_format(api, job, link):
    pages, url = [], f"{job['links'][link]}?limit=97"
    while url:
        pages.append(page := ok(api.get(url)))
        url = page["next"]
    paged = frame(page | {key: [item for each in pages for item in each[key]] for key in ("data", "index")})
    assert len(paged) == page["total"] > 97
    for kind, read in {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}.items():
        whole = read(io.BytesIO(api.get(job["links"][link], params={"format": kind, "index": True}).content))
        assert (list(whole.pop("_row")), list(whole)) == (list(paged.index), list(paged))
        for name in paged.select_dtypes("number"):
            assert list(pd.to_numeric(whole[name])) == pytest.approx(list(paged[name]), nan_ok=True)


def test_all_rows_come_in_file_order_across_row_groups(api):
    table = pd.DataFrame({"x": range(70_000)})
    job = api.run(table, {"split": {"test_size": 0.2}})
    page = ok(api.get(job["links"]["data"], params={"offset": 40_900, "limit": 200, "stage": "cleaned"}))
    assert page["index"] == [row[0] for row in page["data"]] == list(range(40_900, 41_100))
    assert ok(api.get(job["links"]["data"], params={"offset": 10**9}))["data"] == []
    response = api.post(job["links"]["transform"], content=table.to_csv(index=False), headers={"accept": "text/csv"})
    assert len(response.text.splitlines()) == 70_001


def test_a_transform_says_what_it_changed(api, job):
    record = {"age": None, "income": 1e9, "visits": 3, "city": "Atlantis", "plan": "plus", "left": "no"}
    page = ok(api.post(job["links"]["transform"], json=[record]))
    assert page["changed"] == {"outliers": {"income": 1}, "impute": {"age": 1}}
    assert codes(page["warnings"]) == {"unseen_level", "out_of_range"}
    as_file = api.post(job["links"]["transform"], json=[record], params={"format": "csv"})
    assert as_file.headers["x-foldwise-warnings"] == "out_of_range,unseen_level"
    back = ok(api.post(job["links"]["inverse_transform"], json=page))
    assert frame(back).loc[0, ["visits", "plan"]].tolist() == [pytest.approx(3), "plus"]


def test_lists_page_newest_first(api):
    made = [api.upload(TABLE[:3]) for _ in range(3)]
    first = ok(api.get("/v1/datasets", params={"limit": 2}))
    assert [item["id"] for item in first["items"] + ok(api.get(first["next"]))["items"][:1]] == made[::-1]


def test_delete_removes_the_files_and_a_job_outlives_its_dataset(api):
    job = api.run(TABLE, SPEC | QUICK)
    for path, record in ((f"/v1/datasets/{job['dataset_id']}", job["dataset_id"]), (job["links"]["self"], job["id"])):
        ok(api.post(job["links"]["transform"], content=CSV))
        assert api.stored(record) and api.delete(path).status_code == 204
        refused(api.get(path), 404)
        assert not api.stored(record)
    refused(api.post(job["links"]["transform"], content=CSV), 404)


def test_a_name_is_set_repointed_and_deleted(api, job):
    other = api.run(TABLE, {"features": ["age"]})
    ok(api.put("/v1/pipelines/live", json={"job_id": other["id"]}), 201)
    api.delete(other["links"]["self"])
    assert ok(api.post("/v1/pipelines/live/transform", content=CSV))["columns"] == ["id", "age"]
    exported = ok(api.get(job["links"]["pipeline"]))
    refused(api.put("/v1/pipelines/live", json=exported | {"outputs": []}), 422, "/outputs")
    ok(api.put("/v1/pipelines/live?force=true", json=exported), 200)
    assert ok(api.post("/v1/pipelines/live/transform", content=CSV)) == ok(
        api.post(job["links"]["transform"], content=CSV)
    )
    assert ok(api.get("/v1/pipelines/live")) == exported and api.delete("/v1/pipelines/live").status_code == 204
    refused(api.post("/v1/pipelines/live/transform", content=CSV), 404)


def test_a_retry_makes_one_job_and_one_dataset(api):
    def post(spec):
        return api.post(
            "/v1/jobs", files={"file": CSV}, data={"spec": json.dumps(spec)}, headers={"Idempotency-Key": "k"}
        )

    first, stored = ok(post(SPEC | QUICK)), api.stored("rows.parquet")
    assert ok(post(QUICK | SPEC))["id"] == first["id"]
    refused(post(SPEC), 422, "Idempotency-Key")
    assert api.stored("rows.parquet") == stored


@pytest.mark.parametrize(
    "path, content, status, words",
    [
        ("/v1/jobs", b"{", 422, ["JSON"]),
        ("/v1/jobs", b"[]", 422, ["object"]),
        ("/v1/jobs", b'{"spek": {}}', 422, ["'spec'", "exactly one"]),
        (
            "/v1/jobs",
            b'{"data": [{"x": 1}], "spec": {"seed": NaN, "target": "\\u0000"}}',
            422,
            ["/spec/seed", "/spec/target"],
        ),
        ("/v1/jobs", b'{"dataset_id": "\\u0000", "spec": {}}', 404, ["no dataset"]),
        ("/v1/jobs?wait=soon", b"{}", 422, ["/query/wait"]),
        ("/v1/datasets?delimeter=;", b"a\n1\n", 422, ["'delimiter'"]),
        ("/v1/datasets?encoding=zip", b"a\n1\n", 422, ["encoding"]),
        ("/v1/datasets?colour=red", b"a\n1\n", 422, ["/query/colour"]),
        ("/v1/jobs/any/cancel?now=1", b"", 422, ["/query/now"]),
        ("/v1/jobs?decimal=,", b'{"dataset_id": "any", "spec": {}}', 422, ["/query/decimal", "cannot apply"]),
        ("/v1/datasets", b"%PDF-1.4", 415, ["not a table"]),
        ("/v1/nothing", b"", 404, ["/docs"]),
    ],
)
def test_bad_requests_are_problems(api, path, content, status, words):
    refused(api.post(path, content=content), status, *words)


def test_a_failed_job_has_its_reason(api):
    job = ok(api.submit(TABLE, {"target": "spend", "model": {"method": "gradient_descent", "learning_rate": 50}}), 201)
    assert (job["state"], job["error"]["code"], job["result"]) == ("failed", "diverged", None)
    refused(api.get(job["links"]["pipeline"]), 409, "failed")


def test_without_keys_other_sites_are_kept_out(api):
    refused(api.get("/v1/jobs", headers={"host": "rebound.example"}), 400, "FOLDWISE_ALLOWED_HOSTS")
    refused(api.post("/v1/datasets", content=CSV, headers={"origin": "https://other.example"}), 403)
    refused(api.post("/v1/datasets", content=CSV, headers={"sec-fetch-site": "cross-site"}), 403)
    ok(api.post("/v1/datasets", content=CSV, headers={"origin": str(api.base_url).rstrip("/")}))


def test_logs_are_json_with_request_ids_and_no_cells(api):
    response = api.post("/v1/datasets?missing_values=hush", content=b"a,b\n1,2,hush\n", headers={"x-request-id": "abc"})
    refused(response, 422, "hush")
    metrics = api.get("/metrics").text
    assert 'foldwise_requests_total{method="POST",route="/v1/datasets",status="422"}' in metrics
    assert "foldwise_workers 1.0" in metrics
    log = api.process.log.read_text()
    (entry,) = (entry for entry in map(json.loads, log.splitlines()) if entry.get("request_id") == "abc")
    assert (entry["status"], response.headers["x-request-id"], "hush" in log) == (422, "abc", False)


def test_a_file_part_without_a_file_name_keeps_its_bytes(api):
    files = {"file": (None, "城市,x\n上海,1\n".encode("gb18030"))}
    assert ok(api.post("/v1/datasets?encoding=gb18030", files=files))["columns"][0]["name"] == "城市"


def test_a_form_that_is_cut_short_is_refused(api):
    content = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\na,b\n1,2\n3,'
    refused(api.post("/v1/datasets", content=content, headers={"content-type": "multipart/form-data; boundary=b"}), 400)


def test_a_page_cannot_be_asked_of_a_file(api, job):
    refused(api.get(job["links"]["data"], params={"format": "csv", "limit": 5}), 422, "/query/limit")


def test_a_csv_has_a_byte_order_mark_only_on_request(api):
    data = f"/v1/datasets/{api.upload(pd.DataFrame({'city': ['München'], 'n': [1]}))}/data"
    plain, marked = (api.get(data, params={"format": "csv", "bom": bom}).content for bom in (False, True))
    assert plain.decode().startswith('"city"') and marked == plain.decode().encode("utf-8-sig")


def test_a_cell_that_looks_like_rich_text_xml_stays_text_in_a_workbook(api):
    """XlsxWriter before 3.3.5 wrote such a cell as raw XML, which could hold a formula."""
    cells = ["<r><t>bold</t></r>", "<r></r></is><f>1+1</f><is><r></r>"]
    dataset = api.upload(pd.DataFrame({"note": cells, "n": [1, 2]}))
    workbook = api.get(f"/v1/datasets/{dataset}/data", params={"format": "xlsx"}).content
    assert pd.read_excel(io.BytesIO(workbook)).note.tolist() == cells


def test_a_datasets_booleans_come_back_as_booleans(api):
    dataset = ok(api.post("/v1/datasets", json=[{"paid": True, "n": 1}, {"paid": None, "n": 2}]))
    assert api.get(dataset["links"]["data"]).text.count('"data":[[true,1.0],[null,2.0]]') == 1


def test_a_pattern_rule_sees_a_stored_number_as_it_was_written(api):
    dataset = ok(api.post("/v1/datasets", content="price,n\n1.50,1\n2.00,2\n3.25,3\n"))["id"]
    job = api.run(dataset, {"expect": [{"method": "pattern", "columns": ["price"], "pattern": r"\d\.\d\d"}]})
    assert job["result"]["expectations"][0]["passed"]
