"""The table that all steps work on: named numpy columns, with the source row number of each row.

It takes the place of a pandas DataFrame. A categorical column holds integer codes into its `levels`, which are its
distinct labels.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Kind = Literal["number", "category", "datetime", "text", "note", "encoded", "boolean", "mixed"]
SYNTHETIC_ROW = -1  # the `index` of a row that a step made up, as SMOTE does
LARGEST_EXACT_INTEGER = 2**53 - 1  # float64 rounds larger integers
MISSING_LABEL = "missing"  # the level that a category's missing values may be imputed with
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0, MISSING_LABEL: np.nan}
_STACKED_CELLS = 1 << 13  # shorter columns are combined into arrays of about this size, to save numpy calls
_FEW_LEVELS = 16  # up to this many levels, a long column's levels are counted by one comparison each


class Column(NamedTuple):
    """One column. Its values are never changed in place, so tables share columns freely.

    What `values` holds depends on `kind`:

    number: float64, NaN for missing.
    datetime: float64 microseconds since 1970, so that steps can treat it as a number.
    category, text: int32 positions in `levels`, -1 for missing.
    note: like a category. It accompanies a number or date column, and keeps the text of cells such as `<0.5`.
    encoded: booleans or floats that stand for something discrete, as one-hot columns do. Scalers and power transforms
        skip them.
    boolean: 1, 0 or NaN, in outputs only. Inside a pipeline, booleans are a category of `true` and `false`.
    mixed: Python objects of several types, in outputs only.
    """

    kind: Kind
    values: Array
    levels: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # the input columns that this one was made from; empty for an input column

    @property
    def has_levels(self) -> bool:
        """Whether the values are codes into `levels`."""
        return self.kind in ("category", "text", "note")

    @property
    def holds_labels(self) -> bool:
        """Whether this is a category or free text. A note has levels too, but only accompanies another column."""
        return self.kind in ("category", "text")

    def missing(self) -> Array:
        """Return a mask of the missing values."""
        is_missing: Array = self.values < 0 if self.has_levels else np.isnan(self.values)
        return is_missing

    def present(self) -> Array:
        """Return the values that are not missing."""
        is_missing = self.missing()
        return self.values[~is_missing] if is_missing.any() else self.values

    def with_values(self, values: Array) -> "Column":
        return Column(self.kind, values, self.levels, self.sources)

    def take(self, rows: Array | slice) -> "Column":
        return Column(self.kind, self.values[rows], self.levels, self.sources)

    def blanked(self, rows: Array) -> "Column":
        """Return a copy in which the masked rows are missing."""
        if not rows.any():
            return self
        return self.with_values(np.where(rows, -1 if self.has_levels else np.nan, self.values))

    def without_unused_levels(self) -> "Column":
        """Drop the levels that these rows do not have. Steps work level by level, so unused ones cost time."""
        if not self.has_levels:
            return self
        used = np.unique(self.present())
        codes = np.where(self.missing(), -1, used.searchsorted(self.values)).astype(np.int32)
        return self._replace(values=codes, levels=tuple(self.levels[code] for code in used))

    def level_counts(self) -> Array:
        """Return the number of rows for each level, in the order of `levels`."""
        if len(self.levels) <= _FEW_LEVELS and len(self.values) > _STACKED_CELLS:
            # `bincount` first widens and checks every code, which takes longer than a few comparisons.
            return np.array([np.count_nonzero(self.values == code) for code in range(len(self.levels))], dtype=int)
        return np.bincount(self.values + 1, minlength=len(self.levels) + 1)[1:]

    def seen_levels(self) -> dict[str, int]:
        """Return the levels that occur in these rows, with their counts."""
        return {level: n for level, n in zip(self.levels, self.level_counts().tolist(), strict=True) if n}

    def per_row(self, per_level: Sequence[Any] | Array, missing: Any) -> Array:
        """Look up each row in a list that has one value for each level. Missing rows get `missing`."""
        # Code -1 reads the last entry, which is the value for missing.
        values: Array = np.array([*per_level, missing])[self.values]
        return values

    def relabelled(self, labels: Sequence[str | None]) -> "Column":
        """Rename each level. Levels that get the same label merge, and a level that gets None becomes missing."""
        if tuple(labels) == self.levels:
            return self
        levels = tuple(dict.fromkeys(label for label in labels if label is not None))
        codes = {level: code for code, level in enumerate(levels)}
        values = self.per_row([-1 if label is None else codes[label] for label in labels], -1)
        return Column(self.kind, values.astype(np.int32), levels, self.sources)

    def to_list(self) -> list[Any]:
        """Return the values as JSON shows them: None for missing, and dates in ISO 8601."""
        if self.has_levels:
            return [self.levels[code] if code >= 0 else None for code in self.values.tolist()]
        if self.kind == "datetime":
            return [moment.isoformat() if moment else None for moment in self.values.astype("datetime64[us]").tolist()]
        # Below, `value == value` is false for NaN only.
        if self.kind == "boolean":
            return [bool(value) if value == value else None for value in self.values.tolist()]
        if self.values.dtype.kind == "b":
            return list(self.values.view(np.uint8).tolist())
        return [value if value == value else None for value in self.values.tolist()]


def label_column(labels: Iterable[str | None], kind: Kind = "category") -> Column:
    """Build a column of labels. None is a missing value, and levels are in order of appearance."""
    codes: dict[str, int] = {}
    values = [-1 if label is None else codes.setdefault(label, len(codes)) for label in labels]
    return Column(kind, np.array(values, dtype=np.int32), tuple(codes))


def as_booleans(column: Column) -> Column:
    """Convert a category of `true` and `false` for output. A column with any other label is returned as it is."""
    if not column.has_levels or not column.seen_levels().keys() <= _BOOLEAN_VALUES.keys():
        return column
    return Column("boolean", column.per_row([_BOOLEAN_VALUES.get(level, np.nan) for level in column.levels], np.nan))


def join_columns(parts: Sequence[Column]) -> Column:
    """Concatenate columns of one kind. Their levels are merged."""
    first = parts[0]
    if not first.has_levels:
        return first.with_values(np.concatenate([part.values for part in parts]))
    codes: dict[str, int] = {}
    values = [part.per_row([codes.setdefault(level, len(codes)) for level in part.levels], -1) for part in parts]
    return Column(first.kind, np.concatenate(values).astype(np.int32), tuple(codes), first.sources)


@dataclass(slots=True)
class Table:
    """Columns of equal length. Methods return new tables that share the unchanged columns."""

    columns: dict[str, Column]
    index: Array  # the 0-based data row in the source, or SYNTHETIC_ROW
    target: Array | None = None  # numbers, or class codes; kept apart so that no step takes it for a feature
    weights: Array | None = None  # sample weights, from class balancing

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    @property
    def y(self) -> Array:
        assert self.target is not None, "the spec's checks let only jobs with a target get here"
        return self.target

    def take(self, rows: Array | slice) -> "Table":
        """Select rows by position, by slice or by mask."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return Table(
            {name: column.take(rows) for name, column in self.columns.items()},
            self.index[rows],
            None if self.target is None else self.target[rows],
            None if self.weights is None else self.weights[rows],
        )

    def replace_all_columns(self, columns: dict[str, Column]) -> "Table":
        """Return a table of the same rows that has only these columns."""
        return Table(columns, self.index, self.target, self.weights)

    def updated(self, changed: Mapping[str, Column]) -> "Table":
        """Return a table in which these columns are replaced or, if they are new, appended."""
        return self.replace_all_columns({**self.columns, **changed}) if changed else self

    def only(self, names: Iterable[str]) -> "Table":
        return self.replace_all_columns({name: self.columns[name] for name in names})

    def without(self, names: Container[str | None]) -> "Table":
        return self.only(name for name in self.columns if name not in names)

    def sources_of(self, *names: str) -> tuple[str, ...]:
        """Return the input columns from which these columns were made."""
        return tuple(dict.fromkeys(source for name in names for source in self.columns[name].sources or (name,)))

    def names_of(self, *kinds: Kind) -> list[str]:
        return [name for name, column in self.columns.items() if column.kind in kinds]

    def stacks(self, names: Sequence[str]) -> Iterator[tuple[slice, Array]]:
        """Yield the named columns in groups: a slice of `names`, and a 2-D array with one row for each column.

        On a short table a numpy call costs more than its arithmetic, so one call should serve many columns. A long
        column is yielded alone, and is not copied.
        """
        group_size = max(1, _STACKED_CELLS // max(len(self), 1))
        for start in range(0, len(names), group_size):
            group = slice(start, start + group_size)
            values = [self.columns[name].values for name in names[group]]
            yield group, values[0][None] if group_size == 1 else stacked(values)

    def names_where(self, names: Sequence[str], test: Callable[[Array], Array]) -> list[str]:
        """Return the names of the columns in which `test` is true for at least one cell."""
        matching: list[str] = []
        for group, values in self.stacks(names):
            has_match: Array = np.logical_or.reduce(test(values), axis=1)
            matching += compress(names[group], has_match)
        return matching

    def names_with_missing(self, names: Iterable[str]) -> list[str]:
        """Return those of the named columns that have a missing value, with the numeric ones first."""
        coded: list[str] = []
        numbers: list[str] = []
        for name in names:
            (coded if self.columns[name].has_levels else numbers).append(name)
        return self.names_where(numbers, np.isnan) + self.names_where(coded, lambda codes: codes < 0)

    def matrix(self, names: Iterable[str] | None = None) -> Array:
        """Return a new float64 matrix in column-major order, which is how both this table and LAPACK store data."""
        columns = self.columns.values() if names is None else [self.columns[name] for name in names]
        if not columns:
            return np.empty((len(self), 0))
        return stacked([column.values for column in columns], np.float64).T


def stacked(arrays: Sequence[Array], dtype: type | None = None) -> Array:
    """Return a new 2-D array whose rows are these arrays. For short ones, this is much quicker than `np.stack`."""
    return np.concatenate(arrays, dtype=dtype).reshape(len(arrays), len(arrays[0]))


def claim_name(wanted: str, taken: set[str]) -> str:
    """Return `wanted`, with a numeric suffix if it is taken, and add the result to `taken`."""
    name = wanted
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name
