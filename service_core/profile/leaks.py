"""Detecting target leakage: features that were computed from the target, or recorded after it was known.

`certain_leaks` finds patterns that an honest feature (one that does not leak) almost never has. `possible_leaks` finds
features that are suspiciously strong, which an honest feature can be too. `findings.py` turns both into warnings.
Both take a table of features with the target in `table.y`. The main thresholds were set on the tuning half of
benchmarks/warning_cases.py.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from service_core.problems import listed, quoted
from service_core.profile.dependence import time_columns
from service_core.profile.residuals import held_out_residuals, target_matrix
from service_core.profile.sums import multiplied_columns, summed_columns
from service_core.steps.statistics import ranks
from service_core.table import Array, Column, Table

_MIN_ROWS = 20  # in a smaller table, an honest feature can match the target by chance
_TRIMMED_SHARE = 0.025  # at each end of the target; one extreme row could otherwise hold nearly all of its variance
_MIN_TRIMMED_ROWS = 2  # at each end, so that a small table loses its extremes too
_MIN_KNOWN_ROWS = _MIN_ROWS - 2 * _MIN_TRIMMED_ROWS  # what trimming leaves of the smallest table
_MIN_KNOWN_SHARE = 0.5  # a column that is mostly missing cannot give the target away for most rows
_MIN_COPY_R2 = 0.999  # a copy in other units, after rounding, which an independent measurement rarely matches
_MIN_ROWS_PER_LEVEL = 5  # with fewer, a category's means fit any target
_MIN_MONOTONE_CORRELATION = 1 - 1e-6  # Spearman's: the ranks must be the same but for a rare tie or swap
_ROWS_PER_REVERSAL = 10  # a cheap first test: a column that reverses more often than once in this many is not ranked
_MAX_DECIMALS = 6  # values that need this many decimal places count as unrounded
_DECIMALS_TOLERANCE = 1e-12  # relative; it allows for decimal fractions that floats cannot hold exactly

# With the rows sorted by a feature that separates the classes, the class seldom changes from one row to the next.
_MIN_CLASS_CHANGES = 10  # expected by chance; with fewer, the rows outside the largest class could separate by luck
_MIN_CHANGE_REDUCTION = 3  # a column must cut the changes that chance would give by this factor to be considered
_MIN_LEVEL_CHANGE_REDUCTION = 4  # the same for a category; it rules out ids, whose tiny levels are pure by chance
_MAX_STRAY_SHARE = 0.002  # of the class changes that chance would give; it allows for a mistyped row in thousands

# A column that is recorded after the outcome is filled in for one class, and almost never for the others.
_MIN_COVERAGE = 0.4  # of that class; honest columns that mark a smaller part of one class are common
_MAX_RATE_RATIO = 0.02  # the other classes' rate over that class's, which allows for a few corrected records
_MIN_PURITY = 0.9  # of the filled rows; it keeps a rare class's strong but honest sign from counting
_SIGNIFICANCE = 1e-7  # strict, since every column is tested against every class
_MIN_DEFAULT_LABEL_DIVISOR = 3  # a label on over a third of the rows may be a default that stands for "not filled in"
_MIN_ZERO_SHARE = 0.2  # a numeric target with this many zeros, such as a claim's amount, also records an event

# A noisy copy predicts the target well alone, and far better than all other features together.
_MAX_COPY_LOSS = 0.08  # regression, as a share of the baseline's; noise of a quarter of the target's SD leaves 0.06
_MAX_CLASS_COPY_LOSS = 0.3  # classification; flipping 5% of the labels leaves 0.2 to 0.3
_MIN_LOSS_RATIO = {"regression": 5, "classification": 3}  # the other features' loss over the copy's
_MIN_OTHER_FEATURES = 2  # with fewer, the strong feature is simply what the table is about
_SCREENING_ROWS = 2_000  # enough to tell a loss of 0.08 from one of 0.1
_SCREENING_SLACK = 1.5  # the estimate made without a fit is rough, so it may exceed the limit on the loss this much
_MIN_R2_FOR_RANKING = 0.3  # a column that correlates less is not worth sorting for its rank correlation
_MAX_LEVELS = 50  # for one-hot terms in the comparison model, whose cost grows with their square


class Leak(NamedTuple):
    """Features that give the target away."""

    columns: list[str]
    evidence: str  # continues a sentence that starts with the columns' names


def certain_leaks(table: Table, classes: Sequence[str]) -> list[Leak]:
    """Find features that reproduce the target, or that are filled in for only one of two classes.

    `classes` are the target's labels, and are empty for regression.
    """
    if len(table) < _MIN_ROWS:
        return []
    if not classes:
        return list(_arithmetic_leaks(_without_extreme_targets(table)))
    table = _shuffled(table)
    leaks = []
    for name, column in table.columns.items():
        if _separates_classes(column, table.y):
            leaks.append(Leak([name], "alone separates the classes"))
        elif len(classes) == 2 and (evidence := _recorded_after_outcome(column, table.y, list(map(quoted, classes)))):
            leaks.append(Leak([name], evidence))
    return leaks


def possible_leaks(table: Table, classes: Sequence[str]) -> list[Leak]:
    """Find features that may be a noisy copy of the target, or a consequence of it. Drop certain leaks beforehand."""
    if len(table) < _MIN_ROWS:
        return []
    leaks = list(_possibly_recorded_afterwards(table, classes))
    rows = _shuffled(table).take(slice(_SCREENING_ROWS))
    copy = _noisy_copy(rows if classes else _without_extreme_targets(rows), is_classification=bool(classes))
    return [*leaks, copy] if copy and all(copy.columns != leak.columns for leak in leaks) else leaks


def _shuffled(table: Table) -> Table:
    """Shuffle the rows. Files are often sorted by class, and tied values must not inherit that order."""
    return table.take(np.random.default_rng(0).permutation(len(table)))


def _without_extreme_targets(table: Table) -> Table:
    """Sort the rows by their target, and leave out both ends."""
    trimmed = max(_MIN_TRIMMED_ROWS, int(_TRIMMED_SHARE * len(table)))
    return table.take(np.argsort(table.y, kind="stable")[trimmed:-trimmed])


def _arithmetic_leaks(table: Table) -> Iterator[Leak]:
    """Yield the features that give a numeric target alone, as a sum, or as a product. The rows are sorted by target."""
    scores = {name: _r2_alone(column, table.y) for name, column in table.columns.items()}
    copies = {name: r2 for name, r2 in scores.items() if r2 >= _MIN_COPY_R2}
    for name, r2 in copies.items():
        yield Leak([name], f"alone explains {r2:.2%} of the target's variance")
    numbers = [name for name in table.names_of("number") if name not in copies]
    # A total may have several breakdowns, and one that is left over would pass for a product.
    while len(terms := summed_columns(table, numbers)) > 1:
        yield Leak(terms, "add up to the target, with suitable weights")
        numbers = [name for name in numbers if name not in terms]
    if len(factors := multiplied_columns(table, numbers)) > 1:
        # A factor with more decimals than the target is the quotient, and the others may be honest features.
        quotients = [name for name in factors if _decimals(table[name].present()) > _decimals(table.y)]
        if len(quotients) == 1:
            others = [name for name in factors if name not in quotients]
            yield Leak(quotients, f"gives the target when it is multiplied or divided by {listed(others)}")
        else:
            yield Leak(factors, "give the target as a product or a ratio")


def _decimals(values: Array) -> int:
    """Return how many decimal places the values need, up to `_MAX_DECIMALS`."""
    for places in range(_MAX_DECIMALS):
        if np.allclose(values.round(places), values, rtol=_DECIMALS_TOLERANCE, atol=0):
            return places
    return _MAX_DECIMALS


def _r2_alone(column: Column, y: Array) -> float:
    """Return the share of the target's variance that one column explains, or 0 if the column is mostly missing.

    A monotone function of the target scores 1, but is recognised only if the rows are sorted by target.
    """
    is_known = ~column.missing()
    x = column.values[is_known]
    y = y[is_known]
    if len(x) < max(_MIN_KNOWN_ROWS, _MIN_KNOWN_SHARE * len(is_known)) or x.min() == x.max() or y.min() == y.max():
        return 0
    if column.has_levels:
        return _correlation_ratio(x, y) if len(np.unique(x)) <= len(x) / _MIN_ROWS_PER_LEVEL else 0
    r2 = float(np.corrcoef(x, y)[0, 1] ** 2)
    # A logarithm of the target is not linear in it, but has exactly the same ranks.
    return 1 if r2 < _MIN_COPY_R2 and _has_same_ranks(x, y) else r2


def _has_same_ranks(x: Array, sorted_y: Array) -> bool:
    """Whether `x` is a monotone function of the target, by Spearman's correlation. The rows are sorted by target."""
    steps = np.diff(x)
    n_reversals = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    is_nearly_monotone = n_reversals <= len(x) / _ROWS_PER_REVERSAL
    if not is_nearly_monotone or len(np.unique(sorted_y)) < _MIN_ROWS:
        return False
    return bool(abs(np.corrcoef(ranks(x), ranks(sorted_y))[0, 1]) > _MIN_MONOTONE_CORRELATION)


