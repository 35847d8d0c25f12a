"""Detecting features whose weighted sum or product equals the target, such as the parts of a total.

Such features leak the target, and `leaks` reports them. The search is forward selection with least squares, and it
allows for missing values, a rounded target and a few mistyped rows. A product is found as a sum of logarithms.
"""

from dataclasses import replace

import numpy as np

from service_core.table import Array, Table

_MAX_ROWS = 1_000  # an identity shows in any sample, so more rows would only cost time
_MAX_COLUMNS = 500  # the search for the best pair is quadratic in this
_MAX_TERMS = 6  # a longer exact fit is more likely a simulation's formula than a subtotal
_SPARE_TERMS = 2  # forward selection may take a wrong column or two first, which are pruned afterwards
_MIN_ROWS = 16  # below this, a few columns can fit anything
_MIN_ROWS_PER_TERM = 4  # with fewer rows for each coefficient, least squares can fit the target by chance
_MIN_TARGET_VALUES = 4  # a target with fewer values is matched "to within rounding" too easily
_MIN_PAIR_R2 = 0.9  # a weaker pair is no better a start than the best single column
_MIN_R2_WITH_TYPOS = 0.8  # a cheap first test, which a few mistyped totals still pass
_TYPO_SHARE = 0.05  # this share of rows may miss the identity by any amount, so that a few typos cannot hide it
_MIN_COMPLETE_DIVISOR = 3  # a third of the rows must have every term, so that no identity rests on a small subset
_MIN_ROWS_FOR_ROUNDING = 50  # with fewer rows, all residuals can be under half a step by chance
_MAX_ROUNDING_ERROR = 0.6  # of the smallest step between targets: half, and a little for the estimated weights
_ROUNDING_QUANTILE = 0.99  # this quantile of the residuals must be within rounding, which lets a stray row pass
# The share of the target's variance that may stay unexplained. Independent measurements carry more noise than that.
# A product gets more room, since a ratio such as a price per square foot is usually stored rounded.
_MAX_UNEXPLAINED_BY_SUM = 1e-4
_MAX_UNEXPLAINED_BY_PRODUCT = 5e-4
# Below these shares of a column's variance, what is left beside other columns is floating-point error: it is collinear.
_MIN_NEW_VARIANCE = 1e-12  # beside the columns that are already chosen
_MIN_PAIR_INDEPENDENCE = 1e-9  # beside the other column of a pair


