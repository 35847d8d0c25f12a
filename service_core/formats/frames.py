"""DataFrames in and out. The client and the notebook share these, so both give what the service gives."""

import io
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from service_core.formats.values.cells import cell_text

Data: TypeAlias = pd.DataFrame | str | PathLike[str] | bytes


def file_bytes(data: Data) -> bytes:
    """A path's content, or a DataFrame as Parquet. An index that has a name becomes a column too."""
    if isinstance(data, bytes):
        return data
    if isinstance(data, str | PathLike):
        return Path(data).read_bytes()
    if not isinstance(data, pd.DataFrame):
        raise TypeError(f"A table is a pandas DataFrame, a path or a file's bytes, not {type(data).__name__}.")
    levels = [name for name in data.index.names if name is not None and name not in data.columns]
    columns = [(name, data.index.get_level_values(name).to_series()) for name in levels] + list(data.items())
    sink = io.BytesIO()
    pq.write_table(pa.table([_array(series) for _, series in columns], [str(name) for name, _ in columns]), sink)
    return sink.getvalue()


def _array(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.IntervalDtype):
        series = series.astype("category")
    if isinstance(series.dtype, pd.CategoricalDtype):
        # Parquet keeps a category as one only if its labels are text.
        labels = [cell_text(label) for label in series.cat.categories.tolist()]
        codes = pa.array(series.cat.codes.to_numpy(), mask=series.isna().to_numpy())
        return pa.DictionaryArray.from_arrays(codes, pa.array(labels, pa.string()), ordered=series.cat.ordered)
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Numbers beside words, as in a messy file: the reader sorts those out from their text.
        return pa.array([cell_text(value) for value in series.astype(object).where(series.notna(), None)], pa.string())


def index_of(data: object) -> pd.Index | None:
    return data.index if isinstance(data, pd.DataFrame) else None


def by_source_row(frame: pd.DataFrame) -> pd.DataFrame:
    """Make the first column, which holds each row's position in the source, the index."""
    return frame.set_index(frame.columns[0]).rename_axis(None)


def under_index(frame: pd.DataFrame, index: pd.Index | None) -> pd.DataFrame:
    """Rows that are indexed by their position in a DataFrame, under that frame's own labels."""
    if index is None:
        return frame
    # A synthetic row has no position, and gets no label.
    positions = frame.index.fillna(-1).to_numpy(dtype=int)
    is_real = positions >= 0
    labels = index.take(positions)
    if not is_real.all():
        labels = labels.to_flat_index().where(is_real)
    return frame.set_axis(labels)


def under_both_indexes(
    frame: pd.DataFrame, is_test: ArrayLike, train: pd.Index | None, test: pd.Index | None
) -> pd.DataFrame:
    """Like `under_index`, for rows of which some come from a separate test table."""
    from_test = np.asarray(is_test, dtype=bool)
    if not from_test.any() or from_test.all():
        return under_index(frame, test if from_test.any() else train)
    labels = under_index(frame[~from_test], train).index.append(under_index(frame[from_test], test).index)
    return frame.set_axis(labels.take(np.argsort(np.argsort(from_test, kind="stable"))))
