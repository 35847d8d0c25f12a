from functools import partial
from typing import IO

from fastapi import Response

from service_core.formats.sheets import WorkbookExtras
from service_core.jobs import queue
from service_core.storage import datasets
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files
from service_core.storage.records import Record
from service_core.storage.tables import dataset_rows_key, load_page
from service_core.study.profile import build_profile

from ..answers import JSON, json_response, list_response, stored_table
from ..bodies import table_body
from ..intake import store_upload
from ..queries import ListQuery, PageQuery, ReadQuery
from ..resources import dataset_json
from ..service import Caller


async def upload(caller: Caller, query: ReadQuery) -> Response:
    service = caller.service
    async with table_body(caller.request, service) as body:
        stored = await service.run(partial(store_upload, service.files, body, query), heavy=body.is_heavy)
    dataset = dataset_json(await caller.query(datasets.add, stored))
    return json_response(dataset, 201, dataset["links"]["self"])


async def newest(caller: Caller, query: ListQuery) -> Response:
    page = await caller.query(datasets.newest, query.limit, query.before)
    return list_response(caller.request, [dataset_json(record) for record in page.records], page.has_more)


async def show(caller: Caller, dataset_id: str) -> Response:
    return json_response(dataset_json(await caller.query(datasets.find, dataset_id)))


async def delete(caller: Caller, dataset_id: str) -> None:
    await caller.service.run(partial(queue.delete_dataset, caller.backend, caller.owner, dataset_id))


async def rows(caller: Caller, dataset_id: str, query: PageQuery) -> Response:
    record = await caller.query(datasets.find, dataset_id)
    load = partial(load_page, caller.service.files, dataset_rows_key(record.id))
    return await stored_table(caller, load, query, partial(_units_of, record))


def _units_of(record: Record) -> WorkbookExtras:
    return WorkbookExtras(StoredDataset.of(record).summary.columns)


async def profile(caller: Caller, dataset_id: str, target: str | None) -> Response:
    dataset = StoredDataset.of(await caller.query(datasets.find, dataset_id))
    return await caller.service.respond(partial(_write_profile, caller.service.files, dataset, target), heavy=True)


def _write_profile(files: Files, dataset: StoredDataset, target: str | None, file: IO[bytes]) -> dict[str, str]:
    file.write(build_profile(dataset.load(files), target).model_dump_json().encode())
    return JSON
