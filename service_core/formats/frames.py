"""Converting the Python API's in-memory tables to Arrow, and restoring their pandas index on the results.

The client and the in-process functions both serialise a DataFrame or a list of dicts as Parquet, so it is read exactly
as an uploaded file is. Results identify rows by their position in the input, which the last functions here map back to
the input's index labels.
"""

import datetime as dt
import io
from collections.abc import Mapping, Sequence
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from service_core.formats.values.cells import cell_text
from service_core.problems import Problem, quoted


@runtime_checkable
class ArrowStream(Protocol):
    """A table that exports the Arrow C stream interface, as those of polars, pyarrow and DuckDB do."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Data: TypeAlias = pd.DataFrame | ArrowStream | Sequence[Mapping[str, Any]] | str | PathLike[str] | bytes
_ACCEPTED = "A table is a DataFrame (pandas, polars or any Arrow stream), a list of dicts, a path or a file's bytes"
_SCALAR_TYPES = (str, bytes, bool, float, dt.date, dt.datetime, dt.time, dt.timedelta, pd.Period)


def file_bytes(data: Data) -> bytes:
    """Return a file's content, or a table in memory serialised as Parquet."""
    if isinstance(data, bytes):
        return data
    if isinstance(data, str | PathLike):
        return Path(data).read_bytes()
    sink = io.BytesIO()
    pq.write_table(arrow_table(data), sink)
    return sink.getvalue()


def is_records(data: object) -> bool:
    """Whether `data` is a list or tuple with one dict for each row."""
    return isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)


def arrow_table(data: Any) -> pa.Table:
    """Convert a frame or a list of dicts to an Arrow table. A named pandas index becomes a column too."""
    if is_records(data):
        # As objects, since pandas would round long integers in a column that has missing values.
        data = pd.DataFrame([dict(row) for row in data], dtype=object)
    if isinstance(data, pd.DataFrame):
        index_names = [name for name in data.index.names if name is not None and name not in data.columns]
        columns = [(name, data.index.get_level_values(name).to_series()) for name in index_names] + list(data.items())
        return pa.table([_from_series(series) for _, series in columns], [str(name) for name, _ in columns])
    if isinstance(data, ArrowStream):
        return _from_stream(data)
    raise TypeError(f"{_ACCEPTED}, not {type(data).__name__}.")


def _from_stream(data: ArrowStream) -> pa.Table:
    """Import another library's table, with its strings and categories in the types that the Parquet reader expects."""
    try:
        table = pa.RecordBatchReader.from_stream(data).read_all()
    except pa.ArrowException as error:
        detail = (
            f"This {type(data).__name__} cannot be read as an Arrow table: {error}. "
            "Pass a whole table whose columns have standard Arrow types."
        )
        raise Problem("not_a_table", detail) from error
    for position, field in enumerate(table.schema):
        column = table.column(position)
        if pa.types.is_dictionary(field.type):
            chunks = [_as_category(c.indices, c.dictionary.to_pylist(), field.type.ordered) for c in column.chunks]
            category = pa.dictionary(pa.int32(), pa.string(), field.type.ordered)
            table = table.set_column(position, field.name, pa.chunked_array(chunks, category))
        elif pa.types.is_string_view(field.type):
            table = table.set_column(position, field.name, column.cast(pa.large_string()))
        elif field.type == pa.binary(8) and not isinstance(data, pa.Table):
            # This is how a library exports Python objects: as their addresses, which would be read as labels.
            detail = f"The column {quoted(field.name)} holds Python objects. Cast it to numbers, dates or strings."
            raise Problem("not_a_table", detail)
    return table


def _as_category(codes: pa.Array, labels: list[Any], ordered: bool) -> pa.Array:
    """Build a dictionary array with text labels, the only kind that Parquet preserves as a category."""
    texts = pa.array([cell_text(_python_value(label)) for label in labels], pa.string())
    return pa.DictionaryArray.from_arrays(codes.cast(pa.int32()), texts, ordered=ordered)


