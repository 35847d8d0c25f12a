"""Trials: other pipelines that a job cross-validates, to compare with the winner, which is the pipeline that it keeps.

There are two kinds. Reference models are a linear model, boosted trees and kernel ridge on default preprocessing.
Variations are the winner with one thing changed. The lowest of their losses bounds the noise in `bias_variance`, and
`verdict` uses them to judge the winner and to recommend changes. A candidate is a pipeline to fit, a `Trial` is a
candidate with its out-of-fold predictions, and a spec is the description of a pipeline.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from service_core.evaluation.candidate import TRIAL_LIMITS, Candidate
from service_core.evaluation.category_codes import (
    MAX_SCREENED_ROWS,
    convertible_features,
    keys_for_categories,
    likely_codes,
)
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.diagnostics.biased_total import biases_total
from service_core.evaluation.engine.tasks import FitTask, Wave
from service_core.evaluation.out_of_fold import OutOfFold, Trial
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Fold, Resample, Rows, limit_training_rows
from service_core.metrics import as_vectors
from service_core.models.base import Model
from service_core.models.boosting import Boosting
from service_core.models.kernel import KernelRidge
from service_core.pipeline.checks import check_job
from service_core.pipeline.roles import with_notes
from service_core.pipeline.spec import FITTED_STEPS, Spec, default_model
from service_core.problems import Problem, listed

MAX_TRIALS = 15
# Limits on `Model.cost`, which is a model's time to fit as a multiple of ridge regression's.
_MAX_CHEAP_COST = 4  # a costlier winner's model and steps are varied only if a reference or the baseline beats it
_MAX_RICHER_COST = 50  # a more flexible model is tried only up to this cost, or up to the winner's own
# These steps say what the user wants of the predictions, so the reference models keep them.
_KEPT_STEPS = ("balance", "target_transform")
# A trial helps if it lowers the loss by this share, with this confidence in a paired test.
MIN_GAIN = 0.02
_CONFIDENCE = 0.8
_MAX_BALANCED_ACCURACY_LOSS = 0.02  # with `balance`, a trial that loses more than this does not help
_SMALL_TABLE_ROWS = 1_000  # with fewer training rows, the boosted reference model has fewer and smaller trees


@dataclass(frozen=True)
class TrialFold(Resample):
    """A fold for trials, where the job's own folds are too many or too large."""

    number: int

    def rows(self, plan: Plan) -> Rows:
        return limit_training_rows(plan, plan.folds.trial, self.number, TRIAL_LIMITS.training_rows)

    def scores_training(self, plan: Plan) -> bool:
        return True


class Trials(Diagnostic):
    """Cross-validates reference models, and variations of the winner. Other diagnostics report on them."""

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        return MAX_TRIALS * len(plan.folds.trial)

    @classmethod
    def early_tasks(cls, plan: Plan) -> Wave:
        """Return the fits that can run beside the job's own folds, since they do not depend on the winner."""
        return _tasks(plan, _reference_models(plan))

    def waves(self) -> Iterator[Wave]:
        """Yield the batch of fits to run once the winner is known. Their results arrive in `self.outcomes`."""
        yield _tasks(self.plan, self._candidates)

    @cached_property
    def trials(self) -> list[Trial]:
        """The trials that could be fitted, other than the winner itself.

        A new target transform is left out too if the sum of its predictions is far from the sum of the targets.
        """
        fitted = self._successful_trials(
            [candidate for candidate in self._candidates if candidate.key != self.winner.key]
        )
        return [trial for trial in fitted if not (trial.candidate.name == "target_transform" and biases_total(*trial))]

    @cached_property
    def eligible(self) -> list[Trial]:
        """The trials that could take the winner's place. Monotone constraints are a requirement, so they must stay."""
        constrained = self.winner.model.monotone_columns
        return [trial for trial in self.trials if trial.candidate.model.monotone_columns == constrained]

    @cached_property
    def _candidates(self) -> list[Candidate]:
        """The pipelines to try: the reference models, and then the variations that are worth their fits."""
        references = _reference_models(self.plan)
        if self.evaluation.selection.validation == "selection_adjusted":
            return references  # the automatic search has already tried the variations
        # `self.out_of_fold` is the winner's predictions. Its `baseline` is a naive prediction, usually a constant.
        others = [self.out_of_fold.baseline, *(trial.out_of_fold for trial in self._successful_trials(references))]
        is_beaten = any(other.loss < self.out_of_fold.loss for other in others)
        variations = [*_codes_as_categories(self.winner, self.out_of_fold), *_without_dates(self.plan, self.winner)]
        if self.winner.model.cost <= _MAX_CHEAP_COST or is_beaten:
            variations += _variations(self.plan, self.winner)
        return (references + [variation for variation in variations if _can_run(self.plan, variation)])[:MAX_TRIALS]

    def _successful_trials(self, candidates: list[Candidate]) -> list[Trial]:
        """Pair each candidate with its out-of-fold predictions, leaving out those for which a fit failed."""
        plan = self.plan
        trials = []
        for candidate in candidates:
            with suppress(Problem):
                out_of_fold = OutOfFold.of(plan, self.outcomes, candidate, plan.folds.trial, _trial_folds(plan))
                trials.append(Trial(candidate, out_of_fold))
        return trials


