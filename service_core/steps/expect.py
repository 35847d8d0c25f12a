"""The `expect` step: data validation rules, such as a range or a unique key, for a job's rows and all new rows.

An `ExpectRule` changes no cell. It returns a mask of the rows that break it, and `pipeline/expectations.py` turns that
into an error or a warning. Rules see the typed, cleaned values and also the file's original cells, because a pattern
must match a number as it was written, and a cell that could not be parsed must not pass as missing.

A `Column` that `has_levels` holds labels, as codes into its distinct `levels`. Any other holds numbers or dates.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property, lru_cache, reduce
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from service_core import limits
from service_core.documents.base import ColumnName, Formula, optional
from service_core.formats.values.cells import Cells, as_text, cell_text
from service_core.formats.values.dates import read_date
from service_core.formats.values.numbers import read_quantity
from service_core.formats.values.parsing import Parsed, Reading
from service_core.labels import aligned_levels
from service_core.problems import listed, number_in_words, quoted
from service_core.steps.base import REQUIRED, Method, SpecError
from service_core.steps.derive import check_formula, columns_read, evaluate
from service_core.steps.duplicates import first_copies
from service_core.steps.formulas.parsing import FormulaError, parse
from service_core.table import Array, Column, Table, as_booleans, join_columns

_MAX_VALUES = 10_000
_MAX_CACHED_CHARACTERS = 100  # the result for a longer text is not cached, which bounds the cache's memory
_COLUMN_RULE_PARAMETERS = {"columns": REQUIRED, "tolerance": 0.0}


class CellsAsRead(NamedTuple):
    """One column of a file, or of a block of its rows, before any rule changed a cell or dropped a row."""

    written: Cells  # the cells as the file has them
    parsed: Parsed  # their typed values, and how each cell was read


class CheckedRows(NamedTuple):
    """The rows that expectations are tested on."""

    table: Table  # after `clean`, `derive` and `duplicates`
    as_read: Mapping[str, CellsAsRead]  # derived columns are absent
    is_training: bool  # true for a job's own rows, and false for new rows that are sent to a saved pipeline
    first_row: int = 0  # the position in the file of the first cell of `as_read`

    @property
    def _positions_as_read(self) -> Array:
        """The position of each row of `table` among the cells of `as_read`."""
        return self.table.index - self.first_row

    def may_be_unreadable(self, name: str) -> bool:
        """Whether `unreadable` can find anything. It cannot if the column came typed, or had only plain values."""
        return name in self.as_read and self.as_read[name].parsed.text is not None

    def unreadable(self, name: str) -> Array:
        """Return a mask of the cells that had content, but could not be read as their column's type."""
        if not self.may_be_unreadable(name):
            return np.zeros(len(self.table), dtype=bool)
        # WORD is text without a value, and FOREIGN is a number in a unit that cannot be converted.
        was_unreadable = self.as_read[name].parsed.rows(Reading.WORD, Reading.FOREIGN)[self._positions_as_read]
        return np.asarray(was_unreadable & self.table[name].missing())

    def text(self, name: str) -> Column:
        """Return a column as text. Numbers and dates are spelt as in the file, unless a rule has changed them."""
        column = self.table[name]
        if name not in self.as_read or (column.has_levels and not self.may_be_unreadable(name)):
            return _plain_text(column)
        original_cells, parsed = self.as_read[name]
        uses_original = self.unreadable(name)
        if not column.has_levels:
            uses_original = uses_original | (parsed.column.values[self._positions_as_read] == column.values)
        original_text = _plain_text(original_cells.take(self._positions_as_read))
        original_text = original_text.relabelled([level.strip() for level in original_text.levels])
        if uses_original.all():
            return original_text
        # Joining gives both versions one set of level codes. Each row then takes its code from one of the two halves.
        both = join_columns([original_text, _plain_text(column.blanked(uses_original))])
        return both.with_values(np.where(uses_original, *np.split(both.values, 2)))


