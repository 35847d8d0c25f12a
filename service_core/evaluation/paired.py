"""The difference between two models' scores on the same rows, with a confidence interval.

It is used to compare two jobs on a shared test dataset, and a new version of a stored pipeline with the current one.
"""

import math

import numpy as np
import scipy

from service_core.documents.checks import Difference
from service_core.metrics import Metric, Predictions

# The jackknife leaves out one random group of rows at a time.
# More groups narrow the interval a little, but each costs one evaluation of the metric on nearly all rows.
_GROUPS = 100
_GROUPS_FOR_MANY_ROWS = 20
_MANY_ROWS = 20_000


def paired_difference(metric: Metric, ours: Predictions, theirs: Predictions) -> Difference:
    """Return our score minus theirs, with a 95% interval from the delete-a-group jackknife (Kott, 2001).

    The jackknife serves every metric, including those that are not a mean over rows, such as ROC AUC. For a mean and up
    to 100 rows, it gives the paired t interval. It assumes that the rows are independent.
    """

    def difference(rows: np.ndarray | slice) -> float:
        our_score, their_score = metric.of(ours.take(rows)), metric.of(theirs.take(rows))
        return math.nan if our_score is None or their_score is None else our_score - their_score

    n_rows = len(ours.y)
    estimate = difference(slice(None))
    if math.isnan(estimate) or n_rows < 2:
        return Difference(difference=None if math.isnan(estimate) else estimate, interval=None)
    n_groups = min(n_rows, _GROUPS if n_rows <= _MANY_ROWS else _GROUPS_FOR_MANY_ROWS)
    groups = np.random.default_rng(0).permutation(n_rows) % n_groups
    replicates = np.array([difference(groups != group) for group in range(n_groups)])
    standard_error = math.sqrt((n_groups - 1) * replicates.var())
    # NaN means that the metric rests on a single row, such as the only positive one.
    if not 0 < standard_error < math.inf:
        return Difference(difference=estimate, interval=None)
    half_width = float(scipy.special.stdtrit(n_groups - 1, 0.975)) * standard_error
    return Difference(difference=estimate, interval=[estimate - half_width, estimate + half_width])
