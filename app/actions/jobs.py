"""The work behind the job routes: submitting, waiting for, listing, renaming, cancelling and deleting jobs.

A job runs a spec (a declarative pipeline) on a dataset. Submitting one parses the request, stores any rows that came
with it as a new dataset, validates the spec against the data, and queues the job. A worker runs it later.

A `Caller` is one authenticated request, and keeps blocking work off the event loop. Its `query` calls a storage
function for the caller's own records, in a thread. Its `run` and `respond` take a `Work`, which is a function with a
memory estimate, and run it in a thread if it `is_small`, or else in a child process.
"""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any

import anyio
import orjson
from fastapi import Response
from starlette.datastructures import URL

from service_core.documents.tables import Part
from service_core.formats.writing import to_json
from service_core.jobs import queue
from service_core.jobs.child import Work
from service_core.jobs.queue import Submission
from service_core.storage import datasets, jobs
from service_core.storage.database import OUTAGES
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files
from service_core.storage.outputs import Outputs
from service_core.storage.records import Record
from service_core.storage.schema import UNFINISHED

from ..http.bodies import form_body, is_multipart, raw_body
from ..http.queries import JobListQuery, JobQuery, SubmitQuery
from ..http.resources import job_json
from ..http.responses import JSON, is_small_page, json_page, list_response, writing_work
from ..runtime.service import Caller
from . import ingestion
from .datasets import discard, new_slot, read_new_name, reading_work
from .ingestion import DatasetSlot

_CHECK_MEMORY_BYTES_PER_CELL = 24
_MIN_POLL_SECONDS = 0.01
_MAX_POLL_SECONDS = 0.5


async def create(caller: Caller, query: SubmitQuery, idempotency_key: str | None) -> Response:
    """Queue a job, or find the one that this Idempotency-Key already made, and wait up to `query.wait` seconds."""
    async with new_slot(caller) as slot:  # a new dataset's id and place, whose files a refusal deletes
        submission = await _read_submission(caller, slot, query)
        job = await caller.in_thread(
            partial(queue.find_idempotent_job, caller.backend, caller.owner, idempotency_key or None, submission)
        )
        job = job or await _check_and_enqueue(caller, submission, idempotency_key or None)
    if submission.new_dataset and job.dataset_id != slot.dataset_id:
        # This was a retry: the job already has its dataset, so the copy that was just stored is not needed.
        await discard(caller, slot)
    job = await _wait_for_job(caller, job, query.wait)
    response = await _job_response(caller, job, query, status=202 if job.state in UNFINISHED else 201)
    response.headers["location"] = f"{caller.prefix}/v1/jobs/{job.id}"
    return response


async def list_newest(caller: Caller, query: JobListQuery) -> Response:
    dataset_ids = [query.dataset_id] if query.dataset_id else None
    if query.same_columns_as:
        alike = await caller.query(datasets.with_same_columns, query.same_columns_as)
        dataset_ids = [each for each in alike if dataset_ids is None or each in dataset_ids]
    page = await caller.query(jobs.list_newest, query.limit, query.before, query.search, dataset_ids)
    return list_response(caller.request, [job_json(record, caller.prefix) for record in page.records], page.has_more)


async def show(caller: Caller, job_id: str, query: JobQuery) -> Response:
    job = await _wait_for_job(caller, await caller.query(jobs.find, job_id), query.wait)
    return await _job_response(caller, job, query)


async def rename(caller: Caller, job_id: str) -> Response:
    job = await caller.query(jobs.rename, job_id, await read_new_name(caller))
    return await _job_response(caller, job, JobQuery(limit=0))


async def cancel(caller: Caller, job_id: str) -> Response:
    job = await caller.in_thread(partial(queue.cancel_job, caller.backend, caller.owner, job_id))
    return await _job_response(caller, job, JobQuery())


async def delete(caller: Caller, job_id: str) -> None:
    await caller.in_thread(partial(queue.delete_job, caller.backend, caller.owner, job_id))


