"""The `scaler` step, which maps each number column to (value - center) / scale.

Its methods are scikit-learn's standard, min-max, robust and max-abs scalers. `ScalerRule` is what the user writes, and
its `fit` returns a `Scaled` with each column's centre and scale on the training rows.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from service_core.documents.base import Document
from service_core.problems import number_in_words
from service_core.steps.base import Context, Learned, Rule, ValueFormatter
from service_core.steps.statistics import is_negligible, mean_and_sd, quantiles
from service_core.table import Column, Table


class Scale(Document):
    """The result is (value - center) / scale."""

    center: float
    """The number that is subtracted."""
    scale: float = Field(gt=0)
    """The divisor. It is 1 for a column without spread."""


class Scaled(Learned):
    """A centre and a scale for each column."""

    step: Literal["scaler"]
    """The step."""
    method: Literal["zscore", "minmax", "robust", "maxabs"]
    """The method."""
    columns: dict[str, Scale]
    """Each column's centre and scale."""

    def apply(self, table: Table) -> Table:
        names = list(self.columns)
        centers = np.array([scaling.center for scaling in self.columns.values()])[:, None]
        scales = np.array([scaling.scale for scaling in self.columns.values()])[:, None]
        changed: dict[str, Column] = {}
        # Several columns are scaled in one numpy call: `batch` is a slice of `names`, with one row of `values` each.
        for batch, values in table.stacks(names):
            scaled = values - centers[batch]
            scaled /= scales[batch]
            changed |= {name: table[name].with_values(row) for name, row in zip(names[batch], scaled, strict=True)}
        return table.updated(changed)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        scaling = self.columns[name]
        return (
            f"{number_in_words(scaling.center)} is subtracted, and the rest divided by {number_in_words(scaling.scale)}"
        )

    def invert(self, table: Table) -> Table:
        restored = {
            name: table[name].with_values(table[name].values * scaling.scale + scaling.center)
            for name, scaling in self.columns.items()
            if name in table.columns
        }
        return table.updated(restored)


class ScalerRule(Rule):
    """Bring number columns to one scale. Encoded categories are never scaled."""

    fitted_classes = (Scaled,)
    covers_generated_columns = True
    parameters = {"none": {}, "zscore": {}, "minmax": {}, "robust": {}, "maxabs": {}}
    default_method = "zscore"

    method: Literal["none", "zscore", "minmax", "robust", "maxabs"] = "zscore"
    """`zscore` uses the mean and the standard deviation, and `robust` the median and the IQR. `minmax` maps the
    training range to 0–1. `maxabs` divides by the largest absolute value."""

    def breaks_monotonicity(self, name: str, names: list[str]) -> bool:
        return False

    def keeps_leave_one_out_exact(self, train: Table, names: list[str], *, is_penalised: bool) -> bool:
        # An unpenalised least-squares fit is invariant to the scaling of its columns. A penalised one is not.
        return not is_penalised

    @property
    def has_low_variance(self) -> bool:
        return True

    @classmethod
    def alternatives(cls, rules: Sequence[Rule], rows: Table, *, for_linear_model: bool) -> Iterator[tuple[str, Rule]]:
        if all(rule.is_off for rule in rules):
            yield "Put the features on one scale", cls(method="zscore")

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        columns = {}
        without_spread = []
        for name in names:
            center, scale = self._center_and_scale(train[name])
            if is_negligible(scale, center):
                without_spread.append(name)
                scale = 1
            columns[name] = Scale(center=center, scale=scale)
        context.warn(
            "no_spread", without_spread, "There is no spread to scale by in {columns}, so only the centre was removed."
        )
        return Scaled(step="scaler", method=self.method, columns=columns)

    def _center_and_scale(self, column: Column) -> tuple[float, float]:
        """Return (center, scale), ignoring missing values. A column without any value gives (0, 0)."""
        if self.method == "robust":
            low, median, high = quantiles(column.values, [0.25, 0.5, 0.75]) or (0, 0, 0)
            return median, high - low
        # The sum is NaN if any value is missing, and needs no mask.
        values = column.present() if math.isnan(column.values.sum()) else column.values
        if not len(values):
            return 0, 0
        if self.method == "zscore":
            mean, sd = mean_and_sd(values)
            # The mean of 0.1, 0.1, 0.1 is not quite 0.1, and a constant should scale to exactly 0.
            center = float(values[0]) if is_negligible(sd, mean) else mean
            return center, sd
        low, high = float(values.min()), float(values.max())
        return (low, high - low) if self.method == "minmax" else (0, max(-low, high))


DEFAULT_SCALER = ScalerRule(method="zscore")
