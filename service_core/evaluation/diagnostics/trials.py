"""Changes of spec that a job tries on its own folds. They bound the noise, decide the verdict and are its advice."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.engine.tasks import Outcomes, Task
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import trial_folds
from service_core.models.base import Model
from service_core.models.boosting import Boosting
from service_core.models.kernel import KernelRidge
from service_core.pipeline.checks import check_job
from service_core.pipeline.spec import FITTED_STEPS, Blend, Spec, default_model
from service_core.problems import Problem

_MOST_KERNEL_ROWS = 1_500
_MOST_BOOSTED_CLASSES = 10
# Of a model's `cost`.
_CHEAP = 4
_AFFORDABLE = 50
# These say what the user wants of the predictions, so a reference keeps them.
_KEPT_STEPS = ("balance", "target_transform")


@dataclass(frozen=True)
class Trial:
    name: str
    words: str  # the advice to make this change
    candidate: Candidate

    def change(self, given: Spec) -> dict[str, Any]:
        return spec_change(given, self.candidate.spec) | ({"search": None} if given.search else {})


def spec_change(given: Spec, changed: Spec) -> dict[str, Any]:
    """The keys that turn one resolved spec into another."""
    before = given.model_dump()
    change = {key: value for key, value in changed.model_dump().items() if value != before[key]}
    if "model" in change and changed.model:
        change["model"] = _short_form(changed.model)
    return change


def _short_form(model: Model) -> dict[str, Any]:
    """Without the parameters that are at their defaults."""
    if not isinstance(model, Blend):
        return model.model_dump(exclude_defaults=True)
    members = [member.model_dump() | {"model": _short_form(member.model)} for member in model.members]
    return {"method": model.method, "members": members}


@dataclass(frozen=True)
class Tried:
    trial: Trial
    held: OutOfFold


def references(plan: Plan) -> list[Trial]:
    """Cheap models on default preprocessing, so that a poor choice in the spec does not hide the signal."""
    assert plan.spec.task is not None
    models = {"linear": ("Use a linear model", default_model(plan.spec.task))}
    if plan.n_classes <= _MOST_BOOSTED_CLASSES:
        models["boosting"] = ("Use boosted trees", _small_boosting(plan.trial_folds.mean_training_rows))
    if plan.layout.n_rows <= _MOST_KERNEL_ROWS:
        models["kernel"] = ("Use kernel ridge", KernelRidge(method="kernel"))
    defaults = {step: Spec.model_fields[step].default for step in FITTED_STEPS if step not in _KEPT_STEPS}
    plain = Candidate(plan.spec).changed(**defaults)
    return [Trial(name, words, plain.changed(model=model)) for name, (words, model) in models.items()]


def _small_boosting(n_rows: float) -> Model:
    is_small = n_rows < 1_000
    return Boosting(
        method="boosting",
        learning_rate=0.2,
        max_iter=25 if is_small else 60,
        max_leaf_nodes=6 if is_small else 15,
        min_samples_leaf=min(20, max(2, int(n_rows) // 20)),
        max_bins=63,
        early_stopping=False,
    )


def neighbours(plan: Plan, winner: Candidate) -> list[Trial]:
    """The job's own pipeline with one thing changed, as far as that can run."""
    if plan.is_auto:
        return []  # the search has tried them
    rows = plan.parts_of(winner).inputs
    found = []
    for trial in _one_change(plan, winner):
        with suppress(Problem):
            spec = trial.candidate.spec
            check_job(spec, rows.only(spec.features or ()), plan.context_of(trial.candidate))
            found.append(trial)
    return found


def _one_change(plan: Plan, winner: Candidate) -> Iterator[Trial]:
    model = winner.model
    for simpler in model.simpler():
        yield Trial("simpler", "Regularise the model", winner.changed(model=simpler))
    for richer in model.richer():
        if richer.cost > max(model.cost, _AFFORDABLE):
            continue  # it would take longer than all of the job's own fits
        yield Trial("richer", "Let the model fit more closely", winner.changed(model=richer))
    rows = plan.parts_of(winner).inputs
    for step, kind in FITTED_STEPS.items() if not winner.spec.members() else ():
        for words, rule in kind.alternatives(winner.spec.rules(step), rows, for_linear_model=model.is_linear):
            yield Trial(step, words, winner.changed(**{step: rule}))


def has_room_to_improve(winner: Candidate, held: OutOfFold, tried: Sequence[Tried]) -> bool:
    """Whether its neighbours are worth their fits: they are cheap, or something else has done better."""
    others = [held.baseline, *(each.held for each in tried)]
    return winner.model.cost <= _CHEAP or any(held.losses().mean() > other.losses().mean() for other in others)


def trial_tasks(plan: Plan, trials: Sequence[Trial]) -> list[Task]:
    return [Task(fold, [trial.candidate for trial in trials]) for fold in trial_folds(plan)]


def results_of(plan: Plan, outcomes: Outcomes, trials: Sequence[Trial]) -> list[Tried]:
    """Of those that were run, and could be fitted."""
    found = []
    folds = trial_folds(plan)
    for trial in trials:
        if outcomes.has(folds[0], trial.candidate):
            with suppress(Problem):
                fits = [outcomes.of(fold, trial.candidate) for fold in folds]
                found.append(Tried(trial, OutOfFold.joined(plan, plan.trial_folds, fits)))
    return found
