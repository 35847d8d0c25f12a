"""What foldwise tells its users: problems stop the work, notices go along with it."""

from collections.abc import Iterable, Sequence
from typing import Any

from rapidfuzz import fuzz, process

from service_core.documents.notices import Mistake, Notice, ProblemDetails, Severity


def notice(code: str, message: str, columns: Iterable[str] = (), severity: Severity = "warning") -> Notice:
    return Notice(code=code, severity=severity, message=message, columns=list(columns))


class Problem(Exception):
    """A refusal whose message is written for the user. Any other exception is a bug."""

    def __init__(
        self, code: str, detail: str, *, pointer: str = "", status: int = 422, errors: Sequence[Mistake] = ()
    ) -> None:
        super().__init__(detail)
        if status == 422 and not errors:
            errors = [Mistake(pointer=pointer, message=detail)]
        title = code.replace("_", " ").capitalize()
        self.details = ProblemDetails(status=status, title=title, detail=detail, code=code, errors=list(errors))

    @classmethod
    def from_dict(cls, details: dict[str, Any]) -> "Problem":
        known = ProblemDetails.model_validate(details)
        return cls(known.code, known.detail, status=known.status, errors=known.errors)


def refuse_if_any(code: str, mistakes: Sequence[Mistake]) -> None:
    """Raise one problem that holds every mistake, if there are any."""
    if mistakes:
        shown = [f"{m.pointer}: {m.message}" if m.pointer else m.message for m in mistakes[:3]]
        more = f" ({len(mistakes) - 3} more in `errors`.)" if len(mistakes) > 3 else ""
        raise Problem(code, " ".join(shown) + more, errors=mistakes[:100])


def pointer_to(*parts: str | int) -> str:
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in parts)


def quoted(value: object) -> str:
    text = str(value)
    return f"'{text[:60]}…'" if len(text) > 60 else f"'{text}'"


def listed(values: Iterable[object], most: int = 5) -> str:
    """'a', 'b' and 3 more. Row and line numbers go unquoted."""
    items = list(values)
    shown = ", ".join(quoted(item) if isinstance(item, str) else str(item) for item in items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    names = list(choices)
    match = process.extractOne(name[:200], names, scorer=fuzz.ratio, processor=str.casefold, score_cutoff=55)
    return f"Did you mean {quoted(match[0])}?" if match else f"Choose from {listed(names, 20)}."
