"""The verdict on a job's pipeline (good, overfit, underfit, no_signal or suspect), and advice on what to change.

Both come from comparing the winner, which is the pipeline that the job keeps, with the trials: the alternatives that
`trials` has cross-validated. A trial is recommended only if its gain survives each stricter split, which holds out
whole groups, later times or neighbouring rows. Any serious warning makes the verdict `suspect`.

The `dummy` predicts the training mean or class shares. The `baseline` is the dummy too, except for regression under a
time split, where it may repeat the last known target or one feature. `with_real_priors` predictions have the real class
shares restored, so that balancing the classes is not held against a model. Every loss is the squared error or the Brier
score: `.loss` pools all out-of-fold rows, and `.mean(metric)`, which is reported, averages the folds.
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
_MUCH_WORSE_RATIO = 1.25  # a loss is much worse than another if it is over this multiple of it
_NEGLIGIBLE_SHARE = 0.01  # a difference in loss below this share of the baseline's loss never counts
_OVERFIT_CONFIDENCE = 0.9  # needed in the paired test that a simpler model is better
# A model has found signal if it passes either of two tests.
_SIGNAL_CONFIDENCE = 0.99  # needed in the paired test that it beats the baseline
_SIGNAL_Z_SCORE = 4  # needed of the rank correlation between targets and predictions
# A model fits noise if its training loss is below, and its validation loss above, these multiples of the dummy's loss.
_NOISE_TRAINING_RATIO = 0.9
_NOISE_VALIDATION_RATIO = 1.1


class VerdictAndAdvice(Diagnostic):
    """Computes the `bias_variance.diagnosis` field of the job's result."""

    needs = (Trials, RowOrder)

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        # There is one stricter split for each column of groups or times, and one for the row order.
        return (MAX_DEPENDENCES + 1) * MAX_TRIALS * STRICTER_FOLDS

    def waves(self) -> Iterator[Wave]:
        # A trial's gain may come only from recognising groups or neighbours in time, so it is refitted on splits that
        # hold those out. A wave is a batch of fits, whose results the job then puts in `self.outcomes`.
        candidates = [self.winner, *(trial.candidate for trial in self._apparently_helpful)]
        yield [task for split in self._stricter_splits for task in split.tasks(self.plan, candidates)]

    @cached_property
    def trials(self) -> list[Trial]:
        """The eligible trials, except those whose gain disappears under a stricter split."""
        spurious = {trial.candidate.key for trial in self._apparently_helpful if not self._gain_holds(trial.candidate)}
        return [trial for trial in self.evaluation.diagnostic(Trials).eligible if trial.candidate.key not in spurious]

    @cached_property
    def _apparently_helpful(self) -> list[Trial]:
        """The trials that beat the winner by `MIN_GAIN` and in a paired test, before any stricter split is tried."""
        return helpful(self.evaluation.diagnostic(Trials).eligible, self.out_of_fold)

    @cached_property
    def _stricter_splits(self) -> list[StricterSplit]:
        if self.plan.split.time_column:
            return []  # a forecast is for the groups that it was trained on, so knowing them is a real gain
        splits = list(self.evaluation.diagnostic(SplitSensitivity).check.splits.values())
        # This is None unless unshuffled folds gave a much higher loss, which shows that the row order matters.
        unshuffled = self.evaluation.diagnostic(RowOrder).confirmed_split
        return [*splits, unshuffled] if unshuffled else splits

    def _gain_holds(self, candidate: Candidate) -> bool:
        """Whether the candidate still beats the winner under every stricter split."""
        for split in self._stricter_splits:
            with suppress(Problem):  # a failed fit says nothing against the trial
                trial_loss, winner_loss = self._losses_under(split, candidate)
                if trial_loss > (1 - MIN_GAIN) * winner_loss:
                    return False
        return True

    def _losses_under(self, split: StricterSplit, candidate: Candidate) -> tuple[float, float]:
        """Return the loss of the candidate and that of the winner under a stricter split."""
        trial, winner = (split.out_of_fold(self.plan, self.outcomes, pipeline) for pipeline in (candidate, self.winner))
        return trial.with_real_priors.loss, winner.with_real_priors.loss

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        assert so_far.bias_variance is not None
        serious_warnings = [with_fix(warning) for warning in so_far.warnings if warning.severity == "serious"]
        return {
            "bias_variance": so_far.bias_variance.model_copy(update={"diagnosis": self._diagnose(serious_warnings)})
        }

    def _diagnose(self, serious_warnings: list[str]) -> Diagnosis:
        winner = self.out_of_fold
        metric = self.plan.squared_error_metric
        trial_predictions = [trial.out_of_fold.with_real_priors for trial in self.trials]
        verdict = "suspect" if serious_warnings else judge(winner.with_real_priors, trial_predictions)
        # While a serious warning puts the scores in doubt, it puts every gain in doubt too.
        recommended = [] if serious_warnings else self._recommended()
        advice = [self._advice(trial) for trial in recommended] or [_advice_without_a_trial(verdict, winner)]
        used_auto_search = self.evaluation.selection.validation == "selection_adjusted"
        if verdict == "underfit" and not used_auto_search:
            advice.append(f"To have the model and its steps chosen for you, {AUTO_ADVICE}")

        baseline_loss = winner.baseline.mean(metric) or 0.0
        names = [winner.baseline.baseline_name, *(trial.candidate.name for trial in self.trials)]
        losses = [baseline_loss, *(other.mean(metric) or 0.0 for other in trial_predictions)]
        best = int(np.argmin(losses))
        return Diagnosis(
            verdict=verdict,
            advice=serious_warnings or advice,
            trials=[self._trial_result(trial) for trial in recommended],
            trials_note=how_trials_differ(self.plan),
            loss=metric,
            train_error=_training_loss(winner),
            validation_error=winner.mean(metric) or 0.0,
            unbalanced_error=None if winner.with_real_priors is winner else winner.with_real_priors.mean(metric),
            baseline_error=baseline_loss,
            reference_error=losses[best],
            reference_model=names[best],
        )

    def _recommended(self) -> list[Trial]:
        """Return the helpful trials, the best first."""
        trials = self.trials
        # After the automatic search, `self.out_of_fold` is adjusted for the optimism of choosing a winner on the same
        # folds. A trial has no such adjustment, so it must also beat the winner's unadjusted predictions.
        if unadjusted := self.evaluation.selection.unadjusted_out_of_fold:
            trials = helpful(trials, unadjusted)
        return helpful(trials, self.out_of_fold)

    def _trial_result(self, trial: Trial) -> TrialResult:
        change = trial.candidate.changes_from(self.plan.spec)
        if self.plan.spec.search:
            change["search"] = None  # otherwise a new search would override the change
        metric = self.plan.squared_error_metric
        restored = trial.out_of_fold.with_real_priors
        unbalanced_loss = None if restored is trial.out_of_fold else restored.mean(metric)
        return TrialResult(change=change, loss=trial.out_of_fold.mean(metric) or 0.0, unbalanced_loss=unbalanced_loss)

    def _advice(self, trial: Trial) -> str:
        """Write the sentence that recommends a trial: its change to the spec, and the loss with and without it."""
        result = self._trial_result(trial)
        change = json.dumps(result.change, ensure_ascii=False)
        current_loss = self.out_of_fold.mean(self.plan.squared_error_metric) or 0.0
        advice = (
            f"{trial.candidate.advice}: with {change} the loss was {result.loss:,.5g}, against {current_loss:,.5g} now."
        )
        if split := self.evaluation.diagnostic(RowOrder).confirmed_split:
            with suppress(Problem):
                trial_loss, winner_loss = self._losses_under(split, trial.candidate)
                advice += f" On unshuffled folds it was {trial_loss:,.5g}, against {winner_loss:,.5g}."
        return advice


