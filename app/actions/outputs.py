"""The work behind the routes that return a finished job's data, change log, predictions, comparison and report."""

import datetime as dt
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
from service_core.pipeline.training_rows import TrainingRows
from service_core.report.page import Origin, render_report
from service_core.storage import datasets, jobs
from service_core.storage import review as storage_review
from service_core.storage.datasets import StoredDataset
from service_core.storage.outputs import Outputs, read_row_hashes

from ..http.queries import JobDataQuery, PageQuery, ReviewQuery
from ..http.responses import JSON, StoredTable, as_download, table_response, writing_work
from ..runtime.service import Caller


async def _outputs(caller: Caller, job_id: str) -> Outputs:
    return Outputs.of(caller.service.files, await caller.query(jobs.find, job_id))


async def data(caller: Caller, job_id: str, query: JobDataQuery) -> Response:
    outputs = await _outputs(caller, job_id)
    extras = outputs.workbook_extras if query.stage == "cleaned" else WorkbookExtras
    load = partial(outputs.data, query.part, query.stage)
    what = query.stage.replace("_", "-") + ("" if query.part == "all" else f"-{query.part}")
    return await table_response(caller, StoredTable(load, outputs.n_cells, outputs.name, what, extras), query)


async def changes(caller: Caller, job_id: str, query: PageQuery) -> Response:
    outputs = await _outputs(caller, job_id)
    return await table_response(caller, StoredTable(outputs.changes, outputs.n_cells, outputs.name, "changes"), query)


async def review(caller: Caller, job_id: str, query: ReviewQuery) -> Response:
    job = await caller.query(jobs.find, job_id)
    outputs = Outputs.of(caller.service.files, job)
    record = await caller.query(datasets.find_if_exists, job.dataset_id)
    write = partial(_write_review, outputs, StoredDataset.of(record) if record else None, query)
    return await caller.respond(writing_work(write, outputs.n_cells), is_small=False)


def _write_review(
    outputs: Outputs, dataset: StoredDataset | None, query: ReviewQuery, file: IO[bytes]
) -> dict[str, str]:
    page = storage_review.review(outputs, dataset, query.rows, query.column, query.offset, query.limit)
    file.write(page.model_dump_json().encode())
    return JSON


async def held_out_predictions(caller: Caller, job_id: str, query: PageQuery) -> Response:
    outputs = await _outputs(caller, job_id)
    return await table_response(
        caller, StoredTable(outputs.predictions, outputs.n_cells, outputs.name, "held-out"), query
    )


async def comparison(caller: Caller, job_id: str, other_id: str) -> Response:
    both = [await caller.query(jobs.find, each) for each in (job_id, other_id)]
    sides = [(Outputs.of(caller.service.files, job), job.resolved_spec, job.test_dataset_id) for job in both]
    n_cells = max(outputs.n_cells or 0 for outputs, *_ in sides)
    return await caller.respond(writing_work(partial(_write_comparison, sides), n_cells), is_small=False)


def _write_comparison(sides: list[tuple[Outputs, str, str | None]], file: IO[bytes]) -> dict[str, str]:
    scored = []
    for outputs, spec, test_dataset_id in sides:
        result = JobResult.model_validate_json(outputs.document("result"))
        predictions = outputs.predictions(0, None)[0] if result.cv or result.test else None
        hashes = read_row_hashes(outputs.files, outputs.folder) if test_dataset_id else None
        seen = TrainingRows.from_bytes(hashes).test_rows_seen if hashes else []
        scored.append(Scored(json.loads(spec), result, predictions, test_dataset_id, seen))
    file.write(compare(*scored).model_dump_json().encode())
    return JSON


async def report(caller: Caller, job_id: str, *, download: bool) -> Response:
    job = await caller.query(jobs.find, job_id)
    caller.request.scope["job_name"] = job.name  # for the page that a browser gets if there is no report
    outputs = Outputs.of(caller.service.files, job)
    origin = Origin(job.name or "A table", dt.datetime.fromtimestamp(job.finished_at, dt.UTC), job.id)
    write = partial(_write_report, outputs, job.resolved_spec, origin)
    response = await caller.respond(Work(write, 0, "The report", "Use fewer columns"), is_small=False)
    return as_download(response, job.name, "report", "html" if download else None)


def _write_report(outputs: Outputs, spec: str, origin: Origin, file: IO[bytes]) -> dict[str, str]:
    page = render_report(
        Spec.model_validate_json(spec),
        JobResult.model_validate_json(outputs.document("result")),
        FittedPipeline.model_validate_json(outputs.document("pipeline")),
        Sketches.model_validate_json(outputs.document("sketches")),
        origin,
    )
    file.write(page.encode())
    return {"content-type": "text/html; charset=utf-8"}
