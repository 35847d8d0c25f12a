from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST

from service_core.documents.resources import Health
from service_core.jobs.backend import check_ready

from ..problems import problem_docs

router = APIRouter(tags=["operations"])


@router.get("/", include_in_schema=False)
async def home() -> RedirectResponse:
    return RedirectResponse("/docs")


@router.get("/health/live")
async def live() -> Health:
    """Whether the process answers."""
    return Health(status="ok")


@router.get("/health/ready", responses=problem_docs(503))
def ready(request: Request) -> Health:
    """Whether the database and the file store answer."""
    check_ready(request.app.state.service.backend)
    return Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request) -> Response:
    """Prometheus metrics: requests and their times, jobs by state, and live workers."""
    return Response(request.app.state.metrics.render(request.app.state.service.backend), media_type=CONTENT_TYPE_LATEST)
