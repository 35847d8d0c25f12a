"""The decomposition error = variance + bias² + noise, for the whole pipeline. docs/bias-variance.md has the method.

The error is the cross-validated loss. The variance, at a fold's training size, comes from one of three estimators:

- `leverage`: a formula for linear models, which needs one fit.
- `bootstrap`: the variance of each row's out-of-bag predictions.
- `bootstrap_and_halves`: the bootstrap, corrected by fits on disjoint halves. Bootstrap samples overlap, which hides
  the variance of a model that memorises its training rows.

Bias² and noise cannot be separated from data alone, but the lowest loss of any trial is an upper bound on the noise.

A candidate is a pipeline, a trial is a candidate with its out-of-fold predictions, and the winner is the candidate that
the job keeps. A wave is a batch of fits that can run in parallel.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from service_core.documents.analysis import BiasVariance, Decomposition, FromFolds, Loss, VarianceMethod
from service_core.documents.notices import Notice
from service_core.documents.result import JobResult
from service_core.evaluation.candidate import TRIAL_LIMITS, Candidate
from service_core.evaluation.diagnostics.base import Diagnostic, failed_resample_notices
from service_core.evaluation.diagnostics.verdict import VerdictAndAdvice
from service_core.evaluation.engine.tasks import ClosedForm, FitTask, Outcome, Outcomes, Probe, TrainedCandidate, Wave
from service_core.evaluation.intervals import mean_interval, wilson_interval
from service_core.evaluation.out_of_fold import OutOfFold, Trial
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Resample, Rows, Stream, sample_rows
from service_core.evaluation.resampling.splits import block_bootstrap, bootstrap, shuffled_units
from service_core.metrics import as_vectors
from service_core.models.trees import AveragedTrees
from service_core.pipeline.loop import fit_steps
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Blend
from service_core.pipeline.training import TrainedModel
from service_core.problems import Problem, notice
from service_core.table import Array, Table

_ROUNDS_PER_BATCH = 10
_MAX_MONTE_CARLO_ERROR = 0.05  # as a share of the estimate; the bootstrap stops once it is this precise
_ROWS_FOR_HALVES = 3_000  # validation rows that are enough to compare the halves on
_SHORT_BLOCK = 2  # residuals that need longer blocks are so autocorrelated that the bootstrap misses variance


class BiasVarianceDecomposition(Diagnostic):
    """Gives the result's `bias_variance`, and that of each candidate of a grid."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return True  # the result's `from_folds` summarises the folds' losses, which needs no further fit

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        if not plan.spec.bias_variance.rounds:
            return 0
        return (1 + _max_rounds(plan) + 2 * _n_halved_folds(plan)) * len(plan.candidates)

    @classmethod
    def early_tasks(cls, plan: Plan) -> Wave:
        if not plan.spec.bias_variance.rounds or (plan.spec.search and plan.spec.search.auto):
            return []
        tasks = [FitTask(VarianceFormula(), [each for each in plan.candidates if _has_formula(plan, each)])]
        # Under a time split, the bootstrap has to wait for the residuals, which set its block length.
        if plan.layout.times is None:
            others = [each for each in plan.candidates if not _has_formula(plan, each)]
            tasks += next(_BootstrapRounds(plan, Outcomes()).batches(others), [])
        return tasks

    def waves(self) -> Iterator[Wave]:
        if not self.plan.spec.bias_variance.rounds:
            return
        trials = [trial for trial in self.evaluation.selection.compared if self._by_formula(trial.candidate) is None]
        has_long_memory = self._block_length > _SHORT_BLOCK
        halved = [candidate for candidate, out_of_fold in trials if has_long_memory or _memorises(out_of_fold)]
        halves = _variance_tasks(self.plan, _halves(self.plan), halved)
        batches = self._rounds.batches([trial.candidate for trial in trials])
        yield halves + next(batches, [])
        yield from batches

    def notices(self) -> list[Notice]:
        if not self.plan.spec.bias_variance.rounds:
            return []
        fitted = _thinned(self.plan, self.winner).candidate
        resamples = [each for each in (*self._rounds.resamples, *_halves(self.plan)) if self.outcomes.has(each, fitted)]
        if failed := failed_resample_notices(self.outcomes.of(each, fitted) for each in resamples):
            return failed
        if not self._of_winner.decomposition:
            message = "No row was held out of two bootstrap rounds, so there is no variance to give."
            return [notice("resample_failed", message, bias_variance={"rounds": 50})]
        return []

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        if not so_far.search or so_far.search.method != "grid":
            return {"bias_variance": self._of_winner}
        trials = iter(self.evaluation.selection.compared)
        candidates = [
            each if each.error else each.model_copy(update={"bias_variance": self._bias_variance(next(trials))})
            for each in so_far.search.candidates
        ]
        return {"bias_variance": self._of_winner, "search": so_far.search.model_copy(update={"candidates": candidates})}

    @property
    def _loss(self) -> Loss:
        assert self.plan.spec.bias_variance.loss is not None
        return self.plan.spec.bias_variance.loss

    @cached_property
    def _block_length(self) -> int:
        return _block_length(self.out_of_fold)

    @cached_property
    def _rounds(self) -> "_BootstrapRounds":
        return _BootstrapRounds(self.plan, self.outcomes, self._block_length)

    @cached_property
    def _of_winner(self) -> BiasVariance:
        return self._bias_variance(Trial(self.winner, self.out_of_fold))

    def _bias_variance(self, trial: Trial) -> BiasVariance:
        by_fold = trial.out_of_fold.by_fold
        is_zero_one = self._loss == "zero_one"
        errors = 1 - np.array(by_fold["accuracy"], float) if is_zero_one else np.array(by_fold[self._loss], float)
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
        if self._loss != "zero_one":
            variance = max(variance, 0.0)
        bias_squared_plus_noise = error - variance

        others = [each.out_of_fold.prior_corrected for each in self.evaluation.diagnostic(VerdictAndAdvice).trials]
        noise_bounds = [bias_squared_plus_noise + _upper_margin(trial.out_of_fold, self._loss)]
        for other in (trial.out_of_fold.baseline, *others):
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

    def _by_formula(self, candidate: Candidate) -> float | None:
        """Return the variance by the formula for linear models, or None if it does not apply or is unreliable."""
        if not self.outcomes.has(VarianceFormula(), candidate):
            return None
        variance: float | None = self.outcomes.of(VarianceFormula(), candidate).measurement
        return variance

    def _variance(self, trial: Trial) -> tuple[float | None, VarianceMethod]:
        """Return the estimated variance, and the name of the estimator that gave it."""
        candidate, out_of_fold = trial
        if (variance := self._by_formula(candidate)) is not None:
            return variance, "leverage"
        if self._loss == "zero_one":
            variance = self._rounds.net_variance(candidate, out_of_fold.threshold)
        else:
            variance = self._rounds.variance(candidate)
        halves = _compare_halves(self.plan, self.outcomes, trial)
        if variance is None or halves is None:
            return variance, "bootstrap"
        return _corrected_by_halves(variance, halves, out_of_fold), "bootstrap_and_halves"


