"""Replicas and workers on a PostgreSQL server of their own, with moto standing in for S3."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg

from tests.support import BIN, Api, Process, eventually, free_port


@contextmanager
def frozen(pid):
    """The process and its children stop answering, while their connections stay open."""
    parent = psutil.Process(pid)
    parent.suspend()
    family = [parent, *parent.children()]
    try:
        _signal_all(family, signal.SIGSTOP)
        yield
    finally:
        _signal_all(family, signal.SIGCONT)


def _signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Postgres:
    def __init__(self, folder):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.bin, self.folder, self.port = Path(found).resolve().parent, folder, free_port()
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        self._run("initdb", "--auth", "trust", "--username", "foldwise", "--encoding", "UTF8", "--no-sync")
        self.url = f"postgresql://foldwise@127.0.0.1:{self.port}/postgres"

    def _run(self, program, *arguments):
        command = [self.bin / program, "-D", f"{self.folder}/data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self, *settings):
        options = " ".join([f"-p {self.port} -h 127.0.0.1 -k {self.folder}", *settings])
        self._run("pg_ctl", "--wait", "-l", f"{self.folder}/log", "-o", options, "start")

    def crash(self):
        self._run("pg_ctl", "--wait", "--mode", "immediate", "stop")

    @property
    def pid(self):
        return int(Path(self.folder, "data/postmaster.pid").read_text().split()[0])

    def execute(self, *statements):
        with psycopg.connect(self.url, autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement)

    @contextmanager
    def read_only(self):
        self.execute("ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
        try:
            yield
        finally:
            self.execute("ALTER SYSTEM RESET default_transaction_read_only", "SELECT pg_reload_conf()")


class Store:
    def __init__(self):
        port = free_port()
        command = [BIN / "moto_server", "--host", "127.0.0.1", "--port", str(port)]
        self.popen = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.endpoint = f"http://127.0.0.1:{port}"
        self.bucket = f"{self.endpoint}/foldwise"

    def make_bucket(self):
        with suppress(httpx.TransportError):
            return httpx.put(self.bucket, trust_env=False).is_success


class Cluster(ExitStack):
    def __init__(self, **settings):
        super().__init__()
        self.settings = settings
        self.started = []

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self):
        self.database = Postgres(self._folder())
        self.database.start()
        self.callback(self.database.crash)
        self.store = Store()
        self.callback(self.store.popen.kill)
        eventually(self.store.make_bucket)
        self.settings |= {
            "DATABASE_URL": self.database.url,
            "STORAGE_URL": "s3://foldwise/files",
            "AWS_ENDPOINT_URL": self.store.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
        }
        # All four start at once on an empty database, so they race to migrate it.
        self.workers = [self.new_worker(), self.new_worker()]
        self.replicas = [self.new_replica(), self.new_replica()]
        for replica in self.replicas:
            self.enter_context(replica)
        for worker in self.workers:
            worker.wait_for("Worker started")

    def _folder(self):
        return self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))

    def _adopt(self, process):
        self.started.append(process)
        self.callback(process.kill)
        return process

    def new_worker(self, **settings):
        return self._adopt(Process(self._folder(), "worker", **self.settings | settings))

    def new_replica(self, **settings):
        replica = Api(self._folder(), "--no-worker", **self.settings | settings)
        self._adopt(replica.process)
        return replica

    def replace_worker(self, position):
        self.workers[position].kill()
        self.workers[position] = self.new_worker()
        self.workers[position].wait_for("Worker started")

    @property
    def api(self):
        return self.replicas[0]

    @property
    def other(self):
        return self.replicas[1]
