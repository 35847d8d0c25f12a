"""The models `tree`, `forest` and `extra_trees`.

scikit-learn grows the trees. They are then converted to plain arrays (`tree_arrays.py`), so that all three models are
stored as JSON, and predict, as an `AveragedTrees`.

A model's `cost` is its rough fitting time for each cell, as a multiple of ridge regression's. A job may try a model's
simpler and richer variants in order to advise on overfitting or underfitting.
"""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from service_core.documents.base import optional
from service_core.models.base import Fitted, Model, SmallerForest, require_positive
from service_core.models.tree_arrays import OneTree, TreeArrays, from_node_list, join_trees, sum_in_order
from service_core.problems import overflow_problem
from service_core.steps.base import Context
from service_core.table import Array, Table

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MIN_THINNED_TREES = 15  # in the smaller forest that stands in for a whole one when variance is estimated


class AveragedTrees(Fitted):
    """The mean of the leaves that a row reaches. Values are rounded to single precision before they are compared."""

    family: Literal["trees"]
    """The kind of fitted model."""
    trees: TreeArrays
    """The trees. A leaf holds a number, or each class's share."""

    def predict(self, table: Table) -> Array:
        # Each block of rows is shaped (trees, rows, values). Summing the trees in a fixed order keeps a row's
        # prediction from depending on the size of its batch.
        sums = np.concatenate([sum_in_order(block) for block in self.trees.leaf_values(_single_precision(table))])
        means: Array = sums / len(self.trees.roots)
        return means[:, 0] if means.shape[1] == 1 else means

    def standard_errors(self, table: Table) -> Array:
        """Return each prediction's standard error as a mean of independently drawn trees."""
        blocks = self.trees.leaf_values(_single_precision(table))
        variances = np.concatenate([block.var(axis=0, ddof=1) for block in blocks])
        errors: Array = np.sqrt(variances / len(self.trees.roots))
        return errors[:, 0] if errors.shape[1] == 1 else errors

    @property
    def ops_per_row(self) -> int:
        return self.trees.ops_per_row  # roughly how many arithmetic operations predicting one row takes


def _single_precision(table: Table) -> Array:
    """Return the rows as float32, as scikit-learn's trees compare them. Raises a problem if a value is too large."""
    matrix = table.matrix()
    is_too_big = np.asarray((abs(matrix) > _FLOAT32_MAX).any(axis=0))
    if is_too_big.any():
        raise overflow_problem([name for name, flag in zip(table.columns, is_too_big, strict=True) if flag])
    return matrix.astype(np.float32)


def _convert_tree(tree: Any) -> OneTree:
    """Convert the `tree_` of a fitted scikit-learn estimator."""
    nodes = OneTree(
        columns=tree.feature,
        thresholds=tree.threshold,
        gaps_go_right=1 - tree.missing_go_to_left,
        left=tree.children_left,
        right=tree.children_right,
        leaves=tree.value[:, 0],
    )
    return from_node_list(is_leaf=tree.children_left < 0, nodes=nodes)


class _TreeModel(Model):
    fitted_classes = (AveragedTrees,)  # what `fit` returns, so that a saved pipeline can be read back
    allows_missing = True  # a job may leave missing values unimputed
    takes_weights = True  # a job may balance the classes by weighting the rows

    max_depth: int | None = optional(ge=1, le=10_000)
    """The maximum depth of a tree. Default: no limit."""
    min_samples_split: int = Field(default=2, ge=2, le=10**9)
    """The minimum number of rows in a node that is split."""
    min_samples_leaf: int = Field(default=1, ge=1, le=10**9)
    """The minimum number of rows in a leaf."""
    max_features: int | float | Literal["auto", "sqrt", "log2"] | None = "auto"
    """The columns tried at each split: a count, a share, a rule, or null for all. `auto` is scikit-learn's default."""
    max_leaf_nodes: int | None = optional(ge=2, le=10**7)
    """The maximum number of leaves in a tree. Default: no limit."""
    ccp_alpha: float = Field(default=0.0, ge=0)
    """The strength of cost-complexity pruning."""

    def model_post_init(self, _: object) -> None:
        require_positive("max_features", self.max_features)
        if isinstance(self.max_features, float) and self.max_features > 1:
            raise ValueError("`max_features` is a whole number, or a share up to 1.")

    def simpler_variants(self) -> list[Model]:
        return [self.changed(min_samples_leaf=max(10, 3 * self.min_samples_leaf))]

    def richer_variants(self) -> list[Model]:
        return [self.changed(max_depth=2 * self.max_depth)] if self.max_depth else []

    def _grow(self, regressor: Any, classifier: Any, train: Table, context: Context) -> AveragedTrees:
        """Fit whichever of these two scikit-learn classes suits the task, and convert its trees to arrays."""
        estimator_class = classifier if context.n_classes else regressor
        settings = self.model_dump(exclude={"method", "max_features"} if self.max_features == "auto" else {"method"})
        estimator = estimator_class(**settings, random_state=context.seed)
        estimator.fit(_single_precision(train), train.y, sample_weight=train.weights)
        members = getattr(estimator, "estimators_", [estimator])
        return AveragedTrees(family="trees", trees=join_trees([_convert_tree(member.tree_) for member in members]))


class Tree(_TreeModel):
    """One decision tree."""

    method: Literal["tree"]
    """The kind of model."""

    @property
    def cost(self) -> float:
        return 30

    def fit(self, train: Table, context: Context) -> AveragedTrees:
        from sklearn import tree

        return self._grow(tree.DecisionTreeRegressor, tree.DecisionTreeClassifier, train, context)


class _ForestModel(_TreeModel):
    n_estimators: int = Field(default=100, ge=1, le=100_000)
    """The number of trees."""

    def with_fewer_trees(self) -> SmallerForest | None:
        # The bias/variance diagnostic refits this smaller forest to save time, and subtracts the variance that fewer
        # trees add. With under a quarter of the trees, that excess could dwarf the variance that remains.
        n_trees = max(_MIN_THINNED_TREES, self.n_estimators // 4)
        if n_trees >= self.n_estimators:
            return None
        return SmallerForest(model=self.changed(n_estimators=n_trees), share=n_trees / self.n_estimators)


class Forest(_ForestModel):
    """A random forest."""

    method: Literal["forest"]
    """The kind of model."""

    @property
    def cost(self) -> float:
        return 20 * self.n_estimators

    def fit(self, train: Table, context: Context) -> AveragedTrees:
        from sklearn import ensemble

        return self._grow(ensemble.RandomForestRegressor, ensemble.RandomForestClassifier, train, context)


class ExtraTrees(_ForestModel):
    """A forest whose thresholds are drawn at random, which makes it smoother and quicker."""

    method: Literal["extra_trees"]
    """The kind of model."""

    @property
    def cost(self) -> float:
        return 10 * self.n_estimators

    def fit(self, train: Table, context: Context) -> AveragedTrees:
        from sklearn import ensemble

        return self._grow(ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier, train, context)
