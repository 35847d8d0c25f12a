"""The routes under /v1/jobs/{id} that download a finished job's outputs, or apply its fitted pipeline to new rows.

A job cleans a table and evaluates a model on it. Its "model-ready" rows are encoded and scaled, and its "cleaned" rows
keep their original units and labels. `QuickRoute` is a fast path for predict and transform.
"""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from service_core.documents.checks import BatchCheck, JobComparison
from service_core.documents.review import Review
from service_core.pipeline.saved import FittedPipeline

from ..actions import new_rows, outputs, pipelines
from ..http.openapi import NEW_ROWS_BODY, TABLE_BODY, table_responses
from ..http.problems import problem_docs
from ..http.queries import (
    CheckQuery,
    ComparisonQuery,
    DownloadQuery,
    JobDataQuery,
    PageQuery,
    PredictQuery,
    ReviewQuery,
    RowsQuery,
    TransformQuery,
)
from ..http.quick_route import QuickRoute
from ..runtime.service import CurrentCaller
from ..serving.operations import Check, InverseTransform, Predict, Transform
from ..serving.sources import JobSource
from .jobs import JobId

router = APIRouter(prefix="/v1/jobs/{id}", tags=["job outputs"], route_class=QuickRoute)
# The OpenAPI responses of routes that return a table. Those that take new rows can also refuse the upload.
_STORED_TABLE_RESPONSES = table_responses(404, 409)
_NEW_ROWS_RESPONSES = table_responses(404, 409, 413, 415)


@router.post("/predict", responses=_NEW_ROWS_RESPONSES, openapi_extra=NEW_ROWS_BODY)
async def predict(id: JobId, caller: CurrentCaller, query: Annotated[PredictQuery, Query()]) -> Response:
    """Predict new rows with the model that this job evaluated. There is one output row for each input row, in order.

    The columns are the ids, `prediction`, and then `lower` and `upper` for regression or `probability=<class>` for
    classification.
    """
    return await new_rows.answer(caller, JobSource(id), Predict(query))


@router.post(
    "/check", response_model=BatchCheck, responses=problem_docs(404, 409, 413, 415), openapi_extra=NEW_ROWS_BODY
)
async def check(id: JobId, caller: CurrentCaller, query: Annotated[CheckQuery, Query()]) -> Response:
    """Check a batch of new rows: test the `expect` rules, measure drift, and score the rows that have the target."""
    return await new_rows.answer(caller, JobSource(id), Check(query))


@router.post("/transform", responses=_NEW_ROWS_RESPONSES, openapi_extra=NEW_ROWS_BODY)
async def transform(id: JobId, caller: CurrentCaller, query: Annotated[TransformQuery, Query()]) -> Response:
    """Transform new rows with this job's training statistics. There is one output row for each input row, in order.

    Columns are matched by name and extra ones are ignored. Warnings report unseen levels, values far outside the
    training range and, for 50 rows or more, drift.
    """
    return await new_rows.answer(caller, JobSource(id), Transform(query))


@router.post("/inverse_transform", responses=_NEW_ROWS_RESPONSES, openapi_extra=TABLE_BODY)
async def inverse_transform(id: JobId, caller: CurrentCaller, query: Annotated[RowsQuery, Query()]) -> Response:
    """Turn model-ready rows back into original units and labels. A warning names the steps that cannot be undone."""
    return await new_rows.answer(caller, JobSource(id), InverseTransform(query))


@router.get("/data", responses=_STORED_TABLE_RESPONSES)
async def get_job_data(id: JobId, caller: CurrentCaller, query: Annotated[JobDataQuery, Query()]) -> Response:
    """Get the job's own rows after preprocessing. Ids and the target are included, unscaled."""
    return await outputs.data(caller, id, query)


@router.get("/changes", responses=_STORED_TABLE_RESPONSES)
async def get_changes(id: JobId, caller: CurrentCaller, query: Annotated[PageQuery, Query()]) -> Response:
    """List each repaired, imputed or clipped cell, as `row`, `column`, `step`, `before` and `after`.

    `column` is null for a removed row. With a test dataset, `source` says which of the two files `row` is in.
    Steps that change whole columns, such as scaling, are in the pipeline's parameters instead.
    """
    return await outputs.changes(caller, id, query)


@router.get("/review", response_model=Review, responses=problem_docs(404, 409))
async def review_job_data(id: JobId, caller: CurrentCaller, query: Annotated[ReviewQuery, Query()]) -> Response:
    """Page through the cleaned table with each row's changes, or through only its changed or removed rows."""
    return await outputs.review(caller, id, query)


@router.get("/held_out_predictions", responses=_STORED_TABLE_RESPONSES)
async def get_held_out_predictions(id: JobId, caller: CurrentCaller, query: Annotated[PageQuery, Query()]) -> Response:
    """Get the out-of-fold and test predictions: `part`, `fold`, `actual`, `predicted`, `probability=<class>`."""
    return await outputs.held_out_predictions(caller, id, query)


@router.get("/comparison", response_model=JobComparison, responses=problem_docs(404, 409))
async def get_comparison(id: JobId, caller: CurrentCaller, query: Annotated[ComparisonQuery, Query()]) -> Response:
    """Compare this job's scores with another's, with intervals. They must share their folds or their test dataset."""
    return await outputs.comparison(caller, id, query.other)


@router.get("/pipeline", response_model=FittedPipeline, responses=problem_docs(404, 409))
async def get_job_pipeline(id: JobId, caller: CurrentCaller, query: Annotated[DownloadQuery, Query()]) -> Response:
    """Export the fitted steps and the model. Save this JSON to import it under a name, or to predict with no server."""
    return await pipelines.show(caller, JobSource(id), download=query.download)


@router.get("/report", response_class=HTMLResponse, responses=problem_docs(404, 409))
async def get_report(id: JobId, caller: CurrentCaller, query: Annotated[DownloadQuery, Query()]) -> Response:
    """Get the job's report as one self-contained HTML page."""
    return await outputs.report(caller, id, download=query.download)
