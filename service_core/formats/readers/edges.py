"""Recognising the rows at either end of a table that are not data: units, survey questions, metadata and footnotes.

`header` asks how many such notes lie under the header, and `layout` how many end the table. Rows are compared with the
table's `Shape`: the width and the column types that most rows share. A cell "fits" if it has its column's type or is
one of its recurring labels, and `shape.fit` counts the cells that do and those that conflict. A "value" is a number or
a date, and a "word" is any other filled cell.

The shape names columns by position: `kinds` has the number and date columns, `counts` has every inspected column, and
`never_blank` has those that every data row fills. A cell `recurs` if another row has it in the same column. A row
`is_sparse` if it fills at most half as many cells as a typical one, and `matches` if more cells fit than conflict.

A row is skipped only if an empty line or a horizontal rule sets it apart and it lacks that shape, or if none of its
number and date cells fit their columns. One bad cell never removes a row. A doubtful row is kept, with a warning.
"""

import re
from collections.abc import Sequence

from service_core.documents.notices import Notice
from service_core.formats.readers.grid import Grid
from service_core.formats.readers.shape import Row, Shape, is_value, kind_of
from service_core.formats.readers.totals import is_summary_label
from service_core.formats.values import units
from service_core.labels import fold_name
from service_core.problems import notice

_MAX_LEADING_NOTES = 20
_MAX_TRAILING_NOTES = 100
_MIN_ROWS_FOR_TYPES = 5  # in a shorter table, a row that disagrees with the others is weak evidence
_RULE_CELL = re.compile(r"[-–—─=_:+*~ ]*")
_FIELD_WIDTH = re.compile("[0-9]*[sdn]")  # as in the `5s 15s 20d 14n` under the header of USGS RDB files
_NOTE_START = re.compile(
    r"(sources?|notes?|generated|exported|downloaded|showing|copyright)\b( ?[:：0-9©]| \S+ \S)|[*©#(]|注|数据来源",
    re.IGNORECASE,
)


def is_horizontal_rule(row: Row) -> bool:
    """Whether a row is a drawn line, such as `-----` or `===,===`."""
    is_long = row.n_filled > 1 or len("".join(row.cells).strip()) >= 3
    return is_long and all(_RULE_CELL.fullmatch(cell) for cell in row.cells)


def is_row_of_units(row: Row, shape: Shape) -> bool:
    """Whether a row gives the columns' units, such as `(kg)`, or their field widths."""
    if row.n_filled > 2 and all(_FIELD_WIDTH.fullmatch(cell.strip()) for cell in row.cells):
        return not shape.recurs(row, 0)
    cells = [row.cell(position) for position in shape.kinds if kind_of(row.cell(position)) != "missing"]
    words = [cell for cell in cells if not is_value(cell)]
    n_units = sum(word[0] + word[-1] in ("()", "[]") or (len(word) < 12 and units.is_listed(word)) for word in words)
    # A few units, such as `1/min` and `1e-3`, read as numbers.
    return n_units > len(cells) / 2 and shape.fit(row).n_fitting <= n_units // 3


def count_leading_notes(rows: Sequence[Row], header: Row, shape: Shape) -> int:
    """Count the rows between the header and the data. `rows` are the non-empty rows under the header."""
    n_notes = 0
    for position, row in enumerate(rows[: min(_MAX_LEADING_NOTES, len(rows) - 1)]):
        has_no_fitting_cell = bool(shape.kinds) and not shape.fit(row).n_fitting
        is_set_apart = has_no_fitting_cell and _is_above_empty_line(rows, position)
        is_labelled_fact = 0 in shape.kinds and kind_of(row.cell(0)) == "word"  # such as `Series id,1234` above dates
        follows_note = position > 0 and n_notes == position
        if is_set_apart or _is_leading_note(row, header, shape, follows_note=follows_note):
            n_notes = position + 1
        elif not (has_no_fitting_cell or is_labelled_fact):
            # This row is data. The search goes on past a labelled fact or a row with no fitting cell, which is then
            # skipped only if a sure note follows it.
            break
    return n_notes


def _is_leading_note(row: Row, header: Row, shape: Shape, *, follows_note: bool) -> bool:
    """Whether a row under the header is surely not data. `follows_note` says that the row above it is a note."""
    if is_horizontal_rule(row) or is_row_of_units(row, shape) or _describes_columns(row, header, shape):
        return True
    # One conflicting cell is enough directly under a note, or if the row also lacks the date that all others have.
    n_fitting, n_conflicting = shape.fit(row)
    may_be_record = _has_free_text(row, shape) and len(_misplaced_words(row, shape)) < 2
    lacks_date = shape.kinds.get(0) == "date" and 0 in shape.never_blank and not row.cell(0)
    return (follows_note or lacks_date) and n_conflicting > 0 and not n_fitting and not may_be_record


def _is_above_empty_line(rows: Sequence[Row], position: int) -> bool:
    """Whether an empty line follows this row, in a file that is not double-spaced."""
    row, *below = rows[position : position + 3]
    return len(below) == 2 and below[0].line > row.next_line and below[1].line == below[0].next_line


def _misplaced_words(row: Row, shape: Shape) -> set[str]:
    """Return the distinct words that a row has in number and date columns."""
    return {row.cell(position) for position in shape.kinds if kind_of(row.cell(position)) == "word"}


def _has_free_text(row: Row, shape: Shape) -> bool:
    """Whether a row has a cell in a column of names or other free text."""
    return any(row.cell(p) for p in shape.counts if p not in shape.kinds and not shape.is_low_cardinality(p))


