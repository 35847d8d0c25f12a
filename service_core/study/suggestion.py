"""A spec to start from, with a reason for each choice."""

from collections.abc import Sequence
from typing import Any

from service_core.documents.profile import ColumnProfile, Finding, Missingness
from service_core.pipeline.prepare import Prepared
from service_core.problems import listed, quoted
from service_core.profile.summaries import summarise_column
from service_core.table import Column


class Suggestion:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.reasons: list[str] = []

    def adopt(self, findings: Sequence[Finding], features: Sequence[str]) -> None:
        """Take the fixes that are safe without a person's judgement. Near names and zeros that may be real are not."""
        left = set(features)
        for found in findings:
            if found.code == "target_leak" and not left.difference(found.columns):
                continue
            if found.severity != "serious" or ("split" in found.fix and "split" in self.spec):
                continue
            if found.code == "target_leak":
                left.difference_update(found.columns)
            for name, options in found.fix.get("columns", {}).items():
                known = self.spec.setdefault("columns", {}).setdefault(name, {})
                for key, value in options.items():
                    known[key] = known.get(key, []) + value if isinstance(value, list) else value
            if "clean" in found.fix:
                self.spec.setdefault("clean", []).extend(found.fix["clean"])
            self.spec |= {key: value for key, value in found.fix.items() if key not in ("columns", "clean")}
            self.reasons.append(f"{next(iter(found.fix))}: {found.message}")

    def _add(self, step: str, method: str, names: list[str], reason: str, **parameters: Any) -> None:
        if names:
            self.spec.setdefault(step, []).append({"method": method, "columns": names, **parameters})
            self.reasons.append(f"{step}: {method} for {listed(names)}, {reason}.")

    def choose_steps(self, prepared: Prepared, missingness: Missingness) -> None:
        table = prepared.table.only(prepared.roles.features)
        numbers = [summarise_column(name, table[name]) for name in table.names_of("number")]
        target = prepared.target
        is_number = target is not None and target.classes is None
        target_skew = summarise_column("", Column("number", table.y)).skewness if is_number else None
        if abs(target_skew or 0) > 3:
            self.reasons.append(
                "power, outliers: none, since the target has a long tail that the features' own tails may explain. "
                "Consider predicting its logarithm."
            )
        else:
            self._choose_for_numbers([column for column in numbers if column.shape not in (None, "few_values")])

        telling = {gaps.name for gaps in missingness.columns if gaps.mechanism == "mar" or gaps.piles_up_at}
        with_gaps = {name: column.missing().mean() for name, column in table.columns.items() if column.missing().any()}
        marked = [name for name, share in with_gaps.items() if share >= 0.05 or name in telling]
        why = "with an indicator, since the gaps are many or not at random"
        self._add("impute", "median", [name for name in marked if not table[name].has_levels], why, indicator=True)
        if few := [name for name in with_gaps if name not in marked and not table[name].has_levels]:
            self.reasons.append(f"impute: the default fill for {listed(few)}, whose gaps are few and look random.")

        many = [name for name in table.names_of("category") if len(table[name].seen_levels()) > 50]
        self._add("encode", "target" if prepared.target else "frequency", many, "with too many levels for one-hot")
        if prepared.target and len(table) < 30 and "split" not in self.spec:
            self.spec["split"] = {"strategy": "kfold", "folds": min(5, len(table))}
            self.reasons.append(f"split: {len(table)} rows are too few to spare a test part.")
        if prepared.target:
            model = "logistic" if prepared.target.classes else "ridge"
            self.reasons.append(
                f"model: the default, {model}, as a first {prepared.target.task} of {quoted(prepared.target.name)}."
            )

    def _choose_for_numbers(self, columns: list[ColumnProfile]) -> None:
        skewed = [c.name for c in columns if abs(c.skewness or 0) > 1 and c.distinct > 10 and c.q1 != c.q3]
        self._add("power", "yeo_johnson", skewed, "which are strongly skewed")
        rest = [column for column in columns if column.name not in skewed]
        normal = [c.name for c in rest if c.shape == "near_normal" and c.outliers and c.outliers.zscore]
        wild = [c.name for c in rest if c.shape != "near_normal" and c.outliers and c.outliers.iqr]
        self._add("outliers", "zscore", normal, "which are near normal with some outliers")
        self._add("outliers", "iqr", wild, "which are not normal and have outliers")
        self._add("scaler", "robust", wild, "whose outliers would distort a mean and a deviation")
        uniform = [column.name for column in rest if column.shape == "near_uniform" and column.name not in wild]
        self._add("scaler", "minmax", uniform, "which are near uniform")
        if others := [column.name for column in columns if column.name not in wild + uniform]:
            self.spec.setdefault("scaler", []).append({"method": "zscore"})
            self.reasons.append(f"scaler: zscore for the other numbers, such as {listed(others, 3)}.")
