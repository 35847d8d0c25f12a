"""Refusing new rows that have fractions, such as 0.25, in a column whose training values were percentages.

A spreadsheet shows 25% but stores 0.25, which such a column would read as a quarter of one percent.
"""

from collections.abc import Mapping, Sequence

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import FieldError
from service_core.pipeline.decimal_marks import Range
from service_core.problems import pointer_to, quoted
from service_core.steps.expect import CellsAsRead


class BareFractions:
    """Finds the percent columns that hold only fractions: no cell of the file has a % sign or a value above 1.

    Call `add` for each block of the file's rows, and `errors` at the end.
    """

    def __init__(self, schemas: Sequence[ColumnSchema], ranges: Mapping[str, Range], checks_text_files: bool) -> None:
        """`ranges` has the training ranges.

        `checks_text_files` is false for a pipeline that was stored in format 1, which checks only spreadsheets.
        """
        in_percent = [schema.name for schema in schemas if schema.unit == "%"]
        self._ranges = {name: ranges[name] for name in in_percent if name in ranges}
        self._checks_text_files = checks_text_files
        self._is_sheet = False
        self._with_fractions: dict[str, None] = {}  # an ordered set
        self._with_percentages: set[str] = set()

    def add(self, columns: Mapping[str, CellsAsRead], *, is_sheet: bool) -> None:
        self._is_sheet = is_sheet
        for name, training_range in self._ranges.items():
            # Values up to 1 may be real percentages. In a spreadsheet they are suspect if any training value was
            # above 1%, and in another file only if all training values were.
            is_suspect = training_range.high > 1 if is_sheet else (training_range.low > 1 and self._checks_text_files)
            if not is_suspect or name not in columns:
                continue
            parsed = columns[name].parsed
            largest = abs(parsed.column.present()).max(initial=0)
            # A cell's reading is 0 if it was a bare number, and not 0 if it had text such as a % sign.
            if largest > 1 or (parsed.readings is not None and parsed.readings.any()):
                self._with_percentages.add(name)
            elif largest > 0:
                self._with_fractions[name] = None

    def errors(self) -> list[FieldError]:
        advice = (
            "Save the sheet as CSV, which writes the cells as they are shown." if self._is_sheet else "Add the % sign."
        )
        errors = []
        for name in self._with_fractions:
            message = (
                f"{quoted(name)} was trained in percent, but these rows hold only fractions: a cell that shows 25% "
                f"in a spreadsheet stores 0.25. {advice}"
            )
            if name not in self._with_percentages:
                errors.append(FieldError(pointer=pointer_to("columns", name), message=message))
        return errors
