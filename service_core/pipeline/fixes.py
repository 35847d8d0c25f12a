"""Completing the `fix` of a job's warning, which is a partial spec that would resolve the warning.

A user applies a fix by replacing top-level keys, as the dict union `spec | fix` does. The result must be valid, and
keep the user's other settings. The code that raises a warning proposes only its own change, such as one more `clean`
rule. This module adds what the user already had under that key, and adjusts the other keys that depend on it.
"""

from collections.abc import Collection, Sequence
from typing import Any

from service_core.documents.notices import Notice
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.spec import FITTED_STEPS, Spec


def with_complete_fixes(notices: Sequence[Notice], spec: Spec) -> list[Notice]:
    """Return the warnings with each `fix` merged into the settings of `spec`, which is the spec as it was sent."""
    if not any(item.fix for item in notices):
        return list(notices)
    settings = spec.model_dump(mode="json", include=spec.model_fields_set)
    return [item.model_copy(update={"fix": _completed(item, settings)}) if item.fix else item for item in notices]


def _completed(warning: Notice, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the warning's complete fix. `settings` holds the keys of the spec that the user set, as JSON."""
    fix = warning.fix
    complete = dict(fix)
    # A fix that takes columns out of the features must also take them out of the steps and the model that name them.
    if "columns" in fix:
        complete["columns"] = _merged_columns(settings.get("columns", {}), fix["columns"])
        left_out = {name for name, options in fix["columns"].items() if options.get("role") in ("ignore", "id")}
        complete = _without_features(settings, left_out) | complete
    if fix.get("features"):
        # A column is left out if the warning is about it or the user listed it, and the new `features` lack it.
        left_out = {*warning.columns, *(settings.get("features") or ())} - set(fix["features"])
        complete = _without_features(settings, left_out) | complete
    if "clean" in fix and "clean" in settings:
        complete["clean"] = _as_list(settings["clean"]) + _as_list(fix["clean"])
    if "bias_variance" in fix:
        complete["bias_variance"] = settings.get("bias_variance", {}) | fix["bias_variance"]
    if "split" in fix and settings.get("split"):
        # A new strategy has its own defaults, and may not allow the old one's `stratify`, `shuffle` or `repeats`.
        carried_over = settings["split"]
        if "strategy" in fix["split"]:
            # Null folds skip cross-validation, so they give way to the default number.
            carried_over = {"folds": carried_over["folds"] or Split().folds, "test_size": carried_over["test_size"]}
        complete["split"] = carried_over | fix["split"]
    if "task" in fix:
        # The fix switches between regression and classification, and these settings were chosen for the other task.
        # Null restores a key's default, except for `prediction_range`, where it turns the clipping of predictions off.
        complete |= {key: None for key in ("model", "target_transform", "search") if settings.get(key)}
        if isinstance(settings.get("prediction_range"), dict):
            complete["prediction_range"] = "auto"
        if settings.get("bias_variance", {}).get("loss"):
            complete["bias_variance"] = {
                key: value for key, value in settings["bias_variance"].items() if key != "loss"
            }
    return complete


def _as_list(rules: Any) -> list[Any]:
    return rules if isinstance(rules, list) else [rules]


def _merged_columns(existing: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    """Add options to the spec's `columns`. New options win, except that lists of `missing_values` are joined."""
    merged = dict(existing)
    for name, options in added.items():
        existing_options = existing.get(name, {})
        merged[name] = existing_options | options
        if "missing_values" in existing_options and "missing_values" in options:
            merged[name]["missing_values"] = existing_options["missing_values"] + options["missing_values"]
    return merged


def _without_features(settings: dict[str, Any], left_out: Collection[str]) -> dict[str, Any]:
    """Return the spec keys that name any of these columns as a feature, rewritten without them.

    A key that has nothing left becomes None, which restores its default.
    """
    changed: dict[str, Any] = {}
    if any(name in left_out for name in settings.get("features") or ()):
        changed["features"] = [name for name in settings["features"] if name not in left_out] or None
    if settings.get("model") and (model := _model_without(settings["model"], left_out)) != settings["model"]:
        changed["model"] = model
    # A fitted step, such as `impute` or `scaler`, holds one rule or a list. A rule may be limited to some `columns`.
    for step in FITTED_STEPS.keys() & settings.keys():
        rules = _as_list(settings[step])
        if any(name in left_out for rule in rules for name in rule.get("columns", ())):
            rewritten = (_rule_without(rule, left_out) for rule in rules)
            changed[step] = [rule for rule in rewritten if rule] or None
    return changed


def _model_without(model: dict[str, Any], left_out: Collection[str]) -> dict[str, Any]:
    """Remove these columns from a model's monotone constraints or, in a blend, from each member's settings."""
    if model.get("members"):
        return model | {"members": [member | _without_features(member, left_out) for member in model["members"]]}
    if model.get("monotone"):
        return model | {
            "monotone": {name: direction for name, direction in model["monotone"].items() if name not in left_out}
        }
    return model


def _rule_without(rule: dict[str, Any], left_out: Collection[str]) -> dict[str, Any] | None:
    """Remove these columns from a rule's `columns`. Return None if the rule named no others."""
    if "columns" not in rule:
        return rule
    remaining = [name for name in rule["columns"] if name not in left_out]
    return rule | {"columns": remaining} if remaining else None
