"""A candidate is a pipeline to cross-validate: the preprocessing steps and the model of a spec.

A spec is the user's JSON description of a pipeline. A candidate may be the user's own spec, a point of a grid search, a
proposal of the automatic search (`auto`), or a trial, which is an alternative that a job fits in order to give advice.
Its model may be a blend: a weighted average of several pipelines, its members.
"""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from service_core.models.base import Model
from service_core.pipeline.spec import FITTED_STEPS, Blend, Spec
from service_core.problems import Problem


class SizeLimits(NamedTuple):
    """The sizes up to which a job tries models that the user did not ask for."""

    kernel_rows: int  # the most rows for kernel ridge, which takes cubic time
    forest_rows: int  # the most rows for forests
    boosted_classes: int  # the most classes, since boosting grows separate trees for each class
    training_rows: int  # with more rows than this, each fold trains on a sample


# Every job runs trials, so their limits are lower than those of a search that the user asked for.
TRIAL_LIMITS = SizeLimits(kernel_rows=1_500, forest_rows=0, boosted_classes=10, training_rows=20_000)
AUTO_LIMITS = SizeLimits(kernel_rows=1_700, forest_rows=4_000, boosted_classes=20, training_rows=100_000)


@dataclass(frozen=True)
class Candidate:
    """Steps and a model to fit. A candidate holds no rows, so it is cheap to send to another process."""

    spec: Spec  # with its defaults resolved
    variant: int = 0  # which of `Plan.variants`, the prepared versions of the table, it is fitted on
    hidden: frozenset[str] = frozenset()  # features that it is fitted without
    blanked: frozenset[tuple[str, float]] = frozenset()  # pairs of a feature and a value that it treats as missing
    categorical: frozenset[str] = frozenset()  # numeric features that it treats as categories

    # The other fields describe the candidate to the user, and have no effect on its fits.
    name: str = field(default="", compare=False)
    based_on: str | None = field(default=None, compare=False)  # the name of the candidate that it modifies
    advice: str = field(default="", compare=False)  # the sentence that recommends it
    params: dict[str, Any] = field(default_factory=dict, compare=False)  # its value for each path of a grid
    problem: Problem | None = field(default=None, compare=False)  # why it cannot be fitted

    @property
    def model(self) -> Model:
        assert self.spec.model is not None
        return self.spec.model

    @cached_property
    def steps_key(self) -> str:
        """A hash of everything but the model. Candidates with the same `steps_key` share their fitted steps."""
        inputs = f"{self.variant}{sorted(self.hidden)}{sorted(self.blanked)}{sorted(self.categorical)}"
        return _digest(f"{inputs}{self.spec.model_dump_json(include=set(FITTED_STEPS))}")

    @cached_property
    def key(self) -> str:
        """A hash of the steps and the model. Candidates with the same `key` share their fits."""
        return _digest(self.steps_key + self.model.model_dump_json())

    @cached_property
    def members(self) -> list[tuple[float, "Candidate"]]:
        """The members of a blend with their weights. Any other candidate is its own single member."""
        return [(weight, replace(self, spec=spec)) for weight, spec in self.spec.single_model_specs()]

    def with_spec_keys(self, **keys: Any) -> "Candidate":
        """Return a copy with these top-level keys of the spec replaced, as in `with_spec_keys(model=...)`."""
        return replace(self, spec=self.spec.model_copy(update=keys))

    def hiding(self, *names: str) -> "Candidate":
        """Return a copy that is fitted without these features, except those that a preprocessing rule needs to read."""
        needed_by_rules = {name for rule in self.spec.active_rules() for name in rule.consulted_columns().values()}
        hideable = set(self.spec.features or ()) - needed_by_rules
        return replace(self, hidden=self.hidden | hideable.intersection(names))

    def changes_from(self, spec: Spec) -> dict[str, Any]:
        """Return the top-level entries in which this candidate's spec differs from the resolved `spec`."""
        before = spec.model_dump()
        changes = {key: value for key, value in self.spec.model_dump().items() if value != before[key]}
        if "model" in changes:
            changes["model"] = _without_defaults(self.model)
        return changes


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _without_defaults(model: Model) -> dict[str, Any]:
    """Dump a model's settings as a user would write them, leaving out parameters that have their default."""
    if not isinstance(model, Blend):
        return model.model_dump(exclude_defaults=True)
    members = [member.model_dump() | {"model": _without_defaults(member.model)} for member in model.members]
    return {"method": model.method, "members": members}
