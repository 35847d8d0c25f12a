"""The spec: the JSON in which a user says how to prepare a table, which model to fit, and how to evaluate it.

A step, such as `impute`, is one key of the spec. It holds one rule or a list of them, and a rule is a method with its
parameters and columns. `Spec` inherits its fields from `_BeforeFitting`, the steps that run once before the split, and
`_FittedSteps`, which are fitted again in every fold. The order of the fields of `_FittedSteps` is the order in which
those steps run. Docstrings of classes and fields become the OpenAPI descriptions.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypeVar, get_args

from pydantic import (
    ConfigDict,
    Discriminator,
    Field,
    SerializerFunctionWrapHandler,
    Tag,
    ValidationError,
    model_serializer,
    model_validator,
)

from service_core import limits
from service_core.documents.base import ColumnName, Document, Formula, optional
from service_core.documents.datasets import ColumnType
from service_core.documents.notices import FieldError
from service_core.documents.scores import Costs
from service_core.field_errors import field_errors_from
from service_core.metrics import Task
from service_core.models.base import Model
from service_core.models.boosting import Boosting
from service_core.models.descent import GradientDescent
from service_core.models.dummy import Dummy
from service_core.models.kernel import KernelRidge
from service_core.models.linear import ElasticNet, Lasso, LeastSquares, Logistic, Ridge
from service_core.models.neighbours import Neighbours
from service_core.models.svm import Svm
from service_core.models.trees import ExtraTrees, Forest, Tree
from service_core.pipeline.evaluation_spec import (
    BiasVarianceOptions,
    LearningCurveOptions,
    PredictionRange,
    Search,
    Split,
)
from service_core.problems import did_you_mean, pointer_to, quoted, refuse_if_any
from service_core.steps.balance import BalanceRule
from service_core.steps.base import Method, Rule
from service_core.steps.clean import CleanRule
from service_core.steps.derive import formula_errors
from service_core.steps.duplicates import Duplicates
from service_core.steps.encode import DEFAULT_ENCODE, EncodeRule
from service_core.steps.expect import ExpectRule
from service_core.steps.impute import DEFAULT_IMPUTE, ImputeRule
from service_core.steps.outliers import OutlierRule
from service_core.steps.polynomial import PolynomialRule
from service_core.steps.power import PowerRule
from service_core.steps.scaler import DEFAULT_SCALER, ScalerRule
from service_core.steps.select import SelectRule
from service_core.steps.target_transform import TargetRule

AnyModel = (
    LeastSquares
    | Ridge
    | Lasso
    | ElasticNet
    | Logistic
    | Neighbours
    | Tree
    | Forest
    | ExtraTrees
    | Boosting
    | Svm
    | KernelRidge
    | Dummy
    | GradientDescent
)
# mypy sees the base class, and pydantic sees a union that it tells apart by `method`.
if TYPE_CHECKING:
    SingleModel = Model
    ModelChoice = Model
else:
    SingleModel = Annotated[AnyModel, Discriminator("method")]

R = TypeVar("R")
# A rule or a list of rules. The tags make pydantic report the errors of only the form that was sent.
OneOrMore = Annotated[
    Annotated[R, Tag("<one>")] | Annotated[list[R], Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list) else "<one>"),
]


Threshold = Annotated[
    Annotated[float, Field(ge=0, le=1), Tag("<number>")]
    | Annotated[Literal["f1", "accuracy", "balanced_accuracy"], Tag("<metric>")],
    Discriminator(lambda value: "<metric>" if isinstance(value, str) and value[:1].isalpha() else "<number>"),
]


class ColumnOptions(Document):
    """Overrides for one column."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: ColumnType | None = optional()
    """Read the cells as this type."""
    role: Literal["feature", "id", "ignore"] | None = optional()
    """An `id` is returned in the output without being a feature. `ignore` leaves the column out of the model."""
    missing_values: list[str | float] | None = optional(max_length=1000)
    """More values that mean missing. Numbers match by value."""
    format: str | None = optional(max_length=100)
    """A `strptime` pattern for dates, such as `%d/%m/%Y`, or `serial` for a spreadsheet's day numbers."""
    unit: str | None = optional(min_length=1, max_length=30)
    """The unit to convert numbers to, such as `km` or `°C`. Cells without a unit are taken to be in it."""


