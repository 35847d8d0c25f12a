from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from service_core.documents.resources import NamedPipeline, NamedPipelineList
from service_core.pipeline.saved import FittedPipeline

from ..actions import new_rows, pipelines
from ..actions.new_rows import Named
from ..openapi import PIPELINE_BODY, TABLE_BODY, table_responses
from ..problems import problem_docs
from ..queries import InverseQuery, TransformQuery
from ..service import CurrentCaller

router = APIRouter(prefix="/v1/pipelines", tags=["named pipelines"])
Name = Annotated[
    str, Path(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$", description="Up to 100 letters, digits, `.`, `_` and `-`.")
]
_CREATED = {201: {"model": NamedPipeline, "description": "The name is new."}}
_COMPUTED = table_responses(404, 413, 415)


@router.get("", response_model=NamedPipelineList)
async def list_pipelines(caller: CurrentCaller) -> Response:
    """Your named pipelines, each with the job that it came from."""
    return await pipelines.by_name(caller)


@router.put(
    "/{name}",
    response_model=NamedPipeline,
    response_description="The name was repointed.",
    responses=_CREATED | problem_docs(404, 409, 413, 507),
    openapi_extra=PIPELINE_BODY,
)
async def put_pipeline(name: Name, caller: CurrentCaller) -> Response:
    """Give a fitted pipeline a stable name, or repoint the name in one step. It outlives the job."""
    return await pipelines.put(caller, name)


@router.get("/{name}", response_model=FittedPipeline, responses=problem_docs(404))
async def get_pipeline(name: Name, caller: CurrentCaller) -> Response:
    """The fitted parameters that the name points to, in the form that `PUT` takes."""
    return await pipelines.show(caller, name)


@router.delete("/{name}", status_code=204, responses=problem_docs(404))
async def delete_pipeline(name: Name, caller: CurrentCaller) -> None:
    """Delete the name and its copy of the pipeline."""
    await pipelines.delete(caller, name)


@router.post("/{name}/transform", responses=_COMPUTED, openapi_extra=TABLE_BODY)
async def transform_by_name(name: Name, caller: CurrentCaller, query: Annotated[TransformQuery, Query()]) -> Response:
    """Transform new rows, exactly as the pipeline's job does."""
    return await new_rows.transform(caller, Named(name), query)


@router.post("/{name}/inverse_transform", responses=_COMPUTED, openapi_extra=TABLE_BODY)
async def inverse_transform_by_name(
    name: Name, caller: CurrentCaller, query: Annotated[InverseQuery, Query()]
) -> Response:
    """Turn model-ready rows back into original units and labels."""
    return await new_rows.transform(caller, Named(name), query)
