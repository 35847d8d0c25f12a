"""Writing tables as JSON, CSV, Parquet or xlsx, for downloads and for the output of `transform` and `predict`.

A table is written whole, or one block of consecutive rows at a time. By default, CSV text that a spreadsheet would run
as a formula is escaped, which guards against CSV injection.

A `TablePage` is the API's JSON form of a table. A table's index holds each row's position in its source, or
`SYNTHETIC_ROW` for a row that a step made up, as SMOTE does.
"""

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
from service_core.formats.output_types import OutputType, OutputTypes
from service_core.formats.sheets import WorkbookExtras, check_sheet_size, write_workbook
from service_core.formats.threads import map_in_threads
from service_core.problems import require_at_most
from service_core.table import SYNTHETIC_ROW, Column, Table, join_columns

FileFormat = Literal["csv", "parquet", "xlsx"]

_FORMULA = re.compile(r"[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+][0-9]+(\.[0-9]+)?")
# CSV is formatted in pieces of about this many cells, several at once. Only a few are held before they are written.
_PIECE_CELLS = 1 << 16
_MIN_PIECE_ROWS = 128
_PIECES_IN_MEMORY = 32


def table_page(
    table: Table, total: int | None = None, next_page: str | None = None, notices: Sequence[Notice] = ()
) -> dict[str, Any]:
    """Return a `TablePage` as plain values, since validating a million cells would cost more than computing them."""
    return {
        "columns": list(table.columns),
        "index": _index_list(table),
        "data": _rows(table),
        "total": len(table) if total is None else total,
        "next": next_page,
        "warnings": [item.model_dump() for item in notices],
    }


def _rows(table: Table) -> list[tuple[Any, ...]]:
    # Numbers skip `to_list`, since `to_json` writes NaN as null anyway.
    lists = [
        column.values.tolist() if column.kind == "number" else column.to_list() for column in table.columns.values()
    ]
    return list(zip(*lists, strict=True)) if lists else [()] * len(table)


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
    """Write a whole table. With `index`, the first column holds each row's position in the source."""
    writer = writer_for(file, file_format, index=index, escape_formulas=escape_formulas, extras=extras)
    writer.write(table)
    writer.finish(notices)


def writer_for(
    file: IO[bytes],
    file_format: FileFormat | None,
    *,
    index: bool = False,
    escape_formulas: bool = True,
    extras: WorkbookExtras | None = None,
) -> "TableWriter":
    """Return the writer for a format. None stands for the JSON of a `TablePage`."""
    if file_format == "csv":
        return _CsvWriter(file, index, escape_formulas)
    if file_format == "parquet":
        return _ParquetWriter(file, index)
    if file_format == "xlsx":
        return _WorkbookWriter(file, index, extras or WorkbookExtras())
    return _JsonWriter(file, index)


class TableWriter:
    """Writes a table block by block to a file that can be rewound.

    If a block needs a wider type for some column than the earlier blocks were written with, such as times of day after
    plain dates, `needs_restart` becomes true. The caller still passes the remaining blocks to `write`, which only notes
    their types. It then calls `restart`, and writes every block again.
    """

    def __init__(self, file: IO[bytes], index: bool) -> None:
        self._file = file
        self._index = index
        self._origin = file.tell()
        self._types = OutputTypes()
        self._n_blocks = 0

    @property
    def needs_restart(self) -> bool:
        return self._types.were_widened

    def write(self, table: Table) -> None:
        table = self._types.conform(table)  # widens the types so far to hold this block, and converts it to them
        if not self.needs_restart:
            self._write(table)
            self._n_blocks += 1

    def restart(self, *, keep_types: bool) -> None:
        """Discard what was written. Pass `keep_types=False` if the rows will be different this time."""
        self._types = self._types if keep_types else OutputTypes()
        self._file.seek(self._origin)
        self._file.truncate()
        self._types.were_widened = False
        self._n_blocks = 0

    def finish(self, notices: Sequence[Notice], changed: dict[str, dict[str, int]] | None = None) -> None:
        """Complete the file. JSON and Parquet store the warnings.

        JSON also stores `changed`, the number of changed cells by step and column.
        """

    def close(self) -> None:
        """Release the file, whether or not it was finished."""

    def _write(self, table: Table) -> None:
        raise NotImplementedError


class _JsonWriter(TableWriter):
    """Writes the JSON of a `TablePage`. It is for new rows, whose positions are consecutive from 0."""

    _n_rows = 0

    def write(self, table: Table) -> None:
        # Every JSON value carries its own type, so the blocks need not agree.
        if not self._n_blocks:
            self._file.write(b'{"columns":%b,"data":[' % to_json(list(table.columns)))
            self._n_rows = 0
        check_json_size((self._n_rows + len(table)) * len(table.columns))
        if len(table):
            separator = b"," if self._n_rows else b""
            self._file.write(separator + to_json(_rows(table))[1:-1])  # without the list's brackets
        self._n_rows += len(table)
        self._n_blocks += 1

    def finish(self, notices: Sequence[Notice], changed: dict[str, dict[str, int]] | None = None) -> None:
        rest: dict[str, Any] = {
            "index": np.arange(self._n_rows),
            "total": self._n_rows,
            "next": None,
            "warnings": [item.model_dump() for item in notices],
        }
        if changed is not None:
            rest["changed"] = changed
        # Close the `data` list, and continue the same object by leaving out the opening brace of `rest`.
        self._file.write(b"]," + orjson.dumps(rest, option=orjson.OPT_SERIALIZE_NUMPY)[1:])


