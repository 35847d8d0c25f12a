"""Rendering a job's HTML report from the Jinja templates in this package, with the other modules' text and plots.

A report is made from the job's spec (its pipeline description), its result, its fitted pipeline, and the histograms and
samples that it stored for plotting.
"""

import datetime as dt
import json
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from service_core.documents.notices import ProblemDetails
from service_core.documents.result import JobResult, PlotData, StepSummary
from service_core.formats.row_numbers import RowNumbers
from service_core.formats.values.cells import cell_text
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.problems import counted, listed
from service_core.report import charts, commentary, search
from service_core.report.columns import entries
from service_core.report.effects import effect_cards, relative_importance
from service_core.report.numbers import growth, number, percent
from service_core.report.plot import Plot
from service_core.report.wording import (
    METRIC_NAMES,
    Figure,
    cells_parsed,
    changed_columns,
    headline_sentences,
    is_pooled,
    key_figures,
    main_metrics,
    metric_in_sentence,
    shown_baseline,
    target_unit,
    visible_steps,
)

_PLURAL_TYPES = {"number": "numbers", "category": "labels", "datetime": "dates"}
_COLUMNS_SHOWN = 4  # the number of column names in a step's summary, which has to fit on a line


class Origin(NamedTuple):
    """The job that a report is about, for the page's heading and its row numbers."""

    name: str
    made: dt.datetime
    job_id: str | None = None
    row_numbers: RowNumbers | None = None  # without them, rows keep their positions, from 0


def _templates(row_numbers: RowNumbers | None = None) -> Environment:
    def renumbered(message: str) -> str:
        return row_numbers.in_message(message) if row_numbers else message

    def row_number(position: int) -> int:
        return int(row_numbers.at(np.array(position))) if row_numbers else position

    loader = PackageLoader("service_core.report", ".")
    # `trim_blocks` stays off: the line break after a tag such as `endif` is the space between two sentences.
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, lstrip_blocks=True)
    templates.filters |= {"number": number, "percent": percent, "json": _json, "counted": counted, "listed": listed}
    templates.filters |= {"growth": growth, "in_sentence": metric_in_sentence, "row_number": row_number}
    templates.filters |= {"renumbered": renumbered, "with_code": lambda message: _with_code(renumbered(message))}
    templates.globals |= {"relative_importance": relative_importance, "shown_baseline": shown_baseline}
    return templates


def render_report(
    spec: Spec,
    result: JobResult,
    pipeline: FittedPipeline,
    plot_data: PlotData,
    origin: Origin,
    changed: Counter[str],
) -> str:
    """Return a job's report as one self-contained HTML page.

    `changed` counts each column's cells in the change log.
    """
    unit = target_unit(pipeline)
    verdict, sentences = headline_sentences(spec, result, unit, changed)
    plots = _plots(spec, result, plot_data, unit)
    loss = METRIC_NAMES[spec.bias_variance.loss or "mse"]
    trade_off = search.trade_off(result.search, loss) if result.search else {}
    left_out: dict[str, list[str]] = {}  # the columns that are not features, grouped by the reason
    for name, reason in plot_data.left_out.items():
        left_out.setdefault(reason, []).append(name)
    return (
        _templates(origin.row_numbers)
        .get_template("report.html")
        .render(
            spec=spec,
            result=result,
            origin=origin,
            unit=unit,
            verdict=verdict,
            sentences=sentences,
            figures=_figures(spec, result, unit, changed) + _table_figures(plot_data),
            names=METRIC_NAMES,
            main_metrics=main_metrics(spec),
            is_pooled=is_pooled(spec, result),
            positive=None if spec.positive_label is None else cell_text(spec.positive_label),
            plots=plots,
            effects=effect_cards(spec, result, pipeline, unit),
            group_comments=commentary.on_groups(spec, result),
            trade_off=trade_off,
            candidates=search.rows(result.search) if result.search else [],
            search_explanation=search.explanation(result.search) if result.search else None,
            test_comment=commentary.on_test_scores(spec, result),
            bias_comment=commentary.on_bias_and_noise(result),
            threshold_advice=commentary.on_threshold(spec, result),
            columns=entries(spec, result, pipeline, plot_data, changed),
            n_file_columns=len(plot_data.columns),
            left_out=left_out,
            steps=[(step, text) for step in visible_steps(spec, result) if (text := _describe_changes(step))],
            steps_overlap=changed_columns(spec, result).total() > changed.total(),
            n_outputs=len(pipeline.outputs),
            spec_lines=[f"  {_json(key)}: {_json(value)}" for key, value in spec.model_dump(mode="json").items()],
        )
    )


