from functools import partial
from typing import IO, Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from app.answers import JSON, json_response, list_response, stored_table
from app.bodies import table_body
from app.openapi import TABLE_BODY, table_responses
from app.problems import problem_docs
from app.queries import ListQuery, PageQuery, ProfileQuery, ReadQuery
from app.resources import dataset_json
from app.service import CurrentCaller
from service_core.documents.profile import Profile
from service_core.documents.resources import Dataset, DatasetList
from service_core.jobs import records
from service_core.jobs.intake import store_upload
from service_core.jobs.records import StoredDataset
from service_core.profile.profile import build_profile
from service_core.storage.files import Files
from service_core.storage.schema import datasets
from service_core.storage.tables import dataset_rows_key, load_page

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])
DatasetId = Annotated[str, Path(description="The dataset's id.")]


@router.post(
    "", status_code=201, response_model=Dataset, responses=problem_docs(413, 415, 507), openapi_extra=TABLE_BODY
)
async def upload_dataset(request: Request, caller: CurrentCaller, query: Annotated[ReadQuery, Query()]) -> Response:
    """Store a table, as it was saved. The answer says how it was read; the options override each guess."""
    service = caller.service
    async with table_body(request, service) as upload:
        stored = await service.run(partial(store_upload, service.files, upload, query), heavy=upload.is_heavy)
    dataset = dataset_json(await service.run(partial(records.add_dataset, caller.backend, caller.owner, stored)))
    return json_response(dataset, 201, dataset["links"]["self"])


@router.get("", response_model=DatasetList)
def list_datasets(request: Request, caller: CurrentCaller, query: Annotated[ListQuery, Query()]) -> Response:
    """Your datasets, the newest first."""
    found, has_more = records.newest(caller.backend, datasets, caller.owner, query.limit, query.before)
    return list_response(request, [dataset_json(record) for record in found], has_more)


@router.get("/{id}", response_model=Dataset, responses=problem_docs(404))
def get_dataset(id: DatasetId, caller: CurrentCaller) -> Response:
    """A dataset's columns, and how it was read."""
    return json_response(dataset_json(records.find(caller.backend, datasets, caller.owner, id)))


@router.delete("/{id}", status_code=204, responses=problem_docs(404, 409))
def delete_dataset(id: DatasetId, caller: CurrentCaller) -> None:
    """Delete a dataset and its files. Finished jobs keep working; an unfinished one that needs it gives a 409."""
    records.delete_dataset(caller.backend, caller.owner, id)


@router.get("/{id}/data", responses=table_responses(404))
async def get_dataset_data(
    id: DatasetId, request: Request, caller: CurrentCaller, query: Annotated[PageQuery, Query()]
) -> Response:
    """The rows as they were read."""
    record = await caller.service.run(partial(records.find, caller.backend, datasets, caller.owner, id))
    return await stored_table(
        request, caller, partial(load_page, caller.service.files, dataset_rows_key(record.id)), query
    )


@router.get("/{id}/profile", response_model=Profile, responses=problem_docs(404))
async def get_profile(id: DatasetId, caller: CurrentCaller, query: Annotated[ProfileQuery, Query()]) -> Response:
    """What the table holds, what is wrong with it, and a spec that runs as it is."""
    record = await caller.service.run(partial(records.find, caller.backend, datasets, caller.owner, id))
    write = partial(_write_profile, caller.service.files, StoredDataset.of(record), query.target)
    return await caller.service.respond(write, heavy=True)


def _write_profile(files: Files, dataset: StoredDataset, target: str | None, file: IO[bytes]) -> dict[str, str]:
    file.write(build_profile(dataset.load(files), target).model_dump_json().encode())
    return JSON
