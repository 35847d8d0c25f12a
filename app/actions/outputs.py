from functools import partial
from typing import IO

from fastapi import Response

from service_core.documents.result import JobResult, Sketches
from service_core.formats.sheets import WorkbookExtras
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.report.page import render_report
from service_core.storage import jobs
from service_core.storage.outputs import Outputs

from ..answers import JSON, stored_table
from ..queries import JobDataQuery, PageQuery
from ..service import Caller


async def _outputs(caller: Caller, job_id: str) -> Outputs:
    return Outputs.of(caller.service.files, await caller.query(jobs.find, job_id))


async def data(caller: Caller, job_id: str, query: JobDataQuery) -> Response:
    outputs = await _outputs(caller, job_id)
    extras = outputs.workbook_extras if query.stage == "cleaned" else WorkbookExtras
    return await stored_table(caller, partial(outputs.data, query.part, query.stage), query, extras)


async def changes(caller: Caller, job_id: str, query: PageQuery) -> Response:
    outputs = await _outputs(caller, job_id)
    return await stored_table(caller, outputs.changes, query)


async def held_out_predictions(caller: Caller, job_id: str, query: PageQuery) -> Response:
    outputs = await _outputs(caller, job_id)
    return await stored_table(caller, outputs.predictions, query)


async def pipeline(caller: Caller, job_id: str) -> Response:
    outputs = await _outputs(caller, job_id)
    return Response(await caller.service.run(partial(outputs.document, "pipeline")), headers=JSON)


async def report(caller: Caller, job_id: str) -> Response:
    job = await caller.query(jobs.find, job_id)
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
