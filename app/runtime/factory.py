"""Building the FastAPI application from its routers, error handlers, middleware and shared state."""

from functools import partial

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from service_core import __version__

from ..http.middleware import RequestMiddleware
from ..http.openapi import build_openapi
from ..http.problems import handle_error, problem_docs
from ..routes import datasets, jobs, outputs, pipelines, probes, workbench
from .health import Probes
from .metrics import Metrics
from .service import Service

_TAGS = {
    "datasets": "Store a table once, look at it, and run many jobs on it.",
    "jobs": "Run a spec on a table.",
    "job outputs": "Download a job's results, and apply its fitted pipeline to new rows.",
    "named pipelines": "Stable names for fitted pipelines, so that callers need not know job ids.",
    "operations": "Probes and metrics. They need no key.",
}


def create_api() -> FastAPI:
    """Create the routes alone, with no database or file store. That is enough to build the OpenAPI document."""
    # FastAPIOffline serves Swagger UI's scripts itself, so the docs work without the internet.
    app: FastAPI = FastAPIOffline(
        title="foldwise",
        version=__version__,
        docs_url=None,  # `routes/workbench.py` serves Swagger UI instead
        redoc_url=None,  # ReDoc would load its logo from a CDN
        openapi_tags=[{"name": name, "description": text} for name, text in _TAGS.items()],
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: handle_error, RequestValidationError: handle_error},
    )
    for module in (outputs, pipelines, jobs, datasets):
        app.include_router(module.router, responses=problem_docs(400, 401, 403, 422, 429, 503))
    app.include_router(probes.router)
    app.include_router(workbench.router)
    app.openapi = partial(build_openapi, app)  # type: ignore[method-assign]
    return app


def create_app(service: Service, address: str) -> FastAPI:
    """Create the application that is served. `address` is the one it listens on, for the check of the Host header."""
    app = create_api()
    app.state.service = service
    app.state.probes = Probes(service.backend)
    app.state.metrics = Metrics(service.settings.data_dir.absolute())
    app.add_middleware(RequestMiddleware, metrics=app.state.metrics, settings=service.settings, address=address)
    return app
