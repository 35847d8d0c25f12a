"""Cross-validation splits that respect groups, a time or a row order which the job's own split ignores.

Diagnostics score the same candidate pipeline under both splits. A much worse score under the stricter one shows that
the job's score is optimistic. The plan holds the job's rows, and a task fits candidates on one fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from service_core.evaluation.candidate import Candidate
from service_core.evaluation.engine.tasks import FitTask, Outcomes, Wave
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Resample, Rows
from service_core.evaluation.resampling.splits import Folds, Layout, k_folds, max_folds
from service_core.metrics import METRICS

STRICTER_FOLDS = 5


@dataclass(frozen=True)
class StricterSplit:
    """Folds that hold out whole groups, later times, or stretches of neighbouring rows.

    Candidates are fitted without the columns that leak the target, which would make every split look alike.
    """

    strategy: Literal["group", "time", "order"]
    column: str | None  # the groups or the times; for `order`, a category to stratify by, if any

    def folds(self, plan: Plan) -> Folds:
        """Return the folds. There are none if the training part has too few groups or times."""
        layout = self._layout(plan).as_codes()
        n_folds = min(STRICTER_FOLDS, max_folds(layout))
        if n_folds < 2:
            return Folds(layout, [])
        return k_folds(layout, n_folds, plan.spec.seed, shuffle=self.strategy != "order")

    def _layout(self, plan: Plan) -> Layout:
        """Return the groups, times or strata that this split's folds must respect."""
        n_rows = plan.layout.n_rows
        values = plan.parts.train[self.column].values if self.column else np.zeros(n_rows)
        if self.strategy == "group":
            return Layout(n_rows, groups=values)
        if self.strategy == "time":
            # Rows without a time count as the earliest, so they are never scored.
            return Layout(n_rows, times=np.nan_to_num(values, nan=np.fmin.reduce(values)))
        levels = np.unique(values, return_inverse=True)[1]
        # For classification, each pair of a level and a class is a stratum.
        strata = levels * plan.n_classes + plan.y if plan.n_classes else levels
        return replace(plan.layout, strata=strata)

    def tasks(self, plan: Plan, candidates: Sequence[Candidate]) -> Wave:
        """Return one task for each fold, which fits all of these candidates."""
        leak_free = [without_leaks(plan, candidate) for candidate in candidates]
        return [FitTask(StricterFold(self, number), leak_free) for number in range(len(self.folds(plan)))]

    def out_of_fold(self, plan: Plan, outcomes: Outcomes, candidate: Candidate) -> OutOfFold:
        """Collect a candidate's predictions from the outcomes of `tasks`. Raises the problem of a failed fit."""
        folds = self.folds(plan)
        resamples = [StricterFold(self, number) for number in range(len(folds))]
        return OutOfFold.of(plan, outcomes, without_leaks(plan, candidate), folds, resamples)


@dataclass(frozen=True)
class StricterFold(Resample):
    """One fold of a stricter split."""

    split: StricterSplit
    number: int

    def rows(self, plan: Plan) -> Rows:
        return Rows.of_fold(self.split.folds(plan), self.number)


def without_leaks(plan: Plan, candidate: Candidate) -> Candidate:
    """Return the candidate without the features that almost certainly leak the target."""
    return candidate.hiding(*plan.parts_of(candidate).leaking_columns)


def familiar_scores(own_split: OutOfFold, stricter: OutOfFold) -> tuple[str, float, float]:
    """Return scores to quote in a warning: a metric's label, and its value under the job's and the stricter split.

    The metric is one that readers know better than the loss: R² for regression, ROC AUC for two classes, and accuracy
    for more. Both values are for the rows that both splits predict, and an undefined one is given as 0.
    """
    metric = METRICS[{0: "r2", 2: "roc_auc"}.get(stricter.plan.n_classes, "accuracy")]
    shared_rows = np.intersect1d(own_split.rows, stricter.rows)
    own_score, stricter_score = (
        metric.of(split.predictions.take(np.isin(split.rows, shared_rows))) for split in (own_split, stricter)
    )
    label = metric.label.replace("Accuracy", "accuracy")  # it is quoted in mid-sentence
    return label, own_score or 0.0, stricter_score or 0.0
