"""Converting an Arrow table to a raw table, for all formats that declare their column types. Those types are kept."""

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

_EXTENSION_NAME, _EXTENSION_FACTS = b"ARROW:extension:name", b"ARROW:extension:metadata"


def table_from_arrow(table: pa.Table, report: ReadReport, uuids: Collection[str] = (), first_row: int = 0) -> RawTable:
    """Convert every column. `uuids` names the binary columns that the file declares to be UUIDs."""
    table = _with_pandas_index(table, first_row)
    if not table.num_rows or not table.num_columns:
        raise Problem("no_rows", "The table has no rows.")
    return _converted(table, report, uuids, first_row)


def empty_table(table: pa.Table) -> RawTable:
    """Convert a table that has columns but no rows."""
    return _converted(table, ReadReport(format="parquet"), (), 0)


def _converted(table: pa.Table, report: ReadReport, uuids: Collection[str], first_row: int) -> RawTable:
    names, notices = column_names(table.column_names)
    raw = RawTable({}, table.num_rows, report, notices, first_row=first_row)
    has_numbers = any(map(_is_number, table.schema.types))
    for name, field, array in zip(names, table.schema, table.columns, strict=True):
        array = _without_extension(field, array, is_uuid=field.name in uuids)
        raw.columns[name] = _cells(array)
        if declared := _declared(name, array, has_numbers):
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


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _is_string(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def _declared(name: str, array: pa.ChunkedArray, table_has_numbers: bool) -> ColumnSchema | None:
    """Return the column type that the Arrow type implies, or None if it is to be inferred from the cells."""
    kind = array.type
    if pa.types.is_boolean(kind):
        return boolean_schema(name)
    if pa.types.is_dictionary(kind):
        levels = array.combine_chunks().dictionary.to_pylist() if kind.ordered else None
        return ColumnSchema(name=name, type="category", order=levels and [cell_text(level) for level in levels])
    if _is_number(kind):
        return ColumnSchema(name=name, type="number")
    # Text that looks like values is usually text by accident, through a unit or a stray word, and is read like a
    # CSV's. But nothing forces plain digits to be text, in a table whose other columns are numbers.
    if _is_string(kind) and table_has_numbers and pc.all(pc.ascii_is_decimal(array.cast(pa.string()))).as_py():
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
        frequency = getattr(field.type, "freq", None) or json.loads(metadata[_EXTENSION_FACTS])["freq"]
        return _period_starts(array, frequency)
    return array


def _period_starts(ordinals: pa.ChunkedArray, frequency: str) -> pa.ChunkedArray:
    import pandas as pd  # slow to import, and only pandas writes these

    periods = pd.PeriodIndex.from_ordinals(ordinals.fill_null(pd.NaT.value).to_numpy(), freq=frequency)
    return pa.chunked_array([pa.array(periods.to_timestamp(), from_pandas=True)])


def _cells(array: pa.ChunkedArray) -> Cells:
    kind = array.type
    if pa.types.is_dictionary(kind):
        values = pa.string() if _is_string(kind.value_type) else kind.value_type
        return _as_strings(array.cast(pa.dictionary(kind.index_type, values)).cast(values))
    if _is_number(kind) or pa.types.is_null(kind):
        return _numbers(array)
    if pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and kind.tz is None):
        column = datetimes(array)
        if not ((column.values < dates.FIRST) | (column.values > dates.LAST + 1e6)).any():
            return column.with_values(column.values.clip(max=dates.LAST))
    # Times with a zone are converted to text, which keeps both the instant and the local time.
    return _as_strings(array)


def _numbers(array: pa.ChunkedArray) -> Cells:
    kind = array.type
    if pa.types.is_decimal(kind):
        convert: Any = int if kind.scale <= 0 else float
        return cells_from_values([None if value is None else convert(value) for value in array.to_pylist()])
    if pa.types.is_floating(kind) and kind != pa.float64():
        # Convert through the shortest decimal text, so that 0.1 stays 0.1 and does not become 0.10000000149.
        array = array.cast(pa.float32()).cast(pa.string())
    numbers = array.cast(pa.float64(), safe=False)
    if pa.types.is_integer(kind) and (pc.max(pc.abs(numbers)).as_py() or 0) > LARGEST_EXACT_INTEGER:
        return array.cast(pa.string())
    return Column("number", numbers.to_numpy())


def _as_strings(array: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = array.type
    if pa.types.is_timestamp(kind) or pa.types.is_time64(kind) or pa.types.is_duration(kind):
        array = array.cast(_in_microseconds(kind), safe=False)
    if _is_string(kind) or pa.types.is_boolean(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return array.cast(pa.string())
    try:
        values = array.to_pylist()
    except OverflowError:
        # Python's dates end with the year 9999. Arrow's own text for such a value says what it is.
        whole = array.combine_chunks()
        values = [" ".join(whole[row : row + 1].to_string(window=10**6).split()) for row in range(len(whole))]
    return pa.chunked_array([[cell_text(value) for value in values]], pa.string())


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
