"""The table of held-out predictions that a job stores for download, and for comparison with other jobs.

It lists the out-of-fold predictions of the training rows, and then the final model's predictions of the test rows. Its
columns are `part` ("cv" or "test"), `fold`, `actual`, `predicted` and, for classification, one `probability=<class>`
for each class. Its index is each row's number in the source file.
"""

from typing import NamedTuple

import numpy as np

from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Parts, Plan
from service_core.metrics import Predictions
from service_core.table import Array, Column, Table, label_column


class _HeldOutRows(NamedTuple):
    """One section of the table: the out-of-fold rows, or the test rows."""

    source_rows: Array
    fold: Array  # NaN for the test part
    predictions: Predictions  # whose `y` is NaN, or -1 for classification, where a test row has no target


def held_out_table(
    plan: Plan, parts: Parts, out_of_fold: OutOfFold | None, test_predictions: Array | None, threshold: float | None
) -> Table:
    """Build the table. `threshold` is the stored model's decision threshold, which classifies the test rows."""
    target = parts.prepared.target
    assert target is not None
    pieces = [_cv_rows(parts.train, out_of_fold)] if out_of_fold else []
    if parts.test is not None and test_predictions is not None:
        missing_target = -1 if plan.n_classes else np.nan
        y = np.full(len(parts.test), missing_target) if parts.test.target is None else parts.test.y
        predictions = plan.predictions_at(y, test_predictions, threshold)
        pieces.append(_HeldOutRows(source_rows=parts.test.index, fold=np.full(len(y), np.nan), predictions=predictions))
    if not pieces:
        return Table({}, np.array([], dtype=np.int64))

    folds = np.concatenate([piece.fold for piece in pieces])
    actual = np.concatenate([piece.predictions.y for piece in pieces])
    predicted = np.concatenate([piece.predictions.predicted for piece in pieces])
    is_test = np.isnan(folds)
    columns = {"part": label_column(["cv", "test"]).take(is_test.astype(int)), "fold": Column("number", folds)}
    if target.classes is None:
        columns["actual"] = Column("number", actual)
        columns["predicted"] = Column("number", predicted)
    else:
        columns["actual"] = target.output_classes.take(actual).blanked(actual < 0)
        columns["predicted"] = target.output_classes.take(
            np.concatenate([piece.predictions.classes for piece in pieces])
        )
        for label, probabilities in zip(target.labels, predicted.T, strict=True):
            columns[f"probability={label}"] = Column("number", probabilities)
    return Table(columns, np.concatenate([piece.source_rows for piece in pieces]))


def _cv_rows(train: Table, out_of_fold: OutOfFold) -> _HeldOutRows:
    """Return the out-of-fold rows, repeat by repeat, and in file order within each repeat."""
    folds = out_of_fold.fold_numbers
    order = np.lexsort((out_of_fold.rows, out_of_fold.folds.repeat_numbers[folds]))
    return _HeldOutRows(
        source_rows=train.index[out_of_fold.rows[order]],
        fold=folds[order],
        predictions=out_of_fold.predictions.take(order),
    )
