"""Shapley values of single predictions against one reference row ("baseline Shapley").

A feature's contribution is the change in the prediction when the feature goes from its reference value to the row's
own, averaged over the orders in which the features can be changed. The model is treated as a black box, so this works
for every model and needs no training rows. See Sundararajan and Najmi (2020), "The many Shapley values for model
explanation".
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from service_core.table import Array, Column, Table, join_columns

# Up to this many features, all 2^n subsets are evaluated and the values are exact.
_MAX_EXACT_FEATURES = 10
# With more features, about as many subsets are sampled as the largest exact case has.
_SAMPLED_SUBSETS = 2**_MAX_EXACT_FEATURES
_MIN_ORDER_PAIRS = 2  # a pair is a random order of the features and its reverse
# Rows are explained in blocks of about this many cells of model input, which bounds the memory.
_BLOCK_CELLS = 2_000_000


class Design(NamedTuple):
    """The subsets of features on which the model is evaluated. The first subset is empty."""

    subsets: Array  # booleans, subsets by features: true where the feature has the row's own value
    # These have one row for each feature. `before` and `after` are positions in `subsets`, of pairs that differ only in
    # that feature. Its Shapley value is the weighted sum of prediction[after] - prediction[before].
    before: Array
    after: Array
    weights: Array


@lru_cache(maxsize=8)
def design_for(n_features: int) -> Design:
    """Return the subsets for this number of features. They are the same for every row and every request."""
    return _all_subsets(n_features) if n_features <= _MAX_EXACT_FEATURES else _antithetic_orders(n_features)


def count_subsets(n_features: int) -> int:
    """Return the number of predictions that the explanation of one row takes."""
    if n_features <= _MAX_EXACT_FEATURES:
        return int(2**n_features)
    return 2 * _count_order_pairs(n_features) * (n_features + 1)


def _count_order_pairs(n_features: int) -> int:
    return max(_MIN_ORDER_PAIRS, _SAMPLED_SUBSETS // (2 * (n_features + 1)))


def _all_subsets(n_features: int) -> Design:
    """Return the exact design. Subset number i has the features whose bits are set in i."""
    bits = 1 << np.arange(n_features)
    subsets = (np.arange(2**n_features)[:, None] & bits) > 0
    before = np.array([np.flatnonzero(~has_feature) for has_feature in subsets.T])
    # This is the share of all orders in which exactly the features of a subset of this size come first.
    weight_by_size = np.array([1 / (n_features * math.comb(n_features - 1, size)) for size in range(n_features)])
    subset_sizes = subsets.sum(axis=1)
    return Design(subsets, before, after=before + bits[:, None], weights=weight_by_size[subset_sizes[before]])


def _antithetic_orders(n_features: int) -> Design:
    """Return a design that estimates the values from random orders of the features, each with its reverse.

    One such pair is already exact for a model in which at most two features interact at a time.
    """
    rng = np.random.default_rng(0)
    sampled = np.array([rng.permutation(n_features) for _ in range(_count_order_pairs(n_features))])
    positions = np.vstack([sampled, n_features - 1 - sampled])  # each feature's position in each order
    # An order passes through n + 1 subsets, from the empty one to the full one.
    subsets = positions[:, None, :] < np.arange(n_features + 1)[:, None]
    before = (positions + (n_features + 1) * np.arange(len(positions))[:, None]).T
    weights = np.full(before.shape, 1 / len(positions))
    return Design(subsets.reshape(-1, n_features), before, after=before + 1, weights=weights)


def shapley_values(
    predict: Callable[[Table, Array], Array],
    rows: Table,
    reference: Mapping[str, Column],
    features: Sequence[Sequence[str]],
    width: int,
) -> tuple[Array, Array]:
    """Return the prediction for the reference row, and each feature's contribution, for each of `rows`.

    Parameters
    ----------
    predict
        Returns one number for each row of a table. Its second argument holds each row's position in `rows`.
    rows
        The rows to explain. Columns that belong to no feature keep their values throughout.
    reference
        One cell for each column of `features`.
    features
        For each feature, the columns that change together, such as a number and its note column, which keeps `<0.5`.
    width
        The number of columns that the model gets, from which the size of a block is set.
    """
    design = design_for(len(features))
    n_subsets = len(design.subsets)
    rows_per_call = max(1, _BLOCK_CELLS // max(width, len(rows.columns)))
    rows_per_block = max(1, rows_per_call // n_subsets)
    baseline = np.empty(len(rows))
    contributions = np.empty((len(rows), len(features)))
    for start in range(0, len(rows), rows_per_block):
        block = np.arange(start, min(start + rows_per_block, len(rows)))
        mixed = _mixed_rows(rows.take(block), reference, features, design.subsets)
        explained_row = block.repeat(n_subsets)
        # With very wide model input, even the subsets of a single row are predicted in several pieces.
        pieces = [slice(first, first + rows_per_call) for first in range(0, len(mixed), rows_per_call)]
        values = np.concatenate([predict(mixed.take(piece), explained_row[piece]) for piece in pieces])
        values = values.reshape(len(block), n_subsets)
        baseline[block] = values[:, 0]
        contributions[block] = ((values[:, design.after] - values[:, design.before]) * design.weights).sum(axis=2)
    return baseline, contributions


def _mixed_rows(
    rows: Table, reference: Mapping[str, Column], features: Sequence[Sequence[str]], subsets: Array
) -> Table:
    """Repeat each row once for each subset, with the reference values for the features outside that subset."""
    compact = rows.replace_all_columns({name: column.without_unused_levels() for name, column in rows.columns.items()})
    own_rows = np.arange(len(rows)).repeat(len(subsets))
    mixed: dict[str, Column] = {}
    for names, has_own_value in zip(features, subsets.T, strict=True):
        # The reference cell is appended to the column, so it is at the position after the last row.
        sources = np.where(np.tile(has_own_value, len(rows)), own_rows, len(rows))
        mixed |= {name: join_columns([compact[name], reference[name]]).take(sources) for name in names}
    unmixed = compact.without(mixed).take(own_rows)
    return unmixed.replace_all_columns({name: mixed.get(name) or unmixed[name] for name in rows.columns})
