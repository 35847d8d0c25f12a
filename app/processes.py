"""The two long-running processes: the API, with or without a worker inside, and a worker alone."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import uvicorn

from service_core.jobs.backend import Backend, open_backend
from service_core.jobs.child import wait_for_forkserver
from service_core.jobs.housekeeping import sweep_scratch
from service_core.jobs.worker import Worker
from service_core.storage.database import OUTAGES

from .factory import create_app
from .logs import configure_logs
from .service import Service
from .settings import Settings

_DATABASE_PATIENCE_SECONDS = 60
_logger = logging.getLogger("foldwise")


def _open(settings: Settings) -> Backend:
    """Waits a while for the database, which often starts at the same time."""
    configure_logs(settings.log_level)
    deadline = time.monotonic() + _DATABASE_PATIENCE_SECONDS
    while True:
        try:
            backend = open_backend(settings)
            break
        except OUTAGES as error:
            _logger.warning("The database does not answer: %s", getattr(error, "orig", "timed out"))
            if time.monotonic() > deadline:
                raise SystemExit(1) from None
            time.sleep(2)
    sweep_scratch(backend)
    wait_for_forkserver(settings)
    return backend


@contextmanager
def _working(backend: Backend) -> Iterator[None]:
    worker = Worker(backend)
    status = 1
    try:
        worker.start()
        yield
        status = 0
    except Exception:
        _logger.exception("The service stopped on an error")
    finally:
        worker.stop()
        # Threads that watch running jobs would keep the process alive. Exiting ends those jobs' children, and
        # leaves the jobs pending for the next worker.
        os._exit(status)


def _stop_on_signals() -> threading.Event:
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    return stopping


def serve(settings: Settings, host: str, port: int, *, with_worker: bool) -> None:
    backend = _open(settings)
    app = create_app(Service(settings, backend), host)
    config = uvicorn.Config(app, host, port, log_config=None, access_log=False, timeout_graceful_shutdown=5)
    # Bound first, so that a taken port stops the start before a worker has claimed any job.
    socket = config.bind_socket()
    # Uvicorn raises the signal again once it has shut down, which would otherwise skip the worker's sign-off.
    stopping = _stop_on_signals()
    with _working(backend) if with_worker else nullcontext():
        if not stopping.is_set():
            uvicorn.Server(config).run([socket])


def work(settings: Settings) -> None:
    backend = _open(settings)
    stopping = _stop_on_signals()
    with _working(backend):
        stopping.wait()
