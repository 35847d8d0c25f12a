"""The report's section on effects: how the predictions depend on each important feature.

An effect is a feature's partial dependence, which the job has already computed. Each is shown on a card with a
sentence, and with a curve for a number or a date, or a list of levels for a category.
"""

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
from service_core.report.numbers import data_value, percent, unit_text, with_unit
from service_core.report.plot import Axis, Plot, Series

_BOX = (46, 280, 8, 118)  # the left, right, top and bottom of the area inside a plot's axes
_MIN_IMPORTANCE = 0.001  # as a share of the model's loss; less would be shown as 0.0%
_MIN_SPAN = 0.02  # of the strongest effect's range of predictions; a smaller one would be drawn as a flat line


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
    """Return a feature's permutation importance as a share of the model's loss, or 0 if it is too small to show."""
    assert result.cv is not None
    model_loss = result.cv.scores["mse" if spec.task == "regression" else "brier"].mean
    share = importance.increase / (model_loss or 1)
    return share if share >= _MIN_IMPORTANCE else 0


def effect_cards(spec: Spec, result: JobResult, pipeline: FittedPipeline, unit: str | None) -> list[EffectCard]:
    """Return a card for each feature that moves the predictions visibly. All cards share one scale."""
    strongest = max((np.ptp(effect.predictions) for effect in result.effects or ()), default=0)
    # A feature whose shuffling costs nothing has only a chance effect, which should not be read as a finding.
    relied_on = {
        name
        for importance in result.importance or ()
        if relative_importance(spec, result, importance)
        for name in (importance.column, *(importance.permuted_with or ()))
    }
    visible = [effect for effect in result.effects or () if np.ptp(effect.predictions) > _MIN_SPAN * strongest]
    effects = [effect for effect in visible if effect.column in relied_on]
    if not effects:
        return []
    predictions = [value for effect in effects for value in effect.predictions]
    scale = Axis.of_numbers("", predictions, n_ticks=3)
    if spec.task == "classification":
        scale = Axis("", scale.low, scale.high, {tick: f"{100 * tick:.3g}%" for tick in scale.ticks})
    format_prediction = percent if spec.task == "classification" else lambda value: with_unit(value, unit)
    columns = {column.name: column for column in pipeline.features}
    return [_card(effect, columns[effect.column], spec, scale, format_prediction) for effect in effects]


def _card(
    effect: Effect, column: InputColumn, spec: Spec, scale: Axis, format_prediction: Callable[[float], str]
) -> EffectCard:
    subject = (
        "the prediction" if effect.label is None else f"the probability of {spec.target}\u00a0=\u00a0{effect.label}"
    )
    value_texts = [_value_text(value, column) for value in effect.values]
    predictions = effect.predictions
    highest, lowest = int(np.argmax(predictions)), int(np.argmin(predictions))
    if effect.direction in ("increasing", "decreasing"):
        verb = "rises" if effect.direction == "increasing" else "falls"
        change = f"{verb} from {format_prediction(predictions[0])} to {format_prediction(predictions[-1])}"
        sentence = f"From {value_texts[0]} to {value_texts[-1]}, {subject} {change}."
    else:
        sentence = (
            f"{subject[0].upper()}{subject[1:]} is "
            f"highest for {value_texts[highest]}, at {format_prediction(predictions[highest])}, "
            f"and lowest for {value_texts[lowest]}, at {format_prediction(predictions[lowest])}."
        )
    if column.type in ("number", "datetime"):
        return EffectCard(effect.column, sentence, plot=_curve(effect, column, value_texts, scale), levels=[])
    ordered = sorted(zip(predictions, effect.values, strict=True), key=lambda pair: -pair[0])
    levels = [
        Level(cell_text(value), scale.share(prediction), format_prediction(prediction)) for prediction, value in ordered
    ]
    return EffectCard(effect.column, sentence, plot=None, levels=levels)


def _value_text(value: float | str | bool, column: InputColumn) -> str:
    if column.type == "datetime":
        return str(value)[:10]  # the date of an ISO timestamp
    if isinstance(value, str | bool):
        return quoted(cell_text(value))
    return data_value(value, 4) + (f" {unit_text(column.unit)}" if column.unit else "")


def _curve(effect: Effect, column: InputColumn, value_texts: list[str], scale: Axis) -> Plot:
    if column.type == "datetime":
        x = np.array(effect.values, dtype="datetime64[s]").astype(float).tolist()
        margin = 0.2 * (x[-1] - x[0]) or 1  # leaves room for the dates under both ends
        axis = Axis("", x[0] - margin, x[-1] + margin, {x[0]: value_texts[0], x[-1]: value_texts[-1]})
    else:
        x = [float(value) for value in effect.values]
        axis = Axis.of_numbers("", x, are_whole=all(value.is_integer() for value in x), n_ticks=4)
    line = Series(label="", colour=BLUE, look="line", x=x, y=effect.predictions)
    return Plot(f"Predictions against {effect.column}", x_axis=axis, y_axis=scale, series=[line], box=_BOX)
