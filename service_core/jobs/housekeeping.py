"""Periodic chores: retention, files that nothing refers to, and jobs that the queue has given up on."""

import datetime as dt
import time
from contextlib import suppress

import sqlalchemy as sa

from service_core.jobs import records
from service_core.jobs.backend import Backend
from service_core.jobs.records import UNFINISHED
from service_core.problems import Problem
from service_core.storage.schema import datasets, jobs, workers
from service_core.storage.tables import dataset_folder

_DAY_SECONDS = 86_400
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


def fail_orphaned_jobs(backend: Backend) -> None:
    """A job whose workflow has ended without ending the job would otherwise look alive for ever."""
    with backend.engine.connect() as connection:
        unfinished = list(connection.scalars(sa.select(jobs.c.id).where(jobs.c.state.in_(UNFINISHED))))
    if not unfinished:
        return
    detail = "The job lost its worker too many times, or the worker hit an error. Submit it again."
    for workflow in backend.queue.list_workflows(
        workflow_ids=unfinished, status=_ENDED, load_input=False, load_output=False
    ):
        records.fail_job(backend, workflow.workflow_id, Problem("worker_lost", detail, status=503))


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
    with backend.engine.begin() as connection:
        connection.execute(workers.delete().where(workers.c.seen_at < time.time() - _DAY_SECONDS))


def sweep_scratch(backend: Backend) -> None:
    """Bodies and downloads that a killed process left behind."""
    for path in backend.config.scratch_dir.iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _DAY_SECONDS:
                path.unlink()


def _expire(backend: Backend, cutoff: float) -> None:
    with backend.engine.connect() as connection:
        old_jobs = connection.execute(sa.select(jobs.c.owner, jobs.c.id).where(jobs.c.finished_at < cutoff)).all()
        old_data = connection.execute(
            sa.select(datasets.c.owner, datasets.c.id).where(datasets.c.used_at < cutoff)
        ).all()
    for delete, old in ((records.delete_job, old_jobs), (records.delete_dataset, old_data)):
        for owner, record_id in old:
            with suppress(Problem):  # another worker got there first, or a job still needs it
                delete(backend, owner, record_id)


def _remove_unreferenced_files(backend: Backend, cutoff: float) -> None:
    # Listed before the records are read, so that a file which gains its record meanwhile is safe.
    old = [key for top in ("datasets", "jobs") for key, at in backend.files.list(top) if at.timestamp() < cutoff]
    with backend.engine.connect() as connection:
        kept = {dataset_folder(dataset_id) for dataset_id in connection.scalars(sa.select(datasets.c.id))}
        for job in connection.execute(sa.select(jobs.c.id, jobs.c.state, jobs.c.outputs)):
            kept.add(records.job_folder(job.id) if job.state in UNFINISHED else job.outputs)
    for key in old:
        if kept.isdisjoint("/".join(key.split("/")[:depth]) for depth in (2, 3)):
            backend.files.delete(key)
