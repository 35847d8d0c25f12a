"""The interface that every step shares.

A `Rule` is what the user writes in the spec, like an unfitted transformer. Its `fit` returns a `Learned`, which holds
the fitted parameters and transforms rows. Rules declare their capabilities as properties, so the fit loop and the
checks never test a rule's name.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from pydantic import GetJsonSchemaHandler, model_validator
from pydantic_core import CoreSchema

from service_core.codes import WarningCode
from service_core.documents.analysis import TrainingCurve
from service_core.documents.base import ColumnName, Document, optional
from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice, Severity
from service_core.problems import Problem, listed, notice, quoted
from service_core.row_warnings import RowWarning
from service_core.table import Array, Column, Table

REQUIRED: Any = object()
Show = Callable[[float | str], str]


@dataclass
class Context:
    """Information about the job that a fit may need, and a place for the warnings that it raises."""

    seed: int = 0
    target: str | None = None
    n_classes: int = 0  # 0 for regression, and without a target
    positive_class: int = 1  # of two classes, the position of the positive one
    helpers: frozenset[str] = frozenset()  # columns that rules consult, but that are not features
    reserved: frozenset[str] = frozenset()  # names that the output uses for ids and the target
    schemas: Mapping[str, ColumnSchema] = field(default_factory=dict)  # how each input column was read
    list_columns: frozenset[str] = frozenset()  # columns whose cells are lists of items
    scaled: bool = True  # whether the scaler is on; date parts are then scaled too
    units: Array | None = None  # by source row: its group or its time, if the split goes by either
    units_are_times: bool = False
    notices: list[Notice] = field(default_factory=list)
    training_curve: TrainingCurve | None = None

    def warn(self, code: WarningCode, names: list[str], message: str, severity: Severity = "warning") -> None:
        """Add one warning about all of these columns, if there are any. `{columns}` in the message lists them."""
        if names:
            self.notices.append(notice(code, message.replace("{columns}", listed(names)), names, severity))

    def taken_names(self, table: Table) -> set[str]:
        """Return the names that a new output column must not use."""
        return {*table.columns, *self.reserved}


class SpecError(NamedTuple):
    """A setting of a rule or a model that does not suit this job."""

    key: str  # the offending field, or "" for the rule as a whole
    message: str


class Method(Document):
    """A method with its parameters. A parameter that belongs to another method is refused."""

    parameters: ClassVar[dict[str, dict[str, Any]]]  # each method's parameters and their defaults
    default_method: ClassVar[str | None] = None

    method: str
    """The method."""
    columns: list[ColumnName] | None = optional(min_length=1)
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
        """List each method's parameters in the schema, so that a form can show only those."""
        schema = super().__get_pydantic_json_schema__(core_schema, handler)
        handler.resolve_ref_schema(schema)["x-parameters"] = {
            method: list(own) for method, own in cls.parameters.items()
        }
        return schema

    @classmethod
    def defaults_of(cls, method: str) -> dict[str, Any] | None:
        """Return a method's parameters with their defaults, or None if this step has no such method."""
        return cls.parameters.get(method)

    @property
    def is_off(self) -> bool:
        return self.method == "none"

    def consulted_columns(self) -> dict[str, str]:
        """Return the columns that the rule reads besides `columns`, keyed by the field that names each."""
        return {}


class Learned(Document):
    """A fitted rule: the parameters that were learned from the training rows."""

    # Whether it repairs single cells, each of which is logged. Other steps change whole columns, by their parameters.
    changes_cells: ClassVar[bool] = False
    # Inputs are of moderate size, so only a step that says so can take them past a float's range.
    can_overflow: ClassVar[bool] = False

    step: str
    """The step of the spec that this belongs to."""
    method: str
    """The method that ran."""

    def apply(self, table: Table) -> Table:
        """Transform any rows. This may change values and columns, but never adds or removes a row."""
        return table

    def resample(self, train: Table, context: Context) -> Table:
        """Drop, add or weight training rows. This never changes the columns."""
        return train

    def apply_to_training(self, train: Table, context: Context) -> Table:
        """Transform the training rows. Override this to transform the target, or to cross-fit where a row's own
        target would leak."""
        return self.apply(train)

    def transform_target(self, values: Array) -> Array:
        return values

    def restore_target(self, predictions: Array) -> Array:
        return predictions

    def invert(self, table: Table) -> Table:
        """Undo `apply` as far as possible, on those of its columns that the table has."""
        return table

    @property
    def is_reversible(self) -> bool:
        return True

    @property
    def alters_training_rows(self) -> bool:
        """Whether the model is trained on something other than the output of `apply`, apart from dropped rows."""
        return False

    @property
    def clips_to_training_range(self) -> bool:
        """Whether `apply` clips new values that the user did not ask to have clipped, and so must report them."""
        return False

    def clipping_warnings(self, inputs: Table) -> list[RowWarning]:
        """Warn about the cells of new rows that `apply` clips to their training range."""
        return []

    def in_words(self, name: str, show: Show) -> str | None:
        """Describe what was learned about a column, for the report. `show` formats one of that column's values."""
        return None

    def encoded_columns(self) -> list[str]:
        """Return the label and date columns that this rule turns into numbers."""
        return []

    def levels_looked_up(self, name: str) -> Iterable[str]:
        """Return the levels of a column that this rule treats differently from unseen ones."""
        return ()