def helpful(trials: list[Trial], current: OutOfFold) -> list[Trial]:
    """Return the trials whose loss is measurably lower than that of the predictions `current`, the best first."""
    metric = current.plan.squared_error_metric

    def helps(other: OutOfFold) -> bool:
        if current.plan.balances_classes and _finds_fewer_of_rare_classes(other, current):
            return False
        # Class balancing shifts the probabilities, which would inflate the loss.
        trial_corrected, current_corrected = other.with_real_priors, current.with_real_priors
        has_large_gain = trial_corrected.loss < (1 - MIN_GAIN) * current_corrected.loss
        is_measurable = has_large_gain and trial_corrected.is_better_than(current_corrected, _CONFIDENCE)
        # Advice quotes the uncorrected mean over the folds, so that figure has to be lower too.
        return is_measurable and (other.mean(metric) or 0) < (current.mean(metric) or 0)

    distinct = {trial.candidate.key: trial for trial in trials if helps(trial.out_of_fold)}
    return sorted(distinct.values(), key=lambda trial: trial.out_of_fold.mean(metric) or 0)


def _finds_fewer_of_rare_classes(trial: OutOfFold, current: OutOfFold) -> bool:
    """Whether a trial gives up what `balance` was for, as a model does that memorises the repeated rows."""
    trial_score, current_score = (each.pooled["balanced_accuracy"] or 0 for each in (trial, current))
    return trial_score < current_score - _MAX_BALANCED_ACCURACY_LOSS


def how_trials_differ(plan: Plan) -> str | None:
    """Return a sentence on how the trials' folds differ from the job's own, or None if they are the same."""
    differences = []
    if plan.folds.trial is not plan.folds.main:
        differences.append(f"{len(plan.folds.trial)} folds")
    if plan.layout.n_rows > TRIAL_LIMITS.training_rows:
        differences.append(f"a sample of at most {TRIAL_LIMITS.training_rows:,} training rows")
    return f"The other fits used {' and '.join(differences)}." if differences else None


def _trial_folds(plan: Plan) -> list[Resample]:
    """Return the trials' folds. Where possible they are the job's own, so that fits are shared."""
    kind = TrialFold if how_trials_differ(plan) else Fold
    return [kind(number) for number in range(len(plan.folds.trial))]


def _tasks(plan: Plan, candidates: list[Candidate]) -> Wave:
    return [FitTask(fold, candidates) for fold in _trial_folds(plan)]


def _reference_models(plan: Plan) -> list[Candidate]:
    """Return cheap models on default preprocessing, so that a poor choice in the spec cannot hide the signal."""
    assert plan.spec.task is not None
    # Each model by its name, with the advice that would recommend it.
    models = {"linear": ("Use a linear model", default_model(plan.spec.task))}
    if plan.n_classes <= TRIAL_LIMITS.boosted_classes:
        models["boosting"] = ("Use boosted trees", _small_boosting(plan.folds.trial.mean_training_rows))
    if plan.layout.n_rows <= TRIAL_LIMITS.kernel_rows:
        models["kernel"] = ("Use kernel ridge", KernelRidge(method="kernel"))
    default_steps = {step: Spec.model_fields[step].default for step in FITTED_STEPS if step not in _KEPT_STEPS}
    with_default_steps = Candidate(plan.spec).with_spec_keys(**default_steps)
    has_own_steps = any(getattr(plan.spec, step) != rules for step, rules in default_steps.items())
    candidates = []
    for name, (advice, model) in models.items():
        if has_own_steps:
            advice = (
                "Use the default preprocessing" if model == plan.spec.model else f"{advice} on default preprocessing"
            )
        candidates.append(_trial_candidate(with_default_steps, name, advice, model=model))
    return candidates


