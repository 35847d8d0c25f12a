"""Leave-one-out residuals of a quick additive model: ridge regression on linear splines of the features.

The profile's checks use this model in place of cross-validating a real one. `dependence` looks in its residuals for
groups and time order, which show in what the features leave unexplained. `leaks` compares its loss with and without a
suspect feature.
"""

import numpy as np
import scipy

from service_core.steps.statistics import ranks, sorted_present
from service_core.table import Array, Column, Table

MIN_GROUPS = 8  # with fewer levels, a column is an ordinary category, and too few groups could be held out
_MAX_FITTED_ROWS = 3_000  # plenty for some 200 terms; the other rows are only predicted
_MAX_COLUMNS = 40  # keeps the fit to milliseconds on a wide table
_SCREENING_ROWS = 500  # enough to rank a wide table's columns
_MAX_CLASSES = 4  # rarer classes have too few rows to add evidence
_KNOT_QUANTILES = np.linspace(0, 1, 5)  # the quartiles and both ends: enough to follow a bend, with four terms a column
_RIDGE_PENALTY = 0.3  # small beside terms in [0, 1], but it keeps collinear terms solvable


def target_matrix(y: Array, is_classification: bool) -> Array:
    """Encode the target as a matrix for least squares.

    Regression gets one column of ranks, which outliers cannot dominate. Classification gets an indicator column for
    each of the largest classes.
    """
    if not is_classification:
        return ranks(y)[:, None] / len(y)
    counts = np.bincount(y)
    largest = np.argsort(-counts, kind="stable")[: min(len(counts) - 1, _MAX_CLASSES)]
    return np.asarray(1.0 * (y[:, None] == largest))


def spline_terms(column: Column, fit_rows: Array | slice = slice(None)) -> Array:
    """Return one column's terms in the model: a linear spline basis, or one-hot columns for labels.

    The knots are the quartiles of the rows `fit_rows`. A numeric column with missing values also gets an indicator.
    """
    if column.has_levels:
        return np.asarray(1.0 * (column.values[:, None] == np.unique(column.values[fit_rows])))
    ordered = sorted_present(column.values[fit_rows])
    knots = np.unique(ordered[(_KNOT_QUANTILES * (len(ordered) - 1)).astype(int)]) if len(ordered) else ordered
    ramps = ((column.values[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    is_missing = column.missing()
    return np.column_stack([np.nan_to_num(ramps), is_missing]) if is_missing.any() else ramps


def held_out_residuals(features: Table, targets: Array, max_levels: int = MIN_GROUPS - 1) -> Array:
    """Return each row's residuals from a fit without that row. `targets` comes from `target_matrix`.

    Categorical features with more than `max_levels` levels are left out. By default that is every column that could
    mark groups, so that a group effect stays in the residuals.
    """
    usable = [
        column
        for column in features.columns.values()
        if not column.has_levels or len(column.seen_levels()) <= max_levels
    ]
    centred = targets - targets.mean(axis=0)
    fit_rows = np.random.default_rng(0).permutation(len(features))[:_MAX_FITTED_ROWS]
    terms = [spline_terms(column, fit_rows) for column in _most_predictive(usable, centred, fit_rows)]
    design = np.column_stack([np.ones(len(features)), *terms])
    fit_design = design[fit_rows]
    gram = fit_design.T @ fit_design + _RIDGE_PENALTY * np.eye(fit_design.shape[1])
    cholesky_factor = scipy.linalg.cholesky(gram, lower=True, check_finite=False)
    whitened = scipy.linalg.solve_triangular(cholesky_factor, fit_design.T, lower=True, check_finite=False)
    residuals: Array = centred - design @ scipy.linalg.solve_triangular(cholesky_factor.T, whitened @ centred[fit_rows])
    # A linear model's leave-one-out residual is its ordinary residual divided by one minus the row's leverage.
    leverages = (whitened**2).sum(axis=0)
    residuals[fit_rows] /= 1 - leverages[:, None]
    return residuals


def _most_predictive(columns: list[Column], centred_targets: Array, fit_rows: Array) -> list[Column]:
    """Keep the columns of a wide table whose best single term explains most of the target."""
    if len(columns) <= _MAX_COLUMNS:
        return columns
    rows = fit_rows[:_SCREENING_ROWS]

    def explained(column: Column) -> float:
        terms = spline_terms(column.take(rows))
        terms = terms - terms.mean(axis=0)
        return float(
            (((terms.T @ centred_targets[rows]) ** 2).sum(axis=1) / ((terms**2).sum(axis=0) + 1)).max(initial=0)
        )

    return sorted(columns, key=explained, reverse=True)[:_MAX_COLUMNS]
