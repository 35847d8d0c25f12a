"""Least squares, ridge and two-class logistic regression, solved directly.

These default models are fitted dozens of times in a job, and scikit-learn's input checks and copies would cost more
than the linear algebra. Tests compare the results with scikit-learn's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from service_core.table import Array, Table, stacked

_BLOCK_CELLS = 1 << 17
# Relative to the largest singular value, a smaller one counts as zero.
# Exactly dependent columns, such as a full set of one-hot levels, leave singular values near 1e-15. scikit-learn
# cuts at 1e-6, which also drops real directions of a polynomial.
RANK_CUTOFF = 1e-11
_MIN_STEP_SIZE = 1e-8  # as a share of the Newton step
_MIN_ONE_MINUS_LEVERAGE = 1e-8  # dividing by less would mostly magnify rounding errors


class Solution(NamedTuple):
    weights: Array
    intercept: float


def blocks(table: Table, *leading_columns: Array) -> Iterator[Array]:
    """Yield runs of rows that fit the CPU cache, each transposed to (columns, rows), with `leading_columns` first."""
    columns = [*leading_columns, *(column.values for column in table.columns.values())]
    step = max(_BLOCK_CELLS // len(columns), 2 * len(columns), 2048)
    for start in range(0, len(table), step):
        yield stacked(columns if step >= len(table) else [c[start : start + step] for c in columns], np.float64)


def _shifted_blocks(train: Table, fit_intercept: bool) -> Iterator[tuple[Array, Array]]:
    """Yield each block of the columns [1, y, X] less a shift, along with that shift, which is the same for all blocks.

    The shift is the first block's means, which avoids cancellation errors. Without an intercept, the shift and the
    first column are zeros.
    """
    shift = None
    for block in blocks(train, np.full(len(train), fit_intercept), train.y):
        if shift is None:
            shift = block.mean(axis=1) * fit_intercept
            shift[0] = 0
        block -= shift[:, None]
        yield block, shift


def fit_ridge(train: Table, alpha: float, fit_intercept: bool) -> Solution:
    """Solve the normal equations by Cholesky factorisation."""
    gram = np.zeros((len(train.columns) + 2,) * 2)
    for block, shift in _shifted_blocks(train, fit_intercept):  # noqa: B007
        gram += block @ block.T
    # Position 0 is the column of ones, 1 is y, and the rest are X. So the first row holds the column sums.
    means = gram[0] / len(train)
    gram -= np.outer(means, gram[0])  # centres every column
    system = gram[2:, 2:] + alpha * np.eye(len(train.columns))
    _, weights, failed = scipy.linalg.lapack.dposv(system, gram[2:, 1])
    if failed:  # the system is not positive definite, to machine precision
        weights = scipy.linalg.lstsq(system, gram[2:, 1])[0]
    means += shift
    return Solution(weights, means[1] - means[2:] @ weights)


def fit_least_squares(train: Table, fit_intercept: bool) -> Solution:
    """Solve by a blockwise QR decomposition, since the normal equations would square the condition number."""
    triangle = np.empty((0, len(train.columns) + 2))
    for block, shift in _shifted_blocks(train, fit_intercept):  # noqa: B007
        triangle = np.asarray(np.linalg.qr(np.hstack([triangle.T, block]).T, mode="r"))
    # The column of ones comes first, so the rows below it describe the centred data.
    means = shift + (triangle[0] / triangle[0, 0] if fit_intercept else 0)
    centred = triangle[int(fit_intercept) :]
    scales = unit_scales(centred[:, 2:], means[2:], len(train))
    weights = np.linalg.lstsq(centred[:, 2:] * scales, centred[:, 1], rcond=RANK_CUTOFF)[0] * scales
    return Solution(weights, means[1] - means[2:] @ weights)


def unit_scales(centred: Array, means: Array, n_rows: int) -> Array:
    """Return factors that scale each column to unit length, or 0 for a column that varies only by rounding error."""
    lengths = np.linalg.norm(centred, axis=0)
    scales: Array = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 1e-14 * abs(means) * n_rows**0.5)
    return scales


def fit_logistic(train: Table, c: float, fit_intercept: bool, max_iter: int, tol: float) -> tuple[Solution, bool]:
    """Minimise scikit-learn's objective by Newton's method. Return the solution, and whether it converged.

    `c` is scikit-learn's `C`. Here `x` is transposed and centred, and its first row and `beta[0]` are the intercept's.
    """
    x = np.array([np.full(len(train), fit_intercept), *(col.values for col in train.columns.values())], dtype=float)
    means = x.mean(axis=1) * fit_intercept
    means[0] = 0
    x -= means[:, None]
    weights = np.ones(len(train)) if train.weights is None else train.weights
    y = train.y.astype(float)
    penalty = np.full(len(x), 1 / c)
    # An intercept is not penalised. Without one, its row of `x` is zeros, and a penalty keeps the Hessian invertible.
    penalty[0] = 0 if fit_intercept else 1

    def objective(beta: Array, logits: Array) -> float:
        losses = np.log1p(np.exp(-abs(logits))) + np.maximum(logits, 0) - y * logits
        return float(weights @ losses + penalty @ beta**2 / 2)

    beta = np.zeros(len(x))
    logits = np.zeros(len(train))
    converged = False
    loss = objective(beta, logits)
    for _ in range(max_iter):
        probabilities = scipy.special.expit(logits)
        gradient = x @ (weights * (probabilities - y)) + penalty * beta
        scaled = x * np.sqrt(weights * probabilities * (1 - probabilities))
        hessian = scaled @ scaled.T + np.diag(penalty)
        _, step, failed = scipy.linalg.lapack.dposv(hessian, gradient)
        if failed:
            step = scipy.linalg.lstsq(hessian, gradient)[0]
        logit_step = step @ x
        size = 1.0
        # Far from the optimum a full step can overshoot, so halve it until the loss no longer rises.
        while (new_loss := objective(beta - size * step, logits - size * logit_step)) > loss and size > _MIN_STEP_SIZE:
            size /= 2
        beta = beta - size * step
        logits = logits - size * logit_step
        loss = new_loss
        # The Newton decrement, unlike the gradient's size, does not depend on the columns' units.
        if converged := gradient @ step <= max(tol**2 * 100, 1e-15) * weights.sum():
            break
    return Solution(beta[1:], beta[0] - beta @ means), bool(converged)


def left_out_predictions(train: Table, alpha: float) -> Array:
    """Return ridge regression's leave-one-out predictions from a single fit.

    A row's leave-one-out error is e / (1 - h), where e is its residual and h its leverage. An h near 1 gives NaN.
    """
    x = train.matrix()
    y = train.y - train.y.mean()
    means = x.mean(axis=0)
    x -= means
    if not alpha:
        x *= unit_scales(x, means, len(x))
    basis, singular, _ = np.linalg.svd(x, full_matrices=False)
    shrinkage = singular**2 / (singular**2 + alpha) if alpha else 1.0 * (singular > RANK_CUTOFF * singular[0])
    one_minus_h = 1 - 1 / len(x) - basis**2 @ shrinkage
    residuals = y - basis @ (shrinkage * (y @ basis))
    predictions = train.y - residuals / np.maximum(one_minus_h, _MIN_ONE_MINUS_LEVERAGE)
    return np.where(one_minus_h < _MIN_ONE_MINUS_LEVERAGE, np.nan, predictions)
