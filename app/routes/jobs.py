"""The routes under /v1/jobs. A job runs a spec (a declarative pipeline) on a dataset, in the background."""

from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Response

from service_core.documents.resources import Job, JobList

from ..actions import jobs
from ..http.openapi import JOB_BODY, RENAMING_BODY
from ..http.problems import problem_docs
from ..http.queries import JobListQuery, JobQuery, SubmitQuery
from ..runtime.service import CurrentCaller

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
JobId = Annotated[str, Path(description="The job's id.")]
IdempotencyKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=255, description="A retry with the same key returns the same job."),
]
_STILL_RUNNING_RESPONSE = {202: {"model": Job, "description": "The job was accepted, and has not ended yet."}}


@router.post(
    "",
    status_code=201,
    response_model=Job,
    response_description="The job ended within `wait`. Its `state` says how.",
    responses=_STILL_RUNNING_RESPONSE | problem_docs(404, 413, 415, 429, 507),
    openapi_extra=JOB_BODY,
)
async def create_job(
    caller: CurrentCaller, query: Annotated[SubmitQuery, Query()], key: IdempotencyKey = None
) -> Response:
    """Run a spec on a table: clean it, cross-validate, and estimate bias and variance.

    The spec is validated against the data before the job is queued, and all errors are reported at once.
    """
    return await jobs.create(caller, query, key)


@router.get("", response_model=JobList, responses=problem_docs(404))
async def list_jobs(caller: CurrentCaller, query: Annotated[JobListQuery, Query()]) -> Response:
    """List your jobs, the newest first, without their results."""
    return await jobs.list_newest(caller, query)


@router.get("/{id}", response_model=Job, responses=problem_docs(404))
async def get_job(id: JobId, caller: CurrentCaller, query: Annotated[JobQuery, Query()]) -> Response:
    """Get a job's progress and, once it has succeeded, its result."""
    return await jobs.show(caller, id, query)


@router.patch("/{id}", response_model=Job, responses=problem_docs(404, 413), openapi_extra=RENAMING_BODY)
async def rename_job(id: JobId, caller: CurrentCaller) -> Response:
    """Rename a job. Its report and its downloads take the new name."""
    return await jobs.rename(caller, id)


@router.post("/{id}/cancel", response_model=Job, responses=problem_docs(404))
async def cancel_job(id: JobId, caller: CurrentCaller) -> Response:
    """Stop a job and its computation. A job that has already ended stays as it is."""
    return await jobs.cancel(caller, id)


@router.delete("/{id}", status_code=204, responses=problem_docs(404))
async def delete_job(id: JobId, caller: CurrentCaller) -> None:
    """Delete a job and its files, stopping it if it is running. Its dataset and named pipelines stay."""
    await jobs.delete(caller, id)
