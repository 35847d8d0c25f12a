from functools import partial
from typing import IO, Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from app.answers import JSON, stored_table, transformed
from app.openapi import TABLE_BODY, table_responses
from app.problems import problem_docs
from app.queries import InverseQuery, JobDataQuery, PageQuery, TransformQuery
from app.routes.jobs import JobId, find_job
from app.service import Caller, CurrentCaller
from service_core.documents.result import JobResult, Sketches
from service_core.jobs.outputs import Outputs
from service_core.pipeline.fitted import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.report.page import render_report

router = APIRouter(prefix="/v1/jobs/{id}", tags=["job outputs"])
_STORED, _COMPUTED = table_responses(404, 409), table_responses(404, 409, 413, 415)


async def _outputs(caller: Caller, job_id: str) -> Outputs:
    return Outputs.of(caller.service.files, await find_job(caller, job_id))


@router.post("/transform", responses=_COMPUTED, openapi_extra=TABLE_BODY)
async def transform(
    id: JobId, request: Request, caller: CurrentCaller, query: Annotated[TransformQuery, Query()]
) -> Response:
    """Transform new rows with this job's training statistics: N rows for N, in order, with the same columns each time.

    Columns are matched by name and extra ones are ignored. Warnings tell of unseen levels, values far outside the
    training range and, for 50 rows or more, drift.
    """
    return await transformed(request, caller, partial(caller.service.pipelines.of_job, caller.owner, id), query)


@router.post("/inverse_transform", responses=_COMPUTED, openapi_extra=TABLE_BODY)
async def inverse_transform(
    id: JobId, request: Request, caller: CurrentCaller, query: Annotated[InverseQuery, Query()]
) -> Response:
    """Turn model-ready rows back into original units and labels. A warning names the steps that cannot be undone."""
    return await transformed(request, caller, partial(caller.service.pipelines.of_job, caller.owner, id), query)


@router.get("/data", responses=_STORED)
async def get_job_data(
    id: JobId, request: Request, caller: CurrentCaller, query: Annotated[JobDataQuery, Query()]
) -> Response:
    """The cleaned rows. Ids and the target come along unscaled."""
    return await stored_table(
        request, caller, partial((await _outputs(caller, id)).data, query.part, query.stage), query
    )


@router.get("/changes", responses=_STORED)
async def get_changes(
    id: JobId, request: Request, caller: CurrentCaller, query: Annotated[PageQuery, Query()]
) -> Response:
    """Each repaired, filled or clipped cell, as `row`, `column`, `step`, `before` and `after`.

    `column` is null for a removed row. With a test dataset, `source` says which file `row` counts in.
    Steps that change whole columns, such as scaling, are in the pipeline's parameters instead.
    """
    return await stored_table(request, caller, (await _outputs(caller, id)).changes, query)


@router.get("/held_out_predictions", responses=_STORED)
async def get_held_out_predictions(
    id: JobId, request: Request, caller: CurrentCaller, query: Annotated[PageQuery, Query()]
) -> Response:
    """Out-of-fold rows and then test rows: `part`, `fold`, `actual`, `predicted`, and `probability=<class>`."""
    return await stored_table(request, caller, (await _outputs(caller, id)).predictions, query)


@router.get("/pipeline", response_model=FittedPipeline, responses=problem_docs(404, 409))
async def get_job_pipeline(id: JobId, caller: CurrentCaller) -> Response:
    """The fitted parameters. Save this JSON to import it under a name, or to transform in a notebook."""
    outputs = await _outputs(caller, id)
    return Response(await caller.service.run(partial(outputs.document, "pipeline")), headers=JSON)


@router.get("/report", response_class=HTMLResponse, responses=problem_docs(404, 409))
async def get_report(id: JobId, caller: CurrentCaller) -> Response:
    """One self-contained HTML page, to read or to send to a colleague."""
    job = await find_job(caller, id)
    write = partial(_write_report, Outputs.of(caller.service.files, job), job.resolved_spec, job.id)
    return await caller.service.respond(write, heavy=True)


def _write_report(outputs: Outputs, spec: str, job_id: str, file: IO[bytes]) -> dict[str, str]:
    page = render_report(
        Spec.model_validate_json(spec),
        JobResult.model_validate_json(outputs.document("result")),
        FittedPipeline.model_validate_json(outputs.document("pipeline")),
        Sketches.model_validate_json(outputs.document("sketches")),
        source=f"Job {job_id}",
    )
    file.write(page.encode())
    return {"content-type": "text/html; charset=utf-8"}
