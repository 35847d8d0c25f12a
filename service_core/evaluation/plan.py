"""The plan of one job: its rows, its candidates and its folds. Every fit is determined by the plan alone.

A job runs one spec, the user's description of a pipeline, on one dataset. A candidate is a pipeline that it
cross-validates. Rows are prepared before they are split: typed, cleaned and deduplicated as the spec says. A search may
try candidates that prepare them differently, say with a number read as a category, and each such version of the same
rows is a variant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from service_core.documents.notices import Notice
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.category_codes import as_category
from service_core.evaluation.resampling.schemes import FoldSchemes
from service_core.evaluation.resampling.splits import Layout
from service_core.evaluation.thresholds import cost_threshold_after_balancing, tuned_threshold
from service_core.metrics import Predictions
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.spec import Spec
from service_core.profile.findings import find_leaks
from service_core.profile.leaks import Leak
from service_core.profile.series import find_series
from service_core.steps.base import Context
from service_core.table import Array, Table


@dataclass(frozen=True)
class Parts:
    """The prepared rows, split into the training and the test part. Both have all of the file's columns."""

    prepared: Prepared
    train: Table
    test: Table | None = None
    test_notices: list[Notice] = field(default_factory=list)  # warnings from reading a separate test dataset
    is_test_separate: bool = False  # whether the test part is another dataset, with row numbers of its own

    @cached_property
    def inputs(self) -> Table:
        """The training part's columns that the preprocessing steps receive."""
        return self.prepared.inputs(self.train)

    @cached_property
    def leaks(self) -> list[Leak]:
        """The features that almost certainly give the target away."""
        return find_leaks(self.prepared)

    @property
    def leaking_columns(self) -> list[str]:
        return [name for leak in self.leaks for name in leak.columns]

    @cached_property
    def panel_keys(self) -> list[Array]:
        """Under a time split, the ways to divide the training rows into time series, such as by store.

        Each array has one series code for each row. The list is empty if the rows form a single series.
        """
        assert self.prepared.split_units is not None and self.prepared.target is not None
        times = self.prepared.split_units[self.train.index]  # under a time split, a row's unit is its time
        time_ranks = np.unique(times, return_inverse=True)[1]
        return find_series(self.train.without({self.prepared.target.name}), time_ranks)


@dataclass(frozen=True)
class Plan:
    """What a job will fit, and on which rows. `study.planning.make_plan` builds it."""

    spec: Spec  # with its defaults resolved
    variants: list[Parts]  # indexed by `Candidate.variant`; the first is that of the user's own spec
    grid: list[Candidate]  # the points of a grid search, rejected ones included; otherwise the spec alone
    layout: Layout  # the strata, groups or times of the training rows
    schemes: FoldSchemes | None  # the job's sets of folds, or None if the job has no cross-validation
    unset_keys: frozenset[str] = frozenset()  # spec keys that the user left out, for the automatic search to choose
    other_features: Sequence[Candidate] = ()  # for that search: the spec with text features, or codes as categories

    @property
    def parts(self) -> Parts:
        """The training and the test part, as the user's own spec prepares them."""
        return self.variants[0]

    @property
    def candidates(self) -> list[Candidate]:
        """The candidates of `grid` that passed the checks."""
        return [candidate for candidate in self.grid if not candidate.problem]

    @property
    def has_folds(self) -> bool:
        return self.schemes is not None

    @property
    def folds(self) -> FoldSchemes:
        """`schemes`, for callers that know that the job has cross-validation."""
        assert self.schemes is not None
        return self.schemes

    @property
    def split(self) -> Split:
        assert self.spec.split is not None
        return self.spec.split

    @property
    def y(self) -> Array:
        """The training part's targets. Classes are codes from 0."""
        return self.parts.train.y

    @property
    def n_classes(self) -> int:
        """The number of classes, or 0 for regression."""
        target = self.parts.prepared.target
        return target.n_classes if target else 0

    @property
    def squared_error_metric(self) -> str:
        """The name of the job's squared-error metric: `brier` for classification, and `mse` for regression.

        It decomposes into bias and variance, and pipelines are compared by it unless a search names another metric.
        """
        return "brier" if self.n_classes else "mse"

    def parts_of(self, candidate: Candidate) -> Parts:
        """Return the training and the test part, as this candidate prepares them."""
        return self.variants[candidate.variant]

    def inputs_of(self, candidate: Candidate) -> Table:
        """Return a candidate's training rows, with its own changes to the features.

        Its `blanked` values become missing, its `categorical` numbers become categories, and its `hidden` features are
        left out.
        """
        inputs = self.parts_of(candidate).inputs
        for name, value in candidate.blanked:
            inputs = inputs.updated({name: inputs[name].blanked(inputs[name].values == value)})
        inputs = inputs.updated({name: as_category(inputs[name]) for name in candidate.categorical})
        return inputs.without(candidate.hidden) if candidate.hidden else inputs

    def context_of(self, candidate: Candidate) -> Context:
        """Return what a candidate's steps and model need to know about the job, such as its classes and its seed."""
        return self.parts_of(candidate).prepared.context(candidate.spec)

    @property
    def balances_classes(self) -> bool:
        """Whether some candidate trains on other class shares than the real ones."""
        return any(rule.shifts_classes for candidate in self.candidates for rule in candidate.spec.active_rules())

    @property
    def learns_threshold(self) -> bool:
        """Whether the decision threshold is learned from predictions, and is not fixed by the spec alone."""
        return isinstance(self.spec.threshold, str) or bool(self.spec.costs and self.balances_classes)

    def threshold_for(self, y: Array, probabilities: Array) -> float | None:
        """Return the decision threshold that the spec asks for, given one model's predictions.

        The spec gives a number, the name of a metric to tune for, or the `costs` of the two kinds of error. With none
        of those the result is None, and the most probable class is predicted.
        """
        spec = self.spec
        if isinstance(spec.threshold, str):
            return tuned_threshold(y == self._positive_class, probabilities[:, self._positive_class], spec.threshold)
        if spec.costs and self.balances_classes:
            # Balancing shifts the model's probabilities, so the threshold that the costs imply may have to shift too.
            return cost_threshold_after_balancing(
                spec.costs, priors=np.bincount(self.y), positive=self._positive_class, y=y, probabilities=probabilities
            )
        return spec.costs.threshold if spec.costs else spec.threshold

    def predictions(self, y: Array, predicted: Array) -> Predictions:
        """Pair targets with predictions for scoring, with a threshold that is chosen on these same rows.

        That suits training scores, and comparisons within a search. Reported scores use `predictions_at`.
        """
        return self.predictions_at(y, predicted, self.threshold_for(y, predicted))

    def predictions_at(self, y: Array, predicted: Array, threshold: float | Array | None) -> Predictions:
        """Pair targets with predictions for scoring, with a given decision threshold."""
        return Predictions(y, predicted, positive=self._positive_class, threshold=threshold, costs=self.spec.costs)

    @property
    def _positive_class(self) -> int:
        target = self.parts.prepared.target
        assert target is not None
        return target.positive
