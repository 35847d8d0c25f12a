"""The model that a job stores in its fitted pipeline, with what it needs for prediction intervals.

Every model is stored as a blend, a weighted mean of members, of which a single model has one. Regression intervals are
conformal: they add quantiles of the job's out-of-fold residuals to the prediction (see `intervals.py`).
They are computed on the scale that the model was fitted on, such as the target's logarithm. `steps`, the pipeline's
fitted preprocessing, converts to that scale and back, and clips to the `prediction_range`.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from service_core import limits
from service_core.documents.base import Document, optional
from service_core.documents.scores import Costs
from service_core.pipeline.evaluation_spec import PredictionRange
from service_core.pipeline.intervals import (
    MAX_RESIDUALS,
    ErrorScale,
    calibration_residuals,
    conformal_quantiles,
    fit_error_scale,
)
from service_core.pipeline.learned import FittedModel, LearnedStep
from service_core.pipeline.loop import FittedSteps
from service_core.pipeline.roles import Target
from service_core.pipeline.training import TrainedModel
from service_core.steps.base import Learned
from service_core.table import Array, Column, label_column


class SavedMember(Document):
    """One fitted model. A blend has several, and any other model has one."""

    weight: float = Field(gt=0, le=1)
    """The member's weight in the prediction."""
    steps: list[LearnedStep] | None = optional()
    """The member's own fitted steps after `clean`, if it does not share the pipeline's."""
    features: list[str] | None = optional()
    """The columns that the member's own steps produce. Without own steps, it gets the pipeline's `outputs`."""
    classes: list[int] | None = optional()
    """The positions, in the model's `classes`, of the classes that its training rows had. Absent if they had all."""
    fitted: FittedModel
    """The fitted parameters."""

    def trained(self, shared: FittedSteps, n_classes: int) -> TrainedModel:
        """Return the member in the form that predicts. `shared` holds the pipeline's own steps."""
        steps = shared if self.steps is None else shared.with_steps(self.steps)
        return TrainedModel(steps, self.fitted, self.classes or list(range(n_classes)), n_classes)


class SavedModel(Document):
    """The model, fitted on the whole training part."""

    method: str
    """The spec's `model.method`."""
    classes: list[float] | list[str] | None = optional(min_length=2, max_length=limits.CLASSES)
    """The classes, in the order of the probabilities. Absent for regression."""
    positive: int = Field(default=1, ge=0, le=1)
    """For two classes, the position of the positive class."""
    threshold: float | None = optional(ge=0, le=1)
    """The probability at or above which the positive class is predicted. Without it, the likelier class is."""
    costs: Costs | None = optional()
    """The costs of errors, with which labelled new rows are scored."""
    target_range: list[float] | None = optional(min_length=2, max_length=2)
    """For regression, the smallest and the largest training target."""
    prediction_range: PredictionRange | None = optional()
    """For regression, the bounds to which predictions are clipped."""
    residuals: list[float] | None = optional(min_length=1, max_length=MAX_RESIDUALS)
    """For regression, the sorted out-of-fold residuals from which intervals are made. They are taken after
    `target_transform`, and divided by `error_scale`."""
    error_scale: ErrorScale | None = optional()
    """How the width of an interval depends on the prediction. Without it, the width is constant."""
    members: list[SavedMember] = Field(min_length=1, max_length=limits.BLEND_MEMBERS)
    """The fitted model or, for a blend, each of its members."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not math.isclose(sum(member.weight for member in self.members), 1):
            raise ValueError("The members' weights must add up to 1.")
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ValueError("A class is listed twice.")
        if (self.threshold is not None or self.costs) and len(self.classes or ()) != 2:
            raise ValueError("`threshold` and `costs` are for two classes.")
        if self.classes and self.prediction_range:
            raise ValueError("`prediction_range` is for regression.")
        if self.residuals and sorted(self.residuals) != self.residuals:
            raise ValueError("`residuals` must be in increasing order.")
        return self

    def target(self, name: str, *, is_boolean: bool = False) -> Target:
        """Describe the target that this model predicts."""
        if not self.classes:
            return Target(name, "regression")
        if isinstance(self.classes[0], str):
            labels = label_column(map(str, self.classes))
            return Target(name, "classification", classes=labels, positive=self.positive, is_boolean=is_boolean)
        return Target(name, "classification", classes=Column("number", np.array(self.classes)), positive=self.positive)

    @property
    def member_steps(self) -> list[Learned]:
        """The fitted steps of all members that have their own."""
        return [step for member in self.members for step in member.steps or ()]

    @cached_property
    def json_bytes(self) -> int:
        """The approximate size of the model as JSON."""
        own_steps = sum(len(step.model_dump_json()) for step in self.member_steps)
        return own_steps + sum(member.fitted.json_bytes for member in self.members)

    def calibrated(self, actual: Array, predicted: Array, steps: FittedSteps) -> "SavedModel":
        """Return the model with intervals that are calibrated on these out-of-fold predictions."""
        transformed = steps.transform_target(predicted)
        residuals = steps.transform_target(actual) - transformed
        scale = fit_error_scale(transformed, residuals)
        normalised = residuals / scale.at(transformed) if scale else residuals
        # `calibration_residuals` sorts them, and keeps at most `MAX_RESIDUALS`, at evenly spaced ranks.
        return self.model_copy(update={"residuals": calibration_residuals(normalised), "error_scale": scale})

    def interval(self, predicted: Array, steps: FittedSteps, level: float) -> tuple[Array, Array]:
        """Return the lower and upper ends of the prediction intervals. Each interval contains its prediction."""
        assert self.residuals is not None
        below, above = conformal_quantiles(self.residuals, level)
        transformed = steps.transform_target(predicted)
        scale = self.error_scale.at(transformed) if self.error_scale else 1.0
        lower = np.minimum(steps.restore_target(transformed + below * scale), predicted)
        upper = np.maximum(steps.restore_target(transformed + above * scale), predicted)
        if self.target_range and self.target_range[0] >= 0:
            # No training target was negative, so the interval stops at 0, or at the prediction if that is lower.
            lower = np.maximum(lower, np.minimum(predicted, 0))
        return steps.clip(lower), steps.clip(upper)
