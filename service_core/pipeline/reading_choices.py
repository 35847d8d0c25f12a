"""The choices that are made once for a whole file of new rows: each column's decimal mark, or its day order.

Every block of the file offers its own choice with the strength of its evidence. If a later block overrules the choice
under which earlier blocks were read, the file is read again.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.values.numbers import Decimal


class Evidence(IntEnum):
    """Why a block read a column as it did, from the weakest reason to the strongest."""

    NONE = 0  # nothing speaks against the training format
    PLAUSIBLE = 1  # the cells are ambiguous, and their values were compared with the training range
    ONLY_PLAUSIBLE = 2  # the mark that another block found plausible gives implausible values here
    OTHER_COLUMNS = 3  # other columns have switched to this mark
    PROVEN_BY_FEW = 4  # a few cells can be read in only one way
    PROVEN = 5  # many cells can be read in only one way, or an option says so


class Choice(NamedTuple):
    schema: ColumnSchema  # with the chosen decimal mark or day order
    evidence: Evidence = Evidence.NONE
    notices: Sequence[Notice] = ()

    def reads_like(self, other: "Choice") -> bool:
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

    def proven_marks(self) -> dict[str, Decimal | None]:
        """Return the decimal marks that no later block can overrule, by column."""
        proven = (choice.schema for choice in self._by_column.values() if choice.evidence is Evidence.PROVEN)
        return {schema.name: schema.decimal or "." for schema in proven if schema.type == "number"}

    def notices(self) -> list[Notice]:
        return [item for choice in self._by_column.values() for item in choice.notices]
