"""The worker, which runs jobs from the queues and takes over those of workers whose heartbeat has stopped.

The DBOS library keeps the queues in the database, and runs each job as a workflow: a function that another worker can
resume. The lease is how long a worker may go without a heartbeat. Background threads send the heartbeat and do the
housekeeping.

Small jobs have a queue of their own, so that they never wait for large ones. A long job is spread over workers: it is
split into shards (batches of its fits), and waits for them in `SPREAD_JOBS`, where it holds no slot that they need.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from dbos import DBOS, DBOSPortableJSONSerializer
from filelock import FileLock, Timeout

from service_core.jobs import housekeeping
from service_core.jobs.backend import APPLICATION, APPLICATION_VERSION, LARGE_JOBS, SMALL_JOBS, SPREAD_JOBS, Backend
from service_core.jobs.child import describe_bug
from service_core.jobs.workflows import register_workflows
from service_core.storage import database, jobs, workers
from service_core.storage.database import OUTAGES, new_id

_CONNECTIONS = 6  # the size of DBOS's own connection pool
_SIGNED_OFF = 0.0  # the heartbeat time that a worker records when it stops cleanly
_HEARTBEATS_PER_LEASE = 5  # so that a few can be lost before this worker looks dead
_WAKE_CHECK_SECONDS = 0.05  # how often to look for a queued job
# Polling finds what `_wake_queues_if_jobs_wait` cannot see: recovered jobs, and shards in the queue of large jobs.
_POLL_SECONDS = {LARGE_JOBS: 0.25, SMALL_JOBS: 1.0, SPREAD_JOBS: 1.0}
_logger = logging.getLogger("foldwise")


class Worker:
    """This process's worker. There can be only one, since DBOS is global.

    The process must exit after `stop`, since only exiting ends its child processes.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._stopping = threading.Event()
        # For each other worker: its last heartbeat, and when this worker first saw that heartbeat.
        self._silent_since: dict[str, tuple[float | None, float]] = {}
        self._last_round = time.monotonic()
        self._running: set[str] = set()  # the ids of the workflows that this process is running
        self._stalled: set[str] = set()  # the ids of those that it had claimed, but was not running, in the last round
        self.id = new_id()
        if backend.engine.name == "sqlite":
            # Getting this lock proves that its last holder is dead. Reusing that worker's id makes DBOS resume its jobs
            # at launch, without waiting for the lease.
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
                "system_database_engine": database.connect(config.database, connections=_CONNECTIONS),
                "use_listen_notify": False,
                "application_version": APPLICATION_VERSION,
                "executor_id": self.id,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                "log_level": "WARNING",
            }
        )
        register_workflows(self._backend, self._running)
        self._send_heartbeat(time.time())
        DBOS.launch()
        slots = config.concurrent_jobs
        # Each owner (tenant) may fill `slots` of a queue. The queue of small jobs has one more, so that an owner whose
        # jobs were underestimated cannot block it.
        for name, queue_slots in ((LARGE_JOBS, slots), (SMALL_JOBS, slots + 1), (SPREAD_JOBS, None)):
            DBOS.register_queue(
                name,
                worker_concurrency=queue_slots,
                partition_worker_concurrency=slots,
                polling_interval_sec=_POLL_SECONDS[name],
            )
        self._backend.wake_worker = DBOS.wake_queue  # makes DBOS look at a queue now, without waiting for its poll
        self._every(_WAKE_CHECK_SECONDS, self._wake_queues_if_jobs_wait)
        self._every(config.lease_seconds / _HEARTBEATS_PER_LEASE, self._heartbeat_and_recover)
        # An orphaned job is unfinished, but its workflow has ended or belongs to an earlier release. The first round
        # starts at once, because the jobs of an earlier release are waiting for it.
        self._every(config.lease_seconds / 2, lambda: housekeeping.requeue_orphaned_jobs(self._backend), at_once=True)
        # The sweep deletes expired records, and files that no record refers to.
        self._every(config.sweep_seconds, lambda: housekeeping.sweep(self._backend))
        _logger.info("Worker started", extra={"worker_id": self.id})

    def stop(self) -> None:
        """Stop taking jobs and sign off, so that another worker takes over the running jobs at once."""
        self._stopping.set()
        self._backend.wake_worker = lambda queue: None
        DBOS.destroy()
        with suppress(*OUTAGES):
            self._send_heartbeat(_SIGNED_OFF)

    def _every(self, seconds: float, task: Callable[[], None], *, at_once: bool = False) -> None:
        """Run a task in a background thread at this interval, until the worker stops."""

        def repeat() -> None:
            delay = 0 if at_once else seconds
            while not self._stopping.wait(delay):
                delay = seconds
                try:
                    task()
                except Exception as error:  # the next round may work, and a dead thread never would
                    _logger.warning("A periodic task failed", extra={"stack": describe_bug(error)})

        threading.Thread(target=repeat, daemon=True).start()

    def _wake_queues_if_jobs_wait(self) -> None:
        """Wake DBOS's queues if any job is queued.

        This one query is cheap. Having DBOS poll its queues as often would take a tenth of a core while idle.
        """
        with suppress(*OUTAGES):
            if jobs.any_queued(self._backend.engine):
                for name in _POLL_SECONDS:
                    self._backend.wake_worker(name)

    def _send_heartbeat(self, now: float) -> None:
        workers.record_heartbeat(self._backend.engine, self.id, now)

    def _heartbeat_and_recover(self) -> None:
        """Send a heartbeat, and take over the jobs of workers that have been silent for longer than the lease.

        Silence is timed on this process's clock, and only while its own heartbeats get through. So clocks need not
        agree, and a database outage does not make the other workers look dead.
        """
        previous_round = self._silent_since
        self._silent_since = {}
        lease = self._backend.config.lease_seconds
        self._send_heartbeat(time.time())
        heartbeats = workers.last_heartbeats(self._backend.engine)
        pending = self._backend.queue.list_workflows(status="PENDING", load_input=False, load_output=False)
        now = time.monotonic()
        # After a long pause in these rounds, this process cannot tell who was silent, so it starts timing afresh.
        if now - self._last_round > lease / 2:
            previous_round = {}
        self._last_round = now
        self._resume_stalled({workflow.workflow_id for workflow in pending if workflow.executor_id == self.id})
        for worker_id in {workflow.executor_id for workflow in pending if workflow.executor_id} - {self.id}:
            heartbeat = heartbeats.get(worker_id)
            previous_heartbeat, silent_since = previous_round.get(worker_id, (None, now))
            if heartbeat != previous_heartbeat:
                silent_since = now
            self._silent_since[worker_id] = (heartbeat, silent_since)
            if heartbeat == _SIGNED_OFF or now - silent_since > lease:
                _logger.warning("Taking over the jobs of a silent worker", extra={"worker_id": worker_id})
                DBOS.recover_workflows([worker_id])

    def _resume_stalled(self, claimed: set[str]) -> None:
        """Resume workflows that this worker has claimed but is not running, as after an error inside DBOS.

        A workflow must be idle in two rounds in a row, since one that was just claimed may be about to start.
        """
        idle = claimed - self._running
        stalled = idle & self._stalled
        self._stalled = idle - stalled
        for workflow in stalled:
            _logger.warning("Resuming a stalled job", extra={"job_id": workflow.partition("-")[0]})
            DBOS.resume_workflow(workflow)
