"""A linear model trained by batch, mini-batch or stochastic gradient descent."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import scipy
from pydantic import Field

from service_core.documents.analysis import TrainingCurve
from service_core.documents.base import optional
from service_core.models.base import Model, require_positive, warn_not_converged
from service_core.models.linear import Weights, weights_for
from service_core.problems import Problem
from service_core.steps.base import Context, SpecError
from service_core.steps.inner_splits import set_aside
from service_core.table import Array, Table

_DEFAULT_UPDATES = 4_000  # the default number of epochs aims at this many steps
_PATIENCE = 10  # epochs without improvement before early stopping
# Descent has diverged if its loss exceeds these multiples of the starting loss: after any epoch, or at the end.
_MAX_LOSS_GROWTH = 1e6
_MAX_FINAL_LOSS_GROWTH = 3


@dataclass(frozen=True)
class _Loss:
    """A loss function of the linear score, with what gradient descent needs to know about it."""

    link: Callable[[Array], Array]
    slope: Callable[[Array, Array], Array]  # the derivative by the linear score, from the prediction and the target
    by_row: Callable[[Array, Array], Array]  # each row's loss, from the linear score and the target
    curvature: float  # a bound on the second derivative


def _softmax(scores: Array) -> Array:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _loss_for(name: str, n_outputs: int) -> _Loss:
    """Return a loss by its name. In the formulas, z is the linear score, p the prediction and y the target."""
    if name == "mse":
        return _Loss(np.asarray, lambda p, y: 2 * (p - y), lambda z, y: (z - y)[:, 0] ** 2, 2)
    if name == "mae":
        return _Loss(np.asarray, lambda p, y: np.sign(p - y), lambda z, y: abs(z - y)[:, 0], 2)
    if n_outputs == 1:
        return _Loss(scipy.special.expit, np.subtract, lambda z, y: (np.logaddexp(0, z) - y * z)[:, 0], 0.25)
    return _Loss(_softmax, np.subtract, lambda z, y: scipy.special.logsumexp(z, axis=1) - (y * z).sum(axis=1), 0.5)


@dataclass(frozen=True)
class _Objective:
    """The loss on some rows, as a function of the weights."""

    loss: _Loss
    x: Array  # a column of ones, then the centred features
    y: Array
    row_weights: Array

    def take(self, rows: Array | slice) -> "_Objective":
        return _Objective(self.loss, self.x[rows], self.y[rows], self.row_weights[rows])

    def value(self, beta: Array) -> float:
        return float(self.row_weights[:, 0] @ self.loss.by_row(self.x @ beta, self.y)) / len(self.x)

    def slopes(self, beta: Array) -> Array:
        """Return the derivative of each row's weighted loss by its linear score."""
        return self.row_weights * self.loss.slope(self.loss.link(self.x @ beta), self.y)

    def gradient_size(self, beta: Array) -> float:
        return float(np.linalg.norm(self.x.T @ self.slopes(beta))) / len(self.x)

    def is_near_minimum(self, beta: Array, first_value: float) -> bool:
        """Whether no single weight could lower the loss by another 1%. The test does not depend on the units."""
        slopes = self.slopes(beta)
        lengths = np.linalg.norm(self.x, axis=0)[:, None] * np.linalg.norm(slopes, axis=0)
        is_flat = (abs(self.x.T @ slopes) <= 0.1 * lengths + 1e-12).all()
        return bool(is_flat or np.abs(slopes).mean() < 1e-2 * first_value**0.5)


@dataclass(frozen=True)
class _Schedule:
    """The batches and the learning rate. If it `decays`, the rate falls linearly to zero."""

    batch_size: int
    epochs: int
    rate: float
    safe_rate: float
    decays: bool

    def run_epoch(self, epoch: int, objective: _Objective, beta: Array, generator: np.random.Generator) -> Array:
        n_batches = math.ceil(len(objective.x) / self.batch_size)
        if n_batches > 1:
            objective = objective.take(generator.permutation(len(objective.x)))
        for number in range(n_batches):
            batch = objective.take(slice(number * self.batch_size, (number + 1) * self.batch_size))
            # A last, short batch is still divided by the full size, so that its few rows get no extra weight.
            step = self.rate / self.batch_size
            if self.decays:
                step *= 1 - (epoch + number / n_batches) / self.epochs
            beta = beta - step * (batch.x.T @ batch.slopes(beta))
        return beta


@dataclass
class _Descent:
    """The history of one run, and its best weights."""

    best: Array
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    stopped: str = "epochs"

    def has_stalled(self, tol: float) -> bool:
        """Whether the last `_PATIENCE` epochs failed to lower the best validation loss by the share `tol`."""
        earlier = self.validation_losses[:-_PATIENCE]
        return bool(earlier) and min(self.validation_losses[-_PATIENCE:]) > min(earlier) * (1 - tol)