def _describes_columns(row: Row, header: Row | None, shape: Shape) -> bool:
    """Whether a row holds questions, variable names or other text about the columns, and nothing that fits them."""
    n_fitting, n_conflicting = shape.fit(row)
    if n_fitting or n_conflicting < 2:
        return False
    if shape.n_rows >= _MIN_ROWS_FOR_TYPES and not _has_free_text(row, shape):
        return True
    # `Ann, unknown, not measured` is a record whose values are unknown, so a row with a name needs more evidence.
    words = _misplaced_words(row, shape)
    has_question = len(words) > 1 and any(word.endswith("?") or word.count(" ") > 2 for word in words)
    repeats_header = header is not None and any(_mentions(row.cell(p), header.cell(p)) for p in shape.counts)
    return len(words) > 2 or has_question or repeats_header


def _mentions(cell: str, name: str) -> bool:
    """Whether a cell is a column's name or has it as a word, ignoring differences such as case."""
    return len(name) > 1 and fold_name(name) in (fold_name(cell), *map(fold_name, re.split(r"[\W_]+", cell)))


def count_trailing_notes(grid: Grid, shape: Shape) -> int:
    """Count the rows at the end of the grid that are not data."""
    set_apart = _rows_set_apart(grid)
    n_notes = 0
    in_stray_text = False
    for n_from_end in range(1, min(_MAX_TRAILING_NOTES, len(grid) - 1) + 1):
        position = len(grid) - n_from_end
        row = grid.row(position)
        if not _lacks_shape(row, shape):
            break
        is_fragment = shape.is_sparse(row) and not shape.fit(row).n_fitting
        # Once stray words have turned up in the wrong columns, the fragments above them are part of the same text.
        in_stray_text = is_fragment and (in_stray_text or _is_stray_text(row, shape))
        is_all_words = len(_misplaced_words(row, shape)) > 1 and _describes_columns(row, None, shape)
        if position in set_apart or in_stray_text or is_all_words or _reads_like_note(row, shape):
            n_notes = n_from_end
        if position in set_apart:
            in_stray_text = False
    return n_notes


def _rows_set_apart(grid: Grid) -> set[int]:
    """Return the positions of the last rows after an empty line, a comment or a rule, but none if double-spaced."""
    positions = grid.rows_after_separators()
    is_double_spaced = len(positions) > max(2, len(grid) / 2)
    return set() if is_double_spaced else set(positions[-_MAX_TRAILING_NOTES:].tolist())


def _lacks_shape(row: Row, shape: Shape) -> bool:
    """Whether a row is unlike the data rows: it has no key, is labelled as a summary, or does not fit the columns."""
    n_fitting, n_conflicting = shape.fit(row)
    # Without a column of labels or dates, a first column that is never blank serves as the key.
    keys = shape.key_columns or ([0] if 0 in shape.never_blank else [])
    has_no_key = bool(keys) and all(kind_of(row.cell(position)) == "missing" for position in keys)
    if has_no_key or (is_summary_label(row.cell(0)) and not shape.recurs(row, 0)):
        return True
    if row.n_filled >= shape.typical_n_filled and (not n_conflicting or (n_conflicting == 1 and n_fitting > 0)):
        return False
    return not shape.matches(row)


def _is_stray_text(row: Row, shape: Shape) -> bool:
    """Whether a row has a word among numbers or dates, and lacks both the key and the values that all others have."""
    is_table_complete = shape.typical_n_filled > 2 and shape.never_blank >= {0, *shape.kinds}
    return is_table_complete and not row.cell(0) and bool(_misplaced_words(row, shape))


def _reads_like_note(row: Row, shape: Shape) -> bool:
    """Whether a nearly empty row starts like a footnote, as `Source: ...` does, or has prose in the wrong place."""
    first = row.cell(0) or row.cell(1)
    if row.n_filled > max(1, shape.typical_n_filled / 2) or kind_of(first) != "word" or shape.fit(row).n_fitting:
        return False
    # In a column of names, only a sentence stands out from a record whose other cells are missing.
    is_sentence = first.count(" ") > 4 or first.endswith(".") or ":" in first
    is_misplaced = bool(row.cell(0)) and (0 in shape.kinds or (len(row.cells) < shape.width and is_sentence))
    return _NOTE_START.match(first) is not None or (is_misplaced and first.count(" ") >= 2)


def doubtful_first_row(grid: Grid, shape: Shape) -> list[Notice]:
    """Warn if the first row was kept although none of its values fit."""
    row = grid.row(0)
    n_fitting, n_conflicting = shape.fit(row)
    if len(grid) < 2 or n_fitting or not n_conflicting or not _misplaced_words(row, shape):
        return []
    return [
        _row_kept_notice(row.line, "has words where the other rows have numbers or dates", f"first_row={grid.lines[1]}")
    ]


def doubtful_last_rows(grid: Grid, shape: Shape) -> list[Notice]:
    """Warn if the last rows were kept although they have no values, or stand apart from all the others."""
    if len(grid) < 3:
        return []
    breaks = grid.rows_after_separators()
    breaks = breaks[breaks > 0]
    if len(breaks) == 1 and len(grid) - breaks[0] <= min(3, len(grid) / 4):
        line = int(grid.lines[breaks[0]])
        return [_row_kept_notice(line, "is set apart from the rows above it", f"last_row={line - 1}")]
    row = grid.row(len(grid) - 1)
    has_complete_values = bool(shape.kinds) and shape.never_blank.issuperset(shape.kinds)
    if has_complete_values and shape.is_sparse(row) and not row.has_values:
        return [
            _row_kept_notice(row.line, "has none of the values that the other rows have", f"last_row={row.line - 1}")
        ]
    return []


def _row_kept_notice(line: int, reason: str, option: str) -> Notice:
    return notice("row_kept", f"Line {line} {reason}, but may be data, so it was kept. To skip it, send `{option}`.")
