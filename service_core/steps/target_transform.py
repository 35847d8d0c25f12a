"""The `target_transform` step: the model is fitted on a transformed regression target, such as its logarithm.

Predictions are transformed back, as in scikit-learn's `TransformedTargetRegressor`. Past one end of the training range,
the inverse would get ever steeper, so the transform is a curve up to that end and a straight line beyond it.
`TargetRule` is the user's setting, and its `fit` returns the `TargetCurve` that a saved pipeline stores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from service_core.problems import Problem, listed
from service_core.steps.base import Context, Learned, Rule, SpecError
from service_core.steps.curves import Curve, apply_curve, fit_power_curve, invert_curve, slope_at
from service_core.table import Array, Table

_LOWER_BOUNDS = {"log": 0, "log1p": -1}  # a target must be above its method's bound
_MIN_RATIO_FOR_LOG = 3  # largest target / smallest; over a narrower range, a logarithm is nearly a line


class TargetCurve(Learned):
    """The fitted transform of the target. It does not change the features."""

    step: Literal["target_transform"]
    """The step."""
    method: Literal["log", "log1p", "yeo_johnson"]
    """The method."""
    curve: Curve
    """The transform. A logarithm is a Box-Cox transform with power 0."""
    min: float
    """The smallest training target."""
    max: float
    """The largest training target. Above it, or below `min` for a power over 1, the inverse transform would keep
    getting steeper. There it continues as a straight line, so that no prediction explodes."""
    continues_as: Literal["chord", "tangent"] = "chord"
    """The slope of that line. `chord` is the line through both ends of the training range. `tangent` is used under a
    time split, where growth beyond the training range is expected."""
    clips_at_zero: bool = True
    """Whether the inverse is clipped at 0 if `min` is not negative. False in pipelines of format 3 and later,
    where `prediction_range` does the clipping."""

    @property
    def _family(self) -> str:
        """The method's name in `curves.py`, where `log` and `log1p` are Box-Cox transforms with power 0."""
        return "yeo_johnson" if self.method == "yeo_johnson" else "box_cox"

    @cached_property
    def _transformed_range(self) -> Array:
        return apply_curve(self._family, self.curve, np.array([self.min, self.max]))

    @cached_property
    def _slope(self) -> float:
        """The slope of the transform outside the training range."""
        if self.continues_as == "tangent":
            return slope_at(self._family, self.curve, self.min if self.curve.power > 1 else self.max)
        return float(np.ptp(self._transformed_range) / (self.max - self.min)) if self.max > self.min else 1.0

    def _clip_to_curved_part(self, values: Array, low: float, high: float) -> Array:
        """Clip values at the end where the straight line begins: `low` for a power over 1, and otherwise `high`."""
        return np.maximum(values, low) if self.curve.power > 1 else np.minimum(values, high)

    def transform_target(self, values: Array) -> Array:
        # A value without a logarithm, which a blend of models may predict, counts as the smallest training target.
        values = np.where(values <= _LOWER_BOUNDS.get(self.method, -np.inf), self.min, values)
        inside = self._clip_to_curved_part(values, self.min, self.max)
        return np.asarray(apply_curve(self._family, self.curve, inside) + (values - inside) * self._slope)

    def restore_target(self, predictions: Array) -> Array:
        inside = self._clip_to_curved_part(predictions, *self._transformed_range)
        restored = invert_curve(self._family, self.curve, inside) + (predictions - inside) / self._slope
        return np.asarray(restored.clip(min=0) if self.clips_at_zero and self.min >= 0 else restored)

    def apply_to_training(self, train: Table, context: Context) -> Table:
        return replace(train, target=self.transform_target(train.y))

    @property
    def alters_training_rows(self) -> bool:
        return True


class TargetRule(Rule):
    """Fit a regression on a transformed target. Predictions, scores, bias and variance stay in the target's own
    units."""

    fitted_classes = (TargetCurve,)
    is_cleaning_step = True
    covers_target = True  # it is applied to the target, and to no feature
    parameters = {"none": {}, "log": {}, "log1p": {}, "yeo_johnson": {}}  # no method takes parameters

    method: Literal["none", "log", "log1p", "yeo_johnson"]
    """`log` needs targets above 0, and `log1p` above -1. `yeo_johnson` takes any, and learns its power."""

    def model_post_init(self, _: object) -> None:
        if self.columns:
            raise ValueError("This step is for the target, and takes no `columns`. For features, use `power`.")

    @property
    def needs_target(self) -> bool:
        return not self.is_off

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        if context.n_classes:
            yield SpecError("", "Classes cannot be transformed. Leave this step out, or set `task` to regression.")

    def check_training_part(self, train: Table) -> None:
        """Refuse training targets outside the transform's domain. Test targets are never transformed, so they may be
        anything."""
        bound = _LOWER_BOUNDS.get(self.method, -np.inf)
        if (outside := train.y <= bound).any():
            detail = (
                f"'{self.method}' needs targets above {bound}, but there is {train.y[outside][0]:g} "
                f"(rows {listed(train.index[outside].tolist())}). `log1p` takes 0, and `yeo_johnson` any number."
            )
            raise Problem("out_of_domain", detail, pointer="/spec/target_transform")

    @classmethod
    def alternatives(cls, rules: Sequence[Rule], rows: Table, *, for_linear_model: bool) -> Iterator[tuple[str, Rule]]:
        """Yield the rule that is worth trying in place of the current `rules`, with the advice that recommends it."""
        if rows.y.dtype.kind != "f":
            return  # these are the codes of classes
        smallest, largest = rows.y.min(), rows.y.max()
        if not all(rule.is_off for rule in rules):
            yield "Learn the target on its own scale", cls(method="none")
        elif smallest >= 0 and largest > _MIN_RATIO_FOR_LOG * smallest and rows.y.mean() > np.median(rows.y):
            # The target spans a wide range and is skewed to the right.
            yield "Learn the target's logarithm", cls(method="log" if smallest > 0 else "log1p")

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        if self.method == "yeo_johnson":
            # Drop the curve's own straight end, since `TargetCurve` adds one on the side where the inverse is steep.
            curve = fit_power_curve(self.method, train.y).model_copy(update={"straight_from": None})
        else:
            curve = Curve(power=0, center=_LOWER_BOUNDS[self.method], scale=1)
        return TargetCurve(
            step="target_transform",
            method=self.method,
            curve=curve,
            min=train.y.min(),
            max=train.y.max(),
            continues_as="tangent" if context.splits_by_time else "chord",
            clips_at_zero=False,
        )
