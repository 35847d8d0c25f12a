"""Each route's query options."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator
from rapidfuzz import fuzz, process

from service_core.documents.base import Document
from service_core.documents.datasets import ReadOptions
from service_core.documents.tables import OnInvalid, Part, Stage
from service_core.problems import quoted

MOST_PAGE_ROWS = 100_000
# Pages up to this size are built in the API's own process.
LIGHT_PAGE_ROWS = 500


class Options(Document):
    # Proxies and caches add parameters of their own, so only what looks like a misspelt option is refused.
    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _refuse_misspellings(cls, given: Any) -> Any:
        for name in given.keys() - cls.model_fields.keys() if isinstance(given, dict) else ():
            if match := process.extractOne(name.lower(), list(cls.model_fields), scorer=fuzz.ratio, score_cutoff=80):
                raise ValueError(f"Unknown option {quoted(name)}. Did you mean {quoted(match[0])}?")
        return given


class ReadQuery(ReadOptions, Options):
    model_config = ConfigDict(extra="ignore")


class ListQuery(Options):
    limit: int = Field(default=100, ge=1, le=1000)
    """The most items to return."""
    before: str | None = Field(default=None, pattern="^[0-9a-f]{1,64}$")
    """Start after the item with this id. `next` sets it."""


class ProfileQuery(Options):
    target: str | None = None
    """The column to predict. Leaks, groups, time order and class balance are checked against it."""


class FormatQuery(Options):
    format: Literal["json", "csv", "parquet", "xlsx"] | None = None
    """The answer's format. Default: from `Accept`, else JSON. The file formats give the whole table."""
    index: bool = False
    """Add each row's position in the source to a file, as the column `_row`."""
    escape_formulas: bool = True
    """In CSV, put `'` before text that a spreadsheet would run as a formula. False makes the CSV exact."""


class PageQuery(FormatQuery):
    limit: int = Field(default=100, ge=0, le=MOST_PAGE_ROWS)
    """The most rows in a page of JSON."""
    offset: int = Field(default=0, ge=0, le=2**53)
    """How many rows to skip before the page."""


class JobDataQuery(PageQuery):
    part: Part = "all"
    """Which rows. `all` is in file order, followed by the rows of a test dataset."""
    stage: Stage = "model_ready"
    """`cleaned` stops after `impute`, which leaves original units and labels."""


class InverseQuery(FormatQuery, ReadQuery):
    pass


class TransformQuery(InverseQuery):
    stage: Stage = "model_ready"
    """`cleaned` stops after `impute`, which leaves original units and labels."""
    on_invalid: OnInvalid = "error"
    """`missing` fills and reports cells that cannot be read as their column's type, in place of refusing them."""


class JobQuery(Options):
    wait: float = Field(default=0, ge=0, le=3600)
    """Wait up to this many seconds for the job to end."""
    limit: int = Field(default=100, ge=0, le=MOST_PAGE_ROWS)
    """The rows of each part in `result.cleaned_data`."""


class SubmitQuery(JobQuery, ReadQuery):
    wait: float = Field(default=20, ge=0, le=3600)
    """Wait up to this many seconds for the job to end."""
