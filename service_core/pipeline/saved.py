"""The fitted pipeline: readable JSON that transforms new rows with training statistics, and holds the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from service_core import limits
from service_core.documents.base import Document, optional
from service_core.documents.datasets import ColumnSchema, ReadOptions
from service_core.documents.notices import Notice
from service_core.documents.tables import OnInvalid, Stage
from service_core.formats.raw_table import RawTable
from service_core.labels import is_whole
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.decimal_marks import Range
from service_core.pipeline.drift import InputColumn, departures, training_summary
from service_core.pipeline.learned import LearnedStep
from service_core.pipeline.loop import FittedSteps, apply_all, known_levels, require_finite
from service_core.pipeline.new_rows import Expected, read_new_rows, refuse_percent_fractions
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.roles import with_notes
from service_core.pipeline.saved_model import SavedModel
from service_core.problems import counted, listed, notice
from service_core.steps.clean import Repair
from service_core.steps.derive import derive, sources_of, undefined_notices
from service_core.table import Column, Table


class NewRows(NamedTuple):
    rows: Table  # all that was read or derived
    aligned: Table  # the same, with labels spelt as in training
    inputs: Table  # what the fitted steps get
    notices: list[Notice]
    log: ChangeLog


@dataclass
class Transformed:
    table: Table
    notices: list[Notice]
    changed: dict[str, dict[str, int]] | None = None


class FittedPipeline(Document):
    """Everything that was learned from the training rows: enough to recompute any cell by hand."""

    format_version: Literal[1, 2]
    """The version of this format. New pipelines have 2."""
    inputs: list[InputColumn]
    """The columns that are read, and how."""
    derive: dict[str, str] | None = optional(max_length=limits.FORMULAS)
    """The formulas of the derived columns, which run after the `clean` rules."""
    outputs: list[str]
    """The feature columns that come out."""
    steps: list[LearnedStep]
    """Every rule that ran, in order."""
    model: SavedModel | None = optional()
    """The model, if the job had a target."""

    @classmethod
    def assemble(
        cls, prepared: Prepared, train: Table, fit: FittedSteps, outputs: list[str], model: SavedModel | None = None
    ) -> "FittedPipeline":
        """`train` has all of the prepared columns."""
        roles = prepared.roles
        sources = sources_of(roles.formulas)
        role_of = {name: "id" for name in roles.ids if name not in prepared.derived or name in roles.formulas}
        role_of |= dict.fromkeys(roles.helpers, "helper")
        role_of |= dict.fromkeys(roles.features, "feature")
        role_of |= {name: "source" for name in sources if name not in role_of}
        if prepared.target:
            role_of[prepared.target.name] = "target"
        steps = [*prepared.repairs, *fit.cleaning, *fit.shaping]
        every_step = steps + [step for member in (model.members if model else ()) for step in member.steps or ()]
        inputs = []
        for name, role in role_of.items():
            column = train[name]
            summary = {}
            if role in ("feature", "helper") or name in sources:
                summary = training_summary(column, known_levels(name, column, every_step) if column.has_levels else {})
            inputs.append(
                InputColumn(**prepared.schemas[name].model_dump(), role=role, note=roles.notes.get(name), **summary)
            )
        return cls(
            format_version=2, inputs=inputs, derive=roles.formulas or None, outputs=outputs, steps=steps, model=model
        )

    def _names(self, *roles: str) -> list[str]:
        return [column.name for column in self.inputs if column.role in roles]

    @cached_property
    def required(self) -> dict[str, None]:
        """The columns that new rows must have, as an ordered set."""
        used = [name for name in self._fitted_inputs if name not in self._formulas]
        return dict.fromkeys(used + sources_of(self._formulas))

    @cached_property
    def features(self) -> list[InputColumn]:
        return [column for column in self.inputs if column.role == "feature"]

    @cached_property
    def watched(self) -> list[InputColumn]:
        """The features and their formulas' sources, which new rows are compared in."""
        sources = sources_of(self._formulas)
        return [column for column in self.inputs if column.role == "feature" or column.name in sources]

    @cached_property
    def target_name(self) -> str | None:
        return next(iter(self._names("target")), None)

    @cached_property
    def _formulas(self) -> dict[str, str]:
        return self.derive or {}

    @cached_property
    def _fitted_inputs(self) -> list[str]:
        return self._names("feature", "helper")

    @cached_property
    def _repairs(self) -> list[Repair]:
        return [learned for learned in self.steps if isinstance(learned, Repair)]

    @cached_property
    def fitted_steps(self) -> FittedSteps:
        levels = {column.name: column.levels for column in self.inputs if column.levels is not None}
        empty = FittedSteps(
            levels, frozenset(self._names("helper")), [], [], tells_variants_apart=self.format_version > 1
        )
        return empty.with_steps(self.steps)

    @cached_property
    def _expected(self) -> Expected:
        notes = {column.name: column.note for column in self.inputs if column.note}
        schemas = [column for column in self.inputs if column.name not in self._formulas]
        ranges = {column.name: Range(column.spread.min, column.spread.max) for column in schemas if column.spread}
        return Expected(schemas, self.required, self._names("id"), notes, ranges)

    def read(self, raw: RawTable, options: ReadOptions, on_invalid: OnInvalid) -> NewRows:
        """New rows up to where the fitted steps take over."""
        log = ChangeLog()
        rows, notices = read_new_rows(raw, self._expected, options, on_invalid, log)
        is_sheet = raw.report.format == "xlsx"
        if is_sheet or self.format_version > 1:
            refuse_percent_fractions(self._expected, rows, log, is_sheet=is_sheet)
        rows, violations = replay_repairs(self._repairs, rows, log)
        aligned = self.fitted_steps.align(rows, log)
        if self._formulas:
            aligned = self.fitted_steps.align(derive(aligned, self._formulas), log)
            rows = rows.updated(aligned.only(self._formulas).columns)
        notices += violations + undefined_notices(aligned, self._formulas) + departures(self.watched, aligned)
        inputs = aligned.only(with_notes(self._fitted_inputs, self._expected.notes))
        return NewRows(rows, aligned, inputs, raw.notices + notices, log)

    def transform(
        self, raw: RawTable, options: ReadOptions, stage: Stage = "model_ready", on_invalid: OnInvalid = "error"
    ) -> Transformed:
        """N rows for N, in order."""
        new = self.read(raw, options, on_invalid)
        with np.errstate(all="ignore"):
            table = self.fitted_steps.clean(new.inputs, new.log)
            if stage == "model_ready":
                table = self.fitted_steps.shape(table)
        require_finite(table)
        return Transformed(self.with_ids_and_target(table, new.rows), new.notices, new.log.cell_counts())

    def ids_of(self, rows: Table) -> dict[str, Column]:
        return {name: as_id(rows[name]) for name in self._expected.ids if name in rows.columns}

    def with_ids_and_target(self, features: Table, rows: Table) -> Table:
        """Put the ids before the features and the target after them, where `rows` has them."""
        target = {name: rows[name] for name in [self.target_name] if name and name in rows.columns}
        return features.with_columns(self.ids_of(rows) | features.columns | target)

    def inverse_transform(self, raw: RawTable, options: ReadOptions) -> Transformed:
        """Model-ready rows back in their original units and labels, as far as the steps allow."""
        encoded = {name for learned in self.steps for name in learned.encoded_columns()}
        unencoded = {c.name: c for c in self.inputs if c.type != "number" and c.name not in encoded}
        schemas = [unencoded.get(name) or ColumnSchema(name=name, type="number") for name in self.outputs]
        schemas += [column for column in self.inputs if column.role in ("id", "target")]
        expected = Expected(schemas, self.outputs, self._names("id"))
        rows, notices = read_new_rows(raw, expected, options, "error", ChangeLog())
        table = rows.only(self.outputs)
        with np.errstate(all="ignore"):
            for learned in reversed(self.steps):
                table = learned.invert(table)
        require_finite(table)
        if lossy := [f"{learned.step} ({learned.method})" for learned in self.steps if not learned.is_reversible]:
            message = (
                f"These steps cannot be undone: {', '.join(dict.fromkeys(lossy))}. Repaired, filled and clipped cells "
                "keep their new values, dropped columns stay absent, and frequency and target codes stay numbers."
            )
            notices.append(notice("not_invertible", message, (), "info"))
        in_order = [name for name in self._names("feature") if name in table.columns]
        return Transformed(
            self.with_ids_and_target(table.only(dict.fromkeys([*in_order, *table.columns])), rows), notices
        )


def as_id(column: Column) -> Column:
    """Whole numbers show as 892, not 892.0."""
    is_integer = column.kind == "number" and not column.missing().any() and is_whole(column)
    return column.with_values(column.values.astype(np.int64)) if is_integer else column


def replay_repairs(repairs: Sequence[Repair], rows: Table, log: ChangeLog) -> tuple[Table, list[Notice]]:
    """Run the `clean` rules on rows that must all be kept."""
    notices = []
    for repair in repairs:
        is_broken = repair.rows_to_drop(rows)
        if is_broken is not None and is_broken.any():
            broken = np.flatnonzero(is_broken).tolist()
            message = (
                f"{counted(len(broken), 'row')} break the '{repair.method}' rule on {listed(repair.checked_columns())} "
                f"(rows {listed(broken)}). New rows are never dropped, so those cells were taken for missing."
            )
            notices.append(notice("rule_broken", message, repair.checked_columns()))
        rows = apply_all([repair], rows, log)
    return rows, notices
