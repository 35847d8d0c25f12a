"""The automatic search: rounds of candidates on the job's folds, and then ensemble selection among them.

The search is not nested. Each fold is predicted by what ensemble selection chooses without that fold, but candidates
are generated using all folds, so the reported score is slightly optimistic.

A candidate is a pipeline to try, and a trial is one that has been cross-validated. Each round is one wave: a batch of
fits that can run in parallel. The leader is the trial with the lowest loss so far. The winner is the final choice, and
may be a blend, which is a weighted average of trials. A variant is one way to prepare the features, such as with
whole-number codes read as categories.

The rounds compare, in order: the variants, the families of models, variations of the leader, and longer boosting.

In the job's plan, `grid[0]` is the user's own spec, and `unset_keys` are the keys that it leaves for the search to
choose. `other_features` has a candidate for each further variant. A `TableShape` sums up the table's size for the
functions that propose candidates.
"""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, zip_longest

import numpy as np

from service_core import limits
from service_core.documents.analysis import CandidateResult, SearchResult
from service_core.evaluation.candidate import AUTO_LIMITS, Candidate
from service_core.evaluation.diagnostics.biased_total import biases_total, total_ratio
from service_core.evaluation.diagnostics.importance import importance_tasks
from service_core.evaluation.engine.tasks import FitTask, Outcomes, Wave, seconds_per_fit
from service_core.evaluation.out_of_fold import OutOfFold, Trial
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import sampled_folds
from service_core.evaluation.search.auto.candidates import (
    TableShape,
    finer_boosting,
    first_boosting,
    is_shallow,
    longer_boosting,
    longest_boosting,
    model_families,
    other_penalties,
    other_steps,
    regularised_boosting,
)
from service_core.evaluation.search.auto.ensemble_selection import EnsembleSelector, Weights
from service_core.evaluation.search.selection import Search, Selection
from service_core.metrics import METRICS
from service_core.models.boosting import Boosting
from service_core.pipeline.checks import check_job
from service_core.pipeline.spec import FITTED_STEPS, Blend, Member
from service_core.problems import Problem

_MAX_VARIATIONS = 10  # in one round
_MIN_GAIN_TO_CONTINUE = 0.03  # a round must lower the loss by this share to earn another of its kind
_COMPETITIVE_LOSS = 1.15  # as a multiple of the leader's; boosting that is further behind is not lengthened
# The best boosting's loss as a share of shallow boosting's. Above the first, the target is mostly noise. Below the
# second, it has interactions that need large trees.
_NOISY_LOSS = 0.92
_INTRICATE_LOSS = 0.35
_BOOSTING_SECONDS = (0.45, 0.6)  # the estimated budget of one fit, in each round of longer boosting
_RELATIVE_COST = 500  # the estimated time of all candidates together, as a multiple of the default model's


