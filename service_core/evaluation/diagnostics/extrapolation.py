"""Warnings about regression predictions that were clipped, or that lie far outside the training targets.

One such prediction can dominate a score. Clipping keeps predictions within the `prediction_range` of the spec, the
user's description of the pipeline. The warning names the worst row, the feature that probably caused it and, for a
numeric feature, an outlier rule as the fix. `Extrapolation` checks the out-of-fold predictions, and the final fit calls
`extrapolation_notices` for the test rows.
"""

from typing import Any

import numpy as np

from service_core.documents.notices import Notice, Severity
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.plan import Plan
from service_core.pipeline.predicting import Predicted
from service_core.problems import counted, listed, notice, number_in_words, quoted
from service_core.steps.statistics import quantile, sorted_present
from service_core.table import Array, Table

_SUGGESTED_MAD_THRESHOLD = 5  # of the outlier rule in the fix, which is to touch only values that are far out


class Extrapolation(Diagnostic):
    """Warns with `wild_prediction` about clipped or extreme out-of-fold predictions."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return not plan.n_classes

    def notices(self) -> list[Notice]:
        train = self.plan.parts_of(self.winner).train
        predicted = Predicted(values=self.out_of_fold.predicted, unclipped=self.out_of_fold.before_clipping)
        return extrapolation_notices(
            self.plan, self.winner, train, self.out_of_fold.rows, predicted, where="In the folds"
        )


def extrapolation_notices(
    plan: Plan, candidate: Candidate, table: Table, positions: Array, predicted: Predicted, where: str
) -> list[Notice]:
    """Warn about the predictions for these `positions` of `table` that were clipped or are extreme.

    A prediction is extreme if, before clipping, it lies beyond either end of the training targets by more than their
    whole range. `where` starts the message.
    """
    if plan.n_classes:
        return []
    low, high = plan.y.min(), plan.y.max()
    distance_outside = np.maximum(low - predicted.unclipped, predicted.unclipped - high)
    is_extreme = distance_outside > high - low
    actual = np.full(len(positions), np.nan) if table.target is None else table.y[positions]
    # A trend may leave the training range for good reason, if the target follows it.
    is_near_actual = abs(predicted.unclipped - actual) < high - low  # false where the target is unknown
    is_extreme &= ~is_near_actual
    row_numbers = table.index[positions]
    n_clipped = len(np.unique(row_numbers[predicted.values != predicted.unclipped]))
    clipping_clause = f"`prediction_range` clipped the predictions of {counted(n_clipped, 'row')}"
    if not is_extreme.any():
        if not n_clipped:
            return []
        furthest = number_in_words(predicted.unclipped[abs(predicted.unclipped - predicted.values).argmax()])
        message = (
            f"{where}, {clipping_clause}, of which the furthest was {furthest}. The scores are of the clipped values."
        )
        return [notice("wild_prediction", message, severity="info")]

    worst = int(np.where(is_extreme, distance_outside, 0).argmax())
    message = (
        f"{where}, row {row_numbers[worst]} is predicted at {number_in_words(predicted.unclipped[worst])}, though the "
        f"target runs from {number_in_words(low)} to {number_in_words(high)}."
    )
    extreme_rows = np.unique(row_numbers[is_extreme]).tolist()
    if len(extreme_rows) > 1:
        message += f" {counted(len(extreme_rows), 'row')} are that far out: {listed(extreme_rows)}."
    train = plan.parts_of(candidate).train.only(candidate.spec.features or ())
    worst_row = table.take(positions[[worst]])
    suspect_column = _most_extreme_column(train, worst_row)
    fix: dict[str, Any] = {}
    if suspect_column:
        value = worst_row[suspect_column].to_list()[0]
        message += f" Its {quoted(suspect_column)}, {value}, is the furthest from the other rows' values."
        if train[suspect_column].kind == "number":
            new_rule = {"method": "mad", "threshold": _SUGGESTED_MAD_THRESHOLD, "columns": [suspect_column]}
            fix["outliers"] = [*_other_outlier_rules(candidate, suspect_column), new_rule]
    if n_clipped:
        message += f" {clipping_clause}."
    squared_errors = np.nan_to_num(predicted.values - actual) ** 2
    severity: Severity = "warning"
    if squared_errors[is_extreme].sum() > squared_errors.sum() / 2:
        message += " The extreme rows make most of the loss, so the scores say little about other rows."
        severity = "serious"
    return [notice("wild_prediction", message, [suspect_column] if suspect_column else [], severity, **fix)]


def _other_outlier_rules(candidate: Candidate, column: str) -> list[dict[str, Any]]:
    """Return the spec's outlier rules for the suggested fix to keep, changed to make room for a rule for `column`.

    A column can be named by only one exclusive rule, which is one that sets fences or turns the step off.
    """
    kept = []
    for rule in candidate.spec.rules("outliers"):
        if rule.columns and rule.claims_its_columns:
            if others := [name for name in rule.columns if name != column]:
                kept.append(rule.model_dump() | {"columns": others})
        elif not rule.is_off:
            kept.append(rule.model_dump())
    return kept


def _most_extreme_column(train: Table, row: Table) -> str | None:
    """Name the number or date column in which the row lies furthest outside the range of the other training rows.

    Distances are in standard deviations, and ties go to the column in which the row is furthest from the median.
    Returns None if no column can be compared.
    """
    distances = {}
    others = train.take(train.index != row.index[0])
    for name in others.names_of("number", "datetime"):
        ordered = sorted_present(others[name].values)
        if len(ordered) and ordered[0] < ordered[-1] and not row[name].missing()[0]:
            value = row[name].values[0]
            beyond = max(value - ordered[-1], ordered[0] - value, 0)
            distances[name] = (beyond / ordered.std(), abs(value - quantile(ordered, 0.5)) / ordered.std())
    return max(distances, key=distances.__getitem__, default=None)
