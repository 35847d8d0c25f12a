"""The operations that apply a fitted pipeline to new rows: predict, check, transform and inverse_transform.

A route builds an `Operation` from its query options. `actions/new_rows.py` uses the operation's cost estimates to
choose between a thread and a child process, and then calls `write`. Calling `blocks` reads the file from its start.
`Checking`, `Predicting` and `Transforming` each compute one pass over it. They are passed as factories, because the
file is read again if a later block overrules an earlier one's decimal mark, day order or output type.

A pipeline's `inputs` are the columns that it reads or derives, and its `features` are those that feed the model. Its
`outputs` are the columns after encoding and scaling. A `LoadedPipeline` is a pipeline with its costs for each row.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, ClassVar

from fastapi import Request

from service_core import limits
from service_core.documents.notices import Notice
from service_core.formats.raw_table import Blocks
from service_core.formats.writing import FileFormat, TableWriter
from service_core.pipeline.batch_check import Checking
from service_core.pipeline.blocks import run_in_blocks, write_in_blocks
from service_core.pipeline.loop import check_cells
from service_core.pipeline.predicting import Predicting
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.shapley import count_subsets
from service_core.pipeline.training_rows import TrainingRowHashes
from service_core.pipeline.transforming import Transforming, inverse_transform
from service_core.problems import require_at_most

from ..http.queries import CheckQuery, PredictQuery, ReadQuery, RowsQuery, TransformQuery
from ..http.responses import JSON, download_headers, download_writer, file_format
from ..runtime.service import Caller, Headers
from .pipeline_cache import LoadedPipeline
from .sources import StoredPipeline

_BASE_PREDICTION_COLUMNS = 4  # an allowance for an id, `prediction`, `lower` and `upper`


@dataclass(frozen=True)
class Operation:
    """The base class of the operations: how to estimate one's cost, check its limits and write its answer.

    With `reads_blocks`, it can take a large file in blocks (batches of rows). Otherwise it gets the whole table.
    """

    file_suffix: ClassVar[str] = ""  # ends a download's name, as in rents-predictions.csv
    reads_blocks: ClassVar[bool] = True
    query: ReadQuery

    def expected_columns(self, pipeline: FittedPipeline) -> Collection[str]:
        """Return the columns that the rows must have."""
        return pipeline.required

    def file_format(self, request: Request) -> FileFormat | None:
        """Return the file format that the request asks for, or None to answer in JSON."""
        return None

    def output_width(self, pipeline: FittedPipeline) -> int:
        """Estimate the number of columns in the response."""
        return 0

    def ops_per_row(self, loaded: LoadedPipeline) -> int:
        """Estimate the arithmetic operations that one row takes."""
        return loaded.transform_ops + loaded.model_ops

    def check_size(self, pipeline: FittedPipeline, n_rows: int) -> None:
        """Refuse a request that has reached this many rows, if that is past a limit."""
        check_cells(n_rows * len(pipeline.outputs), pointer="")

    def write(
        self, pipeline: FittedPipeline, blocks: Blocks, output_format: FileFormat | None, file: IO[bytes]
    ) -> Headers:
        """Run the operation on the rows in `blocks`, write the response's body to `file`, and return its headers."""
        raise NotImplementedError


@dataclass(frozen=True)
class Check(Operation):
    """Tests the rows against the pipeline's expectations, measures their drift, and scores any that have the target."""

    query: CheckQuery
    training_rows: TrainingRowHashes | None = None

    async def with_training_rows(self, caller: Caller, stored: StoredPipeline) -> "Check":
        """Return a copy that has the hashes of the training rows, to recognise rows that the model was fitted on."""
        hashes = await caller.in_thread(stored.read_row_hashes)
        return replace(self, training_rows=TrainingRowHashes.from_bytes(hashes) if hashes else None)

    def write(
        self, pipeline: FittedPipeline, blocks: Blocks, output_format: FileFormat | None, file: IO[bytes]
    ) -> Headers:
        batch_check = run_in_blocks(partial(Checking, pipeline, self.query, self.training_rows), blocks)
        file.write(batch_check.model_dump_json().encode())
        return JSON


@dataclass(frozen=True)
class _TableOperation(Operation):
    """An operation whose answer is a table, as JSON or as a file."""

    query: RowsQuery

    def file_format(self, request: Request) -> FileFormat | None:
        return file_format(request, self.query)

    def run(self, pipeline: FittedPipeline, blocks: Blocks, writer: TableWriter) -> list[Notice]:
        """Write the output rows to `writer`, and return the warnings about them."""
        raise NotImplementedError

    def write(
        self, pipeline: FittedPipeline, blocks: Blocks, output_format: FileFormat | None, file: IO[bytes]
    ) -> Headers:
        notices = self.run(pipeline, blocks, download_writer(file, output_format, self.query))
        return download_headers(output_format, notices) if output_format else JSON


@dataclass(frozen=True)
class Predict(_TableOperation):
    file_suffix = "predictions"
    query: PredictQuery

    def output_width(self, pipeline: FittedPipeline) -> int:
        n_classes = len(pipeline.model.classes or ()) if pipeline.model else 0
        n_contributions = len(pipeline.features) if self.query.explain else 0
        return _BASE_PREDICTION_COLUMNS + n_classes + n_contributions + len(self.query.keep)

    def ops_per_row(self, loaded: LoadedPipeline) -> int:
        # `explain` computes Shapley values, which take one prediction for each subset of features that is tried.
        n_predictions = count_subsets(len(loaded.pipeline.features)) if self.query.explain else 1
        return n_predictions * super().ops_per_row(loaded)

    def check_size(self, pipeline: FittedPipeline, n_rows: int) -> None:
        super().check_size(pipeline, n_rows)
        if self.query.explain:
            quantity = "For `explain`, the number of rows in a request"
            require_at_most(n_rows, limits.EXPLAINED_ROWS, quantity, "Send fewer at a time.", "/query/explain")

    def run(self, pipeline: FittedPipeline, blocks: Blocks, writer: TableWriter) -> list[Notice]:
        return write_in_blocks(partial(Predicting, pipeline, self.query), blocks, writer)


@dataclass(frozen=True)
class Transform(_TableOperation):
    file_suffix = "transformed"
    query: TransformQuery

    def output_width(self, pipeline: FittedPipeline) -> int:
        return len(pipeline.inputs if self.query.stage == "cleaned" else pipeline.outputs)

    def ops_per_row(self, loaded: LoadedPipeline) -> int:
        return loaded.transform_ops

    def run(self, pipeline: FittedPipeline, blocks: Blocks, writer: TableWriter) -> list[Notice]:
        return write_in_blocks(partial(Transforming, pipeline, self.query), blocks, writer)


class InverseTransform(_TableOperation):
    """Turns encoded and scaled rows back into original units and labels. Its input is the pipeline's output."""

    file_suffix = "restored"
    reads_blocks = False

    def expected_columns(self, pipeline: FittedPipeline) -> Collection[str]:
        return pipeline.outputs

    def output_width(self, pipeline: FittedPipeline) -> int:
        return len(pipeline.inputs)

    def ops_per_row(self, loaded: LoadedPipeline) -> int:
        return loaded.transform_ops

    def run(self, pipeline: FittedPipeline, blocks: Blocks, writer: TableWriter) -> list[Notice]:
        (rows,) = blocks()
        restored = inverse_transform(pipeline, rows, self.query)
        writer.write(restored.table)
        writer.finish(restored.notices)
        return restored.notices
