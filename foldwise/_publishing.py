"""Making the public classes and functions appear as members of `foldwise`, wherever they are defined.

Many are defined in the private `service_core` package. `foldwise.__getattr__` passes each through `publish` when it is
first imported, so that users see only the public name.
"""

import inspect
import textwrap
from typing import Any

from service_core.documents.base import Document, field_docstrings


def publish(value: Any) -> Any:
    """Set a class's or a function's `__module__` to `foldwise`, in place, and return it.

    Reprs, pickles and tracebacks then say `foldwise.X`. A `Document`, which is a pydantic model of a result, also gets
    its fields listed in its docstring, for `help()`.
    """
    if value.__module__ == "foldwise":
        return value
    if isinstance(value, type) and issubclass(value, Document):
        value.__doc__ = _with_attributes(value)
    value.__module__ = "foldwise"
    return value


def _with_attributes(model: type[Document]) -> str:
    """Return the model's docstring with an Attributes section, which is built from its fields' docstrings."""
    descriptions = field_docstrings(model)
    entries = [f"{name}\n{textwrap.indent(descriptions.get(name, ''), '    ')}".rstrip() for name in model.model_fields]
    return "\n".join([inspect.cleandoc(model.__doc__ or ""), "", "Attributes", "----------", *entries])
