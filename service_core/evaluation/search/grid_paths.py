"""Expanding `search.grid`, whose keys are paths into the spec, into one whole spec for each combination.

A spec is the user's description of a pipeline, and a path is dotted, such as `model.alpha` or `scaler.method`. A step
of the spec holds one rule or a list of rules, each a method with its parameters.
"""

import copy
from collections.abc import Collection
from itertools import product
from typing import Any

from service_core.documents.notices import FieldError
from service_core.field_errors import models_in
from service_core.models.base import Model
from service_core.pipeline.spec import FITTED_STEPS, Spec, read_spec
from service_core.problems import Problem, did_you_mean, pointer_to, quoted, refuse_if_any
from service_core.steps.base import Method

# Candidates are compared on the same rows, folds and scoring rules, so these keys cannot vary.
_FIXED_KEYS = (
    "target",
    "task",
    "split",
    "seed",
    "search",
    "bias_variance",
    "learning_curve",
    "positive_label",
    "threshold",
    "costs",
    "score_by",
    "expect",
    "prediction_range",
)


def expand_grid(spec: Spec, default_model: Model, column_names: Collection[str]) -> list[tuple[dict[str, Any], Spec]]:
    """Return a pair for each combination of the grid: its value for each path, and the spec with those values set.

    The last path varies fastest. `default_model` is used if the spec names no model.
    """
    assert spec.search is not None and spec.search.grid is not None
    grid = spec.search.grid
    refuse_if_any("invalid_spec", [error for path, values in grid.items() for error in _path_errors(path, values)])
    base = spec.model_dump() | {"model": (spec.model or default_model).model_dump()}
    # Whole steps are assigned first, then methods, and then parameters, so that none overwrites a narrower one.
    paths_in_order = sorted(grid, key=lambda path: (path.count("."), not path.endswith(".method")))
    candidates = []
    for values in product(*grid.values()):
        params = dict(zip(grid, values, strict=True))
        raw_spec = copy.deepcopy(base)
        try:
            for path in paths_in_order:
                _assign(raw_spec, path, copy.deepcopy(params[path]))
            candidates.append((params, read_spec(raw_spec, column_names)))
        except Problem as problem:
            raise Problem("invalid_spec", f"The candidate {params}: {problem}", pointer="/spec/search/grid") from None
    return candidates


def _path_errors(path: str, values: list[Any]) -> list[FieldError]:
    key = path.partition(".")[0]
    message = None
    if key not in Spec.model_fields:
        message = f"The spec has no key {quoted(key)}. {did_you_mean(key, Spec.model_fields)}"
    elif key in _FIXED_KEYS:
        message = f"Candidates are compared on the same rows, folds and scoring rules, so `{key}` cannot vary."
    elif not values:
        message = "List at least one value."
    return [FieldError(pointer=pointer_to("spec", "search", "grid", path), message=message)] if message else []


def _assign(spec: dict[str, Any], path: str, value: Any) -> None:
    """Set the value at a dotted path of the spec, in place."""
    key, _, rest = path.partition(".")
    if not rest:
        spec[key] = value
        return
    if key == "columns":
        # The path is `columns.<name>.<option>`, where the name may itself contain dots, or else `columns.<name>`.
        name, _, option = rest.rpartition(".")
        columns = spec[key] = _as_object(spec[key], path)
        if name:
            columns[name] = _as_object(columns.get(name), path) | {option: value}
        else:
            columns[option] = value
        return
    rule = spec[key]  # a step's rule or list of rules, or another object such as the model
    if isinstance(rule, list) and rule:
        rule, rest = _rule_in_list(rule, rest)
    if not isinstance(rule, dict):
        raise _no_such_path(path)
    if rest == "method":
        _drop_stale_parameters(rule, key, value)
    elif rule.get("method") == "none" and key in FITTED_STEPS:
        # Varying a parameter of a step that is off turns it on.
        rule["method"] = FITTED_STEPS[key].default_method or "none"
    rule[rest] = value


def _as_object(value: Any, path: str) -> dict[str, Any]:
    """Return the value as a dict, where None counts as empty. Anything else means that `path` leads nowhere."""
    if value is not None and not isinstance(value, dict):
        raise _no_such_path(path)
    return value or {}


def _no_such_path(path: str) -> Problem:
    return Problem("invalid_spec", f"{quoted(path)} is not a path into the spec.")


def _rule_in_list(rules: list[Any], path: str) -> tuple[Any, str]:
    """Return the rule that a path points into, and the rest of the path.

    `1.method` points into the rule at position 1. A path that starts with no position points into the first rule.
    """
    position, _, rest = path.partition(".")
    if rest and position in map(str, range(len(rules))):
        return rules[int(position)], rest
    return rules[0], path


def _drop_stale_parameters(rule: dict[str, Any], key: str, new_method: Any) -> None:
    """Before a change of method, keep only the parameters that the user set and that the new method accepts."""
    accepted = _parameter_defaults(key, new_method)
    for name, default in _parameter_defaults(key, rule.get("method")).items():
        if name not in accepted or rule.get(name) == default:
            rule.pop(name, None)


def _parameter_defaults(key: str, method: Any) -> dict[str, Any]:
    """Return the parameters and defaults of one method of the spec's step or model `key`, or {} if it is unknown."""
    for kind in models_in(Spec.model_fields[key].annotation):
        if issubclass(kind, Method | Model) and (defaults := kind.defaults_of(str(method))):
            return defaults
    return {}
