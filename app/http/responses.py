"""Building responses: JSON, pages of a list, and tables as a page of JSON or as a CSV, Parquet or xlsx download.

`table_response` answers with a stored table. It negotiates the format, and writes a small page in a thread and anything
else in a child process. The arguments of `write_stored_table` must therefore be picklable.
"""

import codecs
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple
from urllib.parse import quote

from fastapi import Request, Response
from python_multipart.multipart import parse_options_header
from starlette.datastructures import URL

from service_core.documents.notices import Notice
from service_core.formats.sheets import WorkbookExtras
from service_core.formats.writing import FileFormat, TableWriter, check_json_size, table_page, to_json, writer_for
from service_core.jobs.child import Work
from service_core.problems import Problem
from service_core.storage.outputs import RowPage

from ..runtime.service import Caller, Headers, Writer
from .queries import PAGE_ROWS, FormatQuery, PageQuery

JSON = {"content-type": "application/json"}
MEDIA_TYPES: dict[FileFormat, str] = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
# The largest table, and the longest page of it, that are written in a thread.
_SMALL_TABLE_CELLS = 500_000
_SMALL_PAGE_ROWS = 500
_MEMORY_BYTES_PER_CELL = 24
_MAX_STEM_LENGTH = 100  # of a download's name
# Takes (start, stop), where a stop of None means the end. Returns those rows and the whole table's number of rows.
LoadRows = Callable[[int, int | None], RowPage]
# Returns what only an xlsx download shows: the columns' units and the change log.
LoadExtras = Callable[[], WorkbookExtras]


def json_response(value: Any, status: int = 200, location: str | None = None) -> Response:
    return Response(to_json(value), status, JSON | ({"location": location} if location else {}))


def list_response(request: Request, items: list[dict[str, Any]], has_more: bool) -> Response:
    """Answer with one page of a list. `next` is the link to the following page, or null on the last one."""
    next_page = str(request.url.include_query_params(before=items[-1]["id"])) if has_more else None
    return json_response({"items": items, "next": next_page})


def file_format(request: Request, query: FormatQuery) -> FileFormat | None:
    """Return the file format that the request asks for, or None for JSON."""
    if query.format:
        return None if query.format == "json" else query.format
    return _preferred_format(accept_header(request))


def accept_header(request: Request) -> str:
    """Return `Accept`, and have the middleware tell caches that the response depends on it."""
    request.scope["varies_with_accept"] = True
    return request.headers.get("accept", "*/*")


@lru_cache(64)
def _preferred_format(accept: str) -> FileFormat | None:
    """Choose a file format from `Accept`, or None for JSON.

    The highest quality (`q`) wins. A tie goes to a type that is named without a wildcard, and then to JSON.
    """
    qualities = {}
    for offer in accept.lower().split(","):
        media_type, options = parse_options_header(offer)
        with suppress(ValueError):
            qualities[media_type.decode("latin-1")] = float(options.get(b"q", 1))

    def rank(media_type: str) -> tuple[float, bool]:
        """Return the quality of the most specific range that matches, and whether the type is accepted by name."""
        ranges = (media_type, f"{media_type.partition('/')[0]}/*", "*/*")
        quality = next((qualities[media_range] for media_range in ranges if media_range in qualities), 0)
        return quality, quality > 0 and media_type in qualities

    best = max(MEDIA_TYPES, key=lambda name: rank(MEDIA_TYPES[name]))
    return best if rank(MEDIA_TYPES[best]) > rank("application/json") else None


def download_writer(
    file: IO[bytes], output_format: FileFormat | None, query: FormatQuery, extras: WorkbookExtras | None = None
) -> TableWriter:
    """Return the table writer for a request's format and options. Write a CSV's byte-order mark first, if asked for."""
    if output_format == "csv" and query.bom:
        file.write(codecs.BOM_UTF8)
    return writer_for(file, output_format, index=query.index, escape_formulas=query.escape_formulas, extras=extras)


