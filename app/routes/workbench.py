"""The static files of the workbench (the browser interface) and of Swagger UI. They hold no data and need no key."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from service_core.problems import Problem, quoted

router = APIRouter(include_in_schema=False)
# Requests are looked up in this fixed list, so no name can reach a file outside the folder.
_FILES_BY_NAME = {path.name: path for path in (Path(__file__).parent.parent / "workbench").iterdir()}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# Inline styles are allowed because a job's report, which the workbench shows in a frame, has them.
_CONTENT_SECURITY_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_HEADERS = {"content-security-policy": _CONTENT_SECURITY_POLICY, "cache-control": "no-cache"}


@router.get("/")
async def home() -> FileResponse:
    return await workbench_file("index.html")


@router.get("/docs")
async def swagger_ui() -> FileResponse:
    return await workbench_file("docs.html")


@router.get("/workbench/{name}")
async def workbench_file(name: str) -> FileResponse:
    if name not in _FILES_BY_NAME:
        raise Problem("not_found", f"The workbench has no file {quoted(name)}.", status=404)
    return FileResponse(
        _FILES_BY_NAME[name], headers=_HEADERS, media_type=_MEDIA_TYPES.get(_FILES_BY_NAME[name].suffix)
    )
