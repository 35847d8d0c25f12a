"""Returning input columns in an answer: all of them at the `cleaned` stage, or those that `keep` names."""

from service_core.documents.notices import FieldError
from service_core.formats.values.cells import Cells, as_text
from service_core.labels import match_names
from service_core.pipeline.output_columns import OutputColumns
from service_core.pipeline.replay import NewRows
from service_core.problems import did_you_mean, quoted, refuse_if_any
from service_core.table import Column, Table, claim_name


def in_sent_order(table: Table, new: NewRows) -> Table:
    """Order the columns as they were sent, and add those that the pipeline does not know, unchanged.

    Each note column follows its own column. Derived columns and indicators come last.
    """
    name_of = {sent: name for name, sent in new.read.sent_names.items()}
    note_of = {table[note].sources[0]: note for note in table.names_of("note")}
    taken = set(table.columns)
    columns: dict[str, Column] = {}
    for sent, cells in new.raw.columns.items():
        if sent in name_of:
            own = [name for name in (name_of[sent], note_of.get(name_of[sent])) if name in table.columns]
            columns |= table.only(filter(None, own)).columns
        else:
            columns[claim_name(sent, taken)] = _as_sent(cells)
    return table.with_columns(columns | table.columns)


def kept_columns(names: list[str], new: NewRows, output: OutputColumns) -> dict[str, Column]:
    """Return the input columns that `keep` asks for, in their training types and before any rule changed them."""
    if not names:
        return {}
    sent_names = match_names(names, new.raw.columns)
    errors = []
    for name in names:
        if name not in sent_names:
            message = f"The rows have no column {quoted(name)} to keep. {did_you_mean(name, new.raw.columns)}"
            errors.append(FieldError(pointer="/query/keep", message=message))
    refuse_if_any("missing_column", errors)
    known = {sent: name for name, sent in new.read.sent_names.items() if sent in sent_names.values()}
    typed = new.read.with_unread_cells(output.copied(new.read.table.only(known.values())))
    return {
        name: typed[known[sent]] if (sent := sent_names[name]) in known else _as_sent(new.raw.columns[sent])
        for name in names
    }


def _as_sent(cells: Cells) -> Column:
    """Convert a column that the pipeline does not know. No type is inferred, since that would depend on the batch."""
    if isinstance(cells, Column) and not cells.has_levels:
        return cells
    text = as_text(cells)
    return text.relabelled([level or None for level in text.levels])