def _upper_margin(out_of_fold: OutOfFold, loss: Loss) -> float:
    """Return the distance from the mean loss to the upper end of its 95% interval."""
    losses = out_of_fold.losses(loss)
    intervals = [mean_interval(losses, out_of_fold.units)]
    if loss == "zero_one":
        intervals.append(wilson_interval(losses.mean(), len(losses) / out_of_fold.folds.repeats))
    return float(max((interval[1] - losses.mean() for interval in intervals if interval), default=0))


def _fold_training_rows(plan: Plan) -> float:
    """Return the mean training size of the folds that the job reports, which is the size that the variance is for."""
    return (plan.folds.outer if plan.spec.search else plan.folds.main).mean_training_rows


# The formula for linear models


def _has_formula(plan: Plan, candidate: Candidate) -> bool:
    """Whether the candidate is a linear model of independent rows, after steps that vary little between samples."""
    is_independent = plan.layout.groups is None and plan.layout.times is None
    has_stable_steps = all(rule.is_steady for rule in candidate.spec.active_rules())
    is_squared_loss = plan.spec.bias_variance.loss == plan.squared_loss
    return is_independent and has_stable_steps and is_squared_loss and candidate.model.has_variance_formula


@dataclass(frozen=True)
class VarianceFormula(ClosedForm):
    """One fit on the training part, or on a sample of it. Its measurement is None where the formula is unreliable."""

    def outcome(self, plan: Plan, candidate: Candidate) -> Outcome:
        share = TRIAL_LIMITS.training_rows / plan.layout.n_rows
        rows = sample_rows(plan, np.arange(plan.layout.n_rows), share, Stream.VARIANCE_FORMULA.generator(plan, 0))
        context = plan.context_of(candidate)
        try:
            ready = fit_steps(candidate.spec, plan.inputs_of(candidate).take(rows), context).ready
            variance = candidate.model.variance_by_formula(ready, context) if ready.columns else None
        except (Problem, ValidationError, np.linalg.LinAlgError):
            return Outcome()
        fold_rows = _fold_training_rows(plan)
        if variance is None or not math.isfinite(variance.value) or variance.degrees_of_freedom > fold_rows / 2:
            return Outcome()
        # The variance is inversely proportional to the residual degrees of freedom.
        to_fold_size = (len(ready) - variance.degrees_of_freedom) / (fold_rows - variance.degrees_of_freedom)
        return Outcome(measurement=variance.value * to_fold_size)


