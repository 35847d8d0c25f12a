"""A resample names the rows that one fit trains on and predicts, as a fold does, and says what is kept of that fit.

It is a small value that computes its rows from the plan, which holds the job's data and folds, so it can be sent to
another process or machine. This module has the folds that several searches and diagnostics share. Each of those may
define resamples of its own.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, NamedTuple

import numpy as np

from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.splits import Folds, shuffled_units
from service_core.table import Array

_TRAINING_SCORED_LOO_FOLDS = 10


class Stream(IntEnum):
    """Each use of random numbers has a stream of its own, so that adding one changes no other."""

    BOOTSTRAP = 1
    HALVES = 2
    TRAINING_SAMPLE = 3
    LEARNING_CURVE = 4
    VARIANCE_FORMULA = 5
    MODEL_SEED = 6

    def generator(self, plan: Plan, number: int) -> np.random.Generator:
        return np.random.default_rng([plan.spec.seed, self.value, number])


class Rows(NamedTuple):
    """The rows of one fit, as positions in the training part."""

    train: Array
    validation: Array

    @classmethod
    def of_fold(cls, folds: Folds, number: int) -> "Rows":
        return cls(folds.train(number), folds.validation[number])


@dataclass(frozen=True)
class Resample:
    """The base class of resamples. A resample's `repr` is its identity, so it must tell it from every other."""

    keeps_predictions: ClassVar[bool] = True  # if false, only the validation scores are kept
    is_reported: ClassVar[bool] = False  # whether the job's own scores may come from it, so that its warnings matter

    def rows(self, plan: Plan) -> Rows:
        raise NotImplementedError

    def model_seed(self, plan: Plan) -> int:
        """Return the seed of the model's own random draws."""
        return plan.spec.seed

    def scores_training(self, plan: Plan) -> bool:
        """Whether the fit also scores its own training rows."""
        return False


@dataclass(frozen=True)
class Fold(Resample):
    """One of the folds that the spec asks for."""

    is_reported = True
    number: int

    def rows(self, plan: Plan) -> Rows:
        return Rows.of_fold(plan.folds.main, self.number)

    def scores_training(self, plan: Plan) -> bool:
        return not plan.folds.is_leave_one_out or self in training_scored_folds(plan)


def training_scored_folds(plan: Plan) -> list[Fold]:
    """Return the folds that score their training rows. Leave-one-out folds barely differ, so ten are enough."""
    n_folds = len(plan.folds.main)
    count = min(n_folds, _TRAINING_SCORED_LOO_FOLDS) if plan.folds.is_leave_one_out else n_folds
    return [Fold(number * n_folds // count) for number in range(count)]


@dataclass(frozen=True)
class DiagnosticFold(Resample):
    """One of the ten folds that stand in for the main folds of a job that has more."""

    is_reported = True
    number: int

    def rows(self, plan: Plan) -> Rows:
        return Rows.of_fold(plan.folds.diagnostic, self.number)

    def scores_training(self, plan: Plan) -> bool:
        return True


def diagnostic_folds(plan: Plan) -> list[Resample]:
    """Return the resamples of `FoldSchemes.diagnostic`. They are the main folds where possible, to share fits."""
    kind = Fold if plan.folds.has_few else DiagnosticFold
    return [kind(number) for number in range(len(plan.folds.diagnostic))]


@dataclass(frozen=True)
class SampledFold(Resample):
    """One of the outer folds, training on a sample if it has more than `max_rows` training rows."""

    is_reported = True
    number: int
    max_rows: int

    def rows(self, plan: Plan) -> Rows:
        return limit_training_rows(plan, plan.folds.outer, self.number, self.max_rows)


def sampled_folds(plan: Plan, max_rows: int) -> list[Resample]:
    return [SampledFold(number, max_rows) for number in range(len(plan.folds.outer))]


def limit_training_rows(plan: Plan, folds: Folds, number: int, max_rows: int) -> Rows:
    """Return a fold's rows, with its training rows sampled down to about `max_rows`."""
    train, validation = Rows.of_fold(folds, number)
    generator = Stream.TRAINING_SAMPLE.generator(plan, number)
    return Rows(sample_rows(plan, train, max_rows / len(train), generator), validation)


def sample_rows(plan: Plan, rows: Array, share: float, generator: np.random.Generator) -> Array:
    """Return a share of `rows`: random rows, random whole groups or, under a time split, the latest rows."""
    units = plan.layout.units()[rows]
    ranks = shuffled_units(units, generator) if plan.layout.times is None else units.max() - units
    return rows[ranks < max(1, round(share * (ranks.max() + 1)))]
