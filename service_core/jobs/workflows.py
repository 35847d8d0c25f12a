"""The DBOS workflows: functions whose progress is stored in the database, so that another worker can resume them.

`run_job` runs a job on one worker. `spread_job` runs a long job as waves (batches of independent fits), each divided
into shards that `run_shard` runs on different workers. It ends with `run_job`, which reuses their fits. The stored
names call a shard a "part". Changing a workflow's steps needs a new APPLICATION_VERSION.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from dbos import DBOS, SetEnqueueOptions

from service_core.jobs import supervision
from service_core.jobs.attempt import Shard
from service_core.jobs.backend import LARGE_JOBS, Backend

# How often a job may be resumed after losing its worker. The limit is generous because every deploy counts, and a
# job that crashes kills only its child process, so a lost worker is seldom the job's fault.
MAX_RECOVERIES = 10
_POLL_SECONDS = 0.1


def register_workflows(backend: Backend, running: set[str]) -> None:
    """Define the workflows. Each keeps its id in `running` for as long as this process runs it."""

    @contextmanager
    def marked_as_running() -> Iterator[None]:
        workflow_id = str(DBOS.workflow_id)
        running.add(workflow_id)
        try:
            yield
        finally:
            running.discard(workflow_id)

    @DBOS.step(name="execute_job")
    def execute_job(job_id: str, n_shards: int) -> None:
        supervision.execute_job(backend, job_id, n_shards)

    @DBOS.step(name="execute_part")
    def execute_shard(job_id: str, wave_number: int, shard: int, n_shards: int) -> bool:
        return supervision.execute_shard(backend, job_id, Shard(wave_number, shard, n_shards))

    @DBOS.workflow(name="run_job", max_recovery_attempts=MAX_RECOVERIES)
    def run_job(job_id: str, _owner: str, n_shards: int) -> None:
        with marked_as_running():
            execute_job(job_id, n_shards)

    @DBOS.workflow(name="run_part", max_recovery_attempts=MAX_RECOVERIES)
    def run_shard(job_id: str, wave_number: int, shard: int, n_shards: int) -> bool:
        with marked_as_running():
            return execute_shard(job_id, wave_number, shard, n_shards)

    @DBOS.workflow(name="spread_job", max_recovery_attempts=MAX_RECOVERIES)
    def spread_job(job_id: str, owner: str, n_shards: int) -> None:
        """Spread waves of fits over the workers while they are large enough, then finish the job on one worker."""
        with marked_as_running():
            for wave_number in count():
                shards = [_enqueue(owner, run_shard, job_id, wave_number, shard, n_shards) for shard in range(n_shards)]
                had_work = [handle.get_result(polling_interval_sec=_POLL_SECONDS) for handle in shards]
                if not all(had_work):
                    break
            _enqueue(owner, run_job, job_id, owner, n_shards).get_result(polling_interval_sec=_POLL_SECONDS)


def _enqueue(owner: str, workflow: Callable[..., Any], *arguments: Any) -> Any:
    """Put a workflow in the owner's (tenant's) partition of the queue of large jobs, and return its handle."""
    with SetEnqueueOptions(queue_partition_key=owner):
        handle = DBOS.enqueue_workflow(LARGE_JOBS, workflow, *arguments)
    DBOS.wake_queue(LARGE_JOBS)
    return handle
