"""Gradient-boosted trees, grown by LightGBM under scikit-learn's parameter names.

`Boosting` holds the user's settings. Its `fit` returns a `_Booster`, which predicts through LightGBM during
cross-validation. The final model is stored as `BoostedTrees`, plain arrays that predict with numpy alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field

from service_core.documents.base import ColumnName, optional
from service_core.models.base import Fitted, Link, Model, apply_inverse_link, link_for
from service_core.models.tree_arrays import OneTree, TreeArrays, join_trees, sum_in_order
from service_core.problems import Problem
from service_core.steps.base import Context, SpecError
from service_core.steps.inner_splits import early_stopping_mask
from service_core.table import Array, Table

_STOPS_EARLY_PAST_ROWS = 10_000  # as in scikit-learn's histogram gradient boosting
_PATIENCE = 10  # rounds without improvement before early stopping
_MAX_LEAVES = 131_072  # LightGBM's own limit
_OBJECTIVES = {"identity": "regression", "logistic": "binary", "softmax": "multiclass"}
_MIN_BINNING_ROWS = 12_000  # about 50 for each of 255 bins
# The sample for binning should hold this many rows of the rarest value, and so miss it once in three million fits.
_EXPECTED_IN_SAMPLE = 15
# Bits of a split's `decision_type`.
_MISSING_GOES_LEFT = 2
_SAW_MISSING = 8


def load_lightgbm() -> Any:
    """Import LightGBM. Only fitting needs it: a stored model predicts with numpy alone."""
    try:
        import lightgbm
    except OSError as error:
        detail = "`boosting` needs OpenMP on the machine that fits it: install libgomp1, or libomp on macOS."
        raise Problem("missing_library", detail, pointer="/spec/model") from error
    return lightgbm


class BoostedTrees(Fitted):
    """Scores that are sums of the leaves that a row reaches."""

    family: Literal["boosted_trees"]
    """The kind of fitted model."""
    link: Link
    """How scores become predictions. Under `logistic` the score is the log-odds of the second class."""
    n_scores: int = Field(ge=1)
    """1 or, under `softmax`, the number of classes. Tree i adds to score i mod `n_scores`."""
    trees: TreeArrays
    """The trees. A leaf holds one number."""

    def predict(self, table: Table) -> Array:
        n_rounds = len(self.trees.roots) // self.n_scores
        # Each block covers some of the rows, and has the leaf value of every tree (first axis) for each (second axis).
        blocks = self.trees.leaf_values(table.matrix())
        scores = np.hstack([sum_in_order(block.reshape(n_rounds, self.n_scores, block.shape[1])) for block in blocks])
        return apply_inverse_link(self.link, scores.T)

    @property
    def ops_per_row(self) -> int:
        return self.trees.ops_per_row


@dataclass(frozen=True)
class _Booster:
    """A fitted LightGBM model. LightGBM keeps targets in single precision, so regression targets are standardised."""

    booster: Any
    link: Link
    center: float  # LightGBM was trained on (y - center) / scale
    scale: float
    train: Table
    is_validation: Array  # the training rows that were set aside for early stopping

    def predict(self, table: Table) -> Array:
        if table is self.train:
            return self._training_predictions()
        scores = np.asarray(self.booster.predict(table.matrix(), raw_score=True, num_threads=1))
        return apply_inverse_link(self.link, self.center + self.scale * scores.reshape(len(table), -1))

    def _training_predictions(self) -> Array:
        """Return the predictions that LightGBM cached while training. It only exposes them to a custom metric."""
        cached = []

        def record(predictions: Array, _: object) -> tuple[str, float, bool]:
            cached.append(predictions.copy())
            return "unused", 0.0, False  # a metric's name, its value, and whether higher is better

        self.booster.eval_train(record)
        self.booster.eval_valid(record)
        # `cached` has the fitted rows and then the validation rows. Put them back in the order of `train`.
        order = np.argsort(self.is_validation, kind="stable")
        values = np.empty((len(order), *cached[0].shape[1:]))
        values[order] = np.concatenate(cached)
        if self.link == "logistic":
            return np.column_stack([1 - values, values])
        return self.center + self.scale * values

    def saved(self) -> BoostedTrees:
        """Convert the model to its stored form, with the leaves back in the target's units."""
        _, *texts = self.booster.model_to_string().partition("end of trees")[0].split("\nTree=")
        trees = [_read_tree(text) for text in texts]
        trees = [tree._replace(leaves=tree.leaves * self.scale) for tree in trees]
        trees[0] = trees[0]._replace(leaves=trees[0].leaves + self.center)
        n_scores = self.booster.num_model_per_iteration()
        return BoostedTrees(family="boosted_trees", link=self.link, n_scores=n_scores, trees=join_trees(trees))


