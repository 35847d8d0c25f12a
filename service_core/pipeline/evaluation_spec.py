"""The parts of the spec that say how to evaluate: the model, the split, the search and the curves."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from service_core.documents.analysis import Loss
from service_core.documents.base import Document, optional
from service_core.steps.base import Method

RegressionMetric = Literal["mse", "rmse", "mae", "r2"]
ClassMetric = Literal["accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc", "log_loss", "brier"]
Metric = RegressionMetric | ClassMetric

_TREE = {"max_depth": None, "min_samples_split": 2, "min_samples_leaf": 1, "max_features": None, "max_leaf_nodes": None}


class Model(Method):
    """The model that scores the pipeline. Parameters have scikit-learn's names and defaults."""

    parameters = {
        "linear": {"fit_intercept": True},
        "ridge": {"alpha": 1, "fit_intercept": True},
        "lasso": {"alpha": 1, "fit_intercept": True, "max_iter": 1000, "tol": 1e-4},
        "logistic": {"C": 1, "l1_ratio": 0, "fit_intercept": True, "max_iter": 100, "tol": 1e-4},
        "knn": {"n_neighbors": 5, "weights": "uniform", "p": 2},
        "tree": _TREE | {"ccp_alpha": 0},
        "forest": _TREE | {"n_estimators": 100, "ccp_alpha": 0},
        "boosting": {
            "learning_rate": 0.1, "max_iter": 100, "max_leaf_nodes": 31, "max_depth": None, "min_samples_leaf": 20,
            "l2_regularization": 0, "early_stopping": None,
        },
        "svm": {"C": 1, "kernel": "rbf", "gamma": "scale", "degree": 3, "epsilon": 0.1, "tol": 1e-3},
        "dummy": {},
        "gradient_descent": {
            "loss": None, "batch_size": 32, "learning_rate": None, "epochs": None, "tol": 1e-4, "early_stopping": False,
        },
    }  # fmt: skip

    method: Literal[
        "linear", "ridge", "lasso", "logistic", "knn", "tree", "forest", "boosting", "svm", "dummy", "gradient_descent"
    ]
    """`linear`, `ridge` and `lasso` predict numbers, `logistic` classes, the rest both. `boosting` is
    scikit-learn's histogram boosting."""
    alpha: float = optional(ge=0)
    """`ridge`, `lasso`: the penalty's strength (1)."""
    C: float = optional(gt=0)
    """`logistic`, `svm`: the inverse of the penalty's strength (1)."""
    l1_ratio: float = optional(ge=0, le=1)
    """`logistic`: the penalty's share of L1 (0)."""
    fit_intercept: bool = optional()
    """`linear`, `ridge`, `lasso`, `logistic`: whether to fit a constant term (true)."""
    max_iter: int = optional(ge=1, le=1_000_000)
    """`lasso` (1000), `logistic` (100): the most iterations. `boosting` (100): the number of trees."""
    tol: float = optional(ge=0)
    """`lasso`, `logistic`, `svm`, `gradient_descent`: when to stop. For descent, the gradient's relative size."""
    n_neighbors: int = optional(ge=1)
    """`knn`: the number of neighbours (5)."""
    weights: Literal["uniform", "distance"] = optional()
    """`knn`: how the neighbours count (`uniform`)."""
    p: float = optional(ge=1, le=100)
    """`knn`: the Minkowski distance's power (2)."""
    n_estimators: int = optional(ge=1, le=100_000)
    """`forest`: the number of trees (100)."""
    max_depth: int | None = optional(ge=1, le=10_000)
    """`tree`, `forest`, `boosting`: the deepest level. Default: no limit."""
    min_samples_split: int = optional(ge=2, le=10**9)
    """`tree`, `forest`: the fewest rows in a node that is split (2)."""
    min_samples_leaf: int = optional(ge=1, le=10**9)
    """`tree`, `forest` (1), `boosting` (20): the fewest rows in a leaf."""
    max_features: int | float | Literal["sqrt", "log2"] | None = optional()
    """`tree`, `forest`: the columns tried at each split, as a count, a share or a rule."""
    max_leaf_nodes: int | None = optional(ge=2, le=10**7)
    """`tree`, `forest`, `boosting` (31): the most leaves in a tree."""
    ccp_alpha: float = optional(ge=0)
    """`tree`, `forest`: the strength of cost-complexity pruning (0)."""
    l2_regularization: float = optional(ge=0)
    """`boosting`: the penalty on leaf values (0)."""
    kernel: Literal["rbf", "linear", "poly", "sigmoid"] = optional()
    """`svm`: the kernel (`rbf`)."""
    gamma: float | Literal["scale", "auto"] = optional()
    """`svm`: the kernel's coefficient (`scale`)."""
    degree: int = optional(ge=1, le=10)
    """`svm`: the polynomial kernel's degree (3)."""
    epsilon: float = optional(ge=0)
    """`svm` on numbers: the error that costs nothing (0.1)."""
    learning_rate: float | None = optional(gt=0)
    """`boosting`: the shrinkage (0.1). `gradient_descent`: a constant step. Default: one that is sure to converge."""
    loss: Literal["mse", "mae", "cross_entropy"] | None = optional()
    """`gradient_descent`: what to minimise. Default: `mse`, or `cross_entropy` for classes."""
    batch_size: int | Literal["all"] = optional()
    """`gradient_descent`: the rows in each step (32). 1 is stochastic descent, and `all` is batch descent."""
    epochs: int | None = optional(ge=1, le=100_000)
    """`gradient_descent`: the most passes over the rows. Default: enough for the batch size."""
    early_stopping: bool | None = optional()
    """`gradient_descent` (false), `boosting` (on over 10,000 rows): stop when a tenth of the training rows, set
    aside, no longer improves."""

    def model_post_init(self, _: object) -> None:
        for name in ("batch_size", "gamma", "max_features"):
            if isinstance(value := getattr(self, name), int | float) and not 0 < value < 1e9:
                raise ValueError(f"`{name}` must be above 0 and below a billion.")
        if isinstance(self.max_features, float) and self.max_features > 1:
            raise ValueError("`max_features` is a whole number, or a share up to 1.")


