import time
from contextlib import suppress
from functools import partial
from typing import Annotated

import anyio
from fastapi import APIRouter, Header, Path, Query, Request, Response

from app.answers import list_response, write_job
from app.bodies import form_body, is_multipart, raw_body
from app.openapi import JOB_BODY
from app.problems import problem_docs
from app.queries import LIGHT_PAGE_ROWS, JobQuery, ListQuery, SubmitQuery
from app.resources import job_json
from app.service import Caller, CurrentCaller
from service_core.documents.resources import Job, JobList
from service_core.jobs import intake, records, submission
from service_core.jobs.records import UNFINISHED, Record
from service_core.problems import Problem
from service_core.storage.database import OUTAGES
from service_core.storage.schema import jobs
from service_core.storage.tables import dataset_folder

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
JobId = Annotated[str, Path(description="The job's id.")]
IdempotencyKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=255, description="A retry with the same key returns the same job."),
]
_STILL_RUNNING = {202: {"model": Job, "description": "The job was accepted, and has not ended yet."}}
# Up to this size a job's checks take a few milliseconds, and run in the API's own process.
_LIGHT_CELLS = 100_000


@router.post(
    "",
    status_code=201,
    response_model=Job,
    response_description="The job ended within `wait`. Its `state` says how.",
    responses=_STILL_RUNNING | problem_docs(404, 413, 415, 429, 507),
    openapi_extra=JOB_BODY,
)
async def create_job(
    request: Request, caller: CurrentCaller, query: Annotated[SubmitQuery, Query()], key: IdempotencyKey = None
) -> Response:
    """Run a spec on a table: clean it, cross-validate, and estimate bias and variance.

    Whatever can be checked is checked before the job is queued, and all faults are reported at once.
    """
    job = await _until_ended(
        caller, await _submit(caller, await _receive_order(request, caller, query), key or None), query
    )
    response = await _job_response(request, caller, job, query, 202 if job.state in UNFINISHED else 201)
    response.headers["location"] = f"/v1/jobs/{job.id}"
    return response


async def _receive_order(request: Request, caller: Caller, query: SubmitQuery) -> intake.Order:
    service = caller.service
    if is_multipart(request):
        async with form_body(request, service) as (fields, file):
            work = partial(intake.order_from_form, service.files, fields, file, query)
            return await service.run(work, heavy=file is not None and file.is_heavy)
    async with raw_body(request, service) as body:
        return await service.run(partial(intake.order_from_json, service.files, body, query), heavy=body.is_heavy)


async def _submit(caller: Caller, order: intake.Order, key: str | None) -> Record:
    service = caller.service
    backend = caller.backend
    owner = caller.owner
    discard_rows = partial(records.discard, backend, dataset_folder(order.dataset_id))
    try:
        job = await service.run(partial(submission.earlier_job, backend, owner, key, order)) if key else None
        if job is None:
            dataset, test = await service.run(partial(submission.admit, backend, owner, order))
            is_heavy = dataset.n_cells + (test.n_cells if test else 0) > _LIGHT_CELLS
            quote = await service.run(
                partial(intake.check_job, service.files, order.spec, dataset, test), heavy=is_heavy
            )
            job = await service.run(partial(submission.enqueue, backend, owner, key, order, quote))
    except Problem:
        if order.new_dataset:
            await service.run(discard_rows)
        raise
    if order.new_dataset and job.dataset_id != order.dataset_id:
        await service.run(discard_rows)
    return job


async def _until_ended(caller: Caller, job: Record, query: JobQuery) -> Record:
    started = time.monotonic()
    while job.state in UNFINISHED and (waited := time.monotonic() - started) < query.wait:
        # Often at first, so that a quick job returns quickly, and never more than 3% late.
        await anyio.sleep(min(max(0.01, waited / 30), 0.5, query.wait - waited))
        with suppress(*OUTAGES):
            job = await find_job(caller, job.id)
    return job


async def find_job(caller: Caller, job_id: str) -> Record:
    return await caller.service.run(partial(records.find, caller.backend, jobs, caller.owner, job_id))


async def _job_response(request: Request, caller: Caller, job: Record, query: JobQuery, status: int = 200) -> Response:
    write = partial(write_job, caller.service.files, job, query.limit, str(request.base_url))
    return await caller.service.respond(write, heavy=bool(job.outputs) and query.limit > LIGHT_PAGE_ROWS, status=status)


@router.get("", response_model=JobList)
def list_jobs(request: Request, caller: CurrentCaller, query: Annotated[ListQuery, Query()]) -> Response:
    """Your jobs, the newest first, without their results."""
    found, has_more = records.newest(caller.backend, jobs, caller.owner, query.limit, query.before)
    return list_response(request, [job_json(record) for record in found], has_more)


@router.get("/{id}", response_model=Job, responses=problem_docs(404))
async def get_job(id: JobId, request: Request, caller: CurrentCaller, query: Annotated[JobQuery, Query()]) -> Response:
    """A job's progress and, once it has succeeded, its result."""
    return await _job_response(request, caller, await _until_ended(caller, await find_job(caller, id), query), query)


@router.post("/{id}/cancel", response_model=Job, responses=problem_docs(404))
async def cancel_job(id: JobId, request: Request, caller: CurrentCaller) -> Response:
    """Stop a job and its computation. A job that has already ended stays as it is."""
    job = await caller.service.run(partial(records.cancel_job, caller.backend, caller.owner, id))
    return await _job_response(request, caller, job, JobQuery())


@router.delete("/{id}", status_code=204, responses=problem_docs(404))
def delete_job(id: JobId, caller: CurrentCaller) -> None:
    """Delete a job and its files, stopping it if it is running. Its dataset and named pipelines stay."""
    records.delete_job(caller.backend, caller.owner, id)
