"""The anatomy that every step shares. `Rule.fit` returns what it learned, so "not fitted" cannot happen.

Rules declare what they need and allow. The fit loop and the checks ask them, and never test a name.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from pydantic import GetJsonSchemaHandler, model_validator
from pydantic_core import CoreSchema

from service_core.codes import WarningCode
from service_core.documents.analysis import TrainingCurve
from service_core.documents.base import Document, optional
from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice, Severity
from service_core.problems import Problem, listed, notice, quoted
from service_core.table import Array, Column, Table

REQUIRED: Any = object()
Show = Callable[[float | str], str]


@dataclass
class Context:
    """What a fit knows beside its training rows, and what it reports beside its parameters."""

    seed: int = 0
    target: str | None = None
    n_classes: int = 0  # 0 for regression, and without a target
    positive_class: int = 1  # of two classes, the position of the positive one
    helpers: frozenset[str] = frozenset()  # columns that rules consult, but that are not features
    reserved: frozenset[str] = frozenset()  # names that the output uses for ids and the target
    schemas: Mapping[str, ColumnSchema] = field(default_factory=dict)  # how each input column was read
    scaled: bool = True
    units: Array | None = None  # by source row: its group or its time, if the split goes by either
    units_are_times: bool = False
    notices: list[Notice] = field(default_factory=list)
    training_curve: TrainingCurve | None = None

    def warn(self, code: WarningCode, names: list[str], message: str, severity: Severity = "warning") -> None:
        """Raise one notice for all the columns, if there are any. `{columns}` in the message names them."""
        if names:
            self.notices.append(notice(code, message.replace("{columns}", listed(names)), names, severity))

    def taken_names(self, table: Table) -> set[str]:
        return {*table.columns, *self.reserved}


class SpecError(NamedTuple):
    """Something that a rule or a model cannot do for this job."""

    key: str  # its own field that is at fault, or "" for the whole of it
    message: str


class Method(Document):
    """A choice of method, with the parameters that this method takes and no others."""

    parameters: ClassVar[dict[str, dict[str, Any]]]  # each method's parameters and their defaults
    default_method: ClassVar[str | None] = None

    method: str
    """The method."""
    columns: list[str] | None = optional(min_length=1)
    """The columns to cover. Default: every feature that the method suits and no other rule names."""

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
        of_any_method = {key for parameters in cls.parameters.values() for key in parameters}
        if foreign := [key for key in given if key in of_any_method and key not in own]:
            takes = listed(own, 20) or "no parameters"
            raise ValueError(f"{listed(foreign)} does not go with the method {quoted(method)}, which takes {takes}.")
        if absent := [key for key, default in own.items() if default is REQUIRED and key not in given]:
            raise ValueError(f"The method {quoted(method)} needs {listed(absent)}.")
        return {key: default for key, default in own.items() if default is not None} | given

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """A form can then offer each method's own parameters alone."""
        schema = super().__get_pydantic_json_schema__(core_schema, handler)
        handler.resolve_ref_schema(schema)["x-parameters"] = {
            method: list(own) for method, own in cls.parameters.items()
        }
        return schema

    @classmethod
    def defaults_of(cls, method: str) -> dict[str, Any] | None:
        """A method's parameters and their defaults, or None if it is not one of this step's."""
        return cls.parameters.get(method)

    @property
    def is_off(self) -> bool:
        return self.method == "none"

    def consulted_columns(self) -> dict[str, str]:
        """The columns that it reads beside `columns`, by the field that names each."""
        return {}