def _correlation_ratio(groups: Array, y: Array) -> float:
    """Return η², the share of the variance of `y` that lies between groups."""
    counts = np.bincount(groups)
    centred = y - y.mean()
    return float((np.bincount(groups, centred)[counts > 0] ** 2 / counts[counts > 0]).sum() / (centred @ centred))


def _class_changes(column: Column, y: Array) -> tuple[int, float]:
    """Sort the rows by `column`, and count how often the class changes. Also return the count that chance would give.

    This is the statistic of the Wald-Wolfowitz runs test.
    """
    counts = np.bincount(y)
    by_chance = len(y) - float(counts @ counts) / len(y)
    return int(np.count_nonzero(np.diff(y[np.argsort(column.values, kind="stable")]))), by_chance


def _separates_classes(column: Column, y: Array) -> bool:
    """Whether each class is one range of the column's values, or each of its levels has only one class."""
    changes, by_chance = _class_changes(column, y)
    if by_chance < _MIN_CLASS_CHANGES or changes >= by_chance / _MIN_CHANGE_REDUCTION:
        return False
    n_classes = y.max() + 1
    if not column.has_levels:
        return bool(changes <= n_classes + _MAX_STRAY_SHARE * by_chance)
    order = np.argsort(column.values, kind="stable")
    changes_within_levels = np.count_nonzero((np.diff(y[order]) != 0) & (np.diff(column.values[order]) == 0))
    levels_are_pure = changes_within_levels <= _MAX_STRAY_SHARE * by_chance
    return bool(levels_are_pure and changes <= max(n_classes, by_chance / _MIN_LEVEL_CHANGE_REDUCTION))


