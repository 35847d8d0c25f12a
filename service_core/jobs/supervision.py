"""A worker's side of a job: claim it, watch its child process, and record the outcome.

The workflows call `execute_job` and `execute_shard`. Both are safe to run more than once, as happens after a worker is
lost: each attempt at a job writes to a new folder, and one commit publishes that folder. A long job is first run as
shards, which are shares of one wave (a batch of independent fits) for different workers. Shards store their
fits' outcomes in `shards_folder`, and `execute_job` then reuses those and does the rest of the job.
"""

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from service_core.jobs.attempt import JobInputs, Shard, run_job, run_shard, shards_folder
from service_core.jobs.backend import Backend
from service_core.jobs.budget import Abandoned
from service_core.jobs.child import Work
from service_core.problems import Problem
from service_core.storage import datasets, jobs
from service_core.storage.database import OUTAGES, new_id
from service_core.storage.datasets import StoredDataset

T = TypeVar("T")
_REPORT_SECONDS = 0.25  # the shortest interval between a job's progress queries
_STORE_RETRY_SECONDS = 300  # a job fails once the file store has been down for this long
_logger = logging.getLogger("foldwise")


def retry_on_outage(action: Callable[[], T]) -> T:
    """Repeat an action until the database answers, so that an outage does not fail an accepted job."""
    while True:
        try:
            return action()
        except OUTAGES:
            _logger.warning("The database does not answer; waiting for it")
            time.sleep(1)


def execute_job(backend: Backend, job_id: str, n_shards: int) -> None:
    """Run a job to its end and record the outcome. Then remove the files that this attempt did not publish."""
    folder = f"{jobs.job_folder(job_id)}/{new_id()}"
    try:
        if result := _attempt(backend, job_id, partial(run_job, folder=folder, n_shards=n_shards), is_shard=False):
            retry_on_outage(lambda: jobs.succeed(backend.engine, job_id, folder, result.resolved_spec, result.n_bytes))
    except Problem as problem:
        # Remove the files first, because on a full disk the failure cannot be recorded until there is room.
        backend.files.discard(folder)
        retry_on_outage(partial(_record_failure, backend, job_id, problem))
    # Read the state again, since a commit can succeed even though its acknowledgement was lost.
    job = retry_on_outage(lambda: jobs.status(backend.engine, job_id))
    if job is None or job.outputs != folder:  # `outputs` is the published folder
        backend.files.discard(folder)
    if n_shards:
        backend.files.discard(shards_folder(job_id))
    _logger.info("Job ended", extra={"job_id": job_id, "state": job.state if job else "deleted"})


def execute_shard(backend: Backend, job_id: str, shard: Shard) -> bool:
    """Run one shard of a job. Return False if spreading should stop: no wave is worth it, or the job has ended."""
    had_work = False
    try:
        # Once a job is being spread, a later wave needs only a quarter of the work that it took to start spreading.
        work = partial(run_shard, shard=shard, min_wave_seconds=backend.config.spread_seconds / 4)
        had_work = bool(_attempt(backend, job_id, work, is_shard=True))
    except Problem as problem:
        retry_on_outage(partial(_record_failure, backend, job_id, problem))
    if not retry_on_outage(lambda: jobs.is_unfinished(backend.engine, job_id)):
        backend.files.discard(shards_folder(job_id))
    _logger.info("Shard ended", extra={"job_id": job_id, "shard": shard.number})
    return had_work


def _record_failure(backend: Backend, job_id: str, problem: Problem) -> None:
    backend.reserve.make_room()  # on a full disk, this frees space that was set aside, so that SQLite can write
    jobs.fail(backend.engine, job_id, problem)


def _attempt(backend: Backend, job_id: str, function: Callable[..., T], *, is_shard: bool) -> T | None:
    """Run the function in a child process, retrying storage outages. Return None if the job ended meanwhile."""
    failing_since = None
    while job := retry_on_outage(lambda: _claim(backend, job_id)):
        fix = "Use fewer rows, columns, folds, candidates or `bias_variance.rounds`"
        work = Work(partial(function, job), job.megabytes, name="The job", fix=fix, fits_models=True)
        started = time.monotonic()
        try:
            return backend.children.run(work, _ProgressReporter(backend, job_id, is_shard))
        except Abandoned:  # the reporter found that the job has ended, so the child was stopped
            break
        except Problem as problem:
            # An attempt that got far had a working store, so this outage is a new one.
            if failing_since is None or time.monotonic() - started > _STORE_RETRY_SECONDS / 2:
                failing_since = time.monotonic()
            is_outage = problem.details.status == 503
            if not is_outage or time.monotonic() - failing_since > _STORE_RETRY_SECONDS:
                raise
            time.sleep(2)
    return None


def _claim(backend: Backend, job_id: str) -> JobInputs | None:
    """Mark the job as running, and return what its child process needs. Return None if the job has ended."""
    job = jobs.claim(backend.engine, job_id)
    if job is None:
        return None
    dataset = StoredDataset.of(datasets.find(backend.engine, job.owner, job.dataset_id))
    test = job.test_dataset_id and StoredDataset.of(datasets.find(backend.engine, job.owner, job.test_dataset_id))
    return JobInputs(
        job_id=job_id,
        spec=json.loads(job.given_spec),  # the pipeline's description, as the user sent it
        accepted_spec=json.loads(job.resolved_spec),  # with its defaults filled in, which an upgrade must not change
        dataset=dataset,
        test_dataset=test,
        files=backend.files,
        cells=job.cells or dataset.n_cells,  # for the memory estimate; `job.cells` counts them after encoding
    )


class _ProgressReporter:
    """Writes a child's progress to the job's record. A call returns False if the job has ended, as by a cancel."""

    def __init__(self, backend: Backend, job_id: str, is_shard: bool) -> None:
        self._engine = backend.engine
        self._job_id = job_id
        self._is_shard = is_shard
        self._stage = "preparing"
        self._done = 0
        self._last_check = time.monotonic()

    def __call__(self, stage: str, done: int) -> bool:
        if time.monotonic() - self._last_check < _REPORT_SECONDS:
            return True
        self._last_check = time.monotonic()
        with suppress(*OUTAGES):
            if stage == self._stage and done == self._done:
                return jobs.is_unfinished(self._engine, self._job_id)
            # Several shards add to one job's count, so each reports only its new fits.
            fits = max(done - self._done, 0) if self._is_shard else done
            is_wanted = jobs.report_progress(self._engine, self._job_id, stage, fits, is_increment=self._is_shard)
            self._stage = stage
            self._done = done
            return is_wanted
        return True
