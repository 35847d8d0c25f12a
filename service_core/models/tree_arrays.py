"""The stored form of decision trees, for forests and boosting alike, and prediction from it with numpy alone.

A library's fitted trees are converted to `OneTree` values, which `join_trees` concatenates into one `TreeArrays`. A
node is an integer: n ≥ 0 is split number n, and a negative n is leaf number -1 - n. A path is one row's way down one
tree, and prediction advances many paths at once.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from service_core.documents.base import Document
from service_core.models.arrays import Integers, Matrix, Numbers
from service_core.table import Array

_PATHS_PER_BLOCK = 1 << 15  # paths that are followed at once, so that their arrays fit the cache
_MAX_SPLITS_AT_ONCE = 20_000  # up to this many, a single row is tested against every split in one operation
_LEVELS_PER_CHECK = 8  # levels to descend between checks of whether every tree has reached a leaf
_MAX_MEASURED_DEPTH = 200  # `ops_per_row` stops measuring the depth here, and assumes the worst
_MAX_THRESHOLD = 1e300  # JSON has no infinity, which is the threshold that separates missing values from all others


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
        if any(len(array) != n_splits for array in (self.thresholds, self.gaps_go_right, self.left, self.right)):
            raise ValueError("`columns`, `thresholds`, `gaps_go_right`, `left` and `right` must be equally long.")
        nodes = np.concatenate([self.roots, self.left, self.right])
        if not len(self.roots) or nodes.max() >= n_splits or nodes.min() < -len(self.leaves):
            raise ValueError("A tree refers to a node that does not exist.")
        if self.columns.min(initial=0) < 0:
            raise ValueError("A split's column is a position, from 0.")
        for children in (self.left, self.right):
            if ((children >= 0) & (children <= np.arange(n_splits))).any():
                raise ValueError("A split's nodes must come after it, or a path could run in a cycle.")
        if np.bincount(nodes[nodes >= 0]).max(initial=0) > 1:
            raise ValueError("A split has one place in one tree, and cannot be shared.")
        return self

    @cached_property
    def _children(self) -> Array:
        """The left and right nodes, interleaved: split n leads to the entries 2n and 2n + 1."""
        return np.column_stack([self.left, self.right]).ravel()

    @cached_property
    def ops_per_row(self) -> int:
        """An upper bound on the splits that one row passes, plus the leaf values that are summed for it."""
        n_operations = len(self.roots) * len(self.leaves[0])
        # `nodes` are those at one depth, and `trees` says which tree each of them belongs to.
        nodes, trees = self.roots, np.arange(len(self.roots))
        for _ in range(_MAX_MEASURED_DEPTH):
            is_split = nodes >= 0
            if not is_split.any():
                return n_operations
            # A row passes at most one split of each tree at this depth.
            n_operations += len(np.unique(trees[is_split]))
            nodes = np.concatenate([self.left[nodes[is_split]], self.right[nodes[is_split]]])
            trees = np.tile(trees[is_split], 2)
        # A very deep tree is charged for all of its splits, and each level also has a fixed cost.
        return (len(self.roots) + 1_000) * len(self.columns)

    def leaf_values(self, matrix: Array) -> Iterator[Array]:
        """For each block of rows, yield the values of the leaves that they reach, shaped (trees, rows, values)."""
        if self.columns.max(initial=0) >= matrix.shape[1]:
            raise IndexError("a tree splits on a column that the pipeline does not have")
        rows_per_block = max(1, _PATHS_PER_BLOCK // len(self.roots))
        for start in range(0, max(len(matrix), 1), rows_per_block):
            rows = matrix[start : start + rows_per_block]
            use_one_row_method = len(rows) == 1 and len(self.columns) <= _MAX_SPLITS_AT_ONCE
            yield self.leaves[self._leaves_of_one_row(rows[0]) if use_one_row_method else self._leaves_reached(rows)]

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
        # For each unfinished path, the offset of its row in `cells`. Paths are ordered by tree, and then by row.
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
    """Convert a tree from scikit-learn's layout, in which splits and leaves share one list, to `OneTree`'s.

    Each array of `nodes` has one entry for every node, and `left` and `right` are positions in that list.
    """
    new_numbers = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
    is_split = ~is_leaf
    return OneTree(
        columns=nodes.columns[is_split],
        thresholds=nodes.thresholds[is_split],
        gaps_go_right=nodes.gaps_go_right[is_split],
        left=new_numbers[nodes.left[is_split]],
        right=new_numbers[nodes.right[is_split]],
        leaves=nodes.leaves[is_leaf],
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
        thresholds=joined.thresholds.clip(-_MAX_THRESHOLD, _MAX_THRESHOLD),
        gaps_go_right=joined.gaps_go_right.astype(np.int8),
        left=renumbered(joined.left),
        right=renumbered(joined.right),
        leaves=joined.leaves,
    )


def sum_in_order(values: Array) -> Array:
    """Sum over the first axis in a fixed order. `sum` picks its order by shape, so results would vary by batch size."""
    return np.asarray(np.add.accumulate(values, axis=0)[-1])
