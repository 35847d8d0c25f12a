"""`RawTable`, the result that the readers of all formats share: named columns whose types are not yet inferred."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from service_core.documents.datasets import ColumnSchema, ReadReport
from service_core.documents.notices import Notice
from service_core.formats.values.cells import Cells
from service_core.table import Column


class LabelledCodes(NamedTuple):
    """Both forms of a Stata or SPSS column that has value labels."""

    codes: Column
    labels: Column  # a code that has no label stands for itself


@dataclass
class RawTable:
    """The cells that a reader found in a file, or in one block of consecutive rows of it, before type inference."""

    columns: dict[str, Cells]
    n_rows: int
    report: ReadReport  # how the file was read, such as its format and encoding
    notices: list[Notice] = field(default_factory=list)
    declared: dict[str, ColumnSchema] = field(default_factory=dict)  # the types that the format itself declares
    labelled: dict[str, LabelledCodes] = field(default_factory=dict)  # the columns that have value labels
    first_row: int = 0  # if this is one block of a longer file, the position of its first row
    is_last: bool = True  # false if more blocks of the file follow

    @property
    def is_whole_file(self) -> bool:
        return self.is_last and not self.first_row

    def split(self, max_rows: int) -> Iterator["RawTable"]:
        """Yield the rows in blocks of at most this size. The warnings go with the last block."""
        if self.n_rows <= max_rows:
            yield self
            return
        for start in range(0, self.n_rows, max_rows):
            rows = slice(start, min(start + max_rows, self.n_rows))
            is_last = rows.stop == self.n_rows
            yield replace(
                self,
                columns={name: _sliced(cells, rows) for name, cells in self.columns.items()},
                n_rows=rows.stop - start,
                notices=self.notices if is_last else [],
                labelled={
                    name: LabelledCodes(*(column.take(rows).without_unused_levels() for column in forms))
                    for name, forms in self.labelled.items()
                },
                first_row=self.first_row + start,
                is_last=self.is_last and is_last,
            )

    def cells_as(self, name: str, schema: ColumnSchema) -> Cells:
        """Return a column's cells. If it has value labels, return the codes or the labels, as its training type needs.

        Whether value labels replace their codes depends on which codes occur, so it can differ between two files.
        """
        if name not in self.labelled:
            return self.columns[name]
        return self.labelled[name].codes if schema.type == "number" else self.labelled[name].labels


# A function that reads a file in blocks. Each call starts again from the top, and yields at least one block.
Blocks = Callable[[], Iterator[RawTable]]


def _sliced(cells: Cells, rows: slice) -> Cells:
    return cells.take(rows).without_unused_levels() if isinstance(cells, Column) else cells[rows]


def boolean_schema(name: str) -> ColumnSchema:
    """Declare a column whose cells the source typed as booleans."""
    return ColumnSchema(name=name, type="category", boolean=True)
