"""The `outliers` step, which finds outliers among the training rows of each fold.

`zscore`, `iqr` and `mad` learn a lower and an upper bound (a fence) for each column, and return a `Fenced`. It clips,
blanks or flags the values beyond a fence, or drops their training rows. The multivariate methods of `row_outliers.py`
return a `RowsJudged`, which only drops training rows.

`OutlierRule` is what the user writes, and its `fit` returns one of those two. Their `apply` transforms any rows, and
their `resample` drops training rows. The rule's properties tell the fit loop and the checks of the spec what it can do.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from service_core import limits
from service_core.documents.base import Document, optional
from service_core.problems import Problem, require_at_most
from service_core.steps import row_outliers
from service_core.steps.base import Context, Learned, Rule, SpecError, ValueFormatter
from service_core.steps.statistics import MAD_TO_SD, mean_and_sd, quantile, sorted_present, standardised
from service_core.table import Array, Column, Table, claim_name

Action = Literal["clip", "missing", "flag", "drop_rows"]
FENCE_METHODS = ("zscore", "iqr", "mad")
_MEAN_DEVIATION_TO_SD = 1.2533  # sqrt(pi / 2), for normal data
_MIN_MULTIVARIATE_ROWS = 10


class Fences(Document):
    """The bounds beyond which a column's values are outliers."""

    lower: float
    """The lower fence."""
    upper: float
    """The upper fence."""
    flag: str | None = optional()
    """The name of the output column that marks the outliers."""

    def outside(self, values: Array) -> Array:
        return (values < self.lower) | (values > self.upper)


class Fenced(Learned):
    """A fitted `zscore`, `iqr` or `mad` rule: each column's bounds, and what happens to the values beyond them."""

    changes_cells = True  # so the job's change log lists the cells that `apply` changes

    step: Literal["outliers"]
    """The step."""
    method: Literal["zscore", "iqr", "mad"]
    """The method."""
    action: Action
    """What happens beyond a fence. `drop_rows` drops only training rows, and changes no others."""
    columns: dict[str, Fences]
    """Each column's fences. Columns without spread are absent."""

    def apply(self, table: Table) -> Table:
        if self.action == "drop_rows":
            return table
        changed = {}
        for name, fences in self.columns.items():
            column = table[name]
            if fences.flag:
                changed[fences.flag] = Column("encoded", fences.outside(column.values), sources=table.sources_of(name))
            elif self.action == "clip":
                changed[name] = column.with_values(np.minimum(np.maximum(column.values, fences.lower), fences.upper))
            else:
                changed[name] = column.blanked(fences.outside(column.values))
        return table.updated(changed)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        fences = self.columns[name]
        action = {
            "clip": "are clipped",
            "missing": "become missing",
            "flag": "are flagged",
            "drop_rows": "drop a training row",
        }
        return f"Values below {show(fences.lower)} or above {show(fences.upper)} {action[self.action]}"

    def resample(self, train: Table, context: Context) -> Table:
        if self.action != "drop_rows":
            return train
        outside = np.zeros(len(train), dtype=bool)
        for name, fences in self.columns.items():
            outside |= fences.outside(_column_or_target(train, name, context))
        return train.take(~outside)

    def invert(self, table: Table) -> Table:
        return table.without({fences.flag for fences in self.columns.values()})

    @property
    def is_reversible(self) -> bool:
        return self.action in ("flag", "drop_rows")


class RowsJudged(Learned):
    """The training rows that a multivariate method removed. Validation, test and new rows are not affected."""

    step: Literal["outliers"]
    """The step."""
    method: Literal["isolation_forest", "kmeans", "dbscan", "random_forest"]
    """The method."""
    columns: list[str]
    """The columns that the method used."""
    rows: list[int]
    """The removed rows' positions in the source."""

    def resample(self, train: Table, context: Context) -> Table:
        return train.take(~np.isin(train.index, self.rows))


def _column_or_target(train: Table, name: str, context: Context) -> Array:
    return train.y if name == context.target else train[name].values


