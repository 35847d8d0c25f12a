"""The mathematics of the steps `power` and `target_transform`: fitting, applying and inverting one column's transform.

A `Curve` holds the parameters of a Box-Cox, Yeo-Johnson, log, a·x^b or quantile transform. Unlike scikit-learn's, a
fitted power transform continues as a straight line beyond the training range on its steep side, so that an extreme new
value does not explode.
"""

from typing import NamedTuple

import numpy as np
import scipy

from service_core.documents.base import Document, optional
from service_core.steps.statistics import is_negligible, mean_and_sd
from service_core.table import Array

_MAX_POWER = 5  # λ is searched for between minus this and plus this
_MIN_DISTINCT_VALUES = 5  # fewer say nothing about a distribution's shape, and get λ = 1
_MIN_TAIL_PROBABILITY = 1e-7  # scikit-learn's cut-off, which keeps the normal quantiles of the extremes finite


class Curve(Document):
    """The parameters of one column's transform."""

    power: float = optional()
    """The parameter λ of `yeo_johnson` and `box_cox`, or the b of `exponent`."""
    factor: float = optional()
    """The a of `exponent`."""
    center: float = optional()
    """A number that is subtracted before the transform. It is set if the raw values would overflow or lose their
    differences."""
    scale: float = optional(gt=0)
    """A number that the values are divided by before the transform, for the same reason."""
    straight_from: float = optional()
    """The point, after `center` and `scale`, beyond which the transform continues as its tangent. It is the largest
    training value if λ is above 1 and otherwise the smallest, since the curve steepens on that side."""
    quantiles: list[float] = optional(min_length=1)
    """For `quantile`, the training values at evenly spaced ranks."""
    normal: bool = optional()
    """For `quantile`, whether the ranks are converted to normal scores."""


def _power_transform(method: str, power: float, values: Array) -> Array:
    """Apply Box-Cox, or else Yeo-Johnson, which is Box-Cox of 1 + |x|, mirrored with the power 2 - λ below zero."""
    if method == "box_cox":
        return np.asarray(scipy.special.boxcox(values, power))
    return np.asarray(np.sign(values) * scipy.special.boxcox1p(abs(values), np.where(values < 0, 2 - power, power)))


def _inverse_power_transform(method: str, power: float, values: Array) -> Array:
    if method == "box_cox":
        return np.asarray(scipy.special.inv_boxcox(values, power))
    return np.asarray(np.sign(values) * scipy.special.inv_boxcox1p(abs(values), np.where(values < 0, 2 - power, power)))


def _derivative(method: str, power: float, x: np.float64) -> float:
    return float(x ** (power - 1) if method == "box_cox" else (1 + abs(x)) ** (np.sign(x) * (power - 1)))


def slope_at(method: str, curve: Curve, value: float) -> float:
    """Return the derivative of a Box-Cox or Yeo-Johnson curve at a value in the column's own units."""
    scale = curve.scale or 1
    return _derivative(method, curve.power, np.float64((value - (curve.center or 0)) / scale)) / scale


class _Tangent(NamedTuple):
    """The point at which a power transform continues as a straight line, and the slope of that line."""

    x: float
    y: float
    slope: float
    side: int  # 1 if the line replaces the curve for values above x, and -1 if it does for values below

    @classmethod
    def of(cls, method: str, curve: Curve) -> "_Tangent":
        x = np.float64(curve.straight_from)
        slope = _derivative(method, curve.power, x)
        y = float(_power_transform(method, curve.power, np.array(x)))
        return cls(x=x, y=y, slope=slope, side=1 if curve.power > 1 else -1)


def _power_with_tangent(method: str, curve: Curve, values: Array) -> Array:
    if curve.straight_from is None:
        return _power_transform(method, curve.power, values)
    tangent = _Tangent.of(method, curve)
    is_past = (values - tangent.x) * tangent.side > 0
    curved = _power_transform(method, curve.power, np.where(is_past, tangent.x, values))
    return np.where(is_past, tangent.y + tangent.slope * (values - tangent.x), curved)


def _inverse_power_with_tangent(method: str, curve: Curve, values: Array) -> Array:
    if curve.straight_from is None:
        return _inverse_power_transform(method, curve.power, values)
    tangent = _Tangent.of(method, curve)
    is_past = (values - tangent.y) * tangent.side > 0
    return np.where(
        is_past, tangent.x + (values - tangent.y) / tangent.slope, _inverse_power_transform(method, curve.power, values)
    )


