"""The `spline` method of the `polynomial` step, which adds a B-spline basis for each number column.

The basis lets a linear model fit a smooth curve. It is that of scikit-learn's `SplineTransformer`, with knots at
training quantiles and constant extrapolation.
"""

from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy
from pydantic import Field

from service_core.documents.base import Document
from service_core.problems import counted
from service_core.steps.base import Learned, ValueFormatter
from service_core.steps.statistics import quantiles
from service_core.table import Array, Column, Table, claim_name

_MIN_DISTINCT_VALUES = 5  # a column with fewer gets no splines


class Basis(Document):
    """One column's B-spline basis."""

    knots: list[float] = Field(min_length=2, max_length=100)
    """The knots, which are training quantiles. Beyond the outer two, every spline is constant."""
    degree: int = Field(ge=1, le=20)
    """The degree of the polynomial pieces."""
    outputs: list[str]
    """The new columns, from the lowest values to the highest."""

    @cached_property
    def _splines(self) -> Any:
        # Add `degree` knots past each end, at the spacing of the last two knots there, as SplineTransformer does.
        knots = np.array(self.knots)
        steps = np.arange(1, self.degree + 1)
        before = knots[0] - steps[::-1] * (knots[1] - knots[0])
        beyond = knots[-1] + steps * (knots[-1] - knots[-2])
        # With the identity matrix as its coefficients, a BSpline evaluates each basis function separately.
        weights = np.eye(len(knots) + self.degree - 1)
        return scipy.interpolate.BSpline(np.concatenate([before, knots, beyond]), weights, self.degree)

    def expand(self, values: Array) -> Array:
        """Evaluate the basis at these values. The result has one row for each of `outputs`."""
        return np.ascontiguousarray(self._splines(values.clip(self.knots[0], self.knots[-1])).T)


class Splines(Learned):
    """B-spline features, added after the columns themselves. They lie between 0 and 1, and are not scaled."""

    step: Literal["polynomial"]
    """The step."""
    method: Literal["spline"]
    """The method."""
    columns: dict[str, Basis]
    """Each column's splines."""

    def apply(self, table: Table) -> Table:
        added = {}
        for name, basis in self.columns.items():
            for output, values in zip(basis.outputs, basis.expand(table[name].values), strict=True):
                added[output] = Column("encoded", values, sources=table.sources_of(name))
        return table.updated(added)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        basis = self.columns[name]
        return f"{counted(len(basis.outputs), 'spline')}, on {counted(len(basis.knots), 'knot')}"

    def invert(self, table: Table) -> Table:
        return table.without({output for basis in self.columns.values() for output in basis.outputs})


def fit_splines(train: Table, names: list[str], n_knots: int, degree: int, taken: set[str]) -> Splines:
    """Choose each column's knots and name its output columns. `taken` holds the names that are in use."""
    columns = {}
    for name in names:
        values = train[name].present()
        if len(np.unique(values)) >= _MIN_DISTINCT_VALUES:
            knots = sorted(set(quantiles(values, np.linspace(0, 1, n_knots).tolist())))
            outputs = [claim_name(f"{name}_spline_{n}", taken) for n in range(1, len(knots) + degree)]
            columns[name] = Basis(knots=knots, degree=degree, outputs=outputs)
    return Splines(step="polynomial", method="spline", columns=columns)
