"""How much a score depends on the split, where rows share groups or follow each other in time.

`profile.dependence` finds such columns. This diagnostic scores the pipeline again under a split that respects each
one, and gives both scores in a `possible_groups` or `time_order` warning.

A dependence is one such column, and a stricter split holds out its whole groups or its later times. A panel is a table
in which the same groups recur at each time. The winner is the pipeline that the job keeps, and the baseline is a
prediction that needs no model, such as the mean. The job's own split is scored on `plan.folds.diagnostic`: the first
repeat of its folds, or ten new folds if a repeat has more.

A warning is `serious` if the stricter split scores much worse. For groups, the column must also name an entity, such as
`patient`, or the other features must identify its groups. An entity whose effect was not measured is serious too, but
nothing is if the job already splits by a column. Groups are only `info` if they are an ordinary feature, or a panel
under a time split. All else is a `warning`.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from service_core.documents.notices import Notice, Severity
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.engine.tasks import FitTask, Outcomes, Wave
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Plan
from service_core.evaluation.resampling.resamples import diagnostic_resamples
from service_core.evaluation.stricter_splits import STRICTER_FOLDS, StricterSplit, familiar_scores, without_leaks
from service_core.labels import names_an_entity
from service_core.problems import Problem, notice, quoted
from service_core.profile.dependence import Dependence, features_reveal_group, find_dependence, is_low_cardinality

MAX_DEPENDENCES = 2  # one column of groups and one of time
# Increases in loss under the stricter split, as shares of the baseline's loss.
_LARGE_INCREASE = 0.1  # makes the stricter split much worse
_SMALL_INCREASE = 0.02  # anything less is negligible
# Ratios of the loss under the stricter split to the loss under the job's own.
_LARGE_RATIO = 3  # for regression, makes the stricter split much worse even if the increase is not large
_TIME_RATIO = 1.25  # required of a time split, which trains on fewer rows and so is always somewhat worse
_WEAK_CORRELATION = 0.2  # between the residuals of one group
_MANY_ROWS = 5_000  # past this, even a weak correlation is well measured


class SplitSensitivity(Diagnostic):
    """Warns about groups and time order that the job's split ignores."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return True

    @classmethod
    def max_fits(cls, plan: Plan) -> int:
        # For each dependence: the job's folds with and without its column, and the stricter folds.
        return MAX_DEPENDENCES * (2 * len(plan.folds.diagnostic) + STRICTER_FOLDS)

    @cached_property
    def check(self) -> "DependenceCheck":
        # A stand-in is a candidate much like a costly winner, but quicker to fit.
        return DependenceCheck(self.plan, self.evaluation.selection.stand_in or self.winner)

    def waves(self) -> Iterator[Wave]:
        yield self.check.tasks()

    def notices(self) -> list[Notice]:
        stand_in = self.evaluation.selection.stand_in
        remark = f" Both scores are those of the quicker candidate {quoted(stand_in.name)}." if stand_in else ""
        return self.check.notices(self.outcomes, remark)


class DependenceCheck:
    """Finds group and time columns, and scores a candidate pipeline with and without a split that respects them.

    Run `tasks`, and pass their outcomes to `notices`. Dataset profiles use this check too, and so do jobs without
    folds, whose warnings then give no scores.
    """

    def __init__(self, plan: Plan, candidate: Candidate) -> None:
        self._plan = plan
        # Both splits are scored without the leaking columns, which almost certainly give the target away.
        self._candidate = without_leaks(plan, candidate) if plan.spec.target else candidate
        prepared = plan.parts.prepared
        self.dependences = find_dependence(prepared, plan.split, plan.parts.leaking_columns) if prepared.target else []
        self.splits: dict[Dependence, StricterSplit] = {}  # only for the dependences that will be measured
        if not plan.has_folds:
            return  # a job without folds has no score to compare with
        for dependence in self.dependences:
            split = StricterSplit(dependence.strategy, dependence.column)
            if _is_worth_measuring(plan, dependence) and len(split.folds(plan)):
                self.splits[dependence] = split

    def tasks(self) -> Wave:
        """Return the fits on the job's folds and on the stricter ones. For groups, a fit without the column too."""
        tasks = []
        for dependence, split in self.splits.items():
            compared = [self._candidate]
            if dependence.strategy == "group":
                compared.append(self._candidate.hiding(dependence.column))
            tasks += [FitTask(fold, compared) for fold in diagnostic_resamples(self._plan)]
            tasks += split.tasks(self._plan, [self._candidate])
        return tasks

    def notices(self, outcomes: Outcomes, remark: str = "") -> list[Notice]:
        """Return one warning for each dependence, from the outcomes of `tasks`. `remark` follows any quoted scores."""
        if self._plan.parts.leaking_columns:
            remark += " Both scores are without the leaking columns."
        notices = []
        for dependence in self.dependences:
            comparison = None
            if dependence in self.splits:
                # If one of the fits failed, the warning is given without scores.
                with suppress(Problem):
                    comparison = _Comparison.of(self._plan, outcomes, self.splits[dependence], self._candidate)
            notices.append(_dependence_notice(self._plan, dependence, comparison, remark))
        return notices


