"""The spec: what a user asks for, and the messages for a spec that is wrong."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationError, model_validator
from pydantic_core import ErrorDetails

from service_core.documents.base import Document, optional
from service_core.documents.datasets import ColumnType
from service_core.documents.notices import Mistake
from service_core.pipeline.evaluation_spec import BiasVarianceOptions, LearningCurveOptions, Model, Search, Split
from service_core.problems import did_you_mean, pointer_to, quoted, refuse_if_any
from service_core.steps.balance import BalanceRule
from service_core.steps.clean import CleanRule
from service_core.steps.duplicates import Duplicates
from service_core.steps.encode import DEFAULT_ENCODE, EncodeRule
from service_core.steps.impute import DEFAULT_IMPUTE, ImputeRule
from service_core.steps.outliers import OutlierRule
from service_core.steps.polynomial import PolynomialRule
from service_core.steps.power import PowerRule
from service_core.steps.scaler import DEFAULT_SCALER, ScalerRule
from service_core.steps.select import SelectRule

# The steps that are fitted inside every fold, in their fixed order. `stage=cleaned` stops between the two.
CLEANING_STEPS = ("outliers", "impute")
SHAPING_STEPS = ("power", "polynomial", "scaler", "encode", "select", "balance")
FITTED_STEPS = CLEANING_STEPS + SHAPING_STEPS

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
    clean: OneOrMore[CleanRule] = CleanRule(method="none")
    """Repairs by rule. Off by default."""
    duplicates: Duplicates = Duplicates()
    """What to do with repeated rows."""
    split: Split | None = None
    """How rows are held out. Default: a 20% test part and 5 folds; without a target, no split."""
    outliers: OneOrMore[OutlierRule] = OutlierRule(method="none")
    """Outlier rules. Off by default."""
    impute: OneOrMore[ImputeRule] = DEFAULT_IMPUTE
    """How gaps are filled. Default: the median, and the mode for categories."""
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
    model: Model | None = None
    """Default: `ridge` for numbers, `logistic` for classes."""
    bias_variance: BiasVarianceOptions = BiasVarianceOptions()
    """The decomposition of the error. On by default."""
    search: Search | None = None
    """A grid search. The job's own CV is then nested."""
    learning_curve: LearningCurveOptions | None = None
    """A learning curve. Off by default."""
    positive_label: str | float | bool | None = None
    """Of two classes, the one that precision, recall and F1 are about. Default: the rarer."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The result depends on the data, the spec and this alone."""

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}

    def rules(self, step: str) -> list[Any]:
        rules = getattr(self, step)
        return rules if isinstance(rules, list) else [rules]

    def active_rules(self, step: str) -> list[Any]:
        return [rule for rule in self.rules(step) if rule.method != "none"]

    def located_rules(self, step: str) -> Iterator[tuple[str, Any]]:
        """Each of a step's rules with its pointer, which matches the spec as it was sent."""
        is_list = isinstance(getattr(self, step), list)
        for position, rule in enumerate(self.rules(step)):
            yield pointer_to("spec", step, *[position] * is_list), rule

    def named_columns(self) -> Iterator[tuple[str, str]]:
        """Every column name in the spec, after its pointer."""
        single = {"/spec/target": self.target, "/spec/split/column": self.split and self.split.column}
        lists = {"/spec/features": self.features, "/spec/duplicates/key": self.duplicates.key}
        for step in ("clean", *FITTED_STEPS):
            for pointer, rule in self.located_rules(step):
                lists[f"{pointer}/columns"] = rule.columns
                single |= {f"{pointer}/{key}": getattr(rule, key, None) for key in ("by", "left", "right")}
        yield from ((pointer, name) for pointer, name in single.items() if isinstance(name, str))
        yield from ((pointer_to("spec", "columns", name), name) for name in self.columns)
        for pointer, names in lists.items():
            yield from ((f"{pointer}/{position}", name) for position, name in enumerate(names or ()))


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


def validation_mistakes(errors: list[ErrorDetails], given: Any, model: type[BaseModel], prefix: str) -> list[Mistake]:
    """Pydantic's errors with pointers into the body as sent, and the nearest name for a misspelt one."""
    messages: dict[str, list[str]] = {}
    for error in errors[:200]:
        path = []
        value = given
        for part in error["loc"]:
            # Pydantic also puts the names of a union's branches into the path.
            if (isinstance(value, dict) and part in value) or (isinstance(value, list) and isinstance(part, int)):
                path.append(part)
                value = value[part]  # type: ignore[index]
        if error["type"] == "missing":
            path.append(error["loc"][-1])
        messages.setdefault(prefix + pointer_to(*path), []).append(_message(error, model, path))
    return [Mistake(pointer=pointer, message=" Or: ".join(texts)) for pointer, texts in messages.items()]


def _message(error: ErrorDetails, model: type[BaseModel], path: list[str | int]) -> str:
    if error["type"] == "extra_forbidden":
        keys = model_at(model, path[:-1]).model_fields
        return f"Unknown key {quoted(path[-1])}. {did_you_mean(str(path[-1]), keys)}"
    if error["type"] == "literal_error":
        choices = re.findall("'([^']+)'", error["msg"])
        return f"{quoted(error['input'])} is not a choice here. {did_you_mean(str(error['input']), choices)}"
    if error["type"] == "model_type":
        return 'This must be a JSON object, such as {"method": "..."} for a step or {"target": "..."} for a spec.'
    if error["type"] == "missing":
        return f"{quoted(path[-1])} is required."
    return error["msg"].removeprefix("Value error, ").rstrip(".") + "."


def model_at(model: type[BaseModel], path: Sequence[str | int]) -> type[BaseModel]:
    """The innermost model that a path leads into."""
    for part in path:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return model


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
