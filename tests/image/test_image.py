"""The image, built and run with Docker. Without a Docker engine: with buildah as root, on a Debian base made here."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support import QUICK, ROOT, customers, eventually, free_port, ok

pytestmark = pytest.mark.image
NAME = f"foldwise-test-{os.getpid()}"
# No server listens there, so anything that goes through this proxy fails.
SETTINGS = {"FOLDWISE_NO_AUTH": "true", "http_proxy": f"http://127.0.0.1:{free_port()}"}
VARIABLES = [word for name, value in SETTINGS.items() for word in ("--env", f"{name}={value}")]


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def has_docker():
    return shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


def pip_secret(folder):
    """The build installs from the index that this machine's pip uses."""
    settings = dict(
        re.findall(r"\.(index-url|trusted-host|cert)='(.*)'", output(sys.executable, "-m", "pip", "config", "list"))
    )
    (folder / "pip.conf").write_text("[global]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items()))
    return "--secret", f"id=pip,src={folder}/pip.conf"


class Docker:
    def __init__(self, folder):
        output("docker", "build", *pip_secret(folder), "--tag", NAME, ROOT)
        self.config = json.loads(output("docker", "inspect", NAME))[0]["Config"]

    def start(self, port):
        output("docker", "run", "--detach", "--name", NAME, *VARIABLES, "--publish", f"127.0.0.1:{port}:8000", NAME)
        self.pid = int(output("docker", "inspect", "--format", "{{.State.Pid}}", NAME))
        self.inner_port = 8000

    def execute(self, *command):
        return output("docker", "exec", NAME, *command)

    def remove(self):
        output("docker", "rm", "--force", "--volumes", NAME)
        output("docker", "rmi", NAME)


class Buildah:
    """It shares this machine's network, so the service is given a free port on loopback."""

    def __init__(self, folder):
        self.buildah = ["buildah", "--storage-driver", "vfs", "--root", folder / "store", "--runroot", folder / "run"]
        self._make_base(folder / "base")
        options = ["--isolation", "chroot", "--format", "docker", "--build-arg", "BASE=localhost/base"]
        output(*self.buildah, "build", *options, *pip_secret(folder), "--tag", NAME, ROOT)
        self.config = json.loads(output(*self.buildah, "inspect", "--type", "image", NAME))["Docker"]["config"]
        container = output(*self.buildah, "from", NAME)
        self.run = [*self.buildah, "run", "--isolation", "chroot", *VARIABLES, container, "--"]
        self.folder = folder

    def _make_base(self, root):
        output("debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm", root)
        # The base must trust the package servers that this machine does.
        shutil.copytree("/etc/apt/apt.conf.d", root / "etc/apt/apt.conf.d", dirs_exist_ok=True)
        shutil.copy("/etc/ssl/certs/ca-certificates.crt", root / "etc/ssl/certs")
        container = output(*self.buildah, "from", "scratch")
        output(*self.buildah, "add", container, root, "/")
        output(*self.buildah, "config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
        output(*self.buildah, "commit", "--rm", container, "base")

    def start(self, port):
        command = [*self.config["Entrypoint"], *self.config["Cmd"], "--host", "127.0.0.1", "--port", str(port)]
        self.popen = subprocess.Popen([*self.run, *command], stdin=subprocess.DEVNULL)
        self.pid = eventually(lambda: [p for p in psutil.Process(self.popen.pid).children(True) if p.name() == "tini"])[
            0
        ].pid
        self.inner_port = port

    def execute(self, *command):
        return output(*self.run, *command)

    def remove(self):
        psutil.Process(self.pid).terminate()
        self.popen.wait(30)
        shutil.rmtree(self.folder)


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    engine = (Docker if has_docker() else Buildah)(Path(tmp_path_factory.mktemp("image")))
    engine.start(port := free_port())
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as engine.http:
        try:
            eventually(lambda: is_ready(engine.http))
            yield engine
        finally:
            engine.remove()


def is_ready(http):
    try:
        return http.get("/health/ready").is_success
    except httpx.TransportError:
        return False


def submit(container, model, wait):
    spec = {"target": "spend", "model": model} | QUICK
    form = {"files": {"file": customers(1500).to_csv(index=False)}, "data": {"spec": json.dumps(spec)}}
    return ok(container.http.post("/v1/jobs", params={"wait": wait}, **form), 201, 202)


def test_a_boosting_job_runs_and_has_a_report(container):
    job = submit(container, {"method": "boosting"}, wait=100)
    assert job["state"] == "succeeded", job["error"]
    assert "<svg" in container.http.get(job["links"]["report"]).text


def test_it_does_not_run_as_root(container):
    assert container.execute("id", "-u") == "10001"


def test_the_health_check_passes_with_a_proxy_set(container):
    _, *command = container.config["Healthcheck"]["Test"]
    assert container.execute(*(word.replace("8000", str(container.inner_port)) for word in command)) == ""


def test_a_cancelled_job_leaves_no_zombies(container):
    def family():
        return psutil.Process(container.pid).children(recursive=True)

    n_idle = len(family())
    job = submit(container, {"method": "forest", "n_estimators": 5000}, wait=0)
    eventually(lambda: len(family()) > n_idle)
    ok(container.http.post(job["links"]["cancel"]))
    assert eventually(lambda: len(family()) <= n_idle)