def judge(winner: OutOfFold, trials: Sequence[OutOfFold]) -> Verdict:
    """Classify the winner as good, overfit, underfit or no_signal. Pass predictions with the class priors restored.

    - `no_signal`: neither the winner nor any trial beats the baseline beyond chance.
    - `good`: nothing did much better than the winner.
    - `overfit`: something did much better, and a simpler model recovers at least half of the difference. Or there is
      no signal, and the winner fits noise.
    - `underfit`: something did much better, and no simpler model recovers that much.
    """
    has_signal = _has_signal(winner)
    if not has_signal and not any(map(_has_signal, trials)):
        return "overfit" if _learns_noise(winner) else "no_signal"

    best = min([winner, winner.baseline, *trials], key=lambda predictions: predictions.loss)
    shortfall = winner.loss - best.loss
    misses_half_the_signal = shortfall > (winner.baseline.loss - best.loss) / 2
    is_far_behind = misses_half_the_signal or is_much_worse(winner.loss, best.loss, winner.baseline.loss)
    is_clearly_beaten = is_far_behind and (best.is_better_than(winner) or not has_signal)
    if not is_clearly_beaten:
        return "good"

    if best is winner.dummy:  # nothing beat a constant, so there is no pattern that the winner misses
        return "overfit" if best.is_better_than(winner) else "no_signal"

    # The model overfits if one that fits the training rows less closely recovers half of the shortfall.
    simpler = [other for other in trials if _training_loss(other) > _training_loss(winner)]
    recovering = [other for other in [*simpler, winner.dummy] if winner.loss - other.loss >= shortfall / 2]
    return "overfit" if any(other.is_better_than(winner, _OVERFIT_CONFIDENCE) for other in recovering) else "underfit"


