"""The `knn` model: k-nearest-neighbours regression and classification.

Fitting only stores the preprocessed training rows, so a saved pipeline contains them. scikit-learn's estimator is built
from those rows at the first prediction.
"""

from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import Field

from service_core.models.arrays import Matrix, Numbers
from service_core.models.base import Fitted, Model
from service_core.problems import Problem
from service_core.steps.base import Context
from service_core.table import Array, Table


class TrainingRows(Fitted):
    """The training rows themselves, which are searched for neighbours."""

    family: Literal["neighbours"]
    """The kind of fitted model."""
    n_neighbors: int = Field(ge=1)
    """The number of neighbours."""
    weights: Literal["uniform", "distance"]
    """Whether neighbours count equally, or by the inverse of their distance."""
    p: float = Field(ge=1, le=100)
    """The Minkowski distance's power."""
    for_classes: bool
    """Whether `targets` are class codes."""
    rows: Matrix
    """The model-ready training rows."""
    targets: Numbers
    """Their targets."""

    @cached_property
    def _estimator(self) -> Any:
        from sklearn import neighbors

        estimator_class = neighbors.KNeighborsClassifier if self.for_classes else neighbors.KNeighborsRegressor
        return estimator_class(self.n_neighbors, weights=self.weights, p=self.p).fit(self.rows, self.targets)

    def predict(self, table: Table) -> Array:
        predict = self._estimator.predict_proba if self.for_classes else self._estimator.predict
        return np.asarray(predict(table.matrix()))


class Neighbours(Model):
    """The mean target, or the class shares, of the nearest training rows."""

    fitted_classes = (TrainingRows,)
    is_quadratic_in_rows = True

    method: Literal["knn"]
    """The kind of model."""
    n_neighbors: int = Field(default=5, ge=1)
    """The number of neighbours."""
    weights: Literal["uniform", "distance"] = "uniform"
    """Whether neighbours count equally, or by the inverse of their distance."""
    p: float = Field(default=2.0, ge=1, le=100)
    """The Minkowski distance's power."""

    @property
    def cost(self) -> float:
        return 30

    def check_size(self, min_rows: int, max_rows: int) -> None:
        if self.n_neighbors > min_rows:
            detail = f"`n_neighbors` is {self.n_neighbors:,}, but a fit has only {min_rows:,} training rows."
            raise Problem("too_few_rows", detail, pointer="/spec/model/n_neighbors")

    def simpler_variants(self) -> list[Model]:
        return [self.changed(n_neighbors=max(10, self.n_neighbors * 3))]

    def richer_variants(self) -> list[Model]:
        return [self.changed(n_neighbors=max(1, self.n_neighbors // 3))] if self.n_neighbors > 1 else []

    def fit(self, train: Table, context: Context) -> TrainingRows:
        self.check_size(min_rows=len(train), max_rows=len(train))
        return TrainingRows(
            family="neighbours",
            **self.model_dump(exclude={"method"}),
            for_classes=context.n_classes > 0,
            rows=train.matrix(),
            targets=train.y,
        )
