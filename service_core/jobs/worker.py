"""A worker: DBOS workflows that take jobs from the queue, and a heartbeat that rescues those of dead workers."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from dbos import DBOS, DBOSPortableJSONSerializer
from filelock import FileLock, Timeout

from service_core.jobs import housekeeping, supervision
from service_core.jobs.backend import APPLICATION, APPLICATION_VERSION, WAITING_QUEUE, WORK_QUEUE, Backend
from service_core.jobs.child import describe_bug
from service_core.storage import workers
from service_core.storage.database import OUTAGES, new_id

# A job's own crash only takes its child, so a lost worker is seldom the job's fault, and deploys count here too.
MOST_RECOVERIES = 10
_SIGNED_OFF = 0.0
_logger = logging.getLogger("foldwise")


def _register_workflows(backend: Backend) -> None:
    @DBOS.step(name="execute_job")
    def execute_job(job_id: str, n_parts: int) -> None:
        supervision.execute_job(backend, job_id, n_parts)

    @DBOS.step(name="execute_part")
    def execute_part(job_id: str, part: int, n_parts: int) -> None:
        supervision.execute_part(backend, job_id, part, n_parts)

    @DBOS.workflow(name="run_job", max_recovery_attempts=MOST_RECOVERIES)
    def run_job(job_id: str, n_parts: int) -> None:
        execute_job(job_id, n_parts)

    @DBOS.workflow(name="run_part", max_recovery_attempts=MOST_RECOVERIES)
    def run_part(job_id: str, part: int, n_parts: int) -> None:
        execute_part(job_id, part, n_parts)

    @DBOS.workflow(name="spread_job", max_recovery_attempts=MOST_RECOVERIES)
    def spread_job(job_id: str, n_parts: int) -> None:
        parts = [DBOS.enqueue_workflow(WORK_QUEUE, run_part, job_id, part, n_parts) for part in range(n_parts)]
        for handle in parts:
            handle.get_result(polling_interval_sec=0.2)
        DBOS.enqueue_workflow(WORK_QUEUE, run_job, job_id, n_parts).get_result(polling_interval_sec=0.2)


class Worker:
    """One for each process, since DBOS is global. The process must exit after `stop`, which ends its children."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._stopping = threading.Event()
        self._silent_since: dict[str, tuple[float | None, float]] = {}
        self._last_round = time.monotonic()
        self.id = new_id()
        if backend.engine.name == "sqlite":
            # Whoever holds this lock knows that its last holder is dead, and takes over its jobs without waiting.
            self._lock = FileLock(f"{backend.engine.url.database}.worker.lock", thread_local=False)
            with suppress(Timeout):
                self._lock.acquire(timeout=2)
                self.id = "embedded"

    def start(self) -> None:
        config = self._backend.config
        DBOS(
            config={
                "name": APPLICATION,
                "system_database_url": config.database,
                "application_version": APPLICATION_VERSION,
                "executor_id": self.id,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                "sys_db_pool_size": 8,
                "log_level": "WARNING",
            }
        )
        _register_workflows(self._backend)
        self._beat(time.time())
        DBOS.launch()
        DBOS.register_queue(WORK_QUEUE, worker_concurrency=config.concurrent_jobs, polling_interval_sec=0.05)
        DBOS.register_queue(WAITING_QUEUE, worker_concurrency=config.concurrent_jobs, polling_interval_sec=0.5)
        self._backend.wake_worker = lambda: DBOS.wake_queue(WORK_QUEUE)
        self._every(config.lease_seconds / 5, self._beat_and_rescue)
        self._every(config.lease_seconds / 2, lambda: housekeeping.fail_orphaned_jobs(self._backend))
        self._every(config.sweep_seconds, lambda: housekeeping.sweep(self._backend))
        _logger.info("Worker started", extra={"worker_id": self.id})

    def stop(self) -> None:
        """Running jobs stay pending. Signing off lets another worker take them at once."""
        self._stopping.set()
        self._backend.wake_worker = lambda: None
        DBOS.destroy()
        with suppress(*OUTAGES):
            self._beat(_SIGNED_OFF)

    def _every(self, seconds: float, chore: Callable[[], None]) -> None:
        def repeat() -> None:
            while not self._stopping.wait(seconds):
                try:
                    chore()
                except Exception as error:  # the next round may work, and a dead thread never would
                    _logger.warning("A periodic task failed", extra={"stack": describe_bug(error)})

        threading.Thread(target=repeat, daemon=True).start()

    def _beat(self, now: float) -> None:
        workers.beat(self._backend.engine, self.id, now)

    def _beat_and_rescue(self) -> None:
        """Silence is timed on this process's own clock, and only while its own beats get through.

        So clocks need not agree, and after an outage nobody is taken for dead who merely could not write.
        """
        watched = self._silent_since
        self._silent_since = {}
        lease = self._backend.config.lease_seconds
        self._beat(time.time())
        beats = workers.last_beats(self._backend.engine)
        pending = self._backend.queue.list_workflows(status="PENDING", load_input=False, load_output=False)
        now = time.monotonic()
        if now - self._last_round > lease / 2:
            watched = {}
        self._last_round = now
        for owner in {workflow.executor_id for workflow in pending if workflow.executor_id} - {self.id}:
            last_beat, since = watched.get(owner, (None, now))
            self._silent_since[owner] = beats.get(owner), since if beats.get(owner) == last_beat else now
            if beats.get(owner) == _SIGNED_OFF or now - self._silent_since[owner][1] > lease:
                _logger.warning("Taking over the jobs of a silent worker", extra={"worker_id": owner})
                DBOS.recover_workflows([owner])