async def _read_submission(caller: Caller, slot: DatasetSlot, query: SubmitQuery) -> Submission:
    """Parse a job request from a form or from JSON. Rows that came with it are stored in `slot`."""
    if is_multipart(caller.request):
        async with form_body(caller.request, caller.service) as (fields, file):
            read = partial(ingestion.submission_from_form, slot, fields, file, query)
            return await caller.run(reading_work(read, file), is_small=file is None or file.is_small)
    async with raw_body(caller.request, caller.service) as body:
        read = partial(ingestion.submission_from_json, slot, body, query)
        return await caller.run(reading_work(read, body), is_small=body.is_small)


async def _check_and_enqueue(caller: Caller, submission: Submission, idempotency_key: str | None) -> Record:
    """Validate the spec against its datasets, estimate the job's cost, and queue it. Return the job's record."""
    dataset, n_bytes, dataset_name = submission.new_dataset or await _find_dataset(caller, submission.dataset_id)
    test_dataset = None
    if submission.test_dataset_id is not None:
        test_dataset, test_bytes, _ = await _find_dataset(caller, submission.test_dataset_id)
        n_bytes += test_bytes
    is_small = await caller.in_thread(
        partial(ingestion.are_checks_small, submission.spec, dataset, test_dataset, n_bytes)
    )
    check = partial(ingestion.estimate_job, caller.service.files, submission.spec, dataset, test_dataset)
    megabytes = (dataset.n_cells + (test_dataset.n_cells if test_dataset else 0)) * _CHECK_MEMORY_BYTES_PER_CELL / 2**20
    work = Work(check, megabytes, name="Checking the job", fix="Use fewer rows, rules or values in `search.grid`")
    estimate = await caller.run(work, is_small=is_small)
    named_submission = replace(submission, name=submission.name or dataset_name)
    return await caller.in_thread(
        partial(queue.enqueue, caller.backend, caller.owner, idempotency_key, named_submission, estimate)
    )


async def _find_dataset(caller: Caller, dataset_id: str) -> tuple[StoredDataset, int, str | None]:
    """Return a dataset with its stored size and its name."""
    record = await caller.query(datasets.find, dataset_id)
    return StoredDataset.of(record), record.stored_bytes, record.name


async def _wait_for_job(caller: Caller, job: Record, seconds: float) -> Record:
    """Poll a job until it ends, `seconds` pass, the caller disconnects or the service stops. Return its record."""
    started = time.monotonic()
    while job.state in UNFINISHED and (waited := time.monotonic() - started) < seconds:
        if caller.service.stopping_since or await caller.request.is_disconnected():
            break
        # Poll often at first, so that a quick job returns quickly. Later, the delay is at most 3% of the wait.
        delay = min(max(_MIN_POLL_SECONDS, waited / 30), _MAX_POLL_SECONDS)
        await anyio.sleep(min(delay, seconds - waited))
        with suppress(*OUTAGES):
            job = await caller.query(jobs.find, job.id)
    return job


async def _job_response(caller: Caller, job: Record, query: JobQuery, status: int = 200) -> Response:
    write = partial(_write_job, caller.service.files, job, query.limit, caller.request.base_url)
    is_small = not job.outputs or is_small_page(job.cells, query.limit)  # only a job that succeeded has outputs
    return await caller.respond(writing_work(write, n_cells=0), is_small=is_small, status=status)


def _write_job(files: Files, job: Record, limit: int, base_url: URL, file: IO[bytes]) -> dict[str, str]:
    """Write a job as JSON. If it has succeeded, add its result and the first `limit` training and test rows."""
    result = None
    if job.outputs:
        outputs = Outputs.of(files, job)
        url = URL(f"{base_url}v1/jobs/{job.id}/data")
        result = orjson.loads(outputs.document("result"))
        result["cleaned_data"] = {
            "train": _first_rows(outputs, "train", limit, url),
            "test": _first_rows(outputs, "test", limit, url) if outputs.has_test_part else None,
        }
    file.write(to_json(job_json(job, base_url.path.rstrip("/"), result)))
    return JSON  # the response's headers


def _first_rows(outputs: Outputs, part: Part, limit: int, url: URL) -> dict[str, Any]:
    load = partial(outputs.data, part, "model_ready")
    return json_page(load, url.include_query_params(part=part, limit=limit), offset=0, limit=limit)
