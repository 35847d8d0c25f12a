"""Which features matter: the rise in held-out loss when one is shuffled."""

import numpy as np

from service_core.documents.analysis import Importance
from service_core.evaluation.diagnostics.shuffling import features_of
from service_core.evaluation.engine.tasks import Outcomes, Task
from service_core.evaluation.intervals import corrected_interval
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import explained_folds


def importance_tasks(plan: Plan, winner: Candidate) -> list[Task]:
    return [Task(fold, [winner]) for fold in explained_folds(plan)] if plan.rounds else []


def importance(plan: Plan, outcomes: Outcomes, winner: Candidate) -> list[Importance] | None:
    """The largest first."""
    features = features_of(winner)
    fits = [outcomes.of(task.resample, winner) for task in importance_tasks(plan, winner)]
    by_fold = [fit.increases for fit in fits if fit.increases]
    if not by_fold:
        return None
    folds = plan.few_folds
    held_per_trained = np.mean([len(rows) for rows in folds.validation]) / folds.mean_training_rows
    found = [
        Importance(column=name, increase=np.mean(rises), interval=corrected_interval(rises, float(held_per_trained)))
        for name, rises in zip(features, zip(*by_fold, strict=True), strict=True)
    ]
    return sorted(found, key=lambda each: -each.increase)
