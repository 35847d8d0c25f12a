"""Converting an Arrow table to a `RawTable`, for Parquet, Feather, DataFrames, and Stata, SPSS and SAS files.

These formats declare their column types, so numbers, dates, booleans and categories keep them. Other columns become
text, and their types are later inferred as a CSV file's are.
"""

import json
import uuid
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core.documents.datasets import ColumnSchema, ReadReport
from service_core.formats.arrow import datetimes
from service_core.formats.raw_table import RawTable, boolean_schema
from service_core.formats.readers.names import column_names
from service_core.formats.values import dates
from service_core.formats.values.cells import Cells, cell_text, cells_from_values
from service_core.problems import Problem
from service_core.table import LARGEST_EXACT_INTEGER, Column

_EXTENSION_NAME, _EXTENSION_METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"


def table_from_arrow(table: pa.Table, report: ReadReport, uuids: Collection[str] = (), first_row: int = 0) -> RawTable:
    """Convert every column, and refuse an empty table.

    `uuids` names the binary columns that the file declares to be UUIDs. If the table is one batch of a longer file,
    `first_row` is the position of its first row.
    """
    table = _with_pandas_index(table, first_row)
    if not table.num_rows or not table.num_columns:
        raise Problem("no_rows", "The table has no rows.")
    return _to_raw_table(table, report, uuids, first_row)


def empty_table(table: pa.Table) -> RawTable:
    """Convert a table that has columns but no rows."""
    return _to_raw_table(table, ReadReport(format="parquet"), uuids=(), first_row=0)


def _to_raw_table(table: pa.Table, report: ReadReport, uuids: Collection[str], first_row: int) -> RawTable:
    names, notices = column_names(table.column_names)
    raw = RawTable({}, table.num_rows, report, notices, first_row=first_row)
    has_numbers = any(map(_is_number, table.schema.types))
    for name, field, array in zip(names, table.schema, table.columns, strict=True):
        array = _without_extension(field, array, is_uuid=field.name in uuids)
        raw.columns[name] = _to_cells(array)
        if declared := _declared_schema(name, array, has_numbers):
            raw.declared[name] = declared
    return raw


def _with_pandas_index(table: pa.Table, first_row: int) -> pa.Table:
    """Keep a pandas index as a column only if it has a name. A RangeIndex is stored only in the metadata."""
    with suppress(KeyError, TypeError, ValueError):
        for index in (table.schema.pandas_metadata or {})["index_columns"]:
            if isinstance(index, dict) and index["name"] is not None:
                positions = index["start"] + index["step"] * np.arange(first_row, first_row + table.num_rows)
                table = table.add_column(0, str(index["name"]), pa.array(positions))
    return table.select([n for n, name in enumerate(table.column_names) if not name.startswith("__index_level_")])


def _is_number(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type))


def _is_string(arrow_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type) or pa.types.is_string_view(arrow_type)
    )


def _declared_schema(name: str, array: pa.ChunkedArray, table_has_numbers: bool) -> ColumnSchema | None:
    """Return the column type that the Arrow type implies, or None if it is to be inferred from the cells."""
    arrow_type = array.type
    if pa.types.is_boolean(arrow_type):
        return boolean_schema(name)
    if pa.types.is_dictionary(arrow_type):
        levels = array.combine_chunks().dictionary.to_pylist() if arrow_type.ordered else None
        return ColumnSchema(name=name, type="category", order=levels and [cell_text(level) for level in levels])
    if _is_number(arrow_type):
        return ColumnSchema(name=name, type="number")
    # A string column of numbers or dates is usually text by accident, through a unit or a stray word, so its type is
    # inferred. Strings of plain digits beside real number columns were made text on purpose, and stay text.
    if _is_string(arrow_type) and table_has_numbers and pc.all(pc.ascii_is_decimal(array.cast(pa.string()))).as_py():
        return ColumnSchema(name=name, type="text")
    return None


