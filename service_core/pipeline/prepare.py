"""Preparing a job's dataset: everything that happens before the train/test split.

In order, `prepare` applies the spec's `columns` (types), `clean` (repairs), `duplicates`, `derive` (formulas) and
`expect` (data checks). It then drops the rows without a target, turns classes into codes, and chooses the features.
It learns little more than each label's commonest spelling, so it runs once on all rows. The fitted steps, such as
imputation and scaling, come later and are fitted in each fold.

Beside the features, the fitted steps take helpers, which are columns that a rule consults but the model never gets, and
note columns, which keep the text of a feature's cells such as `<0.5`. Notices are the warnings for the user. A source
row is a row's number in the dataset, which a table's `index` keeps when other rows are dropped.
"""

from dataclasses import dataclass, replace

import numpy as np

from service_core.documents.checks import ExpectationResult
from service_core.documents.datasets import ColumnSchema
from service_core.documents.duplicates import NearDuplicates
from service_core.documents.notices import Notice
from service_core.formats.dataset import Dataset
from service_core.labels import names_an_entity, with_sorted_levels
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.checks import check_columns
from service_core.pipeline.expectations import (
    ExpectationTally,
    StoredDuplicates,
    check_types,
    failure_notices,
    refuse_failures,
)
from service_core.pipeline.loop import dropped_rows_notices
from service_core.pipeline.output_columns import OutputAssembler
from service_core.pipeline.retyping import retype
from service_core.pipeline.roles import (
    Roles,
    Target,
    assign_roles,
    describe_target,
    feature_names,
    list_valued_columns,
    with_notes,
)
from service_core.pipeline.spec import Spec
from service_core.problems import Problem, counted, notice, quoted
from service_core.row_warnings import as_notices
from service_core.steps.base import Context
from service_core.steps.clean import CleanRule, Repair
from service_core.steps.derive import derive, formulas_needed_for, sources_of, undefined_warnings
from service_core.steps.duplicates import Deduplicated, entered_twice_notices
from service_core.steps.expect import CheckedRows
from service_core.table import Array, Column, Table, as_booleans, claim_name

# The keys of the spec that `prepare` depends on. A search's candidates that agree on them share one `Prepared`.
PREPARING_KEYS = {
    "target",
    "task",
    "features",
    "columns",
    "clean",
    "derive",
    "duplicates",
    "expect",
    "split",
    "positive_label",
}
_MAX_CLASS_CODES = 10  # a regression target with more distinct values is not suspected of holding class codes
_MAX_CHECKED_IDS = 3  # id columns that are searched for conflicting rows
_DEFAULT_CLEAN_RULE = CleanRule(method="labels")  # merges labels that differ only in case or spacing


@dataclass(frozen=True)
class Removed:
    """The number of rows that were removed before the split, by reason."""

    duplicates: int
    missing_target: int
    dropped: int  # by a `clean` rule, or for lack of a time under a time split

    @property
    def total(self) -> int:
        return self.duplicates + self.missing_target + self.dropped


