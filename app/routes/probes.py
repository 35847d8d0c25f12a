"""The liveness, readiness and metrics routes. They need no API key."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from service_core.documents.resources import Health

from ..http.problems import problem_docs

router = APIRouter(tags=["operations"])


@router.get("/health/live")
async def live() -> Health:
    """The liveness probe. It succeeds whenever the process can answer."""
    return Health(status="ok")


@router.get("/health/ready", responses=problem_docs(503))
async def ready(request: Request) -> Health:
    """The readiness probe. It succeeds when the database and the file store answer."""
    await request.app.state.probes.require_ready()
    return Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Prometheus metrics: requests and their times, jobs by state, and live workers."""
    queue_stats = await request.app.state.probes.queue_stats()
    return Response(request.app.state.metrics.render(queue_stats), media_type=CONTENT_TYPE_LATEST)
