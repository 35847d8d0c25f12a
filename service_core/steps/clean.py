"""The `clean` step, which repairs cells: it merges spellings, replaces values, and enforces ranges and comparisons.

It runs once on the whole table, before the split. `CleanRule` is what the user writes. Its `fit` returns one of the
four kinds of `Repair`, which is stored in the pipeline and applied to new rows too.

If a repair has `rows_to_drop`, a job drops those rows instead of calling `apply`. New rows are never dropped, so they
always go through `apply`, which makes the offending cells missing. `describe` words a repair for the report.

Labels are the values of a category or of free text, and a column's `levels` are its distinct labels. Spellings are
compared by one of two keys. `loose_key` ignores case, spacing, character width and the difference of 3 and 3.0.
`spelling_key` is strict, and can keep case.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from service_core import limits
from service_core.documents.base import ColumnName, optional
from service_core.formats.values.dates import read_date
from service_core.labels import case_has_meaning, loose_key, spelling_key, with_sorted_levels
from service_core.problems import Problem, quoted
from service_core.steps import patterns
from service_core.steps.base import REQUIRED, Learned, Method, ValueFormatter
from service_core.table import Array, Column, Table, label_column

Comparison = Literal["<", "<=", ">", ">=", "==", "!="]
_OPERATORS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne
}  # fmt: skip
_MAX_DESCRIBED_REPLACEMENTS = 6  # for one column, in the report


class Repair(Learned):
    """A `clean` rule in the form in which it is stored and replayed on new rows."""

    changes_cells = True  # so the change log lists the cells that `apply` repairs

    def rows_to_drop(self, table: Table) -> Array | None:
        """Return a mask of the rows that a job drops, or None if this rule only changes cells."""
        return None

    def checked_columns(self) -> list[str]:
        """Return the columns that `rows_to_drop` reads. Only a rule that can drop rows implements this."""
        raise NotImplementedError

    @property
    def is_no_op(self) -> bool:
        """Whether this rule can never change a cell."""
        return False

    @property
    def is_reversible(self) -> bool:
        return False


class Relabelled(Repair):
    """A fitted `labels` or `map` rule, which replaces whole values."""

    step: Literal["clean"]
    """The step."""
    method: Literal["labels", "map"]
    """The method."""
    columns: dict[str, dict[str, str | None]]
    """For each column, what each label becomes. Labels match whatever their case, spacing and width."""
    exact: bool | None = optional()
    """True if labels match only as they are written."""

    @property
    def is_no_op(self) -> bool:
        return self.exact is True and not self.columns

    def apply(self, table: Table) -> Table:
        present = [name for name in self.columns if name in table.columns]
        return table.updated(
            {name: _replace_values(table[name], self.columns[name], exact=bool(self.exact)) for name in present}
        )

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        pairs = [
            f"{quoted(old)} becomes {quoted(new) if new else 'missing'}"
            for old, new in self.columns[name].items()
            if old != new
        ]
        if not pairs:
            return None
        n_omitted = len(pairs) - _MAX_DESCRIBED_REPLACEMENTS
        more = f", and {n_omitted:,} more" if n_omitted > 0 else ""
        return ", ".join(pairs[:_MAX_DESCRIBED_REPLACEMENTS]) + more


def _replace_values(column: Column, replacements: dict[str, str | None], *, exact: bool) -> Column:
    """Replace whole values, where None means missing. Unless `exact`, labels match whatever their case and spacing."""
    if not replacements:
        return column
    if not column.has_levels:
        values = column.values.copy()
        for old, new in replacements.items():
            values[column.values == float(old)] = math.nan if new is None else float(new)
        return column.with_values(values)
    folded = {} if exact else {loose_key(old): new for old, new in replacements.items()}
    labels = [replacements.get(level, folded.get(loose_key(level), level)) for level in column.levels]
    return with_sorted_levels(column.relabelled(labels))


class Replaced(Repair):
    """A fitted `replace` rule, which replaces the matches of a regular expression."""

    model_config = ConfigDict(serialize_by_alias=True)

    step: Literal["clean"]
    """The step."""
    method: Literal["replace"]
    """The method."""
    pattern: str = Field(max_length=limits.FORMULA_CHARACTERS)
    """The regular expression, in RE2's syntax."""
    replacement: str = Field(alias="with", max_length=limits.FORMULA_CHARACTERS, description="What each match becomes.")
    columns: list[str]
    """The columns that it covers."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_pattern(self.pattern, self.replacement)
        return self

    def apply(self, table: Table) -> Table:
        changed = {}
        for name in self.columns:
            if name in table.columns and table[name].has_levels:
                changed[name] = with_sorted_levels(patterns.replaced(table[name], self.pattern, self.replacement))
        return table.updated(changed)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        return f"Matches of {quoted(self.pattern)} become {quoted(self.replacement)}"


def _check_pattern(pattern: str, replacement: str) -> None:
    """Raise `PatternError`, which is a ValueError, unless RE2 accepts both."""
    patterns.replaced(label_column([]), pattern, replacement)


class Bounded(Repair):
    """A fitted `range` rule: the bounds that each column's values must lie within."""

    step: Literal["clean"]
    """The step."""
    method: Literal["range"]
    """The method."""
    action: Literal["missing", "clip", "drop_rows"]
    """What happens outside it. New rows are never dropped: under `drop_rows` the cell becomes missing."""
    columns: dict[str, dict[Literal["min", "max"], float]]
    """Each column's bounds. Dates count in microseconds since 1970."""

    def _bounds(self, table: Table) -> list[tuple[str, float, float]]:
        """Return (name, low, high) for each bounded column that the table has. An absent bound is infinite."""
        present = [(name, bounds) for name, bounds in self.columns.items() if name in table.columns]
        return [(name, bounds.get("min", -math.inf), bounds.get("max", math.inf)) for name, bounds in present]

    def rows_to_drop(self, table: Table) -> Array | None:
        if self.action != "drop_rows":
            return None
        is_outside = np.zeros(len(table), dtype=bool)
        for name, low, high in self._bounds(table):
            is_outside |= (table[name].values < low) | (table[name].values > high)
        return is_outside

    def apply(self, table: Table) -> Table:
        changed = {}
        for name, low, high in self._bounds(table):
            column = table[name]
            if self.action == "clip":
                changed[name] = column.with_values(np.clip(column.values, low, high))
            else:
                changed[name] = column.blanked((column.values < low) | (column.values > high))
        return table.updated(changed)

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        bounds = [
            f"{'at least' if side == 'min' else 'at most'} {show(value)}" for side, value in self.columns[name].items()
        ]
        return f"Must be {' and '.join(bounds)}"

    def checked_columns(self) -> list[str]:
        return list(self.columns)


