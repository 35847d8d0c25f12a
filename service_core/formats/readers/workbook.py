"""Spreadsheets. Cells become text, so that a sheet and the CSV saved from it take the same path."""

import io
from collections.abc import Collection
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from service_core.documents.datasets import ColumnSchema, ReadOptions, ReadReport
from service_core.formats.raw_table import RawTable, boolean_schema
from service_core.formats.readers import archive
from service_core.formats.readers.body import table_from_grid
from service_core.formats.readers.grid import Grid
from service_core.formats.readers.header import find_start, head_of
from service_core.formats.readers.names import check_width
from service_core.formats.readers.shape import Row
from service_core.formats.sheets import DATA_SHEET
from service_core.formats.values.cells import are_booleans, cell_text, rows_equal
from service_core.problems import Problem, did_you_mean, listed, notice, quoted


def read_workbook(data: bytes, options: ReadOptions, expected: Collection[str], most_bytes: int) -> RawTable:
    archive.check_size(data, most_bytes)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheet = _named_sheet(book, options.sheet) if options.sheet else _first_table(book)
        check_width(sheet.width)
        values = _values(sheet)
    except CalamineError as error:
        raise archive.not_a_workbook(data, error) from error
    rows = [Row(line, [cell_text(value) for value in cells]) for line, cells in enumerate(values, 1)]
    start = find_start(head_of(rows, options), options, expected)
    grid = Grid.from_rows(rows[start.first_line - 1 : options.last_row])
    report = ReadReport(format="xlsx", sheet=sheet.name)
    table, positions = table_from_grid(grid, start, options, report, is_new_rows=bool(expected))

    in_percent = archive.percent_columns(data, sheet.name, start.first_line)
    data_rows = [values[line - 1] for line in grid.lines.tolist()]
    for name, position in zip(table.columns, positions, strict=True):
        if are_booleans(row[position] for row in data_rows if row[position] != ""):
            table.declared[name] = boolean_schema(name)
        elif _margin(sheet) + position in in_percent:
            table.declared[name] = ColumnSchema(name=name, type="number", notation="percent")
    if empty := [name for name, cells in table.columns.items() if rows_equal(cells, "").all()]:
        message = f"There are no values in {listed(empty)}. If it holds formulas, open and save the workbook first."
        table.notices.append(notice("empty_column", message, empty))
    if not options.sheet and (others := [name for name in book.sheet_names if name != sheet.name]):
        message = f"Read the sheet {quoted(sheet.name)}. Set `sheet` to read another: {listed(others)}."
        table.notices.append(notice("other_sheets", message, (), "info"))
    return table


def _margin(sheet: CalamineSheet) -> int:
    return sheet.start[1] if sheet.start else 0


def _values(sheet: CalamineSheet) -> list[list[Any]]:
    values = sheet.to_python(skip_empty_area=False)
    # A cell merged down over several rows holds for each of them. One merged across is a title or a group's name.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for cells in values[top + 1 : bottom + 1]:
            cells[left : left + 1] = values[top][left : left + 1]
    margin = _margin(sheet)
    return [cells[margin:] for cells in values]


def _named_sheet(book: CalamineWorkbook, wanted: str) -> CalamineSheet:
    by_position = {str(position): name for position, name in enumerate(book.sheet_names, 1)}
    name = wanted if wanted in book.sheet_names else by_position.get(wanted)
    if name is None:
        detail = f"The workbook has no sheet {quoted(wanted)}. {did_you_mean(wanted, book.sheet_names)}"
        raise Problem("unknown_sheet", detail, pointer="/query/sheet")
    return book.get_sheet_by_name(name)


def _first_table(book: CalamineWorkbook) -> CalamineSheet:
    """The first visible sheet that is more than a cover or a few notes."""
    small = []
    for about in book.sheets_metadata:
        if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet:
            sheet = book.get_sheet_by_name(about.name)
            if about.name == DATA_SHEET or (sheet.height > 10 and sheet.width > 1):
                return sheet
            small.append(sheet)
    if not small:
        raise Problem("empty_file", "The workbook has no visible sheet. Name one with `sheet`.")
    tables = [sheet for sheet in small if sheet.height > 2 and sheet.width > 1]
    return tables[0] if tables else max(small, key=lambda sheet: sheet.height * sheet.width)
