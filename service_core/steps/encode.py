"""Categories and dates as numbers."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

import numpy as np
from pydantic import ConfigDict

from service_core.documents.base import Document, optional
from service_core.formats.values.labels import fold_label, sorted_labels
from service_core.formats.values.parsing import note_kind
from service_core.problems import Problem, listed, quoted
from service_core.steps import calendar
from service_core.steps.base import Context, Learned, Rule
from service_core.steps.inner_splits import inner_folds
from service_core.table import GAP_LABEL, Array, Column, Table, claim_name, label_column

OTHER = "other"
_ABSENT = -2  # the code of no row
_MOST_NOTE_FLAGS = 10


def _expand(table: Table, names: Mapping[str, object], encode: Callable[[str], dict[str, Column]]) -> Table:
    """Put each named column's encoded columns in its place."""
    columns: dict[str, Column] = {}
    for name, column in table.columns.items():
        if name in names:
            columns.update(encode(name))
        else:
            columns[name] = column
    return table.with_columns(columns)


def _collapse(table: Table, outputs: list[str], name: str, column: Column) -> Table:
    """Put a decoded column in the place of the columns that encoded it."""
    sources = set(outputs)
    pairs = ((name, column) if key in sources else (key, value) for key, value in table.columns.items())
    return table.with_columns(dict(pairs))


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


def _indicators(name: str, column: Column, max_levels: int, min_frequency: float, taken: set[str]) -> Indicators:
    counts = column.seen_levels()
    fewest = min_frequency * len(column.values) if min_frequency < 1 else min_frequency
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
        return _expand(table, self.columns, lambda name: self.columns[name].encode(table[name], table.sources_of(name)))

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
                table = _collapse(table, outputs, name, labels)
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
        return _expand(
            table, self.columns, lambda name: self.columns[name].encode(_by_kind(table[name]), table.sources_of(name))
        )

    def invert(self, table: Table) -> Table:
        return table.without(
            {output for known in self.columns.values() for output in (*known.levels.values(), known.other)}
        )


def _by_kind(notes: Column) -> Column:
    return notes.relabelled([note_kind(level) for level in notes.levels])


def _note_flags(name: str, notes: Column, taken: set[str]) -> Indicators:
    return _indicators(name, _by_kind(notes), _MOST_NOTE_FLAGS, 0, taken)


class Lookup(Document):
    """A number for each level."""

    levels: dict[str, float]
    """Each level's number."""
    unseen: float
    """The number for any other level."""

    def encode(self, column: Column, sources: tuple[str, ...]) -> Column:
        numbers = [self.levels.get(level, self.unseen) for level in column.levels]
        return Column("encoded", column.per_row(numbers, math.nan), sources=sources)


class LevelCodes(Learned):
    """Ordinal, frequency or target encoding."""

    step: Literal["encode"]
    """The step."""
    method: Literal["ordinal", "frequency", "target"]
    """The method."""
    columns: dict[str, dict[str, Lookup]]
    """Each column's output columns. Target encoding of three or more classes has one for each class."""

    def apply(self, table: Table) -> Table:
        def encode(name: str) -> dict[str, Column]:
            return {
                output: lookup.encode(table[name], table.sources_of(name))
                for output, lookup in self.columns[name].items()
            }

        return _expand(table, self.columns, encode)

    def apply_to_training(self, train: Table, context: Context) -> Table:
        if self.method != "target":
            return self.apply(train)
        folds = inner_folds(train, context)
        if folds.max() < 1:
            detail = "Target encoding needs two or more training rows, groups or times."
            raise Problem("too_few_rows", detail, pointer="/spec/encode")
        targets = _targets(train, context)

        def encode(name: str) -> dict[str, Column]:
            column = train[name]
            encoded = {}
            for output, target in zip(self.columns[name], targets, strict=True):
                values = np.empty(len(train))
                for fold in range(folds.max() + 1):
                    held = folds == fold
                    means = _shrunk_means(column.take(~held), target[~held])
                    values[held] = column.take(held).per_row(means, math.nan)
                encoded[output] = Column("encoded", values, sources=train.sources_of(name))
            return encoded

        return _expand(train, self.columns, encode)

    def encoded_columns(self) -> list[str]:
        return list(self.columns)

    def levels_looked_up(self, name: str) -> Iterable[str]:
        return [level for lookup in self.columns.get(name, {}).values() for level in lookup.levels]

    def invert(self, table: Table) -> Table:
        for name, lookups in self.columns.items():
            if self.is_reversible and name in table.columns:
                levels = {number: level for level, number in lookups[name].levels.items()}
                table = table.updated({name: label_column(levels.get(v) for v in np.rint(table[name].values).tolist())})
        return table

    @property
    def is_reversible(self) -> bool:
        return self.method == "ordinal"

    @property
    def alters_training_rows(self) -> bool:
        return self.method == "target"


