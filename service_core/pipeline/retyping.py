"""The spec's `columns`: reading a dataset's columns again where the user overrides how they were read."""

import numpy as np

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.dataset import Dataset
from service_core.formats.values.cells import cell_text
from service_core.formats.values.dates import SERIAL
from service_core.formats.values.inference import Typed, declare_column
from service_core.formats.values.parsing import Parsed, parse_column
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.spec import ColumnOptions, Spec
from service_core.problems import Problem, pointer_to, quoted
from service_core.table import Array, Table


def retype(dataset: Dataset, spec: Spec, log: ChangeLog) -> tuple[Table, dict[str, ColumnSchema], list[Notice]]:
    """The table, each column's schema, and the reading notices that still apply."""
    schemas = {}
    changed = {}
    notices = []
    for stored in dataset.summary.columns:
        name = stored.name
        schemas[name] = ColumnSchema(**stored.model_dump(exclude={"missing", "repaired"}))
        options = spec.columns.get(name)
        if options and (options.type or options.format or options.unit or options.missing_values):
            typed = _declared(dataset, schemas[name], options)
            schemas[name] = typed.schema
            changed[name] = typed.parsed.column
            notices += typed.notices
            log_reading(log, name, dataset.table.index, typed.parsed)
            if typed.schema.type == stored.type:
                blanked = np.flatnonzero(changed[name].missing() & ~dataset.table[name].missing())
                entry = log.rule("columns", "missing_values")
                entry.cells(name, dataset.table.index, blanked, dataset.table[name], changed[name])
        elif name in dataset.written:
            log_reading(log, name, dataset.table.index, parse_column(dataset.written[name], schemas[name]))
    kept = [item for item in dataset.summary.warnings if not item.columns or not changed.keys() >= set(item.columns)]
    return dataset.table.updated(changed), schemas, kept + notices


def log_reading(log: ChangeLog, name: str, index: Array, parsed: Parsed) -> None:
    masks = [mask for mask in (parsed.unreadable, parsed.foreign, parsed.repaired) if mask is not None]
    if parsed.text is not None and len(rows := np.flatnonzero(np.any(masks, axis=0))):
        log.rule("columns", "read").cells(name, index, rows, parsed.text, parsed.column)


def _declared(dataset: Dataset, stored: ColumnSchema, options: ColumnOptions) -> Typed:
    pointer = pointer_to("spec", "columns", stored.name)
    kind = options.type or ("datetime" if options.format else "number" if options.unit else stored.type)
    if (options.format and kind != "datetime") or (options.unit and kind != "number"):
        raise Problem("invalid_spec", "`format` is for dates, and `unit` is for numbers.", pointer=pointer)
    if options.format and options.format != SERIAL and "%" not in options.format:
        raise Problem("invalid_spec", f"`format` is a pattern such as %d/%m/%Y, or `{SERIAL}`.", pointer=pointer)
    schema = stored if kind == stored.type else ColumnSchema(name=stored.name, type=kind)
    overrides = {
        "missing_values": stored.missing_values + [cell_text(value) for value in options.missing_values or ()],
        "format": options.format,
        "unit": options.unit or schema.unit,
    }
    typed = declare_column(dataset.cells(stored.name), schema.model_copy(update=overrides), kind != stored.type)
    is_lost = typed.parsed.text is not None and typed.parsed.column.missing().all() and typed.notices
    if typed.schema.type != kind or is_lost:
        detail = f"{quoted(stored.name)} cannot be read as a {kind}. {typed.notices[0].message}"
        raise Problem("invalid_spec", detail, pointer=pointer)
    return typed
