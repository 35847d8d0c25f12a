"""What a file as a whole says about how it writes numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from service_core.documents.datasets import ReadOptions
from service_core.formats.values.cells import Cells, sample_text
from service_core.formats.values.numbers import Decimal, decimal_shown, read_quantity


@dataclass(frozen=True)
class FileConventions:
    """The evidence about a file's decimal mark, for the columns whose own cells are ambiguous.

    A cell "proves" a mark if it can be read in only one way: 1.5 proves the point, while 1.500 proves nothing.
    """

    options: ReadOptions
    proven_marks: Mapping[str, Decimal | None] = field(default_factory=dict)  # the mark that each column proves
    delimiter: str | None = None

    def is_proven_elsewhere(self, decimal: Decimal, name: str) -> bool:
        return self.options.decimal == decimal or any(
            mark == decimal for other, mark in self.proven_marks.items() if other != name
        )

    @classmethod
    def of(cls, columns: Mapping[str, Cells], options: ReadOptions, delimiter: str | None) -> "FileConventions":
        proven_marks = {}
        for name, cells in columns.items():
            sample = sample_text(cells)
            marked = [quantity for cell in sample if ("." in cell or "," in cell) and (quantity := read_quantity(cell))]
            # A rare "64,356" is more likely a list of codes than a sign of how the file writes numbers.
            if len(marked) > len(sample) / 10:
                proven_marks[name] = decimal_shown(marked)
        return cls(options, proven_marks, delimiter)

    def decimal(self, name: str | None = None) -> Decimal | None:
        """Return the decimal mark from the options, or else the one that this column proves, or else the file's."""
        if mark := self.options.decimal or self.proven_marks.get(name or ""):
            return mark
        if "." in self.proven_marks.values():
            return "."
        return "," if "," in self.proven_marks.values() else None
