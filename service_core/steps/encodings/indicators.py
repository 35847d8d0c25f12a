"""One-hot encoding of categories, and of note columns.

A note column keeps the text that a number or date column could not hold, such as `<0.5` or `refused`. It is encoded by
the kind of each note: `<` or `refused`.
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from service_core.documents.base import Document, optional
from service_core.formats.values.parsing import note_kind
from service_core.problems import listed
from service_core.steps.base import Learned, Show
from service_core.steps.encodings.placing import collapse, expand
from service_core.table import Column, Table, claim_name, label_column

OTHER = "other"
_ABSENT = -2  # a code that no row has, for a level that these rows lack
_MOST_NOTE_FLAGS = 10


class Indicators(Document):
    """One 0/1 column for each level."""

    levels: dict[str, str]
    """Each level's output column."""
    other: str | None = optional()
    """The column for pooled and unseen levels. Without it an unseen level is all zeros."""

    def encode(self, column: Column, sources: tuple[str, ...]) -> dict[str, Column]:
        codes = {level: code for code, level in enumerate(column.levels)}
        flags = column.values == np.array([codes.get(level, _ABSENT) for level in self.levels], np.int32)[:, None]
        outputs = dict(zip(self.levels.values(), flags, strict=True))
        if self.other:
            outputs[self.other] = ~flags.any(axis=0) & ~column.missing()
        return {name: Column("encoded", values, sources=sources) for name, values in outputs.items()}


def indicators_for(name: str, column: Column, max_levels: int, min_frequency: float, taken: set[str]) -> Indicators:
    return indicators_for_counts(name, column.seen_levels(), len(column.values), max_levels, min_frequency, taken)


def indicators_for_counts(
    name: str, counts: dict[str, int], n_rows: int, max_levels: int, min_frequency: float, taken: set[str]
) -> Indicators:
    """Name an output column for each level, and pool the rarest levels. `taken` holds the names that are in use."""
    fewest = min_frequency * n_rows if min_frequency < 1 else min_frequency
    kept = [level for level, count in counts.items() if count >= fewest]
    n_outputs = len(kept) if len(kept) == len(counts) else len(kept) + 1
    if n_outputs > max_levels:
        commonest = set(sorted(kept, key=counts.__getitem__)[1 - max_levels :])
        kept = [level for level in kept if level in commonest]
    levels = {level: claim_name(f"{name}={level}", taken) for level in kept}
    other = claim_name(f"{name}={OTHER}", taken) if len(kept) < len(counts) else None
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

    def in_words(self, name: str, show: Show) -> str | None:
        known = self.columns[name]
        return f"A 0/1 column for each of {listed(known.levels, 8)}" + (
            ", and one for all others" if known.other else ""
        )

    def encoded_columns(self) -> list[str]:
        return list(self.columns)

    def levels_looked_up(self, name: str) -> Iterable[str]:
        return self.columns[name].levels if name in self.columns else ()

    def invert(self, table: Table) -> Table:
        for name, known in self.columns.items():
            levels = {output: level for level, output in known.levels.items()} | {known.other or "": OTHER}
            if outputs := [output for output in levels if output in table.columns]:
                flags = table.matrix(outputs)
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
            {output for known in self.columns.values() for output in (*known.levels.values(), known.other)}
        )


def _by_kind(notes: Column) -> Column:
    return notes.relabelled([note_kind(level) for level in notes.levels])


def note_flags_for(name: str, notes: Column, taken: set[str]) -> Indicators:
    return indicators_for(name, _by_kind(notes), _MOST_NOTE_FLAGS, 0, taken)
