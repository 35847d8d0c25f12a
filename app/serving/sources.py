"""Finding a route's pipeline. Every request asks the database, so that all replicas see a change at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from service_core.jobs.child import Work
from service_core.storage import jobs, pipelines
from service_core.storage.outputs import outputs_folder, read_row_hashes
from service_core.storage.records import Record

from ..runtime.service import Caller, Headers
from .pipeline_cache import LoadedPipeline, parsing_megabytes

_SMALL_DOCUMENT_BYTES = 1 << 20


class StoredPipeline(NamedTuple):
    """A pipeline that has been found, but not read. `key` is its cache key, and `headers` go on the response."""

    key: str
    read: Callable[[], bytes]
    read_row_hashes: Callable[[], bytes | None]
    headers: Headers
    name: str | None


@dataclass(frozen=True)
class JobSource:
    """The pipeline that a job fitted."""

    job_id: str

    def find(self, caller: Caller) -> StoredPipeline:
        job = jobs.find_outputs(caller.backend.engine, caller.owner, self.job_id)
        folder = outputs_folder(job)
        read = partial(caller.service.files.get, f"{folder}/pipeline.json")
        return StoredPipeline(folder, read, partial(read_row_hashes, caller.service.files, folder), {}, job.name)


@dataclass(frozen=True)
class NamedSource:
    """A version of a named pipeline, by default the current one."""

    name: str
    version: int | None = None

    def find(self, caller: Caller) -> StoredPipeline:
        return of_version(caller, pipelines.find(caller.backend.engine, caller.owner, self.name, self.version))


def of_version(caller: Caller, record: Record) -> StoredPipeline:
    read = partial(pipelines.document, caller.backend.engine, record)
    read_hashes = partial(pipelines.row_hashes, caller.backend.engine, record)
    return StoredPipeline(record.id, read, read_hashes, {"x-foldwise-version": str(record.version)}, record.name)


async def load(caller: Caller, stored: StoredPipeline) -> LoadedPipeline:
    """Return the parsed pipeline, from the cache if it is there."""
    return await caller.service.pipelines.get_or_load(stored.key, partial(_read_and_parse, caller, stored))


async def _read_and_parse(caller: Caller, stored: StoredPipeline) -> LoadedPipeline:
    document = await caller.in_thread(stored.read)
    work = Work(
        partial(LoadedPipeline.of, document), parsing_megabytes(document), "Loading the pipeline", "Fit a smaller model"
    )
    return await caller.run(work, is_small=len(document) < _SMALL_DOCUMENT_BYTES)
