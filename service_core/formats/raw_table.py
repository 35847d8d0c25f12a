"""What the readers of all formats give."""

from dataclasses import dataclass, field

from service_core.documents.datasets import ColumnSchema, ReadReport
from service_core.documents.notices import Notice
from service_core.formats.values.cells import Cells


@dataclass
class RawTable:
    """A table that has been found but not yet typed."""

    columns: dict[str, Cells]
    n_rows: int
    report: ReadReport
    notices: list[Notice] = field(default_factory=list)
    declared: dict[str, ColumnSchema] = field(default_factory=dict)  # what the format itself says of some columns


def boolean_schema(name: str) -> ColumnSchema:
    """The declaration for a column whose cells the source typed as booleans."""
    return ColumnSchema(name=name, type="category", boolean=True)
