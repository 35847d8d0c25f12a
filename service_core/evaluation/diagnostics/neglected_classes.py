"""A warning about classes that a classifier hardly ever predicts.

Accuracy can look good while the class of interest is never found. This diagnostic runs after cross-validation and needs
no fit. Where a tuned decision threshold could help, the warning's `fix` holds that change to the spec, which is the
user's description of the pipeline.
"""

from typing import Any

import numpy as np

from service_core.documents.notices import Notice
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.evaluation.plan import Plan
from service_core.problems import counted, listed, notice, quoted

_MIN_ROWS = 5  # a smaller class gets the warning `rare_class`, and no threshold could be tuned for it
_MIN_PREDICTED_SHARE = 0.1  # a class is neglected if it is predicted less than this share as often as it occurs


class NeglectedClasses(Diagnostic):
    """Warns with `class_never_predicted`, from the confusion matrix of the out-of-fold predictions."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.n_classes > 0

    def notices(self) -> list[Notice]:
        target = self.plan.parts.prepared.target
        assert target is not None
        # Repeated cross-validation predicts each row once in every repeat.
        confusion = self.out_of_fold.predictions.confusion / self.out_of_fold.folds.repeats
        actual_counts, predicted_counts = confusion.sum(axis=1), confusion.sum(axis=0)
        is_rarely_predicted = predicted_counts < _MIN_PREDICTED_SHARE * actual_counts
        neglected = np.flatnonzero((actual_counts >= _MIN_ROWS) & is_rarely_predicted)
        if not len(neglected):
            return []
        labels = [target.labels[code] for code in neglected]
        n_actual, n_predicted = round(actual_counts[neglected].sum()), round(predicted_counts[neglected].sum())
        message = (
            f"In the folds, {quoted(target.name)} is {listed(labels)} in {counted(n_actual, 'row')}, but "
            f"{'that is' if len(labels) == 1 else 'those are'} predicted for {n_predicted or 'none'}. "
        )
        advice, fix = self._remedy(is_positive=neglected[0] == target.positive)
        return [notice("class_never_predicted", message + advice, [target.name], **fix)]

    def _remedy(self, *, is_positive: bool) -> tuple[str, dict[str, Any]]:
        """Return a sentence of advice, and the entries to set in the spec to follow it, which may be none.

        `is_positive` says whether the neglected class is the positive one of a binary target.
        """
        spec = self.plan.spec
        if self.plan.n_classes > 2:
            return "Another class is nearly always likelier. Decide from the probabilities, or merge rare classes.", {}
        if spec.costs:
            return "At these `costs`, the model is hardly ever sure enough for that decision to pay.", {}
        # F1 is about the positive class, so it does nothing for a neglected negative class.
        metric = "f1" if is_positive else "balanced_accuracy"
        if spec.threshold in (metric, "balanced_accuracy"):
            return "Even a tuned threshold cannot separate the classes.", {}
        advice = "A tuned `threshold`, or `costs`, moves the decision and leaves the probabilities as they are."
        return advice, {"threshold": metric}
