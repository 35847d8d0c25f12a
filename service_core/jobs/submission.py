"""Putting a checked job into the database and the queue, in one commit."""

import json
import time

import sqlalchemy as sa
from dbos import EnqueueOptions, WorkflowSerializationFormat

from service_core.jobs.backend import APPLICATION_VERSION, WAITING_QUEUE, WORK_QUEUE, Backend
from service_core.jobs.intake import Order, Quote
from service_core.jobs.records import Record, StoredDataset, find, hold_dataset, insert_dataset
from service_core.problems import Problem
from service_core.storage.database import new_id
from service_core.storage.schema import datasets, jobs, workers


def earlier_job(backend: Backend, owner: str, key: str | None, order: Order) -> Record | None:
    """The job that this Idempotency-Key has already made."""
    if key is None:
        return None
    with backend.engine.connect() as connection:
        job = connection.execute(jobs.select().where(jobs.c.owner == owner, jobs.c.idempotency_key == key)).first()
    if job and job.request_hash != order.request_hash:
        detail = f"This Idempotency-Key was used for another request, which made the job {job.id}. Use a new key."
        raise Problem("idempotency_key_reused", detail, pointer="/header/Idempotency-Key")
    return job


def admit(backend: Backend, owner: str, order: Order) -> tuple[StoredDataset, StoredDataset | None]:
    """The order's dataset and test dataset, if there is room in the queue."""
    with backend.engine.connect() as connection:
        queued = connection.execute(sa.select(sa.func.count()).where(jobs.c.state == "queued")).scalar_one()
    if queued >= backend.config.max_queued_jobs:
        raise Problem("queue_full", f"{queued:,} jobs are waiting, which is the limit. Try again shortly.", status=429)
    dataset = order.new_dataset or StoredDataset.of(find(backend, datasets, owner, order.dataset_id))
    if order.test_dataset_id is None:
        return dataset, None
    return dataset, StoredDataset.of(find(backend, datasets, owner, order.test_dataset_id))


def live_workers(backend: Backend) -> int:
    recently = workers.c.seen_at > time.time() - backend.config.lease_seconds
    with backend.engine.connect() as connection:
        return connection.execute(sa.select(sa.func.count()).where(recently)).scalar_one()


def enqueue(backend: Backend, owner: str, key: str | None, order: Order, quote: Quote) -> Record:
    job_id = new_id()
    config = backend.config
    n_workers = live_workers(backend) if quote.seconds >= config.spread_seconds else 1
    # One part for each place, or a single worker could take them all.
    parts = min(n_workers * config.concurrent_jobs, quote.fits - 1) if n_workers > 1 else 0
    options: EnqueueOptions = {
        "workflow_name": "spread_job" if parts > 1 else "run_job",
        "queue_name": WAITING_QUEUE if parts > 1 else WORK_QUEUE,
        "workflow_id": job_id,
        "app_version": APPLICATION_VERSION,
        "serialization_type": WorkflowSerializationFormat.PORTABLE,
    }
    insert = jobs.insert().values(
        id=job_id,
        owner=owner,
        state="queued",
        dataset_id=order.dataset_id,
        test_dataset_id=order.test_dataset_id,
        given_spec=json.dumps(order.spec),
        resolved_spec=quote.resolved_spec,
        stage="queued",
        done=0,
        total=quote.fits,
        idempotency_key=key,
        request_hash=order.request_hash,
        created_at=time.time(),
    )
    try:
        with backend.engine.begin() as connection:
            if order.new_dataset:
                insert_dataset(connection, owner, order.new_dataset)
            # In a fixed order, so that two jobs with the same datasets cannot deadlock.
            for dataset_id in sorted(filter(None, (order.dataset_id, order.test_dataset_id))):
                hold_dataset(connection, owner, dataset_id)
            job = connection.execute(insert.returning(jobs)).one()
            backend.queue.enqueue_in_transaction(connection, options, job_id, parts if parts > 1 else 0)
    except sa.exc.IntegrityError:
        # The same request, sent twice at once.
        if (winner := earlier_job(backend, owner, key, order)) is None:
            raise
        return winner
    backend.wake_worker()
    return job
