"""A typed column, and the rule that tells values with some words among them from labels."""

from dataclasses import dataclass, field

import numpy as np

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.values import units
from service_core.formats.values.cells import Cells
from service_core.formats.values.numbers import read_quantity
from service_core.formats.values.parsing import NOTED, Parsed, Reading, note_kind, parse_column
from service_core.problems import counted, notice, quoted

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
    return Typed(schema, parsed, unread_notices(parsed, schema, advice))


def unread_notices(parsed: Parsed, schema: ColumnSchema, advice: str = "") -> list[Notice]:
    def message(reading: Reading, what: str) -> str:
        rows = parsed.rows(reading)
        return f"In {quoted(schema.name)}, {counted(int(rows.sum()), 'cell')} {what}: {parsed.where(rows)}.{advice}"

    found = []
    if parsed.rows(Reading.WORD).any():
        what = f"could not be read as a {schema.type} and became missing"
        found.append(notice("unparsed_cell", message(Reading.WORD, what), [schema.name]))
    if parsed.rows(Reading.FOREIGN).any():
        what = f"could not be converted to {quoted(schema.unit)} and became missing"
        found.append(notice("mixed_units", message(Reading.FOREIGN, what), [schema.name]))
    if parsed.rows(Reading.REMARKED).any():
        what = "had a remark beside the number, and gave the number alone"
        found.append(notice("unparsed_cell", message(Reading.REMARKED, what), [schema.name], "info"))
    return found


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
