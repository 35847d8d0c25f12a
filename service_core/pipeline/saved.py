"""The fitted pipeline: readable JSON that transforms new rows with training statistics, and holds the model.

A job ends by building one with `FittedPipeline.assemble`. The `transform`, `predict` and `check` operations then take
new rows through two phases. The first, a `Preparation`, repeats what the job did before its split: parsing, `clean`
rules, formulas and expectations. The second, `fitted_steps`, imputes, scales and encodes.

The output has two stages: `cleaned` (original units and labels) and `model_ready` (the features that the model gets).

Each input has a role. Besides the `feature`, `id` and `target` columns, a `helper` is no feature but is consulted by a
rule, a `source` is read by a formula, and an `other` column is only passed along. An input's `note` names an extra
column that keeps the words found among its numbers or dates, such as `refused`. Its `levels` are its
training labels with their counts, and its `spread` is the histogram of its training numbers or dates.
"""

from functools import cached_property
from typing import Literal

from service_core import limits
from service_core.documents.base import Document, optional
from service_core.documents.new_rows import NewRowsOptions
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.pipeline.batch import Batch
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.decimal_marks import Range
from service_core.pipeline.drift import DriftCounts
from service_core.pipeline.expectations import StoredDuplicates, checked_inputs, refuse_failures
from service_core.pipeline.inputs import InputColumn, Role, training_summary
from service_core.pipeline.learned import LearnedStep
from service_core.pipeline.loop import FittedSteps, known_levels
from service_core.pipeline.new_rows import Expected
from service_core.pipeline.output_columns import OutputAssembler
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.reading_choices import ReadingChoices
from service_core.pipeline.replay import NewRows, Preparation
from service_core.pipeline.roles import note_columns, with_notes
from service_core.pipeline.saved_model import SavedModel
from service_core.pipeline.unseen_values import SeenValues, missing_input_warnings
from service_core.row_warnings import RowWarning, as_notices
from service_core.steps.base import Learned
from service_core.steps.clean import Repair
from service_core.steps.derive import formulas_needed_for, sources_of
from service_core.steps.encodings.multi_label import MultiLabel
from service_core.steps.expect import ExpectRule
from service_core.table import Table

# The roles of the columns that may hold codes such as 02134. A numeric target is always a quantity.
_COPIED_ROLES: tuple[Role, ...] = ("feature", "helper", "source", "id", "other")


