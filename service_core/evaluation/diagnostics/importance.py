"""Permutation importance: the rise in validation loss when one feature's values are shuffled (Breiman, 2001).

A feature is permuted before the preprocessing steps, so all columns that are made from it move together. Highly
correlated features are permuted together too. A linear model can give two such features large weights that cancel, and
permuting one alone would then make it look dominant.

The winner is the pipeline that the job keeps. Fitted models are not stored for the folds, so the permuting is done by a
probe: a measurement that runs right after a fold's fit.

The plan holds the job's rows, spec and folds. The diagnostic folds are one repeat of the job's folds, or ten new ones
if a repeat has more. The job runs the tasks of `early_tasks` beside its own folds, and those of `waves` once the winner
is known. `result` then reads their measurements from `outcomes`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from service_core.documents.analysis import Importance
from service_core.documents.result import JobResult
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.engine.tasks import FitTask, Probe, TrainedCandidate, Wave
from service_core.evaluation.intervals import corrected_interval
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import Rows, diagnostic_resamples
from service_core.metrics import row_losses
from service_core.pipeline.saved import FittedPipeline
from service_core.steps.statistics import standardised
from service_core.table import Table

_MAX_FEATURES = 1_000  # with more, importance is not measured, since each feature needs predictions of its own
# Limits on the sampled rows, and on those rows times the features, for all folds together.
_MAX_ROWS = 2_000
_MAX_PREDICTIONS = 100_000
_MIN_ROWS_PER_FOLD = 10
_OUTLYING_LOSS = 100  # a row is ignored if its loss is over this multiple of the 90th percentile of the losses
_MIN_CORRELATION = 0.8  # features that are more correlated than this are permuted together
_BATCH_CELLS = 1 << 20  # the cells in one call of the model, which bounds the memory


class PermutationImportance(Diagnostic):
    """Computes the `importance` field of the job's result: each feature's mean rise in loss over the folds."""

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        return len(plan.folds.diagnostic)

    @classmethod
    def early_tasks(cls, plan: Plan) -> Wave:
        # Without a search the winner is known, so the job's own folds can measure it at no further fit.
        return [] if plan.spec.search else importance_tasks(plan, plan.candidates[0])

    def waves(self) -> Iterator[Wave]:
        yield importance_tasks(self.plan, self.winner)

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        probe = _Permutations(self.winner)
        measurements = [self.outcomes.of(fold, probe).measurement for fold in diagnostic_resamples(self.plan)]
        by_fold = [measurement for measurement in measurements if measurement]
        if not by_fold:
            return {}
        validation_ratio = self.plan.folds.diagnostic.validation_ratio
        importance = []
        for position, (first, *others) in enumerate(by_fold[0]["groups"]):
            increases = [measurement["increases"][position] for measurement in by_fold]
            # Folds share training rows, so the interval is widened by Nadeau and Bengio's correction.
            interval = corrected_interval(increases, validation_ratio)
            importance.append(
                Importance(column=first, permuted_with=others or None, increase=np.mean(increases), interval=interval)
            )
        return {"importance": sorted(importance, key=lambda entry: -entry.increase)}


def importance_tasks(plan: Plan, candidate: Candidate) -> Wave:
    """Return one task for each diagnostic fold, which fits the candidate and then permutes its features."""
    return [FitTask(fold, [candidate], [_Permutations(candidate)]) for fold in diagnostic_resamples(plan)]


@dataclass(frozen=True)
class _Permutations(Probe):
    """Measures the increase in loss for each group of features, on a sample of one fold's validation rows."""

    def measure(self, plan: Plan, rows: Rows, trained: TrainedCandidate) -> dict[str, list[Any]] | None:
        """Return `groups`, the lists of features permuted together, and `increases`, each group's rise in loss.

        Returns None if the fold has too few rows, or the candidate too many features.
        """
        features = self.candidate.spec.features or []
        if len(rows.validation) < 2 or len(features) > _MAX_FEATURES:
            return None
        inputs = plan.inputs_of(self.candidate)
        groups = _correlated_groups(inputs.only(features))
        sample, donors = _sample_and_donors(plan, inputs, rows, len(features))
        predicted = np.concatenate([trained.predict(batch) for batch in _permuted_copies(sample, donors, groups)])
        n_copies = 1 + len(groups)
        losses = row_losses(np.tile(sample.y, n_copies), predicted).reshape(n_copies, -1)  # losses[0] is unpermuted
        if not plan.n_classes:
            # Permuting the cause of one extreme prediction removes its error, so the feature would look harmful.
            losses = losses[:, losses[0] <= _OUTLYING_LOSS * np.quantile(losses[0], 0.9)]
        means = losses.mean(axis=1)
        return {"groups": groups, "increases": (means[1:] - means[0]).tolist()}


def _correlated_groups(features: Table) -> list[list[str]]:
    """Cluster the features by single linkage on their absolute Pearson correlation. A category stays on its own."""
    numeric = features.names_of("number", "datetime")
    cluster_of: dict[str, int] = {}
    if len(numeric) > 1:
        sample = features.only(numeric).take(slice(None, None, 1 + len(features) // _MAX_ROWS))
        z_scores = standardised(sample.matrix())
        is_linked = abs(z_scores.T @ z_scores) > _MIN_CORRELATION * len(sample)
        if np.triu(is_linked, 1).any():
            clusters = scipy.sparse.csgraph.connected_components(is_linked)[1]
            cluster_of = dict(zip(numeric, clusters.tolist(), strict=True))
    groups: dict[int | str, list[str]] = {}
    for name in features.columns:
        groups.setdefault(cluster_of.get(name, name), []).append(name)
    return list(groups.values())


def _sample_and_donors(plan: Plan, inputs: Table, rows: Rows, n_features: int) -> tuple[Table, Table]:
    """Return a sample of the validation rows and, for each of them, the row that it takes permuted values from."""
    rows_in_all_folds = min(_MAX_ROWS, _MAX_PREDICTIONS // n_features)
    size = max(_MIN_ROWS_PER_FOLD, rows_in_all_folds // len(plan.folds.diagnostic))
    generator = np.random.default_rng([plan.spec.seed, int(rows.validation[0])])
    sample = inputs.take(generator.permutation(rows.validation)[:size])
    if plan.split.column:  # the split goes by a column of groups or times
        # A feature may be constant within a fold of few groups or times, so values are drawn from all rows.
        return sample, inputs.take(generator.choice(len(inputs), len(sample)))
    # The sample is in random order, so shifting it by one permutes it and leaves no row with its own values.
    return sample, sample.take(np.roll(np.arange(len(sample)), 1))


def _permuted_copies(sample: Table, donors: Table, groups: list[list[str]]) -> Iterator[Table]:
    """Yield the sample unchanged, and then one copy for each permuted group of features.

    Several copies are stacked into each table, because every call of a model has a fixed cost.
    """
    n_rows = len(sample)
    group_by_copy: list[list[str]] = [[], *groups]
    batch_size = max(1, _BATCH_CELLS // (n_rows * len(sample.columns)))
    for start in range(0, len(group_by_copy), batch_size):
        batch = group_by_copy[start : start + batch_size]
        copy_of_feature = {name: number for number, group in enumerate(batch) for name in group}
        stack = sample.take(np.tile(np.arange(n_rows), len(batch)))
        for name, column in donors.columns.items():
            # A note column, such as `price_note`, holds a feature's unreadable cells and is permuted with it.
            (feature,) = sample.sources_of(name)
            if feature in copy_of_feature:
                first_row = copy_of_feature[feature] * n_rows
                stack[name].values[first_row : first_row + n_rows] = column.values
        yield stack
