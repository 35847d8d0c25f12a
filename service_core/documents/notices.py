"""Warnings and errors, as they appear in responses.

A `Notice` accompanies a result that succeeded, and `ProblemDetails` is the body of a refusal. `service_core.codes`
lists the codes of both.
"""

from typing import Any, Literal

from pydantic import model_validator

from service_core.codes import ProblemCode, WarningCode
from service_core.documents.base import Document, optional

Severity = Literal["info", "warning", "serious"]


class Notice(Document):
    """A warning that accompanies a result."""

    code: WarningCode | str
    """A stable name for this kind of warning. Later versions may add codes."""
    severity: Severity
    """`serious` means that the scores may be meaningless."""
    message: str
    """What happened, and what to do about it."""
    columns: list[str]
    """The columns that the warning is about."""
    fix: dict[str, Any] = optional()
    """The spec keys that resolve the warning, if there are any. Each replaces the key of that name in the spec."""


class FieldError(Document):
    """One error in a request, with its location."""

    pointer: str
    """A JSON pointer into the body as it was sent, or `/query/<name>` for a query option."""
    message: str
    """What is wrong, and how to fix it."""
    failed: int | None = optional()
    """For a failed `expect` rule, the number of rows that break it."""
    rows: list[int] | None = optional()
    """For a failed `expect` rule, the positions of the first rows that break it, counted from 0."""
    example: dict[str, str | None] | None = optional()
    """For a failed `expect` rule, the offending cells of the first row that breaks it."""


class ProblemDetails(Document):
    """An error response in the format of RFC 9457."""

    type: str = ""
    """A URI that identifies the kind of problem: `urn:foldwise:problem:` followed by `code`."""
    status: int
    """The HTTP status."""
    title: str
    """The kind of problem, in words."""
    detail: str
    """What is wrong, and how to fix it."""
    code: ProblemCode | str
    """A stable name for the kind of problem. Later versions may add codes."""
    errors: list[FieldError] = []
    """For status 422, every error that was found in the request."""

    @model_validator(mode="before")
    @classmethod
    def _derive_type_from_code(cls, fields: Any) -> Any:
        return {"type": f"urn:foldwise:problem:{fields.get('code')}"} | fields if isinstance(fields, dict) else fields
