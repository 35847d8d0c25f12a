"""The work behind the dataset routes: uploading, listing, renaming, deleting, downloading and profiling.

A dataset is an uploaded table. Its typed rows are in the file store, and its name and summary in the database. Jobs can
bring their own rows, so `jobs.py` shares the helpers for storing and naming.

`caller` is the authenticated request. `caller.query` calls a storage function for the caller's own records.
`caller.run` runs `Work` in a thread if it `is_small`, and otherwise in a child process with a memory limit.
`caller.respond` does the same for a function that writes a response's body to a file and returns its headers.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import IO, TypeVar

from fastapi import Response
from starlette.requests import ClientDisconnect

from service_core.documents.resources import Renaming
from service_core.formats.sheets import WorkbookExtras
from service_core.jobs import queue
from service_core.jobs.child import Work
from service_core.problems import Problem
from service_core.storage import datasets
from service_core.storage.database import new_id
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files
from service_core.storage.tables import dataset_folder
from service_core.study.profile import build_profile

from ..http.bodies import json_body, table_body
from ..http.queries import DatasetListQuery, PageQuery, UploadQuery
from ..http.resources import dataset_json
from ..http.responses import JSON, StoredTable, json_response, list_response, table_response
from ..runtime.service import Caller
from .ingestion import DatasetSlot, Upload, printable_name, store_upload

T = TypeVar("T")
_PROFILE_MEMORY_BYTES_PER_CELL = 32


@asynccontextmanager
async def new_slot(caller: Caller) -> AsyncIterator[DatasetSlot]:
    """Yield a new dataset's id and location. Delete its files if the request is refused or the caller disconnects."""
    await caller.in_thread(caller.backend.reserve.require_room_for_new_data)  # refuses if the disk is nearly full
    slot = DatasetSlot(caller.service.files, new_id())
    try:
        yield slot
    except (Problem, ClientDisconnect):
        # After a database outage the commit may have succeeded, so those files are left for the periodic sweep.
        await discard(caller, slot)
        raise


async def discard(caller: Caller, slot: DatasetSlot) -> None:
    await caller.in_thread(partial(slot.files.discard, dataset_folder(slot.dataset_id)))


def reading_work(function: Callable[[], T], body: Upload | None) -> Work[T]:
    """Wrap a function that parses `body` as `Work`, with a memory estimate and the advice to give at a limit."""
    return Work(
        function, body.megabytes if body else 0, name="Reading the file", fix="Send fewer rows, or send Parquet"
    )


async def upload(caller: Caller, query: UploadQuery) -> Response:
    async with table_body(caller.request, caller.service) as body, new_slot(caller) as slot:
        store = partial(store_upload, slot, body, query, query.name)
        new_dataset = await caller.run(reading_work(store, body), is_small=body.is_small)
        record = await caller.query(datasets.add, new_dataset, caller.service.settings.max_storage_mb)
    dataset = dataset_json(record, caller.prefix)
    return json_response(dataset, status=201, location=dataset["links"]["self"])


async def list_newest(caller: Caller, query: DatasetListQuery) -> Response:
    page = await caller.query(datasets.list_newest, query.limit, query.before, query.search, query.sha256)
    return list_response(
        caller.request, [dataset_json(record, caller.prefix) for record in page.records], page.has_more
    )


async def show(caller: Caller, dataset_id: str) -> Response:
    return json_response(dataset_json(await caller.query(datasets.find, dataset_id), caller.prefix))


async def read_new_name(caller: Caller) -> str:
    """Return the name in the body of a request to rename a dataset or a job, without unprintable characters."""
    name = printable_name((await json_body(caller.request, Renaming)).name.strip())
    if not name:
        raise Problem("invalid_request", "A name needs at least one visible character.", pointer="/name")
    return name


async def rename(caller: Caller, dataset_id: str) -> Response:
    record = await caller.query(datasets.rename, dataset_id, await read_new_name(caller))
    return json_response(dataset_json(record, caller.prefix))


async def delete(caller: Caller, dataset_id: str) -> None:
    await caller.in_thread(partial(queue.delete_dataset, caller.backend, caller.owner, dataset_id))


async def rows(caller: Caller, dataset_id: str, query: PageQuery) -> Response:
    """Answer with a dataset's rows before any cleaning, as a page of JSON or as a whole file."""
    record = await caller.query(datasets.find, dataset_id)
    dataset = StoredDataset.of(record)
    table = StoredTable(
        load=partial(dataset.load_page, caller.service.files),
        n_cells=dataset.n_cells,
        source_name=record.name,
        file_suffix="as-read",
        extras=partial(WorkbookExtras, dataset.summary.columns),  # so that a workbook shows the columns' units
    )
    return await table_response(caller, table, query)


async def profile(caller: Caller, dataset_id: str, target: str | None) -> Response:
    """Answer with the dataset's column summaries, data problems and suggested spec, computed in a child process."""
    dataset = StoredDataset.of(await caller.query(datasets.find, dataset_id))
    write = partial(_write_profile, caller.service.files, dataset, target)
    megabytes = dataset.n_cells * _PROFILE_MEMORY_BYTES_PER_CELL / 2**20
    return await caller.respond(Work(write, megabytes, name="The profile", fix="Upload fewer columns"), is_small=False)


def _write_profile(files: Files, dataset: StoredDataset, target: str | None, file: IO[bytes]) -> dict[str, str]:
    file.write(build_profile(dataset.load(files), target).model_dump_json().encode())
    return JSON
