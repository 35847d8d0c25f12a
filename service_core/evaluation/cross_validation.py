"""Cross-validation scores, with their baselines and corrected intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from service_core.documents.notices import Notice
from service_core.documents.scores import ClassDetails, ClassScores, ConfusionMatrix, CrossValidation, MetricScores
from service_core.evaluation import metrics
from service_core.evaluation.metrics import Scores
from service_core.evaluation.models import dummy_prediction
from service_core.evaluation.splits import Folds
from service_core.evaluation.study import Study
from service_core.evaluation.tasks import Key, Outcome, Outcomes, trained_folds
from service_core.problems import Problem, listed, notice
from service_core.table import Array


@dataclass(frozen=True)
class OutOfFold:
    """Predictions for each fold's validation rows, laid end to end."""

    study: Study
    folds: Folds
    predictions: Array
    outcomes: Sequence[Outcome]  # of the fits that were really made

    @cached_property
    def rows(self) -> Array:
        return np.concatenate(self.folds.validation)

    @cached_property
    def sizes(self) -> list[int]:
        return [len(rows) for rows in self.folds.validation]

    @cached_property
    def y(self) -> Array:
        return np.asarray(self.study.y[self.rows])

    @cached_property
    def by_fold(self) -> dict[str, list[float | None]]:
        return metrics.score_folds(self.y, self.predictions, self.sizes, self.study.positive)

    @cached_property
    def pooled(self) -> Scores:
        return metrics.score(self.y, self.predictions, self.study.positive)

    @cached_property
    def baseline(self) -> "OutOfFold":
        study = self.study
        if len(self.sizes) == len(self.y) and self.folds.layout.times is None:
            # Each row is left out alone, so its baseline is the total without it.
            each = np.eye(study.n_classes)[study.y] if study.n_classes else study.y
            return OutOfFold(study, self.folds, (each.sum(axis=0) - each[self.rows]) / (len(each) - 1), [])
        guesses = [dummy_prediction(study.y[self.folds.train(n)], study.n_classes) for n in range(len(self.folds))]
        return OutOfFold(study, self.folds, np.repeat(guesses, self.sizes, axis=0), [])

    def mean(self, metric: str) -> float | None:
        return mean_of(self.by_fold[metric])

    def train_mean(self, metric: str) -> float | None:
        return mean_of([outcome.train_scores[metric] for outcome in self.outcomes if outcome.train_scores])

    def interval(self, scores: Sequence[float | None]) -> list[float] | None:
        values = np.array([value for value in scores if value is not None])
        if len(values) < 2:
            return None
        held = len(self.rows) / len(self.folds)
        if self.folds.layout.times is None:
            trained = self.folds.layout.n_rows - held
        else:
            trained = float(np.mean([len(self.folds.train(fold)) for fold in range(len(self.folds))]))
        error = math.sqrt((1 / len(values) + held / trained) * values.var(ddof=1))
        half = float(special.stdtrit(len(values) - 1, 0.975)) * error
        return [float(values.mean()) - half, float(values.mean()) + half] if math.isfinite(half) else None


def mean_of(scores: Sequence[float | None]) -> float | None:
    """The mean of the scores that are defined."""
    values = [value for value in scores if value is not None]
    return float(np.mean(values)) if values else None


def joined(study: Study, folds: Folds, outcomes: Sequence[Outcome]) -> OutOfFold:
    """One outcome for each fold. Raises the problem of the first that failed."""
    return OutOfFold(study, folds, np.concatenate([_predictions(outcome) for outcome in outcomes]), outcomes)


def _predictions(outcome: Outcome) -> Array:
    if outcome.problem:
        raise Problem.from_dict(outcome.problem)
    assert outcome.predictions is not None
    return outcome.predictions


def out_of_fold(study: Study, outcomes: Outcomes, member: int) -> OutOfFold:
    if problem := study.candidates[member].problem:
        raise problem
    if member not in study.exact:
        return joined(study, study.cv, [outcomes[Key("fold", fold, 0, member)] for fold in range(len(study.cv))])
    refitted = [outcomes[Key("fold", fold, 0, member)] for fold in trained_folds(study)]
    return OutOfFold(study, study.cv, _predictions(outcomes[Key("exact", 0, 0, member)]), refitted)


def summarise(held: OutOfFold) -> CrossValidation:
    scores = {}
    for name, folds in held.by_fold.items():
        defined = [value for value in folds if value is not None]
        mean = held.mean(name)
        interval = held.interval(folds)
        if interval:
            highest = 1 if name in metrics.HIGHER_IS_BETTER else math.inf
            interval = [max(interval[0], -math.inf if name == "r2" else 0), min(interval[1], highest)]
        scores[name] = MetricScores(
            folds=folds,
            mean=mean,
            std=float(np.std(defined)) if defined else None,
            pooled=held.pooled[name],
            train_mean=held.train_mean(name),
            baseline=held.baseline.mean(name) if defined else held.baseline.pooled[name] if name != "roc_auc" else 0.5,
            interval=interval,
        )
    details = class_details(held.study, held.y, held.predictions)
    return CrossValidation(n_folds=len(held.folds), nested=bool(held.study.spec.search), scores=scores, **dict(details))


def class_details(study: Study, y: Array, predictions: Array) -> ClassDetails:
    target = study.rows.prepared.target
    if not target or not target.classes:
        return ClassDetails()
    matrix = metrics.confusion(y, predictions)
    rates = {
        name: [None if math.isnan(v) else v for v in values] for name, values in metrics.class_scores(matrix).items()
    }
    per_class = [
        ClassScores(label=label, support=int(matrix[code].sum()), **{name: rates[name][code] for name in rates})
        for code, label in enumerate(target.labels)
    ]
    return ClassDetails(
        confusion_matrix=ConfusionMatrix(labels=target.labels, counts=matrix.tolist()), per_class=per_class
    )


def undefined_notices(names: list[str], where: str) -> list[Notice]:
    if not names:
        return []
    reasons = {
        "r2": "R² needs targets that vary",
        "roc_auc": "ROC AUC needs rows of two classes",
        "precision": "precision needs a predicted positive",
        "recall": "recall needs an actual positive",
    }
    why = "; ".join(reasons[name] for name in names if name in reasons) or "it needs more rows"
    return [notice("undefined_score", f"{listed(names, 8)} is null {where} ({why}).", (), "info")]


def cv_notices(held: OutOfFold) -> list[Notice]:
    undefined = [name for name, folds in held.by_fold.items() if None in folds]
    found = undefined_notices(undefined, "in some folds, which `mean` skips; `pooled` scores all rows at once")
    losses = np.sort(metrics.row_losses(held.y, held.predictions))
    few = max(1, len(losses) // 100)
    if len(losses) >= 50 and not held.study.n_classes and losses[-few:].sum() > losses.sum() / 2 > 0:
        message = "One percent of the rows make over half of the loss, so the intervals are likely too narrow."
        found.append(notice("unstable_interval", message))
    return found
