"""Building a page of the review: a finished job's cleaned rows, each with the changes that were made to it.

The change log is a stored table with one entry for each changed cell, and one without a column for each removed row.
The log and the cleaned tables are joined on their index, which is a row's position in the uploaded dataset. Only the
rows of the page are read from the cleaned tables.
"""

from typing import Any

import numpy as np

from service_core.documents.review import CellChange, Review, ReviewedRow, RowFilter
from service_core.pipeline.changes import count_changed_cells, readable_changes, without_parsed_cells
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files
from service_core.storage.outputs import Outputs
from service_core.storage.tables import dataset_rows_key, load_index, load_rows, load_table
from service_core.table import SYNTHETIC_ROW, Array, Table


def review(
    outputs: Outputs, dataset: StoredDataset | None, which: RowFilter, column: str | None, offset: int, limit: int
) -> Review:
    """Return a page of all rows, the changed rows or the removed rows. Rows of a separate test dataset are left out.

    With `column`, only changes in that column make a row count as changed. `dataset` supplies the values of removed
    rows, and is None if it has been deleted.
    """
    # A parsed cell changed only its spelling, as from `74 bhp` to 74, so it does not count as a change.
    log = without_parsed_cells(load_table(outputs.files, outputs.key("changes")))
    # An entry's source is the dataset or a separate test dataset. `per_row` gives each entry the value for its level.
    is_from_dataset = log["source"].per_row([source == "dataset" for source in log["source"].levels], missing=False)
    log = log.take(is_from_dataset)
    is_removal = log["column"].missing()
    removals, changes = log.take(is_removal), log.take(~is_removal)
    has_split_off_test_rows = outputs.has_test_part and not outputs.has_test_dataset
    parts = ["train", "test"] if has_split_off_test_rows else ["train"]
    keys = [outputs.key(f"{part}_cleaned") for part in parts]
    indexes = {key: load_index(outputs.files, key) for key in keys}
    in_column = changes["column"].per_row([column in (None, name) for name in changes["column"].levels], missing=False)
    rows_by_filter = {
        "all": np.setdiff1d(np.concatenate([*indexes.values(), removals.index]), [SYNTHETIC_ROW]),
        "changed": np.setdiff1d(changes.index[in_column], removals.index),
        "removed": np.unique(removals.index),
    }
    page_rows = rows_by_filter[which][offset : offset + limit]

    cleaned_tables = [
        load_rows(outputs.files, key, np.flatnonzero(np.isin(index, page_rows))) for key, index in indexes.items()
    ]
    columns = list(cleaned_tables[0].columns)
    values_by_row = _removed_values(outputs.files, dataset, np.intersect1d(page_rows, removals.index), columns)
    for cleaned in cleaned_tables:
        values_by_row |= _values_by_row(cleaned, columns)
    removals = removals.take(np.isin(removals.index, page_rows))
    removed_by = dict(zip(removals.index.tolist(), removals["step"].to_list(), strict=True))
    changes_by_row = _changes_by_row(changes.take(np.isin(changes.index, page_rows)))
    rows = [
        ReviewedRow(
            row=row,
            values=values_by_row.get(row, [None] * len(columns)),
            changes=changes_by_row.get(row, []),
            removed_by=removed_by.get(row),
        )
        for row in page_rows.tolist()
    ]
    counts = {name: len(selection) for name, selection in rows_by_filter.items()}
    return Review(
        columns=columns, rows=rows, total=counts[which], counts=counts, changed_cells=count_changed_cells(changes)
    )


def _values_by_row(table: Table, columns: list[str]) -> dict[int, list[Any]]:
    cells = [table[name].to_list() if name in table.columns else [None] * len(table) for name in columns]
    return {row: list(values) for row, *values in zip(table.index.tolist(), *cells, strict=True)}


def _removed_values(
    files: Files, dataset: StoredDataset | None, rows: Array, columns: list[str]
) -> dict[int, list[Any]]:
    """Read removed rows from the uploaded dataset, since the cleaned tables no longer have them."""
    if dataset is None or not len(rows):
        return {}
    return _values_by_row(load_rows(files, dataset_rows_key(dataset.id), rows), columns)


def _changes_by_row(changes: Table) -> dict[int, list[CellChange]]:
    readable = readable_changes(changes, with_source=False)
    by_row: dict[int, list[CellChange]] = {}
    fields = ["column", "step", "kind", "before", "after"]
    # A log from an earlier release has no `kind`.
    cells = [readable[name].to_list() if name in readable.columns else ["changed"] * len(changes) for name in fields]
    for row, *values in zip(changes.index.tolist(), *cells, strict=True):
        by_row.setdefault(row, []).append(CellChange(**dict(zip(fields, values, strict=True))))
    return by_row
