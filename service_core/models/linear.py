"""Linear models: least squares, ridge, lasso, the elastic net and logistic regression.

Each class holds a user's settings, and its `fit` returns `Weights`, the stored model. The common cases are solved in
`solvers`, and the others by scikit-learn. `train.weights` are row weights, which only class weighting sets. A job that
asks for it is refused unless its model declares `takes_weights`.

The other methods serve the diagnostics. `simpler_variants` and `richer_variants` propose models to try against
overfitting and underfitting, and `cost` is the fitting time relative to ridge regression's. `leave_one_out_penalty` is
the ridge penalty with which one fit gives exact leave-one-out predictions, or None if there is no such shortcut.
`variance_by_formula` estimates the predictions' variance without resampling, or returns None where the formula is
unreliable.
"""

from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from service_core.documents.base import Document
from service_core.metrics import Task
from service_core.models import solvers
from service_core.models.base import Fitted, Link, Model, apply_inverse_link, link_for, warn_not_converged
from service_core.models.leverage import Variance, sandwich_variance
from service_core.steps.base import Context
from service_core.table import Array, Table

# Direct solvers take time in the square of the number of columns. Past these widths, logistic regression uses an
# iterative solver in place of Newton's method, and ridge regression is left to scikit-learn.
_NEWTON_WIDTH = 400
_GRAM_WIDTH = 2_000
# Ridge's direct solver is also not used with more columns than rows, unless there are at most this many.
_ALWAYS_GRAM_WIDTH = 200
_MIN_INFORMATION = 2  # the sum of p(1 - p) that the variance formula needs for each parameter


class Line(Document):
    """A linear score: the intercept, plus each column times its weight."""

    intercept: float
    """The intercept."""
    weights: dict[str, float]
    """The weight of each model-ready column."""


class Weights(Fitted):
    """A linear model."""

    family: Literal["linear"]
    """The kind of fitted model."""
    link: Link
    """How scores become predictions. Under `logistic` the score is the log-odds of the second class."""
    lines: list[Line] = Field(min_length=1)
    """One line or, under `softmax`, one for each class."""

    @cached_property
    def _matrix(self) -> Array:
        return np.array([[line.weights[name] for name in self.lines[0].weights] for line in self.lines])

    def predict(self, table: Table) -> Array:
        # Each block is a run of rows that fits the CPU cache, transposed to (columns, rows).
        blocks = solvers.blocks(table.only(self.lines[0].weights))
        scores = np.concatenate([self._matrix @ block for block in blocks], axis=1)
        return apply_inverse_link(self.link, scores.T + [line.intercept for line in self.lines])


def weights_for(train: Table, weights: Array, intercepts: Array | float, n_classes: int = 0) -> Weights:
    """Build the stored model. `weights` is a vector, or a matrix with one row for each class."""
    rows = np.atleast_2d(weights).tolist()
    lines = [
        Line(intercept=intercept, weights=dict(zip(train.columns, row, strict=True)))
        for intercept, row in zip(np.broadcast_to(intercepts, len(rows)).tolist(), rows, strict=True)
    ]
    return Weights(family="linear", link=link_for(n_classes), lines=lines)


def _fit_estimator(estimator: Any, train: Table, context: Context) -> Weights:
    """Fit a scikit-learn linear model, warn if it did not converge, and return its coefficients."""
    estimator.fit(train.matrix(), train.y, sample_weight=train.weights)
    if estimator.max_iter and np.max(estimator.n_iter_) >= estimator.max_iter:
        warn_not_converged(context)
    return weights_for(train, estimator.coef_, estimator.intercept_, context.n_classes)


class _LinearModel(Model):
    fitted_classes = (Weights,)  # registers what `fit` returns, so that a saved pipeline can be read back
    tasks: ClassVar[tuple[Task, ...]] = ("regression",)
    is_linear = True  # the automatic search then tries polynomial features, and encodings that suit a linear model

    fit_intercept: bool = True
    """Whether to fit an intercept."""

    @property
    def cost(self) -> float:
        return 4

    @property
    def has_variance_formula(self) -> bool:
        return self.leave_one_out_penalty is not None

    def variance_by_formula(self, train: Table, context: Context) -> Variance | None:
        """Estimate the variance of the predictions from one fit, with the sandwich (robust) covariance estimator."""
        residuals = train.y - self.fit(train, context).predict(train)
        return sandwich_variance(train, residuals, np.ones(len(train)), self.leave_one_out_penalty or 0)


class LeastSquares(_LinearModel):
    """Ordinary least squares."""

    method: Literal["linear"]
    """The kind of model."""

    @property
    def cost(self) -> float:
        return 2

    @property
    def leave_one_out_penalty(self) -> float | None:
        return 0 if self.fit_intercept else None

    def simpler_variants(self) -> list[Model]:
        return [Ridge(method="ridge", alpha=10)]

    def fit(self, train: Table, context: Context) -> Weights:
        return weights_for(train, *solvers.fit_least_squares(train, self.fit_intercept))


