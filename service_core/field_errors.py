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
_MAX_ERRORS = 200


def field_errors_from(errors: list[ErrorDetails], body: Any, model: type[BaseModel], prefix: str) -> list[FieldError]:
    """Return one error for each invalid location in `body`, the JSON that failed validation against `model`.

    Pointers start with `prefix`, such as `/spec`. Pydantic reports each branch of a union separately, so several
    messages for one location are joined with "Or:".
    """
    messages: dict[str, list[str]] = {}
    for error in errors[:_MAX_ERRORS]:
        path = _path_in_body(error, body)
        messages.setdefault(prefix + pointer_to(*path), []).append(_message(error, model, path))
    return [FieldError(pointer=pointer, message=" Or: ".join(texts)) for pointer, texts in messages.items()]


def _path_in_body(error: ErrorDetails, body: Any) -> Path:
    """Return the keys and list positions that lead to the invalid value, or to the key that is missing."""
    path: Path = []
    value = body
    for part in error["loc"]:
        # Pydantic also puts the names of a union's branches into `loc`. Those are not in the body, and are skipped.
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


def _not_a_choice(value: object, expected: str) -> str:
    """Suggest a valid choice. `expected` is pydantic's text, such as `'mean', 'median' or 'mode'`."""
    choices = re.findall("'([^']+)'", expected)
    return f"{quoted(value)} is not a choice here. {did_you_mean(str(value), choices)}"


def _model_at(model: type[BaseModel], location: Sequence[str | int]) -> type[BaseModel]:
    """Return the innermost model that an error's location leads into."""
    models = [model]
    for part in location:
        if tagged := [branch for branch in models if _has_tag(branch, part)]:
            models = tagged
        elif isinstance(part, str) and part in models[0].model_fields:
            models = models_in(models[0].model_fields[part].annotation) or models
    return models[0]


def _has_tag(model: type[BaseModel], tag: str | int) -> bool:
    """Whether `tag` selects this model in a union: it is the class's name, or the only value of a `Literal` field."""
    return tag == model.__name__ or any(get_args(field.annotation) == (tag,) for field in model.model_fields.values())


def models_in(annotation: Any) -> list[type[BaseModel]]:
    """Return the pydantic models that a field's type annotation allows."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return list(dict.fromkeys(model for argument in get_args(annotation) for model in models_in(argument)))
