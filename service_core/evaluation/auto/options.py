"""The specs that `auto` tries. They follow from the table's shape and from earlier losses, never from the clock."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resamples import MOST_AUTO_ROWS
from service_core.models.base import Model
from service_core.models.boosting import Boosting
from service_core.models.dummy import Dummy
from service_core.models.kernel import KernelRidge
from service_core.models.linear import Logistic, Ridge
from service_core.models.trees import ExtraTrees
from service_core.pipeline.checks import estimate_width
from service_core.steps.encode import EncodeRule
from service_core.steps.impute import ImputeRule
from service_core.steps.outliers import OutlierRule
from service_core.steps.polynomial import PolynomialRule
from service_core.steps.power import PowerRule
from service_core.steps.select import SelectRule
from service_core.steps.target_transform import TargetRule
from service_core.table import Table

_MOST_KERNEL_ROWS = 1_700
_MOST_FOREST_ROWS = 4_000
_MOST_BOOSTED_CLASSES = 20
_MOST_CURVED_COLUMNS = 300
_LARGE_ROWS = 3_000


@dataclass(frozen=True)
class Option:
    name: str
    candidate: Candidate
    based_on: "Option | None" = None

    def then(self, name: str, **keys: Any) -> "Option":
        """This option with one more change."""
        return Option(f"{self.name}, {name}" if "model" not in keys else name, self.candidate.changed(**keys), self)


@dataclass(frozen=True)
class Shape:
    rows: Table  # the training part's inputs
    n_rows: int  # of one fit
    width: int
    n_classes: int

    @classmethod
    def of(cls, plan: Plan, start: Candidate) -> "Shape":
        rows = plan.inputs_of(start)
        n_rows = min(round(plan.outer_folds.mean_training_rows), MOST_AUTO_ROWS)
        return cls(rows, n_rows, estimate_width(start.spec, rows), plan.n_classes)

    @property
    def n_numbers(self) -> int:
        return len(self.rows.names_of("number"))

    def linear(self, penalty: float) -> Model:
        return Logistic(method="logistic", C=1 / penalty) if self.n_classes else Ridge(method="ridge", alpha=penalty)

    def boosting(self, leaves: int, trees: int, **more: Any) -> Model:
        settings = {"min_samples_leaf": min(20, max(2, self.n_rows // 60)), "max_features": 0.5, "max_bins": 63}
        if self.n_rows > _LARGE_ROWS:
            settings["max_bins"] = 255
        return Boosting(
            method="boosting", max_leaf_nodes=leaves, max_iter=trees, early_stopping=False, **settings | more
        )


def first_options(start: Option, shape: Shape, *, chooses_model: bool) -> Iterator[Option]:
    """One or two of each kind of model. Where the user has named the model, its steps are tried instead."""
    if not chooses_model:
        yield from _other_steps(start, shape)
        return
    yield start.then("the baseline", model=Dummy(method="dummy"))
    yield start.then("linear, more regularised", model=shape.linear(20))
    if shape.n_rows <= _LARGE_ROWS:
        yield start.then("linear, less regularised", model=shape.linear(0.03))
    kinds = [start, *_curves(start, shape), *_flexible_models(start, shape)]
    yield from kinds[1:]
    for option in kinds:
        model = option.candidate.model
        if model.is_linear or option.name in ("kernel ridge", "boosting"):
            yield from _on_log_scale(option, shape)


def _curves(start: Option, shape: Shape) -> Iterator[Option]:
    # Logistic regression solves for all classes' weights at once.
    room = min(_MOST_CURVED_COLUMNS, shape.n_rows) / (shape.n_classes if shape.n_classes > 2 else 1)
    if 0 < 5 * shape.n_numbers <= room:
        yield start.then("splines", polynomial=PolynomialRule(method="spline", n_knots=4, degree=2))
    if 0 < math.comb(shape.n_numbers + 1, 2) <= room / 3:
        yield start.then("products", polynomial=PolynomialRule(degree=2))


def _flexible_models(start: Option, shape: Shape) -> Iterator[Option]:
    if shape.n_rows <= _MOST_KERNEL_ROWS:
        yield start.then("kernel ridge", model=KernelRidge(method="kernel", gamma=0.3))
    if shape.n_rows <= _MOST_FOREST_ROWS:
        share = min(0.5, 3 / shape.width**0.5) if not shape.n_classes else min(0.5, 2 / shape.width**0.5)
        trees = ExtraTrees(method="extra_trees", n_estimators=40, max_features=share, min_samples_split=4)
        yield start.then("extra trees", model=trees)
    if shape.n_classes <= _MOST_BOOSTED_CLASSES:
        is_large = shape.n_rows > _LARGE_ROWS
        yield start.then(
            "shallow boosting", model=shape.boosting(6 if is_large else 4, 100 if shape.n_classes <= 2 else 50)
        )
        yield start.then("boosting", model=shape.boosting(31 if is_large else 12, 70 if shape.n_classes <= 2 else 40))


def _on_log_scale(option: Option, shape: Shape) -> Iterator[Option]:
    rules = option.candidate.spec.rules("target_transform")
    for _, rule in TargetRule.alternatives(rules, shape.rows, for_linear_model=True):
        if not rule.is_off:
            yield option.then("on the target's logarithm", target_transform=rule)


def refinements(option: Option, shape: Shape, *, chooses_model: bool, is_leader: bool) -> Iterator[Option]:
    """The neighbours of an option that has proved useful."""
    if chooses_model:
        for name, model in _other_settings(option.candidate.model):
            yield Option(f"{option.name}, {name}", option.candidate.changed(model=model), option)
    if is_leader or option.candidate.model.is_linear:
        yield from _other_steps(option, shape)


def _other_settings(model: Model) -> Iterator[tuple[str, Model]]:
    if isinstance(model, Boosting):
        if model.splitter == "best" and model.subsample == 1:
            yield "longer", model.changed(max_iter=4 * model.max_iter, learning_rate=0.06, subsample=0.7)
            yield "random splits", model.changed(max_iter=3 * model.max_iter, splitter="random", max_features=1.0)
        else:
            yield "longer", model.changed(max_iter=round(2.5 * model.max_iter))
    elif isinstance(model, KernelRidge):
        yield "narrower", model.changed(gamma=4 * model.gamma)
        yield "less regularised", model.changed(alpha=(model.alpha or 0.1) / 20)
        yield "more regularised", model.changed(alpha=(model.alpha or 0.25) * 4)
    elif isinstance(model, Ridge):
        yield "more regularised", model.changed(alpha=model.alpha * 8)
        yield "less regularised", model.changed(alpha=model.alpha / 20)
    elif isinstance(model, Logistic):
        yield "more regularised", model.changed(C=model.C / 5)


def _other_steps(option: Option, shape: Shape) -> Iterator[Option]:
    spec = option.candidate.spec
    model = option.candidate.model
    rows = shape.rows
    if any(rows[name].missing().any() for name in rows.names_of("number")):
        yield option.then("gaps marked", impute=ImputeRule(method="median", indicator=True))
    for _, rule in EncodeRule.alternatives(spec.rules("encode"), rows, for_linear_model=model.is_linear):
        yield option.then(f"{rule.method} encoding", encode=rule)
    if model.cost <= _CHEAP or not model.takes_gaps:
        yield from _on_log_scale(option, shape)
    if model.takes_gaps or not shape.n_numbers:
        return  # trees do not mind a column's shape
    yield option.then("powers", power=PowerRule(method="yeo_johnson"))
    yield option.then("outliers clipped", outliers=OutlierRule(method="zscore"))
    if shape.width > max(20, shape.n_rows / 10):
        yield option.then("fewer columns", select=SelectRule(method="k_best", k=max(5, shape.width // 5)))


_CHEAP = 4
