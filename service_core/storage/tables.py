"""Saving and loading tables and datasets in the file store, as Parquet.

A table's first Parquet column is its index: each row's position in the source file. A dataset has up to three files.
`rows` holds the typed values. `written` holds the original text of the columns in which type conversion changed or lost
a cell. `as_sent` holds the original text of the other number and date columns, with the reading options, so that a test
dataset can be read again under the training dataset's types. These two are `Dataset.original_text` and
`Dataset.original_upload`. A Stata or SPSS file with value labels adds two more, `codes` and `labels`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from service_core.documents.datasets import DatasetSummary, ReadOptions
from service_core.formats.arrow import from_arrow, to_arrow
from service_core.formats.dataset import Dataset, OriginalUpload
from service_core.formats.raw_table import LabelledCodes
from service_core.problems import Problem
from service_core.storage.files import Files
from service_core.table import SYNTHETIC_ROW, Array, Table

_GROUP_ROWS = 32_768  # rows in a Parquet row group, which is the least that a request for a page has to read


def save_table(files: Files, key: str, table: Table) -> None:
    arrow = to_arrow(table, index=True)
    # Floats seldom repeat or compress, and trying to compress them would take most of a quick job's time.
    non_float = [field.name for field in arrow.schema if not pa.types.is_floating(field.type)][1:]  # not the index
    compression = dict.fromkeys(arrow.column_names, "none") | dict.fromkeys(non_float, "snappy")
    with files.create(key) as file:
        pq.write_table(
            arrow, file, row_group_size=_GROUP_ROWS, use_dictionary=non_float, compression=compression,
            write_statistics=False, write_batch_size=_GROUP_ROWS,
        )  # fmt: skip


def load_table(files: Files, key: str) -> Table:
    with files.open(key) as source:
        return from_arrow(pq.ParquetFile(source).read())


def load_page(files: Files, key: str, start: int, stop: int | None) -> tuple[Table, int]:
    """Return a range of rows and the table's row count. Only the row groups that hold the range are read."""
    with files.open(key) as source:
        file = pq.ParquetFile(source)
        total = file.metadata.num_rows
        start = min(start, total)
        stop = total if stop is None else min(stop, total)
        group_ends = np.cumsum([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])
        first_group, last_group = int(group_ends.searchsorted(start, "right")), int(group_ends.searchsorted(stop))
        if start >= stop:
            return from_arrow(file.schema_arrow.empty_table()), total
        rows = file.read_row_groups(range(first_group, last_group + 1))
        return from_arrow(rows.slice(start - (group_ends[first_group - 1] if first_group else 0), stop - start)), total


def load_rows(files: Files, key: str, positions: Array) -> Table:
    """Return the rows at these increasing positions. Only the row groups that hold them are read."""
    with files.open(key) as source:
        file = pq.ParquetFile(source)
        starts = np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))])
        groups = starts.searchsorted(positions, "right") - 1
        pieces = [
            file.read_row_group(group).take(positions[groups == group] - starts[group])
            for group in np.unique(groups).tolist()
        ]
        return from_arrow(pa.concat_tables(pieces) if pieces else file.schema_arrow.empty_table())


def load_index(files: Files, key: str) -> Array:
    """Return only a stored table's index: the position of each row in the source file."""
    with files.open(key) as source:
        file = pq.ParquetFile(source)
        index: Array = file.reader.read_all(column_indices=[0]).column(0).fill_null(SYNTHETIC_ROW).to_numpy()
        return index


def dataset_folder(dataset_id: str) -> str:
    return f"datasets/{dataset_id}"


def dataset_rows_key(dataset_id: str) -> str:
    return f"{dataset_folder(dataset_id)}/rows.parquet"


def save_dataset(files: Files, dataset_id: str, dataset: Dataset) -> None:
    original_text = dataset.original_text
    text_table = (
        dataset.table.replace_all_columns(original_text) if original_text else Table({}, dataset.table.index[:0])
    )
    try:
        save_table(files, dataset_rows_key(dataset_id), dataset.table)
        save_table(files, f"{dataset_folder(dataset_id)}/written.parquet", text_table)
        if dataset.original_upload:
            _save_original_upload(files, dataset_id, dataset.original_upload)
            _save_labelled(files, dataset_id, dataset.original_upload.labelled, dataset.table.index)
    except Problem:
        # On a full disk, half a file holds the very space that is needed.
        files.discard(dataset_folder(dataset_id))
        raise


def load_dataset(files: Files, dataset_id: str, summary: DatasetSummary) -> Dataset:
    original_text = load_table(files, f"{dataset_folder(dataset_id)}/written.parquet").columns
    table = load_table(files, dataset_rows_key(dataset_id))
    # Arrow would keep the memory that it read into, which is as much again as the table.
    pa.default_memory_pool().release_unused()
    return Dataset(summary, table, original_text, original_upload=None)


def _original_upload_key(dataset_id: str) -> str:
    return f"{dataset_folder(dataset_id)}/as_sent.parquet"


def _save_original_upload(files: Files, dataset_id: str, original_upload: OriginalUpload) -> None:
    options = original_upload.options.model_dump_json(include=set(ReadOptions.model_fields), exclude_defaults=True)
    with files.create(_original_upload_key(dataset_id)) as file:
        cells = pa.table(original_upload.cells, metadata={"options": options})
        pq.write_table(cells, file, use_dictionary=False, compression="zstd", write_statistics=False)


def _labelled_keys(dataset_id: str) -> list[str]:
    return [f"{dataset_folder(dataset_id)}/{form}.parquet" for form in LabelledCodes._fields]


def _save_labelled(files: Files, dataset_id: str, labelled: dict[str, LabelledCodes], index: Array) -> None:
    """Save the codes and the labels of the columns that have value labels, if there are any."""
    for position, key in enumerate(_labelled_keys(dataset_id) if labelled else ()):
        save_table(files, key, Table({name: forms[position] for name, forms in labelled.items()}, index))


def _load_labelled(files: Files, dataset_id: str) -> dict[str, LabelledCodes]:
    codes, labels = (load_table(files, key) for key in _labelled_keys(dataset_id))
    return {name: LabelledCodes(codes[name], labels[name]) for name in codes.columns}


def load_original_upload(files: Files, dataset_id: str) -> OriginalUpload | None:
    """Load a dataset's `as_sent` file, or return None if it has none."""
    key = _original_upload_key(dataset_id)
    stored_keys = {stored.key for stored in files.list(dataset_folder(dataset_id))}
    if key not in stored_keys:
        return None
    with files.open(key) as source:
        cells = pq.ParquetFile(source).read()
    options = ReadOptions.model_validate_json(cells.schema.metadata[b"options"])
    labelled = _load_labelled(files, dataset_id) if stored_keys.issuperset(_labelled_keys(dataset_id)) else {}
    return OriginalUpload(dict(zip(cells.column_names, cells.columns, strict=True)), options, labelled)
