"""Features that give the target away."""

from typing import NamedTuple

import numpy as np

from service_core.profile.sums import summed_columns
from service_core.steps.statistics import ranks
from service_core.table import Array, Column, Table

_FEWEST_ROWS = 20


class Leak(NamedTuple):
    columns: list[str]
    evidence: str


def leaking_features(table: Table, is_classes: bool) -> list[Leak]:
    """Features that reproduce the target, alone or as a sum, with the evidence."""
    if len(table) < _FEWEST_ROWS:
        return []
    if is_classes:
        # Files are often sorted by class, and ties must not inherit that order.
        table = table.take(np.random.default_rng(0).permutation(len(table)))
        return [Leak([n], "alone separates the classes") for n, c in table.columns.items() if _separates(c, table.y)]
    # One extreme row can hold nearly all of the variance, and anything extreme in that row then seems to explain it.
    trim = max(2, len(table) // 40)
    table = table.take(np.argsort(table.y, kind="stable")[trim:-trim])
    shares = {name: _explained_share(column, table.y) for name, column in table.columns.items()}
    alone = {name: share for name, share in shares.items() if share >= 0.999}
    found = [Leak([name], f"alone explains {share:.2%} of the target's variance") for name, share in alone.items()]
    others = [name for name in table.names_of("number") if name not in alone]
    if len(summed := summed_columns(table, others)) > 1:
        found.append(Leak(summed, "add up to the target, with suitable weights"))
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
    return 1 if 0.1 < share < 0.999 and _keeps_order(x, y) else share


def _keeps_order(x: Array, y: Array) -> bool:
    """`y` is sorted."""
    if min(np.count_nonzero(np.diff(x) > 0), np.count_nonzero(np.diff(x) < 0)) > len(x) / 10:
        return False
    return len(np.unique(y)) >= _FEWEST_ROWS and abs(np.corrcoef(ranks(x), ranks(y))[0, 1]) > 1 - 1e-6


def _share_between(groups: Array, y: Array) -> float:
    """The share of the variance that lies between groups."""
    counts = np.bincount(groups)
    centred = y - y.mean()
    return float((np.bincount(groups, centred)[counts > 0] ** 2 / counts[counts > 0]).sum() / (centred @ centred))