class FittedPipeline(Document):
    """Everything that was learned from the training rows. It is enough to recompute any output cell by hand."""

    format_version: Literal[1, 2, 3]
    """The version of this format. New pipelines have 3."""
    inputs: list[InputColumn]
    """The columns that are read or derived, with the way each is read."""
    derive: dict[str, str] | None = optional(max_length=limits.FORMULAS)
    """The formulas of the derived columns, which run after the `clean` rules."""
    expect: list[ExpectRule] | None = optional(max_length=limits.RULES)
    """The rules that new rows must meet."""
    duplicates: StoredDuplicates | None = optional()
    """How the job found repeated rows. It is stored only with `expect`, whose rules skip such rows."""
    outputs: list[str]
    """The feature columns of the `model_ready` stage."""
    steps: list[LearnedStep]
    """Every fitted rule, in the order in which they run."""
    skipped_when_cleaning: list[int] | None = optional()
    """The positions in `steps` that the `cleaned` stage skips. They are the default imputation of a job without a
    target, which only `model_ready` needs."""
    model: SavedModel | None = optional()
    """The model, if the job had a target."""

    @classmethod
    def assemble(
        cls, prepared: Prepared, train: Table, fit: FittedSteps, outputs: list[str], model: SavedModel | None = None
    ) -> "FittedPipeline":
        """Build the pipeline of a finished fit.

        `prepared` is the outcome of the job's first phase, and `fit` that of its second. `train` holds the training
        rows, with all prepared columns.
        """
        # In running order: the `clean` rules, then outliers and imputation, then scaling, encoding and the rest.
        steps = [*prepared.repairs, *fit.cleaning, *fit.shaping]
        skipped = [position for position, step in enumerate(steps) if fit.skips_when_cleaning(step)]
        # The members of a blend, which is a weighted average of models, may have steps of their own.
        return cls(
            format_version=3,
            inputs=_describe_inputs(prepared, train, steps + (model.member_steps if model else [])),
            derive=prepared.spec.derive or None,
            expect=prepared.spec.expect_rules() or None,
            duplicates=prepared.duplicates if prepared.spec.expect_rules() else None,
            outputs=outputs,
            steps=steps,
            skipped_when_cleaning=skipped or None,
            model=model,
        )

    def _names_with_role(self, *roles: Role) -> list[str]:
        return [column.name for column in self.inputs if column.role in roles]

    @cached_property
    def required(self) -> dict[str, None]:
        """The columns that new rows must have, as an ordered set."""
        return dict.fromkeys([*self._model_inputs, *self._checked_inputs])

    @cached_property
    def _checked_inputs(self) -> list[str]:
        """The columns of the file that the `expect` rules need."""
        return checked_inputs(self.expect or (), self.derive or {}, self.target_name)

    @cached_property
    def _model_inputs(self) -> dict[str, None]:
        """The columns of the file that the `model_ready` stage is computed from."""
        used = [name for name in self._names_with_role("feature", "helper") if name not in self._needed_formulas]
        return dict.fromkeys(used + sources_of(self._needed_formulas))

    @cached_property
    def features(self) -> list[InputColumn]:
        return [column for column in self.inputs if column.role == "feature"]

    @cached_property
    def monitored(self) -> list[InputColumn]:
        """The columns in which new rows are compared with training: the features, and the sources of formulas."""
        sources = sources_of(self._needed_formulas)
        return [column for column in self.inputs if column.role == "feature" or column.name in sources]

    @cached_property
    def target_name(self) -> str | None:
        return next(iter(self._names_with_role("target")), None)

    @cached_property
    def assembler(self) -> OutputAssembler:
        booleans = [column.name for column in self.inputs if column.boolean]
        return OutputAssembler(self._names_with_role("id"), self.target_name, booleans)

    @cached_property
    def fitted_steps(self) -> FittedSteps:
        levels = {column.name: column.levels for column in self.inputs if column.levels is not None}
        skipped = [step for position, step in enumerate(self.steps) if position in (self.skipped_when_cleaning or ())]
        without_steps = FittedSteps(
            levels,
            helpers=frozenset(self._names_with_role("helper")),
            skipped_when_cleaning=skipped,
            prediction_range=self.model.prediction_range if self.model else None,
            strict_spelling=self.format_version > 1,  # whether labels such as AA and aa can stay distinct
        )
        return without_steps.with_steps(self.steps)

    @cached_property
    def _needed_formulas(self) -> dict[str, str]:
        """The formulas that the `model_ready` stage depends on."""
        return formulas_needed_for(self._names_with_role("feature", "helper", "id"), self.derive or {})

    @cached_property
    def _step_inputs(self) -> list[str]:
        """The columns that the fitted steps take: the features, their note columns and the helpers."""
        notes = {column.name: column.note for column in self.features if column.note}
        return with_notes(self._names_with_role("feature", "helper"), notes)

    @cached_property
    def _monitored_file_inputs(self) -> list[InputColumn]:
        """The monitored columns that come from the file, and not from a formula."""
        return [column for column in self.monitored if column.name in self._model_inputs]

    @cached_property
    def _clipping_steps(self) -> list[Learned]:
        steps = self.steps + (self.model.member_steps if self.model else [])
        return [step for step in steps if step.clips_to_training_range]

    @cached_property
    def _list_encoders(self) -> dict[str, MultiLabel]:
        """The step that encodes each column of lists, such as `email; phone`."""
        steps = self.steps + (self.model.member_steps if self.model else [])
        return {name: step for step in steps if isinstance(step, MultiLabel) for name in step.encoded_columns()}

    @cached_property
    def _minimal_preparation(self) -> Preparation:
        """The preparation of only the columns that the model and the expectations need. It is faster on wide files."""
        named = [name for rule in self.expect or () for name in rule.names]
        columns = [column for column in self.inputs if column.role != "other" or column.name in self.required]
        formulas = formulas_needed_for([*self._needed_formulas, *named], self.derive or {})
        return self._preparation(columns, formulas, returned=self._names_with_role("id"))

    @cached_property
    def _full_preparation(self) -> Preparation:
        return self._preparation(self.inputs, self.derive or {}, returned=self._names_with_role(*_COPIED_ROLES))

    def _preparation(self, columns: list[InputColumn], formulas: dict[str, str], returned: list[str]) -> Preparation:
        """Return the first phase for these columns and formulas. Its `Expected` tells the parser what to read."""
        schemas = [column for column in columns if column.name not in (self.derive or {})]
        expected = Expected(
            schemas,
            required=self._model_inputs,  # these must be present, with readable cells
            checked=self._checked_inputs,  # these must be present, but only the `expect` rules judge their cells
            passed_along=self._names_with_role("id", "other"),  # their unreadable cells are returned as written
            notes={column.name: column.note for column in schemas if column.note},
            # The training range helps to choose the decimal mark of an ambiguous cell, such as `1,250`.
            ranges={column.name: Range(column.spread.min, column.spread.max) for column in schemas if column.spread},
            returned=frozenset(returned),
            checks_percentages=self.format_version > 1,  # whether text files are checked for 0.25 in place of 25%
            names_skip_empty_fields=self.format_version < 3,
        )
        repairs = [step for step in self.steps if isinstance(step, Repair)]  # the fitted `clean` rules
        return Preparation(
            expected,
            repairs,
            formulas,
            spellings=self.fitted_steps,  # used only to give labels their training spelling
            expect=self.expect or (),
            duplicates=self.duplicates,
        )

    def preparation_for(self, raw: RawTable, *, reads_every_column: bool) -> Preparation:
        """Return the preparation for a file whose first block of rows is `raw`.

        With `reads_every_column`, it also reads the columns that neither the model nor an expectation needs.
        """
        # Expectations skip repeated rows, which are compared in all of their columns.
        may_repeat = self.duplicates is not None and (raw.n_rows > 1 or not raw.is_whole_file)
        return self._full_preparation if reads_every_column or may_repeat else self._minimal_preparation

    def read(
        self, raw: RawTable, options: NewRowsOptions, *, reads_every_column: bool = False, enforce: bool = True
    ) -> NewRows:
        """Parse and prepare a whole table for the fitted steps. With `enforce`, a failed expectation is raised."""
        # A `Batch` runs a preparation on a file's blocks of rows, and here the whole table is one block.
        # `ReadingChoices` starts empty, and records the decimal mark or day order that is chosen for each column.
        batch = Batch(self.preparation_for(raw, reads_every_column=reads_every_column), options, ReadingChoices())
        new = batch.read(raw, ChangeLog())
        summary = batch.finish()  # this may refuse unreadable cells, even without `enforce`
        if enforce:
            refuse_failures(summary.expectations)
        return new

    def step_inputs(self, aligned: Table) -> Table:
        """Select the fitted steps' columns from prepared rows, whose labels are `aligned` to the training spelling."""
        return aligned.only(self._step_inputs)

    @cached_property
    def computed_columns(self) -> set[str]:
        """The columns that the fitted steps take or make."""
        return {*self._step_inputs, *self.outputs}

    @cached_property
    def encoded_width(self) -> int:
        """The most columns that the model, or a member of a blend, gets."""
        members = self.model.members if self.model else []
        return max([len(self.outputs), *(len(member.features or ()) for member in members)])

    @cached_property
    def _seen_values(self) -> SeenValues:
        # A new combination of known items is ordinary, so a column of lists is left to its encoder, which tests items.
        return SeenValues([column for column in self.monitored if column.name not in self._list_encoders])

    def unseen_value_warnings(self, aligned: Table) -> list[RowWarning]:
        """Warn about unseen levels, values outside the training range, and missing inputs.

        `aligned` holds prepared rows, whose labels are spelt as in training.
        """
        # A column gets one warning about clipping, however many of a blend's members clip it.
        clipped = {warning.key: warning for step in self._clipping_steps for warning in step.clipping_warnings(aligned)}
        unseen = self._seen_values.warnings(aligned)
        for name, step in self._list_encoders.items():
            unseen += step.unseen_warnings(name, aligned)
        return [*unseen, *clipped.values(), *missing_input_warnings(self._monitored_file_inputs, aligned)]

    def drift_counts(self) -> DriftCounts:
        """Return an empty accumulator, which compares the rows added to it with the training distributions."""
        return DriftCounts(self.monitored, self._needed_formulas)

    def compare_with_training(self, aligned: Table) -> list[Notice]:
        """Warn about unseen values, missing inputs and drift in a table that is entirely in memory."""
        drift = self.drift_counts()
        drift.add(aligned)
        return as_notices(self.unseen_value_warnings(aligned)) + drift.notices()


def _describe_inputs(prepared: Prepared, train: Table, steps: list[Learned]) -> list[InputColumn]:
    """Record every column's role and format. Training values are summarised only for columns that the model uses."""
    roles = prepared.roles
    sources = sources_of(roles.formulas)
    role_of: dict[str, Role] = dict.fromkeys(prepared.assembler.ids, "id")
    role_of |= dict.fromkeys(roles.helpers, "helper")
    role_of |= dict.fromkeys(roles.features, "feature")
    role_of |= {name: "source" for name in sources if name not in role_of}
    if prepared.target:
        role_of[prepared.target.name] = "target"
    role_of |= {name: "other" for name in prepared.schemas if name not in role_of}

    notes = note_columns(train)
    inputs = []
    for name, role in role_of.items():
        column = train[name]
        summary = {}
        if role in ("feature", "helper") or name in sources:
            # Of free text, `known_levels` keeps only the texts that a step looks up.
            summary = training_summary(column, known_levels(name, column, steps) if column.has_levels else {})
        inputs.append(InputColumn(**prepared.schemas[name].model_dump(), role=role, note=notes.get(name), **summary))
    return inputs
