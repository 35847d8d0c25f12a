"""Reading new rows under the types and formats that training stored."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from service_core.documents.datasets import ColumnSchema, ReadOptions
from service_core.documents.new_rows import NewRowsOptions
from service_core.documents.notices import FieldError, Notice
from service_core.formats.raw_table import RawTable
from service_core.formats.threads import map_in_threads
from service_core.formats.values import dates
from service_core.formats.values.cells import Cells, as_text, sample_text
from service_core.formats.values.conventions import FileConventions
from service_core.formats.values.numbers import Decimal, read_quantity
from service_core.formats.values.parsing import Parsed, Reading, note_kind, parse_column
from service_core.formats.values.typed import unread_notices
from service_core.labels import fold_value, match_names
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.decimal_marks import Range, changed_mark, read_numbers
from service_core.pipeline.retyping import log_reading
from service_core.problems import Problem, listed, notice, pointer_to, quoted
from service_core.steps.expect import CellsAsRead
from service_core.table import Array, Column, Table

_BOOLEAN_LABELS = {"1": "true", "0": "false"}


@dataclass(frozen=True)
class Expected:
    """The columns that new rows may have. Only those that are `required` or `checked` can cause a refusal."""

    schemas: Sequence[ColumnSchema]
    required: Collection[str]
    checked: Collection[str] = ()  # must be present too, but only `expect` rules judge their cells
    passed_along: Collection[str] = ()  # ids and unused columns, whose unreadable cells are returned as written
    notes: Mapping[str, str] = field(default_factory=dict)  # each column's note column, if it has one
    ranges: Mapping[str, Range] = field(default_factory=dict)  # of the number columns in training


class _ReadColumn(NamedTuple):
    schema: ColumnSchema  # with this batch's formats
    cells: Cells
    parsed: Parsed
    notices: Sequence[Notice] = ()


class ReadRows(NamedTuple):
    """New rows with their training types."""

    table: Table
    notices: list[Notice]
    sent_names: dict[str, str]  # the name under which each column was sent, which may differ in case and spacing
    unread: dict[str, Column]  # for columns that are only passed along, the cells that do not fit the column's type
    as_read: dict[str, CellsAsRead]
    errors: list[FieldError]  # for unreadable cells, which are missing in `table` and which the caller must refuse

    def with_unread_cells(self, table: Table) -> Table:
        """Put the unreadable cells of ids and unused columns back as they were written, so that nothing is lost."""
        restored = {}
        for name in self.unread.keys() & table.columns.keys():
            pairs = zip(self.unread[name].to_list(), table[name].to_list(), strict=True)
            restored[name] = Column("mixed", np.array([written or value for written, value in pairs], dtype=object))
        return table.updated(restored)


def read_new_rows(raw: RawTable, expected: Expected, options: NewRowsOptions, log: ChangeLog) -> ReadRows:
    """Match the columns by name, and read each with the type and format that it had in training."""
    sources = match_names((schema.name for schema in expected.schemas), raw.columns)
    if absent := [name for name in (*expected.required, *expected.checked) if name not in sources]:
        raise _absent_columns(
            list(dict.fromkeys(absent)), [name for name in raw.columns if name not in sources.values()]
        )
    present = [schema for schema in expected.schemas if schema.name in sources]
    numbers = {each.name: raw.cells_as(sources[each.name], each) for each in present if each.type == "number"}
    shown = FileConventions.of({name: c for name, c in numbers.items() if not _is_typed(c)}, options, None).shown
    files_mark = changed_mark(present, shown) if shown else None

    def read(schema: ColumnSchema) -> _ReadColumn:
        source = sources[schema.name]
        cells = raw.cells_as(source, schema)
        if options.missing_values or not _is_typed(cells):
            schema = _with_batch_formats(schema, cells, options, shown.get(schema.name) or files_mark)
        is_mark_known = bool(options.decimal or shown.get(schema.name))
        return _read_column(cells, schema, raw.declared.get(source), expected, is_mark_known=is_mark_known)

    index = np.arange(raw.n_rows)
    columns = {}
    notices: list[Notice] = []
    errors = []
    unread = {}
    as_read = {}
    for schema, cells, parsed, doubts in map_in_threads(read, present, raw.n_rows):
        name = schema.name
        columns[name] = parsed.column
        as_read[name] = CellsAsRead(cells, parsed)
        notices += doubts
        if name in expected.notes:
            columns[expected.notes[name]] = parsed.notes(name)
        if schema.zone and name in expected.required:
            notices += _zone_notices(schema, cells, raw.declared.get(sources[name]))
        if parsed.text is None:
            continue
        invalid = _invalid_rows(parsed, schema)
        if invalid.any() and name in expected.passed_along and name not in expected.required:
            unread[name] = parsed.text.blanked(~invalid)
            continue
        if invalid.any() and name in expected.required and options.on_invalid == "error":
            errors.append(FieldError(pointer=pointer_to("columns", name), message=_refusal(parsed, schema, invalid)))
        notices += unread_notices(parsed, schema)
        log_reading(log, name, index, parsed)
    return ReadRows(Table(columns, index), notices, sources, unread, as_read, errors)


def _read_column(
    cells: Cells, schema: ColumnSchema, declared: ColumnSchema | None, expected: Expected, *, is_mark_known: bool
) -> _ReadColumn:
    if schema.boolean:
        return _ReadColumn(schema, cells, _parse_booleans(cells, schema))
    if declared and declared.notation == "percent" and schema.unit == "%":
        cells = _as_shown_in_percent(cells)
    if schema.type != "number" or is_mark_known or _is_typed(cells):
        return _ReadColumn(schema, cells, parse_column(cells, schema))
    marked = read_numbers(cells, schema, expected.ranges.get(schema.name))
    return _ReadColumn(marked.schema, cells, marked.parsed, marked.notices)


def _parse_booleans(cells: Cells, schema: ColumnSchema) -> Parsed:
    """Read true, false, 1 and 0 in any case. Any other label is unreadable, as a word among numbers is."""
    labels = parse_column(cells, schema).column
    booleans = [_BOOLEAN_LABELS.get(fold_value(level)) for level in labels.levels]
    if all(booleans):
        return Parsed(labels.relabelled(booleans))
    readings = np.array([Reading.PLAIN if label else Reading.WORD for label in booleans])
    return Parsed(labels.relabelled(booleans), labels, readings)


def _is_typed(cells: Cells) -> bool:
    return isinstance(cells, Column) and not cells.has_levels


def _absent_columns(absent: list[str], spare: list[str]) -> Problem:
    errors = []
    for name in absent[:100]:
        message = f"The column {quoted(name)} is missing. Send it, with null where the value is unknown."
        errors.append(FieldError(pointer=pointer_to("columns", name), message=message))
    extra = f" The rows also have {listed(spare)}, which the pipeline does not use." if spare else ""
    detail = f"The rows lack {listed(absent, 10)}. Send every input, with null where the value is unknown.{extra}"
    return Problem("missing_column", detail, errors=errors)


def _with_batch_formats(schema: ColumnSchema, cells: Cells, options: ReadOptions, mark: Decimal | None) -> ColumnSchema:
    """Adapt a stored schema to this batch.

    An explicit option always wins. A decimal mark that the new cells prove overrides the stored one, whereas a stored
    day order is kept.
    """
    changes: dict[str, object] = {}
    if options.missing_values:
        changes["missing_values"] = schema.missing_values + options.missing_values
    if schema.type == "number" and (decimal := options.decimal or mark) not in (None, schema.decimal):
        changes["decimal"] = decimal
    if schema.type == "datetime" and options.day_first is not None:
        changes |= {"day_first": options.day_first, "format": None}
    elif schema.type == "datetime" and schema.day_first is None and not schema.format:
        proven = dates.proven_day_orders(dates.numeric_dates(as_text(cells).levels))
        changes["day_first"] = proven.pop() if len(proven) == 1 else None
    return schema.model_copy(update=changes) if changes else schema


def _as_shown_in_percent(cells: Cells) -> Column:
    """Convert fractions that a spreadsheet formats as percentages, so that 0.25 becomes `25%`."""
    text = as_text(cells)
    fractions = [read_quantity(level) for level in text.levels]
    shown = [
        f"{fraction.with_point * 100:.12f}%" if fraction and not fraction.unit else level
        for level, fraction in zip(text.levels, fractions, strict=True)
    ]
    return text.relabelled(shown)


def refuse_percent_fractions(expected: Expected, rows: Table, log: ChangeLog, *, is_sheet: bool) -> None:
    """Refuse bare fractions in a column that was trained in percent.

    A spreadsheet shows 25% but stores 0.25. In other files, fractions are refused only if training had no value under
    1%.
    """
    written_with_units = {entry.column for entry in log.entries if entry.source == log.source}
    for schema in expected.schemas:
        trained = expected.ranges.get(schema.name) if schema.unit == "%" else None
        is_percent = trained and (trained.high if is_sheet else trained.low) > 1
        is_bare = is_percent and schema.name in rows.columns and schema.name not in written_with_units
        if is_bare and 0 < abs(rows[schema.name].present()).max(initial=0) <= 1:
            fix = "Save the sheet as CSV, which writes the cells as they are shown." if is_sheet else "Add the % sign."
            detail = (
                f"{quoted(schema.name)} was trained in percent, but these rows hold only fractions: a cell that "
                f"shows 25% in a spreadsheet stores 0.25. {fix}"
            )
            raise Problem("invalid_cell", detail, pointer=pointer_to("columns", schema.name))


def _zone_notices(schema: ColumnSchema, cells: Cells, declared: ColumnSchema | None) -> list[Notice]:
    """Warn if the new times and the training times differ in having a time zone.

    After training on local times, an offset in the text is ignored, so that both sides are wall-clock times.
    """
    if _is_typed(cells):
        is_alike = (declared.zone if declared and declared.zone else "local") == schema.zone
    else:
        is_alike = schema.zone == "local" or all(map(dates.has_zone, sample_text(cells)))
    if is_alike or (isinstance(cells, Column) and cells.missing().all()):
        return []
    if schema.zone == "utc":
        what = "had offsets in training, and some here have none. They were taken to be in UTC"
    else:
        what = "were local in training, and these are in UTC. Their hours may be shifted"
    return [notice("zone_assumed", f"The times in {quoted(schema.name)} {what}.", [schema.name])]


def _invalid_rows(parsed: Parsed, schema: ColumnSchema) -> Array:
    """Return a mask of the unreadable cells, other than words that training already had."""
    assert parsed.text is not None
    is_new = parsed.levels_read_as(Reading.WORD, Reading.FOREIGN)
    for code in np.flatnonzero(is_new):
        cell = parsed.text.levels[code].strip()
        is_new[code] = cell not in schema.placeholders and note_kind(cell) not in schema.foreign_units
    return parsed.text.per_row(is_new, False)


def _refusal(parsed: Parsed, schema: ColumnSchema, invalid: Array) -> str:
    wanted = f"a number in {quoted(schema.unit)}" if schema.unit else f"a {schema.type}"
    if schema.boolean:
        wanted = "true or false"
    order = " Write dates as 2024-04-03, or set `day_first` for 03/04/2024." if schema.type == "datetime" else ""
    return (
        f"{quoted(schema.name)} needs {wanted}, but has {parsed.where(invalid)}.{order} "
        "Correct the cells, or send `on_invalid=missing` to fill them."
    )
