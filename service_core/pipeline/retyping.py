"""Applying the spec's `columns`, which override the type, format, unit or missing values that the reader inferred.

This also adds the note columns, `<name>_note`, which keep the text that a number or date column could not hold.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.dataset import Dataset
from service_core.formats.values.cells import Cells, cell_text
from service_core.formats.values.dates import SERIAL, SWAPPED
from service_core.formats.values.inference import declare_column
from service_core.formats.values.parsing import NOTED, Parsed, Reading, parse_column
from service_core.formats.values.typed import Typed
from service_core.labels import is_whole
from service_core.pipeline.changes import ChangeKind, ChangeLog
from service_core.pipeline.spec import ColumnOptions, Spec
from service_core.problems import Problem, pointer_to, quoted
from service_core.steps.expect import CellsAsRead
from service_core.table import Array, Column, Table, claim_name

_CHANGE_KINDS: dict[ChangeKind, tuple[Reading, ...]] = {
    "noted": NOTED,
    "converted": (Reading.CONVERTED,),
    "parsed": (Reading.PARSED,),
}


class Retyped(NamedTuple):
    table: Table  # with a note column beside each column that needs one
    schemas: dict[str, ColumnSchema]
    notices: list[Notice]  # those of the reader that still apply, and new ones
    as_read: dict[str, CellsAsRead]  # for the columns that `expect` rules name


def retype(dataset: Dataset, spec: Spec, log: ChangeLog) -> Retyped:
    """Re-read the columns that the spec overrides, add note columns, and log what reading did to each cell."""
    index = dataset.table.index
    taken = {*dataset.table.columns, *spec.derive}
    columns = {}
    schemas = {}
    notices = []
    overridden = set()
    as_read = {}
    checked = {name for rule in spec.expect_rules() for name in rule.names}
    spelt = {name for rule in spec.expect_rules() if rule.reads_spelling for name in rule.names}
    for stored in dataset.summary.columns:
        name = stored.name
        schema = ColumnSchema(**stored.model_dump(exclude={"missing", "repaired"}))
        options = spec.columns.get(name)
        if options and (options.type or options.format or options.unit or options.missing_values):
            typed = _declared(dataset, schema, options)
            _log_blanked(log, name, index, dataset.table[name], typed.parsed.column)
            overridden.add(name)
            notices += typed.notices
            schema = typed.schema
            parsed = typed.parsed
        elif name in dataset.written:
            # The stored values stand. The text is read again only to tell what became of each cell.
            parsed = replace(parse_column(dataset.written[name], schema), column=dataset.table[name])
        else:
            parsed = Parsed(dataset.table[name])
        log_reading(log, name, index, parsed)
        if name in checked:
            as_read[name] = CellsAsRead(_written_cells(dataset, name) if name in spelt else dataset.cells(name), parsed)
        schemas[name] = schema
        columns[name] = parsed.column
        if parsed.levels_read_as(*NOTED).any():
            columns[claim_name(f"{name}_note", taken)] = parsed.notes(name)
    kept = [item for item in dataset.summary.warnings if not item.columns or not overridden.issuperset(item.columns)]
    return Retyped(dataset.table.with_columns(columns), schemas, kept + notices, as_read)


def _written_cells(dataset: Dataset, name: str) -> Cells:
    """Return a column's cells as the file spelt them, so that a pattern sees 1.50 and not 1.5."""
    if dataset.as_sent and name in dataset.as_sent.cells:
        return dataset.as_sent.cells[name]
    column = dataset.cells(name)
    if (
        dataset.summary.read.delimiter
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


def _log_blanked(log: ChangeLog, name: str, index: Array, before: Column, after: Column) -> None:
    if before.kind == after.kind and len(blanked := np.flatnonzero(after.missing() & ~before.missing())):
        log.rule("columns", "missing_values").cells(name, "changed", index, blanked, before, after)


def log_reading(log: ChangeLog, name: str, index: Array, parsed: Parsed, ignored: Array | None = None) -> None:
    """Log the cells that were converted, noted or parsed when a column was read, other than the `ignored` rows."""
    for kind, readings in _CHANGE_KINDS.items():
        if parsed.text is not None and parsed.levels_read_as(*readings).any():
            rows = np.flatnonzero(parsed.rows(*readings) if ignored is None else parsed.rows(*readings) & ~ignored)
            log.rule("columns", "read").cells(name, kind, index, rows, parsed.text, parsed.column)


def _declared(dataset: Dataset, stored: ColumnSchema, options: ColumnOptions) -> Typed:
    """Read one column with the user's options."""
    pointer = pointer_to("spec", "columns", stored.name)
    kind = options.type or ("datetime" if options.format else "number" if options.unit else stored.type)
    if (options.format and kind != "datetime") or (options.unit and kind != "number"):
        raise Problem("invalid_spec", "`format` is for dates, and `unit` is for numbers.", pointer=pointer)
    if options.format and options.format not in (SERIAL, SWAPPED) and "%" not in options.format:
        detail = f"`format` is a pattern such as %d/%m/%Y, or `{SERIAL}`, or `{SWAPPED}`."
        raise Problem("invalid_spec", detail, pointer=pointer)
    schema = stored if kind == stored.type else ColumnSchema(name=stored.name, type=kind, conversions="listed")
    overrides = {
        "missing_values": stored.missing_values + [cell_text(value) for value in options.missing_values or ()],
        "format": options.format or schema.format,
        "conversions": "declared" if options.unit else schema.conversions,
        "unit": options.unit or schema.unit,
    }
    typed = declare_column(dataset.cells(stored.name), schema.model_copy(update=overrides), kind != stored.type)
    is_lost = typed.parsed.text is not None and typed.parsed.column.missing().all() and typed.notices
    if typed.schema.type != kind or is_lost:
        detail = f"{quoted(stored.name)} cannot be read as a {kind}. {typed.notices[0].message}"
        raise Problem("invalid_spec", detail, pointer=pointer)
    return typed
