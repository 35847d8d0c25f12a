"""Applying the spec's `columns`, which override the type, format, unit or missing values that the reader inferred.

This is a job's first step. A dataset was typed when it was uploaded, but keeps the original text wherever typing
changed a cell, so a column can be parsed again. This step also adds the note columns, `<name>_note`, which keep the
text that a number or date column could not hold, such as `<0.5`.

A `Parsed` holds the typed `column`, the original `text` if the values do not preserve it, and the `Reading` (the way in
which it was read) of each level, or distinct cell, of that text. A `TypedColumn` adds the schema and the warnings.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.dataset import Dataset
from service_core.formats.values.cells import Cells, cell_text
from service_core.formats.values.dates import DAY_MONTH_SWAPPED, SERIAL
from service_core.formats.values.inference import declare_column
from service_core.formats.values.parsing import READINGS_WITH_NOTE, Parsed, Reading, parse_column
from service_core.formats.values.typed import TypedColumn
from service_core.labels import is_whole
from service_core.pipeline.changes import ChangeKind, ChangeLog
from service_core.pipeline.spec import ColumnOptions, Spec
from service_core.problems import Problem, pointer_to, quoted
from service_core.steps.expect import CellsAsRead
from service_core.table import Array, Column, Table, claim_name

# The change log's kind of entry for each way in which a cell can have been read. Plain values are not logged.
_CHANGE_KINDS: dict[ChangeKind, tuple[Reading, ...]] = {
    "noted": READINGS_WITH_NOTE,  # a remark, a word or an inconvertible unit, whose text the note column keeps
    "converted": (Reading.CONVERTED,),  # from another unit
    "parsed": (Reading.PARSED,),  # the same value from another spelling, as in `74 bhp`
}


class Retyped(NamedTuple):
    table: Table  # with a note column beside each column that needs one
    schemas: dict[str, ColumnSchema]
    notices: list[Notice]  # those of the reader that still apply, and new ones
    as_read: dict[str, CellsAsRead]  # the original and the parsed cells of the columns that `expect` rules name


def retype(dataset: Dataset, spec: Spec, log: ChangeLog) -> Retyped:
    """Re-read the columns that the spec overrides, add note columns, and log what reading did to each cell."""
    index = dataset.table.index
    taken_names = {*dataset.table.columns, *spec.derive}
    columns = {}
    schemas = {}
    notices = []
    overridden = set()
    as_read = {}
    named_by_expect = {name for rule in spec.expect_rules() for name in rule.names}
    needing_original_text = {name for rule in spec.expect_rules() if rule.reads_spelling for name in rule.names}
    for stored_schema in dataset.summary.columns:
        name = stored_schema.name
        schema = ColumnSchema(**stored_schema.model_dump(exclude={"missing", "repaired"}))
        options = spec.columns.get(name)
        if options and (options.type or options.format or options.unit or options.missing_values):
            typed = _parse_with_options(dataset, schema, options)
            _log_blanked(log, name, index, dataset.table[name], typed.parsed.column)
            overridden.add(name)
            notices += typed.notices
            schema = typed.schema
            parsed = typed.parsed
        elif name in dataset.original_text:
            # Typing changed some cells. The stored values are used, and the text is parsed only to log how.
            parsed = replace(parse_column(dataset.original_text[name], schema), column=dataset.table[name])
        else:
            parsed = Parsed(dataset.table[name])
        log_reading(log, name, index, parsed)
        if name in named_by_expect:
            cells = _original_cells(dataset, name) if name in needing_original_text else dataset.cells(name)
            as_read[name] = CellsAsRead(cells, parsed)
        schemas[name] = schema
        columns[name] = parsed.column
        if parsed.levels_read_as(*READINGS_WITH_NOTE).any():
            columns[claim_name(f"{name}_note", taken_names)] = parsed.notes(name)
    # A warning from the upload no longer applies if all of its columns were parsed again.
    upload_notices = [
        item for item in dataset.summary.warnings if not item.columns or not overridden.issuperset(item.columns)
    ]
    return Retyped(dataset.table.replace_all_columns(columns), schemas, upload_notices + notices, as_read)


def _original_cells(dataset: Dataset, name: str) -> Cells:
    """Return a column's cells as the file spelt them, so that an `expect` pattern sees 1.50 and not 1.5.

    Raise a problem for decimal numbers from a text file whose spelling was not stored.
    """
    # `dataset.cells` gives text only if typing changed or lost a cell. `original_upload` has that of other columns.
    if dataset.original_upload and name in dataset.original_upload.cells:
        return dataset.original_upload.cells[name]
    column = dataset.cells(name)
    if (
        dataset.summary.read.delimiter  # only a text file has one
        and isinstance(column, Column)
        and column.kind == "number"
        and not is_whole(column)
    ):
        detail = (
            f"{quoted(name)} is a long column of measurements, whose spelling is not stored, so a `pattern` cannot be "
            "tested on it. Use a `range` rule."
        )
        raise Problem("invalid_spec", detail, pointer="/spec/expect")
    return column


def _as_labels(dataset: Dataset, stored: ColumnSchema) -> Cells:
    """Return the cells from which to read a column as labels.

    New rows are labelled as they are written, so `2,10` must not become 2.1 because it was first read as a number.
    """
    sent = dataset.original_upload.cells if dataset.original_upload else {}
    return sent[stored.name] if stored.decimal == "," and stored.name in sent else dataset.cells(stored.name)


def _log_blanked(log: ChangeLog, name: str, index: Array, before: Column, after: Column) -> None:
    """Log the cells that became missing when the column was parsed again, unless its type changed."""
    if before.kind == after.kind and len(blanked := np.flatnonzero(after.missing() & ~before.missing())):
        log.rule("columns", "missing_values").cells(name, "changed", index, blanked, before, after)


def log_reading(log: ChangeLog, name: str, index: Array, parsed: Parsed, ignored: Array | None = None) -> None:
    """Log the cells that were not plain values when a column was read, such as `74 bhp` or `<0.5`.

    `index` has the source row numbers, and `ignored` is a mask of rows to leave out.
    """
    for kind, readings in _CHANGE_KINDS.items():
        if parsed.text is not None and parsed.levels_read_as(*readings).any():
            rows = np.flatnonzero(parsed.rows(*readings) if ignored is None else parsed.rows(*readings) & ~ignored)
            log.rule("columns", "read").cells(name, kind, index, rows, parsed.text, parsed.column)


def _parse_with_options(dataset: Dataset, stored: ColumnSchema, options: ColumnOptions) -> TypedColumn:
    """Read one column with the user's options."""
    pointer = pointer_to("spec", "columns", stored.name)
    # A `format` implies a date, and a `unit` implies a number.
    kind = options.type or ("datetime" if options.format else "number" if options.unit else stored.type)
    if (options.format and kind != "datetime") or (options.unit and kind != "number"):
        raise Problem("invalid_spec", "`format` is for dates, and `unit` is for numbers.", pointer=pointer)
    # SERIAL is a spreadsheet's day numbers, and DAY_MONTH_SWAPPED undoes a spreadsheet's exchange of day and month.
    if options.format and options.format not in (SERIAL, DAY_MONTH_SWAPPED) and "%" not in options.format:
        detail = f"`format` is a pattern such as %d/%m/%Y, or `{SERIAL}`, or `{DAY_MONTH_SWAPPED}`."
        raise Problem("invalid_spec", detail, pointer=pointer)
    schema = stored if kind == stored.type else ColumnSchema(name=stored.name, type=kind, conversions="listed")
    overrides = {
        "missing_values": stored.missing_values + [cell_text(value) for value in options.missing_values or ()],
        "format": options.format or schema.format,
        # `conversions` says which other units are converted. `listed` means those on a built-in list, and `declared`
        # means the same, to a unit that the user chose.
        "conversions": "declared" if options.unit else schema.conversions,
        "unit": options.unit or schema.unit,
        "whole_numbers": None if options.type else schema.whole_numbers,  # a type that the user chose is no guess
    }
    # This infers what the schema leaves open. Dates come back as text if the order of day and month cannot be decided.
    cells = _as_labels(dataset, stored) if kind in ("category", "text") else dataset.cells(stored.name)
    typed = declare_column(cells, schema.model_copy(update=overrides), is_new_type=kind != stored.type)
    has_no_readable_cell = typed.parsed.text is not None and typed.parsed.column.missing().all() and typed.notices
    if typed.schema.type != kind or has_no_readable_cell:
        detail = f"{quoted(stored.name)} cannot be read as a {kind}. {typed.notices[0].message}"
        raise Problem("invalid_spec", detail, pointer=pointer)
    return typed
