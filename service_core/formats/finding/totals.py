"""Rows that sum up other rows, and notes under a table. One of them among the data would dominate every statistic."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core.documents.datasets import ColumnSchema
from service_core.formats.finding.header import holds_values, is_value
from service_core.formats.values import units
from service_core.formats.values.cells import MISSING_AMONG_NUMBERS, row_text, rows_equal, sample_text
from service_core.formats.values.numbers import decimal_shown, read_quantity
from service_core.formats.values.parsing import parse_column
from service_core.table import Array

_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|totale|totaal|average|mean)\b.{0,20}|all|合计|总计|小计|合計",
    re.IGNORECASE,
)
_PLAIN_TOTALS = ("total", "totals", "grand total", "合计", "总计")
_SUBTOTAL = r"(?i)(sub-?total|\S total$|^total \S|小计)"
_NOTE = re.compile(r"(sources?|notes?|generated|exported|copyright)\b|[*©#(]|注|数据来源", re.IGNORECASE)
Columns = Sequence[pa.ChunkedArray]


def footer_kind(columns: Columns, lines: Array) -> str | None:
    """`totals` or `notes` if that is what the last row holds."""
    last = len(lines) - 1
    cells = row_text(columns, last)
    filled = [cell for cell in cells if cell]
    words = _words(cells)
    if len(filled) == 1 and words and len(cells) > 1 and cells[0]:
        is_apart = lines[last] > lines[last - 1] + 1
        is_sentence = cells[0].count(" ") >= 2 and (is_apart or holds_values(columns[0].slice(0, last)))
        if _NOTE.match(cells[0]) or is_sentence:
            return "notes"
    numbers = (_numbers(column) for column, cell in zip(columns, cells, strict=True) if read_quantity(cell))
    if not _is_summary(words):
        if words or cells[0] or last < 4:
            return None
        sums = [_is_sum(values[-1], values[:-1]) for values in numbers]
        return "totals" if sums and all(sums) else None
    if rows_equal(columns[cells.index(words[0])], words[0]).sum() > 1:
        return None  # a label that other rows have too is one of the column's levels
    label = words[0].rstrip(":").lower()
    if label in _PLAIN_TOTALS or _is_summary(_words(row_text(columns, last - 1))):
        return "totals"
    adds_up = any(_is_sum(v[-1], v[:-1]) or _is_sum(v[-1] * np.isfinite(v[:-1]).sum(), v[:-1]) for v in numbers)
    return "totals" if adds_up or (len(filled) < len(cells) and label != "all") else None


def subtotal_rows(columns: Columns) -> list[int]:
    """Rows labelled like "North Total" that hold the sum of the rows since the last such row."""
    for labels in columns[:2]:
        if holds_values(labels):
            continue
        rows = np.flatnonzero(pc.match_substring_regex(labels, _SUBTOTAL).fill_null(False).to_numpy()).tolist()
        if 0 < len(rows) <= len(labels) / 2:
            numbers = [_numbers(column) for column in columns[-20:] if holds_values(column)]
            blocks = zip([-1, *rows], rows, strict=False)
            return [row for above, row in blocks if any(_is_sum(v[row], v[above + 1 : row], 1) for v in numbers)]
    return []


def _words(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell not in MISSING_AMONG_NUMBERS and not is_value(cell)]


def _is_summary(words: list[str]) -> bool:
    return len(words) == 1 and _SUMMARY.fullmatch(words[0]) is not None


def _numbers(column: pa.ChunkedArray) -> Array:
    quantities = [read_quantity(cell) for cell in sample_text(column)]
    unit = units.commonest_unit(quantities, [1] * len(quantities))
    schema = ColumnSchema(name="", type="number", decimal=decimal_shown(quantities), unit=unit)
    return parse_column(column, schema).column.values


def _is_sum(total: float, parts: Array, fewest: int = 2) -> bool:
    return bool(np.count_nonzero(abs(parts) > 0) >= fewest and np.isclose(np.nansum(parts), total, rtol=1e-3))
