"""The `gradient_descent` model: linear or logistic regression by batch, mini-batch or stochastic gradient descent.

The fit returns the same `Weights` as the other linear models, and records its loss after each epoch for the report. By
default, the learning rate is computed from the data so that the descent converges. Throughout, `beta` is the weight
matrix, with the intercepts in its first row and one column for each output.
"""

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
from service_core.steps.inner_splits import early_stopping_mask
from service_core.table import Array, Table

_DEFAULT_UPDATES = 4_000  # the default number of epochs aims at this many steps
_MIN_DEFAULT_EPOCHS = 10
_MAX_DEFAULT_EPOCHS = 2_000
_PATIENCE = 10  # epochs without improvement before early stopping
# Descent has diverged if its loss exceeds these multiples of the starting loss: after any epoch, or at the end.
_MAX_LOSS_GROWTH = 1e6
_MAX_FINAL_LOSS_GROWTH = 3


@dataclass(frozen=True)
class _Loss:
    """A loss function of the linear score, with what gradient descent needs to know about it."""

    inverse_link: Callable[[Array], Array]  # the prediction, from the linear score
    slope: Callable[[Array, Array], Array]  # the derivative by the linear score, from the prediction and the target
    by_row: Callable[[Array, Array], Array]  # each row's loss, from the linear score and the target
    curvature: float  # a bound on the second derivative
    has_constant_slope: bool = False  # whether a small error has as steep a slope as a large one


def _softmax(scores: Array) -> Array:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _loss_for(name: str, n_outputs: int) -> _Loss:
    """Return a loss by its name. In the formulas, z is the linear score, p the prediction and y the target."""
    if name == "mse":
        return _Loss(
            inverse_link=np.asarray,
            slope=lambda p, y: 2 * (p - y),
            by_row=lambda z, y: (z - y)[:, 0] ** 2,
            curvature=2,
        )
    if name == "mae":
        # The absolute error has no curvature to bound. It borrows the squared error's, and `_schedule` rescales it.
        return _Loss(
            inverse_link=np.asarray,
            slope=lambda p, y: np.sign(p - y),
            by_row=lambda z, y: abs(z - y)[:, 0],
            curvature=2,
            has_constant_slope=True,
        )
    # Cross-entropy, of two classes and then of more.
    if n_outputs == 1:
        return _Loss(
            inverse_link=scipy.special.expit,
            slope=np.subtract,
            by_row=lambda z, y: (np.logaddexp(0, z) - y * z)[:, 0],
            curvature=0.25,
        )
    return _Loss(
        inverse_link=_softmax,
        slope=np.subtract,
        by_row=lambda z, y: scipy.special.logsumexp(z, axis=1) - (y * z).sum(axis=1),
        curvature=0.5,
    )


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
        return self.row_weights * self.loss.slope(self.loss.inverse_link(self.x @ beta), self.y)

    def gradient_norm(self, beta: Array) -> float:
        return float(np.linalg.norm(self.x.T @ self.slopes(beta))) / len(self.x)

    def is_near_minimum(self, beta: Array, initial_loss: float) -> bool:
        """Whether no single weight could lower the loss by another 1%, or the errors are negligible already."""
        slopes = self.slopes(beta)
        norm_products = np.linalg.norm(self.x, axis=0)[:, None] * np.linalg.norm(slopes, axis=0)
        # Each feature's cosine with the residuals must be at most 0.1, whose square is the 1%. A cosine has no units.
        is_flat = (abs(self.x.T @ slopes) <= 0.1 * norm_products + 1e-12).all()
        if self.loss.has_constant_slope:
            return bool(is_flat or self.value(beta) < 1e-2 * initial_loss)
        return bool(is_flat or np.abs(slopes).mean() < 1e-2 * initial_loss**0.5)


