"""Reading what a finished job has stored."""

import json
from dataclasses import dataclass
from typing import Literal

import numpy as np

from service_core.documents.tables import Part, Stage
from service_core.formats.values.cells import as_text
from service_core.jobs.records import Record
from service_core.pipeline.changes import readable_changes
from service_core.problems import Problem
from service_core.storage.files import Files
from service_core.storage.tables import load_index, load_page
from service_core.table import SYNTHETIC_ROW, Array, Column, Table, join_columns

Page = tuple[Table, int]  # some rows, and the number in the whole table


def require_outputs(job_id: str, state: str, outputs: str | None) -> str:
    if outputs is None:
        mend = "Wait for it with `?wait=`." if state in ("queued", "running") else "Submit it again."
        raise Problem("no_result", f"The job {job_id} is {state}, so it has no outputs. {mend}", status=409)
    return outputs


@dataclass(frozen=True)
class Outputs:
    files: Files
    folder: str
    has_test_dataset: bool
    has_test_part: bool
    has_target: bool

    @classmethod
    def of(cls, files: Files, job: Record) -> "Outputs":
        folder = require_outputs(job.id, job.state, job.outputs)
        spec = json.loads(job.resolved_spec)
        is_separate = job.test_dataset_id is not None
        return cls(
            files, folder, is_separate, is_separate or spec["split"]["test_size"] > 0, spec["target"] is not None
        )

    def document(self, name: Literal["result", "pipeline", "sketches"]) -> bytes:
        return self.files.get(f"{self.folder}/{name}.json")

    def _key(self, name: str) -> str:
        return f"{self.folder}/{name}.parquet"

    def changes(self, start: int, stop: int | None) -> Page:
        rows, total = load_page(self.files, self._key("changes"), start, stop)
        return readable_changes(rows, with_source=self.has_test_dataset), total

    def predictions(self, start: int, stop: int | None) -> Page:
        if not self.has_target:
            raise Problem("no_target", "This job has no `target`, so it made no predictions.", status=409)
        return load_page(self.files, self._key("predictions"), start, stop)

    def data(self, part: Part, stage: Stage, start: int, stop: int | None) -> Page:
        train, test = self._key(f"train_{stage}"), self._key(f"test_{stage}")
        if part == "test":
            return (
                load_page(self.files, test, start, stop)
                if self.has_test_part
                else (load_page(self.files, train, 0, 0)[0], 0)
            )
        if part == "train" or not self.has_test_part:
            return load_page(self.files, train, start, stop)
        indexes = [load_index(self.files, key) for key in (train, test)]
        order = both_parts_order(*indexes, is_separate=self.has_test_dataset)
        wanted = order[start:stop]
        pieces = []
        positions = []
        offset = 0
        for key, index in zip((train, test), indexes, strict=True):
            own = wanted[(wanted >= offset) & (wanted < offset + len(index))] - offset
            first, last = (int(own.min()), int(own.max()) + 1) if len(own) else (0, 0)
            pieces.append(load_page(self.files, key, first, last)[0])
            positions.append(np.arange(first, last) + offset)
            offset += len(index)
        return stack(*pieces).take(np.concatenate(positions).searchsorted(wanted)), len(order)


def both_parts_order(train: Array, test: Array, *, is_separate: bool) -> Array:
    """File order with synthetic rows last; or, for a test dataset, the training rows and then its own."""
    index = np.concatenate([train, test])
    return np.arange(len(index)) if is_separate else np.lexsort((index, index == SYNTHETIC_ROW))


def stack(train: Table, test: Table) -> Table:
    """A test dataset may lack the target or an id, and may hold an id as text."""
    columns = {}
    for name, upper in train.columns.items():
        gaps = np.full(len(test), -1 if upper.has_levels else np.nan)
        lower: Column = test.columns.get(name, upper.with_values(gaps))
        columns[name] = join_columns(
            [upper, lower] if upper.has_levels == lower.has_levels else [as_text(upper), as_text(lower)]
        )
    return Table(columns, np.concatenate([train.index, test.index]))
