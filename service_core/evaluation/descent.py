"""A linear model trained by batch, mini-batch or stochastic gradient descent."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from service_core.documents.analysis import TrainingCurve
from service_core.pipeline.evaluation_spec import Model
from service_core.problems import Problem
from service_core.table import Array, Table

_DEFAULT_UPDATES = 4_000
_PATIENCE = 10


@dataclass(frozen=True)
class _Loss:
    link: Callable[[Array], Array]
    slope: Callable[[Array, Array], Array]  # by the linear score, from the prediction and the target
    by_row: Callable[[Array, Array], Array]  # each row's loss, from the linear score and the target
    curvature: float  # a bound on the second derivative


def _softmax(scores: Array) -> Array:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _loss_for(name: str, n_outputs: int) -> _Loss:
    if name == "mse":
        return _Loss(np.asarray, lambda p, y: 2 * (p - y), lambda z, y: (z - y)[:, 0] ** 2, 2)
    if name == "mae":
        return _Loss(np.asarray, lambda p, y: np.sign(p - y), lambda z, y: abs(z - y)[:, 0], 2)
    if n_outputs == 1:
        return _Loss(special.expit, np.subtract, lambda z, y: (np.logaddexp(0, z) - y * z)[:, 0], 0.25)
    return _Loss(_softmax, np.subtract, lambda z, y: special.logsumexp(z, axis=1) - (y * z).sum(axis=1), 0.5)


def fit_descent(
    model: Model, train: Table, n_classes: int, seed: int
) -> tuple[Callable[[Table], Array], TrainingCurve, bool]:
    """The predictor, the loss curve, and whether the descent came near the minimum."""
    generator = np.random.default_rng(seed)
    name = model.loss or ("cross_entropy" if n_classes else "mse")
    means = train.matrix().mean(axis=0)

    def design(table: Table) -> Array:
        # Centring leaves the model as it is, and keeps the intercept from holding back the weights.
        return np.ascontiguousarray(np.column_stack([np.ones(len(table)), table.matrix() - means]))

    x = design(train)
    y = np.eye(n_classes)[train.y] if n_classes > 2 else train.y[:, None].astype(float)
    weights = np.ones(len(x)) if train.weights is None else train.weights
    held = _set_aside(train.index, generator) if model.early_stopping else np.zeros(len(x), dtype=bool)
    x_held = x[held]
    y_held = y[held]
    x = x[~held]
    y = y[~held]
    weights = weights[~held, None] / weights[~held].mean()
    loss = _loss_for(name, y.shape[1])

    size = len(x) if model.batch_size == "all" else min(model.batch_size, len(x))
    n_batches = math.ceil(len(x) / size)
    epochs = model.epochs or min(2_000, max(10, math.ceil(_DEFAULT_UPDATES / n_batches)))
    # The absolute error's slope has no units, so its step takes the target's.
    safe_rate = _safe_rate(x, weights, size) / loss.curvature * (float(y.std()) / 2 or 1 if name == "mae" else 1)
    rate = model.learning_rate or safe_rate
    shrinks = model.learning_rate is None and (n_batches > 1 or name == "mae")

    def loss_and_gradient(beta: Array) -> tuple[float, float]:
        scores = x @ beta
        gradient = x.T @ (weights * loss.slope(loss.link(scores), y)) / len(x)
        return float(weights[:, 0] @ loss.by_row(scores, y)) / len(x), float(np.linalg.norm(gradient))

    beta = np.zeros((x.shape[1], y.shape[1]))
    beta[0] = 0 if n_classes else np.median(y) if name == "mae" else y.mean()
    first_loss, first_gradient = loss_and_gradient(beta)
    losses: list[float] = []
    held_losses: list[float] = []
    best = beta
    stopped = "epochs"
    for epoch in range(epochs):
        order = generator.permutation(len(x)) if n_batches > 1 else slice(None)
        xs = x[order]
        ys = y[order]
        ws = weights[order]
        for batch in range(n_batches):
            rows = slice(batch * size, (batch + 1) * size)
            # A last, short batch is still divided by the full size, so that its few rows get no extra say.
            step = rate / size * (1 - (epoch + batch / n_batches) / epochs if shrinks else 1)
            beta = beta - step * (xs[rows].T @ (ws[rows] * loss.slope(loss.link(xs[rows] @ beta), ys[rows])))
        current, gradient = loss_and_gradient(beta)
        if not current <= 1e6 * first_loss + 1e-9:
            raise _diverged(rate, safe_rate)
        losses.append(current)
        if len(x_held):
            held_losses.append(float(loss.by_row(x_held @ beta, y_held).mean()))
        if not held_losses or held_losses[-1] == min(held_losses):
            best = beta
        if gradient <= model.tol * first_gradient:
            stopped = "small_gradient"
        elif (earlier := held_losses[:-_PATIENCE]) and min(held_losses[-_PATIENCE:]) > min(earlier) * (1 - model.tol):
            stopped = "early_stopping"
        if stopped != "epochs":
            break
    if losses[-1] > 3 * first_loss + 1e-9:
        raise _diverged(rate, safe_rate)

    def predict(table: Table) -> Array:
        values = loss.link(design(table) @ best)
        return values[:, 0] if not n_classes else values if n_classes > 2 else np.column_stack([1 - values, values])

    curve = TrainingCurve(loss=name, train=losses, validation=held_losses, learning_rate=rate, stopped=stopped)
    return predict, curve, stopped != "epochs" or _is_near_minimum(x, y, weights, loss, best, first_loss)


def _is_near_minimum(x: Array, y: Array, weights: Array, loss: _Loss, beta: Array, first_loss: float) -> bool:
    """Whether no single weight could still lower the loss by a hundredth, whatever its column's units."""
    slopes = weights * loss.slope(loss.link(x @ beta), y)
    lengths = np.linalg.norm(x, axis=0)[:, None] * np.linalg.norm(slopes, axis=0)
    return bool((abs(x.T @ slopes) <= 0.1 * lengths + 1e-12).all() or np.abs(slopes).mean() < 1e-2 * first_loss**0.5)


def _set_aside(index: Array, generator: np.random.Generator) -> Array:
    """A tenth of the source rows. Copies of a row stay together, and synthetic rows never judge."""
    rows = np.unique(index[index >= 0])
    return np.isin(index, generator.choice(rows, min(math.ceil(len(rows) / 10), len(rows) - 1), replace=False))


def _safe_rate(x: Array, weights: Array, batch_size: int) -> float:
    """1/L, for a curvature L that runs from the steepest row's at batch size 1 to the whole table's."""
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