class _NullMeansDefault(Document):
    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, settings: Any) -> Any:
        if not isinstance(settings, dict):
            return settings
        # For `prediction_range`, null is a setting of its own: it turns clipping off.
        defaulted = cls.model_fields.keys() - {"prediction_range"}
        return {key: value for key, value in settings.items() if value is not None or key not in defaulted}


class _BeforeFitting(_NullMeansDefault):
    target: ColumnName | None = None
    """The column to predict. Without one, the job only cleans the table and fits the steps."""
    task: Literal["regression", "classification"] | None = None
    """The kind of prediction. Default: classification if the target has labels or two distinct values, and otherwise
    regression."""
    features: list[ColumnName] | None = Field(default=None, min_length=1)
    """The columns to learn from. Default: every column, derived ones included, except identifiers and free text."""
    columns: dict[str, ColumnOptions] = Field(default={})
    """Options that override how a column is read and used, by column name."""
    clean: OneOrMore[CleanRule] = CleanRule(method="labels")
    """Rules that repair values. Default: labels that differ only in case, spacing or character width are merged."""
    derive: dict[str, Formula] = Field(default={}, max_length=limits.FORMULAS)
    """New columns by formula, in order, such as `{"age": "sold - built"}`. New rows get them too."""
    duplicates: Duplicates = Duplicates()
    """What to do with repeated rows."""
    expect: OneOrMore[ExpectRule] = Field(default=[])
    """Rules that the job's rows and all new rows must meet, such as a range or a unique key."""
    split: Split | None = None
    """How rows are held out. Default: a 20% test part and 5 folds; without a target, no split."""


class _FittedSteps(_NullMeansDefault):
    target_transform: TargetRule = TargetRule(method="none")
    """A transform of a regression target, such as its logarithm. Off by default."""
    outliers: OneOrMore[OutlierRule] = OutlierRule(method="none")
    """Outlier rules. Off by default."""
    impute: OneOrMore[ImputeRule] = DEFAULT_IMPUTE
    """How missing values are filled. Default: the median for numbers. Categories get the mode or, if over 5% are
    missing, the level `missing`."""
    power: OneOrMore[PowerRule] = PowerRule(method="none")
    """Transforms for skewed columns. Off by default."""
    polynomial: OneOrMore[PolynomialRule] = PolynomialRule(method="none")
    """Powers and products, or splines. Off by default."""
    scaler: OneOrMore[ScalerRule] = DEFAULT_SCALER
    """How numbers are scaled. Default: z-scores."""
    encode: OneOrMore[EncodeRule] = DEFAULT_ENCODE
    """How categories, text and dates become numbers. Default: one-hot, TF-IDF and calendar parts."""
    select: OneOrMore[SelectRule] = SelectRule(method="none")
    """Feature selection. Off by default."""
    balance: OneOrMore[BalanceRule] = BalanceRule(method="none")
    """Class balancing. Off by default."""


class Member(_FittedSteps):
    """One model of a blend. It uses the spec's steps, except for those that it lists itself."""

    model: SingleModel
    """The member's model."""
    weight: float = Field(default=1.0, ge=1e-9, le=1e9)
    """The member's weight. The weights of a blend are scaled to add up to 1."""

    @model_serializer(mode="wrap")
    def _without_shared_steps(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Serialise only the steps that the member sets. A dumped default would override the spec's when read back."""
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set or key == "weight"}

    @property
    def own_steps(self) -> dict[str, Any]:
        return {step: getattr(self, step) for step in FITTED_STEPS if step in self.model_fields_set}


class Blend(Model):
    """The weighted mean of several models' predictions, each with its own preprocessing."""

    fitted_classes = ()

    method: Literal["blend"]
    """The model."""
    members: list[Member] = Field(min_length=1, max_length=limits.BLEND_MEMBERS)
    """The models."""

    @property
    def cost(self) -> float:
        return sum(member.model.cost for member in self.members)


if not TYPE_CHECKING:
    ModelChoice = Annotated[AnyModel | Blend, Discriminator("method")]


