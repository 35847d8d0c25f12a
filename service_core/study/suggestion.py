"""A spec to start from, with a reason for each choice.

A spec describes a pipeline, and a dataset's profile suggests this one. It takes the fixes of findings, which are data
problems, and then proposals, which are preprocessing rules that the columns' distributions call for.
"""

import math
from collections.abc import Sequence
from typing import Any

from service_core.documents.profile import Finding, Missingness
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.spec import default_model
from service_core.profile.findings import SAMPLE_ROWS
from service_core.profile.proposals import NO_CHANGE, Proposal, list_proposals, proposals
from service_core.study.quick import QuickCV
from service_core.table import Table

_FEW_ROWS = 30  # a test part of a smaller table would have under six rows


class Suggestion:
    """A spec that is built up one choice at a time."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.reasons: list[str] = []

    def adopt(self, findings: Sequence[Finding], features: Sequence[str]) -> None:
        """Apply the fixes of serious findings, and a panel's time split. The others need a person's judgement.

        Only one split is adopted, and a leak is not dropped if that would leave no feature.
        """
        remaining_features = set(features)
        # A panel is forecast for its known groups, so its time split comes before any other.
        for found in sorted(findings, key=lambda found: not _is_panel(found)):
            if found.code == "target_leak" and not remaining_features.difference(found.columns):
                continue
            is_second_split = "split" in found.fix and "split" in self.spec
            if is_second_split or not (found.severity == "serious" or _is_panel(found)):
                continue
            if found.code == "target_leak":
                remaining_features.difference_update(found.columns)
            for name, options in found.fix.get("columns", {}).items():
                column_options = self.spec.setdefault("columns", {}).setdefault(name, {})
                for key, value in options.items():
                    column_options[key] = column_options.get(key, []) + value if isinstance(value, list) else value
            if "clean" in found.fix:
                self.spec.setdefault("clean", []).extend(found.fix["clean"])
            self.spec |= {key: value for key, value in found.fix.items() if key not in ("columns", "clean")}
            self.reasons.append(f"{next(iter(found.fix))}: {found.message}")

    def split_long_lists(self, table: Table) -> None:
        """Encode the lists whose many combinations were read as free text. That also makes them features."""
        texts = [name for name in table.names_of("text") if name != self.spec.get("target")]
        for _, proposal in list_proposals(table.only(texts)):
            self._add(proposal)

    def _add(self, proposal: Proposal) -> None:
        self.spec = proposal.added_to(self.spec)
        self.reasons.append(f"{proposal.step}: {proposal.words}.")

    def choose_steps(self, prepared: Prepared, missingness: Missingness, findings: Sequence[Finding]) -> None:
        """Add the proposed steps. With a target, each is kept only if it does no harm in a quick cross-validation."""
        n_rows = len(prepared.table)
        if prepared.target and n_rows < _FEW_ROWS and "split" not in self.spec:
            self.spec["split"] = {"strategy": "kfold", "folds": min(5, n_rows)}
            self.reasons.append(f"split: {n_rows} rows are too few to spare a test part.")
        quick_cv = QuickCV.of(prepared, self.spec)
        loss = quick_cv.loss(self.spec) if quick_cv else math.inf
        if prepared.target and not (quick_cv and math.isfinite(loss)):
            self.reasons.append("steps: the defaults, since no cross-validation could be run to try others.")
            return
        for proposal in proposals(prepared, missingness, findings):
            if quick_cv:
                loss = self._try(proposal, quick_cv, loss)
            else:
                self._add(proposal)
        if prepared.target and quick_cv:
            model = default_model(prepared.target.task).method
            rows = f"a sample of {SAMPLE_ROWS:,} training rows" if quick_cv.is_sampled else "the training rows"
            self.reasons.append(
                f"model: the default, {model}, whose cross-validated loss on {rows} gave these effects. "
                'To choose the model too, add {"search": {"auto": true}}.'
            )

    def _try(self, proposal: Proposal, quick_cv: QuickCV, loss: float) -> float:
        """Add the proposal to the spec if it passes cross-validation, and return the spec's loss afterwards."""
        changed = proposal.added_to(self.spec)
        new_loss = quick_cv.loss(changed)
        change = new_loss / loss - 1 if loss else math.inf
        if not math.isfinite(change):
            if proposal.step == "target_transform" and loss:
                reason = "Its predictions did not add up to the true total, or it could not be fitted."
                self.reasons.append(f"{proposal.step}: not {proposal.words}. {reason}")
            return loss
        effect = f"{'lowered' if change < 0 else 'raised'} the loss by {abs(change):.1%}"
        if abs(change) < NO_CHANGE:
            effect = "left the loss as it was"
        if change >= proposal.most_change:
            self.reasons.append(f"{proposal.step}: not {proposal.words}. It {effect}.")
            return loss
        self.spec = changed
        self.reasons.append(f"{proposal.step}: {proposal.words}. It {effect}.")
        return new_loss


def _is_panel(found: Finding) -> bool:
    """Whether the finding is of groups that recur over time, for which the fix is a time split."""
    return found.code == "possible_groups" and found.fix["split"]["strategy"] == "time"
