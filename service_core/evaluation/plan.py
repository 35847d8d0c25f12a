"""The plan of one job: its candidates, its parts and its folds. Every fit follows from the plan alone."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from service_core.documents.notices import Notice
from service_core.evaluation.resampling.splits import Folds, Layout, k_folds, most_folds
from service_core.labels import names_an_entity
from service_core.metrics import Predictions
from service_core.models.base import Model
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.spec import FITTED_STEPS, Spec
from service_core.problems import Problem
from service_core.profile.dependence import Dependence, find_dependence, is_low_cardinality, is_recognisable
from service_core.profile.findings import find_leaks
from service_core.profile.leaks import Leak
from service_core.profile.series import find_series
from service_core.steps.base import Context
from service_core.table import Array, Table

_MOST_FEW_FOLDS = 10
_MOST_TRIAL_FOLDS = 25
# A loss that is reached with fewer training rows still bounds the noise.
MOST_TRIAL_ROWS = 20_000


@dataclass(frozen=True)
class Parts:
    """Prepared rows in their parts, each with all of the file's columns."""

    prepared: Prepared
    train: Table
    test: Table | None = None
    test_notices: list[Notice] = field(default_factory=list)
    is_test_separate: bool = False  # from a test dataset, and so numbered in another file

    @cached_property
    def inputs(self) -> Table:
        return self.prepared.inputs(self.train)

    @cached_property
    def leaks(self) -> list[Leak]:
        return find_leaks(self.prepared)

    @property
    def leaking_columns(self) -> list[str]:
        return [name for leak in self.leaks for name in leak.columns]


@dataclass(frozen=True)
class Candidate:
    """A pipeline and a model to fit. It holds no rows, so it is cheap to send to another process."""

    spec: Spec  # resolved
    variant: int = 0  # which of the plan's `variants` holds its rows
    hidden: frozenset[str] = frozenset()  # features that it is fitted without

    @property
    def model(self) -> Model:
        assert self.spec.model is not None
        return self.spec.model

    @cached_property
    def steps_key(self) -> str:
        """Equal for candidates that differ only in the model, which can share their fitted steps."""
        return _digest(f"{self.variant}{sorted(self.hidden)}{self.spec.model_dump_json(include=set(FITTED_STEPS))}")

    @cached_property
    def key(self) -> str:
        """Equal for candidates that are the same, so that nothing is fitted twice."""
        return _digest(self.steps_key + self.model.model_dump_json())

    @cached_property
    def shares(self) -> list[tuple[float, "Candidate"]]:
        """The single models whose weighted predictions add up to its own."""
        return [(weight, replace(self, spec=spec)) for weight, spec in self.spec.shares()]

    def changed(self, **keys: Any) -> "Candidate":
        return replace(self, spec=self.spec.model_copy(update=keys))

    def hiding(self, *names: str) -> "Candidate":
        # A column that a rule consults has to stay.
        consulted = [name for rule in self.spec.active_rules() for name in rule.consulted_columns().values()]
        return replace(
            self, hidden=self.hidden | set(names).intersection(self.spec.features or ()).difference(consulted)
        )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


@dataclass(frozen=True)
class GridPoint:
    """One combination of a search's grid; without a search, the spec itself."""

    params: dict[str, Any]
    candidate: Candidate | None
    problem: Problem | None = None  # why it cannot run on this data


