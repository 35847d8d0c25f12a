"""The result that the readers of all formats share."""

from dataclasses import dataclass, field
from typing import NamedTuple

from service_core.documents.datasets import ColumnSchema, ReadReport
from service_core.documents.notices import Notice
from service_core.formats.values.cells import Cells


class LabelledCodes(NamedTuple):
    """Both forms of a Stata or SPSS column that has value labels."""

    codes: Cells
    labels: Cells  # a code that has no label stands for itself


@dataclass
class RawTable:
    """A table that has been found but not yet typed."""

    columns: dict[str, Cells]
    n_rows: int
    report: ReadReport
    notices: list[Notice] = field(default_factory=list)
    declared: dict[str, ColumnSchema] = field(default_factory=dict)  # the types that the format itself declares
    labelled: dict[str, LabelledCodes] = field(default_factory=dict)

    def cells_as(self, name: str, schema: ColumnSchema) -> Cells:
        """Return a column of new rows in the form that training used.

        Whether value labels replace their codes depends on which codes occur, so it can differ between two files.
        """
        if name not in self.labelled:
            return self.columns[name]
        return self.labelled[name].codes if schema.type == "number" else self.labelled[name].labels


def boolean_schema(name: str) -> ColumnSchema:
    """Declare a column whose cells the source typed as booleans."""
    return ColumnSchema(name=name, type="category", boolean=True)
