"""The candidates, or pipelines to cross-validate, that the automatic search generates.

`model_families` gives one or two of each kind of model, and the other generators vary a `base` candidate that did well.
`start` is the spec's default pipeline, on the features that the search has chosen. Candidates depend on the table's
shape and on earlier losses. Time budgets use estimates and never the clock, so a search is reproducible. `search.py`
decides which generator runs when, and skips any candidate that would change a step that the user wrote.

A rule configures one preprocessing step of the spec. A rule class's `alternatives` yields (advice, rule) for each rule
that is worth trying on these rows in place of the current ones. `AUTO_LIMITS` holds the largest sizes at which the
costly families are tried.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from service_core.evaluation.candidate import AUTO_LIMITS, Candidate
from service_core.evaluation.plan import Plan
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

_MAX_EXPANDED_COLUMNS = 300  # after splines or products; past this, linear fits become the slow ones
_LARGE_ROWS = 2_000  # past this, boosting nearly always wins, so fewer linear candidates are tried
# The user did not choose these models, so they must store neither training rows nor a single row's target. Kernel
# ridge therefore uses random features in place of the exact kernel, and a leaf averages several rows.
_RANDOM_FEATURES = 1_000
_MIN_LEAF_ROWS = 3
_EXTREME_Z_SCORE = 6  # a value this far from its column's mean is clipped for linear and kernel models
_SMALL_LEAF_ROWS = 4  # of boosting on a large table, where an L2 penalty keeps such leaves from overfitting
_SHALLOW_LEAVES = 6  # of shallow boosting on a large table
# A candidate of `longest_boosting` gets as many trees as fit its time budget. It may take longer in order to reach
# `_MIN_TREES`, and is dropped if one fit would then take more than `_MAX_FIT_SECONDS`.
_MIN_TREES = 300
_MAX_FIT_SECONDS = 4


@dataclass(frozen=True)
class TableShape:
    """The facts about the training data that decide which candidates are worth their time."""

    rows: Table  # the training part's inputs
    n_rows: int  # the number of rows that one fold trains on
    width: int  # the number of columns after encoding
    n_classes: int  # 0 for regression

    @classmethod
    def of(cls, plan: Plan, start: Candidate) -> "TableShape":
        rows = plan.inputs_of(start)
        # The outer folds are those that score the search. Past the limit, each fold trains on a sample.
        n_rows = min(round(plan.folds.outer.mean_training_rows), AUTO_LIMITS.training_rows)
        return cls(rows, n_rows, estimate_width(start.spec, rows), plan.n_classes)

    @property
    def n_numeric(self) -> int:
        return len(self.rows.names_of("number"))

    @property
    def n_outputs(self) -> int:
        """The number of scores that a model fits: one for each class, or one for regression and two classes."""
        return self.n_classes if self.n_classes > 2 else 1

    @property
    def is_large(self) -> bool:
        return self.n_rows > _LARGE_ROWS


def _with_model(base: Candidate, name: str, model: Model) -> Candidate:
    """Return `base` with another kind of model, under a new name."""
    return replace(base.with_spec_keys(model=model), name=name, based_on=base.name)


def _varied(base: Candidate, change: str, **keys: Any) -> Candidate:
    """Return `base` with some keys of its spec replaced, and with `change` appended to its name."""
    return replace(base.with_spec_keys(**keys), name=f"{base.name}, {change}", based_on=base.name)


def model_families(start: Candidate, shape: TableShape, *, may_clip: bool) -> Iterator[Candidate]:
    """Yield one or two candidates from each family of models. `may_clip` allows adding a rule that clips outliers."""
    yield _with_model(start, "the baseline", Dummy(method="dummy"))
    # Linear and kernel models extrapolate from a single extreme value, which trees do not.
    clipped = start
    if may_clip and _has_extreme_values(shape.rows):
        rule = OutlierRule(method="zscore", threshold=_EXTREME_Z_SCORE)
        clipped = _varied(start, "extreme values clipped", outliers=rule)
        yield clipped
    yield _with_model(clipped, "linear, strong penalty", _linear(shape, penalty=20))
    expansions = list(_basis_expansions(clipped, shape))
    yield from expansions
    if not shape.is_large:
        yield _with_model(clipped, "linear, weak penalty", _linear(shape, penalty=0.03))
    linear_candidates = [clipped] if shape.is_large else [clipped, *expansions]
    for candidate in linear_candidates:
        yield from _log_target(candidate, shape)

    if shape.n_rows <= AUTO_LIMITS.kernel_rows:
        model = KernelRidge(method="kernel", gamma=0.3, n_components=_RANDOM_FEATURES)
        kernel = _with_model(clipped, "kernel ridge", model)
        yield from (kernel, *_log_target(kernel, shape))
    if shape.n_rows <= AUTO_LIMITS.forest_rows:
        yield _with_model(start, "extra trees", _extra_trees(shape))
    if shape.n_classes <= AUTO_LIMITS.boosted_classes:
        shallow = _boosting(shape, leaves=_SHALLOW_LEAVES if shape.is_large else 4, trees=100)
        yield _with_model(start, "shallow boosting", shallow)
        boosting = first_boosting(start, shape, "boosting")
        yield from (boosting, *_log_target(boosting, shape))


def first_boosting(start: Candidate, shape: TableShape, name: str) -> Candidate:
    """Return `start` with a short run of boosting, which later rounds lengthen if it does well."""
    return _with_model(start, name, _boosting(shape, leaves=31 if shape.is_large else 12, trees=60))


def _linear(shape: TableShape, penalty: float) -> Model:
    return Logistic(method="logistic", C=1 / penalty) if shape.n_classes else Ridge(method="ridge", alpha=penalty)


def _extra_trees(shape: TableShape) -> Model:
    # Each split chooses from two or three times the square root of the columns, and from half of them at most.
    share = round(min(0.5, (2 if shape.n_classes else 3) / shape.width**0.5), 2) or 0.01
    return ExtraTrees(method="extra_trees", n_estimators=40, max_features=share, min_samples_leaf=_MIN_LEAF_ROWS)


def _boosting(shape: TableShape, leaves: int, trees: int) -> Boosting:
    return Boosting(
        method="boosting",
        max_leaf_nodes=leaves,
        # With three classes or more, each round grows a tree for every class.
        max_iter=trees if shape.n_classes <= 2 else trees // 2,
        min_samples_leaf=min(20, max(_MIN_LEAF_ROWS, shape.n_rows // 60)),
        max_features=0.5,
        max_bins=255 if shape.is_large else 63,
        early_stopping=False,
    )


def _has_extreme_values(rows: Table) -> bool:
    for name in rows.names_of("number"):
        values = rows[name].present()
        if len(values) and abs(values - values.mean()).max() > _EXTREME_Z_SCORE * values.std() > 0:
            return True
    return False


def _basis_expansions(base: Candidate, shape: TableShape) -> Iterator[Candidate]:
    """Yield `base` with splines and with pairwise products, where the table is narrow enough for them."""
    # Logistic regression solves for the weights of all classes at once.
    max_columns = min(_MAX_EXPANDED_COLUMNS, shape.n_rows) / shape.n_outputs
    n_spline_columns = 5 * shape.n_numeric  # 4 knots and degree 2 give at most 5 basis functions
    n_product_columns = math.comb(shape.n_numeric + 1, 2)  # including the squares
    if 0 < n_spline_columns <= max_columns:
        yield _varied(base, "splines", polynomial=PolynomialRule(method="spline", n_knots=4, degree=2))
    if 0 < n_product_columns <= max_columns / 3 and not shape.is_large:
        yield _varied(base, "products", polynomial=PolynomialRule(degree=2))


def _log_target(base: Candidate, shape: TableShape) -> Iterator[Candidate]:
    """Yield `base` on the logarithm of the target, if the target is skewed and not yet transformed."""
    for _, rule in TargetRule.alternatives(base.spec.rules("target_transform"), shape.rows, for_linear_model=True):
        # `alternatives` proposes to switch off a transform that is already on.
        if not rule.is_off:
            yield _varied(base, "on the target's logarithm", target_transform=rule)


def other_penalties(base: Candidate) -> Iterator[Candidate]:
    """Yield copies of a linear or kernel candidate with another penalty or kernel width. Other models yield none."""
    model = base.model
    models: dict[str, Model] = {}
    if isinstance(model, KernelRidge):
        models["narrower"] = model.changed(gamma=4 * model.gamma)
        # An `alpha` of None means the default, which is 0.1 for regression and 1 for classification.
        models["less regularised"] = model.changed(alpha=(model.alpha or 0.1) / 20)
        models["more regularised"] = model.changed(alpha=(model.alpha or 0.25) * 4)
    elif isinstance(model, Ridge):
        models["more regularised"] = model.changed(alpha=model.alpha * 8)
        models["less regularised"] = model.changed(alpha=model.alpha / 20)
    elif isinstance(model, Logistic):
        models["more regularised"] = model.changed(C=model.C / 5)
    yield from (_varied(base, change, model=new_model) for change, new_model in models.items())


def longer_boosting(base: Candidate, shape: TableShape, seconds: float) -> Iterator[Candidate]:
    """Yield boosting with more trees for a small table, as far as an estimated `seconds` for one fit allows."""
    model = base.model
    assert isinstance(model, Boosting)
    # The budget allows this multiple of the present number of trees.
    max_multiple = seconds / _seconds_to_boost(model, shape)
    # Among the search's candidates, only those that were lengthened subsample rows or split at random.
    was_lengthened = model.subsample < 1 or model.splitter == "random"
    if was_lengthened:
        if max_multiple >= 2.5:
            yield _varied(base, "longer", model=model.changed(max_iter=round(2.5 * model.max_iter)))
        return
    rate = 0.06 if max_multiple >= 4 else 0.1
    yield _varied(base, "longer", model=model.changed(max_iter=4 * model.max_iter, learning_rate=rate, subsample=0.7))
    if max_multiple >= 7:
        randomised = model.changed(max_iter=3 * model.max_iter, splitter="random", max_features=1.0)
        yield _varied(base, "random splits", model=randomised)


def is_shallow(candidate: Candidate) -> bool:
    """Whether a boosting candidate has the small trees that suit a noisy target."""
    assert isinstance(candidate.model, Boosting)
    return (candidate.model.max_leaf_nodes or 0) <= _SHALLOW_LEAVES


def finer_boosting(base: Candidate) -> Candidate:
    """Return boosting with four times the trees and smaller leaves, which gains much if the target has little noise."""
    model = base.model
    assert isinstance(model, Boosting)
    return _varied(base, "longer", model=_with_small_leaves(model).changed(max_iter=4 * model.max_iter))


def regularised_boosting(base: Candidate, shape: TableShape) -> Iterator[Candidate]:
    """Yield boosting with small trees and a low learning rate, for a large table whose target is noisy."""
    if is_shallow(base):
        slower = _boosting(shape, leaves=_SHALLOW_LEAVES, trees=300).changed(learning_rate=0.04, subsample=0.7)
    else:
        slower = _boosting(shape, leaves=16, trees=240).changed(
            learning_rate=0.05, min_samples_leaf=_SMALL_LEAF_ROWS, l2_regularization=10
        )
    random_splits = _boosting(shape, leaves=12, trees=240).changed(
        learning_rate=0.06, l2_regularization=10, splitter="random", max_features=1.0
    )
    for name, model in (("slow boosting", slower), ("slow boosting with random splits", random_splits)):
        if _seconds_to_boost(model, shape) <= _MAX_FIT_SECONDS:
            yield _with_model(base, name, model)


def longest_boosting(base: Candidate, start: Candidate, shape: TableShape, *, is_deep: bool) -> Iterator[Candidate]:
    """Yield the two costliest candidates, for a large table on which flexible trees beat shallow ones by far.

    One is `base` with many more trees. The other has random splits and the default steps of `start`, so its errors
    differ and the two blend well. With `is_deep`, both have larger trees.
    """
    many = _with_small_leaves(_boosting(shape, leaves=31 if is_deep else 12, trees=960))
    randomised = _with_small_leaves(_boosting(shape, leaves=63 if is_deep else 48, trees=560))
    randomised = randomised.changed(splitter="random", max_features=1.0)
    for steps, name, model, seconds in (
        (base, "long boosting", many, 1.6),
        (start, "long boosting with random splits", randomised, 1.1),
    ):
        seconds_per_tree = _seconds_to_boost(model, shape) / model.max_iter
        n_trees = min(model.max_iter, max(_MIN_TREES, int(seconds / seconds_per_tree)))
        if n_trees * seconds_per_tree <= _MAX_FIT_SECONDS:
            yield _with_model(steps, name, model.changed(max_iter=n_trees))


def _with_small_leaves(model: Boosting) -> Boosting:
    return model.changed(min_samples_leaf=_SMALL_LEAF_ROWS, l2_regularization=3)


def _seconds_to_boost(model: Boosting, shape: TableShape) -> float:
    """Estimate one fit's time on one core. The coefficients were fitted to timings."""
    per_tree = (model.max_leaf_nodes or 0) * (1.2e-5 + 1.5e-7 * shape.width) + 1e-7 * shape.n_rows
    return model.max_iter * shape.n_outputs * per_tree


