"""Receiving request bodies: raw files, multipart forms and small JSON documents.

A small file stays in memory, and a large one is written to a temporary file as it arrives. Either way it becomes an
`Upload`, which is valid only inside the `async with` block that yields it. Tables are parsed later, not here.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from anyio import to_thread
from fastapi import Request
from pydantic import BaseModel, ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from service_core import limits
from service_core.field_errors import field_errors_from
from service_core.formats.readers.records import load_json
from service_core.problems import Problem, listed, pointer_to, quoted, refuse_if_any

from ..actions.ingestion import Upload
from ..runtime.service import Service

Body = TypeVar("Body", bound=BaseModel)
_MAX_BYTES_IN_MEMORY = 128 << 10  # a complete body that is larger than this is kept on disk
_FLUSH_BYTES = 2 << 20  # while a body arrives, its buffer is written out whenever it passes this size
# A form's parts other than `file` stay in memory, so their size and number are limited.
_MAX_FIELD_BYTES = 4 << 20
_MAX_FORM_PARTS = 20


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


class _Spool:
    """A buffer for an incoming body that spills to a temporary file. The file is removed on exit."""

    def __init__(self, service: Service) -> None:
        self.buffer = bytearray()
        self._service = service
        self._path: Path | None = None

    async def flush_if_full(self) -> None:
        if len(self.buffer) > _FLUSH_BYTES:
            await to_thread.run_sync(self._flush)

    def _flush(self) -> None:
        self._path = self._path or self._service.scratch_file()
        with self._path.open("ab") as file:
            file.write(self.buffer)
        self.buffer.clear()

    async def finish(self, content_type: str, name: str | None = None) -> Upload:
        """Return everything that has been received as an `Upload`, in memory or on disk."""
        if self._path or len(self.buffer) > _MAX_BYTES_IN_MEMORY:
            await to_thread.run_sync(self._flush)
        return Upload(self._path or bytes(self.buffer), content_type, self._service.settings.max_upload_bytes, name)

    def __enter__(self) -> "_Spool":
        return self

    def __exit__(self, *_: object) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)


@asynccontextmanager
async def raw_body(request: Request, service: Service) -> AsyncIterator[Upload]:
    """Yield the whole body as an `Upload`, without parsing it."""
    with _Spool(service) as spool:
        async for chunk in request.stream():
            spool.buffer += chunk
            await spool.flush_if_full()
        yield await spool.finish(request.headers.get("content-type", ""))


async def json_body(request: Request, model: type[Body]) -> Body:
    """Read a small JSON body, whatever its content type, and validate it as `model`."""
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > limits.SPEC_MB * 2**20:
            raise Problem("too_large", f"The body of this request is limited to {limits.SPEC_MB} MB.", status=413)
    parsed = await to_thread.run_sync(load_json, bytes(content))
    try:
        return model.model_validate(parsed)
    except ValidationError as error:
        refuse_if_any("invalid_request", field_errors_from(error.errors(), parsed, model, prefix=""))
        raise


@dataclass
class _FormPart:
    name: str
    file_name: str | None
    content_type: str
    content: bytearray


@dataclass
class _FormReader:
    """The callbacks for python-multipart's streaming parser, which collect a form's parts.

    Starlette's form parser is not used: it would decode a part that has no file name as text, and would write large
    files to /tmp instead of the service's scratch folder.
    """

    file_content: bytearray  # the spool's buffer, which receives the part named `file`
    parts: list[_FormPart] = field(default_factory=list)
    is_complete: bool = False
    _headers: dict[bytes, bytes] = field(default_factory=dict)
    _header_name: bytes = b""
    _header_value: bytes = b""

    def callbacks(self) -> Any:
        return {name: getattr(self, name) for name in dir(self) if name.startswith("on_")}

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def on_header_end(self) -> None:
        self._headers[self._header_name.lower()] = self._header_value
        self._header_name = self._header_value = b""

    def on_headers_finished(self) -> None:
        _, options = parse_options_header(self._headers.get(b"content-disposition"))
        name = options.get(b"name", b"").decode("utf-8", "replace")
        if name in (part.name for part in self.parts):
            raise Problem("invalid_request", f"The form has {quoted(name)} twice. Send one at a time.")
        if len(self.parts) >= _MAX_FORM_PARTS:
            raise Problem("invalid_request", f"The form has more than {_MAX_FORM_PARTS} parts.")
        file_name = options.get(b"filename", b"").decode("utf-8", "replace") or None
        content_type = self._headers.get(b"content-type", b"").decode("latin-1")
        self.parts.append(
            _FormPart(name, file_name, content_type, self.file_content if name == "file" else bytearray())
        )
        self._headers = {}

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        part = self.parts[-1]
        part.content += memoryview(data)[start:end]
        if part.name != "file" and len(part.content) > _MAX_FIELD_BYTES:
            detail = f"The form's {quoted(part.name)} is over {_MAX_FIELD_BYTES >> 20} MB. A table goes in `file`."
            raise Problem("too_large", detail, status=413)

    def on_end(self) -> None:
        self.is_complete = True


async def _read_form(request: Request, spool: _Spool) -> list[_FormPart]:
    _, options = parse_options_header(request.headers["content-type"])
    reader = _FormReader(spool.buffer)
    malformed = Problem("bad_request", "The form is malformed or cut short. Let your HTTP client build it.", status=400)
    if not options.get(b"boundary"):
        raise malformed
    try:
        parser = MultipartParser(options[b"boundary"], reader.callbacks())
        async for chunk in request.stream():
            parser.write(chunk)
            await spool.flush_if_full()
    except FormParserError as error:
        raise malformed from error
    if reader.parts and not reader.is_complete:
        raise malformed
    return reader.parts


@asynccontextmanager
async def form_body(request: Request, service: Service) -> AsyncIterator[tuple[dict[str, str], Upload | None]]:
    """Yield a form's text fields, and its `file` part or None. Other parts that were sent as files count as text."""
    with _Spool(service) as spool:
        parts = {part.name: part for part in await _read_form(request, spool)}
        upload = None
        if file := parts.pop("file", None):
            upload = await spool.finish(file.content_type, file.file_name)
        # Browsers send unused fields and file inputs as empty parts, which count as absent.
        fields = {name: part.content.decode("utf-8-sig", "replace") for name, part in parts.items() if part.content}
        yield fields, upload if upload and (upload.content or upload.name) else None


@asynccontextmanager
async def table_body(request: Request, service: Service) -> AsyncIterator[Upload]:
    """Yield the table of a request: the body itself, or the `file` part of a multipart form."""
    if not is_multipart(request):
        async with raw_body(request, service) as upload:
            yield upload
        return
    async with form_body(request, service) as (fields, file):
        if file is None:
            raise Problem(
                "invalid_request", "No file was sent. Choose one, as the form's part `file`.", pointer="/file"
            )
        if fields:
            detail = f"The form has {listed(fields)}, but takes only `file`. Options go in the query string."
            raise Problem("invalid_request", detail, pointer=pointer_to(next(iter(fields))))
        yield file
