"""Giving each output column one type throughout a file that is written block by block.

A block shows only what its own rows need: an id may be whole in one block and text in another, and a date may gain a
time of day. The widest type so far is the one that is written.
"""

from typing import Literal

import numpy as np

from service_core.table import Column, Table

OutputType = Literal["flag", "integer", "number", "date", "second", "microsecond", "boolean", "text", "mixed"]
# Within each chain, a later type can hold the values of an earlier one. Only `mixed` can hold those of two chains.
_CHAINS: tuple[tuple[OutputType, ...], ...] = (("flag", "integer", "number"), ("date", "second", "microsecond"))
_DAY = 86_400e6
_SECOND = 1e6


class OutputTypes:
    """The type of each column in the blocks so far."""

    def __init__(self) -> None:
        self.by_column: dict[str, OutputType] = {}
        self.were_widened = False  # then the blocks that were already written have the wrong type

    def conform(self, table: Table) -> Table:
        """Widen the types to hold this block too, and convert its columns to them."""
        converted = {}
        for name, column in table.columns.items():
            own = _type_of(column)
            earlier = self.by_column.get(name, own)
            widest = self.by_column[name] = _wider(earlier, own)
            self.were_widened |= widest != earlier
            # A date is stored alike at every precision. Only the writer needs to know which to show.
            is_stored_alike = widest == own or (column.kind == "datetime" and widest != "mixed")
            if not is_stored_alike:
                converted[name] = _converted(column, widest)
        return table.updated(converted)


def _type_of(column: Column) -> OutputType:
    if column.has_levels:
        return "text"
    if column.kind in ("boolean", "mixed"):
        return column.kind
    if column.kind == "datetime":
        moments = column.present()
        return "microsecond" if (moments % _SECOND).any() else "second" if (moments % _DAY).any() else "date"
    by_dtype: dict[str, OutputType] = {"b": "flag", "i": "integer"}
    return by_dtype.get(column.values.dtype.kind, "number")


def _wider(first: OutputType, second: OutputType) -> OutputType:
    for chain in _CHAINS:
        if first in chain and second in chain:
            return max(first, second, key=chain.index)
    return first if first == second else "mixed"


def _converted(column: Column, wanted: OutputType) -> Column:
    if wanted == "mixed":
        return Column("mixed", np.array(column.to_list(), dtype=object))
    return column.with_values(column.values.astype(np.int64 if wanted == "integer" else np.float64))
