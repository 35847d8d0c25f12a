"""Warnings about particular rows of a file, such as "3 rows have an unseen label".

A large file is read in blocks of consecutive rows. Each block reports a `RowWarning`, which holds counts and examples
instead of a message. `MergedWarnings` adds these up, and writes one message for the whole file at the end.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, get_args

import numpy as np

from service_core.codes import WarningCode
from service_core.documents.notices import Notice
from service_core.problems import counted, quoted
from service_core.table import Array, Column

_MAX_POSITIONS = 10  # row numbers that are remembered for one warning
_MAX_LISTED = 5  # row numbers or values that a message shows
_CODE_ORDER = {code: position for position, code in enumerate(get_args(WarningCode))}


class AffectedRows(NamedTuple):
    """The number of rows that have something in common, with the first of them and some example values."""

    n_rows: int
    first: list[int]  # the positions of the first rows in the file, counted from 0
    examples: list[str]  # distinct, in order of appearance
    max_examples: int = _MAX_LISTED + 1  # one more than is listed, to know whether to add "and others"

    @classmethod
    def at(cls, positions: Array, cells: Column | None = None) -> "AffectedRows":
        """Describe the rows at these positions. `cells` holds their labels, from which the examples are taken."""
        examples = []
        if cells is not None:
            # More labels are taken than are listed, since some may be equal once their spaces are stripped.
            first_of_each = np.sort(np.unique(cells.values, return_index=True)[1])[: 10 * _MAX_LISTED]
            examples = [*dict.fromkeys(label.strip() for label in cells.take(first_of_each).to_list())]
        return cls(len(positions), positions[:_MAX_POSITIONS].tolist(), examples[: _MAX_LISTED + 1])

    def followed_by(self, later: "AffectedRows") -> "AffectedRows":
        """Combine these rows with those that a later block has for the same warning."""
        first = (self.first + later.first)[:_MAX_POSITIONS]
        examples = [*dict.fromkeys(self.examples + later.examples)][: self.max_examples]
        return AffectedRows(self.n_rows + later.n_rows, first, examples, self.max_examples)

    def positions(self, limit: int = _MAX_LISTED) -> str:
        """List the first positions, as in `3, 8, 21, 22, 40 and 7 more`."""
        shown = ", ".join(map(str, self.first[:limit]))
        return f"{shown} and {self.n_rows - limit:,} more" if self.n_rows > limit else shown

    def in_words(self) -> str:
        """Count and list the rows, as in `2 rows (rows 3, 8)`."""
        return f"{counted(self.n_rows, 'row')} (rows {self.positions()})"

    def values(self, limit: int = _MAX_LISTED) -> str:
        """List the first example values, as in `'a', 'b' and others`."""
        shown = ", ".join(map(quoted, self.examples[:limit]))
        return f"{shown} and others" if len(self.examples) > limit else shown


class RowWarning(NamedTuple):
    """A warning whose message is written only when all of its rows are known."""

    key: Hashable  # equal for the same warning in another block
    rows: AffectedRows
    describe: Callable[[AffectedRows], Notice]  # writes the final warning

    @classmethod
    def about_file(cls, item: Notice) -> "RowWarning":
        """Wrap a warning that names no rows, so that it is given once however many blocks raise it."""
        return cls((item.code, item.message), AffectedRows(n_rows=0, first=[], examples=[]), lambda _: item)


def as_notices(warnings: Iterable[RowWarning]) -> list[Notice]:
    return [warning.describe(warning.rows) for warning in warnings]


class MergedWarnings:
    """Collects the warnings of a file's blocks, and combines the rows of those that have the same key."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, RowWarning] = {}

    def add(self, warnings: Iterable[RowWarning]) -> None:
        for warning in warnings:
            earlier = self._by_key.get(warning.key)
            rows = earlier.rows.followed_by(warning.rows) if earlier else warning.rows
            self._by_key[warning.key] = (earlier or warning)._replace(rows=rows)

    def notices(self) -> list[Notice]:
        """Return the warnings in an order that does not depend on the block in which each first appeared."""
        notices = as_notices(self._by_key.values())
        return sorted(notices, key=lambda item: (_CODE_ORDER[item.code], item.columns, item.message))
