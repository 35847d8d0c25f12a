"""The `ordinal`, `frequency` and `target` methods of `encode`, which replace each level of a category by a number.

All three are stored as a `Lookup` from level to number. `steps/encode.py` builds the lookups of the first two, and this
module those of target encoding, which follows scikit-learn's `TargetEncoder`.

`LevelCodes` is the fitted step, and its `apply` is the transform. `expand` replaces each column by its outputs, and an
output's `sources` name the input columns that it was made from.
"""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np

from service_core.documents.base import Document
from service_core.problems import Problem, number_in_words, quoted
from service_core.steps.base import Context, Learned, ValueFormatter
from service_core.steps.encodings.placing import expand
from service_core.steps.inner_splits import inner_folds
from service_core.table import Array, Column, Table, claim_name, label_column


class Lookup(Document):
    """A number for each level."""

    levels: dict[str, float]
    """Each level's number."""
    unseen: float
    """The number for any other level."""

    def encode(self, column: Column, sources: tuple[str, ...]) -> Column:
        numbers = [self.levels.get(level, self.unseen) for level in column.levels]
        return Column("encoded", column.per_row(numbers, math.nan), sources=sources)


class LevelCodes(Learned):
    """Ordinal, frequency or target encoding."""

    step: Literal["encode"]
    """The step."""
    method: Literal["ordinal", "frequency", "target"]
    """The method."""
    columns: dict[str, dict[str, Lookup]]
    """Each column's output columns. Target encoding of three or more classes has one for each class."""

    def apply(self, table: Table) -> Table:
        def encode(name: str) -> dict[str, Column]:
            return {
                output: lookup.encode(table[name], table.sources_of(name))
                for output, lookup in self.columns[name].items()
            }

        return expand(table, self.columns, encode)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        """Describe the codes of the column `name`, for the report."""
        first, *others = self.columns[name].values()
        if others:
            return f"Each level becomes its shares of the {len(others) + 1} classes"
        ordered = sorted(first.levels.items(), key=lambda item: item[1])
        shown = ordered if len(ordered) <= 6 else ordered[:3] + ordered[-3:]
        codes = ", ".join(f"{quoted(level)} is {number_in_words(code)}" for level, code in shown)
        return codes if shown is ordered else f"Of {len(ordered):,} levels, the lowest and the highest: {codes}"

    def apply_to_training(self, train: Table, context: Context) -> Table:
        """Encode the training rows. Target encoding is cross-fitted, so that no row is encoded by its own target."""
        if self.method != "target":
            return self.apply(train)
        # Each row's fold, from 0. Rows of one group or time share a fold, so there may be only one.
        folds = inner_folds(train, context)
        if folds.max() < 1:
            detail = "Target encoding needs two or more training rows, groups or times."
            raise Problem("too_few_rows", detail, pointer="/spec/encode")
        targets = target_vectors(train, context)

        def encode(name: str) -> dict[str, Column]:
            column = train[name]
            encoded = {}
            for output, target in zip(self.columns[name], targets, strict=True):
                values = np.empty(len(train))
                for fold in range(folds.max() + 1):
                    in_fold = folds == fold
                    means = _shrunk_means(column.take(~in_fold), target[~in_fold])
                    values[in_fold] = column.take(in_fold).per_row(means, math.nan)
                encoded[output] = Column("encoded", values, sources=train.sources_of(name))
            return encoded

        return expand(train, self.columns, encode)

    def encoded_columns(self) -> list[str]:
        return list(self.columns)

    def levels_looked_up(self, name: str) -> Iterable[str]:
        """Return the levels that have a number of their own. Of free text, a saved pipeline stores only these."""
        return [level for lookup in self.columns.get(name, {}).values() for level in lookup.levels]

    def invert(self, table: Table) -> Table:
        for name, lookups in self.columns.items():
            if self.is_reversible and name in table.columns:
                levels = {number: level for level, number in lookups[name].levels.items()}
                table = table.updated({name: label_column(levels.get(v) for v in np.rint(table[name].values).tolist())})
        return table

    @property
    def is_reversible(self) -> bool:
        return self.method == "ordinal"

    @property
    def alters_training_rows(self) -> bool:
        """Whether the model is trained on other values than `apply` gives, as it is after cross-fitting."""
        return self.method == "target"


def target_vectors(train: Table, context: Context) -> list[Array]:
    """Return the targets to average: the target itself, or one 0/1 vector for each of three or more classes."""
    if context.n_classes > 2:
        return [(train.y == code).astype(float) for code in range(context.n_classes)]
    return [train.y.astype(float)]


def _shrunk_means(column: Column, target: Array) -> Array:
    """Return each level's mean target, shrunk to the overall mean by empirical Bayes.

    This is TargetEncoder's `smooth="auto"`. A level without rows gets the overall mean.
    """
    codes = column.values + 1  # moves missing values from -1 to bin 0, which is dropped at the end
    n_bins = len(column.levels) + 1
    counts = np.bincount(codes, minlength=n_bins)
    with np.errstate(invalid="ignore"):
        means = np.bincount(codes, weights=target, minlength=n_bins) / counts
        within_variances = np.bincount(codes, weights=(target - means[codes]) ** 2, minlength=n_bins) / counts
        weight = target.var() * counts / (target.var() * counts + within_variances)
    shrunk: Array = np.where(np.isnan(weight), target.mean(), weight * means + (1 - weight) * target.mean())[1:]
    return shrunk


def fit_target_lookups(name: str, column: Column, targets: list[Array], taken: set[str]) -> dict[str, Lookup]:
    """Fit target encoding for one column, and return each output column's level means by name."""
    seen_levels = column.seen_levels()
    lookups = {}
    for code, target in enumerate(targets):
        means = zip(column.levels, _shrunk_means(column, target).tolist(), strict=True)
        output = name if len(targets) == 1 else claim_name(f"{name}_class_{code}", taken)
        lookups[output] = Lookup(
            levels={level: mean for level, mean in means if level in seen_levels}, unseen=target.mean()
        )
    return lookups
