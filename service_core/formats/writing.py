"""Tables out: JSON, CSV, Parquet and xlsx, with users' text staying text."""

import re
from collections.abc import Sequence
from typing import IO, Any, Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from service_core import limits
from service_core.documents.notices import Notice
from service_core.formats.arrow import to_arrow, to_plain_arrow
from service_core.formats.sheets import WorkbookExtras, write_workbook
from service_core.formats.threads import map_in_threads
from service_core.problems import require_at_most
from service_core.table import SYNTHETIC_ROW, Column, Table

FileFormat = Literal["csv", "parquet", "xlsx"]

_FORMULA = re.compile(r"[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+][0-9]+(\.[0-9]+)?")
_DAY = 86_400e6
_PIECE_CELLS = 1 << 16
_FEWEST_PIECE_ROWS = 128
_PIECES_IN_MEMORY = 32


def table_page(
    table: Table, total: int | None = None, next_page: str | None = None, notices: Sequence[Notice] = ()
) -> dict[str, Any]:
    """A TablePage as plain values: validating a million cells again would cost more than computing them."""
    # Numbers skip `to_list`, since `to_json` writes NaN as null anyway.
    lists = [c.values.tolist() if c.kind == "number" else c.to_list() for c in table.columns.values()]
    return {
        "columns": list(table.columns),
        "index": _index_list(table),
        "data": list(zip(*lists, strict=True)) if lists else [()] * len(table),
        "total": len(table) if total is None else total,
        "next": next_page,
        "warnings": [item.model_dump() for item in notices],
    }


def to_json(value: Any) -> bytes:
    return orjson.dumps(value)


def _index_list(table: Table) -> list[int | None]:
    return [None if row == SYNTHETIC_ROW else row for row in table.index.tolist()]


def write_file(
    table: Table,
    file: IO[bytes],
    file_format: FileFormat,
    *,
    index: bool = False,
    escape_formulas: bool = True,
    notices: Sequence[Notice] = (),
    extras: WorkbookExtras | None = None,
) -> None:
    if file_format == "csv":
        _write_csv(table, file, index, escape_formulas)
    elif file_format == "xlsx":
        write_workbook(table, file, index, extras or WorkbookExtras())
    else:
        # pandas reads this key into `DataFrame.attrs`.
        about = {"PANDAS_ATTRS": to_json({"warnings": [item.model_dump() for item in notices]})}
        pq.write_table(to_plain_arrow(table, index=index).replace_schema_metadata(about), file)


def _escaped(text: Any) -> Any:
    """A leading apostrophe stops spreadsheets from running the text as a formula."""
    is_formula = isinstance(text, str) and _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text)
    return "'" + text if is_formula else text


def _escaped_column(column: Column) -> Column:
    if column.kind == "mixed":
        return column.with_values(np.array([_escaped(value) for value in column.values], dtype=object))
    return column._replace(levels=tuple(map(_escaped, column.levels)))


def _write_csv(table: Table, file: IO[bytes], index: bool, escape_formulas: bool) -> None:
    if escape_formulas:
        table = table.with_columns({name: _escaped_column(column) for name, column in table.columns.items()})
    arrow = to_arrow(table, index=index)
    for name in table.names_of("datetime"):
        moments = table[name].present()
        if not (moments % _DAY).any():
            text = arrow[name].cast(pa.date32())
        else:
            exact = arrow[name] if (moments % 1e6).any() else arrow[name].cast(pa.timestamp("s"))
            text = pc.replace_substring(exact.cast(pa.string()), " ", "T")
        arrow = arrow.set_column(arrow.column_names.index(name), name, text)
    if arrow.num_columns == 1:
        # A lone missing cell would be an empty line, which most readers skip.
        arrow = pa.table([arrow.column(0).cast(pa.string()).fill_null("")], arrow.column_names)
    if escape_formulas:
        arrow = arrow.rename_columns([_escaped(name) for name in arrow.column_names])
    _write_lines(arrow, file)


def _write_lines(arrow: pa.Table, file: IO[bytes]) -> None:
    """Arrow's writer has one thread, and turning numbers into text is most of a large transform."""
    step = max(_FEWEST_PIECE_ROWS, _PIECE_CELLS // max(arrow.num_columns, 1))

    def piece(start: int) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=start == 0, batch_size=4096)
        pyarrow.csv.write_csv(arrow.slice(start, step), sink, options)
        return sink.getvalue()

    starts = range(0, max(arrow.num_rows, 1), step)
    for first in range(0, len(starts), _PIECES_IN_MEMORY):
        file.writelines(map_in_threads(piece, starts[first : first + _PIECES_IN_MEMORY], arrow.num_rows))


def check_json_size(n_cells: int) -> None:
    fix = "Ask for fewer rows, or for `format=csv` or `format=parquet`."
    require_at_most(n_cells, limits.JSON_CELLS, "The number of cells in an answer in JSON", fix, "/query/format")
