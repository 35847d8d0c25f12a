"""The routes under /v1/pipelines, which manage named pipelines and apply them to new rows.

A named pipeline is a stable name, such as "churn", for a series of fitted versions. The name points at one current
version, so a model can be replaced without changing its callers. `QuickRoute` is a fast path for predict and transform.

`caller` holds the request and the tenant that its API key belongs to. The actions read any body from that request, so
`openapi_extra` only documents it. A `NamedSource` identifies a version, by default the current one. `new_rows.answer`
loads that version and runs an operation, such as `Predict`, on the rows in the body or in a stored dataset.
"""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from service_core.documents.checks import BatchCheck
from service_core.documents.resources import NamedPipelineList, Repointed
from service_core.pipeline.saved import FittedPipeline

from ..actions import new_rows, pipelines, promotion
from ..http.openapi import NEW_ROWS_BODY, PIPELINE_BODY, TABLE_BODY, table_responses
from ..http.problems import problem_docs
from ..http.queries import (
    NamedCheckQuery,
    NamedPredictQuery,
    NamedRowsQuery,
    NamedTransformQuery,
    PromotionQuery,
    VersionQuery,
)
from ..http.quick_route import QuickRoute
from ..runtime.service import CurrentCaller
from ..serving.operations import Check, InverseTransform, Predict, Transform
from ..serving.sources import NamedSource

router = APIRouter(prefix="/v1/pipelines", tags=["named pipelines"], route_class=QuickRoute)
PipelineName = Annotated[
    str, Path(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$", description="Up to 100 letters, digits, `.`, `_` and `-`.")
]
_CREATED_RESPONSE = {201: {"model": Repointed, "description": "The name is new."}}
_REFUSED_RESPONSE = problem_docs(409, schema="RefusedPromotion")
_NEW_ROWS_RESPONSES = table_responses(404, 413, 415)


@router.get("", response_model=NamedPipelineList)
async def list_pipelines(caller: CurrentCaller) -> Response:
    """List your named pipelines, each with its current version."""
    return await pipelines.list_current(caller)


@router.put(
    "/{name}",
    response_model=Repointed,
    response_description="The name already existed, and now points at this version.",
    responses=_CREATED_RESPONSE | _REFUSED_RESPONSE | problem_docs(404, 413, 507),
    openapi_extra=PIPELINE_BODY,
)
async def put_pipeline(
    name: PipelineName, caller: CurrentCaller, query: Annotated[PromotionQuery, Query()]
) -> Response:
    """Add a version to a name and point the name at it, or go back to an earlier one. Versions outlive their jobs.

    A version that would break the name's callers is refused with `breaking_change`, unless `force` is true. With
    `if_better`, one that does not beat the current version on a dataset is refused with `not_better`.
    """
    return await promotion.put(caller, name, force=query.force)


@router.get("/{name}", response_model=FittedPipeline, responses=problem_docs(404))
async def get_pipeline(name: PipelineName, caller: CurrentCaller, query: Annotated[VersionQuery, Query()]) -> Response:
    """Export the pipeline in the form that `PUT` takes. The header `X-Foldwise-Version` gives its version."""
    return await pipelines.show(caller, NamedSource(name, query.version))


@router.get("/{name}/versions", response_model=NamedPipelineList, responses=problem_docs(404))
async def list_versions(name: PipelineName, caller: CurrentCaller) -> Response:
    """List a name's versions, the newest first."""
    return await pipelines.versions(caller, name)


@router.delete("/{name}", status_code=204, responses=problem_docs(404, 409))
async def delete_pipeline(name: PipelineName, caller: CurrentCaller, query: Annotated[VersionQuery, Query()]) -> None:
    """Delete the name with all its versions or, with `version`, one that is not the current one."""
    await pipelines.delete(caller, name, query.version)


@router.post("/{name}/predict", responses=table_responses(404, 409, 413, 415), openapi_extra=NEW_ROWS_BODY)
async def predict_by_name(
    name: PipelineName, caller: CurrentCaller, query: Annotated[NamedPredictQuery, Query()]
) -> Response:
    """Predict new rows. The header `X-Foldwise-Version` says which version answered."""
    return await new_rows.answer(caller, NamedSource(name, query.version), Predict(query))


@router.post(
    "/{name}/check", response_model=BatchCheck, responses=problem_docs(404, 413, 415), openapi_extra=NEW_ROWS_BODY
)
async def check_by_name(
    name: PipelineName, caller: CurrentCaller, query: Annotated[NamedCheckQuery, Query()]
) -> Response:
    """Check a batch of new rows: test the `expect` rules, measure drift, and score the rows that have the target."""
    return await new_rows.answer(caller, NamedSource(name, query.version), Check(query))


@router.post("/{name}/transform", responses=_NEW_ROWS_RESPONSES, openapi_extra=NEW_ROWS_BODY)
async def transform_by_name(
    name: PipelineName, caller: CurrentCaller, query: Annotated[NamedTransformQuery, Query()]
) -> Response:
    """Transform new rows, exactly as the pipeline's job does."""
    return await new_rows.answer(caller, NamedSource(name, query.version), Transform(query))


@router.post("/{name}/inverse_transform", responses=_NEW_ROWS_RESPONSES, openapi_extra=TABLE_BODY)
async def inverse_transform_by_name(
    name: PipelineName, caller: CurrentCaller, query: Annotated[NamedRowsQuery, Query()]
) -> Response:
    """Turn model-ready rows back into original units and labels."""
    return await new_rows.answer(caller, NamedSource(name, query.version), InverseTransform(query))
