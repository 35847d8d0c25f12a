"""Warnings about single cells of new rows that are unlike anything in training.

These are unseen levels, values far outside the training range, and missing values where training had none. Changes
in the distribution of a whole batch are in `drift.py`.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from service_core.documents.notices import Notice
from service_core.pipeline.inputs import InputColumn, Spread
from service_core.problems import counted, listed, notice, quoted
from service_core.table import Array, Column, Table


def unseen_value_notices(columns: Sequence[InputColumn], table: Table) -> list[Notice]:
    """Warn about each column that has unseen levels or values far outside its training range."""
    far_rows = _rows_far_out({known.name: known.spread for known in columns if known.spread}, table)
    notices = []
    for known in columns:
        column = table[known.name]
        if known.levels is not None and not known.unlisted and not known.levels.keys() >= set(column.levels):
            notices += _unseen_level_notices(known.name, column, known.levels)
        elif known.spread and known.name in far_rows:
            notices.append(_out_of_range_notice(known.name, column, known.spread, far_rows[known.name], table.index))
    return notices


def _unseen_level_notices(name: str, column: Column, known: dict[str, int]) -> list[Notice]:
    unseen = {level: count for level, count in column.seen_levels().items() if level not in known}
    message = (
        f"Training never saw {listed(unseen)} in {quoted(name)} ({counted(sum(unseen.values()), 'row')}). "
        "One-hot encoding gives such a level all zeros, or the `other` column."
    )
    return [notice("unseen_level", message, [name])] if unseen else []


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


def _out_of_range_notice(name: str, column: Column, spread: Spread, rows: Array, index: Array) -> Notice:
    low, high, example = column.with_values(np.array([spread.min, spread.max, column.values[rows[0]]])).to_list()
    message = (
        f"{quoted(name)} is far outside its training range of {low} to {high} in {counted(len(rows), 'row')}, "
        f"such as {example} (rows {listed(index[rows].tolist())})."
    )
    return notice("out_of_range", message, [name])


def missing_input_notices(columns: Sequence[InputColumn], table: Table) -> list[Notice]:
    """Warn about rows that lack every input, and about other rows that lack an input which training always had."""
    names = [known.name for known in columns]
    with_missing = table.names_with_missing(names)
    if not with_missing:
        return []
    is_missing = {name: table[name].missing() for name in with_missing}
    is_blank = np.zeros(len(table), dtype=bool)
    if len(with_missing) == len(names):
        is_blank = reduce(np.logical_and, is_missing.values())

    notices = []
    if is_blank.any():
        message = (
            f"Every input is missing in {_described_rows(is_blank, table)}. The model input and any prediction for "
            "such a row reflect only the training data. Check that the values were sent."
        )
        notices.append(notice("missing_inputs", message, names))
    complete_in_training = [known.name for known in columns if known.training_missing == 0]
    unexpected = [name for name in complete_in_training if name in is_missing and (is_missing[name] & ~is_blank).any()]
    if unexpected:
        is_affected = reduce(np.logical_or, [is_missing[name] for name in unexpected]) & ~is_blank
        message = (
            f"Training had no missing values in {listed(unexpected)}, but there are some in "
            f"{_described_rows(is_affected, table)}. Check that the values were sent."
        )
        notices.append(notice("missing_inputs", message, unexpected))
    return notices


def _described_rows(mask: Array, table: Table) -> str:
    rows = table.index[mask].tolist()
    return f"{counted(len(rows), 'row')} (rows {listed(rows)})"
