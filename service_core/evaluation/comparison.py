"""Two finished jobs, compared fold by fold."""

from typing import Any, NamedTuple

import numpy as np

from service_core.documents.checks import Difference, JobComparison
from service_core.documents.result import JobResult
from service_core.documents.scores import CrossValidation, MetricScores
from service_core.evaluation.intervals import corrected_interval
from service_core.problems import Problem
from service_core.table import Table


class Scored(NamedTuple):
    spec: dict[str, Any]  # resolved
    result: JobResult
    predictions: Table | None


def compare(ours: Scored, theirs: Scored) -> JobComparison:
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
    # In time, the folds train on one block, then two, and so on.
    held_per_trained = 2 / (n_folds + 1) if split["strategy"] == "time" else 1 / (n_folds - 1)
    shared = [name for name in our_cv.scores if name in their_cv.scores]
    return JobComparison(
        scores={name: _difference(our_cv.scores[name], their_cv.scores[name], held_per_trained) for name in shared}
    )


def _cv(job: Scored) -> CrossValidation:
    if job.result.cv is None:
        raise _not_comparable("A comparison goes fold by fold, so both jobs need a `target` and `split.folds`.")
    return job.result.cv


def _folds(job: Scored) -> list[list[Any]]:
    """Each out-of-fold prediction's row, fold and target."""
    assert job.predictions is not None
    rows = job.predictions.take(~job.predictions["fold"].missing())
    return [rows.index.tolist(), rows["fold"].to_list(), rows["actual"].to_list()]


def _difference(ours: MetricScores, theirs: MetricScores, held_per_trained: float) -> Difference:
    by_fold = [a - b for a, b in zip(ours.folds, theirs.folds, strict=True) if a is not None and b is not None]
    if not by_fold:
        is_pooled = ours.pooled is not None and theirs.pooled is not None
        return Difference(difference=(ours.pooled or 0) - (theirs.pooled or 0) if is_pooled else None, interval=None)
    interval = corrected_interval(by_fold, held_per_trained) if np.ptp(by_fold) else None
    return Difference(difference=np.mean(by_fold), interval=interval)


def _not_comparable(detail: str) -> Problem:
    return Problem("not_comparable", detail, pointer="/query/with")
