"""Reading xlsx, xlsb, xls and ods workbooks with the calamine library.

One sheet is chosen, and its cells become text, so that `layout.find_table` treats it like the CSV saved from it.
Boolean cells and percent formats, which that text would lose, are passed on as declared column types.
"""

import io
import re
from collections.abc import Collection, Iterator
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from service_core.documents.datasets import ColumnSchema, ReadOptions, ReadReport
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable, boolean_schema
from service_core.formats.readers import xlsx_parts
from service_core.formats.readers.grid import Grid
from service_core.formats.readers.header import TableStart, find_expected_names
from service_core.formats.readers.layout import RowSource, find_table
from service_core.formats.readers.names import check_width
from service_core.formats.readers.shape import Row, Shape
from service_core.formats.sheets import DATA_SHEET
from service_core.formats.values.cells import are_booleans, cell_text, rows_equal
from service_core.problems import Problem, did_you_mean, listed, notice, quoted

_SAMPLED_ROWS = 60
_LONG_SHEET_ROWS = 200  # a table this long is taken without opening the later sheets
_MIN_TABLE_ROWS = (11, 3)  # a sheet with the first number of rows is preferred to one with only the second
# Names of sheets that hold documentation rather than data.
_NOTES_SHEET = re.compile(
    r"\b(notes?|read ?me|about|info(rmation)?|cover|contents?|toc|index|intro(duction)?|instructions?|meta ?data"
    r"|legend|glossary|dictionary|codebook|definitions?|hinweise|inhalt|sommaire|notas)\b|说明|目录",
    re.IGNORECASE,
)


def read_workbook(
    data: bytes, options: ReadOptions, expected: Collection[str], max_bytes: int, *, is_ods: bool
) -> RawTable:
    """Read the sheet that the options name, or else the one most likely to hold the data.

    For rows sent to a fitted pipeline, `expected` has its input names. `max_bytes` limits the unpacked size.
    """
    xlsx_parts.check_size(data, max_bytes)
    has_merged_cells = not is_ods  # calamine cannot list those of an ods file
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [_named_sheet(book, options.sheet)] if options.sheet else _visible_sheets(book)
        sheets = (book.get_sheet_by_name(name, load_merged_cells=has_merged_cells) for name in names)
        sheet, alternative = _choose_sheet(sheets, expected)
        check_width(sheet.width)
        values = _cell_values(sheet, has_merged_cells)
    except CalamineError as error:
        detail = f"The workbook is damaged, cut short or locked ({error}). Save it as .xlsx without a password."
        raise Problem("unreadable_file", detail) from error
    rows = _as_rows(values)

    def grid(start: TableStart, last_line: int | None) -> Grid:
        return Grid.from_rows(rows[start.first_line - 1 : last_line])

    # `find_table` looks for the header in `rows`, and then loads the data with `grid`. It also returns each data row's
    # line number, from 1, and each column's position. A line is a row of the sheet, even if a cell has a line break.
    source = RowSource(rows=lambda: rows, grid=grid, counts_line_breaks=False)
    table, lines, positions = find_table(source, options, ReadReport(format="xlsx", sheet=sheet.name), expected)

    percent_positions = xlsx_parts.percent_columns(data, sheet.name, int(lines[0]))
    data_rows = [values[line - 1] for line in lines.tolist()]
    for name, position in zip(table.columns, positions, strict=True):
        if are_booleans(row[position] for row in data_rows if row[position] != ""):
            table.declared[name] = boolean_schema(name)
        elif _left_margin(sheet) + position in percent_positions:
            table.declared[name] = ColumnSchema(name=name, type="number", notation="percent")
    if empty := [name for name, cells in table.columns.items() if rows_equal(cells, "").all()]:
        message = f"There are no values in {listed(empty)}. If it holds formulas, open and save the workbook first."
        table.notices.append(notice("empty_column", message, empty))
    if not options.sheet and len(book.sheet_names) > 1:
        table.notices.append(_other_sheets_notice(book, sheet, alternative))
    return table


def _as_rows(values: list[list[Any]]) -> list[Row]:
    return [Row(line, [cell_text(value) for value in cells]) for line, cells in enumerate(values, 1)]


