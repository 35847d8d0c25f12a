"""From the outcomes of a study's tasks to its results: CV, search, bias and variance, and the learning curve."""

from collections.abc import Sequence
from dataclasses import dataclass

from service_core.documents.analysis import (
    BiasVariance,
    CandidateResult,
    CurvePoint,
    Loss,
    SearchResult,
)
from service_core.documents.notices import Notice
from service_core.evaluation.cross_validation import OutOfFold, joined, mean_of, out_of_fold
from service_core.evaluation.decomposition import (
    Decomposer,
    from_folds,
    loss_in,
    memorises,
    reference_losses,
    smooth_loss,
)
from service_core.evaluation.diagnosis import diagnose
from service_core.evaluation.metrics import HIGHER_IS_BETTER
from service_core.evaluation.runner import Runner
from service_core.evaluation.study import Study
from service_core.evaluation.tasks import Key, Outcomes, curve_tasks, half_tasks, outer_kind, task_rows
from service_core.problems import Problem, counted, notice


@dataclass(frozen=True)
class Comparison:
    """The candidates' out-of-fold predictions, and which of them won."""

    held: dict[int, OutOfFold]
    problems: dict[int, Problem]
    winner: int


def compare(study: Study, outcomes: Outcomes) -> Comparison:
    held = {}
    problems = {}
    for member in range(len(study.candidates)):
        try:
            held[member] = out_of_fold(study, outcomes, member)
        except Problem as problem:
            problems[member] = problem
    if not held:
        raise problems[0]
    winner = _best(study, {member: _search_score(study, each) for member, each in held.items()})
    return Comparison(held, problems, winner)


def _metric(study: Study) -> str:
    return (study.spec.search and study.spec.search.metric) or smooth_loss(study)


def _search_score(study: Study, held: OutOfFold) -> float | None:
    mean = held.mean(_metric(study))
    return held.pooled[_metric(study)] if mean is None else mean


def _best(study: Study, scores: dict[int, float | None]) -> int:
    """Ties go to the earlier candidate, and an undefined score loses to any other."""
    sign = -1 if _metric(study) in HIGHER_IS_BETTER else 1
    return min(scores, key=lambda member: (scores[member] is None, sign * (scores[member] or 0)))


def start_follow_ups(study: Study, comparison: Comparison, runner: Runner) -> None:
    """Start the fits that depend on the CV's results."""
    is_needed = study.rounds and study.spec.bias_variance.loss != "zero_one"
    memorisers = [member for member, held in comparison.held.items() if is_needed and memorises(held)]
    runner.start(half_tasks(study, memorisers) + curve_tasks(study, comparison.winner))


class Evaluation:
    def __init__(self, study: Study, outcomes: Outcomes, comparison: Comparison) -> None:
        self._study = study
        self._outcomes = outcomes
        self._comparison = comparison
        self._decomposer = Decomposer(study, outcomes)
        self._loss: Loss = study.spec.bias_variance.loss or "mse"
        self._fold_winners: list[int] = []
        self.held = comparison.held[comparison.winner]
        if study.spec.search:
            kind = outer_kind(study)
            outer = study.outer_folds
            self._fold_winners = [self._fold_winner(fold) for fold in range(len(outer))]
            chosen = [outcomes[Key(kind, fold, 0, member)] for fold, member in enumerate(self._fold_winners)]
            self.held = joined(study, outer, chosen)

    def _fold_winner(self, outer: int) -> int:
        """Chosen on the outer fold's training rows alone."""
        scores = {}
        n_inner = len(self._study.inner_folds(outer))
        for member in self._comparison.held:
            inner = [self._outcomes[Key("inner", outer, fold, member)].scores for fold in range(n_inner)]
            scores[member] = mean_of([s[_metric(self._study)] for s in inner if s]) if all(inner) else None
        return _best(self._study, scores)

    def _parts(self, member: int, held: OutOfFold) -> BiasVariance:
        parts = self._decomposer.decompose(member, held, self._loss) if self._study.rounds else None
        return BiasVariance(loss=self._loss, from_folds=from_folds(held, self._loss), decomposition=parts)

    def bias_variance(self, notices: Sequence[Notice]) -> BiasVariance:
        study = self._study
        winner = self._comparison.winner
        result = self._parts(winner, self.held)
        loss = smooth_loss(study)
        smooth = result.decomposition
        if smooth and self._loss != loss:
            # The verdict's thresholds were set for a smooth loss; an error rate hides what rare classes gain.
            smooth = self._decomposer.decompose(winner, self.held, loss)
        if smooth is None:
            return result
        references = reference_losses(study, self._outcomes, loss)
        diagnosis = diagnose(study.candidates[winner].spec, self.held, smooth.variance, references, notices)
        return result.model_copy(update={"diagnosis": diagnosis})

    def search(self) -> SearchResult | None:
        study = self._study
        comparison = self._comparison
        metric = _metric(self._study)
        if not study.spec.search:
            return None
        best = comparison.held[comparison.winner].by_fold[metric]
        candidates = []
        for member, candidate in enumerate(study.candidates):
            if (held := comparison.held.get(member)) is None:
                candidates.append(CandidateResult(params=candidate.params, error=comparison.problems[member].details))
                continue
            pairs = zip(held.by_fold[metric], best, strict=True)
            candidates.append(
                CandidateResult(
                    params=candidate.params,
                    score=_search_score(study, held),
                    train_score=held.train_mean(metric),
                    bias_variance=self._parts(member, held),
                    difference_interval=held.interval([a - b for a, b in pairs if a is not None and b is not None]),
                )
            )
        winners = [study.candidates[member].params for member in self._fold_winners]
        best_params = study.candidates[comparison.winner].params
        return SearchResult(metric=metric, best=best_params, fold_winners=winners, candidates=candidates)

    def learning_curve(self) -> list[CurvePoint] | None:
        study = self._study
        points = []
        if not study.spec.learning_curve:
            return None
        folds = range(len(study.few_folds))
        for point in range(study.spec.learning_curve.points):
            fits = [self._outcomes[Key("curve", fold, point, self._comparison.winner)] for fold in folds]
            train = mean_of([loss_in(fit.train_scores, self._loss) for fit in fits if fit.train_scores])
            validation = mean_of([loss_in(fit.scores, self._loss) for fit in fits if fit.scores])
            rows = sum(len(task_rows(study, "curve", fold, point)[0]) for fold in folds) / len(folds)
            if train is not None and validation is not None:
                points.append(CurvePoint(rows=round(rows), train=train, validation=validation))
        return points

    def notices(self) -> list[Notice]:
        """What went wrong in fits that the job can do without."""
        found = []
        winner = self._comparison.winner
        if failed := self._comparison.problems:
            message = f"{counted(len(failed), 'candidate')} could not be fitted: {next(iter(failed.values()))}"
            found.append(notice("candidate_failed", message))
        optional = (
            o for key, o in self._outcomes.items() if key.kind in ("round", "half", "curve") and key.member == winner
        )
        if problems := sorted(outcome.problem["detail"] for outcome in optional if outcome.problem):
            message = f"{counted(len(problems), 'resample')} could not be fitted, and were left out: {problems[0]}"
            found.append(notice("resample_failed", message))
        return found
