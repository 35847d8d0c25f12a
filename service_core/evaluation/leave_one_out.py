"""Leave-one-out predictions of least squares and ridge regression from a single fit, by the PRESS formula.

A row's leave-one-out residual is its ordinary residual divided by 1 - h, where h is its leverage. So one fit replaces
one for each row. `cross_validation` uses this for a candidate (a pipeline to score) only if the formula equals
refitting both its preprocessing and its model. The few rows on which the formula still fails are really refitted.
"""

from dataclasses import dataclass

import numpy as np

from service_core.evaluation.candidate import Candidate
from service_core.evaluation.engine.run_task import run_task
from service_core.evaluation.engine.tasks import ClosedForm, FitTask, Outcome
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Fold
from service_core.models.solvers import left_out_predictions
from service_core.pipeline.assignment import assign_inputs
from service_core.pipeline.loop import fit_steps
from service_core.problems import Problem
from service_core.table import Array


def has_closed_form(plan: Plan, candidate: Candidate) -> bool:
    """Whether the job uses leave-one-out, and the formula equals refitting this candidate without each row.

    For that, omitting a row must change neither the space that the preprocessed features span nor the penalty.
    """
    penalty = candidate.model.leave_one_out_penalty  # None for a model that has no such formula
    if not plan.folds.is_leave_one_out or plan.layout.groups is not None or penalty is None:
        return False
    train = plan.inputs_of(candidate)
    rules_by_step = assign_inputs(candidate.spec, train, plan.context_of(candidate))
    return all(
        rule.keeps_leave_one_out_exact(train, names, is_penalised=penalty > 0)
        for rules_with_columns in rules_by_step.values()
        for rule, names in rules_with_columns
    )


@dataclass(frozen=True)
class EachRowLeftOut(ClosedForm):
    """All leave-one-out folds at once, for a candidate that `has_closed_form`."""

    def outcome(self, plan: Plan, candidate: Candidate) -> Outcome:
        """Predict every training row as if it had been left out, before and after clipping to `prediction_range`."""
        try:
            fit = fit_steps(candidate.spec, plan.inputs_of(candidate), plan.context_of(candidate))
            unclipped = left_out_predictions(fit.ready, candidate.model.leave_one_out_penalty or 0)
            predictions = fit.steps.clip(unclipped).copy()
            for row in np.flatnonzero(_needs_refit(plan, unclipped)).tolist():
                (refitted,) = run_task(plan, FitTask(Fold(row), [candidate])).values()
                predictions[row] = refitted.require_predictions()[0]
                unclipped[row] = refitted.require_unclipped()[0]
        except Problem as problem:
            return Outcome(problem=problem.details)
        return Outcome(predictions=predictions, unclipped=unclipped)


def _needs_refit(plan: Plan, by_formula: Array) -> Array:
    """Return a mask of the rows for which the formula does not equal a real fit."""
    # The formula gives NaN where the leverage is nearly 1, because it is unstable there.
    needs_refit: Array = np.isnan(by_formula)
    # By default, predictions are clipped at 0 if no training target is negative. So leaving out the only negative
    # target changes the clipping.
    is_negative = plan.y < 0
    if is_negative.sum() == 1:
        needs_refit |= is_negative
    return needs_refit