def other_steps(base: Candidate, shape: TableShape) -> Iterator[Candidate]:
    """Yield `base` with one preprocessing step changed."""
    rows = shape.rows
    if any(rows[name].missing().any() for name in rows.names_of("number")):
        yield _varied(base, "missing indicators", impute=ImputeRule(method="median", indicator=True))
    # The alternatives are target encoding for categories of many levels and, for a linear model, dates as cycles.
    for _, rule in EncodeRule.alternatives(base.spec.rules("encode"), rows, for_linear_model=base.model.is_linear):
        yield _varied(base, f"{rule.method} encoding", encode=rule)
    yield from _log_target(base, shape)
    is_trees_or_baseline = base.model.allows_missing  # no other model accepts missing values
    if is_trees_or_baseline or not shape.n_numeric:
        return  # the other steps reshape numeric columns, which makes no difference to trees
    yield _varied(base, "powers", power=PowerRule(method="yeo_johnson"))
    if base.model.is_linear and base.spec.is_off("polynomial"):
        yield from _basis_expansions(base, shape)
    yield _varied(base, "outliers clipped", outliers=OutlierRule(method="zscore"))
    is_wide = shape.width > max(20, shape.n_rows / 10)
    if is_wide:
        yield _varied(base, "fewer columns", select=SelectRule(method="k_best", k=max(5, shape.width // 5)))
