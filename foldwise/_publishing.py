"""Presenting the public names as members of `foldwise`, wherever they are defined."""

import inspect
import textwrap
from typing import Any

from service_core.documents.base import Document, field_docstrings


def publish(value: Any) -> Any:
    """Make types, pickles and tracebacks say `foldwise.X`, and make `help()` list a result type's fields."""
    if value.__module__ == "foldwise":
        return value
    if isinstance(value, type) and issubclass(value, Document):
        value.__doc__ = _with_attributes(value)
    value.__module__ = "foldwise"
    return value


def _with_attributes(model: type[Document]) -> str:
    """Return the model's docstring with an Attributes section, which is built from its fields' docstrings."""
    described = field_docstrings(model)
    entries = [f"{name}\n{textwrap.indent(described.get(name, ''), '    ')}".rstrip() for name in model.model_fields]
    return "\n".join([inspect.cleandoc(model.__doc__ or ""), "", "Attributes", "----------", *entries])
