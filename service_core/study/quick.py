"""Quick cross-validations for the profile, in this process and on a sample."""

import math
from typing import Any

from service_core.documents.profile import Finding
from service_core.evaluation.diagnostics.biased_total import biases_total
from service_core.evaluation.diagnostics.sentinel_effect import SentinelCheck
from service_core.evaluation.diagnostics.split_sensitivity import DependenceCheck
from service_core.evaluation.engine.run_task import run_in_process
from service_core.evaluation.engine.tasks import FitTask, Outcomes
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import sampled_folds
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.spec import FITTED_STEPS, Spec
from service_core.problems import Problem
from service_core.profile.findings import SAMPLE_ROWS, sample
from service_core.study.planning import plan_without_test_part, training_part


def quick_plan(prepared: Prepared, given: dict[str, Any]) -> Plan | None:
    """Plan a cross-validation on a sample, with no test part. Returns None without a target, or with too few rows."""
    if not prepared.target:
        return None
    spec = Spec.model_validate(given)
    split = (spec.split or Split()).model_copy(update={"test_size": 0})
    try:
        return plan_without_test_part(prepared, spec.model_copy(update={"split": split}), sample(prepared.table))
    except Problem:
        return None


def dependence_findings(prepared: Prepared, given: dict[str, Any]) -> list[Finding]:
    """Return the warnings about groups and time order that a job with this spec would raise."""
    plan = quick_plan(prepared, given)
    if plan is None:
        return []
    check = DependenceCheck(plan, plan.candidates[0])
    outcomes = Outcomes()
    run_in_process(plan, check.tasks(), outcomes)
    return [Finding(**dict(item)) for item in check.notices(outcomes)]


def with_sentinel_effects(findings: list[Finding], prepared: Prepared) -> list[Finding]:
    """Grade the sentinels among `findings` as a job on these rows would, by what their fix does to the score."""
    has_sentinel = any(found.code == "sentinel" for found in findings)
    plan = quick_plan(prepared, prepared.spec.model_dump(exclude_unset=True)) if has_sentinel else None
    if plan is None or not plan.schemes:
        return findings
    check = SentinelCheck(plan, plan.candidates[0])
    outcomes = Outcomes()
    run_in_process(plan, check.tasks(), outcomes)
    return check.graded(findings, outcomes)


class QuickCV:
    """Cross-validates the default model under different steps, without the rows that a job would hold out to test."""

    def __init__(self, plan: Plan, n_training_rows: int) -> None:
        self._plan = plan
        self.is_sampled = plan.layout.n_rows < n_training_rows

    @classmethod
    def of(cls, prepared: Prepared, given: dict[str, Any]) -> "QuickCV | None":
        """Returns None if the table has no target, or too few rows for folds."""
        if not prepared.target:
            return None
        spec = Spec.model_validate(given)
        try:
            rows = training_part(prepared, spec)
            return cls(plan_without_test_part(prepared, spec, sample(rows)), len(rows))
        except Problem:
            return None

    def loss(self, given: dict[str, Any]) -> float:
        """Return the loss under the steps of this spec, or infinity if they cannot be fitted or bias totals."""
        plan = self._plan
        spec = Spec.model_validate(given)
        candidate = plan.candidates[0].changed(**{step: getattr(spec, step) for step in FITTED_STEPS})
        folds = sampled_folds(plan, SAMPLE_ROWS)
        outcomes = Outcomes()
        run_in_process(plan, [FitTask(fold, [candidate]) for fold in folds], outcomes)
        try:
            out_of_fold = OutOfFold.of(plan, outcomes, candidate, plan.folds.outer, folds)
        except Problem:
            return math.inf
        return math.inf if biases_total(candidate, out_of_fold) else out_of_fold.loss
