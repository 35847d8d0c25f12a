"""Copying the columns that a caller sent into the response for new rows.

`transform` at the `cleaned` stage returns all of them. Other responses return only those that the option `keep` names.
A column may be sent under a name that differs from its training name in case or spacing, or be unknown to the pipeline.
`new.raw` holds the cells as they were sent, and `new.read` the known columns under their training names and types.
"""

from service_core.documents.notices import FieldError
from service_core.formats.values.cells import Cells, as_text
from service_core.labels import match_names
from service_core.pipeline.output_columns import OutputAssembler
from service_core.pipeline.replay import NewRows
from service_core.problems import did_you_mean, quoted, refuse_if_any
from service_core.table import Column, Table, claim_name


def in_sent_order(table: Table, new: NewRows) -> Table:
    """Order the columns as they were sent, and add those that the pipeline does not know, unchanged.

    A note column, which keeps text such as `<0.5` from a number column, follows that column. Derived columns and
    missing-value indicators come last.
    """
    training_name_of = {sent_name: name for name, sent_name in new.read.sent_names.items()}
    note_of = {table[note].sources[0]: note for note in table.names_of("note")}
    taken_names = set(table.columns)
    columns: dict[str, Column] = {}
    for sent_name, cells in new.raw.columns.items():
        if sent_name in training_name_of:
            training_name = training_name_of[sent_name]
            with_note = [name for name in (training_name, note_of.get(training_name)) if name and name in table.columns]
            columns |= table.only(with_note).columns
        else:
            columns[claim_name(sent_name, taken_names)] = _untyped_column(cells)
    return table.replace_all_columns(columns | table.columns)


def kept_columns(names: list[str], new: NewRows, assembler: OutputAssembler) -> dict[str, Column]:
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
    training_name_of = {sent: name for name, sent in new.read.sent_names.items() if sent in sent_names.values()}
    # A pipeline holds integers as floats and booleans as labels, and `copied` converts them back.
    copied = assembler.copied(new.read.table.only(training_name_of.values()))
    # In ids and unused columns, cells that do not fit the training type are put back as they were written.
    typed = new.read.with_unread_cells(copied)
    columns = {}
    for name in names:
        sent = sent_names[name]
        is_known = sent in training_name_of
        columns[name] = typed[training_name_of[sent]] if is_known else _untyped_column(new.raw.columns[sent])
    return columns


def _untyped_column(cells: Cells) -> Column:
    """Convert a column that the pipeline does not know. No type is inferred, since that would depend on the batch."""
    if isinstance(cells, Column) and not cells.has_levels:
        return cells  # the file itself gave it a type other than text
    text = as_text(cells)
    return text.relabelled([level or None for level in text.levels])  # an empty cell becomes missing
