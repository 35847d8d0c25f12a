"""Writing answers. The `write_` functions run in a thread or in a child process, so they take plain values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import IO, Any

import orjson
from fastapi import Request, Response
from starlette.datastructures import URL

from app.bodies import table_body
from app.queries import LIGHT_PAGE_ROWS, FormatQuery, InverseQuery, PageQuery, TransformQuery
from app.resources import job_json
from app.service import Caller, respond_from_memory
from service_core.documents.notices import Notice
from service_core.documents.tables import Part
from service_core.formats.writing import FileFormat, table_page, to_json, write_file
from service_core.jobs.intake import Upload
from service_core.jobs.outputs import Outputs, Page
from service_core.jobs.records import Record
from service_core.pipeline.fitted import FittedPipeline
from service_core.storage.files import Files
from service_core.table import Table

JSON = {"content-type": "application/json"}
MEDIA_TYPES: dict[FileFormat, str] = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
LoadRows = Callable[[int, int | None], Page]


def json_response(value: Any, status: int = 200, location: str | None = None) -> Response:
    return Response(to_json(value), status, JSON | ({"location": location} if location else {}))


def list_response(request: Request, items: list[dict[str, Any]], has_more: bool) -> Response:
    next_page = str(request.url.include_query_params(before=items[-1]["id"])) if has_more else None
    return json_response({"items": items, "next": next_page})


def file_format(request: Request, query: FormatQuery) -> FileFormat | None:
    """The file format that is asked for, or None for JSON."""
    if query.format:
        return None if query.format == "json" else query.format
    offers = [offer.partition(";") for offer in request.headers.get("accept", "").lower().replace(" ", "").split(",")]
    # Quality values have at most three decimals, so their text sorts as they do.
    for media_type, _, _ in sorted(offers, key=lambda offer: offer[2].partition("q=")[2] or "1", reverse=True):
        if media_type == "application/json":
            break
        for name, known in MEDIA_TYPES.items():
            if media_type == known:
                return name
    return None


def _write_download(
    table: Table, kind: FileFormat, query: FormatQuery, notices: Sequence[Notice], file: IO[bytes]
) -> dict[str, str]:
    write_file(table, file, kind, index=query.index, escape_formulas=query.escape_formulas, notices=notices)
    media_type = MEDIA_TYPES[kind] + ("; charset=utf-8" if kind == "csv" else "")
    headers = {"content-type": media_type, "content-disposition": f'attachment; filename="data.{kind}"'}
    # Codes alone: messages quote users' text, which has no place in a header.
    return headers | ({"x-foldwise-warnings": ",".join(sorted({item.code for item in notices}))} if notices else {})


def _page(load: LoadRows, url: URL, offset: int, limit: int) -> dict[str, Any]:
    rows, total = load(offset, offset + limit)
    has_more = 0 < limit < total - offset
    return table_page(rows, total, str(url.include_query_params(offset=offset + limit)) if has_more else None)


def write_stored(
    load: LoadRows, kind: FileFormat | None, query: PageQuery, url: str, file: IO[bytes]
) -> dict[str, str]:
    if kind:
        return _write_download(load(0, None)[0], kind, query, (), file)
    file.write(to_json(_page(load, URL(url), query.offset, query.limit)))
    return JSON


async def stored_table(request: Request, caller: Caller, load: LoadRows, query: PageQuery) -> Response:
    kind = file_format(request, query)
    write = partial(write_stored, load, kind, query, str(request.url))
    return await caller.service.respond(write, heavy=kind is not None or query.limit > LIGHT_PAGE_ROWS)


def write_job(files: Files, job: Record, limit: int, base_url: str, file: IO[bytes]) -> dict[str, str]:
    result = None
    if job.outputs:
        outputs = Outputs.of(files, job)
        url = URL(f"{base_url}v1/jobs/{job.id}/data")

        def first_rows(part: Part) -> dict[str, Any]:
            load = partial(outputs.data, part, "model_ready")
            return _page(load, url.include_query_params(part=part, limit=limit), 0, limit)

        result = orjson.loads(outputs.document("result"))
        result["cleaned_data"] = {
            "train": first_rows("train"),
            "test": first_rows("test") if outputs.has_test_part else None,
        }
    file.write(to_json(job_json(job, result)))
    return JSON


def write_transformed(
    pipeline: FittedPipeline, upload: Upload, kind: FileFormat | None, query: InverseQuery, file: IO[bytes]
) -> dict[str, str]:
    if isinstance(query, TransformQuery):
        done = pipeline.transform(upload.table(query, pipeline.required), query, query.stage, query.on_invalid)
    else:
        done = pipeline.inverse_transform(upload.table(query, pipeline.outputs), query)
    if kind:
        return _write_download(done.table, kind, query, done.notices, file)
    page = table_page(done.table, notices=done.notices)
    file.write(to_json(page if done.changed is None else page | {"changed": done.changed}))
    return JSON


async def transformed(
    request: Request, caller: Caller, find: Callable[[], FittedPipeline], query: InverseQuery
) -> Response:
    """Transform the body's rows, or undo that if `query` is not a transform's."""
    service = caller.service
    kind = file_format(request, query)
    async with table_body(request, service) as upload:
        if upload.is_heavy or kind == "xlsx":
            write = partial(write_transformed, await service.run(find), upload, kind, query)
            return await service.respond(write, heavy=True)
        # The lookup and the work share one visit to the thread pool, which is a fair part of a one-row request.
        return await service.run(lambda: respond_from_memory(partial(write_transformed, find(), upload, kind, query)))
