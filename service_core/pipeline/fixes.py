"""Completing the `fix` of a job's warning, which is a partial spec that would resolve the warning.

`spec | fix` must run and keep the user's other settings. A check proposes only its own change, such as one more `clean`
rule, but the spec key that holds it may already have settings, and other keys may depend on what it changes.
"""

from collections.abc import Collection, Sequence
from typing import Any

from service_core.documents.notices import Notice
from service_core.pipeline.spec import FITTED_STEPS, Spec


def with_complete_fixes(notices: Sequence[Notice], spec: Spec) -> list[Notice]:
    """Return the warnings with each `fix` merged into the settings of `spec`, which is the spec as it was sent."""
    if not any(item.fix for item in notices):
        return list(notices)
    given = spec.model_dump(mode="json", include=spec.model_fields_set)
    return [item.model_copy(update={"fix": _completed(item, given)}) if item.fix else item for item in notices]


def _completed(warning: Notice, given: dict[str, Any]) -> dict[str, Any]:
    fix = warning.fix
    complete = dict(fix)
    if "columns" in fix:
        complete["columns"] = _merged_columns(given.get("columns", {}), fix["columns"])
        left_out = {name for name, options in fix["columns"].items() if options.get("role") in ("ignore", "id")}
        complete = _without_features(given, left_out) | complete
    if fix.get("features"):
        left_out = {*warning.columns, *(given.get("features") or ())} - set(fix["features"])
        complete = _without_features(given, left_out) | complete
    if "clean" in fix and "clean" in given:
        complete["clean"] = _as_list(given["clean"]) + _as_list(fix["clean"])
    if "bias_variance" in fix:
        complete["bias_variance"] = given.get("bias_variance", {}) | fix["bias_variance"]
    if "split" in fix and given.get("split"):
        # A new strategy has its own defaults, and may not allow the old one's `stratify`, `shuffle` or `repeats`.
        kept = given["split"]
        if "strategy" in fix["split"]:
            kept = {"folds": kept["folds"] or 5, "test_size": kept["test_size"]}
        complete["split"] = kept | fix["split"]
    if "task" in fix:
        # These settings were chosen for the other task. Null restores a key's default, except for `prediction_range`.
        complete |= {key: None for key in ("model", "target_transform", "search") if given.get(key)}
        if isinstance(given.get("prediction_range"), dict):
            complete["prediction_range"] = "auto"
        if given.get("bias_variance", {}).get("loss"):
            complete["bias_variance"] = {key: value for key, value in given["bias_variance"].items() if key != "loss"}
    return complete


def _as_list(rules: Any) -> list[Any]:
    return rules if isinstance(rules, list) else [rules]


def _merged_columns(given: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    merged = dict(given)
    for name, options in added.items():
        known = given.get(name, {})
        merged[name] = known | options
        if "missing_values" in known and "missing_values" in options:
            merged[name]["missing_values"] = known["missing_values"] + options["missing_values"]
    return merged


def _without_features(given: dict[str, Any], left_out: Collection[str]) -> dict[str, Any]:
    """Return the spec keys that name any of these columns as a feature, rewritten without them."""
    changed: dict[str, Any] = {}
    if any(name in left_out for name in given.get("features") or ()):
        changed["features"] = [name for name in given["features"] if name not in left_out] or None
    if given.get("model") and (model := _model_without(given["model"], left_out)) != given["model"]:
        changed["model"] = model
    for step in FITTED_STEPS.keys() & given.keys():
        rules = _as_list(given[step])
        if any(name in left_out for rule in rules for name in rule.get("columns", ())):
            changed[step] = list(filter(None, (_rule_without(rule, left_out) for rule in rules))) or None
    return changed


def _model_without(model: dict[str, Any], left_out: Collection[str]) -> dict[str, Any]:
    if model.get("members"):
        return model | {"members": [member | _without_features(member, left_out) for member in model["members"]]}
    if model.get("monotone"):
        return model | {"monotone": {name: way for name, way in model["monotone"].items() if name not in left_out}}
    return model


def _rule_without(rule: dict[str, Any], left_out: Collection[str]) -> dict[str, Any] | None:
    if "columns" not in rule:
        return rule
    kept = [name for name in rule["columns"] if name not in left_out]
    return rule | {"columns": kept} if kept else None
