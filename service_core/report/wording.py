"""The result in plain words, for the top of the report and for the command line."""

from typing import NamedTuple

from service_core.documents.result import JobResult
from service_core.metrics import METRICS
from service_core.pipeline.spec import Spec
from service_core.problems import counted

METRIC_NAMES = {name: metric.label for name, metric in METRICS.items()} | {"zero_one": "Error rate"}
VERDICTS = {
    "good": "The model fits well: no reference model did much better.",
    "underfit": "The model is too simple: it misses patterns that other models find.",
    "overfit": "The model overfits: it learns the quirks of its training rows.",
    "no_signal": "No model did clearly better than guessing from the average.",
    "suspect": "Do not trust these scores yet: a fault in the data can inflate them.",
}


class Figure(NamedTuple):
    label: str
    value: str
    note: str


def number(value: float | None) -> str:
    """Three or four digits, which is all that an estimate deserves."""
    if value is None:
        return "–"
    if value and not 1e-3 <= abs(value) < 1e12:
        return f"{value:.2e}".replace("-", "−")
    digits = 0 if abs(value) >= 1000 or value == 0 else 1 if abs(value) >= 100 else 2 if abs(value) >= 1 else 3
    return f"{value:,.{digits + (0 < abs(value) < 0.1)}f}".replace("-", "−")


def headline(spec: Spec, result: JobResult) -> tuple[str | None, str]:
    """The verdict, if there is one, and a sentence."""
    diagnosis = result.bias_variance and result.bias_variance.diagnosis
    verdict = diagnosis.verdict if diagnosis else None
    if spec.target and any(item.severity == "serious" for item in result.warnings):
        verdict = "suspect"
    if verdict:
        return verdict, VERDICTS[verdict]
    return None, "The pipeline was scored on rows that it had not seen." if spec.target else "The table was cleaned."


def main_metrics(spec: Spec) -> tuple[str, str]:
    return ("rmse", "r2") if spec.task == "regression" else ("accuracy", "roc_auc")


def key_figures(spec: Spec, result: JobResult) -> list[Figure]:
    figures = []
    (first, second) = main_metrics(spec)
    for metric in (first, second) if result.cv else ():
        scores = result.cv.scores[metric]  # type: ignore[union-attr]
        # One row's RMSE is its absolute error, so under leave-one-out only the pooled score means what it says.
        value = scores.pooled if scores.mean is None or (spec.split and spec.split.strategy == "loo") else scores.mean
        figures.append(
            Figure(METRIC_NAMES[metric], number(value), f"cross-validated; guessing gives {number(scores.baseline)}")
        )
    if result.test:
        figures.append(
            Figure(
                METRIC_NAMES[first], number(result.test.scores[first]), f"on {counted(result.rows.test, 'test row')}"
            )
        )
    changed = sum(sum(step.cells_changed.values()) for step in result.steps)
    removed = result.rows.duplicates + result.rows.missing_target + result.rows.dropped
    return [
        *figures,
        Figure("Rows read", f"{result.rows.read:,}", f"{removed:,} removed; {counted(changed, 'cell')} changed"),
    ]
