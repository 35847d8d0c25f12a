import time
from contextlib import suppress
from functools import partial
from typing import IO, Any

import anyio
import orjson
from fastapi import Response
from starlette.datastructures import URL

from service_core.documents.tables import Part
from service_core.formats.writing import to_json
from service_core.jobs import queue
from service_core.jobs.queue import Submission
from service_core.problems import Problem
from service_core.storage import datasets, jobs
from service_core.storage.database import OUTAGES
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files
from service_core.storage.outputs import Outputs
from service_core.storage.records import Record
from service_core.storage.schema import UNFINISHED
from service_core.storage.tables import dataset_folder

from .. import intake
from ..answers import JSON, json_page, list_response
from ..bodies import form_body, is_multipart, raw_body
from ..queries import LIGHT_PAGE_ROWS, JobQuery, ListQuery, SubmitQuery
from ..resources import job_json
from ..service import Caller

# Up to this size a job's checks take a few milliseconds, and run in the API's own process.
_LIGHT_CELLS = 100_000


async def create(caller: Caller, query: SubmitQuery, key: str | None) -> Response:
    submission = await _receive(caller, query)
    job = await _submit(caller, submission, key or None)
    job = await _until_ended(caller, job, query.wait)
    response = await _job_response(caller, job, query, 202 if job.state in UNFINISHED else 201)
    response.headers["location"] = f"/v1/jobs/{job.id}"
    return response


async def newest(caller: Caller, query: ListQuery) -> Response:
    page = await caller.query(jobs.newest, query.limit, query.before)
    return list_response(caller.request, [job_json(record) for record in page.records], page.has_more)


async def show(caller: Caller, job_id: str, query: JobQuery) -> Response:
    job = await _until_ended(caller, await caller.query(jobs.find, job_id), query.wait)
    return await _job_response(caller, job, query)


async def cancel(caller: Caller, job_id: str) -> Response:
    job = await caller.service.run(partial(queue.cancel_job, caller.backend, caller.owner, job_id))
    return await _job_response(caller, job, JobQuery())


async def delete(caller: Caller, job_id: str) -> None:
    await caller.service.run(partial(queue.delete_job, caller.backend, caller.owner, job_id))


async def _receive(caller: Caller, query: SubmitQuery) -> Submission:
    service = caller.service
    if is_multipart(caller.request):
        async with form_body(caller.request, service) as (fields, file):
            work = partial(intake.submission_from_form, service.files, fields, file, query)
            return await service.run(work, heavy=file is not None and file.is_heavy)
    async with raw_body(caller.request, service) as body:
        return await service.run(partial(intake.submission_from_json, service.files, body, query), heavy=body.is_heavy)


async def _submit(caller: Caller, submission: Submission, key: str | None) -> Record:
    """Rows that came with the request are kept only if a new job has taken them."""
    try:
        job = await caller.service.run(partial(queue.earlier_job, caller.backend, caller.owner, key, submission))
        job = job or await _check_and_enqueue(caller, submission, key)
    except Problem:
        await _discard_rows(caller, submission)
        raise
    if job.dataset_id != submission.dataset_id:
        await _discard_rows(caller, submission)
    return job


async def _check_and_enqueue(caller: Caller, submission: Submission, key: str | None) -> Record:
    service = caller.service
    await service.run(partial(queue.require_room, caller.backend))
    dataset = submission.new_dataset or await _stored(caller, submission.dataset_id)
    test = None if submission.test_dataset_id is None else await _stored(caller, submission.test_dataset_id)
    n_cells = dataset.n_cells + (test.n_cells if test else 0)
    check = partial(intake.estimate_job, service.files, submission.spec, dataset, test)
    estimate = await service.run(check, heavy=n_cells > _LIGHT_CELLS)
    return await service.run(partial(queue.enqueue, caller.backend, caller.owner, key, submission, estimate))


async def _stored(caller: Caller, dataset_id: str) -> StoredDataset:
    return StoredDataset.of(await caller.query(datasets.find, dataset_id))


async def _discard_rows(caller: Caller, submission: Submission) -> None:
    if submission.new_dataset:
        await caller.service.run(partial(caller.service.files.discard, dataset_folder(submission.dataset_id)))


async def _until_ended(caller: Caller, job: Record, seconds: float) -> Record:
    started = time.monotonic()
    while job.state in UNFINISHED and (waited := time.monotonic() - started) < seconds:
        # Often at first, so that a quick job returns quickly, and never more than 3% late.
        await anyio.sleep(min(max(0.01, waited / 30), 0.5, seconds - waited))
        with suppress(*OUTAGES):
            job = await caller.query(jobs.find, job.id)
    return job


async def _job_response(caller: Caller, job: Record, query: JobQuery, status: int = 200) -> Response:
    write = partial(_write_job, caller.service.files, job, query.limit, str(caller.request.base_url))
    return await caller.service.respond(write, heavy=bool(job.outputs) and query.limit > LIGHT_PAGE_ROWS, status=status)


def _write_job(files: Files, job: Record, limit: int, base_url: str, file: IO[bytes]) -> dict[str, str]:
    result = None
    if job.outputs:
        outputs = Outputs.of(files, job)
        url = URL(f"{base_url}v1/jobs/{job.id}/data")
        result = orjson.loads(outputs.document("result"))
        result["cleaned_data"] = {
            "train": _first_rows(outputs, "train", limit, url),
            "test": _first_rows(outputs, "test", limit, url) if outputs.has_test_part else None,
        }
    file.write(to_json(job_json(job, result)))
    return JSON


def _first_rows(outputs: Outputs, part: Part, limit: int, url: URL) -> dict[str, Any]:
    load = partial(outputs.data, part, "model_ready")
    return json_page(load, url.include_query_params(part=part, limit=limit), 0, limit)