def _read_tree(text: str) -> OneTree:
    """Parse one tree of LightGBM's text format, in which, as in `TreeArrays`, a child n < 0 is leaf -1 - n."""
    fields = dict(line.split("=") for line in text.splitlines() if "=" in line)

    def numbers(name: str, kind: type) -> Array:
        return np.array(fields[name].split(), dtype=kind)

    thresholds = numbers("threshold", float)
    decisions = numbers("decision_type", int)
    # In a column that had no missing values in training, LightGBM treats a missing value as 0.
    missing_goes_right = np.where(decisions & _SAW_MISSING, (decisions & _MISSING_GOES_LEFT) == 0, thresholds < 0)
    return OneTree(
        columns=numbers("split_feature", int),
        thresholds=thresholds,
        gaps_go_right=missing_goes_right,
        left=numbers("left_child", int),
        right=numbers("right_child", int),
        leaves=numbers("leaf_value", float)[:, None],
    )


def _rows_for_binning(train: Table, max_bins: int) -> int:
    """Size the sample from which LightGBM finds its bins. It can never split on a value that this sample lacks.

    A small sample is quicker, so it grows only as far as the rarest value in any column requires.
    """
    if len(train) <= _MIN_BINNING_ROWS:
        return _MIN_BINNING_ROWS
    rarest = min(_rarest_count(column.values, max_bins) for column in train.columns.values())
    return min(len(train), max(_MIN_BINNING_ROWS, _EXPECTED_IN_SAMPLE * len(train) // rarest))


def _rarest_count(values: Array, max_bins: int) -> int:
    """Count the rows in the smallest group of a column's values that should get a bin of its own."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= max_bins:
        return int(counts.min())
    # A continuous column can still be nearly constant, or have a few missing values, which sort last.
    n_off_mode = len(values) - counts.max()
    return int(min(n_off_mode, counts[-1]) if np.isnan(distinct[-1]) else n_off_mode)


class Boosting(Model):
    """Histogram gradient boosting."""

    fitted_classes = (BoostedTrees,)
    allows_missing = True
    takes_weights = True

    method: Literal["boosting"]
    """The kind of model."""
    learning_rate: float = Field(default=0.1, gt=0)
    """The shrinkage of each tree."""
    max_iter: int = Field(default=100, ge=1, le=1_000_000)
    """The number of trees, for each class if there are three or more."""
    max_leaf_nodes: int | None = Field(default=31, ge=2, le=10**7)
    """The maximum number of leaves in a tree. Null means no limit."""
    max_depth: int | None = optional(ge=1, le=10_000)
    """The maximum depth of a tree. Default: no limit."""
    min_samples_leaf: int = Field(default=20, ge=1, le=10**9)
    """The minimum number of rows in a leaf."""
    l2_regularization: float | None = optional(ge=0)
    """The L2 penalty on leaf values. Default: 0 for regression, and 1 for classification, where rare classes diverge
    without it."""
    max_features: float = Field(default=1.0, gt=0, le=1)
    """The share of the columns that each split chooses from."""
    subsample: float = Field(default=1.0, gt=0, le=1)
    """The share of the rows that each tree learns from."""
    splitter: Literal["best", "random"] = "best"
    """`random` tries one threshold in each column, as extra trees do. It needs more trees, and overfits less."""
    max_bins: int = Field(default=255, ge=2, le=255)
    """The maximum number of bins that a column is divided into."""
    early_stopping: bool | None = optional()
    """Stop when a tenth of the training rows, set aside, no longer improves. Default: on over 10,000 rows."""
    monotone: dict[ColumnName, Literal["increasing", "decreasing"]] | None = optional()
    """Features in which the prediction may only rise, or only fall. For two classes, the prediction is the probability
    of the positive class."""

    @property
    def monotone_columns(self) -> list[str]:
        return list(self.monotone or ())

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        if self.monotone and context.n_classes > 2:
            yield SpecError("monotone", "A monotone constraint is for regression, or for two classes.")

    @property
    def cost(self) -> float:
        """A rough estimate of the fitting time for each cell, as a multiple of ridge regression's."""
        return self.max_iter / 2

    def simpler_variants(self) -> list[Model]:
        """Return variants with less variance, which a job may try in order to advise on overfitting."""
        return [self.changed(max_leaf_nodes=4, learning_rate=min(self.learning_rate, 0.05))]

    def richer_variants(self) -> list[Model]:
        """Return variants with less bias, which a job may try in order to advise on underfitting."""
        return [self.changed(max_iter=3 * self.max_iter)]

    def fit(self, train: Table, context: Context) -> _Booster:
        lightgbm = load_lightgbm()
        center, scale = (0.0, 1.0) if context.n_classes else (float(train.y.mean()), float(train.y.std()) or 1.0)
        settings = self._settings(train, context)

        def as_dataset(rows: Table, reference: Any = None) -> Any:
            labels = (rows.y - center) / scale
            return lightgbm.Dataset(rows.matrix(), labels, reference, rows.weights, params=settings)

        is_validation = self._early_stopping_rows(train, context)
        rows = as_dataset(train.take(~is_validation))
        validation_sets = [as_dataset(train.take(is_validation), rows)] if is_validation.any() else []
        callbacks = [lightgbm.early_stopping(_PATIENCE, verbose=False)] if validation_sets else []
        # Without `keep_training_booster`, the trees are written out as text and read back.
        booster = lightgbm.train(
            settings, rows, self.max_iter, validation_sets, keep_training_booster=True, callbacks=callbacks
        )
        # Early stopping leaves the rounds after the best one in the model.
        while 0 < booster.best_iteration < booster.current_iteration():
            booster.rollback_one_iter()
        return _Booster(booster, link_for(context.n_classes), center, scale, train, is_validation)

    def _early_stopping_rows(self, train: Table, context: Context) -> Array:
        """Return a mask of the validation rows for early stopping, which is all false if that is off."""
        stops_early = len(train) > _STOPS_EARLY_PAST_ROWS if self.early_stopping is None else self.early_stopping
        if not stops_early:
            return np.zeros(len(train), dtype=bool)
        is_validation = early_stopping_mask(train, context)
        # A class whose rows were all set aside would never be learned, so its rows stay in training.
        return is_validation & np.isin(train.y, train.y[~is_validation]) if context.n_classes else is_validation

    def _constraints(self, train: Table, context: Context) -> list[int] | None:
        """Return each column's monotone constraint: 1 for increasing, -1 for decreasing and 0 for none.

        The spec's checks ensure that a constrained feature keeps its name through preprocessing.
        """
        if not self.monotone:
            return None
        # LightGBM models the probability of the second class, which need not be the positive one.
        rising = -1 if context.n_classes and context.positive_class == 0 else 1
        signs = {name: rising if trend == "increasing" else -rising for name, trend in self.monotone.items()}
        return [signs.get(name, 0) for name in train.columns]

    def _settings(self, train: Table, context: Context) -> dict[str, Any]:
        """Translate the parameters into LightGBM's."""
        n_rows = len(train)
        # A leaf's value is its gradient over its hessian, and the hessian of a rare class is nearly zero.
        default_penalty = 1.0 if context.n_classes else 0.0
        return {
            "objective": _OBJECTIVES[link_for(context.n_classes)],
            "num_class": context.n_classes if context.n_classes > 2 else 1,
            "learning_rate": self.learning_rate,
            # LightGBM allocates memory for every leaf, so ask for no more than the rows can fill.
            "num_leaves": min(self.max_leaf_nodes or _MAX_LEAVES, _MAX_LEAVES, 2 + n_rows // self.min_samples_leaf),
            "max_depth": self.max_depth or -1,
            "min_data_in_leaf": self.min_samples_leaf,
            "lambda_l2": default_penalty if self.l2_regularization is None else self.l2_regularization,
            "feature_fraction_bynode": self.max_features,
            # LightGBM fails on an empty sample.
            "bagging_fraction": min(1, max(self.subsample, 10 / n_rows)),
            "bagging_freq": 1,
            "extra_trees": self.splitter == "random",
            "max_bin": self.max_bins,
            "min_data_in_bin": 1,
            "bin_construct_sample_cnt": _rows_for_binning(train, self.max_bins),
            "monotone_constraints": self._constraints(train, context),
            "feature_pre_filter": False,
            "seed": context.seed % 2**31,
            # One thread, since OpenMP does not survive a fork, and the fits already run side by side.
            "num_threads": 1,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
