"""Writing a table as an xlsx workbook.

Units are shown through cell formats, so the cells stay numbers. The change log, which lists what the cleaning steps
changed, goes on further sheets.
"""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import xlsxwriter

from service_core.documents.datasets import ColumnSchema
from service_core.formats.row_numbers import RowNumbers
from service_core.formats.values.numbers import CURRENCY
from service_core.problems import Problem
from service_core.table import SYNTHETIC_ROW, Column, Table, claim_name

DATA_SHEET = "data"
# Excel's limits. The header takes one of a sheet's 1,048,576 rows.
_MAX_ROWS = 1_048_575
_MAX_COLUMNS = 16_384
_MAX_CELL_CHARACTERS = 32_767
_BATCH_ROWS = 10_000  # rows that are converted to Python values at a time
# Column widths, in characters.
_MIN_WIDTH = 13
_MIN_DATETIME_WIDTH = len("yyyy-mm-dd hh:mm:ss")
_MAX_WIDTH = 40
_MICROSECONDS_PER_DAY = 86_400e6
# Notes on the header of the change log, by column.
_CHANGE_NOTES = {
    "row": "The position among the rows of data, counted from 0.",
    "after": "For a removed duplicate, the position of the row that was kept, counted from 0.",
    "spreadsheet_row": "The number that a spreadsheet shows for this row of the uploaded file.",
    "kept_spreadsheet_row": "For a removed duplicate, the spreadsheet's number of the row that was kept.",
}


@dataclass(frozen=True)
class WorkbookExtras:
    """What a workbook can show besides the table: units, from the column schemas, and the change log.

    Both apply only to rows that are still in their original units, so other outputs leave them empty.
    """

    schemas: Sequence[ColumnSchema] = ()
    changes: Table | None = None
    row_numbers: RowNumbers | None = None  # of the file that the changes are about


def check_sheet_size(n_rows: int, n_columns: int, longest_text: int = 0) -> None:
    if n_rows > _MAX_ROWS or n_columns > _MAX_COLUMNS or longest_text > _MAX_CELL_CHARACTERS:
        detail = "A sheet holds 1,048,575 rows, 16,384 columns and 32,767 characters in a cell. Ask for csv or parquet."
        raise Problem("too_large_for_xlsx", detail, pointer="/query/format")


def write_workbook(table: Table, file: IO[bytes], index: bool, extras: WorkbookExtras) -> None:
    """Write the table to the sheet `data`. With `index`, a first column `_row` has each row's source position."""
    if index:
        rows = Column("number", np.where(table.index == SYNTHETIC_ROW, np.nan, table.index))
        table = table.replace_all_columns({claim_name("_row", set(table.columns)): rows} | table.columns)
    longest = max((len(level) for column in table.columns.values() for level in column.levels), default=0)
    check_sheet_size(len(table), len(table.columns), longest)
    with xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
        _write_sheet(book, DATA_SHEET, table, {schema.name: schema for schema in extras.schemas}, notes={})
        if extras.changes is not None:
            _write_changes(book, extras.changes, extras.row_numbers)


def _write_changes(book: Any, changes: Table, row_numbers: RowNumbers | None) -> None:
    """Write the change log, on several sheets if it has too many rows for one."""
    if row_numbers:
        changes = _with_spreadsheet_rows(changes, row_numbers)
    for number, start in enumerate(range(0, max(len(changes), 1), _MAX_ROWS), 1):
        name = "changes" if number == 1 else f"changes {number}"
        _write_sheet(book, name, changes.take(slice(start, start + _MAX_ROWS)), schemas={}, notes=_CHANGE_NOTES)


def _with_spreadsheet_rows(changes: Table, row_numbers: RowNumbers) -> Table:
    """Add the spreadsheet's numbers for the log's positions. They go last, so that no other column moves."""
    added = {"spreadsheet_row": Column("number", row_numbers.at(changes["row"].values))}
    # An entry without a column is a removed row. If it was a duplicate, `after` has the position of the kept row.
    kept = np.where(changes["column"].missing(), changes["after"].values, np.nan).astype(float)
    if not np.isnan(kept).all():
        added["kept_spreadsheet_row"] = Column("number", row_numbers.at(kept))
    return changes.updated(added)


def _write_sheet(book: Any, name: str, table: Table, schemas: dict[str, ColumnSchema], notes: dict[str, str]) -> None:
    sheet = book.add_worksheet(name)
    # By default, `write` turns text that looks like a formula or an address into one.
    sheet.add_write_handler(str, lambda sheet, row, column, text, *style: sheet.write_string(row, column, text, *style))
    clock_columns = {title for title, column in table.columns.items() if _is_clock(column, schemas.get(title))}
    styles = []
    for position, (title, column) in enumerate(table.columns.items()):
        number_format = _number_format(column, schemas.get(title))
        styles.append(book.add_format({"num_format": number_format}) if number_format else None)
        min_width = _MIN_DATETIME_WIDTH if column.kind == "datetime" else _MIN_WIDTH
        sheet.set_column(position, position, max(min(len(title) + 2, _MAX_WIDTH), min_width))
        if title in notes:
            sheet.write_comment(0, position, notes[title])
    sheet.write_row(0, 0, list(table.columns), book.add_format({"bold": True}))
    sheet.freeze_panes(1, 0)
    for start in range(0, len(table), _BATCH_ROWS):
        batch = table.take(slice(start, start + _BATCH_ROWS))
        by_column = [_sheet_values(column, title in clock_columns) for title, column in batch.columns.items()]
        for row, values in enumerate(zip(*by_column, strict=True), start + 1):
            for position, value in enumerate(values):
                if value is not None:
                    sheet.write(row, position, value, styles[position])


def _is_clock(column: Column, schema: ColumnSchema | None) -> bool:
    """Whether a column's numbers were read from times such as 14:20, and can be shown that way again."""
    if schema is None or schema.notation != "h:mm" or schema.unit not in (None, "h"):
        return False
    # A spreadsheet cannot show a negative time.
    return column.kind == "number" and not (column.values < 0).any()


def _number_format(column: Column, schema: ColumnSchema | None) -> str | None:
    """Return an Excel number format that shows the column's unit, so that the cell itself stays a number."""
    if column.kind == "datetime":
        return "yyyy-mm-dd hh:mm:ss" if (column.present() % _MICROSECONDS_PER_DAY).any() else "yyyy-mm-dd"
    if schema is None or column.kind != "number":
        return None
    if _is_clock(column, schema):
        return "[h]:mm:ss" if schema.unit else "[h]:mm"
    if schema.notation == "percent":
        return "0.0#%"
    if not schema.unit:
        return None
    unit = schema.unit.replace('"', "").replace("^2", "²").replace("^3", "³")
    return f'"{unit}"General' if re.fullmatch(CURRENCY, unit) else f'General" {unit}"'


def _sheet_values(column: Column, is_clock: bool) -> list[Any]:
    """Convert a column to the Python values that xlsxwriter takes, with None for a missing value."""
    if is_clock:
        return column.with_values(column.values / 24).to_list()  # Excel stores times in days
    if column.kind != "datetime":
        return column.to_list()
    # Excel's calendar is only right from March 1900, so earlier dates stay text.
    return [dt.datetime.fromisoformat(text) if text and text >= "1900-03" else text for text in column.to_list()]
