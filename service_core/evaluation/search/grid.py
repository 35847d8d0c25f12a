"""Grid search with nested cross-validation.

All candidates are compared on the same folds, and the best one is kept. Its score is optimistic, so the job reports
another: each outer fold chooses a winner on inner folds of its own training rows, and that winner predicts the fold.

A candidate is the pipeline at one point of the grid, and a trial is a candidate with its out-of-fold predictions. A
task fits candidates on one fold, and the plan holds the job's rows and folds.

The search fits nothing itself. The job runs `known_tasks`, puts the results in `self.outcomes`, and then calls `select`
and `result`. The base class supplies `metric`, which chooses the winner, and `score`, its mean over the folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from service_core.documents.analysis import CandidateResult, SearchResult
from service_core.documents.notices import Notice
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.cross_validation import cross_validated
from service_core.evaluation.engine.tasks import FitTask, Wave
from service_core.evaluation.out_of_fold import OutOfFold, Trial, mean_of
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Fold, Resample, Rows, diagnostic_resamples
from service_core.evaluation.search.selection import Search, Selection
from service_core.metrics import METRICS
from service_core.problems import Problem, counted, notice
from service_core.table import Array


@dataclass(frozen=True)
class InnerFold(Resample):
    """A fold within one outer fold's training rows."""

    keeps_predictions = False  # only the scores of its fits are kept
    outer: int  # the number of the outer fold
    number: int  # the number of the inner fold within it

    def rows(self, plan: Plan) -> Rows:
        outer_train = plan.folds.outer.train(self.outer)
        inner = Rows.of_fold(plan.folds.inner(self.outer), self.number)
        return Rows(outer_train[inner.train], outer_train[inner.validation])


class GridSearch(Search):
    """Tries every combination of the values in `search.grid`."""

    def known_tasks(self) -> Wave:
        """Return all fits of the search: every candidate on the job's own folds, and on each outer and inner fold.

        Every candidate is fitted on the outer folds because their winners are not known yet. So no fit waits for
        another, and all can run in parallel.
        """
        inner = [fold for outer in range(len(self._outer_folds)) for fold in self._inner_folds(outer)]
        return super().known_tasks() + [FitTask(fold, self.plan.candidates) for fold in self._outer_folds + inner]

    def select(self) -> Selection:
        """Return the best candidate, with the nested predictions by which the job is scored."""
        winner, winner_predictions = self._winner
        folds_with_winners = zip(self._outer_folds, self._fold_winners, strict=True)
        fits = [self.outcomes.of(fold, trial.candidate) for fold, trial in folds_with_winners]
        nested = OutOfFold.joined(self.plan, self.plan.folds.outer, fits)
        if self.plan.learns_threshold:
            nested = replace(nested, thresholds=np.repeat(self._fold_thresholds(), nested.sizes))
        return Selection(
            winner=winner,
            validation="nested",
            out_of_fold=nested,
            compared=self._trials,  # the job reports the bias and variance of each
            threshold=winner_predictions.threshold,
            notices=self._failure_notices(),
        )

    def _fold_thresholds(self) -> Array:
        """Return each outer fold's decision threshold, from its own winner's predictions for the other rows.

        Thresholds cannot be shared between folds, because their winners' probabilities may be on different scales.
        """
        thresholds = []
        for (_, out_of_fold), rows in zip(self._fold_winners, self.plan.folds.outer.validation, strict=True):
            thresholds.append(out_of_fold.threshold_from(~np.isin(out_of_fold.rows, rows)))
        return np.array(thresholds)

    def result(self) -> SearchResult:
        winner = self._winner.candidate
        return SearchResult(
            method="grid",
            metric=self.metric,
            best=winner.params,
            best_spec=winner.spec.model_dump(exclude={"search"}),
            fold_winners=[trial.candidate.params for trial in self._fold_winners],
            candidates=[self._candidate_result(point) for point in self._points],
        )

    @cached_property
    def _outer_folds(self) -> list[Resample]:
        """The job's own folds or, under leave-one-out, at most ten folds that stand in for them."""
        if self.plan.folds.is_leave_one_out:
            return diagnostic_resamples(self.plan)
        return [Fold(number) for number in range(len(self.plan.folds.outer))]

    def _inner_folds(self, outer: int) -> list[Resample]:
        return [InnerFold(outer, number) for number in range(len(self.plan.folds.inner(outer)))]

    @cached_property
    def _points(self) -> list[Trial | Candidate]:
        """Each point of the grid: a trial if it could be fitted, or else the candidate with its problem."""
        points: list[Trial | Candidate] = []
        for candidate in self.plan.grid:
            if candidate.problem:
                points.append(candidate)
                continue
            try:
                points.append(Trial(candidate, cross_validated(self.plan, self.outcomes, candidate)))
            except Problem as problem:
                points.append(replace(candidate, problem=problem))
        return points

    @property
    def _trials(self) -> list[Trial]:
        return [point for point in self._points if isinstance(point, Trial)]

    @property
    def _problems(self) -> list[Problem]:
        return [point.problem for point in self._points if isinstance(point, Candidate) and point.problem]

    @cached_property
    def _winner(self) -> Trial:
        """The best candidate on the job's own folds. Raises the first problem if none could be fitted."""
        if not self._trials:
            raise self._problems[0]
        return self._best([self.score(trial.out_of_fold) for trial in self._trials])

    @cached_property
    def _fold_winners(self) -> list[Trial]:
        """The candidate that each outer fold chooses from its own training rows."""
        winners = []
        for outer in range(len(self._outer_folds)):
            folds = self._inner_folds(outer)
            winners.append(self._best([self._inner_score(trial, folds) for trial in self._trials]))
        return winners

    def _inner_score(self, trial: Trial, folds: Sequence[Resample]) -> float | None:
        """Return the mean score over the inner folds, or None if a fit failed."""
        by_fold = [self.outcomes.of(fold, trial.candidate).scores for fold in folds]
        return mean_of([scores[self.metric] for scores in by_fold if scores]) if all(by_fold) else None

    def _best(self, scores: Sequence[float | None]) -> Trial:
        """Return the trial with the best of `scores`, which has one score for each of `_trials`.

        Ties go to the earlier trial, and an undefined score loses to any other.
        """
        defined = {position: score for position, score in enumerate(scores) if score is not None}
        choose = max if METRICS[self.metric].higher_is_better else min
        return self._trials[choose(defined, key=defined.__getitem__, default=0)]

    def _candidate_result(self, point: Trial | Candidate) -> CandidateResult:
        if isinstance(point, Candidate):
            return CandidateResult(params=point.params, error=point.problem.details if point.problem else None)
        return CandidateResult(
            params=point.candidate.params,
            score=self.score(point.out_of_fold),
            train_score=point.out_of_fold.train_mean(self.metric),
            # A 95% interval for this candidate's score minus the winner's, paired by fold.
            difference_interval=self.difference_interval(point.out_of_fold, self._winner.out_of_fold),
        )

    def _failure_notices(self) -> list[Notice]:
        if not self._problems:
            return []
        message = f"{counted(len(self._problems), 'candidate')} could not be fitted: {self._problems[0]}"
        return [notice("candidate_failed", message)]
