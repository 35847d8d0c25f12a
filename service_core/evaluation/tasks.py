"""The fits of a study as tasks. A task's outcome depends on the study and the task alone, so any worker can run it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from service_core import limits
from service_core.documents.notices import Notice
from service_core.evaluation import references
from service_core.evaluation.metrics import Scores
from service_core.evaluation.splits import bootstrap, shuffled_units
from service_core.evaluation.study import Study
from service_core.pipeline.checks import estimate_width
from service_core.problems import Problem
from service_core.table import Array

Kind = Literal["fold", "exact", "outer", "inner", "round", "half", "reference", "curve"]
_STREAMS = {"round": 1, "half": 2, "reference": 3, "curve": 4}
_SCORED_LOO_FOLDS = 10


class Task(NamedTuple):
    kind: Kind
    number: int
    part: int
    members: tuple[int, ...]  # the candidates, or the reference models, that are fitted on these rows


class Key(NamedTuple):
    kind: Kind
    number: int
    part: int
    member: int


@dataclass
class Outcome:
    predictions: Array | None = None  # for the task's validation rows; absent where the scores are enough
    scores: Scores | None = None
    train_scores: Scores | None = None
    notices: list[Notice] = field(default_factory=list)
    problem: dict[str, Any] | None = None


Outcomes = dict[Key, Outcome]


def trained_folds(study: Study) -> Sequence[int]:
    """The folds whose training rows are scored too. Under leave-one-out they barely differ, so ten will do."""
    if study.split.strategy != "loo" or len(study.cv) <= _SCORED_LOO_FOLDS:
        return range(len(study.cv))
    return [fold * len(study.cv) // _SCORED_LOO_FOLDS for fold in range(_SCORED_LOO_FOLDS)]


def outer_kind(study: Study) -> Kind:
    return "outer" if study.split.strategy == "loo" else "fold"


def planned_tasks(study: Study) -> Iterator[Task]:
    """The tasks that do not depend on any other's outcome, the slowest kinds first."""
    if not study.folds:
        return
    everyone = tuple(n for n, candidate in enumerate(study.candidates) if not candidate.problem)
    refitted = tuple(n for n in everyone if n not in study.exact)
    trained = set(trained_folds(study))
    if study.rounds:
        members = tuple(range(len(references.reference_names(study.layout.n_rows, study.n_classes))))
        yield from (Task("reference", fold, 0, members) for fold in range(len(study.few_folds)))
    yield from (Task("exact", 0, 0, (member,)) for member in sorted(study.exact))
    for fold in range(len(study.cv)) if refitted else sorted(trained):
        yield Task("fold", fold, 0, everyone if fold in trained else refitted)
    yield from (Task("round", number, 0, everyone) for number in range(study.rounds))
    for outer in range(len(study.outer_folds)) if study.spec.search else ():
        if outer_kind(study) == "outer":
            yield Task("outer", outer, 0, everyone)
        yield from (Task("inner", outer, inner, everyone) for inner in range(len(study.inner_folds(outer))))


def half_tasks(study: Study, members: Sequence[int]) -> list[Task]:
    folds = range(len(study.half_folds)) if members else ()
    return [Task("half", fold, half, tuple(members)) for fold in folds for half in (0, 1)]


def curve_tasks(study: Study, member: int) -> list[Task]:
    points = range(study.spec.learning_curve.points) if study.spec.learning_curve else ()
    return [Task("curve", fold, point, (member,)) for point in points for fold in range(len(study.few_folds))]


def count_fits(study: Study) -> int:
    """The most fits that the job can need, the final one included. Refuses a job with too many."""
    count = 1 + len(curve_tasks(study, 0))
    if study.rounds and study.spec.bias_variance.loss != "zero_one":
        count += len(half_tasks(study, [0])) * len(study.candidates)
    if study.spec.search and study.folds:
        # Checked apart, since listing the inner folds of a huge job is itself slow.
        _check_fits(len(study.outer_folds) * (study.split.folds or 5) * len(study.candidates))
    return _check_fits(count + sum(len(task.members) for task in planned_tasks(study)))


def _check_fits(count: int) -> int:
    if count > limits.FITS:
        detail = (
            f"This job needs at least {count:,} fits; the limit is {limits.FITS:,}. Use `kfold` in place of `loo`, or "
            "fewer `folds`, `repeats`, `bias_variance.rounds` or values in `search.grid`."
        )
        raise Problem("too_many_fits", detail, pointer="/spec")
    return count


def seconds_per_fit(study: Study) -> float:
    """A rough guess, good enough to tell whether starting more processes is worth it."""
    slowness = {"linear": 2, "ridge": 1, "dummy": 1, "logistic": 4, "lasso": 4, "tree": 30, "knn": 30}
    costs = []
    for candidate in study.candidates:
        model = candidate.spec.model
        rows = candidate.rows.inputs
        factor = (
            model.n_estimators * 20 if model and model.n_estimators else slowness.get(model.method, 100) if model else 1
        )
        costs.append((5e-4 + len(rows) * estimate_width(candidate.spec, rows) * 1e-8) * factor)
    return sum(costs) / len(costs)


def task_rows(study: Study, kind: Kind, number: int, part: int = 0) -> tuple[Array, Array]:
    """Positions in the training part: those to fit on, and those to predict."""
    if kind in ("fold", "outer"):
        folds = study.cv if kind == "fold" else study.outer_folds
        return folds.train(number), folds.validation[number]
    if kind == "inner":
        pool = study.outer_folds.train(number)
        inner = study.inner_folds(number)
        return pool[inner.train(part)], pool[inner.validation[part]]
    generator = np.random.default_rng([study.spec.seed, _STREAMS[kind], number])
    times = study.layout.times
    if kind == "round" and times is None:
        return bootstrap(study.layout.units(), generator)
    folds = study.half_folds if kind == "half" else study.few_folds
    pool = folds.train(number % len(folds))
    validation = folds.validation[number % len(folds)]
    units = study.layout.units()[pool]
    if kind == "round":
        # Blocks of a fold's past are resampled, and its future is predicted.
        return pool[bootstrap(units, generator)[0]], validation
    if kind == "half":
        return pool[shuffled_units(units, generator) % 2 == part], validation
    if kind == "reference":
        share = references.MOST_ROWS / len(pool)
    else:
        assert study.spec.learning_curve is not None
        share = max(0.1 + 0.9 * part / (study.spec.learning_curve.points - 1), 5 / len(pool))
    # Smaller samples are whole units at random or, in time, the latest ones.
    ranks = shuffled_units(units, generator) if times is None else units.max() - units
    return pool[ranks < max(1, round(share * (ranks.max() + 1)))], validation
