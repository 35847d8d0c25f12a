"""The `polynomial` step, which adds nonlinear features for a linear model: powers and products, or splines.

`PolynomialRule` is what the user writes. Its `fit` returns an `Expanded`, which is like scikit-learn's
`PolynomialFeatures` on centred columns, or a `Splines` from `splines.py`. Throughout, `names` are the columns that the
rule covers.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations, combinations_with_replacement
from operator import mul
from typing import Literal

from service_core import limits
from service_core.documents.base import Document, optional
from service_core.problems import counted, require_at_most
from service_core.steps.base import Context, Learned, Rule, ValueFormatter
from service_core.steps.splines import Splines, fit_splines
from service_core.table import Column, Table, claim_name

# Limits on what `alternatives` suggests, so that the added columns do not swamp the rows or slow the fit.
_COLUMNS_PER_SPLINE = 7  # with the default 5 knots and degree 3
_MAX_SUGGESTED_SPLINE_COLUMNS = 400
_MAX_SUGGESTED_TERMS = 100
_MIN_ROWS_PER_TERM = 4


class Centre(Document):
    """The value that is subtracted from a column before its powers and products are taken."""

    center: float
    """The training mean. Powers of centred values span the same models, and are far less collinear."""


class Expanded(Learned):
    """Products of centred columns, added after the columns themselves."""

    can_overflow = True  # so the step's output is checked for infinite values

    step: Literal["polynomial"]
    """The step."""
    method: Literal["polynomial"]
    """The method."""
    columns: dict[str, Centre]
    """Each column's centre."""
    terms: dict[str, list[str]]
    """Each new column's factors."""

    def apply(self, table: Table) -> Table:
        centred = {name: table[name].values - centre.center for name, centre in self.columns.items()}
        added = {}
        for name, factors in self.terms.items():
            product = reduce(mul, (centred[factor] for factor in factors))
            added[name] = Column("number", product, sources=table.sources_of(*factors))
        return table.updated(added)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        """Say what the step does with the column `name`, for the report."""
        return f"Is a factor of {counted(sum(name in factors for factors in self.terms.values()), 'new column')}"

    def invert(self, table: Table) -> Table:
        return table.without(self.terms)


class PolynomialRule(Rule):
    """Add powers and products of number columns, or splines."""

    fitted_classes = (Expanded, Splines)
    # The parameters that each method accepts, with their defaults.
    parameters = {
        "none": {},
        "polynomial": {"degree": 2, "interaction_only": False},
        "spline": {"degree": 3, "n_knots": 5},
    }
    default_method = "polynomial"

    method: Literal["none", "polynomial", "spline"] = "polynomial"
    """`polynomial` adds powers and products. `spline` adds a B-spline basis for each column, which extrapolates more
    safely. `none` turns the step off."""
    degree: int = optional(ge=1, le=20)
    """The highest total power (2); for `spline`, the degree of the pieces (3)."""
    interaction_only: bool = optional()
    """Only products of different columns."""
    n_knots: int = optional(ge=2, le=100)
    """`spline`: how many training quantiles the pieces join at, the extremes included (5)."""

    def keeps_leave_one_out_exact(self, train: Table, names: list[str], *, is_penalised: bool) -> bool:
        """Whether a linear model's leave-one-out predictions can still be computed from a single fit."""
        # An unpenalised least-squares fit is invariant to the centring of its columns. A penalised one is not.
        return not is_penalised and self.method == "polynomial"

    def added_width(self, rows: Table, names: list[str]) -> int:
        """Return the number of columns that the rule adds, and refuse the rule if that is over the limit."""
        n_columns = len(names)
        if self.method == "spline":
            count = n_columns * (self.n_knots + self.degree - 1)
        elif self.interaction_only:
            count = sum(math.comb(n_columns, degree) for degree in range(2, self.degree + 1))
        else:
            count = math.comb(n_columns + self.degree, self.degree) - n_columns - 1
        fix = "Lower `degree`, or name fewer `columns`."
        require_at_most(count, limits.OUTPUT_COLUMNS, "The number of output columns", fix, "/spec/polynomial")
        return count

    @property
    def has_low_variance(self) -> bool:
        """The fit varies little between samples, so a linear model's variance can come from a formula."""
        return True

    @classmethod
    def alternatives(cls, rules: Sequence[Rule], rows: Table, *, for_linear_model: bool) -> Iterator[tuple[str, Rule]]:
        """Yield (advice in words, rule) for each rule that a job may try in place of the step's current `rules`."""
        (current, *others) = rules
        if others or not isinstance(current, PolynomialRule):
            return
        if current.method == "spline":
            yield "Leave the splines out", cls(method="none")
            return
        n_spline_columns = _COLUMNS_PER_SPLINE * len(rows.names_of("number"))
        if (
            for_linear_model
            and current.is_off
            and 0 < n_spline_columns <= min(_MAX_SUGGESTED_SPLINE_COLUMNS, len(rows))
        ):
            yield "Let each number have a curve", cls(method="spline")
        degree = 1 if current.is_off else current.degree
        if degree > 1:
            yield "Lower the degree", current.model_copy(update={"degree": degree - 1})
        higher_degree = cls(degree=2) if current.is_off else current.model_copy(update={"degree": degree + 1})
        n_columns = len(current.columns or rows.names_of("number"))
        n_terms = math.comb(n_columns + degree + 1, degree + 1)
        if for_linear_model and n_columns and n_terms <= min(_MAX_SUGGESTED_TERMS, len(rows) / _MIN_ROWS_PER_TERM):
            yield "Add curves and interactions", higher_degree

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        self.added_width(train, names)  # refuses too many output columns before any is built
        if self.method == "spline":
            return fit_splines(train, names, self.n_knots, self.degree, context.taken_names(train))
        choose = combinations if self.interaction_only else combinations_with_replacement
        terms = {}
        taken = context.taken_names(train)
        for degree in range(2, self.degree + 1):
            for factors in choose(names, degree):
                powers = Counter(factors).items()
                output = "*".join(f"{factor}^{power}" if power > 1 else factor for factor, power in powers)
                terms[claim_name(output, taken)] = list(factors)
        present = {name: train[name].present() for name in names}
        columns = {name: Centre(center=values.mean() if len(values) else 0) for name, values in present.items()}
        return Expanded(step="polynomial", method="polynomial", columns=columns, terms=terms)
