"""Turning data problems into findings, which both a dataset's profile and a job's warnings report.

A `Finding` holds a message with the evidence, and a fix: the keys to set in the spec, which is the user's description
of a pipeline. This module covers sentinels (codes for missing, such as -999), similar labels, target leaks and small
classes. `prepared` is the table after the spec's typing and cleaning, before any split.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from service_core.codes import WarningCode
from service_core.documents.notices import Severity
from service_core.documents.profile import Finding
from service_core.labels import loose_key
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.spec import Spec
from service_core.problems import counted, listed, quoted
from service_core.profile.leaks import Leak, certain_leaks, possible_leaks
from service_core.profile.sentinels import find_date_sentinel, find_sentinel
from service_core.profile.similar import label_variants
from service_core.steps.clean import commonest_spellings
from service_core.steps.derive import sources_of
from service_core.table import Column, Table

SAMPLE_ROWS = 20_000  # a sample of this size shows any pattern that covers 0.1% of the rows
_MAX_RARE_CLASS_RATIO = 0.15  # of the largest class; below it, always predicting that class is over 87% accurate
_MAX_FOLDS_PER_CLASS = 10  # under leave-one-out or very many folds, no class can be in every fold
_MAX_CODE_LENGTH = 2  # where all labels are as short as AA and Aa, their case is their meaning
_LABEL_PAIRS_SHOWN = 3  # keeps the message short; the fix lists every pair
_RARE_CLASSES_SHOWN = 5  # keeps the message short; the fix covers every rare class
_FOLDS_FOR_TUNING = 5  # a threshold is tuned on out-of-fold predictions, so a spec without folds gets the usual number


def finding(code: WarningCode, severity: Severity, columns: list[str], message: str, /, **fix: Any) -> Finding:
    """Build a finding. The keyword arguments are the entries of the spec that fix it."""
    return Finding(code=code, severity=severity, columns=columns, message=message, fix=fix)


def sample(table: Table) -> Table:
    """Return at most `SAMPLE_ROWS` random rows, in file order."""
    if len(table) <= SAMPLE_ROWS:
        return table
    return table.take(np.sort(np.random.default_rng(0).choice(len(table), SAMPLE_ROWS, replace=False)))


def find_leaks(prepared: Prepared) -> list[Leak]:
    """Return the features that are almost certainly leaks."""
    if prepared.target is None:
        return []
    with np.errstate(all="ignore"):
        return certain_leaks(sample(prepared.table.only(prepared.roles.features)), prepared.target.labels)


def find_data_problems(prepared: Prepared, spec: Spec, leaks: list[Leak]) -> list[Finding]:
    """Report sentinels, similar labels, leaks and small classes, unless the spec already deals with them."""
    findings = [sentinel_finding for sentinel_finding, _ in find_sentinels(prepared)]
    with np.errstate(all="ignore"):
        findings += _similar_label_findings(prepared.table.only(_used_columns(prepared)))
        if prepared.target:
            findings += _leak_findings(prepared, leaks, spec)
            findings += _class_size_findings(prepared, spec)
    return findings


def _used_columns(prepared: Prepared) -> list[str]:
    return prepared.roles.features + ([prepared.target.name] if prepared.target else [])


def find_sentinels(prepared: Prepared) -> list[tuple[Finding, float]]:
    """Return a pair of a finding and the sentinel's value, for each sentinel in the features or the target."""
    # The fix, `missing_values`, applies to input columns, so a derived column's sources are searched in its place.
    formulas = prepared.roles.formulas
    names = dict.fromkeys(_used_columns(prepared) + sources_of(formulas))
    rows = sample(prepared.table.only(names).without(formulas))
    with np.errstate(all="ignore"):
        return [*_number_sentinel_findings(rows), *_date_sentinel_findings(rows)]


def _number_sentinel_findings(rows: Table) -> Iterator[tuple[Finding, float]]:
    # For each sentinel value, and each column that has it: its number of rows, and the nearest other value.
    by_value: dict[float, dict[str, tuple[int, float]]] = {}
    for name in rows.names_of("number"):
        if sentinel := find_sentinel(rows[name].values, name):
            by_value.setdefault(sentinel.value, {})[name] = (sentinel.n_rows, sentinel.nearest)
    for value, columns in by_value.items():
        columns = dict(sorted(columns.items(), key=lambda item: -item[1][0]))  # the worst column first
        name, (count, nearest) = next(iter(columns.items()))
        message = (
            f"{value:.10g} looks like a code for missing in {listed(columns)}: it is {count / len(rows):.1%} of "
            f"{quoted(name)}, whose nearest other value is {nearest:.10g}."
        )
        fix = {name: {"missing_values": [int(value) if value.is_integer() else value]} for name in columns}
        severity: Severity = "serious" if value else "warning"  # a suspect 0 may be a real value
        yield finding("sentinel", severity, list(columns), message, columns=fix), value


def _date_sentinel_findings(rows: Table) -> Iterator[tuple[Finding, float]]:
    for name in rows.names_of("datetime"):
        if sentinel := find_date_sentinel(rows[name].values):
            moment, count, nearest = sentinel
            dates = Column("datetime", np.array([moment, nearest])).to_list()
            sentinel_text, nearest_text = (text.removesuffix("T00:00:00") for text in dates)
            message = (
                f"{sentinel_text} looks like a code for an open or unknown date in {quoted(name)}: it is "
                f"{count / len(rows):.1%} of the column, whose nearest other date is {nearest_text}."
            )
            yield (
                finding("sentinel", "serious", [name], message, columns={name: {"missing_values": [sentinel_text]}}),
                moment,
            )


