"""Running a job as it was accepted, even if an upgrade has changed a default while it waited."""

from typing import Any

from service_core.pipeline.spec import Spec

# Spec keys that an earlier release did not have, with the value that gives that release's behaviour. A key whose
# default changes nothing needs no entry.
_BEFORE_THE_KEY_EXISTED: dict[str, Any] = {"prediction_range": None}


def changed_defaults(accepted: dict[str, Any], resolved: Spec) -> dict[str, Any]:
    """Return the keys of the accepted spec that would now be resolved to something else, with their accepted values.

    The accepted spec cannot simply be run whole: it sets every key, which would leave `search.auto` nothing to choose.
    """
    then = _in_todays_spelling(_BEFORE_THE_KEY_EXISTED | accepted)
    now = _in_todays_spelling(resolved.model_dump(mode="json"))
    return {key: value for key, value in then.items() if value != now.get(key)}


def _in_todays_spelling(resolved: dict[str, Any]) -> dict[str, Any]:
    """Validate and dump a resolved spec, so that only real differences between two of them remain."""
    # A cleaning job on text alone resolves to no features, but a spec may not list none.
    return Spec.model_validate(resolved | {"features": resolved.get("features") or None}).model_dump(mode="json")
