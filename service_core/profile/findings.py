"""Data problems, each with its evidence and the piece of spec that fixes it. Profiles and jobs both report them.

Each problem is a `Finding`. The spec is the user's description of a pipeline, and `prepared` is the table after that
spec's typing and cleaning. A sentinel is a code for missing, such as -999.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from service_core.codes import WarningCode
from service_core.documents.notices import Severity
from service_core.documents.profile import Finding
from service_core.labels import fold_label
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.spec import Spec
from service_core.problems import counted, listed, quoted
from service_core.profile.leaks import Leak, certain_leaks, possible_leaks
from service_core.profile.sentinels import find_date_sentinel, find_sentinel
from service_core.profile.similar import near_names
from service_core.steps.clean import commonest_spellings
from service_core.steps.derive import sources_of
from service_core.table import Column, Table

SAMPLE_ROWS = 20_000  # a sample of this size shows any pattern that covers 0.1% of the rows
_MAX_RARE_CLASS_RATIO = 0.15  # of the largest class; below it, always predicting that class is over 87% accurate
_MAX_FOLDS_PER_CLASS = 10  # under leave-one-out or very many folds, no class can be in every fold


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
    found = [each for each, _ in find_sentinels(prepared)]
    with np.errstate(all="ignore"):
        found += _similar_labels(prepared.table.only(_used_columns(prepared)))
        if prepared.target:
            found += _leaks(prepared, leaks, spec)
            found += _class_sizes(prepared, spec)
    return found


def _used_columns(prepared: Prepared) -> list[str]:
    return prepared.roles.features + ([prepared.target.name] if prepared.target else [])


def find_sentinels(prepared: Prepared) -> list[tuple[Finding, float]]:
    """Return a finding for each code for missing in the features or the target, with the code's value."""
    # Such a code is fixed where it is read, and not in a column that is derived from it.
    formulas = prepared.roles.formulas
    rows = sample(prepared.table.only(dict.fromkeys(_used_columns(prepared) + sources_of(formulas))).without(formulas))
    with np.errstate(all="ignore"):
        return [*_sentinels(rows), *_date_sentinels(rows)]


def _sentinels(rows: Table) -> Iterator[tuple[Finding, float]]:
    # For each sentinel value, and each column that has it: its number of rows, and the nearest other value.
    by_value: dict[float, dict[str, tuple[int, float]]] = {}
    for name in rows.names_of("number"):
        if found := find_sentinel(rows[name].values, name):
            by_value.setdefault(found[0], {})[name] = found[1:]
    for value, columns in by_value.items():
        columns = dict(sorted(columns.items(), key=lambda item: -item[1][0]))  # the worst column first
        name, (count, nearest) = next(iter(columns.items()))
        message = (
            f"{value:.10g} looks like a code for missing in {listed(columns)}: it is {count / len(rows):.1%} of "
            f"{quoted(name)}, whose nearest other value is {nearest:.10g}."
        )
        fix = {name: {"missing_values": [int(value) if value.is_integer() else value]} for name in columns}
        yield finding("sentinel", "serious" if value else "warning", list(columns), message, columns=fix), value


def _date_sentinels(rows: Table) -> Iterator[tuple[Finding, float]]:
    for name in rows.names_of("datetime"):
        if found := find_date_sentinel(rows[name].values):
            moment, count, nearest = found
            both = Column("datetime", np.array([moment, nearest])).to_list()
            code, other = (text.removesuffix("T00:00:00") for text in both)
            message = (
                f"{code} looks like a code for an open or unknown date in {quoted(name)}: it is "
                f"{count / len(rows):.1%} of the column, whose nearest other date is {other}."
            )
            yield finding("sentinel", "serious", [name], message, columns={name: {"missing_values": [code]}}), moment


def _similar_labels(table: Table) -> Iterator[Finding]:
    """Yield findings for labels that differ only in case or spacing, and for likely variants such as typos."""
    for name in table.names_of("category"):
        spellings = commonest_spellings(table[name], fold_label)
        near = near_names({level: n for level, n in table[name].seen_levels().items() if level not in spellings})
        # Where all labels are as short as AA and Aa, their case is their meaning.
        if spellings and max(map(len, table[name].levels)) > 2:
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
        if near:
            pairs = "; ".join(f"{quoted(rare)} and {quoted(common)}" for rare, common in list(near.items())[:3])
            message = f"Labels of {quoted(name)} may mean the same: {pairs}. Check them; they were not merged."
            rule = {"method": "map", "columns": [name], "values": near}
            yield finding("similar_labels", "info", [name], message, clean=[rule])


def _leaks(prepared: Prepared, certain: list[Leak], spec: Spec) -> Iterator[Finding]:
    """Yield a serious finding for each certain leak, and a warning for each possible one among the other features."""
    assert prepared.target is not None
    leaking = {name for names, _ in certain for name in names}
    for names, evidence in certain:
        message = (
            f"{listed(names)} {evidence}. If that is not known when a prediction is needed, the scores mean nothing."
        )
        yield finding("target_leak", "serious", names, message, **_leaving_out(names, leaking, spec))
    others = sample(prepared.table.only(prepared.roles.features).without(leaking))
    for names, evidence in possible_leaks(others, prepared.target.labels):
        message = (
            f"{listed(names)} {evidence}. It may just be a strong feature: check that it is known when a prediction "
            "is needed, and was not computed from the target."
        )
        yield finding("target_leak", "warning", names, message, **_leaving_out(names, leaking, spec))


def _leaving_out(names: list[str], other_leaks: set[str], spec: Spec) -> dict[str, Any]:
    """Return the piece of spec that drops `names`. A list of features is replaced whole, so it drops every leak."""
    if spec.features:
        return {"features": [name for name in spec.features if name not in other_leaks.union(names)]}
    return {"columns": {name: {"role": "ignore"} for name in names}}


def _class_sizes(prepared: Prepared, spec: Spec) -> Iterator[Finding]:
    """Yield findings for classes that are too small to be in every fold, and for class imbalance."""
    target = prepared.target
    if target is None or target.classes is None:
        return
    counts = dict(zip(target.labels, np.bincount(prepared.table.y).tolist(), strict=True))
    split = spec.split or Split()
    needed = math.ceil(min(split.folds or 2, _MAX_FOLDS_PER_CLASS) / (1 - split.test_size))
    if rare := {label: count for label, count in counts.items() if count < needed}:
        sizes = ", ".join(f"{quoted(label)} has {counted(count, 'row')}" for label, count in list(rare.items())[:5])
        message = (
            f"Some folds will lack a class of {quoted(target.name)}: {sizes}. Merge such classes, or leave them out."
        )
        rule = {"method": "map", "columns": [target.name], "values": dict.fromkeys(rare)}
        is_enough = len(counts) - len(rare) >= 2
        fix = {"clean": [rule]} if is_enough else {"split": {"strategy": "kfold", "folds": max(2, min(rare.values()))}}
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
        tuned: dict[str, Any] = {"threshold": "f1" if rarest == target.labels[target.positive] else "balanced_accuracy"}
        tuned |= {} if split.folds else {"split": {"folds": 5}}
        yield finding("imbalance", "warning", [target.name], message, **tuned)
