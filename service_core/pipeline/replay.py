"""Repeating on new rows what a job did before its split: reading the cells, the `clean` rules, the formulas and
the expectations.

New rows for a stored pipeline and a job's separate test dataset both come through `replay`. It never drops a row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service_core.documents.checks import ExpectationResult
from service_core.documents.new_rows import NewRowsOptions
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.formats.values.cells import Cells, as_text
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.expectations import (
    StoredDuplicates,
    all_rows_pass,
    evaluate_rules,
    failure_notices,
    have_passed,
)
from service_core.pipeline.loop import FittedSteps, apply_all
from service_core.pipeline.new_rows import Expected, ReadRows, read_new_rows, refuse_percent_fractions
from service_core.problems import counted, listed, notice, refuse_if_any
from service_core.steps.clean import Repair
from service_core.steps.derive import Formulas, computable, derive, needed_for, undefined_notices
from service_core.steps.expect import CheckedRows, ExpectRule
from service_core.table import Array, Column, Table, claim_name


@dataclass(frozen=True)
class Preparation:
    """The steps before the split, in the form in which they are repeated."""

    expected: Expected
    repairs: Sequence[Repair]
    formulas: Formulas
    spellings: FittedSteps  # gives labels their training spelling
    checks_percentages: bool = True  # format 1 checks them in workbooks only
    expect: Sequence[ExpectRule] = ()
    duplicates: StoredDuplicates | None = None


class NewRows(NamedTuple):
    """New rows, up to the point where the fitted steps take over."""

    rows: Table  # every column that was read or derived
    aligned: Table  # the same columns, with labels spelt as in training
    read: ReadRows
    notices: list[Notice]
    log: ChangeLog
    expectations: list[ExpectationResult]  # may be empty if no row fails, unless every result was asked for


def replay(
    preparation: Preparation, raw: RawTable, options: NewRowsOptions, log: ChangeLog, *, every_result: bool = False
) -> NewRows:
    """Read new rows with the training types, apply the `clean` rules, compute the formulas, and test the expectations.

    The caller decides what a failed expectation leads to. With `every_result`, `row_count` is tested too.
    """
    read = read_new_rows(raw, preparation.expected, options, log)
    is_sheet = raw.report.format == "xlsx"
    if is_sheet or preparation.checks_percentages:
        refuse_percent_fractions(preparation.expected, read.table, log, is_sheet=is_sheet)
    rows, is_dropped, notices = _replay_repairs(preparation.repairs, read.table, log)
    aligned = preparation.spellings.align(rows, log)
    if formulas := computable(preparation.formulas, aligned.columns):
        aligned = preparation.spellings.align(derive(aligned, formulas, is_training=False), log)
        rows = rows.updated(aligned.only(formulas).columns)
        notices += undefined_notices(aligned, formulas)
    checked = CheckedRows(rows, read.as_read, is_training=False)
    results = []
    if preparation.expect and (every_result or not all_rows_pass(preparation.expect, checked)):
        kept = checked._replace(table=_rows_that_a_job_keeps(preparation, rows.take(~is_dropped)))
        results = evaluate_rules(preparation.expect, kept, counts_rows=every_result)
    # Failed expectations are reported first, since they cover all of the rows' errors at once.
    if have_passed(results):
        refuse_if_any("invalid_cell", read.errors)
    return NewRows(rows, aligned, read, read.notices + notices + failure_notices(results), log, results)


def _rows_that_a_job_keeps(preparation: Preparation, rows: Table) -> Table:
    """Drop or merge repeated rows as the job did."""
    stored = preparation.duplicates
    if stored is None or len(rows) < 2 or not all(name in rows.columns for name in stored.rule.key or ()):
        return rows
    keys = needed_for(stored.rule.key or (), preparation.formulas)
    unique = stored.rule.run(rows.without(preparation.formulas.keys() - keys), stored.ids or ()).table
    return rows.take(np.isin(rows.index, unique.index)).updated(unique.columns)


def _replay_repairs(repairs: Sequence[Repair], rows: Table, log: ChangeLog) -> tuple[Table, Array, list[Notice]]:
    """Apply the `clean` rules, and mark the rows that a job would drop. Their offending cells become missing."""
    is_dropped = np.zeros(len(rows), dtype=bool)
    notices = []
    for repair in repairs:
        is_broken = repair.rows_to_drop(rows)
        if is_broken is not None and is_broken.any():
            is_dropped |= is_broken
            broken = np.flatnonzero(is_broken).tolist()
            message = (
                f"The '{repair.method}' rule on {listed(repair.checked_columns())} is broken in "
                f"{counted(len(broken), 'row')} (rows {listed(broken)}). New rows are never dropped, so those cells "
                "were treated as missing."
            )
            notices.append(notice("rule_broken", message, repair.checked_columns()))
        rows = apply_all([repair], rows, log)
    return rows, is_dropped, notices


def in_sent_order(table: Table, raw: RawTable, read: ReadRows) -> Table:
    """Order the columns as they were sent, and add those that the pipeline does not know, unchanged.

    Each note column follows its own column. Derived columns and indicators come last.
    """
    name_of = {sent: name for name, sent in read.sent_names.items()}
    note_of = {table[note].sources[0]: note for note in table.names_of("note")}
    taken = set(table.columns)
    columns: dict[str, Column] = {}
    for sent, cells in raw.columns.items():
        if sent in name_of:
            own = [name for name in (name_of[sent], note_of.get(name_of[sent])) if name in table.columns]
            columns |= table.only(filter(None, own)).columns
        else:
            columns[claim_name(sent, taken)] = as_sent(cells)
    return table.with_columns(columns | table.columns)


def as_sent(cells: Cells) -> Column:
    """Typed values stay typed and text stays text, since guessing a type would depend on the rest of the batch."""
    if isinstance(cells, Column) and not cells.has_levels:
        return cells
    text = as_text(cells)
    return text.relabelled([level or None for level in text.levels])
