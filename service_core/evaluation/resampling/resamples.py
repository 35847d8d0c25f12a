"""The sets of rows that fits are made on. Each resample knows its rows, and what is kept of a fit on them."""

import zlib
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from service_core.evaluation.plan import MOST_TRIAL_ROWS, Candidate, Plan
from service_core.evaluation.resampling.splits import Folds, block_bootstrap, bootstrap, shuffled_units
from service_core.profile.dependence import Dependence
from service_core.table import Array

MOST_AUTO_ROWS = 100_000
_SCORED_LOO_FOLDS = 10
# Each kind draws from a random stream of its own.
_BOOTSTRAP, _HALF, _TRIAL, _CURVE, _ONE_FIT, _MODEL = range(1, 7)


class Rows(NamedTuple):
    """Positions in the training part."""

    train: Array
    held: Array


@dataclass(frozen=True)
class Resample:
    keeps_predictions: ClassVar[bool] = True  # or else only their scores
    keeps_notices: ClassVar[bool] = False
    is_for_variance: ClassVar[bool] = False  # then a forest can do with fewer trees

    def rows(self, plan: Plan) -> Rows:
        raise NotImplementedError

    def model_seed(self, plan: Plan) -> int:
        """A model's own random draws are a part of its variance, so each fit that measures it gets fresh ones."""
        if not self.is_for_variance:
            return plan.spec.seed
        return int(_generator(plan, _MODEL, zlib.crc32(repr(self).encode())).integers(2**31))

    def scores_training(self, plan: Plan) -> bool:
        return False

    def explains(self, plan: Plan, candidate: Candidate) -> bool:
        """Whether the fit also predicts its held-out rows with each feature shuffled."""
        return False


@dataclass(frozen=True)
class Fold(Resample):
    """One of the job's own folds."""

    keeps_notices = True
    number: int

    def rows(self, plan: Plan) -> Rows:
        return _fold_rows(plan.cv, self.number)

    def scores_training(self, plan: Plan) -> bool:
        return not plan.is_leave_one_out or self in training_scored_folds(plan)

    def explains(self, plan: Plan, candidate: Candidate) -> bool:
        return plan.rounds > 0 and candidate.key == plan.candidates[0].key and self in explained_folds(plan)


@dataclass(frozen=True)
class ExplainedFold(Resample):
    """A fold that is fitted again to measure importance: after a search, or where the job has many folds."""

    number: int

    def rows(self, plan: Plan) -> Rows:
        return _fold_rows(plan.few_folds, self.number)

    def scores_training(self, plan: Plan) -> bool:
        return True

    def explains(self, plan: Plan, candidate: Candidate) -> bool:
        return True


def explained_folds(plan: Plan) -> list[Resample]:
    is_own = plan.has_few_folds and not plan.spec.search and not plan.is_leave_one_out
    kind = Fold if is_own else ExplainedFold
    return [kind(number) for number in range(len(plan.few_folds))]


