"""The report's section on effects: a small plot of each important feature's partial dependence, and a sentence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service_core.documents.analysis import Effect, Importance
from service_core.documents.result import JobResult
from service_core.formats.values.cells import cell_text
from service_core.pipeline.inputs import InputColumn
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.problems import quoted
from service_core.report.charts import BLUE
from service_core.report.numbers import exact, percent, unit_text, with_unit
from service_core.report.plot import Axis, Plot, Series

_BOX = (46, 280, 8, 118)  # the left, right, top and bottom of the area inside a plot's axes
_MIN_IMPORTANCE = 0.001  # less would be shown as 0.0%
_MIN_SPAN = 0.02  # of the strongest effect's; a smaller one would be drawn as a flat line


class Level(NamedTuple):
    """One value of a category, with its prediction's position on the common scale, from 0 to 1."""

    label: str
    position: float
    prediction: str


class EffectCard(NamedTuple):
    """One feature's panel in the section: a sentence, and either a curve or a list of levels."""

    column: str
    sentence: str
    plot: Plot | None  # for a number or a date
    levels: list[Level]  # for a category, the highest prediction first


def relative_importance(spec: Spec, result: JobResult, importance: Importance) -> float:
    """Return the rise in the loss as a share of the model's own loss, or 0 if it is too small to show."""
    assert result.cv is not None
    share = importance.increase / (result.cv.scores["mse" if spec.task == "regression" else "brier"].mean or 1)
    return share if share >= _MIN_IMPORTANCE else 0


def effect_cards(spec: Spec, result: JobResult, pipeline: FittedPipeline, unit: str | None) -> list[EffectCard]:
    """Return a card for each feature that moves the predictions visibly. All cards share one scale."""
    strongest = max((np.ptp(effect.predictions) for effect in result.effects or ()), default=0)
    # A feature whose shuffling costs nothing has only a chance effect, which should not be read as a finding.
    relied_on = {
        name
        for each in result.importance or ()
        if relative_importance(spec, result, each)
        for name in (each.column, *(each.permuted_with or ()))
    }
    visible = [effect for effect in result.effects or () if np.ptp(effect.predictions) > _MIN_SPAN * strongest]
    effects = [effect for effect in visible if effect.column in relied_on]
    if not effects:
        return []
    predictions = [value for effect in effects for value in effect.predictions]
    scale = Axis.of_numbers("", predictions, n_ticks=3)
    if spec.task == "classification":
        scale = Axis("", scale.low, scale.high, {place: f"{100 * place:.3g}%" for place in scale.ticks})
    show = percent if spec.task == "classification" else lambda value: with_unit(value, unit)
    columns = {column.name: column for column in pipeline.features}
    return [_card(effect, columns[effect.column], spec, scale, show) for effect in effects]


def _card(effect: Effect, column: InputColumn, spec: Spec, scale: Axis, show: Callable[[float], str]) -> EffectCard:
    subject = (
        "the prediction" if effect.label is None else f"the probability of {spec.target}\u00a0=\u00a0{effect.label}"
    )
    values = [_value_text(value, column) for value in effect.values]
    predictions = effect.predictions
    highest, lowest = int(np.argmax(predictions)), int(np.argmin(predictions))
    if effect.direction in ("increasing", "decreasing"):
        verb = "rises" if effect.direction == "increasing" else "falls"
        change = f"{verb} from {show(predictions[0])} to {show(predictions[-1])}"
        sentence = f"From {values[0]} to {values[-1]}, {subject} {change}."
    else:
        sentence = (
            f"{subject[0].upper()}{subject[1:]} is highest for {values[highest]}, at {show(predictions[highest])}, "
            f"and lowest for {values[lowest]}, at {show(predictions[lowest])}."
        )
    if column.type in ("number", "datetime"):
        return EffectCard(effect.column, sentence, _curve(effect, column, values, scale), [])
    ordered = sorted(zip(predictions, effect.values, strict=True), key=lambda pair: -pair[0])
    levels = [Level(cell_text(value), scale.share(prediction), show(prediction)) for prediction, value in ordered]
    return EffectCard(effect.column, sentence, None, levels)


def _value_text(value: float | str | bool, column: InputColumn) -> str:
    if column.type == "datetime":
        return str(value)[:10]
    if isinstance(value, str | bool):
        return quoted(cell_text(value))
    return exact(value, 4) + (f" {unit_text(column.unit)}" if column.unit else "")


def _curve(effect: Effect, column: InputColumn, texts: list[str], scale: Axis) -> Plot:
    if column.type == "datetime":
        x = np.array(effect.values, dtype="datetime64[s]").astype(float).tolist()
        margin = 0.2 * (x[-1] - x[0]) or 1  # leaves room for the dates under both ends
        axis = Axis("", x[0] - margin, x[-1] + margin, {x[0]: texts[0], x[-1]: texts[-1]})
    else:
        x = [float(value) for value in effect.values]
        axis = Axis.of_numbers("", x, are_whole=all(value.is_integer() for value in x), n_ticks=4)
    return Plot(
        f"Predictions against {effect.column}", axis, scale, [Series("", BLUE, "line", x, effect.predictions)], _BOX
    )
