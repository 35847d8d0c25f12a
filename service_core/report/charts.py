"""The report's plots."""

from collections.abc import Mapping, Sequence

from service_core.documents.scores import CalibrationBin, MetricScores
from service_core.report.plot import Axis, Plot, Series

BLUE = "#2563a8"
ORANGE = "#d9772b"
GREY = "#8592a3"
INK = "#3b4656"
GREEN = "#1d7a4c"
_PART_COLOURS = {"error": INK, "bias² + noise": ORANGE, "variance": BLUE}
_MOST_POINTS = 400


def _plot(across: str | Axis, up: str, series: Sequence[Series]) -> Plot:
    if isinstance(across, str):
        places = [x for each in series for x in each.x]
        across = Axis.of_numbers(across, places, are_whole=all(isinstance(x, int) for x in places))
    heights = [y for each in series for y in each.y]
    spans_decades = min(heights) > 0 and max(heights) > 30 * min(heights) and series[0].look == "line"
    return Plot(
        f"{up} against {across.title}",
        across,
        (Axis.of_ratios if spans_decades else Axis.of_numbers)(up, heights),
        series,
    )


def fold_scores(scores: MetricScores, name: str) -> Plot:
    folds = [(number, score) for number, score in enumerate(scores.folds, 1) if score is not None]
    numbers, values = zip(*folds[:: 1 + len(folds) // _MOST_POINTS], strict=True)
    series = [Series("95% interval", BLUE, "band", (), scores.interval)] if scores.interval else []
    for value, colour, label in ((scores.train_mean, ORANGE, "training"), (scores.baseline, GREY, "guessing")):
        if value is not None:
            series.append(Series(label, colour, "dashes", (), [value]))
    return _plot("Fold", name, [*series, Series("fold", BLUE, "dots", numbers, values)])


def curves(x: Sequence[int], lines: Mapping[str, Sequence[float]], across: str, up: str) -> Plot:
    shown = slice(None, None, 1 + len(x) // _MOST_POINTS)
    coloured = zip(lines.items(), (INK, ORANGE), strict=True)
    return _plot(
        across, up, [Series(label, colour, "line", x[shown], y[shown]) for (label, y), colour in coloured if y]
    )


def along_grid(labels: Sequence[str], lines: Mapping[str, Sequence[float]], winner: int, path: str, loss: str) -> Plot:
    """The first line has the winner marked."""
    series = [Series(label, _PART_COLOURS[label], "line", range(len(labels)), y) for label, y in lines.items()]
    series.append(Series("winner", GREEN, "ring", [winner], [series[0].y[winner]]))
    return _plot(Axis.of_labels(path[:50], labels), loss, series)


def calibration(bins: Sequence[CalibrationBin]) -> Plot:
    top = max(max(each.predicted, each.actual) for each in bins)
    tenths = Series(
        "tenths of the rows", BLUE, "line", [each.predicted for each in bins], [each.actual for each in bins]
    )
    perfect = Series("perfect", GREY, "dashes", [0.0, top], [0.0, top])
    return _plot("Predicted probability", "Share that is positive", [perfect, tenths])


def residuals(actual: Sequence[float], predicted: Sequence[float], unit: str | None) -> Plot:
    errors = [value - guess for value, guess in zip(actual, predicted, strict=True)]
    series = [Series("", GREY, "dashes", (), [0]), Series("a sample of rows", BLUE, "cloud", predicted, errors)]
    return _plot(f"Predicted ({unit})" if unit else "Predicted", "Actual − predicted", series)
