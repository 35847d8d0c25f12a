"""The report's plots, as inline SVG. Text stays text, so the reader's own fonts draw any script."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from service_core.documents.analysis import Decomposition, SearchResult
from service_core.documents.result import Distribution
from service_core.documents.scores import MetricScores

BLUE = "#2563a8"
ORANGE = "#d9772b"
GREY = "#8592a3"
PALE = "#c9d1dc"
INK = "#4a5565"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "foldwise",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": PALE,
    "axes.labelcolor": INK,
    "text.color": INK,
    "xtick.color": PALE,
    "ytick.color": PALE,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "lines.markersize": 4,
}


@contextmanager
def drawing() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        # Matplotlib only measures the text, so glyphs that its own font lacks do no harm.
        warnings.simplefilter("ignore")
        yield


def _tick(value: float, _: object = None) -> str:
    for size, letter in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.5g}{letter}"
    return re.sub("^-", "−", f"{0 if abs(value) < 1e-14 else value:.6g}")


def _axes(height: float = 2.5, xlabel: str = "", ylabel: str = "", columns: int = 1) -> list[Axes]:
    figure = Figure(figsize=(4.4, height), layout="constrained")
    axes = list(figure.subplots(1, columns, squeeze=False)[0])
    for each in axes:
        each.set(xlabel=xlabel, ylabel=ylabel)
        for axis in (each.xaxis, each.yaxis):
            axis.set_major_locator(MaxNLocator(3 if columns > 1 else 5))
            axis.set_major_formatter(FuncFormatter(_tick))
    return axes


def _svg(axes: Axes, label: str) -> Markup:
    figure = axes.get_figure(root=True)
    text = io.StringIO()
    assert figure is not None
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper left", ncols=4, columnspacing=1.2, handlelength=1.4)
    figure.savefig(text, format="svg", transparent=True)
    svg = text.getvalue()
    box = re.search(r'viewBox="[^"]+"', svg)
    body = svg[svg.index("</defs>") + 7 :]
    # Ids would repeat from plot to plot, and the page's font should apply.
    body = re.sub(r'<g id="[^"]+"', "<g", re.sub(r"font-family: [^;\"]+;? ?", "", body))
    return Markup('<svg {} role="img" aria-label="{}">').format(Markup(box[0] if box else ""), label) + Markup(body)


def distribution(column: Distribution) -> Markup:
    before, after = _axes(1.55, columns=2)
    for axes, histogram, colour, title in (
        (before, column.before, GREY, "before"),
        (after, column.after, BLUE, "after"),
    ):
        edges = histogram.edges
        axes.stairs(
            histogram.counts,
            edges if edges[0] < edges[-1] else [edges[0] - 0.5, edges[0] + 0.5],
            fill=True,
            color=colour,
        )
        axes.set_title(title, loc="left", fontsize=9)
        axes.yaxis.set_visible(False)
        axes.spines.left.set_visible(False)
    margin = (column.before.edges[-1] - column.before.edges[0]) / 4
    for fence in column.fences:
        if column.before.edges[0] - margin <= fence <= column.before.edges[-1] + margin:
            before.axvline(fence, color=ORANGE, linestyle="--", linewidth=1.2)
    return _svg(before, f"{column.name} before and after the pipeline")


def fold_scores(scores: MetricScores, name: str) -> Markup:
    (axes,) = _axes(xlabel="Fold", ylabel=name)
    folds = np.array(scores.folds, dtype=float)
    shown = np.arange(0, len(folds), 1 + len(folds) // 400)
    if scores.interval:
        axes.axhspan(*scores.interval, color=BLUE, alpha=0.1, linewidth=0, label="95% interval")
    axes.plot(shown + 1, folds[shown], "o", color=BLUE, markersize=5 if len(folds) < 50 else 2, label="fold")
    for value, colour, style, label in (
        (scores.train_mean, ORANGE, "--", "training"),
        (scores.baseline, GREY, ":", "guessing"),
    ):
        if value is not None:
            axes.axhline(value, color=colour, linestyle=style, linewidth=1.3, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.margins(y=0.12)
    return _svg(axes, f"{name} in each fold")


def error_parts(parts: Decomposition, name: str) -> Markup:
    (axes,) = _axes(1.9, xlabel=name)
    values = [parts.noise_at_most, parts.bias_squared_at_least, parts.variance]
    bars = axes.barh(range(3), values, 0.62, color=[GREY, ORANGE, BLUE])
    axes.bar_label(bars, [f"{value / (parts.error or 1):.0%}" for value in values], padding=4)
    axes.set_yticks(range(3), ["Noise, at most", "Bias², at least", "Variance"])
    axes.margins(x=0.15)
    return _svg(axes, "The error in its parts")


def curves(
    x: Sequence[float], lines: Mapping[str, Sequence[float | None]], xlabel: str, ylabel: str, ticks: Sequence[str] = ()
) -> Markup:
    (axes,) = _axes(xlabel=xlabel[:50], ylabel=ylabel)
    for (label, values), colour in zip(lines.items(), (BLUE, ORANGE, GREY), strict=False):
        if len(values):
            axes.plot(x, np.array(values, dtype=float), marker="o" if len(x) < 30 else "", color=colour, label=label)
    if ticks:
        step = 1 + len(ticks) // 9
        axes.set_xticks(x[::step], ticks[::step])
    return _svg(axes, f"{ylabel} against {xlabel}")


def trade_off(search: SearchResult, loss_name: str) -> Markup | None:
    """The error and its parts along the grid, if one number is all that varies."""
    varied = [path for path in search.best if any(c.params[path] != search.best[path] for c in search.candidates)]
    if len(varied) != 1 or not all(isinstance(c.params[varied[0]], int | float) for c in search.candidates):
        return None
    points = sorted(
        ((c.params[varied[0]], c.bias_variance) for c in search.candidates if c.bias_variance), key=lambda p: p[0]
    )
    parts = [point.decomposition for _, point in points if point.decomposition]
    lines: dict[str, Sequence[float | None]] = {"error": [point.from_folds.bias for _, point in points]}
    if len(parts) == len(points):
        lines |= {"bias² + noise": [p.bias_squared_plus_noise for p in parts], "variance": [p.variance for p in parts]}
    return curves(range(len(points)), lines, varied[0], loss_name, [_tick(value) for value, _ in points])


def residuals(actual: Sequence[float], predicted: Sequence[float]) -> Markup:
    (axes,) = _axes(xlabel="Predicted", ylabel="Actual − predicted")
    axes.axhline(0, color=GREY, linewidth=1)
    axes.plot(predicted, np.subtract(actual, predicted), "o", color=BLUE, alpha=0.45, markersize=3.2, markeredgewidth=0)
    return _svg(axes, "Out-of-fold residuals against predictions")
