"""The fitted power transform and scaler of one column, written as formulas that a reader of the report can recompute.

A formula such as `(x − 3.142) / 0.25` shows rounded parameters. This module finds how many digits they need.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from service_core.documents.base import Document
from service_core.report.numbers import data_value
from service_core.steps.base import Learned
from service_core.steps.curves import Curve, apply_curve
from service_core.steps.power import PowerCurves
from service_core.steps.scaler import Scaled
from service_core.table import Array

Parameters = TypeVar("Parameters", bound=Document)
_DIGITS = range(4, 16)  # the numbers of significant digits to try; the last counts as unrounded
_MAX_ROUNDING_ERROR = 2e-4  # as a share of the range of the transformed values


def formulas(name: str, steps: Sequence[Learned], values: Array) -> dict[int, list[str]]:
    """Return the formulas of those fitted `steps` that have any for the column `name`, by the step's position.

    Each formula turns x into a new x. `values` are sample inputs that span the column's range. The parameters get the
    fewest digits with which the formulas transform those inputs almost as the unrounded steps do. All steps are checked
    together, since a scaler can magnify the rounding of a power.
    """
    steps_with_formula = {position: step for position, step in enumerate(steps) if _has_formula(step, name)}
    with np.errstate(all="ignore"):
        unrounded = _transformed(name, list(steps_with_formula.values()), values, _DIGITS[-1])
        finite = unrounded[np.isfinite(unrounded)]
        tolerance = _MAX_ROUNDING_ERROR * np.ptp(finite) if len(finite) else 0
        for digits in _DIGITS:
            errors = abs(_transformed(name, list(steps_with_formula.values()), values, digits) - unrounded)
            if not (errors > tolerance).any():
                break
        formulas_by_position = {}
        for position, step in steps_with_formula.items():
            if isinstance(step, PowerCurves):
                formulas_by_position[position] = _curve_formulas(step.method, step.columns[name], values, digits)
            elif isinstance(step, Scaled):
                formulas_by_position[position] = [
                    _scaling_formula(step.columns[name].center, step.columns[name].scale, digits)
                ]
            values = _transformed(name, [step], values, digits)
    return formulas_by_position


def _has_formula(step: Learned, name: str) -> bool:
    return isinstance(step, PowerCurves | Scaled) and step.method != "quantile" and name in step.columns


def _transformed(name: str, steps: Sequence[Learned], values: Array, digits: int) -> Array:
    """Apply the steps with their parameters rounded to `digits` significant digits."""
    for step in steps:
        if isinstance(step, PowerCurves):
            values = apply_curve(step.method, _rounded(step.columns[name], digits), values)
        elif isinstance(step, Scaled):
            scaling = _rounded(step.columns[name], digits)
            values = (values - scaling.center) / scaling.scale
    return values


def _rounded(parameters: Parameters, digits: int) -> Parameters:
    numbers = {key: float(f"{value:.{digits}g}") for key, value in parameters if isinstance(value, float)}
    return parameters.model_copy(update=numbers)


def _scaling_formula(center: float, scale: float, digits: int) -> str:
    if not center:
        return f"x / {data_value(scale, digits)}"
    return f"(x {'−' if center > 0 else '+'} {data_value(abs(center), digits)}) / {data_value(scale, digits)}"


def _curve_formulas(method: str, curve: Curve, values: Array, digits: int) -> list[str]:
    """Return a power transform's formulas: any rescaling of its input, and then the transform itself."""
    rescaling = []
    if curve.scale:
        rescaling.append(_scaling_formula(curve.center or 0, curve.scale, digits))
        values = (values - (curve.center or 0)) / curve.scale
    if method == "log":
        return [*rescaling, "ln(x)"]
    power = _rounded(curve, digits).power
    if method == "exponent":
        return [*rescaling, f"{data_value(curve.factor, digits)} × x^{_operand(power, digits)}"]
    if method == "box_cox":
        return [*rescaling, _box_cox_formula("x", power, digits)]
    # The remaining method is Yeo-Johnson.
    non_negative_branch = _box_cox_formula("(x + 1)", power, digits)
    if not (values < 0).any():
        return [*rescaling, non_negative_branch]
    return [*rescaling, f"{non_negative_branch} if x ≥ 0, else −{_box_cox_formula('(1 − x)', 2 - power, digits + 1)}"]


def _box_cox_formula(base: str, power: float, digits: int) -> str:
    if not power:
        return f"ln({base.strip('()')})"
    return f"({base}^{_operand(power, digits)} − 1) / {_operand(power, digits)}"


def _operand(value: float, digits: int) -> str:
    """Format a number for use inside a formula, in brackets if it is negative or has a power of ten."""
    text = data_value(value, digits)
    return f"({text})" if value < 0 or "×" in text else text
