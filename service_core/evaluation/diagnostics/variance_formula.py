"""The variance of a linear model's predictions, from one fit and without resampling.

This is the `leverage` estimator of `bias_variance`. The formula itself, a sandwich estimate from the residuals and the
leverages, belongs to the model (`variance_by_formula`). This module decides for which candidates (pipelines) it holds,
and rescales it to the training size of a fold. The plan holds the job's rows, folds and spec.
"""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import ValidationError

from service_core.evaluation.candidate import TRIAL_LIMITS, Candidate
from service_core.evaluation.diagnostics.variance_resamples import (
    fold_training_rows,
)
from service_core.evaluation.engine.tasks import ClosedForm, Outcome
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Stream, sample_rows
from service_core.pipeline.loop import fit_steps
from service_core.problems import Problem


def has_formula(plan: Plan, candidate: Candidate) -> bool:
    """Whether the candidate is a linear model of independent rows, after steps that vary little between samples."""
    is_independent = plan.layout.groups is None and plan.layout.times is None
    has_stable_steps = all(rule.has_low_variance for rule in candidate.spec.active_rules())
    is_squared_loss = plan.spec.bias_variance.loss == plan.squared_error_metric
    return is_independent and has_stable_steps and is_squared_loss and candidate.model.has_variance_formula


@dataclass(frozen=True)
class VarianceFormula(ClosedForm):
    """The variance from one fit on the training part, or on a sample of it if it is large.

    The outcome's `measurement` is the variance, or None where the formula fails or is unreliable. The bootstrap then
    estimates the variance instead.
    """

    def outcome(self, plan: Plan, candidate: Candidate) -> Outcome:
        # Sample down to the row limit of a job's trials of other pipelines. A share of 1 or more keeps every row.
        share = TRIAL_LIMITS.training_rows / plan.layout.n_rows
        rows = sample_rows(plan, np.arange(plan.layout.n_rows), share, Stream.VARIANCE_FORMULA.generator(plan, 0))
        context = plan.context_of(candidate)
        try:
            ready = fit_steps(candidate.spec, plan.inputs_of(candidate).take(rows), context).ready  # the model's input
            variance = candidate.model.variance_by_formula(ready, context) if ready.columns else None
        except (Problem, ValidationError, np.linalg.LinAlgError):
            return Outcome()
        fold_rows = fold_training_rows(plan)
        # With more than one parameter for every two rows, the bootstrap takes over.
        if variance is None or not math.isfinite(variance.value) or variance.degrees_of_freedom > fold_rows / 2:
            return Outcome()
        # Rescale to a fold's training size: the variance is inversely proportional to the residual degrees of freedom.
        to_fold_size = (len(ready) - variance.degrees_of_freedom) / (fold_rows - variance.degrees_of_freedom)
        return Outcome(measurement=variance.value * to_fold_size)
