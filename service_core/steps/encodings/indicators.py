"""The `onehot` and `notes` methods of `encode`, which both give one 0/1 column for each level.

A note column accompanies a number or date column, and keeps the text that its values could not hold, such as `<0.5` or
`refused`. It is one-hot encoded by the kind of each note: `<` or `refused`.

A column's `values` are codes into its `levels`, and its `sources` name the input columns that it was made from.
`expand` replaces columns by their encoded ones, and `collapse` puts a decoded column back in their place.
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from service_core.documents.base import Document, optional
from service_core.formats.values.parsing import note_kind
from service_core.problems import listed
from service_core.steps.base import Learned, ValueFormatter
from service_core.steps.encodings.placing import collapse, expand
from service_core.table import Column, Table, claim_name, label_column

OTHER = "other"
_UNUSED_CODE = -2  # matches no row, not even a missing one (-1); for a training level that these rows lack
_MAX_NOTE_FLAGS = 10


class Indicators(Document):
    """One 0/1 column for each level."""

    levels: dict[str, str]
    """Each level's output column."""
    other: str | None = optional()
    """The column for pooled and unseen levels. Without it an unseen level is all zeros."""

    def encode(self, column: Column, sources: tuple[str, ...]) -> dict[str, Column]:
        codes = {level: code for code, level in enumerate(column.levels)}
        output_codes = np.array([codes.get(level, _UNUSED_CODE) for level in self.levels], np.int32)
        flags = column.values == output_codes[:, None]
        outputs = {name: Column("encoded", flags[row], (), sources) for row, name in enumerate(self.levels.values())}
        if self.other:
            outputs[self.other] = Column("encoded", ~flags.any(axis=0) & ~column.missing(), sources=sources)
        return outputs


def fit_indicators(name: str, column: Column, max_levels: int, min_frequency: float, taken: set[str]) -> Indicators:
    return indicators_from_counts(name, column.seen_levels(), len(column.values), max_levels, min_frequency, taken)


def indicators_from_counts(
    name: str, counts: dict[str, int], n_rows: int, max_levels: int, min_frequency: float, taken: set[str]
) -> Indicators:
    """Name an output column for each level, and pool the rarest levels into one column, `other`.

    `max_levels` limits the outputs, including `other`. `min_frequency` is a number of rows or, below 1, a share of
    them. `taken` holds the names that are in use.
    """
    min_count = min_frequency * n_rows if min_frequency < 1 else min_frequency
    own_levels = [level for level, count in counts.items() if count >= min_count]
    n_outputs = len(own_levels) if len(own_levels) == len(counts) else len(own_levels) + 1
    if n_outputs > max_levels:
        n_own_levels = max_levels - 1  # one output is left for `other`
        commonest = set(sorted(own_levels, key=counts.__getitem__)[-n_own_levels:])
        own_levels = [level for level in own_levels if level in commonest]
    levels = {level: claim_name(f"{name}={level}", taken) for level in own_levels}
    other = claim_name(f"{name}={OTHER}", taken) if len(own_levels) < len(counts) else None
    return Indicators(levels=levels, other=other)


class OneHot(Learned):
    """One-hot encoding."""

    step: Literal["encode"]
    """The step."""
    method: Literal["onehot"]
    """The method."""
    columns: dict[str, Indicators]
    """Each column's levels."""

    def apply(self, table: Table) -> Table:
        return expand(table, self.columns, lambda name: self.columns[name].encode(table[name], table.sources_of(name)))

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        indicators = self.columns[name]
        others = ", and one for all others" if indicators.other else ""
        return f"A 0/1 column for each of {listed(indicators.levels, 8)}{others}"

    def encoded_columns(self) -> list[str]:
        return list(self.columns)

    def levels_looked_up(self, name: str) -> Iterable[str]:
        return self.columns[name].levels if name in self.columns else ()

    def invert(self, table: Table) -> Table:
        for name, indicators in self.columns.items():
            levels = {output: level for level, output in indicators.levels.items()} | {indicators.other or "": OTHER}
            if outputs := [output for output in levels if output in table.columns]:
                flags = table.matrix(outputs)
                # Each row gets the level of its highest flag, or a missing value if no flag is set.
                chosen = np.where(flags.max(axis=1) > 0.5, flags.argmax(axis=1), -1)
                labels = label_column(levels[outputs[position]] if position >= 0 else None for position in chosen)
                table = collapse(table, outputs, name, labels)
        return table


class NoteFlags(Learned):
    """A 0/1 column for each kind of word or remark that stood among a column's values."""

    step: Literal["encode"]
    """The step."""
    method: Literal["notes"]
    """The method."""
    columns: dict[str, Indicators]
    """Each note column's kinds."""

    def apply(self, table: Table) -> Table:
        return expand(
            table, self.columns, lambda name: self.columns[name].encode(_by_kind(table[name]), table.sources_of(name))
        )

    def invert(self, table: Table) -> Table:
        return table.without(
            {
                output
                for indicators in self.columns.values()
                for output in (*indicators.levels.values(), indicators.other)
            }
        )


def _by_kind(notes: Column) -> Column:
    return notes.relabelled([note_kind(level) for level in notes.levels])


def fit_note_flags(name: str, notes: Column, taken: set[str]) -> Indicators:
    return fit_indicators(name, _by_kind(notes), max_levels=_MAX_NOTE_FLAGS, min_frequency=0, taken=taken)
