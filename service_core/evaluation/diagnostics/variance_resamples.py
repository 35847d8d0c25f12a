"""What the variance estimators of `bias_variance` share: the training size, the seeds and the fitting tasks.

Two estimators refit a candidate (a pipeline) on many resamples: on bootstrap samples, and on disjoint halves of a
fold's training rows. To save time, forests are thinned for those fits: they grow only a share of their trees. That adds
variance, which a probe (a measurement made right after a fit) records so that it can be subtracted. The plan holds the
job's rows and folds. A blend is a weighted average of member pipelines, and any other candidate is its own only member.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from service_core.evaluation.candidate import Candidate
from service_core.evaluation.engine.tasks import FitTask, Outcomes, Probe, TrainedCandidate, Wave
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Resample, Rows, Stream
from service_core.models.trees import AveragedTrees
from service_core.pipeline.spec import Blend
from service_core.pipeline.training import TrainedModel
from service_core.table import Table


def fold_training_rows(plan: Plan) -> float:
    """Return the mean training size of the folds that the job reports, which is the size that the variance is for."""
    # `main` are the user's folds. `outer`, which score a search, differ from them only under leave-one-out.
    return (plan.folds.outer if plan.spec.search else plan.folds.main).mean_training_rows


@dataclass(frozen=True)
class VarianceResample(Resample):
    """The base class of the bootstrap samples and the halves, whose fits are compared to measure variance."""

    def model_seed(self, plan: Plan) -> int:
        """Return a different seed for each resample, since a model's own random draws are part of its variance."""
        number = zlib.crc32(repr(self).encode())
        return int(Stream.MODEL_SEED.generator(plan, number).integers(2**31))


@dataclass(frozen=True)
class _ThinnedForests(Probe):
    """A candidate whose forests have fewer trees, to save time. The probe measures the variance that this adds.

    The mean of t trees has the variance V + σ²/t, where V comes from the training rows and σ² from each tree's own
    randomness. The trees of one fit show σ², so the excess over the whole forest is known and can be subtracted.
    """

    tree_shares: tuple[float, ...]  # the share of its trees that the model, or each member of a blend, grows

    @property
    def key(self) -> str:
        return f"{super().key}{self.tree_shares}"

    @property
    def is_thinned(self) -> bool:
        return min(self.tree_shares) < 1

    def measure(self, plan: Plan, rows: Rows, trained: TrainedCandidate) -> float:
        """Return the variance that the missing trees would have averaged away, as a mean over the validation rows."""
        inputs = plan.inputs_of(self.candidate).take(rows.validation)
        members = zip(trained.members, self.tree_shares, strict=True)
        return sum(
            weight**2 * (1 - share) * _variance_from_trees(model, inputs)
            for (weight, model), share in members
            if share < 1
        )

    def has_run(self, outcomes: Outcomes, resample: Resample) -> bool:
        """Whether the fit on this resample has run, along with the probe if a forest was thinned."""
        return outcomes.has(resample, self if self.is_thinned else self.candidate)

    def excess_variance(self, outcomes: Outcomes, resample: Resample) -> float:
        """Return the variance that growing fewer trees added to the fit on this resample."""
        return (outcomes.of(resample, self).measurement or 0.0) if self.is_thinned else 0.0


def _variance_from_trees(model: TrainedModel, inputs: Table) -> float:
    """Return σ²/t, the variance that a forest owes to having only t random trees, averaged over these rows."""
    if not isinstance(model.predictor, AveragedTrees):
        return 0.0  # the training rows had one class, so no forest was grown
    ready = model.steps.apply(inputs)
    standard_errors = model.predictor.standard_errors(ready)
    if not model.n_classes:
        # Convert to the target's own units, using the slope of its transform at each prediction.
        centres = model.predictor.predict(ready)
        upper = model.steps.restore_target(centres + standard_errors)
        lower = model.steps.restore_target(centres - standard_errors)
        standard_errors = (upper - lower) / 2
    # The Brier score of two classes counts only one of their two probabilities.
    return float((standard_errors**2).sum() / len(ready) / (2 if model.n_classes == 2 else 1))


def with_thinned_forests(plan: Plan, candidate: Candidate) -> _ThinnedForests:
    """Return the candidate as it is fitted on the resamples, with fewer trees in any forest.

    Under `zero_one` loss variances do not add up, so the excess could not be subtracted, and all trees are grown.
    """
    can_thin = plan.spec.bias_variance.loss == plan.squared_error_metric
    thinned_forests = [member.model.with_fewer_trees() if can_thin else None for _, member in candidate.members]
    shares = tuple(forest.share if forest else 1.0 for forest in thinned_forests)
    if not any(thinned_forests):
        return _ThinnedForests(candidate, shares)
    model = candidate.model
    if isinstance(model, Blend):
        pairs = zip(model.members, thinned_forests, strict=True)
        model = model.changed(
            members=[
                member.model_copy(update={"model": forest.model}) if forest else member for member, forest in pairs
            ]
        )
    elif thinned_forests[0]:
        model = thinned_forests[0].model
    return _ThinnedForests(candidate.with_spec_keys(model=model), shares)


def variance_tasks(plan: Plan, resamples: Sequence[Resample], candidates: Sequence[Candidate]) -> Wave:
    """Return one task for each resample, which fits all of these candidates with their forests thinned."""
    thinned = [with_thinned_forests(plan, candidate) for candidate in candidates]
    probes = [probe for probe in thinned if probe.is_thinned]
    return [FitTask(resample, [probe.candidate for probe in thinned], probes) for resample in resamples]
