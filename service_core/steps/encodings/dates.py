"""Dates as calendar parts."""

from typing import Literal

from service_core.documents.base import Document
from service_core.steps import calendar
from service_core.steps.base import Learned, Show
from service_core.steps.encodings.placing import collapse, expand
from service_core.table import Column, Table, claim_name


class Span(Document):
    """One calendar part. The result is (part - center) / scale."""

    part: calendar.Part
    """The part. Monday is weekday 0, and `hour` counts fractions."""
    center: float
    """What is subtracted: the least training value, or 0 if the scaler is off."""
    scale: float
    """What is divided by: the training range, or 1 if the scaler is off."""


class CalendarParts(Learned):
    """Dates as calendar parts."""

    step: Literal["encode"]
    """The step."""
    method: Literal["calendar"]
    """The method."""
    columns: dict[str, dict[str, Span]]
    """Each column's output columns."""

    def apply(self, table: Table) -> Table:
        def encode(name: str) -> dict[str, Column]:
            parts = calendar.split(table[name].values)
            spans = self.columns[name].items()
            return {
                n: Column("encoded", (parts[s.part] - s.center) / s.scale, sources=table.sources_of(name))
                for n, s in spans
            }

        return expand(table, self.columns, encode)

    def in_words(self, name: str, show: Show) -> str | None:
        return f"Split into {', '.join(span.part for span in self.columns[name].values())}"

    def encoded_columns(self) -> list[str]:
        return list(self.columns)

    def invert(self, table: Table) -> Table:
        for name, spans in self.columns.items():
            parts = {s.part: table[n].values * s.scale + s.center for n, s in spans.items() if n in table.columns}
            if parts.keys() >= {"year", "month", "day"}:
                table = collapse(table, list(spans), name, Column("datetime", calendar.join(parts)))
        return table


def spans_for(name: str, column: Column, taken: set[str], scaled: bool) -> dict[str, Span]:
    spans = {}
    for part, values in calendar.split(column.present()).items():
        if part != "hour" or values.any():
            # The scaler has already run, and a raw year would swamp every distance and gradient.
            low, high = (values.min(), values.max()) if scaled and len(values) else (0, 1)
            spans[claim_name(f"{name}_{part}", taken)] = Span(part=part, center=low, scale=high - low or 1)
    return spans