class Rule(Method):
    """The user's settings for a step that is fitted inside every fold."""

    learns: ClassVar[tuple[type[Learned], ...]]  # what `fit` can return, so that a saved pipeline can be read back
    cleans: ClassVar[bool] = False  # whether it leaves units and labels as they are, and so belongs to `stage=cleaned`
    covers_made_columns: ClassVar[bool] = False  # whether a name also stands for the columns that were made from it
    covers_target: ClassVar[bool] = False  # whether it applies to the target, and to no feature
    runs_in_chain: ClassVar[bool] = False  # whether each rule gets what the one before it left or made
    imputes: ClassVar[bool] = False
    encodes: ClassVar[bool] = False

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        """Learn the parameters for the columns `names` from the training rows."""
        raise NotImplementedError

    @classmethod
    def alternatives(
        cls, rules: Sequence["Rule"], rows: Table, *, for_linear_model: bool
    ) -> Iterator[tuple[str, "Rule"]]:
        """Yield (advice in words, rule) for each rule that is worth trying in place of a step's `rules`."""
        yield from ()

    def suits(self, column: Column) -> bool:
        """Whether the rule can be applied to a column of this kind."""
        return column.kind == "number"

    @property
    def is_exclusive(self) -> bool:
        """Whether the step's other rules must skip a column that this rule covers."""
        return True

    @property
    def needs_target(self) -> bool:
        return False

    @property
    def may_name_target(self) -> bool:
        return False

    @property
    def needs_own_units(self) -> bool:
        """Whether earlier shaping steps, such as the scaler, must skip the columns that this rule names."""
        return False

    @property
    def splits_lists(self) -> bool:
        """Whether the columns that it names hold lists, such as `email; phone`.

        Such a column is a feature even if most cells are distinct, and a blank in it means that no item applies.
        """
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
        """Whether the model is trained on other class priors than the real ones."""
        return False

    @property
    def is_steady(self) -> bool:
        """Whether the fitted parameters vary little between samples, compared with a model's weights."""
        return False

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        """Yield the settings of this rule that do not suit the job."""
        yield from ()

    def check_values(self, rows: Table, names: list[str]) -> None:
        """Refuse values on which a fit would fail. This runs before the job is queued."""

    def check_training_part(self, train: Table) -> None:
        """Refuse a training part that the method cannot take, such as one that is too large."""

    def cost(self, n_rows: int) -> float:
        """Estimate the fitting time for each cell, relative to ridge regression's. A rough guess will do."""
        return 0

    def added_width(self, rows: Table, names: list[str]) -> int:
        """Estimate the number of columns that the rule adds."""
        return 0

    def breaks_order(self, name: str, names: list[str]) -> bool:
        """Whether, applied to `names`, it can turn a rise in the column `name` into anything but a rise in that column.

        A monotone constraint on such a column would not hold, and is refused.
        """
        return name in names

    def keeps_leave_one_out_exact(self, train: Table, names: list[str], *, is_penalised: bool) -> bool:
        """Whether refitting this rule without any one row leaves a linear model on its output unchanged."""
        return False


def require_complete(train: Table, names: list[str], needer: str, pointer: str) -> None:
    """Refuse columns that are not numeric or that have missing values. `needer` names the method in the message."""
    if unfit := [name for name in names if train[name].kind not in ("number", "encoded")]:
        raise Problem("not_encoded", f"{needer} needs numbers, but {listed(unfit)} is not encoded.", pointer=pointer)
    if incomplete := [name for name in names if train[name].missing().any()]:
        detail = f"{needer} cannot take the missing values in {listed(incomplete)}. Give them an `impute` rule."
        raise Problem("missing_values", detail, pointer=pointer)
