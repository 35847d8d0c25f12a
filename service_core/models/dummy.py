"""The baseline model, which ignores the features, like scikit-learn's `DummyRegressor` and `DummyClassifier`."""

from typing import Literal

import numpy as np

from service_core.models.base import Fitted, Model
from service_core.steps.base import Context
from service_core.table import Array, Table


class Constant(Fitted):
    """One prediction for every row."""

    family: Literal["constant"]
    """The kind of fitted model."""
    value: float | list[float]
    """The mean, or each class's share."""

    def predict(self, table: Table) -> Array:
        return np.full((len(table), *np.shape(self.value)), self.value)


def dummy_prediction(y: Array, n_classes: int, weights: Array | None = None) -> Array:
    """Return the weighted mean of `y` for regression (`n_classes` is 0), and otherwise each class's weighted share."""
    if not n_classes:
        return np.asarray(np.average(y, weights=weights))
    counts = np.bincount(y, weights=weights, minlength=n_classes)
    return np.asarray(counts / counts.sum())


class Dummy(Model):
    """Predicts the training mean, or the training class shares."""

    fitted_classes = (Constant,)
    allows_missing = True
    takes_weights = True

    method: Literal["dummy"]
    """The kind of model."""

    @property
    def cost(self) -> float:
        """A rough estimate of the fitting time for each cell, as a multiple of ridge regression's."""
        return 1

    def fit(self, train: Table, context: Context) -> Constant:
        return Constant(family="constant", value=dummy_prediction(train.y, context.n_classes, train.weights).tolist())
