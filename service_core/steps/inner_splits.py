"""Splits within one fit's training rows, for target encoding, early stopping and Platt scaling.

They keep together the same groups and times as the job's own split. Otherwise a fit would be tuned on rows that are
near copies of its training rows.
"""

import math

import numpy as np

from service_core.steps.base import Context
from service_core.table import SYNTHETIC_ROW, Array, Table

NEVER_HELD = -1  # the fold of a synthetic (SMOTE) row, which is never held out


def _units(train: Table, context: Context) -> Array:
    """Number the rows so that those of one group or time, and bootstrap copies of one row, share a number.

    Times are numbered in increasing order. Synthetic rows get `NEVER_HELD`.
    """
    is_real = train.index != SYNTHETIC_ROW
    keys = train.index[is_real] if context.units is None else context.units[train.index[is_real]]
    units = np.full(len(train), NEVER_HELD)
    units[is_real] = np.unique(keys, return_inverse=True)[1]
    return units


def inner_folds(train: Table, context: Context, count: int = 5, *, shuffle: bool = True) -> Array:
    """Return each row's fold. Independent rows get scikit-learn's folds, and times get contiguous blocks."""
    from sklearn.model_selection import KFold, StratifiedKFold

    units = _units(train, context)
    distinct, first_rows = np.unique(units, return_index=True)
    y = train.y[first_rows[distinct != NEVER_HELD]]
    folds = np.zeros(len(y), dtype=int)
    if len(y) > 1:
        shuffle = shuffle and not context.units_are_times
        is_stratified = context.n_classes and not context.units_are_times and np.bincount(y).max() >= count
        kind = StratifiedKFold if is_stratified else KFold
        splitter = kind(min(count, len(y)), shuffle=shuffle, random_state=context.seed if shuffle else None)
        for fold, (_, validation) in enumerate(splitter.split(y, y)):
            folds[validation] = fold
    return np.where(units == NEVER_HELD, NEVER_HELD, folds[units])


def set_aside(train: Table, context: Context) -> Array:
    """Return a mask of the validation rows for early stopping: a tenth of the groups or rows, or the latest times."""
    units = _units(train, context)
    n_units = int(units.max()) + 1
    count = min(math.ceil(n_units / 10), n_units - 1)
    if context.units_are_times:
        return np.asarray(units >= n_units - count)
    return np.isin(units, np.random.default_rng(context.seed).choice(n_units, count, replace=False))
