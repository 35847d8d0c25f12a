"""Finding and loading the fitted pipeline that a request names.

A source says where the pipeline comes from: a job (`JobSource`) or a version of a name (`NamedSource`). Its `find` asks
the database on every request, so that all replicas see a promotion or a deletion at once. `load` then reads and parses
the pipeline, unless it is cached.
"""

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

# A pipeline's JSON below this size is parsed in a thread, and a larger one in a child process.
_SMALL_DOCUMENT_BYTES = 1 << 20


class StoredPipeline(NamedTuple):
    """A handle to a pipeline that has been found in the database, but not yet read."""

    key: str  # in the pipeline cache
    read: Callable[[], bytes]  # returns its JSON
    read_row_hashes: Callable[[], bytes | None]  # returns the hashes of its training rows, if they were stored
    headers: Headers  # to add to the response
    name: str | None  # of the job or the named pipeline, for naming a download


@dataclass(frozen=True)
class JobSource:
    """The pipeline that a job fitted."""

    job_id: str

    def find(self, caller: Caller) -> StoredPipeline:
        job = jobs.find_outputs(caller.backend.engine, caller.owner, self.job_id)
        folder = outputs_folder(job)
        return StoredPipeline(
            key=folder,
            read=partial(caller.service.files.get, f"{folder}/pipeline.json"),
            read_row_hashes=partial(read_row_hashes, caller.service.files, folder),
            headers={},
            name=job.name,
        )


@dataclass(frozen=True)
class NamedSource:
    """A version of a named pipeline, by default the current one."""

    name: str
    version: int | None = None

    def find(self, caller: Caller) -> StoredPipeline:
        return stored_version(caller, pipelines.find(caller.backend.engine, caller.owner, self.name, self.version))


def stored_version(caller: Caller, record: Record) -> StoredPipeline:
    """Return the handle for the database record of one version of a named pipeline."""
    return StoredPipeline(
        key=record.id,
        read=partial(pipelines.document, caller.backend.engine, record),
        read_row_hashes=partial(pipelines.row_hashes, caller.backend.engine, record),
        headers={"x-foldwise-version": str(record.version)},
        name=record.name,
    )


async def load(caller: Caller, stored: StoredPipeline) -> LoadedPipeline:
    """Return the parsed pipeline, from the cache if it is there."""
    return await caller.service.pipelines.get_or_load(stored.key, partial(_read_and_parse, caller, stored))


async def _read_and_parse(caller: Caller, stored: StoredPipeline) -> LoadedPipeline:
    document = await caller.in_thread(stored.read)
    work = Work(
        partial(LoadedPipeline.of, document),
        parsing_megabytes(document),
        name="Loading the pipeline",
        fix="Fit a smaller model",
    )
    return await caller.run(work, is_small=len(document) < _SMALL_DOCUMENT_BYTES)
