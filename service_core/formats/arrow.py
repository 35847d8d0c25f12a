"""Tables to and from Arrow, which is how Parquet files and DataFrames come and go."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from service_core.documents.datasets import ReadReport
from service_core.formats.finding.grid import check_width, column_names
from service_core.formats.options import RawTable
from service_core.formats.values.cells import (
    LARGEST_EXACT_INTEGER,
    Cells,
    as_text,
    cell_text,
    cells_from_values,
    number_text,
)
from service_core.formats.values.labels import with_sorted_levels
from service_core.problems import Problem
from service_core.table import SYNTHETIC_ROW, Column, Table, claim_name


def column_to_arrow(column: Column) -> pa.Array:
    values = column.values
    if column.has_levels:
        coded = pa.DictionaryArray.from_arrays(pa.array(values, mask=values < 0), pa.array(column.levels, pa.string()))
        return coded if column.kind == "category" else coded.dictionary_decode()
    if column.kind == "datetime":
        return pa.array(values.astype("datetime64[us]"), from_pandas=True)
    if column.kind == "mixed":
        return pa.array([number_text(v) if isinstance(v, float) else v for v in column.to_list()], pa.string())
    return pa.array(values.view(np.uint8) if values.dtype == bool else values, from_pandas=True)


def to_arrow(table: Table, *, index: bool) -> pa.Table:
    """With `index`, the first column holds the source rows."""
    columns = {name: column_to_arrow(column) for name, column in table.columns.items()}
    if index:
        rows = pa.array(table.index, mask=table.index == SYNTHETIC_ROW)
        columns = {claim_name("_row", set(columns)): rows} | columns
    return pa.table(columns)


def to_plain_arrow(table: Table, *, index: bool) -> pa.Table:
    """Categories as strings, since a dictionary would show levels that these rows do not have."""
    return to_arrow(table.updated({n: table[n]._replace(kind="text") for n in table.names_of("category")}), index=index)


def from_arrow(stored: pa.Table) -> Table:
    """The inverse of `to_arrow` with the index."""
    index, *arrays = stored.columns
    columns = dict(zip(stored.column_names[1:], map(_stored_column, arrays), strict=True))
    return Table(columns, index.fill_null(SYNTHETIC_ROW).to_numpy())


def _stored_column(array: pa.ChunkedArray) -> Column:
    if pa.types.is_dictionary(array.type):
        return with_sorted_levels(as_text(array)._replace(kind="category"))
    if pa.types.is_string(array.type):
        return as_text(array)
    if pa.types.is_timestamp(array.type):
        return _datetimes(array)
    return Column("number", array.to_numpy())


def _datetimes(array: pa.ChunkedArray) -> Column:
    microseconds = array.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return Column("datetime", microseconds.cast(pa.float64(), safe=False).to_numpy())


def read_parquet(data: bytes, most_bytes: int) -> RawTable:
    try:
        file = pq.ParquetFile(io.BytesIO(data))
        about = file.metadata
        check_width(about.num_columns)
        unpacked = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        # Runs of equal values pack into nothing, so every cell counts for at least a byte.
        if max(unpacked, about.num_rows * about.num_columns) > most_bytes:
            raise unpacks_too_far(most_bytes)
        return table_from_arrow(file.read())
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise Problem("unreadable_file", "The Parquet file is damaged or cut short. Write it again.") from error


def unpacks_too_far(most_bytes: int) -> Problem:
    detail = f"The file unpacks to more than the upload limit of {most_bytes / 2**20:g} MB. Send fewer rows."
    return Problem("too_large", detail, status=413)


def table_from_arrow(table: pa.Table) -> RawTable:
    # pandas saves an index without a name under this one.
    kept = [position for position, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    if not table.num_rows or not kept:
        raise Problem("no_rows", "The table has no rows.")
    names = column_names([table.column_names[position] for position in kept])
    cells = [_cells(table.column(position)) for position in kept]
    return RawTable(dict(zip(names, cells, strict=True)), table.num_rows, ReadReport(format="parquet"))


def _cells(array: pa.ChunkedArray) -> Cells:
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    kind = array.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        column = _datetimes(array)
        if not ((column.values < -62135510400e6) | (column.values > 253402297200e6)).any():
            return column
    elif pa.types.is_floating(kind) or pa.types.is_null(kind):
        return Column("number", array.cast(pa.float64()).to_numpy())
    elif pa.types.is_integer(kind):
        numbers = array.cast(pa.float64(), safe=False)
        if (pc.max(pc.abs(numbers)).as_py() or 0) <= LARGEST_EXACT_INTEGER:
            return Column("number", numbers.to_numpy())
    elif pa.types.is_decimal(kind):
        exact = array.to_pylist()
        return cells_from_values([v if v is None else int(v) if kind.scale <= 0 else float(v) for v in exact])
    elif pa.types.is_nested(kind) or pa.types.is_time(kind) or pa.types.is_duration(kind):
        return pa.chunked_array([[cell_text(value) for value in array.to_pylist()]], pa.string())
    return array.cast(pa.string())
