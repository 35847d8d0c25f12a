"""Held-out rows with one feature at a time shuffled, from which each feature's importance follows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from service_core.evaluation.plan import Candidate, Plan
from service_core.metrics import row_losses
from service_core.pipeline.training import TrainedModel
from service_core.table import Array, Table

_MOST_FEATURES = 1_000
_MOST_ROWS = 2_000  # over all folds
_MOST_PREDICTIONS = 100_000
_FEWEST_ROWS = 10  # of one fold
_WILD = 100  # times the loss that nine rows in ten stay under
_BLOCK_CELLS = 1 << 20


def features_of(candidate: Candidate) -> list[str]:
    return candidate.spec.features or []


def can_shuffle(candidate: Candidate, held: Array) -> bool:
    return len(held) > 1 and len(features_of(candidate)) <= _MOST_FEATURES


def rows_per_fold(plan: Plan, n_features: int) -> int:
    return max(_FEWEST_ROWS, min(_MOST_ROWS, _MOST_PREDICTIONS // n_features) // len(plan.few_folds))


@dataclass(frozen=True)
class Shuffles:
    rows: Table
    features: list[str]
    donors: Table  # the row that each takes a shuffled value from

    @classmethod
    def of(cls, plan: Plan, candidate: Candidate, held: Array) -> "Shuffles":
        features = features_of(candidate)
        generator = np.random.default_rng([plan.spec.seed, int(held[0])])
        rows = plan.inputs_of(candidate).take(generator.permutation(held)[: rows_per_fold(plan, len(features))])
        if plan.split.column:
            # A feature may be the same throughout a fold of few groups or times.
            return cls(rows, features, plan.inputs_of(candidate).take(generator.choice(plan.layout.n_rows, len(rows))))
        return cls(rows, features, rows.take(np.roll(np.arange(len(rows)), 1)))

    def _stacks(self) -> Iterator[Table]:
        """The rows as they are, and then once for each feature; several copies at a time, since a call has a cost."""
        n_rows = len(self.rows)
        names = [None, *self.features]
        step = max(1, _BLOCK_CELLS // (n_rows * len(self.rows.columns)))
        for start in range(0, len(names), step):
            copies = {name: number for number, name in enumerate(names[start : start + step])}
            stack = self.rows.take(np.tile(np.arange(n_rows), len(copies)))
            for name, column in self.donors.columns.items():
                # A note goes with its column.
                (feature,) = self.rows.sources_of(name)
                if feature in copies:
                    first = copies[feature] * n_rows
                    stack[name].values[first : first + n_rows] = column.values
            yield stack

    def predicted_by(self, model: TrainedModel) -> Array:
        return np.concatenate([model.predict(model.steps.apply(stack)) for stack in self._stacks()])

    def increases(self, predicted: Array) -> list[float]:
        """Each feature's rise in loss."""
        n_copies = len(self.features) + 1
        losses = row_losses(np.tile(self.rows.y, n_copies), predicted).reshape(n_copies, -1)
        if predicted.ndim == 1:
            # Shuffling the cause of one wild prediction mends it, which would make the main features look useless.
            losses = losses[:, losses[0] <= _WILD * np.quantile(losses[0], 0.9)]
        means = losses.mean(axis=1)
        return [*(means[1:] - means[0]).tolist()]