class Spec(_FittedSteps, _BeforeFitting):
    """A pipeline and its evaluation. The steps run in a fixed order, whatever the order of the keys."""

    model: ModelChoice | None = None
    """The model. Default: `ridge` for regression and `logistic` for classification."""
    prediction_range: Literal["auto"] | PredictionRange | None = "auto"
    """For regression, the bounds to which predictions are clipped, in scoring and in serving alike. `auto` clips at 0
    if no training target is negative. Null turns clipping off."""
    bias_variance: BiasVarianceOptions = BiasVarianceOptions()
    """The bias/variance decomposition and the other diagnostics. On by default."""
    search: Search | None = None
    """Try several candidates, from a `grid` or with `auto`, and keep the best. The reported scores allow for that
    selection."""
    learning_curve: LearningCurveOptions | None = None
    """A learning curve. Off by default."""
    positive_label: str | float | bool | None = None
    """For two classes, the one that precision, recall and F1 refer to. Default: 1, true or yes if that is a class,
    and otherwise the rarer class."""
    threshold: Threshold | None = None
    """For two classes, the probability from which the positive one is predicted, or a metric for which to tune that
    probability on out-of-fold predictions. Default: the likelier class is predicted."""
    costs: Costs | None = optional()
    """For two classes, what each kind of error costs. It sets the threshold, and adds the metric `cost`."""
    score_by: list[ColumnName] | None = Field(default=None, min_length=1, max_length=20)
    """Columns to break the out-of-fold scores down by."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The random seed. The same data, spec and seed give the same result."""

    def rules(self, step: str) -> list[Rule]:
        """Return a fitted step's rules as they were written, including `none`."""
        rules = getattr(self, step)
        return rules if isinstance(rules, list) else [rules]

    def own_rules(self) -> list[Rule]:
        """Return the active rules of all fitted steps, in order, without those that a blend's members set."""
        return [rule for step in FITTED_STEPS for rule in self.rules(step) if not rule.is_off]

    def active_rules(self) -> list[Rule]:
        """Return the active rules of the spec and of a blend's members."""
        of_members = [rule for member in self.members() for rule in member.spec.own_rules()]
        return self.own_rules() + of_members

    def members(self) -> list["WeightedSpec"]:
        """Return each member of a blend as a complete spec with its weight. Any other model has no members."""
        if not isinstance(self.model, Blend):
            return []
        total = sum(member.weight for member in self.model.members)
        return [
            WeightedSpec(member.weight / total, self.model_copy(update=member.own_steps | {"model": member.model}))
            for member in self.model.members
        ]

    def single_model_specs(self) -> list["WeightedSpec"]:
        """Return the weighted single-model specs whose predictions add up to this spec's prediction."""
        return self.members() or [WeightedSpec(1.0, self)]

    def clean_rules(self) -> list[CleanRule]:
        return self.clean if isinstance(self.clean, list) else [self.clean]

    def expect_rules(self) -> list[ExpectRule]:
        return self.expect if isinstance(self.expect, list) else [self.expect]

    @property
    def reads_spelling(self) -> bool:
        """Whether a rule, or a column that becomes labels, may need numbers and dates as the file spelt them."""
        makes_labels = any(options.type in ("category", "text") for options in self.columns.values())
        return makes_labels or any(rule.reads_spelling for rule in self.expect_rules())

    def asks_for(self, step: str, rule: Rule) -> bool:
        """Whether the user chose this rule. A default that a resolved spec spells out does not count."""
        rules = self.rules(step)
        return any(rule is own for own in rules) and rules != DEFAULT_RULES[step]

    def pointer(self, step: str, position: int) -> str:
        """Return the JSON pointer to a step's rule in the spec as it was sent."""
        if isinstance(getattr(self, step), list):
            return pointer_to("spec", step, position)
        return pointer_to("spec", step)

    def is_off(self, step: str) -> bool:
        """Whether a step is turned off for every column."""
        return all(rule.is_off and not rule.columns for rule in self.rules(step))

    def named_columns(self) -> Iterator[tuple[str, str]]:
        """Yield the JSON pointer and the name of every column that the spec mentions."""
        name_by_pointer = {"/spec/target": self.target, "/spec/split/column": self.split.column if self.split else None}
        names_by_pointer = {
            "/spec/features": self.features,
            "/spec/duplicates/key": self.duplicates.key,
            "/spec/score_by": self.score_by,
        }
        for pointer, rule in self._located_rules():
            names_by_pointer[f"{pointer}/columns"] = rule.columns
            name_by_pointer |= {f"{pointer}/{key}": name for key, name in rule.consulted_columns().items()}
        yield from ((pointer, name) for pointer, name in name_by_pointer.items() if isinstance(name, str))
        yield from ((pointer_to("spec", "columns", name), name) for name in self.columns)
        for pointer, names in names_by_pointer.items():
            yield from ((f"{pointer}/{position}", name) for position, name in enumerate(names or ()))

    def _located_rules(self) -> Iterator[tuple[str, Method]]:
        """Yield the JSON pointer and the rule, for every rule of the spec and of a blend's members."""
        steps: dict[str, Sequence[Method]] = {"clean": self.clean_rules(), "expect": self.expect_rules()}
        steps |= {step: self.rules(step) for step in FITTED_STEPS}
        for step, rules in steps.items():
            yield from ((self.pointer(step, position), rule) for position, rule in enumerate(rules))
        for number, (_, member) in enumerate(self.members()):
            for step in FITTED_STEPS:
                if getattr(member, step) is not getattr(self, step):
                    for position, rule in enumerate(member.rules(step)):
                        yield in_member(member.pointer(step, position), number), rule


