"""The report's section on columns: each column's values before and after preprocessing, and what was done to it.

`entries` builds one `Entry` for each column, which columns.html shows. The steps are the pipeline's fitted
preprocessing, such as imputation and scaling. `plot_data` holds the histograms and counts that the job stored for its
report. A note column is one that the job added, to keep the text of cells that it could not read.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from service_core.documents.profile import Histogram
from service_core.documents.result import ColumnFacts, Distribution, JobResult, LevelCounts, PlotData
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.problems import quoted
from service_core.report.formulas import formulas
from service_core.report.numbers import data_value, unit_text
from service_core.report.wording import is_asked, visible_steps
from service_core.steps.base import Learned, ValueFormatter
from service_core.steps.power import PowerCurves
from service_core.table import Column

MAX_ENTRIES = 1_000  # keeps the page of a very wide table to a size that a browser can show
_MAX_LINEAR_SHARE = 0.5  # beside a bar with more of the rows than this, the others would be too low to see
_TYPE_NAMES = {"datetime": "date", "note": "added, with the cells that could not be read"}


class Bars(NamedTuple):
    """A histogram, ready to draw."""

    title: str
    heights: list[float]  # from 0 to 1
    low: str  # the labels at the two ends of the axis
    high: str
    fences: list[float]  # the positions of the outlier limits, from 0 to 1
    is_square_root: bool  # whether the heights are the square roots of the counts


class StepWords(NamedTuple):
    """What one step does to a column: in words, or as formulas that each turn x into a new x."""

    title: str
    words: str | None = None
    formulas: Sequence[str] = ()


class Entry(NamedTuple):
    """All that the report shows about one column. `changed` is its number of changed cells."""

    facts: ColumnFacts
    kind: str  # the type in words, with any unit
    changed: int
    histograms: list[Bars]
    levels: LevelCounts | None
    steps: list[StepWords]


def entries(
    spec: Spec, result: JobResult, pipeline: FittedPipeline, plot_data: PlotData, changed: Counter[str]
) -> list[Entry]:
    """Return an entry for each feature, the most important first.

    A job without a target gets an entry for every column, with the most missing, suspect or changed cells first.
    `changed` has the number of changed cells in each column.
    """
    # `plot_data.columns` is filled only for a job without a target.
    facts = plot_data.columns or [
        ColumnFacts(name=each.name, type=each.type, unit=each.unit, missing=plot_data.missing.get(each.name, 0))
        for each in pipeline.features
    ]
    if spec.target:
        # Highly correlated features were permuted together, so they share one entry of the permutation importance.
        ranked = [name for each in result.importance or () for name in (each.column, *(each.permuted_with or ()))]
        ranks = {name: rank for rank, name in enumerate(ranked)}
        facts = sorted(facts, key=lambda column: ranks.get(column.name, 0))
    else:
        facts = sorted(facts, key=lambda column: -_affected_share(column, changed[column.name], result.rows.read))

    distributions = {each.name: each for each in plot_data.distributions}
    categories = {each.name: each for each in plot_data.categories}
    # Without a target, the user gets only the steps that they asked for, and no defaults. `visible_steps` agrees.
    steps = [step for step in pipeline.steps if spec.target or is_asked(spec, step.step, step.method)]
    # Scaling only shifts and stretches a histogram. Imputing, clipping and power transforms change its shape.
    reshaped = {name for step in steps if isinstance(step, PowerCurves) for name in step.columns}
    for summary in visible_steps(spec, result):
        reshaped.update(summary.cells_changed if summary.step in ("outliers", "impute") else ())
    after_title = "As the model gets it" if spec.target else "After the steps"
    column_entries = []
    for column in facts[:MAX_ENTRIES]:
        distribution = distributions.get(column.name)
        format_value = partial(shown_value, column.type, column.unit)
        histograms = (
            [_bars("Before the steps", distribution.before, format_value, fences=distribution.fences)]
            if distribution
            else []
        )
        if distribution and distribution.after and column.name in reshaped:
            # With a target, `after` shows the model's input, which may be scaled. Without one, it shows the cleaned
            # values, or the output of all steps if the column has a power transform (`PowerCurves`).
            in_own_units = not spec.target and not any(_is_power_transform_of(step, column.name) for step in steps)
            histograms.append(
                _bars(after_title, distribution.after, format_value if in_own_units else _scaled_value, fences=[])
            )
        entry = Entry(
            facts=column,
            kind=_TYPE_NAMES.get(column.type, column.type) + (f" in {unit_text(column.unit)}" if column.unit else ""),
            changed=changed[column.name],
            histograms=histograms,
            levels=categories.get(column.name),
            steps=_step_words(column, steps, pipeline.derive or {}, distribution),
        )
        column_entries.append(entry)
    return column_entries


def _affected_share(column: ColumnFacts, n_changed: int, n_rows: int) -> float:
    """Estimate the share of a column's cells that are missing, suspect or changed. Imputed cells count once."""
    if column.type == "note":
        return -1  # such a column is empty wherever its number could be read, so it comes last
    # `missing` is a share of the rows. A sentinel is a value that looks like a code for missing, such as -999.
    return column.sentinel_share + max(column.missing, n_changed / max(n_rows, 1))


