"""Warnings about single cells of new rows that are unlike anything in training.

These are unseen levels, values far outside the training range, and missing values where training had none. Changes
in the distribution of a whole batch are in `drift.py`.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from service_core.documents.notices import Notice
from service_core.pipeline.inputs import InputColumn, Spread
from service_core.problems import counted, listed, notice, quoted
from service_core.row_warnings import AffectedRows, RowWarning
from service_core.table import Column, Table


class SeenValues:
    """The levels and ranges that a pipeline's columns had in training, arranged once to test many requests quickly."""

    def __init__(self, columns: Sequence[InputColumn]) -> None:
        # If the pipeline did not store all of a column's training levels (`unlisted`), no level can be called unseen.
        self._levels = {each.name: each.levels for each in columns if each.levels is not None and not each.unlisted}
        self._spreads = {each.name: each.spread for each in columns if each.spread}
        self._widths = np.array([spread.max - spread.min for spread in self._spreads.values()])[:, None]
        self._middles = np.array([spread.min for spread in self._spreads.values()])[:, None] + self._widths / 2

    def warnings(self, table: Table) -> list[RowWarning]:
        """Warn about each column that has unseen levels or values far outside its training range."""
        return [*self._unseen_levels(table), *self._values_far_out(table)]

    def _unseen_levels(self, table: Table) -> Iterator[RowWarning]:
        for name, training_levels in self._levels.items():
            column = table[name]
            if training_levels.keys() >= set(column.levels):
                continue
            is_unseen = column.per_row([level not in training_levels for level in column.levels], False)
            if is_unseen.any():
                rows = AffectedRows.at(table.index[is_unseen], column.take(is_unseen))
                yield RowWarning(("unseen_level", name), rows, partial(_unseen_level_notice, name))

    def _values_far_out(self, table: Table) -> Iterator[RowWarning]:
        """Warn about values that lie outside the training range by over half its width.

        New values pass the training extremes all the time, so a smaller excess is not worth a warning.
        """
        names = list(self._spreads)
        # Several columns are tested at once: `values` has one row for each column in `names[group]`.
        for group, values in table.stacks(names):
            is_far = abs(values - self._middles[group]) > self._widths[group]
            for position in is_far.any(axis=1).nonzero()[0]:
                name = names[group][position]
                far = np.flatnonzero(is_far[position])
                describe = partial(_out_of_range_notice, name, self._spreads[name], table[name].take(far[:1]))
                yield RowWarning(("out_of_range", name), AffectedRows.at(table.index[far]), describe)


def _unseen_level_notice(name: str, rows: AffectedRows) -> Notice:
    message = (
        f"Training never saw {rows.values()} in {quoted(name)} ({counted(rows.n_rows, 'row')}). "
        "One-hot encoding gives such a level all zeros, or the `other` column."
    )
    return notice("unseen_level", message, [name])


def _out_of_range_notice(name: str, spread: Spread, first_cell: Column, rows: AffectedRows) -> Notice:
    # Passing the limits through the column formats them as it does its cells, so that dates appear as dates.
    low, high, example = first_cell.with_values(np.array([spread.min, spread.max, *first_cell.values])).to_list()
    message = (
        f"{quoted(name)} is far outside its training range of {low} to {high} in {counted(rows.n_rows, 'row')}, "
        f"such as {example} (rows {rows.positions()})."
    )
    return notice("out_of_range", message, [name])


def missing_input_warnings(columns: Sequence[InputColumn], table: Table) -> list[RowWarning]:
    """Warn about rows that lack every input, and about other rows that lack an input which training always had."""
    names = [trained.name for trained in columns]
    complete_in_training = [trained.name for trained in columns if trained.training_missing == 0]
    # A blank row lacks every column, so testing a few of them rules that out as well.
    if not table.names_with_missing(complete_in_training or names[:1]):
        return []
    with_missing = table.names_with_missing(names)
    is_missing = {name: table[name].missing() for name in with_missing}
    is_blank = np.zeros(len(table), dtype=bool)
    if len(with_missing) == len(names):
        is_blank = reduce(np.logical_and, is_missing.values())

    warnings = []
    if is_blank.any():
        warnings.append(
            RowWarning("blank rows", AffectedRows.at(table.index[is_blank]), partial(_blank_rows_notice, names))
        )
    unexpected = [name for name in complete_in_training if name in is_missing and (is_missing[name] & ~is_blank).any()]
    if unexpected:
        is_affected = reduce(np.logical_or, [is_missing[name] for name in unexpected]) & ~is_blank
        rows = AffectedRows.at(table.index[is_affected])._replace(examples=unexpected, max_examples=len(names))
        warnings.append(RowWarning("missing inputs", rows, partial(_missing_inputs_notice, names)))
    return warnings


def _blank_rows_notice(names: list[str], rows: AffectedRows) -> Notice:
    message = (
        f"Every input is missing in {rows.in_words()}. The model input and any prediction for such a row reflect "
        "only the training data. Check that the values were sent."
    )
    return notice("missing_inputs", message, names)


def _missing_inputs_notice(names: list[str], rows: AffectedRows) -> Notice:
    """Word the warning about missing inputs. `rows.examples` holds the affected columns' names, and not cells."""
    affected = sorted(rows.examples, key=names.index)
    message = (
        f"The rows that were trained on had no missing values in {listed(affected)}, but there are some in "
        f"{rows.in_words()}. Check that the values were sent."
    )
    return notice("missing_inputs", message, affected)