class _ParquetWriter(TableWriter):
    _writer: Any = None

    def _write(self, table: Table) -> None:
        arrow = to_plain_arrow(table, index=self._index)
        if self._writer is None:
            # With a stored Arrow schema, readers would ignore the warnings, which are added at the end.
            self._writer = pq.ParquetWriter(self._file, arrow.schema, store_schema=False)
        self._writer.write_table(arrow)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def restart(self, *, keep_types: bool) -> None:
        self.close()
        super().restart(keep_types=keep_types)

    def finish(self, notices: Sequence[Notice], changed: dict[str, dict[str, int]] | None = None) -> None:
        # pandas reads this key into `DataFrame.attrs`.
        attrs = to_json({"warnings": [item.model_dump() for item in notices]})
        self._writer.add_key_value_metadata({"PANDAS_ATTRS": attrs})
        self.close()


class _WorkbookWriter(TableWriter):
    """Collects the blocks and writes the xlsx file at the end, since a column's format depends on all its cells."""

    def __init__(self, file: IO[bytes], index: bool, extras: WorkbookExtras) -> None:
        super().__init__(file, index)
        self._extras = extras
        self._blocks: list[Table] = []

    def _write(self, table: Table) -> None:
        self._blocks[self._n_blocks :] = [table]  # after a restart, this also drops the earlier pass's blocks
        check_sheet_size(sum(map(len, self._blocks)), len(table.columns))

    def finish(self, notices: Sequence[Notice], changed: dict[str, dict[str, int]] | None = None) -> None:
        columns = {name: join_columns([block[name] for block in self._blocks]) for name in self._blocks[0].columns}
        table = Table(columns, np.concatenate([block.index for block in self._blocks]))
        write_workbook(table, self._file, self._index, self._extras)


class _CsvWriter(TableWriter):
    def __init__(self, file: IO[bytes], index: bool, escape_formulas: bool) -> None:
        super().__init__(file, index)
        self._escape_formulas = escape_formulas

    def _write(self, table: Table) -> None:
        if self._escape_formulas:
            table = table.replace_all_columns({name: _escaped_column(column) for name, column in table.columns.items()})
        arrow = to_arrow(table, index=self._index)
        for name in table.names_of("datetime"):
            text = _iso_text(arrow[name], self._types.by_column[name])
            arrow = arrow.set_column(arrow.column_names.index(name), name, text)
        if arrow.num_columns == 1:
            # A lone missing cell would be an empty line, which most readers skip.
            arrow = pa.table([arrow.column(0).cast(pa.string()).fill_null("")], arrow.column_names)
        if self._escape_formulas:
            arrow = arrow.rename_columns([_escaped(name) for name in arrow.column_names])
        _write_lines(arrow, self._file, with_header=not self._n_blocks)


def _iso_text(moments: pa.ChunkedArray, precision: OutputType) -> pa.ChunkedArray:
    """Convert datetimes to what the CSV writer prints as ISO 8601, to the day, the second or the microsecond."""
    if precision == "date":
        return moments.cast(pa.date32())
    at_precision = moments if precision == "microsecond" else moments.cast(pa.timestamp("s"))
    return pc.replace_substring(at_precision.cast(pa.string()), " ", "T")


def _escaped(text: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Return other values unchanged."""
    is_formula = isinstance(text, str) and _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text)
    return "'" + text if is_formula else text


def _escaped_column(column: Column) -> Column:
    # A mixed column holds Python objects. Any other keeps its text, if it has any, in its distinct `levels`.
    if column.kind == "mixed":
        return column.with_values(np.array([_escaped(value) for value in column.values], dtype=object))
    return column._replace(levels=tuple(map(_escaped, column.levels)))


def _write_lines(arrow: pa.Table, file: IO[bytes], *, with_header: bool) -> None:
    """Write a table as CSV, formatting its pieces in several threads.

    Arrow's own writer uses one thread, and formatting numbers takes most of the time of a large transform.
    """
    piece_rows = max(_MIN_PIECE_ROWS, _PIECE_CELLS // max(arrow.num_columns, 1))

    def format_piece(start: int) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=with_header and start == 0, batch_size=4096)
        pyarrow.csv.write_csv(arrow.slice(start, piece_rows), sink, options)
        return sink.getvalue()

    starts = range(0, max(arrow.num_rows, 1), piece_rows)
    for first in range(0, len(starts), _PIECES_IN_MEMORY):
        file.writelines(map_in_threads(format_piece, starts[first : first + _PIECES_IN_MEMORY], arrow.num_rows))


def check_json_size(n_cells: int) -> None:
    fix = "Ask for fewer rows, or for `format=csv` or `format=parquet`."
    require_at_most(n_cells, limits.JSON_CELLS, "The number of cells in an answer in JSON", fix, "/query/format")