def _is_power_transform_of(step: Learned, name: str) -> bool:
    return isinstance(step, PowerCurves) and name in step.columns


def _step_words(
    column: ColumnFacts, steps: list[Learned], derived: dict[str, str], distribution: Distribution | None
) -> list[StepWords]:
    """Describe each fitted step that applies to a column, as formulas where it has any and otherwise in words."""
    name = column.name
    column_steps = [step for step in steps if name in getattr(step, "columns", ())]
    formulas_by_position = {}
    if distribution and column.type == "number":
        edges = np.array(distribution.before.edges)
        # A formula's parameters are rounded as far as its results on sample values allow. The bin edges serve as those
        # values. Any that lie half a bin outside the data are moved inwards.
        sample_values = edges + _half_bin(distribution.before) * np.sign(edges.mean() - edges)
        formulas_by_position = formulas(name, column_steps, sample_values)
    descriptions = [StepWords("derive", derived[name])] if name in derived else []
    for position, step in enumerate(column_steps):
        title = ": ".join(dict.fromkeys([step.step, step.method])).replace("_", " ")
        if position in formulas_by_position:
            descriptions.append(StepWords(title, formulas=formulas_by_position[position]))
        elif words := step.describe(name, partial(shown_value, column.type, column.unit)):
            descriptions.append(StepWords(title, words))
    return descriptions


def shown_value(column_type: str, unit: str | None, value: float | str) -> str:
    """Format one of a column's values: a label in quotes, a date, or a number with its unit."""
    if isinstance(value, str):
        return quoted(value)
    if column_type == "datetime":
        (moment,) = Column("datetime", np.array([value])).to_list()
        return str(moment)[:16].replace("T", " ").removesuffix(" 00:00")
    return data_value(value) + (f" {unit_text(unit)}" if unit else "")


def _scaled_value(value: float | str) -> str:
    return data_value(float(value), 3)


def _half_bin(histogram: Histogram) -> float:
    """Return 0.5 if each bin is centred on one whole number, so that the edges lie outside the data. Otherwise 0."""
    low, high = histogram.edges[0], histogram.edges[-1]
    return 0.5 if high - low == len(histogram.counts) and low % 1 == 0.5 else 0


def _bars(title: str, histogram: Histogram, format_value: ValueFormatter, fences: list[float]) -> Bars:
    low, high = histogram.edges[0], histogram.edges[-1]
    positions = [(fence - low) / (high - low) for fence in fences if low < fence < high]
    counts = np.array(histogram.counts, dtype=float)
    is_square_root = len(counts) > 2 and counts.max() > _MAX_LINEAR_SHARE * counts.sum()
    heights = (counts / (counts.max() or 1)) ** (0.5 if is_square_root else 1)
    inset = _half_bin(histogram)
    return Bars(
        title=title,
        heights=heights.tolist(),
        low=format_value(low + inset),
        high=format_value(high - inset),
        fences=positions,
        is_square_root=bool(is_square_root),
    )
