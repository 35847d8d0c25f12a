"""docker-compose.yml, without a Docker engine: each service's own command and environment, on a real PostgreSQL."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psycopg
import pytest

from tests.cluster.parts import Postgres
from tests.support import QUICK, ROOT, Api, Process, customers

pytestmark = pytest.mark.cluster
N_WORKERS = 8
PASSWORD = "p@ss word/with:signs"
# docs/operations.md states these figures.
CONNECTIONS_OF_REPLICA, CONNECTIONS_OF_WORKER = 12, 18


class Stack(NamedTuple):
    services: dict
    database: Postgres
    api: Api


def configured_services():
    command = [shutil.which("docker-compose")] if shutil.which("docker-compose") else ["docker", "compose"]
    env = {key: value for key, value in os.environ.items() if not key.startswith("FOLDWISE_")}
    done = subprocess.run(
        [*command, "config", "--format", "json"],
        cwd=ROOT,
        env=env | {"POSTGRES_PASSWORD": PASSWORD},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def start_database(service, folder):
    """Do what the postgres image does: make the user, with a password and a database of the same name."""
    user, password = (service["environment"][key] for key in ("POSTGRES_USER", "POSTGRES_PASSWORD"))
    database = Postgres(folder)
    program, *options = service["command"]
    assert (program, user) == ("postgres", "foldwise")
    Path(folder, "data/pg_hba.conf").write_text(
        "host postgres all 127.0.0.1/32 trust\nhost all all all scram-sha-256\n"
    )
    database.start(*options)
    database.execute(f"ALTER USER {user} PASSWORD '{password}'", f"CREATE DATABASE {user}")
    return database


def settings_of(service, database):
    # The URL keeps its host name. libpq's own variables send it to the test's server.
    environment = service["environment"] | {"PGHOSTADDR": "127.0.0.1", "PGPORT": database.port}
    return {name.removeprefix("FOLDWISE_"): value for name, value in environment.items()}


@pytest.fixture(scope="module")
def stack():
    services = configured_services()
    with ExitStack() as exits:
        volume, data = (exits.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)) for _ in range(2))
        database = start_database(services["database"], data)
        exits.callback(database.crash)
        workers = []
        for _ in range(N_WORKERS):
            workers.append(Process(volume, *services["worker"]["command"], **settings_of(services["worker"], database)))
            exits.callback(workers[-1].kill)
        program, *options = services["api"]["command"]
        assert program == "serve"
        # The later --host wins, which keeps the test's server off the network.
        api = Api(volume, *options, "--host", "127.0.0.1", **settings_of(services["api"], database))
        exits.enter_context(api)
        for worker in workers:
            worker.wait_for("Worker started")
        yield Stack(services, database, api)


def test_the_api_and_the_workers_share_the_images_data_folder(stack):
    (data_folder,) = re.findall(r"FOLDWISE_DATA_DIR=(\S+)", (ROOT / "Dockerfile").read_text())
    for name in ("api", "worker"):
        assert [(each["source"], each["target"]) for each in stack.services[name]["volumes"]] == [
            ("files", data_folder)
        ]


def test_the_api_is_published_on_loopback_only(stack):
    published = [port for service in stack.services.values() for port in service.get("ports", [])]
    assert [(port["host_ip"], port["target"]) for port in published] == [("127.0.0.1", 8000)]


def test_the_databases_health_check_passes(stack):
    kind, program, *arguments = stack.services["database"]["healthcheck"]["test"]
    command = [stack.database.bin / program, *arguments]
    assert kind == "CMD"
    assert subprocess.run(command, env={"PGPORT": str(stack.database.port)}, capture_output=True).returncode == 0


def test_the_readmes_first_job_runs(stack):
    script = re.search(r"```bash\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    script = script.replace("127.0.0.1:8000", stack.api.base_url.netloc.decode())
    env = os.environ | {"no_proxy": "127.0.0.1"}
    done = subprocess.run(["bash", "-ec", script], cwd=ROOT, env=env, capture_output=True, check=True)
    job = stack.api.job(json.loads(done.stdout), wait=120)
    assert job["state"] == "succeeded" and job["result"]["cv"]["scores"]["r2"]["mean"] > 0.5


def test_eight_busy_workers_stay_within_the_databases_connections(stack):
    dataset = stack.api.upload(customers())
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda seed: stack.api.run(dataset, {"target": "spend", "seed": seed} | QUICK), range(16)))
    with psycopg.connect(stack.database.url) as connection:
        (allowed,) = connection.execute("SELECT current_setting('max_connections')::int").fetchone()
        (held,) = connection.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = 'foldwise'").fetchone()
    max_connections = CONNECTIONS_OF_REPLICA + N_WORKERS * CONNECTIONS_OF_WORKER
    # During a restart, the old and the new processes hold their connections at the same time.
    assert N_WORKERS < held <= max_connections < allowed / 2


def test_all_processes_share_one_memory_budget(stack):
    assert len(list(stack.api.folder.glob("scratch/*/memory-*.json"))) == N_WORKERS + 1
