"""The cells under a header, by column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, repeat, zip_longest

import numpy as np
import pyarrow as pa

from service_core.formats.readers.names import check_density
from service_core.formats.readers.shape import Row
from service_core.formats.values.cells import rows_equal
from service_core.table import Array

EMPTY = "empty"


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

    def __len__(self) -> int:
        return len(self.lines)

    def rows(self, start: int, stop: int) -> list[Row]:
        by_column = [column.slice(start, stop - start).to_pylist() for column in self.columns]
        return [
            Row(int(self.lines[position]), [cell or "" for cell in cells[: self.lengths[position]]])
            for position, cells in enumerate(zip(*by_column, strict=True), start)
        ]

    def follows_blank_line(self) -> Array:
        """The positions of the rows that have an empty row above them."""
        below_blank = np.array(self.skipped.get(EMPTY, []), dtype=np.int64) + 1
        return np.flatnonzero(np.isin(self.lines, below_blank)) if len(below_blank) else below_blank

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
