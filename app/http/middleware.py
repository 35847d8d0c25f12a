"""The middleware that wraps every request.

It checks the request's host, origin and size, and applies a proxy's public address. It turns any exception into an
error response, and gives the request an id, a log line and metrics. Inner code passes it values through the ASGI scope:
`owner`, `job_name` and `varies_with_accept`.
"""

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
from .problems import problem_response, report_error_page, shutting_down
from .proxies import public_scope

_VALID_REQUEST_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_PROBE_PATHS = ("/health/", "/metrics")
_logger = logging.getLogger("foldwise")


class RequestMiddleware:
    """Guard, tag and log each request. It is plain ASGI: BaseHTTPMiddleware costs more than a one-row transform."""

    def __init__(self, app: ASGIApp, metrics: Metrics, settings: Settings, address: str):
        self._app = app
        self._metrics = metrics
        self._allowed_hosts = settings.hosts(address)
        self._has_no_keys = not settings.keys
        self._max_bytes = settings.max_upload_bytes
        self._stall_seconds = settings.stall_seconds
        self._public_url = URL(str(settings.public_url)) if settings.public_url else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        started = time.perf_counter()
        status = 0  # until the response has started
        received_bytes = 0
        is_body_complete = False
        method = scope["method"]
        path = scope["path"]
        # HEAD is routed as GET, and uvicorn leaves out the response's body.
        scope = public_scope(scope, headers, self._public_url) | {"method": method.replace("HEAD", "GET")}
        request_id = headers.get("x-request-id", "")
        if not _VALID_REQUEST_ID.fullmatch(request_id):
            request_id = secrets.token_hex(8)

        async def receive_within_limits() -> Message:
            nonlocal received_bytes, is_body_complete
            # After the body, the only message left is a disconnect, which may take any time to come.
            message = await (receive() if is_body_complete else self._receive_unless_stalled(receive))
            is_body_complete = not message.get("more_body")
            received_bytes += len(message.get("body", b""))
            self._check_size(received_bytes)
            return message

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added_headers = [(b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")]
                if scope.get("varies_with_accept"):
                    added_headers.append((b"vary", b"Accept"))
                message["headers"] = [*message.get("headers", ()), *added_headers]
            await send(message)

        try:
            self._check_headers(method, path, headers)
            await self._app(scope, receive_within_limits, send_with_headers)
        except asyncio.CancelledError:
            # The server is shutting down, and has cancelled the requests that are still open.
            if not status:
                await problem_response(shutting_down())(scope, receive, send_with_headers)
        except Exception as error:
            if status:
                raise
            await _error_response(error, scope, headers)(scope, receive, send_with_headers)
        finally:
            seconds = time.perf_counter() - started
            self._metrics.observe(method, getattr(scope.get("route"), "path", "other"), status, seconds)
            fields = {"request_id": request_id, "method": method, "path": path, "status": status}
            fields |= {"ms": round(seconds * 1000, 1), "owner": scope.get("owner")}
            is_probe = path.startswith(_PROBE_PATHS) and status == 200
            _logger.log(logging.DEBUG if is_probe else logging.INFO, "Request", extra=fields)

    async def _receive_unless_stalled(self, receive: Receive) -> Message:
        try:
            async with asyncio.timeout(self._stall_seconds):
                return await receive()
        except TimeoutError:
            detail = f"The upload sent nothing for {self._stall_seconds:g} seconds. Send it again."
            raise Problem("stalled", detail, status=408) from None

    def _check_headers(self, method: str, path: str, headers: Headers) -> None:
        """Refuse an unknown Host, a cross-site write if there are no API keys, or a declared size over the limit."""
        host = headers.get("host", "").lower()
        # This stops DNS rebinding: a page can point its own name at 127.0.0.1, but the browser still sends that name.
        host_name = re.sub(r":[0-9]*$", "", host).strip("[]")
        if (
            self._allowed_hosts is not None
            and host_name not in self._allowed_hosts
            and not path.startswith(_PROBE_PATHS)
        ):
            detail = f"This service does not answer to the name {quoted(host_name)}. Add it to FOLDWISE_ALLOWED_HOSTS."
            raise Problem("unknown_host", detail, status=400)
        if self._has_no_keys and method not in ("GET", "HEAD", "OPTIONS") and _is_cross_site(headers, host):
            raise Problem("cross_site", "Without API keys, pages from other sites may not write here.", status=403)
        self._check_size(int(headers.get("content-length", 0)))

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            detail = f"The body is over the limit of {self._max_bytes / 2**20:g} MB (FOLDWISE_MAX_UPLOAD_MB)."
            raise Problem("too_large", detail, status=413)


def _error_response(error: Exception, scope: Scope, headers: Headers) -> Response:
    """Return the error as problem+json or, for a browser that opened a job's report, as an HTML page."""
    if getattr(scope.get("route"), "name", None) == "get_report":
        scope["varies_with_accept"] = True
        # Only a browser that opens the link asks for XHTML.
        if "application/xhtml" in headers.get("accept", ""):
            return report_error_page(error, scope["path_params"]["id"], scope.get("job_name"))
    return problem_response(error)


def _is_cross_site(headers: Headers, host: str) -> bool:
    """Return whether a page from another origin sent the request, by `Sec-Fetch-Site` or, failing that, `Origin`."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].lower().partition("://")[2] != host