def _without_extension(field: pa.Field, array: pa.ChunkedArray, *, is_uuid: bool) -> pa.ChunkedArray:
    """Unwrap an Arrow extension type. One that no library has registered shows only in the field's metadata."""
    metadata = field.metadata or {}
    name = metadata.get(_EXTENSION_NAME, b"").decode()
    if isinstance(array.type, pa.BaseExtensionType):
        name = array.type.extension_name
        array = pa.chunked_array([chunk.storage for chunk in array.chunks], array.type.storage_type)
    if is_uuid or name == "arrow.uuid":
        return pa.chunked_array([[value and str(uuid.UUID(bytes=value)) for value in array.to_pylist()]], pa.string())
    if name == "pandas.period":
        frequency = getattr(field.type, "freq", None) or json.loads(metadata[_EXTENSION_METADATA])["freq"]
        return _period_starts(array, frequency)
    return array


def _period_starts(ordinals: pa.ChunkedArray, frequency: str) -> pa.ChunkedArray:
    """Convert pandas periods, which are stored as integers, to the timestamps at which they start."""
    import pandas as pd  # slow to import, and only pandas writes these

    periods = pd.PeriodIndex.from_ordinals(ordinals.fill_null(pd.NaT.value).to_numpy(), freq=frequency)
    return pa.chunked_array([pa.array(periods.to_timestamp(), from_pandas=True)])


def _to_cells(array: pa.ChunkedArray) -> Cells:
    """Return numbers and dates without a time zone as a typed column, and anything else as text."""
    arrow_type = array.type
    if pa.types.is_dictionary(arrow_type):
        values = pa.string() if _is_string(arrow_type.value_type) else arrow_type.value_type
        return _as_strings(array.cast(pa.dictionary(arrow_type.index_type, values)).cast(values))
    if _is_number(arrow_type) or pa.types.is_null(arrow_type):
        return _number_cells(array)
    if pa.types.is_date(arrow_type) or (pa.types.is_timestamp(arrow_type) and arrow_type.tz is None):
        column = datetimes(array)
        # Dates outside the years 1 to 9999 become text. The last second of 9999 is clipped to `dates.MAX_MICROSECONDS`.
        if not ((column.values < dates.MIN_MICROSECONDS) | (column.values > dates.MAX_MICROSECONDS + 1e6)).any():
            return column.with_values(column.values.clip(max=dates.MAX_MICROSECONDS))
    # Times with a zone are converted to text, which keeps both the instant and the local time.
    return _as_strings(array)


def _number_cells(array: pa.ChunkedArray) -> Cells:
    """Convert numbers to float64, or to text if they are integers too large for a float to hold exactly."""
    arrow_type = array.type
    if pa.types.is_decimal(arrow_type):
        convert: Any = int if arrow_type.scale <= 0 else float
        return cells_from_values([None if value is None else convert(value) for value in array.to_pylist()])
    if pa.types.is_floating(arrow_type) and arrow_type != pa.float64():
        # Convert through the shortest decimal text, so that 0.1 stays 0.1 and does not become 0.10000000149.
        array = array.cast(pa.float32()).cast(pa.string())
    numbers = array.cast(pa.float64(), safe=False)
    if pa.types.is_integer(arrow_type) and (pc.max(pc.abs(numbers)).as_py() or 0) > LARGEST_EXACT_INTEGER:
        return array.cast(pa.string())
    return Column("number", numbers.to_numpy())


def _as_strings(array: pa.ChunkedArray) -> pa.ChunkedArray:
    arrow_type = array.type
    if pa.types.is_timestamp(arrow_type) or pa.types.is_time64(arrow_type) or pa.types.is_duration(arrow_type):
        array = array.cast(_in_microseconds(arrow_type), safe=False)
    if (
        _is_string(arrow_type)
        or pa.types.is_boolean(arrow_type)
        or pa.types.is_timestamp(arrow_type)
        or pa.types.is_date(arrow_type)
    ):
        return array.cast(pa.string())
    try:
        values = array.to_pylist()
    except OverflowError:
        # Python's dates end with the year 9999. Arrow's own text for such a value says what it is.
        whole = array.combine_chunks()
        values = [" ".join(whole[row : row + 1].to_string(window=10**6).split()) for row in range(len(whole))]
    return pa.chunked_array([[cell_text(value) for value in values]], pa.string())


def _in_microseconds(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(arrow_type):
        return pa.timestamp("us", arrow_type.tz)
    return pa.duration("us") if pa.types.is_duration(arrow_type) else pa.time64("us")
