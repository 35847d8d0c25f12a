"""Kernel ridge regression with a Gaussian plus a linear kernel. The linear part lets the model extrapolate trends.

The exact model stores its training rows. With `n_components`, the Gaussian kernel is approximated by random Fourier
features (Rahimi and Recht), and the model stores none. Classification regresses on one-hot targets.

A job may try a model's simpler and richer variants in order to advise on
overfitting or underfitting.
"""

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

_MAX_ROWS = 5_000  # the kernel matrix then takes 200 MB
_BLOCK_CELLS = 1 << 16  # the size of an intermediate array that fits the CPU cache
_MIN_BLOCK_ROWS = 32
_MIN_CLASS_SCORE = 1e-6  # keeps every probability above 0, and so the log loss finite


class KernelWeights(Fitted):
    """Exact kernel ridge: each score is its offset plus a weighted sum of kernels between the row and `points`."""

    family: Literal["kernel"]
    """The kind of fitted model."""
    center: Numbers
    """The training means, which are subtracted from each row."""
    scale: float = Field(gt=0)
    """The number that each centred row is divided by."""
    gamma: float = Field(gt=0)
    """The kernel of u and v is exp(-gamma × |u - v|²) + u·v."""
    points: Matrix
    """The training rows, centred and scaled."""
    weights: Matrix
    """The dual coefficients: one row for each point, one column for each score."""
    offsets: Numbers
    """The intercepts: one for regression, or one for each class."""

    def predict(self, table: Table) -> Array:
        blocks = _row_blocks((table.matrix() - self.center) / self.scale, len(self.points))
        scores = [_kernel(rows, self.points, self.gamma) @ self.weights for rows in blocks]
        return _as_predictions(np.concatenate(scores) + self.offsets)


class RandomFeatureWeights(Fitted):
    """Approximate kernel ridge: a linear model of the row and of its random Fourier features. It holds no rows."""

    family: Literal["random_features"]
    """The kind of fitted model."""
    center: Numbers
    """The training means, which are subtracted from each row."""
    scale: float = Field(gt=0)
    """The number that each centred row is divided by."""
    frequencies: Matrix
    """W, with m columns of random numbers. The features of a row u are u, cos(uW)/√m and sin(uW)/√m."""
    weights: Matrix
    """The coefficients: one row for each feature, one column for each score."""
    offsets: Numbers
    """The intercepts: one for regression, or one for each class."""

    def predict(self, table: Table) -> Array:
        blocks = _row_blocks((table.matrix() - self.center) / self.scale, len(self.weights))
        scores = [_fourier_features(rows, self.frequencies) @ self.weights for rows in blocks]
        return _as_predictions(np.concatenate(scores) + self.offsets)


def _row_blocks(rows: Array, cells_per_row: int) -> list[Array]:
    """Split the rows into blocks, so that an array with `cells_per_row` values for each row of a block stays small."""
    step = max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // cells_per_row)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _as_predictions(scores: Array) -> Array:
    """Return a regression's scores as they are, and clip and normalise class scores into probabilities."""
    if scores.shape[1] == 1:
        return scores[:, 0]
    scores = scores.clip(_MIN_CLASS_SCORE, 1)
    return np.asarray(scores / scores.sum(axis=1, keepdims=True))


def _kernel(rows: Array, points: Array, gamma: float) -> Array:
    """Return exp(-gamma × |u - v|²) + u·v for each row u and each point v.

    The squared distance is expanded as |u|² - 2u·v + |v|², which reuses the products. The matrix is updated in place,
    in strips that fit the cache, since each strip takes several passes.
    """
    kernel: Array = rows @ np.ascontiguousarray(points.T)
    point_terms = gamma * (points**2).sum(axis=1)
    rows_per_strip = max(1, _BLOCK_CELLS // len(points))
    for start in range(0, len(rows), rows_per_strip):
        products = kernel[start : start + rows_per_strip]
        exponents = products * (2 * gamma)
        exponents -= point_terms
        exponents -= gamma * (rows[start : start + rows_per_strip] ** 2).sum(axis=1)[:, None]
        products += np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)
    return kernel


