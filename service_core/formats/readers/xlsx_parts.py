"""Two facts about a workbook that calamine, the reading library, does not report: its memory need and percent formats.

An xlsx file is a zip archive of XML files, called parts, and the facts are read from those directly. A damaged archive
is ignored here, and left for calamine to refuse.
"""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from service_core.problems import Problem, decompressed_too_large

# calamine allocates the whole rectangle up to the last cell that has a value, at 32 bytes a cell. A sheet may span
# this many cells, plus one for each byte of its XML.
_CELLS_ALWAYS_ALLOWED = 2_000_000
# The last column and row that a sheet declares: D and 20 in `<dimension ref="A1:D20"/>`.
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z0-9]+:([A-Z]+)([0-9]+)"')
# The column and row of a cell with content, such as `<c r="B7" t="s">`, but not `<c r="B7" s="1"/>`.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})([0-9]{1,7})"[^>]*(?<!/)>')
# A built-in or custom number format that may be a percentage: `numFmtId="9"` or `formatCode="0.0%"`.
_PERCENT_STYLE = re.compile(rb'numFmtId="(?:9|10)"|formatCode="[^"]*%')
# Quoted or escaped text in a number format, such as `"%"` or `\%`, which does not make it a percentage.
_LITERAL_TEXT = re.compile(r'"[^"]*"|\\.')
_SAMPLED_ROWS = 50


@contextmanager
def _ignoring_damage() -> Iterator[None]:
    # Damaged archives raise all manner of errors in zipfile, zlib and the XML parser.
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Problem, MemoryError):
        raise
    except Exception:
        return


def check_size(data: bytes, max_bytes: int) -> None:
    """Refuse a workbook that unpacks past the limit, or whose stray cells span a huge empty range."""
    with _ignoring_damage(), zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > max_bytes:
            raise decompressed_too_large(max_bytes)
        for entry in archive.infolist():
            if re.search(r"worksheets/[^/]*\.xml$", entry.filename):
                _check_cell_range(archive, entry)


def _check_cell_range(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
    """Refuse a sheet whose filled cells span a range far larger than its size in bytes explains."""
    max_cells = _CELLS_ALWAYS_ALLOWED + entry.file_size
    with archive.open(entry) as sheet:
        start = sheet.read(4096)
        dimension = _DIMENSION.search(start)
        if dimension and _column_number(dimension[1]) * int(dimension[2]) <= max_cells:
            return
        # A far cell that only has a style counts in the dimension, but costs nothing.
        cells = _FILLED_CELL.findall(start + sheet.read())
    column = max({letters for letters, _ in cells}, key=_column_number, default=b"A")
    row = max((int(number) for _, number in cells), default=1)
    if _column_number(column) * row > max_cells:
        detail = (
            f"A sheet is nearly empty, but has cells as far out as column {column.decode()} and row {row}. "
            "Delete the stray cells (Ctrl+End goes to them), or copy the table to a new workbook."
        )
        raise Problem("too_sparse", detail)


def _column_number(letters: bytes) -> int:
    """Convert a column's letters to its number: A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = number * 26 + letter - ord("A") + 1
    return number


def percent_columns(data: bytes, sheet_name: str, first_line: int) -> set[int]:
    """Return the positions of the columns that are formatted as percentages, which show 25% and store 0.25.

    A column counts if all of its numbers have such a format, in a sample of rows from `first_line` on.
    """
    is_percent: dict[int, bool] = {}
    with _ignoring_damage(), zipfile.ZipFile(io.BytesIO(data)) as archive:
        if _PERCENT_STYLE.search(archive.read("xl/styles.xml")):
            import openpyxl  # slow, so it is only asked about workbooks that have such a style

            sheet = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)[sheet_name]
            for row in sheet.iter_rows(min_row=first_line, max_row=first_line + _SAMPLED_ROWS):
                for position, cell in enumerate(row):
                    if isinstance(cell.value, int | float):
                        has_percent_format = "%" in _LITERAL_TEXT.sub("", cell.number_format)
                        is_percent[position] = has_percent_format and is_percent.get(position, True)
    return {position for position, is_always_percent in is_percent.items() if is_always_percent}