def _targets(train: Table, context: Context) -> list[Array]:
    if context.n_classes > 2:
        return [(train.y == code).astype(float) for code in range(context.n_classes)]
    return [train.y.astype(float)]


def _shrunk_means(column: Column, target: Array) -> Array:
    """Each level's mean target, pulled to the overall mean by empirical Bayes: TargetEncoder's `smooth="auto"`."""
    codes = column.values + 1
    size = len(column.levels) + 1
    counts = np.bincount(codes, minlength=size)
    with np.errstate(invalid="ignore"):
        means = np.bincount(codes, target, size) / counts
        within = np.bincount(codes, (target - means[codes]) ** 2, size) / counts
        trust = target.var() * counts / (target.var() * counts + within)
    shrunk: Array = np.where(np.isnan(trust), target.mean(), trust * means + (1 - trust) * target.mean())[1:]
    return shrunk


class Span(Document):
    """One calendar part. The result is (part - center) / scale."""

    part: calendar.Part
    """The part. Monday is weekday 0, and `hour` counts fractions."""
    center: float
    """What is subtracted: the least training value, or 0 if the scaler is off."""
    scale: float
    """What is divided by: the training range, or 1 if the scaler is off."""


class CalendarParts(Learned):
    """Dates as calendar parts."""

    step: Literal["encode"]
    """The step."""
    method: Literal["calendar"]
    """The method."""
    columns: dict[str, dict[str, Span]]
    """Each column's output columns."""

    def apply(self, table: Table) -> Table:
        def encode(name: str) -> dict[str, Column]:
            parts = calendar.split(table[name].values)
            spans = self.columns[name].items()
            return {
                n: Column("encoded", (parts[s.part] - s.center) / s.scale, sources=table.sources_of(name))
                for n, s in spans
            }

        return _expand(table, self.columns, encode)

    def encoded_columns(self) -> list[str]:
        return list(self.columns)

    def invert(self, table: Table) -> Table:
        for name, spans in self.columns.items():
            parts = {s.part: table[n].values * s.scale + s.center for n, s in spans.items() if n in table.columns}
            if parts.keys() >= {"year", "month", "day"}:
                table = _collapse(table, list(spans), name, Column("datetime", calendar.join(parts)))
        return table


