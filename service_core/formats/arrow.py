"""Converting a `Table` of numpy columns to and from Arrow, through which tables are stored and written to files.

In a `Table`, a category or text column is integer codes into its `levels`, with -1 for missing. Numbers, booleans and
datetimes (microseconds since 1970) use NaN for missing. In Arrow, every missing value is null.
"""

import numpy as np
import pyarrow as pa

from service_core.formats.values.cells import as_text, cell_text, number_text
from service_core.labels import with_sorted_levels
from service_core.table import SYNTHETIC_ROW, Column, Table, claim_name


def column_to_arrow(column: Column) -> pa.Array:
    """Convert one column. A category becomes a dictionary array, and a mix of numbers and text becomes text."""
    values = column.values
    if column.has_levels:
        coded = pa.DictionaryArray.from_arrays(pa.array(values, mask=values < 0), pa.array(column.levels, pa.string()))
        return coded if column.kind == "category" else coded.dictionary_decode()
    if column.kind == "datetime":
        return pa.array(values.astype("datetime64[us]"), from_pandas=True)
    if column.kind == "mixed":
        return pa.array([_mixed_cell_text(value) for value in column.to_list()], pa.string())
    if column.kind == "boolean":
        return pa.array(values == 1, mask=np.isnan(values))
    return pa.array(values.view(np.uint8) if values.dtype == bool else values, from_pandas=True)


def _mixed_cell_text(value: str | float | None) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return cell_text(value) if isinstance(value, bool) else number_text(float(value))


def to_arrow(table: Table, *, index: bool) -> pa.Table:
    """Convert a table to Arrow. With `index`, the first column holds each row's position in the source.

    That column is `_row`, with a suffix if the name is taken. It is null for a synthetic row, such as SMOTE makes.
    """
    columns = {name: column_to_arrow(column) for name, column in table.columns.items()}
    if index:
        rows = pa.array(table.index, mask=table.index == SYNTHETIC_ROW)
        columns = {claim_name("_row", set(columns)): rows} | columns
    return pa.table(columns)


def to_plain_arrow(table: Table, *, index: bool) -> pa.Table:
    """Convert to Arrow with categories as plain strings. A dictionary would expose levels that these rows lack."""
    as_strings = {name: table[name]._replace(kind="text") for name in table.names_of("category")}
    return to_arrow(table.updated(as_strings), index=index)


def from_arrow(stored: pa.Table) -> Table:
    """Rebuild a `Table` from the output of `to_arrow(table, index=True)`."""
    index, *arrays = stored.columns
    columns = dict(zip(stored.column_names[1:], map(_stored_column, arrays), strict=True))
    return Table(columns, index.fill_null(SYNTHETIC_ROW).to_numpy())


def _stored_column(array: pa.ChunkedArray) -> Column:
    """Convert one column back. `as_text` turns strings into codes and levels."""
    if pa.types.is_dictionary(array.type):
        return with_sorted_levels(as_text(array)._replace(kind="category"))
    if pa.types.is_string(array.type):
        return as_text(array)
    if pa.types.is_timestamp(array.type):
        return datetimes(array)
    if pa.types.is_boolean(array.type):
        return Column("boolean", array.cast(pa.float64()).to_numpy())
    return Column("number", array.to_numpy())


def datetimes(array: pa.ChunkedArray) -> Column:
    """Convert Arrow dates or timestamps to a datetime column. Anything finer than a microsecond is dropped."""
    microseconds = array.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return Column("datetime", microseconds.cast(pa.float64(), safe=False).to_numpy())
