"""Assembling the tables that users get back, at either of two stages.

`cleaned` has every column in its original units and labels. `model_ready` has the encoded and scaled features, with the
ids and the target. A job's own rows and new rows both go through here, so they come out alike.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from service_core.labels import is_whole
from service_core.table import Column, Table, as_booleans, claim_name


@dataclass(frozen=True)
class OutputAssembler:
    """The names of the id columns, the target and the boolean columns, with which output tables are assembled.

    Inside a pipeline, a boolean is a category of `true` and `false` and an integer is a float. The outputs convert
    booleans back in any column, but integers only in ids and `copied` columns that have no missing value. In the
    methods, `rows` holds all columns as they were before the fitted steps, and the inputs are the columns that those
    steps take.
    """

    ids: Sequence[str]
    target: str | None
    booleans: Collection[str]

    def cleaned(self, rows: Table, cleaned_inputs: Table) -> Table:
        """Return the `cleaned` stage: every column of `rows` in its place, with the inputs in their cleaned form."""
        return self._with_booleans(rows.updated(self.id_columns(rows) | cleaned_inputs.columns))

    def with_ids_and_target(self, rows: Table, features: Table) -> Table:
        """Put the features between the ids and the target of `rows`, if it has them, as in the `model_ready` stage."""
        target = {self.target: rows[self.target]} if self.target and self.target in rows.columns else {}
        return self._with_booleans(features.replace_all_columns(self.id_columns(rows) | features.columns | target))

    def copied(self, rows: Table) -> Table:
        """Convert the columns that a response repeats unchanged, so that integers and booleans have those types."""
        return self._with_booleans(
            rows.replace_all_columns({name: as_integers(column) for name, column in rows.columns.items()})
        )

    def id_columns(self, rows: Table) -> dict[str, Column]:
        return {name: as_integers(rows[name]) for name in self.ids if name in rows.columns}

    def _with_booleans(self, table: Table) -> Table:
        return table.updated({name: as_booleans(table[name]) for name in self.booleans if name in table.columns})


def with_leading_columns(table: Table, leading: dict[str, Column]) -> Table:
    """Put the `leading` columns before the table's own. A leading column whose name is taken gets a suffix."""
    taken = set(table.columns)
    return table.replace_all_columns(
        {claim_name(name, taken): column for name, column in leading.items()} | table.columns
    )


def as_integers(column: Column) -> Column:
    """Give a column of whole numbers an integer type, so that the id 892 is not written as 892.0."""
    is_integer = column.kind == "number" and not column.missing().any() and is_whole(column)
    return column.with_values(column.values.astype(np.int64)) if is_integer else column
