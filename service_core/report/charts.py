"""The report's plots. Each function turns figures of a job's result into a `Plot`, which the page draws as SVG."""

from collections.abc import Mapping, Sequence

from service_core.documents.scores import CalibrationBin, MetricScores
from service_core.report.plot import Axis, Plot, Series

BLUE = "#2563a8"
ORANGE = "#d9772b"
GREY = "#8592a3"
INK = "#3b4656"
GREEN = "#1d7a4c"
_ERROR_TERM_COLOURS = {"error": INK, "bias² + noise": ORANGE, "variance": BLUE}
_MAX_POINTS = 400  # more could not be told apart, and would swell the page
_MAX_LINEAR_RATIO = 30  # of a line's highest value to its lowest; beyond it, a linear axis flattens the low values
_MAX_TITLE_CHARACTERS = 50  # a longer title would not fit under the axis


def _plot(x_axis: str | Axis, y_title: str, series: Sequence[Series]) -> Plot:
    """Fit axes around the series. `x_axis` is a finished axis or a title. Lines with a wide range get a log y axis."""
    if isinstance(x_axis, str):
        x_values = [x for line in series for x in line.x]
        x_axis = Axis.of_numbers(x_axis, x_values, are_whole=all(isinstance(x, int) for x in x_values))
    y_values = [y for line in series for y in line.y]
    spans_decades = min(y_values) > 0 and max(y_values) > _MAX_LINEAR_RATIO * min(y_values) and series[0].look == "line"
    y_axis = Axis.of_ratios(y_title, y_values) if spans_decades else Axis.of_numbers(y_title, y_values)
    return Plot(f"{y_title} against {x_axis.title}", x_axis, y_axis, series)


def fold_scores(scores: MetricScores, name: str) -> Plot:
    """Plot each fold's score, with the interval of the mean, the training score and the baseline."""
    folds = [(number, score) for number, score in enumerate(scores.folds, 1) if score is not None]
    numbers, values = zip(*folds[:: 1 + len(folds) // _MAX_POINTS], strict=True)
    series = [Series("95% interval of the mean", BLUE, "band", x=(), y=scores.interval)] if scores.interval else []
    for value, colour, label in ((scores.train_mean, ORANGE, "training rows"), (scores.baseline, GREY, "baseline")):
        if value is not None:
            series.append(Series(label, colour, "dashes", x=(), y=[value]))
    return _plot("Fold", name, [*series, Series("fold", BLUE, "dots", numbers, values)])


def curves(x: Sequence[int], lines: Mapping[str, Sequence[float]], x_axis: str, y_title: str) -> Plot:
    """Plot two lines over the same x, such as the validation and the training loss. An empty line is left out."""
    shown = slice(None, None, 1 + len(x) // _MAX_POINTS)
    coloured = zip(lines.items(), (INK, ORANGE), strict=True)
    return _plot(
        x_axis, y_title, [Series(label, colour, "line", x[shown], y[shown]) for (label, y), colour in coloured if y]
    )


def along_grid(labels: Sequence[str], lines: Mapping[str, Sequence[float]], winner: int, path: str, loss: str) -> Plot:
    """Plot losses against the one setting that a grid search varied, with a ring around the winner on the first line.

    `path` names the setting, `labels` are its values, and `winner` is a position among those values.
    """
    series = [Series(label, _ERROR_TERM_COLOURS[label], "line", range(len(labels)), y) for label, y in lines.items()]
    series.append(Series("winner", GREEN, "ring", x=[winner], y=[series[0].y[winner]]))
    return _plot(Axis.of_labels(path[:_MAX_TITLE_CHARACTERS], labels), loss, series)


def calibration(bins: Sequence[CalibrationBin]) -> Plot:
    """Plot the calibration curve against the diagonal."""
    axis_end = max(max(decile.predicted, decile.actual) for decile in bins)
    curve = Series(
        "tenths of the rows", BLUE, "line", [decile.predicted for decile in bins], [decile.actual for decile in bins]
    )
    perfect = Series("perfectly calibrated", GREY, "dashes", [0.0, axis_end], [0.0, axis_end])
    return _plot("Predicted probability", "Share that is positive", [perfect, curve])


def residuals(actual: Sequence[float], predicted: Sequence[float], unit: str | None) -> Plot:
    """Plot the residuals against the predictions."""
    errors = [value - prediction for value, prediction in zip(actual, predicted, strict=True)]
    series = [
        Series("no error", GREY, "dashes", x=(), y=[0]),
        Series("a sample of rows", BLUE, "cloud", predicted, errors),
    ]
    return _plot(f"Predicted ({unit})" if unit else "Predicted", "Actual − predicted", series)
