"""Repeating on new rows what a job did before its split: the `clean` rules, the formulas, and finding duplicates.

New rows for a stored pipeline and a job's separate test dataset both come through `replay`, which never drops a row.
`rows_that_a_job_keeps` drops some only to select the rows on which the `expect` rules (data checks) are tested.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.expectations import StoredDuplicates
from service_core.pipeline.loop import FittedSteps, apply_all
from service_core.pipeline.new_rows import Expected, ReadRows
from service_core.pipeline.seen_rows import SeenRows
from service_core.problems import listed, notice
from service_core.row_warnings import AffectedRows, RowWarning
from service_core.steps.clean import Repair
from service_core.steps.derive import Formulas, computable_formulas, derive, formulas_needed_for, undefined_warnings
from service_core.steps.expect import ExpectRule
from service_core.table import Array, Table


@dataclass(frozen=True)
class Preparation:
    """What a job did before its train/test split, in the form that is needed to repeat it on new rows."""

    expected: Expected  # the columns to read, with their training types
    repairs: Sequence[Repair]  # the fitted `clean` rules
    formulas: Formulas  # of the derived columns
    spellings: FittedSteps  # only its `align` is used, which gives labels their training spelling
    expect: Sequence[ExpectRule] = ()
    duplicates: StoredDuplicates | None = None


class NewRows(NamedTuple):
    """A block of consecutive new rows in each of its forms, up to the point where the fitted steps take over."""

    raw: RawTable  # the cells as they were sent
    read: ReadRows  # parsed into their training types
    rows: Table  # after the `clean` rules, and with the derived columns; the `expect` rules test these
    in_training_spelling: Table  # `rows`, with each label spelt as in training; the fitted steps take these
    is_dropped: Array  # a mask of the rows that a `clean` rule would drop from a job
    warnings: list[RowWarning]
    log: ChangeLog  # what each rule has changed so far


def replay(preparation: Preparation, raw: RawTable, read: ReadRows, log: ChangeLog) -> NewRows:
    """Apply the `clean` rules, and compute the derived columns."""
    rows, is_dropped, warnings = _replay_repairs(preparation.repairs, read.table, log)
    aligned = preparation.spellings.align(rows, log)
    if formulas := computable_formulas(preparation.formulas, aligned.columns):
        # Formulas read the aligned labels, and the labels that they produce are aligned in turn.
        aligned = preparation.spellings.align(derive(aligned, formulas, is_training=False), log)
        rows = rows.updated(aligned.only(formulas).columns)
        warnings += undefined_warnings(aligned, formulas)
    return NewRows(raw, read, rows, aligned, is_dropped, read.warnings + warnings, log)


def _replay_repairs(repairs: Sequence[Repair], rows: Table, log: ChangeLog) -> tuple[Table, Array, list[RowWarning]]:
    """Apply the `clean` rules. Return the rows, a mask of those that a job would drop, and the warnings.

    Such rows are kept, and their offending cells become missing.
    """
    is_dropped = np.zeros(len(rows), dtype=bool)
    warnings = []
    for position, repair in enumerate(repairs):
        is_broken = repair.rows_to_drop(rows)
        if is_broken is not None and is_broken.any():
            is_dropped |= is_broken
            broken = AffectedRows.at(rows.index[is_broken])
            warnings.append(RowWarning(("rule_broken", position), broken, partial(_rule_broken, repair)))
        rows = apply_all([repair], rows, log)
    return rows, is_dropped, warnings


def _rule_broken(repair: Repair, rows: AffectedRows) -> Notice:
    message = (
        f"The '{repair.method}' rule on {listed(repair.checked_columns())} is broken in {rows.in_words()}. New rows "
        "are never dropped, so those cells were treated as missing."
    )
    return notice("rule_broken", message, repair.checked_columns())


def rows_that_a_job_keeps(preparation: Preparation, new: NewRows, earlier: SeenRows | None) -> Table:
    """Drop the rows that a `clean` rule drops, and drop or merge repeated rows as the job did.

    `earlier` remembers the rows of the file's earlier blocks. It is None if this block is the whole file.
    """
    rows = new.rows.take(~new.is_dropped)
    duplicates = preparation.duplicates
    if duplicates is None or not len(rows) or not all(name in rows.columns for name in duplicates.rule.key or ()):
        return rows
    # As in the job, a derived column is compared only if the key needs it.
    key_formulas = formulas_needed_for(duplicates.rule.key or (), preparation.formulas)
    compared = rows.without(preparation.formulas.keys() - key_formulas)
    unique = duplicates.rule.run(compared, declared_ids=duplicates.ids or ()).table if len(compared) > 1 else compared
    if earlier:
        unique = _without_repeats_of_earlier_blocks(unique, duplicates, earlier)
    kept = rows.take(np.isin(rows.index, unique.index)).updated(unique.columns)
    if duplicates.merges and len(kept) < len(rows):
        # A job computes its formulas from the merged values.
        formulas = computable_formulas(preparation.formulas, kept.columns)
        derived = derive(preparation.spellings.align(kept), formulas, is_training=False)
        return kept.updated(derived.only(formulas).columns)
    return kept


def _without_repeats_of_earlier_blocks(rows: Table, duplicates: StoredDuplicates, earlier: SeenRows) -> Table:
    """Drop the rows that the `duplicates` rule would drop as repeats of an earlier block's, and remember this block."""
    key_columns = rows.only(duplicates.rule.key or rows.columns).columns.values()
    was_in_earlier_block = earlier.add(key_columns)
    repeats = np.flatnonzero(was_in_earlier_block)
    if not len(repeats):
        return rows
    # Only hashes of the earlier rows remain, so a copy of each repeat is put first to stand in for its earlier row.
    # The rule then decides as it would on the whole file. The copies are numbered from -2 down, unlike any real row.
    with_copies = rows.take(np.concatenate([repeats, np.arange(len(rows))]))
    with_copies = replace(with_copies, index=np.concatenate([-2 - np.arange(len(repeats)), rows.index]))
    unique = duplicates.rule.run(with_copies, declared_ids=duplicates.ids or ()).table
    return rows.take(np.isin(rows.index, unique.index))
