"""The `select` step, which reduces the encoded features by variance, correlation or F statistic, or by PCA.

`SelectRule` is what the user writes. It is fitted on the training rows of each fold, and returns a `Selected`, which
drops columns, or a `Projected`, which replaces them by principal components.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from service_core.documents.base import Document, optional
from service_core.problems import Problem, require_at_most
from service_core.steps.base import Context, Learned, Rule, ValueFormatter, require_complete
from service_core.steps.statistics import is_negligible, mean_and_sd, standardised
from service_core.table import Array, Column, Table, claim_name

_MAX_CORRELATION_COLUMNS = 5_000  # the correlation matrix then takes 200 MB
_MAX_DESCRIBED_LOADINGS = 3  # for one column, in the report
# Feature selection is suggested for a table that has many features, and too few rows for each.
_MANY_FEATURES = 20
_MIN_ROWS_PER_FEATURE = 20


class Choice(Document):
    """The outcome of the selection for one column."""

    kept: bool
    """Whether the column is kept."""
    score: float | None
    """The column's variance, its largest correlation with a kept column, or its F statistic. Null if undefined."""


class Selected(Learned):
    """A fitted selection rule."""

    step: Literal["select"]
    """The step."""
    method: Literal["variance", "correlation", "k_best"]
    """The method."""
    columns: dict[str, Choice]
    """The outcome for each column."""

    def apply(self, table: Table) -> Table:
        return table.without({name for name, choice in self.columns.items() if not choice.kept})

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        return "Kept" if self.columns[name].kept else "Dropped"

    @property
    def is_reversible(self) -> bool:
        return all(choice.kept for choice in self.columns.values())


class Projected(Learned):
    """Principal components."""

    step: Literal["select"]
    """The step."""
    method: Literal["pca"]
    """The method."""
    columns: dict[str, float]
    """Each column's training mean, which is subtracted first."""
    components: dict[str, list[float]]
    """Each output column's weights, in the order of `columns`."""
    explained_variance_ratio: list[float]
    """Each component's share of the variance."""

    @cached_property
    def _weights(self) -> Array:
        return np.array(list(self.components.values()))

    def apply(self, table: Table) -> Table:
        scores = self._weights @ (table.matrix(self.columns) - list(self.columns.values())).T
        sources = table.sources_of(*self.columns)
        components = zip(self.components, scores, strict=True)
        added = {name: Column("number", values, sources=sources) for name, values in components}
        return table.without(self.columns).updated(added)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        position = list(self.columns).index(name)
        loadings = sorted(self.components.items(), key=lambda item: -abs(item[1][position]))[:_MAX_DESCRIBED_LOADINGS]
        return "Its largest loadings are " + ", ".join(
            f"{weights[position]:.2f} on {output}" for output, weights in loadings
        )

    def invert(self, table: Table) -> Table:
        restored = (table.matrix(self.components) @ self._weights + list(self.columns.values())).T
        added = {name: Column("number", values) for name, values in zip(self.columns, restored, strict=True)}
        return table.without(self.components).updated(added)

    @property
    def is_reversible(self) -> bool:
        return sum(self.explained_variance_ratio) > 1 - 1e-9


