"""A spec to start from, with a reason for each choice.

A spec describes a pipeline, and a dataset's profile suggests this one. It takes the fixes of findings, which are data
problems, and then proposals, which are preprocessing rules that the columns' distributions call for. The spec is a
plain dict here. A panel is a table in which the same groups, such as stores, recur over time.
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

_MIN_ROWS_FOR_TEST_PART = 30  # a test part of a smaller table would have under six rows


class Suggestion:
    """A spec that is built up one choice at a time."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.reasons: list[str] = []  # one sentence for each choice, starting with the key of the spec that it is about

    def adopt(self, findings: Sequence[Finding], features: Sequence[str]) -> None:
        """Apply the fixes of serious findings, and a panel's time split. The others need a person's judgement.

        Only one split is adopted, and a leak is not dropped if that would leave no feature.
        """
        remaining_features = set(features)
        # A panel is forecast for its known groups, so its time split comes before any other.
        for finding in sorted(findings, key=lambda finding: not _is_panel(finding)):
            if finding.code == "target_leak" and not remaining_features.difference(finding.columns):
                continue
            is_second_split = "split" in finding.fix and "split" in self.spec
            if is_second_split or not (finding.severity == "serious" or _is_panel(finding)):
                continue
            if finding.code == "target_leak":
                remaining_features.difference_update(finding.columns)
            self._merge_fix(finding.fix)
            first_key = next(iter(finding.fix))
            self.reasons.append(f"{first_key}: {finding.message}")

    def _merge_fix(self, fix: dict[str, Any]) -> None:
        """Set a fix's entries in the spec. Lists in `columns` and `clean` are extended, and the rest is replaced."""
        for name, options in fix.get("columns", {}).items():
            column_options = self.spec.setdefault("columns", {}).setdefault(name, {})
            for key, value in options.items():
                column_options[key] = column_options.get(key, []) + value if isinstance(value, list) else value
        if "clean" in fix:
            self.spec.setdefault("clean", []).extend(fix["clean"])
        self.spec |= {key: value for key, value in fix.items() if key not in ("columns", "clean")}

    def encode_list_columns(self, table: Table) -> None:
        """Add a multi-label encoding for each text column whose cells are lists, such as "wifi, pool".

        Such a column has so many distinct values that it was read as free text. Encoding it also makes it a feature.
        """
        texts = [name for name in table.names_of("text") if name != self.spec.get("target")]
        for _, proposal in list_proposals(table.only(texts)):
            self._add(proposal)

    def _add(self, proposal: Proposal) -> None:
        self.spec = proposal.added_to(self.spec)
        self.reasons.append(f"{proposal.step}: {proposal.words}.")

    def choose_steps(self, prepared: Prepared, missingness: Missingness, findings: Sequence[Finding]) -> None:
        """Add the proposed steps. With a target, each is kept only if it does no harm in a quick cross-validation."""
        n_rows = len(prepared.table)
        if prepared.target and n_rows < _MIN_ROWS_FOR_TEST_PART and "split" not in self.spec:
            self.spec["split"] = {"strategy": "kfold", "folds": min(5, n_rows)}
            self.reasons.append(f"split: {n_rows} rows are too few to spare a test part.")
        quick_cv = QuickCV.of(prepared, self.spec)  # None without a target, or with too few rows
        loss = quick_cv.loss(self.spec) if quick_cv else math.inf
        if prepared.target and not (quick_cv and math.isfinite(loss)):
            self.reasons.append("steps: the defaults, since no cross-validation could be run to try others.")
            return
        for proposal in proposals(prepared, missingness, findings):
            if quick_cv:
                loss = self._add_if_it_passes(proposal, quick_cv, loss)
            else:
                self._add(proposal)
        if prepared.target and quick_cv:
            model = default_model(prepared.target.task).method
            rows = f"a sample of {SAMPLE_ROWS:,} training rows" if quick_cv.is_sampled else "the training rows"
            self.reasons.append(
                f"model: the default, {model}, whose cross-validated loss on {rows} gave these effects. "
                'To choose the model too, add {"search": {"auto": true}}.'
            )

    def _add_if_it_passes(self, proposal: Proposal, quick_cv: QuickCV, loss: float) -> float:
        """Add the proposal to the spec if the relative change in the loss is below the proposal's own limit.

        `loss` is that of the spec so far. Returns the loss of the spec afterwards.
        """
        new_spec = proposal.added_to(self.spec)
        new_loss = quick_cv.loss(new_spec)
        relative_change = new_loss / loss - 1 if loss else math.inf
        if not math.isfinite(relative_change):
            if proposal.step == "target_transform" and loss:
                reason = "Its predictions did not add up to the true total, or it could not be fitted."
                self.reasons.append(f"{proposal.step}: not {proposal.words}. {reason}")
            return loss
        effect = f"{'lowered' if relative_change < 0 else 'raised'} the loss by {abs(relative_change):.1%}"
        if abs(relative_change) < NO_CHANGE:
            effect = "left the loss as it was"
        if relative_change >= proposal.max_loss_change:
            self.reasons.append(f"{proposal.step}: not {proposal.words}. It {effect}.")
            return loss
        self.spec = new_spec
        self.reasons.append(f"{proposal.step}: {proposal.words}. It {effect}.")
        return new_loss


def _is_panel(finding: Finding) -> bool:
    """Whether the finding is of groups that recur over time, for which the fix is a time split."""
    return finding.code == "possible_groups" and finding.fix["split"]["strategy"] == "time"
