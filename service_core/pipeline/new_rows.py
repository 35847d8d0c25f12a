"""Reading new rows under the types and formats that training stored."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from service_core.documents.datasets import ColumnSchema, ReadOptions
from service_core.documents.notices import Mistake, Notice
from service_core.documents.tables import OnInvalid
from service_core.formats.values.cells import Cells, as_text
from service_core.formats.values.dates import day_orders
from service_core.formats.values.inference import FileConventions
from service_core.formats.values.labels import match_names
from service_core.formats.values.numbers import read_quantity
from service_core.formats.values.parsing import Parsed, parse_column, parse_notices
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.retyping import log_reading
from service_core.problems import Problem, listed, pointer_to, quoted, refuse_if_any
from service_core.table import Array, Column, Table


def read_new_rows(
    cells: Mapping[str, Cells],
    n_rows: int,
    schemas: Sequence[ColumnSchema],
    *,
    required: Collection[str],
    ids: Collection[str] = (),
    options: ReadOptions,
    on_invalid: OnInvalid,
    log: ChangeLog,
) -> tuple[Table, list[Notice]]:
    """Columns are matched by name. One that is not `required` may be absent, and is never a reason to refuse."""
    sources = match_names((schema.name for schema in schemas), cells)
    if absent := [name for name in required if name not in sources]:
        raise _absent_columns(absent, [name for name in cells if name not in sources.values()])
    present = [(schema, cells[sources[schema.name]]) for schema in schemas if schema.name in sources]
    written = {schema.name: c for schema, c in present if schema.type == "number" and not _is_typed(c)}
    conventions = FileConventions.of(written, options, None)
    index = np.arange(n_rows)
    columns = {}
    notices = []
    mistakes = []
    for schema, column_cells in present:
        name = schema.name
        if options.missing_values or not _is_typed(column_cells):
            schema = _with_batch_formats(schema, column_cells, conventions)
        parsed = parse_column(column_cells, schema)
        columns[name] = parsed.column
        if parsed.text is None:
            continue
        invalid = _invalid_rows(parsed, schema)
        if name in ids and name not in required and invalid.any():
            columns[name] = parse_column(parsed.text, schema.model_copy(update={"type": "text"})).column
        elif name in required and on_invalid == "error" and invalid.any():
            mistakes.append(Mistake(pointer=pointer_to("columns", name), message=_refusal(parsed, schema, invalid)))
        else:
            notices += parse_notices(parsed, schema, advise=False)
            log_reading(log, name, index, parsed)
    refuse_if_any("invalid_cell", mistakes)
    return Table(columns, index), notices


def _is_typed(cells: Cells) -> bool:
    return isinstance(cells, Column) and not cells.has_levels


def _absent_columns(absent: list[str], spare: list[str]) -> Problem:
    mistakes = []
    for name in absent[:100]:
        message = f"The column {quoted(name)} is missing. Send it, with null where the value is unknown."
        mistakes.append(Mistake(pointer=pointer_to("columns", name), message=message))
    extra = f" The rows also have {listed(spare)}, which the pipeline does not use." if spare else ""
    detail = f"The rows lack {listed(absent, 10)}. Send every feature, with null where the value is unknown.{extra}"
    return Problem("missing_column", detail, errors=mistakes)


def _with_batch_formats(schema: ColumnSchema, cells: Cells, conventions: FileConventions) -> ColumnSchema:
    """Options come first. A decimal mark that the new cells prove beats the stored one; a stored day order holds."""
    options = conventions.options
    changes = dict[str, object]()
    if options.missing_values:
        changes["missing_values"] = schema.missing_values + options.missing_values
    if schema.type == "number" and (decimal := conventions.decimal(schema.name)) not in (None, schema.decimal):
        changes["decimal"] = decimal
    if schema.type == "datetime" and options.day_first is not None:
        changes |= {"day_first": options.day_first, "format": None}
    elif schema.type == "datetime" and schema.day_first is None and not schema.format:
        proven, _ = day_orders(level for level in as_text(cells).levels if level[4:5] != "-")
        changes["day_first"] = proven.pop() if len(proven) == 1 else None
    return schema.model_copy(update=changes) if changes else schema


def _invalid_rows(parsed: Parsed, schema: ColumnSchema) -> Array:
    """Unreadable cells, other than those that training already took for missing."""
    assert parsed.text is not None and parsed.unreadable is not None and parsed.foreign is not None
    lost = parsed.unreadable | parsed.foreign
    is_new = np.zeros(len(parsed.text.levels), dtype=bool)
    for code in np.unique(parsed.text.values[lost]):
        cell = parsed.text.levels[code].strip()
        quantity = read_quantity(cell)
        is_new[code] = cell not in schema.placeholders and not (quantity and quantity.unit in schema.foreign_units)
    return parsed.text.per_row(is_new, False)


def _refusal(parsed: Parsed, schema: ColumnSchema, invalid: Array) -> str:
    wanted = f"a number in {quoted(schema.unit)}" if schema.unit else f"a {schema.type}"
    order = " Write dates as 2024-04-03, or set `day_first` for 03/04/2024." if schema.type == "datetime" else ""
    return (
        f"{quoted(schema.name)} needs {wanted}, but has {parsed.where(invalid)}.{order} "
        "Correct the cells, or send `on_invalid=missing` to fill them."
    )