def training_scored_folds(plan: Plan) -> list[Fold]:
    """The folds whose training rows are scored too. Under leave-one-out they barely differ, so ten will do."""
    count = min(len(plan.cv), _SCORED_LOO_FOLDS) if plan.is_leave_one_out else len(plan.cv)
    return [Fold(number * len(plan.cv) // count) for number in range(count)]


@dataclass(frozen=True)
class EachRowLeftOut(Resample):
    """All of leave-one-out's folds at once, for a candidate whose predictions follow from one fit."""


@dataclass(frozen=True)
class OuterFold(Resample):
    """A fold on which a search is itself scored, where the job's own folds are single rows."""

    keeps_notices = True
    number: int

    def rows(self, plan: Plan) -> Rows:
        return _fold_rows(plan.outer_folds, self.number)

    def scores_training(self, plan: Plan) -> bool:
        return True


def outer_folds(plan: Plan) -> list[Resample]:
    kind = OuterFold if plan.is_leave_one_out else Fold
    return [kind(number) for number in range(len(plan.outer_folds))]


@dataclass(frozen=True)
class AutoFold(Resample):
    """A fold on which `auto` tries its options, with a limited number of training rows."""

    keeps_notices = True
    number: int

    def rows(self, plan: Plan) -> Rows:
        pool, held = _fold_rows(plan.outer_folds, self.number)
        return Rows(_sample(plan, pool, MOST_AUTO_ROWS / len(pool), _generator(plan, _TRIAL, self.number)), held)


def auto_folds(plan: Plan) -> list[Resample]:
    return [AutoFold(number) for number in range(len(plan.outer_folds))]


@dataclass(frozen=True)
class InnerFold(Resample):
    """A fold within an outer fold's training rows."""

    keeps_predictions = False
    outer: int
    number: int

    def rows(self, plan: Plan) -> Rows:
        pool = plan.outer_folds.train(self.outer)
        inner = _fold_rows(plan.inner_folds(self.outer), self.number)
        return Rows(pool[inner.train], pool[inner.held])


def inner_folds(plan: Plan, outer: int) -> list[InnerFold]:
    return [InnerFold(outer, number) for number in range(len(plan.inner_folds(outer)))]


@dataclass(frozen=True)
class Bootstrap(Resample):
    """As many rows or whole groups as a fold trains on, drawn with replacement; and those that were not drawn."""

    is_for_variance = True
    number: int
    block: int = 0  # in time: how many neighbouring times are drawn together

    def rows(self, plan: Plan) -> Rows:
        generator = _generator(plan, _BOOTSTRAP, self.number)
        if plan.layout.times is None:
            share = plan.reported_folds.mean_training_rows / plan.layout.n_rows
            return Rows(*bootstrap(plan.layout.units(), share, generator))
        # Blocks of a fold's past are resampled, and its future is predicted.
        past, future = _fold_rows(plan.few_folds, self.number % len(plan.few_folds))
        return Rows(past[block_bootstrap(plan.layout.times[past], self.block, generator)], future)


@dataclass(frozen=True)
class OneFit(Resample):
    """The training part, or a sample of it, for a model whose variance follows from one fit."""

    def rows(self, plan: Plan) -> Rows:
        pool = np.arange(plan.layout.n_rows)
        train = _sample(plan, pool, MOST_TRIAL_ROWS / len(pool), _generator(plan, _ONE_FIT, 0))
        return Rows(train, train[:0])


@dataclass(frozen=True)
class Half(Resample):
    """One of two disjoint halves of a fold's training rows."""

    is_for_variance = True
    fold: int
    side: int

    def rows(self, plan: Plan) -> Rows:
        pool, held = _fold_rows(plan.few_folds, self.fold)
        if plan.layout.times is not None:
            # Neighbouring times are alike, so only an earlier and a later half are nearly independent.
            times = plan.layout.times[pool]
            return Rows(pool[(times > times.max() // 2) == self.side], held)
        units = shuffled_units(plan.layout.units()[pool], _generator(plan, _HALF, self.fold))
        return Rows(pool[units % 2 == self.side], held)


@dataclass(frozen=True)
class FewFold(Resample):
    """One of ten folds, where the job has more."""

    number: int

    def rows(self, plan: Plan) -> Rows:
        return _fold_rows(plan.few_folds, self.number)


def few_folds(plan: Plan) -> list[Resample]:
    """The job's own folds where those will do, so that a fit which both need is made once."""
    kind = Fold if plan.has_few_folds else FewFold
    return [kind(number) for number in range(len(plan.few_folds))]


@dataclass(frozen=True)
class TrialFold(Resample):
    """A fold for trying other specs, with a limited number of training rows."""

    number: int

    def rows(self, plan: Plan) -> Rows:
        pool, held = _fold_rows(plan.trial_folds, self.number)
        return Rows(_sample(plan, pool, MOST_TRIAL_ROWS / len(pool), _generator(plan, _TRIAL, self.number)), held)

    def scores_training(self, plan: Plan) -> bool:
        return True


def trial_folds(plan: Plan) -> list[Resample]:
    kind = TrialFold if plan.how_trials_differ else Fold
    return [kind(number) for number in range(len(plan.trial_folds))]


@dataclass(frozen=True)
class OtherSplitFold(Resample):
    """A fold that honours groups or a time order which the job's split does not."""

    dependence: Dependence
    number: int

    def rows(self, plan: Plan) -> Rows:
        return _fold_rows(plan.other_folds[self.dependence], self.number)


def other_split(plan: Plan, dependence: Dependence) -> list[Resample]:
    return [OtherSplitFold(dependence, number) for number in range(len(plan.other_folds.get(dependence, ())))]


@dataclass(frozen=True)
class CurveSample(Resample):
    """Some of a fold's training rows, for one point of the learning curve."""

    keeps_predictions = False
    fold: int
    point: int

    def rows(self, plan: Plan) -> Rows:
        assert plan.spec.learning_curve is not None
        pool, held = _fold_rows(plan.few_folds, self.fold)
        share = 0.1 + 0.9 * self.point / (plan.spec.learning_curve.points - 1)
        return Rows(_sample(plan, pool, max(share, 5 / len(pool)), _generator(plan, _CURVE, self.fold)), held)

    def scores_training(self, plan: Plan) -> bool:
        return True


def _fold_rows(folds: Folds, number: int) -> Rows:
    return Rows(folds.train(number), folds.validation[number])


def _generator(plan: Plan, stream: int, number: int) -> np.random.Generator:
    return np.random.default_rng([plan.spec.seed, stream, number])


def _sample(plan: Plan, pool: Array, share: float, generator: np.random.Generator) -> Array:
    """Whole units at random or, in time, the latest ones."""
    units = plan.layout.units()[pool]
    ranks = shuffled_units(units, generator) if plan.layout.times is None else units.max() - units
    return pool[ranks < max(1, round(share * (ranks.max() + 1)))]