def download_headers(output_format: FileFormat, notices: Sequence[Notice]) -> dict[str, str]:
    """Return a file's content type and, if there are warnings, a header that lists their codes."""
    media_type = MEDIA_TYPES[output_format] + ("; charset=utf-8" if output_format == "csv" else "")
    headers = {"content-type": media_type}
    # Only the codes are sent, because the messages quote users' text, which is not safe in a header.
    return headers | ({"x-foldwise-warnings": ",".join(sorted({item.code for item in notices}))} if notices else {})


def as_download(response: Response, source_name: str | None, file_suffix: str, extension: str | None) -> Response:
    """Mark a response as a file to save, named as in rents-cleaned.csv. If `extension` is None, change nothing."""
    if extension:
        source_stem = PurePosixPath((source_name or "").removesuffix(".gz")).stem
        stem = re.sub(r"[^\w.-]+", "_", source_stem).strip("._-")[:_MAX_STEM_LENGTH]
        name = f"{stem}-{file_suffix}.{extension}" if stem else f"{file_suffix}.{extension}"
        ascii_name = re.sub(r"[^A-Za-z0-9_.-]", "_", name)
        utf8_parameter = "" if name.isascii() else f"; filename*=utf-8''{quote(name)}"
        response.headers["content-disposition"] = f'attachment; filename="{ascii_name}"{utf8_parameter}'
    return response


def json_page(load: LoadRows, url: URL, offset: int, limit: int) -> dict[str, Any]:
    """Load up to `limit` rows from `offset`, and return them as a page whose link to the next one is based on `url`."""
    rows, total = load(offset, offset + limit)
    check_json_size(len(rows) * len(rows.columns))
    has_more = 0 < limit < total - offset
    return table_page(rows, total, str(url.include_query_params(offset=offset + limit)) if has_more else None)


def write_stored_table(
    load: LoadRows, output_format: FileFormat | None, extras: LoadExtras, query: PageQuery, url: str, file: IO[bytes]
) -> dict[str, str]:
    """Write the whole table in a file format or, if `output_format` is None, one page as JSON. Return the headers."""
    if output_format:
        writer = download_writer(file, output_format, query, extras() if output_format == "xlsx" else None)
        all_rows, _ = load(0, None)
        writer.write(all_rows)
        writer.finish(())
        return download_headers(output_format, notices=())
    file.write(to_json(json_page(load, URL(url), query.offset, query.limit)))
    return JSON


def is_small_page(n_cells: int | None, limit: int) -> bool:
    """Return whether a page of `limit` rows, from a table of `n_cells` cells, is quick enough to write in a thread.

    The table's size matters because Parquet is read in whole row groups. An unknown size (None) counts as large.
    """
    return n_cells is not None and n_cells <= _SMALL_TABLE_CELLS and limit <= _SMALL_PAGE_ROWS


def writing_work(write: Writer, n_cells: int | None) -> Work[Headers]:
    """Wrap a function that writes a response as `Work`, with a memory estimate for loading `n_cells` cells."""
    fix = "Ask for a page of JSON, or for `format=parquet`"
    return Work(write, (n_cells or 0) * _MEMORY_BYTES_PER_CELL / 2**20, name="Writing the answer", fix=fix)


class StoredTable(NamedTuple):
    """A stored table to answer with. `source_name` and `file_suffix` name its download, as in rents-cleaned.csv."""

    load: LoadRows
    n_cells: int | None
    source_name: str | None
    file_suffix: str
    extras: LoadExtras = WorkbookExtras


async def table_response(caller: Caller, table: StoredTable, query: PageQuery) -> Response:
    output_format = file_format(caller.request, query)
    if output_format and (query.offset or query.limit != PAGE_ROWS):
        detail = "`limit` and `offset` cannot apply to a file, which holds the whole table. Leave them out."
        raise Problem("invalid_request", detail, pointer="/query/offset" if query.offset else "/query/limit")
    write = partial(write_stored_table, table.load, output_format, table.extras, query, str(caller.request.url))
    is_small = output_format is None and is_small_page(table.n_cells, query.limit)
    response = await caller.respond(writing_work(write, table.n_cells if output_format else 0), is_small=is_small)
    return as_download(response, table.source_name, table.file_suffix, output_format)
