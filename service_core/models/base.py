"""What all models share. A `Model` holds a user's parameters, and its `fit` returns a separate value that predicts.

The spec is the user's description of a pipeline. Model-ready rows are the numeric output of its preprocessing steps. A
`Context` tells a fit the job's number of classes and its seed, and collects its warnings.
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

    def saved(self) -> "Fitted": ...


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

    learns: ClassVar[tuple[type[Fitted], ...]]  # what a fit saves, so that a saved pipeline can be read back
    tasks: ClassVar[tuple[Task, ...]] = ("regression", "classification")
    allows_missing: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    compares_rows: ClassVar[bool] = False  # whether its time grows with the square of the number of rows
    is_linear: ClassVar[bool] = False  # whether curves and interactions have to come from the steps

    method: str
    """The kind of model."""

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, given: Any) -> Any:
        """Treat null as an omitted parameter, unless scikit-learn gives `None` a meaning for it."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or cls._takes_none(key)}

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
        """Refuse a job whose fits would have too few or too many training rows."""

    def simpler(self) -> list["Model"]:
        """Return settings with less variance, to be tried as advice."""
        return []

    def richer(self) -> list["Model"]:
        """Return settings with less bias, to be tried as advice."""
        return []

    def thinned(self) -> "Thinned | None":
        """For a forest, return a smaller forest from which the variance of this one can be estimated."""
        return None

    def changed(self, **parameters: Any) -> Self:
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
        """The ridge penalty, if one fit's leverages give this model's leave-one-out predictions."""
        return None


class Thinned(NamedTuple):
    """A forest with fewer trees than the user asked for."""

    model: Model
    share: float  # of the trees


def link_for(n_classes: int) -> Link:
    """Return the link function for a target with this many classes, where regression has 0."""
    return "identity" if not n_classes else "logistic" if n_classes == 2 else "softmax"


def through_link(link: Link, scores: Array) -> Array:
    """Apply the inverse link to raw scores, which have one column, or one for each class under `softmax`."""
    if link == "identity":
        return scores[:, 0]
    if link == "logistic":
        return np.asarray(scipy.special.expit(scores * [-1, 1]))
    return np.asarray(scipy.special.softmax(scores, axis=1))


def warn_not_converged(context: Context) -> None:
    message = "The model stopped before it converged. Raise its `max_iter` or `epochs`, and keep the scaler on."
    context.notices.append(notice("not_converged", message))


def require_positive(name: str, value: object) -> None:
    """Check a parameter that may be a number or a keyword. Bounds on its field would reject the keywords."""
    if isinstance(value, int | float) and not 0 < value < 1e9:
        raise ValueError(f"`{name}` must be above 0 and below a billion.")