class GradientDescent(Model):
    """A linear model that is trained by gradient descent, with a loss curve."""

    learns = (Weights,)
    is_linear = True
    takes_weights = True

    method: Literal["gradient_descent"]
    """The kind of model."""
    loss: Literal["mse", "mae", "cross_entropy"] | None = optional()
    """What to minimise. Default: `mse`, or `cross_entropy` for classification."""
    batch_size: int | Literal["all"] = 32
    """The rows in each step. 1 is stochastic descent, and `all` is batch descent."""
    learning_rate: float | None = optional(gt=0)
    """A constant step. Default: one that is sure to converge."""
    epochs: int | None = optional(ge=1, le=100_000)
    """The maximum number of passes over the rows. Default: enough for the batch size."""
    tol: float = Field(default=1e-4, ge=0)
    """Stop when the gradient falls to this share of its first size."""
    early_stopping: bool = False
    """Stop when a tenth of the training rows, set aside, no longer improves."""

    def model_post_init(self, _: object) -> None:
        require_positive("batch_size", self.batch_size)

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        if self.loss and (self.loss == "cross_entropy") != bool(context.n_classes):
            yield SpecError(
                "loss", f"'{self.loss}' is not a loss for {'classification' if context.n_classes else 'regression'}."
            )

    def simpler(self) -> list[Model]:
        return [] if self.early_stopping else [self.changed(early_stopping=True)]

    def richer(self) -> list[Model]:
        return [self.changed(epochs=min(10 * self.epochs, 100_000))] if self.epochs else []

    def fit(self, train: Table, context: Context) -> Weights:
        generator = np.random.default_rng(context.seed)
        loss_name = self.loss or ("cross_entropy" if context.n_classes else "mse")
        # Centring gives the same model, but decorrelates the intercept from the weights, which speeds convergence.
        means = train.matrix().mean(axis=0)
        x = np.ascontiguousarray(np.column_stack([np.ones(len(train)), train.matrix() - means]))
        y = np.eye(context.n_classes)[train.y] if context.n_classes > 2 else train.y[:, None].astype(float)
        loss = _loss_for(loss_name, y.shape[1])

        is_validation = set_aside(train, context) if self.early_stopping else np.zeros(len(x), dtype=bool)
        weights = (np.ones(len(x)) if train.weights is None else train.weights)[~is_validation, None]
        objective = _Objective(loss, x[~is_validation], y[~is_validation], weights / weights.mean())
        validation = _Objective(loss, x[is_validation], y[is_validation], np.ones((is_validation.sum(), 1)))

        start = np.zeros((x.shape[1], y.shape[1]))
        if not context.n_classes:
            start[0] = np.median(objective.y) if loss_name == "mae" else objective.y.mean()
        schedule = self._schedule(objective, loss_name)
        descent = self._descend(objective, validation, start, schedule, generator)

        if descent.stopped == "epochs" and not objective.is_near_minimum(descent.best, objective.value(start)):
            warn_not_converged(context)
        context.training_curve = TrainingCurve(
            loss=loss_name,
            train=descent.losses,
            validation=descent.validation_losses,
            learning_rate=schedule.rate,
            stopped=descent.stopped,
        )
        slopes = descent.best[1:]
        return weights_for(train, slopes.T, descent.best[0] - means @ slopes, context.n_classes)

    def _schedule(self, objective: _Objective, loss_name: str) -> _Schedule:
        n_rows = len(objective.x)
        size = n_rows if self.batch_size == "all" else min(self.batch_size, n_rows)
        n_batches = math.ceil(n_rows / size)
        safe_rate = _safe_rate(objective.x, objective.row_weights, size) / objective.loss.curvature
        if loss_name == "mae":
            # The gradient of the absolute error has no units, so the step must carry the target's scale.
            safe_rate *= float(objective.y.std()) / 2 or 1
        return _Schedule(
            batch_size=size,
            epochs=self.epochs or min(2_000, max(10, math.ceil(_DEFAULT_UPDATES / n_batches))),
            rate=self.learning_rate or safe_rate,
            safe_rate=safe_rate,
            decays=self.learning_rate is None and (n_batches > 1 or loss_name == "mae"),
        )

    def _descend(
        self,
        objective: _Objective,
        validation: _Objective,
        beta: Array,
        schedule: _Schedule,
        generator: np.random.Generator,
    ) -> _Descent:
        """Run epochs from the weights `beta` until a stopping rule holds. Raises a problem if the loss diverges."""
        first_loss = objective.value(beta)
        first_gradient = objective.gradient_size(beta)
        descent = _Descent(beta)
        for epoch in range(schedule.epochs):
            beta = schedule.run_epoch(epoch, objective, beta, generator)
            descent.losses.append(objective.value(beta))
            if not descent.losses[-1] <= _MAX_LOSS_GROWTH * first_loss + 1e-9:
                break
            if len(validation.x):
                descent.validation_losses.append(validation.value(beta))
            if not descent.validation_losses or descent.validation_losses[-1] == min(descent.validation_losses):
                descent.best = beta
            if objective.gradient_size(beta) <= self.tol * first_gradient:
                descent.stopped = "small_gradient"
                break
            if descent.has_stalled(self.tol):
                descent.stopped = "early_stopping"
                break
        if not descent.losses[-1] <= _MAX_FINAL_LOSS_GROWTH * first_loss + 1e-9:
            raise _diverged(schedule.rate, schedule.safe_rate)
        return descent


def _safe_rate(x: Array, weights: Array, batch_size: int) -> float:
    """Return the step size 1/L, where L is the expected smoothness (Lipschitz) constant of a batch's gradient.

    L runs from that of the steepest single row, at batch size 1, to that of the whole table. The caller divides by the
    loss's curvature.
    """
    rooted = x * np.sqrt(weights)
    whole = np.linalg.eigvalsh(rooted.T @ rooted if x.shape[1] < len(x) else rooted @ rooted.T)[-1] / len(x)
    steepest = (rooted**2).sum(axis=1).max()
    noise = (len(x) - batch_size) / (batch_size * max(len(x) - 1, 1))
    return float(1 / (noise * steepest + (1 - noise) * whole))


def _diverged(rate: float, safe_rate: float) -> Problem:
    detail = (
        f"Gradient descent diverged: the loss grew at a learning rate of {rate:g}. Lower `learning_rate` to about "
        f"{safe_rate:.2g} or leave it out, and keep scaling on (`scaler`), since large features need tiny steps."
    )
    return Problem("diverged", detail, pointer="/spec/model/learning_rate")
