"""The chores that every worker runs periodically.

`requeue_orphaned_jobs` rescues jobs that nothing is running any more. `sweep` deletes expired and unreferenced data. A
workflow is the entry in DBOS, the queue library, that runs one job. Each time that a job is queued, its count of
`starts` goes up and it gets a new workflow.
"""

import datetime as dt
import time
from contextlib import suppress

from service_core.jobs import scratch
from service_core.jobs.backend import APPLICATION_VERSION, Backend
from service_core.jobs.queue import count_shards, delete_dataset, delete_job, start_workflow, workflow_id
from service_core.problems import Problem
from service_core.storage import datasets, jobs, workers
from service_core.storage.tables import dataset_folder

_DAY_SECONDS = 86_400
_MAX_STARTS = 3  # a job fails after this many workflows have ended without finishing it, so that it cannot loop
_MAX_WORKFLOWS_PER_SWEEP = 10_000  # bounds one sweep's queries; the rest are deleted by later sweeps
# DBOS's workflow statuses. It gives up on a workflow that has lost its worker too often.
_GIVEN_UP = "MAX_RECOVERY_ATTEMPTS_EXCEEDED"
_ENDED_STATUSES = ["SUCCESS", "ERROR", "CANCELLED", _GIVEN_UP]


def requeue_orphaned_jobs(backend: Backend) -> None:
    """Queue again, or fail, each unfinished job whose workflow has ended or belongs to an earlier release."""
    unfinished = {workflow_id(job): job for job in jobs.unfinished(backend.engine)}
    if not unfinished:
        return
    workflows = backend.queue.list_workflows(workflow_ids=list(unfinished), load_input=False, load_output=False)
    # A workflow of another release is left out, so that its job is queued again like one that has no workflow.
    statuses = {
        workflow_status.workflow_id: workflow_status.status
        for workflow_status in workflows
        if workflow_status.app_version == APPLICATION_VERSION
    }
    for workflow, job in unfinished.items():
        if statuses.get(workflow) == _GIVEN_UP or (
            statuses.get(workflow) in _ENDED_STATUSES and job.starts >= _MAX_STARTS
        ):
            detail = "The job lost its worker too many times, or the worker hit an error. Submit it again."
            jobs.fail(backend.engine, job.id, Problem("worker_lost", detail, status=503))
        elif workflow not in statuses or statuses[workflow] in _ENDED_STATUSES:
            # A long job's fits are split into shards for several workers, by its estimated time and number of fits.
            n_shards = count_shards(backend, job.seconds or 0, job.total)
            with backend.engine.begin() as connection:
                # This gives None if another worker has queued the job again first.
                if restarted_job := jobs.increment_starts(connection, job):
                    start_workflow(backend, connection, restarted_job, n_shards)


def sweep(backend: Backend) -> None:
    """Delete expired records, files that no record refers to, and old workflows and heartbeats."""
    if backend.config.retention_days:
        _expire(backend, time.time() - backend.config.retention_days * _DAY_SECONDS)
    # Files are written before their record. They are spared for twice the time limit of the work that writes them.
    cutoff = time.time() - 2 * backend.config.job_timeout_seconds - backend.config.sweep_seconds
    _remove_unreferenced_files(backend, cutoff)
    scratch.remove_abandoned(backend.config.scratch_dir)  # the temporary files of processes that have ended
    ended = backend.queue.list_workflows(
        status=_ENDED_STATUSES,
        completed_before=dt.datetime.fromtimestamp(time.time() - _DAY_SECONDS, dt.UTC).isoformat(),
        limit=_MAX_WORKFLOWS_PER_SWEEP,
        load_input=False,
        load_output=False,
    )
    backend.queue.delete_workflows([workflow.workflow_id for workflow in ended])
    workers.delete_before(backend.engine, time.time() - _DAY_SECONDS)


def _expire(backend: Backend, cutoff: float) -> None:
    # A delete is refused if another worker got there first, or if a job still needs the dataset.
    for job in jobs.ended_before(backend.engine, cutoff):
        with suppress(Problem):
            delete_job(backend, job.owner, job.id)
    for dataset in datasets.unused_since(backend.engine, cutoff):
        with suppress(Problem):
            delete_dataset(backend, dataset.owner, dataset.id)


def _remove_unreferenced_files(backend: Backend, cutoff: float) -> None:
    # The files are listed before the records are read, so that a file which gains its record meanwhile is safe.
    stored_files = (file for root in ("datasets", "jobs") for file in backend.files.list(root))
    old_keys = [file.key for file in stored_files if file.written_at.timestamp() < cutoff]
    folders_in_use = jobs.folders_in_use(backend.engine) | set(map(dataset_folder, datasets.all_ids(backend.engine)))
    for key in old_keys:
        # A folder in use is `datasets/<id>`, `jobs/<id>` or `jobs/<id>/<attempt>`.
        if folders_in_use.isdisjoint("/".join(key.split("/")[:depth]) for depth in (2, 3)):
            backend.files.delete(key)