@dataclass(frozen=True)
class Prepared:
    """The rows that remain after the steps before the split, in file order."""

    spec: Spec  # as it was sent
    table: Table  # all columns, with `target` set
    schemas: dict[str, ColumnSchema]  # each column's type, and how its text is read
    roles: Roles  # which columns are features, ids (copied to the output), helpers and notes
    target: Target | None
    repairs: list[Repair]  # the fitted `clean` rules, which are repeated on new rows
    # A group number for each row of `table`, if duplicates were kept. Rows with the same number must share a fold.
    copy_groups: Array | None
    # What the split keeps together: each row's group, its time, or its number in `copy_groups`. Indexed by source row.
    split_units: Array | None
    # These two are set if duplicates were matched by similarity: a summary, and each source row's group number.
    near_duplicates: NearDuplicates | None
    duplicate_groups: Array | None
    removed: Removed
    expectations: list[ExpectationResult]
    notices: list[Notice]
    log: ChangeLog

    @property
    def assembler(self) -> OutputAssembler:
        """The names of the id, target and boolean columns, with which output tables are assembled."""
        roles = self.roles
        # `roles.formulas` are those that are computed for new rows. A derived id is among them only if the spec asks
        # for it, since new rows would otherwise need its sources.
        ids = [name for name in roles.ids if name not in self.spec.derive or name in roles.formulas]
        booleans = [name for name, schema in self.schemas.items() if schema.boolean]
        return OutputAssembler([name for name in ids if name not in roles.helpers], self.spec.target, booleans)

    @property
    def duplicates(self) -> StoredDuplicates:
        """The `duplicates` rule to store for new rows, which reuse the job's similarity threshold."""
        rule = self.spec.duplicates.for_new_rows(self.near_duplicates)
        return StoredDuplicates(rule=rule, ids=_declared_ids(self.spec) or None)

    def with_duplicate_group(self, cleaned: Table, *, is_test_dataset: bool = False) -> Table:
        """Add `duplicate_group` to the cleaned rows that users download, if rows were matched by similarity."""
        if self.duplicate_groups is None:
            return cleaned
        if is_test_dataset:
            # A separate test dataset is not matched, so each of its rows is a group of its own.
            numbers = self.duplicate_groups.max() + 1 + cleaned.index
        else:
            numbers = self.duplicate_groups[cleaned.index]
        name = claim_name("duplicate_group", {*cleaned.columns, *self.table.columns})
        return cleaned.updated({name: Column("number", numbers)})

    def inputs(self, rows: Table) -> Table:
        """Select the columns that the fitted steps take."""
        return rows.only(with_notes(self.roles.features + self.roles.helpers, self.roles.notes))

    def context(self, spec: Spec) -> Context:
        """Return the facts about the job that a fit needs. `spec` is the one to fit, such as a search's candidate."""
        return Context(
            seed=spec.seed,
            target=spec.target,
            n_classes=self.target.n_classes if self.target else 0,
            positive_class=self.target.positive if self.target else 1,
            helpers=frozenset(self.roles.helpers),
            reserved=frozenset([*self.roles.ids, spec.target or ""]),  # names that no new column may take
            schemas=self.schemas,
            list_valued_columns=list_valued_columns(spec),
            scaled=not spec.is_off("scaler"),
            split_units=self.split_units,
            splits_by_time=bool(spec.split and spec.split.time_column),
        )


def prepare(dataset: Dataset, spec: Spec) -> Prepared:
    """Run the steps before the split, and give each column its role."""
    log = ChangeLog()
    # `cells_as_read` keeps the cells from before any repair, so that `expect` rules can test how they were written.
    typed, schemas, notices, cells_as_read = retype(dataset, spec, log)
    check_columns(spec, typed)
    repaired, repairs = _clean(typed, spec, log)
    advice = "Check the rules' bounds and units, or use the `action` missing, which keeps the rows."
    notices += dropped_rows_notices(len(typed), len(repaired), "The `clean` rules", advice)
    schemas |= _no_longer_boolean(schemas, repaired)
    deduplicated = _deduplicate(repaired, spec, log)
    notices += deduplicated.notices

    # Derived columns that served as the duplicates' key are computed again, since rows may have been merged.
    derived = derive(deduplicated.table.without(spec.derive), spec.derive)
    if spec.derive:
        log.rule("derive", "formulas").columns(deduplicated.table.without(spec.derive), derived)
    schemas |= {name: ColumnSchema.model_validate({"name": name, "type": derived[name].kind}) for name in spec.derive}
    expectations = _enforce_expectations(spec, CheckedRows(derived, cells_as_read, is_training=True))
    notices += failure_notices(expectations)
    with_target = _drop_rows_missing(spec.target, derived, "target", log, notices)
    time_column = spec.split.time_column if spec.split else None
    table = _drop_rows_missing(time_column, with_target, "split", log, notices)
    removed = Removed(
        duplicates=len(repaired) - len(deduplicated.table),
        missing_target=len(deduplicated.table) - len(with_target),
        dropped=len(typed) - len(repaired) + len(with_target) - len(table),
    )
    copy_groups = (
        None if deduplicated.groups is None else deduplicated.groups[np.isin(deduplicated.table.index, table.index)]
    )

    target = describe_target(spec.target, table[spec.target], spec) if spec.target else None
    if not len(table):
        raise Problem("too_few_rows", "No rows are left. Loosen the rules that drop them.", pointer="/spec")
    if target:
        target = replace(target, is_boolean=bool(schemas[target.name].boolean))
        table = replace(table, target=target.encode(table[target.name]))
        notices += _task_notices(spec, target, table.y)
    roles = assign_roles(table, spec)
    notices += _conflict_notices(table, spec) + roles.notices + as_notices(undefined_warnings(table, spec.derive))
    split_units = table[spec.split.column].values if spec.split and spec.split.column else copy_groups
    return Prepared(
        spec=spec,
        table=_with_sorted_texts(table, roles),
        schemas=schemas,
        roles=roles,
        target=target,
        repairs=repairs,
        copy_groups=copy_groups,
        split_units=by_source_row(table, split_units),
        near_duplicates=deduplicated.near_duplicates,
        duplicate_groups=_group_numbers(repaired, deduplicated),
        removed=removed,
        expectations=expectations,
        notices=notices,
        log=log,
    )


