"""Inferring one column's type (number, datetime, category or text) from its cells, and parsing them.

A sample of the cells suggests dates or numbers, and the whole column is then parsed that way. If too many cells fail,
or they look like codes such as 02134, the column stays as labels, so a wrong guess loses no information. `infer_column`
serves uploads, and `declare_column` serves a type that the user chose in a spec.

`Cells` are Arrow text, or a `Column` if the file's format has already typed them. `conventions` holds the user's read
options and what the rest of the file shows, such as its decimal mark. `typed_as` parses cells under a schema, and
`holds_values` says whether enough of them were read as numbers or dates.

The result's `parsed.column` holds the values, and `parsed.text` the cells as written, if the values alone do not
preserve them. Its schema records how to read new rows too. There, `notation` is a special way of writing numbers, such
as `h:mm`; `placeholders` are words in place of a value; and `remarks` stand beside a number, as in `<0.5`. Label
columns set `keeps_null`, without which the text `Null` is read as missing.
"""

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
from service_core.formats.values.typed import TypedColumn, holds_values, typed_as
from service_core.labels import is_whole
from service_core.problems import listed, notice, quoted
from service_core.table import Column

_MIN_SPACES_IN_PROSE = 5  # on average, in a distinct cell
_MAX_SPARSE_CATEGORIES = 50  # beyond this many labels, a column of mostly distinct cells is text


def infer_column(
    name: str, cells: Cells, conventions: FileConventions, declared: ColumnSchema | None = None
) -> TypedColumn:
    """Choose a column's type and parse its cells. A type that the file's format has `declared` is kept."""
    schema = declared or ColumnSchema(name=name, type="number")
    # `listed` converts only between units whose spellings are on a built-in list of unambiguous ones.
    schema = schema.model_copy(update={"missing_values": conventions.options.missing_values, "conversions": "listed"})
    if schema.type == "category":
        return typed_as(cells, schema.model_copy(update={"keeps_null": True}))
    if schema.type == "text":
        return infer_labels(cells, schema)
    if isinstance(cells, Column) and cells.kind == "datetime":
        return typed_as(cells, schema.model_copy(update={"type": "datetime", "zone": "local"}))  # times without offsets
    typed = typed_as(cells, schema) if isinstance(cells, Column) and cells.kind == "number" else None
    typed = typed or _infer_from_text(cells, schema, conventions)
    if typed.schema.type == "number" and not typed.schema.unit and not typed.schema.notation:
        return _detect_dates_or_flag(typed, is_declared=declared is not None)
    return typed


def _infer_from_text(cells: Cells, schema: ColumnSchema, conventions: FileConventions) -> TypedColumn:
    """Try the cells as dates or as numbers, whichever a sample suggests, and fall back to labels."""
    sample = [cell for cell in sample_text(cells) if cell not in schema.missing_values]
    distinct = set(sample)
    date_like = {cell for cell in distinct if not cell.isdigit() and looks_like_date(cell)}
    numeric = {cell for cell in distinct - date_like if read_quantity(cell) or read_duration(cell)}
    suggests_dates = len(date_like) > len(numeric) and not are_seasons(sample)
    # This test is lenient, since `holds_values` judges the whole column afterwards.
    may_be_numbers = len(distinct - numeric) <= max(5, 0.75 * len(distinct))
    # `looks_like_date` knows only English month names, so other languages are checked separately.
    if suggests_dates or (not numeric and month_language(cells)):
        typed = infer_dates(cells, schema, conventions.options.day_first)
        if conventions.options.day_first is None and are_three_pairs(sample) and _may_be_sort_codes(typed):
            return _as_sort_codes(cells, schema, typed, sample[0])
        # `infer_dates` returns text, with a warning, if it cannot tell the day from the month.
        if typed.schema.type != "datetime" or holds_values(typed.parsed):
            return typed
    elif may_be_numbers:
        if not numeric and sample:
            # The sample may have missed the numbers, so all distinct cells are checked. Labels need them anyway.
            cells = as_text(cells)
            if not any(map(str.isdigit, "".join(cells.levels))):
                return infer_labels(cells, schema)
        typed = infer_numbers(cells, schema, conventions, sample)
        if holds_values(typed.parsed) and not are_number_codes(cells, typed, sample, conventions):
            if cell := spelt_twice(sample):  # such as 3.1, if 3.10 occurs too
                message = (
                    f"{quoted(cell)} and {quoted(cell + '0')} in {quoted(schema.name)} were read as one number. "
                    "If they are codes, set the column's `type` to category."
                )
                typed.notices.append(notice("ambiguous_number", message, [schema.name]))
                # The original text is kept, so that 3.1 and 3.10 stay apart if the user takes that advice.
                typed.parsed = parse_column(as_text(cells), typed.schema)
            return typed
    return infer_labels(cells, schema)