class Compared(Repair):
    """A fitted `compare` rule: a relation that must hold between two columns."""

    step: Literal["clean"]
    """The step."""
    method: Literal["compare"]
    """The method."""
    action: Literal["missing", "drop_rows"]
    """What happens where it fails. New rows are never dropped: both cells become missing."""
    left: str
    """The column on the left."""
    op: Comparison
    """The relation."""
    right: str
    """The column on the right."""
    columns: list[str]
    """The two columns."""

    def rows_to_drop(self, table: Table) -> Array | None:
        return self._violations(table) if self.action == "drop_rows" else None

    def _violations(self, table: Table) -> Array:
        """Return a mask of the rows in which both values are present and the relation is false."""
        if self.left not in table.columns or self.right not in table.columns:
            return np.zeros(len(table), dtype=bool)
        left, right = table[self.left], table[self.right]
        is_violation: Array = ~(_OPERATORS[self.op](left.values, right.values) | left.missing() | right.missing())
        return is_violation

    def apply(self, table: Table) -> Table:
        is_violation = self._violations(table)
        # Nothing says which of the two cells is the wrong one.
        return table.updated(
            {name: table[name].blanked(is_violation) for name in (self.left, self.right) if is_violation.any()}
        )

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        return f"Must keep {self.left} {self.op} {self.right}"

    def checked_columns(self) -> list[str]:
        return self.columns


