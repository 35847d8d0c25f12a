"""The options for reading an uploaded file, and the description of what was read.

The reader guesses a file's layout and each column's type. A column's `ColumnSchema` is stored with a fitted pipeline,
so that new rows are read in the same way as the training rows.
"""

from typing import Literal

from pydantic import ConfigDict, Field

from service_core.documents.base import Document, optional
from service_core.documents.notices import Notice


class ReadOptions(Document):
    """Options for reading a file. Each overrides something that would otherwise be detected."""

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
    """Extra values that mean missing, in addition to the usual markers. Numbers match by value, not by spelling."""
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
    """The file's decimal mark. A column that uses the other mark says so in its own `decimal`."""
    header: int | Literal["none"] | None = None
    """The header's line number, or `none` for a file without one. Null for formats that store column names, such as
    Parquet."""
    n_fields: int | None = optional()
    """For a file without a header, the number of fields in a row, including those that are empty throughout."""
    sheet: str | None = None
    """The sheet that was read."""
    day_first: bool | None = None
    """Whether dates such as 03/04/2024 were read day first. Null if there are none."""
    missing_values: list[str] = Field(default=[])
    """The extra missing markers that were asked for."""
    skipped_rows: int = 0
    """How many lines were skipped as titles, blanks, comments, totals or notes."""
    row_numbers: list[list[int]] | None = optional()
    """The row numbers that a spreadsheet would show, as pairs of a row's position in the dataset and its number in the
    file. Numbers rise by one until the next pair. Absent for formats without lines, or if there would be over 1,000
    pairs."""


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
    """The dates' `strptime` pattern. `serial` means a spreadsheet's day numbers, and `swapped` means dates in which a
    spreadsheet exchanged the day and the month."""
    missing_values: list[str] = Field(default=[])
    """Values that mean missing, beside the usual markers."""
    placeholders: list[str] = Field(default=[])
    """Words that stand in place of a value in this column. They are read as missing, in new rows too, and their text is
    kept in a note column."""
    foreign_units: list[str] = Field(default=[])
    """Units that were seen but cannot be converted to `unit`. Such cells stay missing in new rows."""
    remarks: list[str] = Field(default=[])
    """Remarks and flags beside numbers, such as `<` or `p`. Such a cell is read as its number, and its text is kept in
    a note column."""
    conversions: Literal["listed", "declared", "any"] = "any"
    """Which other units are converted to `unit`. `listed`: those on a built-in list of unambiguous spellings, if `unit`
    is on that list too. `declared`: the same, to a `unit` that the spec declared. `any`: every unit that the pint
    library knows, as in columns that were stored in format 1."""
    notation: Notation | None = None
    """How the numbers were written. `h:mm`: hours and minutes. `m:ss`: minutes and seconds. `magnitudes`: with suffixes
    such as `k` and `M`. `flag`: only 0 and 1. `percent`: fractions that a spreadsheet shows in percent."""
    zone: Literal["local", "utc"] | None = None
    """Whether times are local, or had offsets and were converted to UTC."""
    first_year: int | None = Field(default=None, ge=1, le=9900)
    """The earliest year that a two-digit year can mean. Null means 1969."""
    order: list[str] | None = None
    """The labels from lowest to highest, if the file declares that."""
    language: str | None = optional(max_length=10)
    """The language of the month names, such as `fr`, if it is not English."""
    keeps_null: bool | None = optional()
    """True if the text `Null` is an ordinary label. Columns that were stored before version 0.3.0 read it as a missing
    value."""
    whole_numbers: bool | None = optional()
    """True if the type `number` was inferred from whole numbers alone, which may be codes. A cell of new rows that a
    number cannot hold, such as `02134`, is then returned as it was written."""
    boolean: bool | None = optional()
    """True if the source typed the cells as booleans, as Parquet, DataFrames, JSON and workbooks can. The column is
    then a category with the labels `true` and `false`. The text "true" in a CSV file is an ordinary label."""


class DatasetColumn(ColumnSchema):
    """A column as it was read."""

    missing: int
    """How many cells are missing."""
    repaired: int
    """How many cells had to be converted from another notation or unit."""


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
