"""Leave-one-out residuals of a quick additive model: ridge regression on linear splines of the features.

Groups and time order show in what the features leave unexplained, not in the target itself.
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
_KNOT_QUANTILES = np.linspace(0, 1, 5)
_RIDGE_PENALTY = 0.3  # small beside terms in [0, 1], but it keeps collinear terms solvable


def target_matrix(y: Array, is_classification: bool) -> Array:
    """Encode the target as columns: its ranks, which outliers cannot dominate, or indicators of its largest classes."""
    if not is_classification:
        return ranks(y)[:, None] / len(y)
    counts = np.bincount(y)
    largest = np.argsort(-counts, kind="stable")[: min(len(counts) - 1, _MAX_CLASSES)]
    return np.asarray(1.0 * (y[:, None] == largest))


def spline_terms(column: Column, fitted: Array | slice = slice(None)) -> Array:
    """Return a linear spline basis with knots at the quartiles of the `fitted` rows, or one-hot columns for labels."""
    if column.has_levels:
        return np.asarray(1.0 * (column.values[:, None] == np.unique(column.values[fitted])))
    ordered = sorted_present(column.values[fitted])
    knots = np.unique(ordered[(_KNOT_QUANTILES * (len(ordered) - 1)).astype(int)]) if len(ordered) else ordered
    ramps = ((column.values[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    is_missing = column.missing()
    return np.column_stack([np.nan_to_num(ramps), is_missing]) if is_missing.any() else ramps


def held_out_residuals(features: Table, targets: Array, max_levels: int = MIN_GROUPS - 1) -> Array:
    """Return each row's residuals from a fit without that row.

    Labels with more than `max_levels` levels are left out. By default that is every column that could mark groups.
    """
    usable = [c for c in features.columns.values() if not c.has_levels or len(c.seen_levels()) <= max_levels]
    centred = targets - targets.mean(axis=0)
    fitted = np.random.default_rng(0).permutation(len(features))[:_MAX_FITTED_ROWS]
    terms = [spline_terms(column, fitted) for column in _most_predictive(usable, centred, fitted)]
    design = np.column_stack([np.ones(len(features)), *terms])
    rows = design[fitted]
    gram = rows.T @ rows + _RIDGE_PENALTY * np.eye(rows.shape[1])
    root = scipy.linalg.cholesky(gram, lower=True, check_finite=False)
    whitened = scipy.linalg.solve_triangular(root, rows.T, lower=True, check_finite=False)
    residuals: Array = centred - design @ scipy.linalg.solve_triangular(root.T, whitened @ centred[fitted])
    # A linear model's leave-one-out residual is its ordinary residual divided by one minus the row's leverage.
    leverages = (whitened**2).sum(axis=0)
    residuals[fitted] /= 1 - leverages[:, None]
    return residuals


def _most_predictive(columns: list[Column], centred: Array, fitted: Array) -> list[Column]:
    """Keep the columns of a wide table whose best single term explains most of the target."""
    if len(columns) <= _MAX_COLUMNS:
        return columns
    rows = fitted[:_SCREENING_ROWS]

    def explained(column: Column) -> float:
        terms = spline_terms(column.take(rows))
        terms = terms - terms.mean(axis=0)
        return float((((terms.T @ centred[rows]) ** 2).sum(axis=1) / ((terms**2).sum(axis=0) + 1)).max(initial=0))

    return sorted(columns, key=explained, reverse=True)[:_MAX_COLUMNS]
