"""The `impute` step, which fills missing values by a statistic, a constant, nearest neighbours or regression.

`ImputeRule` is what the user writes. Its `fit` returns an `Imputed`, which holds all that is needed to fill new rows.
Every column gets a fill value, because new rows may have missing values where training had none.

A rule's inherited `columns` field lists the columns that the user named. Without it, the rule covers every feature that
it `suits` and that no other rule names. Either way, its methods get the covered columns as `names`.

`Imputed.apply` transforms any rows, and `resample` drops training rows. A column that `has_levels` stores integer codes
into its labels. An indicator has the kind `encoded`, which scalers skip. A `note` column keeps the text of cells such
as `<0.5`. Neither kind is imputed.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from service_core import limits
from service_core.documents.base import ColumnName, Document, optional
from service_core.formats.values.cells import as_text, cell_text
from service_core.formats.values.dates import read_date
from service_core.problems import require_at_most
from service_core.steps.base import REQUIRED, Context, Learned, Rule, SpecError, ValueFormatter
from service_core.steps.statistics import quantiles
from service_core.table import MISSING_LABEL, Array, Column, Table, claim_name

# Past this share of missing values, the mode would distort the level frequencies, so they get their own level.
_MAX_MISSING_FOR_MODE = 0.05
# Imputing more than this share of a column is worth a warning.
_MANY_MISSING_SHARE = 0.3


class Fill(Document):
    """The value that replaces one column's missing values."""

    fill: float | str
    """The fill value. With `by`, `knn` and `iterative`, it is the fallback. A date is in microseconds since 1970."""
    groups: dict[str, float | str] | None = optional()
    """With `by`, the fill value for each group."""
    indicator: str | None = optional()
    """The name of the output column that marks the missing values."""


class Regression(Document):
    """One step of iterative imputation, which predicts one column's missing values from the other columns."""

    column: int
    """The position in `predictors` of the column that is filled."""
    weights: list[float]
    """One weight for each of `predictors`; 0 for the column itself."""
    intercept: float
    """The constant term."""


class Imputed(Learned):
    """A fitted imputation rule."""

    changes_cells = True  # so the job's change log lists the cells that `apply` fills

    step: Literal["impute"]
    """The step."""
    method: Literal["mean", "median", "mode", "mode_or_level", "constant", "drop_rows", "knn", "iterative"]
    """The method."""
    columns: dict[str, Fill]
    """Each column's fill."""
    by: str | None = optional()
    """The grouping column."""
    predictors: dict[str, float] | None = optional()
    """For `knn` and `iterative`, the columns that they read, with their training means."""
    n_neighbors: int | None = optional(ge=1)
    """For `knn`, the number of training rows that are averaged."""
    rows: list[list[float | None]] | None = optional()
    """For `knn`, the training rows themselves."""
    regressions: list[Regression] | None = optional()
    """For `iterative`, the regressions in the order in which they run."""

    def apply(self, table: Table) -> Table:
        changed = {}
        estimates = None
        groups = as_text(table[self.by]) if self.by else None
        for name in table.names_with_missing(self.columns):
            column = table[name]
            if self.predictors and name in self.predictors:
                estimates = estimates or self._estimates(table, self.predictors)
                changed[name] = column.with_values(estimates[name])
            else:
                changed[name] = _fill_column(column, self.columns[name], groups)
        for name, fill in self.columns.items():
            if fill.indicator:
                changed[fill.indicator] = Column("encoded", table[name].missing(), sources=table.sources_of(name))
        return table.updated(changed)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        fill = self.columns[name]
        flag = ", and are flagged" if fill.indicator else ""
        if self.predictors and name in self.predictors:
            return f"Missing values are estimated from the other numbers{flag}"
        by_group = f"their {self.by}'s value, or else " if fill.groups else ""
        return f"Missing values become {by_group}{show(fill.fill)}{flag}"

    def _estimates(self, table: Table, means: dict[str, float]) -> dict[str, Array]:
        """Return every predictor column with its missing values estimated by `knn` or `iterative`.

        `means` maps the predictors to their training means, from which the stored regressions of `iterative` start.
        """
        matrix = table.matrix(means)
        is_missing = np.isnan(matrix)
        if self.rows is not None:
            matrix = self._knn_imputer.transform(matrix)
        else:
            matrix = np.where(is_missing, list(means.values()), matrix)
            for regression in self.regressions or ():
                rows = np.flatnonzero(is_missing[:, regression.column])
                matrix[rows, regression.column] = (matrix[rows] * regression.weights).sum(axis=1) + regression.intercept
        return dict(zip(means, np.ascontiguousarray(matrix.T), strict=True))

    @cached_property
    def _knn_imputer(self) -> Any:
        from sklearn.impute import KNNImputer

        return KNNImputer(n_neighbors=self.n_neighbors).fit(np.array(self.rows, dtype=float))

    def resample(self, train: Table, context: Context) -> Table:
        return _complete_rows(train, list(self.columns)) if self.method == "drop_rows" else train

    def levels_looked_up(self, name: str) -> Iterable[str]:
        """Return the levels of `by` that have a fill value, which a saved pipeline must keep even for free text."""
        return [level for fill in self.columns.values() for level in fill.groups or ()] if name == self.by else ()

    def invert(self, table: Table) -> Table:
        """Undo `apply` as far as possible: the indicators are removed, but the filled cells stay filled."""
        return table.without({fill.indicator for fill in self.columns.values()})

    @property
    def is_reversible(self) -> bool:
        return False


