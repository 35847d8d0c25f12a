"""The list of diagnostics: the checks and measurements that follow a job's cross-validation.

`study.schedule` loops over this list to collect their fits, and `study.run` to collect their warnings and results. A
new diagnostic takes part once it is listed here.
"""

from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.diagnostics.bias_variance import BiasVarianceDecomposition
from service_core.evaluation.diagnostics.biased_total import BiasedTotal
from service_core.evaluation.diagnostics.effects import Effects
from service_core.evaluation.diagnostics.extrapolation import Extrapolation
from service_core.evaluation.diagnostics.forward_coverage import ForwardCoverage
from service_core.evaluation.diagnostics.importance import PermutationImportance
from service_core.evaluation.diagnostics.learning_curve import LearningCurve
from service_core.evaluation.diagnostics.neglected_classes import NeglectedClasses
from service_core.evaluation.diagnostics.row_order import RowOrder
from service_core.evaluation.diagnostics.sentinel_effect import SentinelEffect
from service_core.evaluation.diagnostics.split_sensitivity import SplitSensitivity
from service_core.evaluation.diagnostics.trials import Trials
from service_core.evaluation.diagnostics.verdict import VerdictAndAdvice
from service_core.evaluation.plan import Plan

# Results are built in this order, so a diagnostic can read the fields of those above it.
DIAGNOSTICS: list[type[Diagnostic]] = [
    SplitSensitivity,
    SentinelEffect,
    Extrapolation,
    BiasedTotal,
    ForwardCoverage,
    NeglectedClasses,
    PermutationImportance,
    Effects,
    LearningCurve,
    Trials,
    RowOrder,
    BiasVarianceDecomposition,
    VerdictAndAdvice,
]


def diagnostics_for(plan: Plan) -> list[type[Diagnostic]]:
    """Return the diagnostics that a job runs. A job without folds runs none."""
    return [kind for kind in DIAGNOSTICS if plan.has_folds and kind.applies(plan)]
