"""The outputs that are made from a job's predictions."""

from typing import NamedTuple

import numpy as np

from service_core.documents.result import Sketches
from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.plan import Parts, Plan
from service_core.pipeline.roles import Target
from service_core.study.final_fit import FinalFit
from service_core.table import Array, Column, Table, label_column

_SKETCHED_PREDICTIONS = 600


class _HeldRows(NamedTuple):
    source_rows: Array
    fold: Array  # NaN for the test part
    actual: Array
    predicted: Array


def _cv_rows(train: Table, held: OutOfFold) -> _HeldRows:
    """In file order for each repeat."""
    folds = np.repeat(np.arange(len(held.folds)), held.sizes)
    repeats = folds * held.folds.repeats // len(held.folds)
    order = np.lexsort((held.rows, repeats))
    return _HeldRows(train.index[held.rows[order]], folds[order], held.predictions.y[order], held.predicted[order])


def _test_rows(test: Table, predicted: Array) -> _HeldRows:
    unknown = np.full(len(test), np.nan if predicted.ndim == 1 else -1)
    return _HeldRows(test.index, np.full(len(test), np.nan), unknown if test.target is None else test.y, predicted)


def held_out_table(plan: Plan, parts: Parts, held: OutOfFold | None, final: FinalFit) -> Table:
    """The out-of-fold rows, then the test rows."""
    target = parts.prepared.target
    assert target is not None
    pieces = [_cv_rows(parts.train, held)] if held else []
    if parts.test is not None and final.test_predictions is not None:
        pieces.append(_test_rows(parts.test, final.test_predictions))
    if not pieces:
        return Table({}, np.array([], dtype=np.int64))
    rows = _HeldRows(*map(np.concatenate, zip(*pieces, strict=True)))
    is_test = np.isnan(rows.fold)
    columns = {"part": label_column(["cv", "test"]).take(is_test.astype(int)), "fold": Column("number", rows.fold)}
    if target.classes is None:
        columns["actual"] = Column("number", rows.actual)
        columns["predicted"] = Column("number", rows.predicted)
        return Table(columns, rows.source_rows)
    columns["actual"] = _classes_or_missing(target, rows.actual)
    columns["predicted"] = target.output_classes.take(plan.predictions(rows.actual, rows.predicted).classes)
    for label, chances in zip(target.labels, rows.predicted.T, strict=True):
        columns[f"probability={label}"] = Column("number", chances)
    return Table(columns, rows.source_rows)


def _classes_or_missing(target: Target, codes: Array) -> Column:
    classes = target.output_classes.take(codes)
    return classes.blanked(codes < 0)


def sketches(parts: Parts, held: OutOfFold | None, final: FinalFit) -> Sketches:
    features = parts.train.only(parts.prepared.roles.features)
    actual = predicted = np.empty(0)
    if held and held.predicted.ndim == 1:
        step = 1 + len(held.rows) // _SKETCHED_PREDICTIONS
        actual = held.predictions.y[::step]
        predicted = held.predicted[::step]
    return Sketches(
        missing={name: column.missing().mean() for name, column in features.columns.items()},
        distributions=final.distributions,
        categories=final.categories,
        left_out=parts.prepared.roles.left_out,
        n_numbers=len(features.names_of("number")),
        actual=actual.tolist(),
        predicted=predicted.tolist(),
        measured=[schema for schema in parts.prepared.schemas.values() if schema.unit or schema.notation],
    )