class Ridge(_LinearModel):
    """Least squares with a penalty on the squared weights. The default for regression."""

    method: Literal["ridge"]
    """The kind of model."""
    alpha: float = Field(default=1.0, ge=0)
    """The regularisation strength."""

    @property
    def cost(self) -> float:
        return 1

    @property
    def leave_one_out_penalty(self) -> float | None:
        return self.alpha if self.fit_intercept else None

    def simpler_variants(self) -> list[Model]:
        return [self.changed(alpha=self.alpha * 10 or 1.0)]

    def richer_variants(self) -> list[Model]:
        return [self.changed(alpha=self.alpha / 10)] if self.alpha > 1 else []

    def fit(self, train: Table, context: Context) -> Weights:
        if self.alpha == 0:
            return weights_for(train, *solvers.fit_least_squares(train, self.fit_intercept))
        if len(train.columns) <= min(_GRAM_WIDTH, max(len(train), _ALWAYS_GRAM_WIDTH)):
            return weights_for(train, *solvers.fit_ridge(train, self.alpha, self.fit_intercept))
        from sklearn import linear_model

        return _fit_estimator(linear_model.Ridge(self.alpha, fit_intercept=self.fit_intercept), train, context)


class Lasso(_LinearModel):
    """Least squares with a penalty on the absolute weights, which sets some of them to zero."""

    takes_weights = True

    method: Literal["lasso"]
    """The kind of model."""
    alpha: float = Field(default=1.0, ge=0)
    """The regularisation strength."""
    max_iter: int = Field(default=1000, ge=1, le=1_000_000)
    """The maximum number of iterations."""
    tol: float = Field(default=1e-4, ge=0)
    """The tolerance of the stopping criterion."""

    def simpler_variants(self) -> list[Model]:
        return [self.changed(alpha=self.alpha * 10 or 1.0)]

    def richer_variants(self) -> list[Model]:
        return [self.changed(alpha=self.alpha / 10)] if self.alpha else []

    def fit(self, train: Table, context: Context) -> Weights:
        from sklearn import linear_model

        return _fit_estimator(linear_model.Lasso(**self.model_dump(exclude={"method"})), train, context)


class ElasticNet(Lasso):
    """Least squares with both penalties. Unlike the lasso, it keeps correlated columns together."""

    method: Literal["elastic_net"]  # type: ignore[assignment]
    """The kind of model."""
    l1_ratio: float = Field(default=0.5, ge=0, le=1)
    """The share of the L1 term in the penalty."""

    def fit(self, train: Table, context: Context) -> Weights:
        from sklearn import linear_model

        return _fit_estimator(linear_model.ElasticNet(**self.model_dump(exclude={"method"})), train, context)


class Logistic(_LinearModel):
    """Logistic regression. The default for classification."""

    tasks = ("classification",)
    takes_weights = True

    method: Literal["logistic"]
    """The kind of model."""
    C: float = Field(default=1.0, gt=0)
    """The inverse of the regularisation strength."""
    l1_ratio: float = Field(default=0.0, ge=0, le=1)
    """The share of the L1 term in the penalty."""
    max_iter: int = Field(default=100, ge=1, le=1_000_000)
    """The maximum number of iterations."""
    tol: float = Field(default=1e-4, ge=0)
    """The tolerance of the stopping criterion."""

    def simpler_variants(self) -> list[Model]:
        return [self.changed(C=self.C / 10)]

    def richer_variants(self) -> list[Model]:
        return [self.changed(C=self.C * 10)]

    @property
    def has_variance_formula(self) -> bool:
        return self.fit_intercept and not self.l1_ratio

    def variance_by_formula(self, train: Table, context: Context) -> Variance | None:
        if context.n_classes > 2 or np.ptp(train.y) == 0:
            return None
        probabilities = self.fit(train, context).predict(train)[:, 1]
        slopes = probabilities * (1 - probabilities)  # of the logistic curve, at each row
        variance = sandwich_variance(train, train.y - probabilities, slopes, 1 / self.C)
        # The formula linearises the logistic curve, which fails where the classes are nearly separable.
        return variance if variance and slopes.sum() >= _MIN_INFORMATION * variance.degrees_of_freedom else None

    def fit(self, train: Table, context: Context) -> Weights:
        width = len(train.columns)
        if context.n_classes == 2 and not self.l1_ratio and width <= _NEWTON_WIDTH:
            solution, converged = solvers.fit_logistic(train, self.C, self.fit_intercept, self.max_iter, self.tol)
            if not converged:
                warn_not_converged(context)
            return weights_for(train, *solution, n_classes=2)
        from sklearn import linear_model

        if self.l1_ratio:
            solver = "saga"
        else:
            solver = "newton-cholesky" if context.n_classes * width <= _NEWTON_WIDTH else "lbfgs"
        settings = self.model_dump(exclude={"method"})
        estimator = linear_model.LogisticRegression(**settings, solver=solver, random_state=context.seed)
        return _fit_estimator(estimator, train, context)
