"""The union types of all fitted steps and all fitted models, with which a saved pipeline is parsed."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import Discriminator, Tag

from service_core.models.base import Fitted
from service_core.pipeline.spec import FITTED_STEPS, MODELS
from service_core.steps.base import Learned
from service_core.steps.clean import CleanRule

_FITTED = dict.fromkeys(kind for model in MODELS for kind in model.learns)
_LEARNED = [*CleanRule.learns, *(kind for rule in FITTED_STEPS.values() for kind in rule.learns)]
_CLASS_NAMES = {
    (step, method): kind.__name__
    for kind in _LEARNED
    for step in get_args(kind.model_fields["step"].annotation)
    for method in get_args(kind.model_fields["method"].annotation)
}


def _class_name(value: Any) -> str | None:
    if isinstance(value, dict):
        return _CLASS_NAMES.get((str(value.get("step")), str(value.get("method"))))
    return type(value).__name__


if TYPE_CHECKING:
    LearnedStep = Learned
    FittedModel = Fitted
else:
    FittedModel = Annotated[reduce(or_, _FITTED), Discriminator("family")]
    # Tagged, so that an invalid step is reported once and not against every class in the union.
    LearnedStep = Annotated[
        reduce(or_, (Annotated[kind, Tag(kind.__name__)] for kind in _LEARNED)),
        Discriminator(_class_name, custom_error_type="step", custom_error_message="Unknown `step` or `method`"),
    ]
