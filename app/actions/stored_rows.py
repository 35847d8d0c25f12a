"""A stored dataset as new rows for a fitted pipeline."""

from dataclasses import dataclass
from typing import TypeVar

from service_core.documents.datasets import ReadOptions
from service_core.formats.raw_table import RawTable
from service_core.formats.source import check_options_apply
from service_core.pipeline.separate_test import as_raw_table
from service_core.storage import datasets
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files

from ..runtime.service import Caller

Options = TypeVar("Options", bound=ReadOptions)
# The other reading options locate the table in its file, which was done when it was uploaded.
_CELL_OPTIONS = ("decimal", "day_first", "missing_values")
_MEMORY_PER_CELL = 48  # the typed values, and the text that they were read from


@dataclass(frozen=True)
class StoredRows:
    files: Files
    dataset: StoredDataset
    name: str | None

    @property
    def n_rows(self) -> int:
        return self.dataset.summary.n_rows

    @property
    def megabytes(self) -> float:
        return self.dataset.n_cells * _MEMORY_PER_CELL / 2**20

    def read(self, options: Options) -> tuple[RawTable, Options]:
        """Load the cells as they were sent. The upload's own options apply wherever these leave one open."""
        check_options_apply(options, _CELL_OPTIONS, "a dataset, which was read when it was uploaded")
        raw, upload_options = as_raw_table(self.dataset.load_as_sent(self.files))
        # Totals and notes that the upload skipped are missing from the answer too, so the caller has to hear of them.
        skipped = [item for item in self.dataset.summary.warnings if item.code == "rows_skipped"]
        raw.notices += [item.model_copy(update={"severity": "warning"}) for item in skipped]
        left_open = [name for name in _CELL_OPTIONS if getattr(options, name) in (None, [])]
        return raw, options.model_copy(update={name: getattr(upload_options, name) for name in left_open})


async def find_rows(caller: Caller, dataset_id: str) -> StoredRows:
    """Find one of the caller's datasets, and count this as a use, so that retention keeps it."""
    record = await caller.query(datasets.find, dataset_id)
    await caller.query(datasets.mark_as_used, dataset_id)
    return StoredRows(caller.service.files, StoredDataset.of(record), record.name)
