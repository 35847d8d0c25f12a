"""A separate test dataset, read as new rows are and checked against the training rows."""

from dataclasses import replace

import numpy as np

from service_core.documents.datasets import ReadOptions
from service_core.documents.notices import Notice, Severity
from service_core.formats.dataset import Dataset
from service_core.formats.raw_table import RawTable
from service_core.formats.values.cells import as_text
from service_core.pipeline.loop import FittedSteps
from service_core.pipeline.new_rows import Expected, read_new_rows
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.roles import note_columns
from service_core.pipeline.saved import replay_repairs
from service_core.problems import Problem, counted, listed, notice, quoted
from service_core.steps.derive import Formulas, derive, sources_of
from service_core.steps.duplicates import first_copies, repeats_are_ordinary
from service_core.table import Table, join_columns


def read_test_dataset(dataset: Dataset, prepared: Prepared, formulas: Formulas) -> tuple[Table, list[Notice]]:
    """Every row is kept. Its `target` is NaN or -1 where a row has none, and None if no row has one."""
    read = dataset.summary.read
    roles = prepared.roles
    options = ReadOptions(day_first=read.day_first, missing_values=read.missing_values)
    cells = {name: dataset.cells(name) for name in dataset.table.columns}
    raw = RawTable(
        cells, len(dataset.table), read, declared={column.name: column for column in dataset.summary.columns}
    )
    schemas = [schema for name, schema in prepared.schemas.items() if name not in formulas]
    required = [name for name in roles.features + roles.helpers if name not in formulas] + sources_of(formulas)
    expected = Expected(schemas, required, roles.ids, note_columns(prepared.table))
    try:
        rows, notices = read_new_rows(raw, expected, options, "missing", prepared.log.of_test_dataset())
    except Problem as problem:
        raise problem.at("/test_dataset_id", "The test dataset: ") from None
    rows, broken = replay_repairs(prepared.repairs, rows, prepared.log.of_test_dataset())
    sources = prepared.table.only(sources_of(formulas))
    levels = {name: sources[name].seen_levels() for name in sources.names_of("category")}
    rows = derive(FittedSteps(levels, frozenset(), [], []).align(rows), formulas)
    notices = [item.model_copy(update={"message": f"In the test dataset: {item.message}"}) for item in notices + broken]
    notices += _overlap(prepared.table, rows)

    target = prepared.target
    if target is None or target.name not in rows.columns or (gaps := rows[target.name].missing()).all():
        return rows, notices
    y = target.encode(rows[target.name])
    if target.classes and (unknown := (y < 0) & ~gaps).any():
        detail = (
            f"The test dataset has {listed(as_text(rows[target.name].take(unknown)).seen_levels())} in "
            f"{quoted(target.name)}, which training does not. If it is another spelling, add a `map` rule to `clean`."
        )
        raise Problem("bad_target", detail, pointer="/test_dataset_id")
    if gaps.any():
        message = f"{counted(int(gaps.sum()), 'test row')} have no target. They are transformed, but not scored."
        notices.append(notice("rows_left_out", message, [target.name], "info"))
    return replace(rows, target=y), notices


def _overlap(train: Table, test: Table) -> list[Notice]:
    shared = [name for name, column in test.columns.items() if column.has_levels == train[name].has_levels]
    both = Table({name: join_columns([train[name], test[name]]) for name in shared}, np.arange(len(train) + len(test)))
    first = first_copies(list(both.columns.values()))
    rows = np.flatnonzero(first[len(train) :] < len(train)).tolist()
    if not rows:
        return []
    by_chance = repeats_are_ordinary(both.take(first == both.index))
    effect = (
        "Many other rows are nearly alike too, so chance explains that."
        if by_chance
        else "They flatter the test scores."
    )
    message = f"{counted(len(rows), 'test row')} are in the training data too (rows {listed(rows)}). {effect}"
    severity: Severity = "info" if by_chance else "serious" if len(rows) > 0.05 * len(test) else "warning"
    return [notice("train_test_overlap", message, (), severity)]
