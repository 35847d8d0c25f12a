"""A check that a regression model's prediction intervals hold up over time.

The intervals are conformal: their width comes from the out-of-fold residuals, and their guarantee assumes that later
errors are like earlier ones. Coverage is the share of targets that lie inside their intervals. This diagnostic tests
the assumption with the predictions that the job already has, so it needs no fit.
"""

from typing import Any

from service_core.documents.result import JobResult
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.plan import Plan
from service_core.pipeline.batch_check import coverage, coverage_notices
from service_core.pipeline.saved import FittedPipeline

_MIN_CALIBRATION_ROWS = 19  # n residuals support a level of at most (n - 1) / (n + 1), so 90% needs this many


class ForwardCoverage(Diagnostic):
    """Under a time split, calibrates intervals on the earlier folds, and measures their coverage on the last.

    It warns with `low_coverage` if too few of that fold's targets lie inside their intervals.
    """

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.split.time_column) and not plan.n_classes

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        """Return the fields to replace in the job's result, which is `so_far` before this diagnostic."""
        in_last_fold = self.out_of_fold.fold_numbers == len(self.out_of_fold.folds) - 1
        earlier, last = (self.out_of_fold.predictions.take(rows) for rows in (~in_last_fold, in_last_fold))
        already_warned = any(warning.code == "low_coverage" for warning in so_far.warnings)  # about the test part
        if already_warned or pipeline.model is None or len(earlier.y) < _MIN_CALIBRATION_ROWS:
            return {}
        model = pipeline.model.calibrated(earlier.y, earlier.predicted, pipeline.fitted_steps)
        last_fold_coverage = coverage(pipeline.model_copy(update={"model": model}), last.y, last.predicted)
        notices = coverage_notices(
            last_fold_coverage, len(last.y), "the latest fold when they are calibrated on the earlier ones"
        )
        return {"warnings": so_far.warnings + notices}
