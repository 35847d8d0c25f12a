"""Whether prediction intervals hold up over time. Their guarantee assumes that later errors are like earlier ones."""

from typing import Any

from service_core.documents.result import JobResult
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.plan import Plan
from service_core.pipeline.batch_check import coverage, coverage_notices
from service_core.pipeline.saved import FittedPipeline

_MIN_CALIBRATION_ROWS = 19  # with fewer residuals, a 90% interval does not exist


class ForwardCoverage(Diagnostic):
    """Under a time split, calibrates intervals on the earlier folds, and measures their coverage on the last.

    It warns with `low_coverage` if too few of that fold's targets lie inside their intervals.
    """

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.split.time_column) and not plan.n_classes

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        is_last = self.out_of_fold.fold_numbers == len(self.out_of_fold.folds) - 1
        earlier, last = (self.out_of_fold.predictions.take(rows) for rows in (~is_last, is_last))
        is_reported = any(item.code == "low_coverage" for item in so_far.warnings)
        if is_reported or pipeline.model is None or len(earlier.y) < _MIN_CALIBRATION_ROWS:
            return {}
        model = pipeline.model.calibrated(earlier.y, earlier.predicted, pipeline.fitted_steps)
        covered = coverage(pipeline.model_copy(update={"model": model}), last.y, last.predicted)
        notices = coverage_notices(covered, len(last.y), "the latest fold when they are calibrated on the earlier ones")
        return {"warnings": so_far.warnings + notices}
