"""Preparing one file of new rows for the fitted steps: parsing, `clean` rules, formulas and expectations.

New rows are those sent to a fitted pipeline, and a batch is one file of them. A large file arrives in blocks, which are
runs of consecutive rows. A small file is a single block. Expectations are the data checks in the spec's `expect`.
A `Preparation` is what the job that fitted the pipeline did to its rows before the split, and `replay` repeats it.
"""

from typing import NamedTuple

import numpy as np

from service_core.documents.checks import ExpectationResult
from service_core.documents.new_rows import NewRowsOptions
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.expectations import ExpectationTally, failure_notices, have_passed
from service_core.pipeline.headerless import with_training_names
from service_core.pipeline.new_rows import RowReader
from service_core.pipeline.reading_choices import ReadingChoices
from service_core.pipeline.replay import NewRows, Preparation, replay, rows_that_a_job_keeps
from service_core.pipeline.seen_rows import SeenRows
from service_core.problems import notice
from service_core.row_warnings import AffectedRows, MergedWarnings, RowWarning
from service_core.steps.expect import CheckedRows


class BatchSummary(NamedTuple):
    """What is known about a file once all of its blocks have been read."""

    n_rows: int
    notices: list[Notice]
    expectations: list[ExpectationResult]


class Batch:
    """Prepares the blocks of one file, and adds up their warnings, their errors and their failed expectations."""

    def __init__(
        self,
        preparation: Preparation,
        options: NewRowsOptions,
        choices: ReadingChoices,
        *,
        reports_all_rules: bool = False,
    ) -> None:
        """Start a batch. `choices` holds each column's decimal mark or day order, on which all blocks must agree.

        Reading updates `choices`, and the caller starts a new batch if a later block overrules an earlier one. With
        `reports_all_rules`, rules on the number of rows are tested too, and the summary lists the rules that passed.
        """
        self.warnings = MergedWarnings()
        self._preparation = preparation
        # The reader gives each column its type from training. Unreadable cells become missing, and any refusal of them
        # waits for `finish`, so that one error covers all blocks.
        self._reader = RowReader(preparation.expected, options, choices)
        self._expectations = ExpectationTally(preparation.expect, reports_all_rules=reports_all_rules)
        self._earlier_rows = SeenRows()  # to find the rows that repeat those of an earlier block
        self._n_rows = 0

    def read(self, raw: RawTable, log: ChangeLog) -> NewRows:
        """Read the next block, and apply the `clean` rules and the formulas to it. `log` records changed cells."""
        raw = with_training_names(raw, self._preparation.expected)
        new = replay(self._preparation, raw, self._reader.read(raw, log), log)
        self._n_rows += raw.n_rows
        # A warning about the file names no rows, and is given once however many blocks raise it.
        self.warnings.add(map(RowWarning.about_file, raw.notices))
        self.warnings.add(new.warnings)
        if self._preparation.expect:
            self._test_expectations(new)
        return new

    @property
    def _expects_unique(self) -> bool:
        return any(rule.method == "unique" for rule in self._preparation.expect)

    def _test_expectations(self, new: NewRows) -> None:
        """Test the block as training did: without the rows that a job would drop, such as duplicates."""
        # `new.rows` are cleaned and have the derived columns. `as_read` has the cells as they were written.
        rows = CheckedRows(new.rows, new.read.as_read, is_training=False, first_row=new.raw.first_row)
        # Finding the rows that a job would drop takes longer than the rules do, and matters only if some row fails.
        # There are two exceptions: a merged row can fail although none of its parts does, and repeats get a warning.
        duplicates = self._preparation.duplicates
        seeks_repeats = len(new.rows) > 1 and duplicates is not None and (duplicates.merges or self._expects_unique)
        if new.raw.is_whole_file and not seeks_repeats and self._expectations.needs_no_tally(rows):
            return  # no row fails, and the rules that passed are not to be reported
        earlier_rows = None if new.raw.is_whole_file else self._earlier_rows
        kept_rows = rows_that_a_job_keeps(self._preparation, new, earlier_rows)
        self._expectations.add(rows._replace(table=kept_rows), is_whole_file=new.raw.is_whole_file)
        if not self._expects_unique:
            return
        repeats = np.setdiff1d(new.rows.index[~new.is_dropped], kept_rows.index, assume_unique=True)
        if len(repeats):
            self.warnings.add([RowWarning("duplicate_rows", AffectedRows.at(repeats), _repeats_notice)])

    def finish(self) -> BatchSummary:
        """Refuse unreadable cells, and summarise the file. The caller decides what a failed expectation leads to."""
        results = self._expectations.results()
        # Failed expectations take precedence over unreadable cells, since they cover all of the rows' errors at once.
        if have_passed(results):
            self._reader.refuse_invalid_cells()
        self.warnings.add(map(RowWarning.about_file, self._reader.choices.notices() + failure_notices(results)))
        return BatchSummary(self._n_rows, self.warnings.notices(), results)


def _repeats_notice(rows: AffectedRows) -> Notice:
    message = (
        f"Found repeats of earlier rows in {rows.in_words()}. The expectations skipped them, because a job would drop "
        "them, but new rows are never dropped. To have `unique` refuse them, run the job again with "
        '`"duplicates": {"action": "keep"}`.'
    )
    return notice("duplicate_rows", message)
