"""Writing answers. The `write_` functions run in a thread or in a child process, so they take plain values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import IO, Any

from fastapi import Request, Response
from starlette.datastructures import URL

from service_core.documents.notices import Notice
from service_core.formats.sheets import WorkbookExtras
from service_core.formats.writing import FileFormat, table_page, to_json, write_file
from service_core.problems import Problem
from service_core.storage.outputs import Page
from service_core.table import Table

from .queries import LIGHT_PAGE_ROWS, PAGE_ROWS, FormatQuery, PageQuery
from .service import Caller

JSON = {"content-type": "application/json"}
MEDIA_TYPES: dict[FileFormat, str] = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
LoadRows = Callable[[int, int | None], Page]
LoadExtras = Callable[[], WorkbookExtras]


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


def write_download(
    table: Table,
    kind: FileFormat,
    query: FormatQuery,
    notices: Sequence[Notice],
    file: IO[bytes],
    extras: WorkbookExtras | None = None,
) -> dict[str, str]:
    write_file(
        table, file, kind, index=query.index, escape_formulas=query.escape_formulas, notices=notices, extras=extras
    )
    media_type = MEDIA_TYPES[kind] + ("; charset=utf-8" if kind == "csv" else "")
    headers = {"content-type": media_type, "content-disposition": f'attachment; filename="data.{kind}"'}
    # Codes alone: messages quote users' text, which has no place in a header.
    return headers | ({"x-foldwise-warnings": ",".join(sorted({item.code for item in notices}))} if notices else {})


def json_page(load: LoadRows, url: URL, offset: int, limit: int) -> dict[str, Any]:
    rows, total = load(offset, offset + limit)
    has_more = 0 < limit < total - offset
    return table_page(rows, total, str(url.include_query_params(offset=offset + limit)) if has_more else None)


def write_stored(
    load: LoadRows, kind: FileFormat | None, extras: LoadExtras, query: PageQuery, url: str, file: IO[bytes]
) -> dict[str, str]:
    if kind:
        return write_download(load(0, None)[0], kind, query, (), file, extras() if kind == "xlsx" else None)
    file.write(to_json(json_page(load, URL(url), query.offset, query.limit)))
    return JSON


async def stored_table(
    caller: Caller, load: LoadRows, query: PageQuery, extras: LoadExtras = WorkbookExtras
) -> Response:
    kind = file_format(caller.request, query)
    if kind and (query.offset or query.limit != PAGE_ROWS):
        detail = "`limit` and `offset` cannot apply to a file, which holds the whole table. Leave them out."
        raise Problem("invalid_request", detail, pointer="/query/offset" if query.offset else "/query/limit")
    write = partial(write_stored, load, kind, extras, query, str(caller.request.url))
    return await caller.service.respond(write, heavy=kind is not None or query.limit > LIGHT_PAGE_ROWS)
