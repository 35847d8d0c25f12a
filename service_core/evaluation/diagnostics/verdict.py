"""The verdict on a job's pipeline (good, overfit, underfit, no_signal or suspect), and advice on what to change.

Both come from comparing the winner, which is the pipeline that the job keeps, with the trials: the alternatives that
`trials` has cross-validated. A trial is recommended only if its gain survives each stricter split, which holds out
whole groups, later times or neighbouring rows. Any serious warning makes the verdict `suspect`. In this module, `own`
and `ours` are the winner's figures, and `theirs` are a trial's.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from service_core.documents.analysis import Diagnosis, TrialResult, Verdict
from service_core.documents.result import JobResult
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.diagnostics.row_order import RowOrder
from service_core.evaluation.diagnostics.split_sensitivity import MAX_DEPENDENCES, SplitSensitivity
from service_core.evaluation.diagnostics.trials import MAX_TRIALS, MIN_GAIN, Trials, helpful, how_trials_differ
from service_core.evaluation.engine.tasks import Wave
from service_core.evaluation.out_of_fold import OutOfFold, Trial
from service_core.evaluation.plan import Plan
from service_core.evaluation.stricter_splits import STRICTER_FOLDS, StricterSplit
from service_core.metrics import as_vectors
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import Problem, with_fix
from service_core.steps.statistics import ranks

AUTO_ADVICE = 'set {"search": {"auto": true}} and leave `model` out.'
_MUCH_WORSE = 1.25  # as a multiple of the other loss
_NEGLIGIBLE = 0.01  # a difference in loss, as a share of the baseline's
_OVERFIT_CONFIDENCE = 0.9  # that a simpler model is better
_SIGNAL_CONFIDENCE = 0.99
_SIGNAL_Z_SCORE = 4  # of the rank correlation between targets and predictions


class VerdictAndAdvice(Diagnostic):
    """Gives the result's `bias_variance.diagnosis`."""

    needs = (Trials, RowOrder)

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        return (MAX_DEPENDENCES + 1) * MAX_TRIALS * STRICTER_FOLDS

    def waves(self) -> Iterator[Wave]:
        # A trial may only be better at recognising groups or neighbours in time, so it is checked without them.
        candidates = [self.winner, *(trial.candidate for trial in self._apparently_helpful)]
        yield [task for split in self._stricter_splits for task in split.tasks(self.plan, candidates)]

    @cached_property
    def trials(self) -> list[Trial]:
        """All trials, except those whose gain disappears under a stricter split."""
        spurious = {trial.candidate.key for trial in self._apparently_helpful if not self._gain_holds(trial.candidate)}
        return [trial for trial in self.evaluation.diagnostic(Trials).trials if trial.candidate.key not in spurious]

    @cached_property
    def _apparently_helpful(self) -> list[Trial]:
        return helpful(self.evaluation.diagnostic(Trials).trials, self.out_of_fold)

    @cached_property
    def _stricter_splits(self) -> list[StricterSplit]:
        if self.plan.split.time_column:
            return []  # a forecast is for the groups that it was trained on, so knowing them is a real gain
        splits = list(self.evaluation.diagnostic(SplitSensitivity).check.splits.values())
        unshuffled = self.evaluation.diagnostic(RowOrder).confirmed_split
        return [*splits, unshuffled] if unshuffled else splits

    def _gain_holds(self, candidate: Candidate) -> bool:
        """Whether the candidate still beats the winner under every stricter split."""
        for split in self._stricter_splits:
            with suppress(Problem):  # a failed fit says nothing against the trial
                theirs, ours = self._losses_under(split, candidate)
                if theirs > (1 - MIN_GAIN) * ours:
                    return False
        return True

    def _losses_under(self, split: StricterSplit, candidate: Candidate) -> tuple[float, float]:
        """Return the loss of the candidate and that of the winner under a stricter split."""
        theirs, ours = (split.out_of_fold(self.plan, self.outcomes, each) for each in (candidate, self.winner))
        return theirs.prior_corrected.loss, ours.prior_corrected.loss

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        assert so_far.bias_variance is not None
        serious = [with_fix(item) for item in so_far.warnings if item.severity == "serious"]
        return {"bias_variance": so_far.bias_variance.model_copy(update={"diagnosis": self._diagnose(serious)})}

    def _diagnose(self, serious: list[str]) -> Diagnosis:
        own = self.out_of_fold
        metric = self.plan.squared_loss
        others = [trial.out_of_fold.prior_corrected for trial in self.trials]
        verdict = "suspect" if serious else judge(own.prior_corrected, others)
        # While a serious warning puts the scores in doubt, it puts every gain in doubt too.
        recommended = [] if serious else self._recommended()
        advice = [self._advice(trial) for trial in recommended] or [_advice_without_a_trial(verdict, own)]
        if verdict == "underfit" and self.evaluation.selection.validation != "selection_adjusted":
            advice.append(f"To have the model and its steps chosen for you, {AUTO_ADVICE}")

        baseline_loss = own.baseline.mean(metric) or 0.0
        names = [own.baseline.baseline_name, *(trial.candidate.name for trial in self.trials)]
        losses = [baseline_loss, *(other.mean(metric) or 0.0 for other in others)]
        best = int(np.argmin(losses))
        return Diagnosis(
            verdict=verdict,
            advice=serious or advice,
            trials=[self._trial_result(trial) for trial in recommended],
            trials_note=how_trials_differ(self.plan),
            loss=metric,
            train_error=_training_loss(own),
            validation_error=own.mean(metric) or 0.0,
            unbalanced_error=None if own.prior_corrected is own else own.prior_corrected.mean(metric),
            baseline_error=baseline_loss,
            reference_error=losses[best],
            reference_model=names[best],
        )

    def _recommended(self) -> list[Trial]:
        """Return the helpful trials, the best first."""
        optimistic = self.evaluation.selection.optimistic
        return helpful(helpful(self.trials, optimistic) if optimistic else self.trials, self.out_of_fold)

    def _trial_result(self, trial: Trial) -> TrialResult:
        change = trial.candidate.changes_from(self.plan.spec)
        if self.plan.spec.search:
            change["search"] = None
        return TrialResult(change=change, loss=trial.out_of_fold.mean(self.plan.squared_loss) or 0.0)

    def _advice(self, trial: Trial) -> str:
        result = self._trial_result(trial)
        change = json.dumps(result.change, ensure_ascii=False)
        now = self.out_of_fold.mean(self.plan.squared_loss) or 0.0
        advice = f"{trial.candidate.advice}: with {change} the loss was {result.loss:,.5g}, against {now:,.5g} now."
        if split := self.evaluation.diagnostic(RowOrder).confirmed_split:
            with suppress(Problem):
                theirs, ours = self._losses_under(split, trial.candidate)
                advice += f" On unshuffled folds it was {theirs:,.5g}, against {ours:,.5g}."
        return advice


