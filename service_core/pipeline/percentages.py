"""Refusing bare fractions in a column that was trained in percent.

A spreadsheet shows 25% but stores 0.25, which such a column would read as a quarter of one percent.
"""

from collections.abc import Mapping, Sequence

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import FieldError
from service_core.pipeline.decimal_marks import Range
from service_core.problems import pointer_to, quoted
from service_core.steps.expect import CellsAsRead


class BareFractions:
    """Finds the percent columns in which no block of a file has a % sign or a value above 1."""

    def __init__(self, schemas: Sequence[ColumnSchema], ranges: Mapping[str, Range], checks_text_files: bool) -> None:
        self._ranges = {each.name: ranges[each.name] for each in schemas if each.unit == "%" and each.name in ranges}
        self._checks_text_files = checks_text_files
        self._is_sheet = False
        self._with_fractions: dict[str, None] = {}
        self._with_percentages: set[str] = set()

    def add(self, columns: Mapping[str, CellsAsRead], *, is_sheet: bool) -> None:
        self._is_sheet = is_sheet
        for name, trained in self._ranges.items():
            # Outside a spreadsheet, fractions are doubted only if training had no value under 1%.
            is_doubted = trained.high > 1 if is_sheet else trained.low > 1 and self._checks_text_files
            if not is_doubted or name not in columns:
                continue
            parsed = columns[name].parsed
            largest = abs(parsed.column.present()).max(initial=0)
            if largest > 1 or (parsed.readings is not None and parsed.readings.any()):
                self._with_percentages.add(name)
            elif largest > 0:
                self._with_fractions[name] = None

    def errors(self) -> list[FieldError]:
        fix = (
            "Save the sheet as CSV, which writes the cells as they are shown." if self._is_sheet else "Add the % sign."
        )
        errors = []
        for name in self._with_fractions:
            message = (
                f"{quoted(name)} was trained in percent, but these rows hold only fractions: a cell that shows 25% "
                f"in a spreadsheet stores 0.25. {fix}"
            )
            if name not in self._with_percentages:
                errors.append(FieldError(pointer=pointer_to("columns", name), message=message))
        return errors
