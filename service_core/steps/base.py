"""The interface that every preprocessing step shares.

The spec is the user's description of a pipeline. Each of its steps, such as `impute`, is a list of rules. A `Rule` is
one method with its parameters and columns, like an unfitted transformer. Its `fit` returns a `Learned`, which holds the
fitted parameters, transforms rows and is stored as JSON. Rules declare their capabilities as properties, so the fit
loop (`pipeline/loop.py`) and the checks of the spec never test a rule's name.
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

REQUIRED: Any = object()  # in `Method.parameters`, marks a parameter that has no default
ValueFormatter = Callable[[float | str], str]  # formats one of a column's values for the report, such as a date as text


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
    list_valued_columns: frozenset[str] = frozenset()  # columns whose cells are lists of items
    scaled: bool = True  # whether the scaler is on; date parts are then scaled too
    # The group or the time of each source row, if the split goes by either. Splits inside a fit, for cross-fitting or
    # early stopping, keep equal values together.
    split_units: Array | None = None
    splits_by_time: bool = False
    notices: list[Notice] = field(default_factory=list)
    training_curve: TrainingCurve | None = None  # an iterative model's fit records its loss curve here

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
    """A choice of method for a step, with its parameters. A parameter that belongs to another method is refused."""

    parameters: ClassVar[dict[str, dict[str, Any]]]  # each method's parameters and their defaults
    default_method: ClassVar[str | None] = None

    method: str
    """The method."""
    columns: list[ColumnName] | None = optional(min_length=1)
    """The columns to cover. Default: every feature that the method suits and no other rule names."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults(cls, fields: Any) -> Any:
        """Add the chosen method's defaults to the raw input. Refuse missing parameters, and those of other methods."""
        if not isinstance(fields, dict):
            return fields
        fields = {key: value for key, value in fields.items() if value is not None}
        if cls.default_method:
            fields.setdefault("method", cls.default_method)
        method = fields.get("method")
        if not isinstance(method, str) or method not in cls.parameters:
            return fields
        defaults = cls.parameters[method]
        all_parameters = {key for parameters in cls.parameters.values() for key in parameters}
        if misplaced := [key for key in fields if key in all_parameters and key not in defaults]:
            accepted = listed(defaults, 20) or "no parameters"
            raise ValueError(
                f"{listed(misplaced)} does not go with the method {quoted(method)}, which takes {accepted}."
            )
        if absent := [key for key, default in defaults.items() if default is REQUIRED and key not in fields]:
            raise ValueError(f"The method {quoted(method)} needs {listed(absent)}.")
        return {key: default for key, default in defaults.items() if default is not None} | fields

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """List each method's parameters in the schema, so that a form can show only those."""
        schema = super().__get_pydantic_json_schema__(core_schema, handler)
        handler.resolve_ref_schema(schema)["x-parameters"] = {
            method: list(defaults) for method, defaults in cls.parameters.items()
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

    # Whether `apply` repairs single cells, which the change log then lists. Other rules transform whole columns.
    changes_cells: ClassVar[bool] = False
    # Whether `apply` can turn finite values into infinity. The output is checked for overflow only if this is set.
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
        """Transform the training rows, after `resample`.

        Override this to transform the target, or to cross-fit where a row's own target would leak into its features.
        """
        return self.apply(train)

    def transform_target(self, values: Array) -> Array:
        """Map target values to the scale on which the model is fitted."""
        return values

    def restore_target(self, predictions: Array) -> Array:
        """Map the model's predictions back to the target's own units."""
        return predictions

    def invert(self, table: Table) -> Table:
        """Undo `apply` as far as possible. The table may hold only some of the columns that `apply` returns."""
        return table

    @property
    def is_reversible(self) -> bool:
        """Whether `invert` recovers the original values."""
        return True

    @property
    def alters_training_rows(self) -> bool:
        """Whether the model is trained on other values than `apply` gives, as with cross-fitting or oversampling.

        Dropping rows does not count.
        """
        return False

    @property
    def clips_to_training_range(self) -> bool:
        """Whether `apply` clips new values unasked, in which case `clipping_warnings` reports them."""
        return False

    def clipping_warnings(self, inputs: Table) -> list[RowWarning]:
        """Warn about the cells of new rows that `apply` clips to their training range."""
        return []

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        """Describe what was learned about a column, for the report. `show` formats one of that column's values."""
        return None

    def encoded_columns(self) -> list[str]:
        """Return the label and date columns that this rule turns into numbers."""
        return []

    def levels_looked_up(self, name: str) -> Iterable[str]:
        """Return the levels of a column that this rule treats differently from unseen ones.

        Of a free-text column, a saved pipeline stores only these levels, so that it does not hold the rows' texts.
        """
        return ()


class Rule(Method):
    """The user's settings for a step that is fitted inside every fold."""

    fitted_classes: ClassVar[
        tuple[type[Learned], ...]
    ]  # what `fit` can return, so that a saved pipeline can be read back
    # Whether columns keep their units and category names, as under imputation. Users can download the rows after
    # such steps (`stage=cleaned`), as well as after scaling and encoding (`stage=model_ready`).
    is_cleaning_step: ClassVar[bool] = False
    # Whether a name in `columns` also selects what earlier steps made from that column, such as its one-hot columns.
    covers_generated_columns: ClassVar[bool] = False
    covers_target: ClassVar[bool] = False  # whether it applies to the target, and to no feature
    # Whether each of the step's rules works on the output of the one before, as selecting columns and then PCA does.
    # Otherwise the rules divide the step's input columns among them.
    takes_previous_output: ClassVar[bool] = False
    imputes: ClassVar[bool] = False
    encodes: ClassVar[bool] = False

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        """Learn the parameters for the columns `names` from the training rows."""
        raise NotImplementedError

    @classmethod
    def alternatives(
        cls, rules: Sequence["Rule"], rows: Table, *, for_linear_model: bool
    ) -> Iterator[tuple[str, "Rule"]]:
        """Yield (advice in words, rule) for each rule that is worth trying in place of a step's current `rules`."""
        yield from ()

    def suits(self, column: Column) -> bool:
        """Whether the rule can be applied to a column of this kind."""
        return column.kind == "number"

    @property
    def claims_its_columns(self) -> bool:
        """Whether the step's other rules must skip a column that this rule covers."""
        return True

    @property
    def needs_target(self) -> bool:
        return False

    @property
    def may_name_target(self) -> bool:
        """Whether `columns` may include the target."""
        return False

    @property
    def needs_unscaled_input(self) -> bool:
        """Whether the columns that this rule names must reach it unscaled, so that `scaler` and the like skip them."""
        return False

    @property
    def splits_lists(self) -> bool:
        """Whether the columns that it names hold lists, such as `email; phone`.

        Such a column is a feature even if most cells are distinct, and a blank in it means that no item applies.
        """
        return False

    @property
    def makes_missing(self) -> bool:
        """Whether the rule can turn values into missing values."""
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
    def has_low_variance(self) -> bool:
        """Whether the fitted parameters vary little between samples, compared with a model's weights.

        A mean or a median does, and a choice of columns does not. If this holds for all rules, the variance of a linear
        model's predictions can come from a formula instead of the bootstrap.
        """
        return False

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        """Yield the settings of this rule that do not suit the job."""
        yield from ()

    def check_values(self, rows: Table, names: list[str]) -> None:
        """Refuse values on which a fit would fail. This runs before the job is queued."""

    def check_training_part(self, train: Table) -> None:
        """Refuse the job's training rows if the method cannot take them, for example because there are too many."""

    def cost(self, n_rows: int) -> float:
        """Estimate the fitting time for each cell, relative to ridge regression's. Use 0 if it is negligible."""
        return 0

    def added_width(self, rows: Table, names: list[str]) -> int:
        """Estimate the number of columns that the rule adds."""
        return 0

    def breaks_monotonicity(self, name: str, names: list[str]) -> bool:
        """Whether this rule, applied to the columns `names`, can break a monotone constraint on the column `name`.

        It can if raising `name` may lower that column's output, or change another output. The constraint is then
        refused.
        """
        return name in names

    def keeps_leave_one_out_exact(self, train: Table, names: list[str], *, is_penalised: bool) -> bool:
        """Whether refitting this rule without any one row leaves a linear model on its output unchanged.

        If this holds for all rules, leave-one-out predictions are computed from a single fit. `is_penalised` is true
        for ridge regression, and false for least squares.
        """
        return False


def require_complete(train: Table, names: list[str], method_name: str, pointer: str) -> None:
    """Refuse columns that are not numeric or that have missing values. `pointer` locates the step in the spec."""
    if unencoded := [name for name in names if train[name].kind not in ("number", "encoded")]:
        raise Problem(
            "not_encoded", f"{method_name} needs numbers, but {listed(unencoded)} is not encoded.", pointer=pointer
        )
    if incomplete := [name for name in names if train[name].missing().any()]:
        detail = f"{method_name} cannot take the missing values in {listed(incomplete)}. Give them an `impute` rule."
        raise Problem("missing_values", detail, pointer=pointer)
