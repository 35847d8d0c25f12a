"""`Document`, the pydantic base class of everything that is read or written as JSON.

A document is immutable and refuses unknown keys. The docstring under each of its fields becomes that field's
description in the JSON schema, and so in OpenAPI.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, WithJsonSchema
from pydantic_core import CoreSchema

# Strings with a meaning that the schema states, so that a form can offer the dataset's columns for them.
ColumnName = Annotated[str, WithJsonSchema({"type": "string", "x-holds": "column"})]
Formula = Annotated[str, WithJsonSchema({"type": "string", "x-holds": "formula"})]


class Document(BaseModel):
    # A NaN would be saved as null and fail to reload, so it is refused when the model is built.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    # `foldwise` presents result types as its own and adds their fields to their docstrings, for `help()`. The schema
    # is built from the source module and the docstring that a class was defined with.
    __source_module__: ClassVar[str] = __name__
    __source_doc__: ClassVar[str | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__source_module__ = cls.__module__
        cls.__source_doc__ = cls.__doc__

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Add the docstrings of the class and its fields to the schema, as descriptions.

        pydantic's `use_attribute_docstrings` would do this too, but parses the source at import, which is slow.
        """
        schema = handler(core_schema)
        definition = handler.resolve_ref_schema(schema)
        if cls.__source_doc__:
            definition["description"] = inspect.cleandoc(cls.__source_doc__)
        properties = definition.get("properties", {})
        for name, text in field_docstrings(cls).items():
            if name in properties:
                properties[name]["description"] = text
        return schema


def field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring under each field of a model, inherited fields included."""
    docstrings: dict[str, str] = {}
    for parent in reversed(model.__mro__):
        if issubclass(parent, Document):
            docstrings |= _docstrings_in(parent.__source_module__).get(parent.__name__, {})
    return docstrings


@cache
def _docstrings_in(module: str) -> dict[str, dict[str, str]]:
    """Parse a module's source for the docstrings under its classes' fields, keyed by class name and field name."""
    docstrings: dict[str, dict[str, str]] = {}
    for definition in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(definition, ast.ClassDef):
            for statements in pairwise(definition.body):
                match statements:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str() as text)):
                        docstrings.setdefault(definition.name, {})[name] = inspect.cleandoc(text)
    return docstrings


def optional(**constraints: Any) -> Any:
    """Declare a field that defaults to None, and is left out of the JSON while it is None."""
    return Field(default=None, exclude_if=lambda value: value is None, json_schema_extra=_remove_default, **constraints)


def _remove_default(schema: dict[str, Any]) -> None:
    schema.pop("default", None)
