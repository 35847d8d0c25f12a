"""foldwise against the peer, over HTTP, with a check that both give the same numbers.

python benchmarks/speed.py [name ...] runs the named comparisons, or all of them.
"""

import io
import json
import os
import platform
import sys
from functools import cached_property

import numpy as np
import pandas as pd
from harness import ENCODED_COLUMNS, as_csv, make_passengers, make_table, peak_megabytes, round_trip, server, timed
from peer import preprocessing

ROWS = 200_000
CV = {
    "target": "y",
    "scaler": {"method": "robust"},
    "split": {"strategy": "kfold", "folds": 10},
    "bias_variance": {"rounds": 0},
}
PEER_CV = {"target": "y", "scaler": "robust", "model": "ridge", "folds": 10}


def report(work, ours, theirs, target, unit="s"):
    scale = 1000 if unit == "ms" else 1
    print(f"| {work} | {ours * scale:.3g} {unit} | {theirs * scale:.3g} {unit} | {theirs / ours:.3g}× | {target} |")


def cv_mean(job, metric="mse"):
    return job["result"]["cv"]["scores"][metric]["mean"]


class Bench:
    def __init__(self, foldwise, peer):
        self.foldwise, self.peer = foldwise, peer
        # The first job starts the peer's worker pool, which it should not be charged for.
        self.compare(None, make_table(200), CV, "/cv", PEER_CV, None, repeats=1)

    @cached_property
    def table(self):
        return make_table(ROWS)

    @cached_property
    def csv(self):
        return as_csv(self.table)

    def upload(self, csv):
        return self.foldwise.post("/v1/datasets", content=csv).raise_for_status().json()["id"]

    def run(self, dataset_id, spec, wait=3600):
        response = self.foldwise.post("/v1/jobs", params={"wait": wait}, json={"dataset_id": dataset_id, "spec": spec})
        job = response.raise_for_status().json()
        assert not wait or job["state"] == "succeeded", job["error"]
        return job

    def compare(self, work, table, spec, route, peer_body, target, *, repeats=3, metric="mse", tolerance=1e-8):
        csv = as_csv(table)
        dataset_id, body = (
            self.upload(csv),
            peer_body | {"dataset_id": self.peer.post("/datasets", content=csv).json()["id"]},
        )
        ours, job = timed(lambda: self.run(dataset_id, spec), max(repeats, 3))
        theirs, answer = timed(lambda: self.peer.post(route, json=body).raise_for_status().json(), repeats)
        np.testing.assert_allclose(cv_mean(job, metric), answer[metric], rtol=tolerance)
        if work:
            report(work, ours, theirs, target)
        return job, answer

    @cached_property
    def fitted(self):
        """The ids of both services' pipelines for the large table."""
        job, answer = self.compare("10-fold CV, 200,000 rows, ridge", self.table, CV, "/cv", PEER_CV, "5×")
        return job["id"], answer["id"]

    def cv(self):
        assert self.fitted

    def decomposition(self):
        work, spec = "The same with 50 bootstrap rounds, against mlxtend", CV | {"bias_variance": {"rounds": 50}}
        job, answer = self.compare(work, self.table, spec, "/decomposition", PEER_CV, "5×", repeats=1)
        # mlxtend trains on the 80% that its test part leaves, and variance goes with 1/n.
        variance = job["result"]["bias_variance"]["decomposition"]["variance"]
        np.testing.assert_allclose(variance, 0.8 * answer["variance"], rtol=0.2)

    def loo_exact(self):
        spec, body = (
            CV | {"model": {"method": "linear"}, "split": {"strategy": "loo"}},
            PEER_CV | {"model": "linear", "folds": "loo"},
        )
        self.compare(
            "Leave-one-out, 5,000 complete rows, least squares",
            make_table(5000, 0),
            spec,
            "/cv",
            body,
            "50×",
            repeats=1,
        )

    def loo_refit(self):
        spec, body = CV | {"split": {"strategy": "loo"}}, PEER_CV | {"folds": "loo"}
        self.compare("Leave-one-out, 1,000 rows with gaps, ridge", make_table(1000), spec, "/cv", body, "5×", repeats=1)

    def trees(self):
        for model, n_rows in (("forest", 3000), ("boosting", 50_000)):
            spec = CV | {"model": {"method": model}, "split": {"strategy": "kfold"}}
            body = PEER_CV | {"model": model, "folds": 5}
            self.compare(
                f"5-fold CV, {n_rows:,} rows, {model}", make_table(n_rows), spec, "/cv", body, "1×", tolerance=1e-3
            )

    def default_job(self):
        table = make_passengers()
        body = {"target": "Survived", "features": list(table.columns.drop(["Survived", "PassengerId", "Name"]))}
        work, target = "A default job on 891 passengers", "5×, and under 1.5 s"
        self.compare(
            work, table, {"target": "Survived"}, "/default_job", body, target, repeats=9, metric="brier", tolerance=1e-3
        )

    def one_row(self):
        (job_id, key), x = self.fitted, self.table.drop(columns="y")
        record, path = x.head(1).to_json(orient="records").encode(), f"/v1/jobs/{job_id}/transform"
        ours, answer = round_trip(self.foldwise, path, record, 2000)
        theirs, expected = round_trip(self.peer, f"/transform/{key}", record, 300)
        np.testing.assert_allclose(json.loads(answer)["data"], json.loads(expected)["data"], atol=1e-12)
        report("One-row transform, round trip", ours, theirs, "5×", "ms")
        transformer, row = preprocessing(x, "robust").fit(x.head(1000)), x.head(1)
        bare, _ = timed(lambda: transformer.transform(row), 300)
        report("The same, against a bare `ColumnTransformer.transform`", ours, bare, "3×", "ms")

        dataset_id = self.upload(as_csv(make_table(5000)))
        jobs = [self.run(dataset_id, {"target": "y", "model": {"method": "forest"}}, wait=0) for _ in range(2)]
        self.foldwise.get(jobs[0]["links"]["self"], params={"wait": 3})
        busy, _ = round_trip(self.foldwise, path, record, 2000)
        for job in jobs:
            assert self.foldwise.get(job["links"]["self"]).json()["state"] == "running"
            self.foldwise.delete(job["links"]["self"])
        print(f"| The same while two forest jobs run | {busy * 1000:.3g} ms | | {busy / ours:.3g}× idle | within 3× |")

    def csv_transform(self):
        (job_id, key), csv = self.fitted, as_csv(self.table.drop(columns="y"))
        ours, answer = timed(lambda: self.foldwise.post(f"/v1/jobs/{job_id}/transform?format=csv", content=csv), 3)
        theirs, expected = timed(lambda: self.peer.post(f"/transform_csv/{key}", content=csv), 3)
        np.testing.assert_allclose(*(pd.read_csv(io.BytesIO(r.content)) for r in (answer, expected)), atol=1e-12)
        report("Transform of 200,000 rows, CSV in and out", ours, theirs, "4×")

    def upload_speed(self):
        csv = self.csv
        ours, _ = timed(lambda: self.upload(csv), 5)
        theirs, _ = timed(lambda: pd.read_csv(io.BytesIO(csv)), 5)
        report(f"Upload of a {len(csv) / 1e6:.0f} MB CSV, against `pandas.read_csv`", ours, theirs, "0.333×")

    def scaling(self):
        for n_rows in (ROWS, 10 * ROWS):
            dataset_id, size = self.upload(as_csv(make_table(n_rows))), n_rows * ENCODED_COLUMNS * 8 / 1e6
            seconds, _ = timed(lambda: self.run(dataset_id, CV), 3)  # noqa: B023
            peak = peak_megabytes(self.foldwise, lambda: self.run(dataset_id, CV))  # noqa: B023
            ours, ratio = f"{seconds:.3g} s, {peak:,.0f} MB", f"{peak / size:.2g}× the encoded table"
            print(f"| 10-fold CV, {n_rows:,} rows: time and memory | {ours} | | {ratio} | under 4× |")


NAMES = [
    "cv",
    "decomposition",
    "loo_exact",
    "loo_refit",
    "one_row",
    "csv_transform",
    "upload_speed",
    "trees",
    "default_job",
    "scaling",
]

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| Work | foldwise | Peer | Ratio | Target |\n|---|---|---|---|---|")
    with server("foldwise", "serve") as foldwise, server("uvicorn", "peer:app", "--no-access-log") as peer:
        bench = Bench(foldwise, peer)
        for name in sys.argv[1:] or NAMES:
            getattr(bench, name)()
