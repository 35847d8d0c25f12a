from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from app.answers import JSON, json_response, transformed
from app.bodies import table_body
from app.openapi import PIPELINE_BODY, TABLE_BODY, table_responses
from app.problems import problem_docs
from app.queries import InverseQuery, TransformQuery
from app.resources import pipeline_json
from app.service import CurrentCaller
from service_core.documents.resources import NamedPipeline, NamedPipelineList
from service_core.formats.finding.records import load_json
from service_core.jobs.intake import Upload
from service_core.pipeline.fitted import FittedPipeline
from service_core.pipeline.importing import import_pipeline
from service_core.problems import Problem

router = APIRouter(prefix="/v1/pipelines", tags=["named pipelines"])
Name = Annotated[
    str, Path(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$", description="Up to 100 letters, digits, `.`, `_` and `-`.")
]
_CREATED = {201: {"model": NamedPipeline, "description": "The name is new."}}
_COMPUTED = table_responses(404, 413, 415)


@router.get("", response_model=NamedPipelineList)
def list_pipelines(caller: CurrentCaller) -> Response:
    """Your named pipelines, each with the job that it came from."""
    return json_response(
        {"items": [pipeline_json(r) for r in caller.service.pipelines.all(caller.owner)], "next": None}
    )


@router.put(
    "/{name}",
    response_model=NamedPipeline,
    response_description="The name was repointed.",
    responses=_CREATED | problem_docs(404, 409, 413, 507),
    openapi_extra=PIPELINE_BODY,
)
async def put_pipeline(name: Name, request: Request, caller: CurrentCaller) -> Response:
    """Give a fitted pipeline a stable name, or repoint the name in one step. It outlives the job."""
    service = caller.service
    pipelines = caller.service.pipelines
    async with table_body(request, service) as body:
        job_id, exported = await service.run(partial(_job_or_export, body), heavy=body.is_heavy)
    if job_id is not None:
        exported = await service.run(lambda: pipelines.of_job(caller.owner, job_id).model_dump_json())
    record, is_new = await service.run(partial(pipelines.put, caller.owner, name, exported, job_id))
    return json_response(pipeline_json(record), 201 if is_new else 200)


def _job_or_export(body: Upload) -> tuple[str | None, str]:
    given = load_json(body.read())
    if not isinstance(given, dict) or "job_id" not in given:
        return None, import_pipeline(given).model_dump_json()
    if len(given) > 1 or not isinstance(given["job_id"], str):
        raise Problem("invalid_request", 'Send {"job_id": "..."} alone, or an exported pipeline.', pointer="/job_id")
    return given["job_id"], ""


@router.get("/{name}", response_model=FittedPipeline, responses=problem_docs(404))
def get_pipeline(name: Name, caller: CurrentCaller) -> Response:
    """The fitted parameters that the name points to, in the form that `PUT` takes."""
    return Response(caller.service.pipelines.find(caller.owner, name).pipeline, headers=JSON)


@router.delete("/{name}", status_code=204, responses=problem_docs(404))
def delete_pipeline(name: Name, caller: CurrentCaller) -> None:
    """Delete the name and its copy of the pipeline."""
    caller.service.pipelines.delete(caller.owner, name)


@router.post("/{name}/transform", responses=_COMPUTED, openapi_extra=TABLE_BODY)
async def transform_by_name(
    name: Name, request: Request, caller: CurrentCaller, query: Annotated[TransformQuery, Query()]
) -> Response:
    """Transform new rows, exactly as the pipeline's job does."""
    return await transformed(request, caller, partial(caller.service.pipelines.named, caller.owner, name), query)


@router.post("/{name}/inverse_transform", responses=_COMPUTED, openapi_extra=TABLE_BODY)
async def inverse_transform_by_name(
    name: Name, request: Request, caller: CurrentCaller, query: Annotated[InverseQuery, Query()]
) -> Response:
    """Turn model-ready rows back into original units and labels."""
    return await transformed(request, caller, partial(caller.service.pipelines.named, caller.owner, name), query)