class Split(Document):
    """How rows are held out. Parts and folds are scikit-learn's for `random_state=seed`."""

    strategy: Literal["holdout", "kfold", "loo", "group", "time"] = "holdout"
    """`holdout` keeps a test part and runs K-fold CV on the rest. `group` keeps each value of `column` in one fold.
    `time` always validates on later rows than it trained on."""
    test_size: float = optional(ge=0, lt=1)
    """The test part's share of the rows. Default 0.2 for `holdout`, else 0."""
    folds: int | None = Field(default=5, ge=2)
    """The number of folds. Null is a plain hold-out with no CV."""
    repeats: int = Field(default=1, ge=1, le=1000)
    """How often K-fold CV is repeated, with new shuffles."""
    shuffle: bool = optional()
    """Whether rows are shuffled first. Default true; never for `time`."""
    stratify: bool | None = optional()
    """Keep the target's distribution alike in all parts. Default true for classes; numbers use quantile bins."""
    column: str | None = optional()
    """The column that holds the groups or the times."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        strategy = given.get("strategy", "holdout")
        defaults = {"test_size": 0.2 if strategy == "holdout" else 0, "shuffle": strategy != "time"}
        return defaults | {key: value for key, value in given.items() if value is not None or key == "folds"}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.strategy in ("group", "time")) != (self.column is not None):
            raise ValueError("The strategies `group` and `time` need a `column`, and the others take none.")
        if self.strategy == "time" and (self.shuffle or self.stratify):
            raise ValueError("A time split keeps the rows in order: it cannot `shuffle` or `stratify`.")
        if self.repeats > 1 and (self.strategy == "loo" or not self.shuffle):
            raise ValueError("`repeats` needs shuffled folds; these would be the same each time.")
        return self


class BiasVarianceOptions(Document):
    """The decomposition of the pipeline's error."""

    rounds: int | None = optional(ge=0, le=10_000)
    """Bootstrap rounds. Default 50, fewer on large tables. 0 leaves only `from_folds`."""
    loss: Loss | None = optional()
    """`mse` for numbers; `brier` (the default) or `zero_one` for classes."""

    def model_post_init(self, _: object) -> None:
        if self.rounds == 1:
            raise ValueError("One round has no variance. Use 0 to turn the decomposition off, or about 50.")


class Search(Document):
    """Try every combination of some settings, on the same folds."""

    grid: dict[str, list[Any]] = Field(min_length=1)
    """The values for each path of the spec, such as `model.n_neighbors`, `scaler.method` or a whole `model`."""
    metric: Metric | None = optional()
    """What picks the winner. Default `mse` or `brier`."""


class LearningCurveOptions(Document):
    """Training and validation loss against the number of training rows."""

    points: int = Field(default=5, ge=2, le=50)
    """How many sizes to try, from a tenth of the rows to all."""
