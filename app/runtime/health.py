"""Health checks of the database and the file store, for the readiness probe and for /metrics.

The checks have their own threads and database connections, so they do not queue behind requests. Each has a deadline,
so a dependency that hangs is reported as unavailable.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Generic, NamedTuple, TypeVar

from service_core.jobs.backend import Backend
from service_core.jobs.queue import live_workers
from service_core.problems import Problem
from service_core.storage import database
from service_core.storage.database import OUTAGES, database_unavailable
from service_core.storage.files import storage_unavailable
from service_core.storage.jobs import count_by_state
from service_core.storage.migrating import check_revision

T = TypeVar("T")
_DEADLINE_SECONDS = 3


class _SharedCheck(Generic[T]):
    """A blocking check with at most one run in flight. Callers that arrive during a run share its result."""

    def __init__(self, check: Callable[[], T], on_timeout: Callable[[], Problem]) -> None:
        self._check = check
        self._on_timeout = on_timeout
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[T] | None = None

    async def result(self) -> T:
        """Start or join a run, and return its result. Past the deadline, raise the `Problem` from `on_timeout`."""
        if self._pending is None or self._pending.done():
            self._pending = self._thread.submit(self._check)
        outcome = asyncio.wrap_future(self._pending)
        # Retrieve an exception that arrives after the deadline, or asyncio would log it as unhandled.
        outcome.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([outcome], timeout=_DEADLINE_SECONDS)
        if not outcome.done():
            raise self._on_timeout()
        return outcome.result()


class QueueStats(NamedTuple):
    jobs: dict[str, int]  # the number of jobs in each state
    workers: int  # the number with a recent heartbeat


class Probes:
    """The checks behind the readiness probe and the queue's metrics."""

    def __init__(self, backend: Backend) -> None:
        probe_backend = replace(backend, engine=database.connect(backend.config.database, connections=2))
        self._database = _SharedCheck(lambda: check_revision(probe_backend.engine), on_timeout=database_unavailable)
        self._store = _SharedCheck(backend.files.check, on_timeout=storage_unavailable)
        self._queue_stats = _SharedCheck(
            lambda: QueueStats(jobs=count_by_state(probe_backend.engine), workers=live_workers(probe_backend)),
            on_timeout=database_unavailable,
        )

    async def require_ready(self) -> None:
        """Raise unless the file store and the database answer, and this release knows the database's schema."""
        await asyncio.gather(self._database.result(), self._store.result())

    async def queue_stats(self) -> QueueStats | None:
        """Count the jobs and the live workers. Return None if the database does not answer."""
        try:
            return await self._queue_stats.result()
        except (Problem, *OUTAGES):
            return None


def serve_worker_probes(backend: Backend, port: int) -> None:
    """Serve the liveness and readiness probes from a worker, which has no API."""
    probes = Probes(backend)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status = 200 if self.path in ("/health/live", "/health/ready") else 404
            try:
                if self.path == "/health/ready":
                    asyncio.run(probes.require_ready())
            except (Problem, *OUTAGES):
                status = 503
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            """Suppress the access log that the base class prints."""

    server = ThreadingHTTPServer(("", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
