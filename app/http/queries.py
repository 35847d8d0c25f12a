"""The pydantic models of the routes' query strings. A field's docstring is its description in the OpenAPI document.

A class with no fields of its own combines the options of its bases. `ReadOptions` say how a file is parsed, as
`encoding` and `sheet` do. The `Named` classes serve /v1/pipelines/{name}, and add `version` to a job route's options.
"""

from collections.abc import Collection, Iterable
from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator

from service_core.documents.base import Document
from service_core.documents.datasets import ReadOptions
from service_core.documents.new_rows import NewRowsOptions, PredictOptions, TransformOptions
from service_core.documents.notices import FieldError
from service_core.documents.review import RowFilter
from service_core.documents.tables import Part, Stage
from service_core.problems import did_you_mean, pointer_to, quoted, refuse_if_any

PAGE_ROWS = 100  # the default length of a page of JSON
MAX_PAGE_ROWS = 100_000
MAX_NAME_LENGTH = 200
_MAX_VERSION = 2**31 - 1  # the largest value of a 32-bit integer column
_MAX_OFFSET = 2**53  # up to here, a JSON number holds every integer exactly


def refuse_unknown_options(sent_names: Iterable[str], known_names: Collection[str]) -> None:
    """Raise `invalid_request` with an error for each unknown query option, suggesting the closest known name."""
    errors = []
    for name in sent_names:
        if name not in known_names:
            fix = did_you_mean(name, known_names) if known_names else "This route takes none."
            errors.append(
                FieldError(pointer=pointer_to("query", name), message=f"Unknown option {quoted(name)}. {fix}")
            )
    refuse_if_any("invalid_request", errors)


class Options(Document):
    """Query options. An unknown option is refused, because the caller would otherwise assume that it had an effect."""

    model_config = ConfigDict(use_attribute_docstrings=True)  # FastAPI describes query options by their fields

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, values: Any) -> Any:
        if isinstance(values, dict):
            refuse_unknown_options(values, [field.alias or name for name, field in cls.model_fields.items()])
        return values


# For any route that takes a table in its body.
class ReadQuery(ReadOptions, Options):
    pass


class UploadQuery(ReadQuery):
    name: str | None = Field(default=None, max_length=MAX_NAME_LENGTH)
    """A name to know the dataset by. Default: the file's."""


class VersionQuery(Options):
    version: int | None = Field(default=None, ge=1, le=_MAX_VERSION)
    """One of the name's versions. Default: the current one."""


class PromotionQuery(Options):
    force: bool = False
    """Accept a version that would break the name's callers, such as one that needs a new input column."""


class ListQuery(Options):
    limit: int = Field(default=100, ge=1, le=1000)
    """The most items to return."""
    before: str | None = Field(default=None, pattern="^[0-9a-f]{1,64}$")
    """Start after the item with this id. `next` sets it."""
    search: str | None = Field(default=None, max_length=MAX_NAME_LENGTH)
    """List only the items whose name contains this text, in any case."""


class DatasetListQuery(ListQuery):
    sha256: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    """List only the datasets with this hash, which have the same columns and values."""


class JobListQuery(ListQuery):
    dataset_id: str | None = Field(default=None, max_length=64)
    """List only the jobs on this dataset."""
    same_columns_as: str | None = Field(default=None, max_length=64)
    """List only the jobs on other datasets with the same column names as this one, whose specs should suit it."""


# For pages of reviewed rows and of duplicate groups, which come only as JSON.
class ShortPageQuery(Options):
    limit: int = Field(default=50, ge=0, le=500)
    """The most items in the page."""
    offset: int = Field(default=0, ge=0, le=_MAX_OFFSET)
    """How many items to skip before the page."""


class ReviewQuery(ShortPageQuery):
    rows: RowFilter = "all"
    """`changed` selects the rows with a changed cell, and `removed` those that the job removed. `all` has both."""
    column: str | None = None
    """Count a row as changed only if this column changed."""


class PreviewQuery(Options):
    suggest_expectations: bool = False
    """Also suggest `expect` rules. Unlike the profile's, they allow for the spec's repairs and mappings."""


class ProfileQuery(Options):
    target: str | None = None
    """The column to predict. Leaks, groups, time order and class balance are checked against it."""


class FormatQuery(Options):
    format: Literal["json", "csv", "parquet", "xlsx"] | None = None
    """The response's format. Default: from `Accept`, else JSON. The file formats hold the whole table."""
    index: bool = False
    """Add each row's position in the source to a file, as the column `_row`."""
    escape_formulas: bool = True
    """In CSV, put `'` before text that a spreadsheet would run as a formula. False makes the CSV exact."""
    bom: bool = False
    """Start a CSV with a byte-order mark. Excel needs it to read text that is not ASCII as UTF-8."""


class PageQuery(FormatQuery):
    limit: int = Field(default=PAGE_ROWS, ge=0, le=MAX_PAGE_ROWS)
    """The most rows in a page of JSON."""
    offset: int = Field(default=0, ge=0, le=_MAX_OFFSET)
    """How many rows to skip before the page."""


class JobDataQuery(PageQuery):
    part: Part = "all"
    """The side of the split to return. `all` is in file order, followed by the rows of a test dataset."""
    stage: Stage = "model_ready"
    """`cleaned` is every column of the file, in original units and labels, after the steps up to `impute`."""


# For a route that takes a table and answers with one.
class RowsQuery(FormatQuery, ReadQuery):
    pass


# For a route that takes its rows either from the body or from a stored dataset.
class StoredRowsQuery(ReadQuery):
    dataset_id: str | None = Field(default=None, max_length=64)
    """Take the rows from this stored dataset, in place of a body."""


class CheckQuery(NewRowsOptions, StoredRowsQuery):
    pass


class TransformQuery(TransformOptions, RowsQuery, StoredRowsQuery):
    pass


class PredictQuery(PredictOptions, RowsQuery, StoredRowsQuery):
    pass


class DownloadQuery(Options):
    download: bool = False
    """Send it as a file to save. Swagger UI then offers a link."""


class ComparisonQuery(Options):
    other: str = Field(alias="with")
    """The other job's id."""


class NamedPredictQuery(PredictQuery, VersionQuery):
    pass


class NamedCheckQuery(CheckQuery, VersionQuery):
    pass


class NamedRowsQuery(RowsQuery, VersionQuery):
    pass


class NamedTransformQuery(TransformQuery, VersionQuery):
    pass


class JobQuery(Options):
    wait: float = Field(default=0, ge=0, le=3600)
    """Wait up to this many seconds for the job to end."""
    limit: int = Field(default=PAGE_ROWS, ge=0, le=MAX_PAGE_ROWS)
    """The rows of each part in `result.cleaned_data`."""


# For submitting a job, which by default waits, so that a quick job's result comes in the same response.
class SubmitQuery(JobQuery, ReadQuery):
    wait: float = Field(default=20, ge=0, le=3600)
    """Wait up to this many seconds for the job to end."""
