"""Class balancing by resampling or by weights. It applies to training rows only."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from service_core import limits
from service_core.documents.base import optional
from service_core.problems import require_at_most
from service_core.steps.base import Context, Learned, Rule, SpecError, require_complete
from service_core.table import SYNTHETIC_ROW, Array, Column, Table


class Balanced(Learned):
    """How the training rows were balanced. Validation, test and new rows are not affected."""

    step: Literal["balance"]
    """The step."""
    method: Literal["oversample", "undersample", "smote", "class_weight"]
    """The method."""
    columns: list[str]
    """Empty: balancing changes rows, not columns."""
    class_counts: list[int]
    """The training rows of each class before balancing, with the classes in sorted order."""
    k_neighbors: int | None = optional()
    """For `smote`, the number of neighbours that was used. It is below the size of the smallest class."""

    def resample(self, train: Table, context: Context) -> Table:
        from imblearn.over_sampling import RandomOverSampler
        from imblearn.under_sampling import RandomUnderSampler

        counts = np.array(self.class_counts)
        n_present = np.count_nonzero(counts)
        if n_present < 2:
            return train
        if self.method == "class_weight":
            return replace(train, weights=len(train) / (n_present * counts[train.y]))
        if self.k_neighbors:
            return _smote(train, self.k_neighbors, context.seed)
        if self.method == "undersample":
            return train.take(np.sort(_drawn_rows(RandomUnderSampler(random_state=context.seed), train)))
        return train.take(_drawn_rows(RandomOverSampler(random_state=context.seed), train))

    @property
    def alters_training_rows(self) -> bool:
        return True


def _drawn_rows(sampler: Any, train: Table) -> Array:
    positions, _ = sampler.fit_resample(np.arange(len(train))[:, None], train.y)
    return np.asarray(positions[:, 0])


class _Category(NamedTuple):
    """The encoded columns of one input column, collapsed into a single column of codes."""

    names: list[str]
    codes: Array
    examples: Array  # a row that has each code


def _categories(train: Table) -> list[_Category]:
    by_source: dict[tuple[str, ...], list[str]] = {}
    for name in train.names_of("encoded"):
        by_source.setdefault(train.sources_of(name), []).append(name)
    found = []
    for names in by_source.values():
        _, examples, codes = np.unique(train.matrix(names), axis=0, return_index=True, return_inverse=True)
        found.append(_Category(names, codes, examples))
    return found


def _smote(train: Table, k_neighbors: int, seed: int) -> Table:
    """Oversample with SMOTE-NC (Chawla et al., 2002).

    Numbers are interpolated. The encoded columns of a category are copied together from a real row, so that every
    synthetic row has a real level.
    """
    from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC

    require_complete(train, list(train.columns), "SMOTE", "/spec/balance")
    numbers = train.names_of("number")
    categories = _categories(train)
    matrix = np.column_stack([train.matrix(numbers), *(category.codes for category in categories)])

    settings = {"k_neighbors": k_neighbors, "random_state": seed}
    if numbers and categories:
        sampler = SMOTENC(list(range(len(numbers), matrix.shape[1])), **settings)
    else:
        sampler = (SMOTE if numbers else SMOTEN)(**settings)
    grown, target = sampler.fit_resample(matrix, train.y)

    values: dict[str, Array] = dict(zip(numbers, np.ascontiguousarray(grown.T), strict=False))
    for category, codes in zip(categories, grown.T[len(numbers) :], strict=True):
        rows = category.examples[codes.astype(int)]
        values |= {name: train[name].values[rows] for name in category.names}
    index = np.concatenate([train.index, np.full(len(target) - len(train), SYNTHETIC_ROW)])
    return Table({name: column.with_values(values[name]) for name, column in train.columns.items()}, index, target)


class BalanceRule(Rule):
    """Give rare classes more weight in training. Validation, test and new rows keep their real proportions."""

    learns = (Balanced,)
    parameters = {"none": {}, "oversample": {}, "undersample": {}, "smote": {"k_neighbors": 5}, "class_weight": {}}

    method: Literal["none", "oversample", "undersample", "smote", "class_weight"]
    """`oversample` repeats rare rows, `undersample` drops common ones, `smote` interpolates new ones, and
    `class_weight` weights the loss."""
    k_neighbors: int = optional(ge=1, le=1000)
    """`smote`: the neighbours to interpolate towards (5; fewer for a small class)."""

    def model_post_init(self, _: object) -> None:
        if self.columns:
            raise ValueError("Balancing works on whole rows, so it takes no `columns`.")

    @property
    def is_exclusive(self) -> bool:
        return False

    @property
    def changes_rows(self) -> bool:
        return True

    @property
    def weights_rows(self) -> bool:
        return self.method == "class_weight"

    @property
    def shifts_classes(self) -> bool:
        return True

    def breaks_order(self, name: str, names: list[str]) -> bool:
        return False

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        if not context.n_classes:
            yield SpecError("", "`balance` needs a target with classes.")

    def check_training_part(self, train: Table) -> None:
        if self.method == "smote" and not train.names_of("number"):
            # SMOTEN, which is used without numbers, holds all pairwise distances in memory.
            what = "For SMOTE on labels alone, the number of rows"
            require_at_most(len(train), limits.SMOTE_LABEL_ROWS, what, "Use `oversample`.", "/spec/balance")

    def suits(self, column: Column) -> bool:
        return True

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        counts = np.bincount(train.y, minlength=context.n_classes)
        neighbours = min(self.k_neighbors, int(counts[counts > 0].min()) - 1) if self.method == "smote" else None
        if neighbours == 0:
            message = "A class of {columns} has one training row, so rows were repeated in place of SMOTE."
            context.warn("rare_class", [context.target or ""], message)
        return Balanced(
            step="balance", method=self.method, columns=[], class_counts=counts.tolist(), k_neighbors=neighbours
        )
