"""Notes under a table, and rows that sum up other rows. One of them among the data would dominate every statistic.

A total is known by its arithmetic, in any language. A word such as "Total" only adds to that evidence.
"""

import math
import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.readers.grid import Grid
from service_core.formats.readers.shape import Row, Shape, kind_of
from service_core.formats.values.cells import sample_text
from service_core.formats.values.numbers import decimal_shown, read_quantity
from service_core.formats.values.parsing import parse_column
from service_core.problems import notice, quoted
from service_core.table import Array

_MOST_NOTE_ROWS = 100
_MOST_SUMMARY_ROWS = 3
_MOST_SUMMED_COLUMNS = 20
_ROUNDING = 1e-3  # by this share a total may miss the sum of its rounded parts
_RARE_COINCIDENCE = 100  # once in so many times
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|totale|totaal|average|mean)\b.{0,20}|all|合计|总计|小计|合計",
    re.IGNORECASE,
)
_SUBTOTAL = r"(?i)(sub-?total|\S total$|^total \S|小计)"
_NOTE = re.compile(
    r"(sources?|notes?|generated|exported|copyright)\b( ?[:：0-9©]| \S+ \S)|[*©#(]|注|数据来源", re.IGNORECASE
)


def skip_footer(grid: Grid, shape: Shape, *, ends_here: bool) -> list[Notice]:
    """With `ends_here`, the user has said which row is the last."""
    if not ends_here:
        grid.skip(_last_rows(grid, _count_notes(grid, shape)), "notes")
    grid.skip(_subtotal_rows(grid, shape), "subtotals")
    if ends_here or len(grid) < 3:
        return []
    grid.skip(_last_rows(grid, _count_totals(grid, shape)), "totals")
    (last,) = grid.rows(len(grid) - 1, len(grid))
    if (label := _summary_label(last, shape)) and label.lower() != "all":
        message = (
            f"Line {last.line} is labelled {quoted(label)}, but its numbers do not sum up the rows above, so it was "
            f"kept. If it is no data, send `last_row={last.line - 1}`."
        )
        return [notice("total_kept", message)]
    return []


def _last_rows(grid: Grid, count: int) -> list[int]:
    return list(range(len(grid) - count, len(grid)))


def _count_notes(grid: Grid, shape: Shape) -> int:
    """The rows at the end that lack the table's shape, if they stand apart or read like notes."""
    apart = set(grid.lines[grid.follows_blank_line()].tolist())
    count = 0
    for number in range(1, min(_MOST_NOTE_ROWS, len(grid) - 1) + 1):
        (row,) = grid.rows(len(grid) - number, len(grid) - number + 1)
        if shape.holds(row) or (row.filled >= shape.filled and not shape.agreement(row).foreign):
            break
        if row.line in apart or _reads_like_note(row, shape):
            count = number
    return count


def _reads_like_note(row: Row, shape: Shape) -> bool:
    first = row.cell(0)
    if row.filled > max(1, shape.filled / 2) or kind_of(first) != "word" or shape.agreement(row).native:
        return False
    # Among names, only a sentence stands out from a row whose other cells are missing.
    is_sentence = first.count(" ") > 4 or first.endswith(".") or ":" in first
    is_misplaced = 0 in shape.kinds or (len(row.cells) < shape.width and is_sentence)
    return _NOTE.match(first) is not None or (is_misplaced and first.count(" ") >= 2)


def _words(row: Row) -> dict[int, str]:
    return {position: cell.strip() for position, cell in enumerate(row.cells) if kind_of(cell) == "word"}


def _summary_label(row: Row, shape: Shape) -> str | None:
    """A word like "Total", if it is the row's only word, and no level of its column."""
    words = _words(row)
    if len(words) != 1:
        return None
    ((position, word),) = words.items()
    return word if _SUMMARY.fullmatch(word) and not shape.recurs(row, position) else None


def _count_totals(grid: Grid, shape: Shape) -> int:
    """How many of the last rows sum up the rest, as a total followed by an average does."""
    tail = grid.rows(max(2, len(grid) - _MOST_SUMMARY_ROWS), len(grid))

    @cache
    def numbers(position: int) -> Array:
        return _numbers(grid.columns[position])

    for count in range(len(tail), 0, -1):
        block = tail[-count:]
        if not all(_summary_label(row, shape) or _stands_out(row, shape) for row in block):
            continue
        is_proven = [
            _sums_up(row, shape, _Sums(numbers, len(grid) - count, at)) for at, row in enumerate(block, -count)
        ]
        if any(is_proven) and all(
            sure or _summary_label(row, shape) for sure, row in zip(is_proven, block, strict=True)
        ):
            return count
    return 0


