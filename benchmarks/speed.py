"""foldwise against the peer, over HTTP, with a check that both give the same numbers.

python benchmarks/speed.py [name ...] runs the named comparisons, or all of them.
"""

import io
import json
import os
import platform
import sys
import tempfile
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import (
    ENCODED_COLUMNS,
    as_csv,
    make_passengers,
    make_table,
    peak_megabytes,
    peak_megabytes_of_command,
    requests_per_second,
    round_trip,
    server,
    timed,
)

ROWS = 200_000
CV = {
    "target": "y",
    "scaler": {"method": "robust"},
    "split": {"strategy": "kfold", "folds": 10},
    "bias_variance": {"rounds": 0},
}
BOOSTED_CV = CV | {"model": {"method": "boosting"}, "split": {"strategy": "kfold"}}
FOLDWISE = Path(sys.executable).parent / "foldwise"
TEN_RULES = [
    {"method": "not_null", "columns": ["c0"]},
    {"method": "not_null", "columns": ["c3"]},
    {"method": "unique", "columns": ["id"]},
    *({"method": "range", "columns": [f"x{n}"], "min": -9, "max": 9} for n in range(4)),
    {"method": "values", "columns": ["c1"], "values": [f"level{n}" for n in range(8)]},
    {"method": "pattern", "columns": ["c2"], "pattern": r"level\d"},
    {"method": "formula", "formula": "x4 > x5 - 20"},
]
PEER_CV = {"target": "y", "scaler": "robust", "model": "ridge", "folds": 10}


def report(work, ours, theirs, target, unit="s"):
    scale = 1000 if unit == "ms" else 1
    print(f"| {work} | {ours * scale:.3g} {unit} | {theirs * scale:.3g} {unit} | {theirs / ours:.3g}× | {target} |")


def cv_mean(job, metric="mse"):
    return job["result"]["cv"]["scores"][metric]["mean"]


def upload(client, csv):
    return client.post("/v1/datasets", content=csv).raise_for_status().json()["id"]


def run_job(client, dataset_id, spec):
    response = client.post("/v1/jobs", params={"wait": 3600, "limit": 0}, json={"dataset_id": dataset_id, "spec": spec})
    job = response.raise_for_status().json()
    assert job["state"] == "succeeded", job["error"]
    return job


