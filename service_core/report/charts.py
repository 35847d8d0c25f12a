"""The report's plots. Each function turns figures of a job's result into a `Plot`, which the page draws as SVG."""

from collections.abc import Mapping, Sequence

from service_core.documents.scores import CalibrationBin, MetricScores
from service_core.report.plot import Axis, Plot, Series

BLUE = "#2563a8"
ORANGE = "#d9772b"
GREY = "#8592a3"
INK = "#3b4656"
GREEN = "#1d7a4c"
_PART_COLOURS = {"error": INK, "bias² + noise": ORANGE, "variance": BLUE}
_MAX_POINTS = 400  # more could not be told apart, and would swell the page


def _plot(x_axis: str | Axis, y_title: str, series: Sequence[Series]) -> Plot:
    """Fit axes around the series. Lines that span more than a factor of 30 get a logarithmic axis."""
    if isinstance(x_axis, str):
        places = [x for each in series for x in each.x]
        x_axis = Axis.of_numbers(x_axis, places, are_whole=all(isinstance(x, int) for x in places))
    heights = [y for each in series for y in each.y]
    spans_decades = min(heights) > 0 and max(heights) > 30 * min(heights) and series[0].look == "line"
    return Plot(
        f"{y_title} against {x_axis.title}",
        x_axis,
        (Axis.of_ratios if spans_decades else Axis.of_numbers)(y_title, heights),
        series,
    )


def fold_scores(scores: MetricScores, name: str) -> Plot:
    """Plot each fold's score, with the interval of the mean, the training score and the baseline."""
    folds = [(number, score) for number, score in enumerate(scores.folds, 1) if score is not None]
    numbers, values = zip(*folds[:: 1 + len(folds) // _MAX_POINTS], strict=True)
    series = [Series("95% interval of the mean", BLUE, "band", (), scores.interval)] if scores.interval else []
    for value, colour, label in ((scores.train_mean, ORANGE, "training rows"), (scores.baseline, GREY, "baseline")):
        if value is not None:
            series.append(Series(label, colour, "dashes", (), [value]))
    return _plot("Fold", name, [*series, Series("fold", BLUE, "dots", numbers, values)])


def curves(x: Sequence[int], lines: Mapping[str, Sequence[float]], x_axis: str, y_title: str) -> Plot:
    """Plot two lines over the same x, such as the validation and the training loss. An empty line is left out."""
    shown = slice(None, None, 1 + len(x) // _MAX_POINTS)
    coloured = zip(lines.items(), (INK, ORANGE), strict=True)
    return _plot(
        x_axis, y_title, [Series(label, colour, "line", x[shown], y[shown]) for (label, y), colour in coloured if y]
    )


def along_grid(labels: Sequence[str], lines: Mapping[str, Sequence[float]], winner: int, path: str, loss: str) -> Plot:
    """Plot losses along one setting of a grid, with a ring around the winner on the first line."""
    series = [Series(label, _PART_COLOURS[label], "line", range(len(labels)), y) for label, y in lines.items()]
    series.append(Series("winner", GREEN, "ring", [winner], [series[0].y[winner]]))
    return _plot(Axis.of_labels(path[:50], labels), loss, series)


def calibration(bins: Sequence[CalibrationBin]) -> Plot:
    """Plot the calibration curve against the diagonal."""
    top = max(max(each.predicted, each.actual) for each in bins)
    tenths = Series(
        "tenths of the rows", BLUE, "line", [each.predicted for each in bins], [each.actual for each in bins]
    )
    perfect = Series("perfectly calibrated", GREY, "dashes", [0.0, top], [0.0, top])
    return _plot("Predicted probability", "Share that is positive", [perfect, tenths])


def residuals(actual: Sequence[float], predicted: Sequence[float], unit: str | None) -> Plot:
    """Plot the residuals against the predictions."""
    errors = [value - prediction for value, prediction in zip(actual, predicted, strict=True)]
    series = [Series("no error", GREY, "dashes", (), [0]), Series("a sample of rows", BLUE, "cloud", predicted, errors)]
    return _plot(f"Predicted ({unit})" if unit else "Predicted", "Actual − predicted", series)
