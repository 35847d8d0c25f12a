"""The main functions of the long-running commands, `foldwise serve` and `foldwise worker`.

`serve` runs the HTTP API, optionally with a worker in the same process, and `work` runs a worker alone. A worker takes
jobs from the queue and runs each in a child process. Both first open the backend, which is the database and the file
store, and both stop on SIGINT or SIGTERM.
"""

import logging
import os
import shutil
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import uvicorn

from service_core.jobs.backend import Backend, open_backend
from service_core.jobs.worker import Worker
from service_core.problems import Problem
from service_core.storage.database import OUTAGES

from .factory import create_app
from .health import serve_worker_probes
from .logs import configure_logs
from .service import GRACE_SECONDS, Service
from .settings import Settings

_DATABASE_WAIT_SECONDS = 60
_DATABASE_RETRY_SECONDS = 2
# Longer than a load balancer's usual 60, so that it never sends a request down a connection that is closing.
_KEEP_ALIVE_SECONDS = 75
_logger = logging.getLogger("foldwise")


def _open_backend_or_exit(settings: Settings) -> Backend:
    """Open the backend, waiting for a database that is still starting. Exit if a setting is wrong."""
    configure_logs(settings.log_level)
    deadline = time.monotonic() + _DATABASE_WAIT_SECONDS
    while True:
        try:
            backend = open_backend(settings)
            _check_store(backend)
            return backend
        except OUTAGES as error:
            _logger.warning("The database does not answer: %s", getattr(error, "orig", "timed out"))
            if time.monotonic() > deadline:
                raise SystemExit(1) from None
            time.sleep(_DATABASE_RETRY_SECONDS)
        except Problem as problem:
            _logger.error("%s", problem)
            raise SystemExit(1) from None
        except OSError as error:
            _logger.error("FOLDWISE_DATA_DIR must be a folder that this user can write to: %s", error)
            raise SystemExit(1) from None


def _check_store(backend: Backend) -> None:
    """Try a write to the file store. Raise if it is misconfigured, but only warn of a failure that may pass."""
    try:
        backend.files.check_permissions()
    except Problem as problem:
        if problem.details.code == "storage_misconfigured":
            raise
        _logger.warning("%s", problem)


class _Server(uvicorn.Server):
    """A uvicorn server that imports the slow libraries once it listens, and tells the `Service` when it is stopping."""

    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        threading.Thread(target=self._service.load_libraries, daemon=True).start()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.stopping_since = self._service.stopping_since or time.monotonic()
        super().handle_exit(sig, frame)


@contextmanager
def _process_lifetime(backend: Backend, *, with_worker: bool) -> Iterator[None]:
    """Run a worker, if asked to, for the length of the `with` block. Then clean up and exit the process."""
    worker = Worker(backend) if with_worker else None
    status = 1
    try:
        if worker:
            worker.start()
        yield
        status = 0
    except Exception:
        _logger.exception("The service stopped on an error")
    finally:
        if worker:
            worker.stop()
        shutil.rmtree(backend.scratch, ignore_errors=True)
        # Threads that watch running jobs would keep the process alive. Exiting ends those jobs' children, and
        # leaves the jobs pending for the next worker.
        os._exit(status)


def _event_set_by_stop_signals() -> threading.Event:
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    return stopping


def serve(settings: Settings, host: str, port: int, *, with_worker: bool) -> None:
    """Serve the API until a signal stops it."""
    backend = _open_backend_or_exit(settings)
    service = Service(settings, backend)
    app = create_app(service, host)
    config = uvicorn.Config(
        app,
        host,
        port,
        # httptools, the default, drops the body of a request with `Upgrade: h2c`, which Java's HttpClient sends.
        http="h11",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,  # `RequestMiddleware` reads them
        server_header=False,
        # Longer than the grace period, so that a request whose child process is stopped can still answer 503.
        timeout_graceful_shutdown=GRACE_SECONDS + 2,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    # Bound first, so that a taken port stops the start before a worker has claimed any job.
    listener = config.bind_socket()
    # Uvicorn raises the signal again once it has shut down, which would otherwise kill the process before the
    # worker has stopped cleanly.
    stopping = _event_set_by_stop_signals()
    with _process_lifetime(backend, with_worker=with_worker):
        if not stopping.is_set():
            _Server(config, service).run([listener])


def work(settings: Settings) -> None:
    """Run queued jobs, with no API, until a signal stops the process."""
    backend = _open_backend_or_exit(settings)
    stopping = _event_set_by_stop_signals()
    with _process_lifetime(backend, with_worker=True):
        if settings.probe_port:
            serve_worker_probes(backend, settings.probe_port)
        stopping.wait()
