"""The decomposition error = variance + bias² + noise, for the whole pipeline. docs/bias-variance.md has the method.

The error is the cross-validated loss. The variance, at a fold's training size, comes from one of three estimators:

- `leverage` (in `variance_formula`): a formula for linear models, which needs one fit.
- `bootstrap` (in `variance_bootstrap`): the variance of each row's out-of-bag predictions.
- `bootstrap_and_halves` (in `variance_halves`): the bootstrap, corrected by fits on disjoint halves. Bootstrap samples
  overlap, which hides the variance of a model that memorises its training rows.

The rest of the error is bias² plus noise. Data alone cannot separate those two, but the lowest loss of any pipeline
that the job tried is an upper bound on the noise.

A candidate is a pipeline, a trial is a candidate with its out-of-fold predictions, and the winner is the candidate that
the job keeps. A wave is a batch of fits that can run in parallel. The job runs `early_tasks` beside its own folds and
`waves` once the winner is known, and their predictions arrive in `outcomes`. The plan holds the job's rows, folds and
spec, in which `bias_variance.rounds` is the number of bootstrap rounds. With 0 rounds, there is no decomposition.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from service_core.documents.analysis import BiasVariance, Decomposition, FromFolds, Loss, VarianceMethod
from service_core.documents.notices import Notice
from service_core.documents.result import JobResult
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.base import Diagnostic, failed_resample_notices
from service_core.evaluation.diagnostics.variance_bootstrap import BootstrapRounds, choose_block_length, max_rounds
from service_core.evaluation.diagnostics.variance_formula import VarianceFormula, has_formula
from service_core.evaluation.diagnostics.variance_halves import (
    compare_halves,
    corrected_by_halves,
    half_resamples,
    memorises_training_rows,
    n_halved_folds,
)
from service_core.evaluation.diagnostics.variance_resamples import variance_tasks, with_thinned_forests
from service_core.evaluation.diagnostics.verdict import VerdictAndAdvice
from service_core.evaluation.engine.tasks import FitTask, Outcomes, Wave
from service_core.evaluation.intervals import mean_interval, wilson_interval
from service_core.evaluation.out_of_fold import OutOfFold, Trial
from service_core.evaluation.plan import Plan
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import notice

# Under a time split, the bootstrap draws blocks of consecutive times. Residuals that need longer blocks than this are
# so autocorrelated that it misses variance, so the halves are fitted too.
_MAX_SHORT_BLOCK = 2


class BiasVarianceDecomposition(Diagnostic):
    """Computes the `bias_variance` field of the job's result, and that of each candidate of a grid search."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return True  # the result's `from_folds` summarises the folds' losses, which needs no further fit

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        if not plan.spec.bias_variance.rounds:
            return 0
        fits_per_candidate = 1 + max_rounds(plan) + 2 * n_halved_folds(plan)  # the formula, the bootstrap, the halves
        return fits_per_candidate * len(plan.candidates)

    @classmethod
    def early_tasks(cls, plan: Plan) -> Wave:
        # An automatic search decomposes only its winner, which is not known yet.
        if not plan.spec.bias_variance.rounds or (plan.spec.search and plan.spec.search.auto):
            return []
        with_formula = [candidate for candidate in plan.candidates if has_formula(plan, candidate)]
        tasks = [FitTask(VarianceFormula(), with_formula)]
        # Under a time split, the bootstrap has to wait for the residuals, which set its block length.
        if plan.layout.times is None:
            without_formula = [candidate for candidate in plan.candidates if not has_formula(plan, candidate)]
            first_batch = next(BootstrapRounds(plan, Outcomes()).batches(without_formula), [])
            tasks += first_batch
        return tasks

    def waves(self) -> Iterator[Wave]:
        if not self.plan.spec.bias_variance.rounds:
            return
        # `compared` is a grid's trials, or else the winner's. Those without a variance by the formula are resampled.
        trials = [
            trial for trial in self.evaluation.selection.compared if self._variance_by_formula(trial.candidate) is None
        ]
        is_autocorrelated = self._bootstrap_block_length > _MAX_SHORT_BLOCK
        need_halves = [
            candidate for candidate, out_of_fold in trials if is_autocorrelated or memorises_training_rows(out_of_fold)
        ]
        half_tasks = variance_tasks(self.plan, half_resamples(self.plan), need_halves)
        batches = self._bootstrap.batches([trial.candidate for trial in trials])
        yield half_tasks + next(batches, [])
        yield from batches

    def notices(self) -> list[Notice]:
        if not self.plan.spec.bias_variance.rounds:
            return []
        # Forests are resampled with fewer trees, so the outcomes are stored under that form of the winner.
        thinned_winner = with_thinned_forests(self.plan, self.winner).candidate
        possible = [*self._bootstrap.resamples, *half_resamples(self.plan)]
        resamples = [resample for resample in possible if self.outcomes.has(resample, thinned_winner)]
        failure_notices = failed_resample_notices(self.outcomes.of(resample, thinned_winner) for resample in resamples)
        if failure_notices:
            return failure_notices
        if not self._winner_bias_variance.decomposition:
            message = "No row was held out of two bootstrap rounds, so there is no variance to give."
            return [notice("resample_failed", message, bias_variance={"rounds": 50})]
        return []

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        if not so_far.search or so_far.search.method != "grid":
            return {"bias_variance": self._winner_bias_variance}
        # `compared` has one trial for each point of the grid that did not fail, in the same order.
        trials = iter(self.evaluation.selection.compared)
        candidates = [
            point if point.error else point.model_copy(update={"bias_variance": self._bias_variance(next(trials))})
            for point in so_far.search.candidates
        ]
        return {
            "bias_variance": self._winner_bias_variance,
            "search": so_far.search.model_copy(update={"candidates": candidates}),
        }

    @property
    def _loss(self) -> Loss:
        assert self.plan.spec.bias_variance.loss is not None
        return self.plan.spec.bias_variance.loss

    @cached_property
    def _bootstrap_block_length(self) -> int:
        return choose_block_length(self.out_of_fold)

    @cached_property
    def _bootstrap(self) -> BootstrapRounds:
        return BootstrapRounds(self.plan, self.outcomes, self._bootstrap_block_length)

    @cached_property
    def _winner_bias_variance(self) -> BiasVariance:
        return self._bias_variance(Trial(self.winner, self.out_of_fold))

    def _bias_variance(self, trial: Trial) -> BiasVariance:
        by_fold = trial.out_of_fold.by_fold
        is_zero_one = self._loss == "zero_one"
        errors = 1 - np.array(by_fold["accuracy"], float) if is_zero_one else np.array(by_fold[self._loss], float)
        # `from_folds` is the mean and spread of the folds' errors, which some courses call bias and variance.
        return BiasVariance(
            loss=self._loss,
            from_folds=FromFolds(bias=errors.mean(), std=errors.std(), variance=errors.var()),
            decomposition=self._decompose(trial, errors.mean()) if self.plan.spec.bias_variance.rounds else None,
        )

    def _decompose(self, trial: Trial, error: float) -> Decomposition | None:
        """Split the error into its parts. Returns None if too few resamples could be fitted."""
        variance, method = self._variance(trial)
        if variance is None:
            return None
        variance = min(variance, error)
        if self._loss != "zero_one":  # under zero-one loss, the net variance can really be negative
            variance = max(variance, 0.0)
        bias_squared_plus_noise = error - variance

        # No predictor can have a loss below the noise, so each of these losses, with its margin of error, bounds it.
        # The alternatives are the other pipelines that were tried for the job's advice. The baseline is a naive guess,
        # such as the mean.
        alternatives = [
            alternative.out_of_fold.with_real_priors
            for alternative in self.evaluation.diagnostic(VerdictAndAdvice).trials
        ]
        noise_bounds = [bias_squared_plus_noise + _upper_margin(trial.out_of_fold, self._loss)]
        for other in (trial.out_of_fold.baseline, *alternatives):
            noise_bounds.append(other.losses(self._loss).mean() + _upper_margin(other, self._loss))
        return Decomposition(
            error=error,
            variance=variance,
            bias_squared_plus_noise=bias_squared_plus_noise,
            noise_at_most=min(noise_bounds),
            bias_squared_at_least=max(bias_squared_plus_noise - min(noise_bounds), 0),
            variance_method=method,
            training_rows=round(trial.out_of_fold.folds.mean_training_rows),
        )

    def _variance_by_formula(self, candidate: Candidate) -> float | None:
        """Return the variance by the formula for linear models, or None if it does not apply or is unreliable."""
        if not self.outcomes.has(VarianceFormula(), candidate):
            return None
        variance: float | None = self.outcomes.of(VarianceFormula(), candidate).measurement
        return variance

    def _variance(self, trial: Trial) -> tuple[float | None, VarianceMethod]:
        """Return the variance, or None if too few resamples could be fitted, and the name of its estimator."""
        candidate, out_of_fold = trial
        if (variance := self._variance_by_formula(candidate)) is not None:
            return variance, "leverage"
        if self._loss == "zero_one":
            # Domingos's net variance is one fit's error minus the error of the majority vote.
            variance = self._bootstrap.net_variance(candidate, out_of_fold.threshold)
        else:
            variance = self._bootstrap.variance(candidate)
        halves = compare_halves(self.plan, self.outcomes, trial)
        if variance is None or halves is None:
            return variance, "bootstrap"
        return corrected_by_halves(variance, halves, out_of_fold), "bootstrap_and_halves"


def _upper_margin(out_of_fold: OutOfFold, loss: Loss) -> float:
    """Return the distance from the mean loss to the upper end of its 95% interval."""
    losses = out_of_fold.losses(loss)
    intervals = [mean_interval(losses, out_of_fold.units)]
    if loss == "zero_one":
        intervals.append(wilson_interval(losses.mean(), len(losses) / out_of_fold.folds.repeats))
    return float(max((interval[1] - losses.mean() for interval in intervals if interval), default=0))
