"""A column under the type that was chosen for it, and the one rule by which words among values are judged."""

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
    """The schema that comes back also remembers what could not be read."""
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
    """More than a scale has steps; or, in a short column, several that hardly repeat."""
    values = parsed.column.present()
    distinct = len(np.unique(values))
    return distinct > FEW_VALUES or distinct >= max(6, 0.8 * len(values))


def holds_values(parsed: Parsed) -> bool:
    """Whether a column is values with some words among them, and not labels of which some look like values.

    Many distinct values may have a few distinct words beside them at any share, or varied ones up to a tenth.
    """
    is_noted = parsed.rows(*NOTED)
    if not is_noted.any():
        return True
    if not has_many_values(parsed):
        return False
    n_filled = np.count_nonzero(is_noted | ~parsed.column.missing())
    if is_noted.sum() <= 0.1 * n_filled:
        return True
    kinds = {note_kind(cell) for cell in parsed.cells(parsed.rows(Reading.REMARKED))}
    kinds |= {_word_or_unit(cell) for cell in parsed.cells(parsed.rows(Reading.FOREIGN, Reading.WORD))}
    return len(kinds) <= _FEW_WORDS


def _word_or_unit(cell: str) -> str:
    """Cells in one real unit are one kind. `2013PASS` and `2014PASS` are two words."""
    quantity = read_quantity(cell)
    return quantity.unit if quantity and is_surely_unit(quantity.unit) else cell.casefold()


def is_surely_unit(suffix: str) -> bool:
    """A single letter may be a unit, but is as often a part of a label, as in 12C."""
    return units.is_listed(suffix) and not (len(suffix) == 1 and suffix.isupper())