class OutlierRule(Rule):
    """Find outliers on the training rows."""

    fitted_classes = (Fenced, RowsJudged)
    # The step keeps units and labels, so it also applies to the rows that users get with `stage=cleaned`.
    is_cleaning_step = True
    parameters = {
        "none": {},
        "zscore": {"threshold": 3, "action": "clip"},
        "iqr": {"factor": 1.5, "action": "clip"},
        "mad": {"threshold": 3.5, "action": "clip"},
        "isolation_forest": {"contamination": "auto", "action": "drop_rows"},
        "kmeans": {"n_clusters": 8, "factor": 3, "action": "drop_rows"},
        "dbscan": {"eps": None, "min_samples": 5, "action": "drop_rows"},
        "random_forest": {"threshold": 4, "action": "drop_rows"},
    }

    method: Literal["none", "zscore", "iqr", "mad", "isolation_forest", "kmeans", "dbscan", "random_forest"]
    """`zscore`, `iqr` and `mad` set fences for each column. The other methods find whole rows that are outliers, and
    drop them."""
    action: Action = optional()
    """What happens beyond a fence. Default `clip`. Only training rows are ever dropped."""
    threshold: float = optional(gt=0, le=1e6)
    """For `zscore` (3) and `mad` (3.5), the distance of the fences from the centre, in standard deviations. For
    `random_forest` (4), the largest out-of-bag error, in standard deviations."""
    factor: float = optional(gt=0, le=1e6)
    """`iqr` (1.5) and `kmeans` (3): the distance of a fence from the nearer quartile, in interquartile ranges. For
    `kmeans`, the fence is on the rows' distances to their cluster centres."""
    contamination: float | Literal["auto"] = optional()
    """`isolation_forest`: the share of rows to drop, up to 0.5, or `auto`."""
    n_clusters: int = optional(ge=1, le=1000)
    """`kmeans`: the number of clusters (8)."""
    eps: float | None = optional(gt=0)
    """`dbscan`: the neighbourhood's radius in z-scores. Default: from the rows' distances to their neighbours."""
    min_samples: int = optional(ge=2, le=200)
    """`dbscan`: the rows in a core point's neighbourhood, itself included (5)."""

    def model_post_init(self, _: object) -> None:
        if self.method not in (*FENCE_METHODS, "none") and self.action != "drop_rows":
            raise ValueError(f"'{self.method}' judges whole rows, so its only `action` is `drop_rows`.")
        if isinstance(self.contamination, float) and not 0 < self.contamination <= 0.5:
            raise ValueError("`contamination` is above 0 and at most 0.5, or `auto`.")

    @property
    def claims_its_columns(self) -> bool:
        """Whether the step's other rules must skip this rule's columns. A multivariate rule can share them."""
        return self.method in (*FENCE_METHODS, "none")

    def suits(self, column: Column) -> bool:
        return column.kind == "number" or (self.method == "random_forest" and column.kind in ("category", "datetime"))

    @property
    def needs_target(self) -> bool:
        return self.method == "random_forest"

    @property
    def may_name_target(self) -> bool:
        return self.action == "drop_rows" and not self.needs_target

    @property
    def changes_rows(self) -> bool:
        return self.action == "drop_rows"

    @property
    def makes_missing(self) -> bool:
        return self.action == "missing"

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        if context.n_classes and self.may_name_target and context.target in (self.columns or ()):
            yield SpecError("columns", "An outlier rule cannot name a target that holds classes.")

    def breaks_monotonicity(self, name: str, names: list[str]) -> bool:
        """Whether this rule, on the columns `names`, can break a monotone constraint on the column `name`."""
        return name in names and self.action in ("missing", "flag")

    def cost(self, n_rows: int) -> float:
        """Estimate the fitting time for each cell, relative to ridge regression's."""
        return 1 if self.method in FENCE_METHODS else 200

    def check_training_part(self, train: Table) -> None:
        if self.method == "dbscan":
            fix = "Use `isolation_forest`, which scales."
            require_at_most(len(train), limits.DBSCAN_ROWS, "DBSCAN's number of rows", fix, "/spec/outliers")

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        if self.method not in ("zscore", "iqr", "mad"):
            return self._fit_multivariate(train, names, context)
        columns = {}
        without_spread = []
        too_short = []
        taken = context.taken_names(train)
        for name in names:
            sorted_values = sorted_present(_column_or_target(train, name, context))
            # No value among n can lie more than sqrt(n - 1) deviations from their mean.
            if self.method == "zscore" and len(sorted_values) <= self.threshold**2 + 1:
                too_short.append(name)
            if not has_spread(sorted_values):
                without_spread.append(name)
                continue
            lower, upper = fences(sorted_values, self.method, width=self.factor or self.threshold)
            flag = claim_name(f"{name}_outlier", taken) if self.action == "flag" else None
            columns[name] = Fences(lower=lower, upper=upper, flag=flag)
        message = "The outlier rule skipped {columns}: with two values, or mostly one, the rest would all be outliers."
        context.warn("no_spread", without_spread, message, "warning" if self.columns else "info")
        message = "There are too few values in {columns} for any z-score to exceed the threshold. Use `iqr` or `mad`."
        context.warn("too_few_rows", too_short, message)
        return Fenced(step="outliers", method=self.method, action=self.action, columns=columns)

    def _fit_multivariate(self, train: Table, names: list[str], context: Context) -> RowsJudged:
        """Fit a multivariate method, and return the training rows that it finds to be outliers."""
        if len(train) < max(_MIN_MULTIVARIATE_ROWS, self.n_clusters or 0, self.min_samples or 0):
            detail = f"'{self.method}' cannot judge as few as {len(train)} training rows. Use `iqr` or `mad`."
            raise Problem("too_few_rows", detail, pointer="/spec/outliers")
        points = standardised(np.array([_column_or_target(train, name, context) for name in names], dtype=float).T)
        if self.method == "isolation_forest":
            outliers = row_outliers.by_isolation_forest(points, self.contamination, context.seed)
        elif self.method == "kmeans":
            outliers = row_outliers.by_kmeans(points, self.n_clusters, self.factor, context.seed)
        elif self.method == "dbscan":
            outliers = row_outliers.by_dbscan(points, self.eps, self.min_samples)
        else:
            outliers = row_outliers.by_random_forest(points, train.y, context.n_classes, self.threshold, context.seed)
        rows = np.unique(train.index[outliers]).tolist()
        return RowsJudged(step="outliers", method=self.method, columns=names, rows=rows)


