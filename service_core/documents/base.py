"""The base of everything that is read or written as JSON."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Document(BaseModel):
    # A NaN would be saved as null and fail to reload, so it is refused when the model is built.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def optional(**constraints: Any) -> Any:
    """A field that is left out of the JSON while it has no value."""
    return Field(default=None, exclude_if=lambda value: value is None, json_schema_extra=_no_default, **constraints)


def _no_default(schema: dict[str, Any]) -> None:
    schema.pop("default", None)
