"""Periodic chores: retention, files that nothing refers to, and jobs that the queue has given up on."""

import datetime as dt
import time
from contextlib import suppress

from service_core.jobs.backend import Backend
from service_core.jobs.queue import delete_dataset, delete_job
from service_core.problems import Problem
from service_core.storage import datasets, jobs, workers
from service_core.storage.tables import dataset_folder

_DAY_SECONDS = 86_400
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


def fail_orphaned_jobs(backend: Backend) -> None:
    """A job whose workflow has ended without ending the job would otherwise look alive for ever."""
    unfinished = jobs.unfinished_ids(backend.engine)
    if not unfinished:
        return
    detail = "The job lost its worker too many times, or the worker hit an error. Submit it again."
    for workflow in backend.queue.list_workflows(
        workflow_ids=unfinished, status=_ENDED, load_input=False, load_output=False
    ):
        jobs.fail(backend.engine, workflow.workflow_id, Problem("worker_lost", detail, status=503))


def sweep(backend: Backend) -> None:
    if backend.config.retention_days:
        _expire(backend, time.time() - backend.config.retention_days * _DAY_SECONDS)
    # Files are written before their record, by work that may take as long as the time limit, twice over.
    cutoff = time.time() - 2 * backend.config.job_timeout_seconds - backend.config.sweep_seconds
    _remove_unreferenced_files(backend, cutoff)
    sweep_scratch(backend)
    ended = backend.queue.list_workflows(
        status=_ENDED,
        completed_before=dt.datetime.fromtimestamp(time.time() - _DAY_SECONDS, dt.UTC).isoformat(),
        limit=10_000,
        load_input=False,
        load_output=False,
    )
    backend.queue.delete_workflows([workflow.workflow_id for workflow in ended])
    workers.forget_before(backend.engine, time.time() - _DAY_SECONDS)


def sweep_scratch(backend: Backend) -> None:
    """Bodies and downloads that a killed process left behind."""
    for path in backend.config.scratch_dir.iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _DAY_SECONDS:
                path.unlink()


def _expire(backend: Backend, cutoff: float) -> None:
    # A delete is refused if another worker got there first, or if a job still needs the dataset.
    for job in jobs.ended_before(backend.engine, cutoff):
        with suppress(Problem):
            delete_job(backend, job.owner, job.id)
    for dataset in datasets.unused_since(backend.engine, cutoff):
        with suppress(Problem):
            delete_dataset(backend, dataset.owner, dataset.id)


def _remove_unreferenced_files(backend: Backend, cutoff: float) -> None:
    # Listed before the records are read, so that a file which gains its record meanwhile is safe.
    old = [key for top in ("datasets", "jobs") for key, at in backend.files.list(top) if at.timestamp() < cutoff]
    kept = jobs.folders_in_use(backend.engine) | set(map(dataset_folder, datasets.all_ids(backend.engine)))
    for key in old:
        if kept.isdisjoint("/".join(key.split("/")[:depth]) for depth in (2, 3)):
            backend.files.delete(key)
