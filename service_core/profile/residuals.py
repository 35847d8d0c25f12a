"""What a smooth model of the features leaves unexplained. Groups and time order show in that, not in the target."""

import numpy as np
import scipy

from service_core.steps.statistics import ranks, sorted_present
from service_core.table import Array, Column, Table

FEWEST_GROUPS = 8
_MOST_FITTED_ROWS = 3_000
_MOST_COLUMNS = 40
_MOST_CLASSES = 4
_KNOTS = np.linspace(0, 1, 5)
_PENALTY = 0.3


def signals(y: Array, is_classes: bool) -> Array:
    """The target as columns of numbers: its rank, which wild values cannot dominate, or its commonest classes."""
    if not is_classes:
        return ranks(y)[:, None] / len(y)
    counts = np.bincount(y)
    commonest = np.argsort(-counts, kind="stable")[: min(len(counts) - 1, _MOST_CLASSES)]
    return np.asarray(1.0 * (y[:, None] == commonest))


def smooth_terms(column: Column, fitted: Array | slice = slice(None)) -> Array:
    """A broken line with corners at the quartiles of the `fitted` rows; or, for labels, a flag for each."""
    if column.has_levels:
        return np.asarray(1.0 * (column.values[:, None] == np.unique(column.values[fitted])))
    ordered = sorted_present(column.values[fitted])
    knots = np.unique(ordered[(_KNOTS * (len(ordered) - 1)).astype(int)]) if len(ordered) else ordered
    ramps = ((column.values[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    gaps = column.missing()
    return np.column_stack([np.nan_to_num(ramps), gaps]) if gaps.any() else ramps


def held_out_residuals(features: Table, targets: Array) -> Array:
    """Each row's residual from a ridge fit without it. Labels with enough levels to be groups are left out."""
    usable = [c for c in features.columns.values() if not c.has_levels or len(c.seen_levels()) < FEWEST_GROUPS]
    centred = targets - targets.mean(axis=0)
    fitted = np.random.default_rng(0).permutation(len(features))[:_MOST_FITTED_ROWS]
    terms = [smooth_terms(column, fitted) for column in _most_telling(usable, centred, fitted)]
    design = np.column_stack([np.ones(len(features)), *terms])
    rows = design[fitted]
    root = scipy.linalg.cholesky(rows.T @ rows + _PENALTY * np.eye(rows.shape[1]), lower=True, check_finite=False)
    whitened = scipy.linalg.solve_triangular(root, rows.T, lower=True, check_finite=False)
    residuals: Array = centred - design @ scipy.linalg.solve_triangular(root.T, whitened @ centred[fitted])
    residuals[fitted] /= 1 - (whitened**2).sum(axis=0)[:, None]
    return residuals


def _most_telling(columns: list[Column], centred: Array, fitted: Array) -> list[Column]:
    if len(columns) <= _MOST_COLUMNS:
        return columns
    rows = fitted[:500]

    def strength(column: Column) -> float:
        terms = smooth_terms(column.take(rows))
        terms = terms - terms.mean(axis=0)
        return float((((terms.T @ centred[rows]) ** 2).sum(axis=1) / ((terms**2).sum(axis=0) + 1)).max(initial=0))

    return sorted(columns, key=strength, reverse=True)[:_MOST_COLUMNS]
