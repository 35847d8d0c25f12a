"""Fitting a model on model-ready rows, which are the output of the fitted preprocessing steps.

A fold's training rows may lack a rare class. The model is then fitted on the classes that are present, and the others
get a probability of 0, so that all folds' predictions have the same columns.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from pydantic import ValidationError

from service_core.models.base import Model, Predictor
from service_core.models.dummy import Dummy
from service_core.pipeline.loop import FittedSteps
from service_core.problems import overflow_problem
from service_core.steps.base import Context
from service_core.table import Array, Table

_MAX_PREDICTION = 1e150  # the square of a much larger error would overflow a float64


@dataclass(frozen=True)
class TrainedModel:
    """A fitted model with its fitted steps. Validation, test and new rows are all predicted through this class."""

    steps: FittedSteps
    predictor: Predictor
    classes: list[int]  # the codes of the classes that the training rows had
    n_classes: int  # in the whole dataset; 0 for regression

    def predict(self, ready: Table) -> Array:
        """Return numbers in the target's units, or one column of probabilities for each class."""
        return self.steps.clip(self.predict_unclipped(ready))

    def predict_unclipped(self, ready: Table) -> Array:
        """Return the predictions before `prediction_range` is applied."""
        predictions = self.steps.restore_target(self.predictor.predict(ready))
        if not abs(predictions).max() < _MAX_PREDICTION:  # also true for NaN
            raise overflow_problem(ready.names_of("number"))
        if len(self.classes) == self.n_classes:
            return predictions
        probabilities = np.zeros((len(ready), self.n_classes))
        probabilities[:, self.classes] = predictions
        return probabilities


def train_model(model: Model, steps: FittedSteps, ready: Table, context: Context) -> TrainedModel:
    """Fit the model. With no features or a single class, a constant prediction is fitted instead."""
    classes = np.flatnonzero(np.bincount(ready.y)).tolist() if context.n_classes else []
    if len(classes) < context.n_classes:
        # Models expect consecutive codes from 0.
        ready = replace(ready, target=np.searchsorted(classes, ready.y))
    if not ready.columns or len(classes) == 1:
        model = Dummy(method="dummy")
    model_context = replace(context, n_classes=len(classes))
    try:
        predictor = model.fit(ready, model_context)
    except ValidationError as error:
        # The fitted parameters overflowed, and their validation refuses infinity.
        raise overflow_problem(ready.names_of("number")) from error
    # An iterative model records its loss curve in the context that it was given, which here is a copy.
    context.training_curve = model_context.training_curve
    return TrainedModel(steps, predictor, classes, context.n_classes)


def blended(weighted: Iterable[tuple[float, Array]]) -> Array:
    """Return the weighted sum of (weight, predictions) pairs, whose weights must add up to 1."""
    (first_weight, first), *others = weighted
    if not others:
        return first
    return sum((weight * predictions for weight, predictions in others), start=first_weight * first)
