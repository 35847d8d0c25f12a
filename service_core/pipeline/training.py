"""Fitting a model on model-ready rows, which in a fold may lack some of the classes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from pydantic import ValidationError

from service_core.models.base import Model, Predictor
from service_core.models.dummy import Dummy
from service_core.pipeline.loop import FittedSteps
from service_core.problems import too_large
from service_core.steps.base import Context
from service_core.table import Array, Table


@dataclass(frozen=True)
class TrainedModel:
    """A fitted model with its fitted steps. Validation, test and new rows are all predicted through this class."""

    steps: FittedSteps
    predictor: Predictor
    classes: list[int]  # those that the training rows held; a fold may lack a rare one
    n_classes: int

    def predict(self, ready: Table) -> Array:
        """Return numbers in the target's units, or one column of probabilities for each class."""
        return self.steps.clip(self.predict_unclipped(ready))

    def predict_unclipped(self, ready: Table) -> Array:
        """Return the predictions before `prediction_range` is applied."""
        predictions = self.steps.restore_target(self.predictor.predict(ready))
        if not abs(predictions).max() < 1e150:
            raise too_large(ready.names_of("number"))
        if len(self.classes) == self.n_classes:
            return predictions
        probabilities = np.zeros((len(ready), self.n_classes))
        probabilities[:, self.classes] = predictions
        return probabilities


def train_model(model: Model, steps: FittedSteps, ready: Table, context: Context) -> TrainedModel:
    """Fit the model. With no features or a single class, a constant prediction is fitted instead."""
    classes = np.flatnonzero(np.bincount(ready.y)).tolist() if context.n_classes else []
    if len(classes) < context.n_classes:
        ready = replace(ready, target=np.searchsorted(classes, ready.y))
    if not ready.columns or len(classes) == 1:
        model = Dummy(method="dummy")
    own_context = replace(context, n_classes=len(classes))
    try:
        predictor = model.fit(ready, own_context)
    except ValidationError as error:
        # The fitted parameters overflowed, and their validation refuses infinity.
        raise too_large(ready.names_of("number")) from error
    context.training_curve = own_context.training_curve
    return TrainedModel(steps, predictor, classes, context.n_classes)


def blended(weighted: Iterable[tuple[float, Array]]) -> Array:
    """Return the weighted sum of several predictions."""
    (weight, total), *others = weighted
    return sum((weight * each for weight, each in others), weight * total) if others else total
