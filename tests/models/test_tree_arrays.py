"""Trees as arrays. A single row takes another code path than a batch does."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from service_core.models.tree_arrays import join_trees
from service_core.models.trees import Tree, _convert_tree
from service_core.steps.base import Context
from service_core.table import Column, Table


def rows_at(x, y=None):
    return Table({"x": Column("number", np.array(x, dtype=float))}, np.arange(len(x)), y)


@pytest.mark.parametrize("batch_size", [1, 5])
def test_a_value_on_a_threshold_goes_left_as_in_scikit_learn(batch_size):
    x, y = [0, 2, 4, 6, np.nan], np.array([10.0, 20, 30, 40, 50])
    new = [1, 3, 5, 5.5, np.nan]
    tree = Tree(method="tree").fit(rows_at(x, y), Context())
    ours = np.concatenate([tree.predict(rows_at(new[n : n + batch_size])) for n in range(0, 5, batch_size)])
    peer = DecisionTreeRegressor().fit(np.c_[x], y)
    assert list(ours) == list(peer.predict(np.c_[new])) == [10, 20, 30, 40, 50]


def test_the_cost_of_a_row_counts_each_tree_at_its_own_depth():
    x = np.arange(40.0)
    peers = [DecisionTreeRegressor(max_depth=depth).fit(np.c_[x], 2**x) for depth in (1, 3, 12)]
    trees = join_trees([_convert_tree(peer.tree_) for peer in peers])
    n_leaf_values = len(peers)
    assert trees.ops_per_row == sum(peer.get_depth() for peer in peers) + n_leaf_values
