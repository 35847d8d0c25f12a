"""Splits within one fit's training rows, for target encoding, early stopping and Platt scaling.

Like the job's own split, they keep the rows of one group or one time together. Otherwise a fit would be tuned on rows
that are near copies of its training rows.
"""

import math

import numpy as np

from service_core.steps.base import Context
from service_core.table import SYNTHETIC_ROW, Array, Table

NEVER_HELD_OUT = -1  # the fold of a synthetic (SMOTE) row, which is never held out


def _unit_numbers(train: Table, context: Context) -> Array:
    """Return each row's unit, numbered from 0. A unit is a set of rows that must stay on one side of a split.

    The rows of one group or time form a unit, and so do the bootstrap copies of one row. Times are numbered in
    increasing order. Synthetic rows get `NEVER_HELD_OUT`.
    """
    is_real = train.index != SYNTHETIC_ROW
    keys = train.index[is_real] if context.split_units is None else context.split_units[train.index[is_real]]
    units = np.full(len(train), NEVER_HELD_OUT)
    units[is_real] = np.unique(keys, return_inverse=True)[1]
    return units


def inner_folds(train: Table, context: Context, n_folds: int = 5, *, shuffle: bool = True) -> Array:
    """Return each row's fold, or `NEVER_HELD_OUT` for a synthetic row.

    Whole units are assigned, by stratified k-fold where the classes allow it. Times get contiguous, unshuffled folds.
    """
    from sklearn.model_selection import KFold, StratifiedKFold

    units = _unit_numbers(train, context)
    distinct, first_rows = np.unique(units, return_index=True)
    unit_targets = train.y[first_rows[distinct != NEVER_HELD_OUT]]
    fold_of_unit = np.zeros(len(unit_targets), dtype=int)
    if len(unit_targets) > 1:
        shuffle = shuffle and not context.splits_by_time
        is_stratified = context.n_classes and not context.splits_by_time and np.bincount(unit_targets).max() >= n_folds
        splitter_class = StratifiedKFold if is_stratified else KFold
        splitter = splitter_class(
            min(n_folds, len(unit_targets)), shuffle=shuffle, random_state=context.seed if shuffle else None
        )
        for fold, (_, validation) in enumerate(splitter.split(unit_targets, unit_targets)):
            fold_of_unit[validation] = fold
    return np.where(units == NEVER_HELD_OUT, NEVER_HELD_OUT, fold_of_unit[units])


def early_stopping_mask(train: Table, context: Context) -> Array:
    """Return a mask of the validation rows for early stopping: a tenth of the groups or rows, or the latest times."""
    units = _unit_numbers(train, context)
    n_units = int(units.max()) + 1
    n_validation_units = min(math.ceil(n_units / 10), n_units - 1)
    if context.splits_by_time:
        return np.asarray(units >= n_units - n_validation_units)
    return np.isin(units, np.random.default_rng(context.seed).choice(n_units, n_validation_units, replace=False))
