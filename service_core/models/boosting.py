"""Gradient-boosted trees."""

from typing import Any, Literal

import numpy as np
from pydantic import Field
from sklearn import ensemble

from service_core.documents.base import optional
from service_core.models.base import Fitted, Link, Model, link_for, through_link
from service_core.models.tree_arrays import OneTree, TreeArrays, from_node_list, join_trees, sum_in_order
from service_core.steps.base import Context
from service_core.table import Array, Table


class BoostedTrees(Fitted):
    """Scores that are sums of the leaves that a row reaches."""

    family: Literal["boosted_trees"]
    """The form that the numbers take."""
    link: Link
    """How scores become predictions. Under `logistic` the score is the log-odds of the second class."""
    n_scores: int = Field(ge=1)
    """1 or, under `softmax`, the number of classes. The trees take turns at adding to each score."""
    trees: TreeArrays
    """The trees. A leaf holds one number."""

    def predict(self, table: Table) -> Array:
        n_turns = len(self.trees.roots) // self.n_scores
        blocks = self.trees.leaf_values(table.matrix())
        scores = np.hstack([sum_in_order(block.reshape(n_turns, self.n_scores, block.shape[1])) for block in blocks])
        return through_link(self.link, scores.T)


def _one_tree(nodes: Any, start: float) -> OneTree:
    listed = OneTree(
        nodes["feature_idx"],
        nodes["num_threshold"],
        1 - nodes["missing_go_to_left"],
        nodes["left"],
        nodes["right"],
        nodes["value"][:, None] + start,
    )
    return from_node_list(nodes["is_leaf"] > 0, listed)


class Boosting(Model):
    """Histogram gradient boosting."""

    learns = (BoostedTrees,)
    takes_gaps = True

    method: Literal["boosting"]
    """The model."""
    learning_rate: float = Field(default=0.1, gt=0)
    """The shrinkage of each tree."""
    max_iter: int = Field(default=100, ge=1, le=1_000_000)
    """The number of trees, for each class if there are three or more."""
    max_leaf_nodes: int = Field(default=31, ge=2, le=10**7)
    """The most leaves in a tree."""
    max_depth: int | None = optional(ge=1, le=10_000)
    """The deepest level. Default: no limit."""
    min_samples_leaf: int = Field(default=20, ge=1, le=10**9)
    """The fewest rows in a leaf."""
    l2_regularization: float = Field(default=0.0, ge=0)
    """The penalty on leaf values."""
    early_stopping: bool | None = optional()
    """Stop when a tenth of the training rows, set aside, no longer improves. Default: on over 10,000 rows."""

    def simpler(self) -> list[Model]:
        return [self.changed(max_leaf_nodes=4, early_stopping=True)]

    def richer(self) -> list[Model]:
        return [self.changed(max_iter=3 * self.max_iter)]

    def fit(self, train: Table, context: Context) -> BoostedTrees:
        settings = self.model_dump(exclude={"method"})
        kind = ensemble.HistGradientBoostingRegressor
        if context.n_classes:
            kind = ensemble.HistGradientBoostingClassifier
            # Early stopping sets aside a stratified tenth, which a class of one row or a tiny table cannot give.
            if np.bincount(train.y).min() == 1 or len(train) < 10 * context.n_classes:
                settings["early_stopping"] = False
        estimator = kind(**settings, random_state=context.seed)
        estimator.fit(train.matrix(), train.y, sample_weight=train.weights)
        starts = estimator._baseline_prediction[0]
        trees = [
            _one_tree(predictor.nodes, 0 if turn else start)
            for turn, predictors in enumerate(estimator._predictors)
            for predictor, start in zip(predictors, starts, strict=True)
        ]
        link = link_for(context.n_classes)
        return BoostedTrees(family="boosted_trees", link=link, n_scores=len(starts), trees=join_trees(trees))
