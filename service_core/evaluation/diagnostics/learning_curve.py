"""The learning curve: training and validation loss against the number of training rows.

Each point refits the winner, which is the pipeline that the job keeps, on a share of each fold's training rows, and
averages the losses over the folds. The shares are evenly spaced from a tenth to all.

The plan holds the job's rows, spec and folds. The curve uses `folds.diagnostic`: the first repeat of the user's folds,
or ten new folds if those are more than ten.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from service_core.documents.analysis import CurvePoint
from service_core.documents.notices import Notice
from service_core.documents.result import JobResult
from service_core.evaluation.diagnostics.base import Diagnostic, failed_resample_notices
from service_core.evaluation.engine.tasks import FitTask, Wave
from service_core.evaluation.out_of_fold import mean_of
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Resample, Rows, Stream, sample_rows
from service_core.metrics import Scores
from service_core.pipeline.saved import FittedPipeline

_SMALLEST_SHARE = 0.1
_MIN_ROWS = 5  # to train on, however small the share


@dataclass(frozen=True)
class CurveSample(Resample):
    """A share of one fold's training rows, for one point of the curve."""

    keeps_predictions = False  # only the validation scores are kept
    fold: int
    point: int  # the position on the curve, from 0 for the smallest share

    def rows(self, plan: Plan) -> Rows:
        assert plan.spec.learning_curve is not None
        train, validation = Rows.of_fold(plan.folds.diagnostic, self.fold)
        share = _SMALLEST_SHARE + (1 - _SMALLEST_SHARE) * self.point / (plan.spec.learning_curve.points - 1)
        # All points of a fold use the same seed, so each sample contains the smaller ones.
        generator = Stream.LEARNING_CURVE.generator(plan, self.fold)
        return Rows(sample_rows(plan, train, max(share, _MIN_ROWS / len(train)), generator), validation)

    def scores_training(self, plan: Plan) -> bool:
        return True


class LearningCurve(Diagnostic):
    """Computes the `learning_curve` field of the job's result, if the user asked for one.

    A diagnostic fits nothing itself. The job runs `early_tasks` beside its own folds, and then those tasks of `waves`
    that have not run yet. `notices` and `result` read the fits' scores from `self.outcomes`.
    """

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.spec.learning_curve is not None

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        return len(_all_samples(plan))

    @classmethod
    def early_tasks(cls, plan: Plan) -> Wave:
        # Without a search the winner is already known, so these fits need not wait for the job's own folds.
        return [] if plan.spec.search else [FitTask(sample, plan.candidates) for sample in _all_samples(plan)]

    def waves(self) -> Iterator[Wave]:
        yield [FitTask(sample, [self.winner]) for sample in _all_samples(self.plan)]

    def notices(self) -> list[Notice]:
        return failed_resample_notices(self.outcomes.of(sample, self.winner) for sample in _all_samples(self.plan))

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        points = []
        for samples in _samples_by_point(self.plan):
            fits = [self.outcomes.of(sample, self.winner) for sample in samples]
            train = mean_of([self._loss_in(fit.train_scores) for fit in fits if fit.train_scores])
            validation = mean_of([self._loss_in(fit.scores) for fit in fits if fit.scores])
            n_rows = sum(len(sample.rows(self.plan).train) for sample in samples) / len(samples)
            if train is not None and validation is not None:
                points.append(CurvePoint(rows=round(n_rows), train=train, validation=validation))
        return {"learning_curve": points}

    def _loss_in(self, scores: Scores) -> float | None:
        """Pick the curve's loss out of one fit's scores. It is the same loss that `bias_variance` decomposes."""
        loss = self.plan.spec.bias_variance.loss or self.plan.squared_error_metric
        if loss != "zero_one":
            return scores[loss]
        return None if scores["accuracy"] is None else 1 - scores["accuracy"]


def _samples_by_point(plan: Plan) -> list[list[CurveSample]]:
    assert plan.spec.learning_curve is not None
    folds = range(len(plan.folds.diagnostic))
    return [[CurveSample(fold, point) for fold in folds] for point in range(plan.spec.learning_curve.points)]


def _all_samples(plan: Plan) -> list[CurveSample]:
    return [sample for samples in _samples_by_point(plan) for sample in samples]
