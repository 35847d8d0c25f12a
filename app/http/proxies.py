"""Rewriting a request's ASGI scope behind a reverse proxy, so that links name the address that the caller used.

The middleware calls `public_scope` for every request. The address comes from FOLDWISE_PUBLIC_URL if that is set, and
otherwise from the X-Forwarded-Proto and X-Forwarded-Prefix headers.
"""

import re
from typing import Any

from starlette.datastructures import URL, Headers
from starlette.types import Scope

# One or more path segments of unreserved URL characters. None may start with a dot, which rules out `..`.
_VALID_PREFIX = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)+")


def public_scope(scope: Scope, headers: Headers, public_url: URL | None) -> dict[str, Any]:
    """Return a copy of the scope with the scheme, host and path prefix that the caller used.

    Forwarding headers are trusted from any sender, because they affect only the links in that sender's own response.
    """
    rewritten = dict(scope)
    if public_url:
        rewritten["scheme"] = public_url.scheme
        rewritten["headers"] = [(b"host", public_url.netloc.encode()), *scope["headers"]]
        prefix = public_url.path.rstrip("/")
    else:
        if (scheme := headers.get("x-forwarded-proto")) in ("http", "https"):
            rewritten["scheme"] = scheme
        prefix = headers.get("x-forwarded-prefix", "").rstrip("/")
    if _VALID_PREFIX.fullmatch(prefix):
        rewritten["root_path"] = prefix
        # Some proxies strip the prefix, and some pass it on.
        if not scope["path"].startswith(f"{prefix}/"):
            rewritten["path"] = prefix + scope["path"]
    return rewritten
