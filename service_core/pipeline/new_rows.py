"""Reading new rows, those sent to a fitted pipeline, under the types and formats that training stored.

This is the first stage of `transform`, `predict` and `check`. Types are never inferred again. Only a number column's
decimal mark and a date column's order of day and month can differ from training. A large file is read in blocks of
consecutive rows, and `ReadingChoices` makes all blocks agree on those two.

Within a block, an option of the request decides. Without one, the mark is the one that the column's cells prove, or
else the only one that fits the training range, or else the one that other columns prove, or else that of training.
Between blocks, the strongest `Evidence` holds. If that overrules an earlier block, the file is read again.

A `ColumnSchema` is a column's stored type and format. `parse_column` applies one and returns a `Parsed`: the typed
`column`, the original `text` if the values do not preserve it, and a `Reading` for each level (distinct cell) of that
text. A cell is unreadable if its reading is WORD (it holds no value) or FOREIGN (its unit cannot be converted).
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from service_core.documents.datasets import ColumnSchema, ReadOptions
from service_core.documents.new_rows import NewRowsOptions
from service_core.documents.notices import FieldError, Notice
from service_core.formats.raw_table import RawTable
from service_core.formats.threads import map_in_threads
from service_core.formats.values import dates
from service_core.formats.values.cells import Cells, as_text, sample_text
from service_core.formats.values.codes import digit_codes
from service_core.formats.values.conventions import FileConventions
from service_core.formats.values.numbers import DecimalMark, read_quantity
from service_core.formats.values.parsing import Parsed, Reading, note_kind, parse_column
from service_core.formats.values.typed import cells_and_rows, unread_warnings
from service_core.labels import loose_key_with_booleans, match_names
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.decimal_marks import ParsedChoice, Range, changed_mark, is_implausible, read_numbers
from service_core.pipeline.percentages import BareFractions
from service_core.pipeline.reading_choices import Choice, Evidence, ReadingChoices
from service_core.pipeline.retyping import log_reading
from service_core.pipeline.scales import scale_warnings
from service_core.problems import Problem, listed, notice, pointer_to, quoted, refuse_if_any
from service_core.row_warnings import AffectedRows, MergedWarnings, RowWarning
from service_core.steps.expect import CellsAsRead
from service_core.table import LARGEST_EXACT_INTEGER, Array, Column, Table

_BOOLEAN_LABELS = {"1": "true", "0": "false"}


@dataclass(frozen=True)
class Expected:
    """The columns that new rows may have. Only those that are `required` or `checked` can cause a refusal.

    A note column keeps the text that a number or date column could not hold, such as `<0.5` or `refused`.
    """

    schemas: Sequence[ColumnSchema]
    required: Collection[str]  # must be present and, unless `on_invalid` is "missing", have readable cells
    checked: Collection[str] = ()  # must be present too, but only `expect` rules judge their cells
    passed_along: Collection[str] = ()  # ids and unused columns, whose unreadable cells are returned as written
    notes: Mapping[str, str] = field(default_factory=dict)  # each column's note column, if it has one
    ranges: Mapping[str, Range] = field(default_factory=dict)  # the training range of each number column
    returned: Collection[str] = ()  # the columns that the output repeats, in which a code keeps its spelling
    checks_percentages: bool = True  # false for a pipeline stored in format 1, which checks only workbooks
    # True for a pipeline stored in format 1 or 2. Without a header, its `column_N` is the Nth field that has a value.
    names_skip_empty_fields: bool = False


class ReadRows(NamedTuple):
    """A block of new rows with their training types."""

    table: Table
    warnings: list[RowWarning]
    sent_names: dict[str, str]  # the name under which each column was sent, which may differ in case and spacing
    unread: dict[str, Column]  # the cells that their column's type cannot hold, and that are returned as written
    as_read: dict[str, CellsAsRead]  # each column's original cells, and how they were parsed

    def with_unread_cells(self, table: Table) -> Table:
        """Put the `unread` cells back as they were written, so that nothing is lost, unless a rule has changed them."""
        restored = {}
        for name in self.unread.keys() & table.columns.keys():
            versions = zip(self.unread[name].to_list(), self.table[name].to_list(), table[name].to_list(), strict=True)
            cells = [text if text and value == read else _without_point(value) for text, read, value in versions]
            restored[name] = Column("mixed", np.array(cells, dtype=object))
        return table.updated(restored)


def _without_point(value: object) -> object:
    """Return a whole float as an integer, so that the id 892 is not written as 892.0."""
    if isinstance(value, float) and value.is_integer() and abs(value) <= LARGEST_EXACT_INTEGER:
        return int(value)
    return value


class RowReader:
    """Reads the blocks of one file. Unreadable cells become missing, and are refused together at the end."""

    def __init__(self, expected: Expected, options: NewRowsOptions, choices: ReadingChoices) -> None:
        self.choices = choices
        self._expected = expected
        self._options = options
        self._invalid_cells = MergedWarnings()
        # This finds the percent columns that hold only fractions, such as 0.25 for 25%, which are refused too.
        self._percentages = BareFractions(expected.schemas, expected.ranges, expected.checks_percentages)

    def read(self, raw: RawTable, log: ChangeLog) -> ReadRows:
        """Match the columns by name, and read each with the type and format that it had in training."""
        expected = self._expected
        sent_names = match_names((schema.name for schema in expected.schemas), raw.columns)
        if absent := [name for name in (*expected.required, *expected.checked) if name not in sent_names]:
            unused_names = [name for name in raw.columns if name not in sent_names.values()]
            raise _missing_columns_problem(list(dict.fromkeys(absent)), unused_names)
        present = [schema for schema in expected.schemas if schema.name in sent_names]
        as_read = self._parse_columns(raw, present, sent_names)
        self._percentages.add(as_read, is_sheet=raw.report.format == "xlsx")

        index = np.arange(raw.first_row, raw.first_row + raw.n_rows)
        columns = {}
        warnings: list[RowWarning] = []
        unread: dict[str, Column] = {}
        for schema in present:
            name = schema.name
            cells, parsed = as_read[name]
            columns[name] = parsed.column
            if name in expected.notes:
                columns[expected.notes[name]] = parsed.notes(name)
            if name in expected.ranges:
                declared = raw.declared.get(sent_names[name])
                warnings += scale_warnings(schema, parsed, declared, expected.ranges[name], raw.first_row)
            # A date column's `zone` is "utc" if its training times had offsets, and "local" if they had none.
            if schema.zone and name in expected.required:
                warnings += map(RowWarning.about_file, _zone_notices(schema, cells, raw.declared.get(sent_names[name])))
            if schema.whole_numbers and name in expected.returned and (codes := digit_codes(cells)):
                unread[name] = codes.blanked(parsed.column.missing())
            if parsed.text is None:  # every cell was a plain value or missing
                continue
            invalid = _invalid_rows(parsed, schema)
            is_passed_along = name in expected.passed_along and name not in expected.required
            if is_passed_along:
                # Nothing is computed from this column, so a cell that cannot be read is simply returned as written.
                if invalid.any():
                    is_code = ~unread[name].missing() if name in unread else False
                    unread[name] = parsed.text.blanked(~(invalid | is_code))
            else:
                # These warn about the cells that became missing, or lost a remark such as the `<` of `<0.5`.
                warnings += unread_warnings(parsed, schema, raw.first_row)
            if invalid.any() and name in expected.required and self._options.on_invalid == "error":
                rows = parsed.affected(invalid, raw.first_row)
                self._invalid_cells.add([RowWarning(name, rows, partial(_invalid_cells_notice, schema))])
            # The log of changed cells gets those that were not plain values, such as `74 bhp`.
            log_reading(log, name, index, parsed, ignored=invalid if is_passed_along else None)
        return ReadRows(Table(columns, index), warnings, sent_names=sent_names, unread=unread, as_read=as_read)

    def refuse_invalid_cells(self) -> None:
        """Raise one problem for the unreadable cells of all blocks, if there are any."""
        notices = self._invalid_cells.notices()
        errors = [FieldError(pointer=pointer_to("columns", *item.columns), message=item.message) for item in notices]
        refuse_if_any("invalid_cell", errors + self._percentages.errors())

    def _parse_columns(
        self, raw: RawTable, schemas: list[ColumnSchema], sent_names: dict[str, str]
    ) -> dict[str, CellsAsRead]:
        """Parse each column of a block. `sent_names` maps each training name to the name that the file uses."""
        sent_cells = {schema.name: raw.cells_as(sent_names[schema.name], schema) for schema in schemas}
        # A cell proves a mark if it can be read in only one way, as 1.5 can and 1.500 cannot. Earlier blocks have
        # settled some columns, and `FileConventions` looks for proof in a sample of each of the others.
        proven_marks = self.choices.proven_marks()
        undecided = [schema.name for schema in schemas if schema.type == "number" and schema.name not in proven_marks]
        number_texts = {name: sent_cells[name] for name in undecided if not _is_typed(sent_cells[name])}
        proven_marks |= FileConventions.of(number_texts, self._options, None).proven_marks
        file_mark = changed_mark(schemas, proven_marks) if proven_marks else None

        def parse(schema: ColumnSchema) -> CellsAsRead:
            cells = sent_cells[schema.name]
            if self._options.missing_values:
                schema = schema.model_copy(
                    update={"missing_values": schema.missing_values + self._options.missing_values}
                )
            declared = raw.declared.get(sent_names[schema.name])  # the type that the file's format gives, if any
            if declared and declared.notation == "percent" and schema.unit == "%":
                cells = _as_shown_in_percent(cells)
            if schema.boolean:
                return CellsAsRead(cells, _parse_booleans(cells, schema))
            if _is_typed(cells) or schema.type not in ("number", "datetime"):
                return CellsAsRead(cells, parse_column(cells, schema))
            if schema.type == "datetime":
                block_parse = ParsedChoice.of(cells, *_day_order(schema, cells, self._options))
            else:
                block_parse = self._parse_with_best_mark(
                    cells, schema, proven_marks.get(schema.name), file_mark, raw.first_row
                )
            return CellsAsRead(cells, self._agree_with_other_blocks(cells, block_parse))

        return dict(zip(sent_cells, map_in_threads(parse, schemas, raw.n_rows), strict=True))

    def _parse_with_best_mark(
        self,
        cells: Cells,
        schema: ColumnSchema,
        column_mark: DecimalMark | None,
        file_mark: DecimalMark | None,
        first_row: int,
    ) -> ParsedChoice:
        """Parse a block's number column with the decimal mark that has the best evidence.

        An option always wins. Next comes the mark that the column's cells prove (`column_mark`), and then the one to
        which other columns have switched since training (`file_mark`), or else the training mark. `read_numbers`
        overrules those last two if even a few cells prove the other mark, or if only that one fits the training range.
        """
        proven = self._options.decimal or column_mark
        if (proven or file_mark) not in (None, schema.decimal):
            schema = schema.model_copy(update={"decimal": proven or file_mark})
        if proven:
            return ParsedChoice.of(cells, schema, Evidence.PROVEN)
        default = Choice(schema, Evidence.OTHER_COLUMNS if file_mark else Evidence.NONE)
        return read_numbers(cells, default, self._expected.ranges.get(schema.name), first_row)

    def _agree_with_other_blocks(self, cells: Cells, block_parse: ParsedChoice) -> Parsed:
        """Return the cells parsed with the format that holds for the whole file, which may not be this block's choice.

        Another block's mark is overruled if it was only judged plausible there, and gives implausible values here.
        """
        settled = self.choices.offer(block_parse.choice)
        if settled.reads_like(block_parse.choice):
            return block_parse.parsed
        parsed = parse_column(cells, settled.schema)
        trained = self._expected.ranges.get(settled.schema.name)
        if settled.evidence == Evidence.PLAUSIBLE and trained and is_implausible(parsed, block_parse.parsed, trained):
            self.choices.offer(Choice(block_parse.choice.schema, Evidence.ONLY_PLAUSIBLE))
            return block_parse.parsed
        return parsed


def _parse_booleans(cells: Cells, schema: ColumnSchema) -> Parsed:
    """Read true, false, 1 and 0 in any case. Any other label is unreadable, as a word among numbers is."""
    labels = parse_column(cells, schema).column
    booleans = [_BOOLEAN_LABELS.get(loose_key_with_booleans(level)) for level in labels.levels]
    if all(booleans):
        return Parsed(labels.relabelled(booleans))
    readings = np.array([Reading.PLAIN if label else Reading.WORD for label in booleans])
    return Parsed(labels.relabelled(booleans), labels, readings)


def _is_typed(cells: Cells) -> bool:
    """Whether the file's format gave these cells as numbers or dates, so that there is no text to parse."""
    return isinstance(cells, Column) and not cells.has_levels


