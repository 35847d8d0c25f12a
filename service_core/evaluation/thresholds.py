"""The decision threshold for two classes: the probability from which the positive class is predicted.

The user gives it as a number, has it follow from the `costs` of false positives and false negatives, or has it tuned
to maximise a metric. A threshold changes only the decisions, so the probabilities keep their meaning.
"""

import numpy as np

from service_core.documents.scores import Costs
from service_core.metrics import row_losses
from service_core.table import Array


def tuned_threshold(is_positive: Array, probabilities: Array, metric: str) -> float:
    """Return the threshold that maximises `f1`, `accuracy` or `balanced_accuracy` on these rows.

    Every distinct cut is tried. The result lies midway between two neighbouring probabilities.
    """
    distinct, positions = np.unique(probabilities, return_inverse=True)

    def flagged_at_each_cut(mask: Array) -> Array:
        """Count the masked rows that are predicted positive. Cut i flags from distinct[i] up, and the last none."""
        counts = np.bincount(positions[mask], minlength=len(distinct))
        return np.append(counts[::-1].cumsum()[::-1], 0)

    true_positives, false_positives = flagged_at_each_cut(is_positive), flagged_at_each_cut(~is_positive)
    n_positives, n_negatives = max(true_positives[0], 1), max(false_positives[0], 1)
    # The two accuracies are computed only up to a constant and a factor, which do not move the maximum.
    if metric == "f1":
        scores = 2 * true_positives / (true_positives + false_positives + n_positives)
    elif metric == "accuracy":
        scores = true_positives - false_positives
    else:
        scores = true_positives / n_positives - false_positives / n_negatives
    if distinct[-1] == 1:
        scores = scores[:-1]  # no threshold is above a probability of 1, so flagging no row is impossible
    best = int(scores.argmax())
    if best == 0:
        return 0.0
    below, above = np.append(distinct, 1)[[best - 1, best]]
    # Between two adjacent floats, the midpoint may round down to the one that must not be flagged.
    return float(max((below + above) / 2, np.nextafter(below, 1)))


def cost_threshold_after_balancing(costs: Costs, priors: Array, positive: int, y: Array, probabilities: Array) -> float:
    """Return the threshold of least expected cost, on the scale of a model that was trained on balanced classes.

    Balancing multiplies the odds by the ratio of the priors, so the threshold's odds are multiplied likewise (Elkan,
    "The foundations of cost-sensitive learning", 2001). A model that memorises its rows is barely shifted, so the
    plain threshold is kept if restoring the priors does not improve the Brier score on the given rows.
    """
    if len(y) and row_losses(y, with_priors(probabilities, priors)).sum() >= row_losses(y, probabilities).sum():
        return costs.threshold
    weighted_false_positive = costs.false_positive * priors[1 - positive]
    return float(weighted_false_positive / (weighted_false_positive + costs.false_negative * priors[positive]))


def with_priors(probabilities: Array, priors: Array) -> Array:
    """Convert probabilities for equally frequent classes into probabilities for classes with these priors."""
    weighted = probabilities * priors
    return np.asarray(weighted / weighted.sum(axis=1, keepdims=True))
