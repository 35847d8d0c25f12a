"""DataFrames in and out. The client and the notebook share these, so both give what the service gives."""

import io
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from service_core.documents.notices import Notice
from service_core.formats.arrow import to_plain_arrow
from service_core.formats.values.cells import cell_text
from service_core.table import Table

Data: TypeAlias = pd.DataFrame | str | PathLike[str] | bytes


def file_bytes(data: Data) -> bytes:
    """A path's content, or a DataFrame as Parquet. An index that has a name becomes a column."""
    if isinstance(data, bytes):
        return data
    if isinstance(data, str | PathLike):
        return Path(data).read_bytes()
    frame = data.reset_index() if any(data.index.names) else data
    arrays = [_array(series) for _, series in frame.items()]
    sink = io.BytesIO()
    pq.write_table(pa.table(arrays, [str(name) for name in frame.columns]), sink)
    return sink.getvalue()


def _array(series: pd.Series) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Numbers beside words, as in a messy file: the reader sorts those out from their text.
        return pa.array([cell_text(value) for value in series.astype(object).where(series.notna(), None)], pa.string())


def indexed(frame: pd.DataFrame) -> pd.DataFrame:
    """Make the first column, which holds the source rows, the index."""
    return frame.set_index(frame.columns[0]).rename_axis(None)


def to_frame(table: Table, notices: Sequence[Notice] = ()) -> pd.DataFrame:
    frame = indexed(to_plain_arrow(table, index=True).to_pandas())
    frame.attrs["warnings"] = [item.model_dump() for item in notices]
    return frame