# Fits that measure variance


@dataclass(frozen=True)
class _VarianceResample(Resample):
    def model_seed(self, plan: Plan) -> int:
        """A model's own random draws are part of its variance, so each of these fits gets another seed."""
        number = zlib.crc32(repr(self).encode())
        return int(Stream.MODEL_SEED.generator(plan, number).integers(2**31))


@dataclass(frozen=True)
class _ThinnedForests(Probe):
    """A candidate whose forests have fewer trees, to save time. The probe measures the variance that this adds.

    The mean of t trees has the variance V + σ²/t, where V comes from the training rows and σ² from each tree's own
    randomness. The trees of one fit show σ², so the excess over the whole forest is known and can be subtracted.
    """

    tree_shares: tuple[float, ...]  # for each member, the share of its trees that is grown

    @property
    def key(self) -> str:
        return f"{super().key}{self.tree_shares}"

    @property
    def is_thinned(self) -> bool:
        return min(self.tree_shares) < 1

    def measure(self, plan: Plan, rows: Rows, trained: TrainedCandidate) -> float:
        inputs = plan.inputs_of(self.candidate).take(rows.validation)
        members = zip(trained.members, self.tree_shares, strict=True)
        return sum(
            w**2 * (1 - share) * _variance_from_trees(model, inputs) for (w, model), share in members if share < 1
        )

    def excess_variance(self, outcomes: Outcomes, resample: Resample) -> float:
        """Return the variance that growing fewer trees added to the fit on this resample."""
        return (outcomes.of(resample, self).measurement or 0.0) if self.is_thinned else 0.0


def _variance_from_trees(model: TrainedModel, inputs: Table) -> float:
    """Return σ²/t, averaged over these rows."""
    if not isinstance(model.predictor, AveragedTrees):
        return 0.0  # the training rows had one class, so no forest was grown
    ready = model.steps.apply(inputs)
    errors = model.predictor.standard_errors(ready)
    if not model.n_classes:
        # Convert to the target's own units, using the slope of its transform at each prediction.
        centres = model.predictor.predict(ready)
        errors = (model.steps.restore_target(centres + errors) - model.steps.restore_target(centres - errors)) / 2
    # The Brier score of two classes counts only one of their two probabilities.
    return float((errors**2).sum() / len(ready) / (2 if model.n_classes == 2 else 1))