def _recorded_after_outcome(column: Column, y: Array, outcomes: Sequence[str]) -> str | None:
    """Return the evidence that a column is filled in for only one outcome, as a refund is, or None if there is none.

    `y` is each row's position in `outcomes`, which names the outcomes for the message.
    """
    outcome_sizes = np.bincount(y, minlength=len(outcomes))
    for state, is_in_state in _fill_states(column):
        counts = np.bincount(y[is_in_state], minlength=len(outcomes))
        outcome = int((counts / outcome_sizes.clip(1)).argmax())
        n_inside, n_outside = int(counts[outcome]), int(counts.sum() - counts[outcome])
        coverage = n_inside / max(outcome_sizes[outcome], 1)
        rate_outside = n_outside / max(len(y) - outcome_sizes[outcome], 1)
        is_exclusive = rate_outside <= _MAX_RATE_RATIO * coverage and n_inside >= _MIN_PURITY * counts.sum()
        if coverage < _MIN_COVERAGE or not is_exclusive:
            continue
        # A binomial test of that outcome's share among these rows, against its share of all rows.
        if scipy.special.bdtrc(n_inside - 1, counts.sum(), outcome_sizes[outcome] / len(y)) < _SIGNIFICANCE:
            return (
                f"is {state} in {coverage:.0%} of the rows whose target is {outcomes[outcome]}, and in "
                f"{f'{rate_outside:.1%}' if n_outside else 'none'} of the others, as if it were recorded afterwards"
            )
    return None


