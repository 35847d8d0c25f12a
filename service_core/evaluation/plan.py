"""The plan of one job: its candidates, its parts and its folds. Every fit follows from the plan alone."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from service_core.documents.notices import Notice
from service_core.evaluation.splits import Folds, Layout, k_folds, most_folds
from service_core.metrics import Predictions
from service_core.models.base import Model
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.spec import FITTED_STEPS, Spec
from service_core.problems import Problem
from service_core.steps.base import Context
from service_core.table import Array, Table

_MOST_FEW_FOLDS = 10


@dataclass(frozen=True)
class Parts:
    """Prepared rows in their parts, each with all of the file's columns."""

    prepared: Prepared
    train: Table
    test: Table | None = None
    test_notices: list[Notice] = field(default_factory=list)
    is_test_separate: bool = False  # from a test dataset, and so numbered in another file

    @cached_property
    def inputs(self) -> Table:
        return self.prepared.inputs(self.train)


@dataclass(frozen=True)
class Candidate:
    """A pipeline and a model to fit. It holds no rows, so it is cheap to send to another process."""

    spec: Spec  # resolved
    variant: int = 0  # which of the plan's `variants` holds its rows

    @property
    def model(self) -> Model:
        assert self.spec.model is not None
        return self.spec.model

    @cached_property
    def steps_key(self) -> str:
        """Equal for candidates that differ only in the model, which can share their fitted steps."""
        return _digest(f"{self.variant}{self.spec.model_dump_json(include=set(FITTED_STEPS))}")

    @cached_property
    def key(self) -> str:
        """Equal for candidates that are the same, so that nothing is fitted twice."""
        return _digest(self.steps_key + self.model.model_dump_json())

    def changed(self, **keys: Any) -> "Candidate":
        return Candidate(self.spec.model_copy(update=keys), self.variant)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


@dataclass(frozen=True)
class GridPoint:
    """One combination of a search's grid; without a search, the spec itself."""

    params: dict[str, Any]
    candidate: Candidate | None
    problem: Problem | None = None  # why it cannot run on this data


@dataclass(frozen=True)
class Plan:
    spec: Spec  # resolved
    variants: list[Parts]  # the same rows, as the spec prepares them and then as a search's candidates do
    grid: list[GridPoint]
    layout: Layout  # of the training part
    folds: Folds | None

    @property
    def parts(self) -> Parts:
        return self.variants[0]

    @cached_property
    def candidates(self) -> list[Candidate]:
        return [point.candidate for point in self.grid if point.candidate]

    def parts_of(self, candidate: Candidate) -> Parts:
        return self.variants[candidate.variant]

    def context_of(self, candidate: Candidate) -> Context:
        return self.parts_of(candidate).prepared.context(candidate.spec)

    @property
    def split(self) -> Split:
        assert self.spec.split is not None
        return self.spec.split

    @property
    def y(self) -> Array:
        return self.parts.train.y

    @property
    def n_classes(self) -> int:
        target = self.parts.prepared.target
        return target.n_classes if target else 0

    @property
    def smooth_loss(self) -> str:
        """The loss that decomposes like squared error."""
        return "brier" if self.n_classes else "mse"

    def predictions(self, y: Array, predicted: Array) -> Predictions:
        target = self.parts.prepared.target
        assert target is not None
        return Predictions(y, predicted, target.positive)

    @property
    def rounds(self) -> int:
        return (self.spec.bias_variance.rounds or 0) if self.folds else 0

    @property
    def cv(self) -> Folds:
        assert self.folds is not None
        return self.folds

    @property
    def is_leave_one_out(self) -> bool:
        return self.split.strategy == "loo"

    def _folds(self, layout: Layout, count: int, repeats: int = 1) -> Folds:
        count = min(count, most_folds(layout))
        return k_folds(layout, count, self.spec.seed, repeats=repeats, shuffle=self.split.shuffle)

    @property
    def has_few_folds(self) -> bool:
        return len(self.cv) // self.cv.repeats <= _MOST_FEW_FOLDS

    @cached_property
    def few_folds(self) -> Folds:
        """For reference models and learning curves: the job's own first repeat, or ten folds if that has more."""
        if not self.has_few_folds:
            return self._folds(self.layout, _MOST_FEW_FOLDS)
        return replace(self.cv, validation=self.cv.validation[: len(self.cv) // self.cv.repeats], repeats=1)

    @cached_property
    def outer_folds(self) -> Folds:
        """The folds on which a search is itself scored."""
        return self.few_folds if self.is_leave_one_out else self.cv

    def inner_folds(self, outer: int) -> Folds:
        """Folds within one outer fold's training rows, as positions among those."""
        return self._folds(self.layout.take(self.outer_folds.train(outer)), self.split.folds or 5)

    @cached_property
    def half_folds(self) -> Folds:
        """The folds whose training rows are cut in half, to see the variance that a bootstrap hides."""
        if self.layout.times is not None:
            return replace(self.few_folds, validation=list(self.few_folds.validation) * 2)
        if self.layout.n_rows > 20_000:
            return self._folds(self.layout, 5)
        return self._folds(self.layout, 10, repeats=2)
