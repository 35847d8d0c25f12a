"""The `encode` step, which turns categories, text and dates into numbers.

`EncodeRule` is what the user writes. It decides which columns a method suits, and its `fit` calls that method's module
in `encodings/`. A level is one distinct value of a category. A note column accompanies a number or date column, and
keeps the text of cells such as `<0.5`. `holds_labels` is true for a category or free text. Throughout, `names` are the
columns that the rule covers.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import ConfigDict

from service_core.documents.base import optional
from service_core.labels import loose_key, sorted_labels
from service_core.problems import Problem, listed, quoted
from service_core.steps.base import Context, Learned, Rule, SpecError
from service_core.steps.encodings.codes import LevelCodes, Lookup, fit_target_lookups, target_vectors
from service_core.steps.encodings.cycles import Cycles, fit_cycles, period_of
from service_core.steps.encodings.dates import CalendarParts, fit_calendar_parts
from service_core.steps.encodings.indicators import NoteFlags, OneHot, fit_indicators, fit_note_flags
from service_core.steps.encodings.multi_label import MultiLabel, count_items, fit_items, likely_separator
from service_core.steps.encodings.text import TextTopics, fit_topics
from service_core.table import MISSING_LABEL, Column, Table

_MANY_LEVELS = 15  # target encoding is suggested for a category with more levels than this


class EncodeRule(Rule):
    """Turn categories, text and dates into numbers."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    # What `fit` can return, so that a saved pipeline can be read back.
    fitted_classes = (OneHot, LevelCodes, CalendarParts, Cycles, TextTopics, NoteFlags, MultiLabel)
    encodes = True  # so the spec's checks count the columns that it covers as numbers, which a model can take
    # The parameters that each method accepts, with their defaults.
    parameters = {
        "none": {},
        "onehot": {"max_levels": 50, "min_frequency": None},
        "multi_label": {"separator": None, "max_levels": 50, "min_frequency": None},
        "ordinal": {"order": None},
        "frequency": {},
        "target": {},
        "calendar": {},
        "cyclic": {"period": None},
        "tfidf": {"n_components": 100},
        "notes": {},
    }
    default_method = "onehot"

    method: Literal[
        "none", "onehot", "multi_label", "ordinal", "frequency", "target", "calendar", "cyclic", "tfidf", "notes"
    ] = "onehot"
    """`target` is cross-fitted on training rows. `calendar` is the default for dates; `cyclic` is for dates too, and
    for the times of day and other numbers that it names. `tfidf` is the default for free text. `notes` gives a flag
    for each kind of word or remark among a column's numbers. `multi_label` gives a flag for each item in cells such as
    `email; phone`, in the `columns` that it names."""
    separator: str | None = optional(min_length=1, max_length=20)
    """`multi_label`: the text between two items. Default: the commonest of `;`, `|`, `,` and a line break."""
    max_levels: int = optional(ge=2)
    """`onehot`, `multi_label`: the most output columns for one input (50). The rarest levels share `<name>=other`."""
    min_frequency: float | None = optional(gt=0)
    """`onehot`, `multi_label`: also pool levels with fewer training rows than this count, or this share if below 1."""
    order: list[str] | None = optional(min_length=1)
    """`ordinal`: the levels from lowest to highest. Default: the order that the file declares, or else sorted."""
    period: float | None = optional(gt=0)
    """`cyclic`: the length of a number's cycle, such as 12 for months or 360 for degrees. A time of day has 24."""
    n_components: int = optional(ge=1, le=500)
    """`tfidf`: the most output columns for one text (100)."""

    def suits(self, column: Column) -> bool:
        """Whether the method applies to this column. Some methods take further kinds if `columns` names them."""
        match self.method:
            case "none":
                return column.holds_labels or column.kind == "datetime"
            case "notes":
                return column.kind == "note"
            case "calendar":
                return column.kind == "datetime"
            case "cyclic":
                return column.kind == "datetime" or (column.kind == "number" and bool(self.columns))
            case "tfidf":
                return column.kind == "text" or (column.holds_labels and bool(self.columns))
        return column.holds_labels

    @property
    def needs_unscaled_input(self) -> bool:
        """Whether the scaler must skip the named columns. A period is given in the column's own units."""
        return self.method == "cyclic"

    @property
    def splits_lists(self) -> bool:
        """Whether the named columns hold lists. They are then features even if most of their cells are distinct."""
        return self.method == "multi_label"

    def spec_errors(self, context: Context) -> Iterator[SpecError]:
        if self.splits_lists and not self.columns:
            yield SpecError("columns", "Name the `columns` whose cells are lists.")
        if self.method == "cyclic" and not self.period:
            numbers = [
                name
                for name in self.columns or ()
                if name in context.schemas and context.schemas[name].type == "number"
            ]
            # `period_of` knows only the period of a column that was read as a time of day, which is 24.
            if without_period := [name for name in numbers if not period_of(name, context)]:
                yield SpecError(
                    "period", f"Give the `period` of {listed(without_period)}, such as 12 for months or 24 for hours."
                )

    def breaks_monotonicity(self, name: str, names: list[str]) -> bool:
        """Whether encoding can break a model's monotone constraint on the column `name`, which is then refused."""
        return name in names and self.method != "ordinal"

    def cost(self, n_rows: int) -> float:
        """Estimate the fitting time for each cell, relative to ridge regression's."""
        return 20 if self.method == "tfidf" and self.columns else 0

    @classmethod
    def alternatives(cls, rules: Sequence[Rule], rows: Table, *, for_linear_model: bool) -> Iterator[tuple[str, Rule]]:
        """Yield (advice in words, rule) for each rule that a job may try, unless the user chose the step's `rules`."""
        if list(rules) != DEFAULT_ENCODE:
            return
        if high_cardinality := [name for name in rows.names_of("category") if len(rows[name].levels) > _MANY_LEVELS]:
            yield "Encode categories of many levels by the target", cls(method="target", columns=high_cardinality)
        if for_linear_model and rows.names_of("datetime"):
            yield "Encode dates as cycles", cls(method="cyclic")

    @property
    def needs_target(self) -> bool:
        return self.method == "target"

    def check_values(self, rows: Table, names: list[str]) -> None:
        """Refuse a level that `order` leaves out, before the job is queued."""
        if self.order:
            for name in names:
                self._ranks(name, list(rows[name].seen_levels()))

    def added_width(self, rows: Table, names: list[str]) -> int:
        """Estimate the number of columns that the rule adds."""
        # The outputs replace their input column, hence each `- 1`.
        if self.method == "tfidf":
            return len(names) * (min(self.n_components, len(rows)) - 1)
        if self.method == "multi_label":
            items = [count_items(rows[name], self.separator or likely_separator(rows[name])) for name in names]
            return sum(min(len(item_counts), self.max_levels) - 1 for item_counts in items)
        if self.method != "onehot":
            return 0
        return sum(min(len(rows[name].levels), self.max_levels) - 1 for name in names)

    def keeps_leave_one_out_exact(self, train: Table, names: list[str], *, is_penalised: bool) -> bool:
        """Whether a linear model's leave-one-out predictions can still be computed from a single fit."""
        if self.method != "onehot" or self.min_frequency:
            return False
        # Every level must survive the loss of a row, and none may be pooled by its count.
        counts = [train[name].seen_levels().values() for name in names]
        return all(min(level_counts) > 1 and len(level_counts) <= self.max_levels for level_counts in counts)

    @property
    def has_low_variance(self) -> bool:
        """Whether the fit varies so little between samples that a linear model's variance can come from a formula."""
        return not self.needs_target

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        """Fit one encoding for each column. A `none` rule only keeps other rules off its columns, and is not fitted."""
        taken = context.taken_names(train)  # the names that a new output column must not use
        if self.method == "onehot":
            columns = {
                name: fit_indicators(name, train[name], self.max_levels, self.min_frequency or 0, taken)
                for name in names
            }
            message = "The rarest levels of {columns} share one column, `other`. `max_levels` sets how many are kept."
            context.warn("levels_pooled", [name for name in names if columns[name].other], message, "info")
            return OneHot(step="encode", method="onehot", columns=columns)
        if self.method == "multi_label":
            settings = (self.separator, self.max_levels, self.min_frequency or 0)
            items = {name: fit_items(name, train[name], *settings, taken) for name in names}
            message = "The rarest items of {columns} share one column, `other`. `max_levels` sets how many are kept."
            context.warn("levels_pooled", [name for name in names if items[name].other], message, "info")
            return MultiLabel(step="encode", method="multi_label", columns=items)
        if self.method == "calendar":
            # The scaler has already run, so if it is on (`context.scaled`), the date parts are scaled here.
            spans = {name: fit_calendar_parts(name, train[name], taken, context.scaled) for name in names}
            return CalendarParts(step="encode", method="calendar", columns=spans)
        if self.method == "cyclic":
            waves = {
                name: fit_cycles(name, train[name], self.period or period_of(name, context), taken) for name in names
            }
            return Cycles(step="encode", method="cyclic", columns=waves)
        if self.method == "tfidf":
            topics = {name: fit_topics(name, train[name], self.n_components, context.seed, taken) for name in names}
            return TextTopics(step="encode", method="tfidf", columns=topics)
        if self.method == "notes":
            flags = {name: fit_note_flags(name, train[name], taken) for name in names}
            return NoteFlags(step="encode", method="notes", columns=flags)
        if self.method == "target":
            targets = target_vectors(train, context)
            lookups = {name: fit_target_lookups(name, train[name], targets, taken) for name in names}
        else:
            lookups = {name: {name: self._fit_lookup(name, train[name], context)} for name in names}
        return LevelCodes(step="encode", method=self.method, columns=lookups)

    def _fit_lookup(self, name: str, column: Column, context: Context) -> Lookup:
        """Return each level's rank for `ordinal`, or its share of the training rows for `frequency`."""
        counts = column.seen_levels()
        if self.method == "ordinal":
            declared = context.schemas[name].order if name in context.schemas else None
            return Lookup(levels=self._ranks(name, list(counts), declared), unseen=-1)
        return Lookup(levels={level: count / len(column.values) for level, count in counts.items()}, unseen=0)

    def _ranks(self, name: str, levels: list[str], declared: list[str] | None = None) -> dict[str, float]:
        """Rank the levels by the rule's `order`, or else by the order that the file `declared` and then by sorting.

        A level that `order` leaves out is refused. The level `missing`, which imputation adds, has no rank unless
        `order` lists it.
        """
        levels = [level for level in levels if level != MISSING_LABEL]
        order = self.order or list(dict.fromkeys([*(declared or ()), *sorted_labels(levels)]))
        ranks: dict[str, float] = {level: rank for rank, level in enumerate(order)}
        # A level also matches another spelling in `order`, such as one in a different case.
        folded = {loose_key(level): rank for level, rank in ranks.items()}
        if unranked := [level for level in levels if loose_key(level) not in folded]:
            detail = f"`order` leaves out {listed(unranked)} of {quoted(name)}. List every level."
            raise Problem("invalid_spec", detail, pointer="/spec/encode")
        return ranks | {level: folded[loose_key(level)] for level in levels if level not in ranks}


# The rules of a spec without `encode`. They cover free text, categories, dates and notes, in that order.
DEFAULT_ENCODE = [EncodeRule(method=method) for method in ("tfidf", "onehot", "calendar", "notes")]
