"""The geometry of the report's plots: axes, ticks, and the conversion of data values to SVG coordinates.

`charts` and `effects` build `Plot` objects, and the template plot.html draws them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from service_core.report.numbers import data_value

_BOX = (62, 428, 10, 186)  # the left, right, top and bottom of the area inside the axes, in SVG units
_TICKS = 5  # roughly how many a linear axis gets
_MARGIN = 0.06  # at each end of an axis, as a share of the values' range
_LABEL_CHARACTERS = 58  # how many characters of tick labels fit along an axis
_MIN_RELATIVE_SPAN = 1e-4  # of the largest value, so that equal values still get an axis with distinct ticks
_LOG_MARGIN = 1.3  # the factor by which a logarithmic axis extends beyond the values, at each end
_MAX_LOG_TICKS = 8  # more are thinned out, so that their labels do not overlap


class Series(NamedTuple):
    """One line or set of points in a plot."""

    label: str  # in the legend, unless it is empty
    colour: str
    # "dashes" is a dashed line, "cloud" a scatter of many points, "ring" a highlight, and "band" a shaded range of y.
    look: Literal["line", "dashes", "dots", "cloud", "ring", "band"]
    x: Sequence[float]  # if empty, the series is a horizontal line or band across the whole plot
    y: Sequence[float]


@dataclass(frozen=True)
class Axis:
    """An axis's range, and the label of each tick by its value."""

    title: str
    low: float
    high: float
    ticks: dict[float, str]
    is_logarithmic: bool = False

    @classmethod
    def of_numbers(
        cls, title: str, values: Sequence[float], *, are_whole: bool = False, n_ticks: int = _TICKS
    ) -> "Axis":
        """Return a linear axis around the values, with ticks at 1, 2 or 5 times a power of ten."""
        least, greatest = min(values), max(values)
        span = max(greatest - least, _MIN_RELATIVE_SPAN * abs(greatest), 1e-300) if greatest or least else 1
        low, high = least - _MARGIN * span, greatest + _MARGIN * span
        magnitude = 10 ** math.floor(math.log10((high - low) / n_ticks))
        step = next(
            magnitude * factor for factor in (1, 2, 5, 10) if (high - low) / (magnitude * factor) <= n_ticks + 1
        )
        step = max(step, 1) if are_whole else step
        tick_values = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return cls(title, low, high, {tick: tick_text(tick) for tick in tick_values})

    @classmethod
    def of_ratios(cls, title: str, values: Sequence[float]) -> "Axis":
        """Return a logarithmic axis, for positive values that span several powers of ten."""
        low, high = min(values) / _LOG_MARGIN, max(values) * _LOG_MARGIN
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        factors = (1, 3) if len(powers) < 6 else (1,)  # a short axis also gets ticks at 3, 30, 300...
        tick_values = [factor * 10.0**power for power in powers for factor in factors]
        inside = [tick for tick in tick_values if low <= tick <= high]
        ticks = {tick: tick_text(tick) for tick in inside[:: 1 + len(inside) // _MAX_LOG_TICKS]}
        return cls(title, low, high, ticks, is_logarithmic=True)

    @classmethod
    def of_labels(cls, title: str, labels: Sequence[str]) -> "Axis":
        """Return an axis with one position for each label. Labels are skipped evenly if they would not all fit."""
        step = 1 + sum(len(label) + 2 for label in labels) // _LABEL_CHARACTERS
        return cls(title, -0.5, len(labels) - 0.5, dict(list(enumerate(labels))[::step]))

    def share(self, value: float) -> float:
        """Return a value's position along the axis, from 0 to 1."""
        if self.is_logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def tick_text(value: float) -> str:
    """Format a tick's value briefly, such as 2500, 25k or 1.5M."""
    for size, letter in ((1e12, "tn"), (1e9, "bn"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1000 * size:
            return f"{value / size:.6g}{letter}".replace("-", "−")
    return data_value(value, 6)


@dataclass(frozen=True)
class Plot:
    """Series on two axes. The methods convert data values to SVG coordinates."""

    description: str  # for screen readers
    x_axis: Axis
    y_axis: Axis
    series: Sequence[Series]
    box: tuple[int, int, int, int] = _BOX  # the left, right, top and bottom of the area inside the axes

    def x(self, value: float) -> float:
        left, right, _, _ = self.box
        return round(left + (right - left) * self.x_axis.share(value), 1)

    def y(self, value: float) -> float:
        _, _, top, bottom = self.box
        return round(bottom - (bottom - top) * self.y_axis.share(value), 1)

    def points(self, series: Series) -> list[tuple[float, float]]:
        """Return a series' points in SVG coordinates. A horizontal line or band gets one point at each side."""
        if not series.x:
            return [(self.box[0], self.y(series.y[0])), (self.box[1], self.y(series.y[-1]))]
        return [(self.x(x), self.y(y)) for x, y in zip(series.x, series.y, strict=True)]
