"""The work behind the predict, check, transform and inverse_transform routes. `answer` is the entry point.

It finds a fitted pipeline, and runs the operation on the rows in the request's body or on a stored dataset. Work that
is sure to be quick ("small") runs in a thread. Other work runs in a child process, which reads a large file in blocks
(batches of rows) where the operation (`reads_blocks`) and the format (`has_blocks`) allow it.

A `StoredPipeline` has been found but not read. A `LoadedPipeline` is parsed, and has estimates of its memory and of the
operations that it takes for each row and for each uploaded character (`character_ops`).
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

# The most work that runs in a thread, in arithmetic operations (ops). This many take some twenty milliseconds.
_MAX_SMALL_OPS = 2_000_000
_OPS_PER_OUTPUT_CELL = 10
_UPLOAD_BYTES_PER_CELL = 4  # to guess a file's number of rows before it is read
_MEMORY_BYTES_PER_CELL = 24  # estimated, for each cell of the transformed rows
# The cap on the memory estimate for a file that is read in blocks, since only part of it is in memory at a time.
_MEGABYTES_FOR_BLOCKS = 200


@dataclass(frozen=True)
class _UploadRequest:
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
        """Write the response's body, and return its headers. `rows` is None if the upload is not parsed yet."""
        if rows is None and self.operation.reads_blocks:
            blocks = self.upload.blocks(self.operation.query, self.operation.expected_columns(loaded.pipeline))
        else:
            blocks = _as_single_block(rows or self._whole_table(loaded))
        return self.operation.write(
            loaded.pipeline, partial(self._size_checked_blocks, loaded, blocks), self.output_format, file
        )

    def _size_checked_blocks(self, loaded: LoadedPipeline, blocks: Blocks) -> Iterator[RawTable]:
        """Yield the blocks, and refuse the request as soon as the rows so far exceed a limit."""
        for rows in blocks():
            _check_size(self.operation, loaded, rows.first_row + rows.n_rows, self.output_format)
            yield rows

    def answer_if_small(self, loaded: LoadedPipeline) -> Response | None:
        """Answer in this thread if the upload's characters and rows bound the work as small. Otherwise return None."""
        # The characters are bounded first, since parsing the upload may itself be too much work for a thread.
        text_ops = max_characters(self.upload.read()) * loaded.character_ops
        if text_ops > _MAX_SMALL_OPS:
            return None
        rows = self._whole_table(loaded)
        writing_ops = _OPS_PER_OUTPUT_CELL * self.operation.output_width(loaded.pipeline)
        row_ops = rows.n_rows * (self.operation.ops_per_row(loaded) + writing_ops)
        is_small = text_ops + row_ops <= _MAX_SMALL_OPS
        return respond_from_memory(partial(self.write, loaded, rows)) if is_small else None

    def as_work(self, loaded: LoadedPipeline) -> Work[Headers]:
        """Package the request for a child process, with an estimate of the memory that it needs."""
        n_rows = self.upload.n_bytes / _UPLOAD_BYTES_PER_CELL / max(len(loaded.pipeline.required), 1)
        megabytes = self.upload.megabytes + n_rows * len(loaded.pipeline.outputs) * _MEMORY_BYTES_PER_CELL / 2**20
        if self.operation.reads_blocks and self.output_format != "xlsx" and self.upload.has_blocks:
            megabytes = min(megabytes, _MEGABYTES_FOR_BLOCKS)
        write = partial(self.write, loaded, None)
        return Work(write, megabytes + loaded.megabytes, name="The work on these rows", fix="Send fewer rows at a time")


def _as_single_block(rows: RawTable) -> Blocks:
    return partial(iter, [rows])


def _check_size(operation: Operation, loaded: LoadedPipeline, n_rows: int, output_format: FileFormat | None) -> None:
    operation.check_size(loaded.pipeline, n_rows)
    if output_format is None:
        check_json_size(n_rows * operation.output_width(loaded.pipeline))


async def answer(caller: Caller, source: JobSource | NamedSource, operation: Operation) -> Response:
    """Run `operation` with the pipeline that `source` names, on the request's body or on its `dataset_id`."""
    if isinstance(operation.query, StoredRowsQuery) and operation.query.dataset_id is not None:
        return await _answer_for_dataset(caller, source, operation, operation.query.dataset_id)
    output_format = operation.file_format(caller.request)
    async with table_body(caller.request, caller.service) as upload:
        request = _UploadRequest(operation, upload, output_format)
        if isinstance(operation, Check):
            # A check measures drift and scores the rows. It first needs the hashes of the training rows, to recognise
            # those that the model was fitted on, so it cannot take the shortcut below.
            stored_pipeline = await caller.in_thread(partial(source.find, caller))
            request = replace(request, operation=await operation.with_training_rows(caller, stored_pipeline))
            response = None
        else:
            stored_pipeline, response = await caller.in_thread(
                partial(_find_and_answer_if_cached, caller, source, request)
            )
        if response is None:
            loaded = await load(caller, stored_pipeline)
            if request.may_be_small:
                response = await caller.in_thread(partial(request.answer_if_small, loaded))
            response = response or await caller.respond(request.as_work(loaded), is_small=False)
    response.headers.update(stored_pipeline.headers)
    return as_download(response, upload.name or stored_pipeline.name, operation.file_suffix, output_format)


def _find_and_answer_if_cached(
    caller: Caller, source: JobSource | NamedSource, request: _UploadRequest
) -> tuple[StoredPipeline, Response | None]:
    """Return the stored pipeline, and also the response if the pipeline is cached and the work is small.

    Doing both in one call saves a switch to a thread, which costs 10% of a one-row request.
    """
    stored = source.find(caller)
    loaded = caller.service.pipelines.get(stored.key)
    response = request.answer_if_small(loaded) if loaded and request.may_be_small else None
    return stored, response


async def _answer_for_dataset(
    caller: Caller, source: JobSource | NamedSource, operation: Operation, dataset_id: str
) -> Response:
    """Run the operation on a stored dataset, always in a child process. Refuse a request that also has a body."""
    async for chunk in caller.request.stream():
        if chunk:
            detail = "The rows were sent twice. Send either a body or `dataset_id`."
            raise Problem("invalid_request", detail, pointer="/query/dataset_id")
    output_format = operation.file_format(caller.request)
    stored_pipeline = await caller.in_thread(partial(source.find, caller))
    rows = await find_rows(caller, dataset_id)
    loaded = await load(caller, stored_pipeline)
    _check_size(operation, loaded, rows.n_rows, output_format)
    if isinstance(operation, Check):
        operation = await operation.with_training_rows(caller, stored_pipeline)
    megabytes = (
        rows.megabytes + loaded.megabytes + rows.n_rows * len(loaded.pipeline.outputs) * _MEMORY_BYTES_PER_CELL / 2**20
    )
    write = partial(_write_for_dataset, operation, loaded, rows, output_format)
    work = Work(write, megabytes, name="The work on this dataset", fix="Split it into smaller ones")
    response = await caller.respond(work, is_small=False)
    response.headers.update(stored_pipeline.headers)
    return as_download(response, rows.name or stored_pipeline.name, operation.file_suffix, output_format)


def _write_for_dataset(
    operation: Operation, loaded: LoadedPipeline, rows: StoredRows, output_format: FileFormat | None, file: IO[bytes]
) -> Headers:
    # Reading options that the request leaves unset, such as the decimal mark, are taken from the dataset's upload.
    raw, query = rows.read(operation.query)
    return replace(operation, query=query).write(loaded.pipeline, _as_single_block(raw), output_format, file)
