"""Running a fitted pipeline on the rows of a request."""

from dataclasses import dataclass
from functools import partial
from typing import IO

from fastapi import Response

from service_core.formats.writing import FileFormat, table_page, to_json
from service_core.pipeline.saved import FittedPipeline

from ..answers import JSON, file_format, write_download
from ..bodies import table_body
from ..intake import Upload
from ..queries import InverseQuery, TransformQuery
from ..service import Caller, respond_from_memory


@dataclass(frozen=True)
class OfJob:
    job_id: str

    def find(self, caller: Caller) -> FittedPipeline:
        return caller.service.pipelines.of_job(caller.owner, self.job_id)


@dataclass(frozen=True)
class Named:
    name: str

    def find(self, caller: Caller) -> FittedPipeline:
        return caller.service.pipelines.named(caller.owner, self.name)


async def transform(caller: Caller, source: OfJob | Named, query: InverseQuery) -> Response:
    """Transform the body's rows, or undo that if `query` is not a transform's."""
    service = caller.service
    kind = file_format(caller.request, query)
    async with table_body(caller.request, service) as upload:
        if upload.is_heavy or kind == "xlsx":
            pipeline = await service.run(partial(source.find, caller))
            return await service.respond(partial(_write, pipeline, upload, kind, query), heavy=True)
        # The lookup and the work share one visit to the thread pool, which is a fair part of a one-row request.
        return await service.run(lambda: respond_from_memory(partial(_write, source.find(caller), upload, kind, query)))


def _write(
    pipeline: FittedPipeline, upload: Upload, kind: FileFormat | None, query: InverseQuery, file: IO[bytes]
) -> dict[str, str]:
    if isinstance(query, TransformQuery):
        done = pipeline.transform(upload.table(query, pipeline.required), query, query.stage, query.on_invalid)
    else:
        done = pipeline.inverse_transform(upload.table(query, pipeline.outputs), query)
    if kind:
        return write_download(done.table, kind, query, done.notices, file)
    page = table_page(done.table, notices=done.notices)
    file.write(to_json(page if done.changed is None else page | {"changed": done.changed}))
    return JSON