class Learned(Document):
    """What a rule learned from training rows."""

    # Whether it repairs single cells, each of which is logged. Other steps change whole columns, by their parameters.
    changes_cells: ClassVar[bool] = False
    # Inputs are of moderate size, so only a step that says so can take them past a float's range.
    can_overflow: ClassVar[bool] = False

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
        """Differs from `apply` where it changes the target, or a row's own target would leak into its features."""
        return self.apply(train)

    def transform_target(self, values: Array) -> Array:
        return values

    def restore_target(self, predictions: Array) -> Array:
        return predictions

    def invert(self, table: Table) -> Table:
        """Undo `apply` as far as possible, on whichever of its columns are there."""
        return table

    @property
    def is_reversible(self) -> bool:
        return True

    @property
    def alters_training_rows(self) -> bool:
        """Whether the model may get something else than `apply` gives for the same rows, dropped rows apart."""
        return False

    @property
    def clips_to_training_range(self) -> bool:
        """Whether `apply` clips new values that the user did not ask to have clipped, and so must report them."""
        return False

    def clipping_notices(self, inputs: Table) -> list[Notice]:
        """Warn about the cells of new rows that `apply` clips to their training range."""
        return []

    def in_words(self, name: str, show: Show) -> str | None:
        """What it learned about a column, for the report. `show` writes one of that column's own values."""
        return None

    def encoded_columns(self) -> list[str]:
        """The labels and dates that it turns into numbers."""
        return []

    def levels_looked_up(self, name: str) -> Iterable[str]:
        """The levels of a column that it tells from unseen ones."""
        return ()


class Rule(Method):
    """What a user writes for a step that is fitted inside every fold."""

    learns: ClassVar[tuple[type[Learned], ...]]  # what `fit` can return, so that a saved pipeline can be read back
    cleans: ClassVar[bool] = False  # whether it leaves units and labels as they are, and so belongs to `stage=cleaned`
    covers_made_columns: ClassVar[bool] = False  # whether a name also stands for the columns that were made from it
    covers_target: ClassVar[bool] = False  # and no feature
    runs_in_chain: ClassVar[bool] = False  # whether each rule gets what the one before it left or made
    imputes: ClassVar[bool] = False
    encodes: ClassVar[bool] = False

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        raise NotImplementedError

    @classmethod
    def alternatives(
        cls, rules: Sequence["Rule"], rows: Table, *, for_linear_model: bool
    ) -> Iterator[tuple[str, "Rule"]]:
        """Yield rules that are worth trying in place of a step's `rules`, each after the advice to use it."""
        yield from ()

    def suits(self, column: Column) -> bool:
        return column.kind == "number"

    @property
    def is_exclusive(self) -> bool:
        """Whether a column that this rule covers is closed to the step's other rules."""
        return True

    @property
    def needs_target(self) -> bool:
        return False

    @property
    def may_name_target(self) -> bool:
        return False

    @property
    def needs_own_units(self) -> bool:
        """Whether the columns that it names are closed to the shaping steps before it."""
        return False

    @property
    def makes_missing(self) -> bool:
        return False

    @property
    def changes_rows(self) -> bool:
        """Whether it drops, adds or weights training rows."""
        return False

    @property
    def weights_rows(self) -> bool:
        return False

    @property
    def shifts_classes(self) -> bool:
        """Whether the model sees other class shares than the real ones."""
        return False

    @property
    def is_steady(self) -> bool:
        """Whether what it learns varies little between samples, next to a model's weights."""
        return False

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        """What is wrong with this rule for a job with this target."""
        yield from ()

    def check_values(self, rows: Table, names: list[str]) -> None:
        """Refuse, before the job is queued, values on which some fit would fail."""

    def check_training_part(self, train: Table) -> None:
        """Refuse, likewise, a training part that the method cannot take, such as one that is too large."""

    def cost(self, n_rows: int) -> float:
        """Its time for each cell, against ridge regression's. A rough guess will do."""
        return 0

    def added_width(self, rows: Table, names: list[str]) -> int:
        """About how many columns it adds."""
        return 0

    def breaks_order(self, name: str, names: list[str]) -> bool:
        """Whether, applied to `names`, it can turn a rise in the column `name` into anything but a rise in that column.

        A monotone constraint on such a column would not hold, and is refused.
        """
        return name in names

    def keeps_leave_one_out_exact(self, train: Table, names: list[str], *, is_penalised: bool) -> bool:
        """Whether a linear fit on its output is the same whichever one row the rule was fitted without."""
        return False


def require_complete(train: Table, names: list[str], needer: str, pointer: str) -> None:
    if unfit := [name for name in names if train[name].kind not in ("number", "encoded")]:
        raise Problem("not_encoded", f"{needer} needs numbers, but {listed(unfit)} is not encoded.", pointer=pointer)
    if gaps := [name for name in names if train[name].missing().any()]:
        detail = f"{needer} cannot take the missing values in {listed(gaps)}. Give them an `impute` rule."
        raise Problem("missing_values", detail, pointer=pointer)
