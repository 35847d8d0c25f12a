"""Deciding a column's type from its cells. A guess may add structure, but never destroys what a cell says."""

import numpy as np

from service_core.documents.datasets import ColumnSchema, ReadOptions
from service_core.formats.values.cells import MAYBE_MISSING, MISSING_AMONG_NUMBERS, Cells, as_text, sample_text
from service_core.formats.values.codes import are_number_codes, are_sort_codes, are_three_pairs, spelt_twice
from service_core.formats.values.conventions import FileConventions
from service_core.formats.values.dates import looks_like_date
from service_core.formats.values.durations import read_duration
from service_core.formats.values.infer_dates import (
    are_seasons,
    has_implausible_years,
    infer_dates,
    month_language,
    number_date_format,
)
from service_core.formats.values.infer_numbers import infer_numbers
from service_core.formats.values.numbers import read_quantity
from service_core.formats.values.parsing import parse_column
from service_core.formats.values.typed import Typed, holds_values, typed_as
from service_core.problems import listed, notice, quoted
from service_core.table import Column


def infer_column(name: str, cells: Cells, conventions: FileConventions, declared: ColumnSchema | None = None) -> Typed:
    """Choose a column's type and parse its cells. A type that the file's format has `declared` is kept."""
    schema = declared or ColumnSchema(name=name, type="number")
    schema = schema.model_copy(update={"missing_values": conventions.options.missing_values, "conversions": "listed"})
    if schema.type == "category":
        return typed_as(cells, schema.model_copy(update={"keeps_null": True}))
    if schema.type == "text":
        return infer_labels(cells, schema)
    if isinstance(cells, Column) and cells.kind == "datetime":
        return typed_as(cells, schema.model_copy(update={"type": "datetime", "zone": "local"}))
    typed = typed_as(cells, schema) if isinstance(cells, Column) and cells.kind == "number" else None
    typed = typed or _infer_from_text(cells, schema, conventions)
    if typed.schema.type == "number" and not typed.schema.unit and not typed.schema.notation:
        return _look_again_at_numbers(typed, is_declared=declared is not None)
    return typed


def _infer_from_text(cells: Cells, schema: ColumnSchema, conventions: FileConventions) -> Typed:
    """Try the cells as dates or as numbers, whichever a sample suggests, and fall back to labels."""
    sample = [cell for cell in sample_text(cells) if cell not in schema.missing_values]
    distinct = set(sample)
    dated = {cell for cell in distinct if not cell.isdigit() and looks_like_date(cell)}
    numeric = {cell for cell in distinct - dated if read_quantity(cell) or read_duration(cell)}
    if (len(dated) > len(numeric) and not are_seasons(sample)) or (not numeric and month_language(cells)):
        typed = infer_dates(cells, schema, conventions.options.day_first)
        if conventions.options.day_first is None and are_three_pairs(sample) and _may_be_sort_codes(typed):
            return _as_sort_codes(cells, schema, typed, sample[0])
        if typed.schema.type != "datetime" or holds_values(typed.parsed):
            return typed
    elif len(distinct - numeric) <= max(5, 0.75 * len(distinct)):
        if not numeric and sample:
            # The sample may have missed the numbers, so all distinct cells are checked. Labels need them anyway.
            cells = as_text(cells)
            if not any(map(str.isdigit, "".join(cells.levels))):
                return infer_labels(cells, schema)
        typed = infer_numbers(cells, schema, conventions, sample)
        if holds_values(typed.parsed) and not are_number_codes(cells, typed, sample, conventions):
            if cell := spelt_twice(sample):
                message = (
                    f"{quoted(cell)} and {quoted(cell + '0')} in {quoted(schema.name)} were read as one number. "
                    "If they are codes, set the column's `type` to category."
                )
                typed.notices.append(notice("ambiguous_number", message, [schema.name]))
                # The original text is kept, because that advice needs it.
                typed.parsed = parse_column(as_text(cells), typed.schema)
            return typed
    return infer_labels(cells, schema)


