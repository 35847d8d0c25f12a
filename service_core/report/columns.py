"""Each feature's entry in the report: its values before and after the steps, and what they learned about it."""

from functools import partial
from typing import NamedTuple

import numpy as np

from service_core.documents.profile import Histogram
from service_core.documents.result import Distribution, JobResult, LevelCounts, Sketches
from service_core.pipeline.inputs import InputColumn
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import FITTED_STEPS, Spec
from service_core.problems import number_in_words, quoted
from service_core.report.wording import is_asked, steps_of_users_file, unit_text
from service_core.steps.base import Learned, Show
from service_core.table import Column

MOST_ENTRIES = 1_000
_ALIKE = 0.12  # of the tallest bar
_KINDS = {"number": "number", "category": "category", "datetime": "date", "text": "text"}


class Bars(NamedTuple):
    title: str
    heights: list[float]  # from 0 to 1
    low: str
    high: str
    fences: list[float]  # from 0 to 1, along the bars


class Entry(NamedTuple):
    name: str
    kind: str
    missing: float
    changed: int
    histograms: list[Bars]
    levels: LevelCounts | None
    learned: list[tuple[str, str]]  # each step's name, and its words


def entries(spec: Spec, result: JobResult, pipeline: FittedPipeline, sketches: Sketches) -> list[Entry]:
    """The most important first, where that is known."""
    ranks = {
        name: rank
        for rank, each in enumerate(result.importance or ())
        for name in (each.column, *(each.permuted_with or ()))
    }
    numbers = {each.name: each for each in sketches.distributions}
    categories = {each.name: each for each in sketches.categories}
    steps = [step for step in pipeline.steps if spec.target or is_asked(spec, step.step, step.method)]
    changes = [step.cells_changed for step in steps_of_users_file(spec, result)]
    found = []
    for column in sorted(pipeline.features, key=lambda column: ranks.get(column.name, 0))[:MOST_ENTRIES]:
        name = column.name
        show = partial(_shown, column)
        learned = [("derive", pipeline.derive[name])] if pipeline.derive and name in pipeline.derive else []
        learned += _learned(name, steps, show)
        is_shaped = spec.target is not None or any(step.step in FITTED_STEPS for step in steps)
        entry = Entry(
            name=name,
            kind=_KINDS[column.type] + (f" in {unit_text(column.unit)}" if column.unit else ""),
            missing=sketches.missing.get(name, 0),
            changed=sum(cells.get(name, 0) for cells in changes),
            histograms=_histograms(numbers[name], show, with_after=is_shaped) if name in numbers else [],
            levels=categories.get(name),
            learned=learned,
        )
        found.append(entry)
    return found


def _learned(name: str, steps: list[Learned], show: Show) -> list[tuple[str, str]]:
    covering = [step for step in steps if name in getattr(step, "columns", ())]
    described = [
        (": ".join(dict.fromkeys([step.step, step.method])).replace("_", " "), step.in_words(name, show))
        for step in covering
    ]
    return [(title, words) for title, words in described if words]


def _shown(column: InputColumn, value: float | str) -> str:
    if isinstance(value, str):
        return quoted(value)
    if column.type == "datetime":
        (moment,) = Column("datetime", np.array([value])).to_list()
        return str(moment)[:16].replace("T", " ").removesuffix(" 00:00")
    return number_in_words(value) + (f" {unit_text(column.unit)}" if column.unit else "")


def _histograms(column: Distribution, show: Show, *, with_after: bool) -> list[Bars]:
    """One, if the steps only moved and stretched the values."""
    before = _bars("As read", column.before, show, column.fences)
    if column.after is None or not with_after:
        return [before]
    after = _bars("As the model gets it", column.after, lambda value: f"{value:.3g}", [])
    is_alike = len(after.heights) == len(before.heights) and np.allclose(after.heights, before.heights, atol=_ALIKE)
    return [before] if is_alike else [before, after]


def _bars(title: str, histogram: Histogram, show: Show, fences: list[float]) -> Bars:
    low, high = histogram.edges[0], histogram.edges[-1]
    places = [(fence - low) / (high - low) for fence in fences if low < fence < high]
    if high - low == len(histogram.counts) and low % 1 == 0.5:
        # Each bar is one whole number.
        low, high = low + 0.5, high - 0.5
    tallest = max(histogram.counts) or 1
    return Bars(title, [count / tallest for count in histogram.counts], show(low), show(high), places)