def render_refusal(problem: ProblemDetails, name: str | None = None, job_id: str | None = None) -> str:
    """Return the error page that a browser gets in place of a report. `name` is the job's, if the job exists."""
    return _templates().get_template("refusal.html").render(problem=problem, name=name, job_id=job_id)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _with_code(text: str) -> Markup:
    """Wrap a message's `names` and JSON objects in <code> tags. All of the text is escaped."""
    pieces = re.split(r'`([^`]+)`|(\{".*\})', text)
    # With two groups in the pattern, every third piece is plain text, and the others are matches or None.
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if position % 3 else piece
        for position, piece in enumerate(pieces)
        if piece
    )


def _figures(spec: Spec, result: JobResult, unit: str | None, changed: Counter[str]) -> list[Figure]:
    """Return the key figures. The one on rows also counts the reformatted cells, as the table of steps lists them."""
    *scores, rows = key_figures(spec, result, unit, changed)
    if n_parsed := cells_parsed(result):
        rows = rows._replace(note=f"{rows.note}, {n_parsed:,} reformatted")
    return [*scores, rows]


def _table_figures(plot_data: PlotData) -> list[Figure]:
    """Return the counts of columns and missing cells, which head the report of a job without a target."""
    # A note column was added by the job, to keep the text of cells that could not be read.
    columns = [column for column in plot_data.columns if column.type != "note"]
    if not columns:
        return []
    n_incomplete = sum(column.missing > 0 for column in columns)
    note = f"in {counted(n_incomplete, 'column')}, before any imputation" if n_incomplete else "every cell has a value"
    if sentinel_share := sum(column.sentinel_share for column in columns) / len(columns):
        note = f"another {percent(sentinel_share)} may hold a code for missing"
    missing_share = sum(column.missing for column in columns) / len(columns)
    types = Counter(column.type for column in columns).most_common()
    kinds = ", ".join(f"{count:,} of {_PLURAL_TYPES.get(name, name)}" for name, count in types)
    return [Figure("Columns", f"{len(columns):,}", kinds), Figure("Missing cells", percent(missing_share), note)]


def _plots(spec: Spec, result: JobResult, plot_data: PlotData, unit: str | None) -> dict[str, Plot | None]:
    """Return the report's plots by their names in the template. A plot is None if the job has no data for it."""
    plots: dict[str, Plot | None] = dict.fromkeys(("folds", "calibration", "residuals", "learning", "training"))
    if result.cv and any(score is not None for score in result.cv.scores[main_metrics(spec)[0]].folds):
        metric = main_metrics(spec)[0]
        plots["folds"] = charts.fold_scores(result.cv.scores[metric], METRIC_NAMES[metric])
    if result.cv and result.cv.calibration:
        plots["calibration"] = charts.calibration(result.cv.calibration)
    if plot_data.actual:
        plots["residuals"] = charts.residuals(plot_data.actual, plot_data.predicted, unit)
    if points := result.learning_curve:
        lines = {"validation": [point.validation for point in points], "training": [point.train for point in points]}
        loss = METRIC_NAMES[spec.bias_variance.loss or "mse"]
        plots["learning"] = charts.curves([point.rows for point in points], lines, "Training rows", loss)
    if curve := result.training_curve:
        epochs = range(1, len(curve.train) + 1)
        lines = {"validation": curve.validation, "training": curve.train}
        plots["training"] = charts.curves(epochs, lines, "Epoch", METRIC_NAMES.get(curve.loss, "Cross-entropy"))
    return plots


def _describe_changes(step: StepSummary) -> str:
    """Say what one step changed, or return an empty string if it changed nothing."""
    phrases = []
    if step.cells_parsed:
        cells = counted(sum(step.cells_parsed.values()), "cell")
        phrases.append(f"reformatted {cells} in {listed(step.cells_parsed, _COLUMNS_SHOWN)} without changing a value")
    if step.cells_changed:
        cells = counted(sum(step.cells_changed.values()), "cell")
        phrases.append(f"changed {cells} in {listed(step.cells_changed, _COLUMNS_SHOWN)}")
    counts = (
        ("removed", step.rows_removed, "row"),
        ("added", step.rows_added, "row"),
        ("transformed", len(step.columns_transformed), "column"),
        ("removed", len(step.columns_removed), "column"),
        ("added", len(step.columns_added), "column"),
    )
    return "; ".join(phrases + [f"{verb} {counted(count, noun)}" for verb, count, noun in counts if count])
