"""A job's cleaned rows joined with its change log, a page at a time."""

from typing import Any

import numpy as np

from service_core.documents.review import CellChange, Review, ReviewedRow, RowFilter
from service_core.pipeline.changes import changes_in_cleaned, readable_changes
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files
from service_core.storage.outputs import Outputs
from service_core.storage.tables import dataset_rows_key, load_index, load_rows, load_table
from service_core.table import SYNTHETIC_ROW, Array, Table


def review(
    outputs: Outputs, dataset: StoredDataset | None, which: RowFilter, column: str | None, offset: int, limit: int
) -> Review:
    """Return a page of the rows of a job's own dataset. With `column`, `changed` means changed in that column."""
    log = changes_in_cleaned(load_table(outputs.files, outputs.key("changes")))
    log = log.take(log["source"].per_row([source == "dataset" for source in log["source"].levels], False))
    is_removal = log["column"].missing()
    removals, changes = log.take(is_removal), log.take(~is_removal)
    parts = ["train", "test"] if outputs.has_test_part and not outputs.has_test_dataset else ["train"]
    indexes = {key: load_index(outputs.files, key) for key in (outputs.key(f"{part}_cleaned") for part in parts)}
    in_column = changes["column"].per_row([column in (None, name) for name in changes["column"].levels], False)
    selections = {
        "all": np.setdiff1d(np.concatenate([*indexes.values(), removals.index]), [SYNTHETIC_ROW]),
        "changed": np.setdiff1d(changes.index[in_column], removals.index),
        "removed": np.unique(removals.index),
    }
    wanted = selections[which][offset : offset + limit]

    pieces = [load_rows(outputs.files, key, np.flatnonzero(np.isin(index, wanted))) for key, index in indexes.items()]
    columns = list(pieces[0].columns)
    values = _removed_values(outputs.files, dataset, np.intersect1d(wanted, removals.index), columns)
    for piece in pieces:
        values |= _values_by_row(piece, columns)
    removals = removals.take(np.isin(removals.index, wanted))
    removed_by = dict(zip(removals.index.tolist(), removals["step"].to_list(), strict=True))
    changes_by_row = _changes_by_row(changes.take(np.isin(changes.index, wanted)))
    rows = [
        ReviewedRow(
            row=row,
            values=values.get(row, [None] * len(columns)),
            changes=changes_by_row.get(row, []),
            removed_by=removed_by.get(row),
        )
        for row in wanted.tolist()
    ]
    counts = {name: len(selection) for name, selection in selections.items()}
    return Review(columns=columns, rows=rows, total=counts[which], counts=counts, changed_cells=_changed_cells(changes))


def _values_by_row(table: Table, columns: list[str]) -> dict[int, list[Any]]:
    cells = [table[name].to_list() if name in table.columns else [None] * len(table) for name in columns]
    return {row: list(values) for row, *values in zip(table.index.tolist(), *cells, strict=True)}


def _removed_values(
    files: Files, dataset: StoredDataset | None, rows: Array, columns: list[str]
) -> dict[int, list[Any]]:
    if dataset is None or not len(rows):
        return {}
    return _values_by_row(load_rows(files, dataset_rows_key(dataset.id), rows), columns)


def _changes_by_row(changes: Table) -> dict[int, list[CellChange]]:
    readable = readable_changes(changes, with_source=False)
    by_row: dict[int, list[CellChange]] = {}
    fields = ["column", "step", "kind", "before", "after"]
    cells = [readable[name].to_list() if name in readable.columns else ["changed"] * len(changes) for name in fields]
    for row, *values in zip(changes.index.tolist(), *cells, strict=True):
        by_row.setdefault(row, []).append(CellChange(**dict(zip(fields, values, strict=True))))
    return by_row


def _changed_cells(changes: Table) -> dict[str, int]:
    """Count each column's changed cells. A cell that two steps changed counts once."""
    names = changes["column"]
    n_names = max(len(names.levels), 1)
    distinct_cells = np.unique(changes.index * n_names + names.values)
    return names.with_values(distinct_cells % n_names).seen_levels()
