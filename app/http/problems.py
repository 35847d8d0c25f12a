"""Converting every error into an application/problem+json response (RFC 9457), and describing those for OpenAPI.

A `Problem` is an exception that was written for the user, with a stable code and an HTTP status. `as_problem` maps
other known exceptions to one, and treats the rest as bugs.
"""

import logging
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from service_core.codes import ProblemCode
from service_core.documents.notices import FieldError
from service_core.jobs.child import describe_bug, internal_error
from service_core.problems import Problem, pointer_to
from service_core.report.page import render_refusal
from service_core.storage.database import OUTAGES, database_unavailable
from service_core.storage.files import disk_full, is_disk_full

PROBLEM_TYPE = "application/problem+json"
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "5"},
}
_CODES_BY_STATUS: dict[int, ProblemCode] = {404: "not_found", 405: "method_not_allowed"}
_DESCRIPTIONS_BY_STATUS = {
    400: "The request is malformed, or its Host header is not this service's.",
    401: "The API key is missing or wrong.",
    403: "A page from another site may not write here.",
    404: "There is no such record for this key's owner.",
    409: "The record is not in a state that allows this.",
    413: "The body, or what it unpacks to, is over the upload limit.",
    415: "The file is not a table.",
    422: "The request cannot be carried out. `errors` lists every error.",
    429: "Too many of your jobs or requests are waiting. Try again after `Retry-After` seconds.",
    503: "The database or the file store does not answer, or the replica is stopping. Try again.",
    507: "The service's storage, or your quota of it, is full.",
}


def shutting_down() -> Problem:
    return Problem("shutting_down", "This replica is shutting down. Send the request again.", status=503)


def problem_response(error: Exception) -> Response:
    details = as_problem(error).details
    headers = error.headers if isinstance(error, HTTPException) else _HEADERS_BY_STATUS.get(details.status)
    return Response(details.model_dump_json(), details.status, headers, PROBLEM_TYPE)


def report_error_page(error: Exception, job_id: str, job_name: str | None) -> Response:
    """Return an error as an HTML page that says what to do, for a browser that followed a link to a job's report."""
    details = as_problem(error).details
    return HTMLResponse(
        render_refusal(details, job_name, job_id), details.status, _HEADERS_BY_STATUS.get(details.status)
    )


async def handle_error(request: Request, error: Exception) -> Response:
    """Answer FastAPI's own routing and validation errors. The middleware catches every other exception."""
    response = problem_response(error)
    if response.status_code == 405:
        response.headers["allow"] = ", ".join(_allowed_methods(request))
    return response


def _allowed_methods(request: Request) -> list[str]:
    """List the methods of all routes with this path. Starlette's own `Allow` covers only the first route."""

    def has_route(method: str) -> bool:
        scope = {**request.scope, "method": method}
        return any(route.matches(scope)[0] == Match.FULL for route in request.app.routes)

    methods = [method for method in ("GET", "POST", "PUT", "PATCH", "DELETE") if has_route(method)]
    return [*methods, "HEAD"] if "GET" in methods else methods


def as_problem(error: Exception) -> Problem:
    """Return the `Problem` to show for an exception. An unexpected one is logged, and becomes a 500 with no details."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, RequestValidationError):
        errors = [
            FieldError(pointer=pointer_to(*item["loc"][:2]), message=item["msg"].removeprefix("Value error, "))
            for item in error.errors()
        ]
        detail = " ".join(f"{item.pointer}: {item.message}" for item in errors)
        return Problem("invalid_request", detail, errors=errors)
    if isinstance(error, HTTPException):
        code = _CODES_BY_STATUS.get(error.status_code, "bad_request")
        return Problem(code, f"{str(error.detail).rstrip('.')}. /docs describes the API.", status=error.status_code)
    if isinstance(error, ClientDisconnect):
        return Problem("disconnected", "The caller closed the connection.", status=400)
    if is_disk_full(error):
        return disk_full()
    if isinstance(error, OUTAGES):
        return database_unavailable(error)
    logging.getLogger("foldwise").error("A request hit a bug", extra={"stack": describe_bug(error)})
    return internal_error()


def problem_docs(*statuses: int, schema: str = "ProblemDetails") -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI descriptions of these error statuses, for a route's `responses`."""
    content = {PROBLEM_TYPE: {"schema": {"$ref": f"#/components/schemas/{schema}"}}}
    return {status: {"description": _DESCRIPTIONS_BY_STATUS[status], "content": content} for status in statuses}