@dataclass(frozen=True)
class Plan:
    spec: Spec  # resolved
    variants: list[Parts]  # the same rows, as the spec prepares them and then as a search's candidates do
    grid: list[GridPoint]
    layout: Layout  # of the training part
    folds: Folds | None
    open_keys: frozenset[str] = frozenset()  # those that the user did not write, and `auto` may choose
    with_text: Candidate | None = None  # for `auto`: the spec with the file's text columns among its features

    @property
    def is_auto(self) -> bool:
        return bool(self.spec.search and self.spec.search.auto)

    @property
    def parts(self) -> Parts:
        return self.variants[0]

    @cached_property
    def candidates(self) -> list[Candidate]:
        return [point.candidate for point in self.grid if point.candidate]

    def parts_of(self, candidate: Candidate) -> Parts:
        return self.variants[candidate.variant]

    def inputs_of(self, candidate: Candidate) -> Table:
        inputs = self.parts_of(candidate).inputs
        return inputs.without(candidate.hidden) if candidate.hidden else inputs

    def context_of(self, candidate: Candidate) -> Context:
        return self.parts_of(candidate).prepared.context(candidate.spec)

    @property
    def split(self) -> Split:
        assert self.spec.split is not None
        return self.spec.split

    @property
    def y(self) -> Array:
        return self.parts.train.y

    @cached_property
    def panel_keys(self) -> list[Array]:
        """Under a time split: each row's series, for each way in which the rows form several."""
        times = self.layout.times
        return [] if times is None else find_series(self.parts.train.without({self.spec.target}), times)

    @property
    def n_classes(self) -> int:
        target = self.parts.prepared.target
        return target.n_classes if target else 0

    @cached_property
    def balances(self) -> bool:
        return any(rule.shifts_classes for each in self.candidates for rule in each.spec.active_rules())

    @property
    def smooth_loss(self) -> str:
        """The loss that decomposes like squared error."""
        return "brier" if self.n_classes else "mse"

    def predictions(self, y: Array, predicted: Array) -> Predictions:
        target = self.parts.prepared.target
        assert target is not None
        return Predictions(y, predicted, target.positive, self.spec.threshold)

    @property
    def rounds(self) -> int:
        """The most bootstrap rounds. In time each fold needs two, since it alone predicts its rows."""
        rounds = (self.spec.bias_variance.rounds or 0) if self.folds else 0
        return max(rounds, 2 * len(self.few_folds)) if rounds and self.layout.times is not None else rounds

    @property
    def cv(self) -> Folds:
        assert self.folds is not None
        return self.folds

    @property
    def is_leave_one_out(self) -> bool:
        return self.split.strategy == "loo"

    def _folds(self, layout: Layout, count: int, repeats: int = 1) -> Folds:
        count = min(count, most_folds(layout))
        return k_folds(layout, count, self.spec.seed, repeats=repeats, shuffle=self.split.shuffle)

    @property
    def has_few_folds(self) -> bool:
        return len(self.cv) // self.cv.repeats <= _MOST_FEW_FOLDS

    @cached_property
    def few_folds(self) -> Folds:
        """For fits beside the main ones: the job's own first repeat, or ten folds if that has more."""
        if not self.has_few_folds:
            return self._folds(self.layout, _MOST_FEW_FOLDS)
        return replace(self.cv, validation=self.cv.validation[: len(self.cv) // self.cv.repeats], repeats=1)

    @cached_property
    def outer_folds(self) -> Folds:
        """The folds on which a search is itself scored."""
        return self.few_folds if self.is_leave_one_out else self.cv

    @property
    def reported_folds(self) -> Folds:
        """Those of the scores that the job reports."""
        return self.outer_folds if self.spec.search else self.cv

    def inner_folds(self, outer: int) -> Folds:
        """Folds within one outer fold's training rows, as positions among those."""
        return self._folds(self.layout.take(self.outer_folds.train(outer)), self.split.folds or 5)

    @property
    def trial_folds(self) -> Folds:
        return self.cv if len(self.cv) <= _MOST_TRIAL_FOLDS else self.few_folds

    @property
    def how_trials_differ(self) -> str | None:
        """None if they are run just as the job is."""
        differences = []
        if self.trial_folds is not self.cv:
            differences.append(f"{len(self.trial_folds)} folds")
        if self.layout.n_rows > MOST_TRIAL_ROWS:
            differences.append(f"a sample of at most {MOST_TRIAL_ROWS:,} training rows")
        return f"The other fits used {' and '.join(differences)}." if differences else None

    @cached_property
    def dependence(self) -> list[Dependence]:
        """Groups and time order that the split does not honour."""
        if not self.parts.prepared.target:
            return []
        return find_dependence(self.parts.prepared, self.split, self.parts.leaking_columns)

    def _has_something_at_stake(self, found: Dependence) -> bool:
        """Not for a feature such as a grade, which the other features do not give away. That saves fifteen fits."""
        features = self.parts.prepared.roles.features
        is_plain = found.column in features and not names_an_entity(found.column)
        if not is_plain or not is_low_cardinality(found, len(self.parts.prepared.table)):
            return True
        train = self.parts.train
        return is_recognisable(train.only(features).without({found.column}), train[found.column])

    @cached_property
    def other_folds(self) -> dict[Dependence, Folds]:
        """The folds that would honour each, where the training part allows them."""
        found = {}
        for each in filter(self._has_something_at_stake, self.dependence if self.folds else ()):
            values = self.parts.train[each.column].values
            if each.strategy == "group":
                layout = Layout(len(values), groups=values)
            else:
                # Rows without a time count as the earliest, and so are never scored.
                layout = Layout(len(values), times=np.nan_to_num(values, nan=np.fmin.reduce(values)))
            layout = layout.take(np.arange(len(values)))
            if most_folds(layout) >= 2:
                found[each] = k_folds(layout, min(5, most_folds(layout)), self.spec.seed)
        return found
