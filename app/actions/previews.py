"""The work behind the routes that try a spec (a declarative pipeline) on a dataset without running a job.

No model is fitted and nothing is stored. Each preview is computed in a child process.
"""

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
from ..http.queries import PreviewQuery, ShortPageQuery
from ..http.responses import JSON
from ..runtime.service import Caller, Headers

_MEMORY_BYTES_PER_CELL = 32
BuildPreview = Callable[[Dataset, Spec], Document]


async def columns(caller: Caller, dataset_id: str, query: PreviewQuery) -> Response:
    """Answer with each column's type and role under the spec, and the results of its formulas."""
    return await _answer(caller, dataset_id, partial(preview.preview, suggests=query.suggest_expectations))


async def duplicates(caller: Caller, dataset_id: str, query: ShortPageQuery) -> Response:
    """Answer with a page of the groups of rows that the spec's `duplicates` rule finds."""
    return await _answer(caller, dataset_id, partial(preview.duplicate_groups, offset=query.offset, limit=query.limit))


async def _answer(caller: Caller, dataset_id: str, build_preview: BuildPreview) -> Response:
    """Call `build_preview` in a child process on the dataset and the request's spec, and answer with its result."""
    dataset = StoredDataset.of(await caller.query(datasets.find, dataset_id))
    body = await json_body(caller.request, SpecBody)
    write = partial(_write_preview, build_preview, caller.service.files, dataset, body.spec)
    megabytes = dataset.n_cells * _MEMORY_BYTES_PER_CELL / 2**20
    return await caller.respond(
        Work(write, megabytes, name="The preview", fix="Use fewer rows or rules"), is_small=False
    )


def _write_preview(
    build_preview: BuildPreview, files: Files, stored_dataset: StoredDataset, spec_json: dict[str, Any], file: IO[bytes]
) -> Headers:
    # The spec is validated before the rows are loaded, so that a mistake in it is reported at once.
    spec = read_spec(spec_json, dict.fromkeys(column.name for column in stored_dataset.summary.columns))
    SpecSize.checked(spec, stored_dataset.summary.n_rows)  # raises if the spec is over a size limit
    # A pattern rule matches numbers and dates as the file spelt them, so it needs the cells' original text too.
    dataset = stored_dataset.load_with_original_text(files) if spec.reads_spelling else stored_dataset.load(files)
    file.write(build_preview(dataset, spec).model_dump_json().encode())
    return JSON
