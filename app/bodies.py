"""Receiving bodies. A small one stays in memory; a large one goes to disk as it arrives."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from anyio import open_file
from fastapi import Request
from starlette.datastructures import UploadFile

from service_core.problems import Problem, listed, pointer_to

from .intake import Upload
from .service import Service

_MOST_IN_MEMORY = 128 << 10
_WRITE_BYTES = 2 << 20
_MOST_FIELD_BYTES = 4 << 20


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


@asynccontextmanager
async def _spooled(service: Service, chunks: AsyncIterator[bytes], content_type: str) -> AsyncIterator[Upload]:
    buffer = bytearray()
    most_bytes = service.settings.max_upload_bytes
    async for chunk in chunks:
        buffer += chunk
        if len(buffer) > _MOST_IN_MEMORY:
            break
    else:
        yield Upload(bytes(buffer), content_type, most_bytes)
        return
    path = service.scratch_file()
    try:
        async with await open_file(path, "wb") as file:
            async for chunk in chunks:
                buffer += chunk
                if len(buffer) > _WRITE_BYTES:
                    await file.write(buffer)
                    buffer.clear()
            await file.write(buffer)
        yield Upload(path, content_type, most_bytes)
    finally:
        path.unlink(missing_ok=True)


def raw_body(request: Request, service: Service) -> AbstractAsyncContextManager[Upload]:
    return _spooled(service, request.stream(), request.headers.get("content-type", ""))


async def _chunks(part: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await part.read(_WRITE_BYTES):
        yield chunk


@asynccontextmanager
async def form_body(request: Request, service: Service) -> AsyncIterator[tuple[dict[str, str], Upload | None]]:
    """The text fields, and the part named `file`. Other parts may be files too, and are read as text."""
    async with request.form(max_files=4, max_fields=20, max_part_size=_MOST_FIELD_BYTES) as form:
        if repeated := [name for name in form if len(form.getlist(name)) > 1]:
            raise Problem("invalid_request", f"The form has {listed(repeated)} twice. Send one at a time.")
        fields: dict[str, str] = {}
        for name, part in form.items():
            if name != "file":
                text = (
                    part
                    if isinstance(part, str)
                    else (await part.read(_MOST_FIELD_BYTES)).decode("utf-8-sig", "replace")
                )
                # Forms send their unused fields empty.
                fields |= {name: text} if text else {}
        part = form.get("file") or ""
        if isinstance(part, str):
            yield fields, Upload(part.encode(), "", service.settings.max_upload_bytes) if part else None
        else:
            async with _spooled(service, _chunks(part), part.content_type or "") as upload:
                yield fields, upload


@asynccontextmanager
async def table_body(request: Request, service: Service) -> AsyncIterator[Upload]:
    """The body itself, or a multipart form's `file`."""
    if not is_multipart(request):
        async with raw_body(request, service) as upload:
            yield upload
        return
    async with form_body(request, service) as (fields, file):
        if file is None:
            raise Problem("invalid_request", "The form needs a part named `file`.", pointer="/file")
        if fields:
            detail = f"The form has {listed(fields)}, but takes only `file`. Options go in the query string."
            raise Problem("invalid_request", detail, pointer=pointer_to(next(iter(fields))))
        yield file
