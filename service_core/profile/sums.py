"""Features that add up to the target, though some have gaps, or the total was rounded or is mistyped here and there."""

import numpy as np

from service_core.table import Array, Table

_MOST_ROWS = 1_000
_MOST_COLUMNS = 500
_MOST_SUMMED = 6
_FEWEST_ROWS = 16
_UNEXPLAINED = 1e-4  # of the target's variance


def summed_columns(table: Table, names: list[str]) -> list[str]:
    """Forward selection, on the rows that have all of the columns chosen so far."""
    names = names[:_MOST_COLUMNS]
    if len(names) < 2:
        return []
    rows = table.take(slice(None, None, 1 + len(table) // _MOST_ROWS))
    matrix = rows.matrix(names)
    y = rows.y
    fewest = max(_FEWEST_ROWS, len(rows) / 3)
    chosen: list[int] = []
    while len(chosen) < min(_MOST_SUMMED + 2, len(names), len(y) // 4):
        best = _best_addition(matrix, y, chosen, fewest)
        if best is None:
            break
        chosen.append(best)
        is_complete = ~np.isnan(matrix[:, best])
        matrix, y = matrix[is_complete], y[is_complete]
        if _adds_up(matrix[:, chosen], y):
            for column in list(chosen):
                if _adds_up(matrix[:, [other for other in chosen if other != column]], y):
                    chosen.remove(column)
            return [names[column] for column in chosen] if len(chosen) <= _MOST_SUMMED else []
    return []


def _basis(parts: Array) -> Array:
    return np.asarray(np.linalg.qr(np.column_stack([np.ones(len(parts)), parts - parts.mean(axis=0)]))[0])


def _best_addition(matrix: Array, y: Array, chosen: list[int], fewest_rows: float) -> int | None:
    """The column that explains most of what the chosen ones leave."""
    is_known = ~np.isnan(matrix)
    counts = is_known.sum(axis=0)
    filled = np.where(is_known, matrix - np.nansum(matrix, axis=0) / counts.clip(1), 0)
    basis = _basis(matrix[:, chosen])
    new = filled - basis @ (basis.T @ filled)
    sizes = (new**2).sum(axis=0)
    is_open = (counts >= fewest_rows) & (sizes > 1e-12 * (filled**2).sum(axis=0)) & np.isfinite(sizes)
    if not is_open.any():
        return None
    return int(np.where(is_open, ((y - y.mean()) @ new) ** 2 / sizes, -1).argmax())


def _misses(parts: Array, y: Array) -> Array:
    basis = _basis(parts)
    centred = y - y.mean()
    return np.asarray(abs(centred - basis @ (basis.T @ centred)))


def _adds_up(parts: Array, y: Array) -> bool:
    misses = _misses(parts, y)
    values = np.unique(y)
    if len(values) < 4 or misses @ misses > 0.2 * len(y) * y.var():
        return False
    # Rounding is off by half a step at most, and the weights are themselves a little off.
    if len(y) >= 50 and np.quantile(misses, 0.99) <= 0.6 * np.diff(values).min():
        return True
    best_rows = np.argsort(misses)[: len(y) - len(y) // 20]
    return bool((_misses(parts[best_rows], y[best_rows]) ** 2).mean() < _UNEXPLAINED * y[best_rows].var())