def _left_margin(sheet: CalamineSheet) -> int:
    """Count the empty columns to the left of the sheet's cells."""
    return sheet.start[1] if sheet.start else 0


def _cell_values(sheet: CalamineSheet, has_merged_cells: bool) -> list[list[Any]]:
    """Return the sheet's rows from row 1, without the left margin, and with vertically merged cells filled down."""
    values = sheet.to_python(skip_empty_area=False)
    # A cell that is merged downwards applies to each of its rows. One merged across is a title or a group's name.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merged_cells else ():
        for cells in values[top + 1 : bottom + 1]:
            cells[left : left + 1] = values[top][left : left + 1]
    margin = _left_margin(sheet)
    return [cells[margin:] for cells in values]


def _named_sheet(book: CalamineWorkbook, wanted: str) -> str:
    """Return the name of the sheet that the user asked for, by name or by its position from 1."""
    by_position = {str(position): name for position, name in enumerate(book.sheet_names, 1)}
    name = wanted if wanted in book.sheet_names else by_position.get(wanted)
    if name is None:
        detail = f"The workbook has no sheet {quoted(wanted)}. {did_you_mean(wanted, book.sheet_names)}"
        raise Problem("unknown_sheet", detail, pointer="/query/sheet")
    return name


def _visible_sheets(book: CalamineWorkbook) -> list[str]:
    visible_worksheet = (SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet)
    names = [
        metadata.name for metadata in book.sheets_metadata if (metadata.visible, metadata.typ) == visible_worksheet
    ]
    if not names:
        raise Problem("empty_file", "The workbook has no visible sheet. Name one with `sheet`.")
    return names


def _n_cells(sheet: CalamineSheet) -> int:
    return sheet.height * sheet.width


def _choose_sheet(sheets: Iterator[CalamineSheet], expected: Collection[str]) -> tuple[CalamineSheet, str | None]:
    """Choose the first sheet that holds a table, rather than a cover or notes.

    Also returns the name of another sheet that the user may have meant, or None. That is a much larger table, or one
    with numbers or dates where the chosen sheet has none.
    """
    opened = []
    with_typed_columns = []  # the sheets that have a column of numbers or dates
    for sheet in sheets:
        opened.append(sheet)
        head = [row for row in _as_rows(sheet.to_python(nrows=_SAMPLED_ROWS)) if row.n_filled]
        # A sheet is taken at once if it has the name that this service gives its own output, or the expected columns.
        if sheet.name == DATA_SHEET or find_expected_names(head, expected) is not None:
            return sheet, None
        # A shape's `kinds` are its columns of numbers or dates.
        if head and sheet.width > 1 and Shape.of(head).kinds and not _NOTES_SHEET.search(sheet.name):
            with_typed_columns.append(sheet)
            if sheet.height > _LONG_SHEET_ROWS and not expected:
                break
    largest = max(opened, key=_n_cells)
    largest_typed_size = max(map(_n_cells, with_typed_columns), default=0)

    def is_notes(sheet: CalamineSheet) -> bool:
        # A sheet of text alone may be the data, but not if a larger one has numbers or dates.
        is_outranked = sheet not in with_typed_columns and _n_cells(sheet) < largest_typed_size
        return sheet.width < 2 or is_outranked or _NOTES_SHEET.search(sheet.name) is not None

    tables = [
        sheet for min_rows in _MIN_TABLE_ROWS for sheet in opened if sheet.height >= min_rows and not is_notes(sheet)
    ]
    chosen = tables[0] if tables else largest
    alternatives = [sheet for sheet in tables if _n_cells(sheet) > 2 * _n_cells(chosen)]
    if chosen not in with_typed_columns:
        alternatives += with_typed_columns
    return chosen, alternatives[0].name if alternatives else None


def _other_sheets_notice(book: CalamineWorkbook, sheet: CalamineSheet, alternative: str | None) -> Notice:
    others = listed(name for name in book.sheet_names if name != sheet.name)
    doubt = f", but {quoted(alternative)} may hold the data" if alternative else ""
    message = f"Read the sheet {quoted(sheet.name)}{doubt}. Set `sheet` to read another: {others}."
    return notice("other_sheets", message, (), "warning" if alternative else "info")
