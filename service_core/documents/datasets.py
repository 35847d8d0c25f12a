"""The options for reading a file, and the report of how it was read."""

from typing import Literal

from pydantic import ConfigDict, Field

from service_core.documents.base import Document, optional
from service_core.documents.notices import Notice


class ReadOptions(Document):
    """Each option overrides one guess of the reader."""

    model_config = ConfigDict(use_attribute_docstrings=True)  # FastAPI describes query options by their fields

    encoding: str | None = Field(default=None, max_length=40)
    """The text's encoding, such as `gb18030`, `cp1252` or `utf-16`. Default: the content type's charset, or UTF-8."""
    delimiter: str | None = Field(default=None, pattern=r"^(tab|whitespace|\\t|[\t -!#-~])$")
    """The character between fields, or `tab`, or `whitespace` for runs of spaces."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other mark then groups thousands."""
    header: str | None = Field(default=None, pattern=r"^(none|[1-9][0-9]{0,5})$", coerce_numbers_to_str=True)
    """The header's line number, from 1; or `none`, which names the columns `column_1`, `column_2`..."""
    first_row: int | None = Field(default=None, ge=1, le=10**9)
    """The line number of the first row of data. Default: the first below the header and any rows of units."""
    last_row: int | None = Field(default=None, ge=1, le=10**9)
    """The line number of the last row of data. Default: the last above any totals and notes."""
    sheet: str | None = Field(default=None, coerce_numbers_to_str=True)
    """A workbook's sheet, by name or by position from 1. Default: the first visible one that holds a table."""
    day_first: bool | None = None
    """Whether 03/04/2024 is the 3rd of April."""
    missing_values: list[str] = Field(default=[], max_length=100)
    """More values that mean missing, beside the usual ones. Numbers match by value."""
    keep_footer: bool = False
    """Keep rows that look like totals, wherever they stand, and notes below the table."""


class ReadReport(Document):
    """How a file was read."""

    format: Literal["delimited", "xlsx", "parquet", "json", "jsonl", "feather", "stata", "spss", "sas"]
    """The file's format. `xlsx` stands for any workbook, including xls and ods."""
    compression: Literal["gzip", "zip"] | None = None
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
    """How many lines were skipped as titles, blanks, comments, totals or notes."""
    row_numbers: list[list[int]] | None = optional()
    """How a spreadsheet numbers the rows, as pairs of a row's position and its number. Numbers rise by one until the
    next pair. Absent for formats without lines, and past 1,000 pairs."""


ColumnType = Literal["number", "category", "datetime", "text"]


Notation = Literal["h:mm", "m:ss", "magnitudes", "flag", "percent"]


class ColumnSchema(Document):
    """How a column's cells are read."""

    name: str
    """The column's name."""
    type: ColumnType
    """What the cells hold."""
    unit: str | None = None
    """The unit of the numbers. Cells in other units are converted to it."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for cells such as 1,234 that do not show it themselves."""
    day_first: bool | None = None
    """Whether 03/04/2024 is the 3rd of April."""
    format: str | None = None
    """The dates' `strptime` pattern, or `serial` or `swapped`."""
    missing_values: list[str] = Field(default=[])
    """Values that mean missing, beside the usual markers."""
    placeholders: list[str] = Field(default=[])
    """Words among the values. They are missing in this column, in new rows too, and are kept as notes."""
    foreign_units: list[str] = Field(default=[])
    """Units that were seen but cannot be converted to `unit`. Such cells stay missing in new rows."""
    remarks: list[str] = Field(default=[])
    """Remarks and flags beside numbers, such as `<` or `p`. Such a cell gives its number, and is kept as a note."""
    conversions: Literal["listed", "declared", "any"] = "any"
    """Which spellings of other units are converted: those on the list of unambiguous ones, to a unit that is on it
    too or that the spec declared; or, for a column that was stored in format 1, any that pint knows."""
    notation: Notation | None = None
    """How the numbers were written: as hours and minutes, as minutes and seconds, with `k` and `M`, as only 0
    and 1, or as fractions that a spreadsheet shows in percent."""
    zone: Literal["local", "utc"] | None = None
    """Whether times are local, or had offsets and were converted to UTC."""
    first_year: int | None = Field(default=None, ge=1, le=9900)
    """The earliest year that two digits can mean, if it is not 1969."""
    order: list[str] | None = None
    """The labels from lowest to highest, if the file declares that."""
    language: str | None = optional(max_length=10)
    """The language of the month names, such as `fr`, if it is not English."""
    keeps_null: bool | None = optional()
    """True if `Null` is a label. It is missing in columns that were stored before version 0.3.0."""
    boolean: bool | None = optional()
    """True if the source typed the cells as booleans, as Parquet, DataFrames, JSON and workbooks can. The column is
    then a category with the labels `true` and `false`. The text "true" in a CSV file is an ordinary label."""


class DatasetColumn(ColumnSchema):
    """A column as it was read."""

    missing: int
    """How many cells are missing."""
    repaired: int
    """How many cells were read from another format or unit than the plain one."""


class DatasetSummary(Document):
    """What was read from a file."""

    n_rows: int
    """The number of data rows."""
    columns: list[DatasetColumn]
    """The columns, in the file's order."""
    read: ReadReport
    """How the file was read. Query options override each guess."""
    warnings: list[Notice]
    """What was skipped, could not be read, or is ambiguous."""
    sha256: str
    """A hash of the names and values as read, whatever the file's format."""