def _enforce_expectations(spec: Spec, rows: CheckedRows) -> list[ExpectationResult]:
    """Return the outcome of each `expect` rule, or refuse the job if one of severity `error` fails."""
    check_types(spec.expect_rules(), rows)
    tally = ExpectationTally(spec.expect_rules(), reports_all_rules=True)
    tally.add(rows, is_whole_file=True)
    results = tally.results()
    refuse_failures(results)
    return results


def _no_longer_boolean(schemas: dict[str, ColumnSchema], table: Table) -> dict[str, ColumnSchema]:
    """Return new schemas for the boolean columns to which the spec gave other labels or another type."""
    changed = {}
    for name, schema in schemas.items():
        if schema.boolean and as_booleans(table[name]).kind != "boolean":
            changed[name] = schema.model_copy(update={"boolean": None})
    return changed


def by_source_row(table: Table, values: Array | None) -> Array | None:
    """Turn one value for each row of the table into an array that is indexed by source row number.

    Any subset of the table can then look its values up as `result[subset.index]`. None is passed through.
    """
    if values is None:
        return None
    lookup = np.zeros(int(table.index.max()) + 1, dtype=values.dtype)
    lookup[table.index] = values
    return lookup


def _deduplicate(table: Table, spec: Spec, log: ChangeLog) -> Deduplicated:
    # A derived column says nothing new about a row, so it takes part only as a key.
    table = derive(table, formulas_needed_for(spec.duplicates.key or (), spec.derive))
    unique = spec.duplicates.run(table, _declared_ids(spec))
    if len(unique.table) < len(table):
        rule_log = log.rule("duplicates", spec.duplicates.action)
        assert unique.first is not None
        # For each row, `unique.first` is the position of the first row in its set of duplicates.
        rule_log.duplicates(table, unique.table, table.index[unique.first])
        if spec.duplicates.action == "merge":
            rule_log.columns(table.take(np.isin(table.index, unique.table.index)), unique.table)
    return unique


def _group_numbers(matched: Table, unique: Deduplicated) -> Array | None:
    """Number the groups of near-duplicates from 0, in the order of their first rows."""
    if unique.near_duplicates is None or unique.first is None:
        return None
    return by_source_row(matched, np.unique(unique.first, return_inverse=True)[1].astype(np.int64))


def _drop_rows_missing(name: str | None, table: Table, step: str, log: ChangeLog, notices: list[Notice]) -> Table:
    """Drop the rows in which the column `name` is missing, log them, and append a warning. None keeps all rows."""
    if name is None:
        return table
    kept = table.take(~table[name].missing())
    if len(kept) < len(table):
        log.rule(step, "drop_missing").rows(table, kept)
        message = f"Left out {counted(len(table) - len(kept), 'row')} without a value for {quoted(name)}."
        notices.append(notice("rows_left_out", message, [name], "info"))
    return kept