def _plain_text(cells: Cells) -> Column:
    """Convert cells to a column of texts. A date at midnight is written without its time."""
    text = as_text(cells)
    if isinstance(cells, Column) and cells.kind == "datetime":
        return text.relabelled([level.removesuffix("T00:00:00") for level in text.levels])
    return text


class ExpectRule(Method):
    """A rule that the data must meet, in the job and in all new rows.

    It sees the values after `clean` and `derive`, and before any imputation. A missing value passes every rule except
    `not_null`.
    """

    # Each method's parameters and their defaults. The base class fills these in, and refuses those of other methods.
    parameters = {
        "not_null": _COLUMN_RULE_PARAMETERS,
        "unique": _COLUMN_RULE_PARAMETERS,
        "range": _COLUMN_RULE_PARAMETERS | {"min": None, "max": None},
        "values": _COLUMN_RULE_PARAMETERS | {"values": REQUIRED},
        "pattern": _COLUMN_RULE_PARAMETERS | {"pattern": REQUIRED},
        "formula": {"formula": REQUIRED, "tolerance": 0.0},
        "row_count": {"min": None, "max": None},
    }

    method: Literal["not_null", "unique", "range", "values", "pattern", "formula", "row_count"]
    """What is expected. `unique` is over the listed columns together. `row_count` is tested by jobs and `check`."""
    columns: list[ColumnName] | None = optional(min_length=1)
    """The columns to test. A row fails if any of them does."""
    min: float | str | None = optional()
    """`range`: the lowest allowed number or ISO date. `row_count`: the fewest rows."""
    max: float | str | None = optional()
    """`range`: the highest allowed number or ISO date. `row_count`: the most rows."""
    values: list[bool | float | str] = optional(min_length=1, max_length=_MAX_VALUES)
    """`values`: the allowed values. Labels match whatever their case and spacing."""
    pattern: str = optional(max_length=limits.FORMULA_CHARACTERS)
    """`pattern`: a regular expression in RE2's syntax that must match the whole cell, as it is written."""
    formula: Formula = optional()
    """`formula`: a condition such as `end >= start`, in the language of `derive`."""
    tolerance: float = optional(ge=0, lt=1)
    """The share of the rows that may fail. Default 0."""
    severity: Literal["error", "warning"] = Field(default="error")
    """`error` refuses the rows. `warning` lets them through with the warning `expectation_failed`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.method in ("range", "row_count"):
            self._check_bounds()
        try:
            if self.method == "formula":
                parse(self.formula)
            if self.method == "pattern":
                # Checked on its own too, since `a)(b` would be valid within the anchoring group.
                pc.match_substring_regex(pa.array([""]), self.pattern)
                self._matches([""])
        except FormulaError as error:
            raise ValueError(str(error)) from None
        except pa.ArrowInvalid as error:
            raise ValueError(f"{error}. The pattern's syntax is RE2's, which has no look-around.") from None
        return self

    def _check_bounds(self) -> None:
        bounds = [bound for bound in (self.min, self.max) if bound is not None]
        if self.method == "row_count" and (not bounds or self._has_date_bounds):
            raise ValueError("`row_count` needs `min` or `max`, as numbers.")
        if not bounds or any(map(math.isnan, self._bounds)):
            raise ValueError("A range needs `min` or `max`: numbers, or ISO dates such as 2024-01-31.")
        if len({isinstance(bound, str) for bound in bounds}) > 1:
            raise ValueError("`min` and `max` must both be numbers, or both be dates.")
        if self._bounds[0] > self._bounds[1]:
            raise ValueError("`min` is above `max`.")

    @property
    def _has_date_bounds(self) -> bool:
        return isinstance(self.min, str) or isinstance(self.max, str)

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        """The lower and the upper bound as numbers. An absent bound is infinite, and an unreadable date is NaN."""
        low, high = (read_date(bound) if isinstance(bound, str) else bound for bound in (self.min, self.max))
        return -math.inf if low is None else low, math.inf if high is None else high

    @cached_property
    def names(self) -> list[str]:
        """The columns that the rule reads."""
        return list(columns_read(self.formula) if self.method == "formula" else dict.fromkeys(self.columns or ()))

    @property
    def reads_spelling(self) -> bool:
        """Whether the rule needs numbers and dates as the file spelt them."""
        return self.method == "pattern"

    def formula_errors(self, column_names: Collection[str]) -> Iterator[SpecError]:
        """Report the unknown columns and functions of a formula."""
        if self.method == "formula":
            try:
                check_formula(self.formula, column_names)
            except FormulaError as error:
                yield SpecError("formula", str(error))

    def type_errors(self, rows: CheckedRows) -> Iterator[SpecError]:
        """Yield an error if a range or a formula does not suit the types of its columns."""
        kinds = {name: rows.table[name].kind for name in self.names}
        required_kind, noun = ("datetime", "dates") if self._has_date_bounds else ("number", "numbers")
        if self.method == "range" and (unsuited := [name for name, kind in kinds.items() if kind != required_kind]):
            message = f"This range is of {noun}, which {listed(unsuited)} does not hold. Set its `type` in `columns`."
            yield SpecError("columns", message)
        if self.method == "formula":
            try:
                self._formula_failures(rows)
            except FormulaError as error:
                yield SpecError("formula", str(error))

    def failures(self, rows: CheckedRows) -> Array:
        """Return a mask of the rows that break the rule. It is all false for `row_count`, which tests no single row."""
        if self.method == "formula":
            return self._formula_failures(rows)
        if self.method == "unique":
            return self._repeats(rows)
        masks = [self._cell_failures(rows, name) for name in self.names if name in rows.table.columns]
        return reduce(np.logical_or, masks) if masks else np.zeros(len(rows.table), dtype=bool)

    def offending_columns(self, rows: CheckedRows) -> list[str]:
        """Return the columns to blame, given rows that break the rule."""
        if self.method in ("formula", "unique"):
            return self.names
        return [name for name in self.names if name in rows.table.columns and self._cell_failures(rows, name).any()]

    def _cell_failures(self, rows: CheckedRows, name: str) -> Array:
        """Return a mask of one column's cells that break a rule about single cells."""
        column = rows.table[name]
        if self.method == "not_null":
            return column.missing()
        if self.method == "range":
            is_broken: Array = (column.values < self._bounds[0]) | (column.values > self._bounds[1])
        elif self.method == "values":
            is_broken = self._is_unlisted(column)
        else:
            text = rows.text(name)
            is_broken = text.per_row(~self._matches(list(text.levels)), missing=False)
        return is_broken | rows.unreadable(name) if rows.may_be_unreadable(name) else is_broken

    def rows_out_of_bounds(self, n_rows: int) -> int:
        """For `row_count`, return how many rows too few or too many there are."""
        low, high = self._bounds
        return math.ceil(max(low - n_rows, n_rows - high, 0))

    def _matches(self, texts: list[str]) -> Array:
        """Return a mask of the texts that the rule's pattern matches in full."""
        # Arrow compiles the pattern anew on every call, which is most of the cost for a one-row request.
        is_cacheable = len(texts) == 1 and len(texts[0]) <= _MAX_CACHED_CHARACTERS
        return (_cached_full_matches if is_cacheable else _full_matches)(self.pattern, tuple(texts))

    @cached_property
    def _allowed_labels(self) -> dict[str, int]:
        """The allowed values as text, each with a dummy count, since `aligned_levels` takes counts."""
        return {cell_text(value).strip(): 1 for value in self.values}

    def _is_unlisted(self, column: Column) -> Array:
        """Return a mask of the cells that are neither missing nor among the allowed values."""
        if column.has_levels:
            # Labels are respelt as the allowed value that they match. `strict_spelling` keeps apart allowed values that
            # differ only in spelling, such as AA and Aa, and restores the lost zeros of a code such as 02134.
            aligned = aligned_levels(column, self._allowed_labels, strict_spelling=True)
            return aligned.per_row([level not in self._allowed_labels for level in aligned.levels], missing=False)
        read: Callable[[str], float] = read_date if column.kind == "datetime" else _read_number
        allowed = [read(value) if isinstance(value, str) else float(value) for value in self.values]
        return np.asarray(~(np.isin(column.values, allowed) | column.missing()))

    def _repeats(self, rows: CheckedRows) -> Array:
        """Return a mask of the rows whose key has already occurred in an earlier row."""
        if len(rows.table) < 2:
            return np.zeros(len(rows.table), dtype=bool)
        key, is_known = self.key_of(rows)
        return np.asarray(is_known & (first_copies(key) != np.arange(len(rows.table))))

    def key_of(self, rows: CheckedRows) -> tuple[list[Column], Array]:
        """For `unique`, return the columns to compare, and a mask of the rows whose key is complete.

        Each key column gives two: its typed values, and the text of its unreadable cells.
        """
        key = []
        is_known = np.ones(len(rows.table), dtype=bool)
        for name in self.names:
            # An id such as A-17 among numbers has no value, but can be repeated all the same.
            is_unreadable = rows.unreadable(name)
            no_text = Column("text", np.full(len(rows.table), -1, dtype=np.int32))
            key += [rows.table[name], rows.text(name).blanked(~is_unreadable) if is_unreadable.any() else no_text]
            is_known &= is_unreadable | ~rows.table[name].missing()
        return key, is_known

    def _formula_failures(self, rows: CheckedRows) -> Array:
        """Return a mask of the rows in which the formula is false. A row in which it has no value passes."""
        # A label that a function cannot read is an error in a job's own rows, and counts as missing in new rows.
        result = as_booleans(evaluate(self.formula, rows.table, is_training=rows.is_training))
        if rows.is_training and (result.has_levels or not np.isin(result.present(), (0, 1)).all()):
            raise FormulaError(0, "An expectation's formula must be a condition, such as end >= start.")
        return np.asarray(result.values == 0)

    def description(self) -> str:
        """Say what the rule expects, as a clause."""
        subject = listed(self.names, 10)
        if self.method == "not_null":
            return f"{subject} must not be missing"
        if self.method == "unique":
            return f"{subject} must be unique" + (" together" if len(self.names) > 1 else "")
        if self.method == "values":
            return f"{subject} must be one of {listed(self._allowed_labels, 10)}"
        if self.method == "pattern":
            return f"{subject} must match {quoted(self.pattern)}"
        if self.method == "formula":
            return f"{quoted(self.formula)} must hold"
        sides = {"at least": self.min, "at most": self.max}
        bounds = [f"{side} {_format_bound(bound)}" for side, bound in sides.items() if bound is not None]
        return f"{subject or 'The number of rows'} must be {' and '.join(bounds)}"


def _full_matches(pattern: str, texts: tuple[str, ...]) -> Array:
    """Return a mask of the texts that the pattern matches in full. RE2 takes linear time, whatever the pattern."""
    is_match = pc.match_substring_regex(pa.array(texts, pa.large_string()), f"^(?:{pattern})$")
    return np.asarray(is_match.to_numpy(zero_copy_only=False))


_cached_full_matches = lru_cache(maxsize=10_000)(_full_matches)


def _read_number(text: str) -> float:
    """Read a number, taking a point as the decimal mark. Return NaN if the text has none."""
    quantity = read_quantity(text)
    return quantity.value_if_point if quantity else math.nan


def _format_bound(bound: float | str) -> str:
    return bound if isinstance(bound, str) else number_in_words(bound)
