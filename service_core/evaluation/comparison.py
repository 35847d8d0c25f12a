"""A paired comparison of two finished jobs: each metric's difference, with a 95% interval.

A job is one run of a pipeline on a dataset. `ours` is the job that the user asks about, and `theirs` the job that it is
compared with. Jobs with the same cross-validation folds are paired fold by fold. Otherwise, jobs with the same test
dataset are paired row by row, and any other two jobs are refused.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from service_core.documents.checks import Difference, JobComparison
from service_core.documents.result import JobResult
from service_core.documents.scores import Costs, CrossValidation, MetricScores
from service_core.evaluation.intervals import corrected_interval
from service_core.evaluation.paired import paired_difference
from service_core.formats.values.cells import as_text
from service_core.metrics import METRICS, Predictions
from service_core.problems import Problem
from service_core.table import Column, Table


class ScoredJob(NamedTuple):
    """A finished job, with its held-out predictions."""

    spec: dict[str, Any]  # with its defaults resolved
    result: JobResult
    predictions: Table | None  # the columns `fold` (missing for test rows), `actual`, `predicted` and `probability=...`
    test_dataset: str | None = None  # anything that identifies it, such as its id
    test_rows_seen: Sequence[int] = ()  # the rows of the test dataset that the job was trained on


def compare(ours: ScoredJob, theirs: ScoredJob) -> JobComparison:
    """Return each metric's difference, ours minus theirs: by fold if the folds are shared, or else by test row."""
    share_folds = bool(ours.result.cv and theirs.result.cv) and _fold_assignment(ours) == _fold_assignment(theirs)
    if not share_folds and ours.test_dataset and ours.test_dataset == theirs.test_dataset:
        return _compare_test_rows(ours, theirs)
    our_cv, their_cv = _require_cv(ours), _require_cv(theirs)
    if not share_folds or ours.result.task != theirs.result.task:
        raise _not_comparable(
            "These jobs do not share their rows, target and folds. Run both on the same rows, with the same `target`, "
            "`task`, `split` and `seed`, and with rules that drop the same rows before the split. Under `loo`, a "
            "search has ten folds, so use `kfold` to compare one. Or give both the same `test_dataset_id`."
        )
    _require_same_positive_class(ours, theirs)
    split = ours.spec["split"]
    n_folds = our_cv.n_folds / split["repeats"]
    # Nadeau and Bengio's corrected interval needs a fold's validation rows over its training rows. Under a time split,
    # the folds train on one period, then on two, and so on, which averages (n_folds + 1) / 2 periods.
    validation_ratio = 2 / (n_folds + 1) if split["strategy"] == "time" else 1 / (n_folds - 1)
    shared = _shared_metrics(ours, theirs, our_cv.scores, their_cv.scores)
    return JobComparison(
        scores={
            name: _difference_by_fold(our_cv.scores[name], their_cv.scores[name], validation_ratio) for name in shared
        }
    )


def _shared_metrics(
    ours: ScoredJob, theirs: ScoredJob, our_names: Collection[str], their_names: Collection[str]
) -> list[str]:
    """Return the metrics that both jobs have. `cost` means the same in both only under the same `costs`."""
    have_same_costs = ours.spec.get("costs") == theirs.spec.get("costs")
    return [name for name in our_names if name in their_names and (have_same_costs or not METRICS[name].needs_costs)]


def _require_same_positive_class(ours: ScoredJob, theirs: ScoredJob) -> None:
    if ours.spec["positive_label"] != theirs.spec["positive_label"]:
        raise _not_comparable("These jobs' scores are about different classes. Give both one `positive_label`.")


