"""Mixed work from three owners on a cluster, under faults. Fails unless every promise of docs/operations.md holds."""

import argparse
import io
import random
import sys
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import httpx
import numpy as np
import pandas as pd
import psutil

from tests.cluster.parts import Cluster, frozen
from tests.support import QUICK, customers, run

OWNERS = {name: name.ljust(24, "0") for name in ("sales", "lab", "audit")}
BUDGET_MB = 700
PATIENCE_SECONDS = 600
SPECS = [
    {"target": "spend"} | QUICK,
    {"target": "left", "outliers": {"method": "iqr"}} | QUICK,
    {"target": "spend", "scaler": {"method": "robust"}},
    {"target": "left", "model": {"method": "boosting", "max_iter": 30}} | QUICK,
]
SIZES = (200, 600, 4000)  # the last is past what the API reads in its own process


@cache
def csv(n_rows):
    return customers(n_rows).to_csv(index=False).encode()


@cache
def truth(n_rows, spec_number):
    """The same job in this process."""
    return run(csv(n_rows), SPECS[spec_number])


class Soak:
    def __init__(self, cluster):
        self.cluster = cluster
        self.http = httpx.Client(timeout=120, trust_env=False)
        self.statuses = Counter()
        self.counts = Counter()
        self.faults = []
        self.jobs = {}  # each accepted job's owner, and the time at which it was first seen to have ended
        self.slowest_probe = 0
        self.peak_megabytes = 0
        self.done = threading.Event()

    def send(self, owner, method, path, headers=(), **request):
        """As a client behind a load balancer would: to any replica, and again if it is told to or loses the line."""
        headers = dict(headers, authorization=f"Bearer {OWNERS[owner]}")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(httpx.NetworkError, httpx.RemoteProtocolError):
                url = random.choice(self.cluster.replicas).base_url.join(path)
                answer = self.http.request(method, url, headers=headers, **request)
                self.statuses[answer.status_code] += 1
                if "retry-after" not in answer.headers:
                    assert answer.is_success, answer.text
                    return answer
            time.sleep(0.5)
        raise TimeoutError(path)

    def upload(self, owner, n_rows):
        dataset = self.send(owner, "POST", "/v1/datasets", content=csv(n_rows)).json()
        assert dataset["n_rows"] == n_rows
        self.counts["uploads"] += 1
        return dataset["id"]

    def job(self, owner, dataset_id, n_rows, spec_number):
        body = {"dataset_id": dataset_id, "spec": SPECS[spec_number]}
        job = self.send(owner, "POST", "/v1/jobs?wait=0", {"idempotency-key": uuid.uuid4().hex}, json=body).json()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while job["state"] in ("queued", "running") and time.monotonic() < deadline:
            job = self.send(owner, "GET", f"/v1/jobs/{job['id']}?wait=20&limit=0").json()
        self.jobs[job["id"]] = job["finished_at"]
        assert job["state"] == "succeeded", job["error"] or job["state"]
        assert job["result"]["cv"] == truth(n_rows, spec_number).result.cv.model_dump(mode="json")
        self.counts["jobs"] += 1
        return job

    def transform(self, owner, job, expected, n_rows):
        answer = self.send(owner, "POST", job["links"]["transform"] + "?format=parquet", content=csv(n_rows))
        outputs = expected.pipeline.outputs
        assert np.array_equal(
            pd.read_parquet(io.BytesIO(answer.content))[outputs], expected.transform(csv(n_rows))[outputs]
        )
        self.counts["transforms"] += 1

    def story(self, seed):
        """Five requests: an upload, two jobs on it and a transform with each."""
        chance = random.Random(seed)
        owner = chance.choice(list(OWNERS))
        n_rows = chance.choice(SIZES)
        try:
            dataset_id = self.upload(owner, n_rows)
            for spec_number in chance.sample(range(len(SPECS)), 2):
                job = self.job(owner, dataset_id, n_rows, spec_number)
                self.transform(owner, job, truth(n_rows, spec_number), chance.choice(SIZES))
        except (AssertionError, TimeoutError, httpx.HTTPError) as error:
            self.faults.append(repr(error)[:300])

    def probe(self):
        while not self.done.wait(0.5):
            for replica in self.cluster.replicas:
                started = time.monotonic()
                with suppress(httpx.TransportError):
                    self.statuses[self.http.get(replica.base_url.join("/health/ready")).status_code] += 1
                self.slowest_probe = max(self.slowest_probe, time.monotonic() - started)

    def weigh(self):
        while not self.done.wait(0.5):
            for process in self.cluster.workers + [replica.process for replica in self.cluster.replicas]:
                with suppress(psutil.Error):
                    megabytes = sum(child.memory_full_info().pss for child in process.children()) / 2**20
                    self.peak_megabytes = max(self.peak_megabytes, megabytes)

    def kill_a_worker(self):
        self.cluster.replace_worker(random.randrange(2))
        self.counts["workers killed"] += 1

    def go_read_only(self):
        with self.cluster.database.read_only():
            time.sleep(10)
        self.counts["read-only spells"] += 1

    def freeze_the_store(self):
        with frozen(self.cluster.store.popen.pid):
            time.sleep(20)
        self.counts["store freezes"] += 1

    def restart_one_by_one(self):
        for position in range(2):
            old = self.cluster.replicas[position]
            self.cluster.replicas[position] = self.cluster.enter_context(self.cluster.new_replica())
            for process in (old.process, self.cluster.workers[position]):
                process.popen.terminate()
                if process.popen.wait(30):
                    self.faults.append("a process did not stop cleanly")
            self.cluster.replace_worker(position)
        self.counts["rolling restarts"] += 1

    def make_trouble(self, n_stories):
        """Spread evenly over the work."""
        others = (self.go_read_only, self.freeze_the_store, self.restart_one_by_one)
        troubles = [each for other in others for each in (self.kill_a_worker, other, self.kill_a_worker)]
        for number, trouble in enumerate(troubles, 1):
            while self.counts["uploads"] < n_stories * number / (len(troubles) + 1) and not self.done.wait(0.2):
                pass
            trouble()

    def check_each_ended_once(self):
        stored = [job for owner in OWNERS for job in self.send(owner, "GET", "/v1/jobs?limit=1000").json()["items"]]
        if {job["id"]: job["finished_at"] for job in stored} != self.jobs:
            self.faults.append("the stored jobs are not the accepted ones, each with its first ending")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000)
    n_stories = parser.parse_args().requests // 5
    random.seed(0)
    for n_rows in SIZES:
        for spec_number in range(len(SPECS)):
            truth(n_rows, spec_number)
    keys = ",".join(f"{owner}:{key}" for owner, key in OWNERS.items())
    with Cluster(API_KEYS=keys, LEASE_SECONDS=8, MEMORY_MB=BUDGET_MB) as cluster, ThreadPoolExecutor(12) as pool:
        soak = Soak(cluster)
        started = time.monotonic()
        watchers = [pool.submit(soak.probe), pool.submit(soak.weigh)]
        trouble = pool.submit(soak.make_trouble, n_stories)
        try:
            list(pool.map(soak.story, range(n_stories)))
        finally:
            soak.done.set()
        for future in (trouble, *watchers):
            future.result()
        soak.check_each_ended_once()
        errors = [line for each in cluster.started for line in each.log.read_text().splitlines() if "hit a bug" in line]
    print(f"{time.monotonic() - started:.0f} s: {dict(soak.counts)}\nStatuses: {dict(soak.statuses)}")
    print(f"Slowest readiness answer: {soak.slowest_probe:.1f} s")
    print(f"Most memory in one process's children: {soak.peak_megabytes:.0f} MB of {BUDGET_MB}")
    print(*soak.faults, *errors, sep="\n")
    has_failed = (
        soak.faults or errors or soak.statuses[500] or soak.slowest_probe > 5 or soak.peak_megabytes > BUDGET_MB
    )
    sys.exit(bool(has_failed))


if __name__ == "__main__":
    main()
