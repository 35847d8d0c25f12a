"""Translating pydantic's validation errors for users.

Each error gets a JSON pointer into the body as it was sent, and a misspelt key or choice gets the nearest valid one.
"""

import re
from collections.abc import Sequence
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from service_core.documents.notices import FieldError
from service_core.problems import did_you_mean, pointer_to, quoted

Path = list[str | int]
_MOST_ERRORS = 200


def field_errors_from(errors: list[ErrorDetails], given: Any, model: type[BaseModel], prefix: str) -> list[FieldError]:
    """Return one error for each invalid location in `given`, with pointers that start with `prefix`."""
    messages: dict[str, list[str]] = {}
    for error in errors[:_MOST_ERRORS]:
        path = _path(error, given)
        messages.setdefault(prefix + pointer_to(*path), []).append(_message(error, model, path))
    return [FieldError(pointer=pointer, message=" Or: ".join(texts)) for pointer, texts in messages.items()]


def _path(error: ErrorDetails, given: Any) -> Path:
    path: Path = []
    value = given
    for part in error["loc"]:
        # Pydantic also puts the names of a union's branches into the path.
        is_key = isinstance(value, dict) and part in value
        is_position = isinstance(value, list) and isinstance(part, int)
        if is_key or is_position:
            path.append(part)
            value = value[part]
    if error["type"] == "missing":
        path.append(error["loc"][-1])
    if error["type"] in ("union_tag_invalid", "union_tag_not_found"):
        path.append(error["ctx"]["discriminator"].strip("'"))
    return path


def _message(error: ErrorDetails, model: type[BaseModel], path: Path) -> str:
    match error["type"]:
        case "extra_forbidden":
            keys = _model_at(model, error["loc"][:-1]).model_fields
            return f"Unknown key {quoted(path[-1])}. {did_you_mean(str(path[-1]), keys)}"
        case "literal_error":
            return _not_a_choice(error["input"], error["ctx"]["expected"])
        case "union_tag_invalid":
            return _not_a_choice(error["ctx"]["tag"], error["ctx"]["expected_tags"])
        case "model_type" | "model_attributes_type":
            return 'This must be a JSON object, such as {"method": "..."} for a step or {"target": "..."} for a spec.'
        case "missing" | "union_tag_not_found":
            return f"{quoted(path[-1])} is required."
    return error["msg"].removeprefix("Value error, ").rstrip(".") + "."


def _not_a_choice(given: object, expected: str) -> str:
    choices = re.findall("'([^']+)'", expected)
    return f"{quoted(given)} is not a choice here. {did_you_mean(str(given), choices)}"


def _model_at(model: type[BaseModel], location: Sequence[str | int]) -> type[BaseModel]:
    """Return the innermost model that an error's location leads into."""
    choices = [model]
    for part in location:
        if tagged := [choice for choice in choices if _has_tag(choice, part)]:
            choices = tagged
        elif isinstance(part, str) and part in choices[0].model_fields:
            choices = models_in(choices[0].model_fields[part].annotation) or choices
    return choices[0]


def _has_tag(model: type[BaseModel], tag: str | int) -> bool:
    return tag == model.__name__ or any(get_args(field.annotation) == (tag,) for field in model.model_fields.values())


def models_in(annotation: Any) -> list[type[BaseModel]]:
    """Return the pydantic models that a field's type annotation allows."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return list(dict.fromkeys(model for argument in get_args(annotation) for model in models_in(argument)))
