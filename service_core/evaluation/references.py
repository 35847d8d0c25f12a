"""Cheap reference models. Their losses bound the noise from above, and show what a better model could reach."""

from contextlib import suppress

from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resamples import reference_folds
from service_core.evaluation.tasks import Outcomes, Task
from service_core.models.base import Model
from service_core.models.boosting import Boosting
from service_core.models.kernel import KernelRidge
from service_core.pipeline.spec import FITTED_STEPS, Spec, default_model
from service_core.problems import Problem

_MOST_KERNEL_ROWS = 1_500
_MOST_BOOSTED_CLASSES = 10


def reference_candidates(plan: Plan) -> dict[str, Candidate]:
    """Default preprocessing on the same features, so that a poor choice in the spec does not hide the signal."""
    assert plan.spec.task is not None
    models = {"linear": default_model(plan.spec.task)}
    if plan.n_classes <= _MOST_BOOSTED_CLASSES:
        models["boosting"] = _small_boosting(len(plan.few_folds.train(0)))
    if plan.layout.n_rows <= _MOST_KERNEL_ROWS:
        models["kernel"] = KernelRidge(method="kernel")
    defaults = {step: Spec.model_fields[step].default for step in FITTED_STEPS}
    return {name: Candidate(plan.spec).changed(**defaults, model=model) for name, model in models.items()}


def _small_boosting(n_rows: int) -> Model:
    is_small = n_rows < 1_000
    return Boosting(
        method="boosting",
        learning_rate=0.2,
        max_iter=25 if is_small else 60,
        max_leaf_nodes=6 if is_small else 15,
        min_samples_leaf=min(20, max(2, n_rows // 20)),
    )


def reference_tasks(plan: Plan) -> list[Task]:
    candidates = list(reference_candidates(plan).values())
    return [Task(fold, candidates) for fold in reference_folds(plan)]


def reference_predictions(plan: Plan, outcomes: Outcomes) -> dict[str, OutOfFold]:
    """Of the reference models that could be fitted."""
    found = {}
    for name, candidate in reference_candidates(plan).items():
        with suppress(Problem):
            fits = [outcomes.of(fold, candidate) for fold in reference_folds(plan)]
            found[name] = OutOfFold.joined(plan, plan.few_folds, fits)
    return found
