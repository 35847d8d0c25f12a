"""A fast path around FastAPI's dependency injection, for the predict and transform routes, which serve single rows.

It validates each distinct path parameter and query string once, caches the result, and calls the endpoint directly.
Without it, a one-row prediction takes about 25% more CPU time.
"""

import inspect
from collections.abc import Callable, Coroutine
from functools import lru_cache
from typing import Any, get_args

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import QueryParams

from service_core.problems import Problem

from ..runtime.service import authenticate, bearer

_FAST_PATH_SUFFIXES = ("/predict", "/transform")


class QuickRoute(APIRoute):
    """A route class that takes the fast path for predict and transform, and leaves other routes to FastAPI.

    Such an endpoint must take exactly one path parameter first, and then `caller` and `query`. An invalid request goes
    to FastAPI's own handler, so that its error is the usual one.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        standard_handler = super().get_route_handler()
        if not self.path.endswith(_FAST_PATH_SUFFIXES):
            return standard_handler
        parameters = inspect.signature(self.endpoint).parameters
        path_parameter = next(iter(parameters))

        @lru_cache(maxsize=256)
        def validated_arguments(path_value: str, query_string: bytes) -> dict[str, Any] | None:
            """Return the endpoint's arguments, or None if an option is repeated or empty, or any value is invalid."""
            options = QueryParams(query_string)
            has_repeats = len(options) < len(options.multi_items())
            if has_repeats or "" in options.values():
                return None
            try:
                query_model = get_args(parameters["query"].annotation)[0]  # from Annotated[Model, Query()]
                query = query_model.model_validate(dict(options))
                return {
                    path_parameter: _adapter(parameters[path_parameter].annotation).validate_python(path_value),
                    "query": query,
                }
            except (ValidationError, Problem):
                return None

        async def handle(request: Request) -> Response:
            endpoint_arguments = validated_arguments(request.path_params[path_parameter], request.scope["query_string"])
            if endpoint_arguments is None:
                return await standard_handler(request)
            caller = await authenticate(request, await bearer(request))
            response: Response = await self.endpoint(caller=caller, **endpoint_arguments)
            return response

        return handle


@lru_cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)
