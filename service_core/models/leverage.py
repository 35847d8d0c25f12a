"""The variance of a linear or logistic model's predictions, from one fit, by the sandwich formula.

The bias/variance diagnostic uses this in place of the bootstrap, which overstates the variance on wide tables. A row's
leverage h is its diagonal entry of the hat matrix: how strongly its own target pulls its prediction.
"""

from typing import NamedTuple

import numpy as np

from service_core.models.solvers import RANK_CUTOFF, unit_scales
from service_core.table import Array, Table

_MAX_COLUMNS = 1_000  # the eigendecomposition takes time that is cubic in the number of columns
_MAX_LEVERAGE = 0.99


class Variance(NamedTuple):
    """The variance of the prediction for a new row, averaged over rows."""

    value: float
    degrees_of_freedom: float  # the fit's effective number of parameters


def sandwich_variance(train: Table, residuals: Array, slopes: Array, penalty: float) -> Variance | None:
    """Estimate the variance with White's heteroscedasticity-consistent covariance, in its HC2 form.

    `slopes` are the derivatives of the predictions by their linear scores: 1 for regression, and p(1 - p) for a
    probability. `penalty` is the ridge penalty, or 0. Returns None if the table is too wide, or if the fit interpolates
    every row.
    """
    if len(train.columns) > _MAX_COLUMNS:
        return None
    x = train.matrix()
    means = slopes @ x / slopes.sum()
    x -= means
    if not penalty:
        # An unpenalised fit does not depend on the columns' scales. Equal scales make the rank test below fair.
        x *= unit_scales(x, means, len(x))
    weighted = x * np.sqrt(slopes)[:, None]
    eigenvalues, directions = np.linalg.eigh(weighted.T @ weighted)
    is_nonzero = eigenvalues > RANK_CUTOFF * eigenvalues[-1]
    # In these coordinates the Hessian is the identity. The last coordinate is the intercept.
    whitened = x @ (directions[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero] + penalty))
    whitened = np.column_stack([whitened, np.full(len(x), slopes.sum() ** -0.5)])
    leverages = slopes * (whitened**2).sum(axis=1)
    # A row with a leverage near 1 has no residual to estimate its noise from, so it gets the mean of the others.
    has_residual = leverages < _MAX_LEVERAGE
    if not has_residual.any():
        return None
    one_minus_h = np.where(has_residual, 1 - leverages, 1)
    noise_variances = residuals**2 / one_minus_h
    noise_variances[~has_residual] = noise_variances[has_residual].mean()
    gradients = whitened * np.sqrt(noise_variances)[:, None]
    # Each row stands in for a new one. Without that row in the fit, its leverage would be h / (1 - h), and not h.
    sensitivities = whitened * (slopes / np.sqrt(one_minus_h))[:, None]
    # A prediction's variance is sᵀCs, for the weights' covariance C and the row's sensitivity s to the weights.
    covariance = gradients.T @ gradients
    mean_variance = (covariance * (sensitivities.T @ sensitivities)).sum() / len(x)
    return Variance(value=float(mean_variance), degrees_of_freedom=float(leverages.sum()))
