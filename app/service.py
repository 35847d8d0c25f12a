"""What routes depend on: the open backend, the caller's identity, and a way to run work off the event loop."""

import hmac
import io
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Concatenate, NamedTuple, ParamSpec, TypeVar

import sqlalchemy as sa
from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request, Response
from fastapi.responses import FileResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import Receive, Scope, Send

from service_core.jobs.backend import Backend
from service_core.jobs.child import run_in_child
from service_core.problems import Problem

from .pipeline_cache import PipelineCache
from .queries import refuse_unknown_options
from .settings import Settings

T = TypeVar("T")
P = ParamSpec("P")
# Writes a response's body, and returns its headers.
Writer = Callable[[IO[bytes]], dict[str, str]]
# The owner of everything while there are no keys. A key for this owner opens those records later.
LOCAL_OWNER = "local"


class Service:
    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings = settings
        self.backend = backend
        self.files = backend.files
        self.pipelines = PipelineCache(backend)
        # Heavy requests queue for these places, and leave the ordinary thread pool to the light ones.
        self._children = CapacityLimiter(2 * settings.job_processes)

    async def run(self, work: Callable[[], T], *, heavy: bool = False) -> T:
        """Heavy work gets a process: in a thread it would hold the interpreter's lock against every other request."""
        if heavy:
            return await to_thread.run_sync(run_in_child, work, self.backend.config, limiter=self._children)
        return await to_thread.run_sync(work)

    async def respond(self, write: Writer, *, heavy: bool, status: int = 200) -> Response:
        """A light body is built in memory. A heavy one is written to disk by a child, and streamed from there."""
        if not heavy:
            return await self.run(partial(respond_from_memory, write, status))
        path = self.scratch_file()
        try:
            headers = await self.run(partial(_write_to_disk, write, path), heavy=True)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        return _OneTimeFile(path, status, headers, headers["content-type"])

    def scratch_file(self) -> Path:
        descriptor, name = tempfile.mkstemp(dir=self.settings.scratch_dir)
        os.close(descriptor)
        return Path(name)


def respond_from_memory(write: Writer, status: int = 200) -> Response:
    body = io.BytesIO()
    headers = write(body)
    return Response(body.getvalue(), status, headers)


def _write_to_disk(write: Writer, path: Path) -> dict[str, str]:
    with path.open("wb") as file:
        return write(file)


class _OneTimeFile(FileResponse):
    chunk_size = 1 << 20

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The file is made anew for each request, so a range of it would not fit the rest of an earlier one.
        self.headers["accept-ranges"] = "none"
        try:
            await super().__call__({**scope, "headers": []}, receive, send)
        finally:
            Path(self.path).unlink(missing_ok=True)


class Caller(NamedTuple):
    owner: str
    service: Service
    request: Request

    async def query(self, query: Callable[Concatenate[sa.Engine, str, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run one of the storage's queries for this owner."""
        return await self.service.run(partial(query, self.backend.engine, self.owner, *args, **kwargs))

    @property
    def backend(self) -> Backend:
        return self.service.backend


_bearer = HTTPBearer(auto_error=False, scheme_name="ApiKey", description="One of FOLDWISE_API_KEYS, if any are set.")


async def _identify(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Caller:
    service: Service = request.app.state.service
    owner = LOCAL_OWNER
    if service.settings.keys:
        sent = credentials.credentials.encode() if credentials else b""
        # Every key is compared, each in constant time, so timing tells nothing about any of them.
        owners = [owner for owner, key in service.settings.keys if hmac.compare_digest(sent, key)]
        if not owners:
            raise Problem("unauthorized", "Send a valid API key as `Authorization: Bearer KEY`.", status=401)
        owner = owners[0]
    request.scope["owner"] = owner
    if request.scope["query_string"] and not request.scope["route"].dependant.query_params:
        refuse_unknown_options(request.query_params, ())
    return Caller(owner, service, request)


CurrentCaller = Annotated[Caller, Depends(_identify)]
