"""Warning about new rows whose numbers may be on another scale than the training rows'.

Two notations do not say what their scale is. `45:30` may be hours or minutes, and a spreadsheet cell that shows 38% may
stand for 0.38 or for 38. Such a cell is read as it was in training, with a warning if the training range speaks for the
other reading.
"""

from functools import partial

import numpy as np

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.values.durations import is_ambiguous_clock, read_duration
from service_core.formats.values.parsing import Parsed
from service_core.pipeline.decimal_marks import SUSPICIOUS_FACTOR, Range
from service_core.problems import notice, number_in_words, quoted
from service_core.row_warnings import AffectedRows, RowWarning

_MINUTES_IN_HOUR = 60


def scale_warnings(
    schema: ColumnSchema, parsed: Parsed, declared: ColumnSchema | None, trained: Range, first_row: int
) -> list[RowWarning]:
    """Warn about one column of a block. `declared` is the type and notation that the file's format gives it, if any."""
    if schema.notation == "h:mm":
        return _clock_warnings(schema, parsed, trained, first_row)
    was_plain = not schema.unit and not schema.notation
    if declared and declared.notation == "percent" and was_plain and trained.high > SUSPICIOUS_FACTOR:
        message = (
            f"The sheet shows {quoted(schema.name)} in percent, so 25% was read as 0.25. Training had plain numbers up "
            f"to {number_in_words(trained.high)}. If those were percentages, multiply the column by 100."
        )
        return [RowWarning.about_file(notice("ambiguous_number", message, [schema.name]))]
    return []


def _clock_warnings(schema: ColumnSchema, parsed: Parsed, trained: Range, first_row: int) -> list[RowWarning]:
    """Find the times that are written with more or fewer fields than in training, and are 60 times off its range."""
    if parsed.text is None:
        return []
    # The column has no unit if all of its training cells had two fields, such as 45:30.
    had_two_fields = schema.unit is None
    is_other_form = [
        bool(read_duration(cell)) and is_ambiguous_clock(cell) != had_two_fields for cell in parsed.text.levels
    ]
    values = parsed.column.values
    other_reading = values * _MINUTES_IN_HOUR if had_two_fields else values / _MINUTES_IN_HOUR
    is_doubtful = (
        parsed.text.per_row(np.array(is_other_form, dtype=bool), False)
        & trained.misses_by(values, SUSPICIOUS_FACTOR)
        & ~trained.misses_by(other_reading, SUSPICIOUS_FACTOR)
    )
    if not is_doubtful.any():
        return []
    return [RowWarning(("clock", schema.name), parsed.affected(is_doubtful, first_row), partial(_clock_notice, schema))]


def _clock_notice(schema: ColumnSchema, rows: AffectedRows) -> Notice:
    message = (
        f"In {quoted(schema.name)}, {rows.values(3)} in {rows.in_words()} may be off by a factor of 60, because a time "
        "such as 45:30 is read as hours and minutes. If it is minutes and seconds, write it as 0:45:30, both in the "
        "training file and in new rows."
    )
    return notice("ambiguous_number", message, [schema.name])
