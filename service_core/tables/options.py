"""What the reader can be told, and what it reports back."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from service_core.document import Document
from service_core.problems import Notice
from service_core.tables.cells import Cells


class ReadOptions(Document):
    """Each option overrides one guess of the reader."""

    encoding: str | None = Field(default=None, max_length=40)
    """The text's encoding, such as `gb18030`, `cp1252` or `utf-16`. Default: the content type's charset, or UTF-8."""
    delimiter: str | None = Field(default=None, pattern=r"^(tab|whitespace|\\t|[\t -!#-~])$")
    """The character between fields, or `tab`, or `whitespace` for runs of spaces."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other mark then groups thousands."""
    header: str | None = Field(default=None, pattern=r"^(none|[1-9][0-9]{0,5})$", coerce_numbers_to_str=True)
    """The header's line number, from 1; or `none`, which names the columns `column_1`, `column_2`..."""
    sheet: str | None = Field(default=None, coerce_numbers_to_str=True)
    """A workbook's sheet, by name or by position from 1. Default: the first visible one that holds a table."""
    day_first: bool | None = None
    """Whether 03/04/2024 is the 3rd of April."""
    missing_values: list[str] = Field(default=[], max_length=100)
    """More values that mean missing, beside the usual ones. Numbers match by value."""
    keep_footer: bool = False
    """Keep rows that look like totals, subtotals or notes."""


class ReadReport(Document):
    """How a file was read."""

    format: Literal["delimited", "xlsx", "parquet", "json", "jsonl"]
    """The file's format."""
    compression: Literal["gzip"] | None = None
    """How the file was compressed."""
    encoding: str | None = None
    """The encoding of a text file."""
    delimiter: str | None = None
    """The character between fields, or `whitespace`."""
    decimal: Literal[".", ","] | None = None
    """The file's decimal mark. A column that shows another reports its own."""
    header: int | Literal["none"] | None = None
    """The header's line number, or `none` for a file without one. Null where the format names its columns."""
    sheet: str | None = None
    """The sheet that was read."""
    day_first: bool | None = None
    """Whether dates such as 03/04/2024 were read day first. Null if there are none."""
    missing_values: list[str] = Field(default=[])
    """The extra missing markers that were asked for."""
    skipped_rows: int = 0
    """How many lines were passed over as titles, blanks, comments, totals or notes."""


@dataclass
class RawTable:
    """A table that has been found but not yet typed."""

    columns: dict[str, Cells]
    n_rows: int
    report: ReadReport
    notices: list[Notice] = field(default_factory=list)
