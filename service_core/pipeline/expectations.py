"""Testing the spec's `expect` rules, which are data quality checks such as a range or a unique key.

They are tested on a job's rows and on all new rows. A failed rule of severity `error` refuses the whole table, and one
of severity `warning` gives a warning. A large file is read in blocks of rows, so `ExpectationTally` adds up the
failures before any rule is judged.

Each `ExpectRule` finds its own `failures`, a mask of rows, in `CheckedRows`. Those hold the `table` after the spec's
`clean`, `derive` and `duplicates` steps, and the cells as the file spelt them. New rows are those that are sent to a
job's saved pipeline, and `formulas` are the spec's derived columns, by name.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from service_core.documents.base import Document, optional
from service_core.documents.checks import ExpectationResult
from service_core.documents.notices import FieldError, Notice
from service_core.pipeline.seen_rows import SeenRows
from service_core.problems import counted, notice, pointer_to, quoted, refuse_if_any
from service_core.row_warnings import AffectedRows
from service_core.steps.derive import Formulas, formulas_needed_for, sources_of
from service_core.steps.duplicates import Duplicates
from service_core.steps.expect import CheckedRows, ExpectRule
from service_core.table import Array

_EXAMPLE_COLUMNS = 5
_EXAMPLE_CHARACTERS = 200


# A saved pipeline stores this beside its rules, and `replay.py` applies it to new rows before they are tested.
class StoredDuplicates(Document):
    """How the job found repeated rows. Expectations skip the new rows that it would have dropped."""

    rule: Duplicates
    """The spec's `duplicates`."""
    ids: list[str] | None = optional()
    """The columns to which the spec gave the role `id`."""

    @property
    def merges(self) -> bool:
        return self.rule.action == "merge"


def checked_inputs(rules: Sequence[ExpectRule], formulas: Formulas, target: str | None) -> list[str]:
    """Return the columns that new rows must have for these rules: those named, or the sources of derived ones."""
    named = [name for rule in rules for name in rule.names]
    inputs = [name for name in named if name not in formulas] + sources_of(formulas_needed_for(named, formulas))
    return [name for name in dict.fromkeys(inputs) if name != target]


def check_types(rules: Sequence[ExpectRule], rows: CheckedRows) -> None:
    """Refuse the rules that do not suit the types of their columns."""
    errors = [
        FieldError(pointer=pointer_to("spec", "expect", position, error.key), message=error.message)
        for position, rule in enumerate(rules)
        for error in rule.type_errors(rows)
    ]
    refuse_if_any("invalid_spec", errors)


class ExpectationTally:
    """Counts the rows that break each rule, over the blocks of a file."""

    def __init__(self, rules: Sequence[ExpectRule], *, reports_all_rules: bool) -> None:
        """Start an empty tally.

        With `reports_all_rules`, `row_count` rules are tested too, and there are results even if no row fails. It is
        off for `transform` and `predict`, which take any number of rows.
        """
        self._rules = rules
        self._reports_all_rules = reports_all_rules
        self._n_rows: int | None = None  # None until `add` is called
        # These identify a rule by its position in `rules`.
        self._tested: set[int] = set()
        self._failures: dict[int, AffectedRows] = {}  # the number of failing rows, and the first few positions
        self._examples: dict[int, dict[str, str | None]] = {}
        self._earlier_keys: defaultdict[int, SeenRows] = defaultdict(SeenRows)  # for `unique`

    def _testable(self, rows: CheckedRows) -> Iterator[tuple[int, ExpectRule]]:
        """Yield the position and the rule, for each rule that can be tested on these rows.

        New rows may lack a column that a rule names, namely the target.
        """
        for position, rule in enumerate(self._rules):
            # A formula or a unique key needs all of its columns. Other rules test each column on its own.
            all_or_any = all if rule.method in ("formula", "unique") else any
            if rule.method != "row_count" and all_or_any(map(rows.table.columns.__contains__, rule.names)):
                yield position, rule

    def needs_no_tally(self, rows: CheckedRows) -> bool:
        """Whether `add` can be skipped: no row fails, and the caller does not ask for the rules that passed."""
        if self._reports_all_rules:
            return False
        return not any(np.count_nonzero(rule.failures(rows)) for _, rule in self._testable(rows))

    def add(self, rows: CheckedRows, *, is_whole_file: bool) -> None:
        """Count one block's failures. Unless it is the whole file, its keys are compared with earlier blocks' too."""
        self._n_rows = (self._n_rows or 0) + len(rows.table)
        for position, rule in self._testable(rows):
            self._tested.add(position)
            is_failing = rule.failures(rows)
            if rule.method == "unique" and not is_whole_file:
                key, has_key = rule.key_of(rows)
                is_in_earlier_block = self._earlier_keys[position].add(key)
                is_failing |= has_key & is_in_earlier_block
            if not is_failing.any():
                continue
            failing = AffectedRows.at(rows.table.index[is_failing])
            if position in self._failures:
                self._failures[position] = self._failures[position].followed_by(failing)
            else:
                self._failures[position] = failing
                self._examples[position] = _example(rule, rows, np.flatnonzero(is_failing)[:1])

    def results(self) -> list[ExpectationResult]:
        """Return one result for each rule, in order, or an empty list if `add` was never called."""
        if self._n_rows is None:
            return []
        return [self._result(position, rule, self._n_rows) for position, rule in enumerate(self._rules)]

    def _result(self, position: int, rule: ExpectRule, n_rows: int) -> ExpectationResult:
        if rule.method == "row_count" and self._reports_all_rules:
            off_by = rule.rows_out_of_bounds(n_rows)
            return _result_for(rule, f"It is {n_rows:,}.", failed=off_by, passed=not off_by)
        if position not in self._tested:
            return _result_for(rule, "It does not apply to these rows.")
        if position not in self._failures:
            return _result_for(rule, "Every row passes.")
        return _result_with_failures(rule, self._failures[position], self._examples[position], n_rows)


