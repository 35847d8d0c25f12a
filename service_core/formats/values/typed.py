"""`TypedColumn`, the result of type inference for one column, and the test of whether a guessed type fits the cells.

Inference parses a column as "values", meaning numbers or dates, and `holds_values` then decides whether too many cells
failed. If so, the column is read as labels instead. A cell can fail as a "word" (`unknown`), by a unit that cannot be
converted (`5 kg` among metres), or in part, by a "remark" beside its number (the `<` of `<0.5`). The schema records the
words as `placeholders` and such units as `foreign_units`, so that new rows are read the same way.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from service_core.codes import WarningCode
from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice, Severity
from service_core.formats.values import units
from service_core.formats.values.cells import Cells
from service_core.formats.values.numbers import read_quantity
from service_core.formats.values.parsing import READINGS_WITH_NOTE, Parsed, Reading, note_kind, parse_column
from service_core.problems import counted, notice, quoted
from service_core.row_warnings import AffectedRows, RowWarning, as_notices

FEW_VALUES = 12  # a column with at most this many distinct values may be a rating scale or a set of codes
_MAX_DISTINCT_WORDS = 5  # so few distinct words are taken for placeholders, however many cells hold them
_MAX_IRREGULAR_SHARE = 0.1  # of the filled cells, when the words are more varied than that
_MAX_PLACEHOLDERS = 1000


@dataclass
class TypedColumn:
    """A column's inferred schema, its cells parsed under that schema, and the warnings about them."""

    schema: ColumnSchema
    parsed: Parsed
    notices: list[Notice] = field(default_factory=list)


def typed_as(cells: Cells, schema: ColumnSchema, parsed: Parsed | None = None) -> TypedColumn:
    """Parse cells under a schema. The returned schema also records the words and units that could not be read.

    A caller that has already parsed the cells passes that result as `parsed`.
    """
    parsed = parsed or parse_column(cells, schema)
    if parsed.text is None:  # every cell was a plain value or missing
        return TypedColumn(schema, parsed)
    foreign_units = {note_kind(cell) for cell in parsed.cells(parsed.rows(Reading.FOREIGN))}
    words = parsed.cells(parsed.rows(Reading.WORD))[:_MAX_PLACEHOLDERS]
    schema = schema.model_copy(update={"placeholders": words, "foreign_units": sorted(foreign_units)})
    advice = f" A job keeps them as written in {quoted(schema.name + '_note')}."
    return TypedColumn(schema, parsed, as_notices(unread_warnings(parsed, schema, advice=advice)))


def unread_warnings(parsed: Parsed, schema: ColumnSchema, first_row: int = 0, advice: str = "") -> list[RowWarning]:
    """Warn about the cells that became missing, or lost a remark, when they were parsed.

    `first_row` is the position in the file of the column's first cell, and `advice` is appended to each message.
    """

    def describe(code: WarningCode, severity: Severity, what: str, rows: AffectedRows) -> Notice:
        message = f"In {quoted(schema.name)}, {counted(rows.n_rows, 'cell')} {what}: {cells_and_rows(rows)}.{advice}"
        return notice(code, message, [schema.name], severity)

    warning_by_reading: dict[Reading, tuple[WarningCode, Severity, str]] = {
        Reading.WORD: ("unparsed_cell", "warning", f"could not be read as a {schema.type} and became missing"),
        Reading.FOREIGN: (
            "mixed_units",
            "warning",
            f"could not be converted to {quoted(schema.unit)} and became missing",
        ),
        Reading.REMARKED: ("unparsed_cell", "info", "had a remark beside the number, and gave the number alone"),
    }
    return [
        RowWarning((reading, schema.name), parsed.affected(mask, first_row), partial(describe, *kind))
        for reading, kind in warning_by_reading.items()
        if (mask := parsed.rows(reading)).any()
    ]


def cells_and_rows(rows: AffectedRows) -> str:
    """List a few of the affected cells and their row positions, for a message."""
    return f"{rows.values(3)} (rows {rows.positions()}, counted from 0)"


def has_many_values(parsed: Parsed) -> bool:
    """Whether a column has more distinct values than a rating scale, or several that hardly repeat."""
    values = parsed.column.present()
    n_distinct = len(np.unique(values))
    return n_distinct > FEW_VALUES or n_distinct >= max(6, 0.8 * len(values))


def holds_values(parsed: Parsed) -> bool:
    """Whether a column holds values with some words among them, rather than labels of which some look like values.

    A column with many distinct values may have a few distinct words in any number of cells, or varied words in up to
    a tenth of them.
    """
    is_irregular = parsed.rows(*READINGS_WITH_NOTE)  # the cells that failed in any of the three ways
    if not is_irregular.any():
        return True
    # `note_kind` takes the number away, so `<0.5` and `<2` count as one remark.
    remarks = {note_kind(cell) for cell in parsed.cells(parsed.rows(Reading.REMARKED))}
    words = {_word_or_unit(cell) for cell in parsed.cells(parsed.rows(Reading.FOREIGN, Reading.WORD))}
    if any(map(units.is_status_flag, remarks)):
        # Status flags, such as `p` for provisional, do not count as distinct words. Beside numbers that have
        # decimals, they show that the column is a measurement, however few values it has.
        remarks = {remark for remark in remarks if not units.may_be_status_flag(remark)}
        if (parsed.column.present() % 1).any() and len(remarks | words) <= _MAX_DISTINCT_WORDS:
            return True
    if not has_many_values(parsed):
        return False
    n_filled = np.count_nonzero(is_irregular | ~parsed.column.missing())
    return bool(is_irregular.sum() <= _MAX_IRREGULAR_SHARE * n_filled) or len(remarks | words) <= _MAX_DISTINCT_WORDS


def _word_or_unit(cell: str) -> str:
    """Return a key that groups cells in one real unit, but keeps `2013PASS` and `2014PASS` apart."""
    quantity = read_quantity(cell)
    return quantity.unit if quantity and is_surely_unit(quantity.unit) else cell.casefold()


def is_surely_unit(suffix: str) -> bool:
    """Whether a suffix is a known unit. A single capital is as often part of a label, as in 12C."""
    return units.is_listed(suffix) and not (len(suffix) == 1 and suffix.isupper())
