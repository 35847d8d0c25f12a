"""Signs that a score will not hold on new data: a feature that gives the target away, subjects, and time order."""

import re

import numpy as np
from scipy import special, stats

from service_core.formats.values.labels import names_an_entity
from service_core.steps.statistics import standardised
from service_core.table import Array, Column, Table

_FEWEST_ROWS = 20
_MOST_SUMMED = 5
_MOST_SEARCHED = 500
_CODE_LABEL = re.compile(r"[A-Za-z]{0,12}[ _-]?[0-9]{2,}")


def leaking_features(table: Table, is_classes: bool) -> list[tuple[list[str], str]]:
    """Features that reproduce the target, alone or as a sum, with the evidence."""
    if len(table) < _FEWEST_ROWS:
        return []
    if is_classes:
        # Files are often sorted by class, and ties must not inherit that order.
        table = table.take(np.random.default_rng(0).permutation(len(table)))
        return [([n], "alone separates the classes") for n, c in table.columns.items() if _separates(c, table.y)]
    # One extreme row can hold nearly all of the variance, and anything extreme in that row then seems to explain it.
    trim = max(2, len(table) // 40)
    table = table.take(np.argsort(table.y, kind="stable")[trim:-trim])
    shares = {name: _explained_share(column, table.y) for name, column in table.columns.items()}
    alone = {name: share for name, share in shares.items() if share >= 0.999}
    found = [([name], f"alone explains {share:.2%} of the target's variance") for name, share in alone.items()]
    others = [name for name in table.names_of("number") if name not in alone][:_MOST_SEARCHED]
    if len(summed := _exact_sum(table, others)) > 1:
        found.append((summed, "add up to the target, with suitable weights"))
    return found


def _separates(column: Column, y: Array) -> bool:
    """Sorted by a feature that gives the class away, the classes come in runs."""
    counts = np.bincount(y)
    by_chance = len(y) - float(counts @ counts) / len(y)
    changes = np.count_nonzero(np.diff(y[np.argsort(column.values, kind="stable")]))
    borders = max(len(counts), min(len(column.levels), by_chance / 4))
    return bool(by_chance >= 10 and changes - borders <= 0.02 * by_chance and changes < by_chance / 3)


def _explained_share(column: Column, y: Array) -> float:
    known = ~column.missing()
    x = column.values[known]
    y = y[known]
    if len(x) < max(_FEWEST_ROWS - 4, len(known) / 2) or x.min() == x.max() or y.min() == y.max():
        return 0
    if column.has_levels:
        return _share_between(x, y) if len(np.unique(x)) <= len(x) / 5 else 0
    share = float(np.corrcoef(x, y)[0, 1] ** 2)
    # A logarithm of the target is no straight line, but it keeps the order exactly.
    if 0.1 < share < 0.999 and len(np.unique(y)) >= _FEWEST_ROWS and abs(stats.spearmanr(x, y)[0]) > 1 - 1e-6:
        return 1
    return share


def _share_between(groups: Array, y: Array) -> float:
    """The share of the variance that lies between groups."""
    counts = np.bincount(groups)
    centred = y - y.mean()
    return float((np.bincount(groups, centred)[counts > 0] ** 2 / counts[counts > 0]).sum() / (centred @ centred))


def _exact_sum(table: Table, names: list[str]) -> list[str]:
    """Forward selection on the Gram matrix, until nothing is left of the target."""
    if len(names) < 2:
        return []
    points = standardised(np.column_stack([table.matrix(names), table.y]))
    whole = points.T @ points / len(points)
    gram = whole
    chosen = []
    for _ in range(min(2 * _MOST_SUMMED, len(points) // 4)):
        best = int(np.argmax(gram[:-1, -1] ** 2 / np.maximum(gram.diagonal()[:-1], 1e-9)))
        if gram[best, best] < 1e-9:
            break
        chosen.append(best)
        gram = gram - np.outer(gram[best], gram[best]) / gram[best, best]
        if gram[-1, -1] < 1e-6:
            weights = np.linalg.solve(whole[np.ix_(chosen, chosen)], whole[chosen, -1])
            needed = [names[position] for position, weight in zip(chosen, weights, strict=True) if abs(weight) > 1e-3]
            return needed if len(needed) <= _MOST_SUMMED else []
    return []


def _signal(y: Array, is_classes: bool) -> Array:
    """The target as one number: its rank, which wild values cannot dominate, or "is the commonest class"."""
    return np.asarray(y == np.bincount(y).argmax() if is_classes else stats.rankdata(y), dtype=float)


def subject_effect(name: str, column: Column, y: Array, is_classes: bool) -> tuple[int, float] | None:
    """For an id-like column that repeats: its number of values, and the share of the target's variance between them."""
    has_codes = len(column.levels) >= 20 and all(_CODE_LABEL.fullmatch(level) for level in column.levels[-20:])
    if not (names_an_entity(name) or has_codes):
        return None
    known = ~column.missing()
    values, groups = np.unique(column.values[known], return_inverse=True)
    n, k = len(groups), len(values)
    if k < 8 or n < 1.9 * k or np.ptp(signal := _signal(y, is_classes)[known]) == 0:
        return None
    between = min(_share_between(groups, signal), 1 - 1e-12)
    ratio = between / (k - 1) / ((1 - between) / (n - k))
    correlation = (ratio - 1) / (ratio - 1 + n / k)  # the intraclass correlation
    return (k, correlation) if correlation > 0.2 and special.fdtrc(k - 1, n - k, ratio) < 1e-4 else None


def time_effect(column: Column, y: Array, is_classes: bool) -> float | None:
    """For rows sorted by this date: how closely the target follows the row before."""
    known = ~column.missing()
    steps = np.diff(column.values[known])
    forward, backward = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if len(steps) < 30 or max(forward, backward) < 10 or min(forward, backward) > 0.02 * max(forward, backward):
        return None
    signal = _signal(y, is_classes)[known]
    correlation = float(np.corrcoef(signal[1:], signal[:-1])[0, 1])
    return correlation if correlation > max(0.2, 4 / len(steps) ** 0.5) else None