def _compare_test_rows(ours: ScoredJob, theirs: ScoredJob) -> JobComparison:
    """Compare the jobs on the rows of their shared test dataset that neither was trained on."""
    trained_on = [*ours.test_rows_seen, *theirs.test_rows_seen]
    our_rows, their_rows = _test_rows(ours, trained_on), _test_rows(theirs, trained_on)
    if (
        list(our_rows.columns) != list(their_rows.columns)
        or our_rows["actual"].to_list() != their_rows["actual"].to_list()
    ):
        raise _not_comparable("These jobs share a test dataset, but their targets, tasks or classes differ.")
    _require_same_positive_class(ours, theirs)
    our_predictions, their_predictions = _as_predictions(ours, our_rows), _as_predictions(theirs, their_rows)
    assert ours.result.test and theirs.result.test
    shared = _shared_metrics(ours, theirs, ours.result.test.scores, theirs.result.test.scores)
    scores = {name: paired_difference(METRICS[name], our_predictions, their_predictions) for name in shared}
    return JobComparison(scores=scores, paired_by="test_row", rows=len(our_rows))


def _test_rows(job: ScoredJob, trained_on: list[int]) -> Table:
    """Return the held-out predictions of the test rows that have a target and that neither job was trained on."""
    if job.result.test is None or job.predictions is None:
        raise _not_comparable("To compare by test row, both jobs need a `target` that the test dataset has too.")
    rows = job.predictions
    is_test_row = rows["fold"].missing()
    has_target = ~rows["actual"].missing()
    rows = rows.take(is_test_row & has_target & ~np.isin(rows.index, trained_on))
    if not len(rows):
        raise _not_comparable("One of these jobs was trained on every row of the test dataset.")
    return rows


def _as_predictions(job: ScoredJob, rows: Table) -> Predictions:
    """Rebuild the input of the metrics from the table of held-out predictions."""
    columns = [name for name in rows.columns if name.startswith("probability=")]
    if not columns:
        return Predictions(rows["actual"].values, rows["predicted"].values)
    codes = {name.removeprefix("probability="): code for code, name in enumerate(columns)}
    y = np.array([codes[_class_label(value)] for value in rows["actual"].to_list()])
    positive = codes[_class_label(job.spec["positive_label"])] if len(codes) == 2 else 1
    # Results that version 0.2 stored have their threshold only in the spec.
    threshold = job.spec.get("threshold") if job.result.threshold is None else job.result.threshold
    costs = Costs(**job.spec["costs"]) if job.spec.get("costs") else None
    return Predictions(y, rows.matrix(columns), positive=positive, threshold=threshold, costs=costs)


@lru_cache(maxsize=256, typed=True)
def _class_label(value: str | float | bool) -> str:
    """Spell a class as the names of the probability columns do."""
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) else as_text(Column("number", np.array([float(value)]))).levels[0]


def _require_cv(job: ScoredJob) -> CrossValidation:
    """Return a job's cross-validation scores, or refuse the comparison if it has none."""
    if job.result.cv is None:
        raise _not_comparable("A comparison goes fold by fold, so both jobs need a `target` and `split.folds`.")
    return job.result.cv


def _fold_assignment(job: ScoredJob) -> list[list[Any]]:
    """Return the row, the fold and the target of each out-of-fold prediction."""
    assert job.predictions is not None
    rows = job.predictions.take(~job.predictions["fold"].missing())
    return [rows.index.tolist(), rows["fold"].to_list(), rows["actual"].to_list()]


def _difference_by_fold(ours: MetricScores, theirs: MetricScores, validation_ratio: float) -> Difference:
    """Return the mean difference over the folds, with its interval.

    If no fold has both scores, the result is the difference of the pooled scores, without an interval.
    """
    by_fold = [a - b for a, b in zip(ours.folds, theirs.folds, strict=True) if a is not None and b is not None]
    if not by_fold:
        if ours.pooled is None or theirs.pooled is None:
            return Difference(difference=None, interval=None)
        return Difference(difference=ours.pooled - theirs.pooled, interval=None)
    # Identical differences would give an interval of zero width, which claims certainty.
    interval = corrected_interval(by_fold, validation_ratio) if np.ptp(by_fold) else None
    return Difference(difference=np.mean(by_fold), interval=interval)


def _not_comparable(detail: str) -> Problem:
    return Problem("not_comparable", detail, pointer="/query/with")