def is_much_worse(loss: float, other: float, baseline: float) -> bool:
    """Whether `loss` is well above `other`, by a difference that is not negligible beside the `baseline` loss."""
    return loss > _MUCH_WORSE_RATIO * other and loss - other > _NEGLIGIBLE_SHARE * baseline


def _training_loss(out_of_fold: OutOfFold) -> float:
    return out_of_fold.train_mean(out_of_fold.plan.squared_error_metric) or 0.0


def _has_signal(out_of_fold: OutOfFold) -> bool:
    """Whether the predictions are better than the baseline, beyond chance."""
    if out_of_fold.is_better_than(out_of_fold.baseline, _SIGNAL_CONFIDENCE):
        return True
    if out_of_fold.plan.layout.times is not None:
        return False  # a time split: under a trend, even the training mean ranks the rows well
    # A few huge targets or a rare class leave the test of losses with little power, so the ranks are tested too.
    actual, predicted = as_vectors(out_of_fold.predictions.y, out_of_fold.predicted)
    correlations = [np.corrcoef(ranks(a), ranks(p))[0, 1] for a, p in zip(actual.T, predicted.T, strict=True)]
    fishers_z = np.arctanh(np.nan_to_num(correlations).mean().clip(0, 0.999))
    # Fisher's z has the standard error 1 / sqrt(n - 3), where n counts independent rows or groups.
    n_units = len(np.unique(out_of_fold.units))
    return bool(fishers_z * max(n_units - 3, 0) ** 0.5 > _SIGNAL_Z_SCORE)


def _learns_noise(winner: OutOfFold) -> bool:
    """Whether the model beats the dummy baseline on its training rows, and is clearly worse than it on other rows."""
    if winner.plan.layout.times is not None:
        return False  # under a time split, drift would look the same
    dummy = winner.dummy
    is_worse_on_new_rows = winner.loss > _NOISE_VALIDATION_RATIO * dummy.loss
    is_better_in_training = _training_loss(winner) < _NOISE_TRAINING_RATIO * dummy.loss
    return is_worse_on_new_rows and is_better_in_training and dummy.is_better_than(winner)


def _advice_without_a_trial(verdict: Verdict, winner: OutOfFold) -> str:
    """Return general advice, for when no trial can be recommended."""
    plan = winner.plan
    baseline_loss = winner.baseline.loss
    if verdict == "no_signal" and is_much_worse(baseline_loss, winner.with_real_priors.loss, baseline_loss):
        more = "more rows or groups" if plan.layout.times is None else "a longer history"
        return f"The model beat the baseline, but not beyond chance. To confirm the gain, run it on {more}."
    if verdict == "no_signal":
        return "No fit clearly beat the baseline. Check the `target`, and add rows, or `features` that bear on it."
    if verdict == "overfit" and winner.dummy.loss < winner.with_real_priors.loss:
        return "A constant prediction did better than this model. Regularise it, or add rows or better `features`."
    curve = "see the learning curve" if plan.spec.learning_curve else 'add {"learning_curve": {"points": 5}}'
    return (
        "No change that was tried helped measurably. Gains are likelier from better features or more rows; "
        f"for the latter, {curve}."
    )