class CleanRule(Method):
    """Repair inconsistent values. All rules run, in the order listed, and are replayed on new rows."""

    model_config = ConfigDict(coerce_numbers_to_str=True, serialize_by_alias=True)
    # What `fit` can return, so that a saved pipeline can be read back.
    fitted_classes: ClassVar[tuple[type[Repair], ...]] = (Relabelled, Replaced, Bounded, Compared)
    # Each method's parameters and their defaults. The base class fills these in, and refuses those of other methods.
    parameters = {
        "none": {"columns": None},
        "labels": {"columns": None},
        "map": {"columns": None, "values": REQUIRED},
        "replace": {"columns": None, "pattern": REQUIRED, "with": REQUIRED},
        "range": {"columns": None, "min": None, "max": None, "action": "missing"},
        "compare": {"left": REQUIRED, "op": REQUIRED, "right": REQUIRED, "action": "missing"},
    }

    method: Literal["none", "labels", "map", "replace", "range", "compare"]
    """`labels` gives variants in case, spacing and width their commonest spelling. Unless it names its
    `columns`, it keeps differences of case where they may carry meaning: in short labels such as AA and Aa, and in
    columns of mixed-case codes such as AaBb. `map` replaces whole values, and `replace` the matches of a pattern.
    `range` and `compare` state what must be true."""
    columns: list[ColumnName] | None = optional(min_length=1)
    """The columns to cover. Default: the features that the method suits."""
    values: dict[str, str | None] = optional()
    """`map`: what each value becomes. Null makes it missing."""
    pattern: str = optional(min_length=1, max_length=limits.FORMULA_CHARACTERS)
    """`replace`: a regular expression in RE2's syntax. Start it with `(?i)` to ignore case."""
    replacement: str = optional(
        alias="with",
        max_length=limits.FORMULA_CHARACTERS,
        description="`replace`: what each match becomes. `\\1` is the first group. An emptied cell is missing.",
    )
    min: float | str | None = optional()
    """`range`: the least allowed number, or ISO date."""
    max: float | str | None = optional()
    """`range`: the greatest allowed number, or ISO date."""
    left: ColumnName = optional()
    """`compare`: the column on the left."""
    op: Comparison = optional()
    """`compare`: the relation that good rows satisfy."""
    right: ColumnName = optional()
    """`compare`: the column on the right."""
    action: Literal["missing", "clip", "drop_rows"] = optional()
    """`range`, `compare`: what to do with a violation. Default `missing`; `clip` is only for `range`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.method == "compare" and self.action == "clip":
            raise ValueError("A comparison's `action` is `missing` or `drop_rows`.")
        if self.method == "replace":
            _check_pattern(self.pattern, self.replacement)
        if self.method == "range":
            bounds = self._numeric_bounds()
            if not bounds or not all(map(math.isfinite, bounds.values())):
                raise ValueError("A range needs `min` or `max`: numbers, or ISO dates such as 2024-01-31.")
            if len({type(bound) for bound in (self.min, self.max) if bound is not None}) > 1:
                raise ValueError("`min` and `max` must both be numbers, or both be dates.")
            if bounds.get("min", -math.inf) > bounds.get("max", math.inf):
                raise ValueError("`min` is above `max`.")
        return self

    def _numeric_bounds(self) -> dict[Literal["min", "max"], float]:
        """Return the bounds that are set. A date becomes microseconds since 1970, or NaN if it cannot be read."""
        bounds: dict[Literal["min", "max"], float | str | None] = {"min": self.min, "max": self.max}
        return {
            side: read_date(bound) if isinstance(bound, str) else bound
            for side, bound in bounds.items()
            if bound is not None
        }

    def consulted_columns(self) -> dict[str, str]:
        """Return the columns that the rule reads besides `columns`, keyed by the field that names each."""
        return {"left": self.left, "right": self.right} if self.method == "compare" else {}

    @property
    def merges_spellings(self) -> bool:
        return self.method == "labels"

    @property
    def changes_rows(self) -> bool:
        return self.action == "drop_rows"

    @property
    def blanks_by_comparison(self) -> bool:
        """Whether this is a `compare` rule that makes both cells missing where the comparison fails.

        Each column's cleaned values then depend on the other column, so new rows must have both.
        """
        return self.method == "compare" and self.action == "missing"

    def suits(self, column: Column) -> bool:
        """Whether the rule can be applied to this column. `map` takes a number column only if `columns` names it."""
        if self.method == "range":
            return column.kind == ("datetime" if isinstance(self.min, str) or isinstance(self.max, str) else "number")
        if self.method == "map" and self.columns and column.kind == "number":
            return all(_is_number(text) for pair in self.values.items() for text in pair if text is not None)
        if self.merges_spellings and not self.columns:
            return column.kind == "category"
        return column.holds_labels

    def fit(self, table: Table, names: list[str]) -> Repair:
        """Fit the rule to the columns `names`. A `none` rule only exempts columns from others, and is never fitted."""
        if self.method == "range":
            bounds = dict.fromkeys(names, self._numeric_bounds())
            return Bounded(step="clean", method="range", action=self.action, columns=bounds)
        if self.method == "replace":
            return Replaced.model_validate(self.model_dump() | {"step": "clean", "columns": names})
        if self.method == "map":
            return Relabelled(step="clean", method="map", columns=dict.fromkeys(names, self.values))
        if self.method == "labels" and self.columns:
            spellings = {name: commonest_spellings(table[name], loose_key) for name in names}
            return Relabelled(step="clean", method="labels", columns=spellings)
        if self.method == "labels":
            # The merges are replayed as written, since loose matching would also catch the labels that were kept apart.
            spellings = {name: merges for name in names if (merges := _unambiguous_merges(table[name]))}
            return Relabelled(step="clean", method="labels", columns=spellings, exact=True)
        if table[self.left].has_levels or table[self.left].kind != table[self.right].kind:
            detail = f"{quoted(self.left)} and {quoted(self.right)} must both be numbers, or both be dates."
            raise Problem("invalid_spec", detail, pointer="/spec/clean")
        return Compared(step="clean", columns=[self.left, self.right], **self.model_dump())


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _unambiguous_merges(column: Column) -> dict[str, str | None]:
    """Map spelling variants to the commonest one, but keep apart those whose case may carry meaning, as AA and Aa."""
    return commonest_spellings(column, partial(spelling_key, keeps_case=case_has_meaning(column.levels)))


def commonest_spellings(column: Column, key: Callable[[str], str]) -> dict[str, str | None]:
    """Map each rarer spelling of a label to the commonest one. Ties go to the first in sorted order.

    Two levels are spellings of one label if `key` gives the same result for both.
    """
    keys = {level: key(level) for level in column.levels}
    if len(set(keys.values())) == len(keys):
        return {}
    counts = column.seen_levels()
    best: dict[str, str] = {}
    for level in sorted(counts, key=lambda level: (-counts[level], level)):
        best.setdefault(keys[level], level)
    return {level: best[keys[level]] for level in counts if best[keys[level]] != level}
