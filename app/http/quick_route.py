"""A shortcut past FastAPI's dependency and parameter solving, for the two routes that serve single rows.

It validates each distinct query string once. Without it, a one-row prediction takes about 25% more CPU time.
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

_QUICK_VERBS = ("/predict", "/transform")


class QuickRoute(APIRoute):
    """For endpoints that take one path parameter, `caller` and `query`. An invalid request is left to FastAPI."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        plain = super().get_route_handler()
        if not self.path.endswith(_QUICK_VERBS):
            return plain
        parameters = inspect.signature(self.endpoint).parameters
        key = next(iter(parameters))

        @lru_cache(maxsize=256)
        def arguments(in_path: str, query_string: bytes) -> dict[str, Any] | None:
            given = QueryParams(query_string)
            if len(given) < len(given.multi_items()) or "" in given.values():
                return None
            try:
                query = get_args(parameters["query"].annotation)[0].model_validate(dict(given))
                return {key: _adapter(parameters[key].annotation).validate_python(in_path), "query": query}
            except (ValidationError, Problem):
                return None

        async def handle(request: Request) -> Response:
            known = arguments(request.path_params[key], request.scope["query_string"])
            if known is None:
                return await plain(request)
            response: Response = await self.endpoint(caller=await authenticate(request, await bearer(request)), **known)
            return response

        return handle


@lru_cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)