def _thinned(plan: Plan, candidate: Candidate) -> _ThinnedForests:
    """Return the form in which a candidate is resampled. Under `zero_one`, variances do not add, so it is unchanged."""
    can_thin = plan.spec.bias_variance.loss == plan.squared_loss
    thinned = [member.model.thinned() if can_thin else None for _, member in candidate.members]
    shares = tuple(each.share if each else 1.0 for each in thinned)
    if not any(thinned):
        return _ThinnedForests(candidate, shares)
    model = candidate.model
    if isinstance(model, Blend):
        pairs = zip(model.members, thinned, strict=True)
        model = model.changed(
            members=[old.model_copy(update={"model": new.model}) if new else old for old, new in pairs]
        )
    elif thinned[0]:
        model = thinned[0].model
    return _ThinnedForests(candidate.changed(model=model), shares)


def _variance_tasks(plan: Plan, resamples: Sequence[Resample], candidates: Sequence[Candidate]) -> Wave:
    """Return one task for each resample, which fits all of these candidates with their forests thinned."""
    thinned = [_thinned(plan, candidate) for candidate in candidates]
    probes = [each for each in thinned if each.is_thinned]
    return [FitTask(resample, [each.candidate for each in thinned], probes) for resample in resamples]


# The bootstrap


@dataclass(frozen=True)
class Bootstrap(_VarianceResample):
    """A fold's worth of rows or whole groups, drawn with replacement. The out-of-bag rows are predicted."""

    number: int
    block: int = 0  # under a time split, the number of consecutive times that are drawn together

    def rows(self, plan: Plan) -> Rows:
        generator = Stream.BOOTSTRAP.generator(plan, self.number)
        if plan.layout.times is None:
            return Rows(*bootstrap(plan.layout.units(), _fold_training_rows(plan) / plan.layout.n_rows, generator))
        # Blocks of one fold's past are resampled, and its future is predicted.
        past, future = Rows.of_fold(plan.folds.diagnostic, self.number % len(plan.folds.diagnostic))
        return Rows(past[block_bootstrap(plan.layout.times[past], self.block, generator)], future)


def _max_rounds(plan: Plan) -> int:
    """Under a time split only one fold predicts each row, so each fold needs at least two rounds."""
    rounds = plan.spec.bias_variance.rounds or 0
    return rounds if plan.layout.times is None else max(rounds, 2 * len(plan.folds.diagnostic))


def _block_length(out_of_fold: OutOfFold) -> int:
    """Return the bootstrap's block length under a time split, from the lag-1 autocorrelation of the residuals."""
    times = out_of_fold.plan.layout.times
    if times is None:
        return 0
    actual, predicted = as_vectors(out_of_fold.predictions.y, out_of_fold.predicted)
    by_fold = np.split((actual - predicted)[:, 0], np.cumsum(out_of_fold.sizes)[:-1])
    products = squares = 0.0
    for residuals, rows in zip(by_fold, out_of_fold.folds.validation, strict=True):
        steps = times[rows] - times[rows].min()
        mean_by_time = np.bincount(steps, residuals - residuals.mean()) / np.bincount(steps)
        products += float(mean_by_time[1:] @ mean_by_time[:-1])
        squares += float(mean_by_time @ mean_by_time)
    correlation = min(max(products / (squares or 1), 0), 0.99)
    return max(1, round(8 * correlation / (1 - correlation**2)))


class _Round(NamedTuple):
    """One bootstrap fit."""

    out_of_bag: Array
    predicted: Array
    excess_variance: float


