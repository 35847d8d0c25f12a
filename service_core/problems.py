"""Errors and warnings for users, and helpers that format their messages.

A `Problem` is an exception that stops the work, and that the server sends as an RFC 9457 error response. A `Notice` is
a warning that is returned with the result. A pointer is a JSON pointer to the part of the request that is at fault,
such as `/spec/target`.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any, cast

from rapidfuzz import fuzz, process

from service_core.codes import ProblemCode, WarningCode
from service_core.documents.notices import FieldError, Notice, ProblemDetails, Severity

# These keep messages readable, however large the user's input is.
_MAX_FIX_CHARACTERS = 2000
_MAX_QUOTED_CHARACTERS = 60
_ERRORS_IN_DETAIL = 3
_MAX_ERRORS = 100
_MIN_SIMILARITY = 70  # out of 100; a less similar choice is not suggested as the intended spelling


def notice(
    code: WarningCode, message: str, names: Iterable[str] = (), severity: Severity = "warning", **fix: Any
) -> Notice:
    """Build a warning about the columns `names`.

    Any further keywords become the warning's `fix`: the settings of the job's spec that would resolve the warning.
    """
    fields: dict[str, Any] = {"fix": fix} if fix else {}
    return Notice(code=code, severity=severity, message=message, columns=list(names), **fields)


def with_fix(item: Notice) -> str:
    """Return a warning's message followed by its fix, for places that show only text."""
    fix = json.dumps(item.fix, ensure_ascii=False)
    if not item.fix or len(fix) >= _MAX_FIX_CHARACTERS:
        return item.message
    return f"{item.message} To deal with it, add {fix} to the spec."


class Problem(Exception):
    """An error whose message is written for the user, with its HTTP status. Any other exception is a bug."""

    def __init__(
        self, code: ProblemCode, detail: str, *, pointer: str = "", status: int = 422, errors: Sequence[FieldError] = ()
    ) -> None:
        super().__init__(detail)
        if status == 422 and not errors:
            errors = [FieldError(pointer=pointer, message=detail)]
        title = code.replace("_", " ").capitalize()
        self.details = ProblemDetails(status=status, title=title, detail=detail, code=code, errors=list(errors))

    @classmethod
    def of(cls, details: ProblemDetails) -> "Problem":
        """Rebuild the exception from its response body."""
        return cls(cast(ProblemCode, details.code), details.detail, status=details.status, errors=details.errors)

    def at(self, pointer: str, prefix: str = "") -> "Problem":
        """Return the same problem, pointing at another part of the request and with `prefix` before its message."""
        code = cast(ProblemCode, self.details.code)
        return Problem(code, prefix + self.details.detail, pointer=pointer, status=self.details.status)

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, unpickling calls the constructor with the message alone. That fails, and breaks a process pool.
        return Problem.of, (self.details,)


def refuse_if_any(code: ProblemCode, errors: Sequence[FieldError]) -> None:
    """Raise one problem that lists all of these errors, if there are any."""
    if errors:
        first_errors = errors[:_ERRORS_IN_DETAIL]
        shown = [f"{error.pointer}: {error.message}" if error.pointer else error.message for error in first_errors]
        n_others = len(errors) - len(first_errors)
        more = f" ({n_others} more in `errors`.)" if n_others else ""
        raise Problem(code, " ".join(shown) + more, errors=errors[:_MAX_ERRORS])


def pointer_to(*parts: str | int) -> str:
    """Build a JSON pointer (RFC 6901)."""
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in parts)


def quoted(value: object) -> str:
    """Quote a user's value for a message, and shorten it if it is long."""
    text = str(value)
    return f"'{text[:_MAX_QUOTED_CHARACTERS]}…'" if len(text) > _MAX_QUOTED_CHARACTERS else f"'{text}'"


def listed(values: Iterable[object], limit: int = 5) -> str:
    """Format values for a message, as in `'a', 'b' and 3 more`. Numbers are not quoted."""
    items = list(values)
    shown = ", ".join(quoted(item) if isinstance(item, str) else str(item) for item in items[:limit])
    return f"{shown} and {len(items) - limit:,} more" if len(items) > limit else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def number_in_words(value: float) -> str:
    """Format a number with five significant digits, or in full if it is a large whole amount."""
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Suggest the nearest choice to a misspelt name, or list the choices if none is near."""
    names = list(choices)
    match = process.extractOne(
        name[:200], names, scorer=fuzz.ratio, processor=str.casefold, score_cutoff=_MIN_SIMILARITY
    )
    return f"Did you mean {quoted(match[0])}?" if match else f"Choose from {listed(names, limit=20)}."


def require_at_most(count: int, limit: int, what: str, fix: str, pointer: str) -> None:
    """Raise `limit_exceeded` if `count` is over `limit`. `what` starts the message, as in `The number of rules`."""
    if count > limit:
        raise Problem("limit_exceeded", f"{what} is limited to {limit:,}; this has {count:,}. {fix}", pointer=pointer)


def overflow_problem(names: Collection[str]) -> Problem:
    """Return the problem for columns whose values overflow a float."""
    detail = (
        f"Values in {listed(names)} are too large to compute with: the results overflow. "
        "Rescale them, remove them with a `range` rule in `clean`, or bound a formula with min()."
    )
    return Problem("overflow", detail)


def no_target() -> Problem:
    return Problem("no_target", "This job has no `target`, so it made no predictions.", status=409)


def decompressed_too_large(max_bytes: int) -> Problem:
    """Return the problem for a compressed file that is over the upload limit once it is decompressed."""
    detail = f"The file unpacks to more than the upload limit of {max_bytes / 2**20:g} MB. Send fewer rows."
    return Problem("too_large", detail, status=413)