class Bench:
    def __init__(self, foldwise, peer):
        self.foldwise, self.peer = foldwise, peer
        self.upload, self.run = partial(upload, foldwise), partial(run_job, foldwise)
        # The first job starts the peer's worker pool, which it should not be charged for.
        self.compare(None, make_table(200), CV, "/cv", PEER_CV, None, repeats=1)

    @cached_property
    def table(self):
        return make_table(ROWS)

    def compare(self, work, table, spec, route, peer_body, target, *, repeats=3, metric="mse", tolerance=1e-8):
        csv = as_csv(table)
        dataset_id, body = (
            self.upload(csv),
            peer_body | {"dataset_id": self.peer.post("/datasets", content=csv).json()["id"]},
        )
        ours, job = timed(lambda: self.run(dataset_id, spec), repeats)
        theirs, answer = timed(lambda: self.peer.post(route, json=body).raise_for_status().json(), repeats)
        np.testing.assert_allclose(cv_mean(job, metric), answer[metric], rtol=tolerance)
        if work:
            report(work, ours, theirs, target)
        return job, answer

    @cached_property
    def fitted(self):
        """The ids of both services' pipelines for the large table."""
        job, answer = self.compare("10-fold CV, 200,000 rows, ridge", self.table, CV, "/cv", PEER_CV, "7×")
        return job["id"], answer["id"]

    def cv(self):
        assert self.fitted

    @cached_property
    def boosted(self):
        body = PEER_CV | {"model": "boosting", "folds": 5}
        work = "5-fold CV, 50,000 rows, boosting"
        job, answer = self.compare(work, make_table(50_000), BOOSTED_CV, "/cv", body, "2.5×", tolerance=0.02)
        return job["id"], answer["id"]

    def boosting_cv(self):
        assert self.boosted

    def tree_jobs(self):
        for model, n_rows, target in (("boosting", 1000, "5×"), ("boosting", 20_000, "5×"), ("forest", 1000, "2×")):
            work = f"A default job with `{model}`, {n_rows:,} rows"
            spec, body = {"target": "y", "model": {"method": model}}, {"target": "y", "model": model}
            self.compare(work, make_table(n_rows), spec, "/default_job", body, target, repeats=1, tolerance=0.05)

    def default_job(self):
        table = make_passengers()
        features = list(table.columns.drop(["Survived", "PassengerId", "Name"]))
        body = {"target": "Survived", "features": features, "model": "logistic"}
        work, spec = "A default job on 891 passengers", {"target": "Survived"}
        self.compare(work, table, spec, "/default_job", body, "5×", repeats=9, metric="brier", tolerance=1e-3)

    def one_row(self):
        record = self.table.drop(columns="y").head(1).to_json(orient="records").encode()
        cases = [
            ("transform", "transform", self.fitted),
            ("`predict`, linear", "predict", self.fitted),
            ("`predict`, boosted", "predict", self.boosted),
        ]
        for name, verb, (job_id, key) in cases:
            ours, theirs = (self.foldwise, f"/v1/jobs/{job_id}/{verb}"), (self.peer, f"/{verb}/{key}")
            (our_row,), (their_row,) = (json.loads(round_trip(*side, record, 20)[1])["data"] for side in (ours, theirs))
            np.testing.assert_allclose(our_row[: len(their_row)], their_row, atol=1.5 if "boosted" in name else 1e-8)
            for connections in (1, 16):
                # In turns, so that a slow spell of the machine falls on both.
                turns = [
                    [requests_per_second(*side, record, n, connections) for side, n in ((ours, 480), (theirs, 80))]
                    for _ in range(5)
                ]
                our_rate, their_rate = np.median(turns, axis=0)
                work = f"One-row {name}, {connections} connection{'s' * (connections > 1)}"
                print(f"| {work} | {our_rate:.0f}/s | {their_rate:.0f}/s | {our_rate / their_rate:.3g}× | 8× |")

    def csv_rows(self):
        (job_id, key), csv = self.fitted, as_csv(self.table.drop(columns="y"))
        for verb, compared in (("transform", slice(None)), ("predict", slice(1))):
            ours, answer = timed(partial(self.foldwise.post, f"/v1/jobs/{job_id}/{verb}?format=csv", content=csv), 3)
            theirs, expected = timed(partial(self.peer.post, f"/{verb}_csv/{key}", content=csv), 3)
            tables = (pd.read_csv(io.BytesIO(each.content)).iloc[:, compared] for each in (answer, expected))
            np.testing.assert_allclose(*tables, atol=1e-8)
            report(
                f"`{verb}` of 200,000 rows, CSV in and out", ours, theirs, {"transform": "8×", "predict": "6×"}[verb]
            )

    def expectations(self):
        """The same one-row request with ten rules and with none, in turns."""
        table = make_table(1000).assign(id=range(1000))
        dataset_id, spec = self.upload(as_csv(table)), {"target": "y", "bias_variance": {"rounds": 0}}
        paths = [f"/v1/jobs/{self.run(dataset_id, spec | keys)['id']}/predict" for keys in ({}, {"expect": TEN_RULES})]
        record = table.drop(columns="y").head(1).to_json(orient="records").encode()
        turns = [[round_trip(self.foldwise, path, record, 200)[0] for path in paths] for _ in range(9)]
        without, with_rules = np.median(turns, axis=0)
        cost = f"{with_rules / without - 1:+.1%} against none"
        print(f"| One-row `predict` with ten expectations | {with_rules * 1000:.2f} ms | | {cost} | under +10% |")

    def explanations(self):
        table = make_table(5000).filter(regex="^[xy]")
        spec = {"target": "y", "model": {"method": "boosting"}, "bias_variance": {"rounds": 0}}
        path = f"/v1/jobs/{self.run(self.upload(as_csv(table)), spec)['id']}/predict?explain=true"
        seconds, _ = round_trip(self.foldwise, path, table.head(1).to_json(orient="records").encode(), 30)
        print(f"| One-row `predict` with `explain`, 20 features, boosted | {seconds * 1000:.3g} ms | | | under 50 ms |")

    def large_file(self):
        """The command line on the large table's rows, repeated."""
        header, _, lines = as_csv(self.table.drop(columns="y")).partition(b"\n")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "pipeline.json").write_bytes(self.foldwise.get(f"/v1/jobs/{self.fitted[0]}/pipeline").content)
            for repeats in (4, 40):
                with Path(folder, "rows.csv").open("wb") as file:
                    file.writelines([header + b"\n", *[lines] * repeats])
                command = [FOLDWISE, "predict", "pipeline.json", "rows.csv", "--out", "out.csv", "--force"]
                seconds, peak = timed(partial(peak_megabytes_of_command, command, folder), 1)
                ours = f"{seconds:.3g} s, {peak:,.0f} MB"
                print(f"| `foldwise predict` of {repeats * ROWS:,} rows: time and memory | {ours} | | | under 600 MB |")

    def scaling(self):
        for n_rows in (ROWS, 10 * ROWS):
            dataset_id, size = self.upload(as_csv(make_table(n_rows))), n_rows * ENCODED_COLUMNS * 8 / 1e6
            seconds, _ = timed(lambda: self.run(dataset_id, CV), 3)  # noqa: B023
            peak = peak_megabytes(self.foldwise, lambda: self.run(dataset_id, CV))  # noqa: B023
            ours, ratio = f"{seconds:.3g} s, {peak:,.0f} MB", f"{peak / size:.2g}× the encoded table"
            print(f"| 10-fold CV, {n_rows:,} rows: time and memory | {ours} | | {ratio} | under 4× |")


NAMES = [
    "tree_jobs",
    "default_job",
    "cv",
    "boosting_cv",
    "one_row",
    "expectations",
    "explanations",
    "csv_rows",
    "large_file",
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
