"""The `svm` model: support vector regression and classification.

scikit-learn fits it. The stored model, `SupportVectors`, recomputes the decision function (the margin) from the support
vectors alone, and turns margins into probabilities by Platt scaling.
"""

from itertools import combinations
from typing import Any, Literal

import numpy as np
import scipy
from pydantic import Field

from service_core import limits
from service_core.documents.base import Document, optional
from service_core.models.arrays import Integers, Matrix, Numbers
from service_core.models.base import Fitted, Model, apply_inverse_link, link_for, require_positive, warn_not_converged
from service_core.problems import overflow_problem, require_at_most
from service_core.steps.base import Context
from service_core.steps.inner_splits import NEVER_HELD_OUT, inner_folds
from service_core.table import Array, Table

Kernel = Literal["rbf", "linear", "poly", "sigmoid"]
_BLOCK_CELLS = 1 << 20  # the kernel values that a prediction computes at once, which bounds its memory
_CALIBRATION_FOLDS = 5
# libsvm has no limit of its own, and unscaled features can keep it going for hours.
_MAX_ITERATIONS = 10_000_000


class Platt(Document):
    """A probability from a margin: 1 / (1 + exp(a × margin + b))."""

    a: float
    """The slope."""
    b: float
    """The offset."""


class SupportVectors(Fitted):
    """A fitted support vector machine: its support vectors, with their weights in libsvm's layout."""

    family: Literal["support_vectors"]
    """The kind of fitted model."""
    kernel: Kernel
    """The kernel."""
    gamma: float = Field(gt=0)
    """The kernel's coefficient."""
    degree: int = Field(ge=1, le=10)
    """The polynomial kernel's degree."""
    vectors: Matrix
    """The support vectors, which are model-ready training rows, class after class."""
    class_sizes: Integers
    """How many of them each class has. Empty for regression."""
    coefficients: Matrix
    """scikit-learn's `dual_coef_`."""
    intercepts: Numbers
    """The intercept or, for classification, one for each pair of classes."""
    calibration: list[Platt] | None = optional()
    """Platt scaling for the second of two classes, or else for each class. Absent if a class had too few rows."""

    def predict(self, table: Table) -> Array:
        matrix = table.matrix()
        rows_per_block = max(1, _BLOCK_CELLS // len(self.vectors))
        margins = np.concatenate(
            [self._margins(matrix[start : start + rows_per_block]) for start in range(0, len(matrix), rows_per_block)]
        )
        if not self.calibration:
            # A regression's margin is its prediction. An uncalibrated classifier's margins are taken as logits.
            return apply_inverse_link(link_for(len(self.class_sizes)), margins)
        slopes, offsets = np.array([[platt.a, platt.b] for platt in self.calibration]).T
        log_odds = -(slopes * margins + offsets)
        if len(self.class_sizes) == 2:
            return apply_inverse_link("logistic", log_odds)
        # The softmax of the logarithms divides the one-vs-rest probabilities by their sum.
        return apply_inverse_link("softmax", scipy.special.log_expit(log_odds))

    def _margins(self, rows: Array) -> Array:
        """Return the decision function: one column for regression or two classes, and otherwise one for each class."""
        from sklearn.metrics import pairwise_kernels

        settings = {"gamma": self.gamma, "degree": self.degree, "coef0": 0}
        kernel_values = pairwise_kernels(rows, self.vectors, self.kernel, filter_params=True, **settings)
        if len(self.class_sizes) <= 2:
            return np.asarray(kernel_values @ self.coefficients.T + self.intercepts)
        return self._one_vs_one_scores(kernel_values)

    def _one_vs_one_scores(self, kernel_values: Array) -> Array:
        """Count each class's one-vs-one wins, with ties broken by the margins, as scikit-learn does."""
        ends = np.cumsum(self.class_sizes)
        class_slices = [slice(end - size, end) for size, end in zip(self.class_sizes, ends, strict=True)]
        wins, margin_sums = np.zeros((2, len(kernel_values), len(class_slices)))
        for intercept, (first, second) in zip(self.intercepts, combinations(range(len(class_slices)), 2), strict=True):
            margin = kernel_values[:, class_slices[first]] @ self.coefficients[second - 1, class_slices[first]]
            margin += (
                kernel_values[:, class_slices[second]] @ self.coefficients[first, class_slices[second]] + intercept
            )
            wins[:, first] += margin >= 0
            wins[:, second] += margin < 0
            margin_sums[:, first] += margin
            margin_sums[:, second] -= margin
        # The margins are squeezed into (-1/3, 1/3), so that they break ties but never outweigh a win.
        return np.asarray(wins + margin_sums / (3 * (abs(margin_sums) + 1)))


class Svm(Model):
    """A support vector machine, with Platt scaling for probabilities."""

    fitted_classes = (SupportVectors,)
    takes_weights = True
    is_quadratic_in_rows = True  # makes the estimate of its fitting time grow with the square of the rows

    method: Literal["svm"]
    """The kind of model."""
    C: float = Field(default=1.0, gt=0)
    """The inverse of the regularisation strength."""
    kernel: Kernel = "rbf"
    """The kernel."""
    gamma: float | Literal["scale", "auto"] = "scale"
    """The kernel's coefficient."""
    degree: int = Field(default=3, ge=1, le=10)
    """The polynomial kernel's degree."""
    epsilon: float = Field(default=0.1, ge=0)
    """For regression, the size of error that is not penalised."""
    tol: float = Field(default=1e-3, ge=0)
    """The tolerance of the stopping criterion."""

    def model_post_init(self, _: object) -> None:
        require_positive("gamma", self.gamma)

    def check_size(self, min_rows: int, max_rows: int) -> None:
        require_at_most(max_rows, limits.SVM_ROWS, "The SVM's number of rows", "Use `boosting`.", "/spec/model")

    def simpler_variants(self) -> list[Model]:
        """Return variants with less variance, which a job may try in order to advise on overfitting."""
        return [self.changed(C=self.C / 10)]

    def richer_variants(self) -> list[Model]:
        """Return variants with less bias, which a job may try in order to advise on underfitting."""
        return [self.changed(C=self.C * 10)]

    def fit(self, train: Table, context: Context) -> SupportVectors:
        matrix = train.matrix()
        try:
            estimator, calibration = self._train(matrix, train, context)
        except ValueError as error:
            # The inputs have been validated, so the only remaining cause is an overflow in the kernel.
            raise overflow_problem(train.names_of("number")) from error
        if estimator.fit_status_:
            warn_not_converged(context)
        # If every error is within `epsilon` there is no support vector, so one with weight 0 is stored.
        has_vectors = len(estimator.support_vectors_) > 0
        return SupportVectors(
            family="support_vectors",
            kernel=self.kernel,
            gamma=self._gamma_for(matrix),
            degree=self.degree,
            vectors=estimator.support_vectors_ if has_vectors else np.zeros((1, matrix.shape[1])),
            class_sizes=estimator.n_support_ if context.n_classes else np.array([], dtype=int),
            coefficients=estimator.dual_coef_ if has_vectors else np.zeros((1, 1)),
            intercepts=estimator.intercept_,
            calibration=calibration,
        )

    def _gamma_for(self, matrix: Array) -> float:
        """Return `gamma` as a number, with `auto` and `scale` resolved as scikit-learn does."""
        if self.gamma == "auto":
            return float(1 / matrix.shape[1])
        if self.gamma == "scale":
            return float(1 / (matrix.shape[1] * matrix.var() or 1))
        return self.gamma

    def _train(self, matrix: Array, train: Table, context: Context) -> tuple[Any, list[Platt] | None]:
        """Return the fitted scikit-learn estimator and its Platt scaling, which is None if it was not calibrated."""
        from sklearn import svm
        from sklearn.calibration import CalibratedClassifierCV

        settings = self.model_dump(include={"C", "kernel", "gamma", "degree"})
        settings |= {"max_iter": _MAX_ITERATIONS, "tol": self.tol or 1e-12}
        if not context.n_classes:
            return svm.SVR(**settings, epsilon=self.epsilon).fit(matrix, train.y, sample_weight=train.weights), None
        # An SVM has no probabilities of its own. Platt scaling on held-out margins gives it some.
        splits = _platt_splits(train, context)
        if not splits:
            return svm.SVC(**settings).fit(matrix, train.y, sample_weight=train.weights), None
        calibrated = CalibratedClassifierCV(svm.SVC(**settings), cv=splits, ensemble=False)
        (fitted,) = calibrated.fit(matrix, train.y, sample_weight=train.weights).calibrated_classifiers_
        return fitted.estimator, [Platt(a=curve.a_, b=curve.b_) for curve in fitted.calibrators]


def _platt_splits(train: Table, context: Context) -> list[tuple[Array, Array]]:
    """Return (training rows, validation rows) for each calibration fold, or [] if one would train without a class."""
    n_folds = min(_CALIBRATION_FOLDS, int(np.bincount(train.y).min()))
    if n_folds < 2:
        return []
    folds = inner_folds(train, context, n_folds, shuffle=False)
    # `inner_folds` never holds out a synthetic (SMOTE) row, but scikit-learn requires every row to be held out once.
    folds = np.where(folds == NEVER_HELD_OUT, np.arange(len(train)) % (folds.max() + 1), folds)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
    return splits if all(len(np.unique(train.y[rows])) == context.n_classes for rows, _ in splits) else []
