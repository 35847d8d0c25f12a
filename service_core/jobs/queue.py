"""Queueing, cancelling and deleting the jobs of an owner (a tenant of the service).

A queued job is a row in the jobs table and a DBOS workflow that runs it. A long job is split into shards, which are
batches of its fits that several workers run at once.

SQLite needs disk space even to cancel or delete. `backend.reserve` is a filler file for that: `make_room` shrinks it if
the disk is nearly full, and `refill` restores it.
"""

import json
import time
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from dbos import EnqueueOptions, WorkflowSerializationFormat

from service_core.jobs.backend import APPLICATION_VERSION, LARGE_JOBS, SMALL_JOBS, SPREAD_JOBS, Backend
from service_core.problems import Problem
from service_core.storage import datasets, jobs, owners, workers
from service_core.storage.database import new_id
from service_core.storage.datasets import NewDataset
from service_core.storage.records import Record
from service_core.storage.tables import dataset_folder

_SMALL_SECONDS = 5  # a job with less estimated work goes to the queue of small jobs
_BYTES_PER_CELL = 8  # one float; it estimates a job's outputs for the storage quota, until their true size is known


@dataclass(frozen=True)
class Submission:
    """A job request that has been parsed, but not yet checked against its data."""

    spec: Any
    dataset_id: str
    test_dataset_id: str | None
    request_hash: str  # tells a repeated request from another one with the same Idempotency-Key
    new_dataset: NewDataset | None  # rows that came with the request: in the store, but not yet in the database
    name: str | None = None


@dataclass(frozen=True)
class Estimate:
    """A checked job's resolved spec and estimated size."""

    resolved_spec: str
    fits: int
    seconds: float  # the time that one core would take
    cells: int  # the size of the table after encoding


def find_idempotent_job(backend: Backend, owner: str, key: str | None, submission: Submission) -> Record | None:
    """Return the job that this Idempotency-Key has already created. If none, check that the queue has room."""
    with backend.engine.connect() as connection:
        job = _job_with_key(connection, owner, key, submission)
        if job is None:
            # Checked again when the job is queued. Refusing now saves the work of validating the job.
            owners.require_room_in_queue(connection, owner, backend.config.max_queued_jobs)
        return job


def _job_with_key(connection: sa.Connection, owner: str, key: str | None, submission: Submission) -> Record | None:
    """Return the job that has this Idempotency-Key, or None. Refuse a key that was used for a different request."""
    job = jobs.with_idempotency_key(connection, owner, key) if key else None
    if job and job.request_hash != submission.request_hash:
        detail = f"This Idempotency-Key was used for another request, which made the job {job.id}. Use a new key."
        raise Problem("idempotency_key_reused", detail, pointer="/header/Idempotency-Key")
    return job


def live_workers(backend: Backend) -> int:
    """Count the workers whose last heartbeat is more recent than the lease, after which a worker counts as dead."""
    cutoff = time.time() - backend.config.lease_seconds
    return sum(seen_at > cutoff for seen_at in workers.last_heartbeats(backend.engine).values())


def count_shards(backend: Backend, seconds: float, fits: int) -> int:
    """Return the number of shards to split a job into, or 0 if one worker should run all of it."""
    if seconds < backend.config.spread_seconds or (n_workers := live_workers(backend)) < 2:
        return 0
    # Make one shard for each job that the workers can run at once. With fewer, a single worker could take them all.
    n_shards = min(n_workers * backend.config.concurrent_jobs, fits - 1)  # the final fit is not spread
    return n_shards if n_shards > 1 else 0


def workflow_id(job: Record) -> str:
    """Return the id of the job's current workflow. A job gets a new one each time that it is queued again."""
    return f"{job.id}-{job.starts}"


def start_workflow(backend: Backend, connection: sa.Connection, job: Record, n_shards: int) -> str:
    """Enqueue a job's workflow in this transaction, and return the name of its queue."""
    is_small = job.seconds is not None and job.seconds < _SMALL_SECONDS
    queue = SPREAD_JOBS if n_shards else SMALL_JOBS if is_small else LARGE_JOBS
    options: EnqueueOptions = {
        "workflow_name": "spread_job" if n_shards else "run_job",
        "queue_name": queue,
        # A free slot goes to one of the waiting owners at random, however many jobs each has waiting.
        "queue_partition_key": job.owner,
        "workflow_id": workflow_id(job),
        "app_version": APPLICATION_VERSION,
        "serialization_type": WorkflowSerializationFormat.PORTABLE,
    }
    backend.queue.enqueue_in_transaction(connection, options, job.id, job.owner, n_shards)
    return queue


def enqueue(backend: Backend, owner: str, key: str | None, submission: Submission, estimate: Estimate) -> Record:
    """Insert the job, its new dataset and its workflow in one transaction. `key` is the request's Idempotency-Key."""
    n_shards = count_shards(backend, estimate.seconds, estimate.fits)
    with owners.locked(backend.engine, owner) as connection:
        # The same request may have been sent twice at once.
        if existing_job := _job_with_key(connection, owner, key, submission):
            return existing_job
        owners.require_room_in_queue(connection, owner, backend.config.max_queued_jobs)
        if submission.new_dataset:
            datasets.insert(connection, owner, submission.new_dataset)
        for dataset_id in filter(None, (submission.dataset_id, submission.test_dataset_id)):
            datasets.lock_for_job(connection, owner, dataset_id)  # a concurrent delete comes first, or sees the job
        job = jobs.insert(
            connection,
            id=new_id(),
            owner=owner,
            name=submission.name,
            dataset_id=submission.dataset_id,
            test_dataset_id=submission.test_dataset_id,
            given_spec=json.dumps(submission.spec),
            resolved_spec=estimate.resolved_spec,
            total=estimate.fits,
            seconds=estimate.seconds,
            cells=estimate.cells,
            stored_bytes=estimate.cells * _BYTES_PER_CELL,
            idempotency_key=key,
            request_hash=submission.request_hash,
        )
        # This comes after the inserts so that it counts them. A refusal rolls them back.
        owners.require_within_quota(connection, owner, backend.config.max_storage_mb)
        queue = start_workflow(backend, connection, job, n_shards)
    backend.wake_worker(queue)
    return job


def cancel_job(backend: Backend, owner: str, job_id: str) -> Record:
    """Mark an unfinished job as cancelled. The worker that runs it sees the new state and stops."""
    jobs.find(backend.engine, owner, job_id)  # raises a 404 unless the job is this owner's
    backend.reserve.make_room()
    jobs.cancel(backend.engine, job_id)
    return jobs.find(backend.engine, owner, job_id)


def delete_job(backend: Backend, owner: str, job_id: str) -> None:
    backend.reserve.make_room()
    jobs.delete(backend.engine, owner, job_id)
    backend.files.discard(jobs.job_folder(job_id))
    backend.reserve.refill()


def delete_dataset(backend: Backend, owner: str, dataset_id: str) -> None:
    backend.reserve.make_room()
    datasets.delete(backend.engine, owner, dataset_id)
    backend.files.discard(dataset_folder(dataset_id))
    backend.reserve.refill()
