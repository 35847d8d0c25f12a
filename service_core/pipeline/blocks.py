"""Running `transform`, `predict` or `check` over the blocks of a file, so that memory does not grow with its size.

A block is a run of consecutive rows. Each of the three operations is a `RowOperation`. `run_in_blocks` prepares each
block for the fitted pipeline, passes it to the operation, and collects the warnings for the whole file.

A `Batch` does the preparing. It parses the cells under their training types, applies the `clean` rules and formulas,
and tests the expectations, which are the user's data checks. Drift is how far the rows' distributions are from those
of training.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Generic, NamedTuple, TypeVar

from service_core.documents.new_rows import NewRowsOptions
from service_core.documents.notices import Notice
from service_core.formats.raw_table import Blocks, RawTable
from service_core.formats.threads import Background, prefetched
from service_core.formats.writing import TableWriter
from service_core.pipeline.batch import Batch, BatchSummary
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.drift import DriftCounts
from service_core.pipeline.expectations import have_passed, refuse_failures
from service_core.pipeline.reading_choices import ReadingChoices
from service_core.pipeline.replay import NewRows
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import Problem
from service_core.table import Table

Result = TypeVar("Result")
# A block is split further if encoding would give it more cells than this, as text and one-hot columns can.
_MAX_ENCODED_CELLS = 8_000_000


class Remarks(NamedTuple):
    """What `transform` and `predict` return besides their output rows."""

    notices: list[Notice]
    changed: dict[str, dict[str, int]] | None = None  # the number of changed cells, by step and column


@dataclass
class Transformed:
    """The output rows and the warnings of an operation that ran in memory."""

    table: Table
    notices: list[Notice]


class RowOperation(Generic[Result]):
    """One pass of an operation over a file. It computes each block's output rows, and then a result for the file."""

    # Whether failed expectations and each column's drift are part of the result, instead of a refusal and a warning.
    reports_checks: ClassVar[bool] = False

    def __init__(self, pipeline: FittedPipeline, options: NewRowsOptions, *, reads_every_column: bool = False) -> None:
        self.pipeline = pipeline
        self.options = options
        self.reads_every_column = reads_every_column  # even those that no model or rule needs

    def compute(self, new: NewRows) -> Table:
        """Return the output rows for one block."""
        raise NotImplementedError

    def result(self, summary: BatchSummary, drift: DriftCounts) -> Result:
        """Return the result for the whole file, once every block has been computed."""
        raise NotImplementedError


def run_in_blocks(
    start: Callable[[], RowOperation[Result]], blocks: Blocks, writer: TableWriter | None = None
) -> Result:
    """Run an operation on every block, and pass the output rows to `writer`.

    `start` makes a fresh operation for each pass over the file.

    The first block sets the decimal marks and the output types. In the rare case that a later block overrules one of
    them, the file is read again, so that the output is what one block of the whole file would give.
    """
    # This keeps each column's best supported decimal mark or order of day and month, from one pass to the next. It sets
    # `were_overruled` when a block has stronger evidence for another one than the earlier blocks had for theirs.
    choices = ReadingChoices()
    while True:
        choices.were_overruled = False
        file_pass = _Pass(start(), choices)
        # Three blocks are under way at once: one is read, one computed and one written.
        raw_blocks = prefetched(blocks(), is_last=lambda raw: raw.is_last)
        with Background() as background:
            for raw in _split_large_blocks(raw_blocks, file_pass.operation.pipeline):
                table = file_pass.add(raw)
                if writer and table is not None:
                    background.run(partial(writer.write, table), is_last=raw.is_last)
        if not choices.were_overruled:
            result = file_pass.finish()
            # The writer needs a restart if a block needed a wider type, such as times of day after plain dates.
            if not (writer and writer.needs_restart):
                return result
        if writer:
            # The types that this pass widened still hold, unless the cells will now be read differently.
            writer.restart(keep_types=not choices.were_overruled)


def write_in_blocks(start: Callable[[], RowOperation[Remarks]], blocks: Blocks, writer: TableWriter) -> list[Notice]:
    """Write an operation's output rows to a file, and return its warnings."""
    with closing(writer):
        remarks = run_in_blocks(start, blocks, writer)
        writer.finish(remarks.notices, remarks.changed)
    return remarks.notices


def run_in_memory(operation: RowOperation[Remarks], raw: RawTable) -> Transformed:
    """Run an operation on a table that is in memory already, as a single block."""
    file_pass = _Pass(operation, ReadingChoices())
    table = file_pass.add(raw)
    notices = file_pass.finish().notices
    assert table is not None
    return Transformed(table, notices)


def _split_large_blocks(blocks: Iterator[RawTable], pipeline: FittedPipeline) -> Iterator[RawTable]:
    """Split the blocks further where needed, so that none has too many cells once it is encoded."""
    for raw in blocks:
        yield from raw.split(max(1, _MAX_ENCODED_CELLS // max(pipeline.encoded_width, 1)))


class _Pass(Generic[Result]):
    """One read through a file: it prepares each block, runs the operation on it, and counts drift."""

    def __init__(self, operation: RowOperation[Result], choices: ReadingChoices) -> None:
        self.operation = operation
        self._choices = choices
        self._batch: Batch | None = None
        self._drift = operation.pipeline.drift_counts()
        self._problem: Problem | None = None

    def add(self, raw: RawTable) -> Table | None:
        """Return the block's output rows, or None if it is an empty part of a file or a step has refused some row."""
        operation, pipeline = self.operation, self.operation.pipeline
        if self._batch is None:
            # The preparation says which columns to read, and holds the rules that the batch applies to them.
            preparation = pipeline.preparation_for(raw, reads_every_column=operation.reads_every_column)
            self._batch = Batch(
                preparation, operation.options, self._choices, reports_all_rules=operation.reports_checks
            )
        new = self._batch.read(raw, ChangeLog())  # the operation finds this block's changed cells in `new.log`
        # `in_training_spelling` is the prepared table, with labels spelt as in training, such as `male` for `Male`.
        self._batch.warnings.add(pipeline.unseen_value_warnings(new.in_training_spelling))
        # Counting is skipped only if the file is known to be too short for a drift warning.
        if operation.reports_checks or not raw.is_whole_file or DriftCounts.is_enough(raw.n_rows):
            self._drift.add(new.in_training_spelling)
        if self._problem is None and (raw.n_rows or raw.is_whole_file):
            try:
                return operation.compute(new)
            except Problem as problem:
                # A failed expectation, or a cell that was misread, may be the cause. Both are known only at the end.
                self._problem = problem
        return None

    def finish(self) -> Result:
        """Return the operation's result, or raise the problem that was put off until the end of the file."""
        assert self._batch is not None, "every reader gives at least one block"
        summary = self._batch.finish()
        if not self.operation.reports_checks:
            refuse_failures(summary.expectations)
        # Only a check gets here with failed expectations, and it reports them in place of the problem.
        if self._problem and have_passed(summary.expectations):
            raise self._problem
        return self.operation.result(summary._replace(notices=summary.notices + self._drift.notices()), self._drift)
