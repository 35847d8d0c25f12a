"""The rounds of an automatic search, and its result."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest

import numpy as np

from service_core import limits
from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.diagnostics.verdict import is_better
from service_core.evaluation.engine.tasks import Outcomes, Task
from service_core.evaluation.plan import Candidate, Plan
from service_core.evaluation.resampling.resamples import auto_folds
from service_core.evaluation.search.auto.ensemble_selection import Picker, Weights
from service_core.evaluation.search.auto.options import (
    Option,
    Shape,
    first_options,
    longer_boosting,
    other_penalties,
    other_steps,
)
from service_core.models.boosting import Boosting
from service_core.pipeline.checks import check_job
from service_core.pipeline.spec import FITTED_STEPS, Blend, Member
from service_core.problems import Problem

_MOST_IN_A_ROUND = 10
_WORTH_GOING_ON = 0.03  # of the loss
_NEAR = 1.15  # times the leader's loss
_BOOSTING_SECONDS = (0.45, 0.6)  # for one fold in each round, by formula


@dataclass(frozen=True)
class Entry:
    """An option that has been tried."""

    option: Option
    held: OutOfFold

    @property
    def loss(self) -> float:
        return float(self.held.losses().mean())


class AutoSearch:
    """All that it tries follows from the plan and the outcomes, so any worker can go on with it."""

    def __init__(self, plan: Plan, outcomes: Outcomes) -> None:
        self._plan = plan
        self._outcomes = outcomes
        self._chooses_model = "model" in plan.open_keys
        self._variant = 0
        self._seen: set[str] = set()
        self._names: set[str] = set()
        self.entries: list[Entry] = []
        self.failures: list[tuple[Option, Problem]] = []

    def waves(self) -> Iterator[list[Task]]:
        """The caller adds each wave's outcomes before it asks for the next."""
        plan = self._plan
        plain = start = Option("linear" if self._chooses_model else "as written", plan.candidates[0])
        if plan.with_text:
            with_text = Option(f"{plain.name}, with text", plan.with_text, plain)
            yield from self._round([plain, with_text])
            if len(self.entries) == 2 and is_better(self.entries[1].held, self.entries[0].held):
                start = with_text
        self._variant = start.candidate.variant
        shape = Shape.of(plan, start.candidate)
        if self._chooses_model:
            yield from self._round([plain, *first_options(start, shape, may_clip="outliers" in plan.open_keys)])
        else:
            yield from self._round([plain, *other_steps(start, shape)])
        if not self.contenders:
            raise self.failures[0][1]

        leader = self._leader()
        # Beside the leader, the option that adds most to a blend; on a large table, that is not worth its fits.
        helpers = [] if shape.is_large else [each for each in self._useful() if each is not leader][:1]
        yield from self._round(self._neighbours([leader, *helpers], shape), _MOST_IN_A_ROUND)
        further = self._neighbours([self._leader()], shape) if self._has_gained_on(leader) else []
        yield from self._round(further, _MOST_IN_A_ROUND // 2)
        if self._chooses_model:
            yield from self._lengthen_boosting(shape)

    def _neighbours(self, entries: list[Entry], shape: Shape) -> list[Option]:
        """Each one's in turn."""
        found = []
        for entry in entries:
            penalties = other_penalties(entry.option) if self._chooses_model else ()
            found.append([*penalties, *other_steps(entry.option, shape)])
        return [option for option in chain.from_iterable(zip_longest(*found)) if option]

    def _lengthen_boosting(self, shape: Shape) -> Iterator[list[Task]]:
        """It is the costly part, so only the best boosting goes on, and only while it is of use."""
        for seconds in _BOOSTING_SECONDS:
            boosted = [each for each in self.contenders if isinstance(each.option.candidate.model, Boosting)]
            best = min(boosted, key=lambda each: each.loss, default=None)
            leader = self._leader()
            if best is None or best.loss > _NEAR * leader.loss:
                return
            yield from self._round(longer_boosting(best.option, shape, seconds))
            if not self._has_gained_on(leader):
                return

    def _has_gained_on(self, earlier_leader: Entry) -> bool:
        return self._leader().loss < (1 - _WORTH_GOING_ON) * earlier_leader.loss

    def _useful(self) -> list[Entry]:
        return [self.contenders[position] for position in self._picker().greedy_blend()]

    def _round(self, wanted: Iterable[Option], most: int = limits.AUTO_OPTIONS) -> Iterator[list[Task]]:
        options: list[Option] = []
        for option in wanted:
            is_full = len(options) >= most or len(self._seen) >= limits.AUTO_OPTIONS
            is_new = option.candidate.key not in self._seen and option.name not in self._names
            if is_new and not is_full and self._is_allowed(option):
                self._names.add(option.name)
                self._seen.add(option.candidate.key)
                options.append(option)
        folds = auto_folds(self._plan)
        yield [Task(fold, [option.candidate for option in options]) for fold in folds]
        for option in options:
            try:
                fits = [self._outcomes.of(fold, option.candidate) for fold in folds]
                self.entries.append(Entry(option, OutOfFold.joined(self._plan, self._plan.outer_folds, fits)))
            except Problem as problem:
                self.failures.append((option, problem))

    def _is_allowed(self, option: Option) -> bool:
        """Whether it leaves what the user wrote as it is, and can run."""
        plan = self._plan
        spec = option.candidate.spec
        if any(getattr(spec, key) != getattr(plan.spec, key) for key in FITTED_STEPS if key not in plan.open_keys):
            return False
        with suppress(Problem):
            rows = plan.inputs_of(option.candidate)
            check_job(spec, rows.only(spec.features or ()), plan.context_of(option.candidate))
            option.candidate.model.check_size(len(plan.outer_folds.train(0)), len(rows))
            return True
        return False

    @property
    def contenders(self) -> list[Entry]:
        """A blend's members share their features, so only the options on the chosen ones compete."""
        return [entry for entry in self.entries if entry.option.candidate.variant == self._variant]

    def _leader(self) -> Entry:
        return min(self.contenders, key=lambda entry: entry.loss)

    def _picker(self) -> Picker:
        assert self._plan.spec.search is not None
        metric = self._plan.spec.search.metric or self._plan.smooth_loss
        return Picker([entry.held for entry in self.contenders], metric, may_blend=self._chooses_model)

    @classmethod
    def finished(cls, plan: Plan, outcomes: Outcomes) -> "Choice":
        search = cls(plan, outcomes)
        for _ in search.waves():
            pass
        return Choice(plan, search.entries, search.failures, search.contenders, search._picker())


@dataclass(frozen=True)
class Choice:
    plan: Plan
    entries: list[Entry]
    failures: list[tuple[Option, Problem]]
    contenders: list[Entry]
    picker: Picker

    @cached_property
    def weights(self) -> Weights:
        return self.picker.choose()

    @cached_property
    def fold_weights(self) -> list[Weights]:
        """What is chosen without each fold's rows."""
        return [self.picker.choose(without_fold=fold) for fold in range(len(self.plan.outer_folds))]

    def candidate(self, weights: Weights) -> Candidate:
        """A blend takes the steps of its heaviest member, and the others list where they differ."""
        shares = [(weight, self.contenders[position].option.candidate) for position, weight in weights.items()]
        heaviest = shares[0][1]
        if len(shares) == 1:
            return heaviest
        members = []
        for weight, each in shares:
            steps = {step: getattr(each.spec, step) for step in FITTED_STEPS}
            own = {step: rules for step, rules in steps.items() if rules != getattr(heaviest.spec, step)}
            members.append(Member(model=each.model, weight=round(weight, 4), **own))
        return heaviest.changed(model=Blend(method="blend", members=members))

    @cached_property
    def own_held(self) -> OutOfFold:
        """The winner's predictions, which the choosing has flattered."""
        rows = np.arange(len(self.contenders[0].held.rows))
        fits = [fit for position in self.weights for fit in self.contenders[position].held.outcomes]
        return OutOfFold(self.plan, self.plan.outer_folds, self.picker.predicted(self.weights, rows), fits)

    @cached_property
    def honest_held(self) -> OutOfFold:
        """Each fold's predictions, from what was chosen without it."""
        by_fold = [
            self.picker.predicted(each, self.picker.rows_of(fold)) for fold, each in enumerate(self.fold_weights)
        ]
        return OutOfFold(self.plan, self.plan.outer_folds, np.concatenate(by_fold), self.own_held.outcomes)
