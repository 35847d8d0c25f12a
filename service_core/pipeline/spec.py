"""The spec: what a user asks for. The order of its fields is the order in which the steps run."""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, get_args

from pydantic import ConfigDict, Discriminator, Field, Tag, ValidationError, model_validator

from service_core.documents.base import Document, optional
from service_core.documents.datasets import ColumnType
from service_core.documents.notices import Mistake
from service_core.metrics import Task
from service_core.mistakes import validation_mistakes
from service_core.models.base import Model
from service_core.models.boosting import Boosting
from service_core.models.descent import GradientDescent
from service_core.models.dummy import Dummy
from service_core.models.kernel import KernelRidge
from service_core.models.linear import Lasso, LeastSquares, Logistic, Ridge
from service_core.models.neighbours import Neighbours
from service_core.models.svm import Svm
from service_core.models.trees import Forest, Tree
from service_core.pipeline.evaluation_spec import BiasVarianceOptions, LearningCurveOptions, Search, Split
from service_core.problems import did_you_mean, pointer_to, quoted, refuse_if_any
from service_core.steps.balance import BalanceRule
from service_core.steps.base import Method, Rule
from service_core.steps.clean import CleanRule
from service_core.steps.duplicates import Duplicates
from service_core.steps.encode import DEFAULT_ENCODE, EncodeRule
from service_core.steps.impute import DEFAULT_IMPUTE, ImputeRule
from service_core.steps.outliers import OutlierRule
from service_core.steps.polynomial import PolynomialRule
from service_core.steps.power import PowerRule
from service_core.steps.scaler import DEFAULT_SCALER, ScalerRule
from service_core.steps.select import SelectRule

AnyModel = (
    LeastSquares
    | Ridge
    | Lasso
    | Logistic
    | Neighbours
    | Tree
    | Forest
    | Boosting
    | Svm
    | KernelRidge
    | Dummy
    | GradientDescent
)
if TYPE_CHECKING:
    ModelChoice = Model
else:
    ModelChoice = Annotated[AnyModel, Discriminator("method")]

R = TypeVar("R")
OneOrMore = Annotated[
    Annotated[R, Tag("<one>")] | Annotated[list[R], Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list) else "<one>"),
]


class ColumnOptions(Document):
    """Overrides for one column."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: ColumnType | None = optional()
    """Read the cells as this type."""
    role: Literal["feature", "id", "ignore"] | None = optional()
    """An `id` comes along in the output without being a feature; `ignore` leaves the column out."""
    missing_values: list[str | float] | None = optional(max_length=1000)
    """More values that mean missing. Numbers match by value."""
    format: str | None = optional(max_length=100)
    """A `strptime` pattern for dates, such as `%d/%m/%Y`; or `serial` for a spreadsheet's day numbers."""
    unit: str | None = optional(min_length=1, max_length=30)
    """The unit to convert numbers to, such as `km` or `°C`. Cells without a unit are taken to be in it."""


