"""Deciding a file's decimal mark from all of its columns, before any one column's type is inferred.

A column of cells such as 1,500 cannot show whether its comma marks decimals or thousands, but another column may.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from service_core.documents.datasets import ReadOptions
from service_core.formats.values.cells import Cells, sample_text
from service_core.formats.values.numbers import DecimalMark, decimal_shown, read_quantity


@dataclass(frozen=True)
class FileConventions:
    """The evidence about a file's decimal mark, for the columns whose own cells are ambiguous.

    A cell "proves" a mark if it can be read in only one way: 1.5 proves the point, while 1.500 proves nothing.
    """

    options: ReadOptions
    proven_marks: Mapping[str, DecimalMark | None] = field(default_factory=dict)  # the mark that each column proves
    delimiter: str | None = None

    def is_proven_elsewhere(self, decimal: DecimalMark, name: str) -> bool:
        """Whether the options, or a column other than `name`, show that the file uses this decimal mark."""
        return self.options.decimal == decimal or any(
            mark == decimal for other, mark in self.proven_marks.items() if other != name
        )

    @classmethod
    def of(cls, columns: Mapping[str, Cells], options: ReadOptions, delimiter: str | None) -> "FileConventions":
        """Collect the decimal mark that a sample of each column proves."""
        proven_marks = {}
        for name, cells in columns.items():
            sample = sample_text(cells)
            numbers_with_mark = [
                quantity for cell in sample if ("." in cell or "," in cell) and (quantity := read_quantity(cell))
            ]
            # A rare "64,356" is more likely a list of codes than a sign of how the file writes numbers.
            if len(numbers_with_mark) > len(sample) / 10:
                proven_marks[name] = decimal_shown(numbers_with_mark)
        return cls(options, proven_marks, delimiter)

    def decimal(self, name: str | None = None) -> DecimalMark | None:
        """Return the decimal mark for the column `name`, or for the whole file. None means that there is no evidence.

        The user's option comes first, then the column's own cells, and then the other columns, where a point wins.
        """
        if mark := self.options.decimal or self.proven_marks.get(name or ""):
            return mark
        if "." in self.proven_marks.values():
            return "."
        return "," if "," in self.proven_marks.values() else None
