"""Kernel ridge regression: a Gaussian kernel plus a linear one, which carries trends on past the last training row."""

from typing import Literal

import numpy as np
import scipy
from pydantic import Field

from service_core.documents.base import optional
from service_core.models.arrays import Matrix, Numbers
from service_core.models.base import Fitted, Model
from service_core.problems import require_at_most
from service_core.steps.base import Context
from service_core.table import Array, Table

MOST_ROWS = 5_000
_BLOCK_CELLS = 1 << 16


class KernelWeights(Fitted):
    """Scores that are `offsets` plus a weighted sum of kernels, each between a row and one of `points`."""

    family: Literal["kernel"]
    """The form that the numbers take."""
    center: Numbers
    """What is subtracted from a row first."""
    scale: float = Field(gt=0)
    """What it is then divided by."""
    gamma: float = Field(gt=0)
    """The kernel of u and v is exp(-gamma × |u - v|²) + u·v."""
    points: Matrix
    """The training rows, centred and scaled."""
    weights: Matrix
    """Each point's weight for each score."""
    offsets: Numbers
    """The constant terms: one for a number, or one for each class."""

    def predict(self, table: Table) -> Array:
        rows = (table.matrix() - self.center) / self.scale
        step = max(32, _BLOCK_CELLS // len(self.points))
        blocks = [
            _kernel(rows[n : n + step], self.points, self.gamma) @ self.weights for n in range(0, len(rows), step)
        ]
        scores: Array = np.concatenate(blocks) + self.offsets
        if scores.shape[1] == 1:
            return scores[:, 0]
        scores = scores.clip(1e-6, 1)
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))


def _kernel(rows: Array, points: Array, gamma: float) -> Array:
    """In strips that fit the cache, since each is passed over several times."""
    kernel: Array = rows @ np.ascontiguousarray(points.T)
    lengths = gamma * (points**2).sum(axis=1)
    step = max(1, _BLOCK_CELLS // len(points))
    for start in range(0, len(rows), step):
        products = kernel[start : start + step]
        exponents = products * (2 * gamma)
        exponents -= lengths
        exponents -= gamma * (rows[start : start + step] ** 2).sum(axis=1)[:, None]
        products += np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)
    return kernel


class KernelRidge(Model):
    """Kernel ridge regression, with a Gaussian plus a linear kernel."""

    learns = (KernelWeights,)
    compares_rows = True

    method: Literal["kernel"]
    """The model."""
    alpha: float | None = optional(gt=0)
    """The penalty's strength. Default: 0.1 for numbers, and 1 for classes."""
    gamma: float = Field(default=0.5, gt=0, le=1e6)
    """The Gaussian kernel's coefficient, for rows that are scaled to a total variance of 1."""

    def simpler(self) -> list[Model]:
        return [self.changed(alpha=10 * (self.alpha or 1))]

    def richer(self) -> list[Model]:
        return [self.changed(alpha=(self.alpha or 0.1) / 10)]

    def check_size(self, fewest_rows: int, most_rows: int) -> None:
        require_at_most(most_rows, MOST_ROWS, "Kernel ridge's number of rows", "Use `boosting`.", "/spec/model")

    def fit(self, train: Table, context: Context) -> KernelWeights:
        points = train.matrix()
        center = points.mean(axis=0)
        scale = float(points.var(axis=0).sum()) ** 0.5 or 1.0
        points = (points - center) / scale
        y = np.eye(context.n_classes)[train.y] if context.n_classes else train.y[:, None]
        alpha = self.alpha or (1.0 if context.n_classes else 0.1)
        offsets = np.average(y, axis=0, weights=train.weights)
        system = _kernel(points, points, self.gamma)
        system[np.diag_indices(len(points))] += alpha / (1 if train.weights is None else train.weights)
        # The transpose is the same matrix in LAPACK's layout, so it is factored in place.
        factor = scipy.linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        weights = scipy.linalg.cho_solve(factor, y - offsets, check_finite=False)
        return KernelWeights(
            family="kernel",
            center=center,
            scale=scale,
            gamma=self.gamma,
            points=points,
            weights=weights,
            offsets=offsets,
        )
