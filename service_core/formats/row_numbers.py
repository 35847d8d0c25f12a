"""The numbers that a spreadsheet shows for a dataset's rows, for outputs that people read.

Programs get positions, which count the rows of data from 0. A spreadsheet counts every line of the file.
"""

import re
from typing import NamedTuple

import numpy as np

from service_core.documents.datasets import ReadReport
from service_core.table import Array

# The ways in which messages list positions. The first alternative skips a user's value in quotes.
_LISTED_ROWS = re.compile(
    r"(?<!\w)'.*?'(?!\w)"
    r"|(?P<lead>\(rows? |In row |, row |far out: )(?P<positions>\d+(?:, \d+)*)(?P<more> and [\d,]+ more)?"
    r"(?:, counted from 0)?"
)


class RowNumbers(NamedTuple):
    """Pairs of a position and its number, as in `ReadReport.row_numbers`. Without any, rows count from 1."""

    jumps: list[list[int]] | None

    @classmethod
    def of(cls, report: ReadReport) -> "RowNumbers":
        return cls(report.row_numbers)

    def at(self, positions: Array) -> Array:
        """Return the numbers of the rows at these positions. A missing position stays missing."""
        starts, numbers = np.array(self.jumps or [[0, 1]]).T
        stretch = starts.searchsorted(positions, side="right") - 1
        return np.asarray(positions + (numbers - starts)[stretch])

    def in_message(self, message: str) -> str:
        """Replace the positions that a message lists by their rows' numbers."""

        def renumber(match: re.Match[str]) -> str:
            if not match["lead"]:
                return match[0]
            numbers = self.at(np.array(match["positions"].split(", "), dtype=float))
            lead = match["lead"].replace("rows", "row") if len(numbers) == 1 else match["lead"]
            return lead + ", ".join(f"{number:.0f}" for number in numbers) + (match["more"] or "")

        return _LISTED_ROWS.sub(renumber, message)
