"""Swapping a column for its encoded columns and back, while keeping the table's order of columns.

Every encoding's `apply` uses `expand`: `a, colour, b` becomes `a, colour=red, colour=blue, b`. An `invert` uses
`collapse` to go back.
"""

from collections.abc import Callable, Mapping

from service_core.table import Column, Table


def expand(table: Table, names: Mapping[str, object], encode: Callable[[str], dict[str, Column]]) -> Table:
    """Replace each column that is a key of `names` by the columns that `encode(name)` returns."""
    columns: dict[str, Column] = {}
    for name, column in table.columns.items():
        if name in names:
            columns.update(encode(name))
        else:
            columns[name] = column
    return table.replace_all_columns(columns)


def collapse(table: Table, outputs: list[str], name: str, column: Column) -> Table:
    """Replace the encoded columns `outputs` by the one decoded `column`, at the position of the first of them."""
    encoded_names = set(outputs)
    columns: dict[str, Column] = {}
    for current_name, current_column in table.columns.items():
        if current_name in encoded_names:
            columns[name] = column
        else:
            columns[current_name] = current_column
    return table.replace_all_columns(columns)
