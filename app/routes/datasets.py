"""The routes under /v1/datasets. A dataset is an uploaded table, stored so that many jobs can use it."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from service_core.documents.profile import Profile
from service_core.documents.resources import Dataset, DatasetList
from service_core.documents.review import DuplicateGroups, Preview

from ..actions import datasets, previews
from ..http.openapi import RENAMING_BODY, SPEC_BODY, TABLE_BODY, table_responses
from ..http.problems import problem_docs
from ..http.queries import DatasetListQuery, PageQuery, PreviewQuery, ProfileQuery, ShortPageQuery, UploadQuery
from ..runtime.service import CurrentCaller

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])
DatasetId = Annotated[str, Path(description="The dataset's id.")]


@router.post(
    "", status_code=201, response_model=Dataset, responses=problem_docs(413, 415, 507), openapi_extra=TABLE_BODY
)
async def upload_dataset(caller: CurrentCaller, query: Annotated[UploadQuery, Query()]) -> Response:
    """Store a table from a file. The response says how the file was read, and the options override each guess."""
    return await datasets.upload(caller, query)


@router.get("", response_model=DatasetList)
async def list_datasets(caller: CurrentCaller, query: Annotated[DatasetListQuery, Query()]) -> Response:
    """List your datasets, the newest first."""
    return await datasets.list_newest(caller, query)


@router.get("/{id}", response_model=Dataset, responses=problem_docs(404))
async def get_dataset(id: DatasetId, caller: CurrentCaller) -> Response:
    """Get a dataset's columns, and how its file was read."""
    return await datasets.show(caller, id)


@router.patch("/{id}", response_model=Dataset, responses=problem_docs(404, 413), openapi_extra=RENAMING_BODY)
async def rename_dataset(id: DatasetId, caller: CurrentCaller) -> Response:
    """Rename a dataset. Its jobs take the new name too, except those that were given one of their own."""
    return await datasets.rename(caller, id)


@router.delete("/{id}", status_code=204, responses=problem_docs(404, 409))
async def delete_dataset(id: DatasetId, caller: CurrentCaller) -> None:
    """Delete a dataset and its files. Finished jobs keep working; an unfinished one that needs it gives a 409."""
    await datasets.delete(caller, id)


@router.get("/{id}/data", responses=table_responses(404))
async def get_dataset_data(id: DatasetId, caller: CurrentCaller, query: Annotated[PageQuery, Query()]) -> Response:
    """Get a dataset's rows as they were read."""
    return await datasets.rows(caller, id, query)


@router.get("/{id}/profile", response_model=Profile, responses=problem_docs(404))
async def get_profile(id: DatasetId, caller: CurrentCaller, query: Annotated[ProfileQuery, Query()]) -> Response:
    """Summarise a dataset's columns, find its data problems, and suggest a spec that is ready to run."""
    return await datasets.profile(caller, id, query.target)


@router.post("/{id}/preview", response_model=Preview, responses=problem_docs(404, 413), openapi_extra=SPEC_BODY)
async def preview_spec(id: DatasetId, caller: CurrentCaller, query: Annotated[PreviewQuery, Query()]) -> Response:
    """Try a spec without running a job: validate it, and get each column's type and role, and the formulas' results."""
    return await previews.columns(caller, id, query)


@router.post(
    "/{id}/duplicates", response_model=DuplicateGroups, responses=problem_docs(404, 413), openapi_extra=SPEC_BODY
)
async def find_duplicates(id: DatasetId, caller: CurrentCaller, query: Annotated[ShortPageQuery, Query()]) -> Response:
    """List the groups of rows that a spec's `duplicates` rule finds, to look through before they are merged."""
    return await previews.duplicates(caller, id, query)
