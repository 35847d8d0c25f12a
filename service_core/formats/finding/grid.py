"""From the cells under a header to a table: naming columns, and dropping rows that are not data."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, repeat, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core import limits
from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.documents.notices import Notice
from service_core.formats.finding.header import Row, Start, holds_values, is_value
from service_core.formats.finding.totals import footer_kind, subtotal_rows
from service_core.formats.options import RawTable
from service_core.formats.values import units
from service_core.formats.values.cells import MISSING_AMONG_NUMBERS, row_text, rows_equal
from service_core.problems import Problem, counted, listed, notice, quoted
from service_core.table import Array, claim_name


@dataclass
class Grid:
    """Text cells by column, where null and "" are both empty."""

    columns: list[pa.ChunkedArray]
    lines: Array
    lengths: Array  # how many fields each row has
    skipped: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def from_rows(cls, rows: Iterable[Row]) -> "Grid":
        batches = []
        lines = []
        lengths = []
        remaining = iter(rows)
        while batch := list(islice(remaining, 20_000)):
            widths = [len(row.cells) for row in batch]
            check_density(len(batch), max(widths), sum(widths))
            lengths += widths
            columns = zip_longest(*(row.cells for row in batch))
            batches.append((len(batch), [pa.array(column, pa.string()) for column in columns]))
            lines += [row.line for row in batch]
        width = max((len(arrays) for _, arrays in batches), default=0)
        chunks = [arrays + [pa.nulls(n, pa.string())] * (width - len(arrays)) for n, arrays in batches]
        joined = [pa.chunked_array(column) for column in zip(*chunks, strict=True)]
        return cls(joined, np.array(lines, dtype=np.int64), np.array(lengths, dtype=np.int64))

    def rows_equal_to(self, cells: Sequence[str]) -> Array:
        """Narrows the candidates column by column, so an ordinary table costs one comparison."""
        rows = np.arange(len(self.lines))
        for column, cell in zip(self.columns, chain(cells, repeat("")), strict=False):
            part = column if len(rows) == len(self.lines) else column.take(rows)
            rows = rows[rows_equal(part, cell.strip())]
            if not len(rows):
                break
        return rows

    def skip(self, rows: Array | list[int], reason: str) -> None:
        if len(rows):
            self.skipped.setdefault(reason, []).extend(self.lines[rows].tolist())
            keep = np.ones(len(self.lines), dtype=bool)
            keep[rows] = False
            self.columns = [column.filter(keep) for column in self.columns]
            self.lines = self.lines[keep]
            self.lengths = self.lengths[keep]


def check_width(width: int) -> None:
    if width > limits.COLUMNS:
        raise Problem("too_many_columns", f"The table has {width:,} columns; the limit is {limits.COLUMNS:,}.")


def check_density(n_rows: int, width: int, n_given: int) -> None:
    """A small file of very short rows under a very wide header would otherwise fill the memory with gaps."""
    check_width(width)
    if n_rows * width > 1_000_000 + 50 * n_given:
        detail = f"The rows give under 2% of the cells of a table {width:,} columns wide. Write out the empty cells."
        raise Problem("too_sparse", detail)


def column_names(header: Sequence[str]) -> list[str]:
    check_width(len(header))
    names = [unicodedata.normalize("NFC", " ".join(name.split())) for name in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise Problem("duplicate_column", f"The header has {listed(repeated)} twice. Give each column its own name.")
    taken = set(names)
    return [name or claim_name(f"unnamed_{position}", taken) for position, name in enumerate(names, 1)]


def table_from_grid(grid: Grid, start: Start, options: ReadOptions, report: ReadReport) -> RawTable:
    header = [cell.strip() for cell in start.row.cells] if start.is_header else []
    _skip_filler(grid, header, options)
    if not len(grid.lines):
        raise Problem("no_rows", "The file has a header but no rows. If that line is data, send `header=none`.")
    check_density(len(grid.lines), max(len(header), len(grid.columns)), int(grid.lengths.sum()))
    notices = _check_lengths(grid, header) if header else []
    _refuse_second_table(grid)

    blank = pa.chunked_array([pa.nulls(len(grid.lines), pa.string())])
    kept = [
        (name, column)
        for name, column in zip_longest(header, grid.columns)
        if name or (column is not None and not rows_equal(column, "").all())
    ]
    if start.is_header:
        names = column_names([name or "" for name, _ in kept])
    else:
        names = column_names([f"column_{position}" for position in range(1, len(kept) + 1)])
        if not options.header:
            message = (
                f"Line {start.row.line} looks like data, so the columns were named column_1, column_2... "
                f"If it is the header, send `header={start.row.line}`."
            )
            notices.append(notice("no_header", message))

    skipped = {"above the table": list(range(1, start.row.line))} | grid.skipped
    if total := sum(map(len, skipped.values())):
        reasons = "; ".join(f"{reason}: {listed(lines)}" for reason, lines in skipped.items() if lines)
        mend = "`header` and `keep_footer` override this."
        notices.append(notice("rows_skipped", f"Skipped {counted(total, 'line')} ({reasons}). {mend}", (), "info"))
    report = report.model_copy(update={"header": start.row.line if start.is_header else "none", "skipped_rows": total})
    columns = {name: blank if cells is None else cells for name, (_, cells) in zip(names, kept, strict=True)}
    return RawTable(dict(columns), len(grid.lines), report, notices)


def _skip_filler(grid: Grid, header: list[str], options: ReadOptions) -> None:
    if len(grid.columns) == 1 and len(header) <= 1:
        # In a single column, an empty line between values is how spreadsheets save a missing one.
        return
    grid.skip(grid.rows_equal_to([]), "empty")
    if not len(grid.lines):
        return
    if header:
        grid.skip(grid.rows_equal_to(header), "the header again")
    if (is_short := grid.lengths < len(grid.columns)).any():
        is_marked = pc.match_substring_regex(grid.columns[0], "^#( |$|[^0-9])").fill_null(False).to_numpy()
        grid.skip(np.flatnonzero(is_short & is_marked), "comments")
    if header and not options.header and len(grid.lines) > 1 and _is_units_row(grid):
        grid.skip([0], "units under the header")
    if not options.keep_footer:
        grid.skip(subtotal_rows(grid.columns), "subtotals")
    for _ in range(0 if options.keep_footer else 10):
        reason = footer_kind(grid.columns, grid.lines) if len(grid.lines) > 2 else None
        if not reason:
            break
        grid.skip([len(grid.lines) - 1], reason)


def _is_units_row(grid: Grid) -> bool:
    cells = row_text(grid.columns, 0)
    if any(map(is_value, cells)):
        return False
    above_values = [
        cell
        for cell, column in zip(cells[:200], grid.columns, strict=False)
        if cell not in MISSING_AMONG_NUMBERS and holds_values(column.slice(1))
    ]
    looks = [cell[0] + cell[-1] in ("()", "[]") or units.is_known(cell) for cell in above_values]
    return sum(looks) > len(looks) / 2


def _refuse_second_table(grid: Grid) -> None:
    """After a blank line, a row of names under columns of values starts another table."""
    for row in (np.flatnonzero(np.diff(grid.lines[:-2]) > 1) + 1).tolist()[:20]:
        above, cells = row_text(grid.columns, row - 1), row_text(grid.columns, row)
        names = [old for old, new in zip(above, cells, strict=True) if new not in MISSING_AMONG_NUMBERS]
        if sum(map(is_value, names)) > 1 and not any(map(is_value, cells)):
            detail = f"Another table seems to start on line {grid.lines[row]}. Send each table as a file of its own."
            raise Problem("several_tables", detail)


def _check_lengths(grid: Grid, header: list[str]) -> list[Notice]:
    named = max(position for position, name in enumerate(header, 1) if name)
    for position, column in enumerate(grid.columns[named:], named):
        filled = ~rows_equal(column, "")
        # A column without a name is data if most rows have it; a few stray fields are a broken row.
        if filled.any() and (position >= len(header) or filled.mean() <= 0.5):
            row = int(filled.argmax())
            raise Problem(
                "ragged_row",
                f"Line {grid.lines[row]} has more fields than the header's {named}: {quoted(column[row].as_py())} "
                "has no column. Put quotes around cells that hold the delimiter, or set `delimiter` or `header`.",
            )
    is_short = grid.lengths < named
    if named == 1 or not is_short.any():
        return []
    message = (
        f"{counted(int(is_short.sum()), 'line')} had fewer fields than the header, and the last cells were taken "
        f"for missing (lines {listed(grid.lines[is_short].tolist())}). Check that the file is whole."
    )
    return [notice("short_rows", message)]
