"""A forest's variance from fits with fewer trees.

The mean of t trees varies by V + σ²/t, where V comes from the training rows and σ² from the draw of each tree. The
trees of one fit show σ², so what the missing trees would have averaged away is known, and is taken off.
"""

from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import Resample
from service_core.models.base import Thinned
from service_core.models.trees import AveragedTrees
from service_core.pipeline.training import TrainedModel
from service_core.table import Table


def thinned_for(plan: Plan, resample: Resample, candidate: Candidate) -> Thinned | None:
    """Not under `zero_one`, whose variance is no sum of parts."""
    is_smooth = plan.spec.bias_variance.loss == plan.smooth_loss
    return candidate.model.thinned() if resample.is_for_variance and is_smooth else None


def surplus_variance(model: TrainedModel, thinned: Thinned, ready: Table) -> float:
    """By how much these rows' predictions vary more than the whole forest's would, on average."""
    if not isinstance(model.predictor, AveragedTrees):
        return 0.0  # the rows held one class
    errors = model.predictor.standard_errors(ready)
    if not model.n_classes:
        # In the target's own units, by the slope of its transform at each prediction.
        centres = model.predictor.predict(ready)
        errors = (model.steps.restore_target(centres + errors) - model.steps.restore_target(centres - errors)) / 2
    # The Brier score of two classes counts one of them.
    n_copies = 2 if model.n_classes == 2 else 1
    return float((errors**2).sum() / len(ready) / n_copies * (1 - thinned.share))