def _complete_rows(train: Table, names: list[str]) -> Table:
    return train.take(~np.any([train[name].missing() for name in names], axis=0))


def _fill_column(column: Column, fill: Fill, groups: Column | None) -> Column:
    """Fill each missing value with its group's fill value, or with the overall one if its group has none."""
    rows = np.flatnonzero(column.missing())
    # One entry for each group, and then the overall value, which the code -1 of a missing group also selects.
    fills: list[Any] = [(fill.groups or {}).get(level, fill.fill) for level in groups.levels] if groups else []
    fills.append(fill.fill)
    if column.has_levels:
        # Convert the labels to codes, and add those that are not yet levels of the column.
        codes = {level: code for code, level in enumerate(column.levels)}
        fills = [codes.setdefault(str(label), len(codes)) for label in fills]
        column = column._replace(levels=tuple(codes))
    values = column.values.copy()
    values[rows] = np.array(fills)[groups.values[rows]] if groups else fills[-1]
    return column.with_values(values)


class ImputeRule(Rule):
    """Fill missing values from the training rows."""

    fitted_classes = (Imputed,)  # what `fit` returns, so that a saved pipeline can be read back
    # It keeps units and labels, so it also applies to the rows that users get with `stage=cleaned`.
    is_cleaning_step = True
    imputes = True  # so the spec's checks accept missing values in its columns, whatever the model
    # Each method's parameters and their defaults. The base class fills these in, and refuses those of other methods.
    parameters = {
        "none": {},
        "mean": {"indicator": False, "by": None},
        "median": {"indicator": False, "by": None},
        "mode": {"indicator": False, "by": None},
        "mode_or_level": {"indicator": False},
        "constant": {"indicator": False, "value": REQUIRED},
        "knn": {"indicator": False, "n_neighbors": 5},
        "iterative": {"indicator": False, "max_iter": 10},
        "drop_rows": {"indicator": False},
    }
    default_method = "median"

    method: Literal["none", "mean", "median", "mode", "mode_or_level", "constant", "knn", "iterative", "drop_rows"] = (
        "median"
    )
    """`mode_or_level` is for categories: it gives the mode or, if over 5% are missing, the level `missing`.
    `drop_rows` drops the training rows that have a missing value, and gives all other rows the median or the mode."""
    indicator: bool = optional()
    """Add a 0/1 column `<name>_missing` for each column that the rule names, or that has missing values in training."""
    by: ColumnName | None = optional()
    """`mean`, `median`, `mode`: take the statistic within each value of this column."""
    value: float | str = optional()
    """`constant`: a number for number columns, a label for categories, or an ISO date for dates."""
    n_neighbors: int = optional(ge=1, le=1000)
    """`knn`: how many of the nearest training rows to average (5). The fitted pipeline keeps the training rows."""
    max_iter: int = optional(ge=1, le=100)
    """`iterative`: the most passes over the columns (10)."""

    def suits(self, column: Column) -> bool:
        if column.kind in ("encoded", "note"):
            return False
        if self.method == "mode_or_level":
            return column.holds_labels
        if self.method == "constant":
            if column.kind == "datetime":
                return isinstance(self.value, str) and math.isfinite(read_date(self.value))
            # Text fills labels and a number fills numbers. A number also fills the label columns that the rule names.
            return column.has_levels == isinstance(self.value, str) or (column.has_levels and bool(self.columns))
        if self.method in ("knn", "iterative"):
            return column.kind == "number"
        return not (column.has_levels and self.method in ("mean", "median"))

    @property
    def changes_rows(self) -> bool:
        return self.method == "drop_rows"

    def consulted_columns(self) -> dict[str, str]:
        return {"by": self.by} if self.by else {}

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        if self.by and self.by == context.target:
            yield SpecError("by", "Filling by the target would leak it into the features. Group by a feature.")

    def breaks_monotonicity(self, name: str, names: list[str]) -> bool:
        """Whether a monotone constraint on `name` must be refused, because other columns' fills depend on it."""
        reads_column = self.method in ("knn", "iterative") or self.by == name
        return reads_column and names != [name]

    def cost(self, n_rows: int) -> float:
        """Estimate the fitting time for each cell, relative to ridge regression's."""
        return {"knn": n_rows / 5, "iterative": 200}.get(self.method, 0)

    def check_training_part(self, train: Table) -> None:
        fix = "Use `median`, perhaps with `by`."
        if self.method == "knn":
            require_at_most(len(train), limits.KNN_IMPUTE_ROWS, "KNN imputation's number of rows", fix, "/spec/impute")
        if self.method == "iterative":
            what = "Iterative imputation's number of columns"
            require_at_most(len(train.names_of("number")), limits.ITERATIVE_IMPUTE_COLUMNS, what, fix, "/spec/impute")

    def keeps_leave_one_out_exact(self, train: Table, names: list[str], *, is_penalised: bool) -> bool:
        """Whether leave-one-out may use its single-fit formula. It may if there is nothing to fill."""
        return not any(train[name].missing().any() for name in names)

    @property
    def has_low_variance(self) -> bool:
        """Whether the fills vary so little between samples that a linear model's variance can come from a formula."""
        return self.method in ("mean", "median", "mode", "mode_or_level", "constant") and not self.by

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        if self.method == "drop_rows":
            train = _complete_rows(train, names)
        groups = as_text(train[self.by]) if self.by else None
        taken = context.taken_names(train)
        columns = {}
        n_missing = {}
        for name in names:
            column = train[name]
            n_missing[name] = int(np.count_nonzero(column.missing()))
            # In a column of lists, such as `email; phone`, a blank means no items, so the mode would be wrong.
            blank_means_no_items = self.method == "mode_or_level" and name in context.list_valued_columns
            fill = None if blank_means_no_items else self._fill_value(column)
            if fill is None:
                fill = MISSING_LABEL if column.has_levels else 0.0
            needs_indicator = self.indicator and (self.columns or n_missing[name])
            indicator = claim_name(f"{name}_missing", taken) if needs_indicator else None
            by_group = self._fills_by_group(column, groups) if groups and name != self.by else None
            columns[name] = Fill(fill=fill, groups=by_group, indicator=indicator)
        self._warn_of_missing(columns, n_missing, len(train), context)
        models = self._fit_multivariate(train, context) if self.method in ("knn", "iterative") else {}
        return Imputed(step="impute", method=self.method, columns=columns, by=self.by, **models)

    def _warn_of_missing(
        self, fills: dict[str, Fill], n_missing: dict[str, int], n_rows: int, context: Context
    ) -> None:
        """Warn about the columns that are empty in the training rows, and those in which many values are imputed."""
        empty = [name for name in fills if n_missing[name] == n_rows and self.method != "constant"]
        message = f"The training rows have no value for {{columns}}, so it is filled with 0 or '{MISSING_LABEL}'."
        context.warn("empty_column", empty, message)

        often_missing = [name for name in fills if n_missing[name] > _MANY_MISSING_SHARE * n_rows and name not in empty]
        with_own_value = [
            name for name in often_missing if fills[name].fill == MISSING_LABEL or self.method == "constant"
        ]
        message = "Over 30% of {columns} is missing, and those cells get a value of their own."
        context.warn("many_cells_filled", with_own_value, message, "info")
        message = (
            "Over 30% of {columns} is missing, so much of what the model sees there is imputed. "
            "Mark those cells with the `impute` rule's `indicator`, or leave such a column out."
        )
        without_indicator = [name for name in often_missing if name not in with_own_value and not fills[name].indicator]
        context.warn("many_cells_filled", without_indicator, message)

    def _fill_value(self, column: Column) -> float | str | None:
        """Return the fill value for a column, or None if it has no values to compute one from."""
        if self.method == "constant":
            if column.kind == "datetime":
                return read_date(str(self.value))
            return cell_text(self.value) if column.has_levels else self.value
        if column.has_levels:
            # Levels are sorted, so a tie goes to the first of them, as in scikit-learn.
            counts = column.level_counts()
            if not counts.any():
                return None
            has_many_missing = counts.sum() < (1 - _MAX_MISSING_FOR_MODE) * len(column.values)
            # Imputing the commonest text would put one person's words into another's row.
            gets_missing_level = has_many_missing or column.kind == "text"
            return (
                MISSING_LABEL
                if self.method == "mode_or_level" and gets_missing_level
                else column.levels[counts.argmax()]
            )
        if self.method in ("median", "drop_rows"):
            return next(iter(quantiles(column.values, [0.5])), None)
        if not len(values := column.present()):
            return None
        if self.method == "mode":
            values, counts = np.unique(values, return_counts=True)
            return float(values[counts.argmax()])
        return float(values.mean())

    def _fills_by_group(self, column: Column, groups: Column) -> dict[str, float | str]:
        """Return the fill value for each level of `groups` that has a value to compute one from."""
        order = np.argsort(groups.values, kind="stable")
        bounds = np.searchsorted(groups.values[order], np.arange(len(groups.levels) + 1))
        fills = (self._fill_value(column.take(order[start:end])) for start, end in pairwise(bounds))
        return {level: fill for level, fill in zip(groups.levels, fills, strict=True) if fill is not None}

    def _fit_multivariate(self, train: Table, context: Context) -> dict[str, Any]:
        """Fit `knn` or `iterative`, and return the fields of `Imputed` that hold the result."""
        from sklearn.experimental import enable_iterative_imputer  # noqa: F401
        from sklearn.impute import IterativeImputer

        # Helpers are columns that rules consult, such as `by`, but that are not features.
        names = [
            name for name in train.names_of("number") if name not in context.helpers and not train[name].missing().all()
        ]
        if not names:
            return {}
        matrix = train.matrix(names)
        predictors = dict(zip(names, np.nanmean(matrix, axis=0).tolist(), strict=True))
        if self.method == "knn":
            rows = np.where(np.isnan(matrix), np.array(None), matrix).tolist()
            return {"predictors": predictors, "n_neighbors": self.n_neighbors, "rows": rows}
        imputer = IterativeImputer(max_iter=self.max_iter, random_state=context.seed).fit(matrix)
        regressions = []
        for column, others, model in imputer.imputation_sequence_:
            weights = np.zeros(len(names))
            weights[others] = model.coef_
            regressions.append(Regression(column=column, weights=weights.tolist(), intercept=model.intercept_))
        return {"predictors": predictors, "regressions": regressions}


# The spec's default: the first rule suits numbers and dates, and the second suits labels.
DEFAULT_IMPUTE = [ImputeRule(method="median"), ImputeRule(method="mode_or_level")]