def judge(own: OutOfFold, others: Sequence[OutOfFold]) -> Verdict:
    """Classify the model as good, overfit, underfit or no_signal. Pass predictions with the class priors restored."""
    has_signal = _has_signal(own)
    if not has_signal and not any(map(_has_signal, others)):
        return "overfit" if _learns_noise(own) else "no_signal"

    best = min([own, own.baseline, *others], key=lambda each: each.loss)
    shortfall = own.loss - best.loss
    misses_half_the_signal = shortfall > (own.baseline.loss - best.loss) / 2
    is_far_behind = misses_half_the_signal or is_much_worse(own.loss, best.loss, own.baseline.loss)
    if not (is_far_behind and (best.is_better_than(own) or not has_signal)):
        return "good"

    # The model overfits if one that fits the training rows less closely recovers half of the shortfall.
    simpler = [other for other in others if _training_loss(other) > _training_loss(own)]
    recovering = [other for other in [*simpler, own.dummy] if own.loss - other.loss >= shortfall / 2]
    return "overfit" if any(other.is_better_than(own, _OVERFIT_CONFIDENCE) for other in recovering) else "underfit"


def is_much_worse(loss: float, other: float, baseline: float) -> bool:
    """Whether `loss` is well above `other`. Between two nearly perfect fits, no ratio counts as much."""
    return loss > _MUCH_WORSE * other and loss - other > _NEGLIGIBLE * baseline


def _training_loss(out_of_fold: OutOfFold) -> float:
    return out_of_fold.train_mean(out_of_fold.plan.squared_loss) or 0.0


def _has_signal(out_of_fold: OutOfFold) -> bool:
    """Whether the predictions are better than the baseline, beyond chance."""
    if out_of_fold.is_better_than(out_of_fold.baseline, _SIGNAL_CONFIDENCE):
        return True
    if out_of_fold.plan.layout.times is not None:
        return False  # under a trend, even the training mean ranks the rows well
    # A few huge targets or a rare class leave the test of losses with little power, so the ranks are tested too.
    actual, predicted = as_vectors(out_of_fold.predictions.y, out_of_fold.predicted)
    correlations = [np.corrcoef(ranks(a), ranks(p))[0, 1] for a, p in zip(actual.T, predicted.T, strict=True)]
    fishers_z = np.arctanh(np.nan_to_num(correlations).mean().clip(0, 0.999))
    n_units = len(np.unique(out_of_fold.units))
    return bool(fishers_z * max(n_units - 3, 0) ** 0.5 > _SIGNAL_Z_SCORE)


def _learns_noise(own: OutOfFold) -> bool:
    """Whether the model beats the dummy baseline on its training rows, and is clearly worse than it on other rows."""
    if own.plan.layout.times is not None:
        return False  # under a time split, drift would look the same
    dummy = own.dummy
    return own.loss > 1.1 * dummy.loss and _training_loss(own) < 0.9 * dummy.loss and dummy.is_better_than(own)


def _advice_without_a_trial(verdict: Verdict, own: OutOfFold) -> str:
    plan = own.plan
    baseline = own.baseline.loss
    if verdict == "no_signal" and is_much_worse(baseline, own.prior_corrected.loss, baseline):
        more = "more rows or groups" if plan.layout.times is None else "a longer history"
        return f"The model beat the baseline, but not beyond chance. To confirm the gain, run it on {more}."
    if verdict == "no_signal":
        return "No fit clearly beat the baseline. Check the `target`, and add rows, or `features` that bear on it."
    curve = "see the learning curve" if plan.spec.learning_curve else 'add {"learning_curve": {"points": 5}}'
    return (
        "No change that was tried helped measurably. Gains are likelier from better features or more rows; "
        f"for the latter, {curve}."
    )