def _fill_states(column: Column) -> Iterator[tuple[str, Array]]:
    """Yield each way in which a row can count as filled in or left blank: its name, and the rows in that state."""
    is_missing = column.missing()
    if is_missing.any():
        yield "present", ~is_missing
        yield "missing", is_missing
    # A flag has no blank state: either of its values may simply be a strong sign of one class.
    if column.kind == "number":
        is_filled = ~is_missing & (column.values != 0)
        filled = column.values[is_filled]
        if 0 < len(filled) < len(is_filled) - is_missing.sum() and filled.min() < filled.max():
            yield "other than 0", is_filled
    elif column.has_levels and len(counts := column.level_counts()) > 2:
        commonest = int(counts.argmax())
        if counts[commonest] > len(is_missing) / _MIN_DEFAULT_LABEL_DIVISOR:
            yield f"other than {quoted(column.levels[commonest])}", ~is_missing & (column.values != commonest)


def _possibly_recorded_afterwards(table: Table, classes: Sequence[str]) -> Iterator[Leak]:
    """Yield the features that are filled in for one of many classes only, or only where a numeric target is not 0.

    Neither is certain: one kind of product may be the only one with a screen size.
    """
    if len(classes) > 2:
        y, outcomes = table.y, list(map(quoted, classes))
    elif not classes and _MIN_ZERO_SHARE <= np.mean(table.y == 0) < 1:
        y, outcomes = (table.y != 0).astype(int), ["0", "not 0"]
    else:
        return
    for name, column in table.columns.items():
        if evidence := _recorded_after_outcome(column, y, outcomes):
            yield Leak([name], evidence)


def _noisy_copy(rows: Table, *, is_classification: bool) -> Leak | None:
    """Return the strongest feature as a leak if it predicts far better alone than all the others together, or None.

    Losses are shares of the baseline's loss, where the baseline predicts the mean.
    """
    if len(rows.columns) <= _MIN_OTHER_FEATURES:
        return None
    rough_losses = {name: _rough_loss(column, rows.y, is_classification) for name, column in rows.columns.items()}
    name = min(rough_losses, key=rough_losses.__getitem__)
    max_loss = _MAX_CLASS_COPY_LOSS if is_classification else _MAX_COPY_LOSS
    # A trend in time can be this strong too, and the `time_order` warning reports it.
    if rough_losses[name] > _SCREENING_SLACK * max_loss or time_columns(rows.only([name])):
        return None
    # Additive noise spoils a skewed target's ranks, and relative noise its values, so both scales are tried.
    target_encodings = [target_matrix(rows.y, is_classification)] + ([] if is_classification else [rows.y[:, None]])
    for targets in target_encodings:
        baseline = targets.var(axis=0).sum()
        loss_alone = _loss(rows.only([name]), targets) / baseline
        if not loss_alone <= max_loss:
            continue
        loss_of_others = min(1.0, _loss(rows.without({name}), targets) / baseline)
        if loss_of_others >= _MIN_LOSS_RATIO["classification" if is_classification else "regression"] * loss_alone:
            evidence = (
                f"alone explains {1 - loss_alone:.1%} of the target, "
                f"and all other features together {1 - loss_of_others:.0%}"
            )
            return Leak([name], evidence)
    return None


def _rough_loss(column: Column, y: Array, is_classification: bool) -> float:
    """Estimate, without a fit, the loss of a model on this column alone, as a share of the baseline's."""
    if is_classification:
        changes, by_chance = _class_changes(column, y)
        return changes / by_chance if by_chance >= _MIN_CLASS_CHANGES else 1
    r2 = _r2_alone(column, y)
    if r2 > _MIN_R2_FOR_RANKING and not column.has_levels:
        ranked = column.with_values(np.where(column.missing(), np.nan, ranks(column.values)))
        r2 = max(r2, _r2_alone(ranked, ranks(y)))
    return 1 - r2 if np.isfinite(r2) else 1


def _loss(features: Table, targets: Array) -> float:
    """Return the leave-one-out squared error of a quick additive model on these features."""
    return float((held_out_residuals(features, targets, max_levels=_MAX_LEVELS) ** 2).mean(axis=0).sum())
