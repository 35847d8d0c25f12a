"""Made-up tables, and real foldwise processes on loopback."""

import glob
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

import foldwise
from service_core.problems import Problem

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
QUICK = {"bias_variance": {"rounds": 0}}
WHOLE = {"duplicates": {"action": "keep"}}
NUMBERS, LABELS = ["age", "income", "visits"], ["city", "plan"]
SALES, SALES_SPARE, LAB = (letter * 24 for letter in "abc")  # API keys, named after their owners
HOSTILE = "<script>alert(1)</script>$x^$"


def customers(n=200, seed=0, gaps=0.1):
    """Three numbers, two categories, a number to predict (`spend`) and a class (`left`)."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.normal(45, 9, n),
            "income": rng.lognormal(10, 0.6, n),
            "visits": rng.uniform(1, 30, n),
            "city": rng.choice(["Oslo", "Lima", "Pune", "Cork"], n, p=[0.4, 0.3, 0.2, 0.1]),
            "plan": rng.choice(["basic", "plus"], n),
        }
    )
    signal_ = (table.age - 45) / 9 + table.visits / 10 + (table.city == "Oslo")
    table["spend"] = 10 * signal_ + rng.normal(0, 5, n)
    table["left"] = np.where(signal_ + rng.logistic(size=n) / 2 > 2.8, "yes", "no")
    for name in ("age", "income", "city"):
        table.loc[rng.random(n) < gaps, name] = np.nan
    return table


def curve(shape, noise, n=300):
    rng = np.random.default_rng(1)
    x = rng.uniform(-3, 3, n)
    return pd.DataFrame({"x": x, "y": shape(x) + rng.normal(0, noise, n)})


def peer(model):
    """The default preprocessing of `customers` and a model, in scikit-learn."""
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), NUMBERS),
        (
            make_pipeline(SimpleImputer(strategy="constant", fill_value="missing"), OneHotEncoder(sparse_output=False)),
            LABELS,
        ),
    )
    return make_pipeline(prepare, model)


def target_encoder(splitter=KFold, **settings):
    """scikit-learn's, on five shuffled folds. It takes a splitter from version 1.9."""
    if sklearn.__version__.startswith("1.8."):
        return TargetEncoder(random_state=0, **settings)
    return TargetEncoder(cv=splitter(5, shuffle=True, random_state=0), **settings)


def run(data, spec, **options):
    return foldwise.run(data, spec, **{"processes": 1} | options)


def awkward_report():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(np.where(rng.random((200, 295)) < 0.1, np.nan, rng.normal(size=(200, 295))))
    table = customers().join(wide.add_prefix("a_long_name_without_any_spaces_" * 3)).rename(columns={"age": HOSTILE})
    table = table.assign(left=table.left.map({"yes": "流失", "no": HOSTILE}), city=table.city.replace("Oslo", "上海"))
    return run(table, {"target": "left", "bias_variance": {"rounds": 5}, "outliers": {"method": "iqr"}}).report()


def codes(notices):
    return {item["code"] if isinstance(item, dict) else item.code for item in notices}


@contextmanager
def refusal(*words, status=422):
    with pytest.raises(Problem) as caught:
        yield
    assert caught.value.details.status == status
    for word in words:
        assert word in caught.value.details.model_dump_json()


def ok(response, *statuses):
    assert response.status_code in (statuses or (200, 201)), response.text[:500]
    return response.json()


def refused(response, status, *words):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.text
    )
    assert all(word in response.text for word in words), response.text


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment(folder, **settings):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("FOLDWISE_", "AWS_"))}
    names = {name: name if name.startswith(("AWS_", "PG")) else f"FOLDWISE_{name}" for name in settings}
    return inherited | {"FOLDWISE_DATA_DIR": str(folder)} | {names[name]: str(v) for name, v in settings.items()}


class Process:
    """A `foldwise` command, with its log in a file."""

    def __init__(self, folder, *arguments, **settings):
        self.log = Path(folder) / f"{arguments[0]}-{time.time_ns()}.log"
        with self.log.open("w") as log:
            command, env = [BIN / "foldwise", *arguments], environment(folder, **settings)
            self.popen = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)

    def wait_for(self, text):
        eventually(lambda: text in self.log.read_text() or self.popen.poll() is not None, 180)
        assert self.popen.poll() is None, self.log.read_text()

    def children(self):
        """The processes that do work: they alone leave the service's process group."""
        found = []
        for child in psutil.Process(self.popen.pid).children(recursive=True):
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(child.pid) != self.popen.pid and child.status() != psutil.STATUS_ZOMBIE:
                    found.append(child)
        return found

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()


class Api(httpx.Client):
    def __init__(self, folder, *arguments, **settings):
        port = free_port()
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)
        self.folder = Path(folder)
        self.process = Process(folder, "serve", "--port", str(port), *arguments, **settings)

    def __enter__(self):
        try:
            self.process.wait_for("Application startup complete")
            eventually(self.is_ready)
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.close()

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.get("/health/ready").status_code == 200

    def stored(self, pattern):
        """The paths in the data folder with this name. Unlike `rglob`, it allows the service to delete meanwhile."""
        found = glob.glob(f"**/{pattern}", root_dir=self.folder, recursive=True, include_hidden=True)  # noqa: PTH207
        return sorted(self.folder / path for path in found)

    def upload(self, table):
        return ok(self.post("/v1/datasets", content=table.to_csv(index=False)))["id"]

    def submit(self, table, spec, wait=60, **body):
        body |= {"dataset_id": table if isinstance(table, str) else self.upload(table), "spec": spec}
        return self.post("/v1/jobs", params={"wait": wait}, json=body)

    def run(self, table, spec, **body):
        job = ok(self.submit(table, spec, **body), 201)
        assert job["state"] == "succeeded", job["error"]
        return job

    def job(self, job, wait=0):
        return ok(self.get(f"/v1/jobs/{job['id']}", params={"wait": wait}))

    def start_slow_job(self, trees=5000):
        spec = {"target": "spend", "model": {"method": "forest", "n_estimators": trees}} | QUICK
        job = ok(self.submit(customers(1500), spec, wait=0), 202)
        eventually(lambda: self.job(job)["state"] != "queued")
        return job
