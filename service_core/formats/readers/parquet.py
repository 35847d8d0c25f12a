"""Reading Parquet, which is also how DataFrames arrive, and Feather (the Arrow IPC format)."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from service_core.documents.datasets import ReadReport
from service_core.formats.raw_table import RawTable
from service_core.formats.readers.arrow_columns import table_from_arrow
from service_core.formats.readers.names import check_width
from service_core.problems import Problem, unpacks_too_far

_READ_ERRORS = (pa.ArrowException, OSError, ValueError, OverflowError)


def read_parquet(data: bytes, most_bytes: int) -> RawTable:
    try:
        # As nanoseconds, the old INT96 times would overflow after the year 2262.
        file = pq.ParquetFile(io.BytesIO(data), coerce_int96_timestamp_unit="us")
        about = file.metadata
        check_width(about.num_columns)
        unpacked = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        # Runs of equal values compress to nothing, so every cell counts for at least a byte.
        if max(unpacked, about.num_rows * about.num_columns) > most_bytes:
            raise unpacks_too_far(most_bytes)
        return table_from_arrow(file.read(), ReadReport(format="parquet"), _uuid_columns(file))
    except _READ_ERRORS as error:
        raise Problem("unreadable_file", "The Parquet file is damaged or cut short. Write it again.") from error


def _uuid_columns(file: pq.ParquetFile) -> set[str]:
    columns = (file.schema.column(position) for position in range(len(file.schema)))
    return {column.path for column in columns if column.logical_type.type == "UUID"}


def read_feather(data: bytes, most_bytes: int) -> RawTable:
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
            if size > most_bytes:
                raise unpacks_too_far(most_bytes)
            batches.append(batch)
        return table_from_arrow(pa.Table.from_batches(batches, file.schema), ReadReport(format="feather"))
    except _READ_ERRORS as error:
        raise Problem("unreadable_file", "The Feather file is damaged or cut short. Write it again.") from error
