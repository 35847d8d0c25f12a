"""A resample names the rows that one fit trains on and predicts, as a fold does, and says what is kept of that fit.

It holds no rows itself. It is a small value, such as `Fold(3)`, that computes its rows from the plan (the job's data
and folds), so it is cheap to send to another process or machine. This module has the resamples that several searches
and diagnostics share. Others, such as bootstrap samples, are defined where they are used.

Three of the plan's sets of folds appear here. `main` are those that the user asked for. `diagnostic` are the first
repeat of those if it `has_few_folds` (at most ten), or else ten new folds. `outer` score a search: they are the main
folds or, under leave-one-out, the diagnostic ones.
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
    """The independent streams of random numbers. Each use has its own, so that adding one changes no other."""

    BOOTSTRAP = 1
    HALVES = 2
    TRAINING_SAMPLE = 3
    LEARNING_CURVE = 4
    VARIANCE_FORMULA = 5
    MODEL_SEED = 6

    def generator(self, plan: Plan, number: int) -> np.random.Generator:
        """Return this stream's generator for one fold or round, seeded from the job's seed and that `number`."""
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
    """The base class of resamples.

    A resample's `repr` is part of the key under which its fits are kept, so no two resamples may share one.
    """

    keeps_predictions: ClassVar[bool] = True  # if false, only the validation scores are kept
    is_reported: ClassVar[bool] = False  # if true, the job's scores may come from it, so its fits' warnings are kept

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
    """Return the folds whose fits also score their own training rows.

    Usually that is all of them. Leave-one-out fits barely differ, so ten evenly spaced ones are enough.
    """
    n_folds = len(plan.folds.main)
    count = min(n_folds, _TRAINING_SCORED_LOO_FOLDS) if plan.folds.is_leave_one_out else n_folds
    return [Fold(number * n_folds // count) for number in range(count)]


@dataclass(frozen=True)
class DiagnosticFold(Resample):
    """One of the ten folds that diagnostics use if the user asked for more, as with leave-one-out."""

    is_reported = True
    number: int

    def rows(self, plan: Plan) -> Rows:
        return Rows.of_fold(plan.folds.diagnostic, self.number)

    def scores_training(self, plan: Plan) -> bool:
        return True


def diagnostic_resamples(plan: Plan) -> list[Resample]:
    """Return the folds on which diagnostics refit. Where possible they are the job's own, so that fits are shared."""
    kind = Fold if plan.folds.has_few_folds else DiagnosticFold
    return [kind(number) for number in range(len(plan.folds.diagnostic))]


@dataclass(frozen=True)
class SampledFold(Resample):
    """One of the folds that score a search, trained on a sample if it has more than `max_rows` training rows."""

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
    units = plan.layout.units()[rows]  # each row's group or block of time, or else the row itself
    # Number the units from 0, in random order or from the latest backwards, and keep the first ones.
    ranks = shuffled_units(units, generator) if plan.layout.times is None else units.max() - units
    n_sampled_units = max(1, round(share * (ranks.max() + 1)))
    return rows[ranks < n_sampled_units]
