"""Choosing one format for each column of a file of new rows: its decimal mark, or its order of day and month.

Cells such as `1,250` or `03/04/2024` can be read in two ways, and a large file is read in blocks of rows, which must
all agree. Every block offers its own choice with the strength of its evidence. If a later block overrules the choice
under which earlier blocks were read, the caller sees `were_overruled` and reads the file again.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.values.numbers import DecimalMark


class Evidence(IntEnum):
    """Why a block read a column as it did, from the weakest reason to the strongest."""

    NONE = 0  # nothing speaks against the training format
    PLAUSIBLE = 1  # the cells are ambiguous, and their values were compared with the training range
    ONLY_PLAUSIBLE = 2  # another block's PLAUSIBLE mark gives implausible values here, and this one does not
    OTHER_COLUMNS = 3  # other columns of the file prove this mark, although training had the other
    PROVEN_BY_FEW_CELLS = 4  # a few cells can be read in only one way
    PROVEN = 5  # many cells can be read in only one way, or the request sets the format


class Choice(NamedTuple):
    """One block's way of reading one column, with the warnings to give if this choice is the final one."""

    schema: ColumnSchema  # with the chosen decimal mark or day order
    evidence: Evidence = Evidence.NONE
    notices: Sequence[Notice] = ()

    def reads_like(self, other: "Choice") -> bool:
        """Whether both choices have the same decimal mark and the same order of day and month."""
        ours, theirs = self.schema, other.schema
        return (ours.decimal or ".", ours.day_first) == (theirs.decimal or ".", theirs.day_first)


class ReadingChoices:
    """The best supported choice for each column so far."""

    def __init__(self) -> None:
        self._by_column: dict[str, Choice] = {}
        self.were_overruled = False

    def offer(self, choice: Choice) -> Choice:
        """Record a block's choice, and return the one that holds for the file. On equal evidence, the first holds."""
        earlier = self._by_column.get(choice.schema.name)
        if earlier and earlier.evidence >= choice.evidence:
            return earlier
        if earlier and not earlier.reads_like(choice):
            self.were_overruled = True
        self._by_column[choice.schema.name] = choice
        return choice

    def proven_marks(self) -> dict[str, DecimalMark | None]:
        """Return the decimal marks that no later block can overrule, by column."""
        proven = (choice.schema for choice in self._by_column.values() if choice.evidence is Evidence.PROVEN)
        return {schema.name: schema.decimal or "." for schema in proven if schema.type == "number"}

    def notices(self) -> list[Notice]:
        return [item for choice in self._by_column.values() for item in choice.notices]
