"""Two replicas and two workers on a PostgreSQL server of their own, with moto standing in for S3."""

import random
import time

import httpx
import pytest

from tests.cluster.parts import Cluster, frozen
from tests.support import QUICK, customers, eventually, ok, refused, run

pytestmark = pytest.mark.cluster
TABLE = customers()
CSV = TABLE.to_csv(index=False).encode()


@pytest.fixture(scope="module")
def cluster():
    with Cluster(LEASE_SECONDS=5, SPREAD_SECONDS=5) as started:
        yield started


def test_replicas_share_jobs_and_deletes(cluster):
    job = cluster.api.run(TABLE, {"target": "spend"})
    assert ok(cluster.other.post(job["links"]["transform"], content=CSV))["total"] == 200
    assert ok(cluster.other.get(job["links"]["data"], params={"offset": 190}))["index"] == list(range(190, 200))
    assert job["id"] in httpx.get(cluster.store.bucket, trust_env=False).text
    assert cluster.api.delete(job["links"]["self"]).status_code == 204
    refused(cluster.other.post(job["links"]["transform"], content=CSV), 404)
    refused(cluster.other.get("/v1/jobs/%00"), 404)
    assert job["id"] not in httpx.get(cluster.store.bucket, trust_env=False).text


def test_a_large_job_spreads_and_gives_the_same_result(cluster):
    model = {"method": "forest", "n_estimators": 20}
    spec = {"target": "left", "model": model, "search": {"grid": {"model.max_depth": [2, 4]}}}
    job = cluster.api.job(ok(cluster.api.submit(TABLE, spec, wait=0), 202), 110)
    del job["result"]["cleaned_data"]
    assert job["result"] == run(CSV, spec, processes=2).result.model_dump(mode="json")
    assert all("Shard ended" in worker.log.read_text() for worker in cluster.workers)


def test_cancelling_a_spread_job_stops_every_worker(cluster):
    job = cluster.api.start_slow_job()
    eventually(lambda: all(worker.children() for worker in cluster.workers))
    ok(cluster.other.post(job["links"]["cancel"]))
    assert eventually(lambda: not any(worker.children() for worker in cluster.workers))


def test_a_database_outage_loses_nothing(cluster):
    job = cluster.api.start_slow_job(trees=40)
    cluster.database.crash()
    refused(cluster.api.get("/health/ready"), 503)
    refused(cluster.api.get(job["links"]["self"]), 503, "database")
    time.sleep(8)  # longer than a lease
    cluster.database.start()
    eventually(cluster.api.is_ready)
    assert cluster.api.job(job, 110)["state"] == "succeeded"
    assert not any("Taking over" in worker.log.read_text() for worker in cluster.workers)


def test_a_job_goes_on_after_a_read_only_spell(cluster):
    job = cluster.api.start_slow_job(trees=30)
    with cluster.database.read_only():
        time.sleep(0.5)
        refused(cluster.api.post("/v1/datasets", content=CSV), 503, "read-only")
        time.sleep(10)
    assert cluster.api.job(job, 110)["state"] == "succeeded"


def test_a_frozen_database_is_a_503(cluster):
    with frozen(cluster.database.pid):
        refused(cluster.api.get("/health/ready", timeout=10), 503, "database")
        refused(cluster.api.get("/v1/jobs", timeout=30), 503, "database")
        assert "foldwise_database_up 0" in cluster.api.get("/metrics", timeout=10).text
    eventually(cluster.api.is_ready)


def test_what_needs_no_store_goes_on_while_it_is_frozen(cluster):
    job = cluster.api.run(TABLE, {"target": "spend"} | QUICK)
    ok(cluster.api.post(job["links"]["transform"], content=CSV))
    with frozen(cluster.store.popen.pid):
        refused(cluster.api.get("/health/ready", timeout=10), 503, "store")
        assert ok(cluster.api.post(job["links"]["transform"], content=CSV, timeout=10))["total"] == 200
    eventually(cluster.api.is_ready)


def test_a_wrong_bucket_stops_the_start(cluster):
    worker = cluster.new_worker(STORAGE_URL="s3://misspelt/files")
    assert worker.popen.wait(90) == 1
    assert "no such bucket" in worker.log.read_text()


def test_an_old_replica_stops_being_ready_after_a_migration(cluster):
    cluster.database.execute("UPDATE alembic_version SET version_num = '9' || version_num")
    answer = cluster.api.get("/health/ready")
    cluster.database.execute("UPDATE alembic_version SET version_num = substr(version_num, 2)")
    refused(answer, 503, "outdated_replica")


def test_a_worker_that_is_told_to_stop_hands_its_work_over(cluster):
    job = cluster.api.start_slow_job(trees=100)
    position = eventually(lambda: [n + 1 for n, worker in enumerate(cluster.workers) if worker.children()])[0] - 1
    cluster.workers[position].popen.terminate()
    assert cluster.workers[position].popen.wait(30) == 0
    assert cluster.api.job(job, 110)["state"] == "succeeded"
    cluster.replace_worker(position)


def test_200_jobs_end_once_and_right_while_workers_are_killed(cluster):
    dataset, chance = cluster.api.upload(TABLE), random.Random(0)
    specs = [{"target": "spend", "seed": seed} | QUICK for seed in range(200)]
    jobs, kills = [], 0
    for start in range(0, 200, 40):
        jobs += [ok(cluster.api.submit(dataset, spec, wait=0), 201, 202) for spec in specs[start : start + 40]]
        position = chance.randrange(2)
        time.sleep(chance.random() / 2)
        kills += bool(cluster.workers[position].children())
        cluster.replace_worker(position)
    for job, spec in zip(jobs, specs, strict=True):
        ended = cluster.other.job(job, 110)
        assert ended["state"] == "succeeded" and ended["result"]["cv"] == run(CSV, spec).result.cv.model_dump()
        assert ok(cluster.other.get(job["links"]["changes"]))["total"] > 0
        assert cluster.api.job(job)["finished_at"] == ended["finished_at"]
    assert kills and any("Taking over" in worker.log.read_text() for worker in cluster.started)
