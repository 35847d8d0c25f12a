"""Reading Parquet, which is also how DataFrames arrive, and Feather (the Arrow IPC format) into a `RawTable`.

Each reader refuses a file whose uncompressed size exceeds `max_bytes`. `arrow_columns` converts the columns.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from service_core.documents.datasets import ReadReport
from service_core.formats.raw_table import RawTable
from service_core.formats.readers.arrow_columns import table_from_arrow
from service_core.formats.readers.names import check_width
from service_core.problems import Problem, decompressed_too_large

_BUFFER_BYTES = 1 << 16
_READ_ERRORS = (pa.ArrowException, OSError, ValueError, OverflowError)


def read_parquet(data: bytes, max_bytes: int) -> RawTable:
    with _refusing_damaged_parquet():
        file = _open_parquet(io.BytesIO(data), max_bytes)
        return table_from_arrow(file.read(), ReadReport(format="parquet"), _uuid_columns(file))


def parquet_blocks(
    open_file: Callable[[], AbstractContextManager[IO[bytes]]], block_cells: int, max_bytes: int
) -> Iterator[RawTable]:
    """Yield the file's rows in batches of about `block_cells` cells, so that it never has to fit in memory."""
    with open_file() as source, _refusing_damaged_parquet():
        # With a buffer, Arrow reads a row group piece by piece, however large it is.
        file = _open_parquet(source, max_bytes, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        n_rows = file.metadata.num_rows
        batches = file.iter_batches(max(1, block_cells // max(file.metadata.num_columns, 1)))
        first_row = 0
        # A file without rows still gives one batch, which `table_from_arrow` refuses.
        for batch in batches if n_rows else [file.schema_arrow.empty_table()]:
            raw = table_from_arrow(pa.table(batch), ReadReport(format="parquet"), _uuid_columns(file), first_row)
            first_row += raw.n_rows
            yield replace(raw, is_last=first_row >= n_rows)


def _open_parquet(source: IO[bytes], max_bytes: int, **options: Any) -> pq.ParquetFile:
    """Open the file, and check its width and uncompressed size from the metadata before any rows are read."""
    # As nanoseconds, the old INT96 times would overflow after the year 2262.
    file = pq.ParquetFile(source, coerce_int96_timestamp_unit="us", **options)
    metadata = file.metadata
    check_width(metadata.num_columns)
    unpacked_bytes = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    # Runs of equal values compress to nothing, so every cell counts for at least a byte.
    if max(unpacked_bytes, metadata.num_rows * metadata.num_columns) > max_bytes:
        raise decompressed_too_large(max_bytes)
    return file


@contextmanager
def _refusing_damaged_parquet() -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise Problem("unreadable_file", "The Parquet file is damaged or cut short. Write it again.") from error


def _uuid_columns(file: pq.ParquetFile) -> set[str]:
    columns = (file.schema.column(position) for position in range(len(file.schema)))
    return {column.path for column in columns if column.logical_type.type == "UUID"}


def read_feather(data: bytes, max_bytes: int) -> RawTable:
    try:
        file = pa.ipc.open_file(data)
        check_width(len(file.schema))
        batches = []
        size = 0
        # The format does not state its uncompressed size, so the limit is checked batch by batch.
        for position in range(file.num_record_batches):
            batch = file.get_batch(position)
            batch.validate(full=True)  # Arrow otherwise trusts the offsets in the file
            size += max(batch.nbytes, batch.num_rows * batch.num_columns)
            if size > max_bytes:
                raise decompressed_too_large(max_bytes)
            batches.append(batch)
        return table_from_arrow(pa.Table.from_batches(batches, file.schema), ReadReport(format="feather"))
    except _READ_ERRORS as error:
        raise Problem("unreadable_file", "The Feather file is damaged or cut short. Write it again.") from error