def _missing_columns_problem(absent: list[str], unused_names: list[str]) -> Problem:
    errors = []
    for name in absent[:100]:
        message = f"The column {quoted(name)} is missing. Send it, with null where the value is unknown."
        errors.append(FieldError(pointer=pointer_to("columns", name), message=message))
    extra = f" The rows also have {listed(unused_names)}, which the pipeline does not use." if unused_names else ""
    detail = f"The rows lack {listed(absent, 10)}. Send every input, with null where the value is unknown.{extra}"
    return Problem("missing_column", detail, errors=errors)


def _day_order(schema: ColumnSchema, cells: Cells, options: ReadOptions) -> tuple[ColumnSchema, Evidence]:
    """Return the schema with which to read a date column, and the evidence for its order of day and month.

    An option always wins, so it clears a `format` that sets the order too, such as `%d/%m/%Y`, which is tried first.
    Otherwise an order or a format from training is kept. Without either, a cell such as 25/04/2024 may prove an order.
    """
    if options.day_first is not None:
        kept_format = None if dates.sets_day_order(schema.format) else schema.format
        return schema.model_copy(update={"day_first": options.day_first, "format": kept_format}), Evidence.PROVEN
    if schema.day_first is None and not schema.format:
        proven = dates.proven_day_orders(dates.numeric_dates(as_text(cells).levels))
        if len(proven) == 1:
            return schema.model_copy(update={"day_first": proven.pop()}), Evidence.PROVEN
    return schema, Evidence.NONE


