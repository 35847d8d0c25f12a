"""Running a fitted pipeline on the rows of a request, or on a stored dataset.

Work that is sure to be small runs in a thread. Other work runs in a child process, which reads a large file in blocks
(batches of rows) where the operation and the format allow it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

from fastapi import Response

from service_core.formats.raw_table import Blocks, RawTable
from service_core.formats.writing import FileFormat, check_json_size
from service_core.jobs.child import Work
from service_core.problems import Problem

from ..http.bodies import table_body
from ..http.queries import StoredRowsQuery
from ..http.responses import as_download
from ..runtime.service import Caller, Headers, respond_from_memory
from ..serving.operations import Check, Operation
from ..serving.pipeline_cache import LoadedPipeline
from ..serving.sources import JobSource, NamedSource, StoredPipeline, load
from ..serving.text_cost import max_characters
from .ingestion import Upload
from .stored_rows import StoredRows, find_rows

# Work is counted in arithmetic operations. This many take some twenty milliseconds.
_SMALL_OPS = 2_000_000
_OPS_PER_ANSWERED_CELL = 10
_BYTES_PER_SENT_CELL = 4
_MEMORY_PER_CELL = 24
# What a file takes that is read in blocks, whatever its size.
_MEGABYTES_FOR_BLOCKS = 200


@dataclass(frozen=True)
class _Request:
    """An operation such as predict, the uploaded rows to run it on, and the format to answer in (None for JSON)."""

    operation: Operation
    upload: Upload
    output_format: FileFormat | None

    @property
    def may_be_small(self) -> bool:
        return self.upload.is_small and self.output_format != "xlsx"

    def _whole_table(self, loaded: LoadedPipeline) -> RawTable:
        return self.upload.table(self.operation.query, self.operation.expected_columns(loaded.pipeline))

    def write(self, loaded: LoadedPipeline, rows: RawTable | None, file: IO[bytes]) -> Headers:
        """Answer for `rows`, if the body has been read already, and otherwise read it."""
        if rows is None and self.operation.reads_blocks:
            blocks = self.upload.blocks(self.operation.query, self.operation.expected_columns(loaded.pipeline))
        else:
            blocks = partial(iter, [rows or self._whole_table(loaded)])
        return self.operation.write(
            loaded.pipeline, partial(self._within_limits, loaded, blocks), self.output_format, file
        )

    def _within_limits(self, loaded: LoadedPipeline, blocks: Blocks) -> Iterator[RawTable]:
        for rows in blocks():
            _check_size(self.operation, loaded, rows.first_row + rows.n_rows, self.output_format)
            yield rows

    def answer_if_small(self, loaded: LoadedPipeline) -> Response | None:
        """Answer in this thread if the work is sure to be small, by its characters and by its rows."""
        text_ops = max_characters(self.upload.read()) * loaded.character_ops
        if text_ops > _SMALL_OPS:
            return None
        rows = self._whole_table(loaded)
        writing_ops = _OPS_PER_ANSWERED_CELL * self.operation.output_width(loaded.pipeline)
        row_ops = rows.n_rows * (self.operation.ops_per_row(loaded) + writing_ops)
        is_small = text_ops + row_ops <= _SMALL_OPS
        return respond_from_memory(partial(self.write, loaded, rows)) if is_small else None

    def as_work(self, loaded: LoadedPipeline) -> Work[Headers]:
        """Package the request for a child process, with an estimate of the memory that it needs."""
        n_rows = self.upload.n_bytes / _BYTES_PER_SENT_CELL / max(len(loaded.pipeline.required), 1)
        megabytes = self.upload.megabytes + n_rows * len(loaded.pipeline.outputs) * _MEMORY_PER_CELL / 2**20
        if self.operation.reads_blocks and self.output_format != "xlsx" and self.upload.has_blocks:
            megabytes = min(megabytes, _MEGABYTES_FOR_BLOCKS)
        write = partial(self.write, loaded, None)
        return Work(write, megabytes + loaded.megabytes, "The work on these rows", "Send fewer rows at a time")


def _check_size(operation: Operation, loaded: LoadedPipeline, n_rows: int, output_format: FileFormat | None) -> None:
    operation.check_size(loaded.pipeline, n_rows)
    if output_format is None:
        check_json_size(n_rows * operation.output_width(loaded.pipeline))


async def answer(caller: Caller, source: JobSource | NamedSource, operation: Operation) -> Response:
    if isinstance(operation.query, StoredRowsQuery) and operation.query.dataset_id is not None:
        return await _answer_for_dataset(caller, source, operation, operation.query.dataset_id)
    output_format = operation.file_format(caller.request)
    async with table_body(caller.request, caller.service) as upload:
        request = _Request(operation, upload, output_format)
        if isinstance(operation, Check):
            stored = await caller.in_thread(partial(source.find, caller))
            request = replace(request, operation=await operation.with_training_rows(caller, stored))
            response = None
        else:
            stored, response = await caller.in_thread(partial(_find_and_answer_if_cached, caller, source, request))
        if response is None:
            loaded = await load(caller, stored)
            if request.may_be_small:
                response = await caller.in_thread(partial(request.answer_if_small, loaded))
            response = response or await caller.respond(request.as_work(loaded), is_small=False)
    response.headers.update(stored.headers)
    return as_download(response, upload.name or stored.name, operation.file_suffix, output_format)


def _find_and_answer_if_cached(
    caller: Caller, source: JobSource | NamedSource, request: _Request
) -> tuple[StoredPipeline, Response | None]:
    """Find the pipeline and, if it is cached, answer too. Each switch to a thread costs 10% of a one-row request."""
    stored = source.find(caller)
    loaded = caller.service.pipelines.get(stored.key)
    return stored, request.answer_if_small(loaded) if loaded and request.may_be_small else None


async def _answer_for_dataset(
    caller: Caller, source: JobSource | NamedSource, operation: Operation, dataset_id: str
) -> Response:
    async for chunk in caller.request.stream():
        if chunk:
            detail = "The rows were sent twice. Send either a body or `dataset_id`."
            raise Problem("invalid_request", detail, pointer="/query/dataset_id")
    output_format = operation.file_format(caller.request)
    stored = await caller.in_thread(partial(source.find, caller))
    rows = await find_rows(caller, dataset_id)
    loaded = await load(caller, stored)
    _check_size(operation, loaded, rows.n_rows, output_format)
    if isinstance(operation, Check):
        operation = await operation.with_training_rows(caller, stored)
    megabytes = (
        rows.megabytes + loaded.megabytes + rows.n_rows * len(loaded.pipeline.outputs) * _MEMORY_PER_CELL / 2**20
    )
    write = partial(_write_for_dataset, operation, loaded, rows, output_format)
    work = Work(write, megabytes, "The work on this dataset", "Split it into smaller ones")
    response = await caller.respond(work, is_small=False)
    response.headers.update(stored.headers)
    return as_download(response, rows.name or stored.name, operation.file_suffix, output_format)


def _write_for_dataset(
    operation: Operation, loaded: LoadedPipeline, rows: StoredRows, output_format: FileFormat | None, file: IO[bytes]
) -> Headers:
    raw, query = rows.read(operation.query)
    return replace(operation, query=query).write(loaded.pipeline, partial(iter, [raw]), output_format, file)
