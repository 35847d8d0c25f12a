"""Middleware that checks each request's host, origin and size, and gives it an id, a log line and metrics."""

import asyncio
import logging
import re
import secrets
import time

from starlette.datastructures import URL, Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service_core.problems import Problem, quoted

from ..runtime.metrics import Metrics
from ..runtime.settings import Settings
from .problems import problem_response, report_refusal, shutting_down
from .proxies import public_scope

_REQUEST_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_PROBES = ("/health/", "/metrics")
_logger = logging.getLogger("foldwise")


class RequestMiddleware:
    """Guard, tag and log each request. It is plain ASGI: BaseHTTPMiddleware costs more than a one-row transform."""

    def __init__(self, app: ASGIApp, metrics: Metrics, settings: Settings, address: str):
        self._app = app
        self._metrics = metrics
        self._hosts = settings.hosts(address)
        self._is_open = not settings.keys
        self._max_bytes = settings.max_upload_bytes
        self._stall_seconds = settings.stall_seconds
        self._public_url = URL(str(settings.public_url)) if settings.public_url else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        started = time.perf_counter()
        status = 0
        received = 0
        is_complete = False
        method = scope["method"]
        path = scope["path"]
        # The server leaves out the body of an answer to HEAD.
        scope = public_scope(scope, headers, self._public_url) | {"method": method.replace("HEAD", "GET")}
        request_id = headers.get("x-request-id", "")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = secrets.token_hex(8)

        async def counted_receive() -> Message:
            nonlocal received, is_complete
            message = await (receive() if is_complete else self._unless_stalled(receive))
            is_complete = not message.get("more_body")
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        async def marked_send(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                marks = [(b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")]
                if scope.get("varies_with_accept"):
                    marks.append((b"vary", b"Accept"))
                message["headers"] = [*message.get("headers", ()), *marks]
            await send(message)

        try:
            self._check(method, path, headers)
            await self._app(scope, counted_receive, marked_send)
        except asyncio.CancelledError:
            # The server is shutting down, and has cancelled the requests that are still open.
            if not status:
                await problem_response(shutting_down())(scope, receive, marked_send)
        except Exception as error:
            if status:
                raise
            await _error_response(error, scope, headers)(scope, receive, marked_send)
        finally:
            seconds = time.perf_counter() - started
            self._metrics.observe(method, getattr(scope.get("route"), "path", "other"), status, seconds)
            fields = {"request_id": request_id, "method": method, "path": path, "status": status}
            fields |= {"ms": round(seconds * 1000, 1), "owner": scope.get("owner")}
            is_probe = path.startswith(_PROBES) and status == 200
            _logger.log(logging.DEBUG if is_probe else logging.INFO, "Request", extra=fields)

    async def _unless_stalled(self, receive: Receive) -> Message:
        try:
            async with asyncio.timeout(self._stall_seconds):
                return await receive()
        except TimeoutError:
            detail = f"The upload sent nothing for {self._stall_seconds:g} seconds. Send it again."
            raise Problem("stalled", detail, status=408) from None

    def _check(self, method: str, path: str, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        # This stops DNS rebinding: a page can point its own name at 127.0.0.1, but the browser still sends that name.
        name = re.sub(r":[0-9]*$", "", host).strip("[]")
        if self._hosts is not None and name not in self._hosts and not path.startswith(_PROBES):
            detail = f"This service does not answer to the name {quoted(name)}. Add it to FOLDWISE_ALLOWED_HOSTS."
            raise Problem("unknown_host", detail, status=400)
        if self._is_open and method not in ("GET", "HEAD", "OPTIONS") and _is_cross_site(headers, host):
            raise Problem("cross_site", "Without API keys, pages from other sites may not write here.", status=403)
        self._check_size(int(headers.get("content-length", 0)))

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            detail = f"The body is over the limit of {self._max_bytes / 2**20:g} MB (FOLDWISE_MAX_UPLOAD_MB)."
            raise Problem("too_large", detail, status=413)


def _error_response(error: Exception, scope: Scope, headers: Headers) -> Response:
    if getattr(scope.get("route"), "name", None) == "get_report":
        scope["varies_with_accept"] = True
        # Only a browser that opens the link asks for XHTML.
        if "application/xhtml" in headers.get("accept", ""):
            return report_refusal(error, scope["path_params"]["id"], scope.get("job_name"))
    return problem_response(error)


def _is_cross_site(headers: Headers, host: str) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].lower().partition("://")[2] != host
