"""Behind a proxy, links must name the address that the caller used."""

import re
from typing import Any

from starlette.datastructures import URL, Headers
from starlette.types import Scope

_PREFIX = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)+")


def public_scope(scope: Scope, headers: Headers, public_url: URL | None) -> dict[str, Any]:
    """Return the scope as the caller sees it. Forwarding headers affect only the sender's links, so all are trusted."""
    seen = dict(scope)
    if public_url:
        seen["scheme"] = public_url.scheme
        seen["headers"] = [(b"host", public_url.netloc.encode()), *scope["headers"]]
        prefix = public_url.path.rstrip("/")
    else:
        if (scheme := headers.get("x-forwarded-proto")) in ("http", "https"):
            seen["scheme"] = scheme
        prefix = headers.get("x-forwarded-prefix", "").rstrip("/")
    if _PREFIX.fullmatch(prefix):
        seen["root_path"] = prefix
        # Some proxies strip the prefix, and some pass it on.
        if not scope["path"].startswith(f"{prefix}/"):
            seen["path"] = prefix + scope["path"]
    return seen
