"""The specs that `auto` tries. They follow from the table's shape and from earlier losses, never from the clock."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import MOST_AUTO_ROWS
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
# The user did not choose these models, so they must store neither training rows nor a single row's target.
_RANDOM_FEATURES = 1_000
_FEWEST_LEAF_ROWS = 3
_FAR = 6  # standard deviations


@dataclass(frozen=True)
class Option:
    name: str
    candidate: Candidate
    based_on: "Option | None" = None

    def then(self, name: str, **keys: Any) -> "Option":
        """This option with one more change."""
        return Option(f"{self.name}, {name}" if "model" not in keys else name, self.candidate.changed(**keys), self)

    def with_settings(self, name: str, model: Model) -> "Option":
        return Option(f"{self.name}, {name}", self.candidate.changed(model=model), self)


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

    @property
    def is_large(self) -> bool:
        return self.n_rows > _LARGE_ROWS

    def boosting(self, leaves: int, trees: int) -> Model:
        return Boosting(
            method="boosting",
            max_leaf_nodes=leaves,
            # Each class gets trees of its own.
            max_iter=trees if self.n_classes <= 2 else trees // 2,
            min_samples_leaf=min(20, max(_FEWEST_LEAF_ROWS, self.n_rows // 60)),
            max_features=0.5,
            max_bins=255 if self.is_large else 63,
            early_stopping=False,
        )

    def seconds_to_boost(self, model: Boosting) -> float:
        """One fit on one core, by a formula that was fitted to timings."""
        per_tree = (model.max_leaf_nodes or 0) * (1.2e-5 + 1.5e-7 * self.width) + 1e-7 * self.n_rows
        return model.max_iter * (self.n_classes if self.n_classes > 2 else 1) * per_tree


def first_options(start: Option, shape: Shape, *, may_clip: bool) -> Iterator[Option]:
    """One or two of each kind of model."""
    yield start.then("the baseline", model=Dummy(method="dummy"))
    # A line or a curve follows one far value anywhere.
    smooth = start
    if may_clip and _has_far_values(shape.rows):
        smooth = start.then("far values clipped", outliers=OutlierRule(method="zscore", threshold=_FAR))
        yield smooth
    yield smooth.then("linear, strong penalty", model=shape.linear(20))
    curves = [*_curves(smooth, shape)]
    yield from curves
    if not shape.is_large:
        yield smooth.then("linear, weak penalty", model=shape.linear(0.03))
    for option in [smooth] if shape.is_large else [smooth, *curves]:
        yield from _on_log_scale(option, shape)

    if shape.n_rows <= _MOST_KERNEL_ROWS:
        kernel = smooth.then(
            "kernel ridge", model=KernelRidge(method="kernel", gamma=0.3, n_components=_RANDOM_FEATURES)
        )
        yield from (kernel, *_on_log_scale(kernel, shape))
    if shape.n_rows <= _MOST_FOREST_ROWS:
        share = round(min(0.5, (2 if shape.n_classes else 3) / shape.width**0.5), 2) or 0.01
        trees = ExtraTrees(
            method="extra_trees", n_estimators=40, max_features=share, min_samples_leaf=_FEWEST_LEAF_ROWS
        )
        yield start.then("extra trees", model=trees)
    if shape.n_classes <= _MOST_BOOSTED_CLASSES:
        yield start.then("shallow boosting", model=shape.boosting(6 if shape.is_large else 4, 100))
        boosting = start.then("boosting", model=shape.boosting(31 if shape.is_large else 12, 60))
        yield from (boosting, *_on_log_scale(boosting, shape))


def _has_far_values(rows: Table) -> bool:
    for name in rows.names_of("number"):
        values = rows[name].present()
        if len(values) and abs(values - values.mean()).max() > _FAR * values.std() > 0:
            return True
    return False


def _curves(start: Option, shape: Shape) -> Iterator[Option]:
    # Logistic regression solves for all classes' weights at once.
    room = min(_MOST_CURVED_COLUMNS, shape.n_rows) / (shape.n_classes if shape.n_classes > 2 else 1)
    if 0 < 5 * shape.n_numbers <= room:
        yield start.then("splines", polynomial=PolynomialRule(method="spline", n_knots=4, degree=2))
    if 0 < math.comb(shape.n_numbers + 1, 2) <= room / 3 and not shape.is_large:
        yield start.then("products", polynomial=PolynomialRule(degree=2))


def _on_log_scale(option: Option, shape: Shape) -> Iterator[Option]:
    rules = option.candidate.spec.rules("target_transform")
    for _, rule in TargetRule.alternatives(rules, shape.rows, for_linear_model=True):
        if not rule.is_off:
            yield option.then("on the target's logarithm", target_transform=rule)


def other_penalties(option: Option) -> Iterator[Option]:
    model = option.candidate.model
    settings: dict[str, Model] = {}
    if isinstance(model, KernelRidge):
        settings["narrower"] = model.changed(gamma=4 * model.gamma)
        settings["less regularised"] = model.changed(alpha=(model.alpha or 0.1) / 20)
        settings["more regularised"] = model.changed(alpha=(model.alpha or 0.25) * 4)
    elif isinstance(model, Ridge):
        settings["more regularised"] = model.changed(alpha=model.alpha * 8)
        settings["less regularised"] = model.changed(alpha=model.alpha / 20)
    elif isinstance(model, Logistic):
        settings["more regularised"] = model.changed(C=model.C / 5)
    yield from (option.with_settings(name, changed) for name, changed in settings.items())


def longer_boosting(option: Option, shape: Shape, seconds: float) -> Iterator[Option]:
    """As much as fits into these seconds for each fold, by the formula. Smaller steps where there is room for them."""
    model = option.candidate.model
    assert isinstance(model, Boosting)
    each = shape.seconds_to_boost(model)
    if model.subsample < 1 or model.splitter == "random":
        if 2.5 * each <= seconds:
            yield option.with_settings("longer", model.changed(max_iter=round(2.5 * model.max_iter)))
        return
    rate = 0.06 if 4 * each <= seconds and not shape.is_large else 0.1
    yield option.with_settings("longer", model.changed(max_iter=4 * model.max_iter, learning_rate=rate, subsample=0.7))
    if 7 * each <= seconds:
        random = model.changed(max_iter=3 * model.max_iter, splitter="random", max_features=1.0)
        yield option.with_settings("random splits", random)


def other_steps(option: Option, shape: Shape) -> Iterator[Option]:
    spec = option.candidate.spec
    model = option.candidate.model
    rows = shape.rows
    if any(rows[name].missing().any() for name in rows.names_of("number")):
        yield option.then("gaps marked", impute=ImputeRule(method="median", indicator=True))
    for _, rule in EncodeRule.alternatives(spec.rules("encode"), rows, for_linear_model=model.is_linear):
        yield option.then(f"{rule.method} encoding", encode=rule)
    yield from _on_log_scale(option, shape)
    if model.allows_missing or not shape.n_numbers:
        return  # trees do not mind a column's shape
    yield option.then("powers", power=PowerRule(method="yeo_johnson"))
    if model.is_linear and spec.is_off("polynomial"):
        yield from _curves(option, shape)
    yield option.then("outliers clipped", outliers=OutlierRule(method="zscore"))
    if shape.width > max(20, shape.n_rows / 10):
        yield option.then("fewer columns", select=SelectRule(method="k_best", k=max(5, shape.width // 5)))