def has_spread(sorted_values: Array) -> bool:
    """Whether sorted values have over two distinct values and a positive interquartile range.

    Fences on a binary or a nearly constant column would erase its signal.
    """
    if not len(sorted_values):
        return False
    n_lowest = sorted_values.searchsorted(sorted_values[0], "right")
    has_two_values = n_lowest == len(sorted_values) or sorted_values[n_lowest] == sorted_values[-1]
    return not has_two_values and quantile(sorted_values, 0.75) > quantile(sorted_values, 0.25)


def fences(ordered: Array, method: str, width: float) -> tuple[float, float]:
    """Return the lower and the upper fence for these sorted values.

    `width` is in interquartile ranges beyond the quartiles for `iqr`, and in standard deviations from the centre for
    `zscore` and `mad`. `mad` estimates the standard deviation from the median absolute deviation.
    """
    if method == "iqr":
        low, high = quantile(ordered, 0.25), quantile(ordered, 0.75)
        return low - width * (high - low), high + width * (high - low)
    if method == "zscore":
        center, spread = mean_and_sd(ordered)
    else:
        center = quantile(ordered, 0.5)
        deviations = np.sort(abs(ordered - center))
        # If over half of the values are equal the MAD is 0; the mean deviation, scaled likewise, stands in.
        spread = MAD_TO_SD * quantile(deviations, 0.5) or _MEAN_DEVIATION_TO_SD * float(deviations.mean())
    return center - width * spread, center + width * spread
