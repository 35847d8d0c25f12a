"""A worker's side of a job: claim it, watch its child, and publish the outcome. Safe to run more than once."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from service_core.jobs import records
from service_core.jobs.attempt import Assignment, parts_folder, run_part, run_whole
from service_core.jobs.backend import Backend
from service_core.jobs.child import Abandoned, run_in_child
from service_core.jobs.records import UNFINISHED, StoredDataset
from service_core.problems import Problem
from service_core.storage.database import OUTAGES, new_id
from service_core.storage.schema import datasets, jobs

T = TypeVar("T")
_REPORT_SECONDS = 0.25
_STORE_PATIENCE_SECONDS = 300
_logger = logging.getLogger("foldwise")


def patiently(action: Callable[[], T]) -> T:
    """Outlast a database outage: an accepted job must not fail for one."""
    while True:
        try:
            return action()
        except OUTAGES:
            _logger.warning("The database does not answer; waiting for it")
            time.sleep(1)


def execute_job(backend: Backend, job_id: str, n_parts: int) -> None:
    folder = f"{records.job_folder(job_id)}/{new_id()}"
    try:
        if _attempt(backend, job_id, lambda job: partial(run_whole, job, folder, n_parts), is_part=False):
            patiently(lambda: records.end_job(backend, job_id, "succeeded", outputs=folder, done=jobs.c.total))
    except Problem as problem:
        # First, because on a full disk the failure cannot be recorded until there is room.
        records.discard(backend, folder)
        patiently(partial(records.fail_job, backend, job_id, problem))
    # Asked anew, since a commit can succeed even though its answer was lost.
    state, published = patiently(lambda: _state(backend, job_id))
    if published != folder:
        records.discard(backend, folder)
    if n_parts:
        records.discard(backend, parts_folder(job_id))
    _logger.info("Job ended", extra={"job_id": job_id, "state": state})


def execute_part(backend: Backend, job_id: str, part: int, n_parts: int) -> None:
    try:
        _attempt(backend, job_id, lambda job: partial(run_part, job, part, n_parts), is_part=True)
    except Problem as problem:
        patiently(partial(records.fail_job, backend, job_id, problem))
    if patiently(lambda: _state(backend, job_id))[0] not in UNFINISHED:
        records.discard(backend, parts_folder(job_id))
    _logger.info("Part ended", extra={"job_id": job_id, "part": part})


def _state(backend: Backend, job_id: str) -> tuple[str, str | None]:
    with backend.engine.connect() as connection:
        job = connection.execute(sa.select(jobs.c.state, jobs.c.outputs).where(jobs.c.id == job_id)).first()
    return (job.state, job.outputs) if job else ("deleted", None)


def _attempt(
    backend: Backend, job_id: str, work: Callable[[Assignment], Callable[..., None]], *, is_part: bool
) -> bool:
    """Whether the work was done; False if the job had ended or was cancelled."""
    deadline = time.monotonic() + _STORE_PATIENCE_SECONDS
    while job := patiently(lambda: _claim(backend, job_id)):
        try:
            run_in_child(work(job), backend.config, _Reporter(backend, job_id, is_part))
            return True
        except Abandoned:
            break
        except Problem as problem:
            if problem.details.code != "storage_unavailable" or time.monotonic() > deadline:
                raise
            time.sleep(2)
    return False


def _claim(backend: Backend, job_id: str) -> Assignment | None:
    """Mark the job as running, unless it has ended."""
    started = sa.func.coalesce(jobs.c.started_at, time.time())
    claim = jobs.update().where(jobs.c.id == job_id, jobs.c.state.in_(UNFINISHED))
    with backend.engine.begin() as connection:
        job = connection.execute(
            claim.values(state="running", stage="preparing", started_at=started).returning(jobs)
        ).first()
        if job is None:
            return None
        needed = connection.execute(datasets.select().where(datasets.c.id.in_([job.dataset_id, job.test_dataset_id])))
        stored = {record.id: StoredDataset.of(record) for record in needed}
    spec = json.loads(job.given_spec)
    test = stored.get(job.test_dataset_id)
    return Assignment(job_id, spec, stored[job.dataset_id], test, backend.files, backend.config.job_processes)


class _Reporter:
    """Writes a child's progress to the job, and learns from that whether the job was cancelled."""

    def __init__(self, backend: Backend, job_id: str, is_part: bool) -> None:
        self._backend = backend
        self._job_id = job_id
        self._is_part = is_part
        self._written = ("preparing", 0)
        self._checked = time.monotonic()

    def __call__(self, stage: str, done: int) -> bool:
        if time.monotonic() - self._checked < _REPORT_SECONDS:
            return True
        self._checked = time.monotonic()
        with suppress(*OUTAGES):
            if (stage, done) == self._written:
                return _state(self._backend, self._job_id)[0] in UNFINISHED
            # Parts add to one count. A part that runs twice must not push it past the total.
            count = jobs.c.done + done - self._written[1] if self._is_part else sa.literal(done)
            capped = sa.case((count > jobs.c.total, jobs.c.total), else_=count)
            is_wanted = records.update_unfinished(self._backend, self._job_id, stage=stage, done=capped)
            self._written = stage, done
            return is_wanted
        return True