class _BootstrapRounds:
    """The rounds of the bootstrap. All candidates of a grid use the same draws."""

    def __init__(self, plan: Plan, outcomes: Outcomes, block_length: int = 0) -> None:
        self._plan = plan
        self._outcomes = outcomes
        self._out_of_bag: dict[Bootstrap, Array] = {}
        self.resamples = [Bootstrap(number, block_length) for number in range(_max_rounds(plan))]

    def batches(self, candidates: Sequence[Candidate]) -> Iterator[Wave]:
        """Yield batches of rounds. A candidate drops out once its estimate is precise enough."""
        plan = self._plan
        size = _ROUNDS_PER_BATCH if plan.spec.bias_variance.stop_when_steady else len(self.resamples)
        if plan.layout.times is not None:
            size = max(size, 4 * len(plan.folds.diagnostic))
        for start in range(0, len(self.resamples), size):
            if start:
                candidates = [each for each in candidates if not self._is_precise(each, start)]
            if candidates:
                yield _variance_tasks(plan, self.resamples[start : start + size], candidates)

    def variance(self, candidate: Candidate) -> float | None:
        """Return the mean, over the rows, of the sample variance of their out-of-bag predictions."""
        squares, n_rows = self._variance_by_round(candidate)
        return float(squares.sum() / n_rows.sum()) if n_rows.any() else None

    def net_variance(self, candidate: Candidate, threshold: float | None) -> float | None:
        """Return Domingos's net variance for zero-one loss: one fit's error minus the error of the majority vote."""
        plan = self._plan
        votes = np.zeros((len(plan.y), plan.n_classes))
        for rows, predicted, _ in self._fitted(candidate):
            votes[rows, plan.predictions_at(plan.y[rows], predicted, threshold).classes] += 1
        has_votes = votes.sum(axis=1) > 1
        if not has_votes.any():
            return None
        votes = votes[has_votes]
        y = plan.y[has_votes]
        error = 1 - (votes[np.arange(len(y)), y] / votes.sum(axis=1)).mean()
        return float(error - (votes.argmax(axis=1) != y).mean())

    def _fitted(self, candidate: Candidate, n_rounds: int | None = None) -> Iterator[_Round]:
        """Yield those of the first `n_rounds` rounds that have been run and did not fail."""
        form = _thinned(self._plan, candidate)
        subject = form if form.is_thinned else candidate
        for resample in self.resamples[:n_rounds]:
            if not self._outcomes.has(resample, subject):
                return
            predicted = self._outcomes.of(resample, form.candidate).predictions
            if predicted is not None:
                if resample not in self._out_of_bag:
                    self._out_of_bag[resample] = resample.rows(self._plan).validation.astype(np.int32)
                yield _Round(self._out_of_bag[resample], predicted, form.excess_variance(self._outcomes, resample))

    def _variance_by_round(self, candidate: Candidate, n_rounds: int | None = None) -> tuple[Array, Array]:
        """Return each round's contribution to the sum of the rows' variances, and to the number of those rows."""
        y = self._plan.y
        fitted = list(self._fitted(candidate, n_rounds))
        rounds = [(rows, as_vectors(y[rows], predicted)[1]) for rows, predicted, _ in fitted]
        counts = np.zeros(len(y))
        sums = np.zeros((len(y), self._plan.n_classes if self._plan.n_classes > 2 else 1))
        for rows, vectors in rounds:
            counts[rows] += 1
            sums[rows] += vectors
        means = sums / counts.clip(1)[:, None]
        # Each row counts once, however often it was out of bag. Its squares are divided by n - 1, as in a variance.
        square_weights = np.where(counts > 1, 1 / (counts - 1).clip(1), 0)
        row_weights = np.where(counts > 1, 1 / counts.clip(1), 0)
        squares = [square_weights[rows] @ ((vectors - means[rows]) ** 2).sum(axis=1) for rows, vectors in rounds]
        n_rows = np.array([row_weights[rows].sum() for rows, _ in rounds])
        excess = np.array([each.excess_variance for each in fitted])
        return np.array(squares) - excess * n_rows, n_rows

    def _is_precise(self, candidate: Candidate, n_rounds: int) -> bool:
        """Whether the first `n_rounds` rounds give the variance with a small enough Monte Carlo error."""
        squares, n_rows = self._variance_by_round(candidate, n_rounds)
        if np.count_nonzero(n_rows) < 2 or self._plan.spec.bias_variance.loss == "zero_one":
            return False
        estimates = squares[n_rows > 0] / n_rows[n_rows > 0]
        standard_error = estimates.std(ddof=1) / len(estimates) ** 0.5
        return bool(standard_error <= _MAX_MONTE_CARLO_ERROR * estimates.mean())


# Disjoint halves


