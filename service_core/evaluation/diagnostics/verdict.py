"""The verdict on a pipeline, and advice. Both rest on what other fits did on the same rows."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from service_core.documents.analysis import Diagnosis, TrialResult, Verdict
from service_core.documents.notices import Notice
from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.diagnostics.split_sensitivity import under_other_split, without_leaks
from service_core.evaluation.diagnostics.trials import Tried
from service_core.evaluation.engine.tasks import Outcomes, Task
from service_core.evaluation.intervals import mean_interval
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import other_split
from service_core.metrics import as_vectors
from service_core.problems import Problem, with_fix
from service_core.steps.statistics import ranks

_LEAST_GAIN = 0.02  # of the job's own loss
_MUCH_WORSE = 1.25
_SURE_RANK_CORRELATION = 4  # standard errors


def is_better(one: OutOfFold, other: OutOfFold, confidence: float = 0.95) -> bool:
    """A one-sided paired test of the rows' losses."""
    ours, theirs, units = one.paired_losses(other)
    interval = mean_interval(theirs - ours, units, level=2 * confidence - 1)
    return interval is not None and interval[0] > 0


def is_much_worse(loss: float, other: float, baseline: float) -> bool:
    """Between two fits that are both nearly perfect, no ratio is much."""
    return loss > _MUCH_WORSE * other and loss - other > 0.01 * baseline


def _loss(held: OutOfFold) -> float:
    return float(held.losses().mean())


def _training_loss(held: OutOfFold) -> float:
    return held.train_mean(held.plan.smooth_loss) or 0.0


def _has_signal(held: OutOfFold) -> bool:
    if is_better(held, held.baseline, 0.99):
        return True
    if held.plan.layout.times is not None:
        return False  # in a trend, even the training mean ranks the rows well
    # A few huge targets or a rare class leave the test of losses with little power, but not a test of ranks.
    actual, predicted = as_vectors(held.predictions.y, held.predicted)
    correlations = [np.corrcoef(ranks(a), ranks(p))[0, 1] for a, p in zip(actual.T, predicted.T, strict=True)]
    fishers_z = np.arctanh(np.nan_to_num(correlations).mean().clip(0, 0.999))
    return bool(fishers_z * max(len(np.unique(held.units)) - 3, 0) ** 0.5 > _SURE_RANK_CORRELATION)


def judge(held: OutOfFold, others: Sequence[OutOfFold]) -> Verdict:
    """Probabilities that balancing has shifted are to be restored first."""
    baseline = held.baseline
    own, guess = _loss(held), _loss(baseline)
    has_signal = _has_signal(held)
    if not has_signal and not any(map(_has_signal, others)):
        average = _loss(held.average)
        learns_noise = own > 1.1 * average and _training_loss(held) < 0.9 * average and is_better(held.average, held)
        return "overfit" if learns_noise and held.plan.layout.times is None else "no_signal"
    best = min([held, baseline, *others], key=_loss)
    gap = own - _loss(best)
    misses_half = gap > (guess - _loss(best)) / 2
    is_far_behind = misses_half or is_much_worse(own, _loss(best), guess)
    if not (is_far_behind and (is_better(best, held) or not has_signal)):
        return "good"
    simpler = [other for other in others if _training_loss(other) > _training_loss(held)]
    helps = [other for other in [*simpler, held.average] if own - _loss(other) >= gap / 2]
    return "overfit" if any(is_better(other, held, 0.9) for other in helps) else "underfit"


def helpful(held: OutOfFold, tried: Sequence[Tried]) -> list[Tried]:
    """The trials that lowered the loss by more than noise would, the best first."""

    def helps(other: OutOfFold, own: OutOfFold) -> bool:
        return _loss(other) < (1 - _LEAST_GAIN) * _loss(own) and is_better(other, own, 0.8)

    loss = held.plan.smooth_loss
    found = [each for each in tried if helps(each.held.unbalanced, held.unbalanced)]
    found = [each for each in found if (each.held.mean(loss) or 0) < (held.mean(loss) or 0)]
    distinct = {each.trial.candidate.key: each for each in found}
    return sorted(distinct.values(), key=lambda each: each.held.mean(loss) or 0)


def cross_check_tasks(plan: Plan, held: OutOfFold, tried: Sequence[Tried]) -> list[Task]:
    """A change may only have got better at recognising groups, so it is tried with those held out too."""
    candidates = [without_leaks(plan, each.trial.candidate) for each in helpful(held, tried)]
    return [Task(fold, candidates) for found in plan.dependence for fold in other_split(plan, found)]


def holding_up(
    plan: Plan, outcomes: Outcomes, winner: Candidate, held: OutOfFold, tried: Sequence[Tried]
) -> list[Tried]:
    """The trials, less those whose gain is gone once groups or later times are held out."""

    def loss_under_other_splits(candidate: Candidate) -> Iterator[float]:
        for found in plan.other_folds:
            yield _loss(under_other_split(plan, outcomes, found, without_leaks(plan, candidate)).unbalanced)

    failed = set()
    for each in helpful(held, tried):
        with suppress(Problem):
            pairs = zip(loss_under_other_splits(each.trial.candidate), loss_under_other_splits(winner), strict=True)
            if any(theirs > (1 - _LEAST_GAIN) * ours for theirs, ours in pairs):
                failed.add(each.trial.candidate.key)
    return [each for each in tried if each.trial.candidate.key not in failed]


def diagnose(held: OutOfFold, tried: Sequence[Tried], notices: Sequence[Notice], saved: OutOfFold) -> Diagnosis:
    """After `auto`, `saved` has the winner's own predictions, which advice has to beat too."""
    plan = held.plan
    loss = plan.smooth_loss
    validation = held.mean(loss) or 0.0
    baseline = held.baseline.mean(loss) or 0.0
    losses: dict[str, float] = {held.baseline_name: baseline}
    for each in tried:
        losses[each.trial.name] = min(each.held.unbalanced.mean(loss) or 0.0, losses.get(each.trial.name, np.inf))
    best = min(losses, key=losses.__getitem__)
    serious = [with_fix(item) for item in notices if item.severity == "serious"]
    verdict = "suspect" if serious else judge(held.unbalanced, [each.held.unbalanced for each in tried])
    # While the scores are in doubt, so is every gain.
    helped = [] if serious else helpful(held, helpful(saved, tried))
    trials = [TrialResult(change=each.trial.change(plan.spec), loss=each.held.mean(loss) or 0.0) for each in helped]
    advice = [
        f"{each.trial.words}: with {json.dumps(result.change, ensure_ascii=False)} the loss was {result.loss:,.5g}, "
        f"against {validation:,.5g} now."
        for each, result in zip(helped, trials, strict=True)
    ]
    return Diagnosis(
        verdict=verdict,
        advice=serious or advice or [_without_a_change(verdict, plan)],
        trials=trials,
        trials_note=plan.how_trials_differ,
        loss=loss,
        train_error=_training_loss(held),
        validation_error=validation,
        unbalanced_error=None if held.unbalanced is held else held.unbalanced.mean(loss),
        baseline_error=baseline,
        reference_error=losses[best],
        reference_model=best,
    )


def _without_a_change(verdict: Verdict, plan: Plan) -> str:
    if verdict == "no_signal":
        return "No fit clearly beat the baseline. Check the `target`, and add rows, or `features` that bear on it."
    curve = "see the learning curve" if plan.spec.learning_curve else 'add {"learning_curve": {"points": 5}}'
    return (
        "No change that was tried helped measurably. Gains are likelier from better features or more rows; "
        f"for the latter, {curve}."
    )
