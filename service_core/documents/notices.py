"""Warnings and errors."""

from typing import Any, Literal

from service_core.codes import ProblemCode, WarningCode
from service_core.documents.base import Document, optional

Severity = Literal["info", "warning", "serious"]


class Notice(Document):
    """Something that the reader of a result should know."""

    code: WarningCode | str
    """A stable name for this kind of notice. Later versions may add to the list."""
    severity: Severity
    """`serious` means that the scores may be meaningless."""
    message: str
    """What happened, and what to do about it."""
    columns: list[str]
    """The columns concerned."""
    fix: dict[str, Any] = optional()
    """A piece of spec that deals with it, where there is one."""


class FieldError(Document):
    """One fault in a request."""

    pointer: str
    """A JSON pointer into the body as it was sent, or `/query/<name>` for a query option."""
    message: str
    """The cause, and the fix."""


class ProblemDetails(Document):
    """An error, as RFC 9457 describes it."""

    status: int
    """The HTTP status."""
    title: str
    """The kind of problem, in words."""
    detail: str
    """The cause, and the fix."""
    code: ProblemCode | str
    """A stable name for the kind of problem. Later versions may add to the list."""
    errors: list[FieldError] = []
    """For status 422, every fault that was found."""
