"""Cheap reference models. Their losses bound the noise from above, and show what a better model could reach."""

import numpy as np
from scipy import linalg

from service_core.evaluation.models import Predict, fit_model
from service_core.pipeline.evaluation_spec import Model
from service_core.table import Array, Table

MOST_ROWS = 20_000  # a loss reached with fewer training rows still bounds the noise
_MOST_KERNEL_ROWS = 1_500
_MOST_BOOSTED_CLASSES = 10


def reference_names(n_rows: int, n_classes: int) -> tuple[str, ...]:
    boosting = ("boosting",) * (n_classes <= _MOST_BOOSTED_CLASSES)
    return ("linear", *boosting, *("kernel",) * (n_rows <= _MOST_KERNEL_ROWS))


def reference_model(name: str, n_rows: int, n_classes: int) -> Model:
    """The nearest thing to a reference that a spec can ask for."""
    if name == "linear":
        return Model(method="logistic" if n_classes else "ridge")
    if name == "kernel":
        return Model(method="svm")
    trees, leaves = (25, 6) if n_rows < 1_000 else (60, 15)
    smallest = min(20, max(2, n_rows // 20))
    return Model(method="boosting", learning_rate=0.2, max_iter=trees, max_leaf_nodes=leaves, min_samples_leaf=smallest)


def fit_reference(name: str, train: Table, n_classes: int, seed: int) -> Predict:
    if name == "kernel":
        return _fit_kernel_ridge(train, n_classes)
    return fit_model(reference_model(name, len(train), n_classes), train, n_classes, seed).predict


def _fit_kernel_ridge(train: Table, n_classes: int) -> Predict:
    """A Gaussian kernel plus a linear one, which carries trends on past the last training row."""
    points = train.matrix()
    center = points.mean(axis=0)
    spread = float(points.var(axis=0).sum()) or 1.0
    points = (points - center) / spread**0.5
    y = np.eye(n_classes)[train.y] if n_classes else train.y

    def kernel(others: Array) -> Array:
        products = others @ points.T
        return np.asarray(
            np.exp(products - (others**2).sum(axis=1)[:, None] / 2 - (points**2).sum(axis=1) / 2) + products
        )

    system = kernel(points) + (1.0 if n_classes else 0.1) * np.eye(len(points))
    dual = linalg.cho_solve(linalg.cho_factor(system, check_finite=False), y - y.mean(axis=0), check_finite=False)

    def predict(table: Table) -> Array:
        values: Array = kernel((table.matrix() - center) / spread**0.5) @ dual + y.mean(axis=0)
        if not n_classes:
            return values
        values = values.clip(1e-6, 1)
        return np.asarray(values / values.sum(axis=1, keepdims=True))

    return predict
