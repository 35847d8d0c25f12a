"""Running a fitted pipeline on the rows of a request."""

from dataclasses import dataclass
from functools import partial
from typing import IO

from fastapi import Response

from service_core.formats.raw_table import RawTable
from service_core.formats.writing import FileFormat, check_json_size
from service_core.jobs.child import Work
from service_core.pipeline.loop import check_cells

from ..http.answers import as_download
from ..http.bodies import table_body
from ..runtime.service import Caller, Headers, respond_from_memory
from ..serving.operations import Verb
from ..serving.pipeline_cache import Loaded
from ..serving.sources import Named, OfJob, Stored, load
from .intake import Upload

# Work is counted in steps of arithmetic. This many take some twenty milliseconds.
_SMALL_STEPS = 2_000_000
_STEPS_PER_ANSWERED_CELL = 10
_BYTES_PER_SENT_CELL = 4
_MEMORY_PER_CELL = 24


@dataclass(frozen=True)
class _Request:
    verb: Verb
    upload: Upload
    kind: FileFormat | None

    @property
    def may_be_small(self) -> bool:
        return self.upload.is_small and self.kind != "xlsx"

    def rows(self, loaded: Loaded) -> RawTable:
        rows = self.upload.table(self.verb.query, self.verb.expected(loaded.pipeline))
        check_cells(rows.n_rows * len(loaded.pipeline.outputs), "")
        if self.kind is None:
            check_json_size(rows.n_rows * self.verb.width(loaded.pipeline))
        return rows

    def write(self, loaded: Loaded, rows: RawTable | None, file: IO[bytes]) -> Headers:
        return self.verb.write(loaded.pipeline, rows or self.rows(loaded), self.kind, file)

    def answer_if_small(self, loaded: Loaded) -> Response | None:
        rows = self.rows(loaded)
        steps = self.verb.steps_per_row(loaded) + _STEPS_PER_ANSWERED_CELL * self.verb.width(loaded.pipeline)
        is_small = rows.n_rows * steps <= _SMALL_STEPS
        return respond_from_memory(partial(self.write, loaded, rows)) if is_small else None

    def as_work(self, loaded: Loaded) -> Work[Headers]:
        n_rows = self.upload.n_bytes / _BYTES_PER_SENT_CELL / max(len(loaded.pipeline.required), 1)
        megabytes = self.upload.megabytes + n_rows * len(loaded.pipeline.outputs) * _MEMORY_PER_CELL / 2**20
        write = partial(self.write, loaded, None)
        return Work(write, megabytes + loaded.megabytes, "The work on these rows", "Send fewer rows at a time")


async def answer(caller: Caller, source: OfJob | Named, verb: Verb) -> Response:
    kind = verb.file_format(caller.request)
    async with table_body(caller.request, caller.service) as upload:
        request = _Request(verb, upload, kind)
        stored, response = await caller.in_thread(partial(_at_once, caller, source, request))
        if response is None:
            loaded = await load(caller, stored)
            if request.may_be_small:
                response = await caller.in_thread(partial(request.answer_if_small, loaded))
            response = response or await caller.respond(request.as_work(loaded), is_small=False)
    response.headers.update(stored.headers)
    return as_download(response, upload.name or stored.name, verb.product, kind)


def _at_once(caller: Caller, source: OfJob | Named, request: _Request) -> tuple[Stored, Response | None]:
    """The lookup and the work share one visit to a thread, which is a fair part of a one-row request."""
    stored = source.find(caller)
    loaded = caller.service.pipelines.get(stored.key)
    return stored, request.answer_if_small(loaded) if loaded and request.may_be_small else None
