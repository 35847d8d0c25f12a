"""`Grid`: the text cells under a header, stored by column, with a record of the rows that were skipped.

The readers of delimited text and of sheets build a grid. `layout` then removes the rows that are not data, such as
comments and totals, and what remains becomes a `RawTable`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, repeat, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core.formats.readers.names import check_density
from service_core.formats.readers.shape import Row
from service_core.formats.values.cells import rows_equal
from service_core.table import Array

# Reasons to skip a line, as the `rows_skipped` warning words them. These three kinds of line separate blocks of rows.
EMPTY = "empty"
COMMENTS = "comments"
RULES = "horizontal rules"
_BATCH_ROWS = 20_000  # converted to Arrow at a time, so that few cells are Python strings at once


@dataclass
class Grid:
    """Text cells by column. Null and "" both mean an empty cell."""

    columns: list[pa.ChunkedArray]
    lines: Array  # each row's line number in the file
    lengths: Array  # each row's number of fields
    skipped: dict[str, list[int]] = field(default_factory=dict)  # line numbers, by the reason for skipping them

    @classmethod
    def from_rows(cls, rows: Iterable[Row]) -> "Grid":
        """Transpose rows into columns, padding short rows with nulls. Refuse rows that would be mostly padding."""
        batches = []
        lines = []
        lengths = []
        remaining = iter(rows)
        while batch := list(islice(remaining, _BATCH_ROWS)):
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

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: slice) -> "Grid":
        return Grid([column[rows] for column in self.columns], self.lines[rows], self.lengths[rows])

    def column(self, position: int) -> pa.ChunkedArray:
        """Return a column, which is all nulls if no row is long enough to reach it."""
        return (
            self.columns[position]
            if position < len(self.columns)
            else pa.chunked_array([pa.nulls(len(self), pa.string())])
        )

    def rows(self, start: int, stop: int) -> list[Row]:
        by_column = [column.slice(start, stop - start).to_pylist() for column in self.columns]
        return [
            Row(int(self.lines[position]), [cell or "" for cell in cells[: self.lengths[position]]])
            for position, cells in enumerate(zip(*by_column, strict=True), start)
        ]

    def row(self, position: int) -> Row:
        return self.rows(position, position + 1)[0]

    def rows_after_separators(self) -> Array:
        """Return the positions of the rows that directly follow an empty line, a comment or a horizontal rule."""
        separators = [line for reason in (EMPTY, COMMENTS, RULES) for line in self.skipped.get(reason, ())]
        next_lines = np.array(separators, dtype=np.int64) + 1
        return np.flatnonzero(np.isin(self.lines, next_lines)) if separators else next_lines

    def rows_equal_to(self, cells: Sequence[str]) -> Array:
        """Return the positions of the rows that hold exactly these cells."""
        rows = np.arange(len(self.lines))
        # Each column narrows the candidates, so an ordinary table costs one comparison.
        for column, cell in zip(self.columns, chain(cells, repeat("")), strict=False):
            part = column if len(rows) == len(self.lines) else column.take(rows)
            rows = rows[rows_equal(part, cell.strip())]
            if not len(rows):
                break
        return rows

    def matches(self, column: int, pattern: str) -> Array:
        """Return a mask of the rows whose cell in this column has a match for the regular expression."""
        mask: Array = pc.match_substring_regex(self.columns[column], pattern).fill_null(False).to_numpy()
        return mask

    def skip(self, rows: Array | Sequence[int], reason: str) -> None:
        """Remove the rows at these positions, and record their line numbers under `reason`."""
        if len(rows):
            keep = np.ones(len(self.lines), dtype=bool)
            keep[rows] = False
            self.skipped.setdefault(reason, []).extend(self.lines[~keep].tolist())
            self.columns = [column.filter(keep) for column in self.columns]
            self.lines = self.lines[keep]
            self.lengths = self.lengths[keep]