@dataclass(frozen=True)
class _Schedule:
    """The batches and the learning rate. If it `decays`, the rate falls linearly to zero."""

    batch_size: int
    epochs: int
    rate: float
    safe_rate: float  # a rate at which the descent converges; it is suggested if the user's own rate diverges
    decays: bool

    def run_epoch(self, epoch: int, objective: _Objective, beta: Array, generator: np.random.Generator) -> Array:
        """Take one step for each batch of the shuffled rows, and return the new weights."""
        n_batches = math.ceil(len(objective.x) / self.batch_size)
        if n_batches > 1:
            objective = objective.take(generator.permutation(len(objective.x)))
        for batch_number in range(n_batches):
            batch = objective.take(slice(batch_number * self.batch_size, (batch_number + 1) * self.batch_size))
            # A last, short batch is still divided by the full size, so that its few rows get no extra weight.
            step = self.rate / self.batch_size
            if self.decays:
                step *= 1 - (epoch + batch_number / n_batches) / self.epochs
            beta = beta - step * (batch.x.T @ batch.slopes(beta))
        return beta


@dataclass
class _History:
    """The history of one run, and its best weights."""

    best: Array  # the weights with the lowest validation loss, or the latest weights without early stopping
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    stopped: str = "epochs"  # why the run ended: "epochs", "small_gradient" or "early_stopping"

    def has_stalled(self, tol: float) -> bool:
        """Whether the last `_PATIENCE` epochs failed to lower the best validation loss by the share `tol`."""
        earlier = self.validation_losses[:-_PATIENCE]
        return bool(earlier) and min(self.validation_losses[-_PATIENCE:]) > min(earlier) * (1 - tol)


