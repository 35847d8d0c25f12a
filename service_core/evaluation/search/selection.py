"""What all searches share. A search yields the fits that it needs, and then returns one `Selection`.

A search chooses the winner among candidates, which are pipelines. It fits nothing itself: it yields waves, which are
lists of fitting tasks that can run in parallel, and reads their predictions from `outcomes`. The plan holds the job's
rows, folds and spec.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from service_core.documents.analysis import SearchResult
from service_core.documents.notices import Notice
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.cross_validation import cross_validated, fold_tasks
from service_core.evaluation.engine.tasks import Outcomes, Wave, count_fits
from service_core.evaluation.out_of_fold import OutOfFold, Trial
from service_core.evaluation.plan import Plan

# How the reported scores allow for the choice of the winner:
# - `plain`: nothing was chosen.
# - `nested`: each fold repeated the whole search on its own training rows.
# - `selection_adjusted`: each fold is predicted by what the other folds' out-of-fold predictions would have chosen.
Validation = Literal["plain", "nested", "selection_adjusted"]


@dataclass(frozen=True)
class Selection:
    """The pipeline that a job keeps, and the predictions by which it is scored."""

    winner: Candidate
    validation: Validation
    out_of_fold: OutOfFold  # the predictions that the job reports
    compared: list[Trial]  # the candidates whose bias and variance are reported: a grid's, or else the winner
    threshold: float | None  # the decision threshold to store with the winner
    # The winner's own predictions, not adjusted for its selection. If given, advice has to beat these too.
    unadjusted_out_of_fold: OutOfFold | None = None
    # A candidate much like a costly winner but quicker to fit, for checks that need many more fits.
    stand_in: Candidate | None = None
    notices: list[Notice] = field(default_factory=list)


class Search:
    """A way to choose the job's pipeline. This base class is the job without a search: it keeps the spec."""

    def __init__(self, plan: Plan, outcomes: Outcomes) -> None:
        self.plan = plan
        self.outcomes = outcomes

    def waves(self) -> Iterator[Wave]:
        """Yield the fits that the choice needs. Add each wave's outcomes to `outcomes` before asking for the next."""
        yield self.known_tasks()

    def known_tasks(self) -> Wave:
        """Return the tasks that can be listed before anything has been fitted, because they depend on no outcome."""
        return fold_tasks(self.plan, self.plan.candidates)

    def max_fits(self) -> int:
        """Return an upper bound on the search's number of fits, for the job's limit and its progress."""
        return count_fits(self.known_tasks())

    def later_seconds(self) -> float:
        """Estimate the time on one core of the tasks that `known_tasks` cannot list yet."""
        return 0

    def select(self) -> Selection:
        """Choose the winner, once all waves have run. Raises a problem if no candidate could be fitted."""
        (candidate,) = self.plan.candidates
        out_of_fold = cross_validated(self.plan, self.outcomes, candidate)
        return Selection(
            winner=candidate,
            validation="plain",
            out_of_fold=out_of_fold,
            compared=[Trial(candidate, out_of_fold)],
            threshold=out_of_fold.threshold,
        )

    def result(self) -> SearchResult | None:
        """Describe every candidate for the job's result, once all waves have run."""
        return None

    @property
    def metric(self) -> str:
        """The name of the metric that chooses the winner."""
        search = self.plan.spec.search
        return search.metric if search and search.metric else self.plan.squared_error_metric

    def score(self, out_of_fold: OutOfFold) -> float | None:
        """Return the mean of `metric` over the folds, or its pooled value if it is undefined in every fold."""
        mean = out_of_fold.mean(self.metric)
        return out_of_fold.pooled[self.metric] if mean is None else mean

    def difference_interval(self, out_of_fold: OutOfFold, winner: OutOfFold) -> list[float] | None:
        """Return a 95% interval for a candidate's score minus the winner's, paired by fold."""
        pairs = zip(out_of_fold.by_fold[self.metric], winner.by_fold[self.metric], strict=True)
        return out_of_fold.interval([ours - best for ours, best in pairs if ours is not None and best is not None])