def _similar_label_findings(table: Table) -> Iterator[Finding]:
    """Yield findings for labels that differ only in case or spacing, and for likely variants such as typos."""
    for name in table.names_of("category"):
        spellings = commonest_spellings(table[name], loose_key)
        variants = label_variants(
            {level: n for level, n in table[name].seen_levels().items() if level not in spellings}
        )
        if spellings and max(map(len, table[name].levels)) > _MAX_CODE_LENGTH:
            rare, common = next(iter(spellings.items()))
            message = (
                f"Labels of {quoted(name)} such as {quoted(rare)} and {quoted(common)} may mean the same. "
                "They were not merged, since their case or spelling may have a meaning."
            )
            yield finding(
                "similar_labels",
                "warning",
                [name],
                message,
                clean=[{"method": "labels", "columns": [name]}],
            )
        if variants:
            pairs = "; ".join(
                f"{quoted(rare)} and {quoted(common)}" for rare, common in list(variants.items())[:_LABEL_PAIRS_SHOWN]
            )
            message = f"Labels of {quoted(name)} may mean the same: {pairs}. Check them; they were not merged."
            rule = {"method": "map", "columns": [name], "values": variants}
            yield finding("similar_labels", "info", [name], message, clean=[rule])


def _leak_findings(prepared: Prepared, certain: list[Leak], spec: Spec) -> Iterator[Finding]:
    """Yield a serious finding for each certain leak, and a warning for each possible one among the other features."""
    assert prepared.target is not None
    leaking = {name for names, _ in certain for name in names}
    for names, evidence in certain:
        message = (
            f"{listed(names)} {evidence}. If that is not known when a prediction is needed, the scores mean nothing."
        )
        yield finding("target_leak", "serious", names, message, **_fix_without(names, leaking, spec))
    others = sample(prepared.table.only(prepared.roles.features).without(leaking))
    for names, evidence in possible_leaks(others, prepared.target.labels):
        message = (
            f"{listed(names)} {evidence}. It may just be a strong feature: check that it is known when a prediction "
            "is needed, and was not computed from the target."
        )
        yield finding("target_leak", "warning", names, message, **_fix_without(names, leaking, spec))


def _fix_without(names: list[str], other_leaks: set[str], spec: Spec) -> dict[str, Any]:
    """Return the spec keys that drop the features `names`.

    A fix replaces the spec's `features` list whole, so that list also omits `other_leaks`. Otherwise one fix would undo
    another.
    """
    if spec.features:
        return {"features": [name for name in spec.features if name not in other_leaks.union(names)]}
    return {"columns": {name: {"role": "ignore"} for name in names}}


def _class_size_findings(prepared: Prepared, spec: Spec) -> Iterator[Finding]:
    """Yield findings for classes that are too small to be in every fold, and for class imbalance."""
    target = prepared.target
    if target is None or target.classes is None:
        return
    counts = dict(zip(target.labels, np.bincount(prepared.table.y).tolist(), strict=True))
    split = spec.split or Split()
    # A class needs a row in every fold, after the test rows have been set aside.
    min_class_rows = math.ceil(min(split.folds or 2, _MAX_FOLDS_PER_CLASS) / (1 - split.test_size))
    if rare := {label: count for label, count in counts.items() if count < min_class_rows}:
        sizes = ", ".join(
            f"{quoted(label)} has {counted(count, 'row')}" for label, count in list(rare.items())[:_RARE_CLASSES_SHOWN]
        )
        message = (
            f"Some folds will lack a class of {quoted(target.name)}: {sizes}. Merge such classes, or leave them out."
        )
        # Mapping a class to null leaves its rows without a target, and so drops them.
        rule = {"method": "map", "columns": [target.name], "values": dict.fromkeys(rare)}
        two_classes_remain = len(counts) - len(rare) >= 2
        fix = (
            {"clean": [rule]}
            if two_classes_remain
            else {"split": {"strategy": "kfold", "folds": max(2, min(rare.values()))}}
        )
        yield finding("rare_class", "warning", [target.name], message, **fix)
    rarest = min(counts, key=counts.__getitem__)
    is_handled = not spec.is_off("balance") or spec.threshold is not None or spec.costs is not None
    if counts[rarest] < _MAX_RARE_CLASS_RATIO * max(counts.values()) and not is_handled:
        message = (
            f"{quoted(rarest)} is only {counts[rarest] / len(prepared.table):.1%} of {quoted(target.name)}, so "
            "accuracy will look better than the model is. Judge by balanced accuracy, recall or ROC AUC."
        )
        if len(counts) > 2:
            message += " Class weights would predict it more often, but would overstate its probability."
            yield finding("imbalance", "warning", [target.name], message, balance={"method": "class_weight"})
            return
        message += " A tuned `threshold`, or `costs`, predicts it more often and keeps the probabilities true."
        # F1 is about the positive class, so it does nothing for a rare negative class.
        tuning_fix: dict[str, Any] = {
            "threshold": "f1" if rarest == target.labels[target.positive] else "balanced_accuracy"
        }
        tuning_fix |= {} if split.folds else {"split": {"folds": _FOLDS_FOR_TUNING}}
        yield finding("imbalance", "warning", [target.name], message, **tuning_fix)
