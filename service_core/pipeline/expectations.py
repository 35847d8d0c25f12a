"""Testing the spec's `expect` rules on a job's rows or on new rows, and refusing the rows that fail."""

from collections.abc import Sequence

import numpy as np

from service_core.documents.base import Document, optional
from service_core.documents.checks import ExpectationResult
from service_core.documents.notices import FieldError, Notice
from service_core.problems import counted, listed, notice, pointer_to, quoted, refuse_if_any
from service_core.steps.derive import Formulas, needed_for, sources_of
from service_core.steps.duplicates import Duplicates
from service_core.steps.expect import CheckedRows, ExpectRule
from service_core.table import Array

_LISTED_ROWS = 10
_EXAMPLE_COLUMNS = 5
_EXAMPLE_CHARACTERS = 200


class StoredDuplicates(Document):
    """How the job found repeated rows. Expectations skip the new rows that it would have dropped."""

    rule: Duplicates
    """The spec's `duplicates`."""
    ids: list[str] | None = optional()
    """The columns to which the spec gave the role `id`."""


def checked_inputs(rules: Sequence[ExpectRule], formulas: Formulas, target: str | None) -> list[str]:
    """Return the columns that new rows must have for these rules: those named, or the sources of derived ones."""
    named = [name for rule in rules for name in rule.names]
    inputs = [name for name in named if name not in formulas] + sources_of(needed_for(named, formulas))
    return [name for name in dict.fromkeys(inputs) if name != target]


def check_types(rules: Sequence[ExpectRule], rows: CheckedRows) -> None:
    """Refuse the rules that do not suit the types of their columns."""
    errors = [
        FieldError(pointer=pointer_to("spec", "expect", position, error.key), message=error.message)
        for position, rule in enumerate(rules)
        for error in rule.type_errors(rows)
    ]
    refuse_if_any("invalid_spec", errors)


def is_testable(rule: ExpectRule, rows: CheckedRows, *, counts_rows: bool) -> bool:
    """New rows may lack the target, and `transform` and `predict` take any number of rows."""
    if rule.method == "row_count":
        return counts_rows
    return rule.method not in ("formula", "unique") or all(name in rows.table.columns for name in rule.names)


def all_rows_pass(rules: Sequence[ExpectRule], rows: CheckedRows) -> bool:
    """Whether no row breaks any rule. This is the usual case, and is found without building any result."""
    testable = (rule for rule in rules if is_testable(rule, rows, counts_rows=False))
    return not any(np.count_nonzero(rule.failures(rows)) for rule in testable)


def evaluate_rules(rules: Sequence[ExpectRule], rows: CheckedRows, *, counts_rows: bool) -> list[ExpectationResult]:
    """Return one result for each rule, in order."""
    results = []
    for rule in rules:
        if not is_testable(rule, rows, counts_rows=counts_rows):
            results.append(_result(rule, "It does not apply to these rows."))
        elif rule.method == "row_count":
            n_rows = len(rows.table)
            off_by = rule.rows_out_of_bounds(n_rows)
            results.append(_result(rule, f"It is {n_rows:,}.", failed=off_by, passed=not off_by))
        else:
            results.append(_result_for_rows(rule, rows))
    return results


def _result(rule: ExpectRule, finding: str, *, failed: int = 0, passed: bool = True) -> ExpectationResult:
    message = f"{rule.description()}. {finding}"
    return ExpectationResult(
        passed=passed, failed=failed, rows=[], severity=rule.severity, columns=rule.names, message=message
    )


def _result_for_rows(rule: ExpectRule, rows: CheckedRows) -> ExpectationResult:
    failing = np.flatnonzero(rule.failures(rows))
    if not len(failing):
        return _result(rule, "Every row passes.")
    n_rows = len(rows.table)
    first_rows = rows.table.index[failing[:_LISTED_ROWS]].tolist()
    example = _example(rule, rows, failing[:1])
    shown = ", ".join(
        f"{quoted(name)} is {'missing' if cell is None else quoted(cell)}" for name, cell in example.items()
    )
    finding = f"This fails in {len(failing):,} of {counted(n_rows, 'row')} (rows {listed(first_rows, _LISTED_ROWS)}"
    finding += ", …" if len(failing) > _LISTED_ROWS else ""
    finding += ", counted from 0)."
    if shown:
        finding += f" In row {first_rows[0]}, {shown}."
    if rule.tolerance:
        finding += f" The tolerance is {100 * rule.tolerance:g}% of the rows."
    # The small addition keeps 0.29 × 100 from being just under 29.
    passed = len(failing) <= rule.tolerance * n_rows + 1e-9
    result = _result(rule, finding, failed=len(failing), passed=passed)
    return result.model_copy(update={"rows": first_rows, "example": example})


def _example(rule: ExpectRule, rows: CheckedRows, row: Array) -> dict[str, str | None]:
    """Return the cells by which one row breaks the rule, as they were written."""
    one_row = rows._replace(table=rows.table.take(row))
    example = {}
    for name in rule.offending_columns(one_row)[:_EXAMPLE_COLUMNS]:
        (cell,) = one_row.text(name).to_list()
        example[name] = cell and cell[:_EXAMPLE_CHARACTERS]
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
