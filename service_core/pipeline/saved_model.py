"""The model that a job stores with its pipeline."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from service_core import limits
from service_core.documents.base import Document, optional
from service_core.pipeline.learned import FittedModel, LearnedStep
from service_core.pipeline.loop import FittedSteps
from service_core.pipeline.roles import Target
from service_core.pipeline.training import TrainedModel
from service_core.table import Array, Column, label_column

_MOST_RESIDUALS = 999


class SavedMember(Document):
    """A fitted model. A blend has several."""

    weight: float = Field(gt=0, le=1)
    """Its share of the prediction."""
    steps: list[LearnedStep] | None = optional()
    """Its own steps after `clean`, if they are not the pipeline's."""
    features: list[str] | None = optional()
    """The columns that its own steps give it. Otherwise it gets the pipeline's `outputs`."""
    classes: list[int] | None = optional()
    """The positions of the classes that it saw, if not all."""
    fitted: FittedModel
    """What it learned."""

    def trained(self, shared: FittedSteps, n_classes: int) -> TrainedModel:
        steps = shared if self.steps is None else shared.with_steps(self.steps)
        return TrainedModel(steps, self.fitted, self.classes or list(range(n_classes)), n_classes)


class SavedModel(Document):
    """The model, fitted on the whole training part."""

    method: str
    """The spec's `model.method`."""
    classes: list[float] | list[str] | None = optional(min_length=2, max_length=limits.CLASSES)
    """The classes, in the order of the probabilities. Absent for a number."""
    positive: int = Field(default=1, ge=0, le=1)
    """Of two classes, the position of the positive one."""
    threshold: float | None = optional(ge=0, le=1)
    """The probability from which it is predicted. Without one, the likelier class is."""
    target_range: list[float] | None = optional(min_length=2, max_length=2)
    """For a number: the least and the greatest training target."""
    residuals: list[float] | None = optional(min_length=1, max_length=_MOST_RESIDUALS)
    """For a number: out-of-fold errors at evenly spaced ranks, after `target_transform`. Intervals come from these."""
    members: list[SavedMember] = Field(min_length=1, max_length=limits.BLEND_MEMBERS)
    """The model or, for a blend, its members."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not math.isclose(sum(member.weight for member in self.members), 1):
            raise ValueError("The members' weights must add up to 1.")
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ValueError("A class is listed twice.")
        if self.threshold is not None and len(self.classes or ()) != 2:
            raise ValueError("`threshold` is for two classes.")
        if self.residuals and sorted(self.residuals) != self.residuals:
            raise ValueError("`residuals` must be in rising order.")
        return self

    def target(self, name: str) -> Target:
        if not self.classes:
            return Target(name, "regression")
        if isinstance(self.classes[0], str):
            return Target(name, "classification", label_column(map(str, self.classes)), self.positive)
        return Target(name, "classification", Column("number", np.array(self.classes)), self.positive)

    @cached_property
    def json_bytes(self) -> int:
        own_steps = sum(len(step.model_dump_json()) for member in self.members for step in member.steps or ())
        return own_steps + sum(member.fitted.json_bytes for member in self.members)

    @property
    def highest_level(self) -> float:
        """The highest level of interval that so many residuals can vouch for."""
        count = len(self.residuals or ())
        return (count - 1) / (count + 1)

    def interval(self, predicted: Array, steps: FittedSteps, level: float) -> tuple[Array, Array]:
        """By the conformal quantiles of the residuals. It always holds the prediction."""
        assert self.residuals is not None
        rank = max(1, math.floor((len(self.residuals) + 1) * (1 - level) / 2 + 1e-9))
        centre = steps.transform_target(predicted)
        lower = np.minimum(steps.restore_target(centre + self.residuals[rank - 1]), predicted)
        upper = np.maximum(steps.restore_target(centre + self.residuals[-rank]), predicted)
        if self.target_range and self.target_range[0] >= 0:
            lower = np.maximum(lower, np.minimum(predicted, 0))
        return lower, upper


def ranked_residuals(actual: Array, predicted: Array, steps: FittedSteps) -> list[float]:
    """Thinned to ranks at which they have the same conformal quantiles."""
    ordered = np.sort(steps.transform_target(actual) - steps.transform_target(predicted))
    count = min(len(ordered), _MOST_RESIDUALS)
    ranks = np.rint(np.arange(1, count + 1) * (len(ordered) + 1) / (count + 1)).astype(int)
    return [*ordered[ranks - 1].tolist()]
