"""A linear model's variance from one fit, by the sandwich formula. A bootstrap overstates it where columns are many."""

from typing import NamedTuple

import numpy as np

from service_core.models.solvers import RANK_CUTOFF, unit_scales
from service_core.table import Array, Table

_MOST_COLUMNS = 1_000


class Variance(NamedTuple):
    """Of the prediction for a new row, on average."""

    value: float
    degrees_of_freedom: float  # the fit's effective number of parameters


def sandwich_variance(train: Table, residuals: Array, slopes: Array, penalty: float) -> Variance | None:
    """`slopes` say how each prediction moves with its score: 1 for a number, and p(1 - p) for a probability."""
    if len(train.columns) > _MOST_COLUMNS:
        return None
    x = train.matrix()
    means = slopes @ x / slopes.sum()
    x -= means
    if not penalty:
        x *= unit_scales(x, means, len(x))
    weighted = x * np.sqrt(slopes)[:, None]
    curvatures, directions = np.linalg.eigh(weighted.T @ weighted)
    is_real = curvatures > RANK_CUTOFF * curvatures[-1]
    # In these coordinates the objective's curvature is the identity. The last is the intercept's.
    whitened = x @ (directions[:, is_real] / np.sqrt(curvatures[is_real] + penalty))
    whitened = np.column_stack([whitened, np.full(len(x), slopes.sum() ** -0.5)])
    leverages = slopes * (whitened**2).sum(axis=1)
    # A row that decides its own fit has no residual to go by, so it gets the others'.
    is_free = leverages < 0.99
    if not is_free.any():
        return None
    room = np.where(is_free, 1 - leverages, 1)
    noise = residuals**2 / room
    noise[~is_free] = noise[is_free].mean()
    pushes = whitened * np.sqrt(noise)[:, None]
    responses = whitened * (slopes / np.sqrt(room))[:, None]
    return Variance(float(((pushes.T @ pushes) * (responses.T @ responses)).sum() / len(x)), float(leverages.sum()))
