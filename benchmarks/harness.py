"""Tables, servers and clocks for the speed benchmark."""

import http.client
import io
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv

ENCODED_COLUMNS = 20 + 5 * 8


def make_table(n_rows, gaps=0.05):
    """20 number columns, 5 categories of 8 levels, and a target."""
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(n_rows, 20)), rng.integers(8, size=(n_rows, 5))
    y = numbers @ rng.normal(size=20) + np.sin(codes).sum(axis=1) + rng.normal(size=n_rows)
    table = pd.DataFrame(np.where(rng.random(numbers.shape) < gaps, np.nan, numbers).round(6)).add_prefix("x")
    levels = np.array([f"level{n}" for n in range(8)])
    return table.assign(**{f"c{n}": levels[codes[:, n]] for n in range(5)}, y=y.round(6))


def make_passengers():
    """A table of the Titanic data's size and shape: 891 rows, 5 numbers, 2 categories, an id and a name."""
    rng, n = np.random.default_rng(0), 891
    cabin, is_female = rng.choice([1, 2, 3], n, p=[0.25, 0.2, 0.55]), rng.random(n) < 0.35
    age = rng.gamma(4, 7.5, n).round()
    return pd.DataFrame(
        {
            "PassengerId": np.arange(n),
            "Survived": (rng.logistic(size=n) < 2 + 2.6 * is_female - 1.1 * cabin - 0.03 * age).astype(int),
            "Pclass": cabin,
            "Name": [f"Passenger number {row}" for row in range(n)],
            "Sex": np.where(is_female, "female", "male"),
            "Age": np.where(rng.random(n) < 0.2, np.nan, age),
            "SibSp": rng.poisson(0.5, n),
            "Parch": rng.poisson(0.4, n),
            "Fare": rng.lognormal(4.5 - 0.7 * cabin, 0.6).round(2),
            "Embarked": rng.choice(["S", "C", "Q"], n, p=[0.7, 0.2, 0.1]),
        }
    )


def as_csv(table):
    sink = io.BytesIO()
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), sink, options)
    return sink.getvalue()


@contextmanager
def server(program, *arguments):
    """`program` is a path, or a name beside this Python."""
    with socket.socket() as probe, tempfile.TemporaryDirectory() as folder:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        process = subprocess.Popen(
            [Path(sys.executable).parent / program, *arguments, "--port", str(port)],
            env=os.environ | {"FOLDWISE_DATA_DIR": folder},
            cwd=Path(__file__).parent,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=3600, trust_env=False) as client:
                for _ in range(6000):
                    with suppress(httpx.TransportError):
                        client.get("/health/ready").raise_for_status()
                        break
                    time.sleep(0.02)
                client.pid = process.pid
                yield client
        finally:
            process.terminate()
            process.wait()


def timed(action, repeats):
    """The median time, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = action()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), result


def round_trip(client, path, body, repeats):
    """The median time of a POST on one open connection. httpx's own overhead would be most of it."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port)

    def post():
        connection.request("POST", path, body, {"content-type": "application/json"})
        response = connection.getresponse()
        assert response.status == 200
        return response.read()

    return timed(post, repeats)


def requests_per_second(client, path, body, repeats, connections):
    """Each connection sends its share, one request after the other."""
    with ThreadPoolExecutor(connections) as pool:
        started = time.perf_counter()
        list(pool.map(lambda _: round_trip(client, path, body, repeats // connections), range(connections)))
    return connections * (repeats // connections) / (time.perf_counter() - started)


def peak_megabytes(client, action):
    """How far the memory of the server's processes rises above idle. Shared pages count once (PSS, so Linux only)."""

    def used():
        total, root = 0, psutil.Process(client.pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total / 1e6

    idle, samples = used(), []
    worker = threading.Thread(target=action)
    worker.start()
    while worker.is_alive():
        samples.append(used())
        time.sleep(0.01)
    return max(samples) - idle


def peak_megabytes_of_command(command, folder):
    """Run a command, and return the most memory that its process held."""
    process, peak = psutil.Popen(command, cwd=folder), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    assert process.returncode == 0
    return peak / 1e6
