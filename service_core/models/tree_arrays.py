"""Decision trees as plain arrays, for forests and boosting alike."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from service_core.documents.base import Document
from service_core.models.arrays import Integers, Matrix, Numbers
from service_core.table import Array

_BLOCK_PATHS = 1 << 15  # paths that are followed at once, so that their arrays fit the cache
_MAX_SPLITS_AT_ONCE = 20_000  # up to this many, a single row is tested against every split in one operation
_LEVELS_PER_CHECK = 8  # levels to descend between checks of whether every tree has reached a leaf
_MAX_MEASURED_DEPTH = 200
_LARGEST = 1e300  # stands for the infinite threshold that separates missing values from all others


class TreeArrays(Document):
    """The splits and leaves of all trees, concatenated. A node n ≥ 0 is split n; below 0, it is leaf -1 - n."""

    roots: Integers
    """Each tree's first node."""
    columns: Integers
    """Each split's column, as a position among the model's `features`."""
    thresholds: Numbers
    """Each split's threshold. Values up to it go left."""
    gaps_go_right: Integers
    """For each split, 1 if a missing value goes right."""
    left: Integers
    """Each split's left node."""
    right: Integers
    """Each split's right node."""
    leaves: Matrix
    """Each leaf's values."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        n_splits = len(self.columns)
        if any(len(each) != n_splits for each in (self.thresholds, self.gaps_go_right, self.left, self.right)):
            raise ValueError("`columns`, `thresholds`, `gaps_go_right`, `left` and `right` must be equally long.")
        nodes = np.concatenate([self.roots, self.left, self.right])
        if not len(self.roots) or nodes.max() >= n_splits or nodes.min() < -len(self.leaves):
            raise ValueError("A tree refers to a node that does not exist.")
        if self.columns.min(initial=0) < 0:
            raise ValueError("A split's column is a position, from 0.")
        for children in (self.left, self.right):
            if ((children >= 0) & (children <= np.arange(n_splits))).any():
                raise ValueError("A split's nodes must come after it, or a path could run in a cycle.")
        return self

    @cached_property
    def _children(self) -> Array:
        return np.column_stack([self.left, self.right]).ravel()

    @cached_property
    def ops_per_row(self) -> int:
        """An upper bound on the splits that one row passes, plus the leaf values that are summed for it."""
        level = self.roots
        for depth in range(_MAX_MEASURED_DEPTH):
            splits = np.unique(level[level >= 0])
            if not len(splits):
                return len(self.roots) * (depth + len(self.leaves[0]))
            level = np.concatenate([self.left[splits], self.right[splits]])
        # A very deep tree is charged for all of its splits, and each level also has a fixed cost.
        return (len(self.roots) + 1_000) * len(self.columns)

    def leaf_values(self, matrix: Array) -> Iterator[Array]:
        """For each block of rows, yield the leaves that they reach, with the shape (trees, rows, values)."""
        if self.columns.max(initial=0) >= matrix.shape[1]:
            raise IndexError("a tree splits on a column that the pipeline does not have")
        step = max(1, _BLOCK_PATHS // len(self.roots))
        for start in range(0, max(len(matrix), 1), step):
            rows = matrix[start : start + step]
            is_alone = len(rows) == 1 and len(self.columns) <= _MAX_SPLITS_AT_ONCE
            yield self.leaves[self._leaves_of_one_row(rows[0]) if is_alone else self._leaves_reached(rows)]

    def _leaves_of_one_row(self, row: Array) -> Array:
        """Return each tree's leaf for one row. Evaluating all splits at once saves most of the numpy calls."""
        values = row.take(self.columns)
        goes_right = np.where(np.isnan(values), self.gaps_go_right, values > self.thresholds)
        # A leaf is a negative index into the end of this array, where it leads to itself.
        next_nodes = np.concatenate([np.where(goes_right, self.right, self.left), np.arange(-len(self.leaves), 0)])
        nodes = self.roots
        while nodes.max() >= 0:
            for _ in range(_LEVELS_PER_CHECK):
                nodes = next_nodes.take(nodes)
        return np.asarray(-1 - nodes)[:, None]

    def _leaves_reached(self, rows: Array) -> Array:
        """Return each tree's leaf for each row, by moving all paths down one level at a time."""
        cells = rows.ravel()
        has_missing = np.isnan(cells).any()
        nodes = self.roots.repeat(len(rows))
        paths = np.flatnonzero(nodes >= 0)
        splits = nodes[paths]
        row_starts = paths % max(len(rows), 1) * rows.shape[1]
        while len(paths):
            values = cells.take(row_starts + self.columns.take(splits))
            goes_right = values > self.thresholds.take(splits)
            if has_missing:
                goes_right |= np.isnan(values) & (self.gaps_go_right.take(splits) > 0)
            nodes[paths] = reached = self._children.take(2 * splits + goes_right)
            unfinished = np.flatnonzero(reached >= 0)
            paths = paths.take(unfinished)
            splits = reached.take(unfinished)
            row_starts = row_starts.take(unfinished)
        return np.asarray(-1 - nodes).reshape(len(self.roots), len(rows))


class OneTree(NamedTuple):
    """A tree with its own numbering of nodes, in which the first split, or the only leaf, is the root."""

    columns: Array
    thresholds: Array
    gaps_go_right: Array
    left: Array
    right: Array
    leaves: Array


def from_node_list(is_leaf: Array, nodes: OneTree) -> OneTree:
    """Convert a tree from a layout in which splits and leaves share one list, as in scikit-learn."""
    numbers = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
    splits = ~is_leaf
    return OneTree(
        nodes.columns[splits],
        nodes.thresholds[splits],
        nodes.gaps_go_right[splits],
        numbers[nodes.left[splits]],
        numbers[nodes.right[splits]],
        nodes.leaves[is_leaf],
    )


def join_trees(trees: Sequence[OneTree]) -> TreeArrays:
    """Concatenate trees, and renumber their nodes."""
    n_splits = np.array([len(tree.columns) for tree in trees])
    n_leaves = np.array([len(tree.leaves) for tree in trees])
    first_splits = np.cumsum(n_splits) - n_splits
    first_leaves = np.cumsum(n_leaves) - n_leaves
    joined = OneTree(*map(np.concatenate, zip(*trees, strict=True)))

    def renumbered(nodes: Array) -> Array:
        shifts = np.where(nodes >= 0, first_splits.repeat(n_splits), -first_leaves.repeat(n_splits))
        return np.asarray(nodes + shifts)

    return TreeArrays(
        roots=np.where(n_splits > 0, first_splits, -1 - first_leaves),
        columns=joined.columns.astype(np.intp),
        thresholds=joined.thresholds.clip(-_LARGEST, _LARGEST),
        gaps_go_right=joined.gaps_go_right.astype(np.int8),
        left=renumbered(joined.left),
        right=renumbered(joined.right),
        leaves=joined.leaves,
    )


def sum_in_order(values: Array) -> Array:
    """Sum over the first axis in a fixed order. `sum` picks its order by shape, so results would vary by batch size."""
    return np.asarray(np.add.accumulate(values, axis=0)[-1])
