"""A paired comparison of two finished jobs that share their folds."""

from typing import Any, NamedTuple

import numpy as np

from service_core.documents.checks import Difference, JobComparison
from service_core.documents.result import JobResult
from service_core.documents.scores import CrossValidation, MetricScores
from service_core.evaluation.intervals import corrected_interval
from service_core.problems import Problem
from service_core.table import Table


class Scored(NamedTuple):
    """A finished job, with its held-out predictions."""

    spec: dict[str, Any]  # with its defaults resolved
    result: JobResult
    predictions: Table | None


def compare(ours: Scored, theirs: Scored) -> JobComparison:
    """Return each metric's mean difference over the folds, ours minus theirs, with a corrected interval."""
    our_cv, their_cv = _cv(ours), _cv(theirs)
    if _folds(ours) != _folds(theirs) or ours.result.task != theirs.result.task:
        raise _not_comparable(
            "These jobs do not share their rows, target and folds. Run both on the same rows, with the same `target`, "
            "`task`, `split` and `seed`, and with rules that drop the same rows before the split. Under `loo`, a "
            "search has ten folds, so use `kfold` to compare one."
        )
    if ours.spec["positive_label"] != theirs.spec["positive_label"]:
        raise _not_comparable("These jobs' scores are about different classes. Give both one `positive_label`.")
    split = ours.spec["split"]
    n_folds = our_cv.n_folds / split["repeats"]
    # Under a time split, the folds train on one period, then on two, and so on.
    validation_ratio = 2 / (n_folds + 1) if split["strategy"] == "time" else 1 / (n_folds - 1)
    shared = [name for name in our_cv.scores if name in their_cv.scores]
    return JobComparison(
        scores={name: _difference(our_cv.scores[name], their_cv.scores[name], validation_ratio) for name in shared}
    )


def _cv(job: Scored) -> CrossValidation:
    if job.result.cv is None:
        raise _not_comparable("A comparison goes fold by fold, so both jobs need a `target` and `split.folds`.")
    return job.result.cv


def _folds(job: Scored) -> list[list[Any]]:
    """Return the row, the fold and the target of each out-of-fold prediction."""
    assert job.predictions is not None
    rows = job.predictions.take(~job.predictions["fold"].missing())
    return [rows.index.tolist(), rows["fold"].to_list(), rows["actual"].to_list()]


def _difference(ours: MetricScores, theirs: MetricScores, validation_ratio: float) -> Difference:
    by_fold = [a - b for a, b in zip(ours.folds, theirs.folds, strict=True) if a is not None and b is not None]
    if not by_fold:
        is_pooled = ours.pooled is not None and theirs.pooled is not None
        return Difference(difference=(ours.pooled or 0) - (theirs.pooled or 0) if is_pooled else None, interval=None)
    interval = corrected_interval(by_fold, validation_ratio) if np.ptp(by_fold) else None
    return Difference(difference=np.mean(by_fold), interval=interval)


def _not_comparable(detail: str) -> Problem:
    return Problem("not_comparable", detail, pointer="/query/with")
