"""Giving each output column one type throughout a file that is written in blocks, or batches of rows.

The type that a column needs can differ between blocks: an id may be an integer in one and text in another, and a date
may gain a time of day. Each block is converted to the widest type seen so far. If a type widens after some blocks have
been written, the caller must write the file again.
"""

from typing import Literal

import numpy as np

from service_core.table import Column, Table

# A `flag` is a number that is 0 or 1. `second` and `microsecond` are datetimes of that precision.
OutputType = Literal["flag", "integer", "number", "date", "second", "microsecond", "boolean", "text", "mixed"]
# Within each tuple, a later type can hold the values of an earlier one. Any other pair of types widens to `mixed`.
_WIDENING_ORDERS: tuple[tuple[OutputType, ...], ...] = (
    ("flag", "integer", "number"),
    ("date", "second", "microsecond"),
)
_MICROSECONDS_PER_DAY = 86_400e6
_MICROSECONDS_PER_SECOND = 1e6


class OutputTypes:
    """The type of each column in the blocks so far."""

    def __init__(self) -> None:
        self.by_column: dict[str, OutputType] = {}
        self.were_widened = False  # if true, the blocks that were already written have too narrow a type

    def conform(self, table: Table) -> Table:
        """Widen the types to hold this block too, and convert its columns to them."""
        converted = {}
        for name, column in table.columns.items():
            block_type = _type_of(column)
            earlier = self.by_column.get(name, block_type)
            widest = self.by_column[name] = _wider(earlier, block_type)
            self.were_widened |= widest != earlier
            # A date is stored alike at every precision. Only the writer needs to know which to show.
            is_stored_alike = widest == block_type or (column.kind == "datetime" and widest != "mixed")
            if not is_stored_alike:
                converted[name] = _convert_column(column, widest)
        return table.updated(converted)


def _type_of(column: Column) -> OutputType:
    """Return the output type that this block of a column needs."""
    if column.has_levels:
        return "text"
    if column.kind in ("boolean", "mixed"):
        return column.kind
    if column.kind == "datetime":
        timestamps = column.present()
        if (timestamps % _MICROSECONDS_PER_SECOND).any():
            return "microsecond"
        return "second" if (timestamps % _MICROSECONDS_PER_DAY).any() else "date"
    by_dtype: dict[str, OutputType] = {"b": "flag", "i": "integer"}
    return by_dtype.get(column.values.dtype.kind, "number")


def _wider(first: OutputType, second: OutputType) -> OutputType:
    for order in _WIDENING_ORDERS:
        if first in order and second in order:
            return max(first, second, key=order.index)
    return first if first == second else "mixed"


def _convert_column(column: Column, output_type: OutputType) -> Column:
    if output_type == "mixed":
        return Column("mixed", np.array(column.to_list(), dtype=object))
    return column.with_values(column.values.astype(np.int64 if output_type == "integer" else np.float64))
