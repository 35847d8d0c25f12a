"""The anatomy that every model shares. It mirrors a step's: `Model.fit` returns a value, which predicts."""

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
_BYTES_PER_FLOAT = 22


class Predictor(Protocol):
    """What a fit returns: the value that is saved, or a library's own form of it that is quicker to use in a fold."""

    def predict(self, table: Table) -> Array:
        """Numbers, or one column of probabilities for each class that the fit saw."""

    def saved(self) -> "Fitted": ...


class Fitted(Document):
    """What a model learned, as plain numbers."""

    family: str
    """The form that the numbers take."""

    def predict(self, table: Table) -> Array:
        raise NotImplementedError

    def saved(self) -> Self:
        return self

    @cached_property
    def json_bytes(self) -> int:
        """At most about this many, by arithmetic: writing a model that is too large would be the harm itself."""
        return _json_bytes(self)

    @property
    def steps_per_row(self) -> int:
        """About how many steps of arithmetic a prediction takes."""
        return self.json_bytes // _BYTES_PER_FLOAT

    def __eq__(self, other: object) -> bool:
        # Arrays have no single truth value.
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
    """What a user writes for a model. Parameters have scikit-learn's names and defaults."""

    learns: ClassVar[tuple[type[Fitted], ...]]  # what a fit saves, so that a saved pipeline can be read back
    tasks: ClassVar[tuple[Task, ...]] = ("regression", "classification")
    allows_missing: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    compares_rows: ClassVar[bool] = False  # then its time grows with the square of their number
    is_linear: ClassVar[bool] = False  # whether curves and interactions have to come from the steps

    method: str
    """The model."""

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, given: Any) -> Any:
        """Except for a parameter to which scikit-learn's `None` can be given."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or cls._takes_none(key)}

    @classmethod
    def _takes_none(cls, key: str) -> bool:
        return key in cls.model_fields and NoneType in get_args(cls.model_fields[key].annotation)

    @classmethod
    def defaults_of(cls, method: str) -> dict[str, Any] | None:
        """Its parameters and their defaults, or None if it is not this model."""
        if method not in get_args(cls.model_fields["method"].annotation):
            return None
        return {name: field.default for name, field in cls.model_fields.items() if name != "method"}

    def fit(self, train: Table, context: Context) -> Predictor:
        """For classes, `train` has two or more, and a row of each of `context.n_classes`."""
        raise NotImplementedError

    @property
    def cost(self) -> float:
        """A fit's time for each cell, against ridge regression's. A rough guess will do."""
        return 100

    @property
    def monotone_columns(self) -> list[str]:
        """The features in which the prediction is constrained to be monotone."""
        return []

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        """What is wrong with these parameters for a job with this target."""
        yield from ()

    def check_size(self, fewest_rows: int, most_rows: int) -> None:
        """Refuse a job whose fits would have too few or too many training rows."""

    def simpler(self) -> list["Model"]:
        """Its neighbours with less variance."""
        return []

    def richer(self) -> list["Model"]:
        """Its neighbours with less bias."""
        return []

    def thinned(self) -> "Thinned | None":
        """If it is the mean of many random members: the same with fewer, from which its variance follows."""
        return None

    def changed(self, **parameters: Any) -> Self:
        return self.model_copy(update=parameters)

    @property
    def has_variance_formula(self) -> bool:
        return False

    def variance_by_formula(self, train: Table, context: Context) -> Variance | None:
        """None where the formula does not hold for these rows."""
        return None

    @property
    def leave_one_out_penalty(self) -> float | None:
        """The ridge penalty, if one fit's leverages give this model's leave-one-out predictions."""
        return None


class Thinned(NamedTuple):
    model: Model
    share: float  # of the members


def link_for(n_classes: int) -> Link:
    return "identity" if not n_classes else "logistic" if n_classes == 2 else "softmax"


def through_link(link: Link, scores: Array) -> Array:
    """Predictions from scores, which have one column for numbers or two classes, and else one for each class."""
    if link == "identity":
        return scores[:, 0]
    if link == "logistic":
        return np.asarray(scipy.special.expit(scores * [-1, 1]))
    return np.asarray(scipy.special.softmax(scores, axis=1))


def warn_not_converged(context: Context) -> None:
    message = "The model stopped before it converged. Raise its `max_iter` or `epochs`, and keep the scaler on."
    context.notices.append(notice("not_converged", message))


def require_positive(name: str, value: object) -> None:
    """For a parameter that is a number or a word, where bounds on the field would apply to the word too."""
    if isinstance(value, int | float) and not 0 < value < 1e9:
        raise ValueError(f"`{name}` must be above 0 and below a billion.")