def _may_be_sort_codes(as_dates: TypedColumn) -> bool:
    """Whether cells such as 20-11-45, here parsed as dates, may instead be UK bank sort codes."""
    return are_sort_codes(as_dates) or (as_dates.schema.type == "datetime" and has_implausible_years(as_dates))


def _as_sort_codes(cells: Cells, schema: ColumnSchema, as_dates: TypedColumn, example: str) -> TypedColumn:
    """Keep cells such as 20-11-45 as written, with a warning unless they are surely codes."""
    typed = infer_labels(cells, schema)
    if not are_sort_codes(as_dates):
        message = (
            f"{quoted(example)} in {quoted(schema.name)} could be a date or a code, so the column was kept as labels. "
            "If it holds dates, set its `type` to datetime."
        )
        typed.notices.append(notice("ambiguous_date", message, [schema.name]))
    return typed


def _detect_dates_or_flag(typed: TypedColumn, *, is_declared: bool) -> TypedColumn:
    """Retype plain numbers that are surely dates, such as 20240131, or mark a column of flags or whole numbers.

    Numbers that only may be dates, or whose type the file declares, stay numbers and get a warning.
    """
    schema = typed.schema
    column = typed.parsed.column
    if date_guess := number_date_format(schema.name, column.values):
        date_format, is_sure = date_guess
        if is_sure and not is_declared:
            # What was inferred for the cells as numbers does not apply to them as dates.
            update: dict[str, object] = {"format": date_format, "decimal": None, "placeholders": [], "remarks": []}
            as_dates = infer_dates(typed.parsed.text or column, schema.model_copy(update=update), day_first=None)
            # The dates are accepted only if no number became missing as a date.
            if as_dates.parsed.column.missing().sum() == column.missing().sum():
                return as_dates
        message = (
            f"{quoted(schema.name)} was read as numbers, but {column.present()[0]:.10g} may be a date. "
            f'If so, give the column `"format": "{date_format}"` in the spec.'
        )
        typed.notices.append(notice("ambiguous_date", message, [schema.name]))
    elif _is_zero_or_one(column.take(slice(100))) and _is_zero_or_one(column):  # most columns fail in the first rows
        typed.schema = schema.model_copy(update={"notation": "flag"})
    elif is_whole(column.take(slice(100))) and is_whole(column):
        typed.schema = schema.model_copy(update={"whole_numbers": True})
    return typed


def _is_zero_or_one(column: Column) -> bool:
    values = column.present()
    return bool(((values == 0) | (values == 1)).all())


def infer_labels(cells: Cells, schema: ColumnSchema) -> TypedColumn:
    """Read the cells as labels: free `text` if they are prose or mostly distinct, and otherwise a `category`."""
    text = as_text(cells)
    counts = text.level_counts()
    is_filled = np.array([level.strip() not in MISSING_AMONG_NUMBERS for level in text.levels], dtype=bool)
    n_distinct = int((is_filled & (counts > 0)).sum())
    n_filled = int(counts[is_filled].sum())
    is_mostly_distinct = n_distinct > n_filled / 2
    is_prose = is_mostly_distinct and np.mean([level.count(" ") for level in text.levels[:200]]) >= _MIN_SPACES_IN_PROSE
    is_nearly_unique = n_distinct >= max(20, 0.95 * n_filled)
    is_text = is_prose or (is_mostly_distinct and n_distinct > _MAX_SPARSE_CATEGORIES) or is_nearly_unique
    update = {"type": "text" if is_text else "category", "notation": None, "keeps_null": True}
    typed = typed_as(text, schema.model_copy(update=update))
    if possible_markers := sorted(MAYBE_MISSING.intersection(typed.parsed.column.levels)):
        message = (
            f"{listed(possible_markers)} in {quoted(schema.name)} was kept as a label. "
            "If it means missing, add it to `missing_values`."
        )
        typed.notices.append(notice("ambiguous_missing", message, [schema.name]))
    return typed


def declare_column(cells: Cells, schema: ColumnSchema, is_new_type: bool) -> TypedColumn:
    """Read cells under a type that the user chose. Formats that the schema does not give are still inferred.

    `is_new_type` says that the chosen type differs from the one that was inferred at upload.
    """
    # Forget the words and units that could not be read at upload, since parsing under this schema finds them anew.
    schema = schema.model_copy(update={"placeholders": [], "foreign_units": []})
    if schema.type != "category":
        schema = schema.model_copy(update={"boolean": None})  # it marks a category that the file typed as booleans
    if is_new_type:
        schema = schema.model_copy(update={"keeps_null": schema.type in ("category", "text") or None})
    if schema.type == "datetime":
        return infer_dates(cells, schema, schema.day_first)
    # Cells that were kept as labels (`has_levels`) still need their unit and decimal mark inferred.
    if schema.type == "number" and is_new_type and isinstance(cells, Column) and cells.has_levels:
        return infer_numbers(cells, schema, FileConventions(ReadOptions()), sample_text(cells))
    return typed_as(cells, schema)
