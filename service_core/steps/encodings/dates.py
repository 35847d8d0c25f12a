"""The `calendar` method of `encode`, which replaces a date by its year, month, day, weekday and hour.

Each part is clipped to its training range, except for the year, and is min-max scaled if the scaler is on.
`fit_calendar_parts` returns a `Span` with those settings for each output column, and `CalendarParts` applies them.
"""

import math
from functools import partial
from typing import Literal

from service_core.documents.base import Document, optional
from service_core.documents.notices import Notice
from service_core.problems import notice, quoted
from service_core.row_warnings import AffectedRows, RowWarning
from service_core.steps import calendar
from service_core.steps.base import Learned, ValueFormatter
from service_core.steps.encodings.placing import collapse, expand
from service_core.table import Array, Column, Table, claim_name

# The parts that are clipped, with all the values that each can take. The year carries the trend, and is never clipped.
_FULL_RANGES: dict[calendar.Part, tuple[int, int]] = {
    "month": (1, 12),
    "day": (1, 31),
    "weekday": (0, 6),
    "hour": (0, 24),
}


class Span(Document):
    """One calendar part. The output is (part - center) / scale."""

    part: calendar.Part
    """The calendar part. Monday is weekday 0, and `hour` includes fractions of an hour."""
    center: float
    """The number that is subtracted: the smallest training value, or 0 if the scaler is off."""
    scale: float
    """The divisor: the training range, or 1 if the scaler is off."""
    bounds: list[float] | None = optional(min_length=2, max_length=2)
    """The training range to which the part is clipped first, so that a model does not extrapolate to a month that it
    never saw. Absent for the year, and if training covered the part's full range."""

    def clipped(self, values: Array) -> Array:
        return values.clip(self.bounds[0], self.bounds[1]) if self.bounds else values


class CalendarParts(Learned):
    """The calendar parts that each date column is split into."""

    step: Literal["encode"]
    """The step."""
    method: Literal["calendar"]
    """The method."""
    columns: dict[str, dict[str, Span]]
    """The output columns of each date column."""

    def apply(self, table: Table) -> Table:
        def encode(name: str) -> dict[str, Column]:
            parts = calendar.split(table[name].values)
            outputs = {}
            for output, span in self.columns[name].items():
                values = (span.clipped(parts[span.part]) - span.center) / span.scale
                outputs[output] = Column("encoded", values, sources=table.sources_of(name))
            return outputs

        return expand(table, self.columns, encode)

    @property
    def clips_to_training_range(self) -> bool:
        return any(span.bounds for spans in self.columns.values() for span in spans.values())

    def clipping_warnings(self, inputs: Table) -> list[RowWarning]:
        warnings = []
        for name, spans in self.columns.items():
            parts = calendar.split(inputs[name].values)
            for span in spans.values():
                # The difference is NaN for a missing date, which is not above 0.
                is_clipped = abs(span.clipped(parts[span.part]) - parts[span.part]) > 0
                if is_clipped.any():
                    rows = AffectedRows.at(inputs.index[is_clipped])
                    warnings.append(
                        RowWarning(("clipped", name, span.part), rows, partial(_clipping_notice, name, span.part))
                    )
        return warnings

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        return f"Split into {', '.join(span.part for span in self.columns[name].values())}"

    def encoded_columns(self) -> list[str]:
        return list(self.columns)

    def invert(self, table: Table) -> Table:
        for name, spans in self.columns.items():
            parts = {
                span.part: table[output].values * span.scale + span.center
                for output, span in spans.items()
                if output in table.columns
            }
            if parts.keys() >= {"year", "month", "day"}:
                table = collapse(table, list(spans), name, Column("datetime", calendar.join(parts)))
        return table

    @property
    def is_reversible(self) -> bool:
        return not self.clips_to_training_range


def _clipping_notice(name: str, part: str, rows: AffectedRows) -> Notice:
    message = (
        f"The {part} of {quoted(name)} is outside its training range in {rows.in_words()}. The model gets the nearest "
        "value that training had."
    )
    return notice("out_of_range", message, [name])


def fit_calendar_parts(name: str, column: Column, taken: set[str], scaled: bool) -> dict[str, Span]:
    """Return the output columns for one date column, by name. The hour is left out if every time is midnight.

    `taken` holds the names that are in use. If `scaled`, each part's training range is mapped to 0–1.
    """
    spans = {}
    for part, values in calendar.split(column.present()).items():
        if part != "hour" or values.any():
            # The scaler has already run, and a raw year would dominate every distance and gradient.
            low, high = (values.min(), values.max()) if scaled and len(values) else (0, 1)
            span = Span(part=part, center=low, scale=(high - low) or 1, bounds=_clipping_bounds(part, values))
            spans[claim_name(f"{name}_{part}", taken)] = span
    return spans


def _clipping_bounds(part: calendar.Part, values: Array) -> list[float] | None:
    """Return a part's training range as [low, high], or None if the part needs no clipping."""
    if part not in _FULL_RANGES or not len(values):
        return None
    training_range = (math.floor(values.min()), math.ceil(values.max()))
    return None if training_range == _FULL_RANGES[part] else list(training_range)
