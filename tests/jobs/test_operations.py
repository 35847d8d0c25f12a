"""Keys, limits and failures, on real processes."""

import numpy as np
import pandas as pd
import psutil

from tests.support import LAB, SALES, SALES_SPARE, Api, bearer, customers, eventually, ok, refused, run


def have_ended(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return eventually(lambda: not any(map(is_alive, processes)))


def test_records_belong_to_the_owner_and_not_the_key(keyed_api):
    dataset = f"/v1/datasets/{keyed_api.upload(customers())}"
    assert [keyed_api.get(dataset, headers=bearer(key)).status_code for key in (SALES_SPARE, LAB)] == [200, 404]


def test_probes_need_no_key_and_logs_hold_none(keyed_api):
    ok(keyed_api.get("/v1/jobs"))
    ok(keyed_api.get("/health/ready", headers={"authorization": "none"}))
    assert SALES not in keyed_api.process.log.read_text()


def test_the_memory_limit(keyed_api):
    table = pd.DataFrame(np.random.default_rng(0).integers(9, size=(20_000, 20))).add_prefix("x")
    assert ok(keyed_api.submit(table, {"polynomial": {"degree": 4}}))["error"]["code"] == "memory_limit"


def test_cancel_stops_the_processes(api):
    job = api.start_slow_job()
    busy = eventually(api.process.children)
    refused(api.delete(f"/v1/datasets/{job['dataset_id']}"), 409, job["id"])
    assert ok(api.post(job["links"]["cancel"]))["state"] == "cancelled" and have_ended(busy)
    assert eventually(lambda: not api.stored(job["id"]))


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
        job = first.start_slow_job(trees=80)
        busy = eventually(first.process.children)
        first.process.popen.kill()
        assert have_ended(busy)
    # The killed worker's job is taken over once its lease has run out.
    with Api(tmp_path, LEASE_SECONDS=3) as second:
        busy = eventually(second.process.children)
        second.process.popen.terminate()
        assert second.process.popen.wait(30) == 0 and have_ended(busy)
    with Api(tmp_path) as third:
        csv, spec = customers(1500).to_csv(index=False).encode(), job["spec"]
        assert third.job(job, 100)["result"]["cv"] == run(csv, spec, processes=2).result.cv.model_dump()
