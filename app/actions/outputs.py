import json
from functools import partial
from typing import IO

from fastapi import Response

from service_core.documents.result import JobResult, Sketches
from service_core.evaluation.comparison import Scored, compare
from service_core.formats.sheets import WorkbookExtras
from service_core.jobs.child import Work
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.report.page import render_report
from service_core.storage import jobs
from service_core.storage.outputs import Outputs

from ..answers import JSON, StoredTable, table_response, writing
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


async def comparison(caller: Caller, job_id: str, other_id: str) -> Response:
    both = [await caller.query(jobs.find, each) for each in (job_id, other_id)]
    sides = [(Outputs.of(caller.service.files, job), job.resolved_spec) for job in both]
    n_cells = max(outputs.n_cells or 0 for outputs, _ in sides)
    return await caller.respond(writing(partial(_write_comparison, sides), n_cells), is_small=False)


def _write_comparison(sides: list[tuple[Outputs, str]], file: IO[bytes]) -> dict[str, str]:
    scored = []
    for outputs, spec in sides:
        result = JobResult.model_validate_json(outputs.document("result"))
        scored.append(Scored(json.loads(spec), result, outputs.predictions(0, None)[0] if result.cv else None))
    file.write(compare(*scored).model_dump_json().encode())
    return JSON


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
