"""What every route depends on: the process's shared state, authentication, and running work off the event loop.

`Service` holds the shared state. `authenticate` turns a request into a `Caller`, through which a route queries the
database and runs its work. Work that is sure to be quick (`is_small`) runs in a thread. Other work runs in a child
process, which can be killed at its time or memory limit.
"""

import asyncio
import gc
import hmac
import io
import os
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Concatenate, NamedTuple, ParamSpec, TypeVar

import sqlalchemy as sa
from fastapi import Depends, Request, Response
from fastapi.responses import FileResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from service_core import libraries
from service_core.jobs.backend import Backend
from service_core.jobs.budget import Abandoned
from service_core.jobs.child import Work
from service_core.problems import Problem

from ..http.problems import shutting_down
from ..http.queries import refuse_unknown_options
from ..serving.pipeline_cache import PipelineCache
from .owner_pools import OwnerPools
from .settings import Settings

T = TypeVar("T")
P = ParamSpec("P")
Headers = dict[str, str]
# A function that writes a response's body to a file, and returns the response's headers.
Writer = Callable[[IO[bytes]], Headers]
# The owner of all records while no API keys are set. If keys are set later, one for this owner gives access to them.
LOCAL_OWNER = "local"
GRACE_SECONDS = 4  # how long a request's child process may go on after the service is told to stop


class Service:
    """The state that all requests to one API process share."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings = settings
        self.backend = backend
        self.files = backend.files
        self.pipelines = PipelineCache(settings.pipeline_cache_mb)
        self.owner_pools: defaultdict[str, OwnerPools] = defaultdict(partial(OwnerPools, settings.job_processes + 1))
        self.stopping_since: float | None = None  # the monotonic time of the first stop signal
        self._libraries_loaded = threading.Event()

    def load_libraries(self) -> None:
        """Import the slow libraries. This runs in a thread, while the service already answers its probes."""
        try:
            libraries.load(libraries.FOR_REQUESTS)
        finally:
            # Otherwise the garbage collector would scan every imported object in the middle of requests.
            gc.freeze()
            self._libraries_loaded.set()

    async def until_libraries_are_loaded(self) -> None:
        """Wait for `load_libraries`. A second thread that imports the same library could see it half initialised."""
        while not self._libraries_loaded.is_set():
            await asyncio.sleep(0.02)

    @property
    def is_grace_period_over(self) -> bool:
        return self.stopping_since is not None and time.monotonic() - self.stopping_since > GRACE_SECONDS

    def scratch_file(self) -> Path:
        """Create an empty temporary file, which the calling code must delete."""
        descriptor, name = tempfile.mkstemp(dir=self.backend.scratch)
        os.close(descriptor)
        return Path(name)


class Caller(NamedTuple):
    """One authenticated request. `owner` is the tenant that its API key belongs to, whose records it may see."""

    owner: str
    service: Service
    request: Request

    @property
    def backend(self) -> Backend:
        return self.service.backend

    @property
    def prefix(self) -> str:
        """The path prefix under which a proxy serves the API, or an empty string."""
        return str(self.request.scope.get("root_path", ""))

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Run work that waits for I/O, or is sure to be small, in a thread. Larger work would hold the GIL too long."""
        return await self.service.owner_pools[self.owner].threads.run(work)

    async def query(self, query: Callable[Concatenate[sa.Engine, str, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the storage function `query(engine, owner, *args, **kwargs)` in a thread, for this caller's owner."""
        return await self.in_thread(partial(query, self.backend.engine, self.owner, *args, **kwargs))

    async def run(self, work: Work[T], *, is_small: bool) -> T:
        """Run small work in a thread, and other work in a child process that stops if the caller disconnects.

        The request's body must have been read already.
        """
        if is_small:
            return await self.in_thread(work.function)
        disconnected = asyncio.create_task(self._until_disconnected())

        def is_wanted(*_: object) -> bool:
            return not disconnected.done() and not self.service.is_grace_period_over

        try:
            return await self.service.owner_pools[self.owner].children.run(
                partial(self.backend.children.run, work, is_wanted)
            )
        except Abandoned:  # `is_wanted` returned False, so the child was stopped
            raise ClientDisconnect if disconnected.done() else shutting_down() from None
        finally:
            disconnected.cancel()

    async def _until_disconnected(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    async def respond(self, work: Work[Headers], *, is_small: bool, status: int = 200) -> Response:
        """Run work whose function is a `Writer`, and return the response that it wrote.

        Small work writes to memory. Other work writes to a temporary file, from which the response is streamed.
        """
        if is_small:
            return await self.in_thread(partial(respond_from_memory, work.function, status))
        path = self.service.scratch_file()
        try:
            headers = await self.run(
                replace(work, function=partial(_write_to_disk, work.function, path)), is_small=False
            )
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        return _TemporaryFileResponse(path, status, headers, self.service.settings.stall_seconds)


def respond_from_memory(write: Writer, status: int = 200) -> Response:
    body = io.BytesIO()
    headers = write(body)
    return Response(body.getvalue(), status, headers)


def _write_to_disk(write: Writer, path: Path) -> Headers:
    # Not "wb", which would make the file again if the request has already removed it.
    with path.open("r+b") as file:
        return write(file)


class _TemporaryFileResponse(FileResponse):
    """A response that streams a file and then deletes it. It gives up on a client that stops reading."""

    chunk_size = 1 << 20

    def __init__(self, path: Path, status: int, headers: Headers, stall_seconds: float) -> None:
        # No range requests: the file is written anew each time, so a resumed download could mix two different files.
        super().__init__(path, status, headers | {"accept-ranges": "none"}, headers["content-type"])
        self._stall_seconds = stall_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unless_stalled(message: Message) -> None:
            await asyncio.wait_for(send(message), self._stall_seconds)

        try:
            # Hiding the request's headers makes FileResponse ignore `Range`.
            await super().__call__({**scope, "headers": []}, receive, send_unless_stalled)
        except TimeoutError:
            pass  # the server closes a connection whose answer is cut short
        finally:
            Path(self.path).unlink(missing_ok=True)


bearer = HTTPBearer(
    auto_error=False,
    scheme_name="ApiKey",
    description="Only if FOLDWISE_API_KEYS is set. Of its `owner:key`, enter the key alone: the part after the colon.",
)


async def authenticate(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]
) -> Caller:
    """Identify the request's owner by its API key, or refuse it with a 401. With no keys set, it is `LOCAL_OWNER`.

    Every /v1 route depends on this function, so it also refuses a query string on a route that takes no options, and
    waits until the slow libraries are imported.
    """
    service: Service = request.app.state.service
    owner = LOCAL_OWNER
    if service.settings.keys:
        sent_key = credentials.credentials.encode() if credentials else b""
        # Every key is compared, each in constant time, so timing tells nothing about any of them.
        matching_owners = [owner for owner, key in service.settings.keys if hmac.compare_digest(sent_key, key)]
        if not matching_owners:
            detail = "Send a valid API key as `Authorization: Bearer KEY`. Of `owner:key`, that is the key alone."
            raise Problem("unauthorized", detail, status=401)
        owner = matching_owners[0]
    request.scope["owner"] = owner  # for the request's log line
    if request.scope["query_string"] and not request.scope["route"].dependant.query_params:
        refuse_unknown_options(request.query_params, ())
    await service.until_libraries_are_loaded()
    return Caller(owner, service, request)


CurrentCaller = Annotated[Caller, Depends(authenticate)]
