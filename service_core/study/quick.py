"""Quick cross-validations of the default model for a dataset's profile, in this process and on a sample of rows.

They serve two purposes. `dependence_findings` and `with_sentinel_effects` measure data problems. They tune nothing, so
they sample from all rows. `QuickCV` chooses preprocessing steps by their loss, so it leaves out the rows that a job
would hold out for testing, whose score would otherwise be optimistic.

`raw_spec` is a spec, the description of a pipeline, as a plain dict. `prepared` is the table after that spec's typing
and cleaning. A finding is a data problem with its fix. A plan holds rows, their folds, and candidates (pipelines to
fit). Here its only candidate is the spec itself. A check lists the fits that it needs as `tasks`, `run_in_process` puts
their predictions or scores into `outcomes`, and the check then reads them from there.
"""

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


def quick_plan(prepared: Prepared, raw_spec: dict[str, Any]) -> Plan | None:
    """Plan a cross-validation on a sample, with no test part. Returns None without a target, or with too few rows."""
    if not prepared.target:
        return None
    spec = Spec.model_validate(raw_spec)
    split = (spec.split or Split()).model_copy(update={"test_size": 0})
    try:
        return plan_without_test_part(prepared, spec.model_copy(update={"split": split}), sample(prepared.table))
    except Problem:
        return None


def dependence_findings(prepared: Prepared, raw_spec: dict[str, Any]) -> list[Finding]:
    """Return the warnings about groups and time order that a job with this spec would raise.

    The check finds columns that group the rows or order them in time, and compares the scores with and without a split
    that respects them.
    """
    plan = quick_plan(prepared, raw_spec)
    if plan is None:
        return []
    check = DependenceCheck(plan, plan.candidates[0])
    outcomes = Outcomes()
    run_in_process(plan, check.tasks(), outcomes)
    return [Finding(**dict(warning)) for warning in check.notices(outcomes)]


def with_sentinel_effects(findings: list[Finding], prepared: Prepared) -> list[Finding]:
    """Add to each finding of a sentinel, such as -999, how treating it as missing changes the loss.

    As in a job, a serious finding becomes a plain warning if the loss hardly changes.
    """
    has_sentinel = any(finding.code == "sentinel" for finding in findings)
    plan = quick_plan(prepared, prepared.spec.model_dump(exclude_unset=True)) if has_sentinel else None
    if plan is None or not plan.has_folds:
        return findings
    check = SentinelCheck(plan, plan.candidates[0])
    outcomes = Outcomes()
    run_in_process(plan, check.tasks(), outcomes)
    return check.with_measured_effects(findings, outcomes)


class QuickCV:
    """Cross-validates the default model under different steps, without the rows that a job would hold out to test."""

    def __init__(self, plan: Plan, n_training_rows: int) -> None:
        self._plan = plan
        self.is_sampled = plan.layout.n_rows < n_training_rows

    @classmethod
    def of(cls, prepared: Prepared, raw_spec: dict[str, Any]) -> "QuickCV | None":
        """Plan the folds on a sample of the training rows. Returns None without a target, or with too few rows."""
        if not prepared.target:
            return None
        spec = Spec.model_validate(raw_spec)
        try:
            rows = training_part(prepared, spec)
            return cls(plan_without_test_part(prepared, spec, sample(rows)), n_training_rows=len(rows))
        except Problem:
            return None

    def loss(self, raw_spec: dict[str, Any]) -> float:
        """Return the cross-validated squared error or Brier score under the preprocessing steps of this spec.

        It is infinite, so that the steps are rejected, if they cannot be fitted, or if they transform the target so
        that the sum of the predictions is far from the sum of the targets.
        """
        plan = self._plan
        spec = Spec.model_validate(raw_spec)
        candidate = plan.candidates[0].with_spec_keys(**{step: getattr(spec, step) for step in FITTED_STEPS})
        folds = sampled_folds(plan, max_rows=SAMPLE_ROWS)
        outcomes = Outcomes()
        run_in_process(plan, [FitTask(fold, [candidate]) for fold in folds], outcomes)
        try:
            out_of_fold = OutOfFold.of(plan, outcomes, candidate, plan.folds.outer, folds)
        except Problem:
            return math.inf
        return math.inf if biases_total(candidate, out_of_fold) else out_of_fold.loss