def _is_worth_measuring(plan: Plan, dependence: Dependence) -> bool:
    """Whether to spend fits on this column.

    A feature with a few large groups, such as a school grade, matters only if the other features identify its groups.
    """
    features = plan.parts.prepared.roles.features
    # A name such as `patient` or `customer_id` marks an entity, of which new ones are bound to come.
    is_plain_feature = dependence.column in features and not names_an_entity(dependence.column)
    if not is_plain_feature or not is_low_cardinality(dependence, len(plan.parts.prepared.table)):
        return True
    train = plan.parts.train
    return features_reveal_group(train.only(features).without({dependence.column}), train[dependence.column])


@dataclass(frozen=True)
class _Comparison:
    """One pipeline's predictions under the job's split and under the stricter one."""

    own_split: OutOfFold
    without_column: OutOfFold | None  # for groups: the job's split, with only the other features to identify them
    stricter: OutOfFold

    @classmethod
    def of(cls, plan: Plan, outcomes: Outcomes, split: StricterSplit, candidate: Candidate) -> "_Comparison":
        def under_own_split(version: Candidate) -> OutOfFold:
            return OutOfFold.of(plan, outcomes, version, plan.folds.diagnostic, diagnostic_resamples(plan))

        without_column = under_own_split(candidate.hiding(split.column or "")) if split.strategy == "group" else None
        return cls(under_own_split(candidate), without_column, split.out_of_fold(plan, outcomes, candidate))

    def increase_over(self, optimistic: OutOfFold) -> tuple[float, float]:
        """Return how far the loss under the stricter split is above that of the `optimistic` predictions.

        The first figure is the difference as a share of the baseline's loss, and the second the ratio of the losses.
        """
        stricter_losses, optimistic_losses, _ = self.stricter.paired_losses(optimistic)
        stricter_loss, optimistic_loss = stricter_losses.mean(), optimistic_losses.mean()
        return (stricter_loss - optimistic_loss) / optimistic.baseline.loss, stricter_loss / optimistic_loss

    def is_much_worse_than(self, optimistic: OutOfFold, min_ratio: float = 1) -> bool:
        """Whether the stricter split's loss is far above that of the `optimistic` predictions."""
        increase, ratio = self.increase_over(optimistic)
        # A nearly perfect classifier triples its loss by missing a row or two more, so the ratio is for regression.
        has_large_ratio = not self.stricter.plan.n_classes and increase > _SMALL_INCREASE and ratio > _LARGE_RATIO
        return has_large_ratio or (increase > _LARGE_INCREASE and ratio > min_ratio)


def _dependence_notice(plan: Plan, dependence: Dependence, comparison: _Comparison | None, remark: str) -> Notice:
    """Build the warning for one dependence. `comparison` is None if its effect on the score was not measured."""
    build_notice = _groups_notice if dependence.strategy == "group" else _time_notice
    warning = build_notice(plan, dependence, comparison)
    if comparison:
        warning = warning.model_copy(update={"message": warning.message + remark})
    if plan.split.column and warning.severity == "serious":
        # A split can respect groups or time but not both, so the user could never clear this warning.
        return warning.model_copy(update={"severity": "warning"})
    return warning


def _features_identify_groups(plan: Plan, dependence: Dependence, comparison: _Comparison) -> bool:
    """Whether the score is optimistic because the other features give a row's group away.

    A score that rests on the group column alone is no leak, since the user can see that the model uses it. The first
    test finds that the score stays optimistic without the column. That fit may fail to use what the other features
    reveal, so the second test asks them directly, by whether a row's nearest neighbour is in its group.
    """
    if comparison.without_column and comparison.is_much_worse_than(comparison.without_column):
        return True
    train = plan.parts.train
    others = train.only(plan.spec.features or ()).without({dependence.column})
    return comparison.is_much_worse_than(comparison.own_split) and features_reveal_group(
        others, train[dependence.column]
    )


