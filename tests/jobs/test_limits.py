"""No caller can do unlimited work, keep another waiting, or leave rows behind. On real processes."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest

from tests.support import LAB, QUICK, SALES, SALES_SPARE, Api, bearer, customers, eventually, ok, refused

SLOW = {"target": "spend", "model": {"method": "forest", "n_estimators": 5000}} | QUICK


def scratch_files(api):
    """What requests left behind. Each process also keeps one file there, with its memory use."""
    return [path for path in api.folder.glob("scratch/*/*") if not path.match("memory-*.json")]


@pytest.fixture
def full_queue(keyed_api):
    running = keyed_api.start_slow_job()
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda _: keyed_api.submit(running["dataset_id"], SLOW, wait=0), range(20)))
    yield answers
    for job in [answer.json() for answer in answers if answer.is_success] + [running]:
        keyed_api.delete(job["links"]["self"])
    eventually(lambda: not keyed_api.process.children())


def test_the_queue_limit_holds_under_parallel_requests(full_queue):
    assert sorted(answer.status_code for answer in full_queue) == [202] * 3 + [429] * 17


def test_another_owners_small_job_starts_beside_a_full_queue(keyed_api, full_queue):
    body = {"spec": {"target": "spend"} | QUICK, "data": customers(gaps=0).to_dict("records")}
    assert ok(keyed_api.post("/v1/jobs", json=body, headers=bearer(LAB), params={"wait": 60}))["state"] == "succeeded"


def test_deleting_a_running_job_logs_no_error(keyed_api):
    job = keyed_api.start_slow_job()
    keyed_api.delete(job["links"]["self"])
    keyed_api.process.wait_for(f'"job_id":"{job["id"]}","state":"deleted"')
    assert '"level":"error"' not in keyed_api.process.log.read_text()


@pytest.mark.parametrize(
    "spec, status, word",
    [
        ({"split": {"folds": 20_000, "repeats": 1000}}, 422, "too_many_fits"),
        ({"search": {"grid": {"model.alpha": list(range(99)), "scaler.method": ["none"] * 99}}}, 422, "candidates"),
        ({"outliers": [{"method": "iqr"}] * 2000}, 422, "rules"),
        ({"columns": {"city": {"missing_values": ["x" * 2000] * 1000}}}, 413, "A spec is limited"),
    ],
)
def test_a_job_past_a_limit_is_refused(keyed_api, spec, status, word):
    refused(keyed_api.submit(customers(), {"target": "spend"} | spec), status, word)


@pytest.fixture(scope="module")
def wide(keyed_api):
    spec = {"features": ["zip"], "columns": {"zip": {"type": "category"}}, "encode": {"max_levels": 2000}}
    return keyed_api.run(pd.DataFrame({"zip": [f"z{n}" for n in range(2000)]}), spec)


def test_a_small_body_with_a_huge_answer_is_refused(keyed_api, wide):
    refused(keyed_api.post(wide["links"]["transform"], content="zip\n" + "z1\n" * 20_000), 422, "format=parquet")


def test_a_small_body_with_a_wide_answer_is_worked_on_outside_the_api(keyed_api, wide):
    process = psutil.Process(keyed_api.process.popen.pid)
    idle = peak = process.memory_info().rss
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(keyed_api.post, wide["links"]["transform"], content="zip\n" + "z1\n" * 5000)
        while not answer.done():
            peak = max(peak, process.memory_info().rss)
            threading.Event().wait(0.02)
    assert answer.result().status_code == 200
    assert peak - idle < 50e6


def test_an_abandoned_download_stops_and_leaves_no_rows(keyed_api):
    dataset = keyed_api.upload(
        pd.DataFrame(np.random.default_rng(0).normal(size=(300_000, 8)).round(2)).add_prefix("x")
    )
    with suppress(httpx.TimeoutException):
        keyed_api.get(f"/v1/datasets/{dataset}/data?format=xlsx", timeout=1)
    eventually(lambda: not keyed_api.process.children(), seconds=8)
    assert eventually(lambda: not scratch_files(keyed_api), seconds=8)


def test_a_stalled_upload_is_ended(keyed_api):
    with socket.create_connection(("127.0.0.1", keyed_api.base_url.port), timeout=60) as connection:
        head = f"POST /v1/datasets HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {SALES}\r\nContent-Length: 99\r\n\r\n"
        connection.sendall(head.encode() + b"a,b\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_one_of_many_first_puts_of_a_name_creates_it(keyed_api, wide):
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda _: keyed_api.put("/v1/pipelines/raced", json={"job_id": wide["id"]}), range(12)))
    assert sorted(answer.status_code for answer in answers) == [200] * 11 + [201]
    assert {answer.json()["version"] for answer in answers} == {1}


def test_a_deleted_dataset_leaves_no_trace_on_disk(keyed_api):
    dataset = keyed_api.upload(pd.DataFrame({"a_telling_column_name": [1, 2]}))
    keyed_api.delete(f"/v1/datasets/{dataset}").raise_for_status()
    files = [path for path in keyed_api.stored("*") if path.is_file()]
    assert not [path for path in files if b"a_telling_column_name" in path.read_bytes()]


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """A service with very little room, in a folder whose name needs escaping in a database URL."""
    (folder := tmp_path_factory.mktemp("cramped") / "50%41 off? #1").mkdir()
    settings = {"MAX_STORAGE_MB": 0.1, "MAX_UPLOAD_MB": 1, "PUBLIC_URL": "https://data.example/fw/"}
    with Api(folder, API_KEYS=f"sales:{SALES},lab:{LAB},spare:{SALES_SPARE}", **settings) as api:
        api.headers.update(bearer(SALES))
        yield api


def test_the_quota_is_each_owners_own_and_is_freed_by_deleting(cramped):
    def upload(key):
        return cramped.post("/v1/datasets", content=customers(1500).to_csv(index=False), headers=bearer(key))

    first = ok(upload(LAB))
    stored = cramped.stored("rows.parquet")
    refused(upload(LAB), 507, "quota")
    assert cramped.stored("rows.parquet") == stored
    ok(upload(SALES_SPARE))
    cramped.delete(first["links"]["self"], headers=bearer(LAB))
    ok(upload(LAB))


def test_the_upload_limit_holds_while_streaming(cramped):
    with socket.create_connection(("127.0.0.1", cramped.base_url.port), timeout=60) as connection:
        head = f"POST /v1/datasets HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {SALES}\r\n"
        head += "Transfer-Encoding: chunked\r\n\r\n"
        # The body never ends, so an answer shows that the service did not wait for it.
        connection.sendall(head.encode() + b"200000\r\n" + b"1" * (2**20 + 1))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert not scratch_files(cramped)


def test_a_data_folder_may_have_any_name(cramped):
    cramped.run(customers(20), {})
    assert list(cramped.folder.parent.iterdir()) == [cramped.folder]


def test_a_public_url_sets_every_link(cramped):
    answer = cramped.submit(customers(), {"target": "spend"} | QUICK)
    assert answer.headers["location"] == answer.json()["links"]["self"] == f"/fw/v1/jobs/{answer.json()['id']}"
    assert answer.json()["result"]["cleaned_data"]["train"]["next"].startswith("https://data.example/fw/v1/jobs/")


@pytest.fixture(scope="module")
def hurried(tmp_path_factory):
    with Api(tmp_path_factory.mktemp("hurried"), JOB_TIMEOUT_SECONDS=0.05) as api:
        yield api


def test_a_time_out_in_an_upload_speaks_of_the_file(hurried):
    stored = hurried.stored("*.parquet")
    csv = "when,size\n" + "".join(f"2024-01-01 {n % 24}:00,{n} kg\n" for n in range(400_000))
    refused(hurried.post("/v1/datasets", content=csv), 422, "time_limit", "Reading the file")
    assert hurried.stored("*.parquet") == stored


def test_a_job_past_the_time_limit_is_stopped(hurried):
    assert ok(hurried.submit(customers(1000), SLOW))["error"]["code"] == "time_limit"
    eventually(lambda: not hurried.process.children(), seconds=8)


def test_callers_are_answered_properly_at_shutdown(tmp_path):
    with Api(tmp_path) as api, ThreadPoolExecutor() as pool:
        dataset = ok(api.post("/v1/datasets", content="a,b,c,d,e,f,g,h\n" + "0,0,0,0,0,0,0,0\n" * 900_000))["id"]
        download = pool.submit(api.get, f"/v1/datasets/{dataset}/data?format=xlsx")
        eventually(api.process.children)
        api.process.popen.terminate()
        refused(download.result(), 503, "shutting_down")
        assert download.result().headers["retry-after"]
        assert api.process.popen.wait(30) == 0
        assert not list(tmp_path.glob("scratch/*"))


def test_a_wrong_store_stops_the_start_with_its_cause(tmp_path):
    api = Api(tmp_path, STORAGE_URL="ftp://somewhere/files")
    assert api.process.popen.wait(120) == 1
    assert "s3://bucket/prefix" in json.loads(api.process.log.read_text().splitlines()[-1])["message"]
