"""Retransformation bias: a model of a transformed target predicts too little, or too much, in total.

A model of the logarithm predicts something near the geometric mean. On a very skewed target that can lower the loss,
while the predictions add up to a fraction of the truth. Correcting by Duan's smearing factor overshoots on such
targets, so the bias is reported, and foldwise never recommends a transform that has it.

This diagnostic needs no fit. It checks the winner, which is the pipeline that the job keeps.
"""

from service_core.documents.notices import Notice
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Plan
from service_core.problems import notice

_MAX_BIAS = 0.1  # as a share of the true total; a logarithm that suits its target stays within a few percent


class BiasedTotal(Diagnostic):
    """Warns with `biased_total` if the out-of-fold predictions of the job's pipeline miss the true total."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return not plan.n_classes  # regression only

    def notices(self) -> list[Notice]:
        if not biases_total(self.winner, self.out_of_fold):
            return []
        message = (
            f"The held-out predictions add up to {total_ratio(self.out_of_fold):.0%} of the true total, because the "
            "model learns a transformed target. They may suit a typical row, but do not sum or average them."
        )
        columns = [self.plan.spec.target or ""]
        is_blend = bool(self.winner.spec.members())
        if is_blend or self.plan.spec.is_off("target_transform"):
            # A member of a blend sets the transform, or a search does although the job's own spec has it off. Turning
            # it off in that spec would change nothing, so the warning suggests no fix.
            return [notice("biased_total", message, columns)]
        # The keyword becomes the warning's fix: the setting that would resolve it.
        return [notice("biased_total", message, columns, target_transform={"method": "none"})]


def total_ratio(out_of_fold: OutOfFold) -> float:
    """Return the sum of the predictions over the sum of the targets."""
    return float(out_of_fold.predicted.sum() / out_of_fold.predictions.y.sum())


def biases_total(candidate: Candidate, out_of_fold: OutOfFold) -> bool:
    """Whether the candidate transforms the target, and its predictions miss the total by a large share."""
    # `candidate.members` holds (weight, member) pairs. A candidate that is not a blend is its own single member.
    if all(member.spec.is_off("target_transform") for _, member in candidate.members):
        return False
    y = out_of_fold.predictions.y
    if y.sum() <= abs(y).sum() / 2:
        return False  # where positive and negative targets cancel, a share of the total means nothing
    # Under a time split the target drifts, so even the dummy, which predicts the training mean, misses the total. The
    # transform is not blamed for that.
    drift = abs(total_ratio(out_of_fold.dummy) - 1)
    return abs(total_ratio(out_of_fold) - 1) > _MAX_BIAS + drift
