"""The work behind the routes that return a finished job's data, change log, predictions, comparison and report.

Each function finds the caller's job, and reads what the job left in the file store (`Outputs`). Nothing is fitted
again. The `_write_` functions run in a child process: each writes a response's body and returns its headers.
`is_small=False` asks for that process, and `Work` gives it a memory estimate, which `writing_work` makes from a number
of cells, and the `name` and `fix` that word the error if it passes a limit.
"""

import datetime as dt
import json
from dataclasses import replace
from functools import partial
from typing import IO, NamedTuple

from fastapi import Response

from service_core.documents.result import JobResult, PlotData
from service_core.evaluation.comparison import ScoredJob, compare
from service_core.formats.row_numbers import RowNumbers
from service_core.formats.sheets import WorkbookExtras
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.pipeline.training_rows import TrainingRowHashes
from service_core.report.page import Origin, render_report
from service_core.storage import datasets, jobs
from service_core.storage import review as storage_review
from service_core.storage.datasets import StoredDataset
from service_core.storage.outputs import Outputs, read_row_hashes
from service_core.storage.records import Record

from ..http.queries import JobDataQuery, PageQuery, ReviewQuery
from ..http.responses import JSON, LoadExtras, StoredTable, as_download, table_response, writing_work
from ..runtime.service import Caller


class _ComparedJob(NamedTuple):
    outputs: Outputs
    spec_json: str  # with every default filled in
    test_dataset_id: str | None


async def _outputs(caller: Caller, job_id: str) -> Outputs:
    return Outputs.of(caller.service.files, await caller.query(jobs.find, job_id))


async def _row_numbers(caller: Caller, job: Record) -> RowNumbers | None:
    """Return the spreadsheet's numbers for a job's rows, or None if its dataset is deleted or it has two files."""
    if job.test_dataset_id is not None:
        return None
    record = await caller.query(datasets.find_if_exists, job.dataset_id)
    return RowNumbers.of(StoredDataset.of(record).summary.read) if record else None


async def data(caller: Caller, job_id: str, query: JobDataQuery) -> Response:
    """Answer with the job's preprocessed rows, for one side of the split (`part`) and one `stage` of the pipeline."""
    job = await caller.query(jobs.find, job_id)
    outputs = Outputs.of(caller.service.files, job)
    # A workbook shows units and the change log only for rows that are still in their original units.
    # `extras` is called to load them, so the bare class gives empty ones.
    extras: LoadExtras = WorkbookExtras
    if query.stage == "cleaned":
        extras = partial(outputs.workbook_extras, await _row_numbers(caller, job))
    load = partial(outputs.data, query.part, query.stage)
    file_suffix = query.stage.replace("_", "-") + ("" if query.part == "all" else f"-{query.part}")
    table = StoredTable(load, outputs.n_cells, source_name=outputs.name, file_suffix=file_suffix, extras=extras)
    return await table_response(caller, table, query)


async def changes(caller: Caller, job_id: str, query: PageQuery) -> Response:
    """Answer with the change log: one row for each cell that the job changed, and for each row that it removed."""
    outputs = await _outputs(caller, job_id)
    table = StoredTable(outputs.changes, outputs.n_cells, source_name=outputs.name, file_suffix="changes")
    return await table_response(caller, table, query)


async def review(caller: Caller, job_id: str, query: ReviewQuery) -> Response:
    """Answer with a page of the cleaned rows, each with its changes. This works even if the dataset was deleted."""
    job = await caller.query(jobs.find, job_id)
    outputs = Outputs.of(caller.service.files, job)
    dataset_record = await caller.query(datasets.find_if_exists, job.dataset_id)
    write = partial(_write_review, outputs, StoredDataset.of(dataset_record) if dataset_record else None, query)
    return await caller.respond(writing_work(write, outputs.n_cells), is_small=False)


def _write_review(
    outputs: Outputs, dataset: StoredDataset | None, query: ReviewQuery, file: IO[bytes]
) -> dict[str, str]:
    page = storage_review.review(outputs, dataset, query.rows, query.column, query.offset, query.limit)
    file.write(page.model_dump_json().encode())
    return JSON


async def held_out_predictions(caller: Caller, job_id: str, query: PageQuery) -> Response:
    """Answer with the out-of-fold and test predictions, beside the actual values."""
    outputs = await _outputs(caller, job_id)
    table = StoredTable(outputs.predictions, outputs.n_cells, source_name=outputs.name, file_suffix="held-out")
    return await table_response(caller, table, query)


async def comparison(caller: Caller, job_id: str, other_id: str) -> Response:
    """Answer with the differences between two jobs' scores, paired by fold or by test row."""
    records = [await caller.query(jobs.find, each_id) for each_id in (job_id, other_id)]
    sides = [
        _ComparedJob(Outputs.of(caller.service.files, job), job.resolved_spec, job.test_dataset_id) for job in records
    ]
    n_cells = max(side.outputs.n_cells or 0 for side in sides)
    return await caller.respond(writing_work(partial(_write_comparison, sides), n_cells), is_small=False)


def _write_comparison(sides: list[_ComparedJob], file: IO[bytes]) -> dict[str, str]:
    scored_jobs = []
    for outputs, spec_json, test_dataset_id in sides:
        result = JobResult.model_validate_json(outputs.document("result"))
        predictions = None
        if result.cv or result.test:
            predictions, _ = outputs.predictions(0, None)  # from row 0 to the end
        # A separate test dataset may repeat training rows. The job stored which, and the comparison leaves them out.
        hashes = read_row_hashes(outputs.files, outputs.folder) if test_dataset_id else None
        test_rows_in_training = TrainingRowHashes.from_bytes(hashes).test_rows_seen if hashes else []
        scored_jobs.append(
            ScoredJob(json.loads(spec_json), result, predictions, test_dataset_id, test_rows_in_training)
        )
    file.write(compare(*scored_jobs).model_dump_json().encode())
    return JSON


async def report(caller: Caller, job_id: str, *, download: bool) -> Response:
    job = await caller.query(jobs.find, job_id)
    caller.request.scope["job_name"] = job.name  # for the page that a browser gets if there is no report
    outputs = Outputs.of(caller.service.files, job)
    finished = dt.datetime.fromtimestamp(job.finished_at, dt.UTC)
    origin = Origin(job.name or "A table", finished, job.id, await _row_numbers(caller, job))
    write = partial(_write_report, outputs, job.resolved_spec, origin)
    # The report counts the cells in the change log, which grows with the table.
    work = replace(writing_work(write, outputs.n_cells), name="The report", fix="Use fewer columns")
    response = await caller.respond(work, is_small=False)
    return as_download(response, job.name, "report", "html" if download else None)


def _write_report(outputs: Outputs, spec: str, origin: Origin, file: IO[bytes]) -> dict[str, str]:
    page = render_report(
        Spec.model_validate_json(spec),
        JobResult.model_validate_json(outputs.document("result")),
        FittedPipeline.model_validate_json(outputs.document("pipeline")),
        PlotData.model_validate_json(outputs.document("sketches")),  # the data for the report's plots
        origin,
        outputs.changed_cells(),
    )
    file.write(page.encode())
    return {"content-type": "text/html; charset=utf-8"}
