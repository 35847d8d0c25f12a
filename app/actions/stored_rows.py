"""Using a stored dataset as the new rows for a fitted pipeline, in place of a request's body.

`predict`, `check` and `transform` do this for `dataset_id`, and so does a request that replaces a named pipeline only
if the new one scores better on a dataset (`if_better`). The cells are loaded with their original text, so that the
pipeline parses them as it would parse an uploaded file.
"""

from dataclasses import dataclass
from typing import TypeVar

from service_core.documents.datasets import ReadOptions
from service_core.formats.raw_table import RawTable
from service_core.pipeline.dataset_rows import as_new_rows
from service_core.storage import datasets
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files

from ..runtime.service import Caller

Options = TypeVar("Options", bound=ReadOptions)
_MEMORY_BYTES_PER_CELL = 48  # the typed values, and the text that they were read from


@dataclass(frozen=True)
class StoredRows:
    """A dataset that has been found but not loaded. It can be passed to a child process, which calls `read`."""

    files: Files
    dataset: StoredDataset
    name: str | None

    @property
    def n_rows(self) -> int:
        return self.dataset.summary.n_rows

    @property
    def megabytes(self) -> float:
        return self.dataset.n_cells * _MEMORY_BYTES_PER_CELL / 2**20

    def read(self, options: Options) -> tuple[RawTable, Options]:
        """Return the dataset's unparsed cells, and `options` with each unset cell option taken from the upload."""
        return as_new_rows(self.dataset.load_with_original_text(self.files), options)


async def find_rows(caller: Caller, dataset_id: str) -> StoredRows:
    """Find one of the caller's datasets, and mark it as used, which postpones its automatic deletion."""
    record = await caller.query(datasets.find, dataset_id)
    await caller.query(datasets.mark_as_used, dataset_id)
    return StoredRows(caller.service.files, StoredDataset.of(record), record.name)