def _task_notices(spec: Spec, target: Target, y: Array) -> list[Notice]:
    """Warn if a regression target has so few whole numbers that they may be class codes."""
    # The first rows usually show that there are many values, which saves sorting them all.
    if spec.task or target.classes or len(np.unique(y[:1000])) > _MAX_CLASS_CODES:
        return []
    values = np.unique(y)
    # Class codes are whole numbers that repeat, here at least three times on average.
    if len(values) > min(_MAX_CLASS_CODES, len(y) / 3) or (values % 1).any():
        return []
    message = (
        f"{quoted(target.name)} has only {len(values)} whole numbers, and was treated as a regression target. "
        "If they are codes for classes, these scores mean nothing."
    )
    return [notice("task_assumed", message, [target.name], task="classification")]


def _declared_ids(spec: Spec) -> list[str]:
    return [name for name, options in spec.columns.items() if options.role == "id"]


def _conflict_notices(table: Table, spec: Spec) -> list[Notice]:
    """Warn about rows that share an id but differ in their values."""
    if spec.duplicates.key:
        return []  # the `duplicates` step reports on the rows that share its key
    keys = _declared_ids(spec) or [name for name in table.columns if names_an_entity(name)]
    return [conflict for key in keys[:_MAX_CHECKED_IDS] for conflict in entered_twice_notices(table, key)]


def _with_sorted_texts(table: Table, roles: Roles) -> Table:
    """Sort the levels of text features, so that what is learned from them does not depend on the order of the rows."""
    texts = [name for name in roles.features if table[name].kind == "text"]
    return table.updated({name: with_sorted_levels(table[name]) for name in texts})


def _clean_assignments(table: Table, spec: Spec) -> list[tuple[CleanRule, list[str]]]:
    """Pair each `clean` rule with its columns.

    The default `labels` rule, which merges spellings, comes first unless the spec lists or disables it. A rule without
    `columns` covers the features, and a `labels` rule also covers the target and the categories that formulas read. A
    rule that is off (method `none`) exempts its columns from the rules without `columns`.
    """
    rules = spec.clean_rules()
    if not any((rule.merges_spellings or rule.is_off) and not rule.columns for rule in rules):
        rules = [_DEFAULT_CLEAN_RULE, *rules]
    exempt = {name for rule in rules if rule.is_off for name in rule.columns or ()}
    features = [name for name in feature_names(table, spec) if name not in exempt]
    target = [spec.target] if spec.target and spec.target not in exempt else []
    sources = [name for name in sources_of(spec.derive) if table[name].kind == "category" and name not in exempt]
    assigned = []
    for rule in rules:
        covered = list(dict.fromkeys(features + target + sources)) if rule.merges_spellings else features
        if not rule.is_off:
            assigned.append((rule, rule.columns or [name for name in covered if rule.suits(table[name])]))
    return assigned


def _clean(table: Table, spec: Spec, log: ChangeLog) -> tuple[Table, list[Repair]]:
    """Fit and apply the `clean` rules in order. Return the table, and the fitted rules to replay on new rows."""
    repairs = []
    for rule, names in _clean_assignments(table, spec):
        repair = rule.fit(table, names)
        if repair.is_no_op:
            continue
        is_dropped = repair.rows_to_drop(table)
        if is_dropped is None:  # the rule changes cells instead of dropping rows
            repaired = repair.apply(table)
            log.of(repair).columns(table, repaired)
        else:
            repaired = table.take(~is_dropped)
            log.of(repair).rows(table, repaired)
        if not len(repaired):
            raise Problem("too_few_rows", f"The '{rule.method}' rule drops every row.", pointer="/spec/clean")
        repairs.append(repair)
        table = repaired
    return table, repairs
