"""The union types of all fitted steps and all fitted models, with which pydantic parses a saved pipeline.

Each step's rule class and each model class lists, in `fitted_classes`, the classes that its `fit` can return. The
unions are built from those lists, so a new step or model needs no entry here. In JSON, a fitted step is recognised by
its `step` and `method`, and a fitted model by its `family`.
"""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import Discriminator, Tag

from service_core.models.base import Fitted
from service_core.pipeline.spec import FITTED_STEPS, MODELS
from service_core.steps.base import Learned
from service_core.steps.clean import CleanRule

_FITTED_MODEL_CLASSES = dict.fromkeys(cls for model in MODELS for cls in model.fitted_classes)
_FITTED_STEP_CLASSES = [
    *CleanRule.fitted_classes,
    *(cls for rule in FITTED_STEPS.values() for cls in rule.fitted_classes),
]
# A class's `step` and `method` fields are Literals, and one class may serve several methods.
_CLASS_NAMES = {
    (step, method): cls.__name__
    for cls in _FITTED_STEP_CLASSES
    for step in get_args(cls.model_fields["step"].annotation)
    for method in get_args(cls.model_fields["method"].annotation)
}


def _class_name(value: Any) -> str | None:
    """Return the union's tag for a fitted step, as JSON or as an object. Return None for an unknown step or method."""
    if isinstance(value, dict):
        return _CLASS_NAMES.get((str(value.get("step")), str(value.get("method"))))
    return type(value).__name__


# mypy cannot follow unions that are built at run time, so it sees the base classes. `reduce(or_, ...)` is A | B | ...
if TYPE_CHECKING:
    LearnedStep = Learned
    FittedModel = Fitted
else:
    FittedModel = Annotated[reduce(or_, _FITTED_MODEL_CLASSES), Discriminator("family")]
    # Tagged, so that an invalid step is reported once and not against every class in the union.
    LearnedStep = Annotated[
        reduce(or_, (Annotated[cls, Tag(cls.__name__)] for cls in _FITTED_STEP_CLASSES)),
        Discriminator(_class_name, custom_error_type="step", custom_error_message="Unknown `step` or `method`"),
    ]