class WeightedSpec(NamedTuple):
    """A single-model spec, and its weight in a blend."""

    weight: float
    spec: Spec


def in_member(pointer: str, number: int) -> str:
    """Make a pointer relative to blend member `number`: `/spec/scaler` becomes `/spec/model/members/0/scaler`."""
    return f"/spec/model/members/{number}{pointer.removeprefix('/spec')}"


def _default_rules(step: str) -> list[Any]:
    default = Spec.model_fields[step].default
    return default if isinstance(default, list) else [default]


# The steps that are fitted inside every fold, each with its class of rule. Cleaning steps keep the original units and
# labels, and give the `cleaned` output. Shaping steps, such as scaling and encoding, then give the model's features.
FITTED_STEPS: dict[str, type[Rule]] = {step: type(_default_rules(step)[0]) for step in _FittedSteps.model_fields}
CLEANING_STEPS = [step for step, kind in FITTED_STEPS.items() if kind.is_cleaning_step]
SHAPING_STEPS = [step for step, kind in FITTED_STEPS.items() if not kind.is_cleaning_step]
DEFAULT_RULES: dict[str, list[Rule]] = {step: _default_rules(step) for step in FITTED_STEPS}
MODELS: tuple[type[Model], ...] = get_args(AnyModel)


def default_model(task: Task) -> Model:
    return Logistic(method="logistic") if task == "classification" else Ridge(method="ridge")


def read_spec(document: Any, column_names: Collection[str]) -> Spec:
    """Validate a spec against a table's columns, and report all of its errors at once."""
    errors = []
    try:
        spec = Spec.model_validate(document)
    except ValidationError as error:
        errors = field_errors_from(error.errors(), document, Spec, prefix="/spec")
        # Go on with the valid keys alone, so that their unknown columns are reported in the same response.
        invalid_keys = {item["loc"][0] for item in error.errors() if item["loc"]}
        valid_part = (
            {key: value for key, value in document.items() if key not in invalid_keys}
            if isinstance(document, dict)
            else {}
        )
        spec = Spec.model_validate(valid_part)
    errors += formula_errors(spec.derive, column_names, spec.target)
    column_names = dict.fromkeys([*column_names, *spec.derive])
    for position, rule in enumerate(spec.expect_rules()):
        for key, message in rule.formula_errors(column_names):
            errors.append(FieldError(pointer=f"{spec.pointer('expect', position)}/{key}", message=message))
    unknown = [(pointer, name) for pointer, name in spec.named_columns() if name not in column_names]
    for pointer, name in unknown[:100]:
        message = f"The data has no column {quoted(name)}. {did_you_mean(name, column_names)}"
        errors.append(FieldError(pointer=pointer, message=message))
    refuse_if_any("invalid_spec", errors)
    return spec
