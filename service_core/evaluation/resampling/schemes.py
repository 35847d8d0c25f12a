"""The sets of folds that one job uses. All of them follow from the main folds, which are those that the spec asks for.

Diagnostics, such as permutation importance, and trials, which are alternative pipelines that may become advice, refit
on every fold. They get fewer folds where the main ones are too many, as under leave-one-out. A search is scored on
outer folds, and a grid search chooses on inner folds within each.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from service_core.evaluation.resampling.splits import Folds, Layout, k_folds, max_folds
from service_core.pipeline.evaluation_spec import Split

MAX_DIAGNOSTIC_FOLDS = 10
_MAX_TRIAL_FOLDS = 25
_DEFAULT_INNER_FOLDS = 5


@dataclass(frozen=True)
class FoldSchemes:
    """The job's own folds, and the cheaper or nested schemes that searches and diagnostics use."""

    main: Folds  # the folds that the user asked for
    split: Split  # the user's settings that they were made from
    seed: int

    @property
    def is_leave_one_out(self) -> bool:
        return self.split.strategy == "loo"

    @property
    def has_few_folds(self) -> bool:
        """Whether one repeat has at most `MAX_DIAGNOSTIC_FOLDS` folds, so that diagnostics can use the main folds."""
        return len(self.main) // self.main.repeats <= MAX_DIAGNOSTIC_FOLDS

    @cached_property
    def diagnostic(self) -> Folds:
        """The folds for diagnostics: the first repeat of the main folds, or ten new folds if a repeat has more."""
        if not self.has_few_folds:
            return self._k_folds(self.main.layout, MAX_DIAGNOSTIC_FOLDS)
        first_repeat = self.main.validation[: len(self.main) // self.main.repeats]
        return replace(self.main, validation=first_repeat, repeats=1)

    @property
    def trial(self) -> Folds:
        """The folds on which alternative pipelines are tried.

        They are the main folds unless those are too many. A user who follows the advice and runs the job again then
        gets the loss that the advice quoted.
        """
        return self.main if len(self.main) <= _MAX_TRIAL_FOLDS else self.diagnostic

    @property
    def outer(self) -> Folds:
        """The folds that score a search: the main ones, unless leave-one-out would repeat it for every row."""
        return self.diagnostic if self.is_leave_one_out else self.main

    def inner(self, outer: int) -> Folds:
        """Return folds within the training rows of outer fold number `outer`, as positions among those rows."""
        layout = self.main.layout.take(self.outer.train(outer))
        return self._k_folds(layout, self.split.folds or _DEFAULT_INNER_FOLDS)

    def _k_folds(self, layout: Layout, n_folds: int) -> Folds:
        return k_folds(layout, min(n_folds, max_folds(layout)), self.seed, shuffle=self.split.shuffle)
