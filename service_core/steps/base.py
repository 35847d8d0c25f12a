"""The anatomy that every step shares. `Rule.fit` returns what it learned, so "not fitted" cannot happen."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import model_validator

from service_core.documents.base import Document, optional
from service_core.documents.notices import Notice, Severity
from service_core.problems import Problem, listed, notice, quoted
from service_core.table import Column, Table

REQUIRED: Any = object()


@dataclass
class Context:
    """What a fit knows beside its training rows."""

    seed: int = 0
    target: str | None = None
    n_classes: int = 0  # 0 for regression, and without a target
    helpers: frozenset[str] = frozenset()  # columns that rules consult, but that are not features
    reserved: frozenset[str] = frozenset()  # names that the output uses for ids and the target
    scaled: bool = True
    notices: list[Notice] = field(default_factory=list)

    def warn(self, code: str, names: list[str], message: str, severity: Severity = "warning") -> None:
        """Raise one notice for all the columns, if there are any. `{columns}` in the message names them."""
        if names:
            self.notices.append(notice(code, message.replace("{columns}", listed(names)), names, severity))

    def taken_names(self, table: Table) -> set[str]:
        return {*table.columns, *self.reserved}


class Method(Document):
    """A choice of method, with the parameters that this method takes and no others."""

    parameters: ClassVar[dict[str, dict[str, Any]]]  # each method's parameters and their defaults
    default_method: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {key: value for key, value in given.items() if value is not None}
        if cls.default_method:
            given.setdefault("method", cls.default_method)
        method = given.get("method")
        if not isinstance(method, str) or method not in cls.parameters:
            return given
        own = cls.parameters[method]
        if foreign := [key for key in given if key not in own and any(key in p for p in cls.parameters.values())]:
            takes = listed(own, 20) or "no parameters"
            raise ValueError(f"{listed(foreign)} does not go with the method {quoted(method)}, which takes {takes}.")
        if absent := [key for key, default in own.items() if default is REQUIRED and key not in given]:
            raise ValueError(f"The method {quoted(method)} needs {listed(absent)}.")
        return {key: default for key, default in own.items() if default is not None} | given


class Learned(Document):
    """What a rule learned from training rows."""

    step: str
    """The step of the spec that this belongs to."""
    method: str
    """The method that ran."""

    def apply(self, table: Table) -> Table:
        """Runs on all data. Changes values and columns, never rows."""
        return table

    def resample(self, train: Table, context: Context) -> Table:
        """Runs on training rows only. Changes rows, never columns."""
        return train

    def apply_to_training(self, train: Table, context: Context) -> Table:
        """Differs from `apply` only where a row's own target would leak into its features."""
        return self.apply(train)

    def invert(self, table: Table) -> Table:
        """Undo `apply` as far as possible, on whichever of its columns are there."""
        return table

    @property
    def is_reversible(self) -> bool:
        return True


class Rule(Method):
    """What a user writes for a step that is fitted inside every fold."""

    method: str
    """The method."""
    columns: list[str] | None = optional(min_length=1)
    """The columns to cover. Default: every feature that the method suits and no other rule names."""

    def suits(self, column: Column) -> bool:
        return column.kind == "number"

    @property
    def is_exclusive(self) -> bool:
        """Whether a column that this rule covers is closed to the step's other rules."""
        return True

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        raise NotImplementedError


def require_complete(train: Table, names: list[str], needer: str, pointer: str) -> None:
    if unfit := [name for name in names if train[name].kind not in ("number", "encoded")]:
        raise Problem("not_encoded", f"{needer} needs numbers, but {listed(unfit)} is not encoded.", pointer=pointer)
    if gaps := [name for name in names if train[name].missing().any()]:
        detail = f"{needer} cannot take the missing values in {listed(gaps)}. Give them an `impute` rule."
        raise Problem("missing_values", detail, pointer=pointer)


def require_at_most(count: int, most: int, what: str, mend: str, pointer: str) -> None:
    if count > most:
        raise Problem("limit_exceeded", f"{what} is limited to {most:,}; this has {count:,}. {mend}", pointer=pointer)