@dataclass(frozen=True)
class Half(_VarianceResample):
    """One of two disjoint halves of a fold's training rows."""

    fold: int
    side: int

    def rows(self, plan: Plan) -> Rows:
        train, validation = Rows.of_fold(plan.folds.diagnostic, self.fold)
        if plan.layout.times is not None:
            # Neighbouring times are correlated, so only an earlier and a later half are nearly independent.
            times = plan.layout.times[train]
            return Rows(train[(times > times.max() // 2) == self.side], validation)
        units = shuffled_units(plan.layout.units()[train], Stream.HALVES.generator(plan, self.fold))
        return Rows(train[units % 2 == self.side], validation)


class _AtHalfSize(NamedTuple):
    """The decomposition of a model that is trained on half of a fold's rows."""

    variance: float
    bias_squared_plus_noise: float
    rows: Array  # the validation rows that both figures are means over


def _memorises(out_of_fold: OutOfFold) -> bool:
    """Whether the training loss is under half of the validation loss."""
    loss = out_of_fold.plan.squared_loss
    return (out_of_fold.train_mean(loss) or 0) < (out_of_fold.mean(loss) or 0) / 2


def _n_halved_folds(plan: Plan) -> int:
    """Return how many folds to halve. On a large table of independent rows, one or two are enough."""
    folds = plan.folds.diagnostic
    if plan.layout.times is not None or plan.layout.groups is not None:
        return len(folds)
    return min(len(folds), math.ceil(_ROWS_FOR_HALVES / len(folds.validation[0])))


def _halves(plan: Plan) -> list[Half]:
    return [Half(fold, side) for fold in range(_n_halved_folds(plan)) for side in (0, 1)]


def _compare_halves(plan: Plan, outcomes: Outcomes, trial: Trial) -> _AtHalfSize | None:
    """Decompose the error from pairs of fits that share no training row. Returns None if there are no such pairs."""
    candidate, out_of_fold = trial
    form = _thinned(plan, candidate)
    if not outcomes.has(Half(0, 0), form if form.is_thinned else candidate):
        return None
    pairs = []
    for fold in range(_n_halved_folds(plan)):
        rows = plan.folds.diagnostic.validation[fold]
        one, other = (outcomes.of(Half(fold, side), form.candidate).predictions for side in (0, 1))
        if one is not None and other is not None:
            mean_excess = sum(form.excess_variance(outcomes, Half(fold, side)) for side in (0, 1)) / 2
            pairs.append((rows, one, other, np.full(len(rows), mean_excess)))
    if not pairs:
        return None
    rows, one, other, excess = map(np.concatenate, zip(*pairs, strict=True))
    y = plan.y[rows]
    if plan.spec.bias_variance.loss == "zero_one":
        votes = [plan.predictions_at(y, each, out_of_fold.threshold).classes for each in (one, other)]
        return _compare_votes(rows, y, *votes)
    actual, first = as_vectors(y, one)
    _, second = as_vectors(y, other)
    variance = ((first - second) ** 2).sum(axis=1).mean() / 2 - excess.mean()
    bias_squared_plus_noise = ((actual - first) * (actual - second)).sum(axis=1).mean()
    return _AtHalfSize(float(variance), float(bias_squared_plus_noise), rows)


def _compare_votes(rows: Array, y: Array, one: Array, other: Array) -> _AtHalfSize | None:
    """Decompose zero-one loss. Where two independent fits agree, their class stands in for the majority vote."""
    agree = one == other
    if not agree.any():
        return None
    bias = float((one != y)[agree].mean())
    error = float((one != y).mean() + (other != y).mean()) / 2
    return _AtHalfSize(error - bias, bias, rows)


def _corrected_by_halves(variance: float, halves: _AtHalfSize, out_of_fold: OutOfFold) -> float:
    """Raise the bootstrap's variance where the halves show that it misses some."""
    if not _memorises(out_of_fold):
        # The halves were fitted for autocorrelated residuals. Doubling the rows at most halves the variance.
        return max(variance, halves.variance / 2)
    if out_of_fold.plan.spec.bias_variance.loss == "zero_one":
        return max(variance, halves.variance)
    # The error is taken on the halves' own validation rows, so that the sampling noise of those rows cancels.
    error = float(np.nanmean(out_of_fold.loss_by_row[halves.rows]))
    # Half of the rows give at least as much variance as all of them, and about as much bias.
    return min(max(variance, error - halves.bias_squared_plus_noise), halves.variance)
