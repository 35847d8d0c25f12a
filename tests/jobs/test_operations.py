"""Keys, limits and failures, on real processes."""

import socket

import numpy as np
import pandas as pd
import psutil
import pytest

from tests.support import QUICK, Api, customers, eventually, ok, refused, run

SPEC = {"target": "spend"} | QUICK
OLD, NEW, OTHER = (letter * 24 for letter in "abc")


def have_ended(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return eventually(lambda: not any(map(is_alive, processes)))


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = {
        "MAX_UPLOAD_MB": 1,
        "JOB_TIMEOUT_SECONDS": 8,
        "JOB_MEMORY_MB": 900,
        "MAX_QUEUED_JOBS": 1,
        "CONCURRENT_JOBS": 1,
    }
    with Api(tmp_path_factory.mktemp("strict"), API_KEYS=f"sales:{OLD},sales:{NEW},lab:{OTHER}", **limits) as api:
        api.headers["authorization"] = f"Bearer {OLD}"
        yield api


def test_records_belong_to_the_owner_and_not_the_key(strict):
    job = strict.run(customers(), SPEC)
    ok(strict.put("/v1/pipelines/ours", json={"job_id": job["id"]}))
    for path in (
        job["links"]["self"],
        job["links"]["report"],
        f"/v1/datasets/{job['dataset_id']}",
        "/v1/pipelines/ours",
    ):
        statuses = [
            strict.get(path, headers={"authorization": f"Bearer {key}"}).status_code for key in (NEW, OTHER, "x")
        ]
        assert statuses == [200, 404, 401]
    strict.get("/health/ready", headers={"authorization": "none"}).raise_for_status()
    refused(strict.delete(job["links"]["self"], headers={"authorization": f"Bearer {OTHER}"}), 404)
    assert OLD not in strict.process.log.read_text()


def test_the_upload_limit_holds_while_streaming(strict):
    with socket.create_connection(("127.0.0.1", strict.base_url.port), timeout=60) as connection:
        head = f"POST /v1/datasets HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {OLD}\r\n"
        head += "Transfer-Encoding: chunked\r\n\r\n"
        # The body never ends, so an answer shows that the service did not wait for it.
        connection.sendall(head.encode() + b"200000\r\n" + b"1" * (2**20 + 1))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert not list(strict.folder.glob("scratch/*/*"))


def test_a_job_past_the_time_limit_is_stopped(strict):
    slow = strict.start_slow_job()
    busy = eventually(strict.process.children)
    assert strict.job(slow, 60)["error"]["code"] == "time_limit"
    assert have_ended(busy)


def test_the_memory_limit(strict):
    table = pd.DataFrame(np.random.default_rng(0).integers(9, size=(20_000, 20))).add_prefix("x")
    assert ok(strict.submit(table, {"polynomial": {"degree": 4}}))["error"]["code"] == "memory_limit"


def test_cancel_stops_the_processes(api):
    job = api.start_slow_job()
    busy = eventually(api.process.children)
    refused(api.delete(f"/v1/datasets/{job['dataset_id']}"), 409, job["id"])
    assert ok(api.post(job["links"]["cancel"]))["state"] == "cancelled" and have_ended(busy)
    assert eventually(lambda: not list(api.folder.rglob(job["id"])))


def test_a_job_that_crashes_harms_no_other(api):
    doomed = api.start_slow_job()
    leader = min(eventually(api.process.children), key=lambda process: (process.create_time(), process.pid))
    other = api.start_slow_job(trees=30)
    leader.kill()
    assert api.job(doomed, 60)["error"]["code"] == "crashed"
    assert api.job(other, 90)["state"] == "succeeded"
    assert eventually(lambda: not api.process.children())


def test_a_job_survives_kill_and_sigterm(tmp_path):
    with Api(tmp_path) as first:
        job = first.start_slow_job(trees=150)
        busy = eventually(first.process.children)
        first.process.popen.kill()
        assert have_ended(busy)
    with Api(tmp_path) as second:
        busy = eventually(second.process.children)
        second.process.popen.terminate()
        assert second.process.popen.wait(30) == 0 and have_ended(busy)
    with Api(tmp_path) as third:
        csv, spec = customers(1500).to_csv(index=False).encode(), job["spec"]
        assert third.job(job, 100)["result"]["cv"] == run(csv, spec, processes=2).result.cv.model_dump()
