"""This checkout against an earlier release, on the work of speed.py.

python benchmarks/earlier_release.py PROGRAM, where PROGRAM is that release's `foldwise` command. The two take turns, so
that a slow spell of the machine falls on both, and each row is the median of those pairs.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import as_csv, make_passengers, make_table, peak_megabytes, requests_per_second, server, timed
from speed import BOOSTED_CV, CV, FOLDWISE, ROWS, run_job, upload

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/rentals.csv"


def seconds_of(action):
    return timed(action, 1)[0]


def compare(work, measures, turns, unit="s"):
    """Call our measure and the earlier release's in turns. Lower is better."""
    pairs = np.array([[measure() for measure in measures] for _ in range(turns)])
    ours, earlier = np.median(pairs, axis=0)
    change = np.median(pairs[:, 0] / pairs[:, 1]) - 1
    print(f"| {work} | {ours:.3g} {unit} | {earlier:.3g} {unit} | {change:+.0%} |", flush=True)


def compare_jobs(work, clients, table, spec, turns):
    """Compare a job's time, and return for each service a function that runs it."""
    jobs = [partial(run_job, client, upload(client, as_csv(table)), spec) for client in clients]
    compare(work, [partial(seconds_of, job) for job in jobs], turns)
    return jobs


def milliseconds_per_request(client, path, body, connections):
    return 1000 / requests_per_second(client, path, body, 160, connections)


def post(client, path, body):
    client.post(path, content=body).raise_for_status()


def compare_services(clients):
    for client in clients:
        run_job(client, upload(client, as_csv(make_table(200))), CV)  # waits for the libraries to load
    for model, n_rows in (("boosting", 1000), ("boosting", 20_000), ("forest", 1000)):
        spec = {"target": "y", "model": {"method": model}}
        compare_jobs(f"A default job with `{model}`, {n_rows:,} rows", clients, make_table(n_rows), spec, turns=1)
    compare_jobs("A default job on 891 passengers", clients, make_passengers(), {"target": "Survived"}, turns=15)
    table = make_table(ROWS)
    ridge = compare_jobs("10-fold CV, 200,000 rows, ridge", clients, table, CV, turns=5)
    peaks = [partial(peak_megabytes, client, job) for client, job in zip(clients, ridge, strict=True)]
    compare("The same job's memory", peaks, turns=1, unit="MB")
    boosted = compare_jobs("5-fold CV, 50,000 rows, boosting", clients, make_table(50_000), BOOSTED_CV, turns=1)
    linear_links, boosted_links = ([job()["links"] for job in jobs] for jobs in (ridge, boosted))

    record = table.drop(columns="y").head(1).to_json(orient="records").encode()
    for name, verb, all_links in (
        ("transform", "transform", linear_links),
        ("`predict`, linear", "predict", linear_links),
        ("`predict`, boosted", "predict", boosted_links),
    ):
        for connections in (1, 16):
            measures = [
                partial(milliseconds_per_request, client, links[verb], record, connections)
                for client, links in zip(clients, all_links, strict=True)
            ]
            compare(f"One-row {name}, {connections} connection{'s' * (connections > 1)}", measures, 11, "ms")

    csv = as_csv(table.drop(columns="y"))
    for verb in ("transform", "predict"):
        measures = [
            partial(seconds_of, partial(post, client, f"{links[verb]}?format=csv", csv))
            for client, links in zip(clients, linear_links, strict=True)
        ]
        compare(f"`{verb}` of 200,000 rows, CSV in and out", measures, turns=7)


def run_example(program):
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "run", EXAMPLE, "--target", "rent", "--out", folder]
        return seconds_of(lambda: subprocess.run(command, check=True, capture_output=True, cwd=folder))


def serve_until_ready(program):
    started = time.perf_counter()
    with server(program, "serve"):
        return time.perf_counter() - started


if __name__ == "__main__":
    programs = [FOLDWISE, Path(sys.argv[1]).resolve()]
    print("| Work | Now | Earlier | Change |\n|---|---|---|---|")
    with server(programs[0], "serve") as ours, server(programs[1], "serve") as earlier:
        compare_services([ours, earlier])
    compare("`foldwise run` on the example", [partial(run_example, program) for program in programs], turns=3)
    compare("From `foldwise serve` to ready", [partial(serve_until_ready, program) for program in programs], turns=3)
