"""Turning a typed dataset back into untyped cells, so that a pipeline can parse them under its training types.

A job's separate test dataset needs this, and so does a dataset that is sent to a fitted pipeline in place of a file.
"""

from typing import TypeVar

from service_core.documents.datasets import ColumnSchema, ReadOptions
from service_core.formats.dataset import Dataset, OriginalUpload
from service_core.formats.raw_table import RawTable
from service_core.formats.source import check_options_apply

Options = TypeVar("Options", bound=ReadOptions)
# The reading options that say how to parse a cell. The others locate the table in its file, which the upload did.
_CELL_OPTIONS = ("decimal", "day_first", "missing_values")


def as_raw_table(dataset: Dataset) -> tuple[RawTable, ReadOptions]:
    """Return a stored dataset's cells as they were sent, to be typed again, with the options of its upload."""
    read = dataset.summary.read
    # Version 0.1.0 did not store `original_upload`.
    sent = dataset.original_upload or OriginalUpload(
        {}, ReadOptions(day_first=read.day_first, missing_values=read.missing_values), labelled={}
    )
    # `dataset.cells` gives the text of a column in which typing changed or lost a cell, and otherwise its typed values.
    # `sent.cells` has the text of other number and date columns, in which "3.10" may be a label to the training data.
    cells = {name: sent.cells.get(name, dataset.cells(name)) for name in dataset.table.columns}
    declared: dict[str, ColumnSchema] = {column.name: column for column in dataset.summary.columns}
    return RawTable(cells, len(dataset.table), read, declared=declared, labelled=sent.labelled), sent.options


def as_new_rows(dataset: Dataset, options: Options) -> tuple[RawTable, Options]:
    """Return a dataset's unparsed cells for a fitted pipeline, and `options` with unset ones taken from the upload.

    An option that locates the table in its file is refused, since it would have no effect.
    """
    check_options_apply(options, _CELL_OPTIONS, "a dataset, which was read when it was uploaded")
    raw, upload_options = as_raw_table(dataset)
    # Totals and notes that the upload skipped are missing from the answer too, so the caller has to hear of them.
    skipped = [item for item in dataset.summary.warnings if item.code == "rows_skipped"]
    raw.notices += [item.model_copy(update={"severity": "warning"}) for item in skipped]
    unset_names = [name for name in _CELL_OPTIONS if getattr(options, name) in (None, [])]
    return raw, options.model_copy(update={name: getattr(upload_options, name) for name in unset_names})
