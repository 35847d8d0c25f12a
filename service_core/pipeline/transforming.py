"""The `transform` and `inverse_transform` operations of a stored pipeline.

`transform` returns new rows at one of two stages: `cleaned` (repaired and imputed, in the original units and labels) or
`model_ready` (encoded and scaled). `inverse_transform` turns model-ready rows back into the original units.

The fitted steps run in two phases: cleaning gives the first stage, and shaping then gives the second.
`pipeline.steps` lists the steps in running order, and `pipeline.fitted_steps` groups them by phase. `pipeline.inputs`
describes the original columns, and `pipeline.outputs` names the model-ready features. `pipeline.assembler` joins the
steps' results to the columns that bypass them, such as the ids and the target, and restores booleans and integer ids.
"""

import numpy as np

from service_core.documents.datasets import ColumnSchema, ReadOptions
from service_core.documents.new_rows import NewRowsOptions, TransformOptions
from service_core.documents.notices import Notice
from service_core.formats.raw_table import RawTable
from service_core.pipeline.batch import BatchSummary
from service_core.pipeline.blocks import Remarks, RowOperation, Transformed, run_in_memory
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.drift import DriftCounts
from service_core.pipeline.loop import require_finite
from service_core.pipeline.new_rows import Expected, RowReader
from service_core.pipeline.output_columns import with_leading_columns
from service_core.pipeline.reading_choices import ReadingChoices
from service_core.pipeline.replay import NewRows
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.sent_columns import in_sent_order, kept_columns
from service_core.problems import notice
from service_core.row_warnings import as_notices
from service_core.table import Table


def transform(pipeline: FittedPipeline, raw: RawTable, options: TransformOptions) -> Transformed:
    """Transform new rows with the training statistics. There is one output row for each input row, in order."""
    return run_in_memory(Transforming(pipeline, options), raw)


class Transforming(RowOperation[Remarks]):
    """One pass of `transform` over a file. `compute` is called for each block of rows, and then `result` once."""

    options: TransformOptions

    def __init__(self, pipeline: FittedPipeline, options: TransformOptions) -> None:
        # Columns that no model or rule needs are read only if the output may have to include them.
        super().__init__(pipeline, options, reads_every_column=options.stage == "cleaned" or bool(options.keep))
        self._changed_cells: dict[str, dict[str, int]] = {}  # counts by step and column

    def compute(self, new: NewRows) -> Table:
        # `new.rows` is the block after the spec's `clean` rules and formulas, and supplies the columns that no fitted
        # step takes. `new.log` records the changed cells.
        assembler, steps = self.pipeline.assembler, self.pipeline.fitted_steps
        inputs = self.pipeline.step_inputs(new.in_training_spelling)
        with np.errstate(all="ignore"):
            if self.options.stage == "cleaned":
                # Unlike `apply_cleaning`, this skips the default imputation of a job that had no target.
                cleaned_inputs = steps.apply_cleaning_for_output(inputs, new.log)
                table = in_sent_order(assembler.cleaned(new.rows, cleaned_inputs), new)
            else:
                table = assembler.with_ids_and_target(
                    new.rows, steps.apply_shaping(steps.apply_cleaning(inputs, new.log))
                )
        # Only the columns that the fitted steps take or make have to be finite.
        require_finite(table.only(name for name in table.columns if name in self.pipeline.computed_columns))
        new.log.add_cell_counts(self._changed_cells)
        # Cells that their training type cannot hold are returned as they were written, other than in the model's input.
        copied = table if self.options.stage == "cleaned" else table.only(assembler.id_columns(table))
        table = table.updated(new.read.with_unread_cells(copied).columns)
        # `keep` names input columns to copy into the output. At either stage, a name that the rows lack is refused.
        requested_inputs = kept_columns(self.options.keep, new, assembler)
        # The `cleaned` stage has every column already, and `model_ready` has the ids and the target.
        if not requested_inputs or self.options.stage == "cleaned":
            return table
        in_table = (*assembler.ids, assembler.target)
        leading = {name: column for name, column in requested_inputs.items() if name not in in_table}
        return with_leading_columns(table, leading)

    def result(self, summary: BatchSummary, drift: DriftCounts) -> Remarks:
        """Return the whole file's warnings, and its counts of changed cells."""
        return Remarks(summary.notices, self._changed_cells)


def inverse_transform(pipeline: FittedPipeline, raw: RawTable, options: ReadOptions) -> Transformed:
    """Return model-ready rows to their original units and labels, as far as the steps can be inverted."""
    encoded = {name for learned in pipeline.steps for name in learned.encoded_columns()}
    # Model-ready columns are read as numbers, except for labels and dates that no step encoded.
    unencoded = {
        column.name: column for column in pipeline.inputs if column.type != "number" and column.name not in encoded
    }
    schemas = [unencoded.get(name) or ColumnSchema(name=name, type="number") for name in pipeline.outputs]
    schemas += [column for column in pipeline.inputs if column.role in ("id", "target")]
    # A route passes its whole query, whose options for the response `NewRowsOptions` would refuse as unknown.
    read_options = NewRowsOptions(**options.model_dump(include=set(ReadOptions.model_fields)))
    # An id that cannot be read as its type is passed along as written, instead of being refused.
    ids = pipeline.assembler.ids
    expected = Expected(schemas, required=pipeline.outputs, passed_along=ids, returned=ids)
    # `ReadingChoices` records the decimal mark or day order chosen for each column, and any warning about that choice.
    reader = RowReader(expected, read_options, ReadingChoices())
    read = reader.read(raw, ChangeLog())
    reader.refuse_invalid_cells()

    table = read.table.only(pipeline.outputs)
    with np.errstate(all="ignore"):
        for learned in reversed(pipeline.steps):
            table = learned.invert(table)
    require_finite(table)
    in_order = [column.name for column in pipeline.features if column.name in table.columns]
    restored = pipeline.assembler.with_ids_and_target(
        read.table, table.only(dict.fromkeys([*in_order, *table.columns]))
    )
    notices = reader.choices.notices() + as_notices(read.warnings) + _not_invertible_notices(pipeline)
    return Transformed(read.with_unread_cells(restored), notices)


def _not_invertible_notices(pipeline: FittedPipeline) -> list[Notice]:
    lossy = dict.fromkeys(f"{step.step} ({step.method})" for step in pipeline.steps if not step.is_reversible)
    message = (
        f"These steps cannot be undone: {', '.join(lossy)}. Repaired, imputed and clipped cells keep their new "
        "values, dropped columns stay absent, and frequency and target codes stay numbers."
    )
    return [notice("not_invertible", message, severity="info")] if lossy else []