def apply_curve(method: str, curve: Curve, values: Array) -> Array:
    """Transform values by the named method, with the parameters in `curve`."""
    if curve.scale:
        values = (values - (curve.center or 0)) / curve.scale
    if method == "log":
        return np.asarray(np.log(values))
    if method == "exponent":
        return np.asarray(curve.factor * values**curve.power)
    return _quantile_transform(curve, values) if method == "quantile" else _power_with_tangent(method, curve, values)


def _quantile_transform(curve: Curve, values: Array) -> Array:
    """Map values to their ranks among the training quantiles, from 0 to 1, or to the normal scores of those ranks."""
    knots = np.array(curve.quantiles)
    ranks = np.linspace(0, 1, len(curve.quantiles))
    # Interpolating from both ends gives tied values their middle rank.
    result = (np.interp(values, knots, ranks) - np.interp(-values, -knots[::-1], -ranks[::-1])) / 2
    result = np.where(values <= knots[0], 0, np.where(values >= knots[-1], 1, result))
    return (
        scipy.special.ndtri(np.clip(result, _MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY))
        if curve.normal
        else result
    )


def invert_curve(method: str, curve: Curve, values: Array) -> Array:
    """Map transformed values back to the column's own units."""
    result: Array
    if method == "log":
        result = np.exp(values)
    elif method == "exponent":
        result = np.sign(values / curve.factor) * abs(values / curve.factor) ** (1 / curve.power)
    elif method in ("box_cox", "yeo_johnson"):
        result = _inverse_power_with_tangent(method, curve, values)
    else:
        ranks = scipy.special.ndtr(values) if curve.normal else values
        result = np.interp(ranks, np.linspace(0, 1, len(curve.quantiles)), curve.quantiles)
    return result * curve.scale + (curve.center or 0) if curve.scale else result


def fit_power_curve(method: str, values: Array) -> Curve:
    """Fit a Box-Cox or Yeo-Johnson transform by maximum likelihood."""
    mean, sd = mean_and_sd(values)
    if is_negligible(sd, mean) or len(np.unique(values)) < _MIN_DISTINCT_VALUES:
        return Curve(power=1)
    curve = _fit_with_tangent(method, values)
    output_mean, output_sd = mean_and_sd(apply_curve(method, curve, values))
    if abs(output_mean) < 1e100 and output_sd > 1e-8 * abs(output_mean):
        return curve
    # Far from zero, the results overflow or round to one value, so rescale the values and fit again.
    if method == "box_cox":
        return _fit_with_tangent(method, values / mean).model_copy(update={"scale": mean})
    return _fit_with_tangent(method, (values - mean) / sd).model_copy(update={"center": mean, "scale": sd})


def _fit_with_tangent(method: str, values: Array) -> Curve:
    """Fit λ, and make the curve continue as a straight line beyond the training range on its steep side."""
    power = _maximum_likelihood_power(method, values)
    return Curve(power=power, straight_from=values.max() if power > 1 else values.min())


def _maximum_likelihood_power(method: str, values: Array) -> float:
    """Return the maximum likelihood estimate of λ.

    It agrees with scipy's, and is about twenty times faster because it takes the logarithm of each distinct value once.
    """
    distinct, counts = np.unique(values, return_counts=True)
    shares = counts / len(values)
    logs = np.log(distinct) if method == "box_cox" else np.sign(distinct) * np.log1p(abs(distinct))
    is_mirrored = (distinct < 0) & (method == "yeo_johnson")
    if not is_mirrored.any():
        # Centring the logarithms only rescales the results, and avoids a loss of precision.
        logs = logs - shares @ logs

    def negative_log_likelihood(power: float) -> float:
        # With exprel(t) = (exp(t) - 1) / t, this is the power transform, and it stays accurate as λ approaches 0.
        transformed = logs * scipy.special.exprel(logs * (power - 2 * is_mirrored))
        variance = shares @ (transformed - shares @ transformed) ** 2
        return float(np.log(variance) / 2 - (power - 1) * (shares @ logs)) if 0 < variance < np.inf else 1e9

    bounds = (-_MAX_POWER, _MAX_POWER)
    estimate = float(
        scipy.optimize.minimize_scalar(
            negative_log_likelihood, bounds=bounds, method="bounded", options={"xatol": 1e-8}
        ).x
    )
    # The optimiser stops just short of a bound, so an estimate there is rounded to the bound.
    return round(estimate) if abs(estimate) > _MAX_POWER - 1e-4 else estimate
