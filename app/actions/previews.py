"""Trying a spec on a dataset without running a job."""

from collections.abc import Callable
from functools import partial
from typing import IO, Any

from fastapi import Response

from service_core.documents.base import Document
from service_core.documents.review import SpecBody
from service_core.formats.dataset import Dataset
from service_core.jobs.child import Work
from service_core.pipeline.spec import Spec, read_spec
from service_core.storage import datasets
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files
from service_core.study import preview
from service_core.study.sizing import SpecSize

from ..http.bodies import json_body
from ..http.queries import ShortPageQuery
from ..http.responses import JSON
from ..runtime.service import Caller, Headers

_MEMORY_PER_CELL = 32
Study = Callable[[Dataset, Spec], Document]


async def columns(caller: Caller, dataset_id: str) -> Response:
    return await _answer(caller, dataset_id, preview.preview)


async def duplicates(caller: Caller, dataset_id: str, query: ShortPageQuery) -> Response:
    return await _answer(caller, dataset_id, partial(preview.duplicate_groups, offset=query.offset, limit=query.limit))


async def _answer(caller: Caller, dataset_id: str, study: Study) -> Response:
    """Run `study` in a child process on the dataset and the spec in the request's body, and answer with its result."""
    dataset = StoredDataset.of(await caller.query(datasets.find, dataset_id))
    body = await json_body(caller.request, SpecBody)
    write = partial(_write, study, caller.service.files, dataset, body.spec)
    megabytes = dataset.n_cells * _MEMORY_PER_CELL / 2**20
    return await caller.respond(Work(write, megabytes, "The preview", "Use fewer rows or rules"), is_small=False)


def _write(study: Study, files: Files, stored: StoredDataset, given: dict[str, Any], file: IO[bytes]) -> Headers:
    # The spec is validated before the rows are loaded, so that a mistake in it is reported at once.
    spec = read_spec(given, dict.fromkeys(column.name for column in stored.summary.columns))
    SpecSize.checked(spec, stored.summary.n_rows)
    dataset = stored.load_as_sent(files) if spec.reads_spelling else stored.load(files)
    file.write(study(dataset, spec).model_dump_json().encode())
    return JSON
