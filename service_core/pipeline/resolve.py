"""Resolving a spec: filling in the defaults that depend on the data, such as the task, the features and the model.

This runs after `prepare`, which has chosen the features and inferred the task, and before any fit.
"""

from typing import Any

from service_core.pipeline.checks import check_job
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.roles import Target
from service_core.pipeline.spec import Spec, default_model


def resolve(spec: Spec, prepared: Prepared, *, has_test_dataset: bool = False) -> Spec:
    """Return the spec with every default filled in, after checking that it suits the data."""
    filled: dict[str, Any] = {
        "features": prepared.roles.features,
        "split": _resolved_split(spec.split, prepared.target, has_test_dataset),
    }
    if prepared.target:
        filled |= _resolved_evaluation(spec, prepared.target, len(prepared.table))
    resolved = spec.model_copy(update=filled)
    check_job(resolved, prepared.table.only(prepared.roles.features), prepared.context(resolved))
    return resolved


def _resolved_split(split: Split | None, target: Target | None, has_test_dataset: bool) -> Split:
    """Fill in the split. Classification is stratified unless split by time, and a test dataset replaces the holdout."""
    if split is None:
        split = Split() if target else Split(test_size=0, folds=None)
    stratify = split.stratify
    if stratify is None:
        stratify = bool(target and target.n_classes and not split.time_column)
    return split.model_copy(update={"stratify": stratify, "test_size": 0 if has_test_dataset else split.test_size})


def _resolved_evaluation(spec: Spec, target: Target, n_rows: int) -> dict[str, Any]:
    """Return the spec's keys that only a job with a target has, with their defaults filled in."""
    default_loss = "brier" if target.n_classes else "mse"
    options = spec.bias_variance
    rounds = _default_rounds(n_rows) if options.rounds is None else options.rounds
    # A user who sets `rounds` gets all of them, unless they also ask to stop early.
    stop_when_steady = options.rounds is None if options.stop_when_steady is None else options.stop_when_steady
    filled: dict[str, Any] = {
        "task": target.task,
        "model": spec.model or default_model(target.task),
        "bias_variance": options.model_copy(
            update={"rounds": rounds, "stop_when_steady": stop_when_steady, "loss": options.loss or default_loss}
        ),
    }
    if spec.search:
        filled["search"] = spec.search.model_copy(update={"metric": spec.search.metric or default_loss})
    if target.classes and target.n_classes == 2:
        filled["positive_label"] = target.classes.to_list()[target.positive]
    return filled


def _default_rounds(n_rows: int) -> int:
    """Return the number of bootstrap rounds for the bias/variance estimate. Each is a fit, so big tables get fewer."""
    if n_rows <= 50_000:
        return 50
    return 20 if n_rows <= 500_000 else 10