def _from_series(series: pd.Series) -> pa.Array:
    """Convert a pandas column to Arrow. Intervals become categories, and unsupported dtypes go cell by cell."""
    if isinstance(series.dtype, pd.IntervalDtype):
        series = series.astype("category")
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = pa.array(series.cat.codes.to_numpy(), mask=series.isna().to_numpy())
        return _as_category(codes, series.cat.categories.tolist(), series.cat.ordered)
    if series.dtype == object and pd.api.types.infer_dtype(series) != "string":
        return _from_objects(series)
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, TypeError):  # a dtype that Arrow lacks, such as sparse or complex
        return _from_objects(series.astype(object))


def _from_objects(series: pd.Series) -> pa.Array:
    """Convert a column of Python objects: typed if all have one type, and otherwise each cell as its own text.

    Arrow's inference would coerce every cell to the type of the first, so that 45000 after a date became a day in
    2093. The reader instead sorts out mixed text as it does in a CSV file.
    """
    values = [_python_value(value) for value in series.tolist()]
    kinds = {_type_and_zone(value) for value in values if value is not None}
    if len(kinds) <= 1 and None not in kinds:
        try:
            return pa.array(pd.Series(values) if (pd.Period, None) in kinds else values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # integers too long for int64, or for exact floats
            pass
    return pa.array([cell_text(value) for value in values], pa.string())


def _type_and_zone(value: Any) -> tuple[type, dt.tzinfo | None] | None:
    """Return what cells must share to form one typed column: the type and the time zone. None for other objects."""
    kind = {int: float, pd.Timestamp: dt.datetime, pd.Timedelta: dt.timedelta}.get(type(value), type(value))
    return (kind, getattr(value, "tzinfo", None)) if kind in _SCALAR_TYPES else None


def _python_value(value: Any) -> Any:
    """Unwrap a numpy scalar or a Decimal into the plain Python value, and any kind of missing value into None."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    elif isinstance(value, np.timedelta64):
        value = pd.Timedelta(value)
    elif isinstance(value, np.floating):
        value = float(str(value))  # through its shortest spelling, so that a float32 0.1 stays 0.1
    elif isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    elif isinstance(value, Decimal):
        if value.is_nan():
            return None
        value = int(value) if value.as_tuple().exponent == 0 else float(value)
    is_missing = value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value)
    return None if is_missing else value


def index_of(data: object) -> pd.Index | None:
    return data.index if isinstance(data, pd.DataFrame) else None


def by_source_row(frame: pd.DataFrame) -> pd.DataFrame:
    """Index a result by its first column, which holds each row's position in the input."""
    return frame.set_index(frame.columns[0]).rename_axis(None)


def with_index_labels(frame: pd.DataFrame, index: pd.Index | None) -> pd.DataFrame:
    """Replace the row positions in `frame`'s index with the labels that `index` has at those positions."""
    if index is None:
        return frame
    # A synthetic row, as oversampling makes, has no position in the input and gets no label.
    positions = frame.index.fillna(-1).to_numpy(dtype=int)
    is_real = positions >= 0
    labels = index.take(positions)
    if not is_real.all():
        labels = labels.to_flat_index().where(is_real)
    return frame.set_axis(labels)


def with_train_and_test_labels(
    frame: pd.DataFrame, is_test: ArrayLike, train: pd.Index | None, test: pd.Index | None
) -> pd.DataFrame:
    """Label each row from the `train` index or, where `is_test` is true, from the separate test table's index."""
    from_test = np.asarray(is_test, dtype=bool)
    if not from_test.any() or from_test.all():
        return with_index_labels(frame, test if from_test.any() else train)
    labels = with_index_labels(frame[~from_test], train).index.append(with_index_labels(frame[from_test], test).index)
    # `labels` has the training rows first. Inverting that permutation restores the frame's own order.
    training_rows_first = np.argsort(from_test, kind="stable")
    return frame.set_axis(labels.take(np.argsort(training_rows_first)))
