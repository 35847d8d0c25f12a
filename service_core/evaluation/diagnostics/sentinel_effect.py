"""How much the score changes when a feature's sentinel, a code for missing such as -999, is treated as missing.

A sentinel is a data problem either way. Its warning keeps the severity `serious`, which marks the job's scores as not
to be trusted, only if treating it as missing changes the cross-validated loss materially. Otherwise the severity is
lowered to `warning`.

The winner is the pipeline that the job keeps, and a notice is a warning in its result.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from service_core.documents.notices import Notice
from service_core.documents.result import JobResult
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.engine.tasks import FitTask, Outcomes, Wave
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import diagnostic_resamples
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import Problem
from service_core.profile.findings import find_sentinels
from service_core.steps.derive import sources_of

N = TypeVar("N", bound=Notice)

_MAX_MEASURED_SENTINELS = 3  # each takes a cross-validation; any further sentinels stay serious
# A change in loss matters only if it is over both of these shares.
_MATERIAL_CHANGE = 0.05  # of the model's loss, which is about the noise of a cross-validation on a thousand rows
_NEGLIGIBLE_CHANGE = 0.002  # of the baseline's loss; between two nearly perfect fits, no ratio is material


class SentinelEffect(Diagnostic):
    """Lowers a `sentinel` warning from `serious` to `warning` if its fix hardly changes the loss."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return True

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        # On each fold: the winner as it is, and once more for each sentinel.
        return (1 + _MAX_MEASURED_SENTINELS) * len(plan.folds.diagnostic)

    @cached_property
    def _check(self) -> "SentinelCheck":
        return SentinelCheck(self.plan, self.winner)

    def waves(self) -> Iterator[Wave]:
        yield self._check.tasks()

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        warnings = self._check.with_measured_effects(so_far.warnings, self.outcomes)
        serious_first = sorted(warnings, key=lambda warning: warning.severity != "serious")
        return {"warnings": serious_first}


class SentinelCheck:
    """Cross-validates a candidate pipeline as it is, and again with each sentinel treated as missing.

    Run `tasks`, and pass their outcomes to `with_measured_effects`. Jobs and dataset profiles both use this check.
    """

    def __init__(self, plan: Plan, candidate: Candidate) -> None:
        self._plan = plan
        self._candidate = candidate
        prepared = plan.parts_of(candidate).prepared
        # A sentinel in the target, the split's column or a formula's source is not measured, because fixing it would
        # change more than one feature's cells.
        plain_features = set(prepared.roles.features) - {plan.split.column, *sources_of(prepared.roles.formulas)}
        measurable = [
            (finding, value)
            for finding, value in find_sentinels(prepared)
            if finding.severity == "serious" and plain_features.issuperset(finding.columns)
        ]
        # For each sentinel, the candidate that treats it as missing. The key is the text of the sentinel's warning,
        # by which `with_measured_effects` recognises that warning among all others.
        self._candidate_by_message = {
            finding.message: replace(candidate, blanked=frozenset((name, value) for name in finding.columns))
            for finding, value in measurable[:_MAX_MEASURED_SENTINELS]
        }

    def tasks(self) -> Wave:
        """Return the fits that the comparison needs, on each of the folds for diagnostics."""
        if not self._candidate_by_message:
            return []
        candidates = [self._candidate, *self._candidate_by_message.values()]
        return [FitTask(fold, candidates) for fold in diagnostic_resamples(self._plan)]

    def with_measured_effects(self, notices: Sequence[N], outcomes: Outcomes) -> list[N]:
        """Return the notices, with each measured sentinel's effect in its message and its severity."""
        updated = list(notices)
        for position, warning in enumerate(notices):
            if warning.message in self._candidate_by_message:
                with suppress(Problem):  # if a fit failed, the sentinel stays serious
                    updated[position] = self._with_effect(warning, outcomes)
        return updated

    def _with_effect(self, warning: N, outcomes: Outcomes) -> N:
        """Add the change in loss to one sentinel's warning, and lower its severity if the change is small."""
        plan = self._plan
        original, fixed = (
            OutOfFold.of(plan, outcomes, candidate, plan.folds.diagnostic, diagnostic_resamples(plan))
            for candidate in (self._candidate, self._candidate_by_message[warning.message])
        )
        change = fixed.loss - original.loss
        if abs(change) <= max(_MATERIAL_CHANGE * original.loss, _NEGLIGIBLE_CHANGE * original.baseline.loss):
            message = f"{warning.message} Treating it as missing hardly changes the score."
            return warning.model_copy(update={"severity": "warning", "message": message})
        effect = f"lowers the loss by {-change / original.loss:.0%}" if change < 0 else "raises the loss materially"
        return warning.model_copy(update={"message": f"{warning.message} Treating it as missing {effect}."})