class AutoSearch(Search):
    """Chooses the model and the preprocessing steps that the user's spec leaves out.

    Its rounds are determined by the job's plan and the outcomes of earlier fits, so any worker can replay them and
    continue the search.
    """

    def __init__(self, plan: Plan, outcomes: Outcomes) -> None:
        super().__init__(plan, outcomes)
        self._chooses_model = "model" in plan.unset_keys
        self._variant = 0  # the number of the variant that the first round chose; 0 is the default
        self._started: list[Candidate] = []  # every candidate so far, including those that failed
        self._trials: list[Trial] = []
        self._quicker: Candidate | None = None  # the leader before the costliest round, if there was one
        self._failed: list[Candidate] = []

    def known_tasks(self) -> Wave:
        """Return the fits that can be listed before any has run. There are none, as each round depends on the last."""
        return []

    def max_fits(self) -> int:
        return limits.AUTO_OPTIONS * len(self.plan.folds.outer)

    def later_seconds(self) -> float:
        """Estimate the time on one core of the fits that `known_tasks` cannot list."""
        return seconds_per_fit(self.plan, self.plan.grid[0]) * _RELATIVE_COST * len(self.plan.folds.outer)

    def waves(self) -> Iterator[Wave]:
        """Yield each round's fits. Run them, and record their outcomes, before asking for the next round."""
        plan = self.plan
        default = start = replace(plan.grid[0], name="linear" if self._chooses_model else "as written")
        if plan.other_features:
            others = [replace(c, name=f"{default.name}, {c.name}", based_on=default.name) for c in plan.other_features]
            yield from self._round([default, *others])
            start = self._best_features() or default
            # The `columns` settings differ if the best variant reads codes as categories.
            if start.spec.columns != default.spec.columns and self._chooses_model:
                start = yield from self._confirm_codes(start, [default, *others])
        self._variant = start.variant
        shape = TableShape.of(plan, start)
        if self._chooses_model:
            yield from self._round([default, *model_families(start, shape, may_clip="outliers" in plan.unset_keys)])
        else:
            yield from self._round([default, *other_steps(start, shape)])
        if not self._library:
            raise next(candidate.problem for candidate in self._failed if candidate.problem)

        leader = self._leader()
        # On a small table, the candidate that adds most to a blend with the leader is varied too.
        partners = [] if shape.is_large else [trial for trial in self._blend_members() if trial is not leader][:1]
        yield from self._round(self._variations([leader, *partners], shape), limit=_MAX_VARIATIONS)
        if self._has_improved_on(leader):
            yield from self._round(self._variations([self._leader()], shape), limit=_MAX_VARIATIONS // 2)
        if self._chooses_model:
            yield from self._tune_boosting(start, shape) if shape.is_large else self._lengthen_boosting(shape)
        yield self._training_score_tasks(self._winner)

    def _best_features(self) -> Candidate | None:
        """Return the candidate of the best variant, or None if no variant clearly beats the default features."""
        if not self._trials or self._trials[0].candidate.variant:
            return None  # the default could not be fitted
        default, *others = self._trials
        better = [trial for trial in others if trial.out_of_fold.is_better_than(default.out_of_fold)]
        return min(better, key=lambda trial: trial.out_of_fold.loss).candidate if better else None

    def _confirm_codes(self, with_codes: Candidate, variants: list[Candidate]) -> Generator[Wave, None, Candidate]:
        """Run a round of boosting to decide whether whole-number codes are categories, and return the better variant.

        The result is `with_codes`, or the same features with the codes left as numbers.

        Categories help a linear model with any irregular effect. But trees find such effects themselves, and do better
        on an ordered number such as an hour. So the codes stay categories only if that gives the better best model.
        """
        as_numbers = next(other for other in variants if other.spec.features == with_codes.spec.features)
        if self.plan.n_classes > AUTO_LIMITS.boosted_classes:
            return with_codes  # boosting grows trees for each class, so it is not tried on this many
        by_name = {"boosting, with codes as numbers": as_numbers, "boosting, with codes as categories": with_codes}
        yield from self._round(
            first_boosting(start, TableShape.of(self.plan, start), name) for name, start in by_name.items()
        )
        trials = [
            trial for trial in self._trials if trial.candidate.variant in (as_numbers.variant, with_codes.variant)
        ]
        best = min(trials, key=lambda trial: trial.out_of_fold.loss)
        return with_codes if best.candidate.variant == with_codes.variant else as_numbers

    def _variations(self, trials: list[Trial], shape: TableShape) -> list[Candidate]:
        """Return variations of these candidates, interleaved so that a truncated round covers all of them."""
        by_trial = []
        for trial in trials:
            penalties = other_penalties(trial.candidate) if self._chooses_model else ()
            by_trial.append([*penalties, *other_steps(trial.candidate, shape)])
        return [candidate for candidate in chain.from_iterable(zip_longest(*by_trial)) if candidate]

    def _lengthen_boosting(self, shape: TableShape) -> Iterator[Wave]:
        """On a small table, give the best boosting candidate more trees while it keeps improving."""
        for seconds in _BOOSTING_SECONDS:
            best = self._competitive_boosting()
            if best is None:
                return
            leader = self._leader()
            yield from self._round(longer_boosting(best.candidate, shape, seconds))
            if not self._has_improved_on(leader):
                return

    def _tune_boosting(self, start: Candidate, shape: TableShape) -> Iterator[Wave]:
        """On a large table, make boosting more flexible if that lowers the loss by far, and otherwise regularise it."""
        best = self._competitive_boosting()
        if best and not is_shallow(best.candidate):
            yield from self._round([finer_boosting(best.candidate)])
            best = self._competitive_boosting()
        if best is None:
            return
        shallow_losses = [trial.out_of_fold.loss for trial in self._boosted if is_shallow(trial.candidate)]
        shallow_loss = min(shallow_losses, default=best.out_of_fold.loss)
        if best.out_of_fold.loss >= _NOISY_LOSS * shallow_loss:
            yield from self._round(regularised_boosting(best.candidate, shape))
            return
        self._quicker = self._leader().candidate
        is_deep = best.out_of_fold.loss < _INTRICATE_LOSS * shallow_loss
        yield from self._round(longest_boosting(best.candidate, start, shape, is_deep=is_deep))

    @property
    def _boosted(self) -> list[Trial]:
        return [trial for trial in self._library if isinstance(trial.candidate.model, Boosting)]

    def _competitive_boosting(self) -> Trial | None:
        """Return the best boosting trial, unless it is far behind the leader."""
        best = min(self._boosted, key=lambda trial: trial.out_of_fold.loss, default=None)
        is_competitive = best and best.out_of_fold.loss <= _COMPETITIVE_LOSS * self._leader().out_of_fold.loss
        return best if is_competitive else None

    def _round(self, proposed: Iterable[Candidate], limit: int = limits.AUTO_OPTIONS) -> Iterator[Wave]:
        """Yield one wave for up to `limit` of the proposed candidates, and then record how they did."""
        plan = self.plan
        candidates: list[Candidate] = []
        for candidate in proposed:
            is_full = len(candidates) >= limit or len(self._started) >= limits.AUTO_OPTIONS
            is_new = all(candidate.key != other.key and candidate.name != other.name for other in self._started)
            if is_new and not is_full and self._is_allowed(candidate):
                self._started.append(candidate)
                candidates.append(candidate)
        folds = sampled_folds(plan, AUTO_LIMITS.training_rows)
        yield [FitTask(fold, candidates) for fold in folds]
        for candidate in candidates:
            try:
                out_of_fold = OutOfFold.of(plan, self.outcomes, candidate, plan.folds.outer, folds)
                self._trials.append(Trial(candidate, out_of_fold))
            except Problem as problem:
                self._failed.append(replace(candidate, problem=problem))

    def _is_allowed(self, candidate: Candidate) -> bool:
        """Whether the candidate keeps every step that the user wrote, and passes a job's checks."""
        plan = self.plan
        spec = candidate.spec
        if any(getattr(spec, key) != getattr(plan.spec, key) for key in FITTED_STEPS if key not in plan.unset_keys):
            return False
        rows = plan.inputs_of(candidate)
        try:
            check_job(spec, rows.only(spec.features or ()), plan.context_of(candidate))
            candidate.model.check_size(len(plan.folds.outer.train(0)), len(rows))
        except Problem:
            return False
        return True

    def _training_score_tasks(self, winner: Candidate) -> Wave:
        """Return fits that score the winner's training rows, which the rounds skip to save time.

        Permutation importance needs the same fits, so its tasks are used.
        """
        # Zero `rounds` turns the diagnostics off.
        return importance_tasks(self.plan, winner) if self.plan.spec.bias_variance.rounds else []

    @property
    def _library(self) -> list[Trial]:
        """The trials that can be chosen. The members of a blend must share their features."""
        return [
            trial for trial in self._trials if trial.candidate.variant == self._variant and not self._is_biased(trial)
        ]

    def _is_biased(self, trial: Trial) -> bool:
        """Whether the search itself gave this trial a target transform that biases totals."""
        return "target_transform" in self.plan.unset_keys and biases_total(*trial)

    def _leader(self) -> Trial:
        return min(self._library, key=lambda trial: trial.out_of_fold.loss)

    def _has_improved_on(self, earlier_leader: Trial) -> bool:
        return self._leader().out_of_fold.loss < (1 - _MIN_GAIN_TO_CONTINUE) * earlier_leader.out_of_fold.loss

    def _new_selector(self) -> EnsembleSelector:
        predictions = [trial.out_of_fold for trial in self._library]
        return EnsembleSelector(predictions, self.metric, may_blend=self._chooses_model)

    def _blend_members(self) -> list[Trial]:
        """Return the trials in the best blend so far, heaviest first."""
        return [self._library[position] for position in self._new_selector().greedy_blend()]

    # What follows is valid once the last round has run.

    @cached_property
    def _selector(self) -> EnsembleSelector:
        return self._new_selector()

    @cached_property
    def _weights(self) -> Weights:
        """The final choice, which is made on all folds."""
        return self._selector.choose()

    @cached_property
    def _fold_weights(self) -> list[Weights]:
        """The choice that is made without each fold's rows."""
        return [self._selector.choose(without_fold=fold) for fold in range(len(self.plan.folds.outer))]

    @cached_property
    def _winner(self) -> Candidate:
        return self._as_candidate(self._weights)

    def _as_candidate(self, weights: Weights) -> Candidate:
        """Turn weights into a spec. A blend takes the steps of its heaviest member, and the others list their own."""
        weighted = [(weight, self._library[position].candidate) for position, weight in weights.items()]
        heaviest = weighted[0][1]
        if len(weighted) == 1:
            return heaviest
        members = []
        for weight, candidate in weighted:
            steps = {step: getattr(candidate.spec, step) for step in FITTED_STEPS}
            own_steps = {step: rules for step, rules in steps.items() if rules != getattr(heaviest.spec, step)}
            members.append(Member(model=candidate.model, weight=round(weight, 4), **own_steps))
        return heaviest.with_spec_keys(model=Blend(method="blend", members=members))

    def _predictions(self, fold_weights: list[Weights]) -> OutOfFold:
        """Return out-of-fold predictions in which each fold is predicted by its own entry of `fold_weights`."""
        selector = self._selector
        choices = [(weights, selector.rows_of(fold)) for fold, weights in enumerate(fold_weights)]
        predicted = np.concatenate([selector.predicted(*choice) for choice in choices])
        unclipped = np.concatenate([selector.unclipped(*choice) for choice in choices])
        # Prefer the winner's fits that also scored its training rows. Without those, use its members' fits.
        fits = [self.outcomes.of(task.resample, self._winner) for task in self._training_score_tasks(self._winner)]
        fits = fits or [fit for position in self._weights for fit in self._library[position].out_of_fold.outcomes]
        return OutOfFold(self.plan, self.plan.folds.outer, predicted, fits, unclipped)

    @cached_property
    def _unadjusted_out_of_fold(self) -> OutOfFold:
        """The winner's own out-of-fold predictions. Their score is optimistic, because these rows chose the winner."""
        return self._predictions([self._weights] * len(self.plan.folds.outer))

    def select(self) -> Selection:
        adjusted = self._predictions(self._fold_weights)
        return Selection(
            winner=self._winner,
            validation="selection_adjusted",
            out_of_fold=adjusted,
            compared=[Trial(self._winner, adjusted)],
            threshold=self._unadjusted_out_of_fold.threshold,
            unadjusted_out_of_fold=self._unadjusted_out_of_fold,
            # Checks that need many more fits use this in place of a costly winner.
            stand_in=self._quicker if self._quicker != self._winner else None,
        )

    def result(self) -> SearchResult:
        spec = self.plan.spec
        note = None
        max_rows = AUTO_LIMITS.training_rows
        if self.plan.folds.outer.mean_training_rows > max_rows:
            note = f"Each fold trained on a sample of about {max_rows:,} rows, and the saved model on all."
        return SearchResult(
            method="auto",
            metric=self.metric,
            best=self._winner.changes_from(spec),
            best_spec=self._winner.spec.model_dump(exclude={"search"}),
            fold_winners=[self._as_candidate(weights).changes_from(spec) for weights in self._fold_weights],
            candidates=list(self._candidate_results()),
            note=note,
        )

    def _candidate_results(self) -> Iterator[CandidateResult]:
        """Describe the trials in order, then the blend if one won, and then the candidates that failed."""
        spec = self.plan.spec
        sign = 1 if METRICS[self.metric].higher_is_better else -1
        scores = {trial.candidate.name: self.score(trial.out_of_fold) for trial in self._trials}
        weights = {self._library[position].candidate.name: weight for position, weight in self._weights.items()}
        trials = list(self._trials)
        if len(weights) > 1:
            best_member = max(weights, key=lambda name: sign * (scores[name] or 0))
            trials.append(
                Trial(replace(self._winner, name="the blend", based_on=best_member), self._unadjusted_out_of_fold)
            )
        for trial in trials:
            candidate, out_of_fold = trial
            note = None
            if self._is_biased(trial):
                note = f"It could not be chosen: its predictions add up to {total_ratio(out_of_fold):.0%} of the total."
            score = self.score(out_of_fold)
            base_score = scores.get(candidate.based_on or "")
            yield CandidateResult(
                name=candidate.name,
                params=candidate.changes_from(spec),
                score=score,
                based_on=candidate.based_on,
                gain=None if score is None or base_score is None else sign * (score - base_score),
                weight=weights.get(candidate.name),
                difference_interval=self.difference_interval(out_of_fold, self._unadjusted_out_of_fold),
                note=note,
            )
        for candidate in self._failed:
            error = candidate.problem.details if candidate.problem else None
            yield CandidateResult(name=candidate.name, params=candidate.changes_from(spec), error=error)
