"""The `power` step, which makes skewed number columns more symmetric by a power, log or quantile transform.

`PowerRule` is what the user writes. Its `fit` returns a `PowerCurves`, with one `Curve` (the parameters of a transform)
for each column. Throughout, `names` are the columns that the rule covers. The mathematics is in `curves.py`.
"""

from typing import Literal

import numpy as np

from service_core.documents.base import optional
from service_core.problems import Problem, listed, quoted
from service_core.steps.base import Context, Learned, Rule, ValueFormatter
from service_core.steps.curves import Curve, apply_curve, fit_power_curve, invert_curve
from service_core.table import Array, Column, Table

PowerMethod = Literal["yeo_johnson", "box_cox", "log", "exponent", "quantile"]


class PowerCurves(Learned):
    """A fitted transform for each column."""

    can_overflow = True  # so the pipeline's output is checked for infinite values

    step: Literal["power"]
    """The step."""
    method: PowerMethod
    """The method."""
    columns: dict[str, Curve]
    """Each column's curve."""

    def apply(self, table: Table) -> Table:
        changed = {}
        for name, curve in self.columns.items():
            check_domain(self.method, curve.power, name, table[name], table.index)
            changed[name] = table[name].with_values(apply_curve(self.method, curve, table[name].values))
        return table.updated(changed)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        power = self.columns[name].power
        return "Transformed" if power is None else f"Transformed with the power {power:.3g}"

    def invert(self, table: Table) -> Table:
        restored = {
            name: table[name].with_values(invert_curve(self.method, curve, table[name].values))
            for name, curve in self.columns.items()
            if name in table.columns
        }
        return table.updated(restored)

    @property
    def is_reversible(self) -> bool:
        # An even power forgets the sign.
        return self.method != "exponent" or all(curve.power % 2 for curve in self.columns.values())


def check_domain(method: str, power: float | None, name: str, column: Column, index: Array) -> None:
    """Refuse values for which the transform is undefined, such as zero for a logarithm.

    `power` is read only for the method `exponent`. `index` holds the source row numbers, for the message.
    """
    if method in ("box_cox", "log"):
        outside = column.values <= 0
        requirement = "values above zero"
    elif method == "exponent" and power is not None:
        outside = ((column.values < 0) & (power % 1 != 0)) | ((column.values == 0) & (power < 0))
        requirement = f"values that can be raised to the power {power:g}"
    else:
        return
    if outside.any():
        detail = (
            f"'{method}' needs {requirement}, but {quoted(name)} has {column.values[outside][0]:g} "
            f"(rows {listed(index[outside].tolist())}). Yeo-Johnson (`yeo_johnson`) takes any number."
        )
        raise Problem("out_of_domain", detail)


class PowerRule(Rule):
    """Make skewed columns more symmetric."""

    fitted_classes = (PowerCurves,)  # what `fit` can return, so that a saved pipeline can be read back
    # Each method's parameters, with the defaults that the base class fills in.
    parameters = {
        "none": {},
        "yeo_johnson": {},
        "box_cox": {},
        "log": {},
        "exponent": {"a": 1, "b": 0.5},
        "quantile": {"n_quantiles": 1000, "output_distribution": "uniform"},
    }

    method: Literal["none", "yeo_johnson", "box_cox", "log", "exponent", "quantile"]
    """`box_cox` and `log` need positive values. `exponent` is a·x^b. `quantile` replaces values by their ranks."""
    a: float = optional()
    """`exponent`: the factor (1)."""
    b: float = optional()
    """`exponent`: the power (0.5)."""
    n_quantiles: int = optional(ge=2, le=10_000)
    """`quantile`: how many training quantiles to keep (1000)."""
    output_distribution: Literal["uniform", "normal"] = optional()
    """`quantile`: the shape of the result (`uniform`)."""

    def model_post_init(self, _: object) -> None:
        if self.a == 0 or self.b == 0:
            raise ValueError("With `a` or `b` at 0 every value would become the same.")

    def breaks_monotonicity(self, name: str, names: list[str]) -> bool:
        """Whether the transform can reorder the values of `name`, so that a model's monotone constraint is refused."""
        if name not in names or self.method != "exponent":
            return False
        # a·x^b is increasing if a and b are positive, unless b is an even number.
        is_increasing = self.a > 0 and self.b > 0 and self.b % 2 != 0
        return not is_increasing

    def cost(self, n_rows: int) -> float:
        """Estimate the fitting time for each cell, relative to ridge regression's."""
        return 20

    def check_values(self, rows: Table, names: list[str]) -> None:
        """Refuse values outside the method's domain before the job is queued."""
        for name in names:
            check_domain(self.method, self.b, name, rows[name], rows.index)

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        columns = {}
        for name in names:
            check_domain(self.method, self.b, name, train[name], train.index)
            if len(values := train[name].present()):
                columns[name] = self._fit_curve(values)
        return PowerCurves(step="power", method=self.method, columns=columns)

    def _fit_curve(self, values: Array) -> Curve:
        if self.method == "log":
            return Curve()
        if self.method == "exponent":
            return Curve(factor=self.a, power=self.b)
        if self.method == "quantile":
            knots = np.percentile(values, np.linspace(0, 1, min(self.n_quantiles, len(values))) * 100)
            # The running maximum keeps the quantiles in order despite rounding errors.
            return Curve(quantiles=np.maximum.accumulate(knots).tolist(), normal=self.output_distribution == "normal")
        return fit_power_curve(self.method, values)  # Box-Cox or Yeo-Johnson, by maximum likelihood