def summed_columns(table: Table, names: list[str], max_unexplained: float = _MAX_UNEXPLAINED_BY_SUM) -> list[str]:
    """Return the columns among `names` of which the target is a weighted sum, or [] if there are none.

    This is forward selection, each step on the rows that have all of the columns chosen so far.
    """
    names = names[:_MAX_COLUMNS]
    if len(names) < 2:
        return []
    rows = _evenly_spaced_rows(table)
    matrix = rows.matrix(names)
    y = rows.y
    min_rows = max(_MIN_ROWS, len(rows) / _MIN_COMPLETE_DIVISOR)
    chosen: list[int] = []
    while len(chosen) < min(_MAX_TERMS + _SPARE_TERMS, len(names), len(y) // _MIN_ROWS_PER_TERM):
        best = _best_addition(matrix, y, chosen, min_rows)
        if best is None:
            break
        chosen.append(best)
        is_complete = ~np.isnan(matrix[:, best])
        matrix, y = matrix[is_complete], y[is_complete]
        if _adds_up(matrix[:, chosen], y, max_unexplained):
            # Prune each column that the identity holds without.
            for column in list(chosen):
                if _adds_up(matrix[:, [other for other in chosen if other != column]], y, max_unexplained):
                    chosen.remove(column)
            return [names[column] for column in chosen] if len(chosen) <= _MAX_TERMS else []
    return []


def multiplied_columns(table: Table, names: list[str]) -> list[str]:
    """Return the columns among `names` of which the target is a product or a ratio: a sum on the log scale."""
    rows = _evenly_spaced_rows(table.only(names[:_MAX_COLUMNS]).take(table.y != 0))
    if len(rows) < _MIN_ROWS:
        return []
    logs = {name: column.with_values(_log_magnitude(column.values)) for name, column in rows.columns.items()}
    on_log_scale = replace(rows, columns=logs, target=_log_magnitude(rows.y))
    return summed_columns(on_log_scale, list(logs), _MAX_UNEXPLAINED_BY_PRODUCT)


def _evenly_spaced_rows(table: Table) -> Table:
    """Return at most about `_MAX_ROWS` evenly spaced rows."""
    return table.take(slice(None, None, 1 + len(table) // (_MAX_ROWS + 1)))


def _log_magnitude(values: Array) -> Array:
    return np.asarray(np.log(np.where(values == 0, np.nan, abs(values))))


def _basis(terms: Array) -> Array:
    """Return an orthonormal basis of these columns and an intercept."""
    return np.asarray(np.linalg.qr(np.column_stack([np.ones(len(terms)), terms - terms.mean(axis=0)]))[0])


def _best_addition(matrix: Array, y: Array, chosen: list[int], min_rows: float) -> int | None:
    """Return the position of the column that best explains the chosen columns' residuals, or None if none is usable."""
    is_known = ~np.isnan(matrix)
    counts = is_known.sum(axis=0)
    # Centre each column, with missing values at its mean. Then project out the columns that are already chosen.
    filled = np.where(is_known, matrix - np.nansum(matrix, axis=0) / counts.clip(1), 0)
    basis = _basis(matrix[:, chosen])
    orthogonal = filled - basis @ (basis.T @ filled)
    sums_of_squares = (orthogonal**2).sum(axis=0)
    is_usable = (
        (counts >= min_rows)
        & (sums_of_squares > _MIN_NEW_VARIANCE * (filled**2).sum(axis=0))
        & np.isfinite(sums_of_squares)
    )
    if not is_usable.any():
        return None
    usable = np.flatnonzero(is_usable)
    unit_columns = orthogonal[:, usable] / np.sqrt(sums_of_squares[usable])
    centred = y - y.mean()
    correlations = centred @ unit_columns / np.linalg.norm(centred)
    if not chosen:
        # Start from the best pair: `end - start` can equal the target though neither column correlates with it.
        pair_r2 = _pair_r2(unit_columns.T @ unit_columns, correlations)
        if pair_r2.max() > _MIN_PAIR_R2:
            pair = np.unravel_index(pair_r2.argmax(), pair_r2.shape)
            return int(usable[max(pair, key=lambda column: abs(correlations[column]))])
    return int(usable[abs(correlations).argmax()])


def _pair_r2(feature_correlations: Array, target_correlations: Array) -> Array:
    """Return the R² of the target on each pair of columns, from their correlations. Collinear pairs get 0."""
    explained = (
        target_correlations[:, None] ** 2
        + target_correlations**2
        - 2 * np.outer(target_correlations, target_correlations) * feature_correlations
    )
    independence = 1 - feature_correlations**2
    return np.asarray(np.nan_to_num(explained / np.where(independence > _MIN_PAIR_INDEPENDENCE, independence, np.inf)))


def _absolute_residuals(terms: Array, y: Array) -> Array:
    """Return the absolute residuals of a least-squares fit of `y` on `terms` and an intercept."""
    basis = _basis(terms)
    centred = y - y.mean()
    return np.asarray(abs(centred - basis @ (basis.T @ centred)))


def _adds_up(terms: Array, y: Array, max_unexplained: float) -> bool:
    """Whether least squares on `terms` gives `y` to within its rounding, or almost exactly on all but a few rows."""
    residuals = _absolute_residuals(terms, y)
    if residuals @ residuals > (1 - _MIN_R2_WITH_TYPOS) * len(y) * y.var():
        return False
    values = np.unique(y)
    if len(values) < _MIN_TARGET_VALUES:
        return False
    rounding_error = _MAX_ROUNDING_ERROR * np.diff(values).min()
    if len(y) >= _MIN_ROWS_FOR_ROUNDING and np.quantile(residuals, _ROUNDING_QUANTILE) <= rounding_error:
        return True
    best_rows = np.argsort(residuals)[: len(y) - int(_TYPO_SHARE * len(y))]
    error = (_absolute_residuals(terms[best_rows], y[best_rows]) ** 2).mean()
    return bool(error < max_unexplained * y[best_rows].var())