class SelectRule(Rule):
    """Reduce the encoded columns. Rules run in the order listed; a category's name covers all of its columns."""

    fitted_classes = (Selected, Projected)
    covers_generated_columns = True  # a name in `columns` also selects, for example, its one-hot columns
    takes_previous_output = True  # so a rule also covers the columns that earlier `select` rules added
    # Each method's parameters, with the defaults that the base class fills in.
    parameters = {
        "none": {},
        "variance": {"threshold": 0},
        "correlation": {"threshold": 0.95},
        "k_best": {"k": 10},
        "pca": {"n_components": 0.95},
    }

    method: Literal["none", "variance", "correlation", "k_best", "pca"]
    """`variance` drops nearly constant columns. `correlation` drops the later of two highly correlated columns.
    `k_best` keeps those with the highest F statistic. `pca` projects onto principal components."""
    threshold: float = optional(ge=0)
    """`variance` (0): keep columns above this. `correlation` (0.95): drop columns correlated above this."""
    k: int | Literal["all"] = optional()
    """`k_best`: how many columns to keep (10, or all if there are fewer)."""
    n_components: float = optional(gt=0)
    """`pca`: a number of components or, below 1, the share of the variance to keep (0.95)."""

    def model_post_init(self, _: object) -> None:
        if isinstance(self.k, int) and self.k < 1:
            raise ValueError("`k` is 1 or more, or `all`.")
        if self.n_components and self.n_components > 1 and self.n_components % 1:
            raise ValueError("`n_components` is a whole number, or a share below 1.")

    @property
    def claims_its_columns(self) -> bool:
        """Only `none` keeps other `select` rules off its columns. The other methods can follow one another."""
        return self.method == "none"

    @property
    def needs_target(self) -> bool:
        return self.method == "k_best"

    def breaks_monotonicity(self, name: str, names: list[str]) -> bool:
        """PCA mixes its columns, so a monotone constraint on one of them cannot hold."""
        return name in names and self.method == "pca"

    def suits(self, column: Column) -> bool:
        return column.kind in ("number", "encoded")

    @classmethod
    def alternatives(cls, rules: Sequence[Rule], rows: Table, *, for_linear_model: bool) -> Iterator[tuple[str, Rule]]:
        """Yield a rule for the job to try in place of `rules`, with the advice to give if it does better."""
        if not all(rule.is_off for rule in rules):
            yield "Keep all features", cls(method="none")
        elif len(rows.columns) > max(_MANY_FEATURES, len(rows) / _MIN_ROWS_PER_FEATURE):
            yield "Use fewer features", cls(method="k_best")

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        from sklearn.feature_selection import f_classif, f_regression

        require_complete(train, names, f"'{self.method}'", "/spec/select")
        matrix = train.matrix(names)
        if self.method == "pca":
            return self._fit_pca(matrix, names, context.taken_names(train))
        if self.method == "variance":
            scores = np.array([0 if is_negligible(sd, mean) else sd**2 for mean, sd in map(mean_and_sd, matrix.T)])
            is_kept = scores > self.threshold
        elif self.method == "correlation":
            scores, is_kept = self._filter_by_correlation(matrix)
        else:
            scores = (f_classif if context.n_classes else f_regression)(matrix, train.y)[0]
            is_kept = np.zeros(len(names), dtype=bool)
            ranking = np.argsort(np.where(np.isnan(scores), -np.inf, scores), kind="stable")
            is_kept[ranking if self.k == "all" else ranking[-self.k :]] = True
        if not is_kept.any() and len(names) == len(train.columns):  # the rule covered every column
            raise Problem(
                "no_features", "`select` removed every column. Loosen its `threshold`.", pointer="/spec/select"
            )
        columns = {
            name: Choice(kept=keep, score=score if np.isfinite(score) else None)
            for name, keep, score in zip(names, is_kept.tolist(), scores.tolist(), strict=True)
        }
        return Selected(step="select", method=self.method, columns=columns)

    def _filter_by_correlation(self, matrix: Array) -> tuple[Array, Array]:
        """Keep each column, in order, unless it is too correlated with one that was kept before it.

        Return each column's largest absolute correlation with an earlier kept column, and a mask of the kept columns.
        """
        n_columns = matrix.shape[1]
        what = "The number of columns for `correlation`"
        require_at_most(n_columns, _MAX_CORRELATION_COLUMNS, what, "Put a `k_best` rule before it.", "/spec/select")
        z_scores = standardised(matrix)
        correlations = abs(z_scores.T @ z_scores) / len(z_scores)
        scores, is_kept = np.zeros(n_columns), np.zeros(n_columns, dtype=bool)
        for position in range(n_columns):
            scores[position] = correlations[position, is_kept].max(initial=0)
            is_kept[position] = scores[position] <= self.threshold
        return scores, is_kept

    def _fit_pca(self, matrix: Array, names: list[str], taken: set[str]) -> Projected:
        from sklearn.decomposition import PCA

        n_components = self.n_components if self.n_components < 1 else min(int(self.n_components), *matrix.shape)
        pca = PCA(n_components, svd_solver="full").fit(matrix)
        return Projected(
            step="select",
            method="pca",
            columns=dict(zip(names, pca.mean_.tolist(), strict=True)),
            components={claim_name(f"pc{n}", taken): weights for n, weights in enumerate(pca.components_.tolist(), 1)},
            explained_variance_ratio=np.nan_to_num(pca.explained_variance_ratio_).tolist(),
        )
