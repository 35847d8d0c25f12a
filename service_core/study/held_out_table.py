"""The table of held-out predictions: the out-of-fold rows, and then the test rows."""

from typing import NamedTuple

import numpy as np

from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Parts, Plan
from service_core.table import Array, Column, Table, label_column


class _HeldOutRows(NamedTuple):
    source_rows: Array
    fold: Array  # NaN for the test part
    actual: Array  # NaN, or -1 for classification, where a test row has no target
    predicted: Array


def held_out_table(plan: Plan, parts: Parts, out_of_fold: OutOfFold | None, test_predictions: Array | None) -> Table:
    """Return each held-out row's part, fold, target and prediction, and its class probabilities."""
    target = parts.prepared.target
    assert target is not None
    pieces = [_cv_rows(parts.train, out_of_fold)] if out_of_fold else []
    if parts.test is not None and test_predictions is not None:
        pieces.append(_test_rows(parts.test, test_predictions))
    if not pieces:
        return Table({}, np.array([], dtype=np.int64))
    rows = _HeldOutRows(*map(np.concatenate, zip(*pieces, strict=True)))
    is_test = np.isnan(rows.fold)
    columns = {"part": label_column(["cv", "test"]).take(is_test.astype(int)), "fold": Column("number", rows.fold)}
    if target.classes is None:
        columns["actual"] = Column("number", rows.actual)
        columns["predicted"] = Column("number", rows.predicted)
        return Table(columns, rows.source_rows)
    columns["actual"] = target.output_classes.take(rows.actual).blanked(rows.actual < 0)
    columns["predicted"] = target.output_classes.take(plan.predictions(rows.actual, rows.predicted).classes)
    for label, probabilities in zip(target.labels, rows.predicted.T, strict=True):
        columns[f"probability={label}"] = Column("number", probabilities)
    return Table(columns, rows.source_rows)


def _cv_rows(train: Table, out_of_fold: OutOfFold) -> _HeldOutRows:
    """Return the out-of-fold rows, repeat by repeat, and in file order within each repeat."""
    folds = out_of_fold.fold_numbers
    order = np.lexsort((out_of_fold.rows, out_of_fold.folds.repeat_numbers[folds]))
    predictions = out_of_fold.predictions.take(order)
    return _HeldOutRows(train.index[out_of_fold.rows[order]], folds[order], predictions.y, predictions.predicted)


def _test_rows(test: Table, predicted: Array) -> _HeldOutRows:
    unknown = np.full(len(test), np.nan if predicted.ndim == 1 else -1)
    return _HeldOutRows(test.index, np.full(len(test), np.nan), unknown if test.target is None else test.y, predicted)
