"""Predictions far outside the range of the training targets. A single one can dominate a score."""

from typing import Any

import numpy as np

from service_core.documents.notices import Notice
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.plan import Plan
from service_core.problems import counted, listed, notice, number_in_words, quoted
from service_core.steps.statistics import quantile, sorted_present
from service_core.table import Array, Table


class Extrapolation(Diagnostic):
    """Raises `wild_prediction` for out-of-fold predictions."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return not plan.n_classes

    def notices(self) -> list[Notice]:
        train = self.plan.parts_of(self.winner).train
        out_of_fold = self.out_of_fold
        return extrapolation_notices(
            self.plan, self.winner, train, out_of_fold.rows, out_of_fold.predicted, "In the folds"
        )


def extrapolation_notices(
    plan: Plan, candidate: Candidate, table: Table, positions: Array, predicted: Array, where: str
) -> list[Notice]:
    """`positions` are the table's rows that were predicted. Far is over the target's whole range beyond either end."""
    if plan.n_classes:
        return []
    low, high = plan.y.min(), plan.y.max()
    excess = np.maximum(low - predicted, predicted - high)
    is_wild = excess > high - low
    if not is_wild.any():
        return []
    rows = table.take(positions)
    if rows.target is not None:
        # A trend may well leave the range, if the target goes along.
        is_wild &= ~(abs(predicted - rows.y) < high - low)
    if not is_wild.any():
        return []
    worst = int(np.where(is_wild, excess, 0).argmax())
    wild_rows = np.unique(rows.index[is_wild]).tolist()
    message = (
        f"{where}, row {rows.index[worst]} is predicted at {number_in_words(predicted[worst])}, though the target "
        f"runs from {number_in_words(low)} to {number_in_words(high)}."
    )
    if len(wild_rows) > 1:
        message += f" {counted(len(wild_rows), 'row')} are that far out: {listed(wild_rows)}."
    train = plan.parts_of(candidate).train.only(candidate.spec.features or ())
    name = _most_extreme_column(train, rows.take(np.array([worst])))
    fix: dict[str, Any] = {}
    if name:
        (value,) = rows[name].take(np.array([worst])).to_list()
        message += f" Its {quoted(name)}, {value}, is the furthest from the other rows' values."
        if train[name].kind == "number":
            fix["outliers"] = [*_other_outlier_rules(candidate), {"method": "mad", "threshold": 5, "columns": [name]}]
    errors = np.nan_to_num(predicted - rows.y) ** 2 if rows.target is not None else np.zeros(len(rows))
    decides_score = errors[is_wild].sum() > errors.sum() / 2
    if decides_score:
        message += " That makes most of the loss, so the scores say little about other rows."
    return [
        notice("wild_prediction", message, [name] if name else [], "serious" if decides_score else "warning", **fix)
    ]


def _other_outlier_rules(candidate: Candidate) -> list[dict[str, Any]]:
    return [rule.model_dump() for rule in candidate.spec.rules("outliers") if not rule.is_off and not rule.columns]


def _most_extreme_column(train: Table, row: Table) -> str | None:
    """The column in which the row lies furthest beyond the other rows or, if in none, furthest from their middle."""
    distances = {}
    others = train.take(train.index != row.index[0])
    for name in others.names_of("number", "datetime"):
        ordered = sorted_present(others[name].values)
        if len(ordered) and ordered[0] < ordered[-1] and not row[name].missing()[0]:
            value = row[name].values[0]
            beyond = max(value - ordered[-1], ordered[0] - value, 0)
            distances[name] = (beyond / ordered.std(), abs(value - quantile(ordered, 0.5)) / ordered.std())
    return max(distances, key=distances.__getitem__, default=None)