class Spec(Document):
    """A pipeline and its evaluation. The steps run in a fixed order, whatever the order of the keys."""

    target: str | None = None
    """The column to predict. Without one, the job only cleans and fits."""
    task: Literal["regression", "classification"] | None = None
    """Default: classification for labels or two distinct values, else regression."""
    features: list[str] | None = Field(default=None, min_length=1)
    """The columns to learn from. Default: all but identifiers and free text."""
    columns: dict[str, ColumnOptions] = Field(default={})
    """Overrides by column name."""
    clean: OneOrMore[CleanRule] = CleanRule(method="labels")
    """Repairs by rule. Default: variants of a label in case, spacing and width become one."""
    duplicates: Duplicates = Duplicates()
    """What to do with repeated rows."""
    split: Split | None = None
    """How rows are held out. Default: a 20% test part and 5 folds; without a target, no split."""
    outliers: OneOrMore[OutlierRule] = OutlierRule(method="none")
    """Outlier rules. Off by default."""
    impute: OneOrMore[ImputeRule] = DEFAULT_IMPUTE
    """How gaps are filled. Default: the median; for categories the mode or, with over 5% gaps, the level `missing`."""
    power: OneOrMore[PowerRule] = PowerRule(method="none")
    """Transforms for skewed columns. Off by default."""
    polynomial: OneOrMore[PolynomialRule] = PolynomialRule(method="none")
    """Powers and products. Off by default."""
    scaler: OneOrMore[ScalerRule] = DEFAULT_SCALER
    """How numbers are scaled. Default: z-scores."""
    encode: OneOrMore[EncodeRule] = DEFAULT_ENCODE
    """How categories and dates become numbers. Default: one-hot, and calendar parts."""
    select: OneOrMore[SelectRule] = SelectRule(method="none")
    """Feature selection. Off by default."""
    balance: OneOrMore[BalanceRule] = BalanceRule(method="none")
    """Class balancing. Off by default."""
    model: ModelChoice | None = None
    """Default: `ridge` for numbers, `logistic` for classes."""
    bias_variance: BiasVarianceOptions = BiasVarianceOptions()
    """The decomposition of the error. On by default."""
    search: Search | None = None
    """A grid search. The job's own CV is then nested."""
    learning_curve: LearningCurveOptions | None = None
    """A learning curve. Off by default."""
    positive_label: str | float | bool | None = None
    """Of two classes, the one that precision, recall and F1 are about. Default: 1, true or yes, else the rarer."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The result depends on the data, the spec and this alone."""

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}

    def rules(self, step: str) -> list[Rule]:
        """A fitted step's rules as they were written, `none` included."""
        rules = getattr(self, step)
        return rules if isinstance(rules, list) else [rules]

    def active_rules(self) -> list[Rule]:
        """The rules of all fitted steps, in order."""
        return [rule for step in FITTED_STEPS for rule in self.rules(step) if not rule.is_off]

    def clean_rules(self) -> list[CleanRule]:
        return self.clean if isinstance(self.clean, list) else [self.clean]

    def asks_for(self, step: str, rule: Rule) -> bool:
        """Whether a rule is the user's own. A resolved spec spells out the defaults, which does not make them so."""
        rules = self.rules(step)
        return any(rule is own for own in rules) and rules != DEFAULT_RULES[step]

    def pointer(self, step: str, position: int) -> str:
        """The place of a step's rule in the spec as it was sent."""
        if isinstance(getattr(self, step), list):
            return pointer_to("spec", step, position)
        return pointer_to("spec", step)

    def is_off(self, step: str) -> bool:
        """Whether a step is turned off for every column."""
        return all(rule.is_off and not rule.columns for rule in self.rules(step))

    def named_columns(self) -> Iterator[tuple[str, str]]:
        """Every column name in the spec, after its pointer."""
        single = {"/spec/target": self.target, "/spec/split/column": self.split and self.split.column}
        lists = {"/spec/features": self.features, "/spec/duplicates/key": self.duplicates.key}
        steps: dict[str, Sequence[Method]] = {"clean": self.clean_rules()}
        steps |= {step: self.rules(step) for step in FITTED_STEPS}
        for step, rules in steps.items():
            for position, rule in enumerate(rules):
                pointer = self.pointer(step, position)
                lists[f"{pointer}/columns"] = rule.columns
                single |= {f"{pointer}/{key}": name for key, name in rule.consulted_columns().items()}
        yield from ((pointer, name) for pointer, name in single.items() if isinstance(name, str))
        yield from ((pointer_to("spec", "columns", name), name) for name in self.columns)
        for pointer, names in lists.items():
            yield from ((f"{pointer}/{position}", name) for position, name in enumerate(names or ()))


def _default_rules(step: str) -> list[Any]:
    default = Spec.model_fields[step].default
    return default if isinstance(default, list) else [default]


# The steps that are fitted inside every fold, each with its class of rule. `stage=cleaned` stops after the cleaning.
FITTED_STEPS: dict[str, type[Rule]] = {
    step: type(rule) for step in Spec.model_fields for rule in _default_rules(step) if isinstance(rule, Rule)
}
CLEANING_STEPS = [step for step, kind in FITTED_STEPS.items() if kind.cleans]
SHAPING_STEPS = [step for step, kind in FITTED_STEPS.items() if not kind.cleans]
DEFAULT_RULES: dict[str, list[Rule]] = {step: _default_rules(step) for step in FITTED_STEPS}
MODELS: tuple[type[Model], ...] = get_args(AnyModel)


def default_model(task: Task) -> Model:
    return Logistic(method="logistic") if task == "classification" else Ridge(method="ridge")


def read_spec(given: Any, column_names: Collection[str]) -> Spec:
    """Validate a spec against a table's columns, and report all of its faults at once."""
    mistakes = []
    try:
        spec = Spec.model_validate(given)
    except ValidationError as error:
        mistakes = validation_mistakes(error.errors(), given, Spec, "/spec")
        broken = {item["loc"][0] for item in error.errors() if item["loc"]}
        sound = {key: value for key, value in given.items() if key not in broken} if isinstance(given, dict) else {}
        spec = Spec.model_validate(sound)
    unknown = [(pointer, name) for pointer, name in spec.named_columns() if name not in column_names]
    for pointer, name in unknown[:100]:
        message = f"The data has no column {quoted(name)}. {did_you_mean(name, column_names)}"
        mistakes.append(Mistake(pointer=pointer, message=message))
    refuse_if_any("invalid_spec", mistakes)
    return spec
