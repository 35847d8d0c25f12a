"""The interface that all models share, and a few helpers for them.

A `Model` holds the parameters from the spec, which is the user's description of a pipeline. Unlike in scikit-learn, its
`fit` returns a separate object, a `Fitted`, which predicts and is stored as JSON. Both take model-ready rows: the
numeric output of the preprocessing steps. A `Context` gives a fit the job's number of classes and its seed, and
collects its warnings.
"""

from collections.abc import Iterator
from functools import cached_property
from types import NoneType
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, get_args

import numpy as np
import scipy
from pydantic import model_validator

from service_core.documents.base import Document
from service_core.metrics import Task
from service_core.models.leverage import Variance
from service_core.problems import notice
from service_core.steps.base import Context, SpecError
from service_core.table import Array, Table

Link = Literal["identity", "logistic", "softmax"]
_BYTES_PER_FLOAT = 22  # as JSON text


class Predictor(Protocol):
    """The result of a fit: a `Fitted`, or a library's own model that is converted to one only if it is stored."""

    def predict(self, table: Table) -> Array:
        """Return numbers, or one column of probabilities for each class that the fit saw."""

    def saved(self) -> "Fitted":
        """Return the model in the form that can be stored as JSON."""


class Fitted(Document):
    """A fitted model as plain numbers, which can be stored as JSON."""

    family: str
    """The kind of fitted model."""

    def predict(self, table: Table) -> Array:
        raise NotImplementedError

    def saved(self) -> Self:
        return self

    @cached_property
    def json_bytes(self) -> int:
        """An upper estimate of the size as JSON. Serialising a huge model to measure it could exhaust the memory."""
        return _json_bytes(self)

    @property
    def ops_per_row(self) -> int:
        """The approximate number of arithmetic operations that predicting one row takes."""
        return self.json_bytes // _BYTES_PER_FLOAT

    def __eq__(self, other: object) -> bool:
        # pydantic's own comparison fails on numpy arrays.
        return isinstance(other, Fitted) and self.model_dump() == other.model_dump()


def _json_bytes(value: object) -> int:
    """Estimate a field's size as JSON. An integer takes the digits of the largest one, a sign and a comma."""
    if isinstance(value, np.ndarray):
        return value.size * (_BYTES_PER_FLOAT if value.dtype.kind == "f" else len(str(value.max(initial=0))) + 2)
    if isinstance(value, Document):
        return sum(_json_bytes(getattr(value, name)) for name in type(value).model_fields)
    if isinstance(value, dict):
        return sum(len(name) + _BYTES_PER_FLOAT for name in value)
    return sum(map(_json_bytes, value)) if isinstance(value, list) else _BYTES_PER_FLOAT


class Model(Document):
    """A model as the spec gives it. Parameters have scikit-learn's names and defaults.

    Capabilities default to false. The conformance tests check that each model has exactly those that it declares.
    """

    fitted_classes: ClassVar[tuple[type[Fitted], ...]]  # what a fit saves, so that a saved pipeline can be read back
    tasks: ClassVar[tuple[Task, ...]] = ("regression", "classification")
    allows_missing: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    is_quadratic_in_rows: ClassVar[bool] = False  # whether its time grows with the square of the number of rows
    is_linear: ClassVar[bool] = False  # whether curves and interactions have to come from the steps

    method: str
    """The kind of model."""

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, fields: Any) -> Any:
        """Treat null as an omitted parameter, unless scikit-learn gives `None` a meaning for it."""
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if value is not None or cls._takes_none(key)}

    @classmethod
    def _takes_none(cls, key: str) -> bool:
        return key in cls.model_fields and NoneType in get_args(cls.model_fields[key].annotation)

    @classmethod
    def defaults_of(cls, method: str) -> dict[str, Any] | None:
        """Return the parameters and their defaults, or None if `method` names another model."""
        if method not in get_args(cls.model_fields["method"].annotation):
            return None
        return {name: field.default for name, field in cls.model_fields.items() if name != "method"}

    def fit(self, train: Table, context: Context) -> Predictor:
        """Fit on model-ready rows. For classification, each of the `context.n_classes` (two or more) has a row."""
        raise NotImplementedError

    @property
    def cost(self) -> float:
        """A rough estimate of the fitting time for each cell, as a multiple of ridge regression's."""
        return 100

    @property
    def monotone_columns(self) -> list[str]:
        """The features in which the prediction is constrained to be monotone."""
        return []

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        """Yield the reasons why these parameters do not suit the job's target."""
        yield from ()

    def check_size(self, min_rows: int, max_rows: int) -> None:
        """Refuse a job whose smallest fit (`min_rows`) or largest fit (`max_rows`) has too few or too many rows."""

    def simpler_variants(self) -> list["Model"]:
        """Return variants of this model with less variance. A job may try them, to advise on overfitting."""
        return []

    def richer_variants(self) -> list["Model"]:
        """Return variants of this model with less bias. A job may try them, to advise on underfitting."""
        return []

    def with_fewer_trees(self) -> "SmallerForest | None":
        """Return a forest with fewer trees, which is cheaper to refit for the bias/variance estimate.

        None means that the model is refitted as it is, because it is not a forest or is small already.
        """
        return None

    def changed(self, **parameters: Any) -> Self:
        """Return a copy with these parameters replaced. They are not validated."""
        return self.model_copy(update=parameters)

    @property
    def has_variance_formula(self) -> bool:
        """Whether `variance_by_formula` can replace the bootstrap for these parameters."""
        return False

    def variance_by_formula(self, train: Table, context: Context) -> Variance | None:
        """Return the variance of its predictions from one fit, or None if the formula is unreliable on these rows."""
        return None

    @property
    def leave_one_out_penalty(self) -> float | None:
        """The ridge penalty with which one fit gives all leave-one-out predictions, or None if no formula does."""
        return None


class SmallerForest(NamedTuple):
    """A forest with fewer trees than the user asked for."""

    model: Model
    share: float  # its number of trees, divided by the number that the user asked for


def link_for(n_classes: int) -> Link:
    """Return the link function for a target with this many classes, where regression has 0."""
    return "identity" if not n_classes else "logistic" if n_classes == 2 else "softmax"


def apply_inverse_link(link: Link, scores: Array) -> Array:
    """Apply the inverse link to raw scores, which have one column, or one for each class under `softmax`."""
    if link == "identity":
        return scores[:, 0]
    if link == "logistic":
        # The one column of log-odds becomes the probabilities of both classes, [1 - p, p].
        return np.asarray(scipy.special.expit(scores * [-1, 1]))
    return np.asarray(scipy.special.softmax(scores, axis=1))


def warn_not_converged(context: Context) -> None:
    message = "The model stopped before it converged. Raise its `max_iter` or `epochs`, and keep the scaler on."
    context.notices.append(notice("not_converged", message))


def require_positive(name: str, value: object) -> None:
    """Check a parameter that may be a number or a keyword. Bounds on its field would reject the keywords."""
    if isinstance(value, int | float) and not 0 < value < 1e9:
        raise ValueError(f"`{name}` must be above 0 and below a billion.")