def _as_shown_in_percent(cells: Cells) -> Column:
    """Convert fractions that a spreadsheet formats as percentages, so that 0.25 becomes `25%`."""
    text = as_text(cells)
    fractions = [read_quantity(level) for level in text.levels]
    shown = [
        f"{fraction.value_if_point * 100:.12f}%" if fraction and not fraction.unit else level
        for level, fraction in zip(text.levels, fractions, strict=True)
    ]
    return text.relabelled(shown)


def _zone_notices(schema: ColumnSchema, cells: Cells, declared: ColumnSchema | None) -> list[Notice]:
    """Warn if either the new times or the training times have a time zone, and the others do not.

    After training on local times, an offset in the text is ignored, so that both sides are wall-clock times.
    """
    if _is_typed(cells):
        is_alike = (declared.zone if declared and declared.zone else "local") == schema.zone
    else:
        is_alike = schema.zone == "local" or all(map(dates.has_zone, sample_text(cells)))
    if is_alike or (isinstance(cells, Column) and cells.missing().all()):
        return []
    if schema.zone == "utc":
        detail = "had offsets in training, and some here have none. They were taken to be in UTC"
    else:
        detail = "were local in training, and these are in UTC. Their hours may be shifted"
    return [notice("zone_assumed", f"The times in {quoted(schema.name)} {detail}.", [schema.name])]


