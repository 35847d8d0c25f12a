"""The `balance` step, which evens out the classes by oversampling, undersampling, SMOTE or class weights.

It is the last step before the model, so it sees encoded columns, and it changes only the training rows of a fit.
`BalanceRule.fit` counts the classes, and `Balanced.resample` then draws or weights the rows. The rule's other
members override those of `Rule`, through which the checks of a spec and the evaluation learn what a rule does.
"""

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
        if self.k_neighbors:  # 0 if a class is too small for SMOTE, which then falls back to oversampling
            return _smote(train, self.k_neighbors, context.seed)
        if self.method == "undersample":
            return train.take(np.sort(_sampled_positions(RandomUnderSampler(random_state=context.seed), train)))
        return train.take(_sampled_positions(RandomOverSampler(random_state=context.seed), train))

    @property
    def alters_training_rows(self) -> bool:
        return True  # transforming the training rows again does not give what the model was fitted on


def _sampled_positions(sampler: Any, train: Table) -> Array:
    """Return the positions of the rows that an imbalanced-learn sampler draws."""
    positions, _ = sampler.fit_resample(np.arange(len(train))[:, None], train.y)
    return np.asarray(positions[:, 0])


class _EncodedCategory(NamedTuple):
    """The encoded columns of one input column, collapsed into a single column of codes."""

    names: list[str]  # the encoded columns
    codes: Array  # for each row, the number of its combination of values in those columns
    example_rows: Array  # for each code, the position of a row that has it


def _encoded_categories(train: Table) -> list[_EncodedCategory]:
    """Group the encoded columns by the input column that they came from, so that SMOTE sees one feature for each."""
    by_source: dict[tuple[str, ...], list[str]] = {}
    for name in train.names_of("encoded"):
        by_source.setdefault(train.sources_of(name), []).append(name)
    categories = []
    for names in by_source.values():
        _, example_rows, codes = np.unique(train.matrix(names), axis=0, return_index=True, return_inverse=True)
        categories.append(_EncodedCategory(names=names, codes=codes, example_rows=example_rows))
    return categories


def _smote(train: Table, k_neighbors: int, seed: int) -> Table:
    """Oversample with SMOTE-NC (Chawla et al., 2002).

    Numbers are interpolated. The encoded columns of a category are copied together from a real row, so that every
    synthetic row has a real level.
    """
    from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC

    require_complete(train, list(train.columns), "SMOTE", "/spec/balance")
    numbers = train.names_of("number")
    categories = _encoded_categories(train)
    matrix = np.column_stack([train.matrix(numbers), *(category.codes for category in categories)])

    settings = {"k_neighbors": k_neighbors, "random_state": seed}
    if numbers and categories:
        sampler = SMOTENC(list(range(len(numbers), matrix.shape[1])), **settings)
    else:
        sampler = (SMOTE if numbers else SMOTEN)(**settings)
    resampled, target = sampler.fit_resample(matrix, train.y)

    values: dict[str, Array] = dict(zip(numbers, np.ascontiguousarray(resampled.T), strict=False))
    for category, codes in zip(categories, resampled.T[len(numbers) :], strict=True):
        rows = category.example_rows[codes.astype(int)]
        values |= {name: train[name].values[rows] for name in category.names}
    # `index` holds each row's number in the source file. SMOTE appends its rows, which get a marker instead.
    index = np.concatenate([train.index, np.full(len(target) - len(train), SYNTHETIC_ROW)])
    return Table({name: column.with_values(values[name]) for name, column in train.columns.items()}, index, target)


class BalanceRule(Rule):
    """Give rare classes more weight in training. Validation, test and new rows keep their real proportions."""

    fitted_classes = (Balanced,)
    # Each method's parameters, with their defaults.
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
    def claims_its_columns(self) -> bool:
        return False  # it does not keep the step's other rules off any column

    @property
    def changes_rows(self) -> bool:
        return True

    @property
    def weights_rows(self) -> bool:
        return self.method == "class_weight"

    @property
    def shifts_classes(self) -> bool:
        return True  # the model learns other class priors than the real ones, which the diagnostics correct for

    def breaks_monotonicity(self, name: str, names: list[str]) -> bool:
        return False  # no feature is transformed, so a model's monotone constraints still hold

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        if not context.n_classes:
            yield SpecError("", "`balance` needs a target with classes.")

    def check_training_part(self, train: Table) -> None:
        if self.method == "smote" and not train.names_of("number"):
            # SMOTEN, which is used without numbers, holds all pairwise distances in memory.
            what = "For SMOTE on labels alone, the number of rows"
            require_at_most(len(train), limits.SMOTE_LABEL_ROWS, what, "Use `oversample`.", "/spec/balance")

    def suits(self, column: Column) -> bool:
        return True  # a rule is fitted only if it covers some column, and by default it would cover only numbers

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        counts = np.bincount(train.y, minlength=context.n_classes)
        neighbours = min(self.k_neighbors, int(counts[counts > 0].min()) - 1) if self.method == "smote" else None
        if neighbours == 0:
            message = "A class of {columns} has one training row, so rows were repeated in place of SMOTE."
            context.warn("rare_class", [context.target or ""], message)
        return Balanced(
            step="balance", method=self.method, columns=[], class_counts=counts.tolist(), k_neighbors=neighbours
        )
