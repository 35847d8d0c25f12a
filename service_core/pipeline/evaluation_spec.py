"""The sections of a job's spec that say how to evaluate: the split, the search, the diagnostics and prediction bounds.

These classes only validate the settings, and their docstrings become the OpenAPI descriptions. `resolve.py` fills in
the defaults that depend on the data, and the `evaluation` package does the work.
"""

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from service_core.documents.analysis import Loss
from service_core.documents.base import ColumnName, Document, optional
from service_core.metrics import METRICS
from service_core.table import Array

# mypy cannot follow a Literal that is built at run time.
if TYPE_CHECKING:
    MetricName = str
else:
    MetricName = Literal[tuple(METRICS)]


class Split(Document):
    """How rows are held out. The test part and the folds are those that scikit-learn gives for `random_state=seed`."""

    strategy: Literal["holdout", "kfold", "loo", "group", "time"] = "holdout"
    """`holdout` keeps a test part and runs K-fold CV on the rest. `group` keeps each value of `column` in one fold.
    `time` always validates on later rows than it trained on. `kfold` is plain K-fold CV, and `loo` leave-one-out."""
    test_size: float = optional(ge=0, lt=1)
    """The share of the rows that is held out as the test part. Default: 0.2 for `holdout`, and otherwise 0."""
    folds: int | None = Field(default=5, ge=2)
    """The number of cross-validation folds. Null skips cross-validation."""
    repeats: int = Field(default=1, ge=1, le=1000)
    """How often K-fold CV is repeated, with new shuffles."""
    shuffle: bool = optional()
    """Whether the rows are shuffled before they are split. Default: true, except for `time`."""
    stratify: bool | None = optional()
    """Whether every part gets the same distribution of the target. Default: true for classification. For regression,
    the target's quantile bins are used."""
    column: ColumnName | None = optional()
    """The column that holds the groups or the times."""
    gap: int | None = optional(ge=0, le=10**9)
    """For `time`, the number of distinct times that are left out between the training rows and the scored rows."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults(cls, settings: Any) -> Any:
        if not isinstance(settings, dict):
            return settings
        strategy = settings.get("strategy", "holdout")
        defaults = {"test_size": 0.2 if strategy == "holdout" else 0, "shuffle": strategy != "time"}
        # Null asks for the default, except that `"folds": null` turns cross-validation off.
        return defaults | {key: value for key, value in settings.items() if value is not None or key == "folds"}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.strategy in ("group", "time")) != (self.column is not None):
            raise ValueError("The strategies `group` and `time` need a `column`, and the others take none.")
        if self.strategy == "time" and (self.shuffle or self.stratify):
            raise ValueError("A time split keeps the rows in order: it cannot `shuffle` or `stratify`.")
        if self.gap and self.strategy != "time":
            raise ValueError("`gap` is for the strategy `time`.")
        if self.repeats > 1 and (self.strategy == "loo" or not self.shuffle):
            raise ValueError("`repeats` needs shuffled folds; these would be the same each time.")
        return self

    @property
    def time_column(self) -> str | None:
        return self.column if self.strategy == "time" else None

    @property
    def group_column(self) -> str | None:
        return self.column if self.strategy == "group" else None


class BiasVarianceOptions(Document):
    """The bias/variance decomposition of the pipeline's error."""

    rounds: int | None = optional(ge=0, le=10_000)
    """The number of bootstrap rounds. Default: up to 50, and fewer on large tables. 0 turns the diagnostics off,
    which leaves only the scores and `from_folds`, the estimate that needs no extra fits."""
    stop_when_steady: bool | None = optional()
    """Whether to stop before `rounds` once the estimate's Monte Carlo error is under 5%. Default: true, unless
    `rounds` is given."""
    loss: Loss | None = optional()
    """The loss that is decomposed: `mse` for regression, and `brier` (the default) or `zero_one` for classification."""

    def model_post_init(self, _: object) -> None:
        if self.rounds == 1:
            raise ValueError("One round has no variance. Use 0 to turn the decomposition off, or about 50.")


class Search(Document):
    """Try several specs on the same folds, and keep the best."""

    auto: bool | None = optional()
    """Whether to choose everything that the spec leaves open: the steps, the use of text columns, and a model or a
    small blend."""
    grid: dict[str, list[Any]] | None = optional(min_length=1)
    """The values to try in every combination, by path. Paths look like `model.n_neighbors`, `scaler.method` or
    `model`."""
    metric: MetricName | None = optional()
    """The metric by which the best candidate is chosen. Default: `mse` for regression and `brier` for
    classification."""

    def model_post_init(self, _: object) -> None:
        if bool(self.auto) == bool(self.grid):
            raise ValueError('A search is either {"auto": true} or a `grid`.')


class PredictionRange(Document):
    """The bounds to which a regression's predictions are clipped."""

    min: float | None = optional()
    """The lowest prediction."""
    max: float | None = optional()
    """The highest prediction."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("Give `min`, `max` or both. To turn clipping off, set `prediction_range` to null.")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("`min` must be below `max`.")
        return self

    def clip(self, predictions: Array) -> Array:
        return np.asarray(np.clip(predictions, self.min, self.max))

    def excludes(self, predictions: Array) -> Array:
        """Return a mask of the predictions that `clip` changes."""
        return np.asarray(self.clip(predictions) != predictions)


class LearningCurveOptions(Document):
    """Training and validation loss against the number of training rows."""

    points: int = Field(default=5, ge=2, le=50)
    """The number of training sizes, from a tenth of the rows to all of them."""
