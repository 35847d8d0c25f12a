"""Choosing the decimal mark for a number column of new rows.

A cell such as `1.250` is ambiguous, and reading it with the wrong mark is off by a factor of 1,000. A cell such as
`1,25` proves its mark. If no cell does, the values under both marks are compared with the column's range in training.

Each block of the file makes a `Choice`: a schema with a mark, and the `Evidence` for it. The strongest holds for the
whole file. Those given here are, from the weakest: NONE, PLAUSIBLE (by the training range) and PROVEN_BY_FEW_CELLS. A
column whose mark is set by an option, or proven by many cells, does not come to `read_numbers`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.values.cells import Cells, as_text
from service_core.formats.values.numbers import DecimalMark, decimal_shown, read_quantity
from service_core.formats.values.parsing import Parsed, parse_column
from service_core.pipeline.reading_choices import Choice, Evidence
from service_core.problems import notice, number_in_words, quoted
from service_core.table import Array

# A value that is this many times larger or smaller than any in training is worth a warning about its decimal mark.
SUSPICIOUS_FACTOR = 2
# If the default mark is off by this factor and the other mark gives plausible values, the other mark is used.
_IMPLAUSIBLE_FACTOR = 100


class Range(NamedTuple):
    """The smallest and the largest of a column's training values."""

    low: float
    high: float

    def misses_by(self, values: Array, factor: float) -> Array:
        """Return a mask of the values whose magnitude is over `factor` times larger or smaller than the range's."""
        largest = max(abs(self.low), abs(self.high))
        smallest = max(self.low, -self.high, 0)
        sizes = abs(values)
        return np.asarray((sizes > largest * factor) | (sizes < smallest / factor))


class ParsedChoice(NamedTuple):
    """A column of one block (a run of rows), parsed with the format that this block chose, and the evidence for it."""

    choice: Choice
    parsed: Parsed

    @classmethod
    def of(cls, cells: Cells, schema: ColumnSchema, evidence: Evidence) -> "ParsedChoice":
        return cls(Choice(schema, evidence), parse_column(cells, schema))

    def with_evidence(self, evidence: Evidence, *notices: Notice) -> "ParsedChoice":
        return ParsedChoice(Choice(self.choice.schema, evidence, notices), self.parsed)


def changed_mark(schemas: Sequence[ColumnSchema], proven_marks: Mapping[str, DecimalMark | None]) -> DecimalMark | None:
    """Return the mark to which the file has switched since training, or None if there is no single such mark.

    `proven_marks` has the mark that each column's cells prove. A column that still has its training mark is no evidence
    about the other columns.
    """
    marks = {mark for schema in schemas if (mark := proven_marks.get(schema.name)) not in (None, schema.decimal or ".")}
    return marks.pop() if len(marks) == 1 else None


def read_numbers(cells: Cells, default: Choice, trained: Range | None, first_row: int) -> ParsedChoice:
    """Parse a column with the default mark, unless a cell proves the other mark or only that one is plausible.

    `default` has the training mark, or the one to which the file's other columns have switched. `trained` is the
    column's range in training. `first_row` is the position of the first cell in the file.
    """
    schema = default.schema
    with_default = ParsedChoice.of(cells, schema, default.evidence)
    values = with_default.parsed.column.values
    is_doubtful = trained is not None and _has_ambiguous_cell(cells, trained.misses_by(values, SUSPICIOUS_FACTOR))
    # No text is kept if every cell was a plain number under the default mark, so none can prove the other mark.
    if with_default.parsed.text is None and not is_doubtful:
        return with_default
    proven_mark = decimal_shown(map(read_quantity, as_text(cells).levels))
    if proven_mark:
        chosen = with_default if proven_mark == (schema.decimal or ".") else _with_other_mark(cells, schema)
        return chosen.with_evidence(Evidence.PROVEN_BY_FEW_CELLS)
    if trained and is_doubtful:
        return _likelier(with_default, _with_other_mark(cells, schema), trained, first_row)
    return with_default


def is_implausible(other: Parsed, with_default: Parsed, trained: Range) -> bool:
    """Whether some cell that the two marks read differently is far from the training range under the `other` mark."""
    differs = abs(with_default.column.values - other.column.values) > 0  # unlike `!=`, false for missing values
    return bool(trained.misses_by(other.column.values[differs], SUSPICIOUS_FACTOR).any())


def _has_ambiguous_cell(cells: Cells, mask: Array) -> bool:
    """Whether any of the masked cells can be read with either mark."""
    if not mask.any():
        return False
    quantities = map(read_quantity, as_text(cells.take(np.flatnonzero(mask))).seen_levels())
    return any(quantity and quantity.is_ambiguous for quantity in quantities)


def _with_other_mark(cells: Cells, schema: ColumnSchema) -> ParsedChoice:
    other = schema.model_copy(update={"decimal": "." if schema.decimal == "," else ","})
    return ParsedChoice.of(cells, other, Evidence.NONE)


def _likelier(with_default: ParsedChoice, other: ParsedChoice, trained: Range, first_row: int) -> ParsedChoice:
    """Choose between the two readings of a column in which no cell proves the mark, by the training range."""
    rows = np.flatnonzero(abs(with_default.parsed.column.values - other.parsed.column.values) > 0)
    if not len(rows) or is_implausible(other.parsed, with_default.parsed, trained):
        return with_default
    is_default_implausible = trained.misses_by(with_default.parsed.column.values[rows], _IMPLAUSIBLE_FACTOR).any()
    chosen, rejected = (other, with_default) if is_default_implausible else (with_default, other)
    chosen_value = number_in_words(chosen.parsed.column.values[rows[0]])
    rejected_value = number_in_words(rejected.parsed.column.values[rows[0]])
    name = with_default.choice.schema.name
    message = (
        f"No cell of {quoted(name)} shows its decimal mark. Row {first_row + rows[0]} was read as {chosen_value}, "
        f"but may be {rejected_value}; "
        f"training ran from {number_in_words(trained.low)} to {number_in_words(trained.high)}. "
        f"For the other reading, send `decimal={rejected.choice.schema.decimal or '.'}`."
    )
    return chosen.with_evidence(
        max(with_default.choice.evidence, Evidence.PLAUSIBLE), notice("ambiguous_number", message, [name])
    )