def _fourier_features(rows: Array, frequencies: Array) -> Array:
    """Map rows to features whose inner products approximate the Gaussian plus the linear kernel."""
    angles = rows @ frequencies
    norm = frequencies.shape[1] ** 0.5
    return np.hstack([rows, np.cos(angles) / norm, np.sin(angles) / norm])


def _solve_with_ridge(gram: Array, penalty: Array | float, targets: Array) -> Array:
    """Solve (gram + diag(penalty)) x = targets by Cholesky factorisation. `gram` is overwritten."""
    gram[np.diag_indices(len(gram))] += penalty
    # The transpose is the same matrix in LAPACK's layout, so it is factored in place.
    factor = scipy.linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return np.asarray(scipy.linalg.cho_solve(factor, targets, check_finite=False))


def _ridge_coefficients(features: Array, targets: Array, alpha: float, sample_weights: Array | None) -> Array:
    """Fit ridge regression without an intercept, in the primal or the dual form, whichever is smaller."""
    if sample_weights is not None:
        roots = np.sqrt(sample_weights)[:, None]
        features, targets = features * roots, targets * roots
    if len(features) < features.shape[1]:
        return np.asarray(features.T @ _solve_with_ridge(features @ features.T, alpha, targets))
    return _solve_with_ridge(features.T @ features, alpha, features.T @ targets)


class KernelRidge(Model):
    """Kernel ridge regression, with a Gaussian plus a linear kernel."""

    fitted_classes = (KernelWeights, RandomFeatureWeights)
    takes_weights = True
    is_quadratic_in_rows = True  # makes the estimate of its fitting time grow with the square of the rows

    method: Literal["kernel"]
    """The kind of model."""
    alpha: float | None = optional(gt=0)
    """The regularisation strength. Default: 0.1 for regression, and 1 for classification."""
    gamma: float = Field(default=0.5, gt=0, le=1e6)
    """The Gaussian kernel's coefficient, for rows that are scaled to a total variance of 1."""
    n_components: int | None = optional(ge=2, le=_MAX_ROWS, multiple_of=2)
    """Approximate the Gaussian kernel with this even number of random Fourier features, so that the stored model holds
    no training rows. Default: the exact kernel."""

    def simpler_variants(self) -> list[Model]:
        return [self.changed(alpha=10 * (self.alpha or 1))]

    def richer_variants(self) -> list[Model]:
        return [self.changed(alpha=(self.alpha or 0.1) / 10)]

    def check_size(self, min_rows: int, max_rows: int) -> None:
        """Refuse a job whose largest fit, of `max_rows` rows, is over the limit."""
        require_at_most(max_rows, _MAX_ROWS, "Kernel ridge's number of rows", "Use `boosting`.", "/spec/model")

    def fit(self, train: Table, context: Context) -> KernelWeights | RandomFeatureWeights:
        points = train.matrix()
        center = points.mean(axis=0)
        scale = float(points.var(axis=0).sum()) ** 0.5 or 1.0
        points = (points - center) / scale
        y = np.eye(context.n_classes)[train.y] if context.n_classes else train.y[:, None]
        alpha = self.alpha or (1.0 if context.n_classes else 0.1)
        offsets = np.average(y, axis=0, weights=train.weights)
        common_fields = {"center": center, "scale": scale, "offsets": offsets}
        if self.n_components is None:
            penalty = alpha / (1 if train.weights is None else train.weights)
            weights = _solve_with_ridge(_kernel(points, points, self.gamma), penalty, y - offsets)
            return KernelWeights(family="kernel", gamma=self.gamma, points=points, weights=weights, **common_fields)
        # The Fourier transform of exp(-gamma × d²) is a normal density with variance 2 × gamma.
        shape = (points.shape[1], self.n_components // 2)
        frequencies = np.random.default_rng(context.seed).normal(0, (2 * self.gamma) ** 0.5, shape)
        weights = _ridge_coefficients(_fourier_features(points, frequencies), y - offsets, alpha, train.weights)
        return RandomFeatureWeights(family="random_features", frequencies=frequencies, weights=weights, **common_fields)
