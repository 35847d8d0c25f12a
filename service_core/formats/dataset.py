"""The last stage of reading a file: from a `RawTable` of untyped cells to a `Dataset` of typed columns.

A dataset also holds the summary that the user sees, and the original text of some columns, so that a pipeline can later
read them as another type. That text is in two places: `original_text` has the columns whose typed values do not
preserve their cells, and `original_upload`, which is loaded only on demand, has other number and date columns.
"""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from service_core.documents.datasets import DatasetColumn, DatasetSummary, ReadOptions
from service_core.documents.notices import Notice
from service_core.formats.raw_table import LabelledCodes, RawTable
from service_core.formats.threads import map_in_threads
from service_core.formats.values.cells import Cells
from service_core.formats.values.conventions import FileConventions
from service_core.formats.values.inference import infer_column
from service_core.formats.values.parsing import Reading
from service_core.formats.values.typed import TypedColumn
from service_core.labels import is_named_like_id
from service_core.problems import listed, notice
from service_core.table import Column, Table

_CARDINALITY_SAMPLE_ROWS = 1_000


class OriginalUpload(NamedTuple):
    """The original cells and options, kept so that a test dataset can be read again under the training types.

    A column that looks numeric here may be a category in training, and its label "3.10" must not become 3.1.
    """

    cells: dict[str, pa.ChunkedArray]  # the text of the number and date columns that `Dataset.original_text` lacks
    options: ReadOptions
    labelled: dict[str, LabelledCodes]  # both forms of the Stata and SPSS columns that have value labels


@dataclass
class Dataset:
    """A typed table, with the summary of how it was read and the original text that typing did not preserve."""

    summary: DatasetSummary
    table: Table
    original_text: dict[str, Column]  # the original text of the columns in which type conversion changed or lost a cell
    original_upload: OriginalUpload | None  # loaded from storage only on demand; version 0.1.0 did not store it

    def cells(self, name: str) -> Cells:
        """Return a column's original text if type conversion changed or lost a cell, and otherwise its values."""
        return self.original_text[name] if name in self.original_text else self.table[name]


def build_dataset(raw: RawTable, options: ReadOptions) -> Dataset:
    """Infer each column's type, parse its cells, and summarise the columns, the guessed options and the warnings."""
    # Find the decimal mark that each column's cells prove, as 1.5 does and 1.500 does not, to settle ambiguous columns.
    conventions = FileConventions.of(raw.columns, options, raw.report.delimiter)
    columns = {}
    original_text = {}
    text_for_rereading = {}
    column_summaries = []
    notices = list(raw.notices)

    def infer(name: str) -> TypedColumn:
        # `declared` has the types that the file's format states, such as a JSON boolean.
        return infer_column(name, raw.columns[name], conventions, raw.declared.get(name))

    for typed in map_in_threads(infer, list(raw.columns), raw.n_rows):
        name = typed.schema.name
        parsed = typed.parsed
        columns[name] = parsed.column
        is_typed_by_format = isinstance(raw.columns[name], Column)  # as from Parquet, so there is no original text
        if parsed.text is not None:
            original_text[name] = parsed.text
        elif not is_typed_by_format and _should_keep_text(name, parsed.column, conventions):
            text_for_rereading[name] = raw.columns[name]
        # A cell counts as repaired if it needed more than a plain cast, as "1.029,00 €" or another unit does.
        repaired = int(parsed.rows(Reading.PARSED, Reading.CONVERTED).sum())
        missing = int(parsed.column.missing().sum())
        column_summaries.append(DatasetColumn(**typed.schema.model_dump(), missing=missing, repaired=repaired))
        notices += typed.notices
    table = Table(columns, np.arange(raw.n_rows))
    guesses = {
        "decimal": conventions.decimal()
        or next((column.decimal for column in column_summaries if column.decimal), None),
        "day_first": next((column.day_first for column in column_summaries if column.day_first is not None), None),
        "missing_values": options.missing_values,
    }
    summary = DatasetSummary(
        n_rows=raw.n_rows,
        columns=column_summaries,
        read=raw.report.model_copy(update=guesses),
        warnings=_merge_ambiguous_missing(notices),
        sha256=_content_hash(table),
    )
    original_upload = OriginalUpload(text_for_rereading, options, raw.labelled)
    return Dataset(summary, table, original_text=original_text, original_upload=original_upload)


def _should_keep_text(name: str, column: Column, conventions: FileConventions) -> bool:
    """Whether to keep a number or date column's original text, in case a pipeline later reads it as labels.

    A column of mostly distinct decimal numbers is surely a measurement. Such columns make up most of a large file, so
    their text is not kept.
    """
    if column.has_levels:
        return False
    is_mostly_distinct = len(np.unique(column.present()[:_CARDINALITY_SAMPLE_ROWS])) > 0.9 * _CARDINALITY_SAMPLE_ROWS
    has_decimals = conventions.proven_marks.get(name) is not None
    is_measurement = is_mostly_distinct and has_decimals and not is_named_like_id(name)
    return not is_measurement


def _merge_ambiguous_missing(notices: list[Notice]) -> list[Notice]:
    """Merge the `ambiguous_missing` warnings into one, since a file from R has NA in dozens of columns."""
    names = [item.columns[0] for item in notices if item.code == "ambiguous_missing"]
    if len(names) < 2:
        return notices
    message = f"'NA', 'None' or 'Null' is a label in {listed(names)}. If it means missing, add it to `missing_values`."
    return [item for item in notices if item.code != "ambiguous_missing"] + [
        notice("ambiguous_missing", message, names)
    ]


def _content_hash(table: Table) -> str:
    """Hash the names, types and values, so that one table has the same hash in every file format."""
    digest = hashlib.sha256()
    for name, column in table.columns.items():
        digest.update("\0".join((name, column.kind, *column.levels, "")).encode())
        digest.update(np.ascontiguousarray(column.values).data)
    return digest.hexdigest()
