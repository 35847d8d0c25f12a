"""Keeping a queued job's defaults as they were when it was accepted, even if an upgrade has changed them since.

A spec is the user's description of a pipeline, and resolving it fills in every default. The accepted spec is the
resolved spec that was stored when the job was queued. The worker resolves the user's spec again, and `changed_defaults`
tells it which keys to pin to their accepted values.
"""

from typing import Any

from service_core.pipeline.spec import Spec

# Spec keys that an earlier release did not have, with the value that gives that release's behaviour. A key whose
# default changes nothing needs no entry.
_LEGACY_DEFAULTS: dict[str, Any] = {"prediction_range": None}


def changed_defaults(accepted: dict[str, Any], resolved: Spec) -> dict[str, Any]:
    """Return the keys of the accepted spec that would now be resolved to something else, with their accepted values.

    The accepted spec cannot simply be run whole: it sets every key, which would leave `search.auto` nothing to choose.
    """
    accepted_values = _normalised(_LEGACY_DEFAULTS | accepted)
    current_values = _normalised(resolved.model_dump(mode="json"))
    return {key: value for key, value in accepted_values.items() if value != current_values.get(key)}


def _normalised(resolved: dict[str, Any]) -> dict[str, Any]:
    """Validate and dump a resolved spec, so that only real differences between two of them remain."""
    # A cleaning job on text alone resolves to no features, but a spec may not list none.
    return Spec.model_validate(resolved | {"features": resolved.get("features") or None}).model_dump(mode="json")
