"""Pydantic field types for the parameters of fitted models: numpy arrays in memory, and plain lists in JSON.

`Integers` and `Numbers` have one dimension, and `Matrix` has two. Lists are validated, since they may come from an
uploaded pipeline.
"""

from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from service_core.table import Array


def _validate_array(value: Any, kinds: str, dtype: type[Any], n_dimensions: int) -> Array:
    """Convert a list from JSON to an array. `kinds` are the numpy dtype kinds that are accepted."""
    if isinstance(value, np.ndarray):
        return value  # from a fit, which needs no checking
    values = np.array(value)
    if values.ndim != n_dimensions or (values.size and values.dtype.kind not in kinds):
        nesting = "equally long lists of " if n_dimensions == 2 else ""
        raise ValueError(f"This must be a list of {nesting}{'numbers' if 'f' in kinds else 'whole numbers'}.")
    if not np.isfinite(values).all():
        raise ValueError("Every number must be finite.")
    return values.astype(dtype)


def _list_of(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


_AS_LIST = PlainSerializer(np.ndarray.tolist)
Integers = Annotated[
    Array,
    PlainValidator(partial(_validate_array, kinds="i", dtype=np.intp, n_dimensions=1)),
    _AS_LIST,
    WithJsonSchema(_list_of({"type": "integer"})),
]
Numbers = Annotated[
    Array,
    PlainValidator(partial(_validate_array, kinds="if", dtype=np.float64, n_dimensions=1)),
    _AS_LIST,
    WithJsonSchema(_list_of({"type": "number"})),
]
Matrix = Annotated[
    Array,
    PlainValidator(partial(_validate_array, kinds="if", dtype=np.float64, n_dimensions=2)),
    _AS_LIST,
    WithJsonSchema(_list_of(_list_of({"type": "number"}))),
]