def _stands_out(row: Row, shape: Shape) -> bool:
    """Whether a row could be a total: it has one new label or none, and a number above all those at the start."""
    words = _words(row)
    has_gaps = any(not row.cell(position) for position in shape.never_blank)
    if len(words) > 1 or not (words or has_gaps) or any(shape.recurs(row, position) for position in words):
        return False
    for position in shape.kinds:
        others = (read_quantity(cell) for cell in list(shape.labels[position])[:5] if cell != row.cell(position))
        sizes = [abs(quantity.with_point) for quantity in others if quantity]
        if (own := read_quantity(row.cell(position))) and sizes and max(own.with_point, own.with_comma) > max(sizes):
            return True
    return False


class _Sums(NamedTuple):
    numbers: Callable[[int], Array]  # a column's values
    n_parts: int  # the rows above the summary
    at: int  # the summary row's position


def _sums_up(row: Row, shape: Shape, sums: _Sums) -> bool:
    label = _summary_label(row, shape)
    positions = [p for p, kind in shape.kinds.items() if kind == "number" and kind_of(row.cell(p)) == "number"]
    columns = [sums.numbers(position) for position in positions[-_MOST_SUMMED_COLUMNS:]]
    if not label:
        # Without the word it takes more: two small numbers often add up to a third.
        fewest = 3 if len(columns) > 1 else 4
        totals = [values[sums.at] for values in columns if _is_sum(values[sums.at], values[: sums.n_parts], fewest)]
        return len(totals) >= max(1, len(columns) / 2) and not _may_be_chance(totals)
    is_misplaced = any(position in shape.kinds for position in _words(row))
    lacks_labels = any(not row.cell(position) for position in shape.never_blank) and label.lower() != "all"
    # The brand Total may well cost what the others do on average, so only a row that is called a mean may be one.
    matches = _is_mean if label.lower().startswith(("average", "mean")) else _is_sum
    adds_up = any(matches(values[sums.at], values[: sums.n_parts]) for values in columns)
    return adds_up or is_misplaced or lacks_labels


def _may_be_chance(totals: list[float]) -> bool:
    """A count of about n equals the sum of some others once in n times."""
    return all(total % 1 == 0 for total in totals) and abs(math.prod(totals)) < _RARE_COINCIDENCE


def _subtotal_rows(grid: Grid, shape: Shape) -> list[int]:
    """Rows labelled like "North Total" that hold the sum of the rows since the last such row."""
    for position, labels in enumerate(grid.columns[:2]):
        if position in shape.kinds:
            continue
        rows = np.flatnonzero(pc.match_substring_regex(labels, _SUBTOTAL).fill_null(False).to_numpy()).tolist()
        if 0 < len(rows) <= len(labels) / 2:
            summed = [p for p, kind in shape.kinds.items() if kind == "number" and p < len(grid.columns)]
            columns = [_numbers(grid.columns[p]) for p in summed[-_MOST_SUMMED_COLUMNS:]]
            blocks = zip([-1, *rows], rows, strict=False)
            return [row for above, row in blocks if any(_is_sum(v[row], v[above + 1 : row], 1) for v in columns)]
    return []


def _numbers(column: pa.ChunkedArray) -> Array:
    quantities = [quantity for cell in sample_text(column) if (quantity := read_quantity(cell))]
    suffixes = Counter(quantity.unit for quantity in quantities if quantity.unit)
    unit = max(suffixes, key=suffixes.__getitem__, default=None)
    schema = ColumnSchema(name="", type="number", decimal=decimal_shown(quantities), unit=unit, conversions="listed")
    return parse_column(column, schema).column.values


def _is_sum(total: float, parts: Array, fewest: int = 2) -> bool:
    """Only parts that are larger than the tolerance count: beside one huge value, any others would add up."""
    n_telling = np.count_nonzero(abs(parts) > abs(total) * min(_ROUNDING, 0.1 / max(1, len(parts))))
    return bool(n_telling >= fewest and np.isclose(np.nansum(parts), total, rtol=_ROUNDING, atol=0))


def _is_mean(value: float, parts: Array) -> bool:
    return _is_sum(value * np.isfinite(parts).sum(), parts)
