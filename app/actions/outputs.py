from functools import partial
from typing import IO

from fastapi import Response

from service_core.documents.result import JobResult, Sketches
from service_core.formats.sheets import WorkbookExtras
from service_core.jobs.child import Work
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.report.page import render_report
from service_core.storage import jobs
from service_core.storage.outputs import Outputs

from ..answers import StoredTable, table_response
from ..queries import JobDataQuery, PageQuery
from ..service import Caller


async def _outputs(caller: Caller, job_id: str) -> Outputs:
    return Outputs.of(caller.service.files, await caller.query(jobs.find, job_id))


async def data(caller: Caller, job_id: str, query: JobDataQuery) -> Response:
    outputs = await _outputs(caller, job_id)
    extras = outputs.workbook_extras if query.stage == "cleaned" else WorkbookExtras
    load = partial(outputs.data, query.part, query.stage)
    return await table_response(caller, StoredTable(load, outputs.n_cells, extras), query)


async def changes(caller: Caller, job_id: str, query: PageQuery) -> Response:
    outputs = await _outputs(caller, job_id)
    return await table_response(caller, StoredTable(outputs.changes, outputs.n_cells), query)


async def held_out_predictions(caller: Caller, job_id: str, query: PageQuery) -> Response:
    outputs = await _outputs(caller, job_id)
    return await table_response(caller, StoredTable(outputs.predictions, outputs.n_cells), query)


async def report(caller: Caller, job_id: str) -> Response:
    job = await caller.query(jobs.find, job_id)
    write = partial(_write_report, Outputs.of(caller.service.files, job), job.resolved_spec, job.id)
    return await caller.respond(Work(write, 0, "The report", "Use fewer columns"), is_small=False)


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
