"""Jobs into the queue, and out of it again."""

import json
import time
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from dbos import EnqueueOptions, WorkflowSerializationFormat

from service_core.jobs.backend import APPLICATION_VERSION, WAITING_QUEUE, WORK_QUEUE, Backend
from service_core.problems import Problem
from service_core.storage import datasets, jobs, workers
from service_core.storage.database import new_id
from service_core.storage.datasets import StoredDataset
from service_core.storage.records import Record
from service_core.storage.tables import dataset_folder


@dataclass(frozen=True)
class Submission:
    """A job as it was asked for."""

    spec: Any
    dataset_id: str
    test_dataset_id: str | None
    request_hash: str
    new_dataset: StoredDataset | None  # rows that came with the request: in the store, but not yet in the database


@dataclass(frozen=True)
class Estimate:
    """What the checks found out about a job."""

    resolved_spec: str
    fits: int
    seconds: float


def earlier_job(backend: Backend, owner: str, key: str | None, submission: Submission) -> Record | None:
    """The job that this Idempotency-Key has already made."""
    job = jobs.with_idempotency_key(backend.engine, owner, key) if key else None
    if job and job.request_hash != submission.request_hash:
        detail = f"This Idempotency-Key was used for another request, which made the job {job.id}. Use a new key."
        raise Problem("idempotency_key_reused", detail, pointer="/header/Idempotency-Key")
    return job


def require_room(backend: Backend) -> None:
    queued = jobs.count_by_state(backend.engine).get("queued", 0)
    if queued >= backend.config.max_queued_jobs:
        raise Problem("queue_full", f"{queued:,} jobs are waiting, which is the limit. Try again shortly.", status=429)


def live_workers(backend: Backend) -> int:
    cutoff = time.time() - backend.config.lease_seconds
    return sum(seen_at > cutoff for seen_at in workers.last_beats(backend.engine).values())


def _count_parts(backend: Backend, estimate: Estimate) -> int:
    """0 for a job that one worker runs whole."""
    if estimate.seconds < backend.config.spread_seconds or (n_workers := live_workers(backend)) < 2:
        return 0
    # One part for each place, or a single worker could take them all.
    n_parts = min(n_workers * backend.config.concurrent_jobs, estimate.fits - 1)
    return n_parts if n_parts > 1 else 0


def enqueue(backend: Backend, owner: str, key: str | None, submission: Submission, estimate: Estimate) -> Record:
    """The job, its new dataset and its workflow go into the database in one commit."""
    job_id = new_id()
    n_parts = _count_parts(backend, estimate)
    options: EnqueueOptions = {
        "workflow_name": "spread_job" if n_parts else "run_job",
        "queue_name": WAITING_QUEUE if n_parts else WORK_QUEUE,
        "workflow_id": job_id,
        "app_version": APPLICATION_VERSION,
        "serialization_type": WorkflowSerializationFormat.PORTABLE,
    }
    try:
        with backend.engine.begin() as connection:
            if submission.new_dataset:
                datasets.insert(connection, owner, submission.new_dataset)
            # In a fixed order, so that two jobs with the same datasets cannot deadlock.
            for dataset_id in sorted(filter(None, (submission.dataset_id, submission.test_dataset_id))):
                datasets.hold(connection, owner, dataset_id)
            job = jobs.insert(
                connection,
                id=job_id,
                owner=owner,
                dataset_id=submission.dataset_id,
                test_dataset_id=submission.test_dataset_id,
                given_spec=json.dumps(submission.spec),
                resolved_spec=estimate.resolved_spec,
                total=estimate.fits,
                idempotency_key=key,
                request_hash=submission.request_hash,
            )
            backend.queue.enqueue_in_transaction(connection, options, job_id, n_parts)
    except sa.exc.IntegrityError:
        # The same request, sent twice at once.
        if (winner := earlier_job(backend, owner, key, submission)) is None:
            raise
        return winner
    backend.wake_worker()
    return job


def cancel_job(backend: Backend, owner: str, job_id: str) -> Record:
    """The worker that runs it notices the new state, and kills its process. A finished job stays as it is."""
    jobs.find(backend.engine, owner, job_id)
    if jobs.cancel(backend.engine, job_id):
        backend.queue.cancel_workflow(job_id, cancel_children=True)
    return jobs.find(backend.engine, owner, job_id)


def delete_job(backend: Backend, owner: str, job_id: str) -> None:
    cancel_job(backend, owner, job_id)
    jobs.delete(backend.engine, owner, job_id)
    backend.files.discard(jobs.job_folder(job_id))


def delete_dataset(backend: Backend, owner: str, dataset_id: str) -> None:
    datasets.delete(backend.engine, owner, dataset_id)
    backend.files.discard(dataset_folder(dataset_id))