def _small_boosting(n_rows: float) -> Model:
    """Return a boosted model with few, small trees, since every job fits it on each fold."""
    is_small = n_rows < _SMALL_TABLE_ROWS
    return Boosting(
        method="boosting",
        learning_rate=0.2,
        max_iter=25 if is_small else 60,
        max_leaf_nodes=6 if is_small else 15,
        min_samples_leaf=min(20, max(2, int(n_rows) // 20)),
        max_bins=63,
        early_stopping=False,
    )


def _variations(plan: Plan, winner: Candidate) -> Iterator[Candidate]:
    """Yield the winner with one thing changed: the model's complexity, or one step."""
    model = winner.model
    for simpler in model.simpler_variants():
        yield _trial_candidate(winner, "simpler", "Regularise the model", model=simpler)
    for richer in model.richer_variants():
        if richer.cost <= max(model.cost, _MAX_RICHER_COST):
            yield _trial_candidate(winner, "richer", "Let the model fit more closely", model=richer)
    if winner.spec.members():
        return  # the members of a blend may override any step
    rows = plan.parts_of(winner).inputs
    for step, rule_class in FITTED_STEPS.items():
        for advice, rule in rule_class.alternatives(winner.spec.rules(step), rows, for_linear_model=model.is_linear):
            yield _trial_candidate(winner, step, advice, **{step: rule})


def _codes_as_categories(winner: Candidate, out_of_fold: OutOfFold) -> Iterator[Candidate]:
    """Yield the winner with its likely category codes, such as store numbers, as categories, if it has any."""
    parts = out_of_fold.plan.parts_of(winner)
    convertible = convertible_features(parts.prepared, winner.spec)
    rows_per_repeat = len(out_of_fold.rows) // out_of_fold.folds.repeats
    sample = np.random.default_rng(0).permutation(rows_per_repeat)[:MAX_SCREENED_ROWS]
    actual, predicted = as_vectors(out_of_fold.predictions.y[sample], out_of_fold.with_real_priors.predicted[sample])
    if names := likely_codes(parts.train.only(convertible).take(out_of_fold.rows[sample]), actual - predicted):
        advice = f"Treat {listed(names)} as {'a category' if len(names) == 1 else 'categories'}"
        converted = replace(winner, categorical=frozenset(names))
        yield _trial_candidate(converted, "columns", advice, **keys_for_categories(winner.spec, parts.train, names))


def _without_dates(plan: Plan, winner: Candidate) -> Iterator[Candidate]:
    """Under a time split, yield the winner without its date features, in which every forecast extrapolates."""
    parts = plan.parts_of(winner)
    features = winner.spec.features or []
    dates = [name for name in features if name == plan.split.time_column or parts.train[name].kind == "datetime"]
    other_features = [name for name in features if name not in dates]
    if plan.split.time_column and dates and other_features:
        without_dates = replace(winner, hidden=frozenset(with_notes(dates, parts.prepared.roles.notes)))
        yield _trial_candidate(
            without_dates, "features", f"Leave {listed(dates)} out of the features", features=other_features
        )


def _trial_candidate(base: Candidate, name: str, advice: str, **keys: object) -> Candidate:
    """Return `base` with these keys of its spec replaced, under a name and with the sentence that recommends it."""
    return replace(base.with_spec_keys(**keys), name=name, advice=advice)


def _can_run(plan: Plan, candidate: Candidate) -> bool:
    """Whether the candidate has every column that its rules read, and passes the checks of a job's spec."""
    needed_by_rules = {name for rule in candidate.spec.active_rules() for name in rule.consulted_columns().values()}
    if needed_by_rules & candidate.hidden:  # the features that it is fitted without
        return False
    rows = plan.inputs_of(candidate).only(candidate.spec.features or ())
    try:
        check_job(candidate.spec, rows, plan.context_of(candidate))
    except Problem:
        return False
    return True