class EncodeRule(Rule):
    """Turn categories and dates into numbers."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    learns = (OneHot, LevelCodes, CalendarParts, NoteFlags)
    encodes = True
    parameters = {
        "none": {},
        "onehot": {"max_levels": 50, "min_frequency": None},
        "ordinal": {"order": None},
        "frequency": {},
        "target": {},
        "calendar": {},
        "notes": {},
    }
    default_method = "onehot"

    method: Literal["none", "onehot", "ordinal", "frequency", "target", "calendar", "notes"] = "onehot"
    """`target` is cross-fitted on training rows. `calendar` is for dates, and is their default. `notes` gives a
    flag for each kind of word or remark among a column's numbers."""
    max_levels: int = optional(ge=2)
    """`onehot`: the most output columns for one category (50). The rarest levels share `<name>=other`."""
    min_frequency: float | None = optional(gt=0)
    """`onehot`: also pool levels with fewer training rows than this count, or this share if it is below 1."""
    order: list[str] | None = optional(min_length=1)
    """`ordinal`: the levels from lowest to highest. Default: the order that the file declares, or else sorted."""

    def suits(self, column: Column) -> bool:
        if self.method == "none":
            return column.holds_labels or column.kind == "datetime"
        if self.method == "notes":
            return column.kind == "note"
        return column.kind == "datetime" if self.method == "calendar" else column.holds_labels

    @property
    def needs_target(self) -> bool:
        return self.method == "target"

    def check_values(self, rows: Table, names: list[str]) -> None:
        if self.order:
            for name in names:
                self._ranks(name, list(rows[name].seen_levels()))

    def added_width(self, rows: Table, names: list[str]) -> int:
        if self.method != "onehot":
            return 0
        return sum(min(len(rows[name].levels), self.max_levels) - 1 for name in names)

    def keeps_leave_one_out_exact(self, train: Table, names: list[str], *, is_penalised: bool) -> bool:
        if self.method != "onehot" or self.min_frequency:
            return False
        # Every level must survive the loss of a row, and none may be pooled by its count.
        counts = [train[name].seen_levels().values() for name in names]
        return all(min(each) > 1 and len(each) <= self.max_levels for each in counts)

    @property
    def is_steady(self) -> bool:
        return not self.needs_target

    def fit(self, train: Table, names: list[str], context: Context) -> Learned:
        taken = context.taken_names(train)
        if self.method == "onehot":
            columns = {
                name: _indicators(name, train[name], self.max_levels, self.min_frequency or 0, taken) for name in names
            }
            message = "The rarest levels of {columns} share one column, `other`. `max_levels` sets how many are kept."
            context.warn("levels_pooled", [name for name in names if columns[name].other], message, "info")
            return OneHot(step="encode", method="onehot", columns=columns)
        if self.method == "calendar":
            spans = {name: _spans(name, train[name], taken, context.scaled) for name in names}
            return CalendarParts(step="encode", method="calendar", columns=spans)
        if self.method == "notes":
            flags = {name: _note_flags(name, train[name], taken) for name in names}
            return NoteFlags(step="encode", method="notes", columns=flags)
        if self.method == "target":
            targets = _targets(train, context)
            lookups = {name: _target_lookups(name, train[name], targets, taken) for name in names}
        else:
            lookups = {name: {name: self._lookup(name, train[name], context)} for name in names}
        return LevelCodes(step="encode", method=self.method, columns=lookups)

    def _lookup(self, name: str, column: Column, context: Context) -> Lookup:
        counts = column.seen_levels()
        if self.method == "ordinal":
            declared = context.schemas[name].order if name in context.schemas else None
            return Lookup(levels=self._ranks(name, list(counts), declared), unseen=-1)
        return Lookup(levels={level: count / len(column.values) for level, count in counts.items()}, unseen=0)

    def _ranks(self, name: str, levels: list[str], declared: list[str] | None = None) -> dict[str, float]:
        """Gaps that were given a level of their own have no rank, unless `order` lists it."""
        levels = [level for level in levels if level != GAP_LABEL]
        order = self.order or list(dict.fromkeys([*(declared or ()), *sorted_labels(levels)]))
        ranks: dict[str, float] = {level: rank for rank, level in enumerate(order)}
        folded = {fold_label(level): rank for level, rank in ranks.items()}
        if unranked := [level for level in levels if fold_label(level) not in folded]:
            detail = f"`order` leaves out {listed(unranked)} of {quoted(name)}. List every level."
            raise Problem("invalid_spec", detail, pointer="/spec/encode")
        return ranks | {level: folded[fold_label(level)] for level in levels if level not in ranks}


def _target_lookups(name: str, column: Column, targets: list[Array], taken: set[str]) -> dict[str, Lookup]:
    seen = column.seen_levels()
    lookups = {}
    for code, target in enumerate(targets):
        means = zip(column.levels, _shrunk_means(column, target).tolist(), strict=True)
        output = name if len(targets) == 1 else claim_name(f"{name}_class_{code}", taken)
        lookups[output] = Lookup(levels={level: mean for level, mean in means if level in seen}, unseen=target.mean())
    return lookups


def _spans(name: str, column: Column, taken: set[str], scaled: bool) -> dict[str, Span]:
    spans = {}
    for part, values in calendar.split(column.present()).items():
        if part != "hour" or values.any():
            # The scaler has already run, and a raw year would swamp every distance and gradient.
            low, high = (values.min(), values.max()) if scaled and len(values) else (0, 1)
            spans[claim_name(f"{name}_{part}", taken)] = Span(part=part, center=low, scale=high - low or 1)
    return spans


DEFAULT_ENCODE = [EncodeRule(method="onehot"), EncodeRule(method="calendar"), EncodeRule(method="notes")]
