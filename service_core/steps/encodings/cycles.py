"""The `cyclic` method of `encode`: dates and times as sines and cosines, so that December lies next to January.

A date also gets one linear column, which carries the trend. `fit_cycles` returns a `Wave` for each output column, and
`Cycles` stores and applies them.
"""

from typing import Literal

import numpy as np
from pydantic import Field

from service_core.documents.base import Document
from service_core.problems import listed
from service_core.steps import calendar
from service_core.steps.base import Context, Learned, ValueFormatter
from service_core.steps.encodings.placing import expand
from service_core.table import Array, Column, Table, claim_name

_DAY = 86_400e6  # in microseconds, as dates are
_YEAR = 365.2425 * _DAY
_WEEK = 7 * _DAY


class Wave(Document):
    """One output column of cyclic encoding: a sine or a cosine of the input, or the linear trend of a date."""

    shape: Literal["sin", "cos", "line"]
    """The sine or the cosine of 2π × x, or x itself, where x is (value - start) / period."""
    start: float
    """Where x is 0. Dates count in microseconds since 1970."""
    period: float = Field(gt=0)
    """The length of a cycle; for the line, the training range."""

    def evaluate(self, values: Array) -> Array:
        """Compute this output column from the input column's values."""
        if self.shape == "line":
            return (values - self.start) / self.period
        angles = 2 * np.pi * ((values - self.start) % self.period) / self.period
        return np.asarray(np.sin(angles) if self.shape == "sin" else np.cos(angles))


class Cycles(Learned):
    """A sine and a cosine for each cycle."""

    step: Literal["encode"]
    """The step."""
    method: Literal["cyclic"]
    """The method."""
    columns: dict[str, dict[str, Wave]]
    """Each column's output columns."""

    def apply(self, table: Table) -> Table:
        def encode(name: str) -> dict[str, Column]:
            sources = table.sources_of(name)
            waves = self.columns[name].items()
            return {
                output: Column("encoded", wave.evaluate(table[name].values), sources=sources) for output, wave in waves
            }

        return expand(table, self.columns, encode)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        return f"Becomes {listed(self.columns[name], 7)}"

    def encoded_columns(self) -> list[str]:
        return list(self.columns)

    @property
    def is_reversible(self) -> bool:
        return False


def period_of(name: str, context: Context) -> float | None:
    """Return the period 24 for a number column that was read as a time of day, and otherwise None."""
    schema = context.schemas.get(name)
    return 24 if schema and schema.notation == "h:mm" else None


def fit_cycles(name: str, column: Column, period: float | None, taken: set[str]) -> dict[str, Wave]:
    """Return the output columns for one input column, by name.

    A number gets a sine and a cosine with this `period`. A date gets a trend, and a sine and a cosine for the year, the
    week and, if it has times of day, the day. `taken` holds the names that are in use.
    """
    values = column.present()
    waves = {}
    if column.kind == "number":
        assert period is not None
        periods = {name: period}
    else:
        first, last = (values.min(), values.max()) if len(values) else (0, 0)
        waves[f"{name}_trend"] = Wave(shape="line", start=first, period=(last - first) or _YEAR)
        periods = {f"{name}_year": _YEAR, f"{name}_week": _WEEK}
        if calendar.split(values)["hour"].any():
            periods[f"{name}_day"] = _DAY
    for prefix, length in periods.items():
        waves[f"{prefix}_sin"] = Wave(shape="sin", start=0, period=length)
        waves[f"{prefix}_cos"] = Wave(shape="cos", start=0, period=length)
    return {claim_name(output, taken): wave for output, wave in waves.items()}
