"""From a model's spec and training rows to a function that predicts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from sklearn import ensemble, linear_model, neighbors, svm, tree
from sklearn.calibration import CalibratedClassifierCV

from service_core.documents.analysis import TrainingCurve
from service_core.evaluation.descent import fit_descent
from service_core.evaluation.linear import fit_least_squares, fit_logistic, fit_ridge
from service_core.pipeline.evaluation_spec import Model
from service_core.pipeline.fit import too_large
from service_core.problems import Problem
from service_core.table import Array, Table

# Numbers, or one column of probabilities for each class.
Predict = Callable[[Table], Array]

# Direct solvers cost the square of the width for each row. Past these, iterative ones win.
_NEWTON_WIDTH = 400
_GRAM_WIDTH = 2_000
_FLOAT32_MAX = float(np.finfo(np.float32).max)

_ESTIMATORS = {
    "ridge": (linear_model.Ridge, None),
    "lasso": (linear_model.Lasso, None),
    "logistic": (None, linear_model.LogisticRegression),
    "knn": (neighbors.KNeighborsRegressor, neighbors.KNeighborsClassifier),
    "tree": (tree.DecisionTreeRegressor, tree.DecisionTreeClassifier),
    "forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
    "boosting": (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier),
    "svm": (svm.SVR, svm.SVC),
}


@dataclass(frozen=True)
class FittedModel:
    predict: Predict
    converged: bool = True
    curve: TrainingCurve | None = None


def dummy_prediction(y: Array, n_classes: int, weights: Array | None = None) -> Array:
    """The mean, or the classes' shares."""
    if not n_classes:
        return np.asarray(y.mean())
    counts = np.bincount(y, weights, n_classes)
    return np.asarray(counts / counts.sum())


def fit_model(model: Model, train: Table, n_classes: int, seed: int) -> FittedModel:
    width = len(train.columns)
    if model.method == "dummy" or not width or (n_classes and train.y.min() == train.y.max()):
        constant = dummy_prediction(train.y, n_classes, train.weights)
        return FittedModel(lambda table: np.full((len(table), *constant.shape), constant))
    if model.method == "linear" or (model.method == "ridge" and model.alpha == 0):
        return FittedModel(fit_least_squares(train, model.fit_intercept))
    if model.method == "ridge" and width <= min(_GRAM_WIDTH, max(len(train), 200)):
        return FittedModel(fit_ridge(train, model.alpha, model.fit_intercept))
    if model.method == "logistic" and n_classes == 2 and not model.l1_ratio and width <= _NEWTON_WIDTH:
        line, converged = fit_logistic(train, model.C, model.fit_intercept, model.max_iter, model.tol)
        return FittedModel(lambda table: special.expit(np.outer(line(table), [-1, 1])), converged)
    if model.method == "gradient_descent":
        predict, curve, converged = fit_descent(model, train, n_classes, seed)
        return FittedModel(predict, converged, curve)
    return _fit_estimator(model, train, n_classes, seed)


def _estimator(model: Model, train: Table, n_classes: int, seed: int) -> Any:
    settings = model.model_dump(exclude={"method"})
    if model.method == "knn" and model.n_neighbors > len(train):
        detail = f"`n_neighbors` is {model.n_neighbors:,}, but a fit has only {len(train):,} training rows."
        raise Problem("too_few_rows", detail, pointer="/spec/model/n_neighbors")
    if model.method == "logistic":
        is_small = n_classes * len(train.columns) <= _NEWTON_WIDTH
        settings["solver"] = "saga" if model.l1_ratio else "newton-cholesky" if is_small else "lbfgs"
    if model.method == "svm":
        # libsvm has no limit of its own, and unscaled features can keep it going for hours.
        settings |= {"max_iter": 10_000_000, "tol": model.tol or 1e-12}
        if n_classes:
            del settings["epsilon"]
    elif model.method != "knn":
        settings["random_state"] = seed
    if model.method == "boosting" and n_classes:
        counts = np.bincount(train.y)
        # Early stopping sets aside a stratified tenth, which a class of one row or a tiny table cannot give.
        if (counts == 1).any() or len(train) < 10 * n_classes:
            settings["early_stopping"] = False
    kind: Any = _ESTIMATORS[model.method][bool(n_classes)]
    return kind(**settings)


def _fit_estimator(model: Model, train: Table, n_classes: int, seed: int) -> FittedModel:
    def matrix(table: Table) -> Array:
        values = table.matrix()
        if model.method not in ("tree", "forest"):
            return values
        # Trees compute in single precision.
        if (too_big := np.atleast_1d((abs(values) > _FLOAT32_MAX).any(axis=0))).any():
            raise too_large([name for name, flag in zip(table.columns, too_big, strict=True) if flag])
        return values.astype(np.float32)

    estimator = _estimator(model, train, n_classes, seed)
    if model.method == "svm" and n_classes:
        # An SVM has no probabilities of its own. Platt scaling on held-out margins gives it some, if every class
        # has the rows for that.
        counts = np.bincount(train.y)
        if (folds := min(5, int(counts[counts > 0].min()))) > 1:
            estimator = CalibratedClassifierCV(estimator, cv=folds, ensemble=False)
    weights = {} if train.weights is None else {"sample_weight": train.weights}
    estimator.fit(matrix(train), train.y, **weights)

    def predict(table: Table) -> Array:
        if not n_classes:
            return np.asarray(estimator.predict(matrix(table)))
        if hasattr(estimator, "predict_proba"):
            known = estimator.predict_proba(matrix(table))
        else:
            margins = estimator.decision_function(matrix(table))
            known = special.softmax(margins if margins.ndim == 2 else np.outer(margins, [-1, 1]), axis=1)
        probabilities = np.zeros((len(table), n_classes))
        probabilities[:, estimator.classes_] = known
        return probabilities

    is_iterative = model.method in ("lasso", "logistic")
    converged = np.max(estimator.n_iter_) < model.max_iter if is_iterative else not getattr(estimator, "fit_status_", 0)
    return FittedModel(predict, bool(converged))