def _result_for(rule: ExpectRule, finding: str, *, failed: int = 0, passed: bool = True) -> ExpectationResult:
    message = f"{rule.description()}. {finding}"
    return ExpectationResult(
        passed=passed, failed=failed, rows=[], severity=rule.severity, columns=rule.names, message=message
    )


def _result_with_failures(
    rule: ExpectRule, failing: AffectedRows, example: dict[str, str | None], n_rows: int
) -> ExpectationResult:
    """Return the result of a rule that some rows break. It still passes if their share is within its `tolerance`."""
    finding = (
        f"This fails in {failing.n_rows:,} of {counted(n_rows, 'row')} (rows {failing.positions()}, counted from 0)."
    )
    if example:
        cells = (f"{quoted(name)} is {'missing' if cell is None else quoted(cell)}" for name, cell in example.items())
        finding += f" In row {failing.first[0]}, {', '.join(cells)}."
    if rule.tolerance:
        finding += f" The tolerance is {100 * rule.tolerance:g}% of the rows."
    # The small addition keeps 0.29 × 100 from being just under 29.
    passed = failing.n_rows <= rule.tolerance * n_rows + 1e-9
    result = _result_for(rule, finding, failed=failing.n_rows, passed=passed)
    return result.model_copy(update={"rows": failing.first, "example": example})


def _example(rule: ExpectRule, rows: CheckedRows, row: Array) -> dict[str, str | None]:
    """Return the cells by which one row breaks the rule, as they were written."""
    one_row = rows._replace(table=rows.table.take(row))
    example = {}
    for name in rule.offending_columns(one_row)[:_EXAMPLE_COLUMNS]:
        (cell,) = one_row.text(name).to_list()
        example[name] = None if cell is None else cell[:_EXAMPLE_CHARACTERS]
    return example


def have_passed(results: Sequence[ExpectationResult]) -> bool:
    """Whether every rule of severity `error` passed."""
    return all(result.passed or result.severity != "error" for result in results)


def failure_notices(results: Sequence[ExpectationResult]) -> list[Notice]:
    """Return a warning for each failed rule of severity `warning`."""
    failed = [result for result in results if not result.passed and result.severity == "warning"]
    return [notice("expectation_failed", result.message, result.columns) for result in failed]


def refuse_failures(results: Sequence[ExpectationResult], prefix: str = "") -> None:
    """Raise one problem that lists every failed rule of severity `error`."""
    errors = [
        FieldError(
            pointer=pointer_to("spec", "expect", position),
            message=prefix + result.message,
            failed=result.failed,
            rows=result.rows,
            example=result.example,
        )
        for position, result in enumerate(results)
        if not result.passed and result.severity == "error"
    ]
    refuse_if_any("expectation_failed", errors)