def _invalid_rows(parsed: Parsed, schema: ColumnSchema) -> Array:
    """Return a mask of the unreadable cells, other than the words and foreign units that training already had.

    The schema lists those as `placeholders` and `foreign_units`. `note_kind` gives a cell's unit, if it has one.
    """
    assert parsed.text is not None
    is_new = parsed.levels_read_as(Reading.WORD, Reading.FOREIGN)
    for code in np.flatnonzero(is_new):
        cell = parsed.text.levels[code].strip()
        is_new[code] = cell not in schema.placeholders and note_kind(cell) not in schema.foreign_units
    return parsed.text.per_row(is_new, False)


def _invalid_cells_notice(schema: ColumnSchema, rows: AffectedRows) -> Notice:
    """Word the error about one column's unreadable cells. It is a `Notice` so that blocks can be merged."""
    wanted = f"a number in {quoted(schema.unit)}" if schema.unit else f"a {schema.type}"
    if schema.boolean:
        wanted = "true or false"
    date_advice = " Write dates as 2024-04-03, or set `day_first` for 03/04/2024." if schema.type == "datetime" else ""
    message = (
        f"{quoted(schema.name)} needs {wanted}, but has {cells_and_rows(rows)}.{date_advice} "
        "Correct the cells, or send `on_invalid=missing` to fill them."
    )
    return notice("unparsed_cell", message, [schema.name])
