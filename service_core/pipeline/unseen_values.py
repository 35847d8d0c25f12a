"""Warnings about single cells of new rows that are unlike anything in training.

These are unseen levels, values far outside the training range, and missing values where training had none. Changes
in the distribution of a whole batch are in `drift.py`.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np

from service_core.documents.notices import Notice
from service_core.pipeline.inputs import InputColumn, Spread
from service_core.problems import counted, listed, notice, quoted
from service_core.row_warnings import AffectedRows, RowWarning
from service_core.table import Array, Column, Table


def unseen_value_warnings(columns: Sequence[InputColumn], table: Table) -> list[RowWarning]:
    """Warn about each column that has unseen levels or values far outside its training range."""
    far_rows = _rows_far_out({known.name: known.spread for known in columns if known.spread}, table)
    warnings = []
    for known in columns:
        column = table[known.name]
        if known.levels is not None and not known.unlisted and not known.levels.keys() >= set(column.levels):
            is_unseen = column.per_row([level not in known.levels for level in column.levels], False)
            if is_unseen.any():
                rows = AffectedRows.at(table.index[is_unseen], column.take(is_unseen))
                warnings.append(RowWarning(("unseen_level", known.name), rows, partial(_unseen_levels, known.name)))
        elif known.spread and known.name in far_rows:
            far = far_rows[known.name]
            describe = partial(_out_of_range, known.name, known.spread, column.take(far[:1]))
            warnings.append(RowWarning(("out_of_range", known.name), AffectedRows.at(table.index[far]), describe))
    return warnings


def _unseen_levels(name: str, rows: AffectedRows) -> Notice:
    message = (
        f"Training never saw {rows.values()} in {quoted(name)} ({counted(rows.n_rows, 'row')}). "
        "One-hot encoding gives such a level all zeros, or the `other` column."
    )
    return notice("unseen_level", message, [name])


def _rows_far_out(spreads: Mapping[str, Spread], table: Table) -> dict[str, Array]:
    """Find the rows that lie outside a column's training range by more than half of that range.

    New values pass the training extremes all the time, so a smaller excess is not worth a warning.
    """
    names = list(spreads)
    ranges = np.array([spread.max - spread.min for spread in spreads.values()])[:, None]
    middles = np.array([spread.min for spread in spreads.values()])[:, None] + ranges / 2
    found: dict[str, Array] = {}
    for place, values in table.stacks(names):
        is_far = abs(values - middles[place]) > ranges[place]
        if is_far.any():
            found |= {name: np.flatnonzero(row) for name, row in zip(names[place], is_far, strict=True) if row.any()}
    return found


def _out_of_range(name: str, spread: Spread, first_cell: Column, rows: AffectedRows) -> Notice:
    low, high, example = first_cell.with_values(np.array([spread.min, spread.max, *first_cell.values])).to_list()
    message = (
        f"{quoted(name)} is far outside its training range of {low} to {high} in {counted(rows.n_rows, 'row')}, "
        f"such as {example} (rows {rows.positions()})."
    )
    return notice("out_of_range", message, [name])


def missing_input_warnings(columns: Sequence[InputColumn], table: Table) -> list[RowWarning]:
    """Warn about rows that lack every input, and about other rows that lack an input which training always had."""
    names = [known.name for known in columns]
    with_missing = table.names_with_missing(names)
    if not with_missing:
        return []
    is_missing = {name: table[name].missing() for name in with_missing}
    is_blank = np.zeros(len(table), dtype=bool)
    if len(with_missing) == len(names):
        is_blank = reduce(np.logical_and, is_missing.values())

    warnings = []
    if is_blank.any():
        warnings.append(RowWarning("blank rows", AffectedRows.at(table.index[is_blank]), partial(_blank_rows, names)))
    complete_in_training = [known.name for known in columns if known.training_missing == 0]
    unexpected = [name for name in complete_in_training if name in is_missing and (is_missing[name] & ~is_blank).any()]
    if unexpected:
        is_affected = reduce(np.logical_or, [is_missing[name] for name in unexpected]) & ~is_blank
        rows = AffectedRows.at(table.index[is_affected])._replace(examples=unexpected, max_examples=len(names))
        warnings.append(RowWarning("missing inputs", rows, partial(_unexpectedly_missing, names)))
    return warnings


def _blank_rows(names: list[str], rows: AffectedRows) -> Notice:
    message = (
        f"Every input is missing in {rows.in_words()}. The model input and any prediction for such a row reflect "
        "only the training data. Check that the values were sent."
    )
    return notice("missing_inputs", message, names)


def _unexpectedly_missing(names: list[str], rows: AffectedRows) -> Notice:
    """Here the examples are the names of the affected columns."""
    affected = sorted(rows.examples, key=names.index)
    message = (
        f"Training had no missing values in {listed(affected)}, but there are some in {rows.in_words()}. "
        "Check that the values were sent."
    )
    return notice("missing_inputs", message, affected)