def _is_ordinary_feature(dependence: Dependence, n_rows: int, comparison: _Comparison | None) -> bool:
    """Whether the column is unlikely to gain new levels, or has a weak effect that barely changes the score.

    Balanced groups never count as weak: their nearly equal sizes are a sign of a designed study, whatever the
    correlation.
    """
    if is_low_cardinality(dependence, n_rows):
        return True
    is_weak = dependence.correlation < _WEAK_CORRELATION and not dependence.is_balanced and n_rows < _MANY_ROWS
    if not is_weak or not comparison:
        return False
    increase, _ = comparison.increase_over(comparison.own_split)
    return bool(increase < _SMALL_INCREASE)


def _groups_notice(plan: Plan, dependence: Dependence, comparison: _Comparison | None) -> Notice:
    """Build the `possible_groups` warning. Its fix is a group split or, for a panel, a time split.

    It quotes `familiar_scores`, which are R², ROC AUC or accuracy, since readers know those better than the loss.
    """
    name = quoted(dependence.column)
    n_rows = len(plan.parts.prepared.table)
    message = (
        f"{name} has {dependence.n_values:,} values in {n_rows:,} rows, and rows that share one are alike beyond what "
        f"the other features explain (correlation {dependence.correlation:.2f}). The folds score groups that the model "
        "has seen"
    )
    if comparison:
        label, own_score, stricter_score = familiar_scores(comparison.own_split, comparison.stricter)
        message += (
            f": {label} is {own_score:.2f} for new rows of these groups, and {stricter_score:.2f} for a new group"
        )
    severity = _groups_severity(plan, dependence, comparison)
    split: dict[str, Any] = {"strategy": "group", "column": dependence.column}
    if dependence.panel_time and plan.split.time_column:
        message += ". The same groups recur over time, so that matters only if new groups will come."
        severity = "info"
    elif dependence.panel_time and severity != "info":
        message += (
            f". The same groups recur in each {quoted(dependence.panel_time)}, so the table is a panel, and a time "
            f"split scores forecasts for them. If you will predict new groups, split by {name} instead."
        )
        split = _time_split(plan, dependence.panel_time)
    else:
        message += ". That matters if new groups will come."
    return notice("possible_groups", message, [dependence.column], severity, split=split)


def _groups_severity(plan: Plan, dependence: Dependence, comparison: _Comparison | None) -> Severity:
    """Rate a `possible_groups` warning, by the policy in the module's docstring."""
    if names_an_entity(dependence.column):
        # New patients or customers will come, so the score for known ones misleads unless it is shown not to.
        return "serious" if not comparison or comparison.is_much_worse_than(comparison.own_split) else "warning"
    if comparison and _features_identify_groups(plan, dependence, comparison):
        return "serious"
    n_rows = len(plan.parts.prepared.table)
    is_feature = dependence.column in (plan.spec.features or ())
    return "info" if is_feature and _is_ordinary_feature(dependence, n_rows, comparison) else "warning"


def _time_split(plan: Plan, column: str) -> dict[str, Any]:
    """Return the spec's `split` for a time split by this column, with no more folds than its times allow."""
    split: dict[str, Any] = {"strategy": "time", "column": column}
    n_times = len(np.unique(plan.parts.prepared.table[column].present()))
    if n_times <= STRICTER_FOLDS:
        split["folds"] = n_times - 1
    return split


def _time_notice(plan: Plan, dependence: Dependence, comparison: _Comparison | None) -> Notice:
    """Build the `time_order` warning, whose fix is a time split."""
    message = (
        f"In the order of {quoted(dependence.column)}, each row's error follows the one before (correlation "
        f"{dependence.correlation:.2f}). The folds let the model see the future"
    )
    severity: Severity = "warning"
    if comparison:
        label, own_score, stricter_score = familiar_scores(comparison.own_split, comparison.stricter)
        message += f": {label} is {own_score:.2f} between known times, and {stricter_score:.2f} for later ones"
        if comparison.is_much_worse_than(comparison.own_split, min_ratio=_TIME_RATIO):
            severity = "serious"
    return notice(
        "time_order", message + ".", [dependence.column], severity, split=_time_split(plan, dependence.column)
    )
