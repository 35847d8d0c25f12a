"""Two replicas and two workers on a PostgreSQL server of their own, with moto standing in for S3."""

import os
import random
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from moto.server import ThreadedMotoServer

from tests.support import QUICK, Api, Process, customers, eventually, free_port, ok, refused, run

pytestmark = pytest.mark.cluster
TABLE = customers()
CSV = TABLE.to_csv(index=False).encode()


class Postgres:
    def __init__(self, folder):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.bin, self.folder, self.port = Path(found).parent, folder, free_port()
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        self._run("initdb", "--auth", "trust", "--username", "foldwise", "--encoding", "UTF8", "--no-sync")
        self.url = f"postgresql://foldwise@127.0.0.1:{self.port}/postgres"

    def _run(self, program, *arguments):
        command = [self.bin / program, "-D", f"{self.folder}/data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder}"
        self._run("pg_ctl", "--wait", "-l", f"{self.folder}/log", "-o", options, "start")

    def crash(self):
        self._run("pg_ctl", "--wait", "--mode", "immediate", "stop")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        database = Postgres(stack.enter_context(tempfile.TemporaryDirectory()))
        database.start()
        stack.callback(database.crash)
        s3 = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
        s3.start()
        stack.callback(s3.stop)
        bucket = f"http://127.0.0.1:{port}/foldwise"
        httpx.put(bucket, trust_env=False).raise_for_status()
        settings = {
            "DATABASE_URL": database.url,
            "STORAGE_URL": "s3://foldwise/files",
            "LEASE_SECONDS": 5,
            "SPREAD_SECONDS": 5,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
        }
        started = []

        def new_worker():
            started.append(Process(tmp_path_factory.mktemp("worker"), "worker", **settings))
            stack.callback(started[-1].kill)
            return started[-1]

        # All four start at once on an empty database, so they race to migrate it.
        workers = [new_worker(), new_worker()]
        replicas = [Api(tmp_path_factory.mktemp("api"), "--no-worker", **settings) for _ in range(2)]
        for replica in replicas:
            stack.callback(replica.process.kill)
        api, other = map(stack.enter_context, replicas)
        for worker in workers:
            worker.wait_for("Worker started")
        yield SimpleNamespace(
            api=api,
            other=other,
            workers=workers,
            started=started,
            new_worker=new_worker,
            database=database,
            bucket=bucket,
        )


def replace_worker(cluster, position):
    cluster.workers[position].kill()
    cluster.workers[position] = cluster.new_worker()
    cluster.workers[position].wait_for("Worker started")


def test_replicas_share_jobs_and_deletes(cluster):
    job = cluster.api.run(TABLE, {"target": "spend"})
    assert ok(cluster.other.post(job["links"]["transform"], content=CSV))["total"] == 200
    assert ok(cluster.other.get(job["links"]["data"], params={"offset": 190}))["index"] == list(range(190, 200))
    assert job["id"] in httpx.get(cluster.bucket, trust_env=False).text
    assert cluster.api.delete(job["links"]["self"]).status_code == 204
    refused(cluster.other.post(job["links"]["transform"], content=CSV), 404)
    refused(cluster.other.get("/v1/jobs/%00"), 404)
    assert job["id"] not in httpx.get(cluster.bucket, trust_env=False).text


def test_a_large_job_spreads_and_gives_the_same_result(cluster):
    model = {"method": "forest", "n_estimators": 20}
    spec = {"target": "left", "model": model, "search": {"grid": {"model.max_depth": [2, 4]}}}
    job = cluster.api.job(ok(cluster.api.submit(TABLE, spec, wait=0), 202), 110)
    del job["result"]["cleaned_data"]
    assert job["result"] == run(CSV, spec, processes=2).result.model_dump(mode="json")
    assert all("Part ended" in worker.log.read_text() for worker in cluster.workers)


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


def test_a_worker_that_is_told_to_stop_hands_its_work_over(cluster):
    job = cluster.api.start_slow_job(trees=100)
    position = eventually(lambda: [n + 1 for n, worker in enumerate(cluster.workers) if worker.children()])[0] - 1
    cluster.workers[position].popen.terminate()
    assert cluster.workers[position].popen.wait(30) == 0
    assert cluster.api.job(job, 110)["state"] == "succeeded"
    replace_worker(cluster, position)


def test_200_jobs_end_once_and_right_while_workers_are_killed(cluster):
    dataset, chance = cluster.api.upload(TABLE), random.Random(0)
    specs = [{"target": "spend", "seed": seed} | QUICK for seed in range(200)]
    jobs, kills = [], 0
    for start in range(0, 200, 40):
        jobs += [ok(cluster.api.submit(dataset, spec, wait=0), 201, 202) for spec in specs[start : start + 40]]
        position = chance.randrange(2)
        time.sleep(chance.random() / 2)
        kills += bool(cluster.workers[position].children())
        replace_worker(cluster, position)
    for job, spec in zip(jobs, specs, strict=True):
        ended = cluster.other.job(job, 110)
        assert ended["state"] == "succeeded" and ended["result"]["cv"] == run(CSV, spec).result.cv.model_dump()
        assert ok(cluster.other.get(job["links"]["changes"]))["total"] > 0
        assert cluster.api.job(job)["finished_at"] == ended["finished_at"]
    assert kills and any("Taking over" in worker.log.read_text() for worker in cluster.started)
