"""The loss against the number of training rows."""

from service_core.documents.analysis import CurvePoint
from service_core.evaluation.cross_validation import mean_of
from service_core.evaluation.diagnostics.decomposition import loss_in
from service_core.evaluation.engine.tasks import Outcomes, Task
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import CurveSample


def _samples_by_point(plan: Plan) -> list[list[CurveSample]]:
    n_points = plan.spec.learning_curve.points if plan.spec.learning_curve else 0
    return [[CurveSample(fold, point) for fold in range(len(plan.few_folds))] for point in range(n_points)]


def curve_tasks(plan: Plan, candidate: Candidate) -> list[Task]:
    return [Task(sample, [candidate]) for samples in _samples_by_point(plan) for sample in samples]


def learning_curve(plan: Plan, outcomes: Outcomes, candidate: Candidate) -> list[CurvePoint]:
    loss = plan.spec.bias_variance.loss or plan.smooth_loss
    points = []
    for samples in _samples_by_point(plan):
        fits = [outcomes.of(sample, candidate) for sample in samples]
        train = mean_of([loss_in(fit.train_scores, loss) for fit in fits if fit.train_scores])
        validation = mean_of([loss_in(fit.scores, loss) for fit in fits if fit.scores])
        n_rows = sum(len(sample.rows(plan).train) for sample in samples) / len(samples)
        if train is not None and validation is not None:
            points.append(CurvePoint(rows=round(n_rows), train=train, validation=validation))
    return points
