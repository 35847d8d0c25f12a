"""Leak-free preprocessing, cross-validation and bias/variance estimates, in your own process or over HTTP.

Each name is imported when it is first used, so that a program that only needs `Client` stays light.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from service_core import __version__

if TYPE_CHECKING:
    from foldwise._local import Pipeline, Run, load, profile, read, run
    from foldwise.client import Client, FoldwiseError
    from foldwise.transformer import Preprocessor
    from service_core.problems import Problem

__all__ = [
    "Client",
    "FoldwiseError",
    "Pipeline",
    "Preprocessor",
    "Problem",
    "Run",
    "__version__",
    "load",
    "profile",
    "read",
    "run",
]
_HOMES = {
    "Client": "foldwise.client",
    "FoldwiseError": "foldwise.client",
    "Preprocessor": "foldwise.transformer",
    "Problem": "service_core.problems",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'foldwise' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "foldwise._local")), name)


def __dir__() -> list[str]:
    return __all__
