"""Filling in the report's template."""

import json
import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from service_core.documents.result import JobResult, Sketches, StepSummary
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.problems import counted, listed, with_fix
from service_core.report import charts
from service_core.report.wording import METRIC_NAMES, headline, key_figures, main_metrics, number
from service_core.steps.base import Learned

_MOST_PARAMETER_ROWS = 400


def render_report(spec: Spec, result: JobResult, pipeline: FittedPipeline, sketches: Sketches, *, source: str) -> str:
    templates = Environment(
        loader=PackageLoader("service_core.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": number,
        "json": _json,
        "counted": counted,
        "with_code": _with_code,
        "with_fix": with_fix,
    }
    verdict, sentence = headline(spec, result)
    with charts.drawing():
        plots = _plots(spec, result, sketches)
        distributions = [(column, charts.distribution(column)) for column in sketches.distributions]
    return templates.get_template("report.html").render(
        spec=spec,
        result=result,
        source=source,
        verdict=verdict,
        sentence=sentence,
        figures=key_figures(spec, result),
        names=METRIC_NAMES,
        plots=plots,
        distributions=distributions,
        n_numbers=sketches.n_numbers,
        missing=sorted(((name, share) for name, share in sketches.missing.items() if share), key=lambda item: -item[1]),
        steps=[(step, text) for step in result.steps if (text := _effect(step))],
        parameters=[(learned, _parameter_rows(learned)) for learned in pipeline.steps],
        n_outputs=len(pipeline.outputs),
        spec_lines=[f"  {_json(key)}: {_json(value)}" for key, value in spec.model_dump(mode="json").items()],
    )


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _with_code(text: str) -> Markup:
    """Messages mark names and pieces of spec with backticks and braces. Each piece is escaped on its own."""
    pieces = re.split(r'`([^`]+)`|(\{".*\})', text)
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 3 else p for n, p in enumerate(pieces) if p)


def _plots(spec: Spec, result: JobResult, sketches: Sketches) -> dict[str, Markup | None]:
    plots: dict[str, Markup | None] = dict.fromkeys(
        ("folds", "parts", "residuals", "trade_off", "learning", "training")
    )
    loss = METRIC_NAMES[spec.bias_variance.loss or "mse"]
    if result.cv:
        metric = main_metrics(spec)[0]
        plots["folds"] = charts.fold_scores(result.cv.scores[metric], METRIC_NAMES[metric])
    if result.bias_variance and result.bias_variance.decomposition:
        plots["parts"] = charts.error_parts(result.bias_variance.decomposition, loss)
    if sketches.actual:
        plots["residuals"] = charts.residuals(sketches.actual, sketches.predicted)
    if result.search:
        plots["trade_off"] = charts.trade_off(result.search, loss)
    if points := result.learning_curve:
        lines = {"validation": [point.validation for point in points], "training": [point.train for point in points]}
        plots["learning"] = charts.curves([point.rows for point in points], lines, "Training rows", loss)
    if curve := result.training_curve:
        epochs = range(1, len(curve.train) + 1)
        lines = {"set aside": curve.validation, "training": curve.train}
        plots["training"] = charts.curves(epochs, lines, "Epoch", METRIC_NAMES.get(curve.loss, "Cross-entropy"))
    return plots


def _effect(step: StepSummary) -> str:
    effects = []
    if step.cells_changed:
        effects.append(
            f"changed {counted(sum(step.cells_changed.values()), 'cell')} in {listed(step.cells_changed, 4)}"
        )
    counts = (
        ("removed", step.rows_removed, "row"),
        ("added", step.rows_added, "row"),
        ("transformed", len(step.columns_transformed), "column"),
        ("removed", len(step.columns_removed), "column"),
        ("added", len(step.columns_added), "column"),
    )
    return "; ".join(effects + [f"{verb} {counted(count, noun)}" for verb, count, noun in counts if count])


def _parameter_rows(learned: Learned) -> list[tuple[str, str]]:
    columns = learned.model_dump().get("columns")
    pairs = list(columns.items() if isinstance(columns, dict) else dict.fromkeys(columns or (), "").items())
    rows = [(name, _short(value)) for name, value in pairs[:_MOST_PARAMETER_ROWS]]
    return rows + [("…", f"{len(pairs) - len(rows):,} more in the pipeline's JSON")] * (len(pairs) > len(rows))


def _short(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list):
        return counted(len(value), "value")
    if not isinstance(value, dict):
        return str(value)
    # One-hot's map from levels to output names says no more than its keys do.
    items = [
        key if isinstance(v, str) and f"={key}" in v else f"{key}: {_short(v)}" for key, v in list(value.items())[:8]
    ]
    return ", ".join(items) + (f" and {len(value) - 8:,} more" if len(value) > 8 else "")
