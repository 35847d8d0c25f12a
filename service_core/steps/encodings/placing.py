"""Replacing a column by its encoded columns in the same position, and the reverse."""

from collections.abc import Callable, Mapping

from service_core.table import Column, Table


def expand(table: Table, names: Mapping[str, object], encode: Callable[[str], dict[str, Column]]) -> Table:
    """Put each named column's encoded columns in its place."""
    columns: dict[str, Column] = {}
    for name, column in table.columns.items():
        if name in names:
            columns.update(encode(name))
        else:
            columns[name] = column
    return table.with_columns(columns)


def collapse(table: Table, outputs: list[str], name: str, column: Column) -> Table:
    """Put a decoded column in the place of the columns that encoded it."""
    sources = set(outputs)
    pairs = ((name, column) if key in sources else (key, value) for key, value in table.columns.items())
    return table.with_columns(dict(pairs))
