"""Reading a job's separate test dataset, which the user gives in place of a held-out share of the rows.

The dataset was typed on its own when it was uploaded, and those types may differ from the training dataset's. Its cells
are therefore parsed again under the training types and cleaned by the same rules, just as new rows for a stored
pipeline are. Test rows that also occur in the training data get a warning.

`prepared` is the training data after typing and cleaning, with the fitted `clean` rules as its `repairs`. A helper is a
column that rules need but that is not a feature, and a note column keeps the text of cells such as `<0.5`.
Formulas define the spec's derived columns, and expectations are the data checks in its `expect`.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from service_core.documents.datasets import ColumnSchema, ReadOptions
from service_core.documents.new_rows import NewRowsOptions
from service_core.documents.notices import Notice, Severity
from service_core.formats.arrow import column_to_arrow
from service_core.formats.dataset import Dataset
from service_core.formats.raw_table import RawTable
from service_core.formats.values import dates
from service_core.formats.values.cells import as_text
from service_core.labels import match_names
from service_core.pipeline.batch import Batch, BatchSummary
from service_core.pipeline.dataset_rows import as_raw_table
from service_core.pipeline.decimal_marks import Range
from service_core.pipeline.expectations import checked_inputs, refuse_failures
from service_core.pipeline.loop import FittedSteps
from service_core.pipeline.new_rows import Expected
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.reading_choices import ReadingChoices
from service_core.pipeline.replay import NewRows, Preparation
from service_core.pipeline.roles import note_columns
from service_core.problems import Problem, counted, listed, notice, quoted
from service_core.steps.derive import sources_of
from service_core.steps.duplicates import first_copies, repeats_are_expected_by_chance
from service_core.table import Table, join_columns

_SERIOUS_OVERLAP = 0.05  # the warning is serious if more than this share of the test rows are also training rows


def read_test_dataset(dataset: Dataset, prepared: Prepared) -> tuple[Table, list[Notice]]:
    """Return every row of the test dataset, prepared like the training rows, and the warnings about them.

    The table's `target` is NaN or -1 where a row has none, and is None if no row has one.
    """
    try:
        new, summary = _read_as_new_rows(dataset, prepared)
    except Problem as problem:
        raise problem.at("/test_dataset_id", "The test dataset: ") from None
    refuse_failures(summary.expectations, "In the test dataset: ")
    rows = _with_unread_cells_as_text(new)
    notices = [item.model_copy(update={"message": f"In the test dataset: {item.message}"}) for item in summary.notices]
    notices += _overlap_notices(prepared.table, rows)

    target = prepared.target
    if target is None or target.name not in rows.columns or (is_unlabelled := rows[target.name].missing()).all():
        return rows, notices
    y = target.encode(rows[target.name])  # -1 for a class that is missing, or that training does not have
    if target.classes and (unknown := (y < 0) & ~is_unlabelled).any():
        detail = (
            f"The test dataset has {listed(as_text(rows[target.name].take(unknown)).seen_levels())} in "
            f"{quoted(target.name)}, which training does not. If it is another spelling, add a `map` rule to `clean`."
        )
        raise Problem("bad_target", detail, pointer="/test_dataset_id")
    if is_unlabelled.any():
        n_unlabelled = int(is_unlabelled.sum())
        message = (
            "1 test row has no target. It is transformed, but not scored."
            if n_unlabelled == 1
            else f"{n_unlabelled:,} test rows have no target. They are transformed, but not scored."
        )
        notices.append(notice("rows_left_out", message, [target.name], "info"))
    return replace(rows, target=y), notices


def _read_as_new_rows(dataset: Dataset, prepared: Prepared) -> tuple[NewRows, BatchSummary]:
    """Parse and clean the dataset as one block of new rows. Return it with a summary of warnings and expectations.

    A `Preparation` records what training did before the split. A `Batch` repeats it without dropping a row: it parses
    the cells, applies the `clean` rules, computes the formulas and tests the expectations.
    """
    raw, upload_options = as_raw_table(dataset)
    roles = prepared.roles
    formulas = prepared.spec.derive
    schemas = [_with_proven_day_order(schema, raw) for name, schema in prepared.schemas.items() if name not in formulas]
    required = [name for name in roles.features + roles.helpers if name not in formulas] + sources_of(formulas)
    numbers = {name: prepared.table[name].present() for name in required if prepared.table[name].kind == "number"}
    ranges = {name: Range(values.min(), values.max()) for name, values in numbers.items() if len(values)}
    checked = checked_inputs(prepared.spec.expect_rules(), formulas, prepared.spec.target)
    # The `required` columns, and the `checked` ones that expectations test, must be present. An unreadable cell becomes
    # missing, except in an id. The training `ranges` help to choose the decimal mark of cells such as `1,250`.
    expected = Expected(
        schemas,
        required,
        checked,
        passed_along=roles.ids,
        notes=note_columns(prepared.table),
        ranges=ranges,
        returned=set(roles.ids).difference(required),
    )
    # No step is fitted yet. This `FittedSteps` only gives the labels that formulas read their training spelling.
    sources = prepared.table.only(sources_of(formulas))
    spellings = FittedSteps({name: sources[name].seen_levels() for name in sources.names_of("category")})
    options = NewRowsOptions(**upload_options.model_dump(include=set(ReadOptions.model_fields)), on_invalid="missing")
    preparation = Preparation(
        expected,
        prepared.repairs,
        formulas,
        spellings,
        expect=prepared.spec.expect_rules(),
        duplicates=prepared.duplicates,  # so that the expectations skip repeated rows, as they did in training
    )
    batch = Batch(preparation, options, ReadingChoices())  # no earlier block has chosen a decimal mark or a day order
    change_log = prepared.log.of_test_dataset()  # the job's log, with these row numbers marked as the test dataset's
    return batch.read(raw, change_log), batch.finish()


def _with_unread_cells_as_text(new: NewRows) -> Table:
    """Restore the unreadable cells of id columns. Such a column becomes text, since a stored column has one type."""
    rows = new.read.with_unread_cells(new.rows)
    mixed = rows.only(rows.names_of("mixed")).columns  # those that now hold both typed values and text
    return rows.updated({name: as_text(pa.chunked_array([column_to_arrow(cells)])) for name, cells in mixed.items()})


def _with_proven_day_order(schema: ColumnSchema, raw: RawTable) -> ColumnSchema:
    """Return a date column's schema with the order of day and month that the test cells prove, as 25/03/2024 does.

    Under a training order that differs, the job would silently lose those cells and misread the rest.
    """
    if schema.type != "datetime" or schema.format:
        return schema
    source = match_names([schema.name], raw.columns).get(schema.name)
    proven = dates.proven_day_orders(dates.numeric_dates(as_text(raw.columns[source]).levels)) if source else set()
    return schema.model_copy(update={"day_first": proven.pop()}) if len(proven) == 1 else schema


def _overlap_notices(train: Table, test: Table) -> list[Notice]:
    """Warn about test rows that are also in the training data."""
    # Labels (`has_levels`) cannot be joined to numbers or dates, so an id that became text on one side is left out.
    shared = [name for name, column in test.columns.items() if column.has_levels == train[name].has_levels]
    both = Table({name: join_columns([train[name], test[name]]) for name in shared}, np.arange(len(train) + len(test)))
    # Training rows come first, so a test row is one of them if its first copy lies before the test rows.
    first_copy = first_copies(list(both.columns.values()))
    rows = np.flatnonzero(first_copy[len(train) :] < len(train)).tolist()
    if not rows:
        return []
    distinct_rows = both.take(first_copy == both.index)
    by_chance = repeats_are_expected_by_chance(distinct_rows)
    effect = (
        "Many other rows are nearly alike too, so chance explains that."
        if by_chance
        else "That makes the test scores optimistic."
    )
    verb, noun = ("is", "row") if len(rows) == 1 else ("are", "rows")
    message = f"{counted(len(rows), 'test row')} {verb} in the training data too ({noun} {listed(rows)}). {effect}"
    severity: Severity = "info" if by_chance else "serious" if len(rows) > _SERIOUS_OVERLAP * len(test) else "warning"
    return [notice("train_test_overlap", message, severity=severity)]
