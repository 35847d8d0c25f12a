"""Reading a finished job's outputs from the file store.

A job's folder holds JSON documents (its result, its fitted pipeline and its plot data) and Parquet tables: the change
log, the predictions, and the training and test rows at each stage: `cleaned`, which keeps the original units and
labels, or `model_ready`, which is scaled and encoded.
"""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from service_core.documents.result import PlotData
from service_core.documents.tables import Part, Stage
from service_core.formats.row_numbers import RowNumbers
from service_core.formats.sheets import WorkbookExtras
from service_core.pipeline.changes import count_changed_cells, readable_changes, without_parsed_cells
from service_core.pipeline.parts import output_order, stack
from service_core.problems import Problem, no_target
from service_core.storage.files import Files
from service_core.storage.records import Record
from service_core.storage.schema import UNFINISHED
from service_core.storage.tables import load_index, load_page, load_table
from service_core.table import Table

RowPage = tuple[Table, int]  # some rows, and the number in the whole table


def outputs_folder(job: Record) -> str:
    """Return the folder of a job's outputs, or raise a 409 that says why it has none."""
    if job.outputs is not None:
        return str(job.outputs)
    if job.state in UNFINISHED:
        detail = f"The job {job.id} is still {job.state}. Wait for it with `GET /v1/jobs/{job.id}?wait=60`."
    elif job.state == "failed":
        detail = f"The job {job.id} failed, so it has no outputs. {json.loads(job.error)['detail']}"
    else:
        detail = f"The job {job.id} was cancelled, so it has no outputs. Submit it again."
    raise Problem("no_result", detail, status=409)


def row_hashes_key(folder: str) -> str:
    return f"{folder}/training_rows.bin"


def read_row_hashes(files: Files, folder: str) -> bytes | None:
    """Read the hashes of a job's training rows, by which a check of new rows recognises those that the model has seen.

    A job without a target, or of an earlier release, has none.
    """
    try:
        return files.get(row_hashes_key(folder))
    except Problem as problem:
        if problem.details.code != "not_found":
            raise
        return None


@dataclass(frozen=True)
class Outputs:
    """The stored files of a job that succeeded.

    `has_test_part` says that there are test rows, and `has_test_dataset` that they came from a separate dataset and not
    from a split. The document "sketches" holds the data for the report's plots.
    """

    files: Files
    folder: str
    has_test_dataset: bool
    has_test_part: bool
    has_target: bool
    n_cells: int | None  # the estimated size of the encoded table
    name: str | None

    @classmethod
    def of(cls, files: Files, job: Record) -> "Outputs":
        folder = outputs_folder(job)
        spec = json.loads(job.resolved_spec)
        is_separate = job.test_dataset_id is not None
        return cls(
            files=files,
            folder=folder,
            has_test_dataset=is_separate,
            has_test_part=is_separate or spec["split"]["test_size"] > 0,
            has_target=spec["target"] is not None,
            n_cells=job.cells,
            name=job.name,
        )

    def document(self, name: Literal["result", "pipeline", "sketches"]) -> bytes:
        return self.files.get(f"{self.folder}/{name}.json")

    def key(self, name: str) -> str:
        """Return the key of one of the job's tables in the file store."""
        return f"{self.folder}/{name}.parquet"

    def changes(self, start: int, stop: int | None) -> RowPage:
        """Return rows `start` to `stop` of the change log, which lists every changed cell and removed row.

        With a separate test dataset, a `source` column says which dataset each entry is about.
        """
        rows, total = load_page(self.files, self.key("changes"), start, stop)
        return readable_changes(rows, with_source=self.has_test_dataset), total

    def changed_cells(self) -> Counter[str]:
        """Count the changed cells of each column."""
        return count_changed_cells(without_parsed_cells(load_table(self.files, self.key("changes"))))

    def workbook_extras(self, row_numbers: RowNumbers | None) -> WorkbookExtras:
        """Return what an Excel download shows beside the data: the columns' units and notations, and the changes."""
        # Cells in which only the spelling changed, such as "74 bhp" to 74, are left out.
        changes = without_parsed_cells(load_table(self.files, self.key("changes")))
        schemas_with_units = PlotData.model_validate_json(self.document("sketches")).measured
        readable = readable_changes(changes, with_source=self.has_test_dataset)
        return WorkbookExtras(schemas_with_units, readable, row_numbers)

    def predictions(self, start: int, stop: int | None) -> RowPage:
        if not self.has_target:
            raise no_target()
        return load_page(self.files, self.key("predictions"), start, stop)

    def data(self, part: Part, stage: Stage, start: int, stop: int | None) -> RowPage:
        """Return rows `start` to `stop` of the train rows, the test rows, or both merged into file order.

        In the merged order, synthetic rows come last, and a separate test dataset follows the training rows.
        """
        train_key, test_key = self.key(f"train_{stage}"), self.key(f"test_{stage}")
        if part == "test":
            if self.has_test_part:
                return load_page(self.files, test_key, start, stop)
            columns_only, _ = load_page(self.files, train_key, start=0, stop=0)
            return columns_only, 0
        if part == "train" or not self.has_test_part:
            return load_page(self.files, train_key, start, stop)
        # Positions count through the training rows and then the test rows. From each table, read only the range that
        # spans the page's rows, and then put those rows in order.
        indexes = [load_index(self.files, key) for key in (train_key, test_key)]
        order = output_order(*indexes, is_separate=self.has_test_dataset)
        page_positions = order[start:stop]
        pieces = []
        loaded_positions = []
        offset = 0
        for key, index in zip((train_key, test_key), indexes, strict=True):
            in_table = page_positions[(page_positions >= offset) & (page_positions < offset + len(index))] - offset
            first, last = (int(in_table.min()), int(in_table.max()) + 1) if len(in_table) else (0, 0)
            pieces.append(load_page(self.files, key, first, last)[0])
            loaded_positions.append(np.arange(first, last) + offset)
            offset += len(index)
        return stack(*pieces).take(np.concatenate(loaded_positions).searchsorted(page_positions)), len(order)