class GradientDescent(Model):
    """A linear model that is trained by gradient descent, with a loss curve."""

    fitted_classes = (Weights,)
    is_linear = True  # so a search tries steps that supply curves and interactions, such as `polynomial`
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
    """Stop when the norm of the gradient falls to this share of its initial value."""
    early_stopping: bool = False
    """Hold out a tenth of the training rows, and stop when the loss on them no longer improves."""

    def model_post_init(self, _: object) -> None:
        require_positive("batch_size", self.batch_size)

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        if self.loss and (self.loss == "cross_entropy") != bool(context.n_classes):
            yield SpecError(
                "loss", f"'{self.loss}' is not a loss for {'classification' if context.n_classes else 'regression'}."
            )

    # A job may try the simpler and the richer variants, to advise on overfitting and underfitting.
    def simpler_variants(self) -> list[Model]:
        return [] if self.early_stopping else [self.changed(early_stopping=True)]

    def richer_variants(self) -> list[Model]:
        return [self.changed(epochs=min(10 * self.epochs, 100_000))] if self.epochs else []

    def fit(self, train: Table, context: Context) -> Weights:
        generator = np.random.default_rng(context.seed)
        loss_name = self.loss or ("cross_entropy" if context.n_classes else "mse")
        # Centring gives the same model, but decorrelates the intercept from the weights, which speeds convergence.
        means = train.matrix().mean(axis=0)
        x = np.ascontiguousarray(np.column_stack([np.ones(len(train)), train.matrix() - means]))
        y = np.eye(context.n_classes)[train.y] if context.n_classes > 2 else train.y[:, None].astype(float)
        loss = _loss_for(loss_name, y.shape[1])

        is_validation = early_stopping_mask(train, context) if self.early_stopping else np.zeros(len(x), dtype=bool)
        weights = (np.ones(len(x)) if train.weights is None else train.weights)[~is_validation, None]
        objective = _Objective(loss, x[~is_validation], y[~is_validation], weights / weights.mean())
        validation = _Objective(loss, x[is_validation], y[is_validation], np.ones((is_validation.sum(), 1)))

        start = np.zeros((x.shape[1], y.shape[1]))
        if not context.n_classes:
            start[0] = np.median(objective.y) if loss_name == "mae" else objective.y.mean()
        schedule = self._schedule(objective, loss_name)
        history = self._descend(objective, validation, start, schedule, generator)

        if history.stopped == "epochs" and not objective.is_near_minimum(history.best, objective.value(start)):
            warn_not_converged(context)
        context.training_curve = TrainingCurve(
            loss=loss_name,
            train=history.losses,
            validation=history.validation_losses,
            learning_rate=schedule.rate,
            stopped=history.stopped,
        )
        coefficients = history.best[1:]
        return weights_for(train, coefficients.T, history.best[0] - means @ coefficients, context.n_classes)

    def _schedule(self, objective: _Objective, loss_name: str) -> _Schedule:
        n_rows = len(objective.x)
        batch_size = n_rows if self.batch_size == "all" else min(self.batch_size, n_rows)
        n_batches = math.ceil(n_rows / batch_size)
        safe_rate = _safe_learning_rate(objective.x, objective.row_weights, batch_size) / objective.loss.curvature
        if loss_name == "mae":
            # The gradient of the absolute error has no units, so the step must carry the target's scale.
            safe_rate *= (float(objective.y.std()) / 2) or 1
        default_epochs = min(_MAX_DEFAULT_EPOCHS, max(_MIN_DEFAULT_EPOCHS, math.ceil(_DEFAULT_UPDATES / n_batches)))
        return _Schedule(
            batch_size=batch_size,
            epochs=self.epochs or default_epochs,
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
    ) -> _History:
        """Run epochs from the weights `beta` until a stopping rule holds. Raises a problem if the loss diverges."""
        initial_loss = objective.value(beta)
        initial_gradient_norm = objective.gradient_norm(beta)
        history = _History(beta)
        for epoch in range(schedule.epochs):
            beta = schedule.run_epoch(epoch, objective, beta, generator)
            history.losses.append(objective.value(beta))
            # `not <=` also catches a loss of NaN.
            if not history.losses[-1] <= _MAX_LOSS_GROWTH * initial_loss + 1e-9:
                break
            if len(validation.x):
                history.validation_losses.append(validation.value(beta))
            if not history.validation_losses or history.validation_losses[-1] == min(history.validation_losses):
                history.best = beta
            if objective.gradient_norm(beta) <= self.tol * initial_gradient_norm:
                history.stopped = "small_gradient"
                break
            if history.has_stalled(self.tol):
                history.stopped = "early_stopping"
                break
        if not history.losses[-1] <= _MAX_FINAL_LOSS_GROWTH * initial_loss + 1e-9:
            raise _diverged(schedule.rate, schedule.safe_rate)
        return history


def _safe_learning_rate(x: Array, weights: Array, batch_size: int) -> float:
    """Return the step size 1/L, where L is the expected smoothness (Lipschitz) constant of a batch's gradient.

    L runs from that of the steepest single row, at batch size 1, to that of the whole table. The caller divides by the
    loss's curvature.
    """
    weighted_x = x * np.sqrt(weights)
    # Both products have the same largest eigenvalue, so the smaller one is used.
    gram = weighted_x.T @ weighted_x if x.shape[1] < len(x) else weighted_x @ weighted_x.T
    full_batch_constant = np.linalg.eigvalsh(gram)[-1] / len(x)
    single_row_constant = (weighted_x**2).sum(axis=1).max()
    sampling_share = (len(x) - batch_size) / (batch_size * max(len(x) - 1, 1))
    return float(1 / (sampling_share * single_row_constant + (1 - sampling_share) * full_batch_constant))


def _diverged(rate: float, safe_rate: float) -> Problem:
    detail = (
        f"Gradient descent diverged: the loss grew at a learning rate of {rate:g}. Lower `learning_rate` to about "
        f"{safe_rate:.2g} or leave it out, and keep scaling on (`scaler`), since large features need tiny steps."
    )
    return Problem("diverged", detail, pointer="/spec/model/learning_rate")
