"""`Typed`, a parsed column with its schema, and the rule that decides whether a column holds values or labels.

Values are numbers or dates, perhaps with a few words such as `unknown` among them. The schema lists those words as its
`placeholders`, and the units that cannot be converted to the column's as its `foreign_units`.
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
from service_core.formats.values.parsing import NOTED, Parsed, Reading, note_kind, parse_column
from service_core.problems import counted, notice, quoted
from service_core.row_warnings import AffectedRows, RowWarning, as_notices

FEW_VALUES = 12
_FEW_WORDS = 5
_MOST_PLACEHOLDERS = 1000


@dataclass
class Typed:
    schema: ColumnSchema
    parsed: Parsed
    notices: list[Notice] = field(default_factory=list)


def typed_as(cells: Cells, schema: ColumnSchema, parsed: Parsed | None = None) -> Typed:
    """Parse cells under a schema. The returned schema also records the words and units that could not be read."""
    parsed = parsed or parse_column(cells, schema)
    if parsed.text is None:
        return Typed(schema, parsed)
    foreign = {note_kind(cell) for cell in parsed.cells(parsed.rows(Reading.FOREIGN))}
    words = parsed.cells(parsed.rows(Reading.WORD))[:_MOST_PLACEHOLDERS]
    schema = schema.model_copy(update={"placeholders": words, "foreign_units": sorted(foreign)})
    advice = f" A job keeps them as written in {quoted(schema.name + '_note')}."
    return Typed(schema, parsed, as_notices(unread_warnings(parsed, schema, advice=advice)))


def unread_warnings(parsed: Parsed, schema: ColumnSchema, first_row: int = 0, advice: str = "") -> list[RowWarning]:
    """Warn about the cells that held more than their value. `first_row` is the position of the column's first cell."""

    def describe(code: WarningCode, severity: Severity, what: str, rows: AffectedRows) -> Notice:
        message = f"In {quoted(schema.name)}, {counted(rows.n_rows, 'cell')} {what}: {cells_and_rows(rows)}.{advice}"
        return notice(code, message, [schema.name], severity)

    kinds: dict[Reading, tuple[WarningCode, Severity, str]] = {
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
        for reading, kind in kinds.items()
        if (mask := parsed.rows(reading)).any()
    ]


def cells_and_rows(rows: AffectedRows) -> str:
    return f"{rows.values(3)} (rows {rows.positions()}, counted from 0)"


def has_many_values(parsed: Parsed) -> bool:
    """Whether a column has more distinct values than a rating scale, or several that hardly repeat."""
    values = parsed.column.present()
    distinct = len(np.unique(values))
    return distinct > FEW_VALUES or distinct >= max(6, 0.8 * len(values))


def holds_values(parsed: Parsed) -> bool:
    """Whether a column holds values with some words among them, rather than labels of which some look like values.

    A column with many distinct values may have a few distinct words in any number of cells, or varied words in up to
    a tenth of them.
    """
    is_noted = parsed.rows(*NOTED)
    if not is_noted.any():
        return True
    remarks = {note_kind(cell) for cell in parsed.cells(parsed.rows(Reading.REMARKED))}
    words = {_word_or_unit(cell) for cell in parsed.cells(parsed.rows(Reading.FOREIGN, Reading.WORD))}
    if any(map(units.is_status_flag, remarks)):
        # Status flags are all one kind of remark, and on decimals they prove a measurement however short the column.
        remarks = {remark for remark in remarks if not units.may_be_status_flag(remark)}
        if (parsed.column.present() % 1).any() and len(remarks | words) <= _FEW_WORDS:
            return True
    if not has_many_values(parsed):
        return False
    n_filled = np.count_nonzero(is_noted | ~parsed.column.missing())
    return bool(is_noted.sum() <= 0.1 * n_filled) or len(remarks | words) <= _FEW_WORDS


def _word_or_unit(cell: str) -> str:
    """Return a key that groups cells in one real unit, but keeps `2013PASS` and `2014PASS` apart."""
    quantity = read_quantity(cell)
    return quantity.unit if quantity and is_surely_unit(quantity.unit) else cell.casefold()


def is_surely_unit(suffix: str) -> bool:
    """Whether a suffix is a known unit. A single capital is as often part of a label, as in 12C."""
    return units.is_listed(suffix) and not (len(suffix) == 1 and suffix.isupper())