def _may_be_sort_codes(as_dates: Typed) -> bool:
    return are_sort_codes(as_dates) or (as_dates.schema.type == "datetime" and has_implausible_years(as_dates))


def _as_sort_codes(cells: Cells, schema: ColumnSchema, as_dates: Typed, example: str) -> Typed:
    """Keep cells such as 20-11-45 as written, with a warning unless they are surely codes."""
    typed = infer_labels(cells, schema)
    if not are_sort_codes(as_dates):
        message = (
            f"{quoted(example)} in {quoted(schema.name)} could be a date or a code, so the column was kept as labels. "
            "If it holds dates, set its `type` to datetime."
        )
        typed.notices.append(notice("ambiguous_date", message, [schema.name]))
    return typed


def _look_again_at_numbers(typed: Typed, *, is_declared: bool) -> Typed:
    """Check whether plain numbers are really dates, such as 20240131, or a 0/1 flag."""
    schema = typed.schema
    column = typed.parsed.column
    if found := number_date_format(schema.name, column.values):
        date_format, is_sure = found
        if is_sure and not is_declared:
            update: dict[str, object] = {"format": date_format, "decimal": None, "placeholders": [], "remarks": []}
            dated = infer_dates(typed.parsed.text or column, schema.model_copy(update=update), None)
            if dated.parsed.column.missing().sum() == column.missing().sum():
                return dated
        message = (
            f"{quoted(schema.name)} was read as numbers, but {column.present()[0]:.10g} may be a date. "
            f'If so, give the column `"format": "{date_format}"` in the spec.'
        )
        typed.notices.append(notice("ambiguous_date", message, [schema.name]))
    elif _is_flag(column.take(slice(100))) and _is_flag(column):
        typed.schema = schema.model_copy(update={"notation": "flag"})
    return typed


def _is_flag(column: Column) -> bool:
    values = column.present()
    return bool(((values == 0) | (values == 1)).all())


def infer_labels(cells: Cells, schema: ColumnSchema) -> Typed:
    """Read the cells as labels: free `text` if they are prose or mostly distinct, and otherwise a `category`."""
    text = as_text(cells)
    counts = text.level_counts()
    is_filled = np.array([level.strip() not in MISSING_AMONG_NUMBERS for level in text.levels], dtype=bool)
    distinct = int((is_filled & (counts > 0)).sum())
    filled = int(counts[is_filled].sum())
    is_varied = distinct > filled / 2
    is_prose = is_varied and np.mean([level.count(" ") for level in text.levels[:200]]) >= 5
    is_text = is_prose or (is_varied and distinct > 50) or distinct >= max(20, 0.95 * filled)
    update = {"type": "text" if is_text else "category", "notation": None, "keeps_null": True}
    typed = typed_as(text, schema.model_copy(update=update))
    if kept := sorted(MAYBE_MISSING.intersection(typed.parsed.column.levels)):
        message = (
            f"{listed(kept)} in {quoted(schema.name)} was kept as a label. "
            "If it means missing, add it to `missing_values`."
        )
        typed.notices.append(notice("ambiguous_missing", message, [schema.name]))
    return typed


def declare_column(cells: Cells, schema: ColumnSchema, is_new_type: bool) -> Typed:
    """Read cells under a type that the user chose. Formats that the schema does not give are still inferred."""
    schema = schema.model_copy(update={"placeholders": [], "foreign_units": []})
    if schema.type != "category":
        schema = schema.model_copy(update={"boolean": None})
    if is_new_type:
        schema = schema.model_copy(update={"keeps_null": schema.type in ("category", "text") or None})
    if schema.type == "datetime":
        return infer_dates(cells, schema, schema.day_first)
    if schema.type == "number" and is_new_type and isinstance(cells, Column) and cells.has_levels:
        return infer_numbers(cells, schema, FileConventions(ReadOptions()), sample_text(cells))
    return typed_as(cells, schema)
