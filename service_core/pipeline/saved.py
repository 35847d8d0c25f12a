"""The fitted pipeline: readable JSON that transforms new rows with training statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import numpy as np
from pydantic import Discriminator, Tag

from service_core.documents.base import Document
from service_core.documents.datasets import ColumnSchema, ReadOptions
from service_core.documents.notices import Notice
from service_core.documents.tables import OnInvalid, Stage
from service_core.formats.raw_table import RawTable
from service_core.formats.values.labels import is_whole
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.loop import FittedSteps, apply_all, require_finite
from service_core.pipeline.monitoring import InputColumn, departures, refuse_percent_fractions, training_summary
from service_core.pipeline.new_rows import Expected, read_new_rows
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.roles import with_notes
from service_core.pipeline.spec import CLEANING_STEPS, FITTED_STEPS, SHAPING_STEPS
from service_core.problems import counted, listed, notice
from service_core.steps.base import Learned
from service_core.steps.clean import CleanRule, Repair
from service_core.table import Column, Table

_LEARNED = [*CleanRule.learns, *(kind for rule in FITTED_STEPS.values() for kind in rule.learns)]
_CLASS_NAMES = {
    (step, method): kind.__name__
    for kind in _LEARNED
    for step in get_args(kind.model_fields["step"].annotation)
    for method in get_args(kind.model_fields["method"].annotation)
}


def _class_name(value: Any) -> str | None:
    if isinstance(value, dict):
        return _CLASS_NAMES.get((str(value.get("step")), str(value.get("method"))))
    return type(value).__name__


if TYPE_CHECKING:
    LearnedStep = Learned
else:
    # Tagged, so that a faulty step is reported once and not against every class in the union.
    LearnedStep = Annotated[
        reduce(or_, (Annotated[kind, Tag(kind.__name__)] for kind in _LEARNED)),
        Discriminator(_class_name, custom_error_type="step", custom_error_message="Unknown `step` or `method`"),
    ]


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
    outputs: list[str]
    """The feature columns that come out."""
    steps: list[LearnedStep]
    """Every rule that ran, in order."""

    @classmethod
    def assemble(cls, prepared: Prepared, train: Table, fit: FittedSteps, outputs: list[str]) -> "FittedPipeline":
        roles = prepared.roles
        role_of = dict.fromkeys(roles.ids, "id")
        role_of |= dict.fromkeys(roles.helpers, "helper")
        role_of |= dict.fromkeys(roles.features, "feature")
        if prepared.target:
            role_of[prepared.target.name] = "target"
        steps = [*prepared.repairs, *fit.cleaning, *fit.shaping]
        inputs = []
        for name, role in role_of.items():
            schema = prepared.schemas[name]
            looked_up = (
                {level for step in steps for level in step.levels_looked_up(name)} if schema.type == "text" else None
            )
            summary = training_summary(train[name], looked_up) if role in ("feature", "helper") else {}
            inputs.append(InputColumn(**schema.model_dump(), role=role, note=roles.notes.get(name), **summary))
        return cls(format_version=2, inputs=inputs, outputs=outputs, steps=steps)

    def _names(self, *roles: str) -> list[str]:
        return [column.name for column in self.inputs if column.role in roles]

    def _steps(self, *steps: str) -> list[Learned]:
        return [learned for learned in self.steps if learned.step in steps]

    @cached_property
    def required(self) -> dict[str, None]:
        """The columns that new rows must have, as an ordered set."""
        return dict.fromkeys(self._names("feature", "helper"))

    @cached_property
    def _repairs(self) -> list[Repair]:
        return [learned for learned in self.steps if isinstance(learned, Repair)]

    @cached_property
    def _fit(self) -> FittedSteps:
        return FittedSteps(
            levels={column.name: column.levels for column in self.inputs if column.levels is not None},
            helpers=frozenset(self._names("helper")),
            cleaning=self._steps(*CLEANING_STEPS),
            shaping=self._steps(*SHAPING_STEPS),
            tells_variants_apart=self.format_version > 1,
        )

    @cached_property
    def _expected(self) -> Expected:
        notes = {column.name: column.note for column in self.inputs if column.note}
        return Expected(self.inputs, self.required, self._names("id"), notes)

    def transform(
        self, raw: RawTable, options: ReadOptions, stage: Stage = "model_ready", on_invalid: OnInvalid = "error"
    ) -> Transformed:
        """N rows for N, in order."""
        log = ChangeLog()
        rows, notices = read_new_rows(raw, self._expected, options, on_invalid, log)
        is_sheet = raw.report.format == "xlsx"
        if is_sheet or self.format_version > 1:
            refuse_percent_fractions(self.inputs, rows, log, is_sheet=is_sheet)
        rows, violations = replay_repairs(self._repairs, rows, log)
        table = self._fit.align(rows.only(with_notes(self.required, self._expected.notes)), log)
        notices += violations + departures([column for column in self.inputs if column.role == "feature"], table)
        with np.errstate(all="ignore"):
            table = self._fit.clean(table, log)
            if stage == "model_ready":
                table = self._fit.shape(table)
        require_finite(table)
        return Transformed(self.with_ids_and_target(table, rows), raw.notices + notices, log.cell_counts())

    def with_ids_and_target(self, features: Table, rows: Table) -> Table:
        """Put the ids before the features and the target after them, where `rows` has them."""
        ids = {name: as_id(rows[name]) for name in self._names("id") if name in rows.columns}
        target = {name: rows[name] for name in self._names("target") if name in rows.columns}
        return features.with_columns(ids | features.columns | target)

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
